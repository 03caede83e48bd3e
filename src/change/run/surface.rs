//! Holds the files that changed against those that the tasks named.

use super::Survey;
use super::{Run, Work};
use crate::change::answer::{Action, Next, Reason, Step};
use crate::change::git::{Edit, EditKind};
use crate::change::plan::documents::Access;
use crate::change::plan::tasks::{ROOT, Task};
use serde::Serialize;

pub(super) const MOST_SURFACE_ADDITIONS: usize = 100;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Surface {
    deleted: Vec<String>,
    protected: Vec<String>,
    changed: Vec<String>,
    /// Edits outside every task's paths.
    surface_additions: Vec<String>,
    /// What Foundation's own runs left behind, which does not land.
    left_out: Vec<String>,
}

pub(super) fn is_protected(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    [
        ".github/",
        ".gitlab-ci",
        ".circleci/",
        ".ci/",
        ".claude/",
        ".codex/",
        "quality/",
        "openspec/",
        "foundation.json",
        "Jenkinsfile",
    ]
    .iter()
    .any(|it| path.starts_with(it))
        || name.starts_with(".env")
        || [".pem", ".key", "CODEOWNERS"]
            .iter()
            .any(|it| name.ends_with(it))
}

pub(super) fn shown(repository: &str, path: &str) -> String {
    if repository == ROOT {
        path.to_owned()
    } else {
        format!("{repository}:{path}")
    }
}

impl Run<'_> {
    pub(super) async fn check_surface(&mut self, work: &Work, survey: &Survey) -> Step {
        let read_only = work.plan.scopes.iter().filter(|it| it.mode == Access::Read);
        let written = Vec::from_iter(read_only.flat_map(|it| {
            survey
                .edits
                .get(&it.id)
                .into_iter()
                .flatten()
                .map(|edit| shown(&it.id, &edit.path))
        }));
        let additions = self.surface(work, survey).surface_additions;
        let mut stranded = Vec::new();
        for (id, place) in &work.places {
            stranded.extend(place.stranded().await?.iter().map(|it| shown(id, it)));
        }
        let next = if !stranded.is_empty() {
            let message = "These cannot land, because they are in a submodule or another repository, or tracked though ignored. Make them plain files that are not ignored, or remove them.";
            Next::new(Action::Repair, Reason::CannotLand, message).with("paths", stranded)
        } else if !written.is_empty() {
            Next::new(
                Action::Repair,
                Reason::ReadRepositoryChanged,
                "These files are in a repository that the change may only read. Undo the edits.",
            )
            .with("paths", written)
        } else if additions.len() > MOST_SURFACE_ADDITIONS {
            let message = format!(
                "{} files outside the tasks' paths have changed. Remove them, ignore them in .gitignore, or add them to a task's [paths:].",
                additions.len()
            );
            Next::new(Action::Repair, Reason::SurfaceTooLarge, message)
                .with("surfaceAdditions", additions)
        } else {
            return Ok(());
        };
        Err(self.repair(work, next, &survey.content))
    }

    pub fn surface(&self, work: &Work, survey: &Survey) -> Surface {
        let mut surface = Surface::default();
        for (repository, edits) in &survey.edits {
            let scopes = Vec::from_iter(
                work.plan
                    .tasks
                    .iter()
                    .filter(|it| it.repository == *repository)
                    .map(Task::scope),
            );
            for Edit { path, kind } in edits {
                let list = match kind {
                    EditKind::Deleted => &mut surface.deleted,
                    _ if is_protected(path) => &mut surface.protected,
                    _ => &mut surface.changed,
                };
                list.push(shown(repository, path));
                surface.surface_additions.extend(
                    (!scopes.iter().any(|covers| covers(path))).then(|| shown(repository, path)),
                );
            }
            let by_products = self
                .state
                .sandboxes
                .get(repository)
                .into_iter()
                .flat_map(|it| it.by_products.keys());
            surface.left_out.extend(
                by_products
                    .filter(|path| edits.iter().all(|it| it.path != **path))
                    .map(|it| shown(repository, it)),
            );
        }
        surface
    }
}
