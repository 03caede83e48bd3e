//! Works out what evidence a change needs, gets what is missing, and says when a proof has lapsed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Question, Run, Through, Work};
use crate::change::answer::{Action, Next, Reason, Step};
use crate::change::evidence::{self, Receipt, Verdict};
use crate::change::plan::documents::{Impact, Lane};
use crate::change::plan::routing::ReviewTier;
use crate::change::policy::Trigger;
use crate::change::state::{Status, Waiver};

use super::{Demand, Source, Survey};

const PROOF: &str = "proof";
const NEEDS_CI: [&str; 5] = [
    "compatibility",
    "cross-repo-contract",
    "data-migration",
    "deployment",
    "security-static",
];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Proof {
    change_id: String,
    workspace_hash: String,
    /// `pass`, `user-waived` or `not-enforced`, by provider.
    evidence: BTreeMap<String, String>,
    waivers: Vec<Waiver>,
}

impl Run<'_> {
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
