//! What the index keeps of one atom.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use serde::Deserialize;
use sqlx::Row;
use sqlx::postgres::PgRow;
use sqlx::types::Json;
use uuid::Uuid;

use crate::memory::atom::{Brief, Kind, Status};
use crate::time::Time;

#[derive(Debug, Deserialize)]
pub struct Link {
    pub atom: Uuid,
    pub relation: String,
    pub weight: f32,
}

#[derive(Debug)]
pub struct Entry {
    pub id: Uuid,
    pub namespace: Arc<str>,
    pub content: Box<str>,
    pub summary: Option<Box<str>>,
    pub tags: Box<[String]>,
    pub kind: Kind,
    pub status: Status,
    pub importance: f64,
    pub confidence: f64,
    /// The mean signal of the last year.
    pub feedback: f32,
    pub created_at: Time,
    pub updated_at: Time,
    /// When the text was last asserted.
    pub stated_at: Time,
    pub expires_at: Option<Time>,
    pub sequence: i64,
    /// Shared by atoms from one source, or by the pieces of one text.
    pub thread: Option<i64>,
    /// Strong relations in either direction, heaviest first.
    pub links: Box<[Link]>,
    // This process's own recalls show at once. Other processes' show when the atom is next loaded.
    access_count: AtomicI64,
    accessed_second: AtomicI64,
}

impl Entry {
    pub(super) fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let links: Option<Json<Box<[Link]>>> = row.try_get("links")?;
        let accessed: Option<Time> = row.try_get("last_accessed_at")?;
        Ok(Self {
            id: row.try_get("id")?,
            namespace: row.try_get::<&str, _>("namespace")?.into(),
            content: row.try_get::<&str, _>("content")?.into(),
            summary: row.try_get::<Option<&str>, _>("summary")?.map(Box::from),
            tags: row.try_get::<Vec<String>, _>("tags")?.into(),
            kind: row.try_get("kind")?,
            status: row.try_get("status")?,
            importance: row.try_get("importance")?,
            confidence: row.try_get("confidence")?,
            feedback: row.try_get("feedback")?,
            created_at: row.try_get("created_at")?,
            updated_at: row.try_get("updated_at")?,
            stated_at: row.try_get("stated_at")?,
            expires_at: row.try_get("expires_at")?,
            sequence: row.try_get("sequence")?,
            thread: row.try_get("thread")?,
            links: links.map(|json| json.0).unwrap_or_default(),
            access_count: AtomicI64::new(row.try_get("access_count")?),
            accessed_second: AtomicI64::new(accessed.map_or(0, |at| at.0.timestamp())),
        })
    }

    /// A plain active atom, written `sequence` seconds after a fixed moment.
    pub fn sample(sequence: i64, content: &str) -> Self {
        let at = Time(
            chrono::DateTime::UNIX_EPOCH + chrono::TimeDelta::seconds(1_700_000_000 + sequence),
        );
        Self {
            id: Uuid::from_u128(sequence as u128),
            namespace: "test".into(),
            content: content.into(),
            summary: None,
            tags: Box::default(),
            kind: Kind::Fact,
            status: Status::Active,
            importance: 0.5,
            confidence: 1.0,
            feedback: 0.0,
            created_at: at,
            updated_at: at,
            stated_at: at,
            expires_at: None,
            sequence,
            thread: None,
            links: Box::default(),
            access_count: AtomicI64::new(0),
            accessed_second: AtomicI64::new(0),
        }
    }

    pub fn note_access(&self, now: Time) {
        self.access_count.fetch_add(1, Ordering::Relaxed);
        self.accessed_second
            .store(now.0.timestamp(), Ordering::Relaxed);
    }

    /// From 0 to 1: grows slowly with use, and fades over a year without.
    pub fn access_signal(&self, now: Time) -> f32 {
        let count = self.access_count.load(Ordering::Relaxed).max(0) as f32;
        let idle_days = (now.0.timestamp() - self.accessed_second.load(Ordering::Relaxed)).max(0)
            as f32
            / 86_400.0;
        (count.ln_1p() / 101f32.ln()).min(1.0) * (-idle_days / 365.0).exp()
    }

    /// Sorts atoms in the order in which they were written.
    pub fn written(&self) -> (Time, i64, Uuid) {
        (self.created_at, self.sequence, self.id)
    }

    /// Sorts atoms in the order in which they were last asserted.
    pub fn stated(&self) -> (Time, i64, Uuid) {
        (self.stated_at, self.sequence, self.id)
    }

    pub fn brief(&self) -> Brief {
        Brief {
            id: self.id,
            namespace: self.namespace.to_string(),
            kind: self.kind,
            status: self.status,
            content: self.content.to_string(),
            summary: self.summary.as_deref().map(str::to_owned),
            tags: self.tags.to_vec(),
        }
    }
}
