use serde_json::json;

use super::*;
use crate::support::{assert_has, assert_lacks, column};

#[tokio::test]
async fn init_keeps_what_is_the_users_and_upgrades_only_former_packet_defaults() {
    let repo = Repo::new().await;
    let policy = "\u{feff}{\r\n  \"execution\": {\"packetBytes\": {\"task\": 8192, \"review\": 9000, \"global\":16384},\r\n \"planSummaryBytes\": 8192}}";
    repo.write("foundation.json", policy);
    repo.write(".claude/commands/land.md", "mine");
    repo.write("AGENTS.md", "My rules\n");
    repo.write(
        ".claude/settings.json",
        r#"{"model": "opus", "hooks": {"Stop": [{"hooks": []}]}}"#,
    );
    assert_eq!(repo.json("init").await["foundation.json"], "updated");
    assert_eq!(
        repo.read("foundation.json"),
        policy
            .replace("task\": 8192", "task\": 20480")
            .replace("16384", "32768")
    );
    assert_eq!(repo.read(".claude/commands/land.md"), "mine");
    assert!(repo.read("AGENTS.md").starts_with("My rules\n\n## Changes"));
    let settings = repo.read_json(".claude/settings.json");
    assert_eq!(
        (
            &settings["model"],
            &settings["hooks"]["Stop"][1]["hooks"][0]["command"]
        ),
        (&json!("opus"), &json!("foundation change hook"))
    );
    assert!(
        repo.json("init")
            .await
            .as_object()
            .unwrap()
            .values()
            .all(|it| it == "kept")
    );
    assert_eq!(
        repo.json("doctor --stage change").await["faults"],
        json!([])
    );
    assert_eq!(
        repo.read_json("openspec/foundation.schema.json")["properties"]["execution"]["properties"]
            ["maxParallelAgents"]["maximum"],
        16
    );
}

#[tokio::test]
async fn doctor_names_every_fault_with_its_path_and_mend() {
    let repo = Repo::with_policy(json!({"execution": {"maxParallelAgents": 0}, "deliver": {"branchPattern": "{id}"}, "sandbox": {"setupCommand": "no-such-tool ci"}})).await;
    let paths = async |stage: &str| {
        column(
            &repo.json(&format!("doctor --stage {stage}")).await["faults"],
            "path",
        )
        .join(" ")
    };
    assert_eq!(
        paths("change").await,
        "$.execution.maxParallelAgents $.deliver.branchPattern"
    );
    assert_eq!(
        paths("prove").await,
        "$.execution.maxParallelAgents $.deliver.branchPattern $.sandbox $.review.reviewers.claude-opus"
    );
    assert_has(
        repo.refusal("doctor --stage prove").await,
        "claude is not signed in. Run `claude auth login`",
    );
    repo.home.write("claude.answers", "");
    assert_lacks(paths("prove").await, "review");
    assert_has(
        repo.refusal("changes").await,
        "foundation.json $.execution.maxParallelAgents: this value is not valid. It must be a whole number from 1 to 16",
    );
}

#[tokio::test]
async fn tasks_get_tiers_by_purpose_and_escalation_only_when_routing_is_on() {
    let repo = Repo::new().await;
    let task = |kind: &str, model: Option<&str>| json!({"outcome": format!("{kind} {model:?}"), "verify": "false", "paths": ["a"], "kind": kind, "model": model});
    let tasks = [
        task("docs", None),
        task("implementation", None),
        task("implementation", Some("fast")),
        task("architecture", None),
    ];
    repo.author("start", merged(draft(), json!({"tasks": tasks})))
        .await;
    let tiers = async || {
        Vec::from_iter(
            repo.json("metrics greet").await["tasks"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| text(&it["model"]["tier"])),
        )
        .join(" ")
    };
    assert_eq!(tiers().await, "standard standard fast standard");
    repo.policy(json!({"models": {"routing": true, "fast": {"family": "tiny"}}}));
    assert_eq!(tiers().await, "fast standard fast deep");
    assert_eq!(
        repo.json("models").await["tiers"]["fast"]["families"],
        json!(["tiny", "sonnet", "opus"])
    );
    repo.author("amend greet", json!({"openQuestions": ["Which language?"]}))
        .await;
    assert_eq!(tiers().await, "fast deep deep deep");
    repo.policy(json!({"escalation": ["migration"]}));
    assert_eq!(tiers().await, "fast standard fast deep");
}

#[tokio::test]
async fn lanes_review_tiers_and_triggers_follow_what_a_change_declares_and_touches() {
    let repo = Repo::new().await;
    let touching =
        |path: &str| json!({"tasks": [{"outcome": "o", "verify": "false", "paths": [path]}]});
    let cases = [
        (json!({}), "rapid none low "),
        (json!({"design": "By hand"}), "standard low low "),
        (json!({"impact": "medium"}), "standard medium medium "),
        (
            json!({"riskSignals": ["input-domain"]}),
            "rapid medium medium ",
        ),
        (
            json!({"openQuestions": ["Why?"]}),
            "rapid medium low ambiguous-contract",
        ),
        (touching("db/1.sql"), "standard high high migration"),
        (
            touching("src/auth/**"),
            "standard high high auth-or-sensitive-data",
        ),
        (
            json!({"workType": "async"}),
            "standard high medium concurrency",
        ),
        (
            json!({"impact": "high", "riskSignals": ["financial", "public-contract"]}),
            "standard high critical public-compatibility",
        ),
    ];
    for (at, (patch, expected)) in cases.into_iter().enumerate() {
        let route = repo
            .author(
                "start",
                merged(merged(draft(), patch), json!({"id": format!("c{at}")})),
            )
            .await["route"]
            .take();
        let escalations =
            Vec::from_iter(route["escalations"].as_array().unwrap().iter().map(text)).join(",");
        assert_eq!(
            format!(
                "{} {} {} {escalations}",
                text(&route["lane"]),
                text(&route["review"]),
                text(&route["risk"])
            ),
            format!("foundation-{expected}")
        );
    }
    repo.policy(json!({"workflow": {"reviewPolicy": "legacy"}}));
    assert_eq!(repo.json("metrics c1").await["route"]["review"], "high");
}
