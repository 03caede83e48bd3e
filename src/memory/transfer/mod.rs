//! Moving memories in and out. Everything streams, so memory use does not grow with the data.

mod export;
mod formats;
mod import;
pub mod legacy;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::browse::Version;
use super::create::{Dedupe, NewAtom};
use super::feedback::Feedback;
use super::fields::{Content, Namespace};
use super::relations::Relation;
use super::store::Draft;
use crate::time::Time;
pub use export::Exported;
pub use formats::read;
pub use import::{Importer, Tally};

/// One thing to import. Atoms are named by their keys, which are their ids where they came from.
pub struct Item(Piece);

enum Piece {
    Atom(Box<Incoming>),
    Relation(Relation),
    /// A relation that is dropped if an end is missing.
    LooseRelation(Relation),
    Feedback(Feedback),
    Version(Version),
}

struct Incoming {
    draft: Draft,
    key: Option<Uuid>,
    /// The key becomes the atom's id, if that is free.
    keeps_id: bool,
}

impl Incoming {
    fn new(text: &str, namespace: &Namespace, written: Option<Time>) -> Result<Self, String> {
        let content = Content::new(text).map_err(|fault| format!("the text {fault}"))?;
        let mut draft = Draft::new(NewAtom {
            dedupe: Dedupe::Complete,
            ..NewAtom::new(content, namespace.clone())
        });
        draft.past.created_at = written;
        Ok(Self {
            draft,
            key: None,
            keeps_id: false,
        })
    }

    /// The id that it takes if that is free, and the one that it takes otherwise. Both are the same
    /// on every import, which is how an atom is recognised after an edit.
    fn ids(&self) -> [Uuid; 2] {
        let new = &self.draft.new;
        let own = self.key.filter(|_| self.keeps_id);
        let first = own.unwrap_or_else(|| derived_id(&[&new.namespace, &new.content]));
        [first, derived_id(&[&first.to_string(), &new.namespace])]
    }
}

impl From<Incoming> for Item {
    fn from(incoming: Incoming) -> Self {
        Self(Piece::Atom(Box::new(incoming)))
    }
}

/// An item or its fault, with the file and line that it came from.
pub struct Row {
    pub place: String,
    pub item: Result<Item, String>,
}

/// The columns of an exported atom that its usual view leaves out.
#[derive(Default, Serialize, Deserialize, sqlx::FromRow)]
struct Provenance {
    #[serde(skip_serializing_if = "Option::is_none")]
    stated_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    piece_of: Option<Uuid>,
}

/// An id that is always the same for the same parts.
fn derived_id(parts: &[&str]) -> Uuid {
    uuid::Builder::from_random_bytes(crate::crypto::sha256(parts.join("\0")).as_chunks().0[0])
        .into_uuid()
}
