//! What each page shows, and what its forms do.

use super::*;
use crate::change::Repo;
use crate::research;

#[tokio::test]
async fn memories_are_browsed_by_each_filter_whether_or_not_they_are_resident() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let items = Vec::from_iter((0..30).map(|it| json!({"content": format!("Shelf {it} is full")})));
    server
        .call("atom_bulk_create", json!({"items": items}))
        .await;
    server.create(json!({"content": "Fire on Fridays", "namespace": "a&b", "kind": "procedure", "tags": ["kiln"]})).await;
    let gone = server
        .create(json!({"content": "The old kiln", "tags": ["kiln"]}))
        .await;
    server.call("atom_delete", json!({"id": gone})).await;
    home.sql()
        .await
        .run("UPDATE atoms SET created_at = '2020-05-01 23:59Z' WHERE kind = 'procedure'")
        .await;
    for server in [&server, &home.serve(&[("INDEX_MEMORY_MB", "0")]).await] {
        let visitor = Visitor::with_key(server, ADMIN_KEY).await;
        for filter in [
            ("namespace", "a&b"),
            ("kind", "procedure"),
            ("tag", "Kiln"),
            ("to", "2020-05-01"),
            ("q", "friday"),
        ] {
            assert_eq!(
                visitor.cards(&[filter]).await,
                ["Fire on Fridays"],
                "{filter:?}"
            );
        }
        assert_eq!(
            visitor.cards(&[("show", "forgotten")]).await,
            ["The old kiln"]
        );
        assert_eq!(visitor.cards(&[]).await[0], "Shelf 29 is full");
        let next = visitor
            .get("/?from=2020-05-02")
            .await
            .attribute("[rel=next]", "href");
        assert_eq!(
            visitor
                .get(&format!("/{next}"))
                .await
                .texts(".card > .text"),
            [4, 3, 2, 1, 0].map(|it| format!("Shelf {it} is full"))
        );
        assert_has(
            visitor.get("/?from=May").await.text(),
            "From must be a date",
        );
    }
    let page = Visitor::with_key(&server, ADMIN_KEY)
        .await
        .get("/?q=friday")
        .await;
    assert!(page.texts(".facets li").contains(&"kiln 1".to_owned()));
    let score = server.call("atom_search", json!({"query": "friday"})).await["results"][0]["score"]
        .as_f64()
        .unwrap();
    let parts: f64 = page
        .texts(".score li")
        .iter()
        .map(|it| it.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum();
    assert!((score - parts).abs() < 0.03, "{score} {parts}");
}

#[tokio::test]
async fn an_edit_changes_only_what_was_typed_and_a_refused_one_keeps_the_typing() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let id = server
        .create(json!({"content": "\nCone 6\r\nglaze", "tags": ["a,b"]}))
        .await;
    let (visitor, path) = (
        Visitor::with_key(&server, ADMIN_KEY).await,
        format!("/console/memory/{id}"),
    );
    let shown = async || visitor.get(&path).await.attribute("[name=shown]", "value");
    let send = async |shown: &str, content: &str, kind: &str, tags: &str| {
        let fields = [
            ("shown", shown),
            ("content", content),
            ("summary", ""),
            ("kind", kind),
            ("tags", tags),
            ("importance", "0.5"),
        ];
        visitor.post(&path, &fields).await
    };
    let first = shown().await;
    server
        .call("atom_update", json!({"id": id, "importance": 0.9}))
        .await;
    send(&first, "\r\nCone 6\r\nglaze", "note", "a,b, c,d").await;
    let saved = atom(&server, &id).await;
    assert_eq!(
        json!([
            saved["content"],
            saved["tags"],
            saved["kind"],
            saved["importance"]
        ]),
        json!(["\nCone 6\r\nglaze", ["a,b", "c", "d"], "note", 0.9])
    );

    assert_has(
        send(&first, " ", "fact", "a,b").await.text(),
        "The text must not be empty",
    );
    send(&first, "Cone 8\r\nglaze", "fact", "a,b").await;
    assert_eq!(atom(&server, &id).await["content"], "Cone 8\nglaze");
    let late = send(&first, MARKUP, "fact", "a,b").await;
    assert_eq!(
        (late.status, late.texts("[name=content]")),
        (409, vec![MARKUP.to_owned()])
    );
    assert_eq!(
        [
            late.attribute("[name=tags]", "value"),
            late.attribute("[name=shown]", "value")
        ],
        ["a,b c d".to_owned(), shown().await]
    );

    let successor = visitor
        .act(&format!("{path}/replace"), &[("text", "Cone 10 glaze")])
        .await;
    assert_eq!(successor.texts(".graph .edge"), ["supersedes"]);
    assert_eq!(
        visitor.get(&path).await.texts("#history strong"),
        [
            "Replaced",
            "Text changed",
            "Details changed",
            "Details changed",
            "Stored"
        ]
    );
    assert_eq!(
        visitor.post(&format!("{path}/restore"), &[]).await.status,
        422
    );
}

#[tokio::test]
async fn each_decision_takes_its_suggestion_off_the_review_queue() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let mut ids = Vec::new();
    for content in [
        "The bisque firing takes about nine hours in the large electric kiln",
        "The bisque firing takes about nine hours in the large electric kilns",
        "Wedge the reclaimed stoneware clay before you throw it on the wheel",
        "Wedge the reclaimed stoneware clay before you throw it on the wheels",
        "Glaze is blue",
        "Glaze is red",
        "Misleading",
        "Popular",
    ] {
        ids.push(server.create(json!({"content": content})).await);
    }
    server
        .call(
            "atom_link",
            json!({"fromAtomID": ids[4], "toAtomID": ids[5], "relationType": "contradicts"}),
        )
        .await;
    server
        .call("atom_feedback", json!({"atomID": ids[6], "signal": -1}))
        .await;
    home.sql()
        .await
        .run(
            "UPDATE atoms SET access_count = 9, last_accessed_at = now() WHERE content = 'Popular'",
        )
        .await;
    let visitor = Visitor::with_key(&server, ADMIN_KEY).await;
    assert_eq!(
        visitor
            .act("/console/review/scan", &[])
            .await
            .texts(".pair")
            .len(),
        3
    );
    eventually("advice is given", async || {
        visitor
            .get("/console/review")
            .await
            .texts("#lifecycle .text")
            == ["Misleading", "Popular"]
    })
    .await;
    for (clash, from, to, keep) in [
        ("duplicate_of", 1, 0, "to"),
        ("duplicate_of", 3, 2, "both"),
        ("contradicts", 4, 5, "from"),
    ] {
        visitor
            .act(
                "/console/review/pair",
                &[
                    ("clash", clash),
                    ("from", &ids[from]),
                    ("to", &ids[to]),
                    ("weight", "1"),
                    ("keep", keep),
                ],
            )
            .await;
    }
    let stale = [
        ("clash", "contradicts"),
        ("from", &ids[4]),
        ("to", &ids[5]),
        ("weight", "1"),
        ("keep", "to"),
    ];
    assert_eq!(
        visitor.post("/console/review/pair", &stale).await.status,
        409
    );
    for (id, response) in [(6, "keep"), (7, "promote")] {
        visitor
            .act(
                "/console/review/advice",
                &[("id", &ids[id]), ("response", response)],
            )
            .await;
    }
    assert!(
        visitor
            .act("/console/review/scan", &[])
            .await
            .texts(".card")
            .is_empty()
    );
    let mut statuses = Vec::new();
    for id in &ids[..6] {
        statuses.push(text(&atom(&server, id).await["status"]));
    }
    assert_eq!(
        statuses,
        [
            "active", "archived", "active", "active", "active", "archived"
        ]
    );
}

#[tokio::test]
async fn a_job_is_started_watched_cancelled_continued_and_downloaded() {
    let (stand_in, home) = research::with_model("").await;
    stand_in.script().hangs_at = Some(3);
    let server = home.serve(&[]).await;
    let visitor = Visitor::with_key(&server, ADMIN_KEY).await;
    let refused = visitor
        .post("/console/research", &[("query", MARKUP), ("rounds", "99")])
        .await;
    assert_eq!(
        (refused.status, refused.texts("[name=query]")),
        (422, vec![MARKUP.to_owned()])
    );
    let path = visitor
        .post(
            "/console/research",
            &[("query", "tidal barrages"), ("rounds", "1")],
        )
        .await
        .location;
    eventually("one topic is done and one is not", async || {
        let states = visitor.get(&path).await.texts("[data-live] .rows .badge");
        ["done", "under way"]
            .iter()
            .all(|it| states.contains(&it.to_string()))
    })
    .await;
    assert_eq!(
        visitor
            .act(&format!("{path}/cancel"), &[])
            .await
            .texts(".heading .badge"),
        ["cancelled"]
    );
    visitor.act(&format!("{path}/continue"), &[]).await;
    research::ended(&server, &json!(path.rsplit('/').next())).await;
    assert_has(
        visitor.get(&path).await.texts("del").concat(),
        foundation_loadtests::stand_in::model::INVENTED,
    );
    assert!(
        visitor
            .get(&format!("{path}/report.md"))
            .await
            .html
            .starts_with("# tidal barrages\n")
    );
}

#[tokio::test]
async fn a_change_shows_its_stage_tasks_leases_budget_and_receipts() {
    let repo = Repo::new().await;
    repo.begin(json!({"title": MARKUP})).await;
    let server = repo
        .home
        .serve(&[("FOUNDRY_MCP_WORKSPACE_ROOTS", repo.root.to_str().unwrap())])
        .await;
    let visitor = Visitor::with_key(&server, ADMIN_KEY).await;
    let path = visitor
        .get("/console/changes")
        .await
        .attribute("a.text", "href");
    let page = visitor.get(&path).await;
    assert_eq!(
        [page.texts("h1"), page.texts("[aria-current=step]")].concat(),
        [MARKUP, "building"]
    );
    for part in ["It says hello", "held by", "unknown, limit"] {
        assert_has(page.text(), part);
    }
    repo.implement();
    repo.advance().await;
    assert!(
        visitor
            .get(&path)
            .await
            .texts(".rows .badge")
            .contains(&"pass".to_owned())
    );
    repo.sh("sed -i 's/\"observation\": \"/&x/' .foundation/receipts/greet/*.json");
    assert!(
        !visitor
            .get(&path)
            .await
            .texts(".rows .badge")
            .contains(&"pass".to_owned())
    );
    assert_has(
        visitor
            .get("/console/changes/greet?workspace=/")
            .await
            .text(),
        "is outside",
    );
}

#[tokio::test]
async fn the_system_page_shows_the_tree_runs_maintenance_and_revokes_a_client() {
    let home = Home::new().with(&connector::SETTINGS);
    let server = home.serve(&[]).await;
    let client = connector::register(&server).await;
    let tokens = connector::tokens(&server, &client, &[]).await;
    let visitor = Visitor::with_key(&server, ADMIN_KEY).await;
    let page = visitor.act("/console/system/maintain", &[]).await;
    assert_eq!(page.texts("#clients strong"), ["<b>Studio</b>"]);
    for part in ["budget ledger", "atom:write", "0 of 32"] {
        assert_has(page.text(), part);
    }
    eventually("the job ends", async || {
        visitor
            .get("/console/system")
            .await
            .text()
            .contains("oauth cleanup: ")
    })
    .await;
    assert!(connector::reads(&server, &tokens).await);
    assert_has(
        visitor
            .act("/console/system/revoke", &[("client", &client)])
            .await
            .text(),
        "no access",
    );
    assert!(!connector::reads(&server, &tokens).await);
    assert_eq!(
        connector::refresh(&server, &client, &tokens, &[]).await["error"],
        "invalid_grant"
    );
}
