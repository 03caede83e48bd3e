//! Reading jobs: status, lists and reports. Any process can answer these.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::types::Json;
use tokio::time::Instant;

use super::report::Report;
use super::request::Request;
use super::{Error, Research, Result};
use crate::auth::Grants;
use crate::text::size::prefix;
use crate::time::Time;

const POLL: Duration = Duration::from_millis(500);
const REPORT_PAGE_CHARACTERS: usize = 40_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Running,
    Completed,
    Failed,
    TimedOut,
    Cancelled,
}

impl State {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Clarification,
    #[default]
    Planning,
    Gathering,
    Analysis,
    Refinement,
    Synthesis,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub phase: Phase,
    pub iteration: usize,
    pub sub_queries_total: usize,
    pub sub_queries_completed: usize,
    pub source_count: usize,
    pub finding_count: usize,
    pub gap_count: usize,
    pub total_tokens_used: u64,
    pub failed_sub_queries: Vec<FailedTopic>,
    pub topics: Vec<Topic>,
}

impl Progress {
    pub(super) fn complete_topic(&mut self, place: usize) {
        self.sub_queries_completed += 1;
        self.topics[place].state = TopicState::Done;
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Topic {
    pub iteration: usize,
    pub query: String,
    pub state: TopicState,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TopicState {
    Open,
    Done,
    Failed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FailedTopic {
    pub id: String,
    pub query: String,
    pub error: String,
}

#[derive(sqlx::FromRow)]
pub struct Row {
    pub id: String,
    pub request: Json<Request>,
    pub status: State,
    pub progress: Json<Progress>,
    pub error: Option<String>,
    pub elapsed_ms: i64,
    status_checks: i64,
    heartbeat_at: Time,
    pub created_at: Time,
    updated_at: Time,
    pub has_report: bool,
}

macro_rules! select_rows {
    ($rest:literal) => {
        concat!(
            "SELECT id, request, status, progress, error, elapsed_ms, status_checks, heartbeat_at, created_at, updated_at,
                 report IS NOT NULL AS has_report
             FROM research_jobs WHERE ($1::text IS NULL OR creator = $1) AND ",
            $rest
        )
    };
}

impl Row {
    /// A job may quote its namespace's memories.
    fn is_open_to(&self, grants: &Grants) -> bool {
        self.request
            .namespace
            .as_ref()
            .is_none_or(|name| grants.namespaces.covers(name))
    }
}

#[derive(Debug, Serialize)]
pub struct Status {
    pub research_id: String,
    original_query: String,
    pub task_status: State,
    #[serde(flatten)]
    pub progress: Progress,
    max_iterations: usize,
    sub_queries_failed: usize,
    is_complete: bool,
    is_failed: bool,
    pub failure_error: Option<String>,
    is_timed_out: bool,
    timed_out: bool,
    cancelled: bool,
    is_stale: bool,
    pub has_report: bool,
    effective_timeout: f64,
    timeout_configured: f64,
    elapsed_ms: i64,
    total_duration_ms: i64,
    status_check_count: i64,
    last_heartbeat_at: Time,
    last_activity: Time,
    next_action: &'static str,
}

impl Research {
    /// Another caller's job is not found, as if it did not exist.
    pub async fn find(&self, grants: &Grants, id: &str) -> Result<Row> {
        self.check(grants)?;
        let row: Option<Row> = sqlx::query_as(select_rows!("id = $2"))
            .bind(&grants.client)
            .bind(id.replace('\0', " "))
            .fetch_optional(&self.pool)
            .await?;
        row.filter(|row| row.is_open_to(grants))
            .ok_or_else(|| Error::NotFound(format!("Research {} was not found", prefix(id, 60))))
    }

    /// Waits up to `wait` for the job to end.
    pub async fn status(&self, grants: &Grants, id: &str, wait: Duration) -> Result<Status> {
        let until = Instant::now() + wait;
        let row = loop {
            let ended = self.job_ended.notified();
            let row = self.find(grants, id).await?;
            let is_draining = self.is_draining.load(Ordering::SeqCst);
            if row.status.is_over() || Instant::now() >= until || is_draining {
                break row;
            }
            // Only this process's jobs announce their end.
            let _ = tokio::time::timeout_at(until.min(Instant::now() + POLL), ended).await;
        };
        let count = sqlx::query(
            "UPDATE research_jobs SET status_checks = status_checks + 1 FROM set_config('synchronous_commit', 'off', true) WHERE id = $1",
        );
        count.bind(id).execute(&self.pool).await?;
        let (Json(request), state) = (row.request, row.status);
        let silence = (Time::now().0 - row.heartbeat_at.0)
            .to_std()
            .unwrap_or_default();
        Ok(Status {
            research_id: row.id,
            original_query: request.query,
            task_status: state,
            max_iterations: request.max_iterations,
            sub_queries_failed: row.progress.failed_sub_queries.len(),
            progress: row.progress.0,
            is_complete: state.is_over(),
            is_failed: state == State::Failed,
            failure_error: row.error,
            is_timed_out: state == State::TimedOut,
            timed_out: state == State::TimedOut,
            cancelled: state == State::Cancelled,
            is_stale: state == State::Running
                && silence > self.config.research.deep_research_stale_task_seconds.0,
            has_report: row.has_report,
            effective_timeout: request.timeout.into(),
            timeout_configured: request.timeout.into(),
            elapsed_ms: row.elapsed_ms,
            total_duration_ms: row.elapsed_ms,
            status_check_count: row.status_checks + 1,
            last_heartbeat_at: row.heartbeat_at,
            last_activity: row.updated_at,
            next_action: match (state, row.has_report) {
                (State::Queued | State::Running, _) => {
                    "Call deep-research-status again, with wait_seconds 50."
                }
                (State::Completed, _) => "Call deep-research-report.",
                (_, true) => {
                    "Call deep-research-report for what was found, or deep-research with deep_research_action continue."
                }
                (_, false) => "Call deep-research with deep_research_action continue.",
            },
        })
    }

    /// Latest update first.
    pub async fn jobs(
        &self,
        grants: &Grants,
        limit: usize,
        after: Option<&str>,
        completed_only: bool,
    ) -> Result<Vec<Row>> {
        self.check(grants)?;
        let after = match after {
            Some(id) => Some(self.find(grants, id).await?.id),
            None => None,
        };
        let page = sqlx::query_as(select_rows!(
            "(NOT $2 OR status = 'completed')
             AND ($3::text IS NULL OR (updated_at, id) < (SELECT updated_at, id FROM research_jobs WHERE id = $3))
             ORDER BY updated_at DESC, id DESC"
        ));
        let rows = page
            .bind(&grants.client)
            .bind(completed_only)
            .bind(after)
            .fetch(&self.pool);
        let open = rows.try_filter(|row: &Row| std::future::ready(row.is_open_to(grants)));
        Ok(open.take(limit).try_collect().await?)
    }

    pub async fn list(
        &self,
        grants: &Grants,
        limit: usize,
        after: Option<&str>,
        completed_only: bool,
    ) -> Result<Value> {
        let rows = self.jobs(grants, limit, after, completed_only).await?;
        let summary = |row: &Row| {
            json!({
                "id": row.id, "query": prefix(&row.request.query, 500), "status": row.status, "phase": row.progress.phase,
                "iteration": row.progress.iteration, "source_count": row.progress.source_count, "finding_count": row.progress.finding_count,
                "is_complete": row.status.is_over(), "created_at": row.created_at, "updated_at": row.updated_at,
            })
        };
        let next = rows
            .last()
            .filter(|_| rows.len() == limit)
            .map(|row| &row.id);
        Ok(
            json!({"count": rows.len(), "next_cursor": next, "sessions": rows.iter().map(summary).collect::<Vec<_>>()}),
        )
    }

    pub async fn stored_report(&self, grants: &Grants, id: &str) -> Result<(Row, Report)> {
        let row = self.find(grants, id).await?;
        let report = sqlx::query_scalar(
            "SELECT report FROM research_jobs WHERE id = $1 AND report IS NOT NULL",
        )
        .bind(id);
        let report: Option<Json<Report>> = report.fetch_optional(&self.pool).await?;
        Ok((
            row,
            report
                .ok_or_else(|| Error::NotFound(format!("Research {id} has no report yet")))?
                .0,
        ))
    }

    /// The text that a job read as source `number`, in which locators count.
    pub async fn source_text(&self, grants: &Grants, id: &str, number: usize) -> Result<String> {
        self.find(grants, id).await?;
        let text = sqlx::query_scalar(
            "SELECT text FROM research_sources WHERE job_id = $1 AND number = $2",
        );
        let text = text
            .bind(id)
            .bind(number as i64)
            .fetch_optional(&self.pool)
            .await?;
        text.ok_or_else(|| Error::NotFound(format!("Research {id} has no source {number}")))
    }

    /// Page `page`, from 1, of the report. None gives all of it.
    pub async fn report(
        &self,
        grants: &Grants,
        id: &str,
        page: Option<usize>,
        with_evidence: bool,
    ) -> Result<Value> {
        let (row, report) = self.stored_report(grants, id).await?;
        let pages = pages(
            &report.markdown,
            page.map_or(usize::MAX, |_| REPORT_PAGE_CHARACTERS),
        );
        let number = page.unwrap_or(1);
        let text = pages
            .get(number - 1)
            .ok_or_else(|| Error::Invalid(format!("page must be from 1 to {}", pages.len())))?;
        let (kept, dropped) = (
            report.findings.len() - report.dropped_findings.len(),
            report.dropped_findings.len(),
        );
        let mut view = json!({
            "report": text, "research_id": id, "original_query": row.request.query, "kind": report.kind,
            "is_complete": row.status.is_over(), "is_partial": report.is_partial, "page": number, "page_count": pages.len(),
            "source_count": report.sources.len(), "finding_count": report.findings.len(), "iteration": row.progress.iteration,
            "corrections": report.corrections, "contradictions": report.contradictions, "warnings": report.warnings,
            "remembered": report.remembered,
            "content_fidelity_schema_version": "1.0", "content_fidelity": if dropped == 0 { "full" } else { "partial" },
            "dropped_content_ids": report.dropped_findings.iter().map(|id| format!("finding-{id}")).collect::<Vec<_>>(),
            "content_allocation_summary": {
                "tokens_used": row.progress.total_tokens_used, "tokens_budget": self.config.research.deep_research_max_tokens,
                "fidelity_score": if dropped == 0 { 1.0 } else { kept as f64 / (kept + dropped) as f64 },
                "items_allocated": kept, "items_dropped": dropped,
            },
        });
        if with_evidence {
            (view["evidence"], view["sources"]) = (json!(report.findings), json!(report.sources));
        }
        Ok(view)
    }
}

/// Cut at the ends of lines, where there are any.
fn pages(mut text: &str, most: usize) -> Vec<&str> {
    let mut pages = Vec::new();
    while !text.is_empty() {
        let window = prefix(text, most);
        let end = window
            .rfind('\n')
            .filter(|_| window.len() < text.len())
            .map_or(window.len(), |at| at + 1);
        pages.push(&text[..end]);
        text = &text[end..];
    }
    pages
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn pages_hold_the_whole_report_within_their_size(text in "[aé \n]{0,200}", most in 2usize..40) {
            let pages = super::pages(&text, most);
            prop_assert!(pages.iter().all(|page| page.chars().count() <= most));
            prop_assert_eq!(pages.concat(), text);
        }
    }
}
