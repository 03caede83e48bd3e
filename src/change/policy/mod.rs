//! `foundation.json`: its fields, their ranges, and what each is when absent.

mod rules;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::faults::Text;
use crate::count::Count;

pub const FILE: &str = "foundation.json";
pub const SHIPPED: &str = include_str!("../../../templates/change/foundation.json");
/// The reviewer that is the calling agent itself.
pub const MAIN_SESSION: &str = "main-session";

/// Sections of a file in which every field is optional and an unknown one is a fault.
macro_rules! sections {
    (@usual) => { Default::default() };
    (@usual $default:expr) => { $default };
    ($($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $type:ty $(= $default:expr)?),* $(,)? })*) => {$(
        $(#[$about])*
        #[derive(Debug, Clone, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        pub struct $name { $($(#[$note])* pub $field: $type),* }

        #[allow(clippy::derivable_impls)]
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: sections!(@usual $($default)?)),* }
            }
        }
    )*};
}

/// Enums that files spell in kebab case.
macro_rules! words {
    ($($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $word:ident),* $(,)? })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$about])*
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[$note])* $word),* }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str(&$crate::change::faults::spelled(self))
            }
        }
    )*};
}

pub(super) use {sections, words};

sections! {
    Policy {
        #[serde(rename = "$schema")]
        schema: Option<String>,
        version: Count<1, 1, 1>,
        execution: Execution,
        models: Models,
        /// The conditions that call for deeper investigation and review.
        escalation: Vec<Trigger> = Trigger::VARIANTS.to_vec(),
        review: Review,
        approval: Approval,
        sandbox: Sandbox,
        workflow: Workflow,
        quality: Quality,
        deliver: Deliver,
        telemetry: Telemetry,
        land: Land,
    }
    Execution {
        /// Tasks leased at once, in the whole project.
        max_parallel_agents: Count<1, 16, 3>,
        max_parallel_providers: Count<1, 16, 4>,
        max_parallel_setups: Count<1, 16, 3>,
        packet_bytes: PacketBytes,
        token_budgets: TokenBudgets,
        request_budgets: RequestBudgets,
        /// Windows that the user may open after the automatic one.
        max_continuation_windows: Count<1, 20, 3>,
        plan_summary_bytes: Count<1024, 16384, 4096>,
        #[schemars(range(min = 1, max = 1440))]
        lease_minutes: f64 = 45.0,
        /// Whether packets show spend, with a warning from 70%.
        budget_watchdog: bool,
    }
    PacketBytes {
        task: Count<2048, 65536, 20480>,
        review: Count<2048, 65536, 20480>,
        repository: Count<2048, 65536, 24576>,
        global: Count<2048, 65536, 32768>,
    }
    TokenBudgets { rapid: Count<10_000, 100_000_000, 800_000>, standard: Count<10_000, 100_000_000, 1_600_000> }
    RequestBudgets { rapid: Count<10, 100_000, 100>, standard: Count<10, 100_000, 200> }
    Models {
        /// If false, a task gets the standard tier unless it asks for another.
        routing: bool,
        fast: Model = Model::new("haiku", Some(Tier::Standard), &["inventory", "logs", "mechanical-docs"]),
        standard: Model = Model::new("sonnet", Some(Tier::Deep), &["implementation", "tests", "focused-investigation"]),
        deep: Model = Model::new("opus", None, &["architecture", "security", "migration", "independent-review"]),
    }
    Review {
        independence: Independence = Independence::Required,
        diversity: Diversity = Diversity::Required,
        default_reviewer: Text = Text::fixed("claude-opus"),
        /// Tried in order, and only after infrastructure errors.
        fallback_reviewers: Vec<Text>,
        /// Infrastructure errors after which the next reviewer is tried.
        infra_failure_threshold: Count<1, 5, 2>,
        reviewers: BTreeMap<String, Reviewer> = Reviewer::shipped(),
    }
    Approval { roles: Vec<Role> }
    Sandbox {
        /// Run in each new workspace, in place of the lockfile's install.
        setup_command: Option<Text>,
        setup_timeout_ms: Count<1000, 3_600_000, 600_000>,
        install_dependencies: bool = true,
    }
    Workflow {
        grounding: Grounding = Grounding::Optional,
        review_circuit: Circuit = Circuit::FullDelta,
        review_policy: ReviewPolicy = ReviewPolicy::RiskTiered,
        handoff_default_owner: Text = Text::fixed("devops-team"),
    }
    Quality { change_gate: ChangeGate = ChangeGate::Off }
    /// Placeholders: {changeId}, {title}, {commitType}, {prType} and {ticket}.
    Deliver {
        commit_subject: String = "{commitType}: {title}".to_owned(),
        branch_pattern: String = "change/{changeId}".to_owned(),
        ticket_pattern: Option<String>,
    }
    Telemetry { require_usage: bool }
    Land { risk_based_ci: bool }
}

words! {
    Tier { Fast, Standard, Deep }
    #[derive(VariantArray)]
    Trigger { AmbiguousContract, AuthOrSensitiveData, Migration, Concurrency, PublicCompatibility, CrossRepositoryConflict, EvidenceAnomaly, TwoFailedAttempts }
    Independence { #[serde(rename = "self")] Waived, Required }
    Diversity { SingleModel, Required }
    Role { ProductOwner, TechLead, Qa, Devops, Security }
    Grounding { Optional, Required }
    Circuit { FullDelta, Legacy }
    ReviewPolicy { RiskTiered, Legacy }
    ChangeGate { Off, Warn, EnforceHighRisk }
    ReviewAdapter { ClaudeCli, CodexCli }
    Effort { High }
    Confinement { ReadOnly }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Model {
    pub family: Text,
    pub fallback_tier: Option<Tier>,
    /// The kinds of task that this tier gets.
    #[serde(default)]
    pub purposes: Vec<Text>,
}

impl Model {
    fn new(family: &'static str, fallback_tier: Option<Tier>, purposes: &[&'static str]) -> Self {
        Self {
            family: Text::fixed(family),
            fallback_tier,
            purposes: purposes.iter().copied().map(Text::fixed).collect(),
        }
    }
}

impl Models {
    pub fn of(&self, tier: Tier) -> &Model {
        match tier {
            Tier::Fast => &self.fast,
            Tier::Standard => &self.standard,
            Tier::Deep => &self.deep,
        }
    }

    /// The family of `tier`, then those that it falls back to.
    pub fn families(&self, tier: Tier) -> Vec<String> {
        let mut tiers = vec![tier];
        while let Some(next) = tiers
            .last()
            .and_then(|it| self.of(*it).fallback_tier)
            .filter(|it| !tiers.contains(it))
        {
            tiers.push(next);
        }
        tiers
            .into_iter()
            .map(|it| self.of(it).family.to_string())
            .collect()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Reviewer {
    pub adapter: ReviewAdapter,
    pub executable: Text,
    pub provider_family: Text,
    pub model_family: Text,
    pub model_id: Text,
    pub reasoning_effort: Effort,
    pub sandbox: Confinement,
    pub ephemeral: bool,
}

impl Reviewer {
    fn shipped() -> BTreeMap<String, Self> {
        let shipped: serde_json::Value =
            serde_json::from_str(SHIPPED).expect("the shipped profile is JSON");
        BTreeMap::deserialize(&shipped["review"]["reviewers"])
            .expect("the shipped reviewers are valid")
    }
}

impl Execution {
    pub fn lease_term(&self) -> Duration {
        Duration::from_secs_f64(self.lease_minutes.clamp(1.0, 1440.0) * 60.0)
    }
}

impl Review {
    pub fn in_order(&self) -> impl Iterator<Item = &Text> {
        [&self.default_reviewer]
            .into_iter()
            .chain(&self.fallback_reviewers)
    }
}
