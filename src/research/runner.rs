//! Claims jobs under fenced leases, and records how each ends.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use foundation_actors::Tree;
use foundation_actors::crew::Crew;
use foundation_actors::scheduler::{self, Scheduler, Timing};
use sqlx::types::Json;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::Research;
use super::job::{self, Outcome};
use super::request::Request;
use super::views::State;
use crate::db;
use crate::sync::lock;
use crate::telemetry::traces;
use tracing::Instrument;

/// A job that has outlived this many holders without a checkpoint is probably what ends them.
const MOST_FRUITLESS_CLAIMS: i32 = 10;

#[derive(sqlx::FromRow)]
pub struct Claimed {
    pub id: String,
    pub lease_term: i32,
    pub request: Json<Request>,
    pub continuations: i32,
    pub created_at: crate::time::Time,
    elapsed_ms: i64,
    fruitless_claims: i32,
}

pub struct Lease {
    pub job: Claimed,
    taken: Instant,
    /// Set when the job is known to be ours no longer.
    pub lost: SetOnce<()>,
}

impl Lease {
    /// Over all its holders.
    pub fn elapsed(&self) -> Duration {
        Duration::from_millis(self.job.elapsed_ms as u64) + self.taken.elapsed()
    }
}

#[derive(Default)]
pub struct Held {
    leases: Mutex<HashMap<String, Arc<Lease>>>,
    preferred: Mutex<HashSet<String>>,
}

impl Held {
    pub fn prefer(&self, id: &str) {
        lock(&self.preferred).insert(id.to_owned());
    }

    pub fn stop(&self, id: &str) {
        lock(&self.preferred).remove(id);
        lock(&self.leases)
            .remove(id)
            .inspect(|lease| _ = lease.lost.set(()));
    }

    fn forget(&self, lease: &Arc<Lease>) {
        lock(&self.leases).retain(|_, held| !Arc::ptr_eq(held, lease));
    }
}

struct Jobs {
    /// Weak, since research owns the scheduler.
    research: Weak<Research>,
    adopts: bool,
}

pub async fn start(research: &Arc<Research>, tree: &Tree, adopts: bool) -> Scheduler {
    let term = research.lease_term();
    let timing = Timing {
        capacity: research.config.research.max_jobs,
        poll: (term / 4).min(Duration::from_secs(2)),
        term,
    };
    Scheduler::start(
        tree,
        "research supervisor",
        Arc::new(Jobs {
            research: Arc::downgrade(research),
            adopts,
        }),
        timing,
    )
    .await
}

impl Research {
    /// Hands back this process's jobs, so that another can take them at once.
    pub async fn leave(&self) {
        let (ids, terms): (Vec<String>, Vec<i32>) = lock(&self.held.leases)
            .drain()
            .map(|(id, lease)| (id, lease.job.lease_term))
            .unzip();
        if ids.is_empty() {
            return;
        }
        let release = sqlx::query(
            "UPDATE research_jobs SET status = 'queued', lease_expires_at = now(), fruitless_claims = 0
             WHERE status = 'running' AND (id, lease_term) IN (SELECT * FROM unnest($1::text[], $2::int[]))",
        );
        let _ = tokio::time::timeout(
            Duration::from_secs(2),
            release.bind(ids).bind(terms).execute(&self.pool),
        )
        .await;
    }
}

impl scheduler::Jobs for Jobs {
    type Lease = Arc<Lease>;
    /// None if the job is no longer ours.
    type Outcome = Option<Outcome>;

    async fn claim(&self, term: Duration) -> Option<Arc<Lease>> {
        let research = self.research.upgrade()?;
        let preferred = lock(&research.held.preferred).clone();
        let claim = sqlx::query_as(
            "UPDATE research_jobs SET status = 'running', lease_term = lease_term + 1, lease_expires_at = now() + $1,
                 fruitless_claims = fruitless_claims + 1, heartbeat_at = now()
             WHERE id = (
                 SELECT id FROM research_jobs WHERE status IN ('queued', 'running')
                     AND ((status = 'queued' AND id = ANY($2)) OR (($3 OR id = ANY($2)) AND lease_expires_at < now()))
                 ORDER BY created_at LIMIT 1 FOR UPDATE SKIP LOCKED
             ) RETURNING id, lease_term, request, continuations, created_at, elapsed_ms, fruitless_claims",
        );
        let claim = claim
            .bind(term)
            .bind(Vec::from_iter(&preferred))
            .bind(self.adopts);
        let job: Claimed = claim.fetch_optional(&research.pool).await.ok()??;
        // A process that adopts nothing must still take its own job again if the lease is lost.
        if self.adopts {
            lock(&research.held.preferred).remove(&job.id);
        }
        let lease = Arc::new(Lease {
            job,
            taken: Instant::now(),
            lost: SetOnce::new(),
        });
        lock(&research.held.leases).insert(lease.job.id.clone(), Arc::clone(&lease));
        Some(lease)
    }

    async fn renew(&self, lease: &Arc<Lease>, term: Duration) -> Option<bool> {
        let research = self.research.upgrade()?;
        let renew = sqlx::query(
            "UPDATE research_jobs SET lease_expires_at = now() + $3, elapsed_ms = $4
             FROM set_config('synchronous_commit', 'off', true)
             WHERE id = $1 AND lease_term = $2 AND status = 'running'",
        );
        let renew = renew
            .bind(&lease.job.id)
            .bind(lease.job.lease_term)
            .bind(term)
            .bind(lease.elapsed().as_millis() as i64);
        let is_ours = renew.execute(&research.pool).await.ok()?.rows_affected() == 1;
        if !is_ours {
            research.held.forget(lease);
        }
        Some(is_ours)
    }

    async fn run(&self, lease: &Arc<Lease>, crew: Crew) -> Option<Outcome> {
        if lease.job.fruitless_claims > MOST_FRUITLESS_CLAIMS {
            return Some(Outcome::failed(
                "every process that took this job ended before it made progress",
            ));
        }
        let span = traces::continued(traces::research_job(&lease.job.id), |name| {
            lease
                .job
                .request
                .traceparent
                .as_deref()
                .filter(|_| name == traces::PARENT)
        });
        let outcome = job::run(self.research.upgrade()?, Arc::clone(lease), crew)
            .instrument(span.clone())
            .await?;
        if outcome.state != State::Completed {
            traces::fail(&span, "job_error");
            tracing::warn!(job = lease.job.id, state = ?outcome.state, "a research job did not complete");
        }
        Some(outcome)
    }

    async fn finish(&self, lease: &Arc<Lease>, outcome: Option<Option<Outcome>>) {
        let Some(research) = self.research.upgrade() else {
            return;
        };
        if let Some(outcome) =
            outcome.unwrap_or_else(|| Some(Outcome::failed("the job failed inside the server")))
        {
            metrics::counter!("foundation_research_jobs_total", "outcome" => crate::telemetry::metrics::outcome(outcome.state == State::Completed)).increment(1);
            let record = || {
                let finish = sqlx::query(
                    "WITH job AS (
                         UPDATE research_jobs SET status = $3, report = coalesce($4, report), error = $5,
                             progress = coalesce($6, progress), elapsed_ms = $7, updated_at = now()
                         WHERE id = $1 AND lease_term = $2 AND status = 'running' RETURNING id
                     ) DELETE FROM research_steps WHERE $8 AND job_id IN (SELECT id FROM job)",
                );
                let finish = finish
                    .bind(&lease.job.id)
                    .bind(lease.job.lease_term)
                    .bind(outcome.state);
                let finish = finish
                    .bind(outcome.report.as_ref().map(Json))
                    .bind(&outcome.error)
                    .bind(outcome.progress.as_ref().map(Json));
                finish
                    .bind(lease.elapsed().as_millis() as i64)
                    .bind(outcome.state == State::Completed)
                    .execute(&research.pool)
            };
            if let Err(error) = research.in_turn(db::outlasting_restart(record)).await {
                tracing::warn!(job = lease.job.id, %error, "a research job's end was not recorded, so it will be resumed");
            }
        }
        research.held.forget(lease);
        research.job_ended.notify_waiters();
    }
}
