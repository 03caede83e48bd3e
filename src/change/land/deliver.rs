//! Deliver: commits a landed change in a worktree of its own, pushes it, and opens a pull request.
//!
//! The commit holds the change and its specs alone, never the user's uncommitted edits.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::process::Command;

use super::archive::files_under;
use super::journal::Side;
use super::naming::{Names, names};
use super::{Landing, put};
use crate::change::answer::{Action, Answer, Next, Reason, Step, Stop};
use crate::change::faults::Faults;
use crate::change::git::Git;
use crate::change::plan::Plan;
use crate::change::plan::documents::Access;
use crate::change::plan::tasks::ROOT;
use crate::change::project::CHANGES;
use crate::change::run::{Advance, Run, Through};
use crate::change::sandbox::Place;
use crate::change::state::Status;
use crate::change::{Project, shell};
use crate::files;
use crate::files::confined;
use crate::providers::process;

/// Generous, since the user's hooks may run tests.
const COMMAND_LIMIT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    branch: String,
    commit: String,
    pub is_pushed: bool,
    url: Option<String>,
}

/// Where one repository's pull request goes.
struct Destination {
    place: Place,
    remote: String,
    base: String,
}

fn blocked(condition: String) -> Stop {
    Next::wait(Reason::DeliveryBlocked, "the user", condition).into()
}

fn against_policy(condition: String) -> Stop {
    Next::wait(
        Reason::DeliveryPolicy,
        "the user",
        condition.trim_end_matches('.'),
    )
    .into()
}

/// What a command prints. Its failure is for the user to mend: a credential, the network or a hook.
async fn outside(mut command: Command, arguments: &[&str], input: &str) -> Step<String> {
    let name = format!(
        "{} {}",
        command.as_std().get_program().display(),
        arguments[0]
    );
    command.args(arguments);
    match tokio::time::timeout(COMMAND_LIMIT, process::run(command, input.as_bytes())).await {
        Ok(Ok(finished)) if finished.succeeded => Ok(finished.output.trim().to_owned()),
        Ok(Ok(finished)) => Err(blocked(format!(
            "`{name}` failed: {}",
            crate::text::size::prefix((finished.errors + &finished.output).trim(), 1500)
        ))),
        Ok(Err(error)) => Err(blocked(format!("`{name}` could not start: {error}"))),
        Err(_) => Err(blocked(format!(
            "`{name}` did not end within {COMMAND_LIMIT:?}"
        ))),
    }
}

impl Project {
    /// Lands a proven change first.
    pub async fn deliver(&self, id: &str, request: Advance) -> anyhow::Result<Answer> {
        self.check_known(id)?;
        let request = Advance {
            through: Through::Archived,
            ..request
        };
        let Some(mut run) = Run::start(self, id, request.clone()).await? else {
            return self.working(id, &request);
        };
        let end = run.deliver().await;
        let mut answer = run.finish(end)?;
        if answer.action == Action::Wait {
            answer.resume = format!("foundation deliver advance {id}");
        }
        Ok(answer)
    }
}

impl Run<'_> {
    async fn deliver(&mut self) -> Step<Next> {
        if self.state.status < Status::Proven {
            return Err(anyhow::anyhow!(
                "{} is not proven; run `{}` first",
                self.id,
                self.command(Through::Proven)
            )
            .into());
        }
        self.resume_landing().await?;
        let plan = match &self.state.landing {
            Some(landing) => self.project.archived_plan(&self.id, landing)?,
            None => self.load()?.plan,
        };
        let names = names(&self.project.policy.deliver, &plan).map_err(against_policy)?;
        let mut repositories = Vec::from_iter(
            plan.scopes
                .iter()
                .filter(|it| it.mode == Access::Write)
                .map(|it| it.id.as_str()),
        );
        repositories.extend((!repositories.contains(&ROOT)).then_some(ROOT));
        let mut destinations = Vec::new();
        for repository in repositories {
            destinations.extend(self.destination(repository, &names).await?);
        }
        if destinations.is_empty() {
            return Err(blocked(
                "Deliver needs a Git repository with a commit".to_owned(),
            ));
        }
        if self.state.landing.is_none() {
            self.drive().await?;
        }
        let mut urls = BTreeMap::new();
        for destination in &destinations {
            urls.extend(
                self.deliver_to(destination, &plan, &names)
                    .await?
                    .map(|url| (&destination.place.repository.id, url)),
            );
        }
        Ok(
            Next::new(Action::Done, Reason::Reached, "The change is delivered.")
                .with("pullRequests", urls)
                .resumed_by("foundation changes".to_owned()),
        )
    }

    /// Checks all that can be checked before anything is committed. None for a folder that is no repository.
    async fn destination(&mut self, repository: &str, names: &Names) -> Step<Option<Destination>> {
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

    async fn deliver_to(
        &mut self,
        Destination {
            place,
            remote,
            base,
        }: &Destination,
        plan: &Plan,
        names: &Names,
    ) -> Step<Option<String>> {
        let (id, landing) = (&place.repository.id, self.landing()?.clone());
        let mut delivery = match landing
            .deliveries
            .get(id)
            .filter(|it| it.is_pushed || it.branch == names.branch)
        {
            Some(delivery) => delivery.clone(),
            None => {
                let commit = self.commit(place, &landing, plan, names).await;
                place
                    .checkout
                    .remove_worktree(&place.spare_folder())
                    .await?;
                let Some(commit) = commit? else {
                    return Ok(None);
                };
                Delivery {
                    branch: names.branch.clone(),
                    commit,
                    is_pushed: false,
                    url: None,
                }
            }
        };
        let branch = delivery.branch.clone();
        if !delivery.is_pushed {
            self.note(id, &delivery)?;
            outside(
                place.checkout.as_user(),
                &[
                    "push",
                    "--",
                    remote,
                    &format!("{}:refs/heads/{branch}", delivery.commit),
                ],
                "",
            )
            .await?;
            delivery.is_pushed = true;
            self.note(id, &delivery)?;
        }
        if delivery.url.is_none() {
            let gh = || {
                let mut command = shell::command("gh", &place.checkout.folder);
                command.env("GH_PROMPT_DISABLED", "1");
                command
            };
            let read_back = [
                "pr", "list", "--head", &branch, "--state", "open", "--json", "url",
            ];
            let url_in = |listed: String| {
                serde_json::from_str::<serde_json::Value>(&listed)
                    .ok()
                    .and_then(|it| Some(it[0]["url"].as_str()?.to_owned()))
            };
            delivery.url = url_in(outside(gh(), &read_back, "").await?);
            if delivery.url.is_none() {
                outside(
                    gh(),
                    &[
                        "pr",
                        "create",
                        "--head",
                        &branch,
                        "--base",
                        base,
                        &format!("--title={}", names.subject),
                        "--body-file",
                        "-",
                    ],
                    &self.description(plan),
                )
                .await?;
                delivery.url =
                    Some(url_in(outside(gh(), &read_back, "").await?).ok_or_else(|| {
                        blocked("the host does not list the pull request yet".to_owned())
                    })?);
            }
            self.note(id, &delivery)?;
            self.audit("delivered", json!({"repository": id, "delivery": delivery}))?;
        }
        Ok(delivery.url)
    }

    fn note(&mut self, repository: &str, delivery: &Delivery) -> anyhow::Result<()> {
        self.landing()?
            .deliveries
            .insert(repository.to_owned(), delivery.clone());
        self.save()
    }

    /// None if the change has nothing for this repository.
    async fn commit(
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

    fn description(&self, plan: &Plan) -> String {
        let list = |title: &str, items: Vec<String>| {
            if items.is_empty() {
                String::new()
            } else {
                format!("\n## {title}\n\n- {}\n", items.join("\n- "))
            }
        };
        let evidence = self
            .proven_evidence()
            .into_iter()
            .map(|(name, standing)| format!("{name}: {standing}"));
        let handoffs = plan
            .handoffs
            .iter()
            .map(|it| format!("{}: {}", self.project.owner_of(it), it.operation));
        format!(
            "## Why\n\n{}\n\n## What changes\n\n{}\n",
            plan.why, plan.summary
        ) + &list("Decisions", plan.decided())
            + &list("Evidence", evidence.collect())
            + &list("Hand-offs", handoffs.collect())
    }
}
