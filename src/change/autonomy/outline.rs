//! What a session works through: phases of tasks and verifications, from a JSON spec or a change. Pure.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::change::digest;
use crate::change::plan::Plan;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    #[default]
    RunTests,
    /// The phase's gate answers it.
    Fidelity,
    Manual,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub title: String,
    /// None for a task.
    pub check: Option<Check>,
    pub command: Option<String>,
    pub metadata: Map<String, Value>,
    /// The items that come first.
    pub depends: Vec<String>,
    pub is_blocked: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Phase {
    pub id: String,
    pub title: String,
    pub metadata: Map<String, Value>,
    /// Tasks, then verifications.
    pub items: Vec<Item>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub title: String,
    pub phases: Vec<Phase>,
    /// The items and phases that the spec marks completed.
    #[serde(skip)]
    pub marked: BTreeSet<String>,
    /// Those that Foundation's entries in the spec's journal name. The root is among them once the spec has had a session.
    #[serde(skip)]
    pub journaled: BTreeSet<String>,
}

impl Outline {
    /// One phase: the change's tasks, and then its proof.
    pub fn of_change(plan: &Plan) -> Self {
        let tasks = plan.tasks.iter().map(|it| Item {
            id: it.id.clone(),
            title: it.outcome.clone(),
            depends: it.depends.clone(),
            ..Item::default()
        });
        let requirements = Vec::from_iter(plan.requirements().map(|it| it.block.as_str()));
        let metadata = Map::from_iter([
            ("requirements".to_owned(), requirements.into()),
            ("contentDigest".to_owned(), plan.content_digest().into()),
        ]);
        let proof = Item {
            id: "prove".to_owned(),
            title: "Prove the change".to_owned(),
            check: Some(Check::RunTests),
            metadata,
            ..Item::default()
        };
        Self {
            title: plan.title.clone(),
            phases: vec![Phase {
                id: "phase-1".to_owned(),
                title: plan.why.clone(),
                metadata: Map::new(),
                items: tasks.chain([proof]).collect(),
            }],
            ..Self::default()
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.phases.iter().flat_map(|it| &it.items)
    }

    /// Whether someone set back to open what Foundation had marked completed. A spec that merely lags has no entry for it.
    pub fn has_reopened(&self, id: &String) -> bool {
        self.journaled.contains(id) && !self.marked.contains(id)
    }

    /// The phases in order, each with its members. A change to these needs a rebase.
    pub fn structure(&self) -> Vec<(&String, BTreeSet<&String>)> {
        self.phases
            .iter()
            .map(|phase| (&phase.id, phase.items.iter().map(|it| &it.id).collect()))
            .collect()
    }
}

impl Phase {
    /// What a gate's verdict is about.
    pub fn fingerprint(&self) -> String {
        digest(&(
            &self.id,
            &self.metadata,
            Vec::from_iter(
                self.items
                    .iter()
                    .map(|it| (&it.id, &it.title, &it.command, it.check, &it.metadata)),
            ),
        ))
    }
}
