//! Private folders and file locks, with errors that name the path.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Context;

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
    let file = open_private(path)?;
    Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
}
