use serde_json::json;

use super::*;
use crate::support::{assert_has, assert_lacks, column};

#[tokio::test]
async fn a_faulty_draft_gets_all_its_faults_at_once_and_writes_nothing() {
    let repo = Repo::with_policy(json!({"workflow": {"grounding": "required"}})).await;
    let bad = json!({"impact": "huge", "requirements": [{"description": "It greets", "scenarios": [{"when": "w"}]}], "tasks": [
        {"outcome": "a", "verify": "echo ok", "paths": ["../x"], "key": "a", "depends": ["b"]}, {"outcome": "b", "verify": "false", "paths": ["b"], "key": "b", "depends": ["a"]}]});
    let answer = repo.author("start", merged(draft(), bad)).await;
    assert_next(&answer, "EDIT spec-faults");
    assert_eq!(
        column(&answer["faults"], "path").join(" "),
        "$.impact $.requirements[0].scenarios[0].then $.requirements[0].description $.decisions T001 T001 T001"
    );
    assert!(!repo.has("openspec/changes/greet"));
    assert_eq!(repo.json("changes").await["changes"], json!([]));
    assert_next(
        &repo
            .author("start", merged(draft(), json!({"id": "../up"})))
            .await,
        "EDIT spec-faults",
    );
}

#[tokio::test]
async fn approval_follows_content_and_roles() {
    let repo =
        Repo::with_policy(json!({"approval": {"roles": ["tech-lead", "qa", "security"]}})).await;
    let approve = async |role: &str| {
        repo.json(&format!(
            "change resolve greet --approve-spec {role} --decision-ref chat"
        ))
        .await
    };
    assert_eq!(
        repo.author("start", draft()).await["missingRoles"],
        json!(["tech-lead", "qa"])
    );
    assert_has(
        repo.refusal("advance greet --approve-spec --role devops --decision-ref chat")
            .await,
        "does not list that role",
    );
    assert_eq!(
        approve("--role qa").await["missingRoles"],
        json!(["tech-lead"])
    );
    assert_next(&repo.advance().await, "ASK_USER approval");
    assert!(!repo.has(".foundation/sandboxes"));
    assert_next(&approve("").await, "DONE recorded");

    let mut wider = merged(draft(), json!({"riskSignals": ["access-control"]}));
    wider["requirements"].as_array_mut().unwrap().push(json!({"name": "Quiet", "description": "It MUST not beep.", "scenarios": [{"when": "w", "then": "t"}]}));
    assert_eq!(
        repo.author("revise greet", wider).await["missingRoles"],
        json!(["security"])
    );
    assert_eq!(
        repo.author("revise greet", draft()).await["missingRoles"],
        json!(["tech-lead", "qa", "security"])
    );
    approve("").await;

    repo.replace(
        "openspec/changes/greet/tasks.md",
        "[paths:greet.sh",
        "[paths:more,greet.sh",
    );
    assert_next(&repo.advance().await, "EDIT task");
    repo.replace(
        "openspec/changes/greet/specs/greeting/spec.md",
        "SHALL say hello",
        "SHALL say anything",
    );
    assert_next(&repo.advance().await, "ASK_USER approval");
    assert_next(
        &repo
            .author("amend greet", json!({"title": "Another"}))
            .await,
        "ASK_USER approval",
    );
    assert_has(
        repo.refusal(&format!(
            "change revise greet {}",
            repo.home.path("draft.json").display()
        ))
        .await,
        "Build has begun",
    );
}

#[tokio::test]
async fn an_amendment_keeps_finished_work_and_never_reuses_an_id() {
    let repo = Repo::new().await;
    assert_next(&repo.built(json!({})).await, "DONE reached");
    let task = |outcome: &str| json!({"tasks": [{"outcome": outcome, "verify": "test -e notes", "paths": ["notes"], "kind": "docs"}]});
    assert_next(
        &repo.author("amend greet", task("Second")).await,
        "DONE recorded",
    );
    repo.author(
        "amend greet",
        merged(task("Third"), json!({"removeTasks": ["T002"]})),
    )
    .await;
    assert_eq!(repo.advance().await["tasks"][0]["id"], "T003");
    assert_has(
        repo.read("openspec/changes/greet/tasks.md"),
        "- [x] **T001**",
    );
}

#[tokio::test]
async fn a_folder_that_openspec_wrote_is_built_and_merged_however_it_was_saved() {
    let repo = Repo::new().await;
    let block = |name: &str, text: &str| {
        format!(
            "### Requirement: {name}\nIt SHALL {text}.\n\n#### Scenario: S\n- **WHEN** a\n- **THEN** b\n"
        )
    };
    let living = |blocks: [String; 2]| {
        format!(
            "# greeting Specification\n\n## Purpose\nTo greet.\n\n## Requirements\n\n{}",
            blocks.join("\n")
        )
    };
    repo.write(
        "openspec/specs/greeting/spec.md",
        &living([block("Old", "greet"), block("Gone", "beep")]),
    );
    let delta = format!(
        "## RENAMED Requirements\n- FROM: `### Requirement: Old`\n- TO: `### Requirement: New`\n## MODIFIED Requirements\n{}## REMOVED Requirements\n### Requirement: Gone\n## ADDED Requirements\n{}",
        block("New", "say hello"),
        block("Added", "end")
    );
    let as_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for id in ["greet", "rival"] {
        for (name, text) in [
            (
                ".openspec.yaml",
                "schema: spec-driven\ncreated: 2027-01-02\n",
            ),
            ("proposal.md", "# Proposal\n\n## Why\n\nIt is cold.\n"),
            ("tasks.md", "## 1. Work\n\n- [ ] 1.1 Say hello\n"),
            (
                "execution.yaml",
                "providers:\n  unit:\n    command: [sh, tests/greet.sh]\n",
            ),
            ("specs/greeting/spec.md", &delta),
        ] {
            repo.write(&format!("openspec/changes/{id}/{name}"), &as_windows(text));
        }
    }
    assert_has(
        repo.advance().await["warnings"].to_string(),
        "rival also touches \\\"New\\\"",
    );
    assert_eq!(
        repo.json("advance greet --approve-spec --decision-ref chat")
            .await["tasks"][0]["verify"],
        "sh tests/greet.sh"
    );
    repo.implement();
    assert_next(&repo.advance().await, "DONE reached");
    assert_has(
        repo.read("openspec/changes/greet/tasks.md"),
        "- [x] 1.1 Say hello\r\n",
    );
    repo.write(
        "openspec/changes/greet/tasks.md",
        &as_windows("## 1. Work\n\n- [X] 1.1 Say hello\n"),
    );
    assert_eq!(repo.land().await["status"], "archived");
    assert_eq!(
        repo.read("openspec/specs/greeting/spec.md"),
        living([block("New", "say hello"), block("Added", "end")])
    );

    repo.replace(
        "openspec/changes/rival/specs/greeting/spec.md",
        "SHALL end",
        "SHALL differ",
    );
    assert_has(
        repo.json("advance rival").await["faults"].to_string(),
        "with other text",
    );
}

#[tokio::test]
async fn an_investigation_is_read_only_and_comes_before_its_change() {
    let repo = Repo::new().await;
    assert_next(
        &repo
            .json("change investigate greet 'Why is it cold?'")
            .await,
        "EDIT investigation",
    );
    assert_next(&repo.author("start", draft()).await, "EDIT investigation");
    repo.write(
        "openspec/investigations/greet.report.md",
        "## Findings\nIt says hi.\n## Outcome\nneeds-user-decision: hello or hey?\n",
    );
    repo.write("greet.sh", "echo poked\n");
    assert_eq!(repo.advance().await["paths"], json!(["greet.sh"]));
    repo.sh("git checkout greet.sh");
    let question = repo.advance().await;
    assert_has(
        repo.refusal(&format!(
            "advance greet --decision proceed --decision-fingerprint old {REF}"
        ))
        .await,
        "stale",
    );
    assert_next(
        &repo.choose(&question, "proceed").await,
        "EDIT draft-needed",
    );
    assert_next(&repo.author("start", draft()).await, "ASK_USER approval");
}

#[tokio::test]
async fn abandoning_removes_the_worktree_and_keeps_the_work() {
    let repo = Repo::new().await;
    repo.begin(json!({})).await;
    repo.implement();
    assert_eq!(
        repo.json(&format!("change abandon greet {REF}")).await["status"],
        "abandoned"
    );
    assert_lacks(repo.sh("git worktree list; git status --short"), "greet");
    assert!(repo.has(".foundation/recovery/abandoned/greet/change/tasks.md"));
    assert_next(&repo.begin(json!({})).await, "EDIT task");
    repo.sh("git apply .foundation/recovery/abandoned/greet/root.patch && sh tests/greet.sh");
}

#[tokio::test]
async fn an_amendment_that_weakens_the_proof_needs_approval_again() {
    let repo = Repo::new().await;
    let mut requirement = draft()["requirements"][0].take();
    let restated = json!({"requirements": [requirement.clone()], "tasks": [{"id": "T001", "outcome": "In other words"}]});
    requirement["evidence"] = json!(["test", "acceptance"]);
    let provider = |capability: &str| json!({"execution": {"providers": {"own": {"capability": capability, "command": ["ls", "."]}}}});
    let weaker = [
        json!({"tasks": [{"id": "T001", "kind": "refactor"}]}),
        json!({"tasks": [{"id": "T001", "verify": "test -d ."}]}),
        json!({"removeTasks": ["T002"]}),
        json!({"requirements": [merged(requirement.clone(), json!({"evidence": ["test"]}))]}),
        json!({"size": "l"}),
        provider("test"),
        provider("mutation"),
    ];
    let tasks =
        json!([draft()["tasks"][0], {"outcome": "Second", "verify": "false", "paths": ["b"]}]);
    for (at, amendment) in weaker.into_iter().enumerate() {
        repo.begin(json!({"id": format!("c{at}"), "requirements": [requirement], "tasks": tasks}))
            .await;
        assert_next(
            &repo.author(&format!("amend c{at}"), restated.clone()).await,
            "DONE recorded",
        );
        assert_next(
            &repo.author(&format!("amend c{at}"), amendment).await,
            "ASK_USER approval",
        );
    }
}

#[tokio::test]
async fn a_role_that_the_real_diff_selects_must_approve_too() {
    let repo = Repo::with_policy(json!({"approval": {"roles": ["qa", "security"]}})).await;
    repo.built(json!({})).await;
    repo.edit("auth/login.sh", "exit 0\n");
    assert_eq!(repo.advance().await["missingRoles"], json!(["security"]));
    assert_eq!(repo.json("metrics greet").await["route"]["review"], "high");
}
