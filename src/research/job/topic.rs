//! A topic researcher: searches, reads what it found, and only then decides whether to search again.

use foundation_actors::crew::Heartbeat;
use futures_util::future::{join, join_all};
use serde_json::{Value, json};

use super::Job;
use super::notebook::Place;
use super::parts::{Claim, Part, TopicReflection};
use crate::research::citations::Finding;
use crate::research::passages::{self, Passage};
use crate::text::size::prefix;

impl Job {
    pub(super) async fn research_topic(
        &self,
        beat: &Heartbeat,
        (iteration, number): (usize, usize),
        topic: &str,
    ) -> Result<(), String> {
        let (mut queries, mut known) = (vec![topic.to_owned()], Vec::<String>::new());
        for search in 0..self.settings().deep_research_topic_max_searches {
            let place = (iteration, number, search);
            let gathered = match self.gather(beat, place, &queries[search]).await {
                Ok(gathered) => gathered,
                Err(why) if search == 0 => return Err(why),
                Err(_) => break,
            };
            self.notebook()
                .passages
                .insert(place, gathered.passages.clone());
            join_all(
                gathered
                    .digested
                    .iter()
                    .map(|source| self.digest(beat, topic, *source, &gathered.passages)),
            )
            .await;
            // The call that may write a search never sees private text.
            let (private, public): (Vec<Passage>, Vec<Passage>) = gathered
                .passages
                .into_iter()
                .partition(|it| self.is_kept_from_searches(it.source));
            let may_search_again = search + 1 < self.settings().deep_research_topic_max_searches;
            let context =
                json!({"topic": topic, "searches_made": queries, "earlier_findings": known});
            let reading = join(
                self.read_passages(beat, &public, context, may_search_again),
                self.read_passages(beat, &private, json!({"topic": topic}), false),
            );
            let ((mut findings, reflection), (from_private, _)) = reading.await;
            known.extend(findings.iter().map(|it| it.content.clone()));
            findings.extend(from_private);
            self.notebook().findings.insert(place, findings);
            if let Some(reflection) = &reflection {
                let summary = (
                    topic.to_owned(),
                    prefix(&reflection.assessment, 500).to_owned(),
                );
                self.notebook()
                    .summaries
                    .insert((iteration, number), summary);
            }
            let next = reflection
                .filter(|it| !it.sufficient)
                .and_then(|it| super::searchable(&it.refined_query));
            match next.filter(|query| !queries.contains(query)) {
                Some(query) => queries.push(query),
                None => break,
            }
        }
        self.audit(
            "topic_research_complete",
            json!({"topic": number, "searches": queries.len(), "findings": known.len()}),
        );
        Ok(())
    }

    fn shown(&self, passages: &[Passage], with_summaries: bool) -> Vec<Value> {
        let (notebook, joined) = (self.notebook(), passages::joined(passages.to_vec()));
        let shown = joined.chunk_by(|a, b| a.source == b.source).filter_map(|own| {
            let source = notebook.library.get(own[0].source)?;
            let (it, texts) = (&source.details, own.iter().map(|it| &source.text[it.span.clone()]));
            let mut shown = json!({"source": it.number, "title": it.title, "quality": it.quality, "published": it.published, "passages": texts.collect::<Vec<_>>()});
            if let Some(digest) = notebook.digests.get(&it.number).filter(|it| with_summaries && !it.summary.is_empty()) {
                shown["summary"] = prefix(&digest.summary, 1000).into();
            }
            Some(shown)
        });
        shown.collect()
    }

    async fn digest(&self, beat: &Heartbeat, topic: &str, source: usize, passages: &[Passage]) {
        let own: Vec<Passage> = passages
            .iter()
            .filter(|it| it.source == source)
            .cloned()
            .collect();
        if own.is_empty() {
            return;
        }
        let _turn = self.digest_turns.acquire().await;
        self.audit("digest.started", json!({"source": source}));
        let asked = self
            .ask(
                beat,
                &[Part::Digest],
                json!({"topic": topic, "sources": self.shown(&own, false)}),
            )
            .await;
        self.notebook()
            .digests
            .entry(source)
            .or_insert(asked.answers.digest);
        self.audit(
            "digest.completed",
            json!({"source": source, "passages": own.len()}),
        );
    }

    /// Findings whose quotes hold. Where no model reads, the best passages are the findings.
    pub(super) async fn read_passages(
        &self,
        beat: &Heartbeat,
        passages: &[Passage],
        mut input: Value,
        reflects: bool,
    ) -> (Vec<Finding>, Option<TopicReflection>) {
        let parts = [
            (Part::Findings, !passages.is_empty()),
            (Part::TopicReflection, reflects),
        ];
        let parts: Vec<Part> = parts
            .into_iter()
            .filter_map(|(part, is_wanted)| is_wanted.then_some(part))
            .collect();
        (input["question"], input["sources"]) =
            (self.question().into(), self.shown(passages, true).into());
        let asked = self.ask(beat, &parts, input).await;
        let sources: Vec<_> = passages
            .iter()
            .filter_map(|it| self.notebook().library.get(it.source))
            .collect();
        // A true quote under the wrong number is still true.
        let checked = |claim: &Claim| {
            let (named, others): (Vec<_>, Vec<_>) = sources
                .iter()
                .partition(|it| it.details.number == claim.source);
            let others = others
                .into_iter()
                .filter(|it| it.text.contains(&claim.quote));
            named.into_iter().take(1).chain(others).find_map(|source| {
                Finding::checked(source, &claim.content, &claim.quote, &claim.confidence)
            })
        };
        let claims = &asked.answers.findings;
        let findings: Vec<Finding> = claims.iter().take(20).filter_map(checked).collect();
        if findings.len() < claims.len().min(20) {
            self.warn(
                "Some findings were dropped because their quotes are not in the sources".to_owned(),
            );
        }
        let has_read = asked.has(Part::Findings) && (claims.is_empty() || !findings.is_empty());
        (
            if has_read {
                findings
            } else {
                self.notebook().verbatim(passages)
            },
            asked.answers.topic_reflection,
        )
    }
}

/// Where what memory holds is kept: before the first iteration.
pub const MEMORY: Place = (0, 0, 0);
