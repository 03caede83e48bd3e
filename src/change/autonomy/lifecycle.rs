//! Starts, pauses, resumes, rebases, ends and resets sessions, and notices edits to their specs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::calls::Arguments;
use super::check_bypass;
use super::driver::{Driver, INDEX, journal_of, plain};
use super::outline::{Outline, Phase};
use super::refusal::{Code, Result, required};
use super::session::{Counters, GateStatus, Pause, Session, Status, VERSION};
use super::spec_json::SPEC_ROOT;
use crate::change::Project;
use crate::change::policy::MAIN_SESSION;
use crate::change::shell::cannot_fail;
use crate::config::Role;
use crate::files;

impl Project {
    pub(super) fn delete_session(&self, given: &Arguments) -> Result {
        let id = plain(required(given.session_id.as_deref(), "session_id")?)?;
        self.record_override(id, "session_reset", given.grounds()?)?;
        files::remove(&self.session_file(id))?;
        files::remove(&self.state(journal_of(id)))?;
        Ok(json!({"session_id": id, "deleted": true}))
    }

    pub(super) async fn start_session(&self, given: &Arguments) -> Result {
        let (spec_id, changes) = (
            plain(required(given.spec_id.as_deref(), "spec_id")?)?,
            &self.changes,
        );
        let (limits, stop_conditions) = given.options.over(
            &changes.posture,
            changes.config.feature_flags.autonomy_fidelity_gates,
        )?;
        let mut lock = self.lock_spec(spec_id).await?;
        let may_force = given.force && changes.posture.role == Role::Maintainer;
        let mut former = self
            .latest_session(spec_id)
            .or_else(|damage| if may_force { Ok(None) } else { Err(damage) })?;
        if let Some(same) = former.as_ref().filter(|it| {
            it.status != Status::Ended
                && it.idempotency_key.is_some()
                && it.idempotency_key == given.idempotency_key
        }) {
            return Ok(same.view());
        }
        let (outline, file) = self.outline(spec_id)?;
        if file.is_none() {
            self.check_approved(spec_id)?;
        }
        if let Some(live) = former.clone().filter(|it| !it.is_over()) {
            Code::SpecSessionExists.unless(
                given.force,
                format!(
                    "the session {} is live on this spec; resume it, or start with force",
                    live.session_id
                ),
            )?;
            // Otherwise a runner could edit the spec and start afresh on it.
            Code::Authorization.unless(
                may_force,
                "force ends a session, which needs the role maintainer",
            )?;
            let mut driver = Driver::new(self, live, lock)?;
            driver
                .close(Status::Ended, "A forced start replaced it.")
                .await?;
            driver.save()?;
            (former, lock) = (Some(driver.session.clone()), driver.into_lock());
        }
        let session = Session {
            version: VERSION,
            session_id: format!("session-{}", uuid::Uuid::new_v4().simple()),
            spec_id: spec_id.to_owned(),
            is_change: file.is_none(),
            idempotency_key: given.idempotency_key.clone(),
            created_at: chrono::Utc::now(),
            status: Status::Running,
            pause_reason: None,
            message: None,
            state_version: 1,
            limits,
            stop_conditions,
            counters: Counters::default(),
            outline: outline.clone(),
            done: BTreeSet::new(),
            skipped: BTreeSet::new(),
            verified: BTreeMap::new(),
            completed_phases: BTreeSet::new(),
            gates: BTreeMap::new(),
            step: None,
            may_repeat_step: false,
            feedback: None,
            used: Vec::new(),
        };
        let mut driver = Driver::new(self, session, lock)?;
        driver.record("session_started", json!({"spec_id": spec_id, "limits": driver.session.limits, "stop_conditions": driver.session.stop_conditions}))?;
        driver.begin_from(former.filter(|it| !it.is_change), outline)?;
        driver
            .start_clocks(driver.session.limits.heartbeat_grace_minutes)
            .await?;
        // Approving a change hands its first task to the agent that is now starting this session.
        driver.release_tasks(MAIN_SESSION).await?;
        driver.spec_file = file;
        driver.save()?;
        self.update(INDEX, |index: &mut BTreeMap<String, String>| {
            index.insert(spec_id.to_owned(), driver.session.session_id.clone())
        })?;
        let idle = driver
            .session
            .outline
            .items()
            .filter(|it| it.command.as_deref().is_some_and(cannot_fail));
        let mut view = driver.session.view();
        view["warnings"] = idle
            .map(|it| {
                format!(
                    "the command of {} cannot fail, so it verifies nothing",
                    it.id
                )
            })
            .collect();
        Ok(view)
    }
}

impl Driver<'_> {
    /// A spec's first session takes its completed phases as history. After that, a mark in the file passes no check or gate.
    fn begin_from(&mut self, former: Option<Session>, mut outline: Outline) -> anyhow::Result<()> {
        let is_first = former.is_none() && !outline.journaled.contains(SPEC_ROOT);
        let is_history = |phase: &&Phase| {
            let is_marked = phase
                .items
                .iter()
                .map(|it| &it.id)
                .chain([&phase.id])
                .all(|it| outline.marked.contains(it));
            is_marked && (is_first || former.is_none() && outline.journaled.contains(&phase.id))
        };
        let history = Vec::from_iter(outline.phases.iter().filter(is_history).cloned());
        for phase in &history {
            self.clear(
                phase,
                GateStatus::NotRequired,
                json!("completed before this project's sessions"),
            )?;
            self.session.completed_phases.insert(phase.id.clone());
        }
        for item in self
            .session
            .outline
            .phases
            .iter()
            .filter(|it| !history.contains(it))
            .flat_map(|it| &it.items)
        {
            if item.check.is_some() && !outline.journaled.contains(&item.id) {
                outline.marked.remove(&item.id);
            }
        }
        if let Some(former) = former {
            self.session.done.clone_from(&former.done);
            self.inherit_gates(former)?;
        }
        self.adopt(outline);
        Ok(())
    }

    /// Work that is done stays done unless someone reopened it. A phase that has changed needs its gate again.
    fn adopt(&mut self, outline: Outline) {
        let session = &mut self.session;
        let is_done = |id: &String| {
            outline.marked.contains(id) || session.done.contains(id) && !outline.has_reopened(id)
        };
        session.done = outline
            .items()
            .map(|it| it.id.clone())
            .filter(is_done)
            .collect();
        for phase in outline.phases.iter().filter(|it| {
            session.completed_phases.contains(&it.id)
                && it.items.iter().any(|it| !session.done.contains(&it.id))
        }) {
            session.gates.entry(phase.id.clone()).or_default().clearance = None;
        }
        session.verified.retain(|id, _| {
            outline
                .items()
                .any(|it| it.id == *id && session.outline.items().any(|former| former == it))
        });
        for (id, gate) in &mut session.gates {
            let fingerprint = outline
                .phases
                .iter()
                .find(|it| it.id == *id)
                .map(|it| it.fingerprint());
            gate.clearance
                .take_if(|it| it["fingerprint"].as_str() != fingerprint.as_deref());
        }
        let is_complete = |id: &String| {
            session
                .gates
                .get(id)
                .is_some_and(|it| it.clearance.is_some())
                && outline.phases.iter().any(|it| {
                    it.id == *id && it.items.iter().all(|it| session.done.contains(&it.id))
                })
        };
        session.completed_phases = session
            .completed_phases
            .iter()
            .filter(|it| is_complete(it))
            .cloned()
            .collect();
        session.outline = Outline {
            marked: BTreeSet::new(),
            journaled: BTreeSet::new(),
            ..outline
        };
    }

    /// Refuses a spec that differs from the adopted one, unless the write lock is off or bypassed.
    pub fn check_spec(&mut self, given: &Arguments) -> Result<()> {
        let (outline, file) = self.project.outline(&self.session.spec_id)?;
        let session = &self.session;
        if outline.structure() != session.outline.structure() {
            let message =
                "The spec's phases or tasks have changed. A maintainer must rebase the session.";
            if session.status != Status::Failed {
                self.enter(Status::Failed, None, Some(message.to_owned()))?;
            }
            return Err(Code::SpecRebaseRequired.because(message));
        }
        let was_marked_outside = outline.items().any(|it| {
            outline.marked.contains(&it.id)
                && !session.done.contains(&it.id)
                && !session.verified.contains_key(&it.id)
        });
        let was_reopened = outline.items().any(|it| {
            session.done.contains(&it.id)
                && !session.verified.contains_key(&it.id)
                && outline.has_reopened(&it.id)
        });
        if was_marked_outside || was_reopened || outline.phases != session.outline.phases {
            if session.stop_conditions.enforce_autonomy_write_lock && !given.bypass_autonomy_lock {
                let message = "The spec was edited during the session. Undo the edit and resume, or have a maintainer rebase.";
                if session.status == Status::Running {
                    self.pause(Pause::Blocked, message)?;
                }
                return Err(Code::AutonomyWriteLockActive.because(message));
            } else if session.stop_conditions.enforce_autonomy_write_lock {
                check_bypass(self.posture)?;
                self.project.record_override(
                    &session.session_id,
                    "lock_bypassed",
                    given.grounds()?,
                )?;
            }
            self.adopt(outline);
        }
        self.spec_file = file;
        Ok(())
    }

    pub async fn pause_for_user(&mut self, given: &Arguments) -> Result {
        self.require(&[Status::Running])?;
        self.pause(
            Pause::User,
            given
                .reason
                .as_deref()
                .unwrap_or("The user paused the session."),
        )?;
        Ok(self.session.view())
    }

    pub async fn resume(&mut self, given: &Arguments) -> Result {
        self.watch().await?;
        self.require(if given.force {
            &[Status::Paused, Status::Failed]
        } else {
            &[Status::Paused]
        })?;
        self.check_spec(given)?;
        let reason = self.session.pause_reason;
        let needs_person = matches!(
            reason,
            Some(Pause::GateReviewRequired | Pause::FidelityCycleLimit)
        );
        Code::Authorization.unless(
            !needs_person || self.posture.role == Role::Maintainer,
            "only a maintainer may go on from a gate that waits for a person",
        )?;
        let counters = &mut self.session.counters;
        match reason {
            Some(Pause::GateReviewRequired) => self.acknowledge(given).await?,
            Some(Pause::FidelityCycleLimit) => counters.fidelity_review_cycles_in_active_phase = 0,
            Some(Pause::TaskLimit) => counters.tasks_before_resume = counters.tasks_completed,
            Some(Pause::StepStale) => self.session.step = None,
            _ => {}
        }
        let mut view = self.run_again().await?;
        view["resume_context"]["previous_pause_reason"] = json!(reason);
        Ok(view)
    }

    pub async fn run_again(&mut self) -> Result {
        let session = &mut self.session;
        (
            session.counters.consecutive_errors,
            session.counters.context_usage_pct,
            session.may_repeat_step,
        ) = (0, 0, true);
        session.skipped.clear();
        self.enter(Status::Running, None, None)?;
        self.start_clocks(self.session.limits.heartbeat_stale_minutes)
            .await?;
        let (session, mut view) = (&self.session, self.session.view());
        let pending = session
            .active_phase()
            .into_iter()
            .flat_map(|it| &it.items)
            .filter(|it| !session.done.contains(&it.id));
        view["resume_context"] = json!({
            "spec_title": session.outline.title, "active_phase_title": session.active_phase().map(|it| &it.title), "completed_phases": session.completed_phases,
            "completed_tasks": session.done, "pending_tasks_in_phase": Vec::from_iter(pending.map(|it| json!({"task_id": it.id, "title": it.title}))),
        });
        Ok(view)
    }

    /// Also the way back to a clean state after the secret was rotated: it drops the step and evidence in flight.
    pub async fn rebase(&mut self, force: bool) -> Result {
        self.require(&[Status::Paused, Status::Failed])?;
        let (outline, file) = self.project.outline(&self.session.spec_id)?;
        let ids = |outline: &Outline| {
            BTreeSet::from_iter(
                outline
                    .items()
                    .map(|it| it.id.clone())
                    .chain(outline.phases.iter().map(|it| it.id.clone())),
            )
        };
        let (before, after) = (ids(&self.session.outline), ids(&outline));
        let dropped = &self.session.done - &after;
        Code::RebaseCompletedTasksRemoved.unless(
            force || dropped.is_empty(),
            format!(
                "the spec no longer has the completed {dropped:?}; rebase with force to drop them"
            ),
        )?;
        let result = json!({"result": if outline.phases == self.session.outline.phases { "no_change" } else { "success" }, "added": &after - &before, "removed": &before - &after, "dropped_completed": dropped});
        self.adopt(outline);
        self.session
            .gates
            .values_mut()
            .for_each(|it| it.evidence = None);
        (self.session.step, self.session.feedback, self.spec_file) = (None, None, file);
        self.record("session_rebased", result.clone())?;
        let mut view = self.run_again().await?;
        view["rebase_result"] = result;
        Ok(view)
    }

    pub async fn end(&mut self, given: &Arguments) -> Result {
        self.require(&[Status::Running, Status::Paused, Status::Failed])?;
        self.project.record_override(
            &self.session.session_id,
            "session_ended",
            given.grounds()?,
        )?;
        self.close(Status::Ended, "The session was ended.").await?;
        Ok(self.session.view())
    }

    pub async fn reset(mut self, given: &Arguments) -> Result {
        required(given.session_id.as_ref(), "session_id")?;
        required(given.reason_code, "reason_code")?;
        self.require(&[Status::Failed])?;
        self.close(Status::Ended, "The session was reset.").await?;
        self.project.delete_session(given)
    }

    /// Frees the tasks of the session's change that `holder` has leased.
    pub async fn release_tasks(&self, holder: &str) -> Result<()> {
        let leases = self.project.leases().await;
        for lease in &leases.held_by(&self.session.spec_id, holder).await? {
            leases.release(lease).await?;
        }
        Ok(())
    }

    /// Gives up the session's leases, those on a change's tasks among them, and its private index.
    pub async fn close(&mut self, status: Status, message: &str) -> Result<()> {
        let id = &self.session.session_id;
        self.release_tasks(id).await?;
        self.project.leases().await.release_all(id).await?;
        files::remove(&self.project.state("changes").join(id))?;
        self.session.step = None;
        Ok(self.enter(status, None, Some(message.to_owned()))?)
    }
}
