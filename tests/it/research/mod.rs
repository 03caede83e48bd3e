//! Research, against stand-ins for models and search services.

mod durability;
mod memory;
mod providers;
mod reports;

use foundation_loadtests::stand_in::{KEY, StandIn};
use serde_json::{Value, json};

use crate::support::*;

const KILN: &str = "The stoneware kiln reached 1,260 degrees in March 2021. Its door must stay shut until it has cooled.";

/// A home whose only search service is the stand-in's Tavily. `settings` go on from `[research]`.
pub fn home_with(stand_in: &StandIn, settings: &str) -> Home {
    let base = |name: &str| format!("{}/{name}", stand_in.url);
    let home = Home::new().with(&[
        ("TAVILY_API_KEY", KEY),
        ("TAVILY_BASE_URL", &base("tavily")),
        ("FOUNDRY_MCP_RESEARCH_PROVIDERS", "tavily"),
    ]);
    let usual = "[research]\nlease_seconds = 4\ndeep_research_retry_delay = 0\ndeep_research_max_sub_queries = 2\nallow_private_hosts = [\"127.0.0.1\"]";
    home.write(".foundry-mcp.toml", format!("{usual}\n{settings}"));
    home
}

pub async fn with_model(settings: &str) -> (StandIn, Home) {
    let stand_in = StandIn::start().await.unwrap();
    let home = home_with(&stand_in, settings).with(&[(
        "FOUNDRY_MCP_RESEARCH_DEFAULT_PROVIDER",
        &stand_in.model("usual"),
    )]);
    (stand_in, home)
}

pub async fn envelope(server: &Http, action: &str, mut arguments: Value) -> Value {
    arguments["action"] = action.into();
    server.call("research", arguments).await
}

async fn data(server: &Http, action: &str, arguments: Value) -> Value {
    let mut envelope = envelope(server, action, arguments).await;
    assert_eq!(envelope["success"], true, "{envelope}");
    envelope["data"].take()
}

/// One iteration unless the arguments say otherwise.
pub async fn begin(server: &Http, mut arguments: Value) -> Value {
    arguments
        .as_object_mut()
        .unwrap()
        .entry("max_iterations")
        .or_insert(1.into());
    data(server, "deep-research", arguments).await["research_id"].take()
}

pub async fn ended(server: &Http, id: &Value) -> Value {
    data(
        server,
        "deep-research-status",
        json!({"research_id": id, "wait_seconds": 50}),
    )
    .await
}

/// The status at the end, and the report with its evidence.
async fn outcome(server: &Http, id: &Value) -> (Value, Value) {
    (
        ended(server, id).await,
        data(
            server,
            "deep-research-report",
            json!({"research_id": id, "include_evidence": true}),
        )
        .await,
    )
}

async fn research(server: &Http, arguments: Value) -> (Value, Value) {
    outcome(server, &begin(server, arguments).await).await
}

fn prompts(stand_in: &StandIn) -> String {
    stand_in.script().prompt_texts().collect()
}
