//! Memory's tokeniser and ranker, for texts that are not memories.

use super::index::{Entry, Shard};
use super::rank::{self, Filter, Ranking, Weights};
use crate::time::Time;

#[derive(Default)]
pub struct TextIndex(Shard);

impl TextIndex {
    /// Adds the next text. Texts of one `document` lend each other context, as turns of a conversation do.
    pub fn push(&mut self, text: &str, document: Option<usize>, vector: Option<&[f32]>) {
        let mut entry = Entry::sample(self.0.slots() as i64, text);
        entry.thread = document.map(|number| number as i64);
        self.0.insert(entry, vector);
    }

    /// The places and scores of the texts that are relevant to `query`, best first.
    pub fn best(&self, query: &str, vector: Option<&[f32]>, limit: usize) -> Vec<(usize, f32)> {
        let weights = Weights {
            semantic: 0.5,
            lexical: 0.5,
            relevance_floor: 0.3,
            access: 0.0,
            feedback: 0.0,
            recency_days: 1.0,
        };
        let ranking = Ranking {
            query,
            vector,
            filter: &Filter::default(),
            weights,
            limit,
            now: Time::now(),
            gains: None,
        };
        rank::rank(&[&self.0], &ranking)
            .iter()
            .map(|hit| (hit.entry.sequence as usize, hit.score))
            .collect()
    }
}
