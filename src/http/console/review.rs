//! The review queue, and the decisions on it.

use askama::Template;
use axum::extract::{Form, Query};
use hyper::StatusCode;
use serde::Deserialize;
use uuid::Uuid;

use super::page::{self, Answer, Problem, Visit, go_to, render};
use crate::memory::edit::Patch;
use crate::memory::feedback::NewFeedback;
use crate::memory::fields::Unit;
use crate::memory::maintenance::consolidate::Scan;
use crate::memory::maintenance::queue::{Clash, Queue};
use crate::memory::maintenance::suggestions::{Advice, PROMOTED};
use crate::memory::merge::Merge;

const PATH: &str = "/console/review";
const SCANNED: usize = 1000;

#[derive(Deserialize)]
pub struct Scanned {
    found: Option<usize>,
}

#[derive(Template)]
#[template(path = "console/review.html")]
struct ReviewPage<'a> {
    visit: &'a Visit,
    queue: Queue,
    found: Option<usize>,
}

pub async fn show(visit: Visit, Query(Scanned { found }): Query<Scanned>) -> Answer {
    let queue = visit.memory()?.review_queue(&visit.grants).await?;
    render(ReviewPage {
        visit: &visit,
        queue,
        found,
    })
}

pub async fn scan(visit: Visit) -> Answer {
    let done = visit
        .memory()?
        .consolidate(&visit.grants, &Scan::of(None, SCANNED))
        .await?;
    go_to(format!("{PATH}?found={}", done.linked))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kept {
    From,
    To,
    Both,
}

#[derive(Deserialize)]
pub struct PairDecision {
    clash: Clash,
    from: Uuid,
    to: Uuid,
    weight: Unit,
    keep: Kept,
}

pub async fn settle_pair(
    visit: Visit,
    Form(PairDecision {
        clash,
        from,
        to,
        weight,
        keep,
    }): Form<PairDecision>,
) -> Answer {
    let (memory, grants) = (visit.memory()?, &visit.grants);
    if !(memory.get(grants, from).await?.is_current() && memory.get(grants, to).await?.is_current())
    {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "One of these two is no longer current, so nothing was changed.",
        ));
    }
    let (target, other) = match keep {
        Kept::From => (from, to),
        Kept::To => (to, from),
        Kept::Both => {
            memory.keep_both(grants, clash, from, to, weight).await?;
            return go_to(PATH);
        }
    };
    match clash {
        Clash::DuplicateOf => drop(
            memory
                .merge(
                    grants,
                    Merge {
                        target,
                        sources: vec![other],
                        content: None,
                        summary: None,
                    },
                )
                .await?,
        ),
        Clash::Contradicts => drop(memory.forget(grants, other).await?),
    }
    go_to(PATH)
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Response {
    Promote,
    Keep,
    Forget,
}

#[derive(Deserialize)]
pub struct AdviceDecision {
    id: Uuid,
    response: Response,
}

pub async fn settle_advice(
    visit: Visit,
    Form(AdviceDecision { id, response }): Form<AdviceDecision>,
) -> Answer {
    let (memory, grants) = (visit.memory()?, &visit.grants);
    match response {
        Response::Promote => drop(
            memory
                .update(
                    grants,
                    id,
                    Patch {
                        importance: Unit::new(PROMOTED).ok(),
                        ..Patch::default()
                    },
                )
                .await?,
        ),
        Response::Keep => drop(
            memory
                .give_feedback(
                    grants,
                    NewFeedback {
                        atom: id,
                        signal: 1,
                        reason: None,
                        source: "console".to_owned(),
                    },
                )
                .await?,
        ),
        Response::Forget => drop(memory.forget(grants, id).await?),
    }
    go_to(PATH)
}
