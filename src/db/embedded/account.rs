//! The user that PostgreSQL runs as. It refuses to be root, and containers and CI are root.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};
use nix::unistd::{User, geteuid};
use tokio::process::Command;

use crate::files;

/// Where root keeps what the unprivileged user must reach, since root's home is closed to it.
pub const SYSTEM_HOME: &str = "/var/lib/foundation";

pub fn is_root() -> bool {
    geteuid().is_root()
}

#[derive(Debug, Clone, Copy)]
pub struct Account {
    uid: u32,
    gid: u32,
}

impl Account {
    /// The owner of `folder` if it is in use, since only its owner can run a cluster.
    pub fn for_folder(folder: &Path) -> anyhow::Result<Self> {
        if !is_root() {
            let (uid, gid) = (geteuid().as_raw(), nix::unistd::getegid().as_raw());
            return Ok(Self { uid, gid });
        }
        if let Ok(found) = folder.metadata()
            && found.uid() != 0
        {
            return Ok(Self {
                uid: found.uid(),
                gid: found.gid(),
            });
        }
        // Other services may run as nobody, so an account of our own is better where there is one.
        let user = (["foundation", "postgres", "nobody"].iter())
            .find_map(|name| User::from_name(name).ok().flatten())
            .context("PostgreSQL cannot run as root: create a user named foundation")?;
        Ok(Self {
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
        })
    }

    /// Whether this account can pass through `folder` and everything above it.
    pub fn can_enter(self, folder: &Path) -> bool {
        let open_to_us =
            |found: std::fs::Metadata| found.uid() == self.uid || found.mode() & 0o001 != 0;
        let passable = |folder: &Path| folder.metadata().is_ok_and(open_to_us);
        !is_root()
            || folder
                .canonicalize()
                .is_ok_and(|real| real.ancestors().all(passable))
    }

    /// Makes `folder` exist for this account alone.
    pub fn claim(self, folder: &Path) -> anyhow::Result<()> {
        files::create_private_dir(folder)?;
        let owner = folder.symlink_metadata()?.uid();
        ensure!(
            owner == self.uid || owner == geteuid().as_raw(),
            "{} belongs to another user (id {owner})",
            folder.display()
        );
        if owner != self.uid {
            std::os::unix::fs::chown(folder, Some(self.uid), Some(self.gid))?;
        }
        Ok(std::fs::set_permissions(
            folder,
            PermissionsExt::from_mode(0o700),
        )?)
    }

    /// A command with none of our environment, which holds keys and may hold `PG*` settings.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("LC_ALL", "C");
        command.current_dir("/").stdin(Stdio::null());
        if is_root() {
            command.uid(self.uid).gid(self.gid);
        }
        command
    }
}
