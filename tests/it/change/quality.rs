use serde_json::json;

use super::*;
use crate::support::assert_has;

const CONFIG: &str = "quality/foundation-quality.json";

#[tokio::test]
async fn the_gate_warns_or_stops_high_risk_changes_by_their_changed_lines() {
    let repo = Repo::new().await;
    repo.answers("claude", &[PASS]);
    assert_has(
        repo.built(json!({"impact": "high"})).await["warnings"].to_string(),
        "needs profiles and a provider",
    );
    assert_eq!(
        repo.advance().await["evidence"]["quality-gate"],
        "not-enforced"
    );
    repo.policy(json!({"quality": {"changeGate": "enforce-high-risk"}}));
    assert_next(&repo.advance().await, "WAIT quality-gate");

    repo.write("Cargo.toml", "");
    assert_eq!(
        repo.json("quality init").await["repositories"][0]["providers"]["mutation"]["adapter"],
        "cargo-mutants"
    );
    assert!(!repo.has(CONFIG));
    let config = repo.json("quality init --write").await;
    let tool = |name: &str, adapter: &str| json!({"command": ["cat", repo.home.path(name)], "adapter": adapter});
    let providers = json!({"coverage": tool("lcov", "lcov"), "complexity": tool("functions", "canonical-functions"), "mutation": tool("mutants", "generic-mutation-json")});
    let config = merged(
        config,
        json!({"repositories": [{"include": ["*.sh"], "providers": providers}]}),
    );
    repo.write(CONFIG, &config.to_string());
    let measure = |hits: u32, complexity: u32, status: &str| {
        repo.home.write(
            "lcov",
            format!("SF:greet.sh\nDA:1,{hits}\nDA:9,0\nend_of_record\n"),
        );
        repo.home.write("functions", json!({"functions": [{"path": "greet.sh", "name": "main", "startLine": 1, "endLine": 2, "complexity": complexity}]}).to_string());
        let mutant = |line: u32, status: &str| json!({"status": status, "location": {"start": {"line": line}}});
        repo.home.write(
            "mutants",
            json!({"files": {"greet.sh": {"mutants": [mutant(1, status), mutant(9, "Survived")]}}})
                .to_string(),
        );
    };
    let violations = async || repo.advance().await["violations"].to_string();
    measure(0, 5, "Timeout");
    assert_has(
        violations().await,
        "0 of 1, under 80%; missed greet.sh:1\",\"greet.sh:main has CRAP 30.0, and must stay under 30",
    );
    measure(1, 31, "Timeout");
    assert_has(violations().await, "complexity 31, over 30");
    measure(1, 4, "Timeout");
    assert_eq!(
        repo.json("quality baseline --write").await,
        json!({"root": {"greet.sh:main": 4.0}})
    );
    measure(1, 5, "Timeout");
    assert_has(violations().await, "CRAP 5.0, up from 4.0");

    let exception = |days: u64| json!({"exceptions": [{"id": "e", "repository": "root", "target": "greet.sh:main", "metric": "crap", "reason": "r", "risk": "low", "owner": "o", "approvedBy": "a", "trackingIssue": "t", "compensatingEvidence": "c", "expires": chrono::Utc::now().date_naive() + chrono::Days::new(days)}]});
    repo.write(CONFIG, &merged(config.clone(), exception(92)).to_string());
    assert_has(repo.refusal("quality doctor").await, "more than 90 days");
    repo.write(CONFIG, &merged(config, exception(30)).to_string());
    assert_has(violations().await, "mutation kills: 0 of 1, under 70%");
    measure(1, 5, "Killed");
    assert_next(&repo.advance().await, "DONE reached");
    repo.edit("other.sh", "echo\n");
    assert_has(violations().await, "other.sh is unmapped");
}
