//! The stdio transport's start and end.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn it_answers_while_the_database_is_still_starting() {
    let home = Home::new();
    let lock = std::fs::File::create(home.write("data/start.lock", "")).unwrap();
    lock.lock().unwrap();
    let client = home.stdio(&["serve"], &[("MCP_TRANSPORT", "stdio")]);
    assert_has(
        text(&client.initialize().await["instructions"]),
        "memory_recall",
    );
    assert!(
        client
            .tool_names()
            .await
            .contains(&"memory_recall".to_owned())
    );
    assert_eq!(home.postmaster(), None);
    drop(lock);
    assert_eq!(
        client.remember("The kiln is cold").await["action"],
        "create"
    );
}

#[tokio::test]
async fn a_call_in_hand_is_answered_after_input_ends() {
    let home = Home::new();
    let client = home.stdio(&["stdio"], &[]);
    client.initialize().await;
    let call = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "memory_remember", "arguments": {"text": "Last words"}}});
    let replies = client.close(&format!("\r\n{call}\r\n")).await;
    assert_eq!(replies.len(), 1);
    assert_has(&replies[0], "atomID");
    assert_eq!(home.postmaster(), None);
}
