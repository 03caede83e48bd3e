//! An atom: one stored memory.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};
use strum::VariantArray;
use uuid::Uuid;

use crate::time::Time;

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    sqlx::Type,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Fact,
    Preference,
    Person,
    Event,
    Task,
    Note,
    Procedure,
    Concept,
    Observation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Status {
    Active,
    Resolved,
    Superseded,
    Deprecated,
    Archived,
    Deleted,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A query with the columns of an [`Atom`] between its two parts.
macro_rules! with_atom_columns {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " atoms.id, atoms.namespace, atoms.content, atoms.normalized_content, atoms.content_hash,
            atoms.summary, atoms.kind, atoms.status, atoms.importance, atoms.confidence, atoms.tags,
            atoms.metadata, atoms.source, atoms.embedding_provider, atoms.embedding_model,
            atoms.embedding_dimensions, atoms.version, atoms.access_count, atoms.last_accessed_at,
            atoms.expires_at, atoms.created_at, atoms.updated_at, atoms.sequence ",
            $after
        )
    };
}
pub(super) use with_atom_columns;

#[derive(Debug, Clone, Serialize, sqlx::FromRow)]
pub struct Atom {
    pub id: Uuid,
    pub namespace: String,
    pub content: String,
    pub normalized_content: String,
    pub content_hash: String,
    pub summary: Option<String>,
    pub kind: Kind,
    pub status: Status,
    pub importance: f64,
    pub confidence: f64,
    pub tags: Vec<String>,
    #[sqlx(json)]
    pub metadata: Map<String, Value>,
    #[sqlx(json)]
    pub source: Map<String, Value>,
    pub embedding_provider: Option<String>,
    pub embedding_model: Option<String>,
    pub embedding_dimensions: Option<i32>,
    pub version: i32,
    #[serde(serialize_with = "as_text")]
    pub access_count: i64,
    pub last_accessed_at: Option<Time>,
    pub expires_at: Option<Time>,
    pub created_at: Time,
    pub updated_at: Time,
    /// None for an atom from before schema 7, whose text was stored normalised.
    #[serde(skip)]
    pub sequence: Option<i64>,
}

/// 64-bit numbers travel as strings, since JSON readers round large ones.
pub fn as_text<S: Serializer>(number: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(number)
}

#[derive(Debug, Clone, Serialize)]
pub struct Brief {
    pub id: Uuid,
    pub namespace: String,
    pub kind: Kind,
    pub status: Status,
    pub content: String,
    pub summary: Option<String>,
    pub tags: Vec<String>,
}

/// An atom as a caller asked to see it.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum View {
    Brief(Brief),
    Detailed(Box<Atom>),
}

impl View {
    pub fn id(&self) -> Uuid {
        match self {
            Self::Brief(atom) => atom.id,
            Self::Detailed(atom) => atom.id,
        }
    }
}

impl Atom {
    pub fn view(self, detailed: bool) -> View {
        if detailed {
            View::Detailed(Box::new(self))
        } else {
            View::Brief(self.brief())
        }
    }

    pub fn brief(self) -> Brief {
        Brief {
            id: self.id,
            namespace: self.namespace,
            kind: self.kind,
            status: self.status,
            content: self.content,
            summary: self.summary,
            tags: self.tags,
        }
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Time::now())
    }

    pub fn is_current(&self) -> bool {
        self.status == Status::Active && !self.has_expired()
    }

    /// Makes it one that recall returns.
    pub(super) fn revive(&mut self) {
        self.status = Status::Active;
        if self.has_expired() {
            self.expires_at = None;
        }
    }

    pub(super) fn add_tags(&mut self, tags: &[String]) {
        self.tags.extend_from_slice(tags);
        self.tags.sort();
        self.tags.dedup();
    }
}
