//! Gate evidence, and the clearances that let a phase complete.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calls::{Arguments, Outcome, terms};
use super::driver::{Driver, journal_of};
use super::outline::Phase;
use super::refusal::{Code, Result, required};
use super::session::{GateStatus, Pause, Session, Status, Step, StepKind};
use crate::change::review::report::Finding;
use crate::change::seal::Broken;
use crate::config::GatePolicy;
use crate::files;

terms! {
    GateVerdict { Pass, Warn, Fail }
}

/// A review's result. All of it is signed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Evidence {
    pub gate_attempt_id: String,
    pub session_id: String,
    pub step_id: String,
    pub phase_id: String,
    pub verdict: GateVerdict,
    pub findings: Vec<Finding>,
    /// Empty if no model answered.
    pub providers: Vec<String>,
    pub workspace_hash: String,
    pub expires_at: DateTime<Utc>,
}

#[derive(Serialize, Deserialize)]
struct Clearance {
    spec_id: String,
    /// Of the phase.
    fingerprint: String,
    status: GateStatus,
    grounds: Value,
}

impl GateVerdict {
    pub fn satisfies(self, policy: GatePolicy) -> bool {
        matches!(
            (policy, self),
            (GatePolicy::Strict, Self::Pass) | (GatePolicy::Lenient, Self::Pass | Self::Warn)
        )
    }
}

impl Driver<'_> {
    pub fn clear(
        &mut self,
        phase: &Phase,
        status: GateStatus,
        grounds: Value,
    ) -> anyhow::Result<()> {
        let signed = self.seal.sign(&Clearance {
            spec_id: self.session.spec_id.clone(),
            fingerprint: phase.fingerprint(),
            status,
            grounds,
        });
        self.record(
            "gate_cleared",
            json!({"phase_id": phase.id, "clearance": signed}),
        )?;
        let gate = self.session.gates.entry(phase.id.clone()).or_default();
        (gate.clearance, gate.evidence) = (Some(signed), None);
        Ok(())
    }

    /// A clearance from before a rotation cannot be checked by its signature, so it must be in the journal word for word.
    fn valid_clearance(&self, session: &Session, phase: &Phase) -> Option<Clearance> {
        let signed = session.gates.get(&phase.id)?.clearance.clone()?;
        let is_journaled = || {
            files::read_text(&self.project.state(journal_of(&session.session_id)))
                .is_ok_and(|it| it.contains(&signed.to_string()))
        };
        let clearance: Clearance = match self.seal.open(signed.clone()) {
            Err(Broken::OtherSecret) if is_journaled() => serde_json::from_value(signed).ok()?,
            opened => opened.ok()?,
        };
        Some(clearance)
            .filter(|it| it.spec_id == session.spec_id && it.fingerprint == phase.fingerprint())
    }

    pub fn inherit_gates(&mut self, former: Session) -> anyhow::Result<()> {
        for phase in self.session.outline.phases.clone() {
            self.session.gates.entry(phase.id.clone()).or_default().base =
                former.gates.get(&phase.id).and_then(|it| it.base.clone());
            if let Some(clearance) = self.valid_clearance(&former, &phase) {
                self.clear(&phase, clearance.status, clearance.grounds)?;
                self.session
                    .completed_phases
                    .extend(former.completed_phases.get(&phase.id).cloned());
            }
        }
        Ok(())
    }

    /// Reopens each phase that counts as cleared or complete without a valid clearance.
    pub fn audit_gates(&mut self) -> Result<()> {
        let session = &self.session;
        let claims = |it: &&Phase| {
            session.completed_phases.contains(&it.id)
                || session
                    .gates
                    .get(&it.id)
                    .is_some_and(|it| it.clearance.is_some())
        };
        let unfounded = Vec::from_iter(
            session
                .outline
                .phases
                .iter()
                .filter(claims)
                .filter(|it| self.valid_clearance(session, it).is_none())
                .map(|it| it.id.clone()),
        );
        if unfounded.is_empty() {
            return Ok(());
        }
        for id in &unfounded {
            self.session.completed_phases.remove(id);
            self.session.gates.entry(id.clone()).or_default().clearance = None;
        }
        self.session.step = None;
        self.record("gate_audit_failed", json!({"phases": unfounded}))?;
        Err(Code::GateAuditFailure.because(format!("the gate records of {unfounded:?} are missing or altered; call next without a result, and those gates are asked for again")))
    }

    /// The phase's evidence, if it is whole, in date, and about the workspace as it is now.
    pub async fn evidence(&self, phase: &Phase) -> Result<Evidence> {
        let again = "run the review again, and report its gate_attempt_id";
        let invalid = |why: &str| {
            Code::InvalidGateEvidence.because(format!("the gate evidence {why}; {again}"))
        };
        let signed = self
            .session
            .gates
            .get(&phase.id)
            .and_then(|it| it.evidence.clone())
            .ok_or_else(|| invalid("is missing"))?;
        let evidence: Evidence = self.seal.open(signed).map_err(|_| {
            Code::GateIntegrityChecksum.because(format!(
                "the gate evidence was altered, or the secret was rotated; {again}"
            ))
        })?;
        if (&evidence.session_id, &evidence.phase_id) != (&self.session.session_id, &phase.id) {
            Err(invalid("is for another session or phase"))
        } else if evidence.expires_at < Utc::now() {
            Err(invalid("has expired"))
        } else if evidence.workspace_hash != self.workspace().await? {
            Err(invalid("is for code that has changed since"))
        } else {
            Ok(evidence)
        }
    }

    pub fn phase(&self, id: Option<&String>) -> Result<Phase> {
        let id = required(id, "phase_id")?;
        self.session
            .outline
            .phases
            .iter()
            .find(|it| it.id == *id)
            .cloned()
            .ok_or_else(|| Code::NotFound.because(format!("the spec has no phase {id}")))
    }

    /// The verdict decides, whatever outcome the client reports.
    pub async fn take_gate(
        &mut self,
        step: &Step,
        outcome: Outcome,
        attempt: Option<&str>,
    ) -> Result<()> {
        let phase = self.phase(step.phase_id.as_ref())?;
        if outcome == Outcome::Skipped {
            Code::RequiredGateUnsatisfied.unless(
                !self.posture.enforces_gates,
                "the gate is required, and cannot be skipped",
            )?;
            self.project.record_override(
                &self.session.session_id,
                "gate_skipped",
                json!({"phase_id": phase.id}),
            )?;
            return Ok(self.clear(
                &phase,
                GateStatus::Waived,
                json!("skipped, with enforce_required_phase_gates off"),
            )?);
        }
        let evidence = self.evidence(&phase).await?;
        let is_bound =
            attempt == Some(&evidence.gate_attempt_id) && evidence.step_id == step.step_id;
        Code::InvalidGateEvidence.unless(
            is_bound,
            "the result needs the gate_attempt_id of this step's latest review",
        )?;
        let conditions = self.session.stop_conditions.clone();
        self.session.counters.fidelity_review_cycles_in_active_phase += 1;
        if conditions.gate_policy == GatePolicy::Manual {
            return Ok(self.pause(Pause::GateReviewRequired, "A maintainer must read the review, and resume with acknowledge_gate_review and its gate_attempt_id.")?);
        } else if evidence.verdict.satisfies(conditions.gate_policy) {
            self.session.counters.consecutive_errors = 0;
            return Ok(self.clear(&phase, GateStatus::Passed, json!({"gate_attempt_id": evidence.gate_attempt_id, "verdict": evidence.verdict, "workspace_hash": evidence.workspace_hash}))?);
        }
        let gate = self.session.gates.entry(phase.id).or_default();
        (gate.has_failed, gate.evidence) = (true, None);
        if conditions.auto_retry_fidelity_gate
            && self.session.counters.fidelity_review_cycles_in_active_phase
                < self.session.limits.max_fidelity_review_cycles_per_phase
        {
            self.session.feedback = Some((
                StepKind::AddressFidelityFeedback,
                json!({"gate_attempt_id": evidence.gate_attempt_id, "verdict": evidence.verdict, "findings": evidence.findings}),
            ));
            return Ok(());
        }
        let findings = Vec::from_iter(
            evidence
                .findings
                .iter()
                .take(5)
                .map(|it| it.message.as_str()),
        )
        .join("; ");
        Ok(self.pause(
            Pause::GateFailed,
            format!("The gate did not pass. {findings}"),
        )?)
    }

    /// A maintainer's word passes a manual gate. With `force` alone, or on lapsed evidence, the gate is asked for again.
    pub async fn acknowledge(&mut self, given: &Arguments) -> Result<()> {
        let phase = self.phase(self.session.active_phase().map(|it| &it.id))?;
        if self.session.gate_status(&phase.id) == GateStatus::Waived
            || (given.force && !given.acknowledge_gate_review)
        {
            return Ok(());
        }
        Code::ManualGateAckRequired.unless(
            given.acknowledge_gate_review,
            "resume with acknowledge_gate_review to pass the gate, or with force to review again",
        )?;
        let evidence = match self.evidence(&phase).await {
            Ok(evidence) => evidence,
            Err(mut refusal) => {
                self.run_again().await?;
                refusal.message += ". The session is running, and next asks for the gate again";
                return Err(refusal);
            }
        };
        Code::InvalidGateEvidence.unless(
            given.acknowledged_gate_attempt_id.as_ref() == Some(&evidence.gate_attempt_id),
            "acknowledged_gate_attempt_id is not that of the review that waits",
        )?;
        let grounds = json!({"phase_id": phase.id, "gate_attempt_id": evidence.gate_attempt_id, "verdict": evidence.verdict, "workspace_hash": evidence.workspace_hash});
        self.project.record_override(
            &self.session.session_id,
            "gate_acknowledged",
            grounds.clone(),
        )?;
        Ok(self.clear(&phase, GateStatus::Passed, grounds)?)
    }

    pub fn waive_gate(&mut self, given: &Arguments) -> Result {
        Code::Authorization.unless(
            self.posture.allows_gate_waiver,
            "gate waivers are closed; see allow_gate_waiver",
        )?;
        self.require(&[Status::Running, Status::Paused])?;
        let phase = self.phase(given.flat.phase_id.as_ref())?;
        Code::InvalidStateTransition.unless(
            matches!(
                self.session.gate_status(&phase.id),
                GateStatus::Pending | GateStatus::Failed
            ),
            "that gate is not open",
        )?;
        let mut grounds = given.grounds()?;
        grounds["phase_id"] = json!(phase.id);
        self.project
            .record_override(&self.session.session_id, "gate_waived", grounds.clone())?;
        self.clear(&phase, GateStatus::Waived, grounds)?;
        let session = &mut self.session;
        if session.active_phase() == Some(&phase) {
            session.step.take_if(|it| {
                matches!(
                    it.kind,
                    StepKind::RunFidelityGate | StepKind::AddressFidelityFeedback
                )
            });
            session
                .feedback
                .take_if(|it| it.0 == StepKind::AddressFidelityFeedback);
        }
        Ok(session.view())
    }
}
