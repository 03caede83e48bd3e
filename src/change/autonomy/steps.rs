//! Chooses a session's next step: a phase's tasks in dependency order, then its verifications, then its gate.

use serde_json::{Value, json};

use super::calls::{Arguments, StepResult};
use super::driver::{Driver, HEARTBEAT, STEP};
use super::outline::{Check, Item, Phase};
use super::refusal::{Code, Result};
use super::session::{GateStatus, Pause, Status, Step, StepKind, minutes};
use super::work::Checked;
use crate::change::answer::Answer;
use crate::change::run::Through;
use crate::config::Role;
use crate::files;

impl Driver<'_> {
    /// The reply of every step command.
    fn step_reply(&self) -> Value {
        let session = &self.session;
        let notice = |kind| Step {
            reason: session.pause_reason,
            message: session.message.clone(),
            step_id: format!("step-{}", session.state_version),
            ..Step::new(kind, session.active_phase(), None, &[])
        };
        let next_step = match session.status {
            Status::Running => session.step.clone(),
            Status::Paused => Some(notice(StepKind::Pause)),
            Status::Completed => Some(notice(StepKind::CompleteSpec)),
            Status::Failed | Status::Ended => None,
        };
        let mut reply = json!({
            "session_id": session.session_id, "status": session.status, "pause_reason": session.pause_reason, "state_version": session.state_version,
            "next_step": next_step, "missing_required_gates": session.missing_required_gates(), "loop_signal": session.loop_signal(),
        });
        if session.pause_reason == Some(Pause::GateReviewRequired) {
            reply["next_step"]["context"] = session.view()["pending_gate_review"].take();
            reply["next_step"]["gate_attempt_id"] =
                reply["next_step"]["context"]["gate_attempt_id"].clone();
        }
        reply
    }

    pub async fn replay(&mut self) -> Result {
        self.watch().await?;
        Code::NotFound.unless(
            self.session.status != Status::Running || self.session.step.is_some(),
            "no step is waiting for its result; call next",
        )?;
        Ok(self.step_reply())
    }

    fn note_usage(&mut self, given: &Arguments) {
        let counters = &mut self.session.counters;
        counters.context_usage_pct = given
            .context_usage_pct
            .map_or(counters.context_usage_pct, |it| it.get() as u32);
        counters.estimated_tokens_used = given
            .estimated_tokens_used
            .or(counters.estimated_tokens_used);
    }

    /// A heartbeat that comes late does not revive the session. It also keeps a change's task leased.
    pub async fn heartbeat(&mut self, given: &Arguments) -> Result {
        self.require(&[Status::Running, Status::Paused])?;
        self.watch().await?;
        self.note_usage(given);
        self.lease(
            HEARTBEAT,
            minutes(self.session.limits.heartbeat_stale_minutes),
        )
        .await?;
        let leases = self.project.leases().await;
        for lease in leases
            .held_by(&self.session.spec_id, &self.session.session_id)
            .await?
        {
            leases
                .renew(lease.generation, self.project.policy.execution.lease_term())
                .await?;
        }
        Ok(self.session.view())
    }

    pub async fn next(&mut self, given: &Arguments, result: Option<&StepResult>) -> Result {
        if let Some(reply) = result.map(|it| self.repeated(it)).transpose()?.flatten() {
            return Ok(reply.unwrap_or_else(|| self.step_reply()));
        }
        if self.session.is_over() {
            return Ok(self.step_reply());
        }
        self.watch().await?;
        self.check_spec(given)?;
        self.note_usage(given);
        let began = std::time::Instant::now();
        match result.filter(|it| it.step_type.is_none_or(|it| it < StepKind::Pause)) {
            Some(result) => self.take(result).await?,
            None if self.session.status == Status::Running => {
                Code::StepResultRequired.unless(
                    self.session.step.is_none() || self.session.may_repeat_step,
                    "the last step needs its last_step_result; replay repeats it",
                )?;
            }
            None => {}
        }
        self.audit_gates()?;
        if self.session.status == Status::Running && self.session.step.is_none() {
            self.choose().await?;
        }
        // The client cannot beat while it waits for a long verification.
        if self.session.status == Status::Running
            && (given.heartbeat
                || began.elapsed() > minutes(self.session.limits.heartbeat_grace_minutes) / 2)
        {
            self.lease(
                HEARTBEAT,
                minutes(self.session.limits.heartbeat_stale_minutes),
            )
            .await?;
        }
        self.session.may_repeat_step = false;
        let reply = self.step_reply();
        if let Some(used) =
            self.session.used.last_mut().filter(|it| {
                result.is_some_and(|result| result.step_proof.as_ref() == Some(&it.proof))
            })
        {
            used.reply = Some(reply.clone());
        }
        Ok(reply)
    }

    /// Leaves the session with a step, paused, or complete.
    async fn choose(&mut self) -> Result<()> {
        while self.session.status == Status::Running && self.session.step.is_none() {
            let Some(phase) = self.session.active_phase().cloned() else {
                return self
                    .close(Status::Completed, "Every phase is complete.")
                    .await;
            };
            if self
                .session
                .gates
                .get(&phase.id)
                .is_none_or(|it| it.base.is_none())
                && !self.session.is_change
            {
                let base = self.workspace().await?;
                self.session.gates.entry(phase.id.clone()).or_default().base = Some(base);
            }
            if let Some(signal) = self.project.stop_signal(&self.session.spec_id)? {
                self.pause(Pause::User, "A stop signal was found.")?;
                self.save()?;
                return Ok(files::remove(&signal)?);
            }
            let step = self.step_in(&phase).await?;
            match step.map(|it| (self.limit_reached(it.kind), it)) {
                Some((Some((reason, message)), _)) => self.pause(reason, message)?,
                Some((None, step)) => self.issue(step).await?,
                None => {}
            }
        }
        Ok(())
    }

    fn limit_reached(&self, kind: StepKind) -> Option<(Pause, &'static str)> {
        let (counters, limits) = (&self.session.counters, &self.session.limits);
        let reached = [
            (
                counters.context_usage_pct >= limits.context_threshold_pct,
                Pause::ContextLimit,
                "The client's context is nearly full. Resume in a fresh one.",
            ),
            (
                counters.consecutive_errors >= limits.max_consecutive_errors,
                Pause::ErrorThreshold,
                "Too many steps in a row have failed.",
            ),
            (
                kind == StepKind::ImplementTask
                    && counters.tasks_completed - counters.tasks_before_resume
                        >= limits.max_tasks_per_session,
                Pause::TaskLimit,
                "The session has done as many tasks as it may.",
            ),
            (
                kind == StepKind::RunFidelityGate
                    && counters.fidelity_review_cycles_in_active_phase
                        >= limits.max_fidelity_review_cycles_per_phase,
                Pause::FidelityCycleLimit,
                "The phase has had all its reviews. A maintainer may resume for more.",
            ),
        ];
        reached.into_iter().find(|it| it.0).map(|it| (it.1, it.2))
    }

    async fn issue(&mut self, step: Step) -> Result<()> {
        self.lease(STEP, minutes(self.session.limits.step_stale_minutes))
            .await?;
        self.record("step_issued", json!({"step_id": step.step_id, "type": step.kind, "task_id": step.task_id, "phase_id": step.phase_id}))?;
        (self.session.step, self.session.feedback) = (Some(step), None);
        self.session.state_version += 1;
        Ok(())
    }

    pub fn block_on(&mut self, answer: &Answer) -> anyhow::Result<()> {
        self.pause(
            Pause::Blocked,
            format!(
                "The change needs attention: {} `foundation advance {}` says more.",
                answer.message, answer.change
            ),
        )
    }

    /// None if the session moved on, or paused, without needing the client.
    async fn step_in(&mut self, phase: &Phase) -> Result<Option<Step>> {
        if self.session.is_change
            && phase
                .items
                .iter()
                .any(|it| it.check.is_none() && !self.session.done.contains(&it.id))
        {
            return self.step_of_change(phase).await;
        }
        let session = &self.session;
        let is_gates = |id: &String| {
            phase
                .items
                .iter()
                .any(|it| it.id == *id && it.check == Some(Check::Fidelity))
        };
        let open = Vec::from_iter(
            phase
                .items
                .iter()
                .filter(|it| !session.done.contains(&it.id) && !is_gates(&it.id)),
        );
        let is_ready = |it: &&&Item| {
            !it.is_blocked
                && !session.skipped.contains(&it.id)
                && it
                    .depends
                    .iter()
                    .all(|id| session.done.contains(id) || is_gates(id))
        };
        let feedback = |kind| {
            session
                .feedback
                .clone()
                .filter(|it| it.0 == kind)
                .map(|it| it.1)
        };
        // A verification waits for the phase's tasks, unless one of them waits for it.
        let is_due = |it: &&&Item| {
            it.check.is_none()
                || open.iter().all(|it| it.check.is_some())
                || open.iter().any(|other| other.depends.contains(&it.id))
        };
        match open.iter().filter(is_due).find(is_ready) {
            Some(item) if item.check.is_none() => {
                let step = Step::new(
                    StepKind::ImplementTask,
                    Some(phase),
                    Some(item),
                    &["Implement the task, and report its outcome. Do not edit the spec."],
                );
                Ok(Some(Step {
                    context: json!({"metadata": item.metadata, "phase": phase.title, "phase_metadata": phase.metadata, "workspace": self.project.root}),
                    ..step
                }))
            }
            Some(item)
                if item.check == Some(Check::Manual)
                    && item.command.is_none()
                    && self.posture.role != Role::Maintainer =>
            {
                self.pause(
                    Pause::Blocked,
                    format!(
                        "{} is a manual verification, which only a maintainer can report.",
                        item.id
                    ),
                )?;
                Ok(None)
            }
            Some(item) => {
                let step = Step::new(
                    StepKind::ExecuteVerification,
                    Some(phase),
                    Some(item),
                    &[
                        "Mend whatever made it fail before, if anything, and report. Foundation then runs the verification itself.",
                    ],
                );
                Ok(Some(Step {
                    context: json!({"command": item.command, "metadata": item.metadata, "last_failure": feedback(StepKind::ExecuteVerification)}),
                    ..step
                }))
            }
            None if !open.is_empty() => {
                self.pause(
                    Pause::Blocked,
                    format!(
                        "Nothing can start, because these are blocked, skipped or waiting: {}.",
                        Vec::from_iter(open.iter().map(|it| it.id.as_str())).join(", ")
                    ),
                )?;
                Ok(None)
            }
            None => match feedback(StepKind::AddressFidelityFeedback) {
                Some(context) => {
                    let step = Step::new(
                        StepKind::AddressFidelityFeedback,
                        Some(phase),
                        None,
                        &["Mend each finding, and report. The gate is then run again."],
                    );
                    Ok(Some(Step {
                        gate_attempt_id: context["gate_attempt_id"].as_str().map(str::to_owned),
                        context,
                        ..step
                    }))
                }
                None => self.finish_phase(phase).await,
            },
        }
    }

    /// The engine picks the task, verifies it and ticks it.
    async fn step_of_change(&mut self, phase: &Phase) -> Result<Option<Step>> {
        let checked = Checked::of(self.advance(Through::Build).await?);
        let ticked = self
            .project
            .plan(&self.session.spec_id)?
            .tasks
            .into_iter()
            .filter(|it| it.is_ticked)
            .map(|it| it.id);
        for id in ticked
            .filter(|it| !self.session.done.contains(it))
            .collect::<Vec<_>>()
        {
            self.complete(&id, true)?;
        }
        match checked {
            Checked::Passed => Ok(None),
            Checked::Blocked(answer) => Ok(self.block_on(&answer).map(|()| None)?),
            Checked::Failed(answer) => {
                let item = phase
                    .items
                    .iter()
                    .find(|it| answer["tasks"][0]["id"] == *it.id);
                let step = Step::new(
                    StepKind::ImplementTask,
                    Some(phase),
                    item,
                    &[
                        "Do what context says, in its workspace, and report. Run none of its commands: Foundation verifies the task.",
                    ],
                );
                Ok(Some(Step {
                    context: answer,
                    ..step
                }))
            }
        }
    }

    async fn finish_phase(&mut self, phase: &Phase) -> Result<Option<Step>> {
        let Some(workspace) = self.verified_workspace(phase).await? else {
            return Ok(None);
        };
        // A pass is for the code that was reviewed.
        let gate = self.session.gates.entry(phase.id.clone()).or_default();
        gate.clearance.take_if(|it| {
            it["grounds"]["workspace_hash"]
                .as_str()
                .is_some_and(|it| it != workspace)
        });
        if self
            .session
            .gates
            .get(&phase.id)
            .is_none_or(|it| it.clearance.is_none())
        {
            if !self.session.stop_conditions.gates_required
                && phase
                    .items
                    .iter()
                    .all(|it| it.check != Some(Check::Fidelity))
            {
                self.clear(
                    phase,
                    GateStatus::NotRequired,
                    json!("fidelity gates are off"),
                )?;
            } else if self
                .project
                .changes
                .config
                .feature_flags
                .autonomy_fidelity_gates
                || !self.posture.enforces_gates
            {
                let instruction = "Call the review tool with action fidelity-gate, this session_id, phase_id and step_id. Then report, with the gate_attempt_id that it returns.";
                return Ok(Some(Step::new(
                    StepKind::RunFidelityGate,
                    Some(phase),
                    None,
                    &[instruction],
                )));
            } else {
                self.pause(
                    Pause::Blocked,
                    "The phase needs its gate, and the flag autonomy_fidelity_gates is off.",
                )?;
                return Ok(None);
            }
        }
        let session = &mut self.session;
        session
            .done
            .extend(phase.items.iter().map(|it| it.id.clone()));
        session.completed_phases.insert(phase.id.clone());
        session.counters.fidelity_review_cycles_in_active_phase = 0;
        self.record(
            "phase_completed",
            json!({"phase_id": phase.id, "gate": self.session.gate_status(&phase.id)}),
        )?;
        if self.session.stop_conditions.stop_on_phase_completion
            && self.session.active_phase().is_some()
        {
            self.pause(
                Pause::PhaseComplete,
                format!("{} is complete. Resume for the next phase.", phase.id),
            )?;
        }
        Ok(None)
    }

    /// Runs again each verification that passed on other code, and reopens the first that fails. The workspace's hash if all hold.
    async fn verified_workspace(&mut self, phase: &Phase) -> Result<Option<String>> {
        let (before, is_change) = (self.workspace().await?, self.session.is_change);
        let checks = Vec::from_iter(
            phase
                .items
                .iter()
                .filter(|it| it.command.is_some() || (is_change && it.check.is_some())),
        );
        // A change's proof can lapse with no edit, and costs nothing while it holds.
        let lapsed = Vec::from_iter(
            checks
                .iter()
                .filter(|it| is_change || self.session.verified.get(&it.id) != Some(&before)),
        );
        for item in &lapsed {
            if !self.settle_verification(item).await? {
                // It stays in `verified`, so that the spec's own mark is not taken for an outside edit.
                self.session.done.remove(&item.id);
                self.session.verified.insert(item.id.clone(), String::new());
                return Ok(None);
            }
        }
        // What one command leaves behind must not make another's result lapse, or they would never agree.
        let after = if lapsed.is_empty() {
            before
        } else {
            self.workspace().await?
        };
        self.session
            .verified
            .extend(checks.iter().map(|it| (it.id.clone(), after.clone())));
        Ok(Some(after))
    }
}
