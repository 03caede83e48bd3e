//! One namespace in memory. A changed atom takes a new slot and leaves its old one empty.

use std::sync::Arc;

use foldhash::HashMap;
use uuid::Uuid;

use super::Entry;
use super::postings::{Postings, TermId};
use super::quantized::Quantized;
use crate::memory::atom::Status;
use crate::text::terms;

pub type Slot = u32;

/// What a scan reads of every atom, kept together so that it stays in cache.
#[derive(Debug, Clone, Copy)]
pub struct Glance {
    /// None in an empty slot.
    pub status: Option<Status>,
    pub expires: bool,
    /// It ends in a question, so the answer is more likely in what follows it.
    pub asks: bool,
    /// Its subject stands as a label before a colon, such as a speaker or a project.
    pub labelled: bool,
    pub words: u32,
    pub subject: Option<TermId>,
}

#[derive(Default)]
pub struct Shard {
    pub glances: Vec<Glance>,
    pub postings: Postings,
    pub vectors: Quantized,
    entries: Vec<Option<Arc<Entry>>>,
    slot_of: HashMap<Uuid, Slot>,
    /// Each thread's slots, in the order written.
    threads: HashMap<i64, Vec<Slot>>,
    text_bytes: usize,
}

impl Shard {
    pub fn slots(&self) -> usize {
        self.entries.len()
    }

    pub fn atoms(&self) -> usize {
        self.slot_of.len()
    }

    pub fn entry(&self, slot: Slot) -> Option<&Arc<Entry>> {
        self.entries[slot as usize].as_ref()
    }

    pub fn slot_of(&self, id: Uuid) -> Option<Slot> {
        self.slot_of.get(&id).copied()
    }

    /// The slots written before and after `entry` in its thread, oldest first.
    pub fn around(&self, entry: &Entry) -> (&[Slot], &[Slot]) {
        let Some(thread) = entry.thread.and_then(|thread| self.threads.get(&thread)) else {
            return (&[], &[]);
        };
        let place = place_in(thread, &self.entries, entry);
        (
            &thread[..place],
            thread.get(place + 1..).unwrap_or_default(),
        )
    }

    pub fn insert(&mut self, entry: Entry, vector: Option<&[f32]>) {
        self.remove(entry.id);
        let slot = self.entries.len() as Slot;
        let others = entry
            .summary
            .as_deref()
            .into_iter()
            .chain(entry.tags.iter().map(String::as_str));
        let texts = others.chain([&*entry.content]);
        self.text_bytes += texts.clone().map(str::len).sum::<usize>();
        let words = texts.map(|text| self.postings.add(slot, text)).sum();
        let subject = terms::subject(&entry.content);
        self.glances.push(Glance {
            status: Some(entry.status),
            expires: entry.expires_at.is_some(),
            asks: crate::text::ends_in_question(&entry.content),
            labelled: subject.as_ref().is_some_and(|it| it.labelled),
            subject: subject.and_then(|it| self.postings.term(&it.stem)),
            words,
        });
        self.vectors.push(vector);
        self.slot_of.insert(entry.id, slot);
        if let Some(thread) = entry
            .thread
            .map(|thread| self.threads.entry(thread).or_default())
        {
            thread.insert(place_in(thread, &self.entries, &entry), slot);
        }
        self.entries.push(Some(Arc::new(entry)));
    }

    pub fn remove(&mut self, id: Uuid) {
        let Some(slot) = self.slot_of.remove(&id) else {
            return;
        };
        if let Some(entry) = &self.entries[slot as usize]
            && let Some(thread) = entry
                .thread
                .and_then(|thread| self.threads.get_mut(&thread))
        {
            thread.remove(place_in(thread, &self.entries, entry));
        }
        self.entries[slot as usize] = None;
        self.glances[slot as usize].status = None;
    }

    /// An estimate, for the memory budget.
    pub fn bytes(&self) -> usize {
        let per_slot = size_of::<Entry>() + size_of::<Glance>() + 96;
        self.slots() * per_slot + self.text_bytes + self.postings.bytes() + self.vectors.bytes()
    }
}

fn place_in(thread: &[Slot], entries: &[Option<Arc<Entry>>], entry: &Entry) -> usize {
    let is_earlier = |slot: &Slot| {
        entries[*slot as usize]
            .as_ref()
            .is_some_and(|it| it.written() < entry.written())
    };
    thread.partition_point(is_earlier)
}
