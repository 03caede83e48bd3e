//! Deep research: jobs that search, read, and write a report whose citations were checked.

mod audit;
pub mod citations;
pub mod extract;
mod folders;
mod housekeeping;
mod job;
mod passages;
mod quality;
pub mod report;
mod request;
mod runner;
pub mod sources;
pub mod verify;
pub mod views;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foundation_actors::Tree;
use foundation_actors::scheduler::Scheduler;
use serde_json::json;
use sqlx::PgPool;
use sqlx::types::Json;
use tokio::sync::{Notify, Semaphore};

use crate::auth::{Denied, Grants};
use crate::config::{Config, SearchProvider};
use crate::db::budget::Ledger;
use crate::memory::Memory;
use crate::providers::fetch::Fetcher;
use crate::providers::models::Models;
use crate::providers::search::{self, Engine};
pub use request::Request;
pub use request::Start;

const MOST_REDIRECTS: usize = 5;
/// Jobs share this many database connections, so that they cannot starve recall.
const CONNECTIONS: usize = 3;
const ANSWER_CACHE_BYTES: u64 = 1 << 20;
const ANSWER_OVERHEAD_BYTES: usize = 300;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0} is required")]
    Missing(&'static str),
    #[error("{0}")]
    NotFound(String),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("The database failed: {0}")]
    Database(#[from] sqlx::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Research {
    config: Config,
    pool: PgPool,
    memory: Arc<Memory>,
    ledger: Ledger,
    models: Models,
    engines: Vec<Engine>,
    fetcher: Fetcher,
    folders: folders::Folders,
    /// Models' answers as JSON text, by a hash of the providers and the prompt.
    answers: moka::sync::Cache<String, Arc<str>>,
    connections: Semaphore,
    held: runner::Held,
    scheduler: OnceLock<Scheduler>,
    job_ended: Notify,
    is_draining: AtomicBool,
}

impl Research {
    pub fn new(
        config: &Config,
        pool: PgPool,
        memory: Arc<Memory>,
        ledger: Ledger,
    ) -> anyhow::Result<Self> {
        let settings = &config.research;
        let listed = &settings.deep_research_providers;
        let uses_folders = listed.is_empty() || listed.contains(&SearchProvider::Folders);
        let answers = moka::sync::Cache::builder()
            .weigher(|key: &String, answer: &Arc<str>| {
                (key.len() + answer.len() + ANSWER_OVERHEAD_BYTES) as u32
            })
            .max_capacity(ANSWER_CACHE_BYTES)
            .time_to_live(config.consultation.cache_ttl.0);
        Ok(Self {
            models: Models::new(config),
            engines: search::engines(settings)?,
            fetcher: Fetcher::new(settings.allow_private_hosts.clone(), MOST_REDIRECTS)?,
            folders: folders::Folders::new(if uses_folders {
                settings.folders.clone()
            } else {
                Vec::new()
            }),
            answers: answers.build(),
            connections: Semaphore::new(CONNECTIONS),
            held: runner::Held::default(),
            scheduler: OnceLock::new(),
            job_ended: Notify::new(),
            is_draining: AtomicBool::new(false),
            config: config.clone(),
            pool,
            memory,
            ledger,
        })
    }

    /// Runs the jobs that this process starts and, with `adopts`, those that others have left.
    pub async fn start_working(self: &Arc<Self>, tree: &Tree, adopts: bool) {
        if self.config.research.enabled {
            let _ = self.scheduler.set(runner::start(self, tree, adopts).await);
            housekeeping::start(self, tree).await;
        }
    }

    /// Callers that wait for a job get its status now, since the process is about to stop.
    pub fn end_waits(&self) {
        self.is_draining.store(true, Ordering::SeqCst);
        self.job_ended.notify_waiters();
    }

    /// Returns the job's id and its time limit.
    pub async fn start(&self, grants: &Grants, start: Start) -> Result<(String, Duration)> {
        self.check(grants)?;
        let request = Request::new(start, grants, &self.config)?;
        let id = format!(
            "deepres-{}",
            &uuid::Uuid::new_v4().simple().to_string()[..12]
        );
        let insert = sqlx::query(
            "INSERT INTO research_jobs (id, creator, request, lease_expires_at) VALUES ($1, $2, $3, now() + $4)",
        );
        insert
            .bind(&id)
            .bind(&grants.client)
            .bind(Json(&request))
            .bind(self.lease_term())
            .execute(&self.pool)
            .await?;
        self.take_up(&id);
        Ok((id, request.timeout.0))
    }

    /// Takes up a failed, timed-out or cancelled job. Only what failed or never ran is done.
    pub async fn resume(
        &self,
        grants: &Grants,
        id: &str,
        timeout: Option<crate::config::Seconds>,
    ) -> Result<views::Status> {
        let found = self.find(grants, id).await?;
        if found.request.remember {
            grants.check_write(&found.request.namespace.clone().unwrap_or_default())?;
        }
        let change = timeout.map_or_else(|| json!({}), |timeout| json!({"timeout": timeout}));
        let resume = sqlx::query(
            "WITH job AS (
                 UPDATE research_jobs SET status = 'queued', error = NULL, elapsed_ms = 0, fruitless_claims = 0,
                     continuations = continuations + 1, request = request || $2, lease_expires_at = now() + $3, updated_at = now()
                 WHERE id = $1 AND status IN ('failed', 'timed_out', 'cancelled') RETURNING id
             ) DELETE FROM research_steps WHERE failed AND job_id IN (SELECT id FROM job)",
        );
        resume
            .bind(id)
            .bind(change)
            .bind(self.lease_term())
            .execute(&self.pool)
            .await?;
        self.take_up(id);
        self.status(grants, id, Duration::ZERO).await
    }

    pub async fn cancel(&self, grants: &Grants, id: &str) -> Result<views::Status> {
        self.find(grants, id).await?;
        let cancel = sqlx::query(
            "UPDATE research_jobs SET status = 'cancelled', updated_at = now() WHERE id = $1 AND status IN ('queued', 'running')",
        );
        cancel.bind(id).execute(&self.pool).await?;
        self.held.stop(id);
        self.job_ended.notify_waiters();
        self.status(grants, id, Duration::ZERO).await
    }

    /// Stops the job if it is running. Its audit file stays.
    pub async fn delete(&self, grants: &Grants, id: &str) -> Result<()> {
        self.find(grants, id).await?;
        sqlx::query("DELETE FROM research_jobs WHERE id = $1")
            .bind(id)
            .execute(&self.pool)
            .await?;
        self.held.stop(id);
        Ok(())
    }

    fn check(&self, grants: &Grants) -> Result<()> {
        match (self.config.research.enabled, grants.may_research) {
            (false, _) => Err(Error::Invalid(
                "Research is turned off by [research] enabled".to_owned(),
            )),
            (_, false) => Err(Denied::Research.into()),
            _ => Ok(()),
        }
    }

    /// Runs database work on one of the connections that jobs share.
    async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = self.connections.acquire().await;
        work.await
    }

    fn lease_term(&self) -> Duration {
        Duration::from_secs(self.config.research.lease_seconds)
    }

    /// The process that was asked has the first claim, since its settings are the ones expected.
    fn take_up(&self, id: &str) {
        self.held.prefer(id);
        self.scheduler.get().inspect(|scheduler| scheduler.wake());
    }
}
