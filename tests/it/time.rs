//! Dates in the question, and looking back with `asOf`.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_date_in_the_question_favours_what_was_written_then_or_speaks_of_it() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    for (note, written) in [
        ("We toured Norway", "2022-07-10"),
        ("We toured Spain", "2023-03-12"),
        ("We toured Peru on 5 May 2019", "2024-01-01"),
        ("We toured Japan", "2024-09-01"),
    ] {
        let id = server.create(json!({"content": note})).await;
        sql.run(&format!(
            "UPDATE atoms SET created_at = '{written}T12:00Z' WHERE id = '{id}'"
        ))
        .await;
    }
    for (query, as_of, place) in [
        ("Where did we tour in 2022?", None, "Norway"),
        ("Where did we tour in March?", None, "Spain"),
        ("Where did we tour last March?", Some("2024-02-01"), "Spain"),
        (
            "Where did we tour four years ago?",
            Some("2026-06-01"),
            "Norway",
        ),
        ("What happened on 2019-05-05?", None, "Peru"),
        ("What happened in 2022?", None, "Norway"),
    ] {
        let recalled = server
            .call(
                "memory_recall",
                json!({"query": query, "asOf": as_of, "limit": 1}),
            )
            .await;
        assert_has(text(&recalled["context"]), place);
    }
}

#[tokio::test]
async fn as_of_answers_from_what_was_current_then() {
    for budget in ["1024", "0"] {
        let home = Home::new().with(&[
            ("INDEX_MEMORY_MB", budget),
            ("MCP_TOOL_PROFILE", "balanced"),
        ]);
        let (server, sql) = (home.serve(&[]).await, home.sql().await);
        let mut moments = Vec::new();
        let mut mark = async || {
            moments.push(
                sql.one(r#"SELECT to_json(clock_timestamp()) #>> '{}' FROM pg_sleep(0.003)"#)
                    .await
                    + &sql.one("SELECT pg_sleep(0.003)").await,
            )
        };
        mark().await;
        server.remember("My shell is zsh").await;
        mark().await;
        let id = server.remember("My shell is fish").await["atomID"].clone();
        mark().await;
        server
            .call(
                "memory_update",
                json!({"id": id, "text": "My shell is nushell"}),
            )
            .await;
        mark().await;
        server.call("memory_forget", json!({"id": id})).await;
        mark().await;
        server.remember("My shell is zsh").await;
        mark().await;

        let mut answers = Vec::new();
        for moment in moments {
            let context = text(
                &server
                    .call("memory_recall", json!({"query": "shell", "asOf": moment}))
                    .await["context"],
            );
            answers.push(
                context
                    .lines()
                    .map(|line| line.split(' ').nth(5).unwrap())
                    .collect::<Vec<_>>()
                    .join("+"),
            );
        }
        assert_eq!(answers, ["", "zsh", "fish", "nushell", "", "zsh"]);
    }
}

#[tokio::test]
async fn as_of_honours_expiry_and_atoms_retired_before_histories_were_kept() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    sql.run(
        "INSERT INTO atoms (content, normalized_content, content_hash, status, created_at, updated_at, expires_at) VALUES
             ('A summer pass', '', 'a', 'active', '2020-01-01', '2020-01-01', '2020-09-01'),
             ('A winter pass', '', 'b', 'archived', '2020-01-01', '2020-04-01', NULL)",
    )
    .await;
    for (day, count) in [
        ("2019-06-01", 0),
        ("2020-02-01", 2),
        ("2020-06-01", 1),
        ("2021-01-01", 0),
    ] {
        assert_eq!(
            home.ok(&["recall", "pass", "--as-of", day])
                .await
                .lines()
                .count(),
            count,
            "{day}"
        );
    }
    assert_has(
        server
            .refusal(
                "memory_recall",
                json!({"query": "pass", "asOf": "a while back"}),
            )
            .await,
        "asOf: must be an ISO 8601 time",
    );
}

#[tokio::test]
async fn reviving_an_atom_does_not_change_the_past() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let atom = |content, more: serde_json::Value| {
        let mut atom = json!({"content": content, "created_at": "2023-01-01T00:00:00Z", "updated_at": "2025-06-01T00:00:00Z"});
        atom.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        format!("{}\n", json!({"type": "atom", "atom": atom}))
    };
    let export = atom("The kiln was gas", json!({"status": "archived"}))
        + &atom(
            "The kiln pass",
            json!({"expires_at": "2023-06-01T00:00:00Z"}),
        );
    home.ok(&["import", &home.write("old.jsonl", export)]).await;
    sql.run("UPDATE atoms SET status = 'active', expires_at = NULL")
        .await;
    let then = server
        .search(json!({"query": "kiln", "asOf": "2024-01-01T00:00:00Z"}))
        .await;
    assert_eq!(then, ["The kiln was gas"]);
}
