//! The structured files of a change's folder, and the project's list of repositories.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tasks::ROOT;
use crate::change::faults::Text;
use crate::change::policy::{sections, words};
use crate::count::Count;

pub const FACTS: &str = ".openspec.yaml";
pub const PROPOSAL: &str = "proposal.md";
pub const DESIGN: &str = "design.md";
pub const EVIDENCE: &str = "evidence.yaml";
pub const EXECUTION: &str = "execution.yaml";
pub const REPOSITORIES: &str = "repositories.yaml";
pub const GROUNDING: &str = "grounding.yaml";
pub const HANDOFFS: &str = "handoffs.yaml";

words! {
    Lane { #[serde(rename = "foundation-rapid")] Rapid, #[serde(rename = "foundation-standard")] Standard }
    #[derive(Default)]
    Impact { #[default] Low, Medium, High }
    #[derive(Default)]
    Coupling { #[default] Isolated, Coupled }
    #[derive(Default)]
    Size { Xs, #[default] S, M, L }
    #[derive(Default)]
    WorkType { #[default] Feature, BugFix, Refactor, Docs, Chore, Test, Api, Async, Ui, Experiment, ClientRelease, Config, Observability, Performance, Infra, Migration, Data }
    Signal { Financial, AccessControl, Privacy, PersistedDataChange, HighOperationalRisk, ExternalSideEffect, ExternalIntegration, PerformanceSlo, UserInterface, InputDomain, Concurrency, PublicContract, Irreversible }
    Adapter { Command, TestDiscovery, Playwright, ContractDigest, Benchmark, External }
    Access { Write, Read }
    RepositoryKind { Git, External }
    Timing { BeforeLand, AfterLand }
}

/// `.openspec.yaml`: OpenSpec's own keys, and what the author declares about the change's risk.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub schema: String,
    pub lane: Option<Lane>,
    pub work_type: WorkType,
    pub impact: Impact,
    pub coupling: Coupling,
    pub size: Size,
    pub risk_signals: BTreeSet<Signal>,
    pub security_triggers: Vec<String>,
    pub open_questions: Vec<String>,
    /// The highest task number so far, so that none is used twice.
    pub last_task: usize,
    #[serde(rename = "skip_specs")]
    pub skips_specs: bool,
    #[serde(rename = "retire_capabilities")]
    pub retires_capabilities: bool,
}

sections! {
    Evidence { version: Count<2, 2, 2>, claims: Vec<Claim> }
    Claim { id: String, scenario: String, impact: Impact, capabilities: Vec<String> = vec!["test".to_owned()] }
    Execution { version: Count<1, 1, 1>, services: BTreeMap<String, Service>, providers: BTreeMap<String, Provider> }
    Service {
        command: Vec<String>,
        /// Run again and again until it succeeds.
        ready: Vec<String>,
        env: BTreeMap<String, String>,
        timeout_ms: Count<1, 86_400_000, 60_000>,
    }
    Provider {
        adapter: Adapter = Adapter::Command,
        capability: String = "test".to_owned(),
        command: Vec<String>,
        repository: String = ROOT.to_owned(),
        /// Further repositories that it reads.
        repositories: Vec<String>,
        report: Option<PathBuf>,
        /// The fewest tests that count as a pass.
        minimum: Count<1, 100_000_000, 1>,
        /// For a benchmark: the most that each figure of its report may be.
        budgets: BTreeMap<String, f64>,
        /// If given, only these files can make its receipt stale.
        inputs: Vec<String>,
        timeout_ms: Count<1, 86_400_000, 600_000>,
        env: BTreeMap<String, String>,
        env_from: Vec<String>,
        resources: Vec<String>,
        services: Vec<String>,
        depends_on: Vec<String>,
        ci: Option<Issuer>,
    }
    Scopes { version: Count<1, 1, 1>, repositories: Vec<Scope> }
    /// A repository that a change uses.
    Scope { id: String = ROOT.to_owned(), mode: Access = Access::Write, depends_on: Vec<String> }
    Topology { version: Count<1, 1, 1>, repositories: Vec<Repository> }
    Repository {
        id: String = ROOT.to_owned(),
        path: PathBuf = ".".into(),
        mode: Access = Access::Write,
        setup_command: Option<Text>,
        #[serde(rename = "type")]
        kind: RepositoryKind = RepositoryKind::Git,
        allow_outside_root: bool,
    }
    Decisions { version: Count<1, 1, 1>, decisions: Vec<Decision> }
    Handoffs { version: Count<1, 1, 1>, handoffs: Vec<Handoff> }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Issuer {
    pub issuer: Text,
    /// Ed25519, as PEM.
    pub public_key: Text,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    pub decision: Text,
    pub why: Text,
}

/// Work that needs permissions which the agent lacks.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Handoff {
    pub id: Text,
    pub operation: Text,
    pub owner: Option<Text>,
    /// After Land, unless given.
    pub timing: Option<Timing>,
}

impl WorkType {
    /// The kind that its tasks have unless they say otherwise.
    pub fn task_kind(self) -> &'static str {
        match self {
            Self::Docs => "docs",
            Self::Chore => "chore",
            Self::Refactor => "refactor",
            Self::Test => "tests",
            _ => "implementation",
        }
    }
}

impl Size {
    pub fn budget_factor(self) -> f64 {
        match self {
            Self::Xs => 0.5,
            Self::S => 1.0,
            Self::M => 1.5,
            Self::L => 2.0,
        }
    }
}
