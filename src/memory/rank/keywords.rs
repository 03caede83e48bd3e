//! BM25, with statistics pooled over the atoms that the search may return.

use std::borrow::Cow;

use super::spread::{total, weighted_sum};
use crate::memory::index::{Posting, Shard, Slot};
use crate::text::terms::{self, QueryTerm, Role};

// Memories are short, so neither repetition nor length says as much as it does of documents.
const K1: f32 = 0.9;
const B: f32 = 0.4;
/// A long note must still be found by a word that only it has.
const LONGEST_RELATIVE_LENGTH: f32 = 8.0;
const VARIANT_WEIGHT: f32 = 0.6;
const NEAR_MISS_WEIGHT: f32 = 0.6;
/// Looking for near misses reads the whole vocabulary, so a long query gets only a few tries.
const MOST_NEAR_MISS_SEARCHES: usize = 16;

/// Inverse document frequency. A word that no atom has is as rare as one that a single atom has.
pub(in crate::memory) fn rarity(atoms: f32, holders: f32) -> f32 {
    (1.0 + ((atoms - holders).max(0.0) + 0.5) / (holders.max(1.0) + 0.5)).ln()
}

struct Term {
    weight: f32,
    /// False for a near miss or a stop word, which by itself shows little.
    is_telling: bool,
    /// The allowed postings, by shard.
    postings: Vec<Vec<Posting>>,
}

pub(super) struct Keywords {
    pub asked: Vec<QueryTerm>,
    terms: Vec<Term>,
    pub mean_words: f32,
}

/// One shard's keyword scores, by slot.
pub(super) struct Matches {
    pub scores: Vec<f32>,
    /// How many terms matched. A telling one counts for all.
    evidence: Vec<u16>,
    needed: u16,
}

impl Matches {
    pub fn is_relevant(&self, slot: Slot) -> bool {
        self.evidence[slot as usize] >= self.needed
    }
}

impl Keywords {
    pub fn new(query: &str, shards: &[&Shard], allowed: &[Cow<[f32]>]) -> Self {
        let (mut atoms, mut words) = (0.0, 0.0);
        for (shard, allowed) in shards.iter().zip(allowed) {
            atoms += total(allowed);
            words += weighted_sum(&shard.lengths, allowed);
        }
        let gather = |terms_in: &dyn Fn(&Shard) -> Vec<u32>| -> Vec<Vec<Posting>> {
            let lists = shards.iter().zip(allowed).map(|(shard, allowed)| {
                let terms = terms_in(shard);
                let all = terms.iter().flat_map(|term| shard.postings.list(*term));
                let mut postings: Vec<Posting> = all
                    .filter(|it| allowed[it.slot as usize] > 0.0)
                    .copied()
                    .collect();
                if terms.len() > 1 {
                    postings.sort_unstable_by_key(|it| it.slot);
                    postings.dedup_by_key(|it| it.slot);
                }
                postings
            });
            lists.collect()
        };
        let asked = terms::query_terms(query);
        let mut near_miss_searches = 0..MOST_NEAR_MISS_SEARCHES;
        let terms =
            asked.iter().filter_map(|term| {
                let mut postings =
                    gather(&|shard| shard.postings.term(&term.stem).into_iter().collect());
                let is_absent = postings.iter().all(Vec::is_empty);
                let mut weight = if term.role == Role::Variant {
                    VARIANT_WEIGHT
                } else {
                    1.0
                };
                if is_absent && term.role == Role::Variant {
                    return None;
                }
                if is_absent {
                    weight = NEAR_MISS_WEIGHT;
                    if terms::can_be_misspelled(&term.token) && near_miss_searches.next().is_some()
                    {
                        postings = gather(&|shard| shard.postings.near(&term.token));
                    }
                }
                let holders = shards.iter().zip(&postings).zip(allowed).map(
                    |((shard, postings), allowed)| {
                        let counted = shard
                            .sampling
                            .as_ref()
                            .and_then(|it| it.holders.get(&term.stem).copied());
                        counted.unwrap_or_else(|| {
                            postings.iter().map(|it| allowed[it.slot as usize]).sum()
                        })
                    },
                );
                Some(Term {
                    weight: weight * rarity(atoms as f32, holders.sum()),
                    is_telling: !is_absent && term.role != Role::Stop,
                    postings,
                })
            });
        Self {
            terms: terms.collect(),
            mean_words: (words / f64::max(atoms, 1.0)).max(1.0) as f32,
            asked,
        }
    }

    /// The score of an atom of usual length that holds every term once.
    pub fn full_score(&self) -> f32 {
        self.terms.iter().map(|term| term.weight).sum()
    }

    pub fn score(&self, index: usize, shard: &Shard) -> Matches {
        let only_stop_words = self.asked.iter().all(|term| term.role == Role::Stop);
        let count = self.terms.len().min(usize::from(u16::MAX)) as u16;
        let mut matches = Matches {
            scores: vec![0.0; shard.slots()],
            evidence: vec![0; shard.slots()],
            needed: if only_stop_words {
                count
            } else {
                count.div_ceil(2)
            }
            .max(1),
        };
        for term in &self.terms {
            let evidence = if term.is_telling { matches.needed } else { 1 };
            for posting in &term.postings[index] {
                let (slot, count) = (posting.slot as usize, f32::from(posting.count));
                let length = (shard.lengths[slot] / self.mean_words).min(LONGEST_RELATIVE_LENGTH);
                matches.scores[slot] +=
                    term.weight * count * (K1 + 1.0) / (count + K1 * (1.0 - B + B * length));
                matches.evidence[slot] = matches.evidence[slot].saturating_add(evidence);
            }
        }
        matches
    }
}
