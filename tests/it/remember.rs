//! Remember never loses a fact.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn only_the_same_statement_is_skipped() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let different = [
        "Omar trusts Lena",
        "Lena trusts Omar",
        "Omar never trusts Lena",
        "The code word is Sunshine",
        "The code word is SUNSHINE",
        "Set x > 5",
        "Set x < 5",
        "Set x < 50",
        "if a:\n  b()\n  c()",
        "if a:\n  b()\nc()",
        "if a:\nb()\nc()",
    ];
    for note in different {
        assert_eq!(server.remember(note).await["action"], "create", "{note}");
    }
    for note in different
        .into_iter()
        .chain(["omar  trusts lena.", "\u{FEFF}if a:\r\n  b()\r\nc()\r\n"])
    {
        assert_eq!(server.remember(note).await["action"], "skip", "{note}");
    }
    let tagged = server
        .call(
            "memory_remember",
            json!({"text": "Omar trusts Lena", "tags": ["team"]}),
        )
        .await;
    assert_eq!(tagged["results"][0]["action"], "deduplicate");
    assert_eq!(
        server
            .search(json!({"query": "Omar", "tagsAny": ["team"]}))
            .await,
        ["Omar trusts Lena"]
    );
}

#[tokio::test]
async fn a_new_value_supersedes_and_an_old_one_can_return() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let zsh = server
        .create(json!({"content": "My shell is zsh", "kind": "preference", "tags": ["tools"]}))
        .await;
    let fish = server.remember("My shell is fish").await;
    assert_eq!(
        fish,
        json!({"action": "supersede", "replacedAtomID": zsh, "replacedContent": "My shell is zsh", "reason": "same_memory_slot", "atomID": fish["atomID"]})
    );
    assert_eq!(
        server
            .search(json!({"query": "shell", "kinds": ["preference"], "tagsAll": ["tools"]}))
            .await,
        ["My shell is fish"]
    );

    assert_eq!(server.remember("My shell is zsh").await["atomID"], zsh);
    server.remember("My shell is slow").await;
    let mut current = server.search(json!({"query": "shell"})).await;
    current.sort();
    assert_eq!(current, ["My shell is slow", "My shell is zsh"]);
    assert_eq!(
        sql.one("SELECT from_atom_id FROM atom_relations").await,
        zsh
    );

    sql.run("UPDATE atoms SET content = 'My browser is Lynx' WHERE content = 'My shell is zsh'")
        .await;
    assert_eq!(
        server.remember("My shell is bash").await["action"],
        "create"
    );
    assert_eq!(
        server.remember("My browser is Firefox").await["replacedAtomID"],
        zsh
    );
}

#[tokio::test]
async fn a_value_shared_by_two_slots_outlives_a_change_to_one() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    for (note, slot) in [
        ("Feature on", "slot:search"),
        ("Feature on", "slot:export"),
        ("Feature off", "slot:search"),
    ] {
        server
            .call("memory_remember", json!({"text": note, "tags": [slot]}))
            .await;
    }
    assert_eq!(
        server
            .search(json!({"query": "feature", "tagsAny": ["slot:search"]}))
            .await,
        ["Feature off"]
    );
    assert_eq!(
        server
            .search(json!({"query": "feature", "tagsAny": ["slot:export"]}))
            .await,
        ["Feature on"]
    );
}

#[tokio::test]
async fn an_expired_or_forgotten_text_becomes_current_again() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    server
        .create(json!({"content": "The pass is valid", "expiresAt": "2020-01-01T00:00:00+01:00"}))
        .await;
    let id = server.remember("The gate is locked").await["atomID"].clone();
    server.call("memory_forget", json!({"id": id})).await;
    assert_eq!(server.recall("pass gate").await, "");
    server.remember("The pass is valid").await;
    assert_eq!(server.remember("The gate is locked").await["atomID"], id);
    assert_eq!(server.search(json!({"query": "pass gate"})).await.len(), 2);
}

#[tokio::test]
async fn saying_something_again_makes_it_the_newer_of_two_rivals() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    for note in [
        "I drink coffee",
        "I no longer drink coffee",
        "I drink coffee",
    ] {
        server.remember(note).await;
        assert_eq!(
            server
                .search(json!({"query": "Do I drink coffee?", "limit": 1}))
                .await,
            [note]
        );
    }
}

#[tokio::test]
async fn a_plan_shows_the_pieces_and_stores_nothing() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let list = "Before a release:\n- the changelog must be read\n- QA prefers Tuesdays";
    let planned = server
        .call("memory_remember", json!({"text": list, "store": false}))
        .await;
    assert_eq!(
        planned,
        json!({"stored": false, "path": "deterministic", "plan": [
            {"content": "Before a release: the changelog must be read", "kind": "task", "importance": 0.65, "action": "create"},
            {"content": "Before a release: QA prefers Tuesdays", "kind": "preference", "importance": 0.7, "action": "create"},
        ]})
    );
    assert_eq!(
        home.sql().await.one("SELECT count(*) FROM atoms").await,
        "0"
    );
}
