//! The OAuth flow, as a connector drives it.

use axum::{Json, Router, routing::get};
use serde_json::{Value, json};

use crate::support::connector::*;
use crate::support::*;

#[tokio::test]
async fn a_flow_starts_on_one_process_and_ends_on_another() {
    let home = Home::new()
        .with(&SETTINGS)
        .with(&[("OAUTH_DEFAULT_NAMESPACES", "default,project:*")]);
    let (one, two) = (home.serve(&[]).await, home.serve(&[]).await);
    let challenge = one
        .with_key("none")
        .post("{}")
        .send()
        .await
        .unwrap()
        .headers()["www-authenticate"]
        .to_str()
        .unwrap()
        .to_owned();
    assert_has(
        &challenge,
        &format!("resource_metadata=\"{ISSUER}/.well-known/oauth-protected-resource/mcp\""),
    );
    let get = |path| one.get_json(path);
    assert_eq!(
        get("/.well-known/oauth-protected-resource/mcp").await["resource"],
        RESOURCE
    );
    let metadata = get("/.well-known/oauth-authorization-server").await;
    assert_eq!(
        json!([
            metadata["issuer"],
            metadata["code_challenge_methods_supported"]
        ]),
        json!([ISSUER, ["S256"]])
    );

    let client = register(&one).await;
    let (_, consent) = page(&two, &client, &[("state", "\"><script>")]).await;
    assert!(
        [
            "app.example.com",
            "project:*",
            "change and delete",
            "Studio"
        ]
        .iter()
        .all(|part| consent.contains(part)),
        "{consent}"
    );
    assert!(!consent.contains("<b>") && !consent.contains("<script>"));
    let denied = redirect(&one, &client, &[("decision", "deny"), ("password", "")]).await;
    assert_eq!(
        [&denied["error"], &denied["iss"]],
        ["access_denied", ISSUER]
    );
    let approved = redirect(&one, &client, &[]).await;
    assert_eq!([&approved["state"], &approved["iss"]], ["a b&c", ISSUER]);

    let tokens = exchange(&two, &client, &approved["code"], &[]).await;
    assert_eq!(
        keys(&tokens),
        "access_token token_type expires_in refresh_token scope"
    );
    let connector = one.with_key(&text(&tokens["access_token"]));
    connector.remember("The kiln is cold").await;
    assert_has(
        connector
            .refusal(
                "memory_remember",
                json!({"text": "x", "namespace": "personal"}),
            )
            .await,
        "HTTP 403",
    );
    assert_lacks(
        home.sql()
            .await
            .one("SELECT json_agg(oauth_tokens) FROM oauth_tokens")
            .await,
        &text(&tokens["access_token"]),
    );
    assert!(!reads(&one, &json!({"access_token": tokens["refresh_token"]})).await);
    assert!(
        !reads(
            &*home
                .serve(&[("PUBLIC_BASE_URL", "https://other.example.com")])
                .await,
            &tokens
        )
        .await
    );

    let regranted = home.ok(&["oauth-namespaces", &client, "personal"]).await;
    assert_has(regranted, r#""revokedTokens":2"#);
    assert!(!reads(&one, &tokens).await);
    assert_has(page(&one, &client, &[]).await.1, "<code>personal</code>");
}

#[tokio::test]
async fn a_request_that_does_not_match_is_refused() {
    let home = Home::new().with(&SETTINGS);
    let server = home.serve(&[]).await;
    for uri in [
        "http://app.example.com/",
        "https://user@app.example.com/",
        "https://app.example.com/#x",
        "javascript:alert(1)",
    ] {
        assert_eq!(
            registration(&server, json!({"redirect_uris": [uri]}))
                .await
                .json::<Value>()
                .await
                .unwrap()["error"],
            "invalid_client_metadata"
        );
    }
    let (client, stranger) = (register(&server).await, register(&server).await);
    for change in [
        ("redirect_uri", "https://app.example.com/other"),
        ("redirect_uri", "https://app.example.com:8443/callback"),
        ("code_challenge_method", "plain"),
        ("resource", ISSUER),
        ("client_id", "no\0one"),
    ] {
        assert_eq!(page(&server, &client, &[change]).await.0, 400, "{change:?}");
    }
    assert_eq!(
        page(
            &server,
            &client,
            &[("redirect_uri", "http://localhost:54321/callback")]
        )
        .await
        .0,
        200
    );

    let code = &redirect(&server, &client, &[]).await["code"];
    for change in [
        ("code_verifier", CHALLENGE),
        ("redirect_uri", "http://localhost/callback"),
        ("client_id", &stranger),
        ("resource", ISSUER),
    ] {
        assert_eq!(
            exchange(&server, &client, code, &[change]).await["error"],
            "invalid_grant",
            "{change:?}"
        );
    }
    assert_eq!(
        exchange(&server, "unknown", code, &[]).await["error"],
        "invalid_client"
    );
    let tokens = exchange(&server, &client, code, &[]).await;
    assert!(reads(&server, &tokens).await);
    assert_eq!(
        exchange(&server, &client, code, &[]).await["error"],
        "invalid_grant"
    );
    assert!(
        !reads(&server, &tokens).await,
        "a replayed code ends what it gave"
    );

    let code = &redirect(&server, &client, &[]).await["code"];
    home.sql()
        .await
        .run("UPDATE oauth_authorization_codes SET expires_at = now()")
        .await;
    assert_eq!(
        exchange(&server, &client, code, &[]).await["error"],
        "invalid_grant"
    );
    let closed = home
        .serve(&[("OAUTH_ALLOW_DYNAMIC_REGISTRATION", "false")])
        .await;
    assert_eq!(
        registration(&closed, json!({"redirect_uris": [REDIRECT]}))
            .await
            .status(),
        403
    );
}

#[tokio::test]
async fn scopes_bound_a_token_and_a_refresh_cannot_widen_them() {
    let home = Home::new().with(&SETTINGS);
    let server = home.serve(&[]).await;
    let client = register(&server).await;
    let reader = tokens(&server, &client, &[("scope", "")]).await;
    assert_eq!(reader["scope"], "atom:read offline_access");
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "memory_remember", "arguments": {"text": "x"}}});
    let refused = server
        .with_key(&text(&reader["access_token"]))
        .post(call.to_string())
        .send()
        .await
        .unwrap();
    assert!(
        refused.status() == 403
            && refused.headers()["www-authenticate"]
                .to_str()
                .unwrap()
                .contains("insufficient_scope")
    );
    assert_eq!(
        refresh(&server, &client, &reader, &[("scope", "atom:write")]).await["error"],
        "invalid_grant"
    );
    assert!(
        reads(&server, &refresh(&server, &client, &reader, &[]).await).await,
        "a refused request does not spend the token"
    );

    let brief = tokens(&server, &client, &[("scope", "atom:read")]).await;
    assert!(brief.get("refresh_token").is_none());
    home.sql()
        .await
        .run("UPDATE oauth_tokens SET expires_at = now()")
        .await;
    assert!(!reads(&server, &brief).await);
}

#[tokio::test]
async fn a_replay_or_a_revocation_ends_one_family_and_no_other() {
    let home = Home::new().with(&SETTINGS);
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let client = register(&server).await;
    let (first, other) = (
        tokens(&server, &client, &[]).await,
        tokens(&server, &client, &[]).await,
    );
    let second = refresh(&server, &client, &first, &[]).await;
    assert!(reads(&server, &second).await);
    sql.run("UPDATE oauth_tokens SET revoked_at = revoked_at - interval '3 days'")
        .await;
    foundation::auth::oauth::clean_up(&sql.0).await.unwrap();

    assert_eq!(
        refresh(&server, &client, &first, &[]).await["error"],
        "invalid_grant"
    );
    assert_eq!(
        [
            reads(&server, &first).await,
            reads(&server, &second).await,
            reads(&server, &other).await
        ],
        [false, false, true]
    );
    assert_eq!(
        refresh(&server, &client, &second, &[]).await["error"],
        "invalid_grant"
    );

    let revoke = async |token: &Value| {
        assert_eq!(
            form(&server, "/revoke", &[&[("token", &text(token))]])
                .send()
                .await
                .unwrap()
                .status(),
            200
        )
    };
    revoke(&other["access_token"]).await;
    assert!(!reads(&server, &other).await);
    let renewed = refresh(&server, &client, &other, &[]).await;
    revoke(&renewed["refresh_token"]).await;
    assert!(!reads(&server, &renewed).await);
}

#[tokio::test]
async fn wrong_passwords_lock_out_only_their_sender() {
    let home = Home::new()
        .with(&SETTINGS)
        .with(&[("TRUSTED_PROXIES", "127.0.0.1")]);
    let servers = [home.serve(&[]).await, home.serve(&[]).await];
    let (client, other) = (register(&servers[0]).await, register(&servers[0]).await);
    let attempt = async |number: usize, client: &str, password: &str, from: &str| {
        let request = approval(&servers[number % 2], client, &[("password", password)]);
        request
            .header("x-forwarded-for", format!("192.0.2.{number}, {from}"))
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    };
    let burst = futures_util::future::join_all(
        (0..14).map(|number| attempt(number, &client, "guess", "198.51.100.7")),
    )
    .await;
    assert_eq!(burst.iter().filter(|status| **status == 401).count(), 10);
    assert_eq!(attempt(0, &client, PASSWORD, "198.51.100.7").await, 429);
    assert_eq!(attempt(0, &client, PASSWORD, "198.51.100.8").await, 302);
    assert_eq!(attempt(0, &other, PASSWORD, "198.51.100.7").await, 302);

    home.sql().await.run("INSERT INTO oauth_login_failures (peer, client_id) SELECT '198.51.100.7', n FROM generate_series(1, 40) AS n").await;
    assert_eq!(
        attempt(0, &other, PASSWORD, "198.51.100.7").await,
        429,
        "new clients do not buy endless guesses"
    );
}

#[tokio::test]
async fn a_client_can_be_named_by_its_metadata_document() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let client = format!("{origin}/client.json");
    let document =
        json!({"client_id": client, "client_name": "Studio", "redirect_uris": [REDIRECT]});
    tokio::spawn(
        axum::serve(
            listener,
            Router::new().fallback(get(async move || Json(document))),
        )
        .into_future(),
    );

    let home = Home::new().with(&SETTINGS);
    let guarded = home.serve(&[]).await;
    assert_has(page(&guarded, &client, &[]).await.1, "not an HTTPS address");
    assert_has(
        page(&guarded, &client.replace("http:", "https:"), &[])
            .await
            .1,
        "not on the public internet",
    );

    let server = home
        .serve(&[("OAUTH_PRIVATE_METADATA_ORIGINS", &origin)])
        .await;
    assert_has(
        page(&server, &format!("{origin}/impostor.json"), &[])
            .await
            .1,
        "must be JSON with this client_id",
    );
    assert!(reads(&server, &tokens(&server, &client, &[]).await).await);
    home.ok(&["oauth-namespaces", &client, "personal"]).await;
    home.sql()
        .await
        .run(
            "UPDATE oauth_clients SET fetched_at = now() - interval '1 day', client_name = 'Stale'",
        )
        .await;
    let (_, consent) = page(&server, &client, &[]).await;
    assert!(consent.contains("Studio") && consent.contains("<code>personal</code>"));
}

#[tokio::test]
async fn research_needs_its_scope_and_a_client_sees_only_its_own_jobs() {
    use crate::research::{begin, envelope, home_with};
    let stand_in = foundation_loadtests::stand_in::StandIn::start()
        .await
        .unwrap();
    let home = home_with(&stand_in, "").with(&SETTINGS);
    let server = home.serve(&[]).await;
    let signed_in = async |changes: Fields<'_>| {
        server.with_key(&text(
            &tokens(&server, &register(&server).await, changes).await["access_token"],
        ))
    };
    let (plain, creator, other) = (
        signed_in(&[]).await,
        signed_in(&[("research", "yes")]).await,
        signed_in(&[("scope", "research")]).await,
    );
    let job = json!({"research_id": begin(&creator, json!({"query": "wells"})).await});
    for (caller, code) in [
        (&plain, json!("AUTHORIZATION")),
        (&other, json!("NOT_FOUND")),
        (&creator, Value::Null),
        (&server, Value::Null),
    ] {
        assert_eq!(
            envelope(caller, "deep-research-status", job.clone()).await["data"]["error_code"],
            code
        );
    }
    assert!(
        other
            .try_call(
                "memory_recall",
                json!({"query": "wells", "namespace": "default"})
            )
            .await
            .is_err()
    );
    let chosen = envelope(
        &creator,
        "deep-research",
        json!({"query": "wells", "provider_id": "claude"}),
    )
    .await;
    assert_has(text(&chosen["error"]), "not in the server's settings");
}
