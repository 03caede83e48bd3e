//! Calls one server's tools.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::server::ADMIN_KEY;

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub web: reqwest::Client,
    pub key: &'static str,
}

#[derive(Debug)]
pub enum Failed {
    /// A 429 or 503 with `Retry-After`.
    Shed,
    /// No answer came, so a write may or may not have happened.
    Unreachable,
    Refused(String),
}

impl std::fmt::Display for Failed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Shed => formatter.write_str("shed with Retry-After"),
            Self::Unreachable => formatter.write_str("no answer"),
            Self::Refused(said) => formatter.write_str(said),
        }
    }
}

impl std::error::Error for Failed {}

impl Client {
    pub fn new(url: String) -> anyhow::Result<Self> {
        let web = reqwest::Client::builder()
            .no_proxy()
            .timeout(std::time::Duration::from_secs(60))
            .pool_idle_timeout(std::time::Duration::from_secs(30));
        Ok(Self {
            url,
            web: web.build()?,
            key: ADMIN_KEY,
        })
    }

    pub async fn is_ok(&self, path: &str) -> bool {
        self.web
            .get(format!("{}{path}", self.url))
            .send()
            .await
            .is_ok_and(|it| it.status() == 200)
    }

    /// The sum of the series of one metric.
    pub async fn metrics(&self) -> anyhow::Result<impl Fn(&str) -> f64 + use<>> {
        let text = self
            .web
            .get(format!("{}/metrics", self.url))
            .bearer_auth(self.key)
            .send()
            .await?
            .error_for_status()?
            .text()
            .await?;
        Ok(move |name: &str| {
            text.lines()
                .filter_map(|it| {
                    it.strip_prefix("foundation_")?
                        .strip_prefix(name)?
                        .rsplit(' ')
                        .next()?
                        .parse::<f64>()
                        .ok()
                })
                .sum()
        })
    }

    pub fn post(&self) -> reqwest::RequestBuilder {
        let post = self
            .web
            .post(format!("{}/mcp", self.url))
            .bearer_auth(self.key);
        post.header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json")
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, Failed> {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
        let response = self
            .post()
            .body(message.to_string())
            .send()
            .await
            .map_err(|_| Failed::Unreachable)?;
        let is_shed = [429, 503].contains(&response.status().as_u16())
            && response.headers().contains_key("retry-after");
        let reply: Value = response.json().await.map_err(|_| Failed::Unreachable)?;
        match reply["result"]["content"][0]["text"].as_str() {
            _ if is_shed => Err(Failed::Shed),
            Some(said) => serde_json::from_str(said).map_err(|_| Failed::Refused(said.to_owned())),
            None => Err(Failed::Refused(reply.to_string())),
        }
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
