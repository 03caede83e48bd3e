//! What Foundation remembers of one change, in `.foundation/changes/<id>/state.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Project;
use super::budget::Windows;
use super::land::Landing;
use super::policy::{Role, Trigger, words};
use super::project::read_json;
use super::review::Circuit;
use super::sandbox::Sandbox;
use super::work::Work;

const VERSION: u32 = 1;

words! {
    #[derive(Default)]
    Status { Investigating, #[default] Change, Building, Proven, Applied, Archived, Abandoned }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct State {
    version: u32,
    pub status: Status,
    pub opened_at: DateTime<Utc>,
    /// The checkout's tree when the investigation began.
    pub investigated_tree: Option<String>,
    pub approval: Option<Approval>,
    pub sandboxes: BTreeMap<String, Sandbox>,
    /// The tasks that have been handed out and are not ticked.
    pub issued: BTreeMap<String, Issued>,
    pub implementers: BTreeSet<Implementer>,
    /// Each provider and content that has failed, so that a later pass on the same is known for a flake.
    pub failures: BTreeSet<String>,
    /// The paths that had changed at the last Prove.
    pub touched: Vec<String>,
    pub fired: BTreeSet<Trigger>,
    pub waivers: Vec<Waiver>,
    pub is_ci_excused: bool,
    /// The workspace and spec that the user let land with unknown usage.
    pub unmeasured: Option<String>,
    pub finished_handoffs: BTreeSet<String>,
    pub review: Circuit,
    pub windows: Windows,
    /// The fingerprint of the question that the user was last asked.
    pub asked: Option<String>,
    /// The last repair that was called for, and how many times in a row.
    pub repair: (String, u32),
    pub landing: Option<Landing>,
    /// After an undo: new worktrees start with the work that had landed.
    pub restores_work: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Approval {
    pub digest: String,
    pub roles: BTreeSet<Role>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Issued {
    /// The workspace when the task was handed out.
    pub tree: String,
    pub failures: u32,
    pub memories: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Implementer {
    pub identity: String,
    pub session: Option<String>,
    pub family: Option<Family>,
}

/// Who made a model, and its line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Family {
    pub provider: String,
    pub model: String,
}

impl std::str::FromStr for Family {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text
            .split_once('/')
            .filter(|(provider, model)| !provider.is_empty() && !model.is_empty());
        let (provider, model) = parts.ok_or("expected provider/model, such as anthropic/claude")?;
        Ok(Self {
            provider: provider.to_lowercase(),
            model: model.to_lowercase(),
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiver {
    pub capability: String,
    pub reason: String,
    pub decision_ref: String,
    /// It holds only for this workspace and contract.
    pub bound_to: String,
}

impl State {
    /// The roles that have yet to approve the change as it now is. None if nobody has approved that.
    pub fn missing_roles(&self, work: &Work) -> Option<BTreeSet<Role>> {
        let approval = self
            .approval
            .as_ref()
            .filter(|it| it.digest == work.plan.content_digest())?;
        Some(&work.route.roles - &approval.roles)
    }
}

impl Project {
    pub(super) fn state_file(&self, id: &str) -> PathBuf {
        self.state("changes").join(id).join("state.json")
    }

    pub(super) fn state_of(&self, id: &str) -> anyhow::Result<State> {
        let opened_at = self
            .folder(id)
            .metadata()
            .and_then(|it| it.created())
            .map_or_else(|_| Utc::now(), DateTime::from);
        let state = read_json(&self.state_file(id))?.unwrap_or(State {
            version: VERSION,
            opened_at,
            ..State::default()
        });
        anyhow::ensure!(
            state.version <= VERSION,
            "{id} was last advanced by a newer Foundation; upgrade this one"
        );
        Ok(state)
    }
}
