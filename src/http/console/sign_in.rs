//! Signing in, with a one-time link or a key, and out.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Extension, Form, Query, State};
use axum::response::IntoResponse;
use hyper::header::{COOKIE, HOST, SET_COOKIE};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use serde::Deserialize;

use super::gate::header_text;
use super::page::{Answer, Visit, go_to, render_as};
use super::{Console, HOME};
use crate::auth::sessions::SESSION_TERM;
use crate::http::guard::Peer;

#[derive(Template)]
#[template(path = "console/sign_in.html")]
struct SignIn {
    problem: Option<&'static str>,
}

pub fn ask(problem: Option<&'static str>) -> Answer {
    render_as(StatusCode::UNAUTHORIZED, SignIn { problem })
}

fn host(headers: &HeaderMap) -> Option<Authority> {
    header_text(headers, HOST)?.parse().ok()
}

/// A host's ports share its cookies, so two servers on one machine need two names.
fn cookie_name(headers: &HeaderMap) -> String {
    format!(
        "foundation_session_{}",
        host(headers).and_then(|it| it.port_u16()).unwrap_or(0)
    )
}

pub fn session_token(headers: &HeaderMap) -> Option<&str> {
    let name = cookie_name(headers);
    let mut cookies = header_text(headers, COOKIE)?.split(';');
    cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
}

/// Goes to the first page with the session set or, for None, cleared.
fn home_with(console: &Console, headers: &HeaderMap, session: Option<&str>) -> Answer {
    let public = console.config.server.public_base_url.as_ref();
    let is_tls = public
        .zip(host(headers))
        .is_some_and(|(url, host)| url.scheme() == "https" && url.host_str() == Some(host.host()));
    let cookie = format!(
        "{}={}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{}",
        cookie_name(headers),
        session.unwrap_or_default(),
        session.map_or(0, |_| SESSION_TERM.as_secs()),
        if is_tls { "; Secure" } else { "" }
    );
    Ok(([(SET_COOKIE, cookie)], go_to(HOME)?).into_response())
}

#[derive(Deserialize)]
pub struct Link {
    token: Option<String>,
}

pub async fn with_link(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Query(link): Query<Link>,
) -> Answer {
    let (Some(sessions), Some(token)) = (console.sessions()?, link.token) else {
        return go_to(HOME);
    };
    match sessions.redeem(&token).await? {
        Some(session) => home_with(&console, &headers, Some(&session)),
        None if sessions
            .grants_of(session_token(&headers).unwrap_or_default())
            .await?
            .is_some() =>
        {
            go_to(HOME)
        }
        None => ask(Some(
            "This link has been used, has expired, or was made with another key or database than this server's.",
        )),
    }
}

#[derive(Deserialize)]
pub struct Given {
    key: String,
}

pub async fn with_key(
    State(console): State<Arc<Console>>,
    Extension(Peer(peer)): Extension<Peer>,
    headers: HeaderMap,
    Form(given): Form<Given>,
) -> Answer {
    let attempt = async {
        let Some(sessions) = console.sessions()? else {
            return go_to(HOME);
        };
        match sessions.keys.find(crate::text::normalize::trim(&given.key)) {
            Some(key) => home_with(&console, &headers, Some(&sessions.begin(key).await?)),
            None => ask(Some("That is not a key of this server.")),
        }
    };
    Ok(console
        .sign_ins
        .apply(peer, async { attempt.await.into_response() })
        .await)
}

pub async fn leave(visit: Visit, headers: HeaderMap) -> Answer {
    if let (Some(sessions), Some(token)) = (visit.console.sessions()?, session_token(&headers)) {
        sessions.end(token).await?;
    }
    home_with(&visit.console, &headers, None)
}
