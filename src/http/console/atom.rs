//! One memory: its text, history and relations, and the forms that change it.

use askama::Template;
use axum::extract::{Form, Path};
use hyper::StatusCode;
use serde::Deserialize;
use strum::VariantArray;
use uuid::Uuid;

use super::edit::{Edit, with_plain_breaks};
use super::graph::{self, Node};
use super::page::{self, Answer, Problem, Visit, field, go_to, render_as};
use super::timeline::{self, Moment};
use crate::count::Count;
use crate::memory::atom::{Atom, Kind, Status};
use crate::memory::fields::Content;
use crate::memory::relations::{Direction, Neighbourhood};

const MOST_HISTORY: usize = 50;

#[derive(Deserialize)]
pub struct Replacement {
    text: String,
}

/// A form that was refused, to be shown again with what was typed.
enum Refused {
    Edit(Edit, Problem),
    Replace(Replacement, Problem),
}

#[derive(Template)]
#[template(path = "console/atom.html")]
struct AtomPage<'a> {
    visit: &'a Visit,
    atom: Atom,
    moments: Vec<Moment>,
    nodes: Vec<Node>,
    edit: Edit,
    edit_problem: Option<String>,
    replacement: String,
    replace_problem: Option<String>,
}

pub fn path(id: Uuid) -> String {
    format!("/console/memory/{id}")
}

async fn page(visit: &Visit, id: Uuid, refused: Option<Refused>) -> Answer {
    let (memory, grants) = (visit.memory()?, &visit.grants);
    let around = Neighbourhood {
        id,
        direction: Direction::Both,
        relation_types: Vec::new(),
        limit: Count::default(),
    };
    let (atom, history, neighbours) = tokio::try_join!(
        memory.get(grants, id),
        memory.history(grants, id, MOST_HISTORY, true),
        memory.neighbours(grants, &around)
    )?;
    let mut page = AtomPage {
        visit,
        moments: timeline::of(&atom, history),
        nodes: graph::around(id, neighbours),
        edit: Edit::of(&atom),
        edit_problem: None,
        replacement: String::new(),
        replace_problem: None,
        atom,
    };
    let status = match refused {
        None => StatusCode::OK,
        Some(Refused::Edit(typed, problem)) => {
            (page.edit, page.edit_problem) = (typed.over(&page.atom), Some(problem.message));
            problem.status
        }
        Some(Refused::Replace(typed, problem)) => {
            (page.replacement, page.replace_problem) = (typed.text, Some(problem.message));
            problem.status
        }
    };
    render_as(status, page)
}

pub async fn show(visit: Visit, Path(id): Path<Uuid>) -> Answer {
    page(&visit, id, None).await
}

pub async fn edit(visit: Visit, Path(id): Path<Uuid>, Form(typed): Form<Edit>) -> Answer {
    let (memory, grants) = (visit.memory()?, &visit.grants);
    grants.check_may_write()?;
    let saving = async {
        let atom = memory.get(grants, id).await?;
        Ok(memory.update(grants, id, typed.patch(&atom)?).await?)
    };
    match saving.await {
        Ok(_) => go_to(path(id)),
        Err(problem) => page(&visit, id, Some(Refused::Edit(typed, problem))).await,
    }
}

pub async fn replace(visit: Visit, Path(id): Path<Uuid>, Form(typed): Form<Replacement>) -> Answer {
    visit.grants.check_may_write()?;
    let saving = async {
        let text = field("The text", Content::new(with_plain_breaks(&typed.text)))?;
        Ok(visit.memory()?.replace(&visit.grants, id, text).await?)
    };
    match saving.await {
        Ok(successor) => go_to(path(successor.id)),
        Err(problem) => page(&visit, id, Some(Refused::Replace(typed, problem))).await,
    }
}

pub async fn forget(visit: Visit, Path(id): Path<Uuid>) -> Answer {
    visit.memory()?.forget(&visit.grants, id).await?;
    go_to(path(id))
}

pub async fn restore(visit: Visit, Path(id): Path<Uuid>) -> Answer {
    let (memory, grants) = (visit.memory()?, &visit.grants);
    if memory.get(grants, id).await?.status == Status::Superseded {
        return Err(Problem::invalid(
            "This memory was replaced. To go back to it, replace its successor with its text.",
        ));
    }
    memory.restore(grants, id).await?;
    go_to(path(id))
}

/// Why recall passes an atom over, if it does.
pub fn standing(status: Status, has_expired: bool) -> Option<&'static str> {
    match status {
        Status::Active => has_expired.then_some("expired"),
        Status::Archived => Some("forgotten"),
        Status::Superseded => Some("replaced"),
        Status::Deleted => Some("deleted"),
        Status::Resolved => Some("resolved"),
        Status::Deprecated => Some("deprecated"),
    }
}
