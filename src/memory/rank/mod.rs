//! Ranking, in two stages. Pure: it reads shards and gives hits.
//!
//! Stage one scores every atom that passes the filter by keywords and by vector, and standardises
//! each over the searched namespaces. Stage two takes the best and weighs what surrounds them:
//! their neighbours, their subject, the atom's own standing, and newer statements that rival them.

mod breakdown;
mod filter;
mod first_stage;
mod keywords;
mod rivals;
mod second_stage;
mod spread;
#[cfg(test)]
mod tests;
mod timing;
mod turns;

use std::sync::Arc;

use super::index::{Entry, Probe, Shard, Slot};
use crate::time::Time;
pub use breakdown::{Breakdown, Signal};
pub use filter::Filter;
use first_stage::{Blend, Scored, best_places};
use keywords::Keywords;
pub(super) use keywords::rarity;
pub(super) use turns::without_speakers;

pub(super) struct Ranking<'a> {
    pub query: &'a str,
    pub vector: Option<&'a [f32]>,
    pub filter: &'a Filter,
    pub weights: Weights,
    pub limit: usize,
    pub now: Time,
    /// What a reranker adds to the atoms that it has judged.
    pub gains: Option<&'a foldhash::HashMap<uuid::Uuid, f32>>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Weights {
    /// The shares of the two branches. A branch at zero is not searched.
    pub semantic: f32,
    pub lexical: f32,
    /// The cosine below which an atom with no keyword is not relevant at all.
    pub relevance_floor: f32,
    pub access: f32,
    pub feedback: f32,
    pub recency_days: f32,
}

#[derive(Debug, Clone)]
pub(super) struct Hit {
    pub entry: Arc<Entry>,
    pub score: f32,
    /// Of the score as the ranker gave it.
    pub breakdown: Breakdown,
    pub semantic: f32,
    pub lexical: f32,
    pub recency: f32,
    pub access: f32,
    /// The relation that brought it in, if it did not match by itself.
    pub relation: Option<String>,
}

impl Hit {
    /// A hit on a plain atom that is stored nowhere.
    pub fn sample(sequence: i64, content: &str, score: f32) -> Self {
        let entry = Arc::new(Entry::sample(sequence, content));
        Self {
            entry,
            score,
            breakdown: Breakdown::default(),
            semantic: 0.0,
            lexical: 0.0,
            recency: 0.0,
            access: 0.0,
            relation: None,
        }
    }
}

/// Best first. Ties go to the atom updated last, and then by id.
pub(super) fn by_score(a: &Hit, b: &Hit) -> std::cmp::Ordering {
    (b.score.total_cmp(&a.score))
        .then_with(|| b.entry.updated_at.cmp(&a.entry.updated_at))
        .then_with(|| a.entry.id.cmp(&b.entry.id))
}

/// An atom's place: which shard, and which slot in it.
type Place = (usize, Slot);

pub(super) fn rank(shards: &[&Shard], ranking: &Ranking) -> Vec<Hit> {
    let Ranking { weights, .. } = ranking;
    let allowed = ranking.filter.weigh(shards, ranking.now);
    let keywords = Keywords::new(
        if weights.lexical > 0.0 {
            ranking.query
        } else {
            ""
        },
        shards,
        &allowed,
    );
    let probe = ranking
        .vector
        .filter(|_| weights.semantic > 0.0)
        .map(Probe::new);
    let mut scored: Vec<Scored> = (shards.iter().zip(allowed).enumerate())
        .map(|(index, (shard, allowed))| Scored {
            keywords: keywords.score(index, shard),
            cosines: shard.vectors.scan(probe.as_ref()),
            probe: probe.as_ref(),
            shard,
            weights: allowed,
            blend: Blend::default(),
            timeliness: Vec::new(),
            timely_enough: None,
        })
        .collect();
    let blend = Blend::over(&scored, &keywords, weights, probe.is_some());
    scored.iter_mut().for_each(|shard| shard.blend = blend);
    if let Some(period) = ranking
        .filter
        .period_in(ranking.query)
        .filter(|_| weights.lexical > 0.0)
    {
        timing::favour(
            &mut scored,
            period,
            keywords.asked.iter().all(timing::is_about_time),
        );
    }
    let shortlist = best_places(&scored, (2 * ranking.limit).max(120));
    second_stage::weigh(&scored, &shortlist, &keywords, ranking)
}
