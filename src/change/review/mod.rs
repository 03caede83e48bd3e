//! The review circuit: a full review, one batch of repairs, a review of what changed, and then the user.

pub mod report;
mod reviewers;

use std::path::PathBuf;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::report::{Finding, Findings, Report};
use self::reviewers::{Dispatched, Judge, Separation};
use super::answer::{Action, Answer, Next, Reason, Step};
use super::evidence::{Binding, Execution, Receipt, Verdict};
use super::plan::routing::ReviewTier;
use super::policy::{self, MAIN_SESSION, words};
use super::project::read_json;
use super::run::{Advance, Demand, Question, Run, Survey, Work};
use super::sandbox::Content;
use super::state::Implementer;
use super::{Project, digest, pretty};
use crate::files;

const ROUNDS: usize = 2;

words! {
    Mode { Full, Delta }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Circuit {
    /// The digest of the attempts so far. They are kept elsewhere, so removing either shows.
    head: Option<String>,
    has_extra_round: bool,
    /// The request that the calling agent was given to review itself, and its answer.
    self_review: Option<(String, Option<Report>)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attempt {
    previous: Option<String>,
    status: Verdict,
    binding: Binding,
    bases: Vec<String>,
    content: Content,
    open: Vec<Finding>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scope {
    mode: Mode,
    paths: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewRecord {
    round: usize,
    request_id: String,
    tier: ReviewTier,
    reviewer: Judge,
    subjects: Vec<Implementer>,
    policy: Separation,
    scope: Scope,
    packet_digest: String,
    attempt_digest: Option<String>,
    supersedes: Option<String>,
    findings: Findings,
}

/// One review as it is asked for.
struct Request {
    id: String,
    tier: ReviewTier,
    scope: Scope,
    /// What the reviewer may close by id.
    open: Vec<Finding>,
    packet: Value,
}

impl Project {
    /// Hands in the review that the calling agent was asked to make, and advances.
    pub async fn submit_review(
        &self,
        id: &str,
        request_id: &str,
        answer: &Value,
        request: Advance,
    ) -> anyhow::Result<Answer> {
        let mut run = Run::alone(self, id).await?;
        let asked = run
            .state
            .review
            .self_review
            .as_mut()
            .filter(|it| it.0 == request_id)
            .context("no review is waiting under that request id")?;
        asked.1 = Some(
            Report::read(answer)
                .context("the review needs a verdict: pass, fail or inconclusive")?,
        );
        run.request = request;
        let end = run.drive().await;
        run.finish(end)
    }
}

impl Run<'_> {
    fn attempts_file(&self) -> PathBuf {
        self.receipt_folder().join("review-attempts.json")
    }

    /// None if the chain is broken.
    fn attempts(&self) -> Option<Vec<Attempt>> {
        let attempts: Vec<Attempt> = read_json(&self.attempts_file()).ok()?.unwrap_or_default();
        let head = attempts.iter().try_fold(None, |head, it| {
            (it.previous == head).then(|| Some(digest(it)))
        })?;
        (head == self.state.review.head).then_some(attempts)
    }

    pub async fn require_review(&mut self, work: &Work, survey: &Survey, demand: &Demand) -> Step {
        self.note_implementer();
        let mut attempts = self.attempts();
        loop {
            let known = attempts.as_deref().unwrap_or_default();
            let failed = known
                .rsplit(|it| it.status == Verdict::Pass)
                .next()
                .unwrap_or_default();
            let unchanged = failed.last().filter(|it| it.binding == demand.binding);
            let is_spent = attempts.is_none()
                || failed.len() >= ROUNDS
                || unchanged.is_some_and(|it| it.open.is_empty());
            let open = failed.last().map(|it| it.open.clone()).unwrap_or_default();
            if is_spent && !self.state.review.has_extra_round {
                let why = if attempts.is_none() {
                    "The record of review attempts was altered"
                } else {
                    "The review rounds gave no pass"
                };
                let question = Question::new(
                    Reason::ReviewExhausted,
                    format!("{why}, so the user decides."),
                    (&demand.binding, &self.state.review.head),
                );
                let question = question
                    .option("one-more-ai-attempt", "Review once more, after any repairs")
                    .option(
                        "human-verdict",
                        "The user has read the change and passes it",
                    );
                let choice = self.ask(question.with("findings", &open))?;
                if choice.option == "human-verdict" {
                    let request = self.review_request(work, survey, demand, &[]).await?;
                    let findings = Findings {
                        items: open,
                        ..Findings::default()
                    };
                    let receipt = Receipt::manual(
                        work,
                        demand,
                        Verdict::Pass,
                        format!("the user's verdict: {}", choice.ruling),
                    );
                    return Ok(self.conclude(
                        survey,
                        &mut attempts,
                        request,
                        Judge::named("human"),
                        findings,
                        receipt,
                    )?);
                }
                self.state.review.has_extra_round = true;
            } else if unchanged.is_some() && !self.state.review.has_extra_round {
                let next = Next::new(
                    Action::Repair,
                    Reason::ReviewFindings,
                    "The review found defects. Mend all of them before you resume, since one round remains.",
                );
                return Err(self.repair(work, next.with("findings", open), &survey.content));
            }
            let request = self.review_request(work, survey, demand, known).await?;
            let (judge, report) = self.obtain(work, demand, &request).await?;
            if self.content(work).await? != survey.content {
                self.warn("the workspace changed during the review, so that review does not count");
                return Ok(());
            }
            let claims = Vec::from_iter(
                work.plan
                    .claims
                    .iter()
                    .filter(|_| request.scope.mode == Mode::Full)
                    .map(|it| it.id.as_str()),
            );
            let (status, findings) = report.judge(known.len() + 1, &request.open, &claims);
            let mut receipt = Receipt::new(
                work,
                demand,
                status,
                format!("reviewed by {}", judge.identity),
            );
            receipt.execution = if judge.identity == MAIN_SESSION {
                Execution::Manual
            } else {
                Execution::Harness
            };
            self.conclude(survey, &mut attempts, request, judge, findings, receipt)?;
            if status == Verdict::Pass {
                return Ok(());
            }
        }
    }

    fn bases(&self) -> Vec<String> {
        self.state
            .sandboxes
            .values()
            .map(|it| it.base.tree.clone())
            .collect()
    }

    async fn review_request(
        &self,
        work: &Work,
        survey: &Survey,
        demand: &Demand,
        attempts: &[Attempt],
    ) -> anyhow::Result<Request> {
        let (project, plan, now) = (self.project, &work.plan, &demand.binding);
        // A delta means nothing once the spec or the base has moved.
        let is_comparable = |last: &&Attempt| {
            let then = &last.binding;
            (&then.contract_fingerprint, &then.provider_fingerprint)
                == (&now.contract_fingerprint, &now.provider_fingerprint)
                && last.bases == self.bases()
                && last.content != survey.content
                && last.status != Verdict::Inconclusive
        };
        let earlier = attempts
            .last()
            .filter(is_comparable)
            .filter(|_| project.policy.workflow.review_circuit == policy::Circuit::FullDelta);
        let is_promoted = attempts.iter().any(|it| it.status != Verdict::Pass);
        let tier = work.route.review.max(if is_promoted {
            ReviewTier::Medium
        } else {
            ReviewTier::Low
        });
        let (mut diff, mut paths) = (String::new(), Vec::new());
        for (id, place) in &work.places {
            let (base, to) = (&self.sandbox(id)?.base.tree, survey.content.tree(id));
            // Git may have pruned the tree that was reviewed.
            let reviewed = earlier.map_or(base.as_str(), |it| it.content.tree(id));
            let from = place
                .checkout
                .edits(reviewed, to)
                .await
                .map_or(base.as_str(), |_| reviewed);
            paths.extend(
                place
                    .checkout
                    .edits(from, to)
                    .await?
                    .into_iter()
                    .map(|it| it.path),
            );
            diff += &format!(
                "Repository {id}, at {}\n{}\n",
                place.folder.display(),
                place.checkout.diff(from, to, 8).await?
            );
        }
        let open = attempts
            .last()
            .map(|it| it.open.clone())
            .unwrap_or_default();
        let mode = if earlier.is_some() {
            Mode::Delta
        } else {
            Mode::Full
        };
        let packet = json!({
            "mode": mode,
            "depth": if tier == ReviewTier::Low { "Judge the diff alone." } else { "Read the code around the diff too." },
            "plan": project.summary(plan),
            "requirements": Vec::from_iter(plan.deltas.values().map(|it| it.render())).concat(),
            "claims": plan.claims,
            "escalations": work.route.escalations,
            "openFindings": open,
            "diff": diff,
        });
        let packet = project
            .fit(
                &self.id,
                packet,
                project.policy.execution.packet_bytes.review.get(),
            )?
            .into();
        Ok(Request {
            id: digest(&(now, &self.state.review.head))[..16].to_owned(),
            tier,
            scope: Scope { mode, paths },
            open,
            packet,
        })
    }

    /// A reviewer's report, or the reason to stop without one.
    async fn obtain(
        &mut self,
        work: &Work,
        demand: &Demand,
        request: &Request,
    ) -> Step<(Judge, Report)> {
        let mut errors = Vec::new();
        match self
            .state
            .review
            .self_review
            .take()
            .filter(|it| it.0 == request.id && self.project.changes.posture.allows_change_waiver)
        {
            Some((_, Some(report))) => return Ok((Judge::named(MAIN_SESSION), report)),
            // The others have had their turn at this very request.
            Some((_, None)) => {}
            None => loop {
                self.afford(work)?;
                self.save()?;
                let packets = self.project.packet_folder(&self.id);
                let folders = Vec::from_iter(
                    work.plan
                        .scopes
                        .iter()
                        .filter_map(|it| Some(work.places.get(&it.id)?.folder.clone()))
                        .chain(packets.exists().then_some(packets)),
                );
                match self
                    .dispatch(request.tier, &folders, &request.packet.to_string())
                    .await?
                {
                    Dispatched::Reviewed(judge, report) => return Ok((judge, report)),
                    Dispatched::Unfit(judge, why) => {
                        let review = Some(self.record(request, judge, 0, Findings::default())?);
                        self.file_receipt(
                            &demand.name,
                            &Receipt {
                                review,
                                ..Receipt::new(work, demand, Verdict::Fail, why.clone())
                            },
                        )?;
                        return Err(Next::wait(Reason::ReviewPolicy, "the user", why).into());
                    }
                    Dispatched::Unavailable(why, true) => break errors = why,
                    Dispatched::Unavailable(why, false) => {
                        let question = Question::new(
                            Reason::UserEnvironment,
                            "No reviewer could be run. `foundation doctor --stage prove` says how to mend that.",
                            &request.id,
                        );
                        self.ask(
                            question
                                .with("reviewerErrors", why)
                                .option("retry", "The reviewer is installed and signed in now"),
                        )?;
                    }
                }
            },
        }
        self.state.review.self_review = Some((request.id.clone(), None));
        let file = self
            .project
            .packet_folder(&self.id)
            .join("review-request.md");
        files::write(
            &file,
            format!(
                "{}\n\nAnswer with JSON that fits this schema:\n{:#}\n\nPacket:\n{:#}\n",
                report::INSTRUCTIONS,
                report::schema(report::VERDICTS),
                request.packet
            ),
        )?;
        let command = self
            .command(self.request.through)
            .replacen("advance", "change review", 1)
            + &format!(" --request {} REVIEW.json", request.id);
        let next = Next::new(
            Action::RunExternal,
            Reason::SelfReview,
            "No other reviewer could be run, and the policy lets you review this yourself. Follow the request, and hand in your answer.",
        );
        Err(next
            .with("reviewerErrors", errors)
            .with("requestId", &request.id)
            .with("contextFiles", [file])
            .with("command", &command)
            .resumed_by(command)
            .into())
    }

    fn record(
        &self,
        request: &Request,
        reviewer: Judge,
        round: usize,
        findings: Findings,
    ) -> anyhow::Result<ReviewRecord> {
        let subjects = self.subjects()?;
        Ok(ReviewRecord {
            round,
            request_id: request.id.clone(),
            tier: request.tier,
            policy: reviewer.separation(&self.project.policy.review, &subjects),
            reviewer,
            subjects,
            scope: request.scope.clone(),
            packet_digest: digest(&request.packet),
            attempt_digest: None,
            supersedes: self.state.review.head.clone(),
            findings,
        })
    }

    /// Adds an attempt to the chain, and files its receipt.
    fn conclude(
        &mut self,
        survey: &Survey,
        attempts: &mut Option<Vec<Attempt>>,
        request: Request,
        judge: Judge,
        findings: Findings,
        mut receipt: Receipt,
    ) -> anyhow::Result<()> {
        let attempts = attempts.get_or_insert_default();
        let previous = attempts.last().map(digest);
        attempts.push(Attempt {
            previous,
            status: receipt.status,
            binding: receipt.binding.clone(),
            bases: self.bases(),
            content: survey.content.clone(),
            open: findings.blocking(),
        });
        let head = attempts.last().map(digest);
        receipt.review = Some(ReviewRecord {
            attempt_digest: head.clone(),
            ..self.record(&request, judge, attempts.len(), findings)?
        });
        files::write(&self.attempts_file(), pretty(attempts))?;
        self.state.review = Circuit {
            head,
            ..Circuit::default()
        };
        self.save()?;
        self.audit("reviewed", json!({"round": attempts.len(), "status": receipt.status, "observation": receipt.observation}))?;
        self.file_receipt(&receipt.provider, &receipt)
    }
}
