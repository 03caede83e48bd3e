use serde_json::json;

use super::*;
use crate::support::{Mcp, READ_ONLY_KEY, assert_has};

#[tokio::test]
async fn the_tool_is_listed_only_in_a_project_and_stays_inside_it() {
    let repo = Repo::new().await;
    let outside = repo.home.stdio(&["stdio"], &[]);
    outside.initialize().await;
    assert!(!outside.tool_names().await.contains(&"change".to_owned()));

    repo.sh("cp foundation.json ~/project/");
    assert!(outside.tool_names().await.contains(&"change".to_owned()));
    assert_eq!(
        outside.call("change", json!({"action": "list"})).await,
        json!({"changes": []})
    );
    assert_has(
        outside
            .refusal("change", json!({"action": "list", "workspace": repo.root}))
            .await,
        "outside this server's project",
    );
    outside.close("").await;
}

#[tokio::test]
async fn over_http_a_change_lands_only_for_the_admin_key_and_inside_the_roots() {
    let repo = Repo::new().await;
    repo.sh("cp foundation.json ~/project/; ln -s ~/project link");
    let list = json!({"action": "list"});
    let rootless = repo.home.serve(&[]).await;
    assert!(!rootless.tool_names().await.contains(&"change".to_owned()));
    assert_has(
        rootless.refusal("change", list.clone()).await,
        "FOUNDRY_MCP_WORKSPACE_ROOTS",
    );

    let roots = [("FOUNDRY_MCP_WORKSPACE_ROOTS", repo.root.to_str().unwrap())];
    let (server, open) = (
        repo.home.serve(&roots).await,
        repo.home.serve_as(&["serve", "--no-auth"], &roots).await,
    );
    for denied in [&server.with_key(READ_ONLY_KEY), &*open] {
        assert!(!denied.tool_names().await.contains(&"change".to_owned()));
        assert_has(denied.refusal("change", list.clone()).await, "HTTP 403");
    }
    for workspace in ["link", "../project"] {
        assert_has(
            server
                .refusal("change", json!({"action": "list", "workspace": workspace}))
                .await,
            "is outside FOUNDRY_MCP_WORKSPACE_ROOTS",
        );
    }
    assert_has(
        repo.home.fails(&["changes"], &roots).await,
        "is outside FOUNDRY_MCP_WORKSPACE_ROOTS",
    );
    repo.sh("ln -s ~/project openspec/specs");
    assert_has(
        server
            .refusal("change", json!({"action": "start", "document": draft()}))
            .await,
        "leads outside",
    );
    repo.sh("rm openspec/specs link; ln -s ~/project .foundation/receipts");
    assert_has(server.refusal("change", list).await, "is a symbolic link");
    repo.sh("rm .foundation/receipts");

    assert_next(
        &server
            .call(
                "change",
                json!({"action": "start", "document": draft().to_string()}),
            )
            .await,
        "ASK_USER approval",
    );
    assert_has(
        server
            .refusal(
                "change",
                json!({"action": "advance", "change": "greet", "approve_spec": true}),
            )
            .await,
        "needs decision_ref",
    );
    assert_next(&server.call("change", json!({"action": "advance", "change": "greet", "approve_spec": true, "decision_ref": "chat"})).await, "EDIT task");
    repo.implement();
    assert_eq!(
        server
            .call(
                "change",
                json!({"action": "advance", "change": "greet", "through": "archived"})
            )
            .await["status"],
        "archived"
    );
    assert_has(
        server.recall("Why greet warmly?").await,
        "Visitors find the greeting cold",
    );
}
