//! Makes the commit that is delivered.

use super::archive::files_under;
use super::deliver::{blocked, outside};
use super::journal::Side;
use super::naming::Names;
use super::{Landing, put};
use crate::change::answer::Step;
use crate::change::faults::Faults;
use crate::change::git::Git;
use crate::change::plan::Plan;
use crate::change::plan::tasks::ROOT;
use crate::change::project::CHANGES;
use crate::change::run::Run;
use crate::change::sandbox::Place;
use crate::files;
use crate::files::confined;
use anyhow::Context;

impl Run<'_> {
    /// None if the change has nothing for this repository.
    pub(super) async fn commit(
        &mut self,
        place: &Place,
        landing: &Landing,
        plan: &Plan,
        names: &Names,
    ) -> Step<Option<String>> {
        let (id, spare) = (&place.repository.id, place.spare_folder());
        let (git, head) = (
            Git::at(&spare),
            landing
                .heads
                .get(id)
                .cloned()
                .flatten()
                .or(place.checkout.head().await?)
                .context("the repository has no commit")?,
        );
        place.checkout.add_worktree(&spare, &head).await?;
        let needs_more = |cause: String| {
            blocked(format!(
                "the change builds on work that was not committed when it landed, so commit and push it by hand ({})",
                cause.trim()
            ))
        };
        if place.file("patch").exists() {
            let applied = git.apply_patch(&place.file("patch")).await?;
            if !applied.succeeded {
                return Err(needs_more(applied.errors));
            }
        }
        if id == ROOT {
            let mut faults = Faults::default();
            let specs =
                plan.living_specs(|path| confined(&spare, &spare.join(path)), &mut faults)?;
            faults
                .check()
                .map_err(|error| needs_more(error.to_string()))?;
            for (path, text) in specs {
                text.map_or_else(
                    || files::remove(&spare.join(&path)),
                    |text| files::write(&spare.join(&path), text),
                )?;
            }
            let archive = self.project.root.join(&landing.archive);
            for path in files_under(&archive)? {
                put(
                    Some(&archive.join(&path)),
                    &confined(&spare, &spare.join(&landing.archive).join(path))?,
                )?;
            }
            files::remove(&spare.join(CHANGES).join(&self.id))?;
            git.run(&["add", "-A"]).await?;
        }
        if git.query(&["diff", "--cached", "--quiet"]).await?.is_some() {
            return Ok(None);
        }
        let tree = git.run(&["write-tree"]).await?;
        let unshared = place
            .checkout
            .edits(&tree, landing.content.0.get(id).unwrap_or(&tree))
            .await
            .unwrap_or_default()
            .into_iter()
            .map(|it| it.path);
        let unshared = Vec::from_iter(unshared.filter(|it| !it.starts_with("openspec/")).take(10));
        if !unshared.is_empty() {
            self.warn(format!(
                "the change was proven beside uncommitted edits that its pull request lacks: {}",
                unshared.join(", ")
            ));
        }
        let later = self
            .project
            .journal(&self.id, &mut landing.entries.clone())
            .strays(&[Side::After])?;
        if !later.is_empty() {
            self.warn(format!(
                "edits made after Land were not proven, and the pull request lacks them: {later:?}"
            ));
        }
        // Hooks may be in an ignored folder of the checkout, and may need its dependencies.
        let hooks = place.checkout.git_path("hooks").await?;
        if ["pre-commit", "commit-msg"]
            .iter()
            .any(|it| hooks.join(it).exists())
            && let Some(failure) = place.set_up(self.project, &spare).await?
        {
            return Err(blocked(format!(
                "the setup for the commit's hooks failed; see {}",
                failure.log.display()
            )));
        }
        let hooked = git
            .with("GIT_CONFIG_COUNT", "1")
            .with("GIT_CONFIG_KEY_0", "core.hooksPath")
            .with("GIT_CONFIG_VALUE_0", hooks);
        outside(
            hooked.as_user(),
            &["commit", "-q", "--cleanup=whitespace", "-F", "-"],
            &format!("{}\n\n{}\n", names.subject, plan.why),
        )
        .await?;
        Ok(git.head().await?)
    }
}
