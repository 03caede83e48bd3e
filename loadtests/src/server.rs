//! The program under test, as a process with a data directory of its own.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use foundation_loadtests::stand_in::{KEY, StandIn};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

pub struct Server {
    command: Command,
    child: Child,
    url: String,
    web: reqwest::Client,
    _folder: tempfile::TempDir,
}

impl Server {
    /// `settings` are more lines of `[research]`.
    pub async fn start(program: &Path, stand_in: &StandIn, settings: &str) -> anyhow::Result<Self> {
        let (folder, port) = (
            tempfile::tempdir()?,
            std::net::TcpListener::bind("127.0.0.1:0")?
                .local_addr()?
                .port(),
        );
        let file = format!(
            "[research]\ndefault_provider = {:?}\ntavily_base_url = \"{}/tavily\"\ntavily_api_key = {KEY:?}\n{settings}",
            stand_in.model("stand-in"),
            stand_in.url
        );
        std::fs::write(folder.path().join(".foundry-mcp.toml"), file)?;
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or(std::env::home_dir().map(|home| home.join(".cache")));
        // The user's own keys and database must not be used.
        let is_passed_on = |name: &str| {
            name == "PATH"
                || name == "FOUNDRY_CACHE_DIR"
                || name.starts_with("SSL_")
                || name.to_lowercase().ends_with("_proxy")
        };
        let mut command = Command::new(program);
        command
            .args(["serve", "--no-auth"])
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| is_passed_on(name)));
        command
            .env(
                "XDG_CACHE_HOME",
                cache.context("there is no home directory")?,
            )
            .env("HOME", folder.path())
            .env("FOUNDRY_DATA_DIR", folder.path().join("data"));
        command
            .env("PORT", port.to_string())
            .env("REQUEST_RATE_LIMIT_PER_MINUTE", "0")
            .env("FOUNDRY_MCP_LOG_LEVEL", "error");
        command
            .current_dir("/")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        let mut server = Self {
            command,
            child,
            url: format!("http://127.0.0.1:{port}"),
            web: reqwest::Client::builder().no_proxy().build()?,
            _folder: folder,
        };
        server.until_ready().await?;
        Ok(server)
    }

    async fn until_ready(&mut self) -> anyhow::Result<()> {
        while !self
            .web
            .get(format!("{}/ready", self.url))
            .send()
            .await
            .is_ok_and(|it| it.status() == 200)
        {
            ensure!(self.child.try_wait()?.is_none(), "the server did not start");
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

    pub async fn call(&self, tool: &str, arguments: Value) -> anyhow::Result<Value> {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
        let post = self
            .web
            .post(format!("{}/mcp", self.url))
            .header("accept", "application/json, text/event-stream");
        let reply: Value = post.json(&message).send().await?.json().await?;
        let said = reply["result"]["content"][0]["text"]
            .as_str()
            .unwrap_or_default();
        serde_json::from_str(said).with_context(|| reply.to_string())
    }

    pub async fn research(&self, arguments: Value) -> anyhow::Result<Value> {
        let mut envelope = self.call("research", arguments).await?;
        ensure!(envelope["success"] == true, "{}", envelope["error"]);
        Ok(envelope["data"].take())
    }

    pub async fn begin(&self, query: &str, iterations: usize) -> anyhow::Result<Value> {
        Ok(self
            .research(
                json!({"action": "deep-research", "query": query, "max_iterations": iterations}),
            )
            .await?["research_id"]
            .take())
    }

    /// Fails unless the job ends with a written report.
    pub async fn report(&self, id: &Value) -> anyhow::Result<String> {
        let status = self
            .research(
                json!({"action": "deep-research-status", "research_id": id, "wait_seconds": 50}),
            )
            .await?;
        ensure!(status["task_status"] == "completed", "{status}");
        let report = self
            .research(json!({"action": "deep-research-report", "research_id": id}))
            .await?;
        ensure!(report["kind"] == "report", "{report}");
        Ok(report["report"].as_str().unwrap_or_default().to_owned())
    }
}
