//! The tools' names, schemas and results.

use serde_json::{Value, json};

use crate::support::*;

fn assert_plain(schema: &Value) {
    for rejected in ["$ref", "$schema", "$defs", "anyOf", "oneOf", "allOf"] {
        assert!(schema.get(rejected).is_none(), "{rejected} in {schema}");
    }
    assert!(schema["type"].is_string(), "no single type in {schema}");
    let properties = schema.get("properties").and_then(Value::as_object);
    properties
        .into_iter()
        .flat_map(|it| it.values())
        .chain(schema.get("items"))
        .for_each(assert_plain);
}

#[tokio::test]
async fn the_profile_decides_the_tools_and_every_schema_is_plain() {
    let home = Home::new();
    let balanced = home.serve(&[("MCP_TOOL_PROFILE", "")]).await;
    let usual = [
        "memory_recall",
        "memory_remember",
        "memory_update",
        "memory_replace",
        "memory_forget",
        "memory_restore",
        "research",
    ];
    assert_eq!(balanced.tool_names().await, usual);
    assert_has(
        balanced
            .refusal("atom_create", json!({"content": "a"}))
            .await,
        "MCP error -32602",
    );
    assert_has(
        balanced
            .refusal("memory_recall", json!({"query": "a", "limit": 21}))
            .await,
        "from 1 to 20",
    );

    assert_eq!(
        home.serve(&[("EXPOSE_MAINTENANCE_TOOLS", "")])
            .await
            .tool_names()
            .await
            .len(),
        22
    );
    assert_eq!(home.serve(&[]).await.tool_names().await.len(), 32);

    for server in [balanced, home.serve(&[]).await] {
        for tool in server.request("tools/list", json!({})).await.unwrap()["tools"]
            .as_array()
            .unwrap()
        {
            assert_plain(&tool["inputSchema"]);
            assert!((20..2000).contains(&text(&tool["description"]).len()));
        }
    }
}

#[tokio::test]
async fn arguments_sent_as_json_strings_are_accepted() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let item = json!({"content": "[1]", "tags": r#"["A b", "a  B"]"#, "importance": "0.9", "metadata": r#"{"n": "1"}"#, "summary": null, "extra": 1});
    let arguments =
        json!({"items": json!([item]).to_string(), "includeDetails": "true", "atomic": null});
    let atom = &server.call("atom_bulk_create", arguments).await["results"][0]["atom"];
    let stored = json!([
        atom["content"],
        atom["tags"],
        atom["importance"],
        atom["metadata"]
    ]);
    assert_eq!(stored, json!(["[1]", ["a-b"], 0.9, {"n": "1"}]));
    assert_eq!(
        server
            .search(json!({"query": "1", "limit": "5", "namespace": "", "kinds": r#"["fact"]"#}))
            .await,
        ["[1]"]
    );
}

#[tokio::test]
async fn results_have_the_documented_keys() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let created = server
        .call(
            "atom_create",
            json!({"content": " a \t b \r\n c ", "includeDetails": true}),
        )
        .await;
    assert_eq!(keys(&created), "created deduplicated atom");
    assert_eq!(created["atom"]["content"], " a \t b \r\n c ");
    assert_eq!(
        created["atom"]["content_hash"],
        "24b366cf6891c1a7ba83804c7632b71c9d86cf530908a052bf08d0e128602da8"
    );
    assert_eq!(
        text(&created["atom"]["created_at"]).len(),
        "2027-01-02T03:04:05.678Z".len()
    );

    let found = server.call("atom_search", json!({"query": "b"})).await;
    assert_eq!(keys(&found), "query requestedMode effectiveMode results");
    assert_eq!(
        keys(&found["results"][0]),
        "id namespace kind status content summary tags score semantic_score lexical_score"
    );
    let detailed = server
        .call("atom_search", json!({"query": "b", "includeDetails": true}))
        .await;
    assert_has(
        keys(&detailed["results"][0]),
        "updated_at score semantic_score lexical_score recency_score access_score feedback_score",
    );
    let context = server
        .call(
            "atom_context",
            json!({"query": "b", "includeMetadata": true}),
        )
        .await;
    assert_eq!(
        keys(&context),
        "query effectiveMode context atomCount characters estimatedTokens atoms"
    );
    assert_has(keys(&context["atoms"][0]), "metadata source");
    let remembered = server
        .call("memory_remember", json!({"text": "My editor is Vim"}))
        .await;
    assert_eq!(
        keys(&remembered),
        "stored path modelCalled results memorySlot"
    );
}

#[tokio::test]
async fn a_repeated_text_merges_replaces_or_fails() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let id = server.create(json!({"content": "Fire at dawn", "kind": "task", "importance": 0.8, "tags": ["b"], "metadata": {"x": 1}})).await;
    server.call("memory_forget", json!({"id": id})).await;
    let again = async |dedupe: &str| {
        let atom = json!({"content": "Fire  at dawn\n", "tags": ["a"], "metadata": {"y": 2}, "dedupe": dedupe, "includeDetails": true});
        let atom = server.try_call("atom_create", atom).await?["atom"].clone();
        assert_eq!(atom["id"], id);
        Ok::<_, String>(json!([
            atom["kind"],
            atom["status"],
            atom["importance"],
            atom["tags"],
            atom["metadata"],
            atom["version"]
        ]))
    };
    assert_eq!(
        again("merge").await.unwrap(),
        json!(["task", "archived", 0.8, ["a", "b"], {"x": 1, "y": 2}, 3])
    );
    assert_eq!(
        again("replace").await.unwrap(),
        json!(["fact", "active", 0.5, ["a"], {"y": 2}, 4])
    );
    assert_has(
        again("error").await.unwrap_err(),
        "Foundation error: Duplicate atom",
    );
}

#[tokio::test]
async fn bulk_items_fail_alone_unless_atomic() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let items = json!([{"content": "one"}, {"content": " "}, {"content": "one", "dedupe": "error"}, {"content": "one"}, {"content": "two"}]);
    assert_has(
        server
            .refusal("atom_bulk_create", json!({"items": items, "atomic": true}))
            .await,
        "Item 1: content",
    );
    assert_has(
        server
            .refusal(
                "atom_bulk_create",
                json!({"items": [items[0], items[2]], "atomic": true}),
            )
            .await,
        "Duplicate",
    );
    assert_eq!(sql.one("SELECT count(*) FROM atoms").await, "0");

    let results = server
        .call("atom_bulk_create", json!({"items": items}))
        .await;
    let outline: Vec<_> = results["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["index"], it["ok"], it["created"]]))
        .collect();
    assert_eq!(
        json!(outline),
        json!([
            [0, true, true],
            [1, false, null],
            [2, false, null],
            [3, true, false],
            [4, true, true]
        ])
    );
    assert_eq!(
        sql.one("SELECT string_agg(operation, ' ' ORDER BY id) FROM atom_events")
            .await,
        "create deduplicate create"
    );
}

#[tokio::test]
async fn a_memory_is_corrected_replaced_forgotten_and_restored() {
    let home = Home::new().with(&[("ENABLE_AUDIT", "false")]);
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let id = server.create(json!({"content": "The klin is cold", "summary": "typo", "tags": ["studio"], "kind": "note"})).await;
    server.remember("The glaze is blue").await;

    let corrected = server
        .call(
            "memory_update",
            json!({"id": id, "text": "The kiln is cold"}),
        )
        .await;
    assert_eq!(corrected, json!({"id": id, "content": "The kiln is cold"}));
    assert_lacks(server.recall("kiln").await, "typo");
    assert_has(
        server
            .refusal(
                "memory_update",
                json!({"id": id, "text": "The glaze is blue"}),
            )
            .await,
        "already holds this text",
    );
    assert_eq!(
        sql.one("SELECT content FROM atom_versions").await,
        "The klin is cold"
    );
    assert_eq!(sql.one("SELECT count(*) FROM atom_events").await, "0");

    assert_has(
        server
            .refusal(
                "memory_replace",
                json!({"id": id, "text": "The kiln is cold"}),
            )
            .await,
        "unchanged",
    );
    let replaced = server
        .call(
            "memory_replace",
            json!({"id": id, "text": "The kiln is hot"}),
        )
        .await;
    assert_eq!(
        (keys(&replaced).as_str(), text(&replaced["replaced"])),
        ("replaced id content", id.clone())
    );
    assert_eq!(
        server
            .search(json!({"query": "kiln", "kinds": ["note"], "tagsAll": ["studio"]}))
            .await,
        ["The kiln is hot"]
    );
    assert_has(
        server
            .refusal("memory_replace", json!({"id": id, "text": "Again"}))
            .await,
        "is superseded",
    );
    assert_has(
        server.refusal("memory_restore", json!({"id": id})).await,
        "is superseded",
    );

    let new = json!({"id": replaced["id"]});
    assert_eq!(
        server.call("memory_forget", new.clone()).await["status"],
        "archived"
    );
    assert_eq!(server.recall("kiln").await, "");
    assert_eq!(
        server.call("memory_restore", new).await["content"],
        "The kiln is hot"
    );
    assert_has(server.recall("kiln").await, "The kiln is hot");
    let absent = uuid::Uuid::nil();
    assert_eq!(
        server.refusal("memory_forget", json!({"id": absent})).await,
        format!("Foundation error: Atom not found: {absent}")
    );
}

#[tokio::test]
async fn both_resources_and_the_prompt_are_served() {
    let home = Home::new();
    let server = home.serve(&[("MCP_TOOL_PROFILE", "balanced")]).await;
    server.remember("The kiln is cold").await;
    let listed = server.request("resources/list", json!({})).await.unwrap();
    assert_eq!(
        column(&listed["resources"], "name"),
        ["foundation-about", "foundation-stats"]
    );
    let read = async |uri| {
        server
            .request("resources/read", json!({"uri": uri}))
            .await
            .map(|it| text(&it["contents"][0]["text"]))
    };
    assert_has(read("foundation://about").await.unwrap(), "atom");
    let stats: Value = serde_json::from_str(&read("foundation://stats").await.unwrap()).unwrap();
    assert_eq!(
        json!([stats["total"], stats["smartModel"]["enabled"]]),
        json!([1, false])
    );
    assert_has(read("foundation://other").await.unwrap_err(), "-32002");
    let prompt =
        json!({"name": "foundation-memory-policy", "arguments": {"namespace": "project:clay"}});
    assert_has(
        text(
            &server.request("prompts/get", prompt).await.unwrap()["messages"][0]["content"]["text"],
        ),
        "project:clay",
    );
}
