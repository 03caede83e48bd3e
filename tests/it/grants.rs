//! Namespace grants, on every tool, argument and resource.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

/// For each tool, arguments that it accepts. `$a` and `$b` are atoms and `$ns` is a namespace, all
/// granted. Each is swapped in turn for one that is not.
fn table() -> Value {
    let search = json!({"query": "kiln", "namespace": "$ns"});
    let (within, id) = (json!({"namespace": "$ns"}), json!({"id": "$a"}));
    let edge = json!({"fromAtomID": "$a", "toAtomID": "$b", "relationType": "needs"});
    json!({
        "memory_recall": search, "atom_search": search, "atom_context": search,
        "memory_remember": {"text": "new", "namespace": "$ns"},
        "memory_update": {"id": "$a", "text": "updated"},
        "memory_replace": {"id": "$a", "text": "replaced"},
        "memory_forget": id, "memory_restore": id,
        "atom_create": {"content": "created", "namespace": "$ns"},
        "atom_bulk_create": {"items": [{"content": "first", "namespace": "$ns"}, {"content": "second", "namespace": "$ns"}]},
        "atom_get": id, "atom_find_similar": id, "atom_delete": id, "atom_restore": id, "atom_neighbors": id, "atom_history": id,
        "atom_update": {"id": "$a", "namespace": "$ns"},
        "atom_link": edge, "atom_unlink": edge,
        "atom_merge": {"targetAtomID": "$a", "sourceAtomIDs": ["$b"]},
        "atom_feedback": {"atomID": "$a", "signal": 1},
        "atom_supersede": {"oldAtomID": "$a", "replacement": {"content": "successor", "namespace": "$ns"}},
        "atom_list": within, "atom_stats": within, "atom_consolidate": within, "atom_lifecycle_suggestions": within, "atom_reembed": within,
        "foundation_health": null, "foundation_diagnostics": null, "foundation_maintenance_run": null, "foundation_maintenance_status": null,
    })
}

/// The paths in a schema that take an atom's id or a namespace.
fn naming_paths(schema: &Value, path: &str) -> BTreeSet<String> {
    let name = path.trim_end_matches("/0").rsplit('/').next().unwrap();
    let names_one = name.to_lowercase().contains("namespace")
        || name == "id"
        || name.contains("ID")
        || name.ends_with("Id");
    match (schema.get("items"), schema["properties"].as_object()) {
        (Some(items), _) => naming_paths(items, &format!("{path}/0")),
        (_, Some(properties)) => properties
            .iter()
            .flat_map(|(name, it)| naming_paths(it, &format!("{path}/{name}")))
            .collect(),
        _ => names_one.then(|| path.to_owned()).into_iter().collect(),
    }
}

const OUTSIDE: &str = "SELECT concat(
    (SELECT json_agg(json_build_array(id, version, revision, access_count) ORDER BY id) FROM atoms WHERE namespace NOT LIKE 'project:%'),
    (SELECT count(*) FROM maintenance_jobs))";

#[tokio::test]
async fn no_tool_argument_or_resource_reaches_past_a_grant() {
    let embedder = embedder::Embedder::start().await;
    let home = Home::new().with(&embedder.settings());
    let (owner, sql) = (home.serve(&[]).await, home.sql().await);
    let server = home
        .serve(&[
            ("FOUNDATION_ADMIN_NAMESPACES", "project:*"),
            ("FOUNDATION_READ_ONLY_NAMESPACES", "project:*"),
            // It refuses in its own envelope, and has its own test.
            ("FOUNDRY_MCP_RESEARCH_ENABLED", "false"),
        ])
        .await;
    let hidden = owner
        .create(json!({"content": "The kiln is secret", "namespace": "project"}))
        .await;
    owner
        .create(json!({"content": "The kiln is secret!", "namespace": "project"}))
        .await;
    owner
        .call("atom_feedback", json!({"atomID": hidden, "signal": -1}))
        .await;

    let (table, tools) = (
        table(),
        server.request("tools/list", json!({})).await.unwrap(),
    );
    for tool in tools["tools"].as_array().unwrap() {
        let name = text(&tool["name"]);
        let template = table
            .get(&name)
            .unwrap_or_else(|| panic!("{name} is missing from the table"));
        let namespace = format!("project:{name}");
        let create = async |content| {
            owner
                .create(json!({"content": content, "namespace": namespace}))
                .await
        };
        let (a, b) = (
            create("The kiln is shared").await,
            create("The kiln is also shared").await,
        );
        for (from, to) in [(&a, &b), (&a, &hidden), (&hidden, &b)] {
            owner
                .call(
                    "atom_link",
                    json!({"fromAtomID": from, "toAtomID": to, "relationType": "needs"}),
                )
                .await;
        }
        if name == "memory_restore" {
            owner.call("memory_forget", json!({"id": a})).await;
        }
        let outside = sql.one(OUTSIDE).await;
        let allowed: Value = serde_json::from_str(
            &template
                .to_string()
                .replace("$a", &a)
                .replace("$b", &b)
                .replace("$ns", &namespace),
        )
        .unwrap();
        if allowed.is_null() {
            assert_has(server.refusal(&name, json!({})).await, "HTTP 403");
            continue;
        }
        for path in naming_paths(&tool["inputSchema"], "") {
            let mut arguments = allowed.clone();
            let slot = arguments
                .pointer_mut(&path)
                .unwrap_or_else(|| panic!("{name}{path} is missing from the table"));
            *slot = if *slot == namespace {
                json!("project")
            } else {
                json!(hidden)
            };
            let refusal = server.refusal(&name, arguments).await;
            assert!(
                refusal.starts_with("HTTP 403") && refusal.contains("-32003"),
                "{name}{path}: {refusal}"
            );
        }
        let by_reader = server
            .with_key(READ_ONLY_KEY)
            .try_call(&name, allowed.clone())
            .await;
        assert_eq!(
            by_reader.is_ok(),
            tool["annotations"]["readOnlyHint"] == true,
            "{name}"
        );

        let mut detailed = allowed.clone();
        (detailed["includeDetails"], detailed["includeMetadata"]) = (json!(true), json!(true));
        let mut answers = server.call(&name, detailed.clone()).await.to_string();
        if detailed
            .as_object_mut()
            .unwrap()
            .remove("namespace")
            .is_some()
        {
            match server.try_call(&name, detailed).await {
                Ok(answer) => answers += &answer.to_string(),
                Err(refusal) => assert!(
                    ["memory_remember", "atom_create"].contains(&&*name)
                        && refusal.starts_with("HTTP 403"),
                    "{name}: {refusal}"
                ),
            }
        }
        assert!(
            !answers.contains("secret") && !answers.contains(&hidden),
            "{name}: {answers}"
        );
        assert_eq!(sql.one(OUTSIDE).await, outside, "{name}");
    }

    for resource in server.request("resources/list", json!({})).await.unwrap()["resources"]
        .as_array()
        .unwrap()
    {
        let read = server
            .request("resources/read", json!({"uri": resource["uri"]}))
            .await;
        match resource["uri"].as_str().unwrap() {
            "foundation://about" => assert!(read.is_ok()),
            "foundation://stats" => assert_has(read.unwrap_err(), "HTTP 403"),
            other => panic!("{other} is missing from this test"),
        }
    }
    assert_has(server.recall("kiln").await, "shared");
    assert_eq!(
        server.call("atom_stats", json!({})).await["total"].to_string(),
        sql.one("SELECT count(*) - 2 FROM atoms").await
    );
}

#[tokio::test]
async fn a_moved_atom_leaves_its_earlier_texts_behind() {
    let home = Home::new();
    let owner = home.serve(&[]).await;
    let id = owner
        .create(json!({"content": "salary is secret", "namespace": "staff"}))
        .await;
    let then = home
        .sql()
        .await
        .one("SELECT to_json(now() + interval '1 ms') #>> '{}'")
        .await;
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    owner
        .call(
            "atom_update",
            json!({"id": id, "content": "salary is fair"}),
        )
        .await;
    owner
        .call("atom_update", json!({"id": id, "namespace": "public"}))
        .await;
    assert_has(
        owner
            .call("atom_history", json!({"id": id}))
            .await
            .to_string(),
        "secret",
    );

    let reader = home
        .serve(&[("FOUNDATION_ADMIN_NAMESPACES", "public")])
        .await;
    for (tool, arguments) in [
        ("atom_history", json!({"id": id})),
        ("memory_recall", json!({"query": "salary", "asOf": then})),
    ] {
        assert_lacks(reader.call(tool, arguments).await.to_string(), "secret");
    }
    assert_lacks(home.ok(&["export", "-", "public"]).await, "secret");
}
