//! Coming from Foundation MCP 0.3: each default that differs, and what it must not do.

use serde_json::json;

use crate::migrations::{Old, database_at};
use crate::support::*;

#[tokio::test]
async fn tokens_from_before_keep_working_and_are_revoked_together() {
    let Old { home, sql, _server } = database_at(5).await;
    sql.run(
        "INSERT INTO oauth_clients (client_id, client_name, redirect_uris) VALUES ('old', 'Old', '{}');
         INSERT INTO oauth_tokens (token_hash, token_type, client_id, scopes, resource, expires_at)
         SELECT encode(sha256(convert_to(kind || '-token', 'UTF8')), 'hex'), kind, 'old', '{atom:read,offline_access}',
             'https://memory.example.com/mcp', now() + interval '1 day'
         FROM unnest('{access,refresh}'::text[]) AS kind",
    )
    .await;
    let backup = home.path("before.dump").display().to_string();
    home.ok(&["migrate", &backup]).await;
    let server = home
        .serve(&[&connector::SETTINGS[..], &[("AUTO_MIGRATE", "false")]].concat())
        .await;
    let old = json!({"access_token": "access-token", "refresh_token": "refresh-token"});
    assert!(connector::reads(&server, &old).await);
    let new = connector::refresh(&server, "old", &old, &[]).await;
    assert!(connector::reads(&server, &new).await);
    connector::refresh(&server, "old", &old, &[]).await;
    assert!(!connector::reads(&server, &old).await && !connector::reads(&server, &new).await);

    let embedded = Home::new();
    assert_has(embedded.ok(&["restore", &backup]).await, r#""atoms":3"#);
    assert!(connector::reads(&*embedded.serve(&connector::SETTINGS).await, &old).await);
}

#[tokio::test]
async fn an_unset_database_url_does_not_hide_the_old_default_database() {
    let Old { home, sql, _server } = database_at(6).await;
    sql.0.close().await;
    home.sql()
        .await
        .run("ALTER DATABASE old RENAME TO foundation")
        .await;
    // The old default is a TCP address, so this relays one to the embedded server's socket.
    let relay = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = relay.local_addr().unwrap().port().to_string();
    let socket = format!(
        "{}/.s.PGSQL.5432",
        home.database_url("").split_once("host=").unwrap().1
    );
    tokio::spawn(async move {
        while let Ok((mut client, _)) = relay.accept().await {
            let mut server = tokio::net::UnixStream::connect(&socket).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });

    let user = Home::new().with(&[
        ("FOUNDRY_DATA_DIR", ""),
        ("PGPORT", &port),
        ("PGSSLMODE", "disable"),
    ]);
    let said = user.fails(&["recall", "shell"], &[]).await;
    let url = said
        .split("DATABASE_URL=")
        .nth(1)
        .unwrap()
        .split(". ")
        .next()
        .unwrap();
    assert!(!user.path(".foundry-mcp").exists());
    assert_has(
        user.run(&["recall", "shell"], &[("DATABASE_URL", url)])
            .await
            .out,
        "My shell is zsh",
    );
}

#[tokio::test]
async fn unset_provider_host_transport_and_key_serve_the_same_store_safely() {
    let Old { home, sql, _server } = database_at(6).await;
    let embedder = embedder::Embedder::start().await;
    let unset = [
        ("FOUNDATION_ADMIN_KEY", ""),
        ("FOUNDATION_READ_ONLY_KEY", ""),
        ("OPENAI_API_KEY", embedder::KEY),
        ("OPENAI_BASE_URL", &embedder.url),
    ];
    let server = home.serve(&unset).await;
    assert!(server.url.starts_with("http://127.0.0.1:"));
    assert_has(
        server
            .refusal("memory_recall", json!({"query": "shell"}))
            .await,
        "HTTP 401",
    );

    let client = server.with_key(
        std::fs::read_to_string(home.path("data/admin.key"))
            .unwrap()
            .trim(),
    );
    client.remember("The shell script is long").await;
    let recalled = client
        .call("memory_recall", json!({"query": "shell"}))
        .await;
    assert_has(text(&recalled["context"]), "My shell is zsh");
    assert_has(text(&recalled["warning"]), "set EMBEDDING_PROVIDER=openai");
    assert_eq!(
        sql.one("SELECT string_agg(embedding_model, ' ') FROM atoms")
            .await,
        "older older older"
    );
    assert!(embedder.script().requests.is_empty());
}

#[tokio::test]
async fn a_read_only_file_system_serves_an_outside_database_and_never_invents_one() {
    let Old { home, sql, _server } = database_at(6).await;
    sql.run("UPDATE atoms SET embedding = NULL, embedding_provider = NULL, embedding_model = NULL, embedding_dimensions = NULL").await;
    // Not even root can create anything under a regular file.
    let nowhere = format!("{}/x", home.write("file", ""));
    let home = home.with(&[
        ("FOUNDRY_DATA_DIR", &nowhere),
        ("FOUNDRY_CACHE_DIR", &nowhere),
    ]);
    let server = home.serve(&[]).await;
    server.remember("The shell script is long").await;
    assert_has(server.recall("shell").await, "My shell is zsh");
    assert_has(
        home.fails(&["serve"], &[("DATABASE_URL", "")]).await,
        "or set DATABASE_URL",
    );
    assert_has(
        home.fails(
            &["serve"],
            &[
                ("FOUNDATION_ADMIN_KEY", ""),
                ("FOUNDATION_READ_ONLY_KEY", ""),
            ],
        )
        .await,
        "set FOUNDATION_ADMIN_KEY",
    );
}
