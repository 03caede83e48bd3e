//! Google, OpenRouter and Ollama.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::support::embedder::{Embedder, KEY};
use crate::support::*;

fn semantic() -> Value {
    json!({"query": "parcel p7", "mode": "semantic", "limit": 1})
}

/// Stores 100 atoms, finds one by its vector, and returns what the database recorded.
async fn round_trip(settings: &[(&str, &str)]) -> String {
    let home = Home::new().with(settings);
    let server = home.serve(&[]).await;
    let items: Vec<_> = (0..100)
        .map(|number| json!({"content": format!("parcel p{number}")}))
        .collect();
    server
        .call("atom_bulk_create", json!({"items": items}))
        .await;
    assert_eq!(server.search(semantic()).await, ["parcel p7"]);
    let recorded = "SELECT DISTINCT concat_ws(' ', embedding_provider, embedding_model, embedding_dimensions, round(vector_norm(embedding))) FROM atoms";
    home.sql().await.one(recorded).await
}

#[tokio::test]
async fn google_gets_task_types_and_gives_3072_dimensions() {
    let embedder = Embedder::start().await;
    let settings = [
        ("EMBEDDING_PROVIDER", "gemini"),
        ("GEMINI_API_KEY", KEY),
        ("GOOGLE_BASE_URL", &embedder.url),
        ("EMBEDDING_DIMENSIONS", "3072"),
    ];
    assert_eq!(
        round_trip(&settings).await,
        "google gemini-embedding-001 3072 1"
    );
    let first_items = || {
        embedder
            .script()
            .requests
            .drain(..)
            .map(|it| it["requests"][0].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        column(&first_items().into(), "taskType"),
        [
            "RETRIEVAL_DOCUMENT",
            "RETRIEVAL_DOCUMENT",
            "RETRIEVAL_QUERY"
        ]
    );

    let home = Home::new().with(&settings).with(&[
        ("EMBEDDING_MODEL", "gemini-embedding-2"),
        ("EMBEDDING_BATCH_SIZE", "512"),
    ]);
    home.ok(&[
        "import",
        &home.write(
            "notes.md",
            (0..150)
                .map(|number| format!("Note {number}\n\n"))
                .collect::<String>(),
        ),
    ])
    .await;
    let sent = first_items();
    assert!(
        sent.len() == 3
            && text(&sent[0]["content"]["parts"][0]["text"])
                .starts_with("title: none | text: Note"),
        "{sent:?}"
    );

    let server = home.serve(&[]).await;
    let throttled =
        json!({"error": {"code": 429, "message": "Quota", "details": [{"retryDelay": "0.01s"}]}});
    embedder
        .script()
        .failures
        .push_back((StatusCode::TOO_MANY_REQUESTS, Json(throttled)).into_response());
    assert_eq!(server.search(semantic()).await.len(), 1);
    let server = home.serve(&[("GEMINI_API_KEY", "wrong")]).await;
    assert_has(
        server.refusal("atom_search", semantic()).await,
        "google answered 400: API key not valid",
    );
}

#[tokio::test]
async fn openrouter_gets_attribution_and_its_errors_under_200_are_errors() {
    let embedder = Embedder::start().await;
    let url = format!("{}/router", embedder.url);
    let settings = [
        ("EMBEDDING_PROVIDER", "openrouter"),
        ("OPENROUTER_API_KEY", KEY),
        ("OPENROUTER_BASE_URL", &url),
        ("OPENROUTER_SITE_URL", "https://memory.example.com"),
        ("OPENROUTER_APP_NAME", "Studio"),
    ];
    assert_eq!(
        round_trip(&settings).await,
        "openrouter openai/text-embedding-3-small 1536 1"
    );
    assert_eq!(
        embedder.script().requests[0]["attribution"],
        json!(["https://memory.example.com", "Studio"])
    );
    let home = Home::new()
        .with(&settings)
        .with(&[("EMBEDDING_MODEL", "nameless")]);
    assert_has(
        home.serve(&[])
            .await
            .refusal("atom_search", semantic())
            .await,
        "openrouter answered 404: No such model",
    );
    assert_has(
        home.fails(&["serve"], &[("OPENROUTER_API_KEY", "")]).await,
        "needs OPENROUTER_API_KEY",
    );
}

#[tokio::test]
async fn ollama_needs_no_key_and_says_when_a_model_is_not_pulled() {
    let embedder = Embedder::start().await;
    let settings = [
        ("EMBEDDING_PROVIDER", "ollama"),
        ("OLLAMA_BASE_URL", &embedder.url),
    ];
    assert_eq!(round_trip(&settings).await, "ollama nomic-embed-text 768 1");
    let home = Home::new().with(&settings);
    assert_has(
        home.serve(&[("EMBEDDING_MODEL", "absent")])
            .await
            .refusal("atom_search", semantic())
            .await,
        "try pulling it",
    );
    assert_has(
        home.serve(&[
            ("EMBEDDING_MODEL", "nomic-embed-text"),
            ("EMBEDDING_DIMENSIONS", "1536"),
        ])
        .await
        .refusal("atom_search", semantic())
        .await,
        "gives 768 dimensions",
    );
}

#[tokio::test]
async fn an_interrupted_reembed_carries_on_and_recall_works_meanwhile() {
    let embedder = Embedder::start().await;
    let home = Home::new()
        .with(&embedder.settings())
        .with(&[("EMBEDDING_BATCH_SIZE", "128")]);
    home.ok(&[
        "import",
        &home.write(
            "notes.md",
            (0..200)
                .map(|number| format!("parcel p{number}\n\n"))
                .collect::<String>(),
        ),
    ])
    .await;
    let home = home.with(&[("EMBEDDING_MODEL", "second")]);
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    assert_has(
        server
            .refusal("atom_reembed", json!({"onlyMissing": false}))
            .await,
        "foundation reembed",
    );
    assert_has(
        server.call("foundation_health", json!({})).await["embedding"]["problem"].to_string(),
        "vectors of openai first",
    );

    embedder.script().requests.clear();
    embedder.script().down_after = Some(2);
    assert_has(home.fails(&["reembed"], &[]).await, "answered 503");
    let switched = "SELECT count(*) FROM atoms WHERE embedding_model = 'second'";
    assert_eq!(sql.one(switched).await, "128");
    embedder.script().down_after = None;
    assert_eq!(
        server.search(json!({"query": "p7", "limit": 1})).await,
        ["parcel p7"]
    );
    assert_eq!(
        server
            .call("atom_reembed", json!({"onlyMissing": false, "limit": 2}))
            .await,
        json!({"scanned": 2, "updated": 2, "failed": 0})
    );
    assert_has(home.ok(&["reembed"]).await, "70 atoms were embedded");
    assert_eq!(server.search(semantic()).await, ["parcel p7"]);
}
