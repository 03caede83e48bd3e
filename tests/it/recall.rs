//! The retrieval pipeline, end to end.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_local_model_finds_meaning_and_current_facts_and_nothing_irrelevant() {
    let home = Home::new().with(&[("EMBEDDING_PROVIDER", "")]);
    let server = home.serve(&[]).await;
    let cases: [(&[&str], &str, Option<usize>); 8] = [
        (
            &[
                "Lena plays the cello",
                "Lena cannot digest lactose",
                "Lena has an old blue bicycle",
            ],
            "Can Lena have cheese?",
            Some(1),
        ),
        (
            &["Our puppy is named Biscuit", "Rent is due on the first"],
            "What is the dog called?",
            Some(0),
        ),
        (
            &["I work at Halden Bank", "I started a job at Fjord Labs"],
            "Where do I work?",
            Some(1),
        ),
        (
            &["We use MySQL", "We migrated to Postgres"],
            "Which database do we use?",
            Some(1),
        ),
        (
            &["We use Postgres for storage", "We switched to oat milk"],
            "Which database do we use?",
            Some(0),
        ),
        (
            &["Omar lives in Oslo", "Omar relocated to Lisbon last spring"],
            "Where does Omar live?",
            Some(1),
        ),
        (
            &["Omar is allergic to figs", "Omar moved to Graz"],
            "Which fruit is unsafe for Omar?",
            Some(0),
        ),
        (
            &["Rent is due on the first", "The printer is upstairs"],
            "How do volcanoes form?",
            None,
        ),
    ];
    for (number, (notes, query, first)) in cases.into_iter().enumerate() {
        let namespace = format!("case:{number}");
        for note in notes {
            server
                .call(
                    "memory_remember",
                    json!({"text": note, "namespace": namespace}),
                )
                .await;
        }
        let found = server
            .search(json!({"query": query, "namespace": namespace}))
            .await;
        assert_eq!(
            found.first().map(String::as_str),
            first.map(|at| notes[at]),
            "{query}"
        );
    }
}

#[tokio::test]
async fn filters_are_exact() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let filler: Vec<_> = (0..100).map(|number| json!({"content": format!("kiln kiln {number}"), "importance": 0.1, "confidence": 0.1})).collect();
    server
        .call("atom_bulk_create", json!({"items": filler}))
        .await;
    let wanted = json!({"content": "A note that mentions a kiln once", "kind": "event", "tags": ["a", "b"], "includeDetails": true});
    let created = server.call("atom_create", wanted.clone()).await["atom"]["created_at"].clone();
    for filter in [
        json!({"kinds": ["event", "task"]}),
        json!({"tagsAny": ["A", "z"]}),
        json!({"tagsAll": ["a", "b"]}),
        json!({"minImportance": 0.5}),
        json!({"minConfidence": 0.5}),
        json!({"createdAfter": created, "createdBefore": created}),
    ] {
        let mut search = json!({"query": "kiln"});
        search
            .as_object_mut()
            .unwrap()
            .extend(filter.as_object().unwrap().clone());
        assert_eq!(
            server.search(search).await,
            [text(&wanted["content"])],
            "{filter}"
        );
    }
    assert!(
        server
            .search(json!({"query": "kiln", "tagsAll": ["a", "z"]}))
            .await
            .is_empty()
    );

    let id = server
        .create(json!({"content": "An old voucher", "expiresAt": "2020-01-01T00:00:00Z"}))
        .await;
    assert!(server.search(json!({"query": "voucher"})).await.is_empty());
    assert_eq!(
        server
            .search(json!({"query": "voucher", "includeExpired": true}))
            .await
            .len(),
        1
    );
    server.call("memory_forget", json!({"id": id})).await;
    assert_eq!(
        server
            .search(json!({"query": "voucher", "includeExpired": true, "statuses": ["archived"]}))
            .await
            .len(),
        1
    );
}

#[tokio::test]
async fn lines_show_their_date_and_their_namespace_when_there_are_several() {
    let home = Home::new().with(&[("INDEX_MEMORY_MB", "0")]);
    let server = home.serve(&[]).await;
    let id = server
        .create(json!({"content": "The kiln is cold", "summary": "Cold", "namespace": "studio"}))
        .await;
    server.remember("The glaze is blue").await;
    home.sql()
        .await
        .run("UPDATE atoms SET created_at = '2024-02-29T12:00:00Z'")
        .await;
    let line = server.recall("kiln").await;
    assert!(
        line.starts_with(&format!(
            "- [fact] The kiln is cold — Cold (id: {id}, score: "
        )),
        "{line}"
    );
    assert!(line.ends_with(") [2024-02-29, studio]"), "{line}");
    let within = server
        .call(
            "memory_recall",
            json!({"query": "kiln", "namespace": "studio"}),
        )
        .await;
    assert!(text(&within["context"]).ends_with(") [2024-02-29]"));
}

#[tokio::test]
async fn an_atom_larger_than_the_budget_comes_back_as_its_best_excerpt() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let filler = "The committee discussed the usual business of the kiln. ".repeat(800);
    server.create(json!({"content": format!("{filler}The spare kiln fuse is behind the boiler. {filler}"), "summary": "Minutes"})).await;
    server.remember("A fuse costs two euros").await;
    let recalled = server
        .call(
            "memory_recall",
            json!({"query": "Where is the spare kiln fuse?", "maxTokens": 300}),
        )
        .await;
    for part in [
        "…",
        "fuse is behind the boiler",
        "excerpt, cut from 89642 characters",
        "costs two euros",
    ] {
        assert_has(text(&recalled["context"]), part);
    }
    assert!(recalled["estimatedTokens"].as_u64().unwrap() <= 300);
}

#[tokio::test]
async fn each_part_of_a_long_query_gets_its_answer() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    for number in 0..6 {
        server
            .remember(&format!(
                "Kiln firing schedule temperature curve variant {number}"
            ))
            .await;
    }
    server.remember("Omar approves refunds").await;
    let filler: Vec<_> = (0..100)
        .map(|number| json!({"content": format!("Unrelated {number}")}))
        .collect();
    server
        .call("atom_bulk_create", json!({"items": filler}))
        .await;
    let query = json!({"query": "What is the kiln firing schedule and its temperature curve variant? And who handles refunds?", "limit": 3});
    let recalled = server.call("memory_recall", query.clone()).await;
    assert_eq!(recalled["queryParts"][1], "And who handles refunds?");
    assert_has(text(&recalled["context"]), "Omar");
    let whole = home
        .serve(&[
            ("CONTEXT_QUERY_DECOMPOSITION", "false"),
            ("CONTEXT_DIVERSITY_LAMBDA", "1"),
        ])
        .await;
    assert_lacks(whole.call("memory_recall", query).await.to_string(), "Omar");
}

#[tokio::test]
async fn strong_relations_in_the_namespace_join_a_context() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let seed = server.create(json!({"content": "The kiln is cold"})).await;
    assert_lacks(server.recall("kiln").await, "relation");
    for (content, namespace, weight) in [
        ("A fuse blew", "default", 0.9),
        ("It rained", "default", 0.5),
        ("Elsewhere", "other", 1.0),
    ] {
        let id = server
            .create(json!({"content": content, "namespace": namespace}))
            .await;
        sql.run(&format!("INSERT INTO atom_relations (from_atom_id, to_atom_id, relation_type, weight) VALUES ('{id}', '{seed}', 'explains', {weight})")).await;
    }
    let context = server.recall("kiln").await;
    assert_eq!(context.lines().count(), 2, "{context}");
    assert!(context.contains("A fuse blew") && context.contains("relation: explains"));
    for setting in [
        ("CONTEXT_RELATION_EXPANSION", "off"),
        ("CONTEXT_RELATION_LIMIT", "0"),
    ] {
        assert_lacks(home.serve(&[setting]).await.recall("kiln").await, "fuse");
    }
}

#[tokio::test]
async fn feedback_and_use_move_the_ranking_and_use_leaves_updated_at_alone() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let first = server.create(json!({"content": "Omar likes kilns"})).await;
    server.create(json!({"content": "Lena likes kilns"})).await;
    let best = async |server: &Server| server.search(json!({"query": "kilns", "limit": 1})).await;
    assert_eq!(best(&server).await, ["Lena likes kilns"]);

    let updated = sql.one("SELECT max(updated_at) FROM atoms").await;
    server.recall("Omar").await;
    assert_eq!(best(&server).await, ["Omar likes kilns"]);
    eventually("the access is written", async || {
        sql.one("SELECT sum(access_count) FROM atoms").await == "1"
    })
    .await;
    sql.run(&format!(
        "INSERT INTO atom_feedback (atom_id, signal) VALUES ('{first}', -1)"
    ))
    .await;
    assert_eq!(best(&server).await, ["Lena likes kilns"]);
    assert_eq!(
        best(&home.serve(&[("ADAPTIVE_FEEDBACK_WEIGHT", "0")]).await).await,
        ["Omar likes kilns"]
    );
    assert_eq!(sql.one("SELECT max(updated_at) FROM atoms").await, updated);
}

#[tokio::test]
async fn the_reranker_reorders_a_recall_unless_it_is_off_or_cannot_be_had() {
    let home = Home::new().with(&[("EMBEDDING_PROVIDER", "local")]);
    let server = home.serve(&[]).await;
    for content in [
        "Many people like the village fair",
        "412 people live in the village, by the count that the parish council made for its annual report",
    ] {
        server.create(json!({"content": content})).await;
    }
    let first = async |server: &Http| {
        server
            .recall("How many people live in the village?")
            .await
            .lines()
            .next()
            .unwrap()
            .to_owned()
    };
    assert_has(first(&server).await, "412");
    assert_has(
        first(&*home.serve(&[("RERANKER", "none")]).await).await,
        "village fair",
    );
    let unfit = [("RERANKER_MODEL", "Xenova/all-MiniLM-L6-v2")];
    assert_has(
        home.run(&["doctor"], &unfit).await.out,
        "does not give one score",
    );
    let without = home.serve(&unfit).await;
    assert_has(first(&without).await, "village fair");
    assert_has(without.process.log(), "recall goes without the reranker");
}
