//! Makes, refreshes and removes a change's worktrees.

use std::path::Path;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{Run, Work};
use crate::change::answer::{Action, Failure, Next, Reason, Step};
use crate::change::git::Edit;
use crate::change::sandbox::{Content, Place, Sandbox, SetupFailure};
use crate::change::state::Status;
use crate::files;

impl SetupFailure {
    pub fn next(self, directory: &Path) -> Next {
        let failure = Failure {
            name: "setup".to_owned(),
            command: self.command,
            directory: directory.to_owned(),
            problem: self.ran.end.to_string(),
            output: self.ran.last_lines(),
            log: self.log,
        };
        Next::new(
            Action::Repair,
            Reason::SetupFailed,
            "Preparing the workspace failed twice. Mend the cause, and it is tried again.",
        )
        .with("failures", [failure])
    }
}

impl Run<'_> {
    pub fn sandbox(&self, repository: &str) -> anyhow::Result<&Sandbox> {
        self.state
            .sandboxes
            .get(repository)
            .with_context(|| format!("{} has no workspace yet; advance it to Build", self.id))
    }

    fn sandbox_mut(&mut self, place: &Place) -> &mut Sandbox {
        self.state
            .sandboxes
            .entry(place.repository.id.clone())
            .or_default()
    }

    pub async fn prepare(&mut self, work: &Work) -> Step {
        for place in work.places.values() {
            match self.state.sandboxes.get(&place.repository.id) {
                Some(_) if place.folder.join(".git").exists() => continue,
                Some(Sandbox { base, .. }) => {
                    if place.folder.exists() {
                        return Err(anyhow::anyhow!(
                            "{} is no longer a worktree; move it away to get a new one",
                            place.folder.display()
                        )
                        .into());
                    }
                    let last = place.last_tree().await?;
                    place.create(base).await?;
                    place.switch(base, &last).await?;
                    self.sandbox_mut(place).is_set_up = false;
                    self.warn("the workspace was missing, and is back as Foundation last saw it");
                }
                None => self.create(place).await?,
            }
            self.state.status = Status::Building;
            self.save()?;
        }
        self.state.restores_work = false;

        let (project, limit) = (
            self.project,
            self.project.policy.execution.max_parallel_setups.get(),
        );
        let unprepared = work.places.values().filter(|it| {
            self.sandbox(&it.repository.id)
                .is_ok_and(|it| !it.is_set_up)
        });
        let mut setups = Vec::new();
        for place in unprepared {
            place.tree_now(self.sandbox(&place.repository.id)?).await?;
            setups.push(
                async move { anyhow::Ok((place, place.set_up(project, &place.folder).await?)) },
            );
        }
        let results: Vec<_> = stream::iter(setups)
            .buffer_unordered(limit)
            .try_collect()
            .await?;
        let mut failed = None;
        for (place, failure) in results {
            let sandbox = self.sandbox_mut(place);
            place.note_by_products(sandbox, &[]).await?;
            sandbox.is_set_up = failure.is_none();
            failed = failed.or(failure.map(|it| it.next(&place.folder)));
        }
        match failed {
            Some(next) => {
                let content = self.content(work).await?;
                Err(self.repair(work, next, &content))
            }
            None => Ok(()),
        }
    }

    async fn create(&mut self, place: &Place) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.project.unfinished_landing()?.is_none(),
            "another change is half landed; `foundation changes` shows which to advance first"
        );
        let (landed, base) = (self.project.landings()?, place.base_now().await?);
        // After a crash or lost state there can be a worktree that nobody knows of, and it may hold work.
        if place.folder.exists() {
            let kept = self.project.state(format!(
                "recovery/workspaces/{}-{}",
                self.id,
                chrono::Utc::now().timestamp_millis()
            ));
            files::create_parent(&kept)?;
            std::fs::rename(&place.folder, &kept)?;
            self.warn(format!(
                "an earlier workspace was in the way, and is now at {}",
                kept.display()
            ));
        }
        place.create(&base).await?;
        let mut conflicts = Vec::new();
        if self.state.restores_work && place.file("patch").exists() {
            let git = place.git()?;
            let applied = git.apply_patch(&place.file("patch")).await?;
            conflicts = git
                .run(&["diff", "--name-only", "--diff-filter=U"])
                .await?
                .lines()
                .map(str::to_owned)
                .collect();
            anyhow::ensure!(
                applied.succeeded || !conflicts.is_empty(),
                "the work in {} no longer applies: {}",
                place.file("patch").display(),
                applied.errors
            );
            git.stage(&Vec::from_iter(
                conflicts.iter().map(|it| Edit::new("M", it)),
            ))
            .await?;
        }
        *self.sandbox_mut(place) = Sandbox {
            base,
            landed,
            new_conflicts: conflicts,
            ..Sandbox::default()
        };
        Ok(())
    }

    pub async fn content(&self, work: &Work) -> anyhow::Result<Content> {
        let mut content = Content::default();
        for (id, place) in &work.places {
            content
                .0
                .insert(id.clone(), place.tree_now(self.sandbox(id)?).await?);
        }
        Ok(content)
    }

    /// Call it after Foundation has run the project's commands.
    pub async fn note_by_products(&mut self, work: &Work) -> anyhow::Result<()> {
        for (id, place) in &work.places {
            let declared = Vec::from_iter(
                work.plan
                    .tasks
                    .iter()
                    .filter(|it| it.repository == *id)
                    .flat_map(|it| &it.paths),
            );
            place
                .note_by_products(self.sandbox_mut(place), &declared)
                .await?;
        }
        self.save()
    }

    /// Replays the work in each repository whose HEAD has moved or in which another change has landed.
    pub async fn follow_bases(&mut self, work: &Work, content: &Content) -> anyhow::Result<bool> {
        let (landed, mut has_moved) = (self.project.landings()?, false);
        for (id, place) in &work.places {
            let sandbox = self.sandbox(id)?;
            if sandbox.landed != landed || sandbox.base.head != place.checkout.head().await? {
                has_moved |= self.replay(place, content.tree(id)).await?;
            }
        }
        Ok(has_moved)
    }

    /// Puts the work in `tree` on top of the checkout as it is now, and says whether that changed any file.
    pub async fn replay(&mut self, place: &Place, tree: &str) -> anyhow::Result<bool> {
        let (landed, base) = (self.project.landings()?, place.base_now().await?);
        let former = self.sandbox(&place.repository.id)?.base.clone();
        let merge = place
            .checkout
            .merge(&former.commit, tree, &base.tree)
            .await?;
        place.switch(&base, &merge.tree).await?;
        let has_new_lockfile = place
            .checkout
            .edits(&former.tree, &base.tree)
            .await?
            .iter()
            .any(|it| crate::change::evidence::is_lockfile(&it.path));
        let sandbox = self.sandbox_mut(place);
        (sandbox.base, sandbox.landed, sandbox.new_conflicts) = (base, landed, merge.conflicts);
        sandbox.is_set_up &= !has_new_lockfile;
        if merge.tree != tree {
            self.state.status = Status::Building;
            self.audit("replayed", json!({"repository": place.repository.id}))?;
            self.warn(format!(
                "{} moved on, so the work was replayed on top of it and is proven again",
                place.repository.id
            ));
        }
        self.save()?;
        Ok(merge.tree != tree)
    }

    /// Stops while a replay's conflict stands. One without markers, as over a deleted file, is reported once.
    pub fn require_no_conflict(&mut self, work: &Work, content: &Content) -> Step {
        let mut paths = Vec::new();
        for place in work.places.values() {
            let has_markers = |path: &String| {
                files::read_text(&place.folder.join(path)).is_ok_and(|text| {
                    text.lines()
                        .any(|it| it.starts_with("<<<<<<< ") || it.starts_with(">>>>>>> "))
                })
            };
            let sandbox = self.sandbox_mut(place);
            let unreported = std::mem::take(&mut sandbox.new_conflicts);
            sandbox.conflicts.extend(unreported.iter().cloned());
            sandbox
                .conflicts
                .retain(|it| has_markers(it) || unreported.contains(it));
            paths.extend(sandbox.conflicts.iter().map(|it| place.folder.join(it)));
        }
        if paths.is_empty() {
            return Ok(());
        }
        let next = Next::new(
            Action::Repair,
            Reason::MergeConflict,
            "The checkout and this change altered the same lines. Resolve these files in the workspace; the change's side comes first.",
        );
        Err(self.repair(work, next.with("paths", paths), content))
    }

    /// Removes every worktree. Work that differs from `landed` is first saved as a patch under `keep`.
    pub async fn remove_workspaces(&mut self, landed: &Content, keep: &Path) -> anyhow::Result<()> {
        for (id, sandbox) in self.state.sandboxes.clone() {
            let place = Place::of(self.project, &self.id, &id)?;
            if place.folder.join(".git").exists() && place.file("index").exists() {
                let (before, now) = (
                    landed.0.get(&id).unwrap_or(&sandbox.base.tree),
                    place.tree_now(&sandbox).await?,
                );
                if *before != now {
                    let patch = keep.join(format!("{id}.patch"));
                    place.checkout.save_patch(before, &now, &patch).await?;
                    self.warn(format!(
                        "work that did not land is saved in {}",
                        patch.display()
                    ));
                }
            }
            // Without its index, a half-removed worktree is never taken for work.
            files::remove(&place.file("index"))?;
            place.remove().await?;
        }
        self.state.sandboxes.clear();
        files::remove(&self.project.packet_folder(&self.id))?;
        Ok(self.project.leases().await.release_all(&self.id).await?)
    }
}
