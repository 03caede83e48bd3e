//! The arguments of the `task` and `review` tools, and the least role for each call.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::refusal::{Code, Result, required};
use super::session::{Options, Status, StepKind};
use crate::change::faults::choice;
use crate::config::Role;
use crate::count::Count;

/// Enums that the interface spells in snake case.
macro_rules! terms {
    ($($name:ident { $($term:ident),* $(,)? })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($term),* }
    )*};
}

pub(super) use terms;

terms! {
    ReasonCode { StuckAgent, CorruptState, OperatorOverride, IncidentResponse, Testing }
    Outcome { Success, Failure, Skipped }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    SessionStart,
    SessionStatus,
    SessionList,
    SessionPause,
    SessionResume,
    SessionRebase,
    SessionEnd,
    SessionReset,
    SessionEvents,
    SessionStepNext,
    SessionStepReport,
    SessionStepReplay,
    #[serde(alias = "session-heartbeat")]
    SessionStepHeartbeat,
    GateWaiver,
    FidelityGate,
    #[serde(alias = "list")]
    Specs,
    #[serde(alias = "prepare")]
    Info,
}

impl Call {
    /// The two limited roles overlap, and neither includes the other.
    pub fn is_open_to(self, role: Role) -> bool {
        use Call::*;
        match role {
            Role::Maintainer => true,
            _ if matches!(self, SessionStatus | SessionList | Specs | Info) => true,
            Role::Runner => matches!(
                self,
                SessionStart
                    | SessionResume
                    | SessionStepNext
                    | SessionStepReport
                    | SessionStepReplay
                    | SessionStepHeartbeat
                    | FidelityGate
            ),
            Role::Observer => self == SessionEvents,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct StepResult {
    pub step_id: Option<String>,
    pub step_type: Option<StepKind>,
    pub outcome: Option<Outcome>,
    pub step_proof: Option<String>,
    pub task_id: Option<String>,
    pub phase_id: Option<String>,
    pub gate_attempt_id: Option<String>,
    pub note: Option<String>,
    #[serde(default)]
    pub files_touched: Vec<String>,
    /// Not needed, since the server runs the command.
    pub verification_receipt: Option<ClientReceipt>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClientReceipt {
    pub step_id: String,
    pub command_hash: String,
    pub exit_code: i32,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Arguments {
    /// session, session-step, session-events, gate-waiver, specs or info.
    pub action: String,
    /// For session: start, status, list, pause, resume, rebase, end, reset. For session-step: next, report, replay, heartbeat.
    pub command: Option<String>,
    /// A JSON spec's id, or an approved change's.
    pub spec_id: Option<String>,
    pub session_id: Option<String>,
    pub workspace: Option<PathBuf>,
    pub idempotency_key: Option<String>,
    #[serde(default)]
    pub force: bool,
    #[serde(flatten)]
    pub options: Options,
    /// For next, after the first.
    pub last_step_result: Option<StepResult>,
    #[serde(flatten)]
    pub flat: StepResult,
    /// For next and report: also counts as a heartbeat.
    #[serde(default)]
    pub heartbeat: bool,
    pub context_usage_pct: Option<Count<0, 100, 0>>,
    pub estimated_tokens_used: Option<u64>,
    #[serde(default)]
    pub acknowledge_gate_review: bool,
    pub acknowledged_gate_attempt_id: Option<String>,
    /// Adopts an edit to the spec without a rebase. Needs reason_code.
    #[serde(default)]
    pub bypass_autonomy_lock: bool,
    pub reason_code: Option<ReasonCode>,
    pub reason_detail: Option<String>,
    /// For pause.
    pub reason: Option<String>,
    pub status_filter: Option<Status>,
    pub limit: Option<Count<1, 100, 50>>,
    pub cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct GateArguments {
    /// fidelity-gate.
    action: String,
    spec_id: Option<String>,
    session_id: Option<String>,
    phase_id: String,
    step_id: String,
    workspace: Option<PathBuf>,
}

impl From<GateArguments> for Arguments {
    fn from(given: GateArguments) -> Self {
        let flat = StepResult {
            step_id: Some(given.step_id),
            phase_id: Some(given.phase_id),
            ..StepResult::default()
        };
        Self {
            action: given.action,
            spec_id: given.spec_id,
            session_id: given.session_id,
            workspace: given.workspace,
            flat,
            ..Self::default()
        }
    }
}

impl Arguments {
    /// Why a safeguard is overridden, for the audit.
    pub(super) fn grounds(&self) -> Result<serde_json::Value> {
        let code = super::refusal::required(self.reason_code, "reason_code")?;
        Ok(serde_json::json!({"reason_code": code, "reason_detail": self.reason_detail}))
    }

    /// An action and its command mean the same as their joined name.
    pub fn call(&self) -> Result<Call> {
        let name = match self.action.as_str() {
            "session" | "session-step" => format!(
                "{}-{}",
                self.action,
                required(self.command.as_ref(), "command")?
            ),
            action => action.to_owned(),
        };
        choice(&name).map_err(|fault| Code::ValidationError.because(format!("action: {fault}")))
    }
}
