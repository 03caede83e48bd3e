//! Older databases open whole. Each is built here, inside an embedded server used as an outside one.

use foundation::db::migrate::{LATEST, up_to};
use serde_json::json;

use crate::support::*;

pub struct Old {
    pub home: Home,
    pub sql: Sql,
    pub _server: Server,
}

/// A database at `version`, with the kind of rows that Foundation MCP 0.3 wrote.
pub async fn database_at(version: i32) -> Old {
    let home = Home::new();
    let server = home.serve(&[]).await;
    home.sql().await.run("CREATE DATABASE old").await;
    let url = home.database_url("old");
    let sql = Sql::connect(&url).await;
    up_to(&sql.0, version).await.unwrap();
    sql.run(
        "INSERT INTO atoms (content, normalized_content, content_hash, status, embedding, embedding_provider, embedding_model, embedding_dimensions)
         SELECT text, text, encode(sha256(convert_to(text, 'UTF8')), 'hex'), status, '[1,0]', 'openai', 'older', 2
         FROM (VALUES ('My shell is zsh', 'active'), ('My shell is bash', 'archived'), (E'two\\nlines', 'active')) AS given (text, status);
         INSERT INTO atom_relations (from_atom_id, to_atom_id, relation_type)
         SELECT new.id, old.id, 'supersedes' FROM atoms new, atoms old WHERE new.content LIKE '%zsh' AND old.content LIKE '%bash';
         INSERT INTO atom_events (operation, atom_id) SELECT 'create', id FROM atoms;
         CREATE INDEX atoms_embedding_hnsw_2 ON atoms USING hnsw ((embedding::vector(2)) vector_cosine_ops) WHERE embedding_dimensions = 2",
    )
    .await;
    Old {
        home: home.with(&[("DATABASE_URL", &url), ("EMBEDDING_PROVIDER", "")]),
        sql,
        _server: server,
    }
}

const CONTENTS: &str = "SELECT concat(
    (SELECT json_agg(json_build_array(id, content, content_hash, embedding, version, created_at, updated_at) ORDER BY id) FROM atoms),
    (SELECT json_agg(atom_relations) FROM atom_relations), (SELECT json_agg(atom_events) FROM atom_events))";

#[tokio::test]
async fn every_older_schema_opens_with_its_data_untouched() {
    for (version, recorded) in [(1, false), (2, false), (2, true), (5, true), (6, true)] {
        let Old { home, sql, _server } = database_at(version).await;
        if !recorded {
            sql.run("DROP TABLE foundation_schema").await;
        }
        let before = sql.one(CONTENTS).await;
        let (server, _rival) = tokio::join!(home.serve(&[]), home.serve(&[]));
        assert_eq!(sql.one(CONTENTS).await, before);
        assert_eq!(
            sql.one("SELECT count(*) FROM foundation_schema").await,
            LATEST.to_string()
        );
        let retired = if version < 6 {
            "superseded"
        } else {
            "archived"
        };
        assert_eq!(
            sql.one("SELECT status FROM atoms WHERE content LIKE '%bash'")
                .await,
            retired
        );

        assert_has(server.recall("shell").await, "My shell is zsh");
        assert_eq!(
            server
                .call("atom_create", json!({"content": "two \r\n  lines"}))
                .await["deduplicated"],
            true
        );
        assert_eq!(
            server.remember("My shell is fish").await["action"],
            "supersede"
        );
        assert_eq!(
            sql.one("SELECT count(*) FROM atoms WHERE embedding_model = 'older'")
                .await,
            "3"
        );
    }
}

#[tokio::test]
async fn schema_9_opens_untouched_and_gains_sessions_even_after_a_backup_that_lacked_them() {
    let Old { home, sql, _server } = database_at(9).await;
    let before = sql.one(CONTENTS).await;
    home.ok(&["migrate"]).await;
    sql.run("DROP TABLE console_sessions").await;
    home.ok(&["backup", "lacking.dump"]).await;
    home.ok(&["restore", "--replace", "lacking.dump"]).await;
    assert_eq!(sql.one(CONTENTS).await, before);
    assert_eq!(sql.one("SELECT count(*) FROM console_sessions").await, "0");
}

#[tokio::test]
async fn a_schema_that_this_program_cannot_use_stops_the_start() {
    let Old { home, sql, _server } = database_at(5).await;
    assert_has(
        home.fails(&["serve"], &[("AUTO_MIGRATE", "false")]).await,
        "schema version 5",
    );
    assert_eq!(
        sql.one("SELECT max(version) FROM foundation_schema").await,
        "5"
    );
    home.ok(&["recall", "shell"]).await;

    sql.run(&format!(
        "INSERT INTO foundation_schema (version, oldest_reader) VALUES (98, {LATEST})"
    ))
    .await;
    assert_has(home.ok(&["recall", "shell"]).await, "zsh");
    sql.run("INSERT INTO foundation_schema (version, oldest_reader) VALUES (99, 99)")
        .await;
    assert_has(home.fails(&["serve"], &[]).await, "upgrade Foundation");
}
