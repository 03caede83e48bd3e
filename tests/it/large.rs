//! Namespaces that do not fit the resident budget.

use serde_json::json;

use crate::support::embedder::Embedder;
use crate::support::*;

/// `count` atoms with random vectors, straight into the table.
async fn fill(sql: &Sql, count: usize, dimensions: usize) {
    sql.run(&format!(
        "SELECT setseed(0.5);
         INSERT INTO atoms (namespace, content, normalized_content, content_hash, embedding, embedding_provider, embedding_model, embedding_dimensions)
         SELECT 'large', 'The kiln log, entry e' || n, '', md5(n::text), ARRAY(SELECT random() - 0.5 + 0 * n FROM generate_series(1, {dimensions})),
             'openai', (SELECT model FROM embedding_model), {dimensions}
         FROM generate_series(1, {count}) AS n; ANALYZE atoms"
    ))
    .await;
}

#[tokio::test]
async fn a_small_namespace_beside_a_large_one_returns_all_it_should() {
    let embedder = Embedder::start().await;
    let home = Home::new()
        .with(&embedder.settings())
        .with(&[("INDEX_MEMORY_MB", "0")]);
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    fill(&sql, 20_000, 64).await;
    let items: Vec<_> = (0..30)
        .map(|number| json!({"content": format!("kiln shelf s{number}"), "namespace": "small"}))
        .collect();
    server
        .call("atom_bulk_create", json!({"items": items}))
        .await;
    let create = async |content: &str, kind: &str| {
        server.create(json!({"content": content, "namespace": "large", "kind": kind, "source": {"chat": 1}})).await
    };
    create("Which thermocouple do we use?", "note").await;
    let reply = create("Type K", "note").await;
    let task = create("Clean the kiln", "task").await;

    let best = async |query: &str, mode: &str| {
        server
            .search(json!({"query": query, "namespace": "large", "mode": mode, "limit": 2}))
            .await
    };
    assert_eq!(
        best("Clean the kiln", "semantic").await[0],
        "Clean the kiln"
    );
    let indexes = "SELECT count(*) FROM pg_index WHERE indisvalid AND indexrelid::regclass::text LIKE 'atoms_hnsw%'";
    eventually("the vector index is built", async || {
        sql.one(indexes).await == "1"
    })
    .await;
    for mode in ["hybrid", "semantic", "lexical"] {
        assert_eq!(
            server
                .search(json!({"query": "kiln", "namespace": "small", "mode": mode, "limit": 100}))
                .await
                .len(),
            30,
            "{mode}"
        );
        assert_eq!(best("Clean the kiln", mode).await[0], "Clean the kiln");
        let only_tasks =
            json!({"query": "kiln", "namespace": "large", "mode": mode, "kinds": ["task"]});
        assert_eq!(
            server.search(only_tasks).await,
            ["Clean the kiln"],
            "a filter is exact"
        );
    }
    eventually("the index is used", async || sql.one("SELECT sum(idx_scan) > 0 FROM pg_stat_user_indexes WHERE indexrelname LIKE 'atoms_hnsw%'").await == "true").await;
    assert_eq!(
        best("kiln e12345", "lexical").await[0],
        "The kiln log, entry e12345"
    );
    assert!(
        best("thermocuople", "lexical")
            .await
            .contains(&"Type K".to_owned()),
        "slips and neighbours work"
    );
    assert_has(server.recall("s7").await, "kiln shelf s7");

    server
        .call(
            "memory_update",
            json!({"id": task, "text": "Sweep the chimney"}),
        )
        .await;
    sql.run(&format!("DELETE FROM atoms WHERE id = '{reply}'"))
        .await;
    assert_eq!(best("chimney", "lexical").await, ["Sweep the chimney"]);
    assert!(best("type", "lexical").await.is_empty());
    assert_eq!(
        server.call("foundation_diagnostics", json!({})).await["residentIndex"]["bytes"],
        0
    );
}

#[tokio::test]
async fn vectors_of_3072_dimensions_are_searched_in_postgres_too() {
    let embedder = Embedder::start().await;
    let settings = [
        ("INDEX_MEMORY_MB", "0"),
        ("EMBEDDING_MODEL", "text-embedding-3-large"),
        ("EMBEDDING_DIMENSIONS", "3072"),
    ];
    let home = Home::new().with(&embedder.settings()).with(&settings);
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    fill(&sql, 300, 3072).await;
    // Enough further atoms to be worth an index. Their vectors are another model's, which keeps it quick to build.
    sql.run("INSERT INTO atoms (namespace, content, normalized_content, content_hash, embedding, embedding_provider, embedding_model, embedding_dimensions)
             SELECT 'large', 'filler', '', n, '[1]', 'openai', 'older', 1 FROM generate_series(1, 5000) AS n").await;
    server
        .create(json!({"content": "Clean the kiln", "namespace": "large"}))
        .await;
    let nearest = async || {
        server
            .search(json!({"query": "Clean the kiln", "mode": "semantic", "limit": 1}))
            .await
    };
    assert_eq!(nearest().await, ["Clean the kiln"]);
    eventually("a half-precision index is built", async || {
        sql.one("SELECT count(*) FROM pg_index WHERE indisvalid AND pg_get_indexdef(indexrelid) LIKE '%halfvec(3072)%'").await == "1"
    })
    .await;
    assert_eq!(nearest().await, ["Clean the kiln"]);
}
