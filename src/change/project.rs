//! A project: its policy, its repositories, and where each kind of state lives.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::faults::Faults;
use super::plan::documents::{Repository, Topology};
use super::plan::tasks::ROOT;
use super::policy::{self, Policy};
use super::{Changes, check_name, pretty};
use crate::files;

const TOPOLOGY: &str = "openspec/repositories.yaml";
pub const CHANGES: &str = "openspec/changes";

#[derive(Clone)]
pub struct Project {
    /// Has no symbolic link in it.
    pub root: PathBuf,
    pub policy: Policy,
    pub(super) repositories: Vec<Repository>,
    pub(super) changes: Arc<Changes>,
}

impl Project {
    /// A project that has no policy file gets the strict defaults.
    pub(super) fn bare(changes: &Arc<Changes>, root: PathBuf) -> anyhow::Result<Self> {
        let project = Self {
            root,
            policy: Policy::default(),
            repositories: vec![Repository::default()],
            changes: Arc::clone(changes),
        };
        for path in [
            policy::FILE,
            TOPOLOGY,
            "openspec/changes/archive",
            "openspec/investigations",
        ] {
            project.confined(&project.root.join(path))?;
        }
        // A cloned repository could bring a link that sends state somewhere else.
        let is_source = |it: &walkdir::DirEntry| {
            it.depth() == 2
                && it
                    .path()
                    .parent()
                    .is_some_and(|it| it.ends_with("sandboxes") || it.ends_with("git"))
        };
        let mut walk = walkdir::WalkDir::new(project.state(""))
            .max_depth(3)
            .into_iter();
        while let Some(Ok(entry)) = walk.next() {
            ensure!(
                !entry.path_is_symlink(),
                "{} is a symbolic link; remove it",
                entry.path().display()
            );
            if is_source(&entry) && entry.file_type().is_dir() {
                walk.skip_current_dir();
            }
        }
        project.confined(&project.state(""))?;
        Ok(project)
    }

    pub(super) fn open(
        changes: &Arc<Changes>,
        root: PathBuf,
        faults: &mut Faults,
    ) -> anyhow::Result<Self> {
        let mut project = Self::bare(changes, root)?;
        let (file, topology) = (project.root.join(policy::FILE), project.root.join(TOPOLOGY));
        ensure!(
            file.exists(),
            "{} has no {}; run `foundation init` there",
            project.root.display(),
            policy::FILE
        );
        project.policy = Policy::read(&files::read_text(&file)?, faults);
        if topology.exists() {
            let listed = faults
                .read::<Topology>(TOPOLOGY, &files::read_text(&topology)?)
                .repositories;
            for (at, repository) in listed.iter().enumerate() {
                let is_repeated = listed[..at]
                    .iter()
                    .any(|it| it.id == repository.id || it.path == repository.path);
                if check_name(&repository.id).is_err()
                    || is_repeated
                    || (repository.id == ROOT) != (repository.path == Path::new("."))
                {
                    faults.add(
                        TOPOLOGY,
                        format!("$.repositories[{at}]"),
                        "its id or path is missing, repeated or not plain",
                        "Give each its own id and path; only root is \".\"",
                    );
                }
            }
            project.repositories.splice(..0, listed);
        }
        Ok(project)
    }

    /// With its real path.
    pub(super) fn repository(&self, id: &str) -> anyhow::Result<Repository> {
        let listed = self
            .repositories
            .iter()
            .find(|it| it.id == id)
            .with_context(|| format!("{TOPOLOGY} has no repository {id}"))?;
        let path = self
            .root
            .join(&listed.path)
            .canonicalize()
            .with_context(|| format!("cannot open {}", listed.path.display()))?;
        ensure!(
            listed.allow_outside_root || path.starts_with(&self.root),
            "{} is outside the project, which needs allowOutsideRoot",
            path.display()
        );
        self.changes.check_roots(&path)?;
        Ok(Repository {
            path,
            ..listed.clone()
        })
    }

    pub(super) fn confined(&self, path: &Path) -> anyhow::Result<PathBuf> {
        files::confined(&self.root, path)
    }

    pub(super) fn folder(&self, id: &str) -> PathBuf {
        self.root.join(CHANGES).join(id)
    }

    pub(super) fn state(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(".foundation").join(path)
    }

    pub(super) fn open_changes(&self) -> anyhow::Result<Vec<String>> {
        Ok(names_in(&self.root.join(CHANGES))
            .into_iter()
            .filter(|it| it != "archive" && self.folder(it).is_dir())
            .collect())
    }

    /// Opens a lock's file. This comes before any other state is written, so it also keeps Git out.
    pub(super) fn lock_file(&self, name: &str) -> anyhow::Result<File> {
        let (ignore, path) = (
            self.state(".gitignore"),
            self.state(format!("locks/{name}")),
        );
        if !ignore.exists() {
            files::write(&ignore, "*\n")?;
        }
        files::create_parent(&path)?;
        files::open_private(&path)
    }

    /// Reads, changes and writes a file of state, alone among all processes. For short edits only.
    pub(super) fn update<T: DeserializeOwned + Serialize + Default, R>(
        &self,
        name: &str,
        edit: impl FnOnce(&mut T) -> R,
    ) -> anyhow::Result<R> {
        let lock = self.lock_file(name)?;
        lock.lock()?;
        let mut value: T = read_json(&self.state(name))?.unwrap_or_default();
        let before = pretty(&value);
        let result = edit(&mut value);
        let after = pretty(&value);
        if after != before {
            files::write(&self.state(name), after)?;
        }
        Ok(result)
    }

    pub(super) fn audit(&self, subject: &str, event: &str, details: Value) -> anyhow::Result<()> {
        self.append("audit.jsonl", subject, event, details)
    }

    pub(super) fn append(
        &self,
        journal: &str,
        subject: &str,
        event: &str,
        details: Value,
    ) -> anyhow::Result<()> {
        let line = json!({"at": chrono::Utc::now(), "subject": subject, "event": event, "details": details});
        files::create_parent(&self.state(journal))?;
        Ok(files::open_private(&self.state(journal))?.write_all(format!("{line}\n").as_bytes())?)
    }
}

/// Sorted, without hidden ones. A folder that is missing has none.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(
        entries
            .filter_map(|it| it.file_name().into_string().ok())
            .filter(|it| !it.starts_with('.')),
    );
    names.sort();
    names
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let read = || {
        serde_json::from_str(&files::read_text(path)?)
            .with_context(|| format!("{} is damaged", path.display()))
    };
    path.exists().then(read).transpose()
}
