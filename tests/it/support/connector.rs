//! A connector's side of the OAuth flow.

use std::collections::HashMap;

use reqwest::Response;
use serde_json::{Value, json};

use super::{Http, Mcp, text};

pub const ISSUER: &str = "https://memory.example.com";
pub const RESOURCE: &str = "https://memory.example.com/mcp";
pub const PASSWORD: &str = "correct horse battery";
pub const REDIRECT: &str = "https://app.example.com/callback";
// The example pair of RFC 7636.
pub const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
pub const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

pub const SETTINGS: [(&str, &str); 4] = [
    ("OAUTH_ENABLED", "true"),
    ("PUBLIC_BASE_URL", ISSUER),
    ("OAUTH_LOGIN_PASSWORD", PASSWORD),
    ("OAUTH_RATE_LIMIT_PER_MINUTE", "0"),
];

pub type Fields<'a> = &'a [(&'a str, &'a str)];

/// Later fields replace earlier ones.
pub fn encoded(fields: &[Fields]) -> String {
    let fields: HashMap<_, _> = fields.concat().into_iter().collect();
    url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields)
        .finish()
}

pub fn form(server: &Http, path: &str, fields: &[Fields]) -> reqwest::RequestBuilder {
    server
        .web
        .post(server.at(path))
        .header("content-type", "application/x-www-form-urlencoded")
        .body(encoded(fields))
}

pub fn asking(client: &str) -> [(&str, &str); 8] {
    [
        ("response_type", "code"),
        ("client_id", client),
        ("redirect_uri", REDIRECT),
        ("code_challenge", CHALLENGE),
        ("code_challenge_method", "S256"),
        ("resource", RESOURCE),
        ("scope", "atom:write offline_access openid"),
        ("state", "a b&c"),
    ]
}

pub async fn registration(server: &Http, metadata: Value) -> Response {
    server
        .web
        .post(server.at("/register"))
        .json(&metadata)
        .send()
        .await
        .unwrap()
}

pub async fn register(server: &Http) -> String {
    let metadata = json!({"client_name": "<b>Studio</b>", "redirect_uris": [REDIRECT, "http://localhost/callback"]});
    text(
        &registration(server, metadata)
            .await
            .json::<Value>()
            .await
            .unwrap()["client_id"],
    )
}

pub async fn page(server: &Http, client: &str, changes: Fields<'_>) -> (u16, String) {
    let response = server
        .web
        .get(server.at(&format!(
            "/authorize?{}",
            encoded(&[&asking(client), changes])
        )))
        .send()
        .await
        .unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

pub fn approval(server: &Http, client: &str, changes: Fields) -> reqwest::RequestBuilder {
    form(
        server,
        "/authorize",
        &[
            &asking(client),
            &[("decision", "approve"), ("password", PASSWORD)],
            changes,
        ],
    )
}

pub async fn redirect(server: &Http, client: &str, changes: Fields<'_>) -> HashMap<String, String> {
    let response = approval(server, client, changes).send().await.unwrap();
    assert_eq!(response.status(), 302);
    url::Url::parse(response.headers()["location"].to_str().unwrap())
        .unwrap()
        .query_pairs()
        .into_owned()
        .collect()
}

async fn token_reply(server: &Http, fields: Fields<'_>, changes: Fields<'_>) -> Value {
    form(server, "/token", &[fields, changes])
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap()
}

pub async fn exchange(server: &Http, client: &str, code: &str, changes: Fields<'_>) -> Value {
    let fields = [
        ("grant_type", "authorization_code"),
        ("client_id", client),
        ("code", code),
        ("redirect_uri", REDIRECT),
        ("code_verifier", VERIFIER),
        ("resource", RESOURCE),
    ];
    token_reply(server, &fields, changes).await
}

pub async fn tokens(server: &Http, client: &str, changes: Fields<'_>) -> Value {
    exchange(
        server,
        client,
        &redirect(server, client, changes).await["code"],
        &[],
    )
    .await
}

pub async fn refresh(server: &Http, client: &str, tokens: &Value, changes: Fields<'_>) -> Value {
    let fields = [
        ("grant_type", "refresh_token"),
        ("client_id", client),
        ("refresh_token", &text(&tokens["refresh_token"])),
    ];
    token_reply(server, &fields, changes).await
}

pub async fn reads(server: &Http, tokens: &Value) -> bool {
    server
        .with_key(&text(&tokens["access_token"]))
        .try_call("memory_recall", json!({"query": "kiln"}))
        .await
        .is_ok()
}
