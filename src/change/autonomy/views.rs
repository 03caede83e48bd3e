//! The calls that only read: specs, tasks, sessions and their events.

use serde_json::{Value, json};

use super::calls::Arguments;
use super::driver::{journal_of, plain};
use super::refusal::{Code, Result, required};
use crate::change::Project;
use crate::change::project::names_in;
use crate::files;

/// A cursor is the number of items already given.
fn page(name: &str, items: Vec<Value>, given: &Arguments) -> Result {
    let start = given
        .cursor
        .as_deref()
        .map_or(Ok(0), str::parse)
        .map_err(|_| Code::ValidationError.because("cursor is not one that a reply gave"))?;
    let (total, shown) = (
        items.len(),
        Vec::from_iter(
            items
                .into_iter()
                .skip(start)
                .take(given.limit.unwrap_or_default().get()),
        ),
    );
    let end = Some(start.saturating_add(shown.len())).filter(|it| *it < total);
    Ok(
        json!({name: shown, "total_count": total, "has_more": end.is_some(), "cursor": end.map(|it| it.to_string())}),
    )
}

impl Project {
    pub(super) fn list_specs(&self) -> Result {
        let describe = |(folder, id): (&str, String)| match self.outline(&id) {
            Ok((outline, _)) => {
                json!({"spec_id": id, "folder": folder, "title": outline.title, "phases": outline.phases.len(), "tasks": outline.items().count()})
            }
            Err(refusal) => json!({"spec_id": id, "folder": folder, "problem": refusal.message}),
        };
        let approved = self
            .open_changes()?
            .into_iter()
            .filter(|it| self.check_approved(it).is_ok())
            .map(|it| ("changes", it));
        Ok(
            json!({"specs_dir": self.specs_dir()?, "specs": Vec::from_iter(self.specs()?.into_iter().chain(approved).map(describe))}),
        )
    }

    /// Without a `task_id`, the first that the spec does not mark completed.
    pub(super) fn describe_task(&self, given: &Arguments) -> Result {
        let (outline, _) = self.outline(plain(required(given.spec_id.as_deref(), "spec_id")?)?)?;
        let mut items = outline
            .phases
            .iter()
            .flat_map(|phase| phase.items.iter().map(move |it| (phase, it)));
        let found = items.find(|(_, it)| {
            given
                .flat
                .task_id
                .as_ref()
                .map_or(!outline.marked.contains(&it.id), |id| *id == it.id)
        });
        let (phase, item) =
            found.ok_or_else(|| Code::NotFound.because("the spec has no such task"))?;
        Ok(
            json!({"phase_id": phase.id, "phase_title": phase.title, "task": item, "is_completed": outline.marked.contains(&item.id)}),
        )
    }

    /// Oldest first, so that a new session does not shift the pages.
    pub(super) async fn list_sessions(&self, given: &Arguments) -> Result {
        let mut sessions = Vec::new();
        for name in names_in(&self.state("sessions")) {
            if let Some(session) = name
                .strip_suffix(".json")
                .and_then(|id| self.read_session(id).ok()?)
            {
                sessions.push(self.watched(session).await?);
            }
        }
        sessions.retain(|it| {
            given.status_filter.is_none_or(|status| status == it.status)
                && given.spec_id.as_ref().is_none_or(|id| *id == it.spec_id)
        });
        sessions.sort_by_key(|it| it.created_at);
        page(
            "sessions",
            sessions.iter().map(|it| it.view()).collect(),
            given,
        )
    }

    pub(super) fn events(&self, given: &Arguments) -> Result {
        let journal =
            files::read_text(&self.state(journal_of(&self.find_session(given)?.session_id)))?;
        page(
            "events",
            journal
                .lines()
                .filter_map(|it| serde_json::from_str(it).ok())
                .collect(),
            given,
        )
    }
}
