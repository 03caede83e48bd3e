//! Wires the parts together: the database, the supervision tree, memory and research.

use std::sync::Arc;
use std::time::Duration;

use foundation_actors::Tree;
use tokio::sync::SetOnce;

use crate::config::Config;
use crate::db::budget::{Budgets, Ledger};
use crate::db::{Database, migrate};
use crate::memory::Memory;
use crate::research::Research;

/// After this, callers are served by keyword while the model's download goes on.
const MODEL_PATIENCE: Duration = Duration::from_secs(45);

pub struct App {
    pub database: Database,
    pub memory: Arc<Memory>,
    pub research: Arc<Research>,
    pub tree: Arc<Tree>,
}

/// An app that may still be starting. Servers answer at once, and only tool calls wait for it.
pub type Starting = Arc<SetOnce<App>>;

impl App {
    pub async fn open(config: &Config) -> anyhow::Result<Self> {
        Self::open_under(config, Arc::new(Tree::start().await?)).await
    }

    /// For a server, whose change loop is at work before the database is.
    pub async fn open_under(config: &Config, tree: Arc<Tree>) -> anyhow::Result<Self> {
        let database = Database::open(config).await?;
        let opened = async {
            migrate::prepare(&database.pool, config.database.auto_migrate).await?;
            let ledger = Ledger::start(&tree, Budgets(database.pool.clone())).await;
            let memory =
                Arc::new(Memory::open(config, database.pool.clone(), &tree, &ledger).await?);
            let research =
                Research::new(config, database.pool.clone(), Arc::clone(&memory), ledger)?;
            anyhow::Ok((memory, Arc::new(research)))
        };
        match opened.await {
            Ok((memory, research)) => Ok(Self {
                database,
                memory,
                research,
                tree,
            }),
            Err(error) => {
                database.close().await;
                Err(error)
            }
        }
    }

    /// Waits for the local model, so that the first recall is not by keyword only.
    pub async fn warm_up(&self) {
        let memory = Arc::clone(&self.memory);
        let loading = tokio::spawn(async move { memory.vectors().warm_up().await });
        let _ = tokio::time::timeout(MODEL_PATIENCE, loading).await;
    }

    pub async fn close(&self) {
        self.tree.stop();
        self.memory.leave().await;
        self.research.leave().await;
        self.database.close().await;
    }
}
