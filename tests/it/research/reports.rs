//! What a job delivers, and what it refuses to deliver.

use std::os::unix::fs::PermissionsExt;

use foundation_loadtests::stand_in::model::INVENTED;

use super::*;

#[tokio::test]
async fn a_report_cites_deep_facts_and_loses_what_was_invented() {
    let (stand_in, home) =
        with_model("deep_research_archive_content = true\naudit_verbosity = \"minimal\"").await;
    let server = home.serve(&[]).await;
    let (status, report) = research(
        &server,
        json!({"query": "tidal barrages", "max_iterations": 2}),
    )
    .await;
    assert_eq!(
        json!([
            status["task_status"],
            status["phase"],
            status["iteration"],
            status["sub_queries_completed"]
        ]),
        json!(["completed", "synthesis", 2, 4])
    );
    assert!(status["total_tokens_used"].as_u64().unwrap() > 1000);
    // One to plan, one for each topic, one for each analysis, one to write and one to judge.
    assert_eq!(stand_in.script().prompts.len(), 9);
    let markdown = text(&report["report"]);
    assert_eq!(
        (
            markdown.matches(" litres. [").count(),
            text(&report["kind"]).as_str()
        ),
        (8, "report"),
        "{markdown}"
    );
    assert_lacks(&markdown, INVENTED);
    assert_has(text(&report["corrections"][0]["sentence"]), INVENTED);
    assert_has(&markdown, "## Sources\n\n[1] [tidal-barrages");
    assert_eq!(report["sources"][0]["digest"]["content_type"], "digest/v1");

    let (finding, source) = (
        &report["evidence"][0],
        report["sources"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["number"] == report["evidence"][0]["source"])
            .unwrap(),
    );
    let archive = home.path(&format!(
        "data/research_archives/{}/{}.txt",
        text(&source["id"]),
        &text(&source["text_hash"])[7..]
    ));
    assert_eq!(
        std::fs::metadata(&archive).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let archived = std::fs::read_to_string(archive).unwrap();
    assert_eq!(
        foundation::text::canonical::located(&archived, &text(&finding["locator"])),
        finding["quote"].as_str()
    );

    let id = text(&status["research_id"]);
    let audit = std::fs::read_to_string(
        home.path(&format!("data/research/deep_research/{id}.audit.jsonl")),
    )
    .unwrap();
    for part in [
        "workflow_start",
        "llm.call.completed",
        r#""user_prompt":null"#,
        "workflow_complete",
    ] {
        assert_has(&audit, part);
    }
    assert_lacks(&audit, "litres");

    assert_eq!(
        home.ok(&["research", "verify", &id])
            .await
            .matches(" holds\n")
            .count(),
        8
    );
    stand_in
        .script()
        .pages
        .values_mut()
        .for_each(|page| page.bytes = b"Rewritten".into());
    assert_has(
        home.fails(&["research", "verify", &id], &[]).await,
        "is no longer in the source",
    );
    home.ok(&["research", "verify", &id, "--offline"]).await;
    home.sql()
        .await
        .run("UPDATE research_sources SET text = text || '!'")
        .await;
    assert_has(
        home.fails(&["research", "verify", &id, "--offline"], &[])
            .await,
        "8 of 8 quotes do not hold",
    );
}

#[tokio::test]
async fn a_poor_model_ends_in_an_honest_report() {
    let (stand_in, home) = with_model("").await;
    stand_in.list("kiln", "text/plain", KILN);
    let server = home.serve(&[]).await;
    let (false_quote, verdicts) = (
        json!([{"source": 1, "quote": "The kiln exploded twice", "content": "It exploded"}]),
        json!([{"sentence": 1, "supported": false}]),
    );
    let cases = [
        ("findings", false_quote, "completed", "report"),
        (
            "report",
            json!("The kiln exploded, as everyone who was there agrees."),
            "completed",
            "evidence_brief",
        ),
        ("report", json!(7), "failed", "evidence_brief"),
        ("support", json!("exploded"), "failed", "evidence_brief"),
        ("support", verdicts, "completed", "report"),
    ];
    for (number, (key, value, state, kind)) in cases.into_iter().enumerate() {
        stand_in.script().twist = Some(Box::new(move |_, answer| {
            if key == "support" && answer.get("report").is_some() {
                answer["report"] = "The stoneware kiln exploded [1].".into();
            }
            answer
                .get_mut(key)
                .into_iter()
                .for_each(|it| *it = value.clone());
        }));
        let (status, report) = research(
            &server,
            json!({"query": format!("stoneware kiln{}", "?".repeat(number))}),
        )
        .await;
        assert_eq!(
            [&status["task_status"], &report["kind"]],
            [state, kind],
            "{report}"
        );
        assert_has(text(&report["report"]), "reached 1,260 degrees");
        assert_lacks(text(&report["report"]), "exploded");
    }
}

#[tokio::test]
async fn a_plan_that_ignores_the_question_does_not_replace_it() {
    let (stand_in, home) = with_model("").await;
    stand_in.script().twist = Some(Box::new(|_, answer| {
        answer
            .get_mut("plan")
            .into_iter()
            .for_each(|it| it["sub_queries"] = json!(["string"]))
    }));
    research(
        &*home.serve(&[]).await,
        json!({"query": "wells", "max_sub_queries": 1}),
    )
    .await;
    assert_eq!(
        column(&json!(stand_in.script().searches), "query"),
        ["wells"]
    );
}

#[tokio::test]
async fn reflections_decide_what_happens_next() {
    let (stand_in, home) = with_model("").await;
    stand_in.script().twist = Some(Box::new(|input, answer| {
        if answer.get("plan").is_some() {
            let query = if input.get("rejected_plan").is_some() {
                "wells replanned"
            } else {
                "wells planned"
            };
            answer["plan"]["sub_queries"] = json!([query]);
        }
        if input["searches_made"] == json!(["wells replanned"])
            && input["sources"].to_string().contains("litres")
        {
            answer["topic_reflection"] =
                json!({"sufficient": false, "refined_query": "after reading"});
        }
        let proceeds = answer.get("plan").is_none();
        answer
            .get_mut("reflection")
            .into_iter()
            .for_each(|it| it["proceed"] = proceeds.into());
    }));
    let (status, _) = research(
        &*home.serve(&[]).await,
        json!({"query": "wells", "max_iterations": 3}),
    )
    .await;
    assert_eq!(
        column(&json!(stand_in.script().searches), "query"),
        ["wells replanned", "after reading"]
    );
    assert_eq!(status["iteration"], 1);
}

#[tokio::test]
async fn without_a_model_the_terminal_prints_a_brief_or_says_that_nothing_was_found() {
    let stand_in = StandIn::start().await.unwrap();
    stand_in.list(
        "kiln",
        "text/plain",
        format!("{KILN} See [7](http://elsewhere.example)."),
    );
    let home = home_with(&stand_in, "");
    let brief = home.ok(&["research", "How hot did the kiln get?"]).await;
    for part in [
        "**Evidence brief.**",
        "> The stoneware kiln reached 1,260 degrees",
        r"\[7\]",
        "`char:0-",
    ] {
        assert_has(&brief, part);
    }
    home.ok(&[
        "research",
        "Who won the regatta?",
        "--json",
        "--output",
        "out.json",
    ])
    .await;
    let report: Value =
        serde_json::from_slice(&std::fs::read(home.path("project/out.json")).unwrap()).unwrap();
    assert_eq!(report["kind"], "nothing_found");
    assert_has(text(&report["report"]), "Nothing was found");
}

#[tokio::test]
async fn the_envelope_names_each_fault_and_jobs_can_be_listed_and_deleted() {
    let (_stand_in, home) = with_model("").await;
    let server = home.serve(&[]).await;
    for (action, arguments, code, part) in [
        ("chat", json!({}), "VALIDATION_ERROR", "unknown variant"),
        (
            "deep-research",
            json!({"query": " "}),
            "VALIDATION_ERROR",
            "query is required",
        ),
        (
            "deep-research",
            json!({"query": "a\u{0}"}),
            "VALIDATION_ERROR",
            "NUL",
        ),
        (
            "deep-research",
            json!({"query": "a", "max_iterations": 11}),
            "VALIDATION_ERROR",
            "from 1 to 10",
        ),
        (
            "deep-research",
            json!({"query": "a", "task_timeout": -1}),
            "VALIDATION_ERROR",
            "0 or more",
        ),
        (
            "deep-research",
            json!({"query": "a", "provider_id": "[api]http://127.0.0.1:1/v1:m"}),
            "VALIDATION_ERROR",
            "not in the server's settings",
        ),
        (
            "deep-research",
            json!({"deep_research_action": "continue"}),
            "VALIDATION_ERROR",
            "research_id",
        ),
        (
            "deep-research-status",
            json!({}),
            "MISSING_REQUIRED",
            "research_id",
        ),
        (
            "deep-research-report",
            json!({"research_id": "deepres-0"}),
            "NOT_FOUND",
            "not found",
        ),
    ] {
        let said = envelope(&server, action, arguments).await;
        assert_eq!(
            json!([
                said["success"],
                said["data"]["error_code"],
                said["meta"]["version"]
            ]),
            json!([false, code, "response-v2"])
        );
        assert_has(text(&said["error"]), part);
    }
    let reader = server.with_key(READ_ONLY_KEY);
    assert!(!reader.tool_names().await.contains(&"research".to_owned()));
    assert_eq!(
        envelope(&reader, "deep-research-list", json!({})).await["data"]["error_code"],
        "AUTHORIZATION"
    );

    for query in ["older", "newer"] {
        research(&server, json!({"query": query})).await;
    }
    let first = data(&server, "deep-research-list", json!({"limit": 1})).await;
    let second = data(
        &server,
        "deep-research-list",
        json!({"cursor": first["next_cursor"], "completed_only": true}),
    )
    .await;
    assert_eq!(
        [
            column(&first["sessions"], "query"),
            column(&second["sessions"], "query")
        ],
        [["newer"], ["older"]]
    );
    data(
        &server,
        "deep-research-delete",
        json!({"research_id": first["next_cursor"]}),
    )
    .await;
    assert_eq!(
        data(&server, "deep-research-list", json!({})).await["count"],
        1
    );

    home.write(".foundry-mcp.toml", "[research]\nttl_hours = 0");
    let expiring = home.serve(&[]).await;
    eventually("the job expires", async || {
        data(&expiring, "deep-research-list", json!({})).await["count"] == 0
    })
    .await;
}

#[tokio::test]
async fn analysis_sees_each_topics_summary_and_uncited_sources_are_logged() {
    let (stand_in, home) = with_model("").await;
    stand_in.list("kiln", "text/plain", KILN);
    stand_in.list("vague", "text/plain", "A stoneware kiln is a kind of oven.");
    let server = home.serve(&[]).await;
    research(&server, json!({"query": "stoneware kiln"})).await;
    assert_has(
        prompts(&stand_in),
        r#"{"topic":"stoneware kiln cost basics","summary":"covered"}"#,
    );
    assert_has(server.process.log(), "sources=[2]");
}
