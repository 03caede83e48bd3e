//! Which reviewer may judge a change, and the call to it. Only an infrastructure error moves on to the next.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::report::{self, Report};
use crate::change::Project;
use crate::change::plan::routing::ReviewTier;
use crate::change::policy::{
    Diversity, Independence, MAIN_SESSION, Review, ReviewAdapter, Reviewer, Tier,
};
use crate::change::run::Run;
use crate::change::state::{Family, Implementer};
use crate::config::AgentCli;
use crate::providers::generation::Prompt;
use crate::providers::models::cli::{self, Reading};

const DISPATCH_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Judge {
    pub identity: String,
    pub session: Option<String>,
    pub family: Option<Family>,
    pub model_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Separation {
    pub independent: bool,
    pub diverse: bool,
    pub independence_waived: bool,
    pub diversity_waived: bool,
    pub waivers: Vec<String>,
}

pub enum Dispatched {
    Reviewed(Judge, Report),
    /// The default reviewer would break the policy, which no fallback mends.
    Unfit(Judge, String),
    /// Why each could not, and whether the calling agent may review in their place.
    Unavailable(Vec<String>, bool),
}

impl Judge {
    pub fn named(identity: &str) -> Self {
        Self {
            identity: identity.to_owned(),
            session: None,
            family: None,
            model_id: None,
        }
    }

    fn of(name: &str, reviewer: &Reviewer) -> Self {
        let family = Family {
            provider: reviewer.provider_family.to_lowercase(),
            model: reviewer.model_family.to_lowercase(),
        };
        Self {
            family: Some(family),
            ..Self::named(name)
        }
    }

    /// What is not known counts against the reviewer.
    pub fn separation(&self, policy: &Review, subjects: &[Implementer]) -> Separation {
        let line = |family: &Family| {
            family
                .model
                .split(|it: char| !it.is_alphabetic())
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        let families = Vec::from_iter(subjects.iter().filter_map(|it| it.family.as_ref()));
        let differs = |own: &Family| {
            !families.is_empty()
                && families
                    .iter()
                    .all(|it| it.provider != own.provider && line(it) != line(own))
        };
        let is_other =
            |it: &Implementer| it.identity != self.identity && it.session != self.session;
        let (independence_waived, diversity_waived) = (
            policy.independence == Independence::Waived,
            policy.diversity == Diversity::SingleModel,
        );
        let waivers = [
            (independence_waived, "independence-waived-self-review"),
            (diversity_waived, "diversity-waived-single-model"),
        ];
        Separation {
            independent: self.session.is_some()
                && self.identity != MAIN_SESSION
                && subjects.iter().all(is_other),
            diverse: self.family.as_ref().is_some_and(differs),
            independence_waived,
            diversity_waived,
            waivers: waivers
                .into_iter()
                .filter(|it| it.0)
                .map(|it| it.1.to_owned())
                .collect(),
        }
    }

    fn unfitness(&self, policy: &Review, subjects: &[Implementer]) -> Option<String> {
        let (separation, name) = (self.separation(policy, subjects), &self.identity);
        if !separation.diverse && !separation.diversity_waived {
            return Some(match subjects.iter().any(|it| it.family.is_some()) {
                true => format!("review.diversity is required, and {name} is of the implementer's provider or model family; set another review.defaultReviewer"),
                false => "review.diversity is required, and the implementer's model is unknown; advance with --implementer provider/model".to_owned(),
            });
        }
        (!separation.independent && !separation.independence_waived).then(|| format!("review.independence is required, and {name} cannot be told from the implementer by name and session"))
    }
}

impl Reviewer {
    pub fn program(&self, project: &Project) -> which::Result<PathBuf> {
        which::which_in(&*self.executable, std::env::var_os("PATH"), &project.root)
    }

    /// The models to try in turn, and the effort. The tiers name Claude's families, so Codex keeps its own model.
    pub fn models(&self, project: &Project, tier: ReviewTier) -> (Vec<String>, &'static str) {
        let models = &project.policy.models;
        let mut names = match tier {
            _ if self.adapter == ReviewAdapter::CodexCli => Vec::new(),
            ReviewTier::None | ReviewTier::Low => models.families(Tier::Fast),
            ReviewTier::Medium => models.families(Tier::Standard),
            ReviewTier::High => Vec::new(),
        };
        names.retain(|name| {
            ["haiku", "sonnet", "opus", "claude"]
                .iter()
                .any(|it| name.starts_with(it))
        });
        names.push(self.model_id.to_string());
        (
            names,
            if tier <= ReviewTier::Low {
                "medium"
            } else {
                "high"
            },
        )
    }
}

impl Run<'_> {
    pub(super) fn subjects(&self) -> anyhow::Result<Vec<Implementer>> {
        Ok(self
            .state
            .implementers
            .iter()
            .cloned()
            .chain(self.project.account(&self.id)?.hosts)
            .collect())
    }

    pub(super) async fn dispatch(
        &mut self,
        tier: ReviewTier,
        folders: &[PathBuf],
        packet: &str,
    ) -> anyhow::Result<Dispatched> {
        let (policy, subjects, mut errors) =
            (&self.project.policy.review, self.subjects()?, Vec::new());
        for name in policy.in_order() {
            let Some(reviewer) = policy.reviewers.get(&**name) else {
                match Judge::named(name).unfitness(policy, &subjects) {
                    None if !self.project.changes.posture.allows_change_waiver => {
                        errors.push("the posture allows no self-review".to_owned())
                    }
                    None => return Ok(Dispatched::Unavailable(errors, true)),
                    Some(why) => errors.push(why),
                }
                continue;
            };
            // It has no session yet, so here only its name and family can disqualify it.
            let expected = Judge {
                session: Some(String::new()),
                ..Judge::of(name, reviewer)
            };
            match expected.unfitness(policy, &subjects) {
                Some(why) if *name == policy.default_reviewer => {
                    return Ok(Dispatched::Unfit(Judge::of(name, reviewer), why));
                }
                Some(why) => errors.push(why),
                None => match self.call(name, reviewer, tier, folders, packet).await? {
                    Ok((judge, report)) => {
                        return Ok(judge
                            .unfitness(policy, &subjects)
                            .map_or(Dispatched::Reviewed(judge.clone(), report), |why| {
                                Dispatched::Unfit(judge, why)
                            }));
                    }
                    Err(error) => errors.push(format!("{name}: {error}")),
                },
            }
        }
        Ok(Dispatched::Unavailable(errors, false))
    }

    /// The inner error is the last of as many infrastructure errors as the policy allows.
    async fn call(
        &self,
        name: &str,
        reviewer: &Reviewer,
        tier: ReviewTier,
        folders: &[PathBuf],
        packet: &str,
    ) -> anyhow::Result<Result<(Judge, Report), String>> {
        let project = self.project;
        let Ok(executable) = reviewer.program(project) else {
            return Ok(Err(format!("{} is not installed", reviewer.executable)));
        };
        let (program, schema, (models, effort)) = (
            if reviewer.adapter == ReviewAdapter::ClaudeCli {
                AgentCli::Claude
            } else {
                AgentCli::Codex
            },
            report::schema(report::VERDICTS),
            reviewer.models(project, tier),
        );
        let prompt = Prompt {
            instructions: report::INSTRUCTIONS,
            input: packet,
            schema_name: "review",
            schema: &schema,
            max_output_tokens: 0,
        };
        let mut error = String::new();
        for model in models
            .iter()
            .chain(models.last().into_iter().cycle())
            .take(project.policy.review.infra_failure_threshold.get())
        {
            let reading = Reading {
                executable: &executable,
                effort,
                folders,
            };
            error = match tokio::time::timeout(
                DISPATCH_LIMIT,
                cli::ask(program, Some(model), Some(&reading), &prompt),
            )
            .await
            {
                Err(_) => "it gave no answer in 30 minutes".to_owned(),
                Ok(reply) => {
                    project.charge_review(&self.id, reply.usage, reply.requests)?;
                    match reply.answer.map(|it| Report::read(&it)) {
                        Ok(Some(report)) => {
                            return Ok(Ok((
                                Judge {
                                    session: reply.session,
                                    model_id: Some(model.clone()),
                                    ..Judge::of(name, reviewer)
                                },
                                report,
                            )));
                        }
                        Ok(None) => "its answer holds no verdict".to_owned(),
                        Err(miss) => miss.reason,
                    }
                }
            };
            self.audit(
                "reviewer-failed",
                json!({"reviewer": name, "model": model, "error": error}),
            )?;
        }
        Ok(Err(error))
    }
}
