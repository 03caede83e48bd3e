//! Checkpoints. A job resumes by running again from its start, and finding its answers here.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sqlx::types::Json;

use super::Job;
use crate::db;
use crate::research::Research;
use crate::research::sources::{Details, Library, Source};
use crate::sync::lock;

#[derive(Default)]
pub struct Journal {
    steps: HashMap<String, Value>,
    saved_sources: HashSet<usize>,
}

impl Journal {
    pub async fn load(research: &Research, id: &str) -> sqlx::Result<(Self, Library)> {
        let steps: Vec<(String, Value)> =
            sqlx::query_as("SELECT key, result FROM research_steps WHERE job_id = $1")
                .bind(id)
                .fetch_all(&research.pool)
                .await?;
        let sources = sqlx::query_as(
            "SELECT details, text FROM research_sources WHERE job_id = $1 ORDER BY number",
        )
        .bind(id);
        let sources: Vec<(Json<Details>, String)> = sources.fetch_all(&research.pool).await?;
        let mut library = Library::default();
        let saved_sources = sources
            .into_iter()
            .map(|(Json(details), text)| library.insert(Source { details, text }).details.number)
            .collect();
        Ok((
            Self {
                steps: steps.into_iter().collect(),
                saved_sources,
            },
            library,
        ))
    }
}

/// PostgreSQL's JSON cannot hold NUL, which a page or a model can send.
fn strip_nul(value: &mut Value) {
    match value {
        Value::String(text) => text.retain(|it| it != '\0'),
        Value::Array(items) => items.iter_mut().for_each(strip_nul),
        Value::Object(fields) => {
            fields.retain(|name, _| !name.contains('\0'));
            fields.values_mut().for_each(strip_nul);
        }
        _ => {}
    }
}

impl Job {
    /// The result of `work`, which is done only if no earlier run recorded it.
    pub(super) async fn step<T, E>(
        &self,
        key: &str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: Serialize + DeserializeOwned,
    {
        let recorded = lock(&self.journal)
            .steps
            .get(key)
            .and_then(|it| serde::Deserialize::deserialize(it).ok());
        if let Some(result) = recorded {
            return result;
        }
        let result = Box::pin(work).await;
        let mut value = json!(result);
        strip_nul(&mut value);
        self.checkpoint(Some((key, &value, result.is_err()))).await;
        serde_json::from_value(value).unwrap_or(result)
    }

    /// Saves the progress, a step, and the sources that it may name. If the job is not ours any
    /// more, or the database fails, this never returns: the lease ends, and a later holder goes on.
    pub(super) async fn checkpoint(&self, step: Option<(&str, &Value, bool)>) {
        let _one_at_a_time = self.saving.lock().await;
        let all: Vec<Arc<Source>> = self.notebook().library.all().cloned().collect();
        let sources: Vec<Arc<Source>> = all
            .into_iter()
            .filter(|it| {
                !lock(&self.journal)
                    .saved_sources
                    .contains(&it.details.number)
            })
            .collect();
        let (progress, job) = (self.notebook().progress(), &self.lease.job);
        let save = || {
            let save = sqlx::query_scalar(
                "WITH job AS (
                     UPDATE research_jobs SET progress = $3, heartbeat_at = now(), updated_at = now(),
                         fruitless_claims = CASE WHEN $4::text IS NULL THEN fruitless_claims ELSE 0 END
                     FROM set_config('synchronous_commit', 'off', true)
                     WHERE id = $1 AND lease_term = $2 AND status = 'running' RETURNING id
                 ), step AS (
                     INSERT INTO research_steps SELECT id, $4, $5, $6 FROM job WHERE $4 IS NOT NULL ON CONFLICT DO NOTHING
                 ), sources AS (
                     INSERT INTO research_sources SELECT id, (details ->> 'number')::int, details, text
                     FROM job, unnest($7::jsonb[], $8::text[]) AS given (details, text) ON CONFLICT DO NOTHING
                 ) SELECT EXISTS (SELECT FROM job)",
            );
            let (details, texts): (Vec<_>, Vec<_>) = sources
                .iter()
                .map(|it| (Json(&it.details), it.text.as_str()))
                .unzip();
            let save = save
                .bind(&job.id)
                .bind(job.lease_term)
                .bind(Json(&progress));
            let save = save
                .bind(step.map(|it| it.0))
                .bind(step.map(|it| it.1))
                .bind(step.map(|it| it.2));
            save.bind(details)
                .bind(texts)
                .fetch_one(&self.research.pool)
        };
        match self.research.in_turn(db::outlasting_restart(save)).await {
            Ok(true) => {
                return lock(&self.journal)
                    .saved_sources
                    .extend(sources.iter().map(|it| it.details.number));
            }
            Ok(false) => {}
            Err(error) => {
                tracing::warn!(job = job.id, %error, "a research checkpoint failed, so the job will be resumed")
            }
        }
        let _ = self.lease.lost.set(());
        std::future::pending().await
    }
}
