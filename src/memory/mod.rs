//! Long-term memory: atoms in PostgreSQL, and recall through a resident index of them.
//!
//! Every public operation takes the caller's [`Grants`](crate::auth::Grants) and checks them.

mod accesses;
pub mod atom;
mod backfill;
pub mod context;
pub mod create;
mod edit;
mod error;
pub mod fields;
mod index;
mod rank;
pub mod remember;
pub mod search;
mod store;
pub mod vectors;

use std::sync::Arc;

use foundation_actors::Tree;
use foundation_actors::chore::{self, Bell};
use sqlx::PgPool;

use crate::config::Config;
pub use error::{Error, Result};
pub use vectors::Vectors;

pub struct Memory {
    config: Config,
    pool: PgPool,
    vectors: Arc<Vectors>,
    index: index::Index,
    accesses: accesses::Accesses,
    /// Rung when an atom was stored without its vector.
    backfill: Bell,
}

impl Memory {
    /// Opens a migrated database, and starts the background work under `tree`.
    pub async fn open(config: &Config, pool: PgPool, tree: &Tree) -> anyhow::Result<Self> {
        let vectors = Arc::new(Vectors::open(config, &pool, tree).await?);
        let memory = Self {
            index: index::Index::new(
                pool.clone(),
                vectors.model().cloned(),
                config.index.memory_mb << 20,
            ),
            accesses: accesses::Accesses::new(pool.clone()),
            backfill: Bell::default(),
            config: config.clone(),
            vectors,
            pool,
        };
        let backfill = backfill::Backfill::new(memory.pool.clone(), Arc::clone(&memory.vectors));
        chore::start(tree, "vector backfill", memory.backfill.clone(), backfill).await;
        chore::start(
            tree,
            "access counter",
            Bell::default(),
            memory.accesses.clone(),
        )
        .await;
        let pruner = index::RemovalPruner(memory.pool.clone());
        chore::start(tree, "removal pruner", Bell::default(), pruner).await;
        Ok(memory)
    }

    pub fn vectors(&self) -> &Vectors {
        &self.vectors
    }

    /// Writes what is still buffered.
    pub async fn flush(&self) {
        self.accesses.flush().await;
    }
}
