//! How many of a shard's active atoms have each kind and tag.

use foldhash::HashMap;

use super::Entry;
use crate::memory::atom::{Kind, Status};

#[derive(Default)]
pub struct Tally {
    kinds: [u32; Kind::ALL.len()],
    tags: HashMap<Box<str>, u32>,
}

impl Tally {
    pub(super) fn add(&mut self, entry: &Entry) {
        if entry.status == Status::Active {
            self.kinds[entry.kind as usize] += 1;
            for tag in &entry.tags {
                *self.tags.entry(tag.as_str().into()).or_default() += 1;
            }
        }
    }

    pub(super) fn remove(&mut self, entry: &Entry) {
        if entry.status == Status::Active {
            self.kinds[entry.kind as usize] -= 1;
            for tag in &entry.tags {
                match self.tags.get_mut(tag.as_str()) {
                    Some(count @ 2..) => *count -= 1,
                    _ => _ = self.tags.remove(tag.as_str()),
                }
            }
        }
    }

    pub fn kinds(&self) -> impl Iterator<Item = (Kind, usize)> {
        Kind::ALL
            .into_iter()
            .zip(self.kinds.map(|count| count as usize))
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, usize)> {
        self.tags
            .iter()
            .map(|(tag, count)| (&**tag, *count as usize))
    }
}
