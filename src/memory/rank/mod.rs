//! Ranking, in two stages. Pure: it reads shards and gives hits.
//!
//! Stage one scores every atom that passes the filter by keywords and by vector, and standardises
//! each over the searched namespaces. Stage two takes the best and weighs what surrounds them:
//! their neighbours, their subject, the atom's own standing, and newer statements that rival them.

mod breakdown;
mod filter;
mod keywords;
mod rivals;
mod second_stage;
mod spread;
#[cfg(test)]
mod tests;
mod timing;

use std::sync::Arc;

use super::index::{Entry, Probe, Shard, Slot};
use crate::time::Time;
pub use breakdown::{Breakdown, Signal};
pub use filter::Filter;
use keywords::Keywords;
pub(super) use keywords::rarity;
use spread::{Spread, Standardiser};

pub(super) struct Ranking<'a> {
    pub query: &'a str,
    pub vector: Option<&'a [f32]>,
    pub filter: &'a Filter,
    pub weights: Weights,
    pub limit: usize,
    pub now: Time,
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

/// One shard's first-stage scores, by slot.
struct Scored<'a> {
    shard: &'a Shard,
    /// How many atoms each stands for: 0 if the filter leaves it out, and more than 1 in a sample.
    weights: Vec<f32>,
    /// Whether it is from the time that the query asks about. Empty unless that is all it asks.
    timely: Vec<bool>,
    keywords: keywords::Matches,
    /// Empty without a query vector, and NaN for an atom without one.
    cosines: Vec<f32>,
    /// The weighted sum of both standard scores.
    base: Vec<f32>,
}

impl Scored<'_> {
    fn cosine(&self, slot: Slot) -> Option<f32> {
        self.cosines
            .get(slot as usize)
            .copied()
            .filter(|cosine| cosine.is_finite())
    }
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
            cosines: probe
                .as_ref()
                .map(|probe| shard.vectors.cosines(probe))
                .unwrap_or_default(),
            base: Vec::new(),
            shard,
            weights: allowed,
            timely: Vec::new(),
        })
        .collect();
    let blend = Blend::over(&scored, &keywords, weights, probe.is_some());
    scored.iter_mut().for_each(|shard| blend.apply(shard));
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
    second_stage::rerank(&scored, &shortlist, &keywords, &blend, ranking)
}

/// Turns a keyword score and a cosine into weighted standard scores.
struct Blend {
    lexical: Standardiser,
    semantic: Standardiser,
    lexical_share: f32,
    semantic_share: f32,
}

impl Blend {
    fn over(scored: &[Scored], keywords: &Keywords, weights: &Weights, has_vector: bool) -> Self {
        let mut lexical = Spread::among_strangers(0.0, 0.0);
        let mut semantic = Spread::among_strangers(weights.relevance_floor - 0.15, 0.1);
        for shard in scored {
            lexical.add(&shard.keywords.scores, &shard.weights);
            semantic.add(&shard.cosines, &shard.weights);
        }
        let (semantic_share, lexical_share) = match has_vector {
            true => (weights.semantic, weights.lexical),
            false => (0.0, 1.0),
        };
        let scale = 2.0 / (semantic_share + lexical_share);
        Self {
            // Without this floor, any stray word that few atoms share would count as a perfect match.
            lexical: lexical.standardiser(keywords.full_score() / 20.0),
            semantic: semantic.standardiser(0.01),
            lexical_share: scale * lexical_share,
            semantic_share: scale * semantic_share,
        }
    }

    /// What the words and the meaning each give. An atom that awaits its vector is judged by its words alone.
    fn parts(&self, keyword: f32, cosine: f32) -> (f32, f32) {
        let by_words = self.lexical.of(keyword);
        match cosine.is_finite() {
            true => (
                self.lexical_share * by_words,
                self.semantic_share * self.semantic.of(cosine),
            ),
            false => (
                self.lexical_share * by_words + self.semantic_share * by_words.min(4.0),
                0.0,
            ),
        }
    }

    fn apply(&self, shard: &mut Scored) {
        let cosines = shard.cosines.iter().chain(std::iter::repeat(&f32::NAN));
        let signals = shard
            .keywords
            .scores
            .iter()
            .zip(cosines)
            .zip(&shard.weights);
        let base = signals.map(|((keyword, cosine), allowed)| {
            let (by_words, by_meaning) = self.parts(*keyword, *cosine);
            if *allowed > 0.0 {
                by_words + by_meaning
            } else {
                f32::NEG_INFINITY
            }
        });
        shard.base = base.collect();
    }
}

/// The `most` allowed atoms with the highest first-stage scores, best first.
fn best_places(scored: &[Scored], most: usize) -> Vec<Place> {
    // Among equals the later slot wins, which is usually the newer atom.
    let order = |a: &(f32, Place), b: &(f32, Place)| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1));
    let (mut kept, mut bar) = (Vec::with_capacity(2 * most), f32::NEG_INFINITY);
    for (index, shard) in scored.iter().enumerate().rev() {
        for (slot, &score) in shard.base.iter().enumerate().rev() {
            if score <= bar {
                continue;
            }
            kept.push((score, (index, slot as Slot)));
            if kept.len() == 2 * most {
                bar = kept.select_nth_unstable_by(most - 1, order).1.0;
                kept.truncate(most);
            }
        }
    }
    kept.sort_unstable_by(order);
    kept.into_iter()
        .take(most)
        .map(|(_, place)| place)
        .collect()
}
