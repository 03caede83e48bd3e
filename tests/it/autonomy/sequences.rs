use std::collections::BTreeSet;

use foundation::change::seal::Seal;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use super::*;

/// The test keeps its own account of which gates a reviewer passed or a maintainer let through.
#[tokio::test]
async fn no_sequence_of_calls_completes_a_phase_whose_gate_was_not_passed_or_waived() {
    let mut completions = 0;
    for seed in 0..12 {
        let (shop, mut random) = (
            Shop::new(2).await,
            TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
        );
        let mut pick = |count: usize| random.next_u32() as usize % count;
        let clients = [
            shop.client(&[UNATTENDED]).await,
            shop.client(&[]).await,
            shop.client(&[SUPERVISED]).await,
        ];
        let policy = ["strict", "lenient", "manual"][usize::from(seed) % 3];
        let (mut earned, mut finished, mut calls) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let (mut reply, mut attempt) = (
            clients[1].up_to_gate(json!({"gate_policy": policy})).await,
            Value::Null,
        );
        for _ in 0..70 {
            let (who, what, phase) = (pick(3), pick(24), format!("phase-{}", pick(2) + 1));
            let (client, active) = (
                &clients[who],
                clients[1].call("session-status", json!({})).await["active_phase_id"].take(),
            );
            let answer = match what {
                0..=4 => {
                    let verdict = ["pass", "warn", "fail", "fail"][pick(4)];
                    let (asked, review) = (
                        shop.model.calls(),
                        async {
                            shop.judges(verdict);
                            client.review(&reply).await
                        }
                        .await,
                    );
                    if shop.model.calls() > asked
                        && matches!(
                            (policy, verdict),
                            ("strict" | "lenient", "pass") | ("lenient", "warn")
                        )
                    {
                        earned.insert(active.clone().to_string());
                    }
                    attempt = review.get("gate_attempt_id").cloned().unwrap_or(attempt);
                    review
                }
                5..=11 => {
                    reply["next_step"]["task_id"]
                        .as_str()
                        .inspect(|it| shop.repo.write(it, "done"));
                    client
                        .report(
                            &reply,
                            ["success", "success", "success", "failure", "skipped"][pick(5)],
                            json!({"gate_attempt_id": attempt}),
                        )
                        .await
                }
                12..=14 => client.next().await,
                15 => client.call("session-step-replay", json!({})).await,
                16..=18 => {
                    let acknowledges = pick(2) == 0;
                    earned.extend(
                        (acknowledges && who > 0 && policy == "manual").then(|| active.to_string()),
                    );
                    client.call("session-resume", json!({"force": pick(2) == 0, "acknowledge_gate_review": acknowledges, "acknowledged_gate_attempt_id": attempt})).await
                }
                19 => {
                    earned.extend((who == 2).then(|| json!(phase).to_string()));
                    client
                        .call(
                            "gate-waiver",
                            json!({"phase_id": phase, "reason_code": "testing"}),
                        )
                        .await
                }
                20 => {
                    client
                        .call(["session-pause", "session-rebase"][pick(2)], json!({}))
                        .await
                }
                21 => {
                    client
                        .call(
                            "session-start",
                            json!({"force": true, "gate_policy": policy}),
                        )
                        .await
                }
                22 => {
                    shop.edit_spec(json!({&phase: {"status": "completed"}}));
                    client.next().await
                }
                _ => json!(Seal::rotate(&shop.repo.home.config()).unwrap()),
            };
            calls.push((who, what, gist(&answer)));
            assert_ne!(gist(&answer), "INTERNAL_ERROR", "{answer}");
            if answer["next_step"]["step_proof"].is_string() {
                assert!(
                    answer["next_step"]["type"] != "implement_task"
                        || !finished.contains(&answer["next_step"]["task_id"].to_string())
                        || answer == reply,
                    "seed {seed}: {calls:?}"
                );
                reply = answer;
            }
            let nodes = shop.repo.read_json(FILE)["hierarchy"].take();
            finished.extend(
                nodes
                    .as_object()
                    .unwrap()
                    .iter()
                    .filter(|it| it.1["status"] == "completed")
                    .map(|it| json!(it.0).to_string()),
            );
            let passed = match clients[1].call("session-status", json!({})).await["active_phase_id"]
                .as_str()
            {
                Some("phase-1") => 0,
                Some(_) => 1,
                None => 2,
            };
            assert!(
                (1..=passed).all(|at| earned.contains(&format!("\"phase-{at}\""))),
                "seed {seed}: {calls:?}"
            );
            completions += usize::from(passed > 0 && active == "phase-1");
        }
    }
    assert!(
        completions >= 6,
        "the sequences reached only {completions} completions"
    );
}
