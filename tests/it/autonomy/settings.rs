use foundation::config::{self, GatePolicy, Role, Sources};
use serde_json::json;

use super::*;
use crate::support::{ADMIN_KEY, Home, Mcp, READ_ONLY_KEY, assert_has, assert_lacks};

fn load(home: &Home, user: &str, project: &str, environment: &[(&str, &str)]) -> config::Loaded {
    home.write(".foundry-mcp.toml", user);
    home.write("project/foundry-mcp.toml", project);
    let environment = environment
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect();
    config::load(&Sources {
        home: Some(home.path("")),
        project: Some(home.path("project")),
        environment,
    })
    .unwrap()
}

#[test]
fn flags_rank_their_own_variable_over_the_bulk_one_over_the_file() {
    let (home, on) = (Home::new(), "[feature_flags]\nautonomy_sessions = true");
    let (bulk, own) = (
        "FOUNDRY_MCP_FEATURE_FLAGS",
        "FOUNDRY_MCP_FEATURE_FLAG_AUTONOMY_SESSIONS",
    );
    let is_on = |user, project, environment: &[_]| {
        load(&home, user, project, environment)
            .config
            .feature_flags
            .autonomy_sessions
    };
    assert!(!is_on("", "", &[]) && is_on(on, "", &[]) && is_on("", on, &[]));
    assert!(!is_on(
        "[feature_flags]\nautonomy_sessions = false",
        on,
        &[]
    ));
    assert!(!is_on(on, "", &[(bulk, "autonomy_sessions=false")]));
    assert!(is_on(
        "",
        "",
        &[(bulk, "autonomy_sessions=false"), (own, "true")]
    ));
    let warnings = load(
        &home,
        "",
        "",
        &[(bulk, "autonomy_fidelity_gates,nope,autonomy_sessions=maybe")],
    )
    .warnings
    .join("\n");
    for warning in [
        "there is no flag nope",
        "feature_flags.autonomy_sessions is ignored",
        "while autonomy_sessions is off",
    ] {
        assert_has(&warnings, warning);
    }
}

#[test]
fn overrides_rank_over_a_posture_and_nothing_relaxes_it_by_accident() {
    let (home, unattended) = (
        Home::new(),
        "[autonomy_posture]\nprofile = \"unattended\"\n",
    );
    let relaxed = "[autonomy_security]\nrole = \"maintainer\"\nallow_gate_waiver = true\n[autonomy_session_defaults]\ngate_policy = \"manual\"\n";
    let mixed = load(&home, &format!("{unattended}{relaxed}"), "", &[]);
    let posture = mixed.config.posture();
    assert!(
        posture.role == Role::Maintainer
            && posture.allows_gate_waiver
            && !posture.allows_lock_bypass
            && posture.gate_policy == GatePolicy::Manual
    );
    assert_eq!(
        mixed
            .warnings
            .iter()
            .filter(|it| it.starts_with("the unattended posture is mixed with"))
            .count(),
        3
    );

    let project = format!(
        "[autonomy_posture]\nprofile = \"debug\"\n{relaxed}[workspace]\nspecs_dir = \"../elsewhere\""
    );
    let cloned = load(
        &home,
        unattended,
        &project,
        &[("FOUNDRY_MCP_AUTONOMY_POSTURE", "unatended")],
    );
    let posture = cloned.config.posture();
    assert!(
        posture.role == Role::Runner
            && !posture.allows_gate_waiver
            && posture.gate_policy == GatePolicy::Strict
            && cloned.config.workspace.specs_dir.is_none()
    );
    assert_eq!(cloned.warnings.len(), 6);
    let tightened = load(
        &home,
        "",
        &format!("{unattended}[workspace]\nspecs_dir = \"./plans\""),
        &[("FOUNDRY_MCP_ROLE", "boss")],
    )
    .config;
    assert!(
        tightened.posture().is_unattended
            && tightened.posture().role == Role::Observer
            && tightened.workspace.specs_dir == Some(home.path("project/plans"))
    );
}

#[tokio::test]
async fn roles_hold_on_every_call_and_unattended_closes_the_change_loops_waivers() {
    let shop = Shop::new(1).await;
    let (runner, observer) = (
        shop.client(&[UNATTENDED]).await,
        shop.client(&[("FOUNDRY_MCP_ROLE", "observer")]).await,
    );
    for relaxing in [
        json!({"gate_policy": "lenient"}),
        json!({"enforce_autonomy_write_lock": false}),
    ] {
        assert_eq!(
            gist(&runner.call("session-start", relaxing).await),
            "AUTHORIZATION"
        );
    }
    assert_eq!(
        runner.call("session-start", json!({})).await["status"],
        "running"
    );
    assert_eq!(
        observer.call("session-events", json!({})).await["total_count"],
        1
    );
    assert_eq!(
        observer.call("info", json!({"task_id": "task-1-1"})).await["task"]["depends"],
        json!(["task-1-2"])
    );
    for call in [
        "session-start",
        "session-pause",
        "session-rebase",
        "session-end",
        "session-reset",
        "gate-waiver",
    ] {
        assert_eq!(
            gist(&runner.call(call, json!({"force": true})).await),
            "AUTHORIZATION",
            "{call}"
        );
    }
    for _ in 0..10 {
        assert_eq!(gist(&observer.next().await), "AUTHORIZATION");
    }
    assert_eq!(gist(&observer.next().await), "RATE_LIMITED");

    shop.repo.built(json!({"impact": "medium"})).await;
    let said = async |line: &str, settings: &[(&str, &str)]| {
        let output = shop
            .repo
            .command(line)
            .envs(settings.iter().copied())
            .output()
            .await
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let waive = "change waive greet --capability review --reason r --decision-ref chat";
    assert_has(
        said("advance greet", &[UNATTENDED]).await,
        "the posture allows no self-review",
    );
    assert_has(
        said(waive, &[UNATTENDED, ("FOUNDRY_MCP_ROLE", "maintainer")]).await,
        "waivers are closed",
    );
    assert_has(
        said(
            "advance greet --approve-spec --decision-ref chat",
            &[UNATTENDED],
        )
        .await,
        "needs the role maintainer",
    );
    assert_has(
        said("advance greet", &[("FOUNDRY_MCP_ROLE", "observer")]).await,
        "needs the role autonomy_runner",
    );
    assert_has(said(waive, &[]).await, "review is waived");
}

#[tokio::test]
async fn the_specs_folder_is_found_without_a_policy_or_is_configured() {
    let shop = Shop::new(1).await;
    shop.repo
        .sh("rm foundation.json; mkdir docs; mv specs docs/; cp -r docs/specs plans");
    assert_eq!(
        shop.client(&[]).await.call("specs", json!({})).await["specs_dir"],
        json!(shop.repo.root.join("docs/specs"))
    );
    shop.client(&[(
        "FOUNDRY_MCP_SPECS_DIR",
        shop.repo.root.join("plans").to_str().unwrap(),
    )])
    .await
    .up_to_gate(json!({}))
    .await;
    assert_has(
        shop.repo.read(&FILE.replace("specs", "plans")),
        "Completed task-1-1",
    );
    assert_lacks(shop.repo.read(&format!("docs/{FILE}")), "Completed");
}

#[tokio::test]
async fn api_keys_are_admin_keys_and_required_auth_reaches_stdio() {
    let (home, required) = (Home::new(), ("FOUNDRY_MCP_REQUIRE_AUTH", "true"));
    let (keys, flag) = (
        ("FOUNDRY_MCP_API_KEYS", "first-6d1f0b7a, second-c93e52a8"),
        ("FOUNDRY_MCP_FEATURE_FLAGS", "autonomy_sessions"),
    );
    let server = home.serve(&[keys, flag]).await;
    server
        .with_key("second-c93e52a8")
        .remember("The keys work")
        .await;
    assert_has(
        server
            .with_key("third")
            .refusal("memory_recall", json!({"query": "keys"}))
            .await,
        "HTTP 401",
    );
    assert!(!server.tool_names().await.contains(&"task".to_owned()));
    assert_lacks(home.run(&["config"], &[keys]).await.out, "c93e52a8");
    for setting in [keys, required] {
        assert_has(
            home.fails(&["serve", "--no-auth"], &[setting]).await,
            "--no-auth cannot be combined",
        );
    }
    assert_has(
        home.fails(&["stdio"], &[required]).await,
        "FOUNDATION_CLIENT_KEY",
    );
    assert_has(
        home.fails(&["stdio"], &[required, ("FOUNDATION_CLIENT_KEY", "wrong")])
            .await,
        "not a key of this server",
    );
    for (key, has_task) in [(ADMIN_KEY, true), (READ_ONLY_KEY, false)] {
        let client = home.stdio(
            &["stdio"],
            &[required, flag, ("FOUNDATION_CLIENT_KEY", key)],
        );
        client.initialize().await;
        let names = client.tool_names().await;
        assert!(
            names.contains(&"task".to_owned()) == has_task && !names.contains(&"review".to_owned())
        );
        client.close("").await;
    }
}
