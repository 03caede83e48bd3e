//! One loopback server that plays a model, an embedder, seven search services, and the pages that they find.

mod embeddings;
pub mod model;
mod search;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use serde_json::Value;

pub const KEY: &str = "stand-in-key-4f9a2c";

#[derive(Clone)]
pub struct Page {
    pub content_type: &'static str,
    pub bytes: Vec<u8>,
}

/// Changes a model's answer, given the request.
pub type Twist = Box<dyn Fn(&Value, &mut Value) + Send>;

/// What every service does instead of answering.
#[derive(Debug, Clone, Copy)]
pub enum Outage {
    Hangs,
    Throttles,
}

#[derive(Default)]
pub struct Script {
    pub model_time: Duration,
    pub search_time: Duration,
    /// What every search finds. Without any, each query finds two long pages of its own.
    pub listed: Vec<String>,
    pub pages: HashMap<String, Page>,
    /// A search whose query holds the text gets the status.
    pub refusal: Option<(String, StatusCode)>,
    pub twist: Option<Twist>,
    /// The call with this number, from 1, is never answered.
    pub hangs_at: Option<usize>,
    pub outage: Option<Outage>,
    pub searches: Vec<Value>,
    pub prompts: Vec<Value>,
}

impl Script {
    pub fn calls(&self) -> usize {
        self.searches.len() + self.prompts.len()
    }

    pub fn prompt_texts(&self) -> impl Iterator<Item = &str> {
        self.prompts
            .iter()
            .filter_map(|it| it["messages"].as_array())
            .flatten()
            .filter_map(|it| it["content"].as_str())
    }
}

#[derive(Clone)]
pub struct StandIn {
    pub url: String,
    script: Arc<Mutex<Script>>,
}

impl StandIn {
    pub async fn start() -> std::io::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let stand_in = Self {
            url: format!("http://{}", listener.local_addr()?),
            script: Arc::default(),
        };
        let router = search::routes(Router::new())
            .route("/v1/chat/completions", post(model::chat))
            .route("/v1/embeddings", post(embeddings::embed))
            .route("/wiki/{name}", get(page))
            .route("/moved/{host}/{name}", get(moved))
            .layer(middleware::from_fn_with_state(stand_in.clone(), in_outage))
            .with_state(stand_in.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(stand_in)
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The provider spec of its model.
    pub fn model(&self, name: &str) -> String {
        format!("[api]{}/v1:{name}", self.url)
    }

    pub fn page_url(&self, name: &str) -> String {
        format!("{}/wiki/{name}", self.url)
    }

    /// Adds a page that every search finds.
    pub fn list(&self, name: &str, content_type: &'static str, bytes: impl Into<Vec<u8>>) {
        let mut script = self.script();
        script.listed.push(name.to_owned());
        script.pages.insert(
            name.to_owned(),
            Page {
                content_type,
                bytes: bytes.into(),
            },
        );
    }

    /// Takes as long as the service does.
    async fn record(&self, note: impl FnOnce(&mut Script) -> Duration) {
        let (time, hangs) = {
            let mut script = self.script();
            (note(&mut script), script.hangs_at == Some(script.calls()))
        };
        if hangs {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(time).await;
    }
}

async fn in_outage(State(stand_in): State<StandIn>, request: Request, next: Next) -> Response {
    let outage = stand_in.script().outage;
    match outage {
        Some(Outage::Hangs) => std::future::pending().await,
        Some(Outage::Throttles) => (
            StatusCode::TOO_MANY_REQUESTS,
            [("retry-after", "1")],
            r#"{"error": {"message": "Slow down"}}"#,
        )
            .into_response(),
        None => next.run(request).await,
    }
}

async fn page(State(stand_in): State<StandIn>, Path(name): Path<String>) -> Response {
    match stand_in.script().pages.get(&name).cloned() {
        Some(page) => ([("content-type", page.content_type)], page.bytes).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

/// Redirects to this same server under another name.
async fn moved(
    State(stand_in): State<StandIn>,
    Path((host, name)): Path<(String, String)>,
) -> Redirect {
    Redirect::temporary(&stand_in.page_url(&name).replace("127.0.0.1", &host))
}

/// The sentence that stands at character 9,000 of the page with this number.
pub fn fact(query: &str, number: usize) -> String {
    format!(
        "An audit of {query} at station {} measured {} litres.",
        100 + number,
        40_000 + 7 * number
    )
}

/// 12,000 characters, in which every sentence has the query's words and one has a fact.
fn long_page(query: &str, number: usize) -> String {
    let openings = [
        "Many people discuss",
        "Reports often mention",
        "There are views on",
        "Some writers describe",
        "Much is said about",
    ];
    let endings = [
        "in general terms",
        "from time to time",
        "without much detail",
        "in several places",
        "as a broad subject",
        "at some length",
        "in passing",
    ];
    let (mut text, mut has_fact) = (format!("Page {number}. "), false);
    for sentence in number.. {
        if text.len() >= 9000 && !std::mem::replace(&mut has_fact, true) {
            text += &format!("{} ", fact(query, number));
        }
        text += &format!(
            "{} {query} {}. ",
            openings[sentence % openings.len()],
            endings[sentence % endings.len()]
        );
        if text.len() >= 12_000 {
            break;
        }
    }
    text
}
