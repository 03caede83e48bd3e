//! A phase runner: takes one job from its question to its report, within its time.

mod consult;
mod gather;
mod inquiry;
mod journal;
mod notebook;
pub mod parts;
mod remember;
mod topic;
mod writing;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::telemetry::metrics::Timer;
use foundation_actors::crew::{Crew, Ended, Heartbeat};
use foundation_actors::faults;
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::Research;
use super::audit::Audit;
use super::citations::Finding;
use super::report::Report;
use super::request::Request;
use super::runner::Lease;
use super::sources::Origin;
use super::views::{Phase, Progress, State};
use crate::config;
use crate::sync::lock;
use crate::text::{canonical, size::prefix};
use journal::Journal;
use notebook::Notebook;
use writing::{Unwritten, Written};

/// The share of a job's time that searching may take, so that some is left to write.
const INQUIRY_SHARE: f32 = 0.8;
/// A resumed job has at least this long to read its journal back.
const REPLAY_TIME: Duration = Duration::from_secs(3);
const MOST_WARNINGS: usize = 20;

pub struct Outcome {
    pub state: State,
    pub report: Option<Report>,
    pub error: Option<String>,
    pub progress: Option<Progress>,
}

impl Outcome {
    pub fn failed(reason: &str) -> Self {
        Self {
            state: State::Failed,
            report: None,
            error: Some(reason.to_owned()),
            progress: None,
        }
    }
}

struct Job {
    research: Arc<Research>,
    lease: Arc<Lease>,
    journal: Mutex<Journal>,
    saving: tokio::sync::Mutex<()>,
    notebook: Mutex<Notebook>,
    digest_turns: Semaphore,
    audit: Audit,
    phase_timer: Mutex<Option<Timer>>,
}

/// None if the job could not be read, and is left for a later holder.
pub async fn run(research: Arc<Research>, lease: Arc<Lease>, crew: Crew) -> Option<Outcome> {
    let is_resumed = lease.job.lease_term > 1;
    let (journal, library) = match is_resumed {
        true => research
            .in_turn(Journal::load(&research, &lease.job.id))
            .await
            .ok()?,
        false => Default::default(),
    };
    let job = Arc::new(Job {
        journal: Mutex::new(journal),
        saving: tokio::sync::Mutex::default(),
        phase_timer: Mutex::default(),
        notebook: Mutex::new(Notebook {
            library,
            ..Notebook::default()
        }),
        digest_turns: Semaphore::new(research.config.research.deep_research_digest_max_concurrent),
        audit: Audit::open(&research.config, &lease.job.id),
        research,
        lease,
    });
    job.audit(
        "workflow_start",
        json!({"resumed": is_resumed, "timeout": job.request().timeout}),
    );
    tokio::select! {
        outcome = job.conduct(&crew, if is_resumed { REPLAY_TIME } else { Duration::ZERO }) => Some(outcome),
        _ = job.lease.lost.wait() => {
            job.audit("workflow_cancelled", json!({}));
            None
        }
    }
}

/// A model's words as one line that a search service accepts.
fn searchable(text: &str) -> Option<String> {
    Some(prefix(&canonical::of_plain(text), 400).to_owned()).filter(|it| !it.is_empty())
}

impl Job {
    async fn conduct(self: &Arc<Self>, crew: &Crew, least: Duration) -> Outcome {
        let beat = Heartbeat::new(self.settings().deep_research_stale_task_seconds.0);
        let limit = Some(self.request().timeout.0).filter(|it| !it.is_zero());
        let left = |share: f32| {
            limit.map(|it| {
                it.mul_f32(share)
                    .saturating_sub(self.lease.elapsed())
                    .max(least)
            })
        };
        let inquired = beat
            .watch(
                left(INQUIRY_SHARE),
                faults::strike("phase runner").then(|()| self.inquire(&beat, crew)),
            )
            .await;
        self.enter(Phase::Synthesis).await;
        let written = beat.watch(left(1.0), self.write(&beat)).await;
        let stopped = inquired.err().or(written.as_ref().err().copied());
        let Written { body, corrections } = written.unwrap_or_else(|_| Unwritten::OutOfTime.into());

        let (_, dropped_findings) = self.findings_for_models();
        let mut report = {
            let notebook = self.notebook();
            Report {
                markdown: String::new(),
                kind: super::report::Kind::NothingFound,
                is_partial: stopped.is_some() || notebook.progress.sub_queries_completed == 0,
                findings: notebook.all_findings(),
                sources: notebook.listed(&self.request().query, self.settings()),
                contradictions: notebook.contradictions.clone(),
                warnings: notebook
                    .warnings
                    .iter()
                    .take(MOST_WARNINGS)
                    .cloned()
                    .collect(),
                remembered: Vec::new(),
                corrections,
                dropped_findings,
            }
        };
        if self.request().remember {
            match self.remember(&report).await {
                Ok(ids) => report.remembered = ids,
                Err(why) => report
                    .warnings
                    .push(format!("The findings were not all remembered: {why}")),
            }
        }
        let why_brief = body
            .as_ref()
            .err()
            .map(Unwritten::to_string)
            .unwrap_or_default();
        report.render(
            &self.request().query,
            body.as_deref().ok(),
            &why_brief,
            |it| self.is_kept_from_models(it.source),
        );

        let progress = Progress {
            finding_count: report.findings.len(),
            ..self.notebook().progress()
        };
        let unsearched = progress
            .failed_sub_queries
            .first()
            .filter(|_| progress.sub_queries_completed == 0);
        let (state, error) = match (stopped, unsearched, &body) {
            (Some(Ended::TimedOut), ..) => {
                (State::TimedOut, Some("the job ran out of time".to_owned()))
            }
            (Some(ended), ..) => (State::Failed, Some(ended.to_string())),
            (_, Some(topic), _) => (State::Failed, Some(topic.error.clone())),
            (.., Err(Unwritten::NotWritten | Unwritten::NotJudged)) => (
                State::Failed,
                Some(format!("{why_brief}. {}", report.warnings.join(". "))),
            ),
            _ => (State::Completed, None),
        };
        self.audit("synthesis_result", json!({"report": report.markdown, "report_length": report.markdown.chars().count(), "corrections": report.corrections.len()}));
        let event = match state {
            State::Completed => "workflow_complete",
            State::TimedOut => "workflow_timeout",
            _ => "workflow_error",
        };
        self.audit(event, json!({"tokens_used": progress.total_tokens_used, "duration_ms": self.lease.elapsed().as_millis(), "error": error}));
        Outcome {
            state,
            report: Some(report),
            error,
            progress: Some(progress),
        }
    }

    fn request(&self) -> &Request {
        &self.lease.job.request
    }

    fn settings(&self) -> &config::Research {
        &self.research.config.research
    }

    /// As much of it as every prompt carries.
    fn question(&self) -> &str {
        prefix(
            &self.request().query,
            self.settings().deep_research_max_prompt_chars / 15,
        )
    }

    fn notebook(&self) -> MutexGuard<'_, Notebook> {
        lock(&self.notebook)
    }

    fn warn(&self, warning: String) {
        self.notebook().warnings.insert(warning);
    }

    fn audit(&self, event: &str, data: Value) {
        let Progress {
            phase, iteration, ..
        } = self.notebook().progress;
        self.audit.write(event, phase, iteration, data);
    }

    async fn enter(&self, phase: Phase) {
        if std::mem::replace(&mut self.notebook().has_begun, true) {
            self.audit("phase_complete", json!({}));
            self.audit("phase.completed", json!({}));
        }
        let name = json!(phase).as_str().unwrap_or_default().to_owned();
        *lock(&self.phase_timer) = Some(Timer::start(
            metrics::histogram!("foundation_research_phase_duration_seconds", "phase" => name),
        ));
        self.notebook().progress.phase = phase;
        self.audit("phase_start", json!({}));
        self.audit("phase.started", json!({}));
        self.checkpoint(None).await;
    }

    fn reflected(&self, reflection: Option<parts::Reflection>) -> Option<parts::Reflection> {
        reflection.inspect(|it| {
            self.audit(
                "reflection_complete",
                json!({"proceed": it.proceed, "adjustments": it.adjustments.len(), "suggestions": it.adjustments,
                    "quality_assessment": it.quality_assessment, "rationale": it.rationale}),
            )
        })
    }

    fn origin(&self, source: usize) -> Option<Origin> {
        Some(self.notebook().library.get(source)?.details.origin)
    }

    fn is_kept_from_searches(&self, source: usize) -> bool {
        !self.research.engines.is_empty() && self.origin(source).is_none_or(Origin::is_private)
    }

    fn is_kept_from_models(&self, source: usize) -> bool {
        !self.settings().send_memory_to_model && self.origin(source) == Some(Origin::Memory)
    }

    /// Those that a model may see and a prompt has room for, and the ids of those that did not fit.
    fn findings_for_models(&self) -> (Vec<Finding>, Vec<usize>) {
        let (all, mut room) = (
            self.notebook().all_findings(),
            self.settings().deep_research_max_prompt_chars,
        );
        let mut fits = |it: &Finding| {
            room.checked_sub(it.quote.len() + it.content.len())
                .map(|left| room = left)
                .is_some()
        };
        let (kept, dropped): (Vec<_>, Vec<_>) = all
            .into_iter()
            .filter(|it| !self.is_kept_from_models(it.source))
            .partition(|it| fits(it));
        (kept, dropped.iter().map(|it| it.id).collect())
    }
}
