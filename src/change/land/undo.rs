//! Takes a landing back, and gives the change its folder and work again.

use anyhow::ensure;
use serde_json::json;

use super::journal::Side;
use super::{Landing, Phase};
use crate::change::Project;
use crate::change::answer::{Action, Answer, Next, Reason, Step};
use crate::change::faults::Text;
use crate::change::run::{Run, Through};
use crate::change::sandbox::Place;
use crate::change::state::Status;
use crate::files;

impl Project {
    pub async fn undo_land(&self, id: &str, decision_ref: &Text) -> anyhow::Result<Answer> {
        let mut run = Run::alone(self, id).await?;
        let end = run.undo(decision_ref).await;
        run.finish(end)
    }
}

impl Run<'_> {
    async fn undo(&mut self, decision_ref: &Text) -> Step<Next> {
        if self.landing()?.phase == Phase::Tidying {
            self.resume_landing().await?;
        }
        let (_lock, landing) = (self.lock_checkout().await?, self.landing()?.clone());
        if landing.phase == Phase::Landed {
            self.check_untouched(&landing).await?;
        }
        self.audit("land-undone", json!({"decisionRef": decision_ref}))?;
        self.begin_writing(Landing {
            phase: Phase::Reverting,
            ..landing
        })?;
        self.revert().await?;
        Ok(self.undone())
    }

    async fn check_untouched(&self, landing: &Landing) -> anyhow::Result<()> {
        ensure!(
            landing.deliveries.values().all(|it| !it.is_pushed),
            "Land cannot be undone, because the change has been delivered"
        );
        for (repository, head) in &landing.heads {
            let git = Place::of(self.project, &self.id, repository)?.checkout;
            ensure!(
                git.head().await? == *head,
                "Land cannot be undone, because HEAD has moved in {repository}"
            );
            let staged = if git.store.is_none() {
                git.run(&["diff", "--cached", "--name-only", "--no-renames", "-z"])
                    .await?
            } else {
                String::new()
            };
            // What the user had staged before Land is no reason to refuse.
            for path in staged.split('\0').filter(|path| {
                landing
                    .entries
                    .iter()
                    .any(|it| it.repository == *repository && it.path == *path)
            }) {
                let is_as_landed = git
                    .query(&["--literal-pathspecs", "diff", "--quiet", "--", path])
                    .await?
                    .is_some();
                ensure!(
                    !is_as_landed,
                    "Land cannot be undone, because {path} is staged"
                );
            }
        }
        match self
            .project
            .journal(&self.id, &mut landing.entries.clone())
            .strays(&[Side::After])?
            .first()
        {
            Some(path) => anyhow::bail!(
                "Land cannot be undone, because {} was edited after it",
                path.display()
            ),
            None => Ok(()),
        }
    }

    pub(super) async fn revert(&mut self) -> anyhow::Result<()> {
        let (project, id, mut landing) = (self.project, self.id.clone(), self.landing()?.clone());
        let (strays, folder) = {
            let journal = project.journal(&id, &mut landing.entries);
            journal.turn_to(Side::Before)?;
            (journal.strays(&[Side::Before])?, journal.folder)
        };
        if let Err(error) = project.forget(&landing.memories).await {
            self.warn(format!(
                "the change's decisions are still remembered: {error}"
            ));
        }
        // An edited file may be the only copy of the user's work, and the journal has the only one of what it held before.
        if !strays.is_empty() && folder.exists() {
            let kept = project.state(format!(
                "recovery/rolled-back/{id}-{}",
                chrono::Utc::now().timestamp_millis()
            ));
            files::move_to(&folder, &kept)?;
            self.warn(format!("{strays:?} were edited meanwhile and are left as they are; their content before Land is under {}", kept.display()));
        }
        let landed = project.landings()?;
        self.state
            .sandboxes
            .values_mut()
            .for_each(|it| it.landed = landed);
        self.state.restores_work = self.state.sandboxes.is_empty();
        (self.state.status, self.state.landing) = (Status::Building, None);
        self.save()?;
        files::remove(&folder)
    }

    fn undone(&self) -> Next {
        Next::new(Action::Done, Reason::Recorded, "Land is undone. The checkout is as it was, and the change is open again with its work.").resumed_by(self.command(Through::Proven))
    }
}
