//! Research jobs: their list, their progress and their reports.

use askama::Template;
use axum::extract::{Form, Path, Query};
use hyper::StatusCode;
use serde::Deserialize;

use super::markdown;
use super::page::{self, Answer, Problem, Visit, field, go_to, render, render_as};
use super::report::citation;
use crate::count::Count;
use crate::memory::fields::Namespace;
use crate::research::Start;
use crate::research::citations::{Finding, backing};
use crate::research::report::Report;
use crate::research::views::{Phase, Row, State, TopicState};

const PAGE: usize = 30;
const PHASES: [Phase; 5] = [
    Phase::Planning,
    Phase::Gathering,
    Phase::Analysis,
    Phase::Refinement,
    Phase::Synthesis,
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Question {
    query: String,
    namespace: String,
    rounds: String,
    remember: bool,
}

#[derive(Deserialize)]
pub struct Cursor {
    after: Option<String>,
}

#[derive(Template)]
#[template(path = "console/jobs.html")]
struct Jobs<'a> {
    visit: &'a Visit,
    jobs: Vec<Row>,
    typed: Question,
    problem: Option<String>,
}

impl Jobs<'_> {
    fn is_live(&self) -> bool {
        self.jobs.iter().any(|job| !job.status.is_over())
    }
}

async fn jobs(
    visit: &Visit,
    after: Option<&str>,
    typed: Question,
    problem: Option<Problem>,
) -> Answer {
    let jobs = visit
        .research()?
        .jobs(&visit.grants, PAGE, after, false)
        .await?;
    let status = problem.as_ref().map_or(StatusCode::OK, |it| it.status);
    render_as(
        status,
        Jobs {
            visit,
            jobs,
            typed,
            problem: problem.map(|it| it.message),
        },
    )
}

pub async fn list(visit: Visit, Query(cursor): Query<Cursor>) -> Answer {
    jobs(&visit, cursor.after.as_deref(), Question::default(), None).await
}

fn path(id: &str) -> String {
    format!("/console/research/{id}")
}

pub async fn start(visit: Visit, Form(typed): Form<Question>) -> Answer {
    let starting = async {
        let start = Start {
            query: Some(typed.query.clone()),
            namespace: field(
                "The namespace",
                page::filled(&typed.namespace)
                    .map(Namespace::new)
                    .transpose(),
            )?,
            max_iterations: field(
                "Rounds",
                page::filled(&typed.rounds)
                    .map(str::parse::<Count<1, 10, 3>>)
                    .transpose(),
            )?,
            remember: typed.remember,
            ..Start::default()
        };
        Ok(visit.research()?.start(&visit.grants, start).await?)
    };
    match starting.await {
        Ok((id, _)) => go_to(path(&id)),
        Err(problem) => jobs(&visit, None, typed, Some(problem)).await,
    }
}

#[derive(Template)]
#[template(path = "console/job.html")]
struct JobPage<'a> {
    visit: &'a Visit,
    job: Row,
    report: Option<Report>,
}

impl JobPage<'_> {
    fn html(&self, report: &Report) -> String {
        markdown::to_html(&report.markdown, |source, near, around| {
            let is_listed = report.sources.iter().any(|it| it.details.number == source);
            is_listed.then(|| {
                citation(
                    &self.job.id,
                    source,
                    backing(&report.findings, source, near, around),
                )
            })
        })
    }

    fn link(&self, finding: &Finding) -> String {
        citation(&self.job.id, finding.source, Some(finding))
    }
}

pub async fn show(visit: Visit, Path(id): Path<String>) -> Answer {
    let (research, grants) = (visit.research()?, &visit.grants);
    let job = research.find(grants, &id).await?;
    let report = match job.has_report && job.status.is_over() {
        true => Some(research.stored_report(grants, &id).await?.1),
        false => None,
    };
    render(JobPage {
        visit: &visit,
        job,
        report,
    })
}

pub async fn cancel(visit: Visit, Path(id): Path<String>) -> Answer {
    go_to(path(
        &visit
            .research()?
            .cancel(&visit.grants, &id)
            .await?
            .research_id,
    ))
}

pub async fn resume(visit: Visit, Path(id): Path<String>) -> Answer {
    go_to(path(
        &visit
            .research()?
            .resume(&visit.grants, &id, None)
            .await?
            .research_id,
    ))
}

/// The badge's colour.
fn tone(state: State) -> &'static str {
    match state {
        State::Completed => "good",
        State::Queued | State::Running => "busy",
        State::Failed | State::TimedOut => "bad",
        State::Cancelled => "",
    }
}
