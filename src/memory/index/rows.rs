//! Reads atoms from PostgreSQL into a shard.

use std::sync::Arc;

use futures_util::TryStreamExt;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{PgPool, Postgres, Row};

use super::{Entry, Shard};
use crate::memory::vectors::Embedding;
use crate::providers::embedding::Model;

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
/// and the namespace is `$4`.
macro_rules! select_entries {
    ($from:literal) => {
        concat!(
            "SELECT id, content, summary, tags, kind, status, importance, confidence, access_count,
                 last_accessed_at, expires_at, created_at, updated_at,
                 coalesce(stated_at, created_at) AS stated_at, coalesce(sequence, 0) AS sequence, ",
            $crate::memory::index::rows::thread_key!(),
            " AS thread,
                 CASE WHEN embedding_provider = $1 AND embedding_model = $2
                     AND embedding_dimensions = coalesce($3, embedding_dimensions) THEN embedding END AS embedding,
                 (SELECT coalesce(avg(signal), 0)::float4 FROM atom_feedback
                  WHERE atom_id = atoms.id AND created_at > now() - interval '365 days') AS feedback,
                 (SELECT json_agg(link ORDER BY weight DESC, atom) FROM (
                      SELECT to_atom_id AS atom, relation_type AS relation, weight
                      FROM atom_relations WHERE from_atom_id = atoms.id
                      UNION ALL
                      SELECT from_atom_id, relation_type, weight FROM atom_relations WHERE to_atom_id = atoms.id
                  ) AS link WHERE ",
            $crate::memory::index::rows::is_strong!(),
            ") AS links FROM ",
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
        namespace: &str,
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
        let namespace = Arc::clone(&shard.namespace);
        let mut rows = query.fetch(&self.pool);
        while let Some(row) = rows.try_next().await? {
            let vector: Option<Embedding> = row.try_get("embedding")?;
            shard.insert(
                Entry::from_row(&namespace, &row)?,
                vector.as_ref().map(Embedding::as_slice),
            );
        }
        Ok(())
    }
}
