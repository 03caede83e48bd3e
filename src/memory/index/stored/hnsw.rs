//! HNSW indexes, one for each large namespace, built in the background when first needed.
//!
//! Each covers one namespace's vectors of one model, so no other namespace's writes pay for it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashSet;
use foundation_actors::chore::{Bell, Chore};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::crypto;
use crate::memory::index::rows::Rows;
use crate::providers::embedding::Model;
use crate::sync::lock;

/// Up to here an exact scan is quick enough.
const FEWEST_INDEXED: i64 = 5000;

/// The type that pgvector can index at this size, if there is one.
pub fn indexed_type(dimensions: usize) -> Option<String> {
    match dimensions {
        ..=2000 => Some(format!("vector({dimensions})")),
        2001..=4000 => Some(format!("halfvec({dimensions})")),
        _ => None,
    }
}

fn namespace_prefix(namespace: &str) -> String {
    format!("atoms_hnsw_{}_", &crypto::sha256_hex(namespace)[..24])
}

fn index_name(namespace: &str, model: &Model, dimensions: usize) -> String {
    let signature = crypto::sha256_hex(format!("{}\0{}\0{dimensions}", model.provider, model.name));
    format!("{}{}", namespace_prefix(namespace), &signature[..12])
}

/// Whether the index is ready. If so, tunes the transaction to search it.
pub async fn prepare_scan(
    connection: &mut PgConnection,
    namespace: &str,
    model: &Model,
    dimensions: usize,
) -> sqlx::Result<bool> {
    let ready = sqlx::query(
        "SELECT set_config('hnsw.ef_search', '200', true), set_config('enable_sort', 'off', true),
             (SELECT set_config('hnsw.iterative_scan', 'relaxed_order', true) FROM pg_extension
              WHERE extname = 'vector' AND string_to_array(extversion, '.')::int[] >= '{0,8}')
         FROM pg_index WHERE indexrelid = to_regclass($1) AND indisvalid",
    );
    Ok(ready
        .bind(index_name(namespace, model, dimensions))
        .fetch_optional(connection)
        .await?
        .is_some())
}

#[derive(Clone)]
pub struct Builder {
    rows: Rows,
    wanted: Arc<Mutex<HashSet<(String, usize)>>>,
    pub bell: Bell,
}

impl Builder {
    pub fn new(rows: Rows) -> Self {
        Self {
            rows,
            wanted: Arc::default(),
            bell: Bell::default(),
        }
    }

    pub fn want(&self, namespace: &str, atoms: i64, dimensions: usize) {
        let mut wanted = lock(&self.wanted);
        if atoms >= FEWEST_INDEXED && wanted.insert((namespace.to_owned(), dimensions)) {
            self.bell.ring();
        }
    }

    async fn build(&self, namespace: &str, dimensions: usize) -> sqlx::Result<()> {
        let Some((model, kind)) = self.rows.model.as_ref().zip(indexed_type(dimensions)) else {
            return Ok(());
        };
        // Detached, so that its lock and settings end with it.
        let mut connection = self.rows.pool.acquire().await?.detach();
        let name = index_name(namespace, model, dimensions);
        let lock = sqlx::query_scalar("SELECT pg_try_advisory_lock(hashtext('foundation-hnsw'))");
        if lock.fetch_one(&mut connection).await? {
            // An interrupted build leaves an invalid index, and a change of model a useless one.
            let statements: Vec<String> = sqlx::query_scalar(
                "SELECT statement FROM (
                     SELECT 1, format('DROP INDEX CONCURRENTLY %s', indexrelid::regclass)
                     FROM pg_index JOIN pg_class ON oid = indexrelid
                     WHERE indrelid = 'atoms'::regclass AND starts_with(relname, $1) AND (relname <> $2 OR NOT indisvalid)
                     UNION ALL SELECT 2, 'SET maintenance_work_mem = ''512MB'''
                     -- A parallel build needs that much shared memory, which containers seldom have.
                     UNION ALL SELECT 3, 'SET max_parallel_maintenance_workers = 0'
                     UNION ALL SELECT 4, format(
                         'CREATE INDEX CONCURRENTLY IF NOT EXISTS %I ON atoms USING hnsw ((embedding::%s) %s_cosine_ops)
                          WHERE namespace = %L AND embedding_provider = %L AND embedding_model = %L AND embedding_dimensions = %s',
                         $2, $3, split_part($3, '(', 1), $4, $5, $6, $7
                     )
                 ) AS steps (step, statement) ORDER BY step",
            )
            .bind(namespace_prefix(namespace))
            .bind(name)
            .bind(kind)
            .bind(namespace)
            .bind(&model.provider)
            .bind(&model.name)
            .bind(dimensions as i64)
            .fetch_all(&mut connection)
            .await?;
            for statement in statements {
                sqlx::raw_sql(AssertSqlSafe(statement))
                    .execute(&mut connection)
                    .await?;
            }
        }
        connection.close().await
    }
}

impl Chore for Builder {
    /// Looks at every wanted index each time, since a restore can take one away.
    async fn run(&self) -> Duration {
        let wanted = lock(&self.wanted).clone();
        for (namespace, dimensions) in wanted {
            if let Err(error) = self.build(&namespace, dimensions).await {
                tracing::warn!(%error, "a vector index could not be built, so searches scan exactly");
            }
        }
        Duration::from_secs(600)
    }
}
