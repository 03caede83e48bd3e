use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::change::{assert_next, draft};
use crate::support::{Mcp, Stdio, assert_has, column, eventually};

async fn task(server: &Stdio, action: &str, command: &str, more: Value) -> Value {
    server
        .call(
            "task",
            merged(
                json!({"action": action, "command": command, "spec_id": SPEC}),
                more,
            ),
        )
        .await["data"]
        .take()
}

#[tokio::test]
async fn an_unattended_client_finishes_three_phases_through_failures_a_kill_a_rebase_and_a_rotation()
 {
    let shop = Shop::new(3).await;
    let (repo, maintainer) = (
        &shop.repo,
        shop.client(&[UNATTENDED, ("FOUNDRY_MCP_ROLE", "maintainer")])
            .await,
    );
    let connect = async || {
        let server = repo.home.stdio(
            &["stdio"],
            &[
                UNATTENDED,
                ("FOUNDRY_MCP_WORKSPACE_ROOTS", repo.root.to_str().unwrap()),
            ],
        );
        server.initialize().await;
        server
    };
    let mut server = connect().await;
    assert_eq!(
        task(&server, "specs", "", json!({})).await["specs"][0]["spec_id"],
        SPEC
    );
    task(&server, "session", "start", json!({})).await;
    let (mut reply, mut seen) = (
        task(&server, "session-step", "next", json!({})).await,
        Vec::new(),
    );
    while reply["loop_signal"] != "spec_complete" {
        let (step, mut result) = (
            reply["next_step"].clone(),
            result_of(&reply["next_step"], "success"),
        );
        let is_first = !seen.contains(&gist(&reply));
        seen.push(gist(&reply));
        assert!(seen.len() < 40, "{seen:#?} {reply:#}");
        match (gist(&reply).as_str(), is_first) {
            ("implement_task task-1-1", _) => {}
            ("execute_verification verify-1-1", false) => {
                assert_has(
                    step["context"]["last_failure"].to_string(),
                    "task-1-1: No such file",
                );
                repo.write("task-1-1", "");
            }
            ("implement_task task-2-2", true) => {
                server.process.end(Signal::SIGKILL).await;
                server = connect().await;
                assert_eq!(
                    task(&server, "session-step", "replay", json!({})).await["next_step"],
                    step
                );
                repo.write("task-2-2", "");
            }
            ("execute_verification verify-2-1", true) => {
                shop.edit_spec(json!({"phase-3": {"children": ["task-3-1", "task-3-2", "task-3-3", "verify-3-1"]}, "task-3-3": node("task", Some("phase-3"), &[])}));
            }
            ("SPEC_REBASE_REQUIRED", _) => {
                assert_eq!(
                    gist(&task(&server, "session", "rebase", json!({})).await),
                    "AUTHORIZATION"
                );
                assert_eq!(
                    maintainer.call("session-rebase", json!({})).await["rebase_result"]["added"],
                    json!(["task-3-3"])
                );
            }
            ("pause phase_complete", _) => {
                drop(task(&server, "session", "resume", json!({})).await)
            }
            ("GATE_INTEGRITY_CHECKSUM", _) => {
                reply = task(&server, "session-step", "replay", json!({})).await;
                continue;
            }
            (gate, _) if gate.starts_with("run_fidelity_gate") => {
                shop.judges(if gate.ends_with('1') && is_first {
                    "fail"
                } else {
                    "pass"
                });
                let review = server.call("review", json!({"action": "fidelity-gate", "spec_id": SPEC, "phase_id": step["phase_id"], "step_id": step["step_id"]})).await;
                result["gate_attempt_id"] = review["data"]["gate_attempt_id"].clone();
                if gate.ends_with('3') && is_first {
                    repo.home.ok(&["secret", "rotate"]).await;
                }
            }
            (work, _) if work.starts_with("implement_task") => {
                repo.write(&text(&step["task_id"]), "done\n")
            }
            _ => {}
        }
        reply = task(&server, "session-step", "next", json!({"heartbeat": true, "last_step_result": step["step_proof"].is_string().then_some(result)})).await;
    }
    let expected = "implement_task task-1-2, implement_task task-1-1, execute_verification verify-1-1, execute_verification verify-1-1, \
        run_fidelity_gate phase-1, address_fidelity_feedback phase-1, run_fidelity_gate phase-1, pause phase_complete, \
        implement_task task-2-2, implement_task task-2-1, execute_verification verify-2-1, SPEC_REBASE_REQUIRED, execute_verification verify-2-1, \
        run_fidelity_gate phase-2, pause phase_complete, implement_task task-3-2, implement_task task-3-1, implement_task task-3-3, \
        execute_verification verify-3-1, run_fidelity_gate phase-3, GATE_INTEGRITY_CHECKSUM, run_fidelity_gate phase-3";
    assert_eq!(seen.join(", "), expected);
    let root = repo.read_json(FILE)["hierarchy"]["spec-root"].take();
    assert_eq!(
        (&root["status"], &root["completed_tasks"]),
        (&json!("completed"), &json!(10))
    );
    let shown = text(&shop.model.script().inputs.last().unwrap()["input"]["diff"]);
    assert!(
        shown.contains("+++ b/task-3-3") && !shown.contains("task-2-1"),
        "{shown}"
    );
    server.close("").await;
}

#[tokio::test]
async fn a_result_counts_once_and_only_for_its_own_step() {
    let shop = Shop::new(1).await;
    let client = shop.client(&[]).await;
    let started = client
        .call("session-start", json!({"idempotency_key": "k"}))
        .await;
    assert_eq!(
        client
            .call("session-start", json!({"idempotency_key": "k"}))
            .await["session_id"],
        started["session_id"]
    );
    assert_eq!(
        gist(&client.call("session-start", json!({})).await),
        "SPEC_SESSION_EXISTS"
    );
    let first = client.next().await;
    assert_eq!(gist(&client.next().await), "STEP_RESULT_REQUIRED");
    for (wrong, code) in [
        (json!({"step_id": "x"}), "STEP_MISMATCH"),
        (json!({"task_id": "task-1-1"}), "STEP_MISMATCH"),
        (json!({"step_proof": null}), "STEP_PROOF_MISSING"),
        (json!({"step_proof": "x"}), "STEP_PROOF_MISMATCH"),
    ] {
        assert_eq!(
            client.report(&first, "success", wrong).await["details"]["error_code"],
            code
        );
    }
    let second = client.answer(&first).await;
    assert_eq!(client.answer(&first).await, second);
    assert_eq!(
        gist(&client.report(&first, "failure", json!({})).await),
        "STEP_PROOF_CONFLICT"
    );
    let file = format!(".foundation/sessions/{}.json", text(&started["session_id"]));
    let mut stored = shop.repo.read_json(&file);
    stored["used"][0]["at"] = "2020-01-01T00:00:00Z".into();
    shop.repo.write(&file, &stored.to_string());
    assert_eq!(gist(&client.answer(&first).await), "STEP_PROOF_EXPIRED");

    let check = client.answer(&second).await;
    let receipt = json!({"verification_receipt": {"step_id": check["next_step"]["step_id"], "command_hash": "0", "exit_code": 0}});
    assert_eq!(
        gist(&client.report(&check, "success", receipt).await),
        "VERIFICATION_RECEIPT_INVALID"
    );
    assert_eq!(
        gist(&client.report(&check, "failure", json!({})).await),
        "run_fidelity_gate phase-1"
    );
    let events = client
        .call("session-events", json!({"limit": 2, "cursor": "1"}))
        .await;
    assert_eq!(
        (column(&events["events"], "event"), &events["cursor"]),
        (
            vec!["step_issued".into(), "task_completed".into()],
            &json!("3")
        )
    );

    assert_eq!(
        gist(&client.up_to_gate(json!({"force": true})).await),
        "run_fidelity_gate phase-1"
    );
    assert_eq!(
        column(
            &client.call("session-list", json!({})).await["sessions"],
            "status"
        ),
        ["ended", "running"]
    );
    assert_eq!(
        client
            .call("session-list", json!({"status_filter": "ended"}))
            .await["total_count"],
        1
    );
}

#[tokio::test]
async fn each_limit_and_signal_pauses_and_a_resume_goes_on() {
    let shop = Shop::new(1).await;
    let client = shop.client(&[]).await;
    let after_pause = async |reply: Value, reason: &str| {
        assert_eq!(
            (gist(&reply), &reply["loop_signal"]),
            (format!("pause {reason}"), &json!("paused_needs_attention"))
        );
        assert_eq!(
            client.call("session-resume", json!({})).await["resume_context"]["previous_pause_reason"],
            reason
        );
        client.next().await
    };
    client.call("session-start", json!({"max_tasks_per_session": 1, "max_consecutive_errors": 2, "context_threshold_pct": 50})).await;
    let mut reply = after_pause(
        client
            .call("session-step-next", json!({"context_usage_pct": 50}))
            .await,
        "context_limit",
    )
    .await;
    reply = client.report(&reply, "failure", json!({})).await;
    reply = after_pause(
        client.report(&reply, "failure", json!({})).await,
        "error_threshold",
    )
    .await;
    reply = after_pause(client.report(&reply, "skipped", json!({})).await, "blocked").await;
    reply = after_pause(client.answer(&reply).await, "task_limit").await;
    shop.repo
        .write(&format!("specs/.autonomy/signals/{SPEC}.stop"), "");
    reply = after_pause(client.answer(&reply).await, "user").await;
    client
        .call("session-pause", json!({"reason": "lunch"}))
        .await;
    assert_eq!(
        after_pause(client.next().await, "user").await["next_step"],
        reply["next_step"]
    );
    assert_eq!(
        gist(&client.call("session-end", json!({})).await),
        "MISSING_REQUIRED"
    );
    assert_eq!(
        client
            .call("session-end", json!({"reason_code": "testing"}))
            .await["status"],
        "ended"
    );
}

#[tokio::test]
async fn a_quiet_client_or_a_stale_step_pauses_the_session() {
    let shop = Shop::new(1).await;
    let client = shop.client(&[]).await;
    let pauses_for = async |reason: &str| {
        eventually(reason, async || {
            client.call("session-status", json!({})).await["pause_reason"] == reason
        })
        .await
    };
    client
        .call("session-start", json!({"heartbeat_grace_minutes": 0.0001}))
        .await;
    pauses_for("heartbeat_stale").await;
    client
        .call(
            "session-start",
            json!({"force": true, "heartbeat_stale_minutes": 0.0001}),
        )
        .await;
    assert_eq!(
        client
            .call(
                "session-step-heartbeat",
                json!({"estimated_tokens_used": 7})
            )
            .await["counters"]["estimated_tokens_used"],
        7
    );
    pauses_for("heartbeat_stale").await;

    client
        .call(
            "session-start",
            json!({"force": true, "step_stale_minutes": 0.0001}),
        )
        .await;
    let late = client.next().await;
    pauses_for("step_stale").await;
    assert_eq!(gist(&client.answer(&late).await), "STEP_STALE");
    client.call("session-resume", json!({})).await;
    let again = client.next().await;
    assert!(
        gist(&again) == gist(&late)
            && again["next_step"]["step_proof"] != late["next_step"]["step_proof"]
    );
}

#[tokio::test]
async fn an_edit_to_the_spec_needs_a_rebase_or_an_audited_bypass() {
    let shop = Shop::new(2).await;
    let done = json!({"status": "completed"});
    shop.edit_spec(json!({"phase-1": done, "task-1-1": done, "task-1-2": done, "verify-1-1": done, "task-2-2": done}));
    let (plain, supervised) = (shop.client(&[]).await, shop.client(&[SUPERVISED]).await);
    plain.call("session-start", json!({})).await;
    assert_eq!(gist(&plain.next().await), "implement_task task-2-1");

    shop.edit_spec(json!({"verify-2-1": {"metadata": {"command": "true"}}}));
    assert_eq!(gist(&plain.next().await), "AUTONOMY_WRITE_LOCK_ACTIVE");
    let bypass = json!({"bypass_autonomy_lock": true, "reason_code": "operator_override"});
    assert_eq!(
        gist(&plain.call("session-resume", bypass.clone()).await),
        "AUTHORIZATION"
    );
    assert_eq!(
        gist(
            &supervised
                .call("session-resume", json!({"bypass_autonomy_lock": true}))
                .await
        ),
        "MISSING_REQUIRED"
    );
    assert_eq!(
        supervised.call("session-resume", bypass).await["status"],
        "running"
    );
    assert_has(
        shop.repo.read(".foundation/audit.jsonl"),
        r#""event":"lock_bypassed","details":{"reason_code":"operator_override""#,
    );
    shop.edit_spec(json!({"task-2-1": done}));
    assert_eq!(gist(&plain.next().await), "AUTONOMY_WRITE_LOCK_ACTIVE");

    shop.repo.write(FILE, &spec(1).to_string());
    assert_eq!(
        gist(&plain.call("session-rebase", json!({})).await),
        "REBASE_COMPLETED_TASKS_REMOVED"
    );
    assert_eq!(plain.next().await["loop_signal"], "failed");
    let id = plain.call("session-status", json!({})).await["session_id"].take();
    assert_eq!(
        plain
            .call(
                "session-reset",
                json!({"session_id": id, "reason_code": "corrupt_state"})
            )
            .await["deleted"],
        true
    );
    assert_eq!(
        gist(&plain.call("session-status", json!({})).await),
        "NOT_FOUND"
    );

    shop.edit_spec(json!({"task-1-2": {"dependencies": {"blocked_by": ["task-1-1"]}}}));
    assert_has(
        text(&plain.call("session-start", json!({})).await["message"]),
        "wait for each other",
    );
    shop.edit_spec(json!({"task-1-2": {"children": ["spec-root"]}}));
    assert_has(
        text(&plain.call("session-start", json!({})).await["message"]),
        "$.hierarchy.task-1-2.children",
    );
}

#[tokio::test]
async fn a_session_drives_an_approved_change_through_the_same_engine() {
    let shop = Shop::new(1).await;
    let (repo, client, of_change) = (
        &shop.repo,
        shop.client(&[UNATTENDED]).await,
        json!({"spec_id": "greet"}),
    );
    repo.author("start", draft()).await;
    assert_has(
        text(&client.call("session-start", of_change.clone()).await["message"]),
        "must be approved",
    );
    repo.json("advance greet --approve-spec --decision-ref chat")
        .await;
    client.call("session-start", of_change.clone()).await;
    let mut reply = client.call("session-step-next", of_change.clone()).await;
    assert_has(
        repo.refusal("advance greet").await,
        "AUTONOMY_WRITE_LOCK_ACTIVE",
    );
    assert_has(
        repo.refusal("advance greet --bypass-autonomy-lock testing")
            .await,
        "allow_lock_bypass",
    );

    reply = client.report(&reply, "success", of_change.clone()).await;
    assert_eq!(gist(&reply), "implement_task T001");
    repo.implement();
    reply = client.report(&reply, "success", of_change.clone()).await;
    assert_eq!(gist(&reply), "execute_verification prove");
    reply = client.report(&reply, "success", of_change.clone()).await;
    shop.client(&[])
        .await
        .call("session-pause", of_change.clone())
        .await;
    assert_has(
        repo.refusal("advance greet --through archived").await,
        "REQUIRED_GATE_UNSATISFIED",
    );
    client.call("session-resume", of_change.clone()).await;
    repo.home.ok(&["secret", "rotate"]).await;
    let review = client
        .call(
            "fidelity-gate",
            merged(result_of(&reply["next_step"], "success"), of_change.clone()),
        )
        .await;
    assert_has(shop.model.script().inputs[0].to_string(), "+echo hello");
    assert_eq!(
        client
            .report(
                &reply,
                "success",
                merged(
                    of_change,
                    json!({"gate_attempt_id": review["gate_attempt_id"]})
                )
            )
            .await["loop_signal"],
        "spec_complete"
    );
    assert_next(&repo.land().await, "DONE reached");
}
