//! The tools that work on atoms by id, and those that list and count them.

use serde_json::{Value, json};

use crate::support::*;

async fn details(server: &Http, id: &str) -> Value {
    server
        .call("atom_get", json!({"id": id, "includeDetails": true}))
        .await["atom"]
        .clone()
}

#[tokio::test]
async fn an_update_replaces_only_what_it_names() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let id = server.create(json!({"content": "The kiln is cold", "summary": "Cold", "tags": ["a"], "expiresAt": "2099-01-01T00:00:00Z"})).await;
    server
        .create(json!({"content": "The kiln is cold", "namespace": "taken"}))
        .await;
    assert_has(server.recall("kiln").await, &id);

    server.call("atom_update", json!({"id": id, "expectedVersion": 1, "tags": ["b"], "namespace": "moved", "kind": null})).await;
    let atom = details(&server, &id).await;
    assert_eq!(
        json!([
            atom["summary"],
            atom["tags"],
            atom["expires_at"],
            atom["version"]
        ]),
        json!(["Cold", ["b"], "2099-01-01T00:00:00.000Z", 2])
    );
    assert!(
        server
            .search(json!({"query": "kiln", "namespace": "default"}))
            .await
            .is_empty()
    );
    assert_eq!(
        server
            .refusal("atom_update", json!({"id": id, "expectedVersion": 1}))
            .await,
        "Foundation error: Version conflict: expected 1, current 2"
    );
    assert_has(
        server
            .refusal("atom_update", json!({"id": id, "namespace": "taken"}))
            .await,
        "already holds this text",
    );

    server
        .call(
            "atom_update",
            json!({"id": id, "summary": null, "expiresAt": "", "status": "resolved"}),
        )
        .await;
    let atom = details(&server, &id).await;
    assert_eq!(
        json!([atom["summary"], atom["expires_at"], atom["status"]]),
        json!([null, null, "resolved"])
    );
    assert_eq!(
        server.call("atom_restore", json!({"id": id})).await["atom"]["status"],
        "active"
    );
}

#[tokio::test]
async fn history_keeps_earlier_texts_until_a_hard_delete_erases_everything() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let id = server.create(json!({"content": "The code is zebra"})).await;
    server
        .call(
            "memory_update",
            json!({"id": id, "text": "The code is zebra too"}),
        )
        .await;
    let feedback = server
        .call(
            "atom_feedback",
            json!({"atomID": id, "signal": "-1", "reason": "zebra"}),
        )
        .await;
    assert_eq!(
        (
            keys(&feedback["feedback"]).as_str(),
            &feedback["feedback"]["id"]
        ),
        ("id atom_id signal reason source created_at", &json!("1"))
    );
    assert_eq!(
        server
            .call("atom_delete", json!({"id": id, "mode": "delete"}))
            .await["atom"]["status"],
        "deleted"
    );
    let history = server.call("atom_history", json!({"id": id})).await;
    assert_eq!(
        column(&history["events"], "operation"),
        ["delete", "feedback", "update", "create"]
    );
    assert_eq!(
        keys(&history["events"][0]),
        "id operation atom_id created_at"
    );
    assert_eq!(
        column(&history["versions"], "content"),
        ["The code is zebra too", "The code is zebra"]
    );

    assert_has(
        server
            .refusal("atom_delete", json!({"id": id, "mode": "hard"}))
            .await,
        "confirmation",
    );
    let erased = server
        .call(
            "atom_delete",
            json!({"id": id, "mode": "hard", "confirmation": id}),
        )
        .await;
    assert_eq!(erased["atom"], json!({"id": id, "status": "hard-deleted"}));
    let whole_database = home
        .sql()
        .await
        .one("SELECT schema_to_xml('public', true, false, '')")
        .await;
    assert!(whole_database.contains("hard-delete") && !whole_database.contains("zebra"));
}

#[tokio::test]
async fn relations_are_linked_listed_and_unlinked() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let [kiln, fuse, glaze] = [
        server.create(json!({"content": "kiln"})).await,
        server.create(json!({"content": "fuse"})).await,
        server.create(json!({"content": "glaze"})).await,
    ];
    let first = server.call("atom_link", json!({"fromAtomID": kiln, "toAtomID": fuse, "relationType": " Depends  On", "metadata": {"a": 1}})).await;
    assert_eq!(
        keys(&first["relation"]),
        "id from_atom_id to_atom_id relation_type weight"
    );
    let edge = json!({"fromAtomID": kiln, "toAtomID": fuse, "relationType": "depends_on", "weight": 0.3, "metadata": {"b": 2}, "includeDetails": true});
    let again = &server.call("atom_link", edge.clone()).await["relation"];
    assert_eq!(
        json!([again["id"], again["weight"], again["metadata"]]),
        json!([first["relation"]["id"], 0.3, {"a": 1, "b": 2}])
    );
    server
        .call(
            "atom_link",
            json!({"fromAtomID": glaze, "toAtomID": kiln, "relationType": "needs"}),
        )
        .await;
    assert_has(
        server
            .refusal(
                "atom_link",
                json!({"fromAtomID": kiln, "toAtomID": kiln, "relationType": "is"}),
            )
            .await,
        "itself",
    );

    let neighbours = async |arguments: Value| {
        let found = server.call("atom_neighbors", arguments).await;
        found["neighbors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| text(&it["neighbor"]["content"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(neighbours(json!({"id": kiln})).await, ["glaze", "fuse"]);
    assert_eq!(
        neighbours(json!({"id": kiln, "direction": "outgoing"})).await,
        ["fuse"]
    );
    assert_eq!(
        neighbours(json!({"id": kiln, "relationTypes": ["Needs"]})).await,
        ["glaze"]
    );
    assert_eq!(
        server.call("atom_unlink", edge.clone()).await,
        json!({"removed": true, "relationID": again["id"]})
    );
    assert_has(
        server.refusal("atom_unlink", edge).await,
        "Relation not found",
    );
}

#[tokio::test]
async fn a_merge_gathers_what_its_sources_knew() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let target = server
        .create(json!({"content": "The kiln is cold", "tags": ["a"], "metadata": {"by": "target"}}))
        .await;
    let source = server.create(json!({"content": "The kiln has cooled", "tags": ["b"], "importance": 0.9, "metadata": {"by": "source", "x": 1}, "source": {"url": "u"}})).await;
    let other = server.create(json!({"content": "A fuse blew"})).await;
    for to in [&target, &other] {
        server
            .call(
                "atom_link",
                json!({"fromAtomID": source, "toAtomID": to, "relationType": "supports"}),
            )
            .await;
    }
    let similar = server
        .call("atom_find_similar", json!({"id": target}))
        .await;
    assert_eq!(
        (keys(&similar).as_str(), column(&similar["results"], "id")),
        ("atom effectiveMode results", vec![source.clone()])
    );

    let merged = server.call("atom_merge", json!({"targetAtomID": target, "sourceAtomIDs": [source, source, target], "content": "The kiln is cool"})).await;
    assert_eq!(merged["mergedAtomIDs"], json!([source]));
    let atom = details(&server, &target).await;
    assert_eq!(
        json!([
            atom["content"],
            atom["tags"],
            atom["importance"],
            atom["metadata"],
            atom["source"]
        ]),
        json!(["The kiln is cool", ["a", "b"], 0.9, {"by": "target", "x": 1}, {"merged_from": [{"id": source, "source": {"url": "u"}}]}])
    );
    assert_eq!(details(&server, &source).await["status"], "archived");
    assert_has(server.recall("kiln").await, "A fuse blew");
}

#[tokio::test]
async fn superseding_links_the_new_atom_to_the_old() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let old = server.create(json!({"content": "Fire on Monday"})).await;
    assert_has(
        server
            .refusal(
                "atom_supersede",
                json!({"oldAtomID": old, "replacement": {"content": "Fire on Monday"}}),
            )
            .await,
        "same atom",
    );
    let kept = server.call("atom_supersede", json!({"oldAtomID": old, "replacement": {"content": "Fire on Friday"}, "archiveOld": false})).await;
    assert_eq!(kept["oldAtom"]["status"], "active");
    let done = server.call("atom_supersede", json!({"oldAtomID": old, "replacement": r#"{"content": "Fire on Sunday"}"#, "includeDetails": true})).await;
    assert_eq!(
        json!([
            done["oldAtom"]["status"],
            done["relation"]["from_atom_id"],
            done["relation"]["metadata"]
        ]),
        json!(["superseded", done["replacementAtom"]["id"], {"managed_by": "atom_supersede"}])
    );
}

#[tokio::test]
async fn atoms_are_listed_and_counted() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let items = json!([
        {"content": "one", "importance": 0.9, "tags": ["a", "b"]},
        {"content": "two", "kind": "task", "tags": ["a"], "expiresAt": "2020-01-01T00:00:00Z"},
        {"content": "three", "namespace": "other", "importance": 0.1},
    ]);
    server
        .call("atom_bulk_create", json!({"items": items}))
        .await;
    let list = async |arguments: Value| {
        column(
            &server.call("atom_list", arguments).await["atoms"],
            "content",
        )
    };
    assert_eq!(list(json!({})).await, ["three", "two", "one"]);
    assert_eq!(
        list(json!({"sort": "importance", "limit": 1, "offset": 1})).await,
        ["two"]
    );
    assert_eq!(list(json!({"tags": ["a", "b"]})).await, ["one"]);
    assert_eq!(
        list(json!({"kinds": ["task"], "namespace": "default"})).await,
        ["two"]
    );

    let stats = server
        .call("atom_stats", json!({"namespace": "default"}))
        .await;
    assert_eq!(
        json!([
            stats["namespace"],
            stats["total"],
            stats["active"],
            stats["expired"],
            stats["average_importance"],
            stats["feedback"],
            stats["kinds"]
        ]),
        json!(["default", 2, 2, 1, 0.7, {"count": 0, "average_signal": null}, [{"kind": "fact", "count": 1}, {"kind": "task", "count": 1}]])
    );
    let diagnostics = server.call("foundation_diagnostics", json!({})).await;
    assert_eq!(diagnostics["database"]["atom_count"], "3");
    assert_lacks(diagnostics.to_string(), "three");
}
