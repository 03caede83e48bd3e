//! The form that edits a memory. It changes only the fields that a person touched.

use hyper::StatusCode;
use serde::Deserialize;

use super::page::{Problem, field};
use crate::change::faults::choice;
use crate::count::Count;
use crate::crypto;
use crate::memory::atom::Atom;
use crate::memory::edit::Patch;
use crate::memory::fields::{Content, Summary, Tags, Unit};

#[derive(Deserialize)]
pub struct Edit {
    /// A hash of each field as the page first showed it.
    pub shown: String,
    pub content: String,
    pub summary: String,
    pub kind: String,
    pub tags: String,
    pub importance: String,
}

/// Browsers send each line break as CRLF, whatever it was.
pub fn with_plain_breaks(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn hash(text: &str) -> String {
    crypto::sha256_hex(with_plain_breaks(text))[..16].to_owned()
}

impl Edit {
    pub fn of(atom: &Atom) -> Self {
        let mut edit = Self {
            shown: String::new(),
            content: atom.content.clone(),
            summary: atom.summary.clone().unwrap_or_default(),
            kind: atom.kind.to_string(),
            tags: atom.tags.join(" "),
            importance: atom.importance.to_string(),
        };
        edit.shown = edit.fields().map(|it| hash(it)).join(" ");
        edit
    }

    fn fields(&self) -> [&String; 5] {
        [
            &self.content,
            &self.summary,
            &self.kind,
            &self.tags,
            &self.importance,
        ]
    }

    /// Those that differ from what `shown` stands for.
    fn changed_from(&self, shown: &str) -> [Option<String>; 5] {
        let mut shown = shown.split(' ');
        self.fields()
            .map(|text| (shown.next() != Some(&hash(text))).then(|| with_plain_breaks(text)))
    }

    /// What was typed, over the atom as it is now. Sending that is a decision to overwrite.
    pub fn over(&self, atom: &Atom) -> Self {
        let ([content, summary, kind, tags, importance], now) =
            (self.changed_from(&self.shown), Self::of(atom));
        Self {
            shown: now.shown,
            content: content.unwrap_or(now.content),
            summary: summary.unwrap_or(now.summary),
            kind: kind.unwrap_or(now.kind),
            tags: tags.unwrap_or(now.tags),
            importance: importance.unwrap_or(now.importance),
        }
    }

    pub fn patch(&self, atom: &Atom) -> Result<Patch, Problem> {
        let (typed, meanwhile) = (
            self.changed_from(&self.shown),
            Self::of(atom).changed_from(&self.shown),
        );
        if typed
            .iter()
            .zip(&meanwhile)
            .any(|(ours, theirs)| ours.is_some() && theirs.is_some() && ours != theirs)
        {
            let said = "What you edited was also changed by someone else. The memory is shown above as it is now; save again to overwrite it.";
            return Err(Problem::new(StatusCode::CONFLICT, said));
        }
        let [content, summary, kind, tags, importance] = typed;
        let number = |text: String| {
            text.trim()
                .parse::<f64>()
                .map_err(|_| "must be a number".to_owned())
                .and_then(Unit::new)
        };
        // A comma parts tags too, except in one that has it already.
        let parted = |word: &str| {
            Vec::from_iter(
                word.split(|it| it == ',' && !atom.tags.iter().any(|tag| tag == word))
                    .map(str::to_owned),
            )
        };
        let tags = tags.map(|list| {
            Tags::new(Vec::from_iter(
                list.split_whitespace()
                    .map(|it| it.trim_end_matches(','))
                    .flat_map(parted),
            ))
        });
        Ok(Patch {
            expected_version: Count::new(atom.version as usize).ok(),
            content: field("The text", content.map(Content::new).transpose())?,
            summary: field("The summary", summary.map(Summary::new).transpose())?,
            kind: field("The kind:", kind.as_deref().map(choice).transpose())?,
            tags: field("The list of tags", tags.transpose())?,
            importance: field("Importance", importance.map(number).transpose())?,
            ..Patch::default()
        })
    }
}
