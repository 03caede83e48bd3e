//! Long-term memory: atoms in PostgreSQL, and recall through a resident index of them.
//!
//! Every public operation takes the caller's [`Grants`](crate::auth::Grants) and checks them.

mod accesses;
pub mod atom;
pub mod backfill;
pub mod browse;
pub mod context;
pub mod create;
pub mod diagnostics;
pub mod edit;
mod error;
pub mod evaluation;
pub mod feedback;
pub mod fields;
mod index;
pub mod maintenance;
pub mod merge;
pub mod overview;
mod rank;
pub mod relations;
pub mod remember;
pub mod search;
mod store;
pub mod text_index;
pub mod transfer;
pub mod vectors;

use std::sync::{Arc, OnceLock};

use foundation_actors::Tree;
use foundation_actors::chore::{self, Bell};
use sqlx::PgPool;
use tokio::sync::Semaphore;

use crate::config::Config;
use crate::db::budget::Ledger;
use crate::providers::reranker::Reranker;
pub use error::{Error, Result};
pub use vectors::Vectors;

pub struct Memory {
    config: Config,
    pool: PgPool,
    /// Writes can wait on locks, so they may hold only part of the pool. Recall needs the rest.
    writers: Semaphore,
    vectors: Arc<Vectors>,
    reranker: Option<Reranker>,
    index: index::Index,
    accesses: accesses::Accesses,
    smart: remember::Smart,
    /// Rung when an atom was stored without its vector.
    backfill: Bell,
    maintenance: OnceLock<maintenance::Runner>,
    shortlists: maintenance::queue::Shortlists,
}

impl Memory {
    /// Opens a migrated database.
    pub async fn open(
        config: &Config,
        pool: PgPool,
        tree: &Tree,
        ledger: &Ledger,
    ) -> anyhow::Result<Self> {
        let vectors = Arc::new(Vectors::open(config, &pool, tree).await?);
        Ok(Self {
            index: index::Index::new(
                pool.clone(),
                vectors.model().cloned(),
                config.index.memory_mb << 20,
            ),
            reranker: context::rerank::configured(config, vectors.model())?,
            accesses: accesses::Accesses::new(pool.clone()),
            smart: remember::Smart::new(config, ledger)?,
            writers: Semaphore::new((config.database.pool_size as usize * 2 / 3).max(1)),
            backfill: Bell::default(),
            maintenance: OnceLock::new(),
            shortlists: Default::default(),
            config: config.clone(),
            vectors,
            pool,
        })
    }

    /// For a process that stays: a short command would only leave this work half done.
    pub async fn start_background_work(self: &Arc<Self>, tree: &Tree) {
        let backfill = backfill::Backfill::new(self.pool.clone(), Arc::clone(&self.vectors));
        chore::start(tree, "vector backfill", self.backfill.clone(), backfill).await;
        chore::start(
            tree,
            "access counter",
            Bell::default(),
            self.accesses.clone(),
        )
        .await;
        self.index.start_chores(tree).await;
        let _ = self
            .maintenance
            .set(maintenance::Runner::start(self, tree).await);
    }

    pub fn reranker(&self) -> Option<&Reranker> {
        self.reranker.as_ref()
    }

    pub fn vectors(&self) -> &Vectors {
        &self.vectors
    }

    /// Writes what is still buffered, and hands back any job. Call it once the tree has stopped.
    pub async fn leave(&self) {
        self.accesses.flush().await;
        if let Some(runner) = self.maintenance.get() {
            runner.hand_back().await;
        }
    }
}
