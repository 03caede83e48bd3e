use serde_json::json;

use super::*;
use crate::support::assert_has;
use crate::support::generator::Trouble;

#[tokio::test]
async fn each_policy_accepts_its_own_verdicts_and_retries_are_bounded() {
    for (policy, verdict, retries, expected) in [
        ("strict", "warn", true, "address_fidelity_feedback phase-1"),
        ("lenient", "warn", true, "complete_spec"),
        ("lenient", "fail", false, "pause gate_failed"),
    ] {
        let shop = Shop::new(1).await;
        let client = shop.client(&[]).await;
        shop.judges(verdict);
        assert_eq!(
            gist(
                &client
                    .answer(
                        &client
                            .up_to_gate(
                                json!({"gate_policy": policy, "auto_retry_fidelity_gate": retries})
                            )
                            .await
                    )
                    .await
            ),
            expected
        );
    }
    let shop = Shop::new(1).await;
    let (runner, maintainer) = (shop.client(&[UNATTENDED]).await, shop.client(&[]).await);
    shop.model.script().trouble = Trouble::Fails;
    let feedback = runner
        .answer(
            &runner
                .up_to_gate(json!({"max_fidelity_review_cycles_per_phase": 2}))
                .await,
        )
        .await;
    assert_has(
        feedback["next_step"]["context"].to_string(),
        "The review failed",
    );
    shop.model.script().trouble = Trouble::None;
    shop.judges("fail");

    shop.repo.sh("rm task-1-1");
    let check = runner.answer(&feedback).await;
    assert_eq!(gist(&check), "execute_verification verify-1-1");
    shop.repo.write("task-1-1", "");
    let gate = runner.answer(&check).await;
    runner.review(&gate).await;
    shop.judges("pass");
    assert_eq!(gist(&runner.answer(&gate).await), "pause gate_failed");
    runner.call("session-resume", json!({})).await;
    assert_eq!(gist(&runner.next().await), "pause fidelity_cycle_limit");
    assert_eq!(
        gist(&runner.call("session-resume", json!({})).await),
        "AUTHORIZATION"
    );
    maintainer.call("session-resume", json!({})).await;
    assert_eq!(
        gist(&runner.answer(&runner.next().await).await),
        "complete_spec"
    );
}

#[tokio::test]
async fn missing_altered_or_outdated_evidence_is_refused_and_the_gate_stays_open() {
    let shop = Shop::new(2).await;
    let client = shop.client(&[]).await;
    let gate = client
        .up_to_gate(json!({"max_fidelity_review_cycles_per_phase": 9}))
        .await;
    let file = format!(".foundation/sessions/{}.json", text(&gate["session_id"]));
    let tamper = |patch: Value| {
        shop.repo.write(
            &file,
            &merged(shop.repo.read_json(&file), patch).to_string(),
        )
    };
    let submit = async |review: &Value| {
        gist(
            &client
                .report(
                    &gate,
                    "success",
                    json!({"gate_attempt_id": review["gate_attempt_id"]}),
                )
                .await,
        )
    };
    assert_eq!(
        submit(&json!({"gate_attempt_id": "made-up"})).await,
        "INVALID_GATE_EVIDENCE"
    );
    assert_eq!(
        gist(&client.report(&gate, "skipped", json!({})).await),
        "REQUIRED_GATE_UNSATISFIED"
    );

    shop.judges("fail");
    for patch in [
        json!({"verdict": "pass"}),
        json!({"findings": []}),
        json!({"signature": null}),
    ] {
        let review = client.review(&gate).await;
        tamper(json!({"gates": {"phase-1": {"evidence": patch}}}));
        assert_eq!(submit(&review).await, "GATE_INTEGRITY_CHECKSUM");
    }
    shop.judges("pass");
    let (superseded, latest) = (client.review(&gate).await, client.review(&gate).await);
    assert_eq!(submit(&superseded).await, "INVALID_GATE_EVIDENCE");
    shop.repo.write("task-1-1", "changed after the review");
    assert_eq!(submit(&latest).await, "INVALID_GATE_EVIDENCE");
    shop.repo.home.write(
        ".foundry-mcp.toml",
        "[autonomy_security]\ngate_evidence_ttl = 0",
    );
    assert_eq!(
        submit(&shop.client(&[]).await.review(&gate).await).await,
        "INVALID_GATE_EVIDENCE"
    );

    tamper(json!({"completed_phases": ["phase-1"], "step": null}));
    assert_eq!(gist(&client.next().await), "GATE_AUDIT_FAILURE");
    assert_eq!(
        gist(&client.answer(&client.next().await).await),
        "implement_task task-2-2"
    );
    let done = json!({"status": "completed"});
    shop.edit_spec(
        json!({"phase-2": done, "task-2-1": done, "task-2-2": done, "verify-2-1": done}),
    );
    client.call("session-start", json!({"force": true})).await;
    assert_eq!(
        gist(&client.next().await),
        "execute_verification verify-2-1"
    );
}

#[tokio::test]
async fn a_maintainers_acknowledgement_passes_a_manual_gate_unless_the_secret_was_rotated() {
    let shop = Shop::new(1).await;
    let (client, runner) = (shop.client(&[]).await, shop.client(&[UNATTENDED]).await);
    let acknowledge = |paused: &Value| json!({"acknowledge_gate_review": true, "acknowledged_gate_attempt_id": paused["next_step"]["gate_attempt_id"]});
    let first = client
        .answer(&client.up_to_gate(json!({"gate_policy": "manual"})).await)
        .await;
    assert_eq!(gist(&first), "pause gate_review_required");
    assert_eq!(
        gist(&client.call("session-resume", json!({})).await),
        "MANUAL_GATE_ACK_REQUIRED"
    );
    assert_eq!(
        gist(&runner.call("session-resume", acknowledge(&first)).await),
        "AUTHORIZATION"
    );
    shop.repo.sh("rm ~/data/.server_secret");
    assert_eq!(
        gist(&client.call("session-resume", acknowledge(&first)).await),
        "GATE_INTEGRITY_CHECKSUM"
    );

    let second = client.answer(&client.next().await).await;
    assert_eq!(
        gist(&client.call("session-resume", acknowledge(&first)).await),
        "INVALID_GATE_EVIDENCE"
    );
    assert_eq!(
        client.call("session-resume", acknowledge(&second)).await["phase_gates"]["phase-1"],
        "passed"
    );
    assert_eq!(gist(&client.next().await), "complete_spec");
}

#[tokio::test]
async fn a_gate_is_waived_or_skipped_only_where_the_posture_allows() {
    let shop = Shop::new(2).await;
    let (plain, supervised, debug) = (
        shop.client(&[]).await,
        shop.client(&[SUPERVISED]).await,
        shop.client(&[("FOUNDRY_MCP_AUTONOMY_POSTURE", "debug")])
            .await,
    );
    plain.up_to_gate(json!({})).await;
    let waiver = json!({"phase_id": "phase-1", "reason_code": "incident_response"});
    assert_eq!(
        gist(&plain.call("gate-waiver", waiver.clone()).await),
        "AUTHORIZATION"
    );
    assert_eq!(
        gist(
            &supervised
                .call("gate-waiver", json!({"phase_id": "phase-1"}))
                .await
        ),
        "MISSING_REQUIRED"
    );
    assert_eq!(
        supervised.call("gate-waiver", waiver).await["phase_gates"],
        json!({"phase-1": "waived", "phase-2": "pending"})
    );
    assert_has(
        shop.repo.read(".foundation/audit.jsonl"),
        "incident_response",
    );
    let gate = plain.up_to_gate(json!({"force": true})).await;
    assert_eq!(gate["missing_required_gates"], json!(["phase-2"]));
    assert_eq!(
        gist(&debug.report(&gate, "skipped", json!({})).await),
        "complete_spec"
    );

    let off = ("FOUNDRY_MCP_FEATURE_FLAG_AUTONOMY_FIDELITY_GATES", "false");
    for (settings, expected) in [
        (&[off][..], "complete_spec"),
        (&[off, UNATTENDED], "pause blocked"),
    ] {
        let shop = Shop::new(1).await;
        assert_eq!(
            gist(&shop.client(settings).await.up_to_gate(json!({})).await),
            expected
        );
    }
}

#[tokio::test]
async fn a_pass_is_only_for_the_code_that_was_reviewed() {
    let shop = Shop::new(1).await;
    let client = shop.client(&[]).await;
    let gate = client.up_to_gate(json!({})).await;
    shop.repo.sh("rm task-1-1");
    let check = client.answer(&gate).await;
    shop.repo.write("task-1-1", "never reviewed");
    assert_eq!(
        gist(&client.answer(&check).await),
        "run_fidelity_gate phase-1"
    );
}

#[tokio::test]
async fn losing_the_session_or_the_specs_marks_neither_skips_a_gate_nor_repeats_a_task() {
    let shop = Shop::new(2).await;
    let client = shop.client(&[]).await;
    let second = client.answer(&client.up_to_gate(json!({})).await).await;
    shop.repo.write(FILE, &spec(2).to_string());
    client.call("session-start", json!({"force": true})).await;
    assert_eq!(gist(&client.next().await), gist(&second));

    let done = json!({"status": "completed"});
    shop.edit_spec(
        json!({"phase-2": done, "task-2-1": done, "task-2-2": done, "verify-2-1": done}),
    );
    let id = client.call("session-status", json!({})).await["session_id"].take();
    shop.repo
        .write(&format!(".foundation/sessions/{}.json", text(&id)), "{");
    assert_eq!(
        client
            .call(
                "session-reset",
                json!({"session_id": id, "reason_code": "corrupt_state"})
            )
            .await["deleted"],
        true
    );
    shop.repo.sh("rm -r .foundation");
    client.call("session-start", json!({})).await;
    assert_eq!(
        gist(&client.next().await),
        "execute_verification verify-2-1"
    );

    shop.edit_spec(json!({"task-1-1": {"status": "pending"}}));
    assert_eq!(gist(&client.next().await), "AUTONOMY_WRITE_LOCK_ACTIVE");
    assert_eq!(
        client.call("session-rebase", json!({})).await["phase_gates"]["phase-1"],
        "pending"
    );
    assert_eq!(gist(&client.next().await), "implement_task task-1-1");
}
