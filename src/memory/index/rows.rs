//! Reads atoms from PostgreSQL into a shard.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{Encode, PgPool, Postgres, Row, Type};

use super::{Entry, Shard};
use crate::memory::Result;
use crate::memory::vectors::Embedding;
use crate::providers::embedding::Model;

const BATCH: usize = 256;
const INLINE_ROWS: usize = 16;

/// What atoms of one thread share. An imported atom's former id is no part of where it came from.
macro_rules! thread_key {
    () => {
        "hashtextextended(coalesce(nullif(source - 'portable_import_original_id', '{}')::text, piece_of::text), 0)"
    };
}
pub(super) use thread_key;

/// Relations at least this heavy bring their other end into a context.
macro_rules! is_strong {
    () => {
        "weight >= 0.65"
    };
}
pub(super) use is_strong;

/// The query for entries from `$from`, which is named `atoms`. Its own parameters start at `$5`,
/// and the namespace, or the list of them, is `$4`.
macro_rules! select_entries {
    ($from:literal) => {
        concat!(
            "SELECT id, namespace, content, summary, tags, kind, status, importance, confidence, access_count,
                 last_accessed_at, expires_at, created_at, updated_at,
                 coalesce(stated_at, created_at) AS stated_at, coalesce(sequence, 0) AS sequence, ",
            $crate::memory::index::rows::thread_key!(),
            " AS thread,
                 CASE WHEN embedding_provider = $1 AND embedding_model = $2
                     AND embedding_dimensions = coalesce($3, embedding_dimensions) THEN embedding END AS embedding,
                 -- The planner answers EXISTS from a hash when many atoms are read.
                 CASE WHEN EXISTS (SELECT FROM atom_feedback WHERE atom_id = atoms.id) THEN
                 (SELECT coalesce(avg(signal), 0)::float4 FROM atom_feedback
                  WHERE atom_id = atoms.id AND created_at > now() - interval '365 days') ELSE 0 END AS feedback,
                 CASE WHEN EXISTS (SELECT FROM atom_relations WHERE from_atom_id = atoms.id)
                     OR EXISTS (SELECT FROM atom_relations WHERE to_atom_id = atoms.id) THEN
                 (SELECT json_agg(link ORDER BY weight DESC, atom) FROM (
                      SELECT to_atom_id AS atom, relation_type AS relation, weight
                      FROM atom_relations WHERE from_atom_id = atoms.id
                      UNION ALL
                      SELECT from_atom_id, relation_type, weight FROM atom_relations WHERE to_atom_id = atoms.id
                  ) AS link WHERE ",
            $crate::memory::index::rows::is_strong!(),
            ") END AS links FROM ",
            $from
        )
    };
}
pub(super) use select_entries;

#[derive(Clone)]
pub struct Rows {
    pub pool: PgPool,
    /// Only this model's vectors are read.
    pub model: Option<Model>,
}

impl Rows {
    /// A `select_entries!` query with its first four parameters.
    pub fn query(
        &self,
        sql: &'static str,
        namespace: impl for<'q> Encode<'q, Postgres> + Type<Postgres>,
    ) -> Query<'static, Postgres, PgArguments> {
        let model = self.model.as_ref();
        sqlx::query(sql)
            .bind(model.map(|model| &model.provider))
            .bind(model.map(|model| &model.name))
            .bind(model.and_then(|model| model.dimensions))
            .bind(namespace)
    }

    pub async fn load(
        &self,
        query: Query<'static, Postgres, PgArguments>,
        shard: &mut Shard,
    ) -> sqlx::Result<()> {
        let mut rows = query.fetch(&self.pool);
        while let Some(row) = rows.try_next().await? {
            let (entry, vector) = read(&row)?;
            shard.insert(entry, vector.as_ref().map(Embedding::as_slice));
        }
        Ok(())
    }

    /// New shards, by namespace. Each batch is indexed on another thread while the next is read.
    pub async fn build(
        &self,
        query: Query<'static, Postgres, PgArguments>,
    ) -> Result<HashMap<Arc<str>, Shard>> {
        let mut batches = query
            .fetch(&self.pool)
            .map(|row| read(&row?))
            .try_chunks(BATCH)
            .map_err(|error| error.1);
        let (mut shards, mut next) = (
            HashMap::<Arc<str>, Shard>::default(),
            batches.try_next().await?,
        );
        while let Some(batch) = next {
            let is_small = batch.len() <= INLINE_ROWS;
            let index = move || {
                for (entry, vector) in batch {
                    let shard = shards
                        .entry(Arc::clone(&entry.namespace))
                        .or_insert_with_key(|name| Shard::new(name));
                    shard.insert(entry, vector.as_ref().map(Embedding::as_slice));
                }
                shards
            };
            if is_small {
                (shards, next) = (index(), batches.try_next().await?);
                continue;
            }
            let indexing = tokio::task::spawn_blocking(index);
            next = batches.try_next().await?;
            shards = indexing.await?;
        }
        Ok(shards)
    }
}

fn read(row: &PgRow) -> sqlx::Result<(Entry, Option<Embedding>)> {
    Ok((Entry::from_row(row)?, row.try_get("embedding")?))
}
