//! Minimal MCP clients for both transports.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Mutex;

use super::{Process, column, text};

pub trait Mcp {
    /// The reply to one message, or why none came.
    async fn exchange(&self, message: String) -> Result<Value, String>;

    async fn request(&self, method: &str, params: Value) -> Result<Value, String> {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let reply = self.exchange(message.to_string()).await?;
        reply
            .get("result")
            .cloned()
            .ok_or_else(|| reply.to_string())
    }

    async fn initialize(&self) -> Value {
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        self.request("initialize", hello).await.unwrap()
    }

    async fn try_call(&self, tool: &str, arguments: Value) -> Result<Value, String> {
        let result = self
            .request("tools/call", json!({"name": tool, "arguments": arguments}))
            .await?;
        let said = text(&result["content"][0]["text"]);
        if result["isError"] == true {
            Err(said)
        } else {
            Ok(serde_json::from_str(&said).unwrap())
        }
    }

    async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.try_call(tool, arguments)
            .await
            .unwrap_or_else(|error| panic!("{tool}: {error}"))
    }

    async fn refusal(&self, tool: &str, arguments: Value) -> String {
        self.try_call(tool, arguments).await.expect_err(tool)
    }

    async fn tool_names(&self) -> Vec<String> {
        column(
            &self.request("tools/list", json!({})).await.unwrap()["tools"],
            "name",
        )
    }

    /// The first result of remembering `note`.
    async fn remember(&self, note: &str) -> Value {
        self.call("memory_remember", json!({"text": note})).await["results"][0].clone()
    }

    async fn create(&self, atom: Value) -> String {
        text(&self.call("atom_create", atom).await["atom"]["id"])
    }

    async fn recall(&self, query: &str) -> String {
        text(&self.call("memory_recall", json!({"query": query})).await["context"])
    }

    /// The contents that a search finds.
    async fn search(&self, arguments: Value) -> Vec<String> {
        column(
            &self.call("atom_search", arguments).await["results"],
            "content",
        )
    }
}

#[derive(Clone)]
pub struct Http {
    pub url: String,
    pub web: reqwest::Client,
    key: String,
}

impl Http {
    pub fn new(url: &str, key: &str) -> Self {
        let web = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        Self {
            url: url.to_owned(),
            web: web.build().unwrap(),
            key: key.to_owned(),
        }
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self {
            key: key.to_owned(),
            ..self.clone()
        }
    }

    pub fn at(&self, path: &str) -> String {
        url::Url::parse(&self.url)
            .unwrap()
            .join(path)
            .unwrap()
            .into()
    }

    pub async fn get_json(&self, path: &str) -> Value {
        self.web
            .get(self.at(path))
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap()
    }

    pub fn post(&self, body: impl Into<reqwest::Body>) -> reqwest::RequestBuilder {
        let post = self.web.post(&self.url).bearer_auth(&self.key).body(body);
        post.header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
    }
}

impl Mcp for Http {
    async fn exchange(&self, message: String) -> Result<Value, String> {
        let response = self
            .post(message)
            .send()
            .await
            .map_err(|error| error.to_string())?;
        let (status, body) = (
            response.status(),
            response.text().await.map_err(|error| error.to_string())?,
        );
        if !status.is_success() {
            return Err(format!("HTTP {}: {body}", status.as_u16()));
        }
        Ok(serde_json::from_str(&body).unwrap())
    }
}

pub struct Stdio {
    pub process: Process,
    pipes: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
}

impl Stdio {
    pub fn new(mut process: Process) -> Self {
        let (input, output) = (
            process.child.stdin.take().unwrap(),
            process.child.stdout.take().unwrap(),
        );
        Self {
            process,
            pipes: Mutex::new((input, BufReader::new(output).lines())),
        }
    }

    /// Sends `last`, closes the input, and returns every further line. The process must end well.
    pub async fn close(mut self, last: &str) -> Vec<String> {
        let (mut input, mut output) = self.pipes.into_inner();
        input.write_all(last.as_bytes()).await.unwrap();
        drop(input);
        let mut lines = Vec::new();
        while let Some(line) = output.next_line().await.unwrap() {
            lines.push(line);
        }
        assert!(
            self.process.child.wait().await.unwrap().success(),
            "{}",
            self.process.log()
        );
        lines
    }
}

impl Mcp for Stdio {
    async fn exchange(&self, message: String) -> Result<Value, String> {
        let (input, output) = &mut *self.pipes.lock().await;
        input
            .write_all(format!("{message}\n").as_bytes())
            .await
            .unwrap();
        let line = output
            .next_line()
            .await
            .unwrap()
            .ok_or_else(|| self.process.log())?;
        Ok(serde_json::from_str(&line).unwrap())
    }
}
