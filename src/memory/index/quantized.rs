//! Unit vectors at one byte a dimension, scanned with the widest SIMD that the processor has.

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::Slot;
use super::footprint::of_list;
use super::sketches::Sketches;

/// The most that keeps a dot product of 16,000 dimensions within 32 bits.
const PROBE_RANGE: f32 = 1023.0;
/// Past this many bytes an exact scan takes milliseconds, so a search starts from estimates.
const MOST_SCANNED_BYTES: usize = 48 << 20;
const CENTRE_SAMPLE: usize = 4096;

/// By slot, and NaN where there is no vector to compare.
pub struct Cosines {
    pub values: Vec<f32>,
    pub are_estimates: bool,
}

/// A query's vector. It is finer than stored ones, which costs nothing in a 16-bit multiply.
pub struct Probe {
    values: Vec<i16>,
    scale: f32,
}

/// The values in units of the largest over `range`, and what makes a unit vector of them again.
fn quantize(vector: &[f32], range: f32) -> (Vec<i16>, f32) {
    // Adding this rounds a small number into the low bits, which every processor's SIMD can do.
    const ROUNDER: f32 = 12_582_912.0;
    let largest = vector
        .iter()
        .fold(0, |most, it| most.max(it.abs().to_bits()));
    let factor = range / f32::from_bits(largest).max(1e-30);
    let steps = Vec::from_iter(
        vector
            .iter()
            .map(|value| (value * factor + ROUNDER).to_bits() as i16),
    );
    let squares: i64 = steps
        .iter()
        .map(|step| i64::from(i32::from(*step).pow(2)))
        .sum();
    (steps, (squares as f32).sqrt().recip())
}

impl Probe {
    pub fn new(vector: &[f32]) -> Self {
        let (values, scale) = quantize(vector, PROBE_RANGE);
        Self { values, scale }
    }

    #[inline(always)]
    fn cosine(&self, row: &[i8], scale: f32) -> f32 {
        let mut dot = 0i32;
        for (stored, wanted) in row.iter().zip(&self.values) {
            dot = dot.wrapping_add(i32::from(*stored) * i32::from(*wanted));
        }
        dot as f32 * scale * self.scale
    }
}

#[derive(Default)]
pub struct Quantized {
    dimensions: usize,
    values: Vec<i8>,
    /// NaN where an atom has no vector.
    scales: Vec<f32>,
    sketches: Option<Box<Sketches>>,
}

impl Quantized {
    pub fn push(&mut self, vector: Option<&[f32]>) {
        if self.dimensions == 0 {
            self.dimensions = vector.map_or(0, <[f32]>::len);
        }
        let vector = vector.filter(|it| it.len() == self.dimensions);
        if self.sketches.is_none() && self.values.len() > MOST_SCANNED_BYTES {
            self.sketch();
        }
        self.sketches
            .iter_mut()
            .for_each(|sketches| sketches.push(vector));
        let Some(vector) = vector else {
            return self.scales.push(f32::NAN);
        };
        let (steps, scale) = quantize(vector, 127.0);
        self.values.resize(self.scales.len() * self.dimensions, 0);
        self.values.extend(steps.iter().map(|step| *step as i8));
        self.scales.push(scale);
    }

    pub(in crate::memory) fn sketch(&mut self) {
        let unit = |slot: usize| {
            self.row(slot as Slot)
                .map(|(row, scale)| Vec::from_iter(row.iter().map(|it| f32::from(*it) * scale)))
        };
        let sample = Vec::from_iter(
            (0..self.scales.len())
                .step_by(self.scales.len().div_ceil(CENTRE_SAMPLE))
                .filter_map(unit),
        );
        let mean = |dimension| {
            sample.iter().map(|it| it[dimension]).sum::<f32>() / sample.len().max(1) as f32
        };
        let mut sketches = Sketches::around((0..self.dimensions).map(mean).collect());
        (0..self.scales.len()).for_each(|slot| sketches.push(unit(slot).as_deref()));
        self.sketches = Some(Box::new(sketches));
    }

    pub fn scan(&self, probe: Option<&Probe>) -> Cosines {
        let probe = probe.filter(|it| it.values.len() == self.dimensions);
        let values = match (probe, &self.sketches) {
            (None, _) => vec![f32::NAN; self.scales.len()],
            (Some(probe), None) => self.cosines(probe),
            (Some(probe), Some(sketches)) => sketches.estimates(&Vec::from_iter(
                probe.values.iter().map(|it| f32::from(*it) * probe.scale),
            )),
        };
        Cosines {
            values,
            are_estimates: probe.is_some() && self.sketches.is_some(),
        }
    }

    pub fn cosine(&self, slot: Slot, probe: &Probe) -> Option<f32> {
        self.row(slot).map(|(row, scale)| probe.cosine(row, scale))
    }

    /// The cosine with each slot, or NaN where there is no vector to compare.
    pub fn cosines(&self, probe: &Probe) -> Vec<f32> {
        let mut cosines = vec![f32::NAN; self.scales.len()];
        if probe.values.len() == self.dimensions && self.dimensions > 0 {
            in_parts(&mut cosines, self.dimensions, |first, cosines| {
                let (rows, scales) = (
                    self.values
                        .get(first * self.dimensions..)
                        .unwrap_or_default(),
                    &self.scales[first..],
                );
                Arch::new().dispatch(Scan {
                    rows,
                    scales,
                    probe,
                    cosines,
                });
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
        of_list(&self.values)
            + of_list(&self.scales)
            + self.sketches.as_ref().map_or(0, |it| it.bytes())
    }
}

/// Fills `results` through `scan`, which is told the first slot of its part. A long scan is bound by
/// how fast one core can read memory, so its parts run on all of them.
pub(super) fn in_parts(
    results: &mut [f32],
    row_bytes: usize,
    scan: impl Fn(usize, &mut [f32]) + Sync,
) {
    const PART_BYTES: usize = 1 << 20;
    let rows = PART_BYTES / row_bytes;
    if results.len() <= 8 * rows {
        return scan(0, results);
    }
    results
        .par_chunks_mut(rows)
        .enumerate()
        .for_each(|(part, results)| scan(part * rows, results));
}

struct Scan<'a> {
    rows: &'a [i8],
    scales: &'a [f32],
    probe: &'a Probe,
    cosines: &'a mut [f32],
}

impl WithSimd for Scan<'_> {
    type Output = ();

    // Inlined into each processor's variant, where the compiler vectorises the plain loop.
    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let rows = self.rows.chunks_exact(self.probe.values.len());
        for ((row, scale), cosine) in rows.zip(self.scales).zip(self.cosines) {
            *cosine = self.probe.cosine(row, *scale);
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
