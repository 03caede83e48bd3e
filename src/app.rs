//! Wires the parts together: the database, the supervision tree, memory and research.

use std::sync::Arc;
use std::time::Duration;

use crate::auth::Grants;
use foundation_actors::{ChildState, Tree};
use metrics::{counter, gauge};
use serde_json::{Value, json};
use tokio::sync::SetOnce;

use crate::config::Config;
use crate::db::budget::{Budgets, Ledger};
use crate::db::{Database, migrate};
use crate::memory::{self, Memory};
use crate::research::Research;

/// After this, callers are served by keyword while the model's download goes on.
const MODEL_PATIENCE: Duration = Duration::from_secs(45);
/// Recall is nearly as good without it, so a slow download is not waited out.
const RERANKER_PATIENCE: Duration = Duration::from_secs(10);
const RERANKER_RETRY: Duration = Duration::from_secs(15 * 60);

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

    /// Waits for the local embedder, so that the first write or search is not by keyword only.
    pub async fn warm_up(&self) {
        let memory = Arc::clone(&self.memory);
        let loading = tokio::spawn(async move { memory.vectors().warm_up().await });
        let _ = tokio::time::timeout(MODEL_PATIENCE, loading).await;
    }

    /// Waits for the reranker as well, so that the first recall is as good as any.
    pub async fn warm_up_for_recall(&self) {
        let (memory, (tried, first_try)) = (
            Arc::clone(&self.memory),
            tokio::sync::oneshot::channel::<()>(),
        );
        tokio::spawn(async move {
            let mut tried = Some(tried);
            while let Some(reranker) = memory.reranker()
                && let Err(error) = reranker.warm_up().await
            {
                tracing::warn!("recall goes without the reranker for now: {error:#}");
                tried.take();
                tokio::time::sleep(RERANKER_RETRY).await;
            }
        });
        let _ = tokio::join!(
            self.warm_up(),
            tokio::time::timeout(RERANKER_PATIENCE, first_try)
        );
    }

    pub async fn diagnostics(&self, grants: &Grants) -> memory::Result<Value> {
        let mut diagnostics = self.memory.diagnostics(grants).await?;
        diagnostics["actors"] = json!(self.tree.report().await);
        Ok(diagnostics)
    }

    /// Brings the metrics that are levels up to date.
    pub async fn set_gauges(&self) {
        let pool = &self.database.pool;
        gauge!("foundation_db_pool_connections", "state" => "idle").set(pool.num_idle() as f64);
        gauge!("foundation_db_pool_connections", "state" => "busy")
            .set((pool.size() as usize).saturating_sub(pool.num_idle()) as f64);
        gauge!("foundation_db_pool_limit").set(pool.options().get_max_connections());
        self.memory.set_gauges();
        for child in self.tree.report().await {
            let labels = [("actor", child.name)];
            counter!("foundation_actor_restarts_total", &labels)
                .absolute(child.starts.saturating_sub(1).into());
            gauge!("foundation_actor_up", &labels)
                .set(u8::from(child.state == ChildState::Running));
            gauge!("foundation_actor_mailbox_depth", &labels).set(child.mailbox_depth as f64);
            gauge!("foundation_actor_workers", &labels).set(child.workers.len() as f64);
        }
    }

    pub async fn close(&self) {
        self.tree.stop();
        self.memory.leave().await;
        self.research.leave().await;
        self.database.close().await;
    }
}
