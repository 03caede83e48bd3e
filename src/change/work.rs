//! Loads a change: its plan, its route and its workspaces.

use super::faults::Faults;
use super::plan::routing::Route;
use super::plan::{Plan, read_folder};
use super::project::names_in;
use super::sandbox::Place;
use super::state::State;
use super::{Project, check_name};
use anyhow::{Context, anyhow, ensure};
use std::collections::BTreeMap;

/// A change's folder as this call read it.
pub(super) struct Work {
    pub plan: Plan,
    pub route: Route,
    pub places: BTreeMap<String, Place>,
}

impl Work {
    pub fn place(&self, repository: &str) -> anyhow::Result<&Place> {
        self.places
            .get(repository)
            .with_context(|| format!("the change does not use the repository {repository}"))
    }
}

impl Project {
    /// Those with a folder, or with state.
    pub(super) fn known_changes(&self) -> anyhow::Result<Vec<String>> {
        let mut ids = self.open_changes()?;
        ids.extend(
            names_in(&self.state("changes"))
                .into_iter()
                .filter(|it| self.state_file(it).exists()),
        );
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    pub(super) fn check_known(&self, id: &str) -> anyhow::Result<()> {
        check_name(id).map_err(|fault| anyhow!(fault))?;
        ensure!(
            id != "archive" && self.folder(id).is_dir() || self.state_file(id).exists(),
            "there is no change {id}; `foundation changes` lists them"
        );
        ensure!(
            !self.folder(id).is_symlink(),
            "{} is a symbolic link",
            self.folder(id).display()
        );
        Ok(())
    }

    pub(super) fn work(&self, id: &str, faults: &mut Faults) -> anyhow::Result<Work> {
        let folder = self.folder(id);
        ensure!(
            folder.is_dir(),
            "{} is missing; restore it, or run `foundation change abandon {id}`",
            folder.display()
        );
        self.work_of(Plan::read(self, id, read_folder(&folder)?, faults), faults)
    }

    pub(super) fn routed(&self, work: Work, state: &State) -> Work {
        Work {
            route: self.route(&work.plan, state),
            ..work
        }
    }

    /// Raised by the files that have really changed, and by what has gone wrong.
    pub(super) fn route(&self, plan: &Plan, state: &State) -> Route {
        Route::of(plan, &self.policy, &self.root, &state.touched)
            .escalated(&self.policy, &state.fired)
    }

    pub(super) fn work_of(&self, plan: Plan, faults: &mut Faults) -> anyhow::Result<Work> {
        plan.check(self, faults)?;
        let places = plan
            .scopes
            .iter()
            .filter_map(|it| Some((it.id.clone(), Place::of(self, &plan.id, &it.id).ok()?)))
            .collect();
        Ok(Work {
            route: Route::of(&plan, &self.policy, &self.root, &[]),
            plan,
            places,
        })
    }
}
