//! What Land does to `openspec/`: merges a change's deltas and moves its folder to the archive.

use std::path::{Path, PathBuf};

use super::journal::Journal;
use crate::change::Project;
use crate::change::answer::{Action, Next, Reason, Step};
use crate::change::faults::Faults;
use crate::change::plan::Plan;
use crate::change::plan::tasks::ROOT;
use crate::change::project::CHANGES;
use crate::files;

/// Plans the merged living specs and the folder's move, and returns where the folder goes.
pub fn plan_archive(
    project: &Project,
    plan: &Plan,
    journal: &mut Journal<impl Fn(&str) -> anyhow::Result<PathBuf>>,
) -> Step<String> {
    let mut faults = Faults::default();
    let specs = plan.living_specs(
        |path| {
            journal
                .future(ROOT, path)
                .map_or_else(|| project.confined(&project.root.join(path)), Ok)
        },
        &mut faults,
    )?;
    if !faults.errors.is_empty() {
        return Err(Next::faults(Action::Repair, &faults.errors).into());
    }
    // A link inside the project is written through.
    let real = |path: &str| {
        let resolved = Path::new(path).ancestors().find_map(|start| {
            Some(
                project
                    .root
                    .join(start)
                    .canonicalize()
                    .ok()?
                    .join(Path::new(path).strip_prefix(start).ok()?),
            )
        });
        resolved
            .and_then(|it| Some(it.strip_prefix(&project.root).ok()?.to_str()?.to_owned()))
            .unwrap_or_else(|| path.to_owned())
    };
    let draft = journal.folder.join("staged/spec.md");
    for (path, text) in specs {
        text.iter()
            .try_for_each(|text| files::write(&draft, text))?;
        journal.add(ROOT, &real(&path), text.map(|_| draft.as_path()))?;
    }
    let is_dated = plan
        .id
        .get(..11)
        .is_some_and(|it| chrono::NaiveDate::parse_from_str(it, "%F-").is_ok());
    let date = if is_dated {
        String::new()
    } else {
        chrono::Local::now().format("%F-").to_string()
    };
    let (folder, archive) = (
        project.folder(&plan.id),
        format!("{CHANGES}/archive/{date}{}", plan.id),
    );
    if project.root.join(&archive).exists() {
        return Err(Next::wait(
            Reason::TargetEditConflict,
            "the user",
            format!("{archive} exists already; rename it"),
        )
        .into());
    }
    for path in files_under(&folder)? {
        journal.add(
            ROOT,
            &real(&format!("{archive}/{path}")),
            Some(&folder.join(&path)),
        )?;
        journal.add(ROOT, &real(&format!("{CHANGES}/{}/{path}", plan.id)), None)?;
    }
    Ok(archive)
}

pub fn files_under(folder: &Path) -> anyhow::Result<Vec<String>> {
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if !entry.file_type().is_dir() {
            paths.push(
                entry
                    .path()
                    .strip_prefix(folder)?
                    .to_string_lossy()
                    .into_owned(),
            );
        }
    }
    Ok(paths)
}
