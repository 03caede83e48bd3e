//! Synthesis: a model writes, and nothing that it wrote is delivered unchecked.

use foldhash::HashSet;
use foundation_actors::crew::Heartbeat;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::Job;
use super::consult::WORKFLOW;
use super::parts::{Part, Reflection};
use crate::research::citations::{Correction, Draft, Finding};
use crate::text::size::prefix;

/// Why a job delivers an evidence brief.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Unwritten {
    #[error("no model is configured")]
    NoModel,
    #[error("there was nothing for a model to write from")]
    NoFindings,
    #[error("no model wrote a report")]
    NotWritten,
    #[error("the model's report could not be checked")]
    NotJudged,
    #[error("too little of the model's report rested on the evidence")]
    Ungrounded,
    #[error("the time ran out")]
    OutOfTime,
}

pub struct Written {
    pub body: Result<String, Unwritten>,
    pub corrections: Vec<Correction>,
}

impl From<Unwritten> for Written {
    fn from(reason: Unwritten) -> Self {
        Self {
            body: Err(reason),
            corrections: Vec::new(),
        }
    }
}

impl Job {
    pub(super) async fn write(&self, beat: &Heartbeat) -> Written {
        let (findings, _) = self.findings_for_models();
        match (self.chain(Part::Report).is_empty(), findings.is_empty()) {
            (true, _) => return Unwritten::NoModel.into(),
            (_, true) => return Unwritten::NoFindings.into(),
            _ => {}
        }
        let shown = findings.iter().map(|it| json!({"id": it.id, "source": it.source, "content": Some(&it.content).filter(|said| **said != it.quote), "quote": it.quote}));
        let mut input = {
            let notebook = self.notebook();
            json!({"question": self.question(), "brief": notebook.brief, "findings": shown.collect::<Vec<_>>(), "contradictions": notebook.contradictions, "gaps": notebook.gaps})
        };
        let (first, reflection) = self
            .draft(
                beat,
                &findings,
                &input,
                &[Part::Support, Part::ReportReflection],
            )
            .await;
        let Some(verdict) = self.reflected(reflection).filter(|it| !it.proceed) else {
            return first;
        };
        input["faults_of_the_first_draft"] = verdict.adjustments.into();
        Some(
            self.draft(beat, &findings, &input, &[Part::Support])
                .await
                .0,
        )
        .filter(|it| it.body.is_ok())
        .unwrap_or(first)
    }

    async fn draft(
        &self,
        beat: &Heartbeat,
        findings: &[Finding],
        input: &Value,
        checks: &[Part],
    ) -> (Written, Option<Reflection>) {
        let asked = self.ask(beat, &[Part::Report], input.clone()).await;
        if !asked.has(Part::Report) {
            return (Unwritten::NotWritten.into(), None);
        }
        let text = prefix(
            &asked.answers.report,
            4 * self.settings().deep_research_max_prompt_chars,
        );
        let mut draft = Draft::checked(text, findings, self.question());
        let (claims, mut reflection) = (draft.claims(), None);
        let sources: std::collections::BTreeSet<usize> =
            findings.iter().map(|it| it.source).collect();
        if !claims.is_empty() && draft.is_grounded() {
            let quotes = |source: &usize| {
                findings
                    .iter()
                    .filter(|it| it.source == *source)
                    .map(|it| &it.quote)
                    .collect::<Vec<_>>()
            };
            let evidence: Vec<Value> = sources
                .iter()
                .map(|source| json!({"source": source, "quotes": quotes(source)}))
                .collect();
            let sentences: Vec<Value> = (1..)
                .zip(&claims)
                .map(|(number, text): (usize, _)| json!({"sentence": number, "text": text}))
                .collect();
            let input =
                json!({"question": self.question(), "evidence": evidence, "sentences": sentences});
            let judges = crate::providers::models::chain::min_models(
                &self.research.config.consultation,
                WORKFLOW,
            );
            if judges > self.chain(Part::Support).len().max(1) {
                self.warn(format!(
                    "min_models is {judges}, and fewer providers are configured"
                ));
                return (Unwritten::NotJudged.into(), None);
            }
            let judging = (0..judges).map(|judge| {
                self.ask_after(
                    beat,
                    if judge == 0 { checks } else { &[Part::Support] },
                    input.clone(),
                    judge,
                )
            });
            let mut unsupported = HashSet::default();
            for judged in join_all(judging).await {
                if !judged.has(Part::Support) {
                    return (Unwritten::NotJudged.into(), None);
                }
                // A sentence that the judge passed over has not been found to hold.
                let holds = |number: usize| {
                    judged
                        .answers
                        .support
                        .iter()
                        .filter(|it| it.sentence == number)
                        .map(|it| it.supported)
                        .min()
                        == Some(true)
                };
                unsupported.extend(
                    (1..)
                        .zip(&claims)
                        .filter(|(number, _)| !holds(*number))
                        .map(|(_, claim)| claim),
                );
                reflection = reflection.or(judged.answers.reflection);
            }
            draft.reject(&unsupported);
        }
        let cited = draft.cited_sources();
        let uncited: Vec<usize> = self
            .notebook()
            .library
            .all()
            .map(|it| it.details.number)
            .filter(|it| !cited.contains(it))
            .collect();
        if !uncited.is_empty() {
            tracing::warn!(job = self.lease.job.id, sources = ?uncited, "a draft does not cite some sources");
        }
        let body = draft
            .is_grounded()
            .then(|| draft.markdown())
            .ok_or(Unwritten::Ungrounded);
        (
            Written {
                body,
                corrections: draft.corrections,
            },
            reflection,
        )
    }
}
