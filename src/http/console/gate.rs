//! What every console request passes: admission, the session, and the checks against cross-site forms.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, StatusCode};
use subtle::ConstantTimeEq;

use super::page::{Problem, Visit};
use super::{Console, sign_in};
use crate::app::App;
use crate::auth::Grants;
use crate::auth::sessions::Sessions;
use crate::crypto;
use crate::http::admission::Refused;

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// The body, for the check of its form token.
#[derive(Clone)]
struct Posted(Bytes);

impl Console {
    pub(super) fn app(&self) -> Result<&App, Problem> {
        self.app
            .get()
            .ok_or_else(|| Problem::unavailable("Foundation is starting. Reload in a moment."))
    }

    pub(super) fn sessions(&self) -> Result<Option<Sessions<'_>>, Problem> {
        let pool = &self.app()?.database.pool;
        Ok(self.keys.as_deref().map(|keys| Sessions { keys, pool }))
    }

    async fn visit(self: &Arc<Self>, headers: &HeaderMap) -> Result<Option<Visit>, Problem> {
        let (token, grants) = match (self.sessions()?, sign_in::session_token(headers)) {
            (None, _) => (self.keyless_token.as_str(), Some(Grants::keyless())),
            (Some(sessions), Some(token)) => (token, sessions.grants_of(token).await?),
            (Some(_), None) => return Ok(None),
        };
        Ok(grants.map(|grants| Visit {
            console: Arc::clone(self),
            form_token: crypto::sha256_hex(format!("form {token}")),
            grants,
        }))
    }
}

pub(super) fn header_text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Another port of this machine counts as elsewhere too, though it shares our cookies.
fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    match (
        header_text(headers, "sec-fetch-site"),
        header_text(headers, header::ORIGIN),
    ) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").map(|(_, host)| host) != header_text(headers, header::HOST)
        }
        (None, None) => false,
    }
}

fn stale_form() -> Problem {
    Problem::new(
        StatusCode::FORBIDDEN,
        "This form is out of date, or came from another site. Go back, copy what you typed, and then reload the page.",
    )
}

pub(super) async fn admit(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Response {
    let admitted = async {
        let (mut parts, body) = request.into_parts();
        if parts.method == Method::POST && is_from_elsewhere(&parts.headers) {
            return Err(stale_form());
        }
        let refuse = |refused| match refused {
            Refused::TooLarge => Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                crate::mcp::wire::too_large(console.config.server.max_request_bytes),
            ),
            Refused::TooSlow => Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "The form did not arrive whole.",
            ),
            Refused::Overloaded => {
                Problem::unavailable("The server is overloaded. Try again shortly.")
            }
        };
        let mut received = console.admission.receive(body).await.map_err(refuse)?;
        let _ticket = console
            .admission
            .admit(&mut received, false)
            .await
            .map_err(refuse)?;
        let bytes = Bytes::from(received.bytes);
        parts.extensions.insert(Posted(bytes.clone()));
        Ok(next
            .run(Request::from_parts(parts, Body::from(bytes)))
            .await)
    };
    let mut response = Problem::dress(admitted.await.into_response(), None).await;
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub(super) async fn identify(
    State(console): State<Arc<Console>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let Some(visit) = console.visit(request.headers()).await? else {
        let lost = (request.method() == Method::POST).then_some("You are signed out, so nothing was changed. Sign in, go back, and send the form again.");
        let wanted = request
            .uri()
            .path_and_query()
            .filter(|_| request.method() == Method::GET);
        return sign_in::ask(lost, wanted.map_or("", |it| it.as_str()));
    };
    if request.method() == Method::POST {
        let body = request
            .extensions()
            .get::<Posted>()
            .map_or(&[][..], |it| &it.0);
        let is_ours = url::form_urlencoded::parse(body).any(|(name, value)| {
            name == "token" && value.as_bytes().ct_eq(visit.form_token.as_bytes()).into()
        });
        if !is_ours {
            return Err(stale_form());
        }
    }
    request.extensions_mut().insert(visit.clone());
    Ok(Problem::dress(next.run(request).await, Some(&visit)).await)
}
