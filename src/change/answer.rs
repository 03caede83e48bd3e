//! What `advance` answers: one next action, and the command that continues.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Value};

use super::faults::{Fault, spelled};
use super::policy::words;
use super::state::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Action {
    Edit,
    Repair,
    RunExternal,
    Working,
    Wait,
    AskUser,
    Done,
}

words! {
    Reason {
        Investigation, InvestigationChangedCode, InvestigationDecision, DraftNeeded, SpecFaults, Approval, SetupFailed, Task,
        TickNotVerified, MergeConflict, ReadRepositoryChanged, SurfaceTooLarge, CannotLand, EvidenceFailed, ProviderChangesFiles,
        TestsNotDiscriminating, QualityGate, ExternalEvidence, CiRequired, Acceptance,
        ReviewFindings, ReviewExhausted, ReviewPolicy, SelfReview, UserEnvironment, Spend, UsageUnknown, Handoff,
        ReceiptMissing, ReceiptAltered, SecretChanged, ContractStale, ProviderFingerprintStale, Stale, ProviderInputsStale,
        TargetEditConflict, LandRolledBack, DeliveryPolicy, DeliveryBlocked, Paused, Reached, Recorded,
        #[serde(rename = "LEASE_HELD")] LeaseHeld,
        #[serde(rename = "LEASE_RESOURCE_HELD")] LeaseResourceHeld,
        #[serde(rename = "AGENT_LIMIT")] AgentLimit,
        #[serde(rename = "BUILD_IN_PROGRESS")] BuildInProgress,
        #[serde(rename = "PROOF_IN_PROGRESS")] ProofInProgress,
        #[serde(rename = "LAND_IN_PROGRESS")] LandInProgress,
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Answer {
    pub action: Action,
    pub reason: Reason,
    pub change: String,
    pub status: Status,
    pub message: String,
    /// Already cut to the policy's byte caps, so a part may be a preview with a path.
    #[serde(flatten)]
    pub details: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    pub resume: String,
}

impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            formatter,
            "{} ({})  change: {}  status: {}\n{}",
            spelled(self.action),
            self.reason,
            self.change,
            self.status,
            self.message
        )?;
        let mut details = self.details.clone();
        // The message has said who is waited for, and why.
        details.retain(|name, value| {
            name != "owner"
                && name != "condition"
                && !value.is_null()
                && value.as_array().is_none_or(|it| !it.is_empty())
        });
        if !details.is_empty() {
            write!(formatter, "\n{}", super::yaml(&details))?;
        }
        self.warnings
            .iter()
            .try_for_each(|warning| write!(formatter, "\nWarning: {warning}"))?;
        write!(formatter, "\nNext: {}", self.resume)
    }
}

/// An answer before it is tied to its change.
#[derive(Debug)]
pub(super) struct Next {
    pub action: Action,
    pub reason: Reason,
    pub message: String,
    pub details: Map<String, Value>,
    /// If it is not to advance again.
    pub resume: Option<String>,
}

impl Next {
    pub fn new(action: Action, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            action,
            reason,
            message: message.into(),
            details: Map::new(),
            resume: None,
        }
    }

    pub fn wait(reason: Reason, owner: &str, condition: impl Into<String>) -> Self {
        let condition = condition.into();
        Self::new(
            Action::Wait,
            reason,
            format!("Wait for {owner}: {condition}."),
        )
        .with("owner", owner)
        .with("condition", condition)
    }

    pub fn faults(action: Action, faults: &[Fault]) -> Self {
        Self::new(action, Reason::SpecFaults, "Mend each of these faults.").with("faults", faults)
    }

    pub fn with(mut self, name: &str, detail: impl Serialize) -> Self {
        self.details
            .insert(name.to_owned(), serde_json::json!(detail));
        self
    }

    /// Adds each field of a struct.
    pub fn with_all(mut self, details: impl Serialize) -> Self {
        self.details.extend(
            serde_json::json!(details)
                .as_object()
                .cloned()
                .unwrap_or_default(),
        );
        self
    }

    pub fn resumed_by(self, command: String) -> Self {
        Self {
            resume: Some(command),
            ..self
        }
    }
}

/// Why the loop goes no further.
#[derive(Debug)]
pub(super) enum Stop {
    Next(Box<Next>),
    Failed(anyhow::Error),
}

pub(super) type Step<T = ()> = Result<T, Stop>;

impl From<Next> for Stop {
    fn from(next: Next) -> Self {
        Self::Next(Box::new(next))
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<foundation_actors::leases::Denied> for Stop {
    fn from(denied: foundation_actors::leases::Denied) -> Self {
        Self::Failed(denied.into())
    }
}

/// A command that did not do what was needed.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Failure {
    pub name: String,
    pub command: String,
    pub directory: PathBuf,
    pub problem: String,
    pub log: PathBuf,
    pub output: String,
}
