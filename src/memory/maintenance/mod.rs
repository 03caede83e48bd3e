//! Maintenance jobs: queued in PostgreSQL, and run one at a time by whichever process claims them.

pub mod consolidate;
pub mod queue;
mod runner;
pub mod suggestions;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::backfill::Lacking;
use super::store::Operation;
use super::{Memory, Result};
use crate::auth::{Grants, oauth};
use crate::db;
use crate::time::Time;
pub(super) use runner::Runner;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema, sqlx::Type,
)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum JobType {
    #[default]
    Full,
    OauthCleanup,
    Reembed,
    Consolidate,
    ArchiveExpired,
}

#[derive(Serialize, sqlx::FromRow)]
pub struct Job {
    pub id: Uuid,
    pub job_type: String,
    pub status: String,
    pub details: Value,
    pub result: Option<Value>,
    pub error: Option<String>,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
}

#[derive(Serialize)]
pub struct Jobs {
    pub running: bool,
    pub queued: i64,
    pub jobs: Vec<Job>,
}

enum Requester {
    Caller,
    /// Asks again only after this many seconds.
    Schedule(u32),
}

impl Memory {
    /// Returns the job's id at once, or None if another job has yet to end.
    pub async fn request_maintenance(&self, grants: &Grants, job: JobType) -> Result<Option<Uuid>> {
        grants.check_operator()?;
        let queued = self.enqueue(job, Requester::Caller).await?;
        self.maintenance.get().inspect(|runner| runner.wake());
        Ok(queued)
    }

    async fn enqueue(&self, job: JobType, requester: Requester) -> sqlx::Result<Option<Uuid>> {
        let (name, interval) = match requester {
            Requester::Caller => ("mcp", None),
            Requester::Schedule(seconds) => ("scheduler", Some(f64::from(seconds))),
        };
        let mut transaction = db::begin(&self.pool).await?;
        sqlx::query("SELECT pg_advisory_xact_lock(hashtext('foundation-maintenance'))")
            .execute(&mut *transaction)
            .await?;
        let insert = sqlx::query_scalar(
            "INSERT INTO maintenance_jobs (job_type, details) SELECT $1, $2 WHERE NOT EXISTS (
                 SELECT FROM maintenance_jobs
                 WHERE status IN ('queued', 'running') OR (details @> $2 AND created_at > now() - make_interval(secs => $3))
             ) RETURNING id",
        );
        let id = insert
            .bind(job)
            .bind(json!({"requestedBy": name}))
            .bind(interval)
            .fetch_optional(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(id)
    }

    pub async fn maintenance_status(&self, grants: &Grants, limit: usize) -> Result<Jobs> {
        grants.check_unrestricted()?;
        let (running, queued) = sqlx::query_as(
            "SELECT count(*) FILTER (WHERE status = 'running') > 0, count(*) FILTER (WHERE status = 'queued')
             FROM maintenance_jobs WHERE status IN ('queued', 'running')",
        )
        .fetch_one(&self.pool)
        .await?;
        let jobs =
            sqlx::query_as("SELECT * FROM maintenance_jobs ORDER BY created_at DESC LIMIT $1");
        Ok(Jobs {
            running,
            queued,
            jobs: jobs.bind(limit as i64).fetch_all(&self.pool).await?,
        })
    }

    /// Every step can be done twice, since a job that is taken over starts again.
    /// One step's failure does not keep the others from running, and is returned beside their results.
    async fn run_job(&self, job: JobType) -> (Map<String, Value>, Option<String>) {
        let (settings, owner) = (&self.config.maintenance, &Grants::owner());
        let wants =
            |step: JobType, by_default: bool| job == step || (job == JobType::Full && by_default);
        let mut steps: Vec<(&str, Result<Value>)> = Vec::new();
        if wants(JobType::OauthCleanup, true) {
            steps.push((
                "oauth_cleanup",
                oauth::clean_up(&self.pool)
                    .await
                    .map(|it| json!(it))
                    .map_err(Into::into),
            ));
        }
        if wants(JobType::ArchiveExpired, settings.archive_expired) {
            steps.push((
                "archive_expired",
                self.archive_expired(owner)
                    .await
                    .map(|count| json!({"archived": count})),
            ));
        }
        if wants(
            JobType::Reembed,
            settings.reembed_limit > 0 && self.vectors.obstacle().is_none(),
        ) {
            let done = self
                .embed_lacking(
                    owner,
                    None,
                    Lacking::AnyVector,
                    settings.reembed_limit,
                    |_| {},
                )
                .await;
            steps.push(("reembed", done.map(|it| json!({"scanned": it.scanned, "updated": it.updated, "failed": it.failures.len()}))));
        }
        if wants(JobType::Consolidate, settings.consolidation_limit > 0) {
            let scan = consolidate::Scan::of(None, settings.consolidation_limit);
            steps.push((
                "consolidate",
                self.consolidate(owner, &scan).await.map(|it| json!(it)),
            ));
        }
        let failure = steps
            .iter()
            .find_map(|(name, result)| Some(format!("{name}: {}", result.as_ref().err()?)));
        (
            steps
                .into_iter()
                .filter_map(|(name, result)| Some((name.to_owned(), result.ok()?)))
                .collect(),
            failure,
        )
    }

    async fn archive_expired(&self, grants: &Grants) -> Result<u64> {
        let due = sqlx::query_scalar(
            "SELECT DISTINCT namespace FROM atoms WHERE status = 'active' AND expires_at <= now()",
        );
        let (namespaces, mut total): (Vec<String>, u64) = (due.fetch_all(&self.pool).await?, 0);
        for namespace in namespaces {
            let mut write = self.write(grants, &[&namespace]).await?;
            let archive = sqlx::query(
                "UPDATE atoms SET status = 'archived', version = version + 1
                 WHERE namespace = $1 AND status = 'active' AND expires_at <= now()",
            );
            let count = archive
                .bind(&namespace)
                .execute(&mut *write.transaction)
                .await?
                .rows_affected();
            write.record(
                Operation::ArchiveExpired,
                None,
                json!({"namespace": namespace, "count": count}),
            );
            write.commit().await?;
            total += count;
        }
        Ok(total)
    }
}
