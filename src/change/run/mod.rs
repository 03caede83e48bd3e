//! `advance`: takes a change as far as it can go, and says what must happen next.
//!
//! Each call starts again from the files, so it can follow a crash. Each stage either finds its
//! work done, does it, or stops with the one next action.

mod approval;
mod build;
mod investigation;
mod prove;
mod question;
mod surface;
mod survey;
mod workspace;

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

pub use self::approval::Approve;
pub(super) use self::build::blocked_by;
pub use self::question::Choice;
pub(super) use self::question::Question;
pub(super) use self::survey::{Demand, Source, Survey};
use super::answer::{Action, Answer, Next, Reason, Step, Stop};
use super::faults::{Faults, Text};
use super::policy::{MAIN_SESSION, words};
use super::seal::Seal;
use super::state::{Family, Implementer, State, Status};
pub(super) use super::work::Work;
use super::{Project, digest, pretty, quoted};
use crate::files;

/// How long a call waits for another to leave the change, before it answers WORKING.
const PATIENCE: Duration = Duration::from_secs(3);
/// What an answer takes beside its details.
const FRAME_BYTES: usize = 64;

words! {
    #[derive(Default)]
    Through { Build, #[default] Proven, Archived }
}

#[derive(Debug, Clone, Default)]
pub struct Advance {
    pub through: Through,
    /// Who holds the leases that this call takes.
    pub owner: Option<Text>,
    pub session: Option<String>,
    pub family: Option<Family>,
    pub stated_family: Option<Family>,
    pub approve: Option<Approve>,
    pub choice: Option<Choice>,
}

/// One operation on a change, which holds its lock.
pub(super) struct Run<'a> {
    pub project: &'a Project,
    pub id: String,
    pub state: State,
    pub seal: Seal,
    pub request: Advance,
    warnings: Vec<String>,
    saved: String,
    _lock: File,
}

impl Project {
    pub async fn advance(&self, id: &str, request: Advance) -> anyhow::Result<Answer> {
        self.check_known(id)?;
        let Some(mut run) = Run::start(self, id, request.clone()).await? else {
            return self.working(id, &request);
        };
        run.check_choice()?;
        if run.request.stated_family.is_some() {
            run.note_implementer();
        }
        let end = Box::pin(run.drive()).await;
        run.finish(end)
    }

    /// The answer while another call is at work.
    pub fn working(&self, id: &str, request: &Advance) -> anyhow::Result<Answer> {
        let state = self.state_of(id)?;
        let is_built = self
            .work(id, &mut Faults::default())
            .is_ok_and(|work| work.plan.tasks.iter().all(|it| it.is_ticked));
        let reason = match state.status {
            Status::Applied | Status::Archived => Reason::LandInProgress,
            _ if is_built => Reason::ProofInProgress,
            _ => Reason::BuildInProgress,
        };
        let message = "Foundation is at work on this change. Start nothing, and ask again shortly."
            .to_owned();
        let resume = request.command(id, request.through);
        Ok(Answer {
            action: Action::Working,
            reason,
            change: id.to_owned(),
            status: state.status,
            message,
            details: Default::default(),
            warnings: Vec::new(),
            resume,
        })
    }
}

impl Advance {
    /// With what the environment says of the agent that started this process.
    fn with_host(self) -> Self {
        let hosts = [
            ("CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "anthropic/claude"),
            ("CODEX_THREAD_ID", "CODEX_THREAD_ID", "openai/gpt"),
        ];
        let host = hosts
            .into_iter()
            .find(|it| std::env::var_os(it.0).is_some());
        Self {
            session: host.and_then(|it| std::env::var(it.1).ok()),
            family: host.and_then(|it| it.2.parse().ok()),
            ..self
        }
    }

    pub(super) fn command(&self, id: &str, through: Through) -> String {
        let owner = self
            .owner
            .as_ref()
            .map(|it| format!(" --owner={}", quoted(it)))
            .unwrap_or_default();
        format!("foundation advance {id} --through {through}{owner}")
    }

    pub(super) fn implementer(&self) -> Implementer {
        Implementer {
            identity: self.owner.as_deref().unwrap_or(MAIN_SESSION).to_owned(),
            session: self.session.clone(),
            family: self.stated_family.clone().or(self.family.clone()),
        }
    }
}

/// Waits a little for a lock that another process may hold for long.
pub(super) async fn try_lock(file: File) -> Option<File> {
    let taken = async {
        while file.try_lock().is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, taken)
        .await
        .ok()
        .map(|()| file)
}

impl<'a> Run<'a> {
    /// None if another call holds the change.
    pub async fn start(
        project: &'a Project,
        id: &str,
        request: Advance,
    ) -> anyhow::Result<Option<Self>> {
        let Some(lock) = try_lock(project.lock_file(&format!("change-{id}"))?).await else {
            return Ok(None);
        };
        let state = project.state_of(id)?;
        let saved = if project.state_file(id).exists() {
            pretty(&state)
        } else {
            String::new()
        };
        Ok(Some(Self {
            project,
            id: id.to_owned(),
            saved,
            state,
            seal: Seal::load(&project.changes.config)?,
            // Over HTTP, whoever started the process is not the caller.
            request: if matches!(project.changes.reach, super::Reach::Nowhere) {
                request
            } else {
                request.with_host()
            },
            warnings: Vec::new(),
            _lock: lock,
        }))
    }

    /// For an operation that cannot answer WORKING.
    pub async fn alone(project: &'a Project, id: &str) -> anyhow::Result<Self> {
        project.check_known(id)?;
        Self::start(project, id, Advance::default())
            .await?
            .with_context(|| format!("Foundation is at work on {id}; try again shortly"))
    }

    pub async fn drive(&mut self) -> Step<Next> {
        if let Some(landed) = self.resume_landing().await? {
            return Ok(landed);
        }
        if self.state.status == Status::Investigating {
            self.investigate().await?;
        }
        let mut work = self.load()?;
        self.require_approval(&work)?;
        self.prepare(&work).await?;
        self.build(&mut work).await?;
        if self.request.through == Through::Build {
            return Ok(
                Next::new(Action::Done, Reason::Reached, "Every task is verified.")
                    .resumed_by(self.command(Through::Proven)),
            );
        }
        let proven = self.prove(&mut work).await?;
        match self.request.through {
            Through::Archived => self.land(&work, &proven).await,
            _ => Ok(self.proven(&work, &proven)),
        }
    }

    pub fn load(&mut self) -> Step<Work> {
        let mut faults = Faults::default();
        let mut work = self.project.work(&self.id, &mut faults)?;
        if self.state.status == Status::Change || self.request.through == Through::Archived {
            work.plan.warn_of_rivals(self.project, &mut faults)?;
            self.warnings.append(&mut faults.warnings);
        }
        if !faults.errors.is_empty() {
            let action = if self.state.status == Status::Change {
                Action::Edit
            } else {
                Action::Repair
            };
            return Err(Next::faults(action, &faults.errors)
                .with("folder", self.project.folder(&self.id))
                .into());
        }
        work.route = self.project.route(&work.plan, &self.state);
        Ok(work)
    }

    /// For an operation that can only fail if the folder has faults.
    pub fn valid_work(&self) -> anyhow::Result<Work> {
        ensure!(
            self.state.status < Status::Applied,
            "{} has landed; `foundation advance {} --undo-land` takes it back",
            self.id,
            self.id
        );
        let mut faults = Faults::default();
        let work = self.project.work(&self.id, &mut faults)?;
        faults.check()?;
        Ok(self.project.routed(work, &self.state))
    }

    pub fn command(&self, through: Through) -> String {
        self.request.command(&self.id, through)
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        self.warnings
            .extend((!self.warnings.contains(&warning)).then_some(warning));
    }

    pub fn audit(&self, event: &str, details: Value) -> anyhow::Result<()> {
        self.project.audit(&self.id, event, details)
    }

    pub fn save(&mut self) -> anyhow::Result<()> {
        let text = pretty(&self.state);
        if text != self.saved {
            files::write(&self.project.state_file(&self.id), &text)?;
            self.saved = text;
        }
        Ok(())
    }

    /// Calls for a repair, if the budget allows one.
    pub fn repair(&mut self, work: &Work, next: Next, unchanged: &impl serde::Serialize) -> Stop {
        let standing = match self.afford(work) {
            Ok(standing) => standing,
            Err(stop) => return stop,
        };
        let next = self.with_budget(next, &standing);
        self.with_signal(next, &(unchanged, work.plan.content_digest()))
            .into()
    }

    /// Says so when the same thing is called for again with nothing changed.
    fn with_signal(&mut self, mut next: Next, unchanged: &impl serde::Serialize) -> Next {
        let key = digest(&(next.reason, unchanged));
        let rounds = if self.state.repair.0 == key {
            (self.state.repair.1 + 1).min(3)
        } else {
            1
        };
        self.state.repair = (key, rounds);
        let (signal, advice) = match rounds {
            1 => return next,
            2 => (
                "TRY_ALTERNATE_APPROACH",
                " Nothing has changed since the last round, so try another approach.",
            ),
            _ => (
                "NO_PROGRESS_BOUNDARY",
                " Three rounds have changed nothing. Stop, and tell the user what blocks you.",
            ),
        };
        self.state
            .fired
            .insert(super::policy::Trigger::TwoFailedAttempts);
        next.message += advice;
        next.with("signal", signal)
    }

    /// A model that the caller states corrects what that owner was taken for.
    pub fn note_implementer(&mut self) {
        let caller = self.request.implementer();
        self.state
            .implementers
            .retain(|it| self.request.stated_family.is_none() || it.identity != caller.identity);
        self.state.implementers.insert(caller);
    }

    pub fn finish(mut self, end: Step<Next>) -> anyhow::Result<Answer> {
        // A draft that was refused leaves no state behind.
        if self.project.folder(&self.id).exists()
            || !matches!(self.state.status, Status::Change | Status::Abandoned)
        {
            self.save()?;
        }
        let next = match end {
            Ok(next) => next,
            Err(Stop::Next(next)) => *next,
            Err(Stop::Failed(error)) => return Err(error),
        };
        if self.request.choice.is_some() {
            self.warn("the decision was not used, because its question no longer stands");
        }
        let mut answer = Answer {
            action: next.action,
            reason: next.reason,
            resume: next
                .resume
                .unwrap_or_else(|| self.command(self.request.through)),
            change: self.id,
            status: self.state.status,
            message: next.message,
            details: Default::default(),
            warnings: self.warnings,
        };
        let caps = &self.project.policy.execution.packet_bytes;
        let cap = if next.reason == Reason::Task {
            caps.task.get().min(caps.global.get())
        } else {
            caps.global.get()
        };
        let mut details = next.details;
        if json!(answer).to_string().len() > cap / 2 {
            details.insert(
                "warnings".to_owned(),
                std::mem::take(&mut answer.warnings).into(),
            );
        }
        answer.details = self.project.fit(
            &answer.change,
            details,
            cap.saturating_sub(json!(answer).to_string().len() + FRAME_BYTES),
        )?;
        Ok(answer)
    }
}
