//! The supervision tree, budgets, maintenance and OAuth clients.

use askama::Template;
use axum::extract::Form;
use foundation_actors::{ChildReport, ChildState};
use serde::Deserialize;

use super::page::{self, Answer, Problem, Visit, go_to, render};
use crate::auth::oauth::roster;
use crate::memory::diagnostics::Vitals;
use crate::memory::maintenance::{JobType, Jobs};

const PATH: &str = "/console/system";
const JOBS_SHOWN: usize = 10;

#[derive(Template)]
#[template(path = "console/system.html")]
struct SystemPage<'a> {
    visit: &'a Visit,
    actors: Vec<ChildReport>,
    vitals: Vitals,
    maintenance: Jobs,
    clients: Vec<roster::Listed>,
}

pub async fn show(visit: Visit) -> Answer {
    let (app, grants) = (visit.app()?, &visit.grants);
    render(SystemPage {
        vitals: app.memory.vitals(grants).await?,
        maintenance: app.memory.maintenance_status(grants, JOBS_SHOWN).await?,
        clients: roster::clients(&app.database.pool, grants).await?,
        actors: app.tree.report().await,
        visit: &visit,
    })
}

pub async fn maintain(visit: Visit) -> Answer {
    let queued = visit
        .memory()?
        .request_maintenance(&visit.grants, JobType::Full)
        .await?;
    queued.ok_or_else(|| Problem::invalid("Another maintenance job has yet to end."))?;
    go_to(PATH)
}

#[derive(Deserialize)]
pub struct Revoked {
    client: String,
}

pub async fn revoke(visit: Visit, Form(revoked): Form<Revoked>) -> Answer {
    roster::revoke_client(&visit.app()?.database.pool, &visit.grants, &revoked.client).await?;
    go_to(PATH)
}

/// A job's counts, such as `reembed: scanned 3, updated 3`.
fn outcome(result: &serde_json::Value) -> Vec<String> {
    let step = |(name, counts): (&String, &serde_json::Value)| {
        let counts = counts
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, count)| count.is_number());
        let counts = Vec::from_iter(counts.map(|(name, count)| format!("{name} {count}")));
        format!("{}: {}", name.replace('_', " "), counts.join(", "))
    };
    result.as_object().into_iter().flatten().map(step).collect()
}
