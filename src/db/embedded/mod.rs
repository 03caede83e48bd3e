//! The PostgreSQL server that Foundation runs for itself, shared by all its processes.
//!
//! Three file locks in the data directory coordinate them. The kernel drops a lock when its holder
//! dies, so no crash leaves anything to repair.
//!
//! - `start.lock` is held while starting or stopping the server.
//! - `users.lock` is shared by every process that uses it. Whoever can take it alone is the last.
//! - `server.lock` is PostgreSQL's standard input, so it is held while any of its processes lives.

mod account;
mod cluster;
pub mod programs;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::statvfs::statvfs;
use nix::unistd::Pid;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::process::Child;
use tokio::time::sleep;

use crate::config::Storage;
use crate::files;
use cluster::Cluster;

const PORT: u16 = 5432;
const POLL: Duration = Duration::from_millis(5);
const WATCH_EVERY: Duration = Duration::from_millis(250);
/// Recovery after a crash replays up to a gigabyte of log.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_LOG: u64 = 10 << 20;

pub fn exists_in(data_dir: &Path) -> bool {
    data_dir.join(cluster::RECORD_FILE).exists()
}

/// The cluster that this process uses, if it uses the embedded server.
static CLUSTER: OnceLock<PathBuf> = OnceLock::new();

/// A full disk stops PostgreSQL and keeps it from starting, so it cannot say why itself.
pub fn is_out_of_space() -> bool {
    const LOG_SEGMENT: u128 = 16 << 20;
    let disk = CLUSTER.get().and_then(|it| statvfs(it).ok());
    disk.is_some_and(|it| {
        u128::from(it.blocks_available()) * u128::from(it.fragment_size()) < LOG_SEGMENT
    })
}

/// This process's share in the running server.
pub struct Server {
    instance: Instance,
    users: File,
    watchdog: tokio::task::AbortHandle,
}

#[derive(Clone)]
struct Instance {
    data_dir: PathBuf,
    socket_dir: PathBuf,
    cluster: Cluster,
}

impl Server {
    /// Installs, initialises and starts whatever is missing.
    pub async fn join(storage: &Storage) -> anyhow::Result<Self> {
        let data_dir = storage.data_dir()?;
        files::create_private_dir(&data_dir)
            .context("set FOUNDRY_DATA_DIR to a writable folder, or set DATABASE_URL")?;
        let bin = programs::bin_dir(storage).await?;
        let _starting = files::lock(&data_dir.join("start.lock")).await?;
        let users = files::open_private(&data_dir.join("users.lock"))?;
        users.lock_shared()?;
        let cluster = Cluster::open(&data_dir, bin).await?;
        let _ = CLUSTER.set(cluster.data());
        let instance = Instance {
            data_dir,
            socket_dir: cluster.socket_dir()?,
            cluster,
        };
        instance.ensure_running().await?;
        let watchdog = tokio::spawn(instance.clone().watch()).abort_handle();
        Ok(Self {
            instance,
            users,
            watchdog,
        })
    }

    pub fn connect_options(&self) -> PgConnectOptions {
        PgConnectOptions::new_without_pgpass()
            .socket(&self.instance.socket_dir)
            .port(PORT)
            .ssl_mode(PgSslMode::Disable)
            .username(cluster::ROLE)
            .database("postgres")
    }

    /// The same, for PostgreSQL's own programs.
    pub fn url(&self) -> String {
        let socket_dir = self.instance.socket_dir.as_os_str().as_encoded_bytes();
        let host = percent_encoding::percent_encode(socket_dir, percent_encoding::NON_ALPHANUMERIC);
        format!(
            "postgresql:///postgres?user={}&host={host}&port={PORT}",
            cluster::ROLE
        )
    }

    pub fn cluster_dir(&self) -> PathBuf {
        self.instance.cluster.data()
    }

    /// Stops the server if no other process uses it.
    pub async fn leave(&self) -> anyhow::Result<()> {
        self.watchdog.abort();
        let _stopping = files::lock(&self.instance.data_dir.join("start.lock")).await?;
        self.users.unlock()?;
        if self.users.try_lock().is_err() {
            return Ok(());
        }
        self.users.unlock()?;
        self.instance.stop().await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.watchdog.abort();
    }
}

/// What `postmaster.pid` says.
struct Postmaster {
    pid: Pid,
    ready: bool,
}

impl Instance {
    fn postmaster(&self) -> Option<Postmaster> {
        let text = std::fs::read_to_string(self.cluster.data().join("postmaster.pid")).ok()?;
        let pid = text.lines().next()?.parse().ok().filter(|pid| *pid > 1)?;
        let ready = text
            .lines()
            .nth(7)
            .is_some_and(|status| status.trim() == "ready");
        Some(Postmaster {
            pid: Pid::from_raw(pid),
            ready,
        })
    }

    fn socket(&self) -> PathBuf {
        self.socket_dir.join(format!(".s.PGSQL.{PORT}"))
    }

    fn listens(&self) -> bool {
        std::os::unix::net::UnixStream::connect(self.socket()).is_ok()
    }

    /// The server's lock, if every one of its processes has ended.
    fn vacancy(&self) -> anyhow::Result<Option<File>> {
        let lock = files::open_private(&self.data_dir.join("server.lock"))?;
        Ok(lock.try_lock().is_ok().then_some(lock))
    }

    fn log_file(&self) -> PathBuf {
        self.data_dir.join("postgres.log")
    }

    /// The caller holds the start lock.
    async fn ensure_running(&self) -> anyhow::Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        let mut started: Option<Child> = None;
        while !(self.postmaster().is_some_and(|it| it.ready) && self.listens()) {
            match &mut started {
                Some(child) => ensure!(
                    child.try_wait()?.is_none(),
                    "PostgreSQL did not start: {}",
                    last_lines(&self.log_file())
                ),
                None => {
                    if let Some(lock) = self.vacancy()? {
                        started = Some(self.spawn(lock).await?);
                    }
                }
            }
            let log = self.log_file();
            ensure!(
                Instant::now() < deadline,
                "PostgreSQL is not answering; see {}",
                log.display()
            );
            sleep(POLL).await;
        }
        if let Some(mut child) = started {
            tokio::spawn(async move { child.wait().await });
        }
        Ok(())
    }

    async fn spawn(&self, lock: File) -> anyhow::Result<Child> {
        let Cluster { account, bin, .. } = &self.cluster;
        self.cluster.check_version().await?;
        account.claim(&self.socket_dir)?;
        // The lock shows that these name a dead process, though its id may have been reused.
        // PostgreSQL still checks for its old shared memory before it starts.
        let _ = std::fs::remove_file(self.cluster.data().join("postmaster.pid"));
        let _ = std::fs::remove_file(self.socket().with_added_extension("lock"));
        let log = files::open_private(&self.log_file())?;
        if log.metadata()?.len() > LONGEST_LOG {
            log.set_len(0)?;
        }
        let socket_dir = self.socket_dir.display().to_string().replace('"', "\"\"");
        let settings = [
            format!("unix_socket_directories=\"{socket_dir}\""),
            format!("port={PORT}"),
        ];
        let fixed = [
            "listen_addresses=",
            "fsync=on",
            "synchronous_commit=on",
            "max_connections=200",
            "jit=off",
            // Details and statements can quote memories.
            "log_error_verbosity=terse",
            "log_min_error_statement=panic",
            "log_checkpoints=off",
        ];
        let mut postgres = account.command(&bin.join("postgres"));
        postgres.arg("-D").arg(self.cluster.data());
        for setting in settings.iter().map(String::as_str).chain(fixed) {
            postgres.args(["-c", setting]);
        }
        // Its own group, so that Ctrl-C in one process's terminal does not stop it for the others.
        postgres
            .stdin(lock)
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        postgres.spawn().context("cannot run postgres")
    }

    /// Starts the server again whenever it dies.
    async fn watch(self) {
        let mut pause = WATCH_EVERY;
        loop {
            sleep(pause).await;
            pause = WATCH_EVERY;
            if !matches!(self.vacancy(), Ok(Some(_))) {
                continue;
            }
            tracing::warn!("PostgreSQL stopped; starting it again");
            let restarted = async {
                let _starting = files::lock(&self.data_dir.join("start.lock")).await?;
                self.ensure_running().await
            };
            if let Err(error) = restarted.await {
                tracing::error!(error = format!("{error:#}"), "PostgreSQL cannot be started");
                pause = 8 * WATCH_EVERY;
            }
        }
    }

    async fn stop(&self) -> anyhow::Result<()> {
        // A process id alone could be a stranger's by now.
        let Some(postmaster) = self.postmaster().filter(|_| self.listens()) else {
            return Ok(());
        };
        kill(postmaster.pid, Signal::SIGINT)?;
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.vacancy()?.is_none() {
            ensure!(Instant::now() < deadline, "PostgreSQL is still stopping");
            sleep(POLL).await;
        }
        Ok(())
    }
}

fn last_lines(log: &Path) -> String {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<&str> = text.lines().collect();
    format!(
        "{} (from {})",
        lines[lines.len().saturating_sub(3)..].join(" | "),
        log.display()
    )
}
