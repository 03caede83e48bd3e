//! Views of a project and its changes. None of them alters a change.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use foundation_actors::leases::Lease;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Project;
use super::budget::{Spent, Standing};
use super::evidence::Verdict;
use super::faults::Faults;
use super::plan::Plan;
use super::plan::documents::Lane;
use super::plan::routing::{ModelChoice, ReviewTier, Route};
use super::policy::Tier;
use super::project::{names_in, read_json};
use super::sandbox::Place;
use super::seal::Seal;
use super::state::{Status, Waiver};

#[derive(Serialize)]
pub struct Listed {
    pub id: String,
    pub status: Status,
    pub lane: Option<Lane>,
    pub ticked: usize,
    pub tasks: usize,
    pub workspaces: Vec<PathBuf>,
    pub problem: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub id: String,
    pub title: String,
    pub status: Status,
    pub route: Route,
    pub tasks: Vec<ShownTask>,
    pub leases: Vec<Lease>,
    pub usage: BTreeMap<String, Spent>,
    pub budget: Standing,
    pub receipts: BTreeMap<String, ShownReceipt>,
    pub waivers: Vec<Waiver>,
}

#[derive(Serialize)]
pub struct ShownTask {
    pub id: String,
    pub outcome: String,
    pub ticked: bool,
    pub model: ModelChoice,
}

/// As JSON, it is its status alone.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", into = "Verdict")]
pub struct ShownReceipt {
    pub status: Verdict,
    pub capability: String,
    pub observation: String,
    pub created_at: DateTime<Utc>,
    /// Whether its signature holds.
    #[serde(skip)]
    pub is_genuine: bool,
}

impl From<ShownReceipt> for Verdict {
    fn from(receipt: ShownReceipt) -> Self {
        receipt.status
    }
}

impl Project {
    /// From the change's folder, or from the archive once it has landed.
    pub(super) fn plan(&self, id: &str) -> anyhow::Result<Plan> {
        self.check_known(id)?;
        match self.state_of(id)?.landing {
            Some(landing) => self.archived_plan(id, &landing),
            None => Ok(self.work(id, &mut Faults::default())?.plan),
        }
    }

    pub fn list(&self, includes_archived: bool) -> anyhow::Result<Vec<Listed>> {
        let sandboxes = names_in(&self.state("sandboxes"));
        let listed = |id: String| {
            let state = self.state_of(&id);
            let (shown, plan) = (
                state.as_ref().map_or(Status::Change, |it| it.status),
                self.plan(&id),
            );
            let tasks = plan.as_ref().map_or(&[][..], |it| &it.tasks);
            let problem = match shown {
                Status::Applied => {
                    Some(format!("Land is unfinished; run `foundation advance {id}`"))
                }
                Status::Investigating | Status::Archived => None,
                _ => state
                    .as_ref()
                    .err()
                    .or(plan.as_ref().err())
                    .map(|error| format!("{error:#}")),
            };
            let own = sandboxes
                .iter()
                .filter(|it| it.split(['@', '+']).next() == Some(&id));
            Listed {
                status: shown,
                lane: plan
                    .as_ref()
                    .ok()
                    .zip(state.as_ref().ok())
                    .map(|(plan, state)| self.route(plan, state).lane),
                ticked: tasks.iter().filter(|it| it.is_ticked).count(),
                tasks: tasks.len(),
                workspaces: own.map(|it| self.state("sandboxes").join(it)).collect(),
                problem,
                id,
            }
        };
        Ok(self
            .known_changes()?
            .into_iter()
            .map(listed)
            .filter(|it| includes_archived || it.status != Status::Archived)
            .collect())
    }

    pub async fn overview(&self, id: &str) -> anyhow::Result<Overview> {
        let (plan, state) = (self.plan(id)?, self.state_of(id)?);
        let work = self.work_of(plan, &mut Faults::default())?;
        let (folder, route) = (
            self.state("receipts").join(id),
            self.route(&work.plan, &state),
        );
        let receipt_in = |name: String| {
            let signed = read_json::<Value>(&folder.join(&name)).ok()??;
            let mut receipt = ShownReceipt::deserialize(&signed).ok()?;
            receipt.is_genuine = Seal::load(&self.changes.config)
                .is_ok_and(|seal| seal.open::<Value>(signed).is_ok());
            Some((name.strip_suffix(".json")?.to_owned(), receipt))
        };
        let task = |it: &super::plan::tasks::Task| ShownTask {
            id: it.id.clone(),
            outcome: it.outcome.clone(),
            ticked: it.is_ticked,
            model: route.model_for(it, &self.policy),
        };
        Ok(Overview {
            id: id.to_owned(),
            status: state.status,
            tasks: work.plan.tasks.iter().map(task).collect(),
            leases: self.leases().await.of(id).await?,
            usage: self.account(id)?.sources,
            budget: self.budget_standing(&work, &state.windows)?,
            receipts: names_in(&folder)
                .into_iter()
                .filter_map(receipt_in)
                .collect(),
            waivers: state.waivers,
            title: work.plan.title,
            route,
        })
    }

    pub fn models(&self) -> Value {
        let (policy, models) = (&self.policy, &self.policy.models);
        let tier = |tier: Tier| {
            (
                tier.to_string(),
                json!({"families": models.families(tier), "purposes": models.of(tier).purposes}),
            )
        };
        let reviewer = policy
            .review
            .reviewers
            .get(&*policy.review.default_reviewer);
        let review = |tier: ReviewTier| {
            (
                tier.to_string(),
                json!(
                    reviewer
                        .map(|it| it.models(self, tier))
                        .map(|(models, effort)| format!("{} at {effort} effort", models[0]))
                ),
            )
        };
        json!({
            "routing": models.routing,
            "rule": if models.routing { "An escalated or high-risk change gets deep. Other tasks get the tier that they ask for, or that lists their kind." } else { "Every task gets standard, unless it asks for another tier." },
            "tiers": Map::from_iter([Tier::Fast, Tier::Standard, Tier::Deep].map(tier)),
            "escalation": policy.escalation,
            "reviewers": Vec::from_iter(policy.review.in_order()),
            "review": Map::from_iter([ReviewTier::Low, ReviewTier::Medium, ReviewTier::High].map(review)),
        })
    }

    pub fn providers(&self, id: &str) -> anyhow::Result<Value> {
        Ok(super::plan::compile::without_blanks(
            self.plan(id)?.providers(),
        ))
    }

    /// The project's repositories, or a change's in the order in which they land.
    pub fn repositories(&self, id: Option<&str>) -> anyhow::Result<Value> {
        Ok(match id {
            Some(id) => json!(self.plan(id)?.scopes),
            None => json!(BTreeMap::from_iter(
                self.repositories.iter().rev().map(|it| (&it.id, it))
            )),
        })
    }

    /// A task's packet, a repository's, or the whole change's, each within its own cap.
    pub fn packet(
        &self,
        id: &str,
        task: Option<&str>,
        repository: Option<&str>,
    ) -> anyhow::Result<Map<String, Value>> {
        let (plan, state, caps) = (
            self.plan(id)?,
            self.state_of(id)?,
            &self.policy.execution.packet_bytes,
        );
        let route = self.route(&plan, &state);
        if let Some(task) = task {
            let task = plan.task(task)?;
            let (place, memories) = (
                Place::of(self, id, &task.repository)?,
                state
                    .issued
                    .get(&task.id)
                    .map_or(&[][..], |it| &it.memories),
            );
            return self.fit(
                id,
                self.task_packet(&plan, &route, task, &place, memories),
                caps.task.get(),
            );
        }
        let describe = |repository: &str| {
            let place = Place::of(self, id, repository)?;
            let tasks = Vec::from_iter(plan.tasks.iter().filter(|it| it.repository == repository));
            let providers = Vec::from_iter(
                plan.providers()
                    .into_iter()
                    .filter(|it| it.1.repository == repository)
                    .map(|it| it.0),
            );
            self.fit(id, json!({"repository": repository, "workspace": place.folder, "tasks": tasks, "providers": providers}), caps.repository.get())
        };
        if let Some(repository) = repository {
            return describe(repository);
        }
        let repositories: anyhow::Result<Vec<_>> =
            plan.scopes.iter().map(|it| describe(&it.id)).collect();
        self.fit(id, json!({"change": id, "status": state.status, "route": route, "plan": self.summary(&plan), "claims": plan.claims, "repositories": repositories?}), caps.global.get())
    }
}
