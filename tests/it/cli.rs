//! The commands that people type.

use figment::providers::{Format, Toml};
use serde_json::{Value, json};

use crate::support::*;

fn parsed(output: &str) -> Value {
    serde_json::from_str(output).unwrap()
}

#[tokio::test]
async fn remember_recall_and_forget_need_no_set_up() {
    let home = Home::bare();
    let stored = parsed(
        &home
            .ok(&[
                "remember",
                "Omar cannot eat shellfish",
                "--namespace",
                "team",
                "--json",
            ])
            .await,
    );
    let id = text(&stored["results"][0]["atomID"]);
    assert_eq!(
        home.ok(&["remember", "- Rent is due monthly\n- The cat is Miso"])
            .await
            .lines()
            .count(),
        2
    );
    assert_has(
        home.ok(&["recall", "seafood", "allergy"]).await,
        "Omar cannot eat shellfish",
    );
    assert_eq!(
        parsed(
            &home
                .ok(&["recall", "shellfish", "--namespace", "default", "--json"])
                .await
        )["atomCount"],
        0
    );

    assert_has(
        home.fails(&["forget", &id, "--namespace", "default"], &[])
            .await,
        "is in the namespace team",
    );
    assert_eq!(
        parsed(&home.ok(&["forget", &id, "--json"]).await),
        json!({"id": id, "status": "archived"})
    );
    assert_eq!(home.ok(&["recall", "shellfish"]).await, "");
    assert_has(
        home.fails(&["remember", " "], &[]).await,
        "the text must not be empty",
    );
    assert_eq!(home.postmaster(), None);
}

#[tokio::test]
async fn connect_prints_set_up_that_parses_and_names_this_program() {
    let home = Home::new().with(&[("PORT", "9000")]);
    let (program, data) = (
        env!("CARGO_BIN_EXE_foundation"),
        home.path("data").display().to_string(),
    );
    for client in ["claude-desktop", "cursor", "gemini-cli"] {
        let server = &parsed(&home.ok(&["connect", client]).await)["mcpServers"]["foundation"];
        assert_eq!(
            json!([
                server["command"],
                server["args"],
                server["env"]["FOUNDRY_DATA_DIR"]
            ]),
            json!([program, ["stdio"], data])
        );
    }
    let codex: Value = Toml::from_str(&home.ok(&["connect", "codex"]).await).unwrap();
    assert_eq!(
        codex["mcp_servers"]["foundation"]["env"]["FOUNDRY_DATA_DIR"],
        data
    );
    let words = shlex::split(&home.ok(&["connect", "claude-code"]).await).unwrap();
    assert!(words.ends_with(&["--".into(), program.into(), "stdio".into()]));

    for client in ["claude-code", "codex", "cursor", "gemini-cli"] {
        let setup = home.ok(&["connect", client, "--http"]).await;
        assert!(
            setup.contains("http://127.0.0.1:9000/mcp") && !setup.contains(ADMIN_KEY),
            "{setup}"
        );
    }
}

#[tokio::test]
async fn doctor_passes_a_sound_install_and_names_each_fault_s_mend() {
    let home = Home::bare();
    assert_has(home.ok(&["doctor"]).await, "local Xenova/all-MiniLM-L6-v2");
    assert_has(
        home.fails(&["doctor"], &[("PORT", "eighty")]).await,
        "server.port",
    );
    let no_server = format!(
        "postgresql://localhost/x?host={}",
        home.path("project").display()
    );
    assert_has(
        home.fails(&["doctor"], &[("DATABASE_URL", &no_server)])
            .await,
        "check DATABASE_URL",
    );
    assert_has(
        home.fails(&["doctor"], &[("EMBEDDING_PROVIDER", "openai")])
            .await,
        "needs OPENAI_API_KEY",
    );
    let key = home.write("data/admin.key", "a key");
    std::fs::set_permissions(key, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    assert_has(home.fails(&["doctor"], &[]).await, "chmod 600");
}
