//! The scheduler's view of `maintenance_jobs`. A lease is a job's id with its term, so a holder
//! that is late can never touch its successor's.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use foundation_actors::Tree;
use foundation_actors::crew::Crew;
use foundation_actors::faults;
use foundation_actors::scheduler::{self, Scheduler, Timing};
use serde_json::{Map, Value};
use sqlx::PgPool;
use sqlx::types::Json;
use uuid::Uuid;

use super::{JobType, Requester};
use crate::db;
use crate::memory::Memory;
use crate::sync::lock;

/// A job that has outlived this many holders is probably what ends them.
const MOST_TERMS: i32 = 5;

pub(in crate::memory) struct Runner {
    scheduler: Scheduler,
    jobs: Arc<Jobs>,
}

struct Jobs {
    /// Weak, since the memory owns the runner.
    memory: Weak<Memory>,
    pool: PgPool,
    last_claimed: Mutex<Option<Lease>>,
}

#[derive(Clone, sqlx::FromRow)]
struct Lease {
    id: Uuid,
    lease_term: i32,
    job_type: String,
}

impl Runner {
    pub async fn start(memory: &Arc<Memory>, tree: &Tree) -> Self {
        let jobs = Arc::new(Jobs {
            memory: Arc::downgrade(memory),
            pool: memory.pool.clone(),
            last_claimed: Mutex::default(),
        });
        let term = Duration::from_secs(memory.config.maintenance.lease_seconds);
        let timing = Timing {
            capacity: 1,
            poll: (term / 3).min(Duration::from_secs(5)),
            term,
        };
        Self {
            scheduler: Scheduler::start(tree, "maintenance scheduler", Arc::clone(&jobs), timing)
                .await,
            jobs,
        }
    }

    pub fn wake(&self) {
        self.scheduler.wake();
    }

    /// Ends the lease early, so that another process need not wait for it.
    pub async fn hand_back(&self) {
        let held = lock(&self.jobs.last_claimed).take();
        if let Some(lease) = held {
            scheduler::Jobs::renew(&*self.jobs, &lease, Duration::ZERO).await;
        }
    }
}

impl scheduler::Jobs for Jobs {
    type Lease = Lease;
    type Outcome = (Map<String, Value>, Option<String>);

    async fn claim(&self, term: Duration) -> Option<Lease> {
        let memory = self.memory.upgrade()?;
        let settings = &memory.config.maintenance;
        if settings.enabled {
            memory
                .enqueue(
                    JobType::Full,
                    Requester::Schedule(settings.interval_seconds),
                )
                .await
                .ok()?;
        }
        // Foundation MCP 0.3 runs its jobs without a lease, so those are given an hour.
        let claim = sqlx::query_as(
            "UPDATE maintenance_jobs
             SET status = 'running', started_at = now(), lease_term = lease_term + 1,
                 lease_expires_at = now() + make_interval(secs => $1)
             WHERE id = (
                 SELECT id FROM maintenance_jobs
                 WHERE status = 'queued'
                     OR (status = 'running' AND coalesce(lease_expires_at, started_at + interval '1 hour', created_at) < now())
                 ORDER BY created_at LIMIT 1 FOR UPDATE SKIP LOCKED
             ) RETURNING id, lease_term, job_type",
        );
        let lease: Option<Lease> = claim
            .bind(term.as_secs_f64())
            .fetch_optional(&self.pool)
            .await
            .ok()?;
        lock(&self.last_claimed).clone_from(&lease);
        lease
    }

    async fn renew(&self, lease: &Lease, term: Duration) -> Option<bool> {
        let renew = sqlx::query(
            "UPDATE maintenance_jobs SET lease_expires_at = now() + make_interval(secs => $3)
             WHERE id = $1 AND lease_term = $2 AND status = 'running'",
        );
        let renewed = renew
            .bind(lease.id)
            .bind(lease.lease_term)
            .bind(term.as_secs_f64())
            .execute(&self.pool)
            .await;
        Some(renewed.ok()?.rows_affected() == 1)
    }

    async fn run(&self, lease: &Lease, _: Crew) -> Self::Outcome {
        let failed = |reason: &str| (Map::new(), Some(reason.to_owned()));
        match (
            serde_json::from_value(lease.job_type.as_str().into()),
            self.memory.upgrade(),
        ) {
            _ if lease.lease_term > MOST_TERMS => failed("It was interrupted too many times"),
            (Ok(job), Some(memory)) => {
                let run = async {
                    faults::strike("maintenance worker").await;
                    memory.run_job(job).await
                };
                let limit = Duration::from_secs(memory.config.maintenance.timeout_seconds);
                tokio::time::timeout(limit, run)
                    .await
                    .unwrap_or_else(|_| failed("It ran past MAINTENANCE_TIMEOUT_SECONDS"))
            }
            _ => failed("This process cannot run that type of job"),
        }
    }

    async fn finish(&self, lease: &Lease, outcome: Option<Self::Outcome>) {
        let (result, error) =
            outcome.unwrap_or_else(|| (Map::new(), Some("It failed inside the server".to_owned())));
        metrics::counter!("foundation_maintenance_jobs_total", "outcome" => crate::telemetry::metrics::outcome(error.is_none())).increment(1);
        let record = || {
            let update = sqlx::query(
                "UPDATE maintenance_jobs
                 SET status = CASE WHEN $4::text IS NULL THEN 'succeeded' ELSE 'failed' END,
                     result = $3, error = $4, finished_at = now(), lease_expires_at = NULL
                 WHERE id = $1 AND lease_term = $2 AND status = 'running'",
            );
            update
                .bind(lease.id)
                .bind(lease.lease_term)
                .bind(Json(&result))
                .bind(&error)
                .execute(&self.pool)
        };
        if let Err(error) = db::outlasting_restart(record).await {
            tracing::warn!(%error, job = %lease.id, "a job's end was not recorded, so it will run again");
        }
    }
}
