//! Why a call is refused, in the codes that runners act on.

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    ValidationError,
    MissingRequired,
    NotFound,
    Authorization,
    RateLimited,
    InternalError,
    OperationInProgress,
    SpecSessionExists,
    InvalidStateTransition,
    AutonomyWriteLockActive,
    SpecRebaseRequired,
    RebaseCompletedTasksRemoved,
    ManualGateAckRequired,
    StepResultRequired,
    StepMismatch,
    StepStale,
    StepProofMissing,
    StepProofMismatch,
    StepProofConflict,
    StepProofExpired,
    VerificationReceiptMissing,
    VerificationReceiptInvalid,
    RequiredGateUnsatisfied,
    GateAuditFailure,
    InvalidGateEvidence,
    GateIntegrityChecksum,
}

#[derive(Debug)]
pub struct Refusal {
    pub code: Code,
    pub message: String,
}

pub type Result<T = Value> = std::result::Result<T, Refusal>;

impl Code {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            code: self,
            message: message.into(),
        }
    }

    pub fn unless(self, holds: bool, message: impl Into<String>) -> Result<()> {
        holds.then_some(()).ok_or_else(|| self.because(message))
    }
}

pub fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Code::MissingRequired.because(format!("this call needs {name}")))
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Code::InternalError.because(format!("{error:#}"))
    }
}

impl From<foundation_actors::leases::Denied> for Refusal {
    fn from(denied: foundation_actors::leases::Denied) -> Self {
        Code::InternalError.because(denied.to_string())
    }
}

impl Refusal {
    pub fn data(&self) -> Value {
        use Code::*;
        let (kind, signal) = match self.code {
            NotFound => ("not_found", None),
            Authorization => ("authorization", Some("blocked_runtime")),
            RateLimited => ("rate_limit", None),
            InternalError => ("internal", None),
            SpecRebaseRequired => ("conflict", Some("failed")),
            StepStale | AutonomyWriteLockActive => ("conflict", Some("paused_needs_attention")),
            SpecSessionExists
            | InvalidStateTransition
            | StepProofConflict
            | OperationInProgress
            | RebaseCompletedTasksRemoved => ("conflict", None),
            _ => ("validation", None),
        };
        json!({"error_code": self.code, "error_type": kind, "details": {"error_code": self.code}, "loop_signal": signal})
    }
}
