//! The search services, each under its own name, refusing what the real one refuses.

use std::collections::HashMap;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{KEY, Page, StandIn, long_page};

type Refusal = (StatusCode, Json<Value>);
type Reply = Result<Json<Value>, Refusal>;
type Parameters = Query<HashMap<String, String>>;

pub(super) fn routes(router: Router<StandIn>) -> Router<StandIn> {
    router
        .route("/tavily/search", post(tavily))
        .route("/tavily/extract", post(tavily_extract))
        .route("/searxng/search", get(searxng))
        .route("/brave/res/v1/web/search", get(brave))
        .route("/perplexity/search", post(perplexity))
        .route(
            "/semantic_scholar/graph/v1/paper/search",
            get(semantic_scholar),
        )
        .route("/arxiv/api/query", get(arxiv))
        .route("/w/api.php", get(wikipedia))
}

struct Found {
    name: String,
    url: String,
    text: String,
}

fn require(holds: bool, status: StatusCode, message: &str) -> Result<(), Refusal> {
    holds
        .then_some(())
        .ok_or_else(|| (status, Json(json!({"detail": {"error": message}}))))
}

fn require_key(headers: &HeaderMap, name: &str, prefix: &str) -> Result<(), Refusal> {
    require(
        headers
            .get(name)
            .is_some_and(|it| *it == format!("{prefix}{KEY}")),
        StatusCode::UNAUTHORIZED,
        "invalid API key",
    )
}

impl StandIn {
    async fn find(&self, request: Value, field: &str) -> Result<Vec<Found>, Refusal> {
        let query = request[field].as_str().unwrap_or_default().to_owned();
        require(
            (1..=400).contains(&query.chars().count()),
            StatusCode::BAD_REQUEST,
            "the query is empty or too long",
        )?;
        self.record(|script| (script.searches.push(request), script.search_time).1)
            .await;
        let mut script = self.script();
        if let Some((_, status)) = script
            .refusal
            .as_ref()
            .filter(|(part, _)| query.contains(part))
        {
            require(false, *status, "refused")?;
        }
        let mut names = script.listed.clone();
        for copy in (0..2)
            .filter(|_| script.listed.is_empty())
            .collect::<Vec<_>>()
        {
            let (name, number) = (
                format!(
                    "{}-{copy}",
                    query.replace(|it: char| !it.is_alphanumeric(), "-")
                ),
                script.pages.len(),
            );
            script.pages.entry(name.clone()).or_insert_with(|| Page {
                content_type: "text/plain",
                bytes: long_page(&query, number).into(),
            });
            names.push(name);
        }
        let text = |name: &String| {
            script
                .pages
                .get(name)
                .map(|it| String::from_utf8_lossy(&it.bytes).into_owned())
                .unwrap_or_default()
        };
        Ok(names
            .into_iter()
            .map(|name| Found {
                url: self.page_url(&name),
                text: text(&name),
                name,
            })
            .collect())
    }
}

fn listing(found: &[Found], snippet_field: &str) -> Value {
    found.iter().map(|it| json!({"url": it.url, "title": it.name, snippet_field: "A snippet that claims 555 things."})).collect()
}

async fn tavily(
    State(stand_in): State<StandIn>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Reply {
    require_key(&headers, "authorization", "Bearer ")?;
    let is_among = |field: &str, allowed: Value| {
        request[field].is_null()
            || allowed
                .as_array()
                .is_some_and(|it| it.contains(&request[field]))
    };
    let is_valid = is_among(
        "search_depth",
        json!(["basic", "advanced", "fast", "ultra-fast"]),
    ) && is_among("chunks_per_source", json!([1, 2, 3]))
        && is_among("topic", json!(["general", "news", "finance"]))
        && request["max_results"].as_u64().is_some_and(|it| it <= 20)
        && request["country"].as_str().is_none_or(|it| {
            it.len() > 2 && it == it.to_lowercase() && request["topic"] == "general"
        });
    require(is_valid, StatusCode::BAD_REQUEST, "invalid parameter")?;
    let wants_text = request["include_raw_content"] != false;
    let found = stand_in.find(request, "query").await?;
    let result = |it: &Found| json!({"url": it.url, "title": it.name, "content": it.text.chars().take(300).collect::<String>(), "raw_content": wants_text.then_some(&it.text)});
    Ok(Json(
        json!({"results": found.iter().map(result).collect::<Value>(), "images": []}),
    ))
}

async fn tavily_extract(headers: HeaderMap, Json(request): Json<Value>) -> Reply {
    require_key(&headers, "authorization", "Bearer ")?;
    let urls = request["urls"].as_array().cloned().unwrap_or_default();
    require(
        (1..=20).contains(&urls.len()),
        StatusCode::BAD_REQUEST,
        "urls must hold from 1 to 20",
    )?;
    let (failed, read): (Vec<Value>, Vec<Value>) = urls
        .into_iter()
        .partition(|url| url.to_string().contains("missing"));
    Ok(Json(json!({
        "results": read.iter().map(|url| json!({"url": url, "raw_content": format!("Extracted as {}", request["format"])})).collect::<Value>(),
        "failed_results": failed.iter().map(|url| json!({"url": url, "error": "not found"})).collect::<Value>(),
    })))
}

async fn searxng(State(stand_in): State<StandIn>, Query(given): Parameters) -> Reply {
    require(
        given.get("format").is_some_and(|it| it == "json"),
        StatusCode::FORBIDDEN,
        "format",
    )?;
    Ok(Json(
        json!({"results": listing(&stand_in.find(json!(given), "q").await?, "content"), "unresponsive_engines": []}),
    ))
}

async fn brave(
    State(stand_in): State<StandIn>,
    headers: HeaderMap,
    Query(given): Parameters,
) -> Reply {
    require_key(&headers, "x-subscription-token", "")
        .map_err(|(_, body)| (StatusCode::UNPROCESSABLE_ENTITY, body))?;
    require(
        given
            .get("count")
            .is_none_or(|it| it.parse().is_ok_and(|count: u8| count <= 20)),
        StatusCode::UNPROCESSABLE_ENTITY,
        "count",
    )?;
    Ok(Json(
        json!({"web": {"results": listing(&stand_in.find(json!(given), "q").await?, "description")}}),
    ))
}

async fn perplexity(
    State(stand_in): State<StandIn>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Reply {
    require_key(&headers, "authorization", "Bearer ")?;
    require(
        request["country"].as_str().is_none_or(|it| it.len() == 2),
        StatusCode::BAD_REQUEST,
        "country",
    )?;
    Ok(Json(
        json!({"id": "1", "results": listing(&stand_in.find(request, "query").await?, "snippet")}),
    ))
}

async fn semantic_scholar(State(stand_in): State<StandIn>, Query(given): Parameters) -> Reply {
    let paper = |it: &Found| json!({"paperId": "1", "url": it.url, "title": it.name, "abstract": it.text, "year": null, "externalIds": null});
    Ok(Json(
        json!({"data": stand_in.find(json!(given), "query").await?.iter().map(paper).collect::<Value>()}),
    ))
}

async fn arxiv(
    State(stand_in): State<StandIn>,
    Query(given): Parameters,
) -> Result<String, Refusal> {
    let entry = |it: &Found| {
        format!(
            "<entry><id>{}</id><title>{}</title><link href=\"x\"/><summary><![CDATA[{}]]></summary><author><name>A</name></author></entry>",
            it.url, it.name, it.text
        )
    };
    let entries: String = stand_in
        .find(json!(given), "search_query")
        .await?
        .iter()
        .map(entry)
        .collect();
    Ok(format!(
        "<?xml version=\"1.0\"?><feed xmlns=\"http://www.w3.org/2005/Atom\"><title>Query</title>{entries}</feed>"
    ))
}

async fn wikipedia(
    State(stand_in): State<StandIn>,
    headers: HeaderMap,
    Query(given): Parameters,
) -> Reply {
    require(
        headers.contains_key("user-agent"),
        StatusCode::FORBIDDEN,
        "set a user agent",
    )?;
    Ok(Json(
        json!({"query": {"search": listing(&stand_in.find(json!(given), "srsearch").await?, "snippet")}}),
    ))
}
