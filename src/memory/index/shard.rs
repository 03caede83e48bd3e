//! One namespace in memory. A changed atom takes a new slot and leaves its old one empty.

use std::hash::BuildHasher;
use std::sync::Arc;

use chrono::Datelike;
use foldhash::HashMap;
use uuid::Uuid;

use super::Entry;
use super::footprint::{BLOCK, of_list, of_map};
use super::postings::{Postings, TermId};
use super::quantized::Quantized;
use super::stored::Sampling;
use super::tally::Tally;
use crate::memory::atom::{Kind, Status};
use crate::text::particulars::Particulars;
use crate::text::size::prefix;
use crate::text::{dates, terms};

pub type Slot = u32;

/// A date further into a text than this is not what the text is about.
const DATED_BYTES: usize = 1000;

/// What the second stage asks of an atom's text.
#[derive(Debug, Clone, Copy)]
pub struct Glance {
    /// It ends in a question, so the answer is more likely in what follows it.
    pub asks: bool,
    /// Its subject stands as a label before a colon, such as a speaker or a project.
    pub labelled: bool,
    /// Of what follows the label, if there is one.
    pub particulars: Particulars,
    pub words: u32,
    pub subject: Option<TermId>,
}

/// What most filters ask of an atom, kept apart from its entry so that a scan reads little.
#[derive(Debug, Clone, Copy)]
pub struct Outline {
    /// None in an empty slot.
    pub status: Option<Status>,
    pub kind: Kind,
    pub tag_bits: u32,
    /// Times are shown to the millisecond, and a bound copied from an atom must include it.
    pub created_millisecond: i64,
}

impl Outline {
    pub fn of(entry: &Entry) -> Self {
        Self {
            status: Some(entry.status),
            kind: entry.kind,
            tag_bits: Self::bits_of(&entry.tags),
            created_millisecond: entry.created_at.0.timestamp_millis(),
        }
    }

    /// One bit for each tag. An atom that lacks a tag's bit lacks the tag.
    pub fn bits_of(tags: &[String]) -> u32 {
        tags.iter().fold(0, |bits, tag| {
            bits | 1 << (foldhash::quality::FixedState::default().hash_one(tag) % 32)
        })
    }
}

/// Day numbers: when an atom was written, and the first time that its text names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dated {
    pub written: i32,
    pub mentioned: Option<(i32, i32)>,
}

#[derive(Default)]
pub struct Shard {
    pub namespace: Arc<str>,
    /// Set if this holds only part of its namespace.
    pub sampling: Option<Sampling>,
    /// It holds earlier states of atoms, which hide their present ones.
    pub is_past: bool,
    pub dates: Vec<Dated>,
    pub glances: Vec<Glance>,
    pub outlines: Vec<Outline>,
    /// Each slot's count of words, apart from its glance so that a scan reads little.
    pub lengths: Vec<f32>,
    /// 1 for each active atom, and 0 for any other slot.
    pub active: Vec<f32>,
    /// The slots of atoms that have an expiry.
    pub expiring: Vec<Slot>,
    pub postings: Postings,
    pub vectors: Quantized,
    pub tally: Tally,
    entries: Vec<Option<Arc<Entry>>>,
    slot_of: HashMap<Uuid, Slot>,
    /// Each thread's slots, in the order written.
    threads: HashMap<i64, Vec<Slot>>,
    text_bytes: usize,
}

impl Shard {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..Self::default()
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.iter().flatten()
    }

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
        let Some(sampling) = &self.sampling else {
            return (&thread[..place], &thread[place + 1..]);
        };
        let opens_run = |slot: &Slot| {
            self.entry(*slot)
                .is_some_and(|it| sampling.after_gap.contains(&it.id))
        };
        let start = thread[..=place].iter().rposition(opens_run).unwrap_or(0);
        let later = &thread[place + 1..];
        (
            &thread[start..place],
            &later[..later.iter().position(opens_run).unwrap_or(later.len())],
        )
    }

    pub fn insert(&mut self, mut entry: Entry, vector: Option<&[f32]>) {
        // One copy of the name serves every entry.
        if entry.namespace == self.namespace {
            entry.namespace = Arc::clone(&self.namespace);
        }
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
        let labelled = subject.as_ref().is_some_and(|it| it.labelled);
        let said = entry.content.split_once(": ").filter(|_| labelled);
        let glance = Glance {
            asks: crate::text::ends_in_question(&entry.content),
            particulars: said
                .map(|(_, said)| Particulars::given_in(prefix(said, DATED_BYTES)))
                .unwrap_or_default(),
            subject: subject.and_then(|it| self.postings.term_of_token(&it.token)),
            labelled,
            words,
        };
        self.glances.push(glance);
        self.outlines.push(Outline::of(&entry));
        self.lengths.push(words as f32);
        self.active.push(f32::from(entry.status == Status::Active));
        self.expiring.extend(entry.expires_at.map(|_| slot));
        let written = entry.created_at.0.date_naive();
        let mentioned = dates::period_in(
            &entry.content[..entry.content.floor_char_boundary(DATED_BYTES)],
            written,
        );
        self.dates.push(Dated {
            written: written.num_days_from_ce(),
            mentioned: mentioned
                .map(|it| (it.first.num_days_from_ce(), it.last.num_days_from_ce())),
        });
        self.vectors.push(vector);
        self.tally.add(&entry, &glance);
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
        self.entries[slot as usize]
            .take()
            .inspect(|entry| self.tally.remove(entry, &self.glances[slot as usize]));
        (
            self.active[slot as usize],
            self.outlines[slot as usize].status,
        ) = (0.0, None);
    }

    /// An estimate, for the memory budget.
    pub fn bytes(&self) -> usize {
        let by_slot = of_list(&self.dates)
            + of_list(&self.glances)
            + of_list(&self.outlines)
            + of_list(&self.lengths)
            + of_list(&self.active)
            + of_list(&self.entries)
            + of_map(&self.slot_of)
            + of_map(&self.threads);
        by_slot
            + self.slots() * (size_of::<Entry>() + 4 * BLOCK)
            + self.text_bytes
            + self.postings.bytes()
            + self.vectors.bytes()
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
