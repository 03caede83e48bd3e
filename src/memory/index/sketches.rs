//! One bit for each dimension of a vector, from which cosines are estimated in an eighth of the reading.
//!
//! With `c` the centre of the vectors, `q·x = q·c + c·(x−c) + (q−c)·(x−c)`. The middle term is
//! stored, and the last is estimated from the signs of `x−c` where `q−c` is large.

use pulp::{Arch, Simd, WithSimd};

use super::quantized::in_parts;

const WORD: usize = u64::BITS as usize;
/// A query's dimensions below this share of their root mean square add more noise than signal.
const TELLING: f32 = 0.6;

pub struct Sketches {
    centre: Vec<f32>,
    signs: Vec<u64>,
    /// For each slot, `c·(x−c)` and what one agreeing sign is worth. NaN where there is no vector.
    terms: Vec<(f32, f32)>,
}

fn dot(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
}

fn bits(values: &[f32], is_set: impl Fn(f32) -> bool) -> impl Iterator<Item = u64> {
    values.chunks(WORD).map(move |chunk| {
        chunk
            .iter()
            .fold(0, |word, value| word << 1 | u64::from(is_set(*value)))
    })
}

impl Sketches {
    /// Any centre gives fair estimates, and one near the vectors' mean gives the best.
    pub fn around(centre: Vec<f32>) -> Self {
        Self {
            centre,
            signs: Vec::new(),
            terms: Vec::new(),
        }
    }

    fn centred(&self, vector: &[f32]) -> Vec<f32> {
        vector
            .iter()
            .zip(&self.centre)
            .map(|(value, centre)| value - centre)
            .collect()
    }

    pub fn push(&mut self, vector: Option<&[f32]>) {
        let rest = self.centred(vector.unwrap_or(&self.centre));
        self.signs.extend(bits(&rest, |value| value > 0.0));
        let worth = dot(&rest, &rest)
            / rest
                .iter()
                .map(|it| it.abs())
                .sum::<f32>()
                .max(f32::MIN_POSITIVE);
        self.terms
            .push((vector.map_or(f32::NAN, |_| dot(&self.centre, &rest)), worth));
    }

    pub fn estimates(&self, query: &[f32]) -> Vec<f32> {
        let rest = self.centred(query);
        let energy = dot(&rest, &rest);
        let least = TELLING * (energy / rest.len() as f32).sqrt();
        let telling = rest.iter().map(|it| it.abs()).filter(|it| *it > least);
        let scan = Scan {
            signs: bits(&rest, |value| value > 0.0).collect(),
            mask: bits(&rest, |value| value.abs() > least).collect(),
            counted: telling.clone().count() as i32,
            worth: energy / telling.sum::<f32>().max(f32::MIN_POSITIVE),
            shared: dot(query, &self.centre),
            stored: self,
        };
        let mut estimates = vec![0.0; self.terms.len()];
        in_parts(
            &mut estimates,
            size_of_val(&*scan.signs),
            |first, estimates| {
                Arch::new().dispatch(Part {
                    scan: &scan,
                    first,
                    estimates,
                })
            },
        );
        estimates
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.signs) + size_of_val(&*self.terms)
    }
}

struct Scan<'a> {
    stored: &'a Sketches,
    signs: Vec<u64>,
    mask: Vec<u64>,
    counted: i32,
    worth: f32,
    shared: f32,
}

struct Part<'a> {
    scan: &'a Scan<'a>,
    first: usize,
    estimates: &'a mut [f32],
}

impl Part<'_> {
    #[inline(always)]
    fn run(self, words: usize) {
        let Self {
            scan,
            first,
            estimates,
        } = self;
        let (signs, mask) = (&scan.signs[..words], &scan.mask[..words]);
        let rows = scan.stored.signs[first * words..]
            .chunks_exact(words)
            .zip(&scan.stored.terms[first..]);
        for (estimate, (row, (own, worth))) in estimates.iter_mut().zip(rows) {
            let mut differing = 0;
            for word in 0..words {
                differing += ((row[word] ^ signs[word]) & mask[word]).count_ones() as i32;
            }
            *estimate =
                scan.shared + own + worth * scan.worth * (scan.counted - 2 * differing) as f32;
        }
    }
}

impl WithSimd for Part<'_> {
    type Output = ();

    // Inlined into each processor's variant, which has the instruction that counts bits.
    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        // A constant length lets the compiler unroll the short rows of small models.
        match self.scan.signs.len() {
            6 => self.run(6),
            12 => self.run(12),
            words => self.run(words),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn unit(noise: &[f32], shared: f32) -> Vec<f32> {
        let raw = Vec::from_iter(noise.iter().map(|it| it + shared));
        raw.iter().map(|it| it / dot(&raw, &raw).sqrt()).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn estimates_are_near_the_cosine_however_much_all_vectors_share(
            noise in prop::collection::vec((-1f32..1.0, -1f32..1.0), 300..400), likeness in 0f32..1.0, shared in 0f32..2.0
        ) {
            let query = unit(&Vec::from_iter(noise.iter().map(|it| it.0)), shared);
            let stored = unit(&Vec::from_iter(noise.iter().map(|it| likeness * it.0 + (1.0 - likeness) * it.1)), shared);
            let centre = query.iter().sum::<f32>() / query.len() as f32;
            let mut sketches = Sketches::around(vec![centre; query.len()]);
            sketches.push(None);
            sketches.push(Some(&stored));
            let (estimates, left) = (sketches.estimates(&query), 1.0 - centre * centre * query.len() as f32);
            prop_assert!(estimates[0].is_nan());
            prop_assert!((estimates[1] - dot(&query, &stored)).abs() < 0.25 * left, "{estimates:?} {}", dot(&query, &stored));
        }
    }
}
