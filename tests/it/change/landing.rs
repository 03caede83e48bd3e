use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use super::*;
use crate::support::{assert_has, assert_lacks};

impl Repo {
    /// HEAD, the index, and every file outside `.git` and `.foundation` with its mode.
    fn picture(&self) -> String {
        let files = "find . \\( -name .git -o -name .foundation \\) -prune -o ! -type d";
        self.sh(&format!("git rev-parse HEAD; git ls-files -s; {files} -printf '%p %m %l\\n' | sort; {files} -type f -exec cksum {{}} + | sort"))
    }

    fn add_remote(&self, folder: &str) {
        self.sh(&format!("git init -q --bare ~/remote-{folder}; cd {folder}; git remote add origin ~/remote-{folder}; git push -q -u origin main"));
    }
}

#[tokio::test]
async fn land_merges_with_the_users_edits_moves_neither_head_nor_index_and_can_be_undone() {
    let repo = Repo::new().await;
    repo.sh("mkdir old; echo x > old/gone; echo '*.log' > .gitignore; git add -A; git commit -qm more; echo draft > staged; git add staged; chmod 600 greet.sh");
    repo.begin(json!({})).await;
    repo.implement();
    repo.sh("cd .foundation/sandboxes/greet; test -e staged; sed -i s/1/one/ 'read me.txt'; rm -r old; ln -s greet.sh old; chmod +x tests/greet.sh; touch a.log .env; git add -A; git commit -qm wip");
    let proven = repo.advance().await;
    assert_eq!(
        (&proven["deleted"], &proven["protected"]),
        (&json!(["old/gone"]), &json!([".env"]))
    );
    repo.replace("read me.txt", "9", "nine");
    let (before, index) = (
        repo.picture(),
        repo.sh("git rev-parse HEAD; git ls-files -s"),
    );

    let archive = text(&repo.land().await["archive"]);
    assert_eq!(repo.sh("git rev-parse HEAD; git ls-files -s"), index);
    assert_eq!(repo.read("read me.txt"), "one\n2\n3\n4\n5\n6\n7\n8\nnine\n");
    assert_eq!(repo.sh("tests/greet.sh; readlink old; stat -c %a greet.sh; git worktree list | wc -l; ls .foundation/sandboxes"), "greet.sh\n600\n1");
    assert!(
        !repo.has("a.log")
            && !repo.has("openspec/changes/greet")
            && repo.has(&format!("{archive}/tasks.md"))
    );
    assert_has(
        repo.read("openspec/specs/greeting/spec.md"),
        "## Purpose\nVisitors find the greeting cold.\n\n## Requirements\n\n### Requirement: Warm",
    );

    let undo = "advance greet --undo-land --decision-ref chat";
    repo.replace("greet.sh", "hello", "hullo");
    assert_has(repo.refusal(undo).await, "greet.sh was edited");
    repo.replace("greet.sh", "hullo", "hello");
    repo.sh("git add greet.sh");
    assert_has(repo.refusal(undo).await, "greet.sh is staged");
    repo.sh("git reset -q greet.sh");
    assert_next(&repo.json(undo).await, "DONE recorded");
    assert_eq!(repo.picture(), before);

    assert_eq!(repo.land().await["status"], "archived");
    assert_eq!(repo.read("read me.txt"), "one\n2\n3\n4\n5\n6\n7\n8\nnine\n");
    repo.sh("git commit -qm mine");
    assert_has(repo.refusal(undo).await, "HEAD has moved");
}

#[tokio::test]
async fn a_kill_at_any_step_of_land_leaves_a_state_that_resumes_or_rolls_back_whole() {
    let repo = Repo::new().await;
    repo.begin(json!({})).await;
    repo.implement();
    repo.sh("rm '.foundation/sandboxes/greet/read me.txt'");
    repo.advance().await;
    repo.sh("cp -a . ~/proven");
    let before = repo.picture();
    repo.land().await;
    let after = repo.picture();
    for point in 0.. {
        repo.sh("find . -mindepth 1 -delete; cp -a ~/proven/. .");
        let killed = repo
            .command("advance greet --through archived")
            .env("FOUNDATION_TEST_CRASH_POINT", point.to_string())
            .output()
            .await
            .unwrap();
        if killed.status.signal() != Some(9) {
            assert!(killed.status.success() && point > 15, "{point}: {killed:?}");
            break;
        }
        if point % 2 == 0 && repo.picture() != before {
            repo.command("advance greet --undo-land --decision-ref chat")
                .env("FOUNDATION_TEST_CRASH_POINT", (point / 2).to_string())
                .output()
                .await
                .unwrap();
            repo.command("advance greet --undo-land --decision-ref chat")
                .output()
                .await
                .unwrap();
            assert_eq!(repo.picture(), before, "undone after {point}");
        }
        assert_eq!(repo.land().await["status"], "archived", "after {point}");
        assert_eq!(
            (repo.picture(), repo.sh("git worktree list | wc -l")),
            (after.clone(), "1".to_owned()),
            "resumed after {point}"
        );
    }
}

#[tokio::test]
async fn an_edit_made_while_land_was_down_is_kept_and_the_rest_rolls_back() {
    let repo = Repo::new().await;
    repo.built(json!({})).await;
    repo.command("advance greet --through archived")
        .env("FOUNDATION_TEST_CRASH_POINT", "9")
        .output()
        .await
        .unwrap();
    assert!(!repo.has("openspec/changes/greet/tasks.md"));
    repo.write("greet.sh", "echo mine\n");
    assert_next(&repo.land().await, "WAIT land-rolled-back");
    assert_eq!(
        repo.sh("cat greet.sh; git status --short; ls openspec/changes"),
        "echo mine\n M greet.sh\n?? openspec/changes/\ngreet"
    );

    let question = repo.land().await;
    assert_next(&question, "ASK_USER target-edit-conflict");
    assert_next(
        &repo.choose(&question, "replay").await,
        "REPAIR merge-conflict",
    );
    assert_next(&repo.land().await, "REPAIR merge-conflict");
    repo.edit("greet.sh", "echo hello mine\n");
    assert_eq!(repo.land().await["status"], "archived");
    assert_eq!(repo.read("greet.sh"), "echo hello mine\n");
}

#[tokio::test]
async fn a_moved_base_or_another_landing_is_replayed_and_proven_again() {
    let repo = Repo::new().await;
    repo.built(json!({})).await;
    let task = json!({"outcome": "o", "verify": "grep -q hi greet.sh && test -e notes", "paths": ["notes"]});
    repo.begin(json!({"id": "other", "workType": "docs", "requirements": [], "tasks": [task]}))
        .await;
    repo.write(".foundation/sandboxes/other/notes", "");
    assert_next(&repo.json("advance other").await, "DONE reached");

    let first = repo.receipt("proof");
    repo.sh("git add -A; git commit -qm 'the proposals'");
    assert!(repo.advance().await["status"] == "proven" && repo.receipt("proof") == first);
    repo.sh("echo 10 >> 'read me.txt'; git commit -qam ten");
    assert_has(repo.land().await["warnings"].to_string(), "replayed");
    assert!(repo.has("tests/greet.sh") && repo.receipt("proof") != first);
    assert_next(
        &repo.json("advance other --through archived").await,
        "REPAIR evidence-failed",
    );
}

#[tokio::test]
async fn a_folder_without_git_and_a_deleted_workspace_lose_nothing() {
    let repo = Repo::new().await;
    repo.sh("rm -rf .git");
    repo.built(json!({})).await;
    repo.sh("rm -rf .foundation/sandboxes");
    assert_eq!(repo.land().await["status"], "archived");
    assert!(repo.read("greet.sh") == "echo hello\n" && !repo.has(".git"));
    assert_next(
        &repo.json("deliver advance greet").await,
        "WAIT delivery-blocked",
    );
}

#[tokio::test]
async fn deliver_checks_names_first_then_pushes_the_change_alone_and_opens_one_pull_request() {
    let repo = Repo::new().await;
    repo.add_remote(".");
    repo.write("private notes", "mine");
    repo.begin(json!({"workType": "bug-fix", "intent": "It is cold, says AB-12."}))
        .await;
    assert_has(repo.refusal("deliver advance greet").await, "is not proven");
    repo.implement();
    repo.advance().await;
    let good = json!({"commitSubject": "{commitType}({ticket}): {title}", "branchPattern": "{prType}/{ticket}-{title}", "ticketPattern": "[A-Z]+-\\d+"});
    for bad in [
        json!({"commitSubject": "{nope}"}),
        json!({"commitSubject": "a\nb"}),
        json!({"ticketPattern": "("}),
        json!({"ticketPattern": "ZZ-\\d"}),
        json!({"branchPattern": "a..b"}),
        json!({"branchPattern": "main"}),
    ] {
        repo.policy(json!({"deliver": merged(good.clone(), bad)}));
        assert_next(
            &repo.json("deliver advance greet").await,
            "WAIT delivery-policy",
        );
    }
    assert_eq!(repo.read("greet.sh"), "echo hi\n");

    repo.policy(json!({"deliver": good}));
    repo.sh(
        "printf '#!/bin/sh\\ntest -e ~/online' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push",
    );
    assert_next(
        &repo.json("deliver advance greet").await,
        "WAIT delivery-blocked",
    );
    repo.home.write("online", "");
    let delivered = repo.json("deliver advance greet").await;
    assert_eq!(
        delivered["pullRequests"],
        json!({"root": "https://example.com/my project/pull/1"})
    );
    assert_eq!(
        repo.json("deliver advance greet").await["pullRequests"],
        delivered["pullRequests"]
    );
    let pushed =
        repo.sh("git -C ~/remote-. log --format=%s --name-only main..bug-fix/AB-12-greet-warmly");
    assert!(
        pushed.starts_with("fix(AB-12): Greet warmly\n\ngreet.sh\n")
            && pushed.contains("openspec/specs/greeting/spec.md"),
        "{pushed}"
    );
    assert!(
        !pushed.contains("private") && !pushed.contains("foundation.json"),
        "{pushed}"
    );
    assert_has(
        repo.lines("pull-my project").join("\n"),
        "- verify-T001: pass",
    );
    assert_eq!(
        repo.sh("git log --oneline | wc -l; git worktree list | wc -l; git branch --show-current"),
        "1\n1\nmain"
    );
    assert_has(
        repo.refusal("advance greet --undo-land --decision-ref chat")
            .await,
        "delivered",
    );
}

#[tokio::test]
async fn several_repositories_are_built_side_by_side_and_land_in_dependency_order() {
    let repo = Repo::new().await;
    repo.answers("claude", &[PASS]);
    repo.add_repositories(&["api", "web"], None);
    [".", "api", "web"]
        .into_iter()
        .for_each(|it| repo.add_remote(it));
    let task = |id: &str| json!({"outcome": id, "repo": id, "verify": "grep -q 2 version && grep -q greet@api \"$FOUNDATION_REPOSITORIES_FILE\"", "paths": ["version"]});
    let same = json!({"adapter": "contract-digest", "capability": "cross-repo-contract", "repository": "web", "repositories": ["api"], "inputs": ["version"]});
    let handoffs = json!([{"id": "dns", "operation": "Add the record", "timing": "before-land"}, {"id": "ship", "operation": "Deploy", "owner": "release"}]);
    let first = repo.begin(json!({"repositories": [{"id": "web", "dependsOn": ["api"]}, {"id": "api"}], "tasks": [task("web"), task("api")], "execution": {"providers": {"same": same}}, "handoffs": handoffs})).await;
    assert_has(
        first["instructions"].to_string(),
        "cross-repository-conflict",
    );
    assert_eq!(
        repo.json("advance greet --owner second").await["tasks"][0]["repository"],
        "api"
    );
    repo.write(".foundation/sandboxes/greet@web/version", "2\n");
    repo.write(".foundation/sandboxes/greet@api/version", "22\n");
    assert_next(&repo.advance().await, "WAIT LEASE_HELD");
    assert_eq!(
        repo.json("advance greet --owner second").await["failures"][0]["name"],
        "same"
    );
    repo.write(".foundation/sandboxes/greet@api/version", "2\n");
    assert_eq!(repo.land().await["owner"], "devops-team");
    repo.json("change resolve greet --handoff dns --decision-ref chat")
        .await;

    repo.command("advance greet --through archived")
        .env("FOUNDATION_TEST_CRASH_POINT", "4")
        .output()
        .await
        .unwrap();
    assert_eq!(repo.sh("cat api/version web/version"), "2\n1");
    let landed = repo.land().await;
    assert_eq!(
        (&landed["repositories"], &landed["handoffs"]),
        (
            &json!(["api", "web"]),
            &json!([{"id": "ship", "owner": "release", "operation": "Deploy"}])
        )
    );
    assert_eq!(
        crate::support::keys(&repo.json("deliver advance greet").await["pullRequests"]),
        "api root web"
    );
    assert_lacks(
        repo.sh("git -C api worktree list; git -C web worktree list"),
        "greet",
    );
}

#[tokio::test]
async fn git_commands_in_the_workspace_a_gc_and_a_move_lose_nothing() {
    let mut repo = Repo::new().await;
    repo.sh("mkdir d; echo f > d/f; echo '*.local' > .gitignore; git add -A; git commit -qm d; echo mine > notes; echo wip >> 'read me.txt'");
    repo.begin(json!({})).await;
    repo.sh("cd .foundation/sandboxes/greet; git switch -qc feature main; mv d e; ln -s e d; git init -q nested; echo precious > nested/a; touch x.local; git add -f x.local");
    repo.implement();
    assert_eq!(repo.advance().await["paths"], json!(["nested/"]));
    repo.sh("cd .foundation/sandboxes/greet; mv nested ~/; git add -f x.local");
    assert_eq!(repo.advance().await["paths"], json!(["x.local"]));
    repo.sh("cd .foundation/sandboxes/greet; git rm -qf x.local");
    assert_next(&repo.advance().await, "DONE reached");
    repo.sh("git gc -q --prune=now; mv ~/nested .foundation/sandboxes/greet/; mv \"$PWD\" ~/moved");
    repo.root = repo.home.path("moved");
    assert_eq!(repo.land().await["status"], "archived");
    assert_eq!(repo.sh("cat notes d/f greet.sh; tail -1 'read me.txt'; cat .foundation/recovery/after-land/greet/root/nested/a; git worktree list | wc -l"), "mine\nf\necho hello\nwip\nprecious\n1");
}

#[tokio::test]
async fn a_binary_conflict_or_a_lost_index_never_overwrites_the_checkout() {
    let repo = Repo::new().await;
    repo.begin(json!({})).await;
    repo.implement();
    repo.edit("logo", "\0ours");
    repo.advance().await;
    repo.write("logo", "\0theirs");
    assert_next(
        &repo.choose(&repo.land().await, "replay").await,
        "ASK_USER merge-conflict",
    );
    assert_next(&repo.land().await, "ASK_USER merge-conflict");

    repo.sh("rm -r .foundation/changes/greet/root.index .foundation/sandboxes/greet");
    assert_next(&repo.land().await, "REPAIR evidence-failed");
    assert_eq!(
        repo.sh("cat logo | tr -d '\\0'; cat .foundation/sandboxes/greet/greet.sh"),
        "theirsecho hi"
    );
}
