//! What remembering did, or would do.

use serde::Serialize;
use uuid::Uuid;

use super::decision::Verb;
use crate::memory::atom::{Kind, Status};
use crate::memory::create::NewAtom;

/// Who decided.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Path {
    Deterministic,
    Cache,
    Model,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remembered {
    pub stored: bool,
    pub path: Path,
    #[serde(flatten)]
    pub report: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_slot: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Report {
    Done {
        model_called: bool,
        results: Vec<Outcome>,
    },
    Planned {
        plan: Vec<Step>,
    },
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub action: Action,
    #[serde(rename = "atomID")]
    pub atom_id: Uuid,
}

#[derive(Debug, Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Action {
    Create {
        created: bool,
    },
    Deduplicate {
        created: bool,
    },
    Skip {
        content: String,
    },
    Supersede {
        #[serde(rename = "replacedAtomID")]
        replaced: Uuid,
        /// So that the caller sees what is no longer recalled.
        #[serde(rename = "replacedContent")]
        replaced_content: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<&'static str>,
    },
    Resolve {
        status: Status,
    },
    Deprecate {
        status: Status,
    },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    content: String,
    kind: Kind,
    importance: f64,
    action: Verb,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_atom_id: Option<Uuid>,
}

impl Step {
    pub(super) fn of(new: &NewAtom, outcome: &Outcome) -> Self {
        let (action, target_atom_id) = match outcome.action {
            Action::Create { .. } | Action::Deduplicate { .. } => (Verb::Create, None),
            Action::Skip { .. } => (Verb::Skip, Some(outcome.atom_id)),
            Action::Supersede { replaced, .. } => (Verb::Supersede, Some(replaced)),
            Action::Resolve { .. } => (Verb::Resolve, Some(outcome.atom_id)),
            Action::Deprecate { .. } => (Verb::Deprecate, Some(outcome.atom_id)),
        };
        Self {
            content: new.content.to_string(),
            kind: new.kind,
            importance: *new.importance,
            action,
            target_atom_id,
        }
    }
}
