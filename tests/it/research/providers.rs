//! Search services, page reading, and models behind command lines.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[tokio::test]
async fn each_search_service_is_asked_in_its_own_terms_and_no_snippet_is_cited() {
    let stand_in = StandIn::start().await.unwrap();
    stand_in.list(
        "kiln",
        "text/html",
        format!("<title>Kiln</title><p>{KILN}</p>"),
    );
    let home = home_with(
        &stand_in,
        "tavily_search_depth = \"ultra_fast\"\ntavily_country = \"GB\"\nperplexity_country = \"gb\"",
    );
    let _keeps_the_database_up = home.serve(&[]).await;
    for name in [
        "tavily",
        "searxng",
        "brave",
        "perplexity",
        "semantic_scholar",
        "arxiv",
        "wikipedia",
    ] {
        let base = format!("{}/{}", stand_in.url, name.replace("wikipedia", ""));
        let (url, key) = (
            format!("{}_BASE_URL", name.to_uppercase()),
            format!("{}_API_KEY", name.to_uppercase()),
        );
        let done = home
            .run(
                &["research", "stoneware kiln"],
                &[
                    ("FOUNDRY_MCP_RESEARCH_PROVIDERS", name),
                    (&url, &base),
                    (&key, KEY),
                ],
            )
            .await;
        assert!(
            done.success && done.out.contains("1,260 degrees") && !done.out.contains("555 things"),
            "{name}: {}{}",
            done.out,
            done.err
        );
    }
    let first = stand_in.script().searches[0].clone();
    assert_eq!(
        [&first["search_depth"], &first["country"]],
        ["ultra-fast", "united kingdom"]
    );
}

/// A PDF with a line of text on each page.
fn pdf(lines: [&str; 2]) -> String {
    let page = |content: usize| {
        format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents {content} 0 R /Resources << /Font << /F 7 0 R >> >> >>"
        )
    };
    let stream = |line: &str| {
        let drawn = format!("BT /F 12 Tf 20 700 Td ({line}) Tj ET");
        format!("<< /Length {} >>\nstream\n{drawn}\nendstream", drawn.len())
    };
    let (catalog, pages) = (
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        "<< /Type /Pages /Kids [3 0 R 4 0 R] /Count 2 >>".to_owned(),
    );
    let font = "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned();
    let (mut file, mut offsets) = ("%PDF-1.4\n".to_owned(), String::new());
    for (number, object) in (1..).zip([
        catalog,
        pages,
        page(5),
        page(6),
        stream(lines[0]),
        stream(lines[1]),
        font,
    ]) {
        offsets += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!(
        "{file}xref\n0 8\n0000000000 65535 f \n{offsets}trailer\n<< /Size 8 /Root 1 0 R >>\nstartxref\n{}\n%%EOF",
        file.len()
    )
}

#[tokio::test]
async fn a_pdf_is_cited_by_page_and_a_broken_one_is_named() {
    let stand_in = StandIn::start().await.unwrap();
    stand_in.list(
        "manual",
        "application/pdf",
        pdf(["Preface and thanks.", "The stoneware kiln draws 13 amps."]),
    );
    stand_in.list("broken", "application/pdf", "%PDF-1.4 and no more");
    let searxng = format!("{}/searxng", stand_in.url);
    let home = home_with(&stand_in, "deep_research_digest_fetch_pdfs = true").with(&[
        ("FOUNDRY_MCP_RESEARCH_PROVIDERS", "searxng"),
        ("SEARXNG_BASE_URL", &searxng),
    ]);
    let brief = home.ok(&["research", "stoneware kiln amps"]).await;
    for part in ["13 amps", "`page:2:char:21-54`", "broken was not read"] {
        assert_has(&brief, part);
    }
}

#[tokio::test]
async fn extract_reads_listed_hosts_and_refuses_private_ones_after_redirects_too() {
    let stand_in = StandIn::start().await.unwrap();
    stand_in.list("kiln", "text/plain", KILN);
    let home = home_with(&stand_in, "");
    let (server, listed) = (home.serve(&[]).await, stand_in.page_url("kiln"));
    let urls = [
        &listed,
        "https://example.com/a",
        &listed.replace("127.0.0.1", "localhost"),
        &format!("{}/moved/localhost/kiln", stand_in.url),
        "file:///a",
        "https://example.com/missing",
    ];
    let done = data(&server, "extract", json!({"urls": urls, "format": "text"})).await;
    assert_eq!(
        column(&done["sources"], "content"),
        ["Extracted as \"text\"", KILN]
    );
    assert_eq!(
        column(&done["error_details"], "error_code"),
        [
            "INVALID_URL",
            "EXTRACT_FAILED",
            "BLOCKED_HOST",
            "BLOCKED_HOST"
        ]
    );

    home.write(".foundry-mcp.toml", "");
    home.write(
        "project/foundry-mcp.toml",
        "[research]\nallow_private_hosts = [\"127.0.0.1\"]",
    );
    assert_eq!(
        envelope(
            &*home.serve(&[]).await,
            "extract",
            json!({"urls": [listed]})
        )
        .await["data"]["error_code"],
        "BLOCKED_HOST"
    );
}

#[tokio::test]
async fn each_phase_has_its_provider_and_a_failing_one_falls_back() {
    let stand_in = StandIn::start().await.unwrap();
    let [absent, spare, writer, digester] =
        ["absent", "spare", "writer", "digester"].map(|name| stand_in.model(name));
    let settings = format!(
        "deep_research_synthesis_provider = {writer:?}\ndeep_research_digest_provider = {digester:?}\n[consultation]\npriority = [{absent:?}, {spare:?}]"
    );
    let home = home_with(&stand_in, &settings);
    let (server, asked) = (
        home.serve(&[]).await,
        json!({"query": "wells", "max_sub_queries": 1}),
    );
    let (_, report) = research(&server, asked.clone()).await;
    assert_eq!(
        report["sources"][0]["digest"]["key_points"],
        json!(["It is discussed."])
    );
    let called = column(&json!(stand_in.script().prompts), "model").join(" ");
    assert_eq!(
        called,
        "absent spare digester digester absent spare absent spare writer absent spare"
    );

    let strict = home
        .serve(&[("FOUNDRY_MCP_CONSULTATION_FALLBACK_ENABLED", "false")])
        .await;
    assert_has(
        research(&strict, asked).await.1["warnings"].to_string(),
        "does not exist",
    );
}

#[tokio::test]
async fn an_agents_command_line_is_read_and_is_killed_with_its_children() {
    let stand_in = StandIn::start().await.unwrap();
    let home = home_with(
        &stand_in,
        "deep_research_max_retries = 0\ndeep_research_planning_timeout = 1\ndeep_research_allow_clarification = false\ndeep_research_enable_reflection = false",
    );
    let path = format!("{}:/usr/bin:/bin", home.path("bin").display());
    let _keeps_the_database_up = home.serve(&[]).await;
    let run = async |name: &str, body: &str| {
        let file = home.write(&format!("bin/{name}"), format!("#!/bin/sh\ncat > /dev/null\necho \"$* $TAVILY_API_KEY\" > \"$HOME/arguments\"\n{body}\n"));
        std::fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
        let settings = format!(
            "{}\ndeep_research_planning_provider = \"[cli]{name}:small\"",
            std::fs::read_to_string(home.path(".foundry-mcp.toml"))
                .unwrap()
                .split("\ndeep_research_planning_provider")
                .next()
                .unwrap()
        );
        home.write(".foundry-mcp.toml", settings);
        home.run(&["research", "wells"], &[("PATH", &path)])
            .await
            .out
    };
    for (name, forbids_tools) in [
        ("claude", "--tools  "),
        ("codex", "features.shell_tool=false"),
        ("gemini", "--policy"),
        ("cursor-agent", "--mode ask"),
        ("opencode", "--pure"),
    ] {
        let said = format!(
            "Here it is:\n```json\n{}\n```",
            json!({"plan": {"sub_queries": [format!("wells {name}")]}})
        );
        let event = match name {
            "codex" => {
                json!({"type": "item.completed", "item": {"type": "agent_message", "text": said}})
            }
            "gemini" => json!({"response": said}),
            "opencode" => json!({"type": "text", "part": {"text": said}}),
            _ => json!({"type": "result", "is_error": false, "result": said}),
        };
        run(name, &format!("cat <<'END'\n{event}\nEND")).await;
        assert_eq!(
            stand_in.script().searches.last().unwrap()["query"],
            format!("wells {name}")
        );
        let arguments = std::fs::read_to_string(home.path("arguments")).unwrap();
        assert!(
            arguments.contains(forbids_tools)
                && arguments.contains("--model small")
                && !arguments.contains(KEY),
            "{arguments}"
        );
    }
    assert_has(
        run("claude", "(sleep 2; touch \"$HOME/orphan\") &\nsleep 30").await,
        "no answer in 1s",
    );
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert!(!home.path("orphan").exists());
}

#[tokio::test]
async fn each_named_model_service_is_called_with_its_own_key() {
    let (stand_in, generator) = (
        StandIn::start().await.unwrap(),
        generator::Generator::start().await,
    );
    let home = home_with(&stand_in, "");
    let _keeps_the_database_up = home.serve(&[]).await;
    for name in ["openai", "anthropic", "openrouter"] {
        let query = format!("wells by {name}");
        generator.script().answer = json!({"plan": {"sub_queries": [query]}}).to_string();
        let (url, key) = (
            format!("{}_BASE_URL", name.to_uppercase()),
            format!("{}_API_KEY", name.to_uppercase()),
        );
        home.run(
            &[
                "research",
                "wells",
                "--provider",
                &format!("[api]{name}:small"),
            ],
            &[(&url, &generator.url), (&key, generator::KEY)],
        )
        .await;
        assert_eq!(stand_in.script().searches.last().unwrap()["query"], query);
    }
    let written = home
        .run(
            &["research", "wells", "--provider", "[api]ollama:small"],
            &[("OLLAMA_BASE_URL", &stand_in.url)],
        )
        .await;
    assert_has(written.out, "## Key Findings");
}
