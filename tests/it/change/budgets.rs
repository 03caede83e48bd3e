use serde_json::json;

use super::*;
use crate::support::assert_has;

#[tokio::test]
async fn a_window_warns_narrows_reopens_once_and_then_needs_the_user() {
    let repo = Repo::with_policy(json!({"execution": {"tokenBudgets": {"rapid": 10000}, "requestBudgets": {"rapid": 50}, "maxContinuationWindows": 2}})).await;
    repo.begin(json!({"size": "l"})).await;
    let after = async |usage: &str| {
        repo.json(&format!("change usage greet {usage}")).await;
        repo.advance().await
    };
    assert_eq!(
        repo.json("metrics greet").await["budget"]["spent"],
        json!({"tokens": null, "requests": null})
    );
    assert_has(
        repo.refusal("change usage greet --tokens 0").await,
        "unknown usage is not zero",
    );
    assert_eq!(after("--tokens 14000").await.get("budget"), None);
    repo.policy(json!({"execution": {"budgetWatchdog": true}}));
    assert_eq!(repo.advance().await["budget"]["mode"], "budget-warning");
    assert_eq!(
        after("--requests 85").await["budget"]["mode"],
        "completion-only"
    );
    repo.home.write("more.json", json!({"requirements": [{"description": "It SHALL sing.", "scenarios": [{"when": "w", "then": "t"}]}]}).to_string());
    assert_has(
        repo.refusal("change amend greet ../more.json").await,
        "completion-only",
    );

    assert_eq!(after("--tokens 6000").await["budget"]["window"], 2);
    let question = after("--tokens 20000").await;
    assert_next(&question, "ASK_USER spend");
    assert_eq!(
        repo.choose(&question, "continue").await["budget"]["window"],
        3
    );
    assert_has(
        repo.refusal(&format!("budget continue greet {REF}")).await,
        "less than 85%",
    );
    after("--requests 100").await;
    repo.json(&format!("budget continue greet {REF}")).await;
    assert_next(&after("--requests 100").await, "WAIT spend");
    assert_eq!(
        repo.read(".foundation/audit.jsonl")
            .matches("budget-window-opened")
            .count(),
        3
    );

    repo.implement();
    assert_eq!(repo.land().await["status"], "archived");
}

#[tokio::test]
async fn a_rapid_change_lands_under_the_shipped_profile_on_what_the_hook_measured() {
    let repo = Repo::with_policy(json!({})).await;
    repo.built(json!({})).await;
    assert_next(&repo.land().await, "ASK_USER usage-unknown");

    let reply = |id: &str, year: u32, output: u32| {
        let usage = json!({"input_tokens": 10, "cache_creation_input_tokens": 100, "cache_read_input_tokens": 900_000, "output_tokens": output});
        format!(
            "{}\n",
            json!({"type": "assistant", "timestamp": format!("{year}-01-01T00:00:00Z"), "message": {"id": id, "usage": usage}})
        )
    };
    let lines = [
        reply("before", 2000, 9),
        reply("a", 2999, 1),
        reply("a", 2999, 5),
        reply("b", 2999, 7),
    ]
    .concat();
    let hook = async |transcript: &str, command: &str| {
        let event = json!({"session_id": "s", "transcript_path": repo.home.write("session.jsonl", transcript), "cwd": repo.root.join(".foundation/sandboxes/greet"), "tool_name": "Bash", "tool_input": {"command": command}});
        let output = repo
            .command("change hook")
            .stdin(std::fs::File::open(repo.home.write("event", event.to_string())).unwrap())
            .output()
            .await
            .unwrap();
        assert!(
            output.status.success() && output.stdout.is_empty(),
            "{output:?}"
        );
        repo.json("metrics greet").await["usage"].take()
    };
    assert_eq!(hook(&lines, "ls greet").await, json!({}));
    assert_eq!(
        hook(&lines[..lines.len() - 5], "foundation advance greet").await["host"],
        json!({"tokens": 115, "requests": 1})
    );
    repo.home
        .write("session/subagents/agent-1.jsonl", reply("c", 2999, 0));
    assert_eq!(
        hook(&lines, "ls").await["host"],
        json!({"tokens": 342, "requests": 3})
    );
    assert_eq!(hook(&lines, "ls").await["host"]["tokens"], 342);
    assert_eq!(repo.land().await["status"], "archived");
}

#[tokio::test]
async fn the_user_can_land_with_usage_on_record_as_unknown() {
    let repo = Repo::with_policy(json!({})).await;
    repo.built(json!({})).await;
    assert_eq!(
        repo.choose(&repo.land().await, "land-unmeasured").await["status"],
        "archived"
    );
    assert_has(
        repo.read(".foundation/audit.jsonl"),
        r#""usage":{"tokens":null,"requests":null}"#,
    );
}
