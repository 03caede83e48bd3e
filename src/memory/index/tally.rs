//! How many of a shard's active atoms have each kind, tag and label.

use foldhash::HashMap;
use strum::VariantArray;

use super::postings::TermId;
use super::{Entry, Glance};
use crate::memory::atom::{Kind, Status};

/// Labels on this many atoms with a source name speakers, if there are two of them to talk.
const LEAST_TURNS: u32 = 10;

#[derive(Default)]
pub struct Tally {
    kinds: [u32; Kind::VARIANTS.len()],
    tags: HashMap<Box<str>, u32>,
    labels: HashMap<TermId, u32>,
}

impl Tally {
    pub(super) fn add(&mut self, entry: &Entry, glance: &Glance) {
        if entry.status == Status::Active {
            self.kinds[entry.kind as usize] += 1;
            if let Some(label) = glance
                .subject
                .filter(|_| glance.labelled && entry.thread.is_some())
            {
                *self.labels.entry(label).or_default() += 1;
            }
            for tag in &entry.tags {
                *self.tags.entry(tag.as_str().into()).or_default() += 1;
            }
        }
    }

    pub(super) fn remove(&mut self, entry: &Entry, glance: &Glance) {
        if entry.status == Status::Active {
            self.kinds[entry.kind as usize] -= 1;
            if let Some(label) = glance
                .subject
                .filter(|_| glance.labelled && entry.thread.is_some())
            {
                *self.labels.entry(label).or_default() -= 1;
            }
            for tag in &entry.tags {
                match self.tags.get_mut(tag.as_str()) {
                    Some(count @ 2..) => *count -= 1,
                    _ => _ = self.tags.remove(tag.as_str()),
                }
            }
        }
    }

    pub fn has_speakers(&self) -> bool {
        self.labels
            .values()
            .filter(|turns| **turns >= LEAST_TURNS)
            .nth(1)
            .is_some()
    }

    pub fn is_speaker(&self, term: TermId) -> bool {
        self.labels
            .get(&term)
            .is_some_and(|turns| *turns >= LEAST_TURNS)
            && self.has_speakers()
    }

    pub fn kinds(&self) -> impl Iterator<Item = (Kind, usize)> {
        Kind::VARIANTS
            .iter()
            .copied()
            .zip(self.kinds.map(|count| count as usize))
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, usize)> {
        self.tags
            .iter()
            .map(|(tag, count)| (&**tag, *count as usize))
    }
}
