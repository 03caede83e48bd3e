//! An atom on its way in, and what makes its text the same as a stored one.

use std::sync::OnceLock;

use uuid::Uuid;

use crate::crypto;
use crate::memory::atom::{Atom, Status};
use crate::memory::create::NewAtom;
use crate::memory::remember::slot;
use crate::memory::vectors::Embedding;
use crate::text::normalize::{layout, normalize, wording};
use crate::time::Time;

pub(in crate::memory) struct Draft {
    pub id: Uuid,
    pub new: NewAtom,
    pub identity: Identity,
    pub embedding: Option<Embedding>,
    pub piece_of: Option<Uuid>,
    pub past: Past,
    derived: OnceLock<Derived>,
}

pub(in crate::memory) struct Derived {
    pub wording_hash: Vec<u8>,
    pub slots: Vec<String>,
}

/// What an imported atom brings from its life elsewhere. The gaps are filled as for a new one.
#[derive(Debug, Default, Clone, serde::Serialize)]
pub(in crate::memory) struct Past {
    pub status: Option<Status>,
    pub version: Option<i32>,
    pub access_count: Option<i64>,
    pub last_accessed_at: Option<Time>,
    pub created_at: Option<Time>,
    pub updated_at: Option<Time>,
    pub stated_at: Option<Time>,
}

impl Draft {
    pub fn new(new: NewAtom) -> Self {
        Self {
            id: Uuid::new_v4(),
            identity: Identity::of(&new.content),
            new,
            embedding: None,
            piece_of: None,
            past: Past::default(),
            derived: OnceLock::new(),
        }
    }

    /// Worked out once, so the text and the tags must be final by then.
    pub fn derived(&self) -> &Derived {
        self.derived.get_or_init(|| Derived {
            wording_hash: wording_hash(&self.new.content),
            slots: slot::all_of(&self.new.content, &self.new.tags),
        })
    }
}

pub(in crate::memory) struct Identity {
    pub normalized: String,
    layout: String,
    /// The usual hash, then the one taken when a text that is indented differently holds that.
    pub hashes: [String; 2],
}

impl Identity {
    pub fn of(text: &str) -> Self {
        let (normalized, layout) = (normalize(text), layout(text));
        // No text holds a NUL, so the second hash is never another text's first.
        let hashes = [
            crypto::sha256_hex(&normalized),
            crypto::sha256_hex(format!("{normalized}\0{layout}")),
        ];
        Self {
            normalized,
            layout,
            hashes,
        }
    }

    pub fn is_text_of(&self, atom: &Atom) -> bool {
        // Older atoms lost their indentation, so only code has reason to differ from them.
        let is_prose = !self
            .normalized
            .contains([':', '{', '(', '=', ';', '<', '`', '-', '*']);
        normalize(&atom.content) == self.normalized
            && (layout(&atom.content) == self.layout || (atom.sequence.is_none() && is_prose))
    }

    /// A hash for this text that none of `neighbours` holds.
    pub fn free_hash(&self, neighbours: &[Atom]) -> String {
        let is_free = |hash: &&String| neighbours.iter().all(|atom| atom.content_hash != **hash);
        // Both are taken only if plain SQL changed a text and left its hash.
        let free = self.hashes.iter().find(is_free).cloned();
        free.unwrap_or_else(|| crypto::sha256_hex(Uuid::new_v4()))
    }
}

pub(in crate::memory) fn wording_hash(text: &str) -> Vec<u8> {
    crypto::sha256(wording(text))[..16].to_vec()
}
