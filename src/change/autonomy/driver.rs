//! One call on a session: its lock, its journal, and the leases that watch its client.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use foundation_actors::leases::Claim;
use serde_json::{Value, json};

use super::calls::Arguments;
use super::refusal::{Code, Result, required};
use super::session::{Pause, Session, Status, VERSION, minutes};
use super::spec_file::write_progress;
use crate::change::leases::key;
use crate::change::project::read_json;
use crate::change::seal::Seal;
use crate::change::{Project, check_name, pretty};
use crate::config::{Posture, Setting};
use crate::files;

/// Each spec's latest session.
pub const INDEX: &str = "sessions.json";
pub const HEARTBEAT: &str = "heartbeat";
pub const STEP: &str = "step";

pub struct Driver<'a> {
    pub project: &'a Project,
    pub posture: &'a Posture,
    pub session: Session,
    pub seal: Seal,
    /// What the spec's journal says of the items that this call completes.
    pub note: String,
    /// Set once the spec is known to be as adopted, so that progress never overwrites someone's edit.
    pub spec_file: Option<PathBuf>,
    saved: String,
    _lock: File,
}

pub fn plain(name: &str) -> Result<&str> {
    check_name(name)
        .map(|()| name)
        .map_err(|fault| Code::ValidationError.because(fault))
}

pub fn journal_of(session_id: &str) -> String {
    format!("sessions/{session_id}.events.jsonl")
}

impl Project {
    pub(super) fn session_file(&self, session_id: &str) -> PathBuf {
        self.state(format!("sessions/{session_id}.json"))
    }

    pub(super) fn read_session(&self, session_id: &str) -> anyhow::Result<Option<Session>> {
        let session: Option<Session> = read_json(&self.session_file(session_id))
            .context("a maintainer can reset this session, or start another with force")?;
        anyhow::ensure!(
            session.as_ref().is_none_or(|it| it.version <= VERSION),
            "{session_id} is from a newer Foundation; upgrade this one"
        );
        anyhow::ensure!(
            session
                .as_ref()
                .is_none_or(|it| it.session_id == session_id && check_name(&it.spec_id).is_ok()),
            "the session {session_id} is damaged"
        );
        Ok(session)
    }

    pub(super) fn latest_session(&self, spec_id: &str) -> anyhow::Result<Option<Session>> {
        let mut index: BTreeMap<String, String> =
            read_json(&self.state(INDEX))?.unwrap_or_default();
        Ok(index
            .remove(spec_id)
            .filter(|it| check_name(it).is_ok())
            .map(|it| self.read_session(&it))
            .transpose()?
            .flatten())
    }

    pub(super) fn find_session(&self, given: &Arguments) -> Result<Session> {
        let found = match &given.session_id {
            Some(id) => self.read_session(plain(id)?)?.filter(|it| {
                given
                    .spec_id
                    .as_ref()
                    .is_none_or(|spec| *spec == it.spec_id)
            }),
            None => {
                self.latest_session(required(given.spec_id.as_ref(), "session_id or spec_id")?)?
            }
        };
        found.ok_or_else(|| Code::NotFound.because("there is no such session"))
    }

    pub(super) async fn lock_spec(&self, spec_id: &str) -> anyhow::Result<File> {
        files::wait_for_lock(self.lock_file(&format!("session-{spec_id}"))?).await
    }

    /// The session, paused if its client has gone quiet. One that a call is at work on is left as it is.
    pub(super) async fn watched(&self, session: Session) -> Result<Session> {
        let lock = self.lock_file(&format!("session-{}", session.spec_id))?;
        if session.status != Status::Running || lock.try_lock().is_err() {
            return Ok(session);
        }
        let mut driver = Driver::new(
            self,
            self.read_session(&session.session_id)?.unwrap_or(session),
            lock,
        )?;
        driver.watch().await?;
        driver.save()?;
        Ok(driver.session)
    }

    /// A waiver, a bypass or a forced end goes into the project's audit as well, which a reset leaves alone.
    pub(super) fn record_override(
        &self,
        session_id: &str,
        event: &str,
        mut details: Value,
    ) -> anyhow::Result<()> {
        details["role"] = self.changes.posture.role.show().into();
        self.audit(session_id, event, details.clone())?;
        self.append(&journal_of(session_id), session_id, event, details)
    }
}

impl<'a> Driver<'a> {
    pub fn new(project: &'a Project, session: Session, lock: File) -> anyhow::Result<Self> {
        let saved = if project.session_file(&session.session_id).exists() {
            pretty(&session)
        } else {
            String::new()
        };
        Ok(Self {
            project,
            posture: &project.changes.posture,
            seal: Seal::load(&project.changes.config)?,
            session,
            note: String::new(),
            spec_file: None,
            saved,
            _lock: lock,
        })
    }

    /// Reads the session again once the lock is held.
    pub async fn open(project: &'a Project, found: &Session) -> Result<Self> {
        let lock = project.lock_spec(&found.spec_id).await?;
        let session = project
            .read_session(&found.session_id)?
            .ok_or_else(|| Code::NotFound.because("the session has been reset"))?;
        Ok(Self::new(project, session, lock)?)
    }

    pub fn into_lock(self) -> File {
        self._lock
    }

    pub fn record(&self, event: &str, details: Value) -> anyhow::Result<()> {
        self.project.append(
            &journal_of(&self.session.session_id),
            &self.session.session_id,
            event,
            details,
        )
    }

    /// The session is the truth and goes first. After a crash between the two, the next call brings the spec up to date.
    pub fn save(&mut self) -> anyhow::Result<()> {
        let text = pretty(&self.session);
        if text != self.saved {
            files::write(&self.project.session_file(&self.session.session_id), &text)?;
            self.saved = text;
        }
        let done: BTreeSet<&String> = self
            .session
            .done
            .iter()
            .chain(&self.session.completed_phases)
            .collect();
        self.spec_file
            .iter()
            .try_for_each(|file| write_progress(file, &done, &self.note))
    }

    pub fn enter(
        &mut self,
        status: Status,
        pause_reason: Option<Pause>,
        message: Option<String>,
    ) -> anyhow::Result<()> {
        self.record(
            "status_changed",
            json!({"status": status, "pause_reason": pause_reason, "message": message}),
        )?;
        let session = &mut self.session;
        (session.status, session.pause_reason, session.message) = (status, pause_reason, message);
        session.state_version += 1;
        Ok(())
    }

    pub fn pause(&mut self, reason: Pause, message: impl Into<String>) -> anyhow::Result<()> {
        self.enter(Status::Paused, Some(reason), Some(message.into()))
    }

    pub fn require(&self, allowed: &[Status]) -> Result<()> {
        Code::InvalidStateTransition.unless(
            allowed.contains(&self.session.status),
            format!(
                "the session is {}, and this call is for one that is {}",
                json!(self.session.status),
                json!(allowed)
            ),
        )
    }

    pub async fn lease(&self, name: &str, term: Duration) -> Result<()> {
        let id = &self.session.session_id;
        self.project
            .leases()
            .await
            .grant(Claim {
                key: key(id, name),
                holder: id.clone(),
                scopes: Vec::new(),
                term,
                limit: None,
            })
            .await?;
        Ok(())
    }

    /// Gives the client its full time, as after a resume.
    pub async fn start_clocks(&self, first_heartbeat: f64) -> Result<()> {
        self.lease(HEARTBEAT, minutes(first_heartbeat)).await?;
        self.lease(STEP, minutes(self.session.limits.step_stale_minutes))
            .await
    }

    /// Why the client counts as gone, if it does.
    pub async fn staleness(&self) -> Result<Option<Pause>> {
        let id = &self.session.session_id;
        let live = self.project.leases().await.of(id).await?;
        let has_lapsed = |name: &str| {
            self.session.status == Status::Running && live.iter().all(|it| it.key != key(id, name))
        };
        Ok((self.session.step.is_some() && has_lapsed(STEP))
            .then_some(Pause::StepStale)
            .or(has_lapsed(HEARTBEAT).then_some(Pause::HeartbeatStale)))
    }

    pub async fn watch(&mut self) -> Result<()> {
        match self.staleness().await? {
            Some(Pause::StepStale) => self.pause(
                Pause::StepStale,
                "The step was not answered within step_stale_minutes.",
            )?,
            Some(reason) => self.pause(reason, "No heartbeat came in time.")?,
            None => {}
        }
        Ok(())
    }
}
