//! A set of file changes that can be made, resumed after a crash, and taken back.
//!
//! Before any target is touched, its present and future contents are both copied aside and
//! synced. Each target is then replaced by one rename, so it is always in one of its two states.
//! A target in neither was edited by someone else, and is never overwritten.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{crypto, files};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub repository: String,
    pub path: String,
    /// Fingerprints. None means that there is no file.
    before: Option<String>,
    after: Option<String>,
}

/// Kills the process at the point that a test counts to.
pub fn crash_point() {
    #[cfg(debug_assertions)]
    {
        use std::sync::atomic::{AtomicUsize, Ordering};
        static PASSED: AtomicUsize = AtomicUsize::new(0);
        if std::env::var("FOUNDATION_TEST_CRASH_POINT")
            .is_ok_and(|it| it == PASSED.fetch_add(1, Ordering::Relaxed).to_string())
        {
            let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
        }
    }
}

/// What a repository has at `path`. Past a symbolic link there is nothing, as Git sees it.
pub fn fingerprint_in(root: &Path, path: &str) -> anyhow::Result<Option<String>> {
    let is_past_link = Path::new(path)
        .ancestors()
        .skip(1)
        .any(|it| root.join(it).is_symlink());
    if is_past_link {
        Ok(None)
    } else {
        fingerprint(&root.join(path))
    }
}

/// A folder counts as no file, since its files have entries of their own.
fn fingerprint(path: &Path) -> anyhow::Result<Option<String>> {
    let read = || match path.symlink_metadata() {
        Ok(found) if found.is_symlink() => {
            Ok(Some(format!("link {}", path.read_link()?.display())))
        }
        Ok(found) if found.is_file() => Ok(Some(format!(
            "{} {}",
            if found.permissions().mode() & 0o100 == 0 {
                "file"
            } else {
                "program"
            },
            crypto::sha256_hex(std::fs::read(path)?)
        ))),
        _ => std::io::Result::Ok(None),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Makes `target` a copy of the file or link `source` in one step, or removes it.
pub fn put(source: Option<&Path>, target: &Path) -> anyhow::Result<()> {
    let Some(source) = source else {
        return if target.is_dir() && !target.is_symlink() {
            Ok(())
        } else {
            files::remove(target)
        };
    };
    files::create_parent(target)?;
    let partial = partial_beside(target);
    files::remove(&partial)?;
    let copy = || {
        match source.read_link() {
            Ok(destination) => std::os::unix::fs::symlink(destination, &partial)?,
            Err(_) => {
                std::fs::copy(source, &partial).and_then(|_| File::open(&partial)?.sync_all())?
            }
        }
        // Only an empty folder gives way.
        let _ = std::fs::remove_dir(target);
        std::fs::rename(&partial, target)?;
        File::open(target.parent().unwrap_or(target))?.sync_all()
    };
    copy()
        .inspect_err(|_| drop(std::fs::remove_file(&partial)))
        .with_context(|| format!("cannot write {}", target.display()))
}

fn partial_beside(target: &Path) -> PathBuf {
    target.with_file_name(".foundation-partial")
}

impl Entry {
    fn on(&self, side: Side) -> &Option<String> {
        if side == Side::Before {
            &self.before
        } else {
            &self.after
        }
    }
}

pub struct Journal<'a, F> {
    /// Holds the copies.
    pub folder: PathBuf,
    pub entries: &'a mut Vec<Entry>,
    /// A repository's checkout.
    pub checkout: F,
}

impl<F: Fn(&str) -> anyhow::Result<PathBuf>> Journal<'_, F> {
    fn copy(&self, side: Side, entry: &Entry) -> Option<PathBuf> {
        entry
            .on(side)
            .as_ref()
            .map(|_| self.slot(side, &entry.repository, &entry.path))
    }

    fn slot(&self, side: Side, repository: &str, path: &str) -> PathBuf {
        // Flat, since a file, a link and a folder can each have had one name.
        let name = crate::text::size::prefix(path.rsplit('/').next().unwrap_or(path), 50);
        self.folder.join(format!(
            "{side:?}/{repository}/{}-{name}",
            &crypto::sha256_hex(path)[..16]
        ))
    }

    pub fn target(&self, entry: &Entry) -> anyhow::Result<PathBuf> {
        let root = (self.checkout)(&entry.repository)?;
        anyhow::ensure!(
            crate::files::is_inside(Path::new(&entry.path)),
            "{} is outside its repository",
            entry.path
        );
        Ok(root.join(&entry.path))
    }

    fn found(&self, entry: &Entry) -> anyhow::Result<Option<String>> {
        fingerprint_in(&(self.checkout)(&entry.repository)?, &entry.path)
    }

    /// Where a file's content will come from, if the journal changes it.
    pub fn future(&self, repository: &str, path: &str) -> Option<PathBuf> {
        self.entries
            .iter()
            .any(|it| it.repository == repository && it.path == path)
            .then(|| self.slot(Side::After, repository, path))
    }

    /// Plans for a path to hold what `source` holds, or nothing. It replaces an earlier plan for that path.
    pub fn add(
        &mut self,
        repository: &str,
        path: &str,
        source: Option<&Path>,
    ) -> anyhow::Result<()> {
        let mut entry = Entry {
            repository: repository.to_owned(),
            path: path.to_owned(),
            before: None,
            after: None,
        };
        let (target, before, after) = (
            self.target(&entry)?,
            self.slot(Side::Before, repository, path),
            self.slot(Side::After, repository, path),
        );
        put(self.found(&entry)?.map(|_| target.as_path()), &before)?;
        put(source, &after)?;
        (entry.before, entry.after) = (fingerprint(&before)?, fingerprint(&after)?);
        // Git knows only whether a file is a program, so one that was private stays so.
        if let (Ok(old), Ok(new)) = (before.symlink_metadata(), after.symlink_metadata())
            && old.is_file()
            && new.is_file()
            && (old.permissions().mode() ^ new.permissions().mode()) & 0o100 == 0
        {
            std::fs::set_permissions(&after, old.permissions())?;
        }
        self.entries
            .retain(|it| (&it.repository, &it.path) != (&entry.repository, &entry.path));
        self.entries.push(entry);
        Ok(())
    }

    /// The targets that are not as `sides` would have them.
    pub fn strays(&self, sides: &[Side]) -> anyhow::Result<Vec<PathBuf>> {
        let mut strays = Vec::new();
        for entry in self.entries.iter() {
            let target = self.target(entry)?;
            let found = self.found(entry)?;
            strays.extend(
                sides
                    .iter()
                    .all(|side| *entry.on(*side) != found)
                    .then_some(target),
            );
        }
        Ok(strays)
    }

    /// Brings every target that is on the other side to `side`, one repository after another.
    pub fn turn_to(&self, side: Side) -> anyhow::Result<()> {
        let other = if side == Side::Before {
            Side::After
        } else {
            Side::Before
        };
        for repository in self.entries.chunk_by(|a, b| a.repository == b.repository) {
            // Removals go first, since a file and a folder may be trading places.
            let (removals, writes): (Vec<&Entry>, Vec<&Entry>) =
                repository.iter().partition(|it| it.on(side).is_none());
            for entry in removals.into_iter().chain(writes) {
                let (target, root) = (self.target(entry)?, (self.checkout)(&entry.repository)?);
                let folder = target.parent().unwrap_or(&root);
                crash_point();
                if self.found(entry)? == *entry.on(other) && entry.before != entry.after {
                    crate::files::confined(&root, folder)?;
                    put(self.copy(side, entry).as_deref(), &target)?;
                }
                let _ = std::fs::remove_file(partial_beside(&target));
                folder
                    .ancestors()
                    .take_while(|it| *it != root && std::fs::remove_dir(it).is_ok())
                    .for_each(drop);
            }
        }
        Ok(())
    }
}
