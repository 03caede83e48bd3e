//! Private folders and file locks, with errors that name the path.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::Context;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// Creates what is missing of `path`, and leaves an existing folder's permissions alone.
pub fn create_private_dir(path: &Path) -> anyhow::Result<()> {
    // Root runs PostgreSQL as another user, who must be able to pass through but not to look.
    let mode = if nix::unistd::geteuid().is_root() {
        0o711
    } else {
        0o700
    };
    let created = DirBuilder::new().recursive(true).mode(mode).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Opens a file for appending or locking, and creates it for its owner alone.
pub fn open_private(path: &Path) -> anyhow::Result<File> {
    let opened = File::options()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// Waits for an exclusive lock, which lasts until the file is dropped or the process ends.
pub async fn lock(path: &Path) -> anyhow::Result<File> {
    wait_for_lock(open_private(path)?).await
}

pub async fn wait_for_lock(file: File) -> anyhow::Result<File> {
    Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
}

/// A private file that takes its target's place only once it is whole and on disk.
pub struct Draft {
    file: tempfile::NamedTempFile,
    folder: PathBuf,
    target: PathBuf,
}

impl Draft {
    pub fn beside(target: &Path) -> anyhow::Result<Self> {
        // A link is followed, and a device or a folder must never be replaced by a file.
        let target = target
            .canonicalize()
            .or_else(|_| std::path::absolute(target))?;
        anyhow::ensure!(
            target.is_file() || !target.exists(),
            "{} is not a regular file",
            target.display()
        );
        let folder = target.parent().unwrap_or(&target).to_owned();
        let file = tempfile::NamedTempFile::new_in(&folder)
            .with_context(|| format!("cannot write {}", target.display()))?;
        Ok(Self {
            file,
            folder,
            target,
        })
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.file().sync_all()?;
        self.file
            .persist(&self.target)
            .with_context(|| format!("cannot write {}", self.target.display()))?;
        Ok(File::open(self.folder)?.sync_all()?)
    }
}

/// The bytes as UTF-8 without a byte-order mark, whichever Unicode form that mark announced.
pub fn decoded<R: Read>(bytes: R) -> BufReader<DecodeReaderBytes<R, Vec<u8>>> {
    BufReader::with_capacity(
        1 << 16,
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes),
    )
}

/// A text file's content, with its line ends as they are.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path)
        .map(decoded)
        .and_then(std::io::read_to_string);
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// Replaces a file in one step, making its folder if need be. It keeps its permissions.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> anyhow::Result<()> {
    create_parent(path)?;
    let draft = Draft::beside(path)?;
    let permissions = path
        .metadata()
        .map_or(Permissions::from_mode(0o644), |it| it.permissions());
    draft.file().set_permissions(permissions)?;
    draft
        .file()
        .write_all(content.as_ref())
        .with_context(|| format!("cannot write {}", path.display()))?;
    draft.finish()
}

pub fn create_parent(path: &Path) -> anyhow::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

pub fn move_to(path: &Path, target: &Path) -> anyhow::Result<()> {
    create_parent(target)?;
    std::fs::rename(path, target)
        .with_context(|| format!("cannot move {} to {}", path.display(), target.display()))
}

/// Removes a file, a link or a whole folder, if it is there.
pub fn remove(path: &Path) -> anyhow::Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => std::fs::remove_dir_all(path),
        Ok(_) => std::fs::remove_file(path),
        Err(_) => Ok(()),
    };
    removed.with_context(|| format!("cannot remove {}", path.display()))
}

/// Makes a file for its owner alone, unless it exists. Of two processes, only one gives it content.
pub fn create_private(file: &Path, content: &[u8]) -> anyhow::Result<()> {
    if file.exists() {
        return Ok(());
    }
    let folder = file.parent().context("the file has no folder")?;
    create_private_dir(folder)?;
    let mut fresh = tempfile::NamedTempFile::new_in(folder)?;
    fresh.write_all(content)?;
    fresh.as_file().sync_all()?;
    if let Err(error) = fresh.persist_noclobber(file) {
        anyhow::ensure!(file.exists(), "cannot write {}: {error}", file.display());
    }
    Ok(())
}

/// Refuses a path that leads out of `root`, through a symbolic link or otherwise. It need not exist.
pub fn confined(root: &Path, path: &Path) -> anyhow::Result<PathBuf> {
    let existing = path
        .ancestors()
        .find(|it| it.symlink_metadata().is_ok())
        .unwrap_or(path);
    let climbs = path
        .strip_prefix(existing)
        .is_ok_and(|rest| !is_inside(rest));
    anyhow::ensure!(
        !climbs && existing.canonicalize().is_ok_and(|it| it.starts_with(root)),
        "{} leads outside {}",
        path.display(),
        root.display()
    );
    Ok(path.to_owned())
}

/// Whether a relative path stays under its start.
pub fn is_inside(path: &Path) -> bool {
    path.components()
        .all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
}

/// Whether a walk through a user's folder should pass over this name.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name == "node_modules" || name == "__MACOSX"
}
