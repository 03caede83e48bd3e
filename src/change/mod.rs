//! The change loop: a change is specified, built in a worktree, proven, and only then landed.
//!
//! All state is plain files in the project, so nothing here needs a database or a daemon.
//! [`Changes`] checks a caller and gives it a [`Project`], on which the operations are.

pub mod answer;
mod authoring;
pub mod autonomy;
mod budget;
pub mod doctor;
mod evidence;
pub mod faults;
mod git;
pub mod inspect;
pub mod install;
mod land;
mod leases;
mod memories;
mod openspec;
mod order;
mod packet;
mod paths;
pub mod plan;
pub mod policy;
mod project;
mod quality;
pub mod request;
mod review;
pub mod rulings;
pub mod run;
mod sandbox;
pub mod seal;
mod shell;
pub mod state;
mod transcript;
mod work;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use foundation_actors::Tree;
use foundation_actors::leases::Tracker;
use serde::Serialize;
use tokio::sync::OnceCell;

pub use self::authoring::{Authoring, Document};
pub use self::budget::Spent;
pub use self::evidence::{Observation, Verdict};
use self::faults::Faults;
pub use self::memories::MemorySource;
pub use self::project::Project;
pub use self::transcript::HookEvent;
use crate::auth::{Denied, Grants};
use crate::config::{Config, Posture};
use crate::crypto;
use crate::providers::models::Models;
use crate::text::quoted;

/// Which folders a caller can name when no workspace roots are configured.
pub enum Reach {
    /// Any. Holds the working directory.
    Terminal(PathBuf),
    /// The project in which the server was started.
    Started(PathBuf),
    Nowhere,
}

pub struct Changes {
    config: Config,
    reach: Reach,
    tree: Arc<Tree>,
    tracker: OnceCell<Tracker<leases::LeaseFile>>,
    memory: MemorySource,
    posture: Posture,
    denials: autonomy::Denials,
    models: OnceLock<Models>,
}

impl Changes {
    pub fn new(config: &Config, reach: Reach, tree: Arc<Tree>, memory: MemorySource) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            reach,
            tree,
            tracker: OnceCell::new(),
            memory,
            posture: config.posture(),
            denials: Default::default(),
            models: OnceLock::new(),
        })
    }

    /// The project of a folder, with its policy checked.
    pub fn project(
        self: &Arc<Self>,
        grants: &Grants,
        workspace: Option<&Path>,
    ) -> anyhow::Result<Project> {
        let mut faults = Faults::default();
        let project = Project::open(self, self.locate(grants, workspace)?, &mut faults)?;
        faults.check()?;
        Ok(project)
    }

    /// Whether any workspace that a caller can reach has a policy.
    pub fn has_project(&self) -> bool {
        self.project_roots().next().is_some()
    }

    pub fn project_roots(&self) -> impl Iterator<Item = PathBuf> {
        self.usual_workspaces()
            .filter(|it| it.join(policy::FILE).is_file())
    }

    pub fn has_workspace(&self) -> bool {
        self.usual_workspaces().next().is_some()
    }

    fn usual_workspaces(&self) -> impl Iterator<Item = PathBuf> {
        let roots = self.config.workspace.roots.iter().cloned();
        let here = match &self.reach {
            Reach::Terminal(folder) | Reach::Started(folder) => Some(project_root(folder)),
            Reach::Nowhere => None,
        };
        let is_terminal = matches!(self.reach, Reach::Terminal(_));
        here.filter(|it| is_terminal || self.check_roots(it).is_ok())
            .into_iter()
            .chain(roots.filter(move |_| !is_terminal))
    }

    /// The real path of the project that holds `workspace`, if the caller may work there.
    fn locate(&self, grants: &Grants, workspace: Option<&Path>) -> anyhow::Result<PathBuf> {
        ensure!(grants.may_change, Denied::Change);
        let usual = self
            .usual_workspaces()
            .min_by_key(|it| !it.join(policy::FILE).is_file());
        let usual = usual.context("no workspace is configured; set FOUNDRY_MCP_WORKSPACE_ROOTS")?;
        let named = usual.join(workspace.unwrap_or(Path::new("")));
        let root = project_root(
            &named
                .canonicalize()
                .with_context(|| format!("cannot open {}", named.display()))?,
        );
        self.check_roots(&root)?;
        let is_unbounded =
            matches!(self.reach, Reach::Terminal(_)) || !self.config.workspace.roots.is_empty();
        ensure!(
            is_unbounded || root.starts_with(usual.canonicalize()?),
            "{} is outside this server's project; add it to FOUNDRY_MCP_WORKSPACE_ROOTS",
            root.display()
        );
        Ok(root)
    }

    fn check_roots(&self, real: &Path) -> anyhow::Result<()> {
        let roots = &self.config.workspace.roots;
        let is_inside = roots
            .iter()
            .filter_map(|it| it.canonicalize().ok())
            .any(|it| real.starts_with(it));
        ensure!(
            roots.is_empty() || is_inside,
            "{} is outside FOUNDRY_MCP_WORKSPACE_ROOTS",
            real.display()
        );
        Ok(())
    }
}

/// The nearest folder with a policy, or else `folder`. A sandbox has a copy of the policy, which does not count.
fn project_root(folder: &Path) -> PathBuf {
    let owner = folder
        .ancestors()
        .filter(|it| it.ends_with(".foundation/sandboxes"))
        .find_map(|it| it.ancestors().nth(2));
    let nearest = || {
        folder
            .ancestors()
            .find(|it| it.join(policy::FILE).is_file() || it.join(".git").exists())
    };
    owner.or_else(nearest).unwrap_or(folder).to_owned()
}

/// Names become file names and parts of commands.
fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.starts_with(char::is_alphanumeric)
        && name
            .chars()
            .all(|it| it.is_alphanumeric() || "-_.".contains(it));
    (is_plain && name.len() <= 100)
        .then_some(())
        .ok_or_else(|| {
            format!(
                "{:?} is not a name of up to 100 letters, digits and hyphens",
                crate::text::size::prefix(name, 120)
            )
        })
}

fn slug(text: &str) -> String {
    Vec::from_iter(
        text.to_lowercase()
            .split(|it: char| !it.is_alphanumeric())
            .filter(|it| !it.is_empty()),
    )
    .join("-")
}

/// Compact JSON with sorted keys, so that equal values give equal bytes.
fn canonical(value: &impl Serialize) -> String {
    let mut value = serde_json::json!(value);
    value.sort_all_objects();
    value.to_string()
}

fn digest(value: &impl Serialize) -> String {
    crypto::sha256_hex(canonical(value))
}

fn pretty(value: &impl Serialize) -> String {
    format!("{:#}\n", serde_json::json!(value))
}

pub fn yaml(value: &impl Serialize) -> String {
    // A command must stay on one line, to be copied.
    let options =
        serde_saphyr::ser_options! { folded_wrap_chars: 1 << 20, min_fold_chars: 1 << 20 };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| pretty(value))
}
