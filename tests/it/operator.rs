//! Backups, exports and the other operator commands, on the embedded database.

use serde_json::{Value, json};

use crate::support::*;

/// Everything that a portable export must keep, to the millisecond.
const KEPT: &str = "SELECT concat(
    (SELECT json_agg(json_build_array(id, namespace, content, summary, kind, status, importance, tags, metadata,
         source - 'portable_import_original_id', version, piece_of, expires_at, date_trunc('ms', created_at),
         date_trunc('ms', updated_at), date_trunc('ms', stated_at)) ORDER BY sequence) FROM atoms),
    (SELECT json_agg(json_build_array(id, from_atom_id, to_atom_id, relation_type, weight, metadata, date_trunc('ms', created_at))) FROM atom_relations),
    (SELECT json_agg(json_build_array(atom_id, signal, reason, date_trunc('ms', created_at))) FROM atom_feedback),
    (SELECT json_agg(json_build_array(atom_id, content, status, date_trunc('ms', valid_until)) ORDER BY id) FROM atom_versions))";

async fn furnish(server: &Http) -> String {
    let id = server.create(json!({"content": "if a:\n  b()", "summary": "Code", "tags": ["x"], "metadata": {"a": [1]}, "source": {"s": 1}, "namespace": "code"})).await;
    for note in [
        "My shell is zsh",
        "My shell is fish",
        "- The kiln is cold\n- The glaze is blue",
    ] {
        server.remember(note).await;
    }
    server
        .call("memory_update", json!({"id": id, "text": "if a:\n    c()"}))
        .await;
    server
        .call(
            "atom_feedback",
            json!({"atomID": id, "signal": 1, "reason": "right"}),
        )
        .await;
    id
}

#[tokio::test]
async fn export_then_import_keeps_everything_and_a_second_import_changes_nothing() {
    let (old, new) = (Home::new(), Home::new());
    let (server, copy) = (old.serve(&[]).await, new.serve(&[]).await);
    let id = furnish(&server).await;
    let file = old.path("all.jsonl").display().to_string();
    old.ok(&["export", &file]).await;
    assert_eq!(old.ok(&["export", "-", "code"]).await.lines().count(), 4);

    let sql = new.sql().await;
    assert_has(
        new.run(&["import", &file, "--dry-run"], &[]).await.err,
        "Would import 5 atoms (0 were already there), 1 relations, 1 feedback and 2 earlier",
    );
    assert_eq!(sql.one("SELECT count(*) FROM atoms").await, "0");
    new.ok(&["import", &file]).await;
    assert_eq!(sql.one(KEPT).await, old.sql().await.one(KEPT).await);

    copy.call("memory_update", json!({"id": id, "text": "Edited since"}))
        .await;
    for home in [&old, &new] {
        let before = home.sql().await.one(KEPT).await;
        assert_has(
            home.run(&["import", &file], &[]).await.err,
            "Imported 0 atoms (5 were already there), 0 relations, 0 feedback and 0 earlier",
        );
        assert_eq!(home.sql().await.one(KEPT).await, before);
    }

    for _ in 0..2 {
        new.ok(&["import", &file, "copy"]).await;
        let within_copy = "SELECT count(*) FROM atom_relations JOIN atoms ON atoms.id IN (from_atom_id, to_atom_id) WHERE namespace = 'copy'";
        assert_eq!(
            (
                sql.one("SELECT count(*) FROM atoms").await,
                sql.one(within_copy).await
            ),
            ("10".into(), "2".into())
        );
    }
}

#[tokio::test]
async fn a_backup_restores_whole_or_not_at_all_and_a_running_server_follows() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    furnish(&server).await;
    sql.run("CREATE TABLE atoms_db (id serial); UPDATE foundation_schema SET oldest_reader = 99 WHERE version = 1").await;
    let newer = home.path("newer.dump").display().to_string();
    home.ok(&["backup", &newer]).await;
    sql.run("UPDATE foundation_schema SET oldest_reader = NULL WHERE version = 1")
        .await;
    assert_has(
        home.fails(&["restore", &newer, "--replace"], &[]).await,
        "from a newer version",
    );
    let (file, before) = (
        home.path("all.dump").display().to_string(),
        sql.one(KEPT).await,
    );
    assert_has(home.ok(&["migrate", &file]).await, r#""migrated":true"#);
    server.remember("The kiln is brand new").await;
    assert_has(server.recall("kiln").await, "brand new");

    assert_has(home.fails(&["restore", &file], &[]).await, "--replace");
    let whole = std::fs::read(&file).unwrap();
    for broken in [&whole[..whole.len() - 200], b"not a backup"] {
        assert_has(
            home.fails(
                &["restore", &home.write("broken.dump", broken), "--replace"],
                &[],
            )
            .await,
            "nothing was changed",
        );
        assert_has(server.recall("kiln").await, "brand new");
    }
    home.ok(&["restore", &file, "--replace"]).await;
    assert_eq!(sql.one(KEPT).await, before);
    server.remember("The kiln is restored").await;
    let recalled = server.recall("kiln").await;
    assert!(
        recalled.contains("restored")
            && recalled.contains("cold")
            && !recalled.contains("brand new"),
        "{recalled}"
    );

    let fresh = Home::new();
    assert_has(fresh.fails(&["backup", &file], &[]).await, "left alone");
    assert_has(fresh.ok(&["restore", &file]).await, r#""atoms":5"#);
}

#[tokio::test]
async fn the_legacy_table_imports_resumably_and_names_bad_rows() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    sql.run(
        r#"CREATE TABLE atoms_db (id bigint PRIMARY KEY, content text, type text, parent bigint, metadata jsonb, created_at timestamp);
           INSERT INTO atoms_db VALUES (1, 'first', 'aicreated', NULL, '{"a": 1}', '2020-05-01 10:00'), (2, 'second', 'imported', 1, '[]', NULL),
               (3, ' ', NULL, NULL, NULL, NULL), (4, 'fourth', 'user', NULL, NULL, NULL)"#,
    )
    .await;
    let url = home.database_url("postgres");
    let home = home.with(&[("LEGACY_DATABASE_URL", &url), ("LEGACY_BATCH_SIZE", "2")]);
    assert_has(
        home.fails(
            &["import-legacy"],
            &[("LEGACY_ATOMS_TABLE", "atoms_db; DROP TABLE atoms")],
        )
        .await,
        "there is no table",
    );
    assert_has(
        home.fails(&["import-legacy"], &[("LEGACY_DRY_RUN", "true")])
            .await,
        "scanned=4 imported=3 failed=1 last_id=4",
    );
    assert_eq!(sql.one("SELECT count(*) FROM atoms").await, "0");

    let stopped = home.fails(&["import-legacy"], &[]).await;
    assert!(
        stopped.contains("id 3: the text must not be empty")
            && stopped.contains("scanned=4 imported=2 failed=1 last_id=2"),
        "{stopped}"
    );
    assert_has(
        home.fails(
            &["import-legacy"],
            &[
                ("LEGACY_RESUME_AFTER_ID", "2"),
                ("LEGACY_ATOMIC_BATCH", "false"),
            ],
        )
        .await,
        "scanned=2 imported=1",
    );
    let atoms = &server
        .call(
            "atom_list",
            json!({"namespace": "legacy", "sort": "created", "includeDetails": true}),
        )
        .await["atoms"];
    assert_eq!(column(atoms, "kind"), ["fact", "note", "observation"]);
    assert_eq!(
        json!([
            atoms[2]["created_at"],
            atoms[2]["metadata"],
            atoms[1]["source"]["legacy_id"]
        ]),
        json!(["2020-05-01T10:00:00.000Z", {"a": 1}, "2"])
    );
}

#[tokio::test]
async fn diagnostics_consolidation_and_benchmarks_print_json() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let json_of = async |arguments: &[&str]| {
        serde_json::from_str::<Value>(&home.ok(arguments).await).unwrap()
    };
    server
        .create(json!({"content": "The kiln is cold today"}))
        .await;
    let second = server.create(json!({"content": "The kiln"})).await;
    assert_has(
        keys(&json_of(&["diagnostics"]).await),
        "database indexes embedding",
    );
    assert_eq!(
        json_of(&["consolidate", "default", "10"]).await,
        json!({"scannedPairs": 0, "linked": 0, "candidates": []})
    );

    let cases = json!([{"query": "cold kiln", "relevantAtomIDs": [second, uuid::Uuid::nil()]}]);
    let measured = json_of(&[
        "benchmark",
        "retrieval",
        &home.write("cases.json", format!("\u{FEFF}{cases}")),
    ])
    .await;
    assert_eq!(
        json!([
            measured["cases"],
            measured["averages"]["recallAtK"],
            measured["averages"]["mrr"]
        ]),
        json!([1, 0.5, 0.5])
    );
    assert!((measured["averages"]["ndcgAtK"].as_f64().unwrap() - 0.387).abs() < 0.001);
    assert_has(
        home.fails(
            &["benchmark", "retrieval", &home.write("none.json", "[]")],
            &[],
        )
        .await,
        "at least one case",
    );
    let packing = json_of(&["benchmark", "context"]).await;
    assert!(
        packing["diversified"]["distinctTopics"].as_u64()
            > packing["byScore"]["distinctTopics"].as_u64()
    );
}
