//! Crashes, several processes, and writes from outside.

use std::sync::Mutex;

use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill, killpg};
use serde_json::json;

use crate::support::*;

/// Four writers remember notes, and `crash` strikes once some are acknowledged. Returns those.
async fn acknowledged_around(client: &Http, crash: impl AsyncFnOnce()) -> Vec<String> {
    let acknowledged = Mutex::new(Vec::new());
    let writers = (0..4).map(async |writer| {
        for number in 0..150 {
            let note = format!("note w{writer}n{number}");
            match client
                .try_call("memory_remember", json!({"text": note}))
                .await
            {
                Ok(_) => acknowledged.lock().unwrap().push(note),
                Err(_) => break,
            }
        }
    });
    let crashing = async {
        eventually("some writes are acknowledged", async || {
            acknowledged.lock().unwrap().len() > 20
        })
        .await;
        crash().await;
    };
    tokio::join!(join_all(writers), crashing);
    acknowledged.into_inner().unwrap()
}

async fn assert_recalls(client: &Http, notes: &[String]) {
    for note in notes {
        assert_eq!(
            client.search(json!({"query": note, "limit": 1})).await,
            [note.as_str()]
        );
    }
}

#[tokio::test]
async fn killing_the_server_loses_no_acknowledged_memory() {
    let home = Home::new();
    let mut server = home.serve(&[]).await;
    let client = server.clone();
    let notes = acknowledged_around(&client, async || {
        _ = server.process.end(Signal::SIGKILL).await
    })
    .await;

    let server = home.serve(&[]).await;
    assert_recalls(&server, &notes).await;
    server.stop().await;
    assert_eq!(
        home.postmaster(),
        None,
        "the last to leave stops the server that the dead one started"
    );
}

#[tokio::test]
async fn killing_postgres_loses_nothing_and_the_running_server_recovers() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let postmaster = home.postmaster().unwrap();
    let notes =
        acknowledged_around(&server, async || kill(postmaster, Signal::SIGKILL).unwrap()).await;

    eventually("it writes again", async || {
        home.postmaster().is_some_and(|it| it != postmaster)
            && server
                .try_call("memory_remember", json!({"text": "after"}))
                .await
                .is_ok()
    })
    .await;
    assert_recalls(&server, &notes).await;
}

#[tokio::test]
async fn killing_both_needs_no_repair() {
    let home = Home::new();
    let mut server = home.serve(&[]).await;
    let client = server.clone();
    let notes = acknowledged_around(&client, async || {
        killpg(home.postmaster().unwrap(), Signal::SIGKILL).unwrap();
        server.process.end(Signal::SIGKILL).await;
    })
    .await;
    let server = home.serve(&[]).await;
    assert_recalls(&server, &notes).await;
}

#[tokio::test]
async fn two_stdio_processes_share_one_new_database() {
    let home = Home::bare();
    let (left, right) = (home.stdio(&["stdio"], &[]), home.stdio(&["stdio"], &[]));
    let write = async |client: &Stdio, side: &str| {
        client.initialize().await;
        for number in 0..50 {
            client
                .remember(&format!("{side} keeps parcel {side}{number}"))
                .await;
        }
        text(&client.remember("Both sides agree on this").await["atomID"])
    };
    let (shared_left, shared_right) = tokio::join!(write(&left, "left"), write(&right, "right"));

    assert_eq!(shared_left, shared_right);
    assert_eq!(
        home.sql().await.one("SELECT count(*) FROM atoms").await,
        "101"
    );
    for number in [0, 49] {
        assert_has(
            left.recall(&format!("right{number}")).await,
            &format!("parcel right{number} "),
        );
        assert_has(
            right.recall(&format!("left{number}")).await,
            &format!("parcel left{number} "),
        );
    }
    left.remember("A late zeppelin").await;
    assert_has(right.recall("zeppelin").await, "A late zeppelin");

    left.close("").await;
    assert_has(right.recall("zeppelin").await, "A late zeppelin");
    right.close("").await;
    assert_eq!(home.postmaster(), None);
}

#[tokio::test]
async fn plain_sql_shows_in_the_next_recall() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    server.remember("The kiln is cold").await;
    let kilns = async || {
        server
            .search(json!({"query": "kiln", "namespace": "default"}))
            .await
    };
    assert_eq!(kilns().await, ["The kiln is cold"]);

    sql.run("INSERT INTO atoms (content, normalized_content, content_hash) VALUES ('A second kiln', '', 'x')").await;
    assert_eq!(kilns().await.len(), 2);
    sql.run("UPDATE atoms SET content = 'The kiln is hot' WHERE content = 'The kiln is cold'")
        .await;
    sql.run("DELETE FROM atoms WHERE content = 'A second kiln'")
        .await;
    assert_eq!(kilns().await, ["The kiln is hot"]);
    assert_eq!(
        sql.one("SELECT content FROM atom_versions").await,
        "The kiln is cold"
    );

    sql.run("UPDATE atoms SET namespace = 'moved'").await;
    assert!(kilns().await.is_empty());
    assert_has(server.recall("kiln").await, "The kiln is hot");
    sql.run("TRUNCATE atoms CASCADE").await;
    assert_eq!(server.recall("kiln").await, "");
}

#[tokio::test]
async fn an_index_behind_pruned_removals_is_rebuilt() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    server.remember("The kiln is cold").await;
    assert_has(server.recall("kiln").await, "cold");
    sql.run("DELETE FROM atoms; UPDATE atom_removals SET created_at = now() - interval '2 days'")
        .await;
    let _pruning = home.serve(&[]).await;
    eventually("removals are pruned", async || {
        sql.one("SELECT count(*) FROM atom_removals").await == "0"
    })
    .await;
    assert_eq!(server.recall("kiln").await, "");
}

#[tokio::test]
async fn concurrent_values_for_one_slot_leave_exactly_one_current() {
    let home = Home::new();
    let servers = [home.serve(&[]).await, home.serve(&[]).await];
    let writes = (0..24).map(async |number| {
        let server = &servers[number % 2];
        server
            .remember(&format!("The staging port is {}", 8000 + number % 20))
            .await;
        server
            .call(
                "memory_remember",
                json!({"text": format!("Plan {number}"), "tags": ["slot:plan"]}),
            )
            .await;
    });
    join_all(writes).await;
    let statuses = "SELECT string_agg(concat(status, ' ', count), ', ') FROM (SELECT status, count(*) FROM atoms GROUP BY 1 ORDER BY 1) AS each";
    assert_eq!(
        home.sql().await.one(statuses).await,
        "active 2, superseded 42"
    );
}

#[tokio::test]
async fn a_missing_cluster_is_an_error_rather_than_an_empty_memory() {
    let home = Home::new();
    home.ok(&["remember", "The kiln is cold"]).await;
    let record = std::fs::read_to_string(home.path("data/postgres.json")).unwrap();
    home.write(
        "data/postgres.json",
        r#"{"major": 18, "home": "elsewhere", "initialised": true}"#,
    );
    assert_has(home.fails(&["recall", "kiln"], &[]).await, "is not there");
    home.write("data/postgres.json", record);
}

#[tokio::test]
async fn a_closed_home_with_a_long_path_works_and_stays_closed() {
    use std::os::unix::fs::PermissionsExt;
    let home = Home::new();
    let closed = std::fs::Permissions::from_mode(0o700);
    std::fs::set_permissions(home.path(""), closed).unwrap();
    home.ok(&["remember", "The kiln is cold"]).await;
    assert_has(home.ok(&["recall", "kiln"]).await, "The kiln is cold");
    assert_eq!(
        home.path("").metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );

    let home = Home::new();
    let long = home.path(&"a long, odd name ".repeat(8)).join("data");
    std::fs::create_dir_all(&long).unwrap();
    std::os::unix::fs::symlink(&long, home.path("data")).unwrap();
    home.ok(&["remember", "The kiln is hot"]).await;
    assert_has(home.ok(&["recall", "kiln"]).await, "The kiln is hot");
}

#[tokio::test]
async fn plain_sql_cannot_store_a_row_that_would_break_recall() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    server.remember("The kiln is cold").await;
    sql.run("UPDATE atoms SET expires_at = 'infinity', tags = ARRAY['a', NULL]")
        .await;
    for odd in [
        "UPDATE atoms SET metadata = '[]'",
        "UPDATE atoms SET created_at = '-infinity'",
    ] {
        assert_has(
            sqlx::raw_sql(odd)
                .execute(&sql.0)
                .await
                .unwrap_err()
                .to_string(),
            "atoms_readable_check",
        );
    }
    assert_has(server.recall("kiln").await, "The kiln is cold");
}

#[tokio::test]
async fn writes_that_wait_on_a_lock_leave_recall_its_connections() {
    let home = Home::new().with(&[("DATABASE_POOL_SIZE", "3")]);
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    server.remember("The kiln is cold").await;
    let mut open = sql.0.begin().await.unwrap();
    sqlx::raw_sql("UPDATE atoms SET importance = 0.6")
        .execute(&mut *open)
        .await
        .unwrap();
    let writes =
        join_all((0..8).map(async |number| server.remember(&format!("Note {number}")).await));
    let reads = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        eventually("writes are waiting", async || sql.one(waiting).await == "2").await;
        assert_has(server.recall("kiln").await, "The kiln is cold");
        assert_eq!(sql.one(waiting).await, "2");
        open.rollback().await.unwrap();
    };
    tokio::join!(writes, reads);
}
