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
        for (&value, &weight) in values
            .iter()
            .zip(weights)
            .filter(|(value, _)| value.is_finite())
        {
            let (value, weight) = (f64::from(value), f64::from(weight));
            self.count += weight;
            self.sum += weight * value;
            self.squares += weight * value * value;
        }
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

pub(super) struct Standardiser {
    mean: f32,
    scale: f32,
}

impl Standardiser {
    pub fn of(&self, value: f32) -> f32 {
        (value - self.mean) * self.scale
    }
}
