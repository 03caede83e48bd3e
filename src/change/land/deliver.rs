//! Deliver: commits a landed change in a worktree of its own, pushes it, and opens a pull request.
//!
//! The commit holds the change and its specs alone, never the user's uncommitted edits.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::process::Command;

use super::naming::{Names, names};
use crate::change::answer::{Action, Answer, Next, Reason, Step, Stop};
use crate::change::plan::Plan;
use crate::change::plan::documents::Access;
use crate::change::plan::tasks::ROOT;
use crate::change::run::{Advance, Run, Through};
use crate::change::state::Status;
use crate::change::{Project, shell};
use crate::providers::process;

/// Generous, since the user's hooks may run tests.
use super::destination::Destination;

const COMMAND_LIMIT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    pub(super) branch: String,
    pub(super) commit: String,
    pub is_pushed: bool,
    pub(super) url: Option<String>,
}

pub(super) fn blocked(condition: String) -> Stop {
    Next::wait(Reason::DeliveryBlocked, "the user", condition).into()
}

pub(super) fn against_policy(condition: String) -> Stop {
    Next::wait(
        Reason::DeliveryPolicy,
        "the user",
        condition.trim_end_matches('.'),
    )
    .into()
}

/// What a command prints. Its failure is for the user to mend: a credential, the network or a hook.
pub(super) async fn outside(mut command: Command, arguments: &[&str], input: &str) -> Step<String> {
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
