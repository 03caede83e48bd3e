//! Takes a step's result: once, for the very step that was handed out, and without believing it.

use serde_json::{Value, json};

use super::calls::{Outcome, StepResult};
use super::driver::Driver;
use super::outline::Item;
use super::refusal::{Code, Result, required};
use super::session::{Pause, Status, Step, StepKind, Used};
use super::work::Checked;
use crate::change::digest;
use crate::config::Role;
use crate::crypto::sha256_hex;
use crate::text::size::prefix;

const RESEND_SECONDS: i64 = 30;
const REMEMBERED_PROOFS: usize = 50;

impl Driver<'_> {
    /// Some if this very result was just taken, with the reply that it got.
    pub fn repeated(&self, result: &StepResult) -> Result<Option<Option<Value>>> {
        let Some(used) = self
            .session
            .used
            .iter()
            .find(|it| result.step_proof.as_ref() == Some(&it.proof))
        else {
            return Ok(None);
        };
        Code::StepProofConflict.unless(
            used.digest == digest(result),
            "that proof was used with another result",
        )?;
        Code::StepProofExpired.unless(
            (chrono::Utc::now() - used.at).num_seconds() < RESEND_SECONDS,
            "that result was taken over 30 s ago; replay gives the present step",
        )?;
        // After a crash in mid-call there may be neither a reply nor a step yet.
        Code::StepProofExpired.unless(
            used.reply.is_some()
                || self.session.step.is_some()
                || self.session.status != Status::Running,
            "that result was taken; call next without one",
        )?;
        Ok(Some(used.reply.clone()))
    }

    fn check_binding(&self, result: &StepResult) -> Result<(Step, Outcome)> {
        Code::StepStale.unless(
            self.session.pause_reason != Some(Pause::StepStale),
            "the step went stale, so its result is not taken; resume the session",
        )?;
        self.require(&[Status::Running, Status::Paused])?;
        let (step_id, kind, outcome) = (
            required(result.step_id.as_ref(), "step_id")?,
            required(result.step_type, "step_type")?,
            required(result.outcome, "outcome")?,
        );
        let step = self
            .session
            .step
            .clone()
            .filter(|it| it.step_id == *step_id && it.kind == kind);
        let step = step.ok_or_else(|| {
            Code::StepMismatch.because(
                "that step is not open; replay repeats the one that is, and next gives a new one",
            )
        })?;
        let agrees = |given: &Option<String>, own: &Option<String>| given.is_none() || given == own;
        Code::StepMismatch.unless(
            agrees(&result.task_id, &step.task_id) && agrees(&result.phase_id, &step.phase_id),
            "the task_id or phase_id is not the step's",
        )?;
        Code::StepProofMissing.unless(
            result.step_proof.is_some(),
            "the result needs its step's step_proof",
        )?;
        Code::StepProofMismatch.unless(
            result.step_proof == step.step_proof,
            "that is not the step's step_proof",
        )?;
        Ok((step, outcome))
    }

    /// A refusal leaves the step open, and its proof unused.
    pub async fn take(&mut self, result: &StepResult) -> Result<()> {
        let (step, outcome) = self.check_binding(result)?;
        let item = self
            .session
            .outline
            .items()
            .find(|it| Some(&it.id) == step.task_id.as_ref())
            .cloned();
        prefix(result.note.as_deref().unwrap_or_default(), 2000).clone_into(&mut self.note);
        match (step.kind, item, outcome) {
            (StepKind::RunFidelityGate, ..) => {
                self.take_gate(&step, outcome, result.gate_attempt_id.as_deref())
                    .await?
            }
            (StepKind::ExecuteVerification, Some(item), _) => {
                self.take_verification(&item, result, outcome).await?
            }
            // A change's task is done when the engine ticks it, which clears this error.
            (StepKind::ImplementTask, ..) if self.session.is_change => {
                self.session.counters.consecutive_errors += 1
            }
            (StepKind::ImplementTask, Some(item), Outcome::Success) => {
                self.complete(&item.id, true)?
            }
            (StepKind::ImplementTask, Some(item), Outcome::Skipped) => {
                self.session.skipped.extend([item.id])
            }
            (_, _, Outcome::Failure) => {
                self.session.counters.consecutive_errors += 1;
                self.session.feedback = Some((step.kind, step.context.clone()));
            }
            _ => {}
        }
        let files = &result.files_touched[..result.files_touched.len().min(200)];
        self.record("step_reported", json!({"step_id": step.step_id, "type": step.kind, "task_id": step.task_id, "outcome": outcome, "note": self.note, "files_touched": files}))?;
        let session = &mut self.session;
        session.used.iter_mut().for_each(|it| it.reply = None);
        session
            .used
            .drain(..session.used.len().saturating_sub(REMEMBERED_PROOFS));
        session.used.push(Used {
            proof: step.step_proof.unwrap_or_default(),
            digest: digest(result),
            at: chrono::Utc::now(),
            reply: None,
        });
        session.step = None;
        session.state_version += 1;
        Ok(())
    }

    async fn take_verification(
        &mut self,
        item: &Item,
        result: &StepResult,
        outcome: Outcome,
    ) -> Result<()> {
        if let Some((receipt, command)) = result
            .verification_receipt
            .as_ref()
            .zip(item.command.as_ref())
        {
            let fits = Some(&receipt.step_id) == result.step_id.as_ref()
                && receipt.command_hash == sha256_hex(command)
                && (receipt.exit_code == 0 || outcome != Outcome::Success);
            Code::VerificationReceiptInvalid.unless(fits, "the receipt does not fit the step, its command or the outcome; leave it out, since Foundation runs the command")?;
        }
        if item.command.is_some() || self.session.is_change {
            return self.settle_verification(item).await.map(drop);
        }
        match outcome {
            Outcome::Success => {
                Code::VerificationReceiptMissing.unless(self.posture.role == Role::Maintainer, "a manual verification has no command, so only a maintainer can report its success")?;
                self.complete(&item.id, false)?;
            }
            Outcome::Failure => self.session.counters.consecutive_errors += 1,
            Outcome::Skipped => self.session.skipped.extend([item.id.clone()]),
        }
        Ok(())
    }

    /// Whether it passed.
    pub async fn settle_verification(&mut self, item: &Item) -> Result<bool> {
        match self.verify(item).await? {
            Checked::Passed => return Ok(self.complete(&item.id, false).map(|()| true)?),
            Checked::Blocked(answer) => self.block_on(&answer)?,
            Checked::Failed(failure) => {
                self.session.counters.consecutive_errors += 1;
                self.session.feedback = Some((StepKind::ExecuteVerification, failure));
            }
        }
        Ok(false)
    }

    pub fn complete(&mut self, id: &str, is_task: bool) -> anyhow::Result<()> {
        if self.session.done.insert(id.to_owned()) {
            self.session.counters.consecutive_errors = 0;
            self.session.counters.tasks_completed += u32::from(is_task);
            self.record("task_completed", json!({"task_id": id}))?;
        }
        Ok(())
    }
}
