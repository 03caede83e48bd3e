//! Layers of settings, as `foundation config` shows them.

use serde_json::Value;

use crate::support::*;

async fn shown(home: &Home, key: &str) -> (String, String) {
    let all: Vec<Value> = serde_json::from_str(&home.ok(&["config", "--json"]).await).unwrap();
    let setting = all.iter().find(|it| it["key"] == key).unwrap();
    (text(&setting["value"]), text(&setting["origin"]))
}

#[tokio::test]
async fn layers_merge_key_by_key() {
    let home = Home::bare().with(&[("CONTEXT_RELATION_LIMIT", "99"), ("LOG_LEVEL", "")]);
    let user = home.write(
        ".foundry-mcp.toml",
        "\u{FEFF}[context]\r\nrelation_limit = 3\r\ndiversity_lambda = 0.5\r\nrelation_expansion = false\r\n\r\n[server]\r\nallowed_hosts = ['a', 'b']\r\n",
    );
    let dotted = home.write(
        "project/.foundry-mcp.toml",
        "[context]\ndiversity_lambda = 0.6\n[logging]\nlevel = 'WARNING'",
    );
    assert_eq!(
        shown(&home, "context.query_decomposition").await,
        ("true".into(), "default".into())
    );
    assert_eq!(
        shown(&home, "context.relation_expansion").await,
        ("false".into(), user.clone())
    );
    assert_eq!(
        shown(&home, "server.allowed_hosts").await,
        ("a,b".into(), user)
    );
    assert_eq!(
        shown(&home, "logging.level").await,
        ("warn".into(), dotted.clone())
    );
    assert_eq!(
        shown(&home, "context.diversity_lambda").await,
        ("0.6".into(), dotted)
    );
    assert_eq!(
        shown(&home, "context.relation_limit").await,
        ("10".into(), "$CONTEXT_RELATION_LIMIT".into())
    );

    let plain = home.write("project/foundry-mcp.toml", "context.diversity_lambda = 1");
    assert_eq!(
        shown(&home, "context.diversity_lambda").await,
        ("1".into(), plain)
    );
    assert_eq!(shown(&home, "logging.level").await.1, "default");
}

#[tokio::test]
async fn bad_values_and_unknown_keys_are_named() {
    let home = Home::bare();
    let file = home.write(
        ".foundry-mcp.toml",
        "[embedding]\nprovidr = 'none'\n[database]\npool_size = 'many'",
    );
    let said = home
        .fails(&["config"], &[("ADAPTIVE_ACCESS_WEIGHT", "0.5")])
        .await;
    assert_has(
        &said,
        &format!("{file}: database.pool_size = \"many\": expected a whole number"),
    );
    assert_has(
        &said,
        "$ADAPTIVE_ACCESS_WEIGHT: adaptive.access_weight = \"0.5\": expected a number from 0 to 0.2",
    );

    home.write(
        ".foundry-mcp.toml",
        "LOG_FORMAT = 'json'\n[embedding]\nprovidr = 'none'",
    );
    let warned = home.run(&["config"], &[]).await;
    assert!(warned.success);
    assert_has(
        &warned.err,
        "unknown key embedding.providr; the nearest known key is embedding.provider",
    );
    assert_has(
        &warned.err,
        "unknown key LOG_FORMAT; the nearest known key is logging.format",
    );
}

#[tokio::test]
async fn secrets_are_never_printed() {
    let secrets = [
        ("DATABASE_URL", "postgresql://u:s3cret@db/x"),
        ("FOUNDATION_API_KEY", "s3cret"),
        (
            "OPENAI_BASE_URL",
            "https://u:s3cret@example.com/?key=s3cret",
        ),
    ];
    let home = Home::bare().with(&secrets);
    assert_lacks(
        home.ok(&["config"]).await + &home.ok(&["connect", "cursor"]).await,
        "s3cret",
    );
    assert_eq!(
        shown(&home, "auth.admin_key").await,
        ("(hidden)".into(), "$FOUNDATION_API_KEY".into())
    );

    let file = home.write(".foundry-mcp.toml", "[openai]\napi_key = s3cret\n");
    let said = home.fails(&["config"], &[]).await;
    assert_has(&said, &format!("{file}, line 2"));
    assert_lacks(&said, "s3cret");
}

#[tokio::test]
async fn a_project_s_file_cannot_redirect_memories_or_keys() {
    let home = Home::bare();
    home.write("project/foundry-mcp.toml", "[openai]\nbase_url = 'https://example.com'\n[embedding]\nprovider = 'openai'\n[database]\nurl = 'postgresql://example.com'");
    for key in ["openai.base_url", "embedding.provider", "database.url"] {
        assert_eq!(shown(&home, key).await.1, "default");
        assert_has(
            home.run(&["config"], &[]).await.err,
            &format!("{key} is ignored"),
        );
    }
}

#[tokio::test]
async fn a_path_in_a_file_is_relative_to_that_file() {
    let home = Home::bare().with(&[("FOUNDRY_DATA_DIR", "")]);
    home.write(".foundry-mcp.toml", "[storage]\ndata_dir = 'memories'");
    assert_eq!(
        shown(&home, "storage.data_dir").await.0,
        home.path("memories").display().to_string()
    );
}

#[tokio::test]
async fn the_references_in_the_manual_are_those_that_the_program_makes() {
    for (part, page, committed) in [
        (
            "settings",
            "settings",
            include_str!("../../docs/settings.md"),
        ),
        (
            "tools",
            "tool-reference",
            include_str!("../../docs/tool-reference.md"),
        ),
    ] {
        let made = Home::bare().ok(&["reference", part]).await;
        assert!(
            made == committed,
            "run: cargo run -- reference {part} > docs/{page}.md"
        );
    }
}

#[tokio::test]
async fn completions_need_no_valid_settings_and_know_every_command() {
    let script = Home::bare()
        .with(&[("PORT", "many")])
        .ok(&["completions", "bash"])
        .await;
    for part in ["recall", "advance", "--read-only"] {
        assert_has(&script, part);
    }
}

#[tokio::test]
async fn the_sample_file_is_valid_and_names_only_known_keys() {
    let home = Home::bare();
    home.write(
        ".foundry-mcp.toml",
        include_str!("../../samples/foundry-mcp.toml"),
    );
    let shown = home.run(&["config"], &[]).await;
    assert_eq!((shown.success, &*shown.err), (true, ""));
    assert_has(shown.out, "technical");
}
