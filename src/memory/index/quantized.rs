//! Unit vectors at one byte a dimension, scanned with the widest SIMD that the processor has.

use pulp::{Arch, Simd, WithSimd};

use super::Slot;

/// The most that keeps a dot product of 16,000 dimensions within 32 bits.
const PROBE_RANGE: f32 = 1023.0;

/// A query's vector. It is finer than stored ones, which costs nothing in a 16-bit multiply.
pub struct Probe {
    values: Vec<i16>,
    scale: f32,
}

/// The values in units of the largest over `range`, and what makes a unit vector of them again.
fn quantize(vector: &[f32], range: f32) -> (impl Iterator<Item = f32>, f32) {
    let largest = vector
        .iter()
        .fold(f32::MIN_POSITIVE, |most, it| most.max(it.abs()));
    let steps = vector
        .iter()
        .map(move |value| (value / largest * range).round_ties_even());
    let length = steps.clone().map(|step| step * step).sum::<f32>().sqrt();
    (steps, length.recip())
}

impl Probe {
    pub fn new(vector: &[f32]) -> Self {
        let (steps, scale) = quantize(vector, PROBE_RANGE);
        Self {
            values: steps.map(|step| step as i16).collect(),
            scale,
        }
    }
}

#[derive(Default)]
pub struct Quantized {
    dimensions: usize,
    values: Vec<i8>,
    /// NaN where an atom has no vector.
    scales: Vec<f32>,
}

impl Quantized {
    pub fn push(&mut self, vector: Option<&[f32]>) {
        if self.dimensions == 0 {
            self.dimensions = vector.map_or(0, <[f32]>::len);
        }
        let Some(vector) = vector.filter(|it| it.len() == self.dimensions) else {
            return self.scales.push(f32::NAN);
        };
        let (steps, scale) = quantize(vector, 127.0);
        self.values.resize(self.scales.len() * self.dimensions, 0);
        self.values.extend(steps.map(|step| step as i8));
        self.scales.push(scale);
    }

    /// The cosine with each slot, or NaN where there is no vector to compare.
    pub fn cosines(&self, probe: &Probe) -> Vec<f32> {
        let mut cosines = vec![f32::NAN; self.scales.len()];
        if probe.values.len() == self.dimensions && self.dimensions > 0 {
            Arch::new().dispatch(Scan {
                stored: self,
                probe,
                cosines: &mut cosines,
            });
        }
        cosines
    }

    fn row(&self, slot: Slot) -> Option<(&[i8], f32)> {
        let scale = Some(self.scales[slot as usize]).filter(|scale| scale.is_finite())?;
        Some((
            &self.values[slot as usize * self.dimensions..][..self.dimensions],
            scale,
        ))
    }

    pub fn cosine_between(&self, slot: Slot, other: Slot) -> Option<f32> {
        let ((one, one_scale), (two, two_scale)) = (self.row(slot)?, self.row(other)?);
        let dot: i32 = one
            .iter()
            .zip(two)
            .map(|(a, b)| i32::from(*a) * i32::from(*b))
            .sum();
        Some(dot as f32 * one_scale * two_scale)
    }

    pub fn bytes(&self) -> usize {
        self.values.len() + self.scales.len() * size_of::<f32>()
    }
}

struct Scan<'a> {
    stored: &'a Quantized,
    probe: &'a Probe,
    cosines: &'a mut [f32],
}

impl WithSimd for Scan<'_> {
    type Output = ();

    // Inlined into each processor's variant, where the compiler vectorises the plain loop.
    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let rows = self.stored.values.chunks_exact(self.stored.dimensions);
        for ((row, scale), cosine) in rows.zip(&self.stored.scales).zip(self.cosines) {
            let mut dot = 0i32;
            for (stored, wanted) in row.iter().zip(&self.probe.values) {
                dot = dot.wrapping_add(i32::from(*stored) * i32::from(*wanted));
            }
            *cosine = dot as f32 * scale * self.probe.scale;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn cosines_are_within_a_hundredth_of_exact(pairs in prop::collection::vec((-1f32..1.0, -9f32..9.0), 8..500)) {
            let (query, stored): (Vec<f32>, Vec<f32>) = pairs.into_iter().unzip();
            let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
            let exact = dot(&query, &stored) / (dot(&query, &query) * dot(&stored, &stored)).sqrt();
            let mut vectors = Quantized::default();
            for vector in [None, Some(&stored[..]), Some(&stored[1..]), None] {
                vectors.push(vector);
            }
            let cosines = vectors.cosines(&Probe::new(&query));
            prop_assert!((cosines[1] - exact).abs() < 0.01);
            prop_assert!([0, 2, 3].iter().all(|&slot| cosines[slot].is_nan()));
        }
    }
}
