//! Logs, metrics and traces, as their consumers receive them.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};

use crate::support::embedder::{Embedder, openai_error};
use crate::support::*;

fn remember(text: &str) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "memory_remember", "arguments": {"text": text, "namespace": "pottery"}}}).to_string()
}

async fn collector() -> (String, Arc<Mutex<Vec<Span>>>) {
    let spans = Arc::<Mutex<Vec<Span>>>::default();
    let kept = Arc::clone(&spans);
    let receive = async move |body: Bytes| {
        let resources = ExportTraceServiceRequest::decode(body)
            .unwrap()
            .resource_spans;
        let scopes = resources.into_iter().flat_map(|it| it.scope_spans);
        kept.lock().unwrap().extend(scopes.flat_map(|it| it.spans));
    };
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            socket,
            axum::Router::new().route("/v1/traces", axum::routing::post(receive)),
        )
        .into_future(),
    );
    (url, spans)
}

#[tokio::test]
async fn a_callers_trace_continues_through_actors_to_the_database_and_the_provider() {
    let (embedder, (url, spans)) = (Embedder::start().await, collector().await);
    let home = Home::new().with(&embedder.settings());
    let server = home.serve(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &url)]).await;
    let parent = format!("00-{}-{}-01", "11".repeat(16), "22".repeat(8));
    let sent = server
        .post(remember("The kiln is cold"))
        .header("traceparent", parent);
    assert_eq!(sent.send().await.unwrap().status(), 200);
    server.stop().await;

    let spans = spans.lock().unwrap();
    let ours = Vec::from_iter(spans.iter().filter(|it| it.trace_id == [0x11; 16]));
    let lineage = |span: &Span| {
        let line = Vec::from_iter(std::iter::successors(Some(span), |child| {
            ours.iter()
                .copied()
                .find(|it| it.span_id == child.parent_span_id)
        }));
        assert_eq!(
            line.last().unwrap().parent_span_id,
            [0x22; 8],
            "{} is an orphan",
            span.name
        );
        Vec::from_iter(line.iter().rev().map(|it| it.name.as_str())).join(" > ")
    };
    let having = |key: &str| {
        Vec::from_iter(
            ours.iter()
                .filter(|it| it.attributes.iter().any(|it| it.key == key))
                .map(|it| lineage(it)),
        )
    };
    assert_eq!(
        having("mcp.method.name"),
        ["POST /mcp > tools/call memory_remember"]
    );
    for key in ["db.system.name", "gen_ai.request.model", "peer.service"] {
        let lines = having(key);
        assert!(
            !lines.is_empty()
                && lines
                    .iter()
                    .all(|it| it.starts_with("POST /mcp > tools/call memory_remember > ")),
            "{key}: {lines:?}"
        );
    }
    assert_has(having("peer.service").concat(), "> embeddings ");
    assert_lacks(format!("{spans:?}"), "kiln");
}

#[tokio::test]
async fn metrics_need_the_admin_key_and_no_caller_can_add_a_label() {
    let home = Home::new().with(&[
        ("FOUNDATION_READ_ONLY_KEY", READ_ONLY_KEY),
        ("METRICS_ENABLED", "true"),
    ]);
    let server = home.serve(&[]).await;
    let scrape = async |server: &Server, key: &str| {
        server
            .web
            .get(server.at("/metrics"))
            .bearer_auth(key)
            .send()
            .await
            .unwrap()
    };
    server
        .post(remember("The kiln is cold"))
        .send()
        .await
        .unwrap();
    server
        .post(remember("x").replace("memory_remember", "invented"))
        .send()
        .await
        .unwrap();
    server
        .call(
            "research",
            json!({"action": "deep-research-report", "research_id": "invented"}),
        )
        .await;
    server.web.get(server.at("/invented")).send().await.unwrap();
    let metrics = scrape(&server, ADMIN_KEY).await.text().await.unwrap();
    for part in [
        r#"tool="memory_remember",outcome="ok""#,
        r#"tool="research",outcome="error""#,
        "foundation_db_up 1",
        r#"foundation_actor_mailbox_depth{actor="budget ledger"} 0"#,
    ] {
        assert_has(&metrics, part);
    }
    for part in ["invented", "pottery", "kiln"] {
        assert_lacks(&metrics, part);
    }
    assert_eq!(scrape(&server, READ_ONLY_KEY).await.status(), 401);
    assert_eq!(
        scrape(&home.serve_as(&["serve", "--no-auth"], &[]).await, "none")
            .await
            .status(),
        401
    );
    assert_eq!(
        scrape(
            &home.serve(&[("METRICS_ENABLED", "false")]).await,
            ADMIN_KEY
        )
        .await
        .status(),
        404
    );
}

#[tokio::test]
async fn a_requests_id_is_returned_and_logged() {
    let home = Home::new();
    let server = home
        .serve(&[("LOG_FORMAT", "json"), ("LOG_LEVEL", "debug")])
        .await;
    let reply = server
        .post(remember("The kiln is cold"))
        .header("x-request-id", r#"a "b""#)
        .send()
        .await
        .unwrap();
    assert_eq!(reply.headers()["x-request-id"], r#"a "b""#);
    let log = server.process.log();
    let mut lines = log
        .lines()
        .filter_map(|it| serde_json::from_str::<Value>(it).ok());
    assert!(
        lines.any(|it| it.to_string().contains(r#""request_id":"a \"b\"""#)),
        "{log}"
    );
    assert_lacks(log, "kiln");
}

#[tokio::test]
async fn a_failing_embedder_and_a_refusing_collector_are_logged_once_and_without_text() {
    let embedder = Embedder::start().await;
    let home = Home::new().with(&embedder.settings());
    let server = home
        .serve(&[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &embedder.url),
            ("OTEL_BSP_SCHEDULE_DELAY", "20"),
        ])
        .await;
    let refusal = || openai_error(400, "invalid_request_error", "cannot read: kiln");
    embedder.script().failures.extend([refusal(), refusal()]);
    server.recall("the kiln").await;
    server.recall("that kiln").await;
    eventually("the collector is missed", async || {
        server.process.log().contains("trace collector")
    })
    .await;
    let log = server.process.log();
    assert_eq!(log.matches("the embedder is failing").count(), 1, "{log}");
    assert_eq!(log.matches("trace collector").count(), 1, "{log}");
    assert_lacks(log, "kiln");
}
