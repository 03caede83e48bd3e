//! From what a change declares and touches to its lane, approvers, model tiers and review. Values only rise.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

use super::Plan;
use super::documents::{Access, Coupling, DESIGN, Impact, Lane, Signal, WorkType};
use super::tasks::Task;
use crate::change::policy::{Policy, ReviewPolicy, Role, Tier, Trigger, words};

const MANIFESTS: [&str; 5] = [
    "Cargo.toml",
    "package.json",
    "pyproject.toml",
    "go.mod",
    "composer.json",
];
/// Opens a design that Foundation wrote, which is no sign of a large change.
pub const COMPILED_DESIGN: &str = "<!-- Compiled from the draft. -->";

words! {
    Risk { Low, Medium, High, Critical }
    ReviewTier { None, Low, Medium, High }
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    pub lane: Lane,
    pub impact: Impact,
    pub coupling: Coupling,
    pub risk: Risk,
    pub roles: BTreeSet<Role>,
    pub escalations: BTreeSet<Trigger>,
    pub review: ReviewTier,
    /// High impact or sensitive to security, which is what the quality gate is for.
    #[serde(skip)]
    pub is_high_risk: bool,
}

#[derive(Debug, Serialize)]
pub struct ModelChoice {
    pub tier: Tier,
    /// The first is preferred, and the rest are its fallbacks.
    pub families: Vec<String>,
}

fn signal_of(path: &str) -> impl Iterator<Item = Signal> + use<> {
    const MARKS: [(Signal, &[&str]); 6] = [
        (
            Signal::PersistedDataChange,
            &["sql", "migrations", "db", "schema"],
        ),
        (
            Signal::AccessControl,
            &[
                "auth",
                "authn",
                "authz",
                "oauth",
                "authentication",
                "authorization",
                "permissions",
                "secrets",
            ],
        ),
        (Signal::Financial, &["payment", "payments", "billing"]),
        (
            Signal::UserInterface,
            &["ui", "components", "tsx", "jsx", "vue", "svelte", "css"],
        ),
        (
            Signal::HighOperationalRisk,
            &["infra", "terraform", "tf", "k8s", "helm", "dockerfile"],
        ),
        (Signal::ExternalSideEffect, &["webhook", "webhooks"]),
    ];
    let path = path.to_lowercase();
    // A file that is merely called schema or db says less than a folder does.
    let (folders, file) = path.rsplit_once('/').unwrap_or(("", &path));
    let in_file = file
        .split(['.', '_', '-'])
        .filter(|it| *it != "db" && *it != "schema");
    let parts: Vec<String> = folders
        .split('/')
        .chain(in_file)
        .map(str::to_owned)
        .collect();
    MARKS
        .into_iter()
        .filter(move |(_, marks)| parts.iter().any(|it| marks.contains(&it.as_str())))
        .map(|it| it.0)
}

fn package_roots(root: &Path, paths: &[&str]) -> usize {
    let package_of = |path: &&str| {
        Path::new(path)
            .ancestors()
            .find(|folder| {
                MANIFESTS
                    .iter()
                    .any(|it| root.join(folder).join(it).is_file())
            })
            .map(Path::to_owned)
    };
    let packages: BTreeSet<_> = paths.iter().filter_map(package_of).collect();
    packages
        .iter()
        .filter(|it| !it.as_os_str().is_empty())
        .count()
}

impl Route {
    /// `touched` are paths that have really changed, beyond those that tasks declare.
    pub fn of(plan: &Plan, policy: &Policy, root: &Path, touched: &[String]) -> Self {
        let facts = &plan.facts;
        let paths = Vec::from_iter(
            plan.tasks
                .iter()
                .flat_map(|it| &it.paths)
                .chain(touched)
                .map(String::as_str),
        );
        let declared = |signal: Signal| facts.risk_signals.contains(&signal);
        let signals: BTreeSet<Signal> = paths
            .iter()
            .flat_map(|it| signal_of(it))
            .chain(facts.risk_signals.iter().copied())
            .collect();
        let any = |wanted: &[Signal]| wanted.iter().any(|it| signals.contains(it));

        let is_secured =
            any(&[Signal::AccessControl, Signal::Privacy]) || !facts.security_triggers.is_empty();
        let migrates =
            any(&[Signal::PersistedDataChange]) || facts.work_type == WorkType::Migration;
        let is_concurrent = declared(Signal::Concurrency) || facts.work_type == WorkType::Async;
        let is_public = declared(Signal::PublicContract) || facts.work_type == WorkType::Api;
        let spans_repositories = plan
            .scopes
            .iter()
            .filter(|it| it.mode == Access::Write)
            .count()
            > 1;
        let is_ambiguous = !facts.open_questions.is_empty()
            || plan
                .requirements()
                .any(|it| it.block.contains("TBD") || it.block.contains("TODO"));

        let floor = if migrates || is_concurrent || is_public {
            Impact::Medium
        } else {
            Impact::Low
        };
        let impact = plan
            .claims
            .iter()
            .map(|it| it.impact)
            .fold(facts.impact.max(floor), Impact::max);
        let is_coupled = plan.scopes.len() > 1
            || declared(Signal::ExternalIntegration)
            || package_roots(root, &paths) > 1;
        let coupling = if is_coupled {
            Coupling::Coupled
        } else {
            facts.coupling
        };
        let is_plain = impact == Impact::Low && coupling == Coupling::Isolated;
        let is_grave = is_secured || any(&[Signal::Financial]) || declared(Signal::Irreversible);
        let needs_more_evidence = plan
            .capabilities()
            .any(|it| !["test", "discovery", "static-analysis"].contains(&it));
        let has_design = plan
            .files
            .get(DESIGN)
            .is_some_and(|it| !it.starts_with(COMPILED_DESIGN));
        let is_declared_standard =
            facts.lane == Some(Lane::Standard) || facts.schema == Lane::Standard.to_string();
        let is_rapid =
            is_plain && !(is_grave || needs_more_evidence || has_design || is_declared_standard);

        let conditions = [
            (Trigger::AmbiguousContract, is_ambiguous),
            (Trigger::AuthOrSensitiveData, is_secured),
            (Trigger::Migration, migrates),
            (Trigger::Concurrency, is_concurrent),
            (Trigger::PublicCompatibility, is_public),
            (Trigger::CrossRepositoryConflict, spans_repositories),
        ];
        let escalations: BTreeSet<Trigger> = conditions
            .into_iter()
            .filter(|(trigger, holds)| *holds && policy.escalation.contains(trigger))
            .map(|it| it.0)
            .collect();
        let review = match policy.workflow.review_policy {
            ReviewPolicy::Legacy if is_rapid => ReviewTier::None,
            ReviewPolicy::Legacy => ReviewTier::High,
            _ if is_grave || migrates || is_concurrent || is_public || spans_repositories => {
                ReviewTier::High
            }
            _ if !is_plain || declared(Signal::InputDomain) || !escalations.is_empty() => {
                ReviewTier::Medium
            }
            _ if is_rapid && facts.risk_signals.is_empty() => ReviewTier::None,
            _ => ReviewTier::Low,
        };
        let risk = risk(impact, &any);
        let is_selected = |role: &Role| selects(*role, risk, plan, &any);
        Self {
            lane: if is_rapid {
                Lane::Rapid
            } else {
                Lane::Standard
            },
            impact,
            coupling,
            risk,
            roles: policy
                .approval
                .roles
                .iter()
                .copied()
                .filter(is_selected)
                .collect(),
            escalations,
            review,
            is_high_risk: impact == Impact::High || is_secured,
        }
    }

    /// Adds the triggers that fired while the work was done.
    pub fn escalated(mut self, policy: &Policy, fired: &BTreeSet<Trigger>) -> Self {
        self.escalations
            .extend(fired.iter().filter(|it| policy.escalation.contains(it)));
        if self.review == ReviewTier::Low && !self.escalations.is_empty() {
            self.review = ReviewTier::Medium;
        }
        self
    }

    pub fn model_for(&self, task: &Task, policy: &Policy) -> ModelChoice {
        let models = &policy.models;
        let purpose = match task.kind.as_str() {
            "docs" => "mechanical-docs",
            "test" => "tests",
            kind => kind,
        };
        let by_purpose = [Tier::Deep, Tier::Standard, Tier::Fast]
            .into_iter()
            .find(|tier| models.of(*tier).purposes.iter().any(|it| &**it == purpose));
        let needs_depth = (!self.escalations.is_empty() || self.risk >= Risk::High)
            && purpose != "mechanical-docs";
        let tier = match models.routing {
            false => task.model,
            true if needs_depth => Some(Tier::Deep),
            true => task.model.or(by_purpose),
        };
        let tier = tier.unwrap_or(Tier::Standard);
        ModelChoice {
            tier,
            families: models.families(tier),
        }
    }
}

fn risk(impact: Impact, any: &impl Fn(&[Signal]) -> bool) -> Risk {
    use Signal::*;
    match (impact, any(&[Financial, AccessControl])) {
        (Impact::High, true) => Risk::Critical,
        (Impact::High, _) | (_, true) => Risk::High,
        _ if any(&[PersistedDataChange, HighOperationalRisk, ExternalSideEffect]) => Risk::High,
        _ if impact == Impact::Medium
            || any(&[
                ExternalIntegration,
                PerformanceSlo,
                UserInterface,
                InputDomain,
            ]) =>
        {
            Risk::Medium
        }
        _ => Risk::Low,
    }
}

fn selects(role: Role, risk: Risk, plan: &Plan, any: &impl Fn(&[Signal]) -> bool) -> bool {
    use Signal::*;
    use WorkType::*;
    let work = plan.facts.work_type;
    match role {
        Role::TechLead | Role::Qa => true,
        _ if risk == Risk::Low => false,
        Role::ProductOwner => matches!(work, Feature | Ui | Experiment | ClientRelease | Config),
        Role::Devops => {
            let is_operational = matches!(work, Infra | Migration)
                || any(&[HighOperationalRisk])
                || (work == Data && any(&[PersistedDataChange]));
            matches!(
                work,
                Observability | Performance | Config | ClientRelease | Experiment
            ) || any(&[PerformanceSlo])
                || (risk >= Risk::High && is_operational)
        }
        Role::Security => {
            any(&[AccessControl, Financial, ExternalSideEffect, Privacy])
                || !plan.facts.security_triggers.is_empty()
        }
    }
}
