//! One memory: its text, history and relations, and the forms that change it.

use askama::Template;
use axum::extract::{Form, Path};
use hyper::StatusCode;
use serde::Deserialize;
use uuid::Uuid;

use super::graph::{self, Node};
use super::page::{self, Answer, Problem, Visit, field, go_to, render_as};
use super::timeline::{self, Moment};
use crate::count::Count;
use crate::memory::atom::{Atom, Kind, Status};
use crate::memory::edit::Patch;
use crate::memory::fields::{Content, Summary, Tags, Unit};
use crate::memory::relations::{Direction, Neighbourhood};

const MOST_HISTORY: usize = 50;

/// The edit form's fields.
#[derive(Deserialize)]
pub struct Edit {
    version: usize,
    content: String,
    summary: String,
    kind: Kind,
    tags: String,
    importance: String,
}

/// Browsers send each line break as CRLF, whatever it was.
fn with_plain_breaks(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

impl Edit {
    fn of(atom: &Atom) -> Self {
        Self {
            version: atom.version as usize,
            content: atom.content.clone(),
            summary: atom.summary.clone().unwrap_or_default(),
            kind: atom.kind,
            tags: atom.tags.join(", "),
            importance: atom.importance.to_string(),
        }
    }

    /// Only what was changed, so that the trip through a browser alters nothing else.
    fn patch(&self, atom: &Atom) -> Result<Patch, Problem> {
        let before = Self::of(atom);
        let changed = |now: &str, before: &str| {
            Some(with_plain_breaks(now)).filter(|now| *now != with_plain_breaks(before))
        };
        let content = changed(&self.content, &before.content);
        let importance = self
            .importance
            .trim()
            .parse::<f64>()
            .map_err(|_| "must be a number".to_owned())
            .and_then(Unit::new);
        let tags = changed(&self.tags, &before.tags)
            .map(|list| Tags::new(Vec::from_iter(list.split(',').map(str::to_owned))));
        Ok(Patch {
            expected_version: Some(field("The version", Count::new(self.version))?),
            content: field("The text", content.map(Content::new).transpose())?,
            summary: field(
                "The summary",
                changed(&self.summary, &before.summary)
                    .map(Summary::new)
                    .transpose(),
            )?,
            tags: field("The list of tags", tags.transpose())?,
            kind: Some(self.kind),
            importance: Some(field("Importance", importance)?),
            ..Patch::default()
        })
    }
}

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
            // The page now shows the present text, so sending the form again is a decision to overwrite it.
            (page.edit, page.edit_problem) = (
                Edit {
                    version: page.edit.version,
                    ..typed
                },
                Some(problem.message),
            );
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
        if atom.version as usize != typed.version {
            let said = "This memory changed while you were editing. Its present text is above; save again to overwrite it.";
            return Err(Problem::new(StatusCode::CONFLICT, said));
        }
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
    visit.memory()?.restore(&visit.grants, id).await?;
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
