//! Where a data directory's PostgreSQL cluster lives, and how it is first made.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use nix::unistd::{User, geteuid};
use serde::{Deserialize, Serialize};

use super::account::{Account, SYSTEM_HOME};
use super::programs::major_version;
use crate::{crypto, files};

pub const RECORD_FILE: &str = "postgres.json";
pub const ROLE: &str = "foundation";
/// Socket paths are limited to about 100 bytes, of which the file's name takes 19.
const LONGEST_SOCKET_DIR: usize = 80;

/// `postgres.json` in the data directory.
#[derive(Serialize, Deserialize)]
struct Record {
    major: u32,
    /// Relative to the data directory, unless PostgreSQL's user cannot reach that.
    home: PathBuf,
    initialised: bool,
}

#[derive(Clone)]
pub struct Cluster {
    /// Mode 0700. Holds the cluster and, if the path is short enough, the socket.
    pub home: PathBuf,
    pub account: Account,
    pub bin: PathBuf,
}

impl Cluster {
    /// Finds the cluster, or makes it. The caller holds the start lock.
    pub async fn open(data_dir: &Path, bin: PathBuf) -> anyhow::Result<Self> {
        let file = data_dir.join(RECORD_FILE);
        let mut record = if file.exists() {
            let read = serde_json::from_slice(&std::fs::read(&file)?);
            read.with_context(|| format!("{} is damaged", file.display()))?
        } else {
            let record = Record::new(data_dir, &bin).await?;
            record.save(&file)?;
            record
        };
        let home = data_dir.join(&record.home);
        let account = Account::for_folder(&home)?;
        let cluster = Self { home, account, bin };
        if !cluster.data().exists() {
            // Starting empty would look as if every memory had been forgotten.
            ensure!(
                !record.initialised,
                "the database should be in {}, but is not there. Put it back, or delete {} to start afresh",
                cluster.data().display(),
                file.display()
            );
            tracing::info!(
                "DATABASE_URL is not set, so a new, empty database is made in {}",
                cluster.data().display()
            );
            cluster.initialise().await?;
        }
        if !record.initialised {
            record.initialised = true;
            record.save(&file)?;
        }
        Ok(cluster)
    }

    pub fn data(&self) -> PathBuf {
        self.home.join("data")
    }

    pub async fn check_version(&self) -> anyhow::Result<()> {
        let stored = std::fs::read_to_string(self.data().join("PG_VERSION"))?;
        let (stored, ours) = (
            stored.trim(),
            major_version(&self.bin.join("postgres")).await?.to_string(),
        );
        ensure!(
            stored == ours,
            "{} was made by PostgreSQL {stored}, and the programs in {} are {ours}. \
             Set FOUNDRY_POSTGRES_BIN_DIR to PostgreSQL {stored}'s",
            self.data().display(),
            self.bin.display()
        );
        Ok(())
    }

    /// Every process must arrive at the same folder, whatever its environment holds.
    pub fn socket_dir(&self) -> anyhow::Result<PathBuf> {
        let home = self.home.canonicalize()?;
        if home.as_os_str().len() <= LONGEST_SOCKET_DIR {
            return Ok(home);
        }
        let name = &crypto::sha256_hex(home.as_os_str().as_encoded_bytes())[..24];
        Ok(format!("/tmp/foundation-socket-{name}").into())
    }

    /// Builds the cluster aside and then names it, so that an interrupted start leaves none.
    async fn initialise(&self) -> anyhow::Result<()> {
        let has_name = User::from_uid(geteuid()).is_ok_and(|user| user.is_some());
        ensure!(
            has_name,
            "PostgreSQL needs this user (id {}) to be in /etc/passwd; add it there, or set DATABASE_URL",
            geteuid()
        );
        self.account.claim(&self.home)?;
        let draft = tempfile::Builder::new()
            .prefix("draft-")
            .tempdir_in(&self.home)?;
        self.account.claim(draft.path())?;
        let mut initdb = self.account.command(&self.bin.join("initdb"));
        initdb.args([
            "--username",
            ROLE,
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
        ]);
        let output = initdb
            .arg(draft.path())
            .output()
            .await
            .context("cannot run initdb")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "initdb failed: {}",
            complaint.trim()
        );
        std::fs::rename(draft.keep(), self.data())?;
        Ok(std::fs::File::open(&self.home)?.sync_all()?)
    }
}

impl Record {
    async fn new(data_dir: &Path, bin: &Path) -> anyhow::Result<Self> {
        let beside = data_dir.join("postgres");
        let home = if beside.exists() || Account::for_folder(&beside)?.can_enter(data_dir) {
            "postgres".into()
        } else {
            Path::new(SYSTEM_HOME).join(format!("cluster-{}", uuid::Uuid::new_v4().simple()))
        };
        Ok(Self {
            major: major_version(&bin.join("postgres")).await?,
            home,
            initialised: false,
        })
    }

    fn save(&self, file: &Path) -> anyhow::Result<()> {
        let draft = files::Draft::beside(file)?;
        serde_json::to_writer_pretty(draft.file(), self)?;
        draft.finish()
    }
}
