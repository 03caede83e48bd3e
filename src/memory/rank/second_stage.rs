//! Weighs the shortlist by what surrounds each atom, and by the atom's own standing.

use std::sync::Arc;

use chrono::TimeDelta;
use foldhash::{HashMap, HashSet};

use super::keywords::Keywords;
use super::{Breakdown, Hit, Place, Ranking, Scored, Signal, by_score, rivals, turns};
use crate::memory::index::{Entry, Slot};
use crate::text::particulars::asks_for_a_name;

// The shares of its neighbours' scores that an atom gains, nearest first.
const FROM_EARLIER: [f32; 2] = [0.15, 0.25];
const FROM_LATER: [f32; 2] = [0.15, 0.15];
const FROM_THREAD_BEST: f32 = 0.4;
/// A question hands this much of its score on to its reply.
const FROM_QUESTION: f32 = 0.45;
const QUESTION_KEEPS: f32 = 0.75;
/// Atoms written further apart than this are not one conversation, whatever their source says.
const LONGEST_PAUSE: TimeDelta = TimeDelta::hours(12);
/// The best of the shortlist, whose neighbours join it.
const SEEDS: usize = 30;

// A query that names an atom's subject multiplies its score and adds to it.
const SUBJECT_GAIN: f32 = 0.3;
const SUBJECT_BONUS: f32 = 2.0;
/// A leading word is a less certain subject than a label.
const UNLABELLED_SHARE: f32 = 0.25;

/// A best score below this is a weak match, and is not scaled up to look like a strong one.
const CONVINCING: f32 = 5.0;
const RANK_WEIGHT: f32 = 0.05;
const IMPORTANCE_WEIGHT: f32 = 0.08;
const CONFIDENCE_WEIGHT: f32 = 0.04;
const RECENCY_WEIGHT: f32 = 0.03;

pub(super) struct Candidate {
    pub place: Place,
    pub hit: Hit,
    pub is_relevant: bool,
}

impl Scored<'_> {
    /// Up to two allowed atoms on each side of `entry` in its thread, nearest first.
    fn neighbours(&self, entry: &Entry) -> [Vec<Slot>; 2] {
        let is_close = |slot: &Slot| {
            let apart = self
                .shard
                .entry(*slot)
                .map(|it| (it.created_at.0 - entry.created_at.0).abs());
            self.weights[*slot as usize] > 0.0 && apart.is_some_and(|apart| apart <= LONGEST_PAUSE)
        };
        let nearest = |slots: &mut dyn Iterator<Item = &Slot>| {
            slots.copied().take(4).filter(is_close).take(2).collect()
        };
        let (earlier, later) = self.shard.around(entry);
        [
            nearest(&mut earlier.iter().rev()),
            nearest(&mut later.iter()),
        ]
    }

    /// The first-stage score. Below average it only has to keep the order, so it is squeezed to near 0.
    fn strength(&self, slot: Slot) -> f32 {
        let base = self.base(slot);
        base.max(0.0) + 0.1 * base.min(0.0).exp()
    }

    fn asks(&self, slot: Slot) -> bool {
        self.shard.glances[slot as usize].asks
    }

    fn is_relevant(&self, slot: Slot, floor: f32) -> bool {
        self.keywords.is_relevant(slot)
            || self
                .timely_enough
                .is_some_and(|enough| self.timeliness[slot as usize] >= enough)
            || self.cosine(slot).is_some_and(|cosine| cosine > floor)
    }

    /// The atom's score with its neighbours' shares, and whether it answers a relevant question.
    fn in_context(&self, slot: Slot, entry: &Entry, floor: f32) -> (f32, bool) {
        let [earlier, later] = self.neighbours(entry);
        let keeps = if self.asks(slot) { QUESTION_KEEPS } else { 1.0 };
        let shares = earlier
            .iter()
            .zip(FROM_EARLIER)
            .chain(later.iter().zip(FROM_LATER));
        let borrowed: f32 = shares
            .map(|(slot, share)| share * self.strength(*slot))
            .sum();
        let question = earlier.first().copied().filter(|slot| self.asks(*slot));
        let handed_on = question.map_or(0.0, |slot| FROM_QUESTION * self.strength(slot));
        (
            keeps * self.strength(slot) + borrowed + handed_on,
            question.is_some_and(|slot| self.is_relevant(slot, floor)),
        )
    }
}

pub(super) fn weigh(
    scored: &[Scored],
    shortlist: &[Place],
    keywords: &Keywords,
    ranking: &Ranking,
) -> Vec<Hit> {
    // A search by meaning alone promises nearest vectors, so no neighbour or keyword moves them.
    let uses_context = ranking.weights.lexical > 0.0;
    let entry_at = |(index, slot): Place| scored[index].shard.entry(slot);
    let mut places = shortlist.to_vec();
    let mut thread_best: HashMap<(usize, i64), f32> = HashMap::default();
    for (rank, &(index, slot)) in shortlist.iter().enumerate().filter(|_| uses_context) {
        let Some((entry, thread)) = entry_at((index, slot)).and_then(|it| Some((it, it.thread?)))
        else {
            continue;
        };
        thread_best
            .entry((index, thread))
            .or_insert(scored[index].strength(slot));
        if rank < SEEDS {
            places.extend(
                scored[index]
                    .neighbours(entry)
                    .concat()
                    .into_iter()
                    .map(|slot| (index, slot)),
            );
        }
    }
    let mut seen = HashSet::default();
    places.retain(|place| seen.insert(*place));

    let named_in = |shard: &Scored| {
        keywords
            .asked
            .iter()
            .filter_map(|it| shard.shard.postings.term(&it.stem))
            .collect()
    };
    let mut named: HashMap<usize, HashSet<u32>> = HashMap::default();
    let floor = if uses_context {
        ranking.weights.relevance_floor
    } else {
        0.0
    };
    let wants_name = asks_for_a_name(ranking.query);
    let mut candidates = Vec::with_capacity(places.len());
    for (index, slot) in places {
        let (shard, Some(entry)) = (&scored[index], entry_at((index, slot))) else {
            continue;
        };
        let mut is_relevant = shard.is_relevant(slot, floor);
        let mut score = shard.strength(slot);
        if uses_context {
            let (in_context, answers) = shard.in_context(slot, entry, floor);
            // An atom without a thread is its own best, so that having a source is no advantage.
            let best = entry
                .thread
                .and_then(|thread| thread_best.get(&(index, thread)).copied());
            score = in_context + FROM_THREAD_BEST * best.unwrap_or(shard.strength(slot));
            is_relevant |= answers;
        }
        let own = score.min((1.0 + FROM_THREAD_BEST) * shard.strength(slot));
        let mut breakdown = shard.apportion(slot, own);
        breakdown.add(Signal::Context, score - own);
        let glance = shard.shard.glances[slot as usize];
        if glance.subject.is_some_and(|it| {
            named
                .entry(index)
                .or_insert_with(|| named_in(shard))
                .contains(&it)
        }) {
            let certainty = if glance.labelled {
                1.0
            } else {
                UNLABELLED_SHARE
            };
            breakdown.add(
                Signal::Subject,
                (SUBJECT_GAIN * score + SUBJECT_BONUS) * certainty,
            );
        }
        let is_turn = glance.labelled
            && entry.thread.is_some()
            && glance
                .subject
                .is_some_and(|it| shard.shard.tally.is_speaker(it));
        if is_turn && uses_context {
            let (earlier, later) = shard.shard.around(entry);
            let opens = earlier.len() < 2 && later.len() > 2 && shard.shard.sampling.is_none();
            let factor = turns::substance(&glance, keywords.mean_words, opens, wants_name);
            breakdown.add(Signal::Substance, breakdown.total() * (factor - 1.0));
        }
        let mut hit = Hit::unscored(Arc::clone(entry), ranking);
        (hit.score, hit.breakdown) = (breakdown.total(), breakdown);
        hit.semantic = shard.cosine(slot).unwrap_or(0.0).clamp(0.0, 1.0);
        hit.lexical =
            (shard.keywords.scores[slot as usize] / keywords.full_score().max(1e-6)).min(1.0);
        candidates.push(Candidate {
            place: (index, slot),
            hit,
            is_relevant,
        });
    }

    add_standing(&mut candidates, ranking);
    candidates.sort_by(|a, b| by_score(&a.hit, &b.hit));
    if uses_context {
        rivals::put_newer_first(&mut candidates, scored, ranking);
    }
    let mut hits: Vec<Hit> = candidates
        .into_iter()
        .filter(|it| it.is_relevant)
        .map(|it| it.hit)
        .collect();
    hits.sort_by(by_score);
    hits.truncate(ranking.limit);
    hits
}

impl Hit {
    pub(in crate::memory) fn unscored(entry: Arc<Entry>, ranking: &Ranking) -> Self {
        Self {
            recency: (-ranking.now.days_since(entry.updated_at) / ranking.weights.recency_days)
                .exp(),
            access: entry.access_signal(ranking.now),
            score: 0.0,
            breakdown: Breakdown::default(),
            semantic: 0.0,
            lexical: 0.0,
            relation: None,
            entry,
        }
    }
}

/// Scales relevance to at most 1, and adds the small signals that do not depend on the query.
fn add_standing(candidates: &mut [Candidate], ranking: &Ranking) {
    let best = candidates
        .iter()
        .map(|it| it.hit.score)
        .fold(CONVINCING, f32::max);
    let sorted = |signal: fn(&Hit) -> f32| {
        let mut values: Vec<f32> = candidates.iter().map(|it| signal(&it.hit)).collect();
        values.sort_unstable_by(|a, b| b.total_cmp(a));
        values
    };
    let (by_meaning, by_words) = (sorted(|hit| hit.semantic), sorted(|hit| hit.lexical));
    let reciprocal_rank = |values: &[f32], value: f32| match value > 0.0 {
        true => 1.0 / (61.0 + values.partition_point(|other| *other > value) as f32),
        false => 0.0,
    };
    for Candidate { hit, .. } in candidates {
        let ranks =
            reciprocal_rank(&by_meaning, hit.semantic) + reciprocal_rank(&by_words, hit.lexical);
        hit.breakdown.scale(best.recip());
        for (signal, amount) in [
            (Signal::Rank, RANK_WEIGHT * (30.0 * ranks).min(1.0)),
            (
                Signal::Importance,
                IMPORTANCE_WEIGHT * hit.entry.importance as f32,
            ),
            (
                Signal::Confidence,
                CONFIDENCE_WEIGHT * hit.entry.confidence as f32,
            ),
            (
                Signal::Reranker,
                ranking
                    .gains
                    .and_then(|gains| gains.get(&hit.entry.id))
                    .copied()
                    .unwrap_or(0.0),
            ),
            (Signal::Recency, RECENCY_WEIGHT * hit.recency),
            (Signal::Use, ranking.weights.access * hit.access),
            (
                Signal::Feedback,
                ranking.weights.feedback * hit.entry.feedback,
            ),
        ] {
            hit.breakdown.add(signal, amount);
        }
        hit.score = hit.breakdown.total();
    }
}
