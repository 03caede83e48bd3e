use futures_util::future::join_all;
use serde_json::json;

use super::*;
use crate::support::{assert_has, assert_lacks};

/// Notes how many copies of itself are running, for half a second.
const CROWD: &str = "mkdir -p ~/crowd; touch ~/crowd/$$; sleep 0.5; ls ~/crowd | wc -l >> ~/sizes; sleep 0.1; rm ~/crowd/$$";

impl Repo {
    /// Further repositories inside the project, which a change may write to.
    pub fn add_repositories(&self, ids: &[&str], setup: Option<&str>) {
        for id in ids {
            self.sh(&format!("mkdir {id}; echo /{id} >> .gitignore; cd {id}; echo 1 > version; git init -q; git add -A; git commit -qm start"));
        }
        let rows = Vec::from_iter(
            ids.iter()
                .map(|id| json!({"id": id, "path": id, "setupCommand": setup})),
        );
        self.write(
            "openspec/repositories.yaml",
            &json!({"version": 1, "repositories": rows}).to_string(),
        );
    }

    fn expire_leases(&self) {
        let mut table = self.read_json(".foundation/leases.json");
        table["leases"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|it| it["expiresAtMs"] = 1.into());
        self.write(".foundation/leases.json", &table.to_string());
    }
}

#[tokio::test]
async fn a_task_is_ticked_only_when_its_own_work_passes() {
    let repo = Repo::new().await;
    let task = |outcome: &str| json!({"outcome": outcome, "verify": "sh tests/greet.sh", "paths": ["greet.sh", "tests"]});
    let first = repo
        .begin(json!({"tasks": [task("First"), task("Second")]}))
        .await;
    assert_eq!(first["newFiles"], json!(["tests"]));
    assert_has(
        text(&repo.advance().await["message"]),
        "Nothing in its paths has changed",
    );
    repo.edit(
        "tests/greet.sh",
        "echo 'test result: ok. 0 passed; 0 failed'",
    );
    assert_has(
        text(&repo.advance().await["verificationFailures"][0]["problem"]),
        "0 tests ran",
    );
    repo.edit("tests/greet.sh", "echo wrong greeting; exit 3");
    let failed = repo.advance().await;
    assert_eq!(
        failed["verificationFailures"][0]["output"],
        "wrong greeting"
    );
    assert_has(failed["instructions"].to_string(), "two-failed-attempts");

    repo.implement();
    assert_eq!(repo.advance().await["tasks"][0]["id"], "T002");
    assert_has(
        text(&repo.advance().await["message"]),
        "does not show work of its own",
    );
    repo.replace("openspec/changes/greet/tasks.md", "[ ]", "[x]");
    assert_next(&repo.land().await, "REPAIR tick-not-verified");
    assert_has(
        repo.read("openspec/changes/greet/tasks.md"),
        "- [ ] **T002**",
    );
    repo.edit("greet.sh", "echo hello there\n");
    assert_next(&repo.advance().await, "DONE reached");
    assert_eq!(repo.read("greet.sh"), "echo hi\n");
}

#[tokio::test]
async fn sixteen_processes_racing_for_a_task_yield_one_holder_who_can_be_fenced() {
    let repo = Repo::with_policy(json!({"execution": {"leaseMinutes": 1.5}})).await;
    repo.author("start", draft()).await;
    repo.json("change resolve greet --approve-spec --decision-ref chat")
        .await;
    let answers = join_all((0..16).map(async |at| {
        repo.json(&format!("advance greet --owner agent-{at}"))
            .await
    }))
    .await;
    let (winners, losers): (Vec<_>, Vec<_>) = answers.iter().partition(|it| it["action"] == "EDIT");
    assert!(
        winners.len() == 1
            && losers
                .iter()
                .all(|it| it["reason"] == "LEASE_HELD" || it["action"] == "WORKING"),
        "{answers:#?}"
    );
    let (holder, generation) = (
        text(&winners[0]["lease"]["owner"]),
        &winners[0]["lease"]["generation"],
    );
    let heartbeat =
        format!("agents heartbeat greet T001 --owner {holder} --generation {generation}");
    let left = repo.json(&heartbeat).await["expiresAtMs"].as_i64().unwrap()
        - chrono::Utc::now().timestamp_millis();
    assert!((1..=90_000).contains(&left));

    repo.expire_leases();
    assert_next(&repo.json("advance greet --owner heir").await, "EDIT task");
    repo.implement();
    assert_has(repo.refusal(&heartbeat).await, "leased to heir");
    assert_eq!(
        repo.json(&format!("advance greet --owner {holder}")).await["owner"],
        "heir"
    );
    assert_lacks(repo.read("openspec/changes/greet/tasks.md"), "[x]");
    repo.json(&format!("agents release greet T001 --owner heir {REF}"))
        .await;
    assert_next(&repo.advance().await, "DONE reached");
}

#[tokio::test]
async fn a_result_that_comes_after_its_lease_was_taken_does_not_tick() {
    let repo = Repo::new().await;
    repo.begin(json!({})).await;
    repo.edit(
        "tests/greet.sh",
        &format!(
            "cd ../../..; '{}' agents release greet T001 {REF}",
            env!("CARGO_BIN_EXE_foundation")
        ),
    );
    assert_next(&repo.advance().await, "WAIT LEASE_HELD");
    assert_lacks(repo.read("openspec/changes/greet/tasks.md"), "[x]");
}

#[tokio::test]
async fn agents_and_resources_are_limited_across_changes() {
    let repo = Repo::with_policy(json!({"execution": {"maxParallelAgents": 2}})).await;
    let change = |id: &str, resources: &[&str]| json!({"id": id, "tasks": [{"outcome": "o", "verify": "false", "paths": ["a"], "resources": resources}]});
    assert_next(&repo.begin(change("a", &["port"])).await, "EDIT task");
    assert_next(
        &repo.begin(change("b", &["disk", "port"])).await,
        "WAIT LEASE_RESOURCE_HELD",
    );
    assert_next(&repo.begin(change("c", &["disk"])).await, "EDIT task");
    assert_next(&repo.begin(change("d", &[])).await, "WAIT AGENT_LIMIT");
}

#[tokio::test]
async fn setups_and_providers_run_as_many_at_once_as_the_policy_allows() {
    let repo = Repo::with_policy(json!({"execution": {"maxParallelSetups": 2, "maxParallelProviders": 3}, "sandbox": {"setupCommand": CROWD}})).await;
    repo.add_repositories(&["api", "web"], Some(CROWD));
    let check = json!({"capability": "static-analysis", "command": ["sh", "-c", CROWD]});
    let providers = json!({"a": check, "b": check, "c": check, "d": check, "e": check});
    let repositories =
        json!([{"id": "root"}, {"id": "api", "mode": "read"}, {"id": "web", "mode": "read"}]);
    let task =
        json!({"outcome": "o", "verify": "test -e notes", "paths": ["notes"], "kind": "refactor"});
    repo.begin(json!({"repositories": repositories, "execution": {"providers": providers}, "tasks": [task]})).await;
    assert!(
        repo.lines("sizes").len() == 3 && repo.lines("sizes").iter().all(|it| it.as_str() <= "2")
    );
    repo.home.write("sizes", "");
    repo.edit("notes", "");
    repo.write(".foundation/sandboxes/greet@api/version", "2\n");
    assert_eq!(repo.advance().await["paths"], json!(["api:version"]));
    repo.write(".foundation/sandboxes/greet@api/version", "1\n");
    repo.advance().await;
    assert!(
        repo.lines("sizes").len() == 5 && repo.lines("sizes").iter().all(|it| it.as_str() <= "3")
    );
}

#[tokio::test]
async fn setup_comes_from_the_lockfile_or_the_policy_and_is_retried_then_handed_over() {
    let repo = Repo::new().await;
    repo.write("package-lock.json", "{}");
    repo.home.write(
        "bin/npm",
        "#!/bin/sh\necho \"$*\" >> ~/setups; mkdir -p node_modules; touch node_modules/x generated",
    );
    repo.sh("chmod +x ~/bin/npm");
    let proven = repo.built(json!({})).await;
    assert_eq!(
        (&proven["changed"], &proven["leftOut"]),
        (
            &json!(["greet.sh", "tests/greet.sh"]),
            &json!(["generated"])
        )
    );
    assert_eq!(repo.lines("setups"), ["ci", "ci"]);
    repo.policy(json!({"sandbox": {"installDependencies": false}}));
    repo.begin(json!({"id": "second"})).await;
    assert_eq!(repo.lines("setups").len(), 2);

    repo.policy(json!({"sandbox": {"setupCommand": "echo try >> ~/setups; test -e ready || sleep 30", "setupTimeoutMs": 1000}}));
    let failed = repo.begin(json!({"id": "third"})).await;
    assert_next(&failed, "REPAIR setup-failed");
    assert_has(
        text(&failed["failures"][0]["problem"]),
        "did not end within 1s",
    );
    assert_eq!(repo.lines("setups").len(), 4);
    repo.write(".foundation/sandboxes/third/ready", "");
    assert_next(&repo.json("advance third").await, "EDIT task");
}

#[tokio::test]
async fn packets_fit_their_caps_and_point_to_the_rest() {
    let repo = Repo::with_policy(json!({"execution": {"packetBytes": {"task": 2048, "repository": 2500, "global": 3000}, "planSummaryBytes": 1024}})).await;
    let scenarios = Vec::from_iter((0..60).map(
        |at| json!({"name": format!("Case {at}"), "when": "é\"".repeat(30), "then": "it holds"}),
    ));
    let tasks = Vec::from_iter((0..40).map(|at| json!({"outcome": format!("Outcome {at} {}", "x".repeat(60)), "verify": "false", "paths": ["a"]})));
    let edit = repo.begin(json!({"requirements": [{"description": "It SHALL hold.", "scenarios": scenarios}], "tasks": tasks})).await;
    assert!(
        edit.to_string().len() <= 2048
            && edit["claims"]["count"] == 60
            && edit["tasks"][0]["id"] == "T001"
            && edit["workspace"].is_string(),
        "{edit:#}"
    );
    assert_has(
        std::fs::read_to_string(text(&edit["fullPacket"]["path"])).unwrap(),
        "case-59",
    );
    for (option, cap) in [("--task T002", 2048), ("--repo root", 2500), ("", 3000)] {
        let size = repo
            .json(&format!("packet greet {option}"))
            .await
            .to_string()
            .len();
        assert!(size <= cap && size > cap / 3, "{option}: {size}");
    }
    repo.policy(json!({"execution": {"packetBytes": {"task": 65536}}}));
    assert!(
        (1000..=1024).contains(&text(&repo.json("packet greet --task T001").await["plan"]).len())
    );
}

#[tokio::test]
async fn memories_go_into_packets_and_decisions_into_memory_only_where_there_is_memory() {
    let repo = Repo::new().await;
    assert_eq!(
        repo.begin(json!({"id": "first"})).await["memories"],
        json!([])
    );
    assert!(!repo.home.path("data/postgres.json").exists());
    repo.home
        .ok(&[
            "remember",
            "-n",
            "project:my-project",
            "Greet visitors in lower case",
        ])
        .await;
    repo.home
        .ok(&["remember", "-n", "project:other", "Greet visitors in Latin"])
        .await;
    let packet = repo
        .begin(json!({"decisions": [{"decision": "Keep one script", "why": "It is tiny"}]}))
        .await["memories"]
        .to_string();
    assert!(
        packet.contains("lower case") && !packet.contains("Latin"),
        "{packet}"
    );
    repo.implement();
    repo.land().await;
    assert_has(
        repo.home.ok(&["recall", "one script"]).await,
        "Greet warmly: Keep one script. Why: It is tiny",
    );
    repo.json("advance greet --undo-land --decision-ref chat")
        .await;
    assert_lacks(repo.home.ok(&["recall", "one script"]).await, "tiny");
    repo.land().await;
    assert_has(repo.home.ok(&["recall", "one script"]).await, "tiny");
}

#[tokio::test]
async fn work_done_ahead_of_its_turn_counts_only_if_its_own_command_failed_before() {
    for (verify, expected) in [
        ("sh -n greet.sh", "EDIT task"),
        ("grep -q hello greet.sh", "DONE reached"),
    ] {
        let repo = Repo::new().await;
        let second = json!({"outcome": "Second", "verify": verify, "paths": ["greet.sh"]});
        assert_next(
            &repo
                .built(json!({"tasks": [draft()["tasks"][0], second]}))
                .await,
            "EDIT task",
        );
        assert_next(&repo.json("advance greet --through build").await, expected);
    }
}
