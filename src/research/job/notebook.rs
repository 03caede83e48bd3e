//! All that a job has found so far, from which a report can be made at any moment.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use super::parts::Summary;
use crate::config::Research as Settings;
use crate::crypto::sha256_hex;
use crate::research::citations::Finding;
use crate::research::passages::{self, Passage};
use crate::research::report::{Contradiction, Listed};
use crate::research::sources::{Library, Source};
use crate::research::views::Progress;
use crate::text::size::prefix;

/// Passages of one search that an evidence brief shows, and the least score among them.
const BRIEF_PASSAGES: usize = 10;
const BRIEF_FLOOR: f32 = 0.35;

/// The iteration, the topic and the search. In this order, prompts are the same on every run.
pub type Place = (usize, usize, usize);

#[derive(Default)]
pub struct Notebook {
    pub library: Library,
    pub progress: Progress,
    pub brief: String,
    pub passages: BTreeMap<Place, Vec<Passage>>,
    pub findings: BTreeMap<Place, Vec<Finding>>,
    /// Sources that were cut down to passages, with a model's summary if one was asked.
    pub digests: HashMap<usize, Summary>,
    /// Each topic with its researcher's last summary, by iteration and topic.
    pub summaries: BTreeMap<(usize, usize), (String, String)>,
    pub gaps: Vec<String>,
    pub contradictions: Vec<Contradiction>,
    pub warnings: BTreeSet<String>,
    pub has_begun: bool,
    pub extracted: usize,
    pub digested_in_iteration: usize,
}

impl Notebook {
    pub fn progress(&self) -> Progress {
        let finding_count = self.findings.values().map(Vec::len).sum();
        Progress {
            source_count: self.library.all().len(),
            finding_count,
            gap_count: self.gaps.len(),
            ..self.progress.clone()
        }
    }

    /// The best of `passages`, word for word.
    pub fn verbatim(&self, passages: &[Passage]) -> Vec<Finding> {
        let mut best = passages::joined(
            passages
                .iter()
                .filter(|it| it.score >= BRIEF_FLOOR)
                .cloned()
                .collect(),
        );
        best.sort_by(|a, b| b.score.total_cmp(&a.score));
        let found = best
            .iter()
            .take(BRIEF_PASSAGES)
            .filter_map(|it| Some(Finding::verbatim(&*self.library.get(it.source)?, &it.span)));
        found.collect()
    }

    /// Each once, numbered from 1. A search that no model has read yet gives its best passages.
    pub fn all_findings(&self) -> Vec<Finding> {
        let of = |(place, passages): (&Place, &Vec<Passage>)| {
            self.findings
                .get(place)
                .cloned()
                .unwrap_or_else(|| self.verbatim(passages))
        };
        let mut seen = HashSet::default();
        let distinct = self
            .passages
            .iter()
            .flat_map(of)
            .filter(|it| seen.insert((it.source, it.locator.clone())));
        (1..)
            .zip(distinct)
            .map(|(id, finding)| Finding { id, ..finding })
            .collect()
    }

    pub fn listed(&self, question: &str, settings: &Settings) -> Vec<Listed> {
        let listed = |source: &std::sync::Arc<Source>| Listed {
            details: source.details.clone(),
            digest: self.digest(source, question, settings),
        };
        self.library.all().map(listed).collect()
    }

    fn digest(&self, source: &Source, question: &str, settings: &Settings) -> Option<Value> {
        let (
            Summary {
                summary,
                key_points,
            },
            length,
        ) = (self.digests.get(&source.details.number)?, |text: &str| {
            text.chars().count()
        });
        let mut own: Vec<&Passage> = self
            .passages
            .values()
            .flatten()
            .filter(|it| it.source == source.details.number)
            .collect();
        own.sort_by(|a, b| {
            b.score
                .total_cmp(&a.score)
                .then(a.span.start.cmp(&b.span.start))
        });
        own.dedup_by_key(|it| it.span.start);
        let best = own.first().map_or("", |it| &source.text[it.span.clone()]);
        let summary = prefix(if summary.is_empty() { best } else { summary }, 2000);
        let key_points: Vec<&str> = key_points
            .iter()
            .take(10)
            .map(|it| prefix(it, 500))
            .collect();
        own.truncate(if settings.deep_research_digest_include_evidence {
            settings.deep_research_digest_max_evidence_snippets
        } else {
            0
        });
        let snippets: Vec<(Finding, f32)> = own
            .iter()
            .map(|it| (Finding::verbatim(source, &it.span), it.score.min(1.0)))
            .collect();
        let size: usize = key_points
            .iter()
            .copied()
            .chain([summary])
            .chain(snippets.iter().map(|(it, _)| it.quote.as_str()))
            .map(length)
            .sum();
        let snippets = snippets.iter().map(|(it, score)| json!({"text": it.quote, "locator": it.locator, "relevance_score": score}));
        Some(json!({
            "version": "1.0", "content_type": "digest/v1", "query_hash": sha256_hex(question)[..8],
            "summary": summary, "key_points": key_points, "evidence_snippets": snippets.collect::<Vec<_>>(),
            "original_chars": length(&source.text), "digest_chars": size,
            "compression_ratio": (size as f64 / length(&source.text).max(1) as f64).min(1.0), "source_text_hash": source.details.text_hash,
        }))
    }
}
