use base64::prelude::*;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;

use super::*;
use crate::support::{assert_has, assert_lacks};

fn with_providers(providers: Value) -> Value {
    json!({"execution": {"providers": providers}})
}

#[tokio::test]
async fn an_edited_receipt_a_changed_file_and_a_changed_contract_each_stop_land() {
    let repo = Repo::new().await;
    assert_next(&repo.built(json!({})).await, "DONE reached");
    let stops = async |reason: &str| {
        assert_next(&repo.land().await, &format!("REPAIR {reason}"));
        assert_eq!(repo.read("greet.sh"), "echo hi\n");
        assert_next(&repo.advance().await, "DONE reached");
    };
    for name in ["verify-T001", "proof", "task-T001", "discrimination"] {
        repo.replace(
            &format!(".foundation/receipts/greet/{name}.json"),
            "\"workspaceHash\": \"",
            "\"workspaceHash\": \"0",
        );
        stops("receipt-altered").await;
    }
    repo.edit("read me.txt", "changed\n");
    stops("stale").await;
    repo.policy(json!({"review": {"infraFailureThreshold": 3}}));
    stops("contract-stale").await;
    repo.sh("rm .foundation/receipts/greet/verify-T001.json");
    stops("receipt-missing").await;
    assert_eq!(repo.sh("ls -l ~/data/.server_secret | cut -c1-10; wc -c < ~/data/.server_secret; rm ~/data/.server_secret"), "-rw-------\n32");
    stops("secret-changed").await;
    assert_eq!(repo.land().await["status"], "archived");
}

#[tokio::test]
async fn a_receipt_is_reused_until_its_own_inputs_or_command_change() {
    let repo = Repo::new().await;
    let lint = json!({"capability": "static-analysis", "command": ["sh", "-c", "echo run >> ~/runs; sh -n greet.sh"], "inputs": ["*.sh"]});
    repo.built(with_providers(json!({"lint": lint}))).await;
    let runs_after_advance = async || {
        assert_next(&repo.advance().await, "DONE reached");
        repo.lines("runs").len()
    };
    assert_eq!(runs_after_advance().await, 1);
    repo.edit("notes.txt", "new");
    assert_eq!(runs_after_advance().await, 1);
    repo.edit("greet.sh", "echo hello again\n");
    assert_eq!(
        repo.land().await["receipts"]["lint"],
        "provider-inputs-stale"
    );
    assert_eq!(runs_after_advance().await, 2);
    repo.edit("Cargo.lock", "");
    assert_eq!(runs_after_advance().await, 3);
    repo.replace("openspec/changes/greet/execution.yaml", "sh -n", "sh -e");
    assert_next(&repo.land().await, "REPAIR provider-fingerprint-stale");
    assert_eq!(runs_after_advance().await, 4);
}

#[tokio::test]
async fn a_pass_after_a_failure_on_the_same_content_stays_a_failure() {
    let repo = Repo::new().await;
    let flaky =
        json!({"capability": "static-analysis", "command": ["sh", "-c", "test -e ~/lucky"]});
    assert_next(
        &repo.built(with_providers(json!({"flaky": flaky}))).await,
        "REPAIR evidence-failed",
    );
    repo.home.write("lucky", "");
    let second = repo.advance().await;
    assert_has(text(&second["failures"][0]["problem"]), "flaky");
    assert_eq!(
        (&second["signal"], &repo.advance().await["signal"]),
        (
            &json!("TRY_ALTERNATE_APPROACH"),
            &json!("NO_PROGRESS_BOUNDARY")
        )
    );
    repo.json("change resolve greet --forget-failures --decision-ref chat")
        .await;
    assert_next(&repo.advance().await, "DONE reached");
}

#[tokio::test]
async fn tests_that_pass_on_the_old_code_need_a_waiver_which_lapses_with_any_edit() {
    let repo = Repo::new().await;
    repo.begin(json!({})).await;
    repo.implement();
    repo.edit("tests/greet.sh", "sh greet.sh | grep -q h\n");
    assert_next(&repo.advance().await, "REPAIR tests-not-discriminating");
    assert_eq!(repo.sh("git worktree list | wc -l"), "2");
    assert_has(
        repo.refusal(&format!("change waive greet --capability test {REF}"))
            .await,
        "last provider",
    );
    let waive = format!("change waive greet --capability discrimination {REF}");
    repo.json(&waive).await;
    assert_eq!(
        repo.advance().await["evidence"],
        json!({"discrimination": "user-waived", "verify-T001": "pass"})
    );
    assert_eq!(repo.receipt("proof")["waivers"][0]["decisionRef"], "chat");
    repo.json(&format!("{waive} --revoke")).await;
    assert_next(&repo.land().await, "REPAIR tests-not-discriminating");
    repo.json(&waive).await;
    repo.edit("greet.sh", "echo hey\n");
    assert_next(&repo.advance().await, "REPAIR tests-not-discriminating");
}

#[tokio::test]
async fn a_rust_files_own_tests_are_run_on_its_old_code() {
    let repo = Repo::new().await;
    let source =
        |code: &str, test: &str| format!("{code}\n#[cfg(test)]\nmod tests {{\n{test}\n}}\n");
    repo.write("lib.rs", &source("old", ""));
    // Passes if the code on the first line is what the test on the fourth, if any, wants.
    let verify = r#"sed -n 1p lib.rs | grep -q "$(sed -n 4p lib.rs)""#;
    repo.begin(json!({"tasks": [{"outcome": "o", "verify": verify, "paths": ["lib.rs"]}]}))
        .await;
    repo.edit("lib.rs", &source("old new", "old"));
    assert_next(&repo.advance().await, "REPAIR tests-not-discriminating");
    repo.edit("lib.rs", &source("old new", "new"));
    assert_next(&repo.advance().await, "DONE reached");
}

#[tokio::test]
async fn adapters_judge_reports_and_secrets_stay_out_of_logs() {
    let repo = Repo::new().await;
    let provider = |adapter: &str, script: &str, more: Value| {
        merged(
            json!({"adapter": adapter, "capability": "static-analysis", "command": ["sh", "-c", format!("{script} && test -d .")]}),
            more,
        )
    };
    let page = json!({"suites": [{"specs": [{"tests": [{"status": "expected", "annotations": [{"type": "claim", "description": "other"}]}]}]}]});
    let providers = json!({
        "counted": provider("test-discovery", "echo '2 passing'", json!({"minimum": 3})),
        "uncounted": provider("test-discovery", "echo fine", json!({})),
        "speed": provider("benchmark", "echo '{\"p50\": 9}' > speed.json", json!({"report": "speed.json", "budgets": {"p50": 5}})),
        "page": provider("playwright", &format!("echo '{page}' > page.json"), json!({"report": "page.json", "capability": "browser"})),
        "slow": provider("command", "sleep 30", json!({"timeoutMs": 100})),
        "served": provider("command", "test -e ~/up && test -z \"$FOUNDATION_ADMIN_KEY\" && echo \"$A $FOUNDATION_READ_ONLY_KEY\"", json!({"services": ["db"], "env": {"A": "a"}, "envFrom": ["FOUNDATION_READ_ONLY_KEY"]})),
        "later": provider("command", "touch ~/later", json!({"dependsOn": ["slow"]})),
    });
    let services = json!({"db": {"command": ["sh", "-c", "sleep 0.2; touch ~/up; sleep 30"], "ready": ["sh", "-c", "test -e ~/up"]}});
    let mut patch = json!({"execution": {"providers": providers, "services": services}, "requirements": draft()["requirements"]});
    patch["requirements"][0]["evidence"] = json!(["browser"]);
    assert_next(&repo.built(patch).await, "REPAIR evidence-failed");
    let statuses = json!({"counted": "fail", "page": "fail", "served": "pass", "slow": "error", "speed": "fail", "uncounted": "inconclusive", "verify-T001": "pass"});
    assert_eq!(repo.json("metrics greet").await["receipts"], statuses);
    assert_eq!(
        repo.read(".foundation/receipts/greet/logs/served.log"),
        "a (hidden)\n"
    );
    assert_lacks(
        repo.sh("grep -r . .foundation/receipts"),
        crate::support::READ_ONLY_KEY,
    );
}

#[tokio::test]
async fn risky_changes_need_ci_evidence_that_is_signed_for_this_workspace() {
    let repo = Repo::with_policy(json!({"land": {"riskBasedCi": true}})).await;
    repo.home.write("claude.answers", PASS);
    assert_next(
        &repo.built(json!({"impact": "high"})).await,
        "WAIT ci-required",
    );
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let key = format!(
        "-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEA{}\n-----END PUBLIC KEY-----\n",
        BASE64_STANDARD.encode(pair.public_key())
    );
    repo.author("amend greet", with_providers(json!({"ci": {"adapter": "external", "capability": "deployment", "ci": {"issuer": "ci", "publicKey": key}}}))).await;
    let asked = repo.choose(&repo.advance().await, "approve").await;
    assert_next(&asked, "RUN_EXTERNAL external-evidence");
    assert_eq!(
        asked["workspaceHash"],
        repo.json("hash greet ci").await["workspaceHash"]
    );

    let payload = json!({"version": 1, "issuer": "ci", "changeId": "greet", "provider": "ci", "workspaceHash": asked["workspaceHash"], "runUrl": "https://ci.example.com/1", "status": "pass", "artifacts": [{"name": "log", "sha256": "a".repeat(64)}]});
    let import = |before_signing: Value, after: Value| {
        let mut signed = merged(payload.clone(), before_signing);
        let sent = merged(signed.clone(), after);
        signed.sort_all_objects();
        let envelope = json!({"version": 1, "payload": sent, "signature": BASE64_STANDARD.encode(pair.sign(signed.to_string().as_bytes()))});
        format!(
            "evidence verify-ci greet ci {}",
            repo.home.write("ci.json", envelope.to_string())
        )
    };
    assert_has(
        repo.refusal(&import(
            json!({"status": "fail"}),
            json!({"status": "pass"}),
        ))
        .await,
        "signature does not fit",
    );
    for wrong in [
        json!({"workspaceHash": "0"}),
        json!({"changeId": "other"}),
        json!({"issuer": "x"}),
        json!({"artifacts": []}),
        json!({"runUrl": "file:///x"}),
        json!({"commit": "abc"}),
    ] {
        repo.refusal(&import(wrong, json!({}))).await;
    }
    repo.refusal(
        "evidence record greet ci --status pass --observation ok --source me --reference x",
    )
    .await;
    assert!(!repo.has(".foundation/receipts/greet/ci.json"));
    assert_eq!(
        repo.json(&import(json!({"status": "pending"}), json!({})))
            .await["status"],
        "inconclusive"
    );
    repo.json(&import(json!({}), json!({}))).await;
    assert_next(&repo.advance().await, "DONE reached");

    repo.sh("rm .foundation/receipts/greet/ci.json");
    repo.json("change resolve greet --ci-not-required --decision-ref chat")
        .await;
    assert_next(&repo.advance().await, "DONE reached");
}

#[tokio::test]
async fn manual_evidence_and_acceptance_come_from_people_and_never_pass_a_command() {
    let repo = Repo::new().await;
    repo.home.write("claude.answers", PASS);
    let mut patch = merged(
        with_providers(json!({"staging": {"adapter": "external", "capability": "deployment"}})),
        json!({"requirements": draft()["requirements"]}),
    );
    patch["requirements"][0]["evidence"] = json!(["deployment", "acceptance"]);
    assert_next(&repo.built(patch).await, "RUN_EXTERNAL external-evidence");
    let record = |provider: &str| {
        format!("evidence record greet {provider} --status pass --observation seen --source me")
    };
    assert_has(
        repo.refusal(&record("staging")).await,
        "artifact or a reference",
    );
    assert_has(
        repo.refusal(&(record("verify-T001") + " --reference x"))
            .await,
        "only an external provider",
    );
    assert_eq!(
        repo.json(&(record("staging") + " --artifact greet.sh"))
            .await["execution"],
        "manual"
    );
    let question = repo.advance().await;
    assert_next(&question, "ASK_USER acceptance");
    assert_next(&repo.choose(&question, "accept").await, "DONE reached");
}
