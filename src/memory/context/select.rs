//! Chooses what a context may hold: hits for each part of the query, their relations, and variety.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use crate::config;
use crate::memory::index::Shard;
use crate::memory::rank::{Hit, by_score, rank};
use crate::memory::search::Prepared;
use crate::text::size::{length, prefix};
use crate::text::terms::{Role, tokenize};

const EXTRA_MATCH_BONUS: f32 = 0.025;
const RELATION_SHARE: f32 = 0.72;
/// Enough of a text to tell whether it repeats another.
const COMPARED_CHARACTERS: usize = 1000;

/// The first three parts of a long query that asks several things, or none.
pub(super) fn parts_of(query: &str) -> Vec<String> {
    if length(query) < 80 {
        return Vec::new();
    }
    let parts = query.split(['\n', ';']).flat_map(crate::text::sentences);
    let parts: Vec<&str> = parts
        .filter(|part| (12..=2000).contains(&length(part)))
        .take(3)
        .collect();
    if parts.len() < 2 {
        return Vec::new();
    }
    parts.into_iter().map(str::to_owned).collect()
}

/// Hits in the order in which a context should take them.
pub(super) fn diverse_hits(
    shards: &[&Shard],
    prepared: &Prepared,
    settings: &config::Context,
) -> Diverse {
    let limit = prepared.search.limit.get();
    let fetched = (4 * limit).clamp(20, 100);
    let mut hits = rank(shards, &prepared.ranking(0, fetched));
    for part in 1..prepared.texts.len() {
        for hit in rank(shards, &prepared.ranking(part, fetched)) {
            match hits.iter_mut().find(|known| known.entry.id == hit.entry.id) {
                Some(known) => known.score = known.score.max(hit.score) + EXTRA_MATCH_BONUS,
                None => hits.push(hit),
            }
        }
    }
    hits.sort_by(by_score);
    if settings.relation_expansion {
        let seeds = hits[..limit.min(hits.len())].to_vec();
        for related in seeds
            .iter()
            .flat_map(|seed| related_to(seed, shards, prepared, settings.relation_limit))
        {
            match hits
                .iter_mut()
                .find(|known| known.entry.id == related.entry.id)
            {
                Some(known) if known.score >= related.score => {}
                Some(known) => (known.score, known.relation) = (related.score, related.relation),
                None => hits.push(related),
            }
        }
        hits.sort_by(by_score);
    }
    Diverse::new(hits, settings.diversity_lambda)
}

fn related_to(seed: &Hit, shards: &[&Shard], prepared: &Prepared, most: usize) -> Vec<Hit> {
    let ranking = prepared.ranking(0, most);
    let related = seed.entry.links.iter().filter_map(|link| {
        // Earlier states come last among the shards, and hide present ones.
        let mut homes = shards
            .iter()
            .rev()
            .filter(|shard| shard.namespace == seed.entry.namespace);
        let entry = homes.find_map(|shard| shard.entry(shard.slot_of(link.atom)?));
        let entry = entry.filter(|it| ranking.filter.admits(it, ranking.now))?;
        let mut hit = Hit::unscored(Arc::clone(entry), &ranking);
        (hit.score, hit.relation) = (
            seed.score * link.weight * RELATION_SHARE,
            Some(link.relation.clone()),
        );
        Some(hit)
    });
    related.take(most).collect()
}

/// Maximal marginal relevance: each next hit is the best once likeness to earlier ones is charged.
pub(super) struct Diverse {
    waiting: Vec<Waiting>,
    lambda: f32,
}

struct Waiting {
    hit: Hit,
    /// Hashes of its word pairs, sorted.
    pairs: Vec<u64>,
    likeness: f32,
}

impl Diverse {
    pub fn new(hits: Vec<Hit>, lambda: f32) -> Self {
        let waiting = hits.into_iter().map(|hit| Waiting {
            pairs: word_pairs(&hit.entry.content),
            hit,
            likeness: 0.0,
        });
        Self {
            waiting: waiting.collect(),
            lambda,
        }
    }
}

impl Iterator for Diverse {
    type Item = Hit;

    fn next(&mut self) -> Option<Hit> {
        let worth = |it: &Waiting| self.lambda * it.hit.score - (1.0 - self.lambda) * it.likeness;
        // The first among equals, since they are sorted best first.
        let (place, _) = self
            .waiting
            .iter()
            .enumerate()
            .min_by(|a, b| worth(b.1).total_cmp(&worth(a.1)))?;
        let chosen = self.waiting.remove(place);
        for other in &mut self.waiting {
            let shared = other
                .pairs
                .iter()
                .filter(|pair| chosen.pairs.binary_search(pair).is_ok())
                .count();
            let jaccard =
                shared as f32 / (other.pairs.len() + chosen.pairs.len() - shared).max(1) as f32;
            other.likeness = other.likeness.max(jaccard);
        }
        Some(chosen.hit)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.waiting.len(), Some(self.waiting.len()))
    }
}

impl ExactSizeIterator for Diverse {}

fn word_pairs(text: &str) -> Vec<u64> {
    let mut words = Vec::new();
    tokenize(prefix(text, COMPARED_CHARACTERS), |token, role| {
        if role != Role::Variant {
            words.push(FixedState::default().hash_one(token));
        }
    });
    let mut pairs: Vec<u64> = words
        .windows(2)
        .map(|pair| pair[0].rotate_left(1) ^ pair[1])
        .collect();
    pairs.sort_unstable();
    pairs.dedup();
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_copy_gives_way_to_something_different() {
        let hits = || {
            vec![
                Hit::sample(0, "the backup runs every night at two", 1.0),
                Hit::sample(1, "the backup runs every night at two sharp", 0.95),
                Hit::sample(2, "restores are tested monthly", 0.85),
            ]
        };
        let order = |lambda| {
            Diverse::new(hits(), lambda)
                .map(|hit| hit.entry.sequence)
                .collect::<Vec<_>>()
        };
        assert_eq!(order(0.78), [0, 2, 1]);
        assert_eq!(order(1.0), [0, 1, 2]);
    }

    #[test]
    fn only_a_long_query_of_several_parts_is_split() {
        let query =
            "Which port does the staging API use? Who approves refunds; when do backups run. Why?";
        assert_eq!(
            parts_of(query),
            [
                "Which port does the staging API use?",
                "Who approves refunds",
                "when do backups run."
            ]
        );
        assert!(parts_of("Which port is it? Who approves refunds?").is_empty());
        assert!(parts_of(&"word ".repeat(40)).is_empty());
    }
}
