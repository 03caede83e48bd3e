//! Works out what evidence a change needs, gets what is missing, and says when a proof has lapsed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Question, Run, Through, Work};
use crate::change::answer::{Action, Next, Reason, Step};
use crate::change::digest;
use crate::change::evidence::{self, Binding, Receipt, Verdict};
use crate::change::git::{Edit, EditKind};
use crate::change::plan::documents::{Access, Adapter, Impact, Lane, Provider};
use crate::change::plan::routing::ReviewTier;
use crate::change::plan::tasks::{ROOT, Task};
use crate::change::policy::Trigger;
use crate::change::sandbox::Content;
use crate::change::state::{Status, Waiver};

const MOST_SURFACE_ADDITIONS: usize = 100;
const PROOF: &str = "proof";
const NEEDS_CI: [&str; 5] = [
    "compatibility",
    "cross-repo-contract",
    "data-migration",
    "deployment",
    "security-static",
];

/// One piece of evidence that the change needs.
pub struct Demand {
    pub name: String,
    pub capability: String,
    pub source: Source,
    pub binding: Binding,
}

pub enum Source {
    Provider(Box<Provider>),
    BaseRun,
    Quality,
    Review,
    Acceptance,
}

/// The workspace at one moment, and what it would take to prove it.
pub struct Survey {
    pub content: Content,
    /// By repository.
    pub edits: BTreeMap<String, Vec<Edit>>,
    pub demands: Vec<Demand>,
    /// A waiver holds only while this does.
    pub identity: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Proof {
    change_id: String,
    workspace_hash: String,
    /// `pass`, `user-waived` or `not-enforced`, by provider.
    evidence: BTreeMap<String, String>,
    waivers: Vec<Waiver>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Surface {
    deleted: Vec<String>,
    protected: Vec<String>,
    changed: Vec<String>,
    /// Edits outside every task's paths.
    surface_additions: Vec<String>,
    /// What Foundation's own runs left behind, which does not land.
    left_out: Vec<String>,
}

fn is_protected(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    [
        ".github/",
        ".gitlab-ci",
        ".circleci/",
        ".ci/",
        ".claude/",
        ".codex/",
        "quality/",
        "openspec/",
        "foundation.json",
        "Jenkinsfile",
    ]
    .iter()
    .any(|it| path.starts_with(it))
        || name.starts_with(".env")
        || [".pem", ".key", "CODEOWNERS"]
            .iter()
            .any(|it| name.ends_with(it))
}

impl Run<'_> {
    /// Also raises the route by what has really changed.
    pub async fn survey(&mut self, work: &mut Work) -> anyhow::Result<Survey> {
        let (content, mut edits) = (self.content(work).await?, BTreeMap::new());
        for (id, place) in &work.places {
            edits.insert(
                id.clone(),
                place
                    .checkout
                    .edits(&self.sandbox(id)?.base.tree, content.tree(id))
                    .await?,
            );
        }
        self.state.touched = edits
            .values()
            .flatten()
            .map(|it: &Edit| it.path.clone())
            .collect();
        work.route = self.project.route(&work.plan, &self.state);
        // No test can show what a deleted one would have caught.
        if edits
            .values()
            .flatten()
            .any(|it| it.kind == EditKind::Deleted && evidence::is_test_file(&it.path))
        {
            work.route.review = work.route.review.max(ReviewTier::Low);
        }

        let (plan, mut demands) = (&work.plan, Vec::new());
        for (name, provider) in plan
            .providers()
            .into_iter()
            .filter(|(_, it)| !(self.state.is_ci_excused && it.ci.is_some()))
        {
            demands.push(self.provider_demand(work, &content, name, provider).await?);
        }
        let own = |name: &str, capability: &str, source, how: String| Demand {
            name: name.to_owned(),
            capability: capability.to_owned(),
            source,
            binding: self.binding(work, &content, how, None),
        };
        let claims = |capability: &str| plan.capabilities().any(|it| it == capability);
        if plan.tasks.iter().any(Task::changes_behaviour) {
            let bases = Vec::from_iter(self.state.sandboxes.values().map(|it| &it.base.tree));
            let tests = Vec::from_iter(
                demands
                    .iter()
                    .filter(|it| it.capability == "test")
                    .map(|it| &it.binding.provider_fingerprint),
            );
            demands.push(own(
                evidence::BASE_RUN,
                evidence::BASE_RUN,
                Source::BaseRun,
                digest(&(bases, tests, &plan.tasks)),
            ));
        }
        for (name, capability, how) in self.project.quality_demands(work)? {
            demands.push(own(name, capability, Source::Quality, how));
        }
        if work.route.review != ReviewTier::None || claims("review") {
            demands.push(own(
                "review",
                "review",
                Source::Review,
                plan.content_digest(),
            ));
        }
        if claims("acceptance") {
            demands.push(own(
                "acceptance",
                "acceptance",
                Source::Acceptance,
                plan.content_digest(),
            ));
        }
        let identity = digest(&(
            &content,
            self.contract_fingerprint(work),
            plan.content_digest(),
        ));
        Ok(Survey {
            content,
            edits,
            demands,
            identity,
        })
    }

    pub fn waiver_for(&self, survey: &Survey, demand: &Demand) -> Option<&Waiver> {
        self.state
            .waivers
            .iter()
            .find(|it| it.capability == demand.capability && it.bound_to == survey.identity)
    }

    /// Each demand that has neither a valid pass nor a waiver, and why.
    pub fn unmet<'s>(&self, survey: &'s Survey) -> Vec<(&'s Demand, Reason)> {
        let required = survey
            .demands
            .iter()
            .filter(|it| self.waiver_for(survey, it).is_none());
        required
            .filter_map(|demand| Some((demand, self.valid_pass(demand).err()?)))
            .collect()
    }

    pub(super) async fn prove(&mut self, work: &mut Work) -> Step<Survey> {
        let mut survey = self.survey(work).await?;
        if self.state.status == Status::Proven {
            self.check_proof(&survey)?;
        }
        self.require_no_conflict(work, &survey.content)?;
        if self.follow_bases(work, &survey.content).await? {
            survey = self.survey(work).await?;
        }
        self.require_no_conflict(work, &survey.content)?;
        self.require_ci_provider(work)?;
        if self.state.status == Status::Proven {
            return Ok(survey);
        }
        // A command that rewrites files, as a formatter does, gets one round to settle.
        for _ in 0..2 {
            self.prepare(work).await?;
            survey = self.survey(work).await?;
            self.check_surface(work, &survey).await?;
            self.require_approval(work)?;
            if self.gather(work, &survey).await? {
                let standing = |it: &Demand| {
                    let passed = if self.valid_pass(it).is_ok_and(|it| it.is_advisory) {
                        "not-enforced"
                    } else {
                        "pass"
                    };
                    self.waiver_for(&survey, it)
                        .map_or(passed, |_| "user-waived")
                        .to_owned()
                };
                let evidence = survey
                    .demands
                    .iter()
                    .map(|it| (it.name.clone(), standing(it)))
                    .collect();
                let waivers = self
                    .state
                    .waivers
                    .iter()
                    .filter(|it| it.bound_to == survey.identity)
                    .cloned()
                    .collect();
                self.file_receipt(
                    PROOF,
                    &Proof {
                        change_id: self.id.clone(),
                        workspace_hash: survey.content.hash(),
                        evidence,
                        waivers,
                    },
                )?;
                (self.state.status, self.state.repair) = (Status::Proven, Default::default());
                self.audit("proven", json!({"workspaceHash": survey.content.hash()}))?;
                self.save()?;
                return Ok(survey);
            }
        }
        let next = Next::new(
            Action::Repair,
            Reason::ProviderChangesFiles,
            "Each run of the checks changes files of the change, so no result holds. Make them leave those files alone.",
        );
        Err(self.repair(work, next, &()))
    }

    /// A lapsed proof stops Land once, with the reason. The next call proves again.
    fn check_proof(&mut self, survey: &Survey) -> Step {
        let proof = self.read_receipt::<Proof>(PROOF).and_then(|it| {
            (it.workspace_hash == survey.content.hash())
                .then_some(())
                .ok_or(Reason::Stale)
        });
        let lapsed = self
            .unmet(survey)
            .into_iter()
            .map(|(demand, reason)| (demand.name.as_str(), reason));
        let lapsed: BTreeMap<&str, Reason> = lapsed
            .chain(proof.err().map(|reason| (PROOF, reason)))
            .collect();
        let Some(reason) = proof.err().or(lapsed.values().next().copied()) else {
            return Ok(());
        };
        self.state.status = Status::Building;
        self.state.fired.extend(
            lapsed
                .values()
                .any(|it| *it == Reason::ReceiptAltered)
                .then_some(Trigger::EvidenceAnomaly),
        );
        self.audit("proof-lapsed", json!(lapsed))?;
        let cause = evidence::explain(reason);
        if self.request.through == Through::Archived {
            return Err(Next::new(
                Action::Repair,
                reason,
                format!("Land is stopped: {cause}. Resume to prove the change as it is now."),
            )
            .with("receipts", lapsed)
            .into());
        }
        self.warn(format!("the proof lapsed ({reason}): {cause}"));
        Ok(())
    }

    /// Gets the missing evidence, cheapest first. False if the workspace changed meanwhile.
    async fn gather(&mut self, work: &Work, survey: &Survey) -> Step<bool> {
        let unmet = self.unmet(survey);
        for (demand, _) in unmet.iter().filter(|it| it.1 == Reason::ReceiptAltered) {
            self.state.fired.insert(Trigger::EvidenceAnomaly);
            self.warn(format!(
                "the receipt of {} was edited, so it does not count",
                demand.name
            ));
        }
        let (runnable, mut others): (Vec<&Demand>, Vec<&Demand>) = unmet
            .into_iter()
            .map(|it| it.0)
            .partition(|it| it.runnable().is_some());
        self.require_passes(work, survey, &runnable).await?;
        others.sort_by_key(|it| matches!(it.source, Source::Provider(_) | Source::Acceptance));
        for demand in others {
            if self.content(work).await? != survey.content {
                return Ok(false);
            }
            match &demand.source {
                Source::BaseRun => self.require_discrimination(work, survey, demand).await?,
                Source::Quality => self.require_quality(work, survey, demand).await?,
                Source::Review => self.require_review(work, survey, demand).await?,
                Source::Provider(provider) => {
                    return Err(self.external_evidence(work, demand, provider));
                }
                Source::Acceptance => {
                    let claims = Vec::from_iter(
                        work.plan
                            .claims
                            .iter()
                            .filter(|it| it.capabilities.contains(&demand.capability)),
                    );
                    let question = Question::new(
                        Reason::Acceptance,
                        "Only a person can accept these claims. Show the user the workspace.",
                        &demand.binding,
                    );
                    let choice = self.ask(
                        question
                            .with("claims", claims)
                            .option("accept", "The user has seen them hold"),
                    )?;
                    self.file_receipt(
                        &demand.name,
                        &Receipt::manual(work, demand, Verdict::Pass, choice.ruling.to_string()),
                    )?;
                }
            }
        }
        Ok(self.content(work).await? == survey.content)
    }

    fn require_ci_provider(&self, work: &Work) -> Step {
        let (plan, route) = (&work.plan, &work.route);
        let is_risky = route.impact == Impact::High
            || route.review == ReviewTier::High
            || plan.scopes.len() > 1
            || plan.capabilities().any(|it| NEEDS_CI.contains(&it));
        let is_required = self.project.policy.land.risk_based_ci
            && route.lane == Lane::Standard
            && is_risky
            && !self.state.is_ci_excused;
        if !is_required || plan.execution.providers.values().any(|it| it.ci.is_some()) {
            return Ok(());
        }
        let condition = format!(
            "this change needs signed CI evidence; amend it with an external provider that has ci, or run `foundation change resolve {} --ci-not-required --decision-ref REF`",
            self.id
        );
        Err(Next::wait(Reason::CiRequired, "the user", condition).into())
    }

    async fn check_surface(&mut self, work: &Work, survey: &Survey) -> Step {
        let read_only = work.plan.scopes.iter().filter(|it| it.mode == Access::Read);
        let written = Vec::from_iter(read_only.flat_map(|it| {
            survey
                .edits
                .get(&it.id)
                .into_iter()
                .flatten()
                .map(|edit| shown(&it.id, &edit.path))
        }));
        let additions = self.surface(work, survey).surface_additions;
        let mut stranded = Vec::new();
        for (id, place) in &work.places {
            stranded.extend(place.stranded().await?.iter().map(|it| shown(id, it)));
        }
        let next = if !stranded.is_empty() {
            let message = "These cannot land, because they are in a submodule or another repository, or tracked though ignored. Make them plain files that are not ignored, or remove them.";
            Next::new(Action::Repair, Reason::CannotLand, message).with("paths", stranded)
        } else if !written.is_empty() {
            Next::new(
                Action::Repair,
                Reason::ReadRepositoryChanged,
                "These files are in a repository that the change may only read. Undo the edits.",
            )
            .with("paths", written)
        } else if additions.len() > MOST_SURFACE_ADDITIONS {
            let message = format!(
                "{} files outside the tasks' paths have changed. Remove them, ignore them in .gitignore, or add them to a task's [paths:].",
                additions.len()
            );
            Next::new(Action::Repair, Reason::SurfaceTooLarge, message)
                .with("surfaceAdditions", additions)
        } else {
            return Ok(());
        };
        Err(self.repair(work, next, &survey.content))
    }

    pub fn surface(&self, work: &Work, survey: &Survey) -> Surface {
        let mut surface = Surface::default();
        for (repository, edits) in &survey.edits {
            let scopes = Vec::from_iter(
                work.plan
                    .tasks
                    .iter()
                    .filter(|it| it.repository == *repository)
                    .map(Task::scope),
            );
            for Edit { path, kind } in edits {
                let list = match kind {
                    EditKind::Deleted => &mut surface.deleted,
                    _ if is_protected(path) => &mut surface.protected,
                    _ => &mut surface.changed,
                };
                list.push(shown(repository, path));
                surface.surface_additions.extend(
                    (!scopes.iter().any(|covers| covers(path))).then(|| shown(repository, path)),
                );
            }
            let by_products = self
                .state
                .sandboxes
                .get(repository)
                .into_iter()
                .flat_map(|it| it.by_products.keys());
            surface.left_out.extend(
                by_products
                    .filter(|path| edits.iter().all(|it| it.path != **path))
                    .map(|it| shown(repository, it)),
            );
        }
        surface
    }

    pub fn proven_evidence(&self) -> BTreeMap<String, String> {
        self.read_receipt::<Proof>(PROOF)
            .map(|it| it.evidence)
            .unwrap_or_default()
    }

    pub(super) fn proven(&self, work: &Work, survey: &Survey) -> Next {
        let next = Next::new(
            Action::Done,
            Reason::Reached,
            "The change is proven. Land it only when the user says so.",
        );
        next.with_all(self.surface(work, survey))
            .with("evidence", self.proven_evidence())
            .resumed_by(self.command(Through::Archived))
    }
}

impl Demand {
    /// Its provider, if Foundation can run that itself.
    pub fn runnable(&self) -> Option<&Provider> {
        match &self.source {
            Source::Provider(provider) if provider.adapter != Adapter::External => Some(provider),
            _ => None,
        }
    }
}

fn shown(repository: &str, path: &str) -> String {
    if repository == ROOT {
        path.to_owned()
    } else {
        format!("{repository}:{path}")
    }
}
