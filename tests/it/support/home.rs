//! A throwaway user: a home, a project folder and a data directory, and processes that use them.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Stdio as Pipe;

use foundation::config::{self, Config, Sources};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sqlx::PgPool;
use sqlx::postgres::PgConnectOptions;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Http, Stdio, eventually};

pub const ADMIN_KEY: &str = "admin-4f1c9a7e5b2d8c30";
pub const READ_ONLY_KEY: &str = "reader-91b7e2c4a6d0f358";

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub struct Home {
    folder: TempDir,
    settings: Vec<(String, String)>,
}

pub struct Output {
    pub success: bool,
    pub out: String,
    pub err: String,
}

impl Home {
    /// With nothing set but the shared download cache.
    pub fn bare() -> Self {
        let environment = std::env::vars()
            .filter(|(name, _)| name == "FOUNDRY_CACHE_DIR")
            .collect();
        let usual = config::load(&Sources {
            environment,
            ..Sources::default()
        })
        .unwrap();
        let cache = usual.config.storage.cache_dir().unwrap();
        let home = Self {
            folder: tempfile::tempdir().unwrap(),
            settings: Vec::new(),
        };
        std::fs::create_dir(home.path("project")).unwrap();
        let data = home.path("data");
        home.with(&[
            ("FOUNDRY_DATA_DIR", data.to_str().unwrap()),
            ("FOUNDRY_CACHE_DIR", cache.to_str().unwrap()),
            ("PORT", "0"),
        ])
    }

    /// With both keys, every tool, and keywords only.
    pub fn new() -> Self {
        Self::bare().with(&[
            ("FOUNDATION_ADMIN_KEY", ADMIN_KEY),
            ("FOUNDATION_READ_ONLY_KEY", READ_ONLY_KEY),
            ("MCP_TOOL_PROFILE", "full"),
            ("EXPOSE_MAINTENANCE_TOOLS", "true"),
            ("REQUEST_RATE_LIMIT_PER_MINUTE", "0"),
            ("EMBEDDING_PROVIDER", "none"),
        ])
    }

    pub fn with(mut self, settings: Settings) -> Self {
        self.settings.extend(
            settings
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string())),
        );
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> String {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
        self.path(name).display().to_string()
    }

    pub fn config(&self) -> Config {
        self.config_with(&[])
    }

    pub fn config_with(&self, settings: Settings) -> Config {
        let more = settings
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        let environment = self.settings.iter().cloned().chain(more).collect();
        config::load(&Sources {
            environment,
            home: Some(self.path("")),
            project: None,
        })
        .unwrap()
        .config
    }

    pub fn command(&self, arguments: &[&str], settings: Settings) -> Command {
        let reaches_downloads = |name: &str| {
            name == "PATH"
                || name.starts_with("SSL_")
                || name.starts_with("HF_")
                || name.to_lowercase().ends_with("_proxy")
        };
        let mut command = Command::new(env!("CARGO_BIN_EXE_foundation"));
        command
            .args(arguments)
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| reaches_downloads(name)));
        command
            .env("HOME", self.folder.path())
            .envs(self.settings.iter().cloned())
            .envs(settings.iter().copied());
        command
            .current_dir(self.path("project"))
            .stdin(Pipe::null())
            .kill_on_drop(true);
        command
    }

    pub async fn run(&self, arguments: &[&str], settings: Settings<'_>) -> Output {
        let output = self.command(arguments, settings).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            success: output.status.success(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    /// What a command that must succeed prints.
    pub async fn ok(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments, &[]).await;
        assert!(
            output.success,
            "{arguments:?} failed: {}{}",
            output.out, output.err
        );
        output.out
    }

    /// What a command that must fail says.
    pub async fn fails(&self, arguments: &[&str], settings: Settings<'_>) -> String {
        let output = self.run(arguments, settings).await;
        assert!(!output.success, "{arguments:?} succeeded: {}", output.out);
        output.out + &output.err
    }

    fn spawn(&self, mut command: Command) -> Process {
        let (log, path) = tempfile::NamedTempFile::new_in(self.folder.path())
            .unwrap()
            .keep()
            .unwrap();
        Process {
            child: command.stderr(log).spawn().unwrap(),
            log: path,
        }
    }

    pub async fn serve(&self, settings: Settings<'_>) -> Server {
        self.serve_as(&["serve"], settings).await
    }

    pub async fn serve_as(&self, arguments: &[&str], settings: Settings<'_>) -> Server {
        let process = self.spawn(self.command(arguments, settings));
        eventually("the server starts", async || {
            assert!(!process.log().contains("error: "), "{}", process.log());
            ["INFO ready", r#""message":"ready"#]
                .iter()
                .any(|it| process.log().contains(it))
        })
        .await;
        let log = process.log();
        let url = log
            .split([' ', '\n', '"'])
            .find(|word| word.starts_with("http://"))
            .unwrap();
        Server {
            client: Http::new(url, ADMIN_KEY),
            process,
        }
    }

    pub fn stdio(&self, arguments: &[&str], settings: Settings) -> Stdio {
        let mut command = self.command(arguments, settings);
        command.stdin(Pipe::piped()).stdout(Pipe::piped());
        Stdio::new(self.spawn(command))
    }

    fn cluster_home(&self) -> Option<PathBuf> {
        let record: serde_json::Value =
            serde_json::from_slice(&std::fs::read(self.path("data/postgres.json")).ok()?).ok()?;
        Some(self.path("data").join(record["home"].as_str()?))
    }

    fn postmaster_line(&self, line: usize) -> Option<String> {
        let text =
            std::fs::read_to_string(self.cluster_home()?.join("data/postmaster.pid")).ok()?;
        text.lines().nth(line).map(str::to_owned)
    }

    pub fn postmaster(&self) -> Option<Pid> {
        Some(Pid::from_raw(self.postmaster_line(0)?.parse().ok()?))
    }

    /// A URL of the running embedded server, for using it as an outside one.
    pub fn database_url(&self, database: &str) -> String {
        format!(
            "postgresql://foundation@localhost/{database}?host={}",
            self.postmaster_line(4).unwrap()
        )
    }

    pub async fn sql(&self) -> Sql {
        Sql::connect(&self.database_url("postgres")).await
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        if let Some(postmaster) = self.postmaster() {
            let _ = kill(postmaster, Signal::SIGQUIT);
            // The lock is free once every process of the server has gone.
            let _ = std::fs::File::open(self.path("data/server.lock")).and_then(|lock| lock.lock());
        }
        let _ = self.cluster_home().map(std::fs::remove_dir_all);
    }
}

pub struct Sql(pub PgPool);

impl Sql {
    pub async fn connect(url: &str) -> Self {
        Self(
            PgPool::connect_with(url.parse::<PgConnectOptions>().unwrap())
                .await
                .unwrap(),
        )
    }

    pub async fn run(&self, statements: &str) {
        sqlx::raw_sql(sqlx::AssertSqlSafe(statements))
            .execute(&self.0)
            .await
            .unwrap();
    }

    /// The one value that `query` gives, as text.
    pub async fn one(&self, query: &str) -> String {
        let query = sqlx::AssertSqlSafe(format!("SELECT coalesce(({query})::text, 'null')"));
        sqlx::query_scalar(query).fetch_one(&self.0).await.unwrap()
    }
}

pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub fn log(&self) -> String {
        std::fs::read_to_string(Path::new(&self.log)).unwrap()
    }

    /// Sends the signal and returns whether the process then ended well.
    pub async fn end(&mut self, signal: Signal) -> bool {
        kill(Pid::from_raw(self.child.id().unwrap() as i32), signal).unwrap();
        self.child.wait().await.unwrap().success()
    }
}

pub struct Server {
    pub process: Process,
    client: Http,
}

impl Server {
    pub async fn stop(mut self) {
        assert!(
            self.process.end(Signal::SIGTERM).await,
            "{}",
            self.process.log()
        );
    }
}

impl Deref for Server {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.client
    }
}
