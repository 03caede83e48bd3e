//! Where a session meets the change loop's engine: a JSON spec works in the checkout, and a change in its worktrees.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::driver::Driver;
use super::outline::{Item, Outline};
use super::refusal::{Code, Result};
use super::session::minutes;
use crate::change::answer::{Action, Answer, Reason};
use crate::change::evidence::is_lockfile;
use crate::change::faults::Faults;
use crate::change::git::Git;
use crate::change::plan::tasks::ROOT;
use crate::change::run::{Advance, Run, Through};
use crate::change::sandbox::Place;
use crate::change::state::Status;
use crate::change::{Project, shell};

pub enum Checked {
    Passed,
    Failed(Value),
    /// The change loop needs the user.
    Blocked(Box<Answer>),
}

impl Project {
    /// With the spec's file. An id that no JSON spec has is taken for a change's.
    pub(super) fn outline(&self, spec_id: &str) -> Result<(Outline, Option<PathBuf>)> {
        let invalid = |error: anyhow::Error| Code::ValidationError.because(format!("{error:#}"));
        if let Some(file) = self.spec_file(spec_id).map_err(invalid)? {
            return Ok((self.read_spec(spec_id, &file)?, Some(file)));
        }
        Code::NotFound.unless(
            self.check_known(spec_id).is_ok(),
            format!(
                "there is no spec {spec_id} in {}, and no such change",
                self.specs_dir()?.display()
            ),
        )?;
        Ok((
            Outline::of_change(&self.plan(spec_id).map_err(invalid)?),
            None,
        ))
    }

    pub(super) fn check_approved(&self, id: &str) -> Result<()> {
        let (state, work) = (self.state_of(id)?, self.work(id, &mut Faults::default()));
        let routed = work.map(|work| self.routed(work, &state));
        let is_approved = routed
            .ok()
            .and_then(|work| state.missing_roles(&work))
            .is_some_and(|roles| roles.is_empty());
        Code::ValidationError.unless(
            is_approved && state.status < Status::Applied,
            format!("the change {id} must be approved and not yet landed"),
        )
    }
}

async fn readable_diff(git: &Git, from: &str, to: &str) -> anyhow::Result<String> {
    let patch = git.diff(from, to, 8).await?;
    let files = patch
        .split("\ndiff --git ")
        .filter(|it| !is_lockfile(it.lines().next().unwrap_or_default()));
    Ok(Vec::from_iter(files).join("\ndiff --git "))
}

impl Driver<'_> {
    fn checkout(&self) -> anyhow::Result<Place> {
        Place::of(self.project, &self.session.session_id, ROOT)
    }

    /// The hash of the work as it is now.
    pub async fn workspace(&self) -> anyhow::Result<String> {
        if !self.session.is_change {
            return Ok(self
                .checkout()?
                .base_without(&self.project.spec_folders()?)
                .await?
                .tree);
        }
        let run = Run::alone(self.project, &self.session.spec_id).await?;
        Ok(run.content(&run.valid_work()?).await?.hash())
    }

    /// What has changed since `base`, or for a change since it began.
    pub async fn diff(&self, base: &str, now: &str) -> anyhow::Result<String> {
        if !self.session.is_change {
            // After a long pause, Git may have pruned the tree at which the phase began.
            let git = self.checkout()?.checkout;
            return readable_diff(
                &git,
                git.edits(base, now).await.map_or("HEAD", |_| base),
                now,
            )
            .await;
        }
        let run = Run::alone(self.project, &self.session.spec_id).await?;
        let (work, mut diff) = (run.valid_work()?, String::new());
        for (id, place) in &work.places {
            diff += &readable_diff(
                &place.checkout,
                &run.sandbox(id)?.base.tree,
                &place.last_tree().await?,
            )
            .await?;
        }
        Ok(diff)
    }

    pub async fn file_in(&self, tree: &str, path: &str) -> anyhow::Result<Option<String>> {
        self.checkout()?
            .checkout
            .query(&["cat-file", "blob", &format!("{tree}:{path}")])
            .await
    }

    pub async fn advance(&self, through: Through) -> anyhow::Result<Answer> {
        let request = Advance {
            through,
            owner: self.session.session_id.parse().ok(),
            ..Advance::default()
        };
        let advance = || Box::pin(self.project.advance(&self.session.spec_id, request.clone()));
        let answer = advance().await?;
        // After a rotation the engine only has to verify again, which needs nothing from the client.
        if answer.reason == Reason::SecretChanged {
            advance().await
        } else {
            Ok(answer)
        }
    }

    /// Runs a verification itself, and believes only the result.
    pub async fn verify(&mut self, item: &Item) -> anyhow::Result<Checked> {
        let checked = match &item.command {
            Some(command) => {
                let log = self
                    .project
                    .state(format!("sessions/{}.log", self.session.session_id));
                let ran = shell::run(
                    shell::command_of(&shell::words(command), &self.project.root),
                    &log,
                    minutes(self.session.limits.step_stale_minutes),
                )
                .await?;
                self.record(
                    "verification_ran",
                    json!({"task_id": item.id, "result": ran.end.to_string()}),
                )?;
                if ran.succeeded() {
                    Checked::Passed
                } else {
                    Checked::Failed(
                        json!({"command": command, "problem": ran.end.to_string(), "output": ran.last_lines(), "log": log}),
                    )
                }
            }
            None => Checked::of(self.advance(Through::Proven).await?),
        };
        if matches!(checked, Checked::Passed) {
            let workspace = self.workspace().await?;
            self.session.verified.insert(item.id.clone(), workspace);
        }
        Ok(checked)
    }
}

impl Checked {
    pub fn of(answer: Answer) -> Self {
        match answer.action {
            Action::Done => Self::Passed,
            Action::Edit | Action::Repair if answer.reason != Reason::SpecFaults => {
                Self::Failed(json!(answer))
            }
            _ => Self::Blocked(Box::new(answer)),
        }
    }
}
