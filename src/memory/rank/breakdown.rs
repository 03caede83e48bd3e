//! The parts of a score, which add up to it.

use strum::VariantArray;

#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum Signal {
    Words,
    Meaning,
    Date,
    /// The atoms written around it.
    Context,
    Subject,
    /// How much a turn of a conversation says. Small talk loses by it.
    Substance,
    Reranker,
    /// Its places in the lists by words and by meaning.
    Rank,
    Importance,
    Confidence,
    Recency,
    Use,
    Feedback,
    /// It was lifted above a statement that it outdates.
    Newer,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Breakdown([f32; Signal::VARIANTS.len()]);

impl Breakdown {
    pub fn total(&self) -> f32 {
        self.0.iter().sum()
    }

    pub fn parts(&self) -> impl Iterator<Item = (Signal, f32)> + use<> {
        Signal::VARIANTS.iter().copied().zip(self.0)
    }

    pub(super) fn add(&mut self, signal: Signal, amount: f32) {
        self.0[signal as usize] += amount;
    }

    pub(super) fn scale(&mut self, factor: f32) {
        self.0.iter_mut().for_each(|part| *part *= factor);
    }
}
