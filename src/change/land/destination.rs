//! Decides where a repository is delivered to, before anything is committed.

use super::deliver::{against_policy, blocked, outside};
use super::naming::Names;
use crate::change::answer::Step;
use crate::change::run::Run;
use crate::change::sandbox::Place;

/// Where one repository's pull request goes.
pub(super) struct Destination {
    pub place: Place,
    pub remote: String,
    pub base: String,
}

impl Run<'_> {
    /// Checks all that can be checked before anything is committed. None for a folder that is no repository.
    pub(super) async fn destination(
        &mut self,
        repository: &str,
        names: &Names,
    ) -> Step<Option<Destination>> {
        let place = Place::of(self.project, &self.id, repository)?;
        let (git, branch) = (&place.checkout, names.branch.as_str());
        if git.head().await?.is_none() {
            self.warn(format!(
                "{repository} is not a Git repository with a commit, so it gets no pull request"
            ));
            return Ok(None);
        }
        if branch.starts_with('-')
            || git
                .query(&["check-ref-format", &format!("refs/heads/{branch}")])
                .await?
                .is_none()
        {
            return Err(against_policy(format!(
                "deliver.branchPattern gives {branch:?}, which is not a valid branch name"
            )));
        }
        let current = git
            .query(&["symbolic-ref", "--short", "-q", "HEAD"])
            .await?
            .unwrap_or_default();
        let remote = git
            .query(&["config", &format!("branch.{current}.remote")])
            .await?
            .filter(|it| it != ".")
            .unwrap_or_else(|| "origin".to_owned());
        let delivery = self
            .state
            .landing
            .as_ref()
            .and_then(|it| it.deliveries.get(repository));
        if delivery.is_some_and(|it| it.url.is_some()) {
            return Ok(Some(Destination {
                place,
                remote,
                base: current,
            }));
        }
        let listed = outside(
            git.as_user(),
            &[
                "ls-remote",
                "--symref",
                "--",
                &remote,
                "HEAD",
                &format!("refs/heads/{branch}"),
                &format!("refs/heads/{current}"),
            ],
            "",
        )
        .await?;
        let tip = |name: &str| {
            listed
                .lines()
                .find_map(|it| it.strip_suffix(&format!("\trefs/heads/{name}")))
        };
        let default = listed
            .lines()
            .find_map(|it| it.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        let base = tip(&current)
            .map(|_| current.as_str())
            .or(default)
            .ok_or_else(|| {
                blocked(format!(
                    "{remote} has no branch to merge into; push {current} first"
                ))
            })?
            .to_owned();
        if [Some(base.as_str()), Some(current.as_str()), default].contains(&Some(branch)) {
            return Err(against_policy(format!(
                "deliver.branchPattern gives {branch}, and Deliver never pushes to the default or current branch"
            )));
        }
        if tip(branch).is_some_and(|tip| delivery.is_none_or(|it| it.commit != tip)) {
            return Err(against_policy(format!(
                "{remote} has a branch {branch} already, and Deliver never overwrites one"
            )));
        }
        if let Some(pushed) = tip(&current)
            && git
                .query(&["rev-list", "--count", &format!("{pushed}..HEAD")])
                .await?
                .is_some_and(|it| it != "0")
        {
            self.warn(format!(
                "{current} has commits that are not on {remote}, and the pull request includes them"
            ));
        }
        which::which("gh").map_err(|_| {
            blocked("Deliver needs the gh program; install it and run `gh auth login`".to_owned())
        })?;
        Ok(Some(Destination {
            place,
            remote,
            base,
        }))
    }
}
