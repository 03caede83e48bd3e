//! Jobs under leases, and what they do.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

async fn ended_job(server: &Http) -> Value {
    let latest = async || {
        server
            .call("foundation_maintenance_status", json!({}))
            .await["jobs"][0]
            .clone()
    };
    eventually("the job ends", async || {
        latest().await["finished_at"].is_string()
    })
    .await;
    latest().await
}

#[tokio::test]
async fn the_schedule_runs_one_job_an_interval_however_many_processes_there_are() {
    let home = Home::new();
    let (plain, sql) = (home.serve(&[]).await, home.sql().await);
    let items = json!([{"content": "Old pass", "expiresAt": "2020-01-01T00:00:00Z"}, {"content": "The kiln is cold"}, {"content": "The kiln is cold!"}]);
    plain
        .call("atom_bulk_create", json!({"items": items}))
        .await;
    let scheduled = [
        ("MAINTENANCE_ENABLED", "true"),
        ("MAINTENANCE_ARCHIVE_EXPIRED", "true"),
    ];
    plain.stop().await;
    let (server, _other) = tokio::join!(home.serve(&scheduled), home.serve(&scheduled));
    let job = ended_job(&server).await;
    assert_eq!(
        json!([
            job["status"],
            job["result"]["archive_expired"]["archived"],
            job["result"]["consolidate"]["linked"]
        ]),
        json!(["succeeded", 1, 1])
    );
    assert_eq!(sql.one("SELECT count(*) FROM maintenance_jobs").await, "1");

    server
        .call("foundation_maintenance_run", json!({"jobType": "reembed"}))
        .await;
    let job = ended_job(&server).await;
    assert_eq!(job["status"], "failed");
    assert_has(text(&job["error"]), "EMBEDDING_PROVIDER is none");
}

#[tokio::test]
async fn a_job_stays_with_a_live_holder_and_is_taken_over_from_a_dead_one() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let lease = if signal == Signal::SIGKILL {
            "2"
        } else {
            "3600"
        };
        let home = Home::new().with(&[("MAINTENANCE_LEASE_SECONDS", lease)]);
        let (mut holder, sql) = (home.serve(&[]).await, home.sql().await);
        let mut barrier = sql.0.begin().await.unwrap();
        sqlx::raw_sql("LOCK TABLE oauth_tokens")
            .execute(&mut *barrier)
            .await
            .unwrap();
        assert_eq!(
            holder.call("foundation_maintenance_run", json!({})).await["status"],
            "queued"
        );
        let state = "SELECT concat(status, ' ', lease_term) FROM maintenance_jobs";
        eventually("it is claimed", async || {
            sql.one(state).await == "running 1"
        })
        .await;

        let other = home.serve(&[("MAINTENANCE_LEASE_SECONDS", "2")]).await;
        assert_eq!(
            other.call("foundation_maintenance_run", json!({})).await,
            json!({"accepted": false, "reason": "maintenance_already_running"})
        );
        eventually("a short lease would have run out", async || {
            sql.one("SELECT started_at < now() - interval '3 s' FROM maintenance_jobs")
                .await
                == "true"
        })
        .await;
        assert_eq!(sql.one(state).await, "running 1");

        let taking_over = async {
            eventually("it is taken over", async || {
                sql.one(state).await == "running 2"
            })
            .await;
            barrier.rollback().await.unwrap();
        };
        tokio::join!(holder.process.end(signal), taking_over);
        assert_eq!(ended_job(&other).await["status"], "succeeded");
    }
}

#[tokio::test]
async fn consolidation_points_at_the_atom_that_should_stay_and_only_once() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let plain = server
        .create(json!({"content": "The studio kiln is fired every Monday evening"}))
        .await;
    let important = server
        .create(
            json!({"content": "The studio kiln is fired every Monday evening.", "importance": 0.9}),
        )
        .await;
    server.create(json!({"content": "The studio kiln is fired every Monday evening", "namespace": "other"})).await;
    server
        .create(json!({"content": "The studio wheel is cleaned every Monday evening"}))
        .await;
    let found = server
        .call("atom_consolidate", json!({"includeDetails": true}))
        .await;
    assert_eq!(
        found,
        json!({"scannedPairs": 1, "linked": 1, "candidates": [{
            "duplicateAtomID": plain, "canonicalAtomID": important, "auto_suggestion": true, "lexical_similarity": 1.0, "semantic_similarity": null,
        }]})
    );
    assert_eq!(
        server.call("atom_consolidate", json!({})).await,
        json!({"scannedPairs": 1, "linked": 0})
    );
    assert_eq!(
        server
            .call(
                "atom_consolidate",
                json!({"lexicalThreshold": 0.5, "namespace": "default"})
            )
            .await["linked"],
        2
    );
    assert_eq!(server.call("atom_stats", json!({})).await["active"], 4);
}

#[tokio::test]
async fn lifecycle_suggestions_follow_feedback_use_and_age() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let misleading = server.create(json!({"content": "review"})).await;
    server.call("atom_bulk_create", json!({"items": [{"content": "promote"}, {"content": "decay"}, {"content": "leave alone"}]})).await;
    server
        .call("atom_feedback", json!({"atomID": misleading, "signal": -1}))
        .await;
    home.sql().await.run("UPDATE atoms SET created_at = now() - interval '200 days' WHERE content = 'decay'; UPDATE atoms SET access_count = 5, last_accessed_at = now() WHERE content = 'promote'").await;
    let suggestions = &server.call("atom_lifecycle_suggestions", json!({})).await["suggestions"];
    assert_eq!(
        column(suggestions, "content"),
        ["review", "promote", "decay"]
    );
    assert_eq!(
        column(suggestions, "suggestion"),
        column(suggestions, "content")
    );
}
