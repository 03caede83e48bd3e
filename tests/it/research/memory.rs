//! Research that starts from memory and folders, and that stores what it finds.

use super::*;

#[tokio::test]
async fn private_text_is_cited_but_reaches_no_search_and_memory_no_model() {
    let (stand_in, home) = with_model("folders = [\"notes\"]").await;
    home.write(
        "notes/kiln.md",
        "The stoneware kiln of Project Heron cost 9,400 euros.",
    );
    stand_in.list("kiln", "text/plain", KILN);
    // This model puts all that it has seen into its searches.
    stand_in.script().twist = Some(Box::new(|input, answer| {
        let seen = json!([input["sources"], input["findings"]]).to_string();
        let echo = ["Heron", "Osprey", "1,260"]
            .into_iter()
            .filter(|it| seen.contains(it))
            .collect::<Vec<_>>()
            .join(" ");
        answer
            .get_mut("follow_up_queries")
            .into_iter()
            .for_each(|it| *it = json!([format!("kiln again {echo}")]));
        answer
            .get_mut("topic_reflection")
            .into_iter()
            .for_each(|it| {
                *it = json!({"sufficient": false, "refined_query": format!("kiln {echo}")})
            });
    }));
    let server = home
        .serve(&[("FOUNDRY_MCP_RESEARCH_PROVIDERS", "tavily,folders")])
        .await;
    server
        .create(json!({"content": "Our stoneware kiln is called Osprey 3", "namespace": "studio"}))
        .await;
    let asked = json!({"query": "stoneware kiln", "namespace": "studio", "max_iterations": 2, "max_sub_queries": 1});
    let (_, report) = research(&server, asked.clone()).await;
    for part in [
        "9,400 euros",
        "## From memory\n\n> Our stoneware kiln is called Osprey 3",
    ] {
        assert_has(text(&report["report"]), part);
    }
    assert_lacks(prompts(&stand_in), "Osprey");

    home.write(
        ".foundry-mcp.toml",
        "[research]\nsend_memory_to_model = true",
    );
    research(&*home.serve(&[]).await, asked).await;
    assert_has(prompts(&stand_in), "Osprey");
    let searches = json!(stand_in.script().searches).to_string();
    assert_has(&searches, "1,260");
    assert!(
        !searches.contains("Heron") && !searches.contains("Osprey"),
        "{searches}"
    );

    let outsider = home
        .serve(&[("FOUNDATION_ADMIN_NAMESPACES", "other")])
        .await;
    assert_eq!(
        data(&outsider, "deep-research-list", json!({})).await["count"],
        0
    );
    for arguments in [
        json!({"query": "kiln", "namespace": "studio"}),
        json!({"query": "kiln", "remember": true}),
    ] {
        assert_eq!(
            envelope(&outsider, "deep-research", arguments).await["data"]["error_code"],
            "AUTHORIZATION"
        );
    }
}

#[tokio::test]
async fn findings_become_atoms_and_contradictions_become_relations() {
    let (stand_in, home) = with_model("").await;
    stand_in.list("one", "text/plain", KILN);
    stand_in.list(
        "two",
        "text/plain",
        "The stoneware kiln never passed 900 degrees.",
    );
    stand_in.script().twist = Some(Box::new(|_, answer| {
        let found = json!([{"finding_ids": [1, 2], "description": "The heat differs"}, {"finding_ids": [1, 77]}]);
        answer
            .get_mut("contradictions")
            .into_iter()
            .for_each(|it| *it = found.clone());
    }));
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let (_, report) = research(
        &server,
        json!({"query": "stoneware kiln", "namespace": "studio", "remember": true}),
    )
    .await;
    assert_eq!(report["remembered"].as_array().unwrap().len(), 2);
    assert_has(server.recall("kiln degrees").await, "900 degrees");
    let source = sql
        .one("SELECT source::text FROM atoms WHERE namespace = 'studio' AND content LIKE '%900%'")
        .await;
    for part in [&stand_in.page_url("two"), "never passed", "retrieved_at"] {
        assert_has(&source, part);
    }
    assert_eq!(
        sql.one("SELECT string_agg(relation_type, ',') FROM atom_relations")
            .await,
        "contradicts"
    );
}
