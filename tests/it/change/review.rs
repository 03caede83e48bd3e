use serde_json::json;

use super::*;
use crate::support::{assert_has, assert_lacks};

const FAIL: &str = r#"{"verdict":"fail","findings":[{"severity":"major","path":"greet.sh","line":1,"message":"Too curt"}]}"#;
const MENDED: &str = r#"{"verdict":"pass","resolvedIds":["F1.1"]}"#;

impl Repo {
    pub fn answers(&self, reviewer: &str, answers: &[&str]) {
        self.home
            .write(&format!("{reviewer}.answers"), answers.join("\n"));
    }

    /// The effort and model of each call.
    fn claude_calls(&self) -> Vec<String> {
        self.lines("claude.calls")
            .iter()
            .map(|it| {
                it.split_once("--effort ")
                    .unwrap()
                    .1
                    .replace("  --model", "")
            })
            .collect()
    }

    fn packets(&self) -> Vec<Value> {
        self.lines("claude.packets")
            .iter()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    }
}

#[tokio::test]
async fn a_full_review_is_followed_by_one_of_what_changed_and_a_failure_promotes_the_tier() {
    let repo = Repo::new().await;
    repo.answers("claude", &[FAIL, MENDED]);
    let repair = repo.built(json!({"design": "By hand"})).await;
    assert_next(&repair, "REPAIR review-findings");
    assert_eq!(repair["findings"][0]["id"], "F1.1");
    assert_next(&repo.advance().await, "REPAIR review-findings");
    repo.edit("greet.sh", "echo hello, friend\n");
    assert_next(&repo.advance().await, "DONE reached");

    assert_eq!(repo.claude_calls(), ["medium haiku", "high sonnet"]);
    let [full, delta] = &repo.packets()[..] else {
        panic!("not two")
    };
    assert_has(text(&full["diff"]), "tests/greet.sh");
    assert_lacks(text(&delta["diff"]), "tests/greet.sh");
    let review = repo.receipt("review")["review"].take();
    assert_eq!(
        (&review["scope"], &review["findings"]["verifiedIds"]),
        (
            &json!({"mode": "delta", "paths": ["greet.sh"]}),
            &json!(["F1.1"])
        )
    );
    assert_eq!(
        review["policy"]["waivers"],
        json!([
            "independence-waived-self-review",
            "diversity-waived-single-model"
        ])
    );
    assert_eq!(
        repo.json("metrics greet").await["usage"],
        json!({"reviewers": {"tokens": 2000, "requests": 4}})
    );
    assert_eq!(repo.lines("codex.calls").len(), 0);
}

#[tokio::test]
async fn spent_rounds_go_to_the_user_and_cannot_be_reset() {
    let repo = Repo::with_policy(json!({"workflow": {"reviewCircuit": "legacy"}, "execution": {"packetBytes": {"review": 2048}}})).await;
    repo.answers("claude", &[FAIL, FAIL, r#"{"verdict":"inconclusive"}"#]);
    repo.built(json!({"workType": "api"})).await;
    repo.edit("greet.sh", &"echo hello\n".repeat(500));
    assert_next(&repo.advance().await, "ASK_USER review-exhausted");
    assert!(
        repo.packets()[1]["mode"] == "full"
            && repo.packets()[1]["fullPacket"].is_object()
            && repo.lines("claude.packets")[1].len() <= 2048
    );
    repo.sh("rm .foundation/receipts/greet/review*.json");
    let question = repo.advance().await;
    assert_has(text(&question["message"]), "was altered");
    let again = repo.choose(&question, "one-more-ai-attempt").await;
    assert_eq!(repo.claude_calls(), ["high opus"; 3]);
    repo.refusal(&text(&question["options"][1]["command"]))
        .await;
    assert_next(&repo.choose(&again, "human-verdict").await, "DONE reached");
    assert_eq!(
        repo.receipt("review")["review"]["reviewer"]["identity"],
        "human"
    );
    assert_eq!(repo.lines("codex.calls").len(), 0);
}

#[tokio::test]
async fn only_infrastructure_errors_reach_the_fallbacks_and_the_last_is_the_agent_itself() {
    let repo = Repo::with_policy(json!({"review": {"infraFailureThreshold": 3}})).await;
    repo.answers("codex", &["down", FAIL]);
    assert_next(
        &repo.built(json!({"impact": "medium"})).await,
        "REPAIR review-findings",
    );
    assert_eq!(
        repo.claude_calls(),
        ["high sonnet", "high opus", "high opus"]
    );
    assert_has(&repo.lines("codex.calls")[1], "--model gpt-5.6-sol");

    repo.edit("greet.sh", "echo hello, friend\n");
    let asked = repo.advance().await;
    assert_next(&asked, "RUN_EXTERNAL self-review");
    assert_has(asked["reviewerErrors"].to_string(), "Not logged in");
    assert_eq!(repo.advance().await["requestId"], asked["requestId"]);
    assert_eq!(repo.claude_calls().len(), 6);
    repo.write("REVIEW.json", MENDED);
    assert_next(&repo.json(&text(&asked["resume"])).await, "DONE reached");
    assert_eq!(
        repo.receipt("review")["review"]["policy"]["independent"],
        false
    );
}

#[tokio::test]
async fn independence_and_diversity_fail_closed() {
    let repo = Repo::with_policy(json!({"review": {"independence": "required", "diversity": "required", "fallbackReviewers": ["codex-sol"]}})).await;
    repo.answers("claude", &[PASS]);
    assert_has(
        text(&repo.built(json!({"impact": "medium"})).await["message"]),
        "the implementer's model is unknown",
    );
    assert_next(
        &repo
            .json("advance greet --implementer anthropic/claude-opus")
            .await,
        "WAIT review-policy",
    );
    assert_eq!(
        (
            &repo.receipt("review")["status"],
            repo.claude_calls().len(),
            repo.lines("codex.calls").len()
        ),
        (&json!("fail"), 0, 0)
    );

    repo.policy(
        json!({"review": {"defaultReviewer": "codex-sol", "fallbackReviewers": ["claude-opus"]}}),
    );
    let question = repo.advance().await;
    assert_next(&question, "ASK_USER user-environment");
    repo.answers("codex", &[PASS; 9]);
    assert_next(&repo.advance().await, "DONE reached");
    let separation = json!({"independent": true, "diverse": true, "independenceWaived": false, "diversityWaived": false, "waivers": []});
    assert_eq!(
        (
            &repo.receipt("review")["review"]["policy"],
            repo.claude_calls().len()
        ),
        (&separation, 0)
    );

    repo.edit("greet.sh", "echo hello, friend\n");
    assert_has(
        text(&repo.json("advance greet --owner codex-sol").await["message"]),
        "review.independence is required",
    );
}

#[tokio::test]
async fn an_undeclared_edit_to_sensitive_code_upgrades_a_rapid_change() {
    let repo = Repo::new().await;
    repo.answers("claude", &[PASS]);
    repo.built(json!({})).await;
    assert_eq!(repo.claude_calls().len(), 0);
    repo.edit("auth/login.sh", "exit 0\n");
    assert_eq!(
        repo.advance().await["surfaceAdditions"],
        json!(["auth/login.sh"])
    );
    assert_eq!(repo.claude_calls(), ["high opus"]);
    (0..100).for_each(|at| repo.edit(&format!("junk/{at}"), ""));
    assert_next(&repo.advance().await, "REPAIR surface-too-large");
    repo.edit(".gitignore", "junk/\n");
    assert_next(&repo.advance().await, "RUN_EXTERNAL self-review");
}
