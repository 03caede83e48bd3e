//! Stand-ins for the embedding services, on loopback. They refuse what the real ones refuse.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub const KEY: &str = "sk-stand-in-7c1e";
pub const DIMENSIONS: usize = 64;

#[derive(Default)]
pub struct Script {
    pub down: bool,
    /// Goes down once it has had this many requests.
    pub down_after: Option<usize>,
    pub hangs: bool,
    /// Sent in place of the next answers.
    pub failures: VecDeque<Response>,
    pub requests: Vec<Value>,
}

#[derive(Clone)]
pub struct Embedder {
    pub url: String,
    script: Arc<Mutex<Script>>,
}

impl Embedder {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let embedder = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            script: Arc::default(),
        };
        let routes = Router::new()
            .route("/v1/embeddings", post(openai))
            .route("/v1/router/embeddings", post(openrouter))
            .route("/v1/models/{call}", post(google))
            .route("/v1/api/embed", post(ollama))
            .layer(DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(listener, routes.with_state(embedder.clone())).into_future());
        embedder
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    pub fn settings(&self) -> [(&str, &str); 6] {
        [
            ("EMBEDDING_PROVIDER", "openai"),
            ("EMBEDDING_MODEL", "first"),
            ("EMBEDDING_DIMENSIONS", "64"),
            ("EMBEDDING_RETRY_MAX", "0"),
            ("OPENAI_API_KEY", KEY),
            ("OPENAI_BASE_URL", &self.url),
        ]
    }

    /// Notes the request, and gives what the script wants in place of an answer.
    async fn interruption(&self, request: &Value) -> Option<Response> {
        self.script().requests.push(request.clone());
        while self.script().hangs {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        let mut script = self.script();
        let down = (script.down
            || script
                .down_after
                .is_some_and(|most| script.requests.len() > most))
        .then(|| openai_error(503, "server_error", "The engine is overloaded"));
        script.failures.pop_front().or(down)
    }
}

/// The sum of a fixed vector for each word. Every model gives the same, which is the hard case.
pub fn vector(text: &str, dimensions: usize) -> Vec<f32> {
    let value = |word: &str, dimension: usize| {
        let mut hasher = DefaultHasher::new();
        (word.to_lowercase(), dimension).hash(&mut hasher);
        (hasher.finish() % 201) as f32 - 100.0
    };
    (0..dimensions)
        .map(|dimension| {
            text.split_whitespace()
                .take(50)
                .map(|word| value(word, dimension))
                .sum()
        })
        .collect()
}

pub fn openai_error(status: u16, kind: &str, message: &str) -> Response {
    let body = json!({"error": {"message": message, "type": kind, "param": null, "code": null}});
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

fn texts(input: &Value) -> Vec<&str> {
    input.as_array().map_or_else(
        || vec![input.as_str().unwrap()],
        |all| all.iter().map(|it| it.as_str().unwrap()).collect(),
    )
}

async fn openai(
    State(embedder): State<Embedder>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    if let Some(response) = embedder.interruption(&request).await {
        return response;
    }
    let bearer = headers
        .get("authorization")
        .map_or("", |it| it.to_str().unwrap());
    if bearer != format!("Bearer {KEY}") {
        return openai_error(
            401,
            "invalid_request_error",
            &format!("Incorrect API key provided: {bearer}"),
        );
    }
    let (texts, model) = (texts(&request["input"]), request["model"].as_str().unwrap());
    // A token can be as short as a byte.
    let too_long = texts.iter().any(|it| it.len() > 8192)
        || texts.iter().map(|it| it.len()).sum::<usize>() > 300_000;
    let fixed_size = request.get("dimensions").is_some() && !model.contains("text-embedding-3");
    if texts.len() > 2048
        || too_long
        || fixed_size
        || texts
            .iter()
            .any(|it| it.is_empty() || it.contains("unembeddable"))
    {
        return openai_error(400, "invalid_request_error", "Invalid input");
    }
    let dimensions = request["dimensions"]
        .as_u64()
        .map_or(DIMENSIONS, |it| it as usize);
    // In reverse, since only the index says which vector is which.
    let data = texts.iter().enumerate().rev().map(|(index, text)| {
        let vector = vector(text, dimensions);
        let embedding = match request["encoding_format"].as_str() {
            Some("base64") => json!(
                BASE64_STANDARD.encode(
                    vector
                        .iter()
                        .flat_map(|it| it.to_le_bytes())
                        .collect::<Vec<_>>()
                )
            ),
            _ => json!(vector),
        };
        json!({"index": index, "embedding": embedding})
    });
    Json(json!({"data": data.collect::<Vec<_>>(), "model": model, "usage": {"prompt_tokens": 1, "total_tokens": 1}})).into_response()
}

async fn openrouter(
    state: State<Embedder>,
    headers: HeaderMap,
    Json(mut request): Json<Value>,
) -> Response {
    if !request["model"].as_str().unwrap().contains('/') {
        // It can report a failure under status 200.
        return Json(json!({"error": {"code": 404, "message": "No such model"}})).into_response();
    }
    request["attribution"] = json!(
        ["http-referer", "x-openrouter-title"]
            .map(|name| headers.get(name).map(|it| it.to_str().unwrap()))
    );
    openai(state, headers, Json(request)).await
}

async fn google(
    State(embedder): State<Embedder>,
    Path(call): Path<String>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    if let Some(response) = embedder.interruption(&request).await {
        return response;
    }
    let refuse = |message| {
        (
            StatusCode::BAD_REQUEST,
            Json(json!({"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}})),
        )
            .into_response()
    };
    if headers.get("x-goog-api-key").is_none_or(|key| key != KEY) {
        return refuse("API key not valid. Please pass a valid API key.");
    }
    let (model, items) = (
        call.strip_suffix(":batchEmbedContents").unwrap(),
        request["requests"].as_array().unwrap(),
    );
    let is_valid = |item: &Value| {
        item["model"] == format!("models/{model}")
            && item["outputDimensionality"]
                .as_u64()
                .is_none_or(|size| (128..=3072).contains(&size))
            && (item.get("taskType").is_none() || model == "gemini-embedding-001")
    };
    if items.len() > 100 || !items.iter().all(is_valid) {
        return refuse("Invalid request");
    }
    let embed = |item: &Value| {
        vector(
            item["content"]["parts"][0]["text"].as_str().unwrap(),
            item["outputDimensionality"].as_u64().unwrap_or(3072) as usize,
        )
    };
    Json(json!({"embeddings": items.iter().map(|item| json!({"values": embed(item)})).collect::<Vec<_>>()})).into_response()
}

async fn ollama(State(embedder): State<Embedder>, Json(request): Json<Value>) -> Response {
    if let Some(response) = embedder.interruption(&request).await {
        return response;
    }
    if request["model"] != "nomic-embed-text" {
        return (
            StatusCode::NOT_FOUND,
            Json(json!({"error": "model not found, try pulling it first"})),
        )
            .into_response();
    }
    let dimensions = request["dimensions"].as_u64().unwrap_or(768).min(768) as usize;
    let texts = texts(&request["input"])
        .into_iter()
        .filter(|text| !text.is_empty());
    Json(json!({"embeddings": texts.map(|text| vector(text, dimensions)).collect::<Vec<_>>()}))
        .into_response()
}
