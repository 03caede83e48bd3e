//! An atom's earlier texts and audit events as one list, newest first.

use super::atom::standing;
use crate::memory::atom::Atom;
use crate::memory::browse::{Event, History};
use crate::time::Time;

pub struct Moment {
    pub at: Time,
    pub what: String,
    /// The text until then, if it changed.
    pub before: Option<String>,
}

fn told(event: &Event) -> String {
    let detail = |name: &str| event.details.as_ref().map(|it| &it[name]);
    let relation = || {
        detail("relationType")
            .and_then(|it| it.as_str())
            .unwrap_or_default()
            .replace('_', " ")
    };
    match event.operation.as_str() {
        "deduplicate" => "Stated again".to_owned(),
        "update" => "Details changed".to_owned(),
        "supersede" => "Replaced an earlier memory".to_owned(),
        "merge" => "Duplicates merged into it".to_owned(),
        "link" => format!("Relation set: {}", relation()),
        "unlink" => format!("Relation removed: {}", relation()),
        "feedback" => match detail("signal").and_then(|it| it.as_i64()) {
            Some(1) => "Marked helpful",
            Some(-1) => "Marked misleading",
            _ => "Feedback given",
        }
        .to_owned(),
        other => other.replace('-', " "),
    }
}

pub fn of(atom: &Atom, History { events, versions }: History) -> Vec<Moment> {
    let (mut moments, mut later) = (Vec::new(), (&atom.content, atom.status));
    for version in &versions {
        let is_reworded = version.content != *later.0;
        let what = match standing(later.1, false) {
            Some(standing) if later.1 != version.status => standing,
            None if later.1 != version.status => "restored",
            None if !is_reworded
                && version
                    .expires_at
                    .is_some_and(|at| at <= version.valid_until) =>
            {
                "restored"
            }
            _ if is_reworded => "text changed",
            _ => "details changed",
        };
        moments.push(Moment {
            at: version.valid_until,
            what: what.to_owned(),
            before: is_reworded.then(|| version.content.clone()),
        });
        later = (&version.content, version.status);
    }
    // A version tells more than the event that was written with it.
    let is_told = |event: &Event| {
        event.operation == "create" || versions.iter().any(|it| it.valid_until == event.created_at)
    };
    moments.extend(events.iter().filter(|it| !is_told(it)).map(|it| Moment {
        at: it.created_at,
        what: told(it),
        before: None,
    }));
    moments.sort_by_key(|it| std::cmp::Reverse(it.at));
    moments.push(Moment {
        at: atom.created_at,
        what: "stored".to_owned(),
        before: None,
    });
    moments
}
