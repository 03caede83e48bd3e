//! The mean and deviation of a signal, which turn it into standard scores.

/// Standard scores mean little among five atoms, so every namespace is padded with this many
/// imagined atoms that have nothing to do with the query.
const STRANGERS: f64 = 20.0;

pub(super) struct Spread {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Spread {
    pub fn among_strangers(mean: f32, deviation: f32) -> Self {
        let (mean, deviation) = (f64::from(mean), f64::from(deviation));
        Self {
            count: STRANGERS,
            sum: STRANGERS * mean,
            squares: STRANGERS * (mean * mean + deviation * deviation),
        }
    }

    pub fn add(&mut self, values: &[f32], weights: &[f32]) {
        let [count, sum, squares] = sums(values, weights, |value, weight| {
            let (value, weight) = if value.is_nan() {
                (0.0, 0.0)
            } else {
                (value, weight)
            };
            [weight, weight * value, weight * value * value]
        });
        (self.count, self.sum, self.squares) =
            (self.count + count, self.sum + sum, self.squares + squares);
    }

    pub fn standardiser(&self, least_deviation: f32) -> Standardiser {
        let mean = self.sum / self.count;
        let deviation = (self.squares / self.count - mean * mean).max(0.0).sqrt() as f32;
        Standardiser {
            mean: mean as f32,
            scale: deviation.max(least_deviation).max(1e-6).recip(),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Standardiser {
    mean: f32,
    scale: f32,
}

impl Standardiser {
    #[inline]
    pub fn of(&self, value: f32) -> f32 {
        (value - self.mean) * self.scale
    }
}

pub(super) fn total(weights: &[f32]) -> f64 {
    sums(weights, weights, |_, weight| [weight])[0]
}

pub(super) fn weighted_sum(values: &[f32], weights: &[f32]) -> f64 {
    sums(values, weights, |value, weight| [weight * value])[0]
}

/// Adds in several lanes, so that the compiler can use SIMD, and in short runs, so that 32 bits are enough.
#[inline]
fn sums<const N: usize>(
    values: &[f32],
    weights: &[f32],
    terms: impl Fn(f32, f32) -> [f32; N],
) -> [f64; N] {
    const LANES: usize = 8;
    const RUN: usize = 2048;
    let mut totals = [0.0; N];
    for (values, weights) in values.chunks(RUN).zip(weights.chunks(RUN)) {
        let mut lanes = [[0.0; LANES]; N];
        let mut add = |lane: usize, value: f32, weight: f32| {
            lanes
                .iter_mut()
                .zip(terms(value, weight))
                .for_each(|(sum, term)| sum[lane] += term);
        };
        let ((values, last_values), (weights, last_weights)) =
            (values.as_chunks::<LANES>(), weights.as_chunks::<LANES>());
        for (values, weights) in values.iter().zip(weights) {
            (0..LANES).for_each(|lane| add(lane, values[lane], weights[lane]));
        }
        last_values
            .iter()
            .zip(last_weights)
            .for_each(|(value, weight)| add(0, *value, *weight));
        totals
            .iter_mut()
            .zip(lanes)
            .for_each(|(total, lanes)| *total += f64::from(lanes.iter().sum::<f32>()));
    }
    totals
}
