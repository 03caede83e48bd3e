//! The write transaction, and the few statements that every write is made of.
//!
//! A write locks its namespaces' revision rows first, in name order. From then on it sees every
//! earlier write to them and no other can interleave, so duplicates and rivals cannot race.

mod draft;
mod insert;

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use sqlx::types::Json;
use sqlx::{PgExecutor, Postgres, Transaction};
use tokio::sync::SemaphorePermit;
use uuid::Uuid;

use super::atom::{Atom, with_atom_columns};
use super::fields::Namespace;
use super::vectors::Embedding;
use super::{Error, Memory, Result};
use crate::auth::Grants;
use crate::db;
use crate::telemetry::metrics::Timer;
pub(super) use draft::{Draft, Identity, Past, wording_hash};

const TURN_TIMEOUT: Duration = Duration::from_secs(20);

/// What the audit trail calls each change.
#[derive(Debug, Clone, Copy, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "kebab-case")]
pub(super) enum Operation {
    Create,
    Deduplicate,
    Update,
    Archive,
    Restore,
    Supersede,
    Delete,
    HardDelete,
    Link,
    Unlink,
    Merge,
    Feedback,
    Reembed,
    ReembedFailures,
    ConsolidationScan,
    ArchiveExpired,
}

pub(super) struct Write<'a> {
    memory: &'a Memory,
    pub transaction: Transaction<'static, Postgres>,
    events: Vec<(Operation, Option<Uuid>, Value)>,
    left_unembedded: bool,
    _turn: SemaphorePermit<'a>,
    _timer: Timer,
}

/// What changes beside an atom's own fields when it is saved.
#[derive(Default)]
pub(super) struct Saving<'a> {
    pub embedding: Option<&'a Embedding>,
    /// The text was asserted again, so it now counts as the newer among its rivals.
    pub restated: bool,
}

pub(super) async fn lock_namespaces(
    executor: impl PgExecutor<'_>,
    names: &[&str],
) -> sqlx::Result<()> {
    let mut names = names.to_vec();
    names.sort_unstable();
    names.dedup();
    let lock = sqlx::query("SELECT foundation_revision(name) FROM unnest($1::text[]) AS name");
    lock.bind(names).execute(executor).await.map(drop)
}

/// The atoms that exist among `ids`, in that order.
pub(super) async fn fetch(executor: impl PgExecutor<'_>, ids: &[Uuid]) -> sqlx::Result<Vec<Atom>> {
    sqlx::query_as(with_atom_columns!(
        "SELECT",
        "FROM unnest($1::uuid[]) WITH ORDINALITY AS wanted (id, place) JOIN atoms USING (id) ORDER BY place"
    ))
    .bind(ids)
    .fetch_all(executor)
    .await
}

fn require_all(ids: &[Uuid], atoms: Vec<Atom>) -> Result<Vec<Atom>> {
    match ids
        .iter()
        .find(|id| atoms.iter().all(|atom| atom.id != **id))
    {
        Some(missing) => Err(Error::NotFound(*missing)),
        None => Ok(atoms),
    }
}

impl Memory {
    pub async fn get(&self, grants: &Grants, id: Uuid) -> Result<Atom> {
        let ids = [id];
        let found = db::outlasting_restart(|| fetch(&self.pool, &ids)).await?;
        let atom = found.into_iter().next().ok_or(Error::NotFound(id))?;
        grants.check_read(&atom.namespace)?;
        Ok(atom)
    }

    /// The namespaces that a query covers. None stands for all there are.
    pub(super) async fn scope(
        &self,
        grants: &Grants,
        namespace: Option<&Namespace>,
    ) -> Result<Option<Vec<String>>> {
        if let Some(namespace) = namespace {
            grants.check_read(namespace)?;
            return Ok(Some(vec![namespace.to_string()]));
        }
        if grants.namespaces.is_all() {
            return Ok(None);
        }
        let all: Vec<String> = sqlx::query_scalar("SELECT namespace FROM namespace_revisions")
            .fetch_all(&self.pool)
            .await?;
        Ok(Some(
            all.into_iter()
                .filter(|name| grants.namespaces.covers(name))
                .collect(),
        ))
    }

    pub(super) async fn write(&self, grants: &Grants, namespaces: &[&str]) -> Result<Write<'_>> {
        grants.check_may_write()?;
        namespaces
            .iter()
            .try_for_each(|namespace| grants.check_write(namespace))?;
        let turn = tokio::time::timeout(TURN_TIMEOUT, self.writers.acquire()).await;
        let busy = || Error::Unavailable("Too many writes are waiting; retry shortly".to_owned());
        let turn = turn.ok().and_then(|it| it.ok()).ok_or_else(busy)?;
        let timer = Timer::start(metrics::histogram!(
            "foundation_db_transaction_duration_seconds"
        ));
        let mut transaction = db::begin(&self.pool).await?;
        lock_namespaces(&mut *transaction, namespaces).await?;
        Ok(Write {
            memory: self,
            transaction,
            events: Vec::new(),
            left_unembedded: false,
            _turn: turn,
            _timer: timer,
        })
    }

    /// A write that holds the namespaces of `ids` and `others`, with those atoms as they now are.
    pub(super) async fn write_atoms(
        &self,
        grants: &Grants,
        ids: &[Uuid],
        others: &[&str],
    ) -> Result<(Write<'_>, Vec<Atom>)> {
        grants.check_may_write()?;
        loop {
            let seen = require_all(
                ids,
                db::outlasting_restart(|| fetch(&self.pool, ids)).await?,
            )?;
            let names = seen.iter().map(|atom| atom.namespace.as_str());
            let names: Vec<&str> = names.chain(others.iter().copied()).collect();
            let mut write = self.write(grants, &names).await?;
            let atoms = require_all(ids, fetch(&mut *write.transaction, ids).await?)?;
            // One that moved while we waited is under a lock that we do not hold.
            if atoms
                .iter()
                .all(|atom| names.contains(&atom.namespace.as_str()))
            {
                return Ok((write, atoms));
            }
        }
    }

    pub(super) async fn write_atom(
        &self,
        grants: &Grants,
        id: Uuid,
        others: &[&str],
    ) -> Result<(Write<'_>, Atom)> {
        let (write, mut atoms) = self.write_atoms(grants, &[id], others).await?;
        Ok((write, atoms.pop().ok_or(Error::NotFound(id))?))
    }
}

impl Write<'_> {
    /// Notes an audit event, which commits with the write. Details never hold a memory's text.
    pub fn record(
        &mut self,
        operation: Operation,
        atom: impl Into<Option<Uuid>>,
        details: impl Serialize,
    ) {
        if self.memory.config.database.audit {
            self.events.push((operation, atom.into(), json!(details)));
        }
    }

    pub async fn commit(mut self) -> Result<()> {
        if !self.events.is_empty() {
            let (operations, atoms, details): (Vec<_>, Vec<_>, Vec<_>) =
                self.events.into_iter().collect();
            sqlx::query(
                "INSERT INTO atom_events (operation, atom_id, details)
                 SELECT * FROM unnest($1::text[], $2::uuid[], $3::jsonb[])",
            )
            .bind(operations)
            .bind(atoms)
            .bind(details)
            .execute(&mut *self.transaction)
            .await?;
        }
        self.transaction.commit().await?;
        if self.left_unembedded {
            self.memory.backfill.ring();
        }
        Ok(())
    }

    /// Stores the atom's editable fields as its next version.
    pub async fn save(&mut self, atom: &Atom, saving: Saving<'_>) -> Result<Atom> {
        let model = self
            .memory
            .vectors
            .model()
            .filter(|_| saving.embedding.is_some());
        let saved: Atom = sqlx::query_as(with_atom_columns!(
            "UPDATE atoms SET namespace = $2, content = $3, normalized_content = $4, content_hash = $5,
                 summary = $6, kind = $7, status = $8, importance = $9, confidence = $10, tags = $11,
                 metadata = $12, source = $13, expires_at = $14, version = version + 1,
                 stated_at = CASE WHEN $15 THEN clock_timestamp() ELSE stated_at END,
                 embedding = coalesce($16, embedding),
                 embedding_dimensions = coalesce(vector_dims($16), embedding_dimensions),
                 embedding_provider = coalesce($17, embedding_provider),
                 embedding_model = coalesce($18, embedding_model)
             WHERE id = $1 RETURNING",
            ""
        ))
        .bind(atom.id)
        .bind(&atom.namespace)
        .bind(&atom.content)
        .bind(&atom.normalized_content)
        .bind(&atom.content_hash)
        .bind(&atom.summary)
        .bind(atom.kind)
        .bind(atom.status)
        .bind(atom.importance)
        .bind(atom.confidence)
        .bind(&atom.tags)
        .bind(Json(&atom.metadata))
        .bind(Json(&atom.source))
        .bind(atom.expires_at)
        .bind(saving.restated)
        .bind(saving.embedding)
        .bind(model.map(|model| &model.provider))
        .bind(model.map(|model| &model.name))
        .fetch_one(&mut *self.transaction)
        .await?;
        self.left_unembedded |= saved.embedding_model.is_none();
        Ok(saved)
    }
}
