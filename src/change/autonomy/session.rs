//! A session as it is stored, in `.foundation/sessions/<id>.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calls::terms;
use super::outline::{Item, Outline, Phase};
use super::refusal::{Code, Result};
use crate::config::{GatePolicy, Posture};
use crate::count::Count;

pub const VERSION: u32 = 1;

terms! {
    Status { Running, Paused, Failed, Completed, Ended }
    Pause { User, ContextLimit, ErrorThreshold, Blocked, GateFailed, GateReviewRequired, TaskLimit, HeartbeatStale, StepStale, PhaseComplete, FidelityCycleLimit }
    StepKind { ImplementTask, ExecuteVerification, RunFidelityGate, AddressFidelityFeedback, Pause, CompleteSpec }
    GateStatus { Pending, Passed, Failed, Waived, NotRequired }
}

/// What `start` may set. The posture gives the rest.
#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Options {
    gate_policy: Option<GatePolicy>,
    stop_on_phase_completion: Option<bool>,
    auto_retry_fidelity_gate: Option<bool>,
    enforce_autonomy_write_lock: Option<bool>,
    max_tasks_per_session: Option<Count<1, 100_000, 1>>,
    max_consecutive_errors: Option<Count<1, 100_000, 1>>,
    max_fidelity_review_cycles_per_phase: Option<Count<1, 100_000, 1>>,
    context_threshold_pct: Option<Count<1, 100, 85>>,
    heartbeat_stale_minutes: Option<f64>,
    /// The time allowed before the first heartbeat.
    heartbeat_grace_minutes: Option<f64>,
    step_stale_minutes: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Limits {
    pub max_tasks_per_session: u32,
    pub max_consecutive_errors: u32,
    pub max_fidelity_review_cycles_per_phase: u32,
    pub context_threshold_pct: u32,
    pub heartbeat_stale_minutes: f64,
    pub heartbeat_grace_minutes: f64,
    pub step_stale_minutes: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Conditions {
    pub gate_policy: GatePolicy,
    pub stop_on_phase_completion: bool,
    pub auto_retry_fidelity_gate: bool,
    pub enforce_autonomy_write_lock: bool,
    pub gates_required: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Counters {
    pub tasks_completed: u32,
    /// The count at which the user last let the session go past its task limit.
    pub tasks_before_resume: u32,
    pub consecutive_errors: u32,
    pub fidelity_review_cycles_in_active_phase: u32,
    pub context_usage_pct: u32,
    pub estimated_tokens_used: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub step_id: String,
    #[serde(rename = "type")]
    pub kind: StepKind,
    pub task_id: Option<String>,
    pub phase_id: Option<String>,
    pub task_title: Option<String>,
    pub gate_attempt_id: Option<String>,
    pub instructions: Vec<String>,
    pub reason: Option<Pause>,
    pub message: Option<String>,
    pub step_proof: Option<String>,
    /// The task's metadata or packet, findings, or what failed.
    pub context: Value,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Gate {
    /// The workspace when the phase began.
    pub base: Option<String>,
    /// Signed. The latest review, until it is used.
    pub evidence: Option<Value>,
    /// Signed. The phase may complete only with this.
    pub clearance: Option<Value>,
    pub has_failed: bool,
}

/// A result that was taken, so that sending it again does no harm.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Used {
    pub proof: String,
    pub digest: String,
    pub at: DateTime<Utc>,
    pub reply: Option<Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Session {
    pub version: u32,
    pub session_id: String,
    pub spec_id: String,
    pub is_change: bool,
    pub idempotency_key: Option<String>,
    pub created_at: DateTime<Utc>,
    pub status: Status,
    pub pause_reason: Option<Pause>,
    pub message: Option<String>,
    pub state_version: u64,
    pub limits: Limits,
    pub stop_conditions: Conditions,
    pub counters: Counters,
    /// The spec as it was adopted.
    pub outline: Outline,
    pub done: BTreeSet<String>,
    pub skipped: BTreeSet<String>,
    /// The workspace on which each verification last passed.
    pub verified: BTreeMap<String, String>,
    pub completed_phases: BTreeSet<String>,
    pub gates: BTreeMap<String, Gate>,
    /// Handed out, and not yet answered.
    pub step: Option<Step>,
    /// After a resume, the client may have lost that step.
    pub may_repeat_step: bool,
    /// What the next step must tell the client: findings to address, or why a verification failed.
    pub feedback: Option<(StepKind, Value)>,
    pub used: Vec<Used>,
}

pub fn minutes(count: f64) -> Duration {
    Duration::try_from_secs_f64(count * 60.0).unwrap_or_default()
}

impl Options {
    pub fn over(&self, posture: &Posture, has_gates: bool) -> Result<(Limits, Conditions)> {
        let gate_policy = self.gate_policy.unwrap_or(posture.gate_policy);
        let relaxes = (gate_policy != posture.gate_policy && gate_policy != GatePolicy::Strict)
            || self.enforce_autonomy_write_lock == Some(false)
            || self
                .max_fidelity_review_cycles_per_phase
                .is_some_and(|it| it.get() as u32 > posture.max_fidelity_review_cycles_per_phase);
        Code::Authorization.unless(!(posture.is_unattended && relaxes), "the unattended posture allows no other gate_policy, no more review cycles, and no start without the write lock")?;
        let count = |given: Option<Count<1, 100_000, 1>>, usual: u32| {
            given.map_or(usual, |it| it.get() as u32)
        };
        let span = |name: &str, given: Option<f64>, usual: f64| {
            Code::ValidationError
                .unless(
                    given.is_none_or(|it| it > 0.0 && it <= 10_080.0),
                    format!("{name} must be above 0, and at most 10080"),
                )
                .map(|()| given.unwrap_or(usual))
        };
        let limits = Limits {
            max_tasks_per_session: count(self.max_tasks_per_session, posture.max_tasks_per_session),
            max_consecutive_errors: count(
                self.max_consecutive_errors,
                posture.max_consecutive_errors,
            ),
            max_fidelity_review_cycles_per_phase: count(
                self.max_fidelity_review_cycles_per_phase,
                posture.max_fidelity_review_cycles_per_phase,
            ),
            context_threshold_pct: self.context_threshold_pct.unwrap_or_default().get() as u32,
            heartbeat_stale_minutes: span(
                "heartbeat_stale_minutes",
                self.heartbeat_stale_minutes,
                10.0,
            )?,
            heartbeat_grace_minutes: span(
                "heartbeat_grace_minutes",
                self.heartbeat_grace_minutes,
                5.0,
            )?,
            step_stale_minutes: span("step_stale_minutes", self.step_stale_minutes, 60.0)?,
        };
        let conditions = Conditions {
            gate_policy,
            stop_on_phase_completion: self
                .stop_on_phase_completion
                .unwrap_or(posture.stop_on_phase_completion),
            auto_retry_fidelity_gate: self
                .auto_retry_fidelity_gate
                .unwrap_or(posture.auto_retry_fidelity_gate),
            enforce_autonomy_write_lock: self.enforce_autonomy_write_lock.unwrap_or(true),
            gates_required: has_gates || posture.is_unattended,
        };
        Ok((limits, conditions))
    }
}

impl Step {
    pub fn new(
        kind: StepKind,
        phase: Option<&Phase>,
        item: Option<&Item>,
        instructions: &[&str],
    ) -> Self {
        let is_answered = kind < StepKind::Pause;
        Self {
            step_id: format!("step-{}", uuid::Uuid::new_v4().simple()),
            kind,
            task_id: item.map(|it| it.id.clone()),
            phase_id: phase.map(|it| it.id.clone()),
            task_title: item.map(|it| it.title.clone()),
            gate_attempt_id: None,
            instructions: instructions.iter().map(|it| (*it).to_owned()).collect(),
            reason: None,
            message: None,
            step_proof: is_answered.then(|| crate::crypto::random_token(24)),
            context: Value::Null,
        }
    }
}

impl Session {
    pub fn is_over(&self) -> bool {
        self.status >= Status::Completed
    }

    pub fn active_phase(&self) -> Option<&Phase> {
        self.outline
            .phases
            .iter()
            .find(|it| !self.completed_phases.contains(&it.id))
    }

    pub fn gate_status(&self, phase: &str) -> GateStatus {
        let gate = self.gates.get(phase);
        let cleared =
            gate.and_then(|it| GateStatus::deserialize(&it.clearance.as_ref()?["status"]).ok());
        cleared.unwrap_or(if gate.is_some_and(|it| it.has_failed) {
            GateStatus::Failed
        } else {
            GateStatus::Pending
        })
    }

    pub fn missing_required_gates(&self) -> Vec<&String> {
        let is_missing = |id: &&String| {
            self.stop_conditions.gates_required
                && matches!(
                    self.gate_status(id),
                    GateStatus::Pending | GateStatus::Failed
                )
        };
        self.outline
            .phases
            .iter()
            .map(|it| &it.id)
            .filter(is_missing)
            .collect()
    }

    pub fn loop_signal(&self) -> Option<&'static str> {
        match (self.status, self.pause_reason) {
            (Status::Running, _) => None,
            (Status::Completed, _) => Some("spec_complete"),
            (Status::Failed, _) => Some("failed"),
            (Status::Ended, _) => Some("blocked_runtime"),
            (_, Some(Pause::PhaseComplete)) => Some("phase_complete"),
            _ => Some("paused_needs_attention"),
        }
    }

    /// Holds no proof, so an observer cannot answer a step.
    pub fn view(&self) -> Value {
        let mut counters = json!(self.counters);
        counters["tasks_remaining"] = self
            .outline
            .items()
            .filter(|it| it.check.is_none() && !self.done.contains(&it.id))
            .count()
            .into();
        let pending = self
            .active_phase()
            .and_then(|it| self.gates.get(&it.id)?.evidence.as_ref())
            .filter(|_| self.pause_reason == Some(Pause::GateReviewRequired));
        json!({
            "session_id": self.session_id, "spec_id": self.spec_id, "status": self.status, "pause_reason": self.pause_reason, "message": self.message,
            "state_version": self.state_version, "created_at": self.created_at, "counters": counters, "limits": self.limits, "stop_conditions": self.stop_conditions,
            "active_phase_id": self.active_phase().map(|it| &it.id), "loop_signal": self.loop_signal(),
            "phase_gates": BTreeMap::from_iter(self.outline.phases.iter().map(|it| (&it.id, self.gate_status(&it.id)))),
            "pending_gate_review": pending.map(|it| json!({"gate_attempt_id": it["gate_attempt_id"], "verdict": it["verdict"], "findings": it["findings"]})),
        })
    }
}
