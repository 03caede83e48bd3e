//! The program under test: processes that share a data directory of their own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::process::{Child, Command};

use crate::client::Client;
use crate::stand_in::{KEY, StandIn};

pub const ADMIN_KEY: &str = "trial-admin-7c1e94b0";
pub const READER_KEY: &str = "trial-reader-52d8a6f3";

pub struct Install {
    program: PathBuf,
    folder: tempfile::TempDir,
}

pub struct Server {
    command: Command,
    child: Child,
    log: PathBuf,
    pub client: Client,
}

/// What `postmaster.pid` says.
pub struct Postgres {
    pub pid: Pid,
    pub is_ready: bool,
}

impl Install {
    /// `settings` are more lines of `[research]`.
    pub fn new(
        program: &Path,
        stand_in: &StandIn,
        settings: &str,
        under: &Path,
    ) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir_in(under)?;
        // Under root, PostgreSQL's own user must be able to reach its cluster here.
        std::fs::set_permissions(
            folder.path(),
            std::os::unix::fs::PermissionsExt::from_mode(0o711),
        )?;
        let (url, model) = (&stand_in.url, stand_in.model("stand-in"));
        let file = format!(
            "[openai]\nbase_url = \"{url}/v1\"\n[research]\ndefault_provider = {model:?}\ntavily_base_url = \"{url}/tavily\"\ntavily_api_key = {KEY:?}\n{settings}"
        );
        std::fs::write(folder.path().join(".foundry-mcp.toml"), file)?;
        Ok(Self {
            program: program.to_owned(),
            folder,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes a repository that is set up for the change loop, and returns its path.
    pub fn project(&self) -> anyhow::Result<String> {
        let root = self.path("project");
        std::fs::create_dir(&root)?;
        let script = r#"git init -q && "$0" init && git add -A && git -c user.name=Trial -c user.email=trial@example.com commit -qm Start"#;
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", script])
            .arg(&self.program)
            .current_dir(&root);
        let made = shell
            .env_clear()
            .envs(std::env::var_os("PATH").map(|it| ("PATH", it)))
            .env("HOME", self.path(""))
            .output()?;
        ensure!(
            made.status.success(),
            "cannot make a project: {}",
            String::from_utf8_lossy(&made.stderr)
        );
        Ok(root.display().to_string())
    }

    /// The program with this installation's settings, and none of the user's own.
    pub fn command(&self, variables: &[(&str, &str)]) -> anyhow::Result<Command> {
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or(std::env::home_dir().map(|home| home.join(".cache")));
        let is_passed_on = |name: &str| {
            name == "PATH"
                || name == "FOUNDRY_CACHE_DIR"
                || name.starts_with("SSL_")
                || name.to_lowercase().ends_with("_proxy")
        };
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| is_passed_on(name)));
        command
            .env(
                "XDG_CACHE_HOME",
                cache.context("there is no home directory")?,
            )
            .env("HOME", self.path(""))
            .env("FOUNDRY_DATA_DIR", self.path("data"));
        command.envs([
            ("FOUNDATION_ADMIN_KEY", ADMIN_KEY),
            ("REQUEST_RATE_LIMIT_PER_MINUTE", "0"),
            ("METRICS_ENABLED", "true"),
            ("MCP_TOOL_PROFILE", "full"),
            ("EXPOSE_MAINTENANCE_TOOLS", "true"),
        ]);
        command
            .envs(variables.iter().copied())
            .current_dir("/")
            .kill_on_drop(true);
        Ok(command)
    }

    fn cluster(&self) -> Option<PathBuf> {
        let record: Value =
            serde_json::from_slice(&std::fs::read(self.path("data/postgres.json")).ok()?).ok()?;
        Some(self.path("data").join(record["home"].as_str()?))
    }

    pub fn postgres(&self) -> Option<Postgres> {
        let text = std::fs::read_to_string(self.cluster()?.join("data/postmaster.pid")).ok()?;
        Some(Postgres {
            pid: Pid::from_raw(text.lines().next()?.parse().ok().filter(|it| *it > 1)?),
            is_ready: text.lines().nth(7).is_some_and(|it| it.trim() == "ready"),
        })
    }
}

impl Drop for Install {
    fn drop(&mut self) {
        if self
            .postgres()
            .is_some_and(|it| kill(it.pid, Signal::SIGQUIT).is_ok())
        {
            // The lock is free once every process of the server has gone.
            let _ = std::fs::File::open(self.path("data/server.lock")).and_then(|lock| lock.lock());
        }
        let _ = self.cluster().map(std::fs::remove_dir_all);
    }
}

impl Server {
    pub async fn start(install: &Install, variables: &[(&str, &str)]) -> anyhow::Result<Self> {
        let port = std::net::TcpListener::bind("127.0.0.1:0")?
            .local_addr()?
            .port();
        let (log, mut command) = (
            install.path(&format!("{port}.log")),
            install.command(variables)?,
        );
        command
            .arg("serve")
            .env("PORT", port.to_string())
            .stderr(std::fs::File::create(&log)?);
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {}", install.program.display()))?;
        let mut server = Self {
            command,
            child,
            log,
            client: Client::new(format!("http://127.0.0.1:{port}"))?,
        };
        server.until_ready().await?;
        Ok(server)
    }

    async fn until_ready(&mut self) -> anyhow::Result<()> {
        while !self.client.is_ok("/ready").await {
            ensure!(
                self.child.try_wait()?.is_none(),
                "the server ended: {}",
                std::fs::read_to_string(&self.log)?
                    .lines()
                    .last()
                    .unwrap_or_default()
            );
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    pub async fn stop(&mut self, signal: Signal) -> anyhow::Result<()> {
        kill(
            Pid::from_raw(
                self.child
                    .id()
                    .context("the server has ended")?
                    .try_into()?,
            ),
            signal,
        )?;
        Ok(self.child.wait().await.map(drop)?)
    }

    pub async fn restart(&mut self, signal: Signal) -> anyhow::Result<()> {
        self.stop(signal).await?;
        self.child = self.command.spawn()?;
        self.until_ready().await
    }

    /// The most memory that the process has ever held.
    pub fn peak_megabytes(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap_or(0)))
                .unwrap_or_default();
        status
            .lines()
            .find_map(|it| {
                it.strip_prefix("VmHWM:")?
                    .trim_end_matches("kB")
                    .trim()
                    .parse::<u64>()
                    .ok()
            })
            .unwrap_or(0)
            / 1024
    }
}
