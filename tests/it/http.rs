//! Keys, guards and probes.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

const PING: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#;

async fn status(request: reqwest::RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn the_first_start_makes_a_private_key_and_says_how_to_connect() {
    let home = Home::bare();
    let server = home.serve(&[]).await;
    let file = home.path("data/admin.key");
    let key = std::fs::read_to_string(&file).unwrap().trim().to_owned();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for part in [
        "http://127.0.0.1:",
        file.to_str().unwrap(),
        "foundation connect",
    ] {
        assert_has(server.process.log(), part);
    }
    assert_lacks(server.process.log(), &key);

    let refused = server.post(PING).send().await.unwrap();
    assert_eq!(
        (
            refused.status().as_u16(),
            refused.headers()["www-authenticate"].to_str().unwrap()
        ),
        (401, "Bearer")
    );
    assert_eq!(
        refused.json::<Value>().await.unwrap()["error"]["code"],
        -32001
    );
    assert_eq!(server.with_key(&key).tool_names().await.len(), 7);
    server.stop().await;
    assert_eq!(
        status(home.serve(&[]).await.with_key(&key).post(PING)).await,
        200
    );
}

#[tokio::test]
async fn unsafe_ways_to_start_are_refused() {
    let home = Home::new();
    assert_has(
        home.fails(&["serve", "--no-auth"], &[("HOST", "0.0.0.0")])
            .await,
        "loopback only",
    );
    assert_has(
        home.fails(&["serve"], &[("FOUNDATION_ADMIN_KEY", "change-me")])
            .await,
        "placeholder",
    );
    assert_has(
        home.fails(&["serve"], &[("FOUNDATION_READ_ONLY_KEY", ADMIN_KEY)])
            .await,
        "must differ",
    );
    let open = home.serve_as(&["serve", "--no-auth"], &[]).await;
    assert_eq!(status(open.with_key("anything").post(PING)).await, 200);
}

#[tokio::test]
async fn probes_need_no_key_and_the_endpoint_follows_the_protocol() {
    let home = Home::new().with(&[("MCP_PATH", "/memory")]);
    let server = home.serve(&[]).await;
    let get = |path| server.get_json(path);
    assert_eq!(get("/live").await, json!({"ok": true}));
    let ready =
        json!({"ok": true, "oauth": false, "schemaVersion": foundation::db::migrate::LATEST});
    assert_eq!(
        (get("/ready").await, get("/health").await),
        (ready.clone(), ready)
    );

    let answer = server
        .post(PING)
        .header("x-request-id", "abc")
        .send()
        .await
        .unwrap();
    assert_eq!(answer.headers()["x-request-id"], "abc");
    assert!(server.url.ends_with("/memory") && !answer.headers().contains_key("mcp-session-id"));
    assert_eq!(
        status(server.post(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#)).await,
        202
    );
    let plain = || {
        server
            .web
            .post(&server.url)
            .bearer_auth(ADMIN_KEY)
            .body(PING)
    };
    assert_eq!(
        status(
            plain()
                .header("content-type", "application/json")
                .header("accept", "text/html")
        )
        .await,
        406
    );
    assert_eq!(
        status(
            plain()
                .header("content-type", "text/plain")
                .header("accept", "application/json, text/event-stream")
        )
        .await,
        415
    );
    assert_eq!(
        status(server.web.get(&server.url).bearer_auth(ADMIN_KEY)).await,
        405
    );
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused() {
    let home = Home::new().with(&[("PUBLIC_BASE_URL", "https://memory.example.com")]);
    let server = home.serve(&[]).await;
    for (header, value, expected) in [
        ("host", "evil.example.com", 403),
        ("origin", "https://evil.example.com", 403),
        ("origin", "null", 403),
        ("host", "Memory.example.com", 200),
        ("host", "[::1]:8787", 200),
        ("origin", "http://localhost:6274", 200),
    ] {
        assert_eq!(
            status(server.post(PING).header(header, value)).await,
            expected,
            "{value}"
        );
    }
    let any_host = home.serve(&[("ALLOWED_HOSTS", "")]).await;
    assert_eq!(
        status(any_host.post(PING).header("host", "other.example.com")).await,
        200
    );
    assert_eq!(
        status(
            any_host
                .post(PING)
                .header("origin", "https://evil.example.com")
        )
        .await,
        403
    );
}

#[tokio::test]
async fn requests_past_the_rate_limit_are_told_when_to_return() {
    let home = Home::new();
    let server = home.serve(&[("REQUEST_RATE_LIMIT_PER_MINUTE", "2")]).await;
    assert_eq!(
        server.post(PING).send().await.unwrap().headers()["ratelimit-remaining"],
        "1"
    );
    assert_eq!(status(server.post(PING)).await, 200);
    let refused = server
        .post(PING)
        .header("x-forwarded-for", "192.0.2.1")
        .send()
        .await
        .unwrap();
    assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"));
    assert_eq!(status(server.web.get(server.at("/live"))).await, 200);
}

#[tokio::test]
async fn a_read_only_key_cannot_write_by_any_route() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let (reader, id) = (
        server.with_key(READ_ONLY_KEY),
        server.remember("The kiln is cold").await["atomID"].clone(),
    );
    let everything =
        "SELECT concat((SELECT json_agg(atoms) FROM atoms), (SELECT count(*) FROM atom_events))";
    let before = home.sql().await.one(everything).await;

    let arguments = json!({"id": id, "text": "new", "content": "new", "items": [{"content": "new"}], "query": "kiln"});
    let tools = reader.request("tools/list", json!({})).await.unwrap();
    for tool in tools["tools"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|tool| tool["annotations"]["readOnlyHint"] == false)
    {
        let refusal = reader
            .refusal(&text(&tool["name"]), arguments.clone())
            .await;
        assert!(
            refusal.starts_with("HTTP 403") && refusal.contains("-32003"),
            "{refusal}"
        );
    }
    let call = |name| json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
    let batch = json!([call("memory_recall"), call("memory_remember")]);
    assert_has(
        reader.exchange(batch.to_string()).await.unwrap_err(),
        "batches are not supported",
    );
    let mut notification = call("memory_remember");
    notification.as_object_mut().unwrap().remove("id");
    reader.post(notification.to_string()).send().await.unwrap();
    let disguised = reader
        .post(call("memory_remember").to_string())
        .header("mcp-method", "tools/list")
        .header("mcp-name", "memory_recall");
    assert!(status(disguised).await >= 400);
    assert_has(reader.recall("kiln").await, "The kiln is cold");

    let _keeps_postgres = home.serve(&[]).await;
    server.stop().await;
    assert_eq!(home.sql().await.one(everything).await, before);
}
