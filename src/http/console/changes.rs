//! The change loop's state. Changes are advanced by agents and the command line, never from here.

use std::path::PathBuf;

use askama::Template;
use axum::extract::{Path, Query};
use serde::Deserialize;

use super::page::{self, Answer, Visit, render};
use crate::auth::Denied;
use crate::change::Verdict;
use crate::change::inspect::{Listed, Overview};
use crate::change::state::Status;

const STAGES: [Status; 6] = [
    Status::Investigating,
    Status::Change,
    Status::Building,
    Status::Proven,
    Status::Applied,
    Status::Archived,
];

#[derive(Template)]
#[template(path = "console/changes.html")]
struct ChangesPage<'a> {
    visit: &'a Visit,
    /// Each project's root, with its changes or why they cannot be read.
    projects: Vec<(String, Result<Vec<Listed>, String>)>,
    includes_landed: bool,
}

#[derive(Deserialize)]
pub struct Asked {
    workspace: Option<PathBuf>,
    #[serde(default)]
    landed: bool,
}

pub async fn list(visit: Visit, Query(asked): Query<Asked>) -> Answer {
    visit
        .grants
        .may_change
        .then_some(())
        .ok_or(Denied::Change)?;
    let (changes, grants) = (visit.console.changes.clone(), visit.grants.clone());
    let read = move || {
        let listed = |root: PathBuf| {
            let found = changes
                .project(&grants, Some(&root))
                .and_then(|project| project.list(asked.landed));
            (
                root.display().to_string(),
                found.map_err(|error| format!("{error:#}")),
            )
        };
        changes.project_roots().map(listed).collect()
    };
    let projects = tokio::task::spawn_blocking(read)
        .await
        .map_err(crate::memory::Error::from)?;
    render(ChangesPage {
        visit: &visit,
        projects,
        includes_landed: asked.landed,
    })
}

#[derive(Template)]
#[template(path = "console/change.html")]
struct ChangePage<'a> {
    visit: &'a Visit,
    change: Overview,
}

pub async fn show(visit: Visit, Path(id): Path<String>, Query(asked): Query<Asked>) -> Answer {
    let project = visit
        .console
        .changes
        .project(&visit.grants, asked.workspace.as_deref())?;
    render(ChangePage {
        visit: &visit,
        change: project.overview(&id).await?,
    })
}

fn stage(status: &Status) -> &'static str {
    match status {
        Status::Investigating => "investigating",
        Status::Change => "specifying",
        Status::Building => "building",
        Status::Proven => "proven",
        Status::Applied => "landing",
        Status::Archived => "landed",
        Status::Abandoned => "abandoned",
    }
}

/// Usage that nobody measured is unknown, never zero.
fn spent(amount: &Option<u64>) -> String {
    amount.map_or_else(|| "unknown".to_owned(), page::figure)
}

fn expiry(at_ms: &u64) -> String {
    page::minute(&chrono::DateTime::from_timestamp_millis(*at_ms as i64).unwrap_or_default())
        .to_string()
}
