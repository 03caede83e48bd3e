//! Stand-ins for the three generation APIs, on loopback. They refuse what the real ones refuse.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use foundation_loadtests::stand_in::model::is_strict;
use serde_json::{Value, json};

use super::embedder::openai_error;

pub const KEY: &str = "sk-generator-52d0";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Trouble {
    #[default]
    None,
    Truncates,
    Fails,
    Hangs,
}

#[derive(Default)]
pub struct Script {
    /// What the model says. `$0` stands for the id of the first candidate, and `$text` for the text.
    pub answer: String,
    pub trouble: Trouble,
    /// What the model was shown, for each request that arrived.
    pub inputs: Vec<Value>,
}

#[derive(Clone)]
pub struct Generator {
    pub url: String,
    script: Arc<Mutex<Script>>,
}

impl Generator {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let generator = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            script: Arc::default(),
        };
        tokio::spawn(
            axum::serve(
                listener,
                Router::new()
                    .route("/v1/{*api}", post(answer))
                    .with_state(generator.clone()),
            )
            .into_future(),
        );
        generator
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    pub fn calls(&self) -> usize {
        self.script().inputs.len()
    }

    /// Each item is an action, its content and its target.
    pub fn decides(&self, items: &[(&str, &str, Option<&str>)]) {
        let item = |(action, content, target): &(&str, &str, Option<&str>)| json!({"content": content, "kind": "fact", "importance": 0.6, "action": action, "targetAtomId": target});
        self.script().answer =
            json!({"atoms": items.iter().map(item).collect::<Vec<_>>()}).to_string();
    }
}

async fn answer(
    State(generator): State<Generator>,
    Path(api): Path<String>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let header = |name| headers.get(name).map_or("", |it| it.to_str().unwrap());
    let is_bearer = header("authorization") == format!("Bearer {KEY}");
    let reasons = body["model"].as_str().unwrap().starts_with("gpt-5");
    let (input, schema, is_authorised, is_valid) = match api.as_str() {
        "responses" => (
            &body["input"],
            &body["text"]["format"]["schema"],
            is_bearer,
            body["store"] == false && body["max_output_tokens"].as_u64() >= Some(16),
        ),
        "chat/completions" => (
            &body["messages"][1]["content"],
            &body["response_format"]["json_schema"]["schema"],
            is_bearer,
            body.get("max_tokens").is_some() != reasons
                && (reasons || body.get("reasoning_effort").is_none()),
        ),
        "messages" => (
            &body["messages"][0]["content"],
            &body["output_config"]["format"]["schema"],
            header("x-api-key") == KEY,
            body["max_tokens"].is_u64() && !header("anthropic-version").is_empty(),
        ),
        _ => return openai_error(404, "not_found_error", "No such route"),
    };
    let input: Value = serde_json::from_str(input.as_str().unwrap()).unwrap();
    generator
        .script()
        .inputs
        .push(json!({"input": input, "authorization": header("authorization")}));
    if !is_authorised {
        return openai_error(401, "authentication_error", "Incorrect API key");
    }
    if !is_valid
        || schema["type"] != "object"
        || !is_strict(schema)
        || body.get("temperature").is_some()
    {
        return openai_error(400, "invalid_request_error", "Invalid request");
    }
    let trouble = generator.script().trouble;
    match trouble {
        Trouble::Fails => return openai_error(500, "server_error", "Try again"),
        Trouble::Hangs => std::future::pending().await,
        _ => {}
    }
    let text = generator.script().answer.replace(
        "$0",
        input["candidates"][0]["id"].as_str().unwrap_or("none"),
    );
    let text = text.replace("\"$text\"", &input["text"].to_string());
    let ending = |whole: &'static str, cut: &'static str| {
        if trouble == Trouble::Truncates {
            cut
        } else {
            whole
        }
    };
    Json(match api.as_str() {
        "responses" => json!({
            "status": ending("completed", "incomplete"), "error": null, "usage": {"input_tokens": 100, "output_tokens": 10},
            "output": [{"type": "reasoning", "summary": []}, {"type": "message", "content": [{"type": "output_text", "text": text}]}],
        }),
        "messages" => json!({
            "stop_reason": ending("end_turn", "max_tokens"),
            "usage": {"input_tokens": 60, "cache_read_input_tokens": 40, "cache_creation_input_tokens": null, "output_tokens": 10},
            "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": text}],
        }),
        _ => json!({
            "choices": [{"finish_reason": ending("stop", "length"), "message": {"content": text, "refusal": null}}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10},
        }),
    })
    .into_response()
}
