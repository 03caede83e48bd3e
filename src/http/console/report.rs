//! A report's evidence, and the report as a file.

use askama::Template;
use axum::extract::{Path, Query};
use axum::response::IntoResponse;
use hyper::StatusCode;
use hyper::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use serde::Deserialize;

use super::page::{self, Answer, Problem, Visit, render};
use crate::research::citations::Finding;
use crate::research::sources::Details;
use crate::research::views::Row;
use crate::text::canonical::located;
use crate::text::span_in;

/// Bytes of the source shown before and after a quote, unless all is asked for.
const SURROUNDINGS: (usize, usize) = (500, 1500);

pub fn citation(job: &str, source: usize, finding: Option<&Finding>) -> String {
    let quote = finding
        .map(|it| format!("?finding={}#quote", it.id))
        .unwrap_or_default();
    format!("/console/research/{job}/sources/{source}{quote}")
}

#[derive(Deserialize)]
pub struct Cited {
    finding: Option<usize>,
    #[serde(default)]
    whole: bool,
}

#[derive(Template)]
#[template(path = "console/source.html")]
struct SourcePage<'a> {
    visit: &'a Visit,
    job: &'a Row,
    source: &'a Details,
    findings: Vec<&'a Finding>,
    chosen: Option<&'a Finding>,
    before: &'a str,
    quote: &'a str,
    after: &'a str,
    /// Whether text is left out at the start, and at the end.
    is_cut: (bool, bool),
}

impl SourcePage<'_> {
    fn is_chosen(&self, finding: &Finding) -> bool {
        self.chosen.is_some_and(|it| it.id == finding.id)
    }
}

pub async fn source(
    visit: Visit,
    Path((id, number)): Path<(String, usize)>,
    Query(cited): Query<Cited>,
) -> Answer {
    let (research, grants) = (visit.research()?, &visit.grants);
    let ((job, report), text) = tokio::try_join!(
        research.stored_report(grants, &id),
        research.source_text(grants, &id, number)
    )?;
    let source = report.sources.iter().find(|it| it.details.number == number);
    let source = source.ok_or_else(|| {
        Problem::new(
            StatusCode::NOT_FOUND,
            format!("The report cites no source {number}"),
        )
    })?;
    let findings = Vec::from_iter(report.findings.iter().filter(|it| it.source == number));
    let chosen = findings
        .iter()
        .copied()
        .find(|it| Some(it.id) == cited.finding);
    let span = chosen
        .and_then(|it| located(&text, &it.locator))
        .map_or(0..0, |quote| span_in(&text, quote));
    let reach = if cited.whole {
        (text.len(), text.len())
    } else {
        SURROUNDINGS
    };
    let (start, end) = (
        text.floor_char_boundary(span.start.saturating_sub(reach.0)),
        text.floor_char_boundary(span.end + reach.1),
    );
    let start = text[start..span.start]
        .find(' ')
        .filter(|_| start > 0)
        .map_or(start, |word| start + word);
    render(SourcePage {
        visit: &visit,
        job: &job,
        source: &source.details,
        before: &text[start..span.start],
        after: &text[span.end..end],
        quote: &text[span],
        is_cut: (start > 0, end < text.len()),
        findings,
        chosen,
    })
}

pub async fn download(visit: Visit, Path(id): Path<String>) -> Answer {
    let (job, report) = visit.research()?.stored_report(&visit.grants, &id).await?;
    let headers = [
        (CONTENT_TYPE, "text/markdown; charset=utf-8".to_owned()),
        (
            CONTENT_DISPOSITION,
            format!(r#"attachment; filename="{}.md""#, job.id),
        ),
    ];
    Ok((headers, report.markdown).into_response())
}
