//! Scores every atom that passes the filter, and keeps the best.

use std::borrow::Cow;

use rayon::prelude::*;

use super::keywords::{Keywords, Matches};
use super::spread::{Spread, Standardiser};
use super::{Breakdown, Place, Signal, Weights, timing};
use crate::memory::index::{Cosines, Probe, Shard, Slot};

/// Meaning counts this much more than its share, since its standard scores spread less than those of rare words.
const MEANING_GAIN: f32 = 1.3;
/// Where cosines are estimates, this many of the best are scored again exactly.
const RESCORED: usize = 3000;
/// Where cosines are estimates, their spread is taken from about this many exact ones.
const SAMPLED: f32 = 1000.0;
/// Slots that are scored together, so that the compiler can use SIMD and most blocks are passed over whole.
const BLOCK: usize = 64;

/// Turns a keyword score and a cosine into weighted standard scores.
#[derive(Clone, Copy, Default)]
pub(super) struct Blend {
    lexical: Standardiser,
    semantic: Standardiser,
    lexical_share: f32,
    semantic_share: f32,
}

impl Blend {
    pub fn over(
        scored: &[Scored],
        keywords: &Keywords,
        weights: &Weights,
        has_vector: bool,
    ) -> Self {
        let mut lexical = Spread::among_strangers(0.0, 0.0);
        let mut semantic = Spread::among_strangers(weights.relevance_floor - 0.15, 0.1);
        for shard in scored {
            lexical.add(&shard.keywords.scores, &shard.weights);
            if shard.cosines.are_estimates {
                let (cosines, weights) = shard.sample();
                semantic.add(&cosines, &weights);
            } else {
                semantic.add(&shard.cosines.values, &shard.weights);
            }
        }
        let (semantic_share, lexical_share) = if has_vector {
            (MEANING_GAIN * weights.semantic, weights.lexical)
        } else {
            (0.0, 1.0)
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
    #[inline]
    fn parts(&self, keyword: f32, cosine: f32) -> (f32, f32) {
        let by_words = self.lexical.of(keyword);
        let by_meaning = if cosine.is_nan() {
            by_words.min(4.0)
        } else {
            self.semantic.of(cosine)
        };
        (
            self.lexical_share * by_words,
            self.semantic_share * by_meaning,
        )
    }
}

/// One shard's signals, by slot.
pub(super) struct Scored<'a> {
    pub shard: &'a Shard,
    /// How many atoms each stands for: 0 if the filter leaves it out, and more than 1 in a sample.
    pub weights: Cow<'a, [f32]>,
    pub keywords: Matches,
    pub probe: Option<&'a Probe>,
    pub cosines: Cosines,
    pub blend: Blend,
    /// What being in the time that the query names adds. Empty if it names none.
    pub timeliness: Vec<f32>,
    /// The timeliness at which an atom is relevant whatever it says.
    pub timely_enough: Option<f32>,
}

impl Scored<'_> {
    /// Exact, whatever the scan gave.
    pub fn cosine(&self, slot: Slot) -> Option<f32> {
        match self.cosines.are_estimates {
            true => self.shard.vectors.cosine(slot, self.probe?),
            false => Some(self.cosines.values[slot as usize]).filter(|cosine| !cosine.is_nan()),
        }
    }

    fn sample(&self) -> (Vec<f32>, Vec<f32>) {
        let stride = (super::spread::total(&self.weights) as f32 / SAMPLED)
            .max(1.0)
            .floor();
        let slots = (0..self.weights.len())
            .into_par_iter()
            .step_by(stride as usize)
            .filter(|slot| self.weights[*slot] > 0.0);
        slots
            .filter_map(|slot| Some((self.cosine(slot as Slot)?, stride)))
            .unzip()
    }

    fn parts(&self, slot: Slot) -> (f32, f32, f32) {
        let (words, meaning) = self.blend.parts(
            self.keywords.scores[slot as usize],
            self.cosine(slot).unwrap_or(f32::NAN),
        );
        let date = self
            .timeliness
            .get(slot as usize)
            .map_or(0.0, |gain| timing::gain(*gain, words + meaning));
        (words, meaning, date)
    }

    /// The first-stage score.
    pub fn base(&self, slot: Slot) -> f32 {
        let (words, meaning, date) = self.parts(slot);
        words + meaning + date
    }

    /// Divides `amount` among the signals of the first-stage score.
    pub fn apportion(&self, slot: Slot, amount: f32) -> Breakdown {
        let (words, meaning, date) = self.parts(slot);
        let (words, meaning) = if self.cosine(slot).is_some() {
            (words, meaning)
        } else {
            (words + meaning, 0.0)
        };
        let mut breakdown = Breakdown::default();
        breakdown.add(Signal::Words, words.max(1e-6));
        breakdown.add(Signal::Meaning, meaning.max(0.0));
        breakdown.add(Signal::Date, date);
        breakdown.scale(amount / breakdown.total());
        breakdown
    }

    /// `base` for the slots from `start` on, from the cosines as the scan gave them.
    fn scan(&self, start: usize, bases: &mut [f32]) {
        let signals = self.keywords.scores[start..]
            .iter()
            .zip(&self.cosines.values[start..])
            .zip(&self.weights[start..]);
        for (base, ((keyword, cosine), weight)) in bases.iter_mut().zip(signals) {
            let (words, meaning) = self.blend.parts(*keyword, *cosine);
            *base = if *weight > 0.0 {
                words + meaning
            } else {
                f32::NEG_INFINITY
            };
        }
        for (base, gain) in bases
            .iter_mut()
            .zip(self.timeliness.get(start..).unwrap_or_default())
        {
            *base += timing::gain(*gain, *base);
        }
    }
}

/// Best first. Among equals the later slot wins, which is usually the newer atom.
fn by_base(a: &(f32, Place), b: &(f32, Place)) -> std::cmp::Ordering {
    b.0.total_cmp(&a.0).then(b.1.cmp(&a.1))
}

/// Leaves the best `most`, and returns the score that another must beat.
fn keep_best(kept: &mut Vec<(f32, Place)>, most: usize) -> f32 {
    if kept.len() <= most {
        return f32::NEG_INFINITY;
    }
    let bar = kept.select_nth_unstable_by(most - 1, by_base).1.0;
    kept.truncate(most);
    bar
}

/// The `most` allowed atoms with the highest first-stage scores, best first.
pub(super) fn best_places(scored: &[Scored], most: usize) -> Vec<Place> {
    let has_estimates = scored.iter().any(|shard| shard.cosines.are_estimates);
    let wanted = if has_estimates {
        RESCORED.max(most)
    } else {
        most
    };
    let (mut kept, mut bar, mut block) = (
        Vec::with_capacity(2 * wanted + BLOCK),
        f32::NEG_INFINITY,
        [0.0; BLOCK],
    );
    for (index, shard) in scored.iter().enumerate().rev() {
        for start in (0..shard.weights.len()).step_by(BLOCK).rev() {
            let bases = &mut block[..BLOCK.min(shard.weights.len() - start)];
            shard.scan(start, bases);
            if bases.iter().fold(false, |any, base| any | (*base > bar)) {
                let places = bases
                    .iter()
                    .zip(start as Slot..)
                    .filter(|(base, _)| **base > bar);
                kept.extend(places.map(|(base, slot)| (*base, (index, slot))));
            }
            if kept.len() >= 2 * wanted {
                bar = keep_best(&mut kept, wanted);
            }
        }
    }
    keep_best(&mut kept, wanted);
    if has_estimates {
        kept.par_iter_mut()
            .for_each(|(base, (index, slot))| *base = scored[*index].base(*slot));
        keep_best(&mut kept, most);
    }
    kept.sort_unstable_by(by_base);
    kept.into_iter().map(|(_, place)| place).collect()
}
