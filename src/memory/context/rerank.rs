//! Has the cross-encoder judge the best hits, where that can change the answer.

use foldhash::HashMap;
use uuid::Uuid;

use crate::config::{Config, Provider, RerankerChoice, Setting};
use crate::memory::rank::Hit;
use crate::providers::embedding::Model;
use crate::providers::reranker::Reranker;
use crate::text::size::{Cost, prefix};
use crate::text::{excerpt, terms};

pub(super) const CANDIDATES: usize = 24;
/// What one unit of the model's score is worth, beside a best first-stage score of about 1.
const WEIGHT: f32 = 0.05;
/// With this lead over the second hit, the first stage is sure.
const SURE_LEAD: f32 = 0.45;
const QUERY_CHARACTERS: usize = 240;
const TEXT_CHARACTERS: usize = 480;

/// None where the settings want none. Unasked, it runs only beside a local embedder.
pub(in crate::memory) fn configured(
    config: &Config,
    embedder: Option<&Model>,
) -> anyhow::Result<Option<Reranker>> {
    let is_wanted = match config.reranker.provider {
        RerankerChoice::Auto => embedder.is_some_and(|it| it.provider == Provider::Local.show()),
        choice => choice == RerankerChoice::Local,
    };
    is_wanted.then(|| Reranker::new(config)).transpose()
}

/// What each of `hits` gains. Empty if they were not judged.
pub(super) async fn gains(reranker: &Reranker, query: &str, hits: &[Hit]) -> HashMap<Uuid, f32> {
    if !matches!(hits, [first, second, ..] if first.score - second.score < SURE_LEAD) {
        return HashMap::default();
    }
    let query = prefix(query, QUERY_CHARACTERS);
    let stems = terms::content_stems(query);
    let passage = move |hit: Hit| match &*hit.entry.content {
        text if text.len() <= TEXT_CHARACTERS => text.to_owned(),
        text => text[excerpt::best(text, &stems, Cost::budget(TEXT_CHARACTERS, None))].to_owned(),
    };
    let passages = Vec::from(hits).into_iter().map(passage);
    let scores = reranker
        .score(query.to_owned(), passages)
        .await
        .unwrap_or_default();
    // Counted from the worst, so that a hit that was judged never falls below one that was not.
    let worst = scores.iter().copied().fold(f32::INFINITY, f32::min);
    hits.iter()
        .zip(scores)
        .map(|(hit, score)| (hit.entry.id, WEIGHT * (score - worst)))
        .collect()
}
