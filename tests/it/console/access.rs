//! Who may see and do what.

use super::*;

#[tokio::test]
async fn a_link_works_once_and_a_session_holds_on_any_replica_until_it_or_its_key_ends() {
    let home = Home::new();
    assert_has(
        home.fails(&["open"], &[("PORT", "1")]).await,
        "start `foundation serve`",
    );
    let server = home.serve(&[]).await;
    let stranger = Page::of(server.web.get(server.at("/"))).await;
    assert_eq!(
        (stranger.status, stranger.texts("h1")),
        (401, vec!["Sign in".to_owned()])
    );

    let port = url::Url::parse(&server.url)
        .unwrap()
        .port()
        .unwrap()
        .to_string();
    let elsewhere = home.path("elsewhere");
    for other in [
        ("FOUNDATION_ADMIN_KEY", "another-8d1f0c3e7a"),
        ("FOUNDRY_DATA_DIR", elsewhere.to_str().unwrap()),
    ] {
        assert_has(
            home.fails(&["open"], &[("PORT", &port), other]).await,
            "another key or database",
        );
    }
    assert!(!elsewhere.exists());
    for (next, reached) in [
        ("/console/review", "/console/review"),
        ("//example.com", "/console"),
    ] {
        let sent = connector::form(
            &server,
            "/console/enter",
            &[&[("key", ADMIN_KEY), ("next", next)]],
        );
        assert_eq!(Page::of(sent).await.location, reached);
    }

    let link = link(&home, &server, &["--print"], &[]).await;
    let entered = server.web.get(&link).send().await.unwrap();
    assert_has(
        entered.headers()["set-cookie"].to_str().unwrap(),
        "HttpOnly; SameSite=Lax",
    );
    assert_has(
        entered.headers()["content-security-policy"]
            .to_str()
            .unwrap(),
        "default-src 'none'; script-src 'self';",
    );
    assert_has(
        Page::of(server.web.get(&link)).await.text(),
        "has been used",
    );
    let late = super::link(&home, &server, &["--print"], &[]).await;
    home.sql()
        .await
        .run("UPDATE console_sessions SET expires_at = now()")
        .await;
    assert_eq!(Page::of(server.web.get(late)).await.status, 401);
    assert_eq!(
        Page::of(connector::form(
            &server,
            "/console/enter",
            &[&[("key", "wrong")]]
        ))
        .await
        .status,
        401
    );

    let visitor = Visitor::with_key(&server, ADMIN_KEY).await;
    assert_has(visitor.get("/").await.text(), "foundation import");
    let host = server.at("/").replace("http://", "").replace('/', "");
    let status_at = async |replica: &Http| {
        Page::of(
            replica
                .web
                .get(replica.at("/"))
                .header("host", &host)
                .header("cookie", &visitor.cookie),
        )
        .await
        .status
    };
    assert_eq!(status_at(&*home.serve(&[]).await).await, 200);
    assert_eq!(
        status_at(
            &*home
                .serve(&[("FOUNDATION_ADMIN_KEY", "another-8d1f0c3e7a")])
                .await
        )
        .await,
        401
    );
    assert_eq!(visitor.act("/console/sign-out", &[]).await.status, 401);
}

#[tokio::test]
async fn open_hands_the_browser_a_private_page_and_never_the_link() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let browser = home.write(
        "browser",
        "#!/bin/sh\nstat -c %a \"$1\" >> ~/seen; cat \"$1\" >> ~/seen\n",
    );
    std::fs::set_permissions(
        &browser,
        std::os::unix::fs::PermissionsExt::from_mode(0o700),
    )
    .unwrap();
    let link = link(&home, &server, &[], &[("BROWSER", &browser)]).await;
    let seen = || std::fs::read_to_string(home.path("seen")).unwrap_or_default();
    eventually("the browser opens", async || seen().contains(&link)).await;
    assert!(seen().starts_with("600"));
}

#[tokio::test]
async fn a_form_from_another_site_or_without_its_token_changes_nothing() {
    let home = Home::new();
    let (server, open) = (
        home.serve(&[]).await,
        home.serve_as(&["serve", "--no-auth"], &[]).await,
    );
    let id = server.create(json!({"content": "The kiln is cold"})).await;
    let (page, forget) = (
        format!("/console/memory/{id}"),
        format!("/console/memory/{id}/forget"),
    );
    let mut keyless = Visitor {
        server: open.clone(),
        cookie: String::new(),
        token: String::new(),
    };
    keyless.token = keyless.get(&page).await.attribute("[name=token]", "value");
    for visitor in [Visitor::with_key(&server, ADMIN_KEY).await, keyless.clone()] {
        let forged = Visitor {
            token: "0".repeat(64),
            ..visitor.clone()
        };
        for request in [
            forged.posting(&forget, &[]),
            visitor
                .posting(&forget, &[])
                .header("origin", "http://127.0.0.1:1"),
            visitor
                .posting(&forget, &[])
                .header("sec-fetch-site", "same-site"),
        ] {
            assert_eq!(Page::of(request).await.status, 403);
        }
        assert_eq!(visitor.get(&forget).await.status, 405);
    }
    assert_eq!(atom(&server, &id).await["status"], "active");
    assert_has(keyless.act(&forget, &[]).await.text(), "is forgotten");
}

#[tokio::test]
async fn a_read_only_key_sees_its_namespaces_and_no_way_to_write_and_is_refused_if_it_tries() {
    let home = Home::new();
    let server = home.serve(&[]).await;
    let (one, two) = (
        server.create(json!({"content": "The kiln is cold"})).await,
        server.create(json!({"content": "The kiln is hot"})).await,
    );
    let hidden = server
        .create(
            json!({"content": "The kiln has a secret", "namespace": "vault", "tags": ["sealed"]}),
        )
        .await;
    for other in [&two, &hidden] {
        server
            .call(
                "atom_link",
                json!({"fromAtomID": one, "toAtomID": other, "relationType": "contradicts"}),
            )
            .await;
    }
    let (reader, page) = (
        Visitor::with_key(&server, READ_ONLY_KEY).await,
        format!("/console/memory/{one}"),
    );
    for path in ["/", &page, "/console/review", "/console/system"] {
        let shown = reader.get(path).await;
        assert_eq!(
            (shown.status, shown.texts("main form[method=post]").len()),
            (200, 0),
            "{path}"
        );
        assert_eq!(shown.texts(".top nav a"), ["Memory", "Review", "System"]);
    }
    let fields = [
        ("shown", ""),
        ("content", "x"),
        ("summary", ""),
        ("kind", "fact"),
        ("tags", ""),
        ("importance", "1"),
        ("text", "x"),
        ("query", "x"),
        ("clash", "contradicts"),
        ("from", &one),
        ("to", &two),
        ("weight", "1"),
        ("keep", "both"),
        ("id", &one),
        ("response", "forget"),
        ("client", "x"),
    ];
    let own = ["", "/replace", "/forget", "/restore"].map(|it| format!("{page}{it}"));
    let others = [
        "review/scan",
        "review/pair",
        "review/advice",
        "research",
        "research/x/cancel",
        "research/x/continue",
        "system/maintain",
        "system/revoke",
    ];
    for path in own
        .into_iter()
        .chain(others.map(|it| format!("/console/{it}")))
    {
        assert_eq!(reader.post(&path, &fields).await.status, 403, "{path}");
    }
    assert_eq!(atom(&server, &one).await["version"], 1);

    let narrow = home
        .serve(&[("FOUNDATION_READ_ONLY_NAMESPACES", "default")])
        .await;
    let reader = Visitor::with_key(&narrow, READ_ONLY_KEY).await;
    for path in ["/", "/?q=kiln", &page, "/console/review"] {
        let html = reader.get(path).await.html;
        assert_has(&html, "The kiln is hot");
        for part in ["secret", "vault", "sealed", &hidden] {
            assert_lacks(&html, part);
        }
    }
    for path in [
        "/?namespace=vault",
        &format!("/console/memory/{hidden}"),
        "/console/system",
        "/console/research",
        "/console/changes",
    ] {
        assert_eq!(reader.get(path).await.status, 403, "{path}");
    }
}

#[tokio::test]
async fn the_console_gives_way_to_an_endpoint_at_the_root_and_can_be_turned_off() {
    let home = Home::new();
    let server = home.serve(&[("MCP_PATH", "/")]).await;
    server.remember("The kiln is cold").await;
    assert_eq!(
        Page::of(server.web.get(server.at("/console"))).await.status,
        401
    );
    let server = home.serve(&[("CONSOLE_ENABLED", "false")]).await;
    assert_eq!(Page::of(server.web.get(server.at("/"))).await.status, 404);
}
