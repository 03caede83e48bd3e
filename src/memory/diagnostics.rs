//! The state of the database, the models and maintenance. It never holds a memory's text.

use serde::Serialize;
use serde_json::{Value, json};

use super::atom::as_text;
use super::{Memory, Result};
use crate::auth::Grants;
use crate::db::migrate;
use crate::time::Time;

#[derive(Serialize, sqlx::FromRow)]
struct DatabaseState {
    database: String,
    server_time: Time,
    #[serde(serialize_with = "as_text")]
    atom_count: i64,
    #[serde(serialize_with = "as_text")]
    embedded_count: i64,
    #[serde(serialize_with = "as_text")]
    pool_connections: i64,
    schema_version: i32,
    latest_schema_version: i32,
    #[sqlx(skip)]
    pool: PoolState,
}

#[derive(Default, Serialize)]
struct PoolState {
    total: u32,
    idle: usize,
    /// The pool does not count its waiters, so this is null while every connection is busy.
    waiting: Option<u32>,
    configured_max: u32,
}

#[derive(Serialize, sqlx::FromRow)]
struct IndexUse {
    index_name: String,
    #[serde(serialize_with = "as_text")]
    idx_scan: i64,
    #[serde(serialize_with = "as_text")]
    idx_tup_read: i64,
    #[serde(serialize_with = "as_text")]
    idx_tup_fetch: i64,
}

/// How much of something is used. A limit of 0 is none.
#[derive(Clone, Copy)]
pub struct Used {
    pub amount: u64,
    pub limit: u64,
}

/// What can be told without reading any atom.
pub struct Vitals {
    pub smart_model: Option<String>,
    pub calls_today: Used,
    pub tokens_today: Used,
    pub index_bytes: Used,
    /// The embedding model, or why there is none.
    pub embedder: std::result::Result<String, Option<String>>,
}

impl Memory {
    pub async fn vitals(&self, grants: &Grants) -> Result<Vitals> {
        grants.check_unrestricted()?;
        let ((calls, tokens), settings) = (
            self.smart.spent_today(&self.pool).await?,
            &self.config.smart_model,
        );
        let model = self
            .vectors
            .model()
            .map(ToString::to_string)
            .unwrap_or_default();
        Ok(Vitals {
            smart_model: self.smart.is_enabled().then(|| settings.model.clone()),
            calls_today: Used {
                amount: calls as u64,
                limit: settings.daily_call_budget.into(),
            },
            tokens_today: Used {
                amount: tokens as u64,
                limit: settings.daily_input_token_budget.into(),
            },
            index_bytes: Used {
                amount: self.index.usage().1 as u64,
                limit: (self.config.index.memory_mb as u64) << 20,
            },
            embedder: self.vectors.obstacle().map_or(Ok(model), Err),
        })
    }

    pub async fn health(&self, grants: &Grants) -> Result<Value> {
        let jobs = self.maintenance_status(grants, 0).await?;
        Ok(json!({
            "ok": true,
            "database": self.database_state().await?,
            "embedding": self.embedding_state(),
            "smartModel": self.smart_model_state(grants).await?,
            "maintenance": {"enabled": self.config.maintenance.enabled, "running": jobs.running, "queued": jobs.queued},
        }))
    }

    pub async fn diagnostics(&self, grants: &Grants) -> Result<Value> {
        grants.check_unrestricted()?;
        let indexes: Vec<IndexUse> = sqlx::query_as(
            "SELECT indexrelname::text AS index_name, idx_scan, idx_tup_read, idx_tup_fetch FROM pg_stat_user_indexes
             WHERE starts_with(relname, 'atom') AND pg_table_is_visible(relid) ORDER BY idx_scan DESC, indexrelname",
        )
        .fetch_all(&self.pool)
        .await?;
        let (namespaces, bytes) = self.index.usage();
        Ok(json!({
            "database": self.database_state().await?,
            "indexes": indexes,
            "embedding": self.embedding_state(),
            "smartModel": self.smart_model_state(grants).await?,
            "maintenance": self.maintenance_status(grants, 10).await?,
            "residentIndex": {"namespaces": namespaces, "bytes": bytes, "budget_bytes": self.config.index.memory_mb << 20},
        }))
    }

    pub fn set_gauges(&self) {
        let (namespaces, bytes) = self.index.usage();
        metrics::gauge!("foundation_index_namespaces").set(namespaces as f64);
        metrics::gauge!("foundation_index_bytes").set(bytes as f64);
        metrics::gauge!("foundation_index_budget_bytes")
            .set((self.config.index.memory_mb << 20) as f64);
    }

    pub async fn smart_model_state(&self, grants: &Grants) -> Result<Value> {
        grants.check_unrestricted()?;
        Ok(self.smart.state(&self.pool).await?)
    }

    async fn database_state(&self) -> Result<DatabaseState> {
        let (total, idle, configured_max) = (
            self.pool.size(),
            self.pool.num_idle(),
            self.config.database.pool_size,
        );
        let state = sqlx::query_as(
            "SELECT current_database()::text AS database, now() AS server_time,
                 count(*) AS atom_count, count(embedding_model) AS embedded_count,
                 (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()) AS pool_connections,
                 (SELECT max(version) FROM foundation_schema) AS schema_version, $1 AS latest_schema_version
             FROM atoms",
        );
        let pool = PoolState {
            total,
            idle,
            configured_max,
            waiting: (idle > 0 || total < configured_max).then_some(0),
        };
        Ok(DatabaseState {
            pool,
            ..state.bind(migrate::LATEST).fetch_one(&self.pool).await?
        })
    }

    fn embedding_state(&self) -> Value {
        let (model, activity, obstacle) = (
            self.vectors.model(),
            self.vectors.activity(),
            self.vectors.obstacle(),
        );
        let mut state = json!({
            "enabled": obstacle.is_none(),
            "provider": model.map_or("none", |model| &model.provider),
            "model": model.map(|model| &model.name),
            "dimensions": model.and_then(|model| model.dimensions),
            "cache_entries": activity.cache_entries,
            "cache_hits": activity.cache_hits,
            "provider_requests": activity.batches,
            "provider_failures": activity.failed_batches,
            "reranker": self.reranker().map(|it| json!({"model": it.name, "ready": it.is_ready()})),
        });
        if let Some(Some(problem)) = obstacle {
            state["problem"] = problem.into();
        }
        state
    }
}
