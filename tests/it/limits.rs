//! Bad input gets an error that names the cause, over both transports.

use serde_json::json;

use crate::support::*;

async fn bad_input_is_refused(client: &impl Mcp) {
    let nested = json!({"a": {"b": {"c": {"d": {"e": 1}}}}});
    for (tool, arguments, cause) in [
        ("memory_remember", json!({}), "missing field `text`"),
        (
            "memory_remember",
            json!({"text": " \n\u{FEFF}"}),
            "text: must not be empty",
        ),
        (
            "memory_remember",
            json!({"text": "a\0b"}),
            "text: contains a NUL",
        ),
        (
            "memory_remember",
            json!({"text": "🚲".repeat(50_001)}),
            "100002 characters, and the limit is 100000",
        ),
        (
            "memory_remember",
            json!({"text": "a", "namespace": "a\nb"}),
            "namespace: must be one line",
        ),
        (
            "memory_remember",
            json!({"text": "a", "tags": ["a\0"]}),
            "tags: contains a NUL",
        ),
        (
            "memory_recall",
            json!({"query": ""}),
            "query: must not be empty",
        ),
        (
            "memory_recall",
            json!({"query": "a", "namespace": "\0"}),
            "namespace: contains a NUL",
        ),
        (
            "memory_recall",
            json!({"query": "a".repeat(20_001)}),
            "the limit is 20000",
        ),
        (
            "memory_recall",
            json!({"query": "a", "limit": 0}),
            "limit: must be a whole number from 1 to 50",
        ),
        ("memory_forget", json!({"id": "seven"}), "id: UUID"),
        (
            "atom_create",
            json!({"content": "a", "metadata": nested}),
            "metadata: is nested too deeply",
        ),
        (
            "atom_create",
            json!({"content": "a", "source": {"k\0": 1}}),
            "source: a key contains a NUL",
        ),
        (
            "atom_create",
            json!({"content": "a", "source": {"k": vec!["x".repeat(900); 5]}}),
            "the limit is 4096",
        ),
        (
            "atom_create",
            json!({"content": "a", "kind": "rumour"}),
            "kind: unknown variant `rumour`",
        ),
        (
            "atom_create",
            json!({"content": "a", "expiresAt": "2027-01-01"}),
            "expiresAt: must be an ISO 8601 time with a zone",
        ),
        (
            "atom_search",
            json!({"query": "a", "minImportance": 2}),
            "minImportance: must be from 0 to 1",
        ),
        (
            "atom_bulk_create",
            json!({"items": []}),
            "items: must hold 1 to 100",
        ),
        ("no_such_tool", json!({}), "not found"),
    ] {
        let refusal = client.refusal(tool, arguments).await;
        assert!(
            refusal.starts_with("MCP error -32602: ") && refusal.contains(cause),
            "{cause}: {refusal}"
        );
    }

    let call = |arguments: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","method":"tools/call","params":{{"name":"memory_remember","arguments":{arguments}}},"id":7}}"#
        )
    };
    let said = async |message: String| {
        client
            .exchange(message)
            .await
            .map_or_else(|error| error, |reply| reply.to_string())
    };
    let deep = said(call(&format!(
        "{}{}",
        "[".repeat(100_000),
        "]".repeat(100_000)
    )))
    .await;
    assert_has(&deep, "nested too deeply");
    assert_has(&deep, r#""id":7"#);
    assert_has(
        said(call(&format!(r#"{{"text":"{}"}}"#, "a".repeat(1_100_000)))).await,
        "the limit is 1048576 bytes",
    );
    assert_has(said(call(r#"{"text":"\ud800"}"#)).await, "not valid JSON");
    assert_has(said("{".to_owned()).await, "not valid JSON");

    let longest = "word ".repeat(20_000);
    client.remember(&longest).await;
    assert_eq!(
        client.search(json!({"query": "word"})).await,
        [longest],
        "only good input was stored"
    );
}

#[tokio::test]
async fn over_http() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    bad_input_is_refused(&*server).await;
    assert_has(
        server.exchange(String::new()).await.unwrap_err(),
        "The request is empty",
    );
}

#[tokio::test]
async fn over_stdio() {
    let home = Home::new();
    let client = home.stdio(&["stdio"], &[]);
    client.initialize().await;
    bad_input_is_refused(&client).await;
}
