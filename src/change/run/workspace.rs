//! Makes, refreshes and removes a change's worktrees.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{Question, Run, Work};
use crate::change::answer::{Action, Failure, Next, Reason, Step};
use crate::change::git::{Edit, Git};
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

fn stamped(place: &Place, paths: Vec<String>) -> BTreeMap<String, String> {
    paths
        .into_iter()
        .map(|path| (place.stamp(&path), path))
        .map(|(stamp, path)| (path, stamp))
        .collect()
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
            let known = self.state.sandboxes.get_mut(&place.repository.id);
            if let Some(sandbox) = known.filter(|_| place.is_whole()) {
                place.reattach(sandbox).await?;
                continue;
            }
            self.move_aside(place)?;
            match self.state.sandboxes.get_mut(&place.repository.id) {
                Some(sandbox) => {
                    let last = place
                        .last_tree()
                        .await
                        .unwrap_or_else(|_| sandbox.base.tree.clone());
                    place.create(&sandbox.base).await?;
                    place.switch(&sandbox.base, &last).await?;
                    (sandbox.is_set_up, sandbox.folder) = (false, place.folder.clone());
                    self.warn("the workspace was missing, and is back with what Foundation still had of it");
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

    /// After a crash or lost state there can be a worktree that is not to be trusted, and it may hold work.
    fn move_aside(&mut self, place: &Place) -> anyhow::Result<()> {
        if place.folder.exists() {
            let kept = self.project.state(format!(
                "recovery/workspaces/{}-{}",
                self.id,
                chrono::Utc::now().timestamp_millis()
            ));
            files::move_to(&place.folder, &kept)?;
            self.warn(format!(
                "an earlier workspace was in the way, and is now at {}",
                kept.display()
            ));
        }
        Ok(())
    }

    async fn create(&mut self, place: &Place) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.project.unfinished_landing()?.is_none(),
            "another change is half landed; `foundation changes` shows which to advance first"
        );
        let (landed, base) = (self.project.landings()?, place.base_now().await?);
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
            if !applied.succeeded && conflicts.is_empty() {
                let kept = self.project.state(format!(
                    "recovery/undone/{}/{}.patch",
                    self.id, place.repository.id
                ));
                files::move_to(&place.file("patch"), &kept)?;
                self.warn(format!(
                    "the change's work no longer applies to the checkout; redo it from {}",
                    kept.display()
                ));
            }
            git.stage(&Vec::from_iter(
                conflicts.iter().map(|it| Edit::new("M", it)),
            ))
            .await?;
        }
        *self.sandbox_mut(place) = Sandbox {
            base,
            landed,
            folder: place.folder.clone(),
            conflicts: stamped(place, conflicts),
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
            let sandbox = self.sandbox_mut(place);
            // A reset or a switch of branch there drops the user's uncommitted edits, which is not the change's doing.
            let fork = Git::at(&place.folder)
                .query(&["merge-base", "HEAD", &sandbox.base.commit])
                .await?
                .filter(|it| *it != sandbox.base.commit);
            let has_left_base = fork.is_some();
            sandbox.base.commit = fork.unwrap_or(sandbox.base.commit.clone());
            if has_left_base
                || sandbox.landed != landed
                || sandbox.base.head != place.checkout.head().await?
            {
                has_moved |= self.replay(place, content.tree(id)).await?;
            }
        }
        Ok(has_moved)
    }

    /// Puts the work in `tree` on top of the checkout as it is now, and says whether the proof must be made again.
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
        (sandbox.base, sandbox.landed, sandbox.conflicts) =
            (base, landed, stamped(place, merge.conflicts));
        sandbox.is_set_up &= !has_new_lockfile;
        let has_changed = merge.tree != tree || sandbox.base.tree != former.tree;
        if has_changed {
            self.state.status = Status::Building;
            self.audit("replayed", json!({"repository": place.repository.id}))?;
            self.warn(format!(
                "{} moved on, so the work was replayed on top of it and is proven again",
                place.repository.id
            ));
        }
        self.save()?;
        Ok(has_changed)
    }

    /// Stops while a replay's conflict stands. One without markers, as in a binary file, stands until the file is touched.
    pub fn require_no_conflict(&mut self, work: &Work, content: &Content) -> Step {
        let (mut marked, mut unmarked) = (Vec::new(), Vec::new());
        for place in work.places.values() {
            let has_markers = |file: &Path| {
                files::read_text(file).is_ok_and(|text| {
                    text.lines()
                        .any(|it| it.starts_with("<<<<<<< ") || it.starts_with(">>>>>>> "))
                })
            };
            let conflicts = &mut self.sandbox_mut(place).conflicts;
            conflicts.retain(|path, stamp| {
                *stamp == place.stamp(path) || has_markers(&place.folder.join(path))
            });
            for file in conflicts.keys().map(|it| place.folder.join(it)) {
                if has_markers(&file) {
                    &mut marked
                } else {
                    &mut unmarked
                }
                .push(file);
            }
        }
        if !marked.is_empty() {
            let next = Next::new(
                Action::Repair,
                Reason::MergeConflict,
                "The checkout and this change altered the same lines. Resolve these files in the workspace; the change's side comes first.",
            );
            return Err(self.repair(work, next.with("paths", marked), content));
        } else if !unmarked.is_empty() {
            let message = "The checkout and this change both altered these files, and they cannot be merged by line. Put the right version in the workspace, or ask the user.";
            self.ask(
                Question::new(Reason::MergeConflict, message, (&unmarked, content))
                    .with("paths", &unmarked)
                    .option(
                        "keep-workspace",
                        "Let the workspace's version replace the checkout's",
                    ),
            )?;
            self.state
                .sandboxes
                .values_mut()
                .for_each(|it| it.conflicts.clear());
        }
        Ok(())
    }

    /// Removes every worktree. Work that differs from `landed` is first saved as a patch under `keep`.
    pub async fn remove_workspaces(&mut self, landed: &Content, keep: &Path) -> anyhow::Result<()> {
        for (id, mut sandbox) in self.state.sandboxes.clone() {
            let place = Place::of(self.project, &self.id, &id)?;
            if place.is_whole() {
                place.reattach(&mut sandbox).await?;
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
                for path in place.stranded().await? {
                    files::move_to(&place.folder.join(&path), &keep.join(&id).join(&path))?;
                    self.warn(format!(
                        "{path} could not land, and is kept under {}",
                        keep.display()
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
