//! Finds JSON specs, and writes a session's progress back into one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::outline::Outline;
use super::refusal::{Code, Result};
use super::spec_json::{AUTHOR, SPEC_ROOT, journaled};
use crate::change::faults::Faults;
use crate::change::plan::usual_test_command;
use crate::change::project::names_in;
use crate::change::{Project, pretty};
use crate::files;

const FOLDERS: [&str; 4] = ["active", "pending", "completed", "archived"];
const MOST_SPEC_BYTES: u64 = 8 << 20;

impl Project {
    /// The configured folder, or the nearest `specs/` that has a status folder, at most two levels down.
    pub(super) fn specs_dir(&self) -> anyhow::Result<PathBuf> {
        if let Some(configured) = &self.changes.config.workspace.specs_dir {
            let real = configured.canonicalize().unwrap_or(configured.clone());
            return self.changes.check_roots(&real).map(|()| real);
        }
        let has_specs = |folder: &PathBuf| FOLDERS.iter().any(|it| folder.join(it).is_dir());
        let below = || {
            names_in(&self.root)
                .into_iter()
                .map(|it| self.root.join(it).join("specs"))
                .find(has_specs)
        };
        self.confined(
            &Some(self.root.join("specs"))
                .filter(has_specs)
                .or_else(below)
                .unwrap_or_else(|| self.root.join("specs")),
        )
    }

    /// What is in the specs folder is bookkeeping, and no part of the work that a gate judges.
    pub(super) fn spec_folders(&self) -> anyhow::Result<Vec<String>> {
        let specs = self.specs_dir()?;
        let inside = specs.strip_prefix(&self.root).into_iter();
        Ok(inside
            .flat_map(|specs| {
                FOLDERS
                    .iter()
                    .chain(&[".autonomy"])
                    .map(|it| specs.join(it).display().to_string())
            })
            .collect())
    }

    pub(super) fn spec_file(&self, spec_id: &str) -> anyhow::Result<Option<PathBuf>> {
        let specs = self.specs_dir()?;
        let found = FOLDERS
            .iter()
            .map(|it| specs.join(it).join(format!("{spec_id}.json")))
            .find(|it| it.exists());
        found
            .map(|it| files::confined(&specs.canonicalize()?, &it))
            .transpose()
    }

    pub(super) fn read_spec(&self, spec_id: &str, file: &Path) -> Result<Outline> {
        let (name, mut faults) = (file.display().to_string(), Faults::default());
        Code::ValidationError.unless(
            file.metadata().is_ok_and(|it| it.len() <= MOST_SPEC_BYTES),
            format!("{name} is larger than 8 MiB"),
        )?;
        let value = faults.parse(&name, &files::read_text(file)?);
        let outline = value.map(|it| {
            Outline::of_spec(
                &name,
                spec_id,
                it,
                usual_test_command(&self.root),
                &mut faults,
            )
        });
        faults
            .check()
            .map_err(|error| Code::ValidationError.because(error.to_string()))?;
        Ok(outline.unwrap_or_default())
    }

    /// Each JSON spec's folder and id.
    pub(super) fn specs(&self) -> anyhow::Result<Vec<(&'static str, String)>> {
        let specs = self.specs_dir()?;
        let ids = |folder: &'static str| {
            names_in(&specs.join(folder))
                .into_iter()
                .filter_map(move |it| Some((folder, it.strip_suffix(".json")?.to_owned())))
        };
        Ok(FOLDERS.into_iter().flat_map(ids).collect())
    }

    /// Whether someone has asked for the spec's session to stop. The file stays until the pause is saved.
    pub(super) fn stop_signal(&self, spec_id: &str) -> anyhow::Result<Option<PathBuf>> {
        Ok(Some(
            self.specs_dir()?
                .join(format!(".autonomy/signals/{spec_id}.stop")),
        )
        .filter(|it| it.is_file()))
    }
}

/// Marks `done` items and phases completed, with the counts above them. It changes nothing else, and nothing twice.
pub fn write_progress(file: &Path, done: &BTreeSet<&String>, note: &str) -> anyhow::Result<()> {
    let text = files::read_text(file)?;
    let mut spec: Value = serde_json::from_str(&text)?;
    let (before, now) = (spec.clone(), chrono::Utc::now());
    let mut order = vec![SPEC_ROOT.to_owned()];
    for at in 0.. {
        let Some(id) = order.get(at).filter(|_| at < 1 << 20) else {
            break;
        };
        order.extend(children(&spec["hierarchy"][id]));
    }
    let mut journal = spec["journal"].as_array().cloned().unwrap_or_default();
    let (known, length) = (journaled(&journal), journal.len());
    let entry = |id: &str, title: String| json!({"timestamp": now, "entry_type": "status_change", "task_id": id, "title": title, "content": note, "author": AUTHOR});
    journal.extend(
        (!known.contains(SPEC_ROOT)).then(|| entry(SPEC_ROOT, "First session started".to_owned())),
    );
    for id in order.iter().rev() {
        let (nodes, node) = (&spec["hierarchy"], &spec["hierarchy"][id]);
        let (children, was_completed) = (children(node), node["status"] == "completed");
        let sum = |name: &str| {
            children
                .iter()
                .filter_map(|it| nodes[it][name].as_u64())
                .sum::<u64>()
        };
        let is_completed =
            match children.is_empty() && node["type"] != "group" || node["type"] == "phase" {
                true => done.contains(id),
                false => children.iter().all(|it| nodes[it]["status"] == "completed"),
            };
        let counts = if children.is_empty() && node["type"] != "phase" && node["type"] != "group" {
            (1, u64::from(is_completed))
        } else {
            (sum("total_tasks"), sum("completed_tasks"))
        };
        let status = match node["status"].as_str() {
            _ if is_completed => "completed",
            Some("blocked") => "blocked",
            _ if counts.1 > 0 => "in_progress",
            Some("in_progress") => "in_progress",
            _ => "pending",
        };
        if done.contains(id) && !(was_completed && known.contains(id)) {
            journal.push(entry(id, format!("Completed {id}")));
        }
        if let Some(node) = spec["hierarchy"].get_mut(id).filter(|it| it.is_object()) {
            (node["status"], node["total_tasks"], node["completed_tasks"]) =
                (status.into(), counts.0.into(), counts.1.into());
        }
    }
    if spec != before || journal.len() > length {
        (spec["journal"], spec["last_updated"]) = (journal.into(), json!(now));
        files::write(
            file,
            pretty(&spec).replace('\n', if text.contains("\r\n") { "\r\n" } else { "\n" }),
        )?;
    }
    Ok(())
}

fn children(node: &Value) -> Vec<String> {
    node["children"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| Some(it.as_str()?.to_owned()))
        .collect()
}
