//! The inverted index of one namespace.

use std::sync::Arc;

use foldhash::HashMap;

use super::Slot;
use super::footprint::{BLOCK, of_list, of_map};
use crate::text::terms::{self, Role};

pub type TermId = u32;

#[derive(Debug, Clone, Copy)]
#[repr(C, packed(2))]
pub struct Posting {
    pub slot: Slot,
    pub count: u16,
}

/// A word as it was written, kept to look for near misses.
struct Spelling {
    letters: u32,
    word: Arc<str>,
    term: TermId,
}

#[derive(Default)]
pub struct Postings {
    lists: Vec<Vec<Posting>>,
    by_stem: HashMap<Box<str>, TermId>,
    /// Saves stemming a word each time that it occurs.
    by_token: HashMap<Arc<str>, TermId>,
    spellings: Vec<Spelling>,
    /// Of the words and their lists.
    bytes: usize,
}

/// One bit for each letter present. An edit changes at most two, which rules out most words cheaply.
fn letters(word: &str) -> u32 {
    word.chars()
        .fold(0, |bits, letter| bits | 1 << (letter as u32 % 32))
}

impl Postings {
    /// Indexes `text` under `slot`, which no earlier call's exceeds. Returns its count of words.
    pub fn add(&mut self, slot: Slot, text: &str) -> u32 {
        let mut words = 0;
        terms::tokenize(text, |token, role| {
            words += u32::from(role == Role::Word);
            let term = self.intern(token);
            let list = &mut self.lists[term as usize];
            match list.last_mut().filter(|last| { last.slot } == slot) {
                Some(last) => last.count = last.count.saturating_add(1),
                None => {
                    self.bytes -= of_list(list);
                    list.push(Posting { slot, count: 1 });
                    self.bytes += of_list(list);
                }
            }
        });
        words
    }

    fn intern(&mut self, token: &str) -> TermId {
        if let Some(term) = self.term_of_token(token) {
            return term;
        }
        let term = *self
            .by_stem
            .entry(terms::stem(token).into())
            .or_insert_with(|| {
                self.lists.push(Vec::new());
                self.bytes += 3 * BLOCK + token.len();
                self.lists.len() as TermId - 1
            });
        let word: Arc<str> = token.into();
        if terms::can_be_misspelled(token) {
            self.spellings.push(Spelling {
                letters: letters(token),
                word: Arc::clone(&word),
                term,
            });
        }
        self.by_token.insert(word, term);
        self.bytes += 2 * BLOCK + token.len();
        term
    }

    pub fn term(&self, stem: &str) -> Option<TermId> {
        self.by_stem.get(stem).copied()
    }

    pub fn term_of_token(&self, token: &str) -> Option<TermId> {
        self.by_token.get(token).copied()
    }

    pub fn list(&self, term: TermId) -> &[Posting] {
        &self.lists[term as usize]
    }

    /// The terms of words that `token` may be a slip for, or the start of.
    pub fn near(&self, token: &str) -> Vec<TermId> {
        let wanted = letters(token);
        let plausible =
            |it: &&Spelling| (it.letters ^ wanted).count_ones() <= 4 || wanted & !it.letters == 0;
        let near = self
            .spellings
            .iter()
            .filter(plausible)
            .filter(|it| terms::is_near(token, &it.word));
        let mut terms: Vec<TermId> = near.map(|it| it.term).collect();
        terms.sort_unstable();
        terms.dedup();
        terms
    }

    pub fn bytes(&self) -> usize {
        self.bytes
            + of_list(&self.lists)
            + of_list(&self.spellings)
            + of_map(&self.by_stem)
            + of_map(&self.by_token)
    }
}
