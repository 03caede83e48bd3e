//! The phases before writing: planning, gathering, analysis and refinement.

use std::sync::Arc;

use foundation_actors::crew::{Crew, Heartbeat};
use futures_util::future::join;
use serde_json::json;

use super::parts::Part;
use super::topic::MEMORY;
use super::{Job, searchable};
use crate::research::citations::{Finding, fault};
use crate::research::views::{FailedTopic, Phase, Topic, TopicState};
use crate::text::size::prefix;
use crate::text::terms::content_stems;

// The quality gates. Until the last two are passed, no reflection can end the searching.
const LEAST_TOPICS: usize = 2;
const LEAST_SOURCES: usize = 3;
const LEAST_FINDINGS: usize = 2;

impl Job {
    pub(super) async fn inquire(self: &Arc<Self>, beat: &Heartbeat, crew: &Crew) {
        let ((), mut topics) = join(self.consult_memory(beat), self.plan(beat)).await;
        let mut searched = Vec::new();
        for iteration in 1..=self.request().max_iterations {
            self.research_topics(beat, crew, iteration, &topics).await;
            searched.append(&mut topics);
            topics = self.distinct(
                self.analyse(beat, &searched, iteration < self.request().max_iterations)
                    .await,
                &searched,
            );
            if topics.is_empty() {
                break;
            }
            self.enter(Phase::Refinement).await;
            self.audit("refinement_result", json!({"follow_up_queries": topics}));
        }
    }

    fn distinct(&self, queries: Vec<String>, searched: &[String]) -> Vec<String> {
        let mut seen: foldhash::HashSet<String> =
            searched.iter().map(|it| it.to_lowercase()).collect();
        queries
            .iter()
            .filter_map(|it| searchable(it))
            .filter(|it| seen.insert(it.to_lowercase()))
            .take(self.request().max_sub_queries)
            .collect()
    }

    async fn consult_memory(&self, beat: &Heartbeat) {
        let passages = self
            .recall()
            .await
            .inspect_err(|why| self.warn(format!("Memory could not be searched: {why}")))
            .unwrap_or_default();
        if passages.is_empty() {
            return;
        }
        self.audit.withhold_text();
        self.notebook().passages.insert(MEMORY, passages.clone());
        if self.settings().send_memory_to_model {
            let (findings, _) = self.read_passages(beat, &passages, json!({}), false).await;
            self.notebook().findings.insert(MEMORY, findings);
        }
    }

    /// Without a usable plan, the question is the one search.
    async fn plan(&self, beat: &Heartbeat) -> Vec<String> {
        let (request, room) = (
            self.request(),
            self.settings().deep_research_max_prompt_chars / 2,
        );
        let clarifies = !self.chain(Part::Clarification).is_empty();
        self.enter(if clarifies {
            Phase::Clarification
        } else {
            Phase::Planning
        })
        .await;
        let mut input = json!({
            "question": prefix(&request.query, room), "context": request.context.as_deref().map(|it| prefix(it, room)),
            "today": self.lease.job.created_at.0.date_naive(), "max_queries": request.max_sub_queries,
        });
        let mut answers = self
            .ask(
                beat,
                &[Part::Clarification, Part::Plan, Part::PlanReflection],
                input.clone(),
            )
            .await
            .answers;
        let constraints = std::mem::take(&mut answers.inferred_constraints);
        if clarifies {
            self.audit(
                "clarification_result",
                json!({"inferred_constraints": constraints}),
            );
            self.enter(Phase::Planning).await;
        }
        if let Some(verdict) = self
            .reflected(answers.reflection.take())
            .filter(|it| !it.proceed)
        {
            input["rejected_plan"] = json!({"sub_queries": answers.plan.sub_queries, "constraints": constraints, "adjustments": verdict.adjustments});
            answers = Some(self.ask(beat, &[Part::Plan], input).await.answers)
                .filter(|it| !it.plan.sub_queries.is_empty())
                .unwrap_or(answers);
        }
        self.notebook().brief = prefix(
            &[vec![answers.plan.research_brief], constraints]
                .concat()
                .join(" "),
            2000,
        )
        .to_owned();
        // A small model can plan searches that have nothing to do with the question.
        let (asked, mut planned) = (content_stems(self.question()), answers.plan.sub_queries);
        if !planned
            .iter()
            .flat_map(|query| content_stems(query))
            .any(|stem| asked.contains(&stem))
        {
            planned.insert(0, request.query.clone());
        }
        let topics = self.distinct(planned, &[]);
        self.audit(
            "planning_result",
            json!({"sub_queries": topics, "quality_ok": topics.len() >= LEAST_TOPICS}),
        );
        topics
    }

    async fn research_topics(
        self: &Arc<Self>,
        beat: &Heartbeat,
        crew: &Crew,
        iteration: usize,
        topics: &[String],
    ) {
        let (sources_before, first) = {
            let mut notebook = self.notebook();
            (notebook.progress.iteration, notebook.digested_in_iteration) = (iteration, 0);
            notebook.progress.sub_queries_total += topics.len();
            let first = notebook.progress.topics.len();
            let opened = topics.iter().map(|query| Topic {
                iteration,
                query: prefix(query, 200).to_owned(),
                state: TopicState::Open,
            });
            notebook.progress.topics.extend(opened);
            (notebook.library.all().len(), first)
        };
        self.enter(Phase::Gathering).await;
        let researcher = |(number, topic): (usize, &String)| {
            let (job, topic) = (Arc::clone(self), topic.clone());
            move |beat: Heartbeat| async move {
                let done = job.research_topic(&beat, (iteration, number), &topic).await;
                if done.is_ok() {
                    job.notebook().progress.complete_topic(first + number);
                    job.checkpoint(None).await;
                }
                done
            }
        };
        let researchers: Vec<_> = topics.iter().enumerate().map(researcher).collect();
        let ends = crew
            .run_all(beat, self.request().max_concurrent, researchers)
            .await;
        for (number, (query, end)) in topics.iter().zip(ends).enumerate() {
            let end = end
                .inspect_err(|why| self.warn(format!("The topic \"{query}\" was given up: {why}")));
            if let Err(error) = end.map_err(|why| why.to_string()).flatten() {
                let failed = FailedTopic {
                    id: format!("subq-{iteration}-{}", number + 1),
                    query: query.clone(),
                    error,
                };
                let progress = &mut self.notebook().progress;
                progress.failed_sub_queries.push(failed);
                progress.topics[first + number].state = TopicState::Failed;
            }
        }
        let sources = self.notebook().library.all().len();
        self.audit("gathering_result", json!({"sources_added": sources - sources_before, "quality_ok": sources >= LEAST_SOURCES}));
    }

    /// Notes gaps and contradictions, and returns the searches to make next.
    async fn analyse(&self, beat: &Heartbeat, searched: &[String], may_go_on: bool) -> Vec<String> {
        self.enter(Phase::Analysis).await;
        let (findings, _) = self.findings_for_models();
        let public: Vec<Finding> = findings
            .iter()
            .filter(|it| !self.is_kept_from_searches(it.source))
            .cloned()
            .collect();
        let brief = self.notebook().brief.clone();
        let summaries: Vec<_> = self
            .notebook()
            .summaries
            .values()
            .map(|(topic, summary)| json!({"topic": topic, "summary": summary}))
            .collect();
        let input = |findings: &[Finding]| {
            let shown: Vec<_> = findings
                .iter()
                .map(|it| json!({"id": it.id, "source": it.source, "content": it.content}))
                .collect();
            json!({"question": self.question(), "brief": brief, "searches_made": searched, "topic_summaries": summaries, "max_queries": self.request().max_sub_queries, "findings": shown})
        };
        // Gaps shape searches, so they are found without the private findings.
        let (mut together, mut apart) = (vec![Part::Gaps], Vec::new());
        if findings.len() > 1 {
            if public.len() == findings.len() {
                &mut together
            } else {
                &mut apart
            }
            .push(Part::Contradictions);
        }
        if may_go_on {
            together.extend([Part::Refinement, Part::EvidenceReflection]);
        }
        let (open, closed) = join(
            self.ask(beat, &together, input(&public)),
            self.ask(beat, &apart, input(&findings)),
        )
        .await;
        let (mut answers, is_known) = (open.answers, |id: &usize| {
            findings.iter().any(|it| it.id == *id)
        });
        answers.contradictions.extend(closed.answers.contradictions);
        answers.contradictions.retain(|it| {
            it.finding_ids.iter().any(|id| *id != it.finding_ids[0])
                && it.finding_ids.iter().all(is_known)
        });
        for it in &mut answers.contradictions {
            let own: Vec<&Finding> = findings
                .iter()
                .filter(|finding| it.finding_ids.contains(&finding.id))
                .collect();
            let evidence: String = own
                .iter()
                .map(|it| format!("{} | {} {} | ", it.quote, it.id, it.source))
                .collect();
            [&mut it.description, &mut it.resolution]
                .into_iter()
                .filter(|text| fault(text, &evidence).is_some())
                .for_each(String::clear);
            it.preferred_source_id = it
                .preferred_source_id
                .filter(|source| own.iter().any(|it| it.source == *source));
        }
        let gaps: Vec<String> = answers
            .gaps
            .iter()
            .take(10)
            .map(|it| prefix(it, 300).to_owned())
            .collect();
        self.audit("analysis_result", json!({"quality_ok": findings.len() >= LEAST_FINDINGS, "findings": findings, "gaps": gaps.iter().map(|it| json!({"description": it})).collect::<Vec<_>>()}));
        if !answers.contradictions.is_empty() {
            self.audit(
                "contradictions_detected",
                json!({"count": answers.contradictions.len()}),
            );
        }
        {
            let mut notebook = self.notebook();
            (notebook.gaps, notebook.contradictions) = (gaps, answers.contradictions);
        }
        let passes_gates = findings.len() >= LEAST_FINDINGS
            && self.notebook().library.all().len() >= LEAST_SOURCES;
        match self.reflected(answers.reflection) {
            Some(verdict) if verdict.proceed && passes_gates => Vec::new(),
            Some(verdict) => [answers.follow_up_queries, verdict.adjustments].concat(),
            None => answers.follow_up_queries,
        }
    }
}
