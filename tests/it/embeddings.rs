//! Vectors: outages, other models, and a service's limits.

use axum::response::IntoResponse;
use serde_json::json;

use crate::support::embedder::{Embedder, KEY, openai_error};
use crate::support::*;

const EMBEDDED: &str = "SELECT count(embedding) FROM atoms";

#[tokio::test]
async fn with_the_embedder_down_writes_succeed_and_gain_vectors_later() {
    let embedder = Embedder::start().await;
    let home = Home::new().with(&embedder.settings());
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    embedder.script().down = true;
    server.remember("The kiln is cold").await;
    server.create(json!({"content": "The glaze is blue"})).await;

    let recalled = server.call("memory_recall", json!({"query": "kiln"})).await;
    assert_has(text(&recalled["context"]), "The kiln is cold");
    assert_eq!(recalled["effectiveMode"], "lexical");
    assert_has(text(&recalled["warning"]), "keyword only");
    let semantic = json!({"query": "The kiln is cold", "mode": "semantic", "limit": 1});
    assert_has(
        server.refusal("atom_search", semantic.clone()).await,
        "Embeddings are unavailable: openai answered 503",
    );
    assert_eq!(sql.one(EMBEDDED).await, "0");

    let written = sql.one("SELECT max(updated_at) FROM atoms").await;
    embedder.script().down = false;
    eventually("vectors are backfilled", async || {
        sql.one(EMBEDDED).await == "2"
    })
    .await;
    assert_eq!(server.search(semantic).await, ["The kiln is cold"]);
    assert_eq!(sql.one("SELECT max(updated_at) FROM atoms").await, written);
}

#[tokio::test]
async fn an_embedder_that_hangs_holds_up_neither_writes_nor_recall() {
    let embedder = Embedder::start().await;
    let home = Home::new()
        .with(&embedder.settings())
        .with(&[("EMBEDDING_TIMEOUT_MS", "120000")]);
    let server = home.serve(&[]).await;
    embedder.script().hangs = true;
    server.remember("The kiln is cold").await;
    assert_has(server.recall("kiln").await, "The kiln is cold");
    embedder.script().hangs = false;
    eventually("the vector arrives", async || {
        home.sql().await.one(EMBEDDED).await == "1"
    })
    .await;
}

#[tokio::test]
async fn vectors_of_different_models_are_never_compared_or_overwritten() {
    let embedder = Embedder::start().await;
    let home = Home::new().with(&embedder.settings());
    let (first, sql) = (home.serve(&[]).await, home.sql().await);
    first.remember("The kiln is cold").await;
    let semantic = json!({"query": "The kiln is cold", "mode": "semantic"});

    let second = home.serve(&[("EMBEDDING_MODEL", "second")]).await;
    let refusal = second.refusal("atom_search", semantic.clone()).await;
    assert_has(
        &refusal,
        "vectors of openai first (64 dimensions), and this process is set to openai second",
    );
    let hybrid = second
        .call("atom_search", json!({"query": "The kiln is cold"}))
        .await;
    assert_eq!(
        (
            &hybrid["effectiveMode"],
            &hybrid["results"][0]["semantic_score"]
        ),
        (&json!("lexical"), &json!(0.0))
    );
    second.remember("The glaze is blue").await;
    let models = "SELECT string_agg(embedding_model, ' ') FROM atoms";
    eventually("the database's own model embeds it", async || {
        sql.one(models).await == "first first"
    })
    .await;

    sql.run("UPDATE atoms SET embedding_model = 'stray' WHERE content LIKE '%kiln%'")
        .await;
    assert!(
        !first
            .search(semantic)
            .await
            .contains(&"The kiln is cold".to_owned())
    );
}

#[tokio::test]
async fn reembed_switches_the_model_and_an_unset_provider_follows_the_database() {
    let embedder = Embedder::start().await;
    let home = Home::new().with(&embedder.settings());
    let old = home.serve(&[]).await;
    old.remember("The kiln is cold").await;
    assert!(
        home.run(&["reembed"], &[("EMBEDDING_MODEL", "second")])
            .await
            .success
    );
    let semantic = json!({"query": "The kiln is cold", "mode": "semantic"});
    eventually("the old process notices", async || {
        old.try_call("atom_search", semantic.clone()).await.is_err()
    })
    .await;

    let unset = [
        ("EMBEDDING_PROVIDER", ""),
        ("EMBEDDING_MODEL", ""),
        ("EMBEDDING_DIMENSIONS", ""),
    ];
    assert_eq!(
        home.serve(&unset).await.search(semantic.clone()).await,
        ["The kiln is cold"]
    );
    let elsewhere = format!("{}/other", embedder.url);
    let cautious = home
        .serve(&[
            unset[0],
            unset[1],
            unset[2],
            ("OPENAI_BASE_URL", &elsewhere),
        ])
        .await;
    assert_has(
        cautious.refusal("atom_search", semantic).await,
        "set EMBEDDING_PROVIDER=openai",
    );
    assert_eq!(
        home.sql()
            .await
            .one("SELECT model FROM embedding_model")
            .await,
        "second"
    );
}

#[tokio::test]
async fn a_bulk_write_keeps_to_the_service_s_limits_and_one_bad_text_fails_alone() {
    let embedder = Embedder::start().await;
    let home = Home::new().with(&embedder.settings());
    let server = home.serve(&[]).await;
    let mut items: Vec<_> = (0..60)
        .map(|number| json!({"content": format!("long{number} {}", "語".repeat(4000))}))
        .collect();
    server
        .call("atom_bulk_create", json!({"items": items}))
        .await;
    assert_eq!(embedder.script().requests.len(), 2);
    let nearest = server
        .search(json!({"query": "long7", "mode": "semantic", "limit": 1}))
        .await;
    assert!(
        nearest[0].starts_with("long7 "),
        "vectors are placed by index"
    );

    embedder.script().requests.clear();
    server
        .call("atom_bulk_create", json!({"items": items}))
        .await;
    assert!(
        embedder.script().requests.is_empty(),
        "stored texts are not embedded again"
    );

    items = ["fine", "unembeddable", "also fine"]
        .map(|content| json!({"content": content}))
        .into();
    server
        .call("atom_bulk_create", json!({"items": items}))
        .await;
    assert_eq!(
        home.sql()
            .await
            .one("SELECT content FROM atoms WHERE embedding IS NULL")
            .await,
        "unembeddable"
    );
}

#[tokio::test]
async fn only_passing_failures_are_retried_and_the_key_is_never_shown() {
    let embedder = Embedder::start().await;
    let home = Home::new()
        .with(&embedder.settings())
        .with(&[("EMBEDDING_RETRY_MAX", "2"), ("EMBEDDING_CACHE_SIZE", "0")]);
    let server = home.serve(&[]).await;
    let semantic = json!({"query": "kiln", "mode": "semantic"});
    let throttled = || {
        (
            [("retry-after-ms", "5")],
            openai_error(429, "rate_limit", "Slow down"),
        )
            .into_response()
    };
    for (failures, requests, succeeds) in [
        (vec![throttled(), throttled()], 3, true),
        (vec![throttled(), throttled(), throttled()], 3, false),
        (
            vec![openai_error(429, "insufficient_quota", "No credit")],
            1,
            false,
        ),
        (
            vec![
                (
                    [("x-should-retry", "false")],
                    openai_error(503, "server_error", "Gone"),
                )
                    .into_response(),
            ],
            1,
            false,
        ),
        (vec!["<html>".into_response()], 1, false),
    ] {
        *embedder.script() = embedder::Script {
            failures: failures.into(),
            ..Default::default()
        };
        let result = server.try_call("atom_search", semantic.clone()).await;
        assert_eq!(
            (embedder.script().requests.len(), result.is_ok()),
            (requests, succeeds),
            "{result:?}"
        );
    }

    let wrong = format!("{KEY}-mistyped");
    let server = home.serve(&[("OPENAI_API_KEY", &wrong)]).await;
    let said = server.refusal("atom_search", semantic.clone()).await + &server.process.log();
    assert_has(&said, "answered 401");
    assert_lacks(&said, &wrong);
    let server = home.serve(&[("EMBEDDING_DIMENSIONS", "65")]).await;
    assert_has(
        server.refusal("atom_search", semantic).await,
        "gives 64 dimensions, but EMBEDDING_DIMENSIONS is 65",
    );
}

#[tokio::test]
async fn a_model_that_cannot_be_downloaded_leaves_keywords_and_says_so() {
    let hub_without_models = Embedder::start().await;
    let settings = [
        ("EMBEDDING_PROVIDER", "local"),
        ("EMBEDDING_MODEL", "example/absent"),
        ("HF_ENDPOINT", &hub_without_models.url),
    ];
    let home = Home::new().with(&settings);
    let server = home.serve(&[]).await;
    server.remember("The kiln is cold").await;
    let recalled = server.call("memory_recall", json!({"query": "kiln"})).await;
    assert_has(text(&recalled["context"]), "The kiln is cold");
    assert_has(text(&recalled["warning"]), "keyword only");
    assert_has(
        server.process.log(),
        "the model example/absent is not available",
    );
}

#[tokio::test]
async fn a_local_model_runs_from_a_folder() {
    let home = Home::new().with(&[("EMBEDDING_PROVIDER", "local")]);
    home.ok(&["remember", "Omar cannot eat shellfish"]).await;
    let folder = home
        .config()
        .storage
        .cache_dir()
        .unwrap()
        .join("models/Xenova--all-MiniLM-L6-v2");
    let home = home.with(&[("EMBEDDING_MODEL", folder.to_str().unwrap())]);
    assert_has(home.ok(&["reembed"]).await, "1 atoms were embedded");
    assert_has(home.ok(&["recall", "seafood allergy"]).await, "shellfish");
}
