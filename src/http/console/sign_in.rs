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
struct SignIn<'a> {
    problem: Option<&'static str>,
    next: &'a str,
}

/// `next` is where to go afterwards.
pub fn ask(problem: Option<&'static str>, next: &str) -> Answer {
    render_as(StatusCode::UNAUTHORIZED, SignIn { problem, next })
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

/// Goes to `next`, if that is a page of the console, with the session set or, for None, cleared.
fn go_with(console: &Console, headers: &HeaderMap, session: Option<&str>, next: &str) -> Answer {
    let is_ours = next.starts_with(HOME) && next.bytes().all(|it| it.is_ascii_graphic());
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
    Ok((
        [(SET_COOKIE, cookie)],
        go_to(if is_ours { next } else { HOME })?,
    )
        .into_response())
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
    let held = sessions
        .grants_of(session_token(&headers).unwrap_or_default())
        .await?;
    match sessions.redeem(&token).await? {
        // A session that grants the same is kept, so that the forms in other tabs stay good.
        Some(session) if sessions.grants_of(&session).await? != held => {
            go_with(&console, &headers, Some(&session), HOME)
        }
        None if held.is_none() => ask(Some("This link has been used, or has expired."), ""),
        _ => go_to(HOME),
    }
}

#[derive(Deserialize)]
pub struct Given {
    key: String,
    #[serde(default)]
    next: String,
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
            Some(key) => go_with(
                &console,
                &headers,
                Some(&sessions.begin(key).await?),
                &given.next,
            ),
            None => ask(Some("That is not a key of this server."), &given.next),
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
    go_with(&visit.console, &headers, None, HOME)
}
