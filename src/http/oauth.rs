//! The OAuth routes.

use std::sync::Arc;

use askama::Template;
use axum::extract::rejection::{FormRejection, JsonRejection};
use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Form, Json, Router};
use hyper::StatusCode;
use hyper::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};
use serde::Deserialize;
use serde_json::json;

use super::guard::Peer;
use super::rate_limit::RateLimit;
use crate::app::Starting;
use crate::auth::oauth::{
    Authority, Authorization, Consent, Flow, Refusal, Registration, TokenRequest,
};
use crate::config::Config;

struct Routes {
    authority: Arc<Authority>,
    app: Starting,
    rate_limit: RateLimit,
}

type Shared = State<Arc<Routes>>;

impl Routes {
    async fn flow(&self) -> Flow<'_> {
        self.authority.with(&self.app.wait().await.database.pool)
    }
}

pub fn router(config: &Config, authority: Arc<Authority>, app: Starting) -> Router {
    let routes = Arc::new(Routes {
        authority,
        app,
        rate_limit: RateLimit::new(config.oauth.rate_limit_per_minute),
    });
    let resource = get(async |State(routes): Shared| Json(routes.authority.resource_metadata()));
    let server = get(async |State(routes): Shared| Json(routes.authority.server_metadata()));
    Router::new()
        .route("/register", post(register))
        .route("/authorize", get(ask).post(decide))
        .route("/token", post(token))
        .route("/revoke", post(revoke))
        .layer(DefaultBodyLimit::max(
            config.server.max_request_bytes.min(64 << 10),
        ))
        .layer(middleware::from_fn_with_state(Arc::clone(&routes), protect))
        .route("/.well-known/oauth-protected-resource", resource.clone())
        .route("/.well-known/oauth-protected-resource/{*path}", resource)
        .route("/.well-known/oauth-authorization-server", server)
        .with_state(routes)
}

async fn protect(
    State(routes): Shared,
    Extension(Peer(peer)): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (
            CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'",
        ),
        (X_FRAME_OPTIONS, "DENY"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Under no-referrer a browser posts the form with a null Origin, which the guard refuses.
        (REFERRER_POLICY, "same-origin"),
    ];
    (
        headers,
        routes.rate_limit.apply(peer, next.run(request)).await,
    )
        .into_response()
}

fn status_and_code(refusal: &Refusal) -> (StatusCode, &'static str) {
    match refusal {
        Refusal::Metadata(_) => (StatusCode::BAD_REQUEST, "invalid_client_metadata"),
        Refusal::Request(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
        Refusal::Grant(_) => (StatusCode::BAD_REQUEST, "invalid_grant"),
        // This is what makes a connector register again.
        Refusal::UnknownClient => (StatusCode::UNAUTHORIZED, "invalid_client"),
        Refusal::RegistrationClosed => (StatusCode::FORBIDDEN, "access_denied"),
        Refusal::WrongPassword => (StatusCode::UNAUTHORIZED, "access_denied"),
        Refusal::LockedOut => (StatusCode::TOO_MANY_REQUESTS, "access_denied"),
        Refusal::Database(_) => (StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable"),
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        if let Self::Database(error) = &self {
            tracing::warn!(%error, "an OAuth request failed");
        }
        let (status, code) = status_and_code(&self);
        (
            status,
            Json(json!({"error": code, "error_description": self.to_string()})),
        )
            .into_response()
    }
}

/// For a person in a browser.
fn as_text(refusal: Refusal) -> (StatusCode, String) {
    let status = if matches!(refusal, Refusal::UnknownClient) {
        StatusCode::BAD_REQUEST
    } else {
        status_and_code(&refusal).0
    };
    (status, refusal.to_string())
}

async fn register(
    State(routes): Shared,
    body: Result<Json<Registration>, JsonRejection>,
) -> Result<Response, Refusal> {
    let Json(registration) = body.map_err(|rejection| Refusal::Metadata(rejection.body_text()))?;
    Ok((
        StatusCode::CREATED,
        Json(routes.flow().await.register(registration).await?),
    )
        .into_response())
}

#[derive(Template)]
#[template(path = "consent.html")]
struct ConsentPage<'a> {
    consent: &'a Consent,
    problem: Option<String>,
}

fn page(status: StatusCode, consent: &Consent, problem: Option<String>) -> Response {
    match (ConsentPage { consent, problem }).render() {
        Ok(html) => (status, Html(html)).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn ask(
    State(routes): Shared,
    Query(request): Query<Authorization>,
) -> Result<Response, (StatusCode, String)> {
    Ok(page(
        StatusCode::OK,
        &routes
            .flow()
            .await
            .consent(request)
            .await
            .map_err(as_text)?,
        None,
    ))
}

#[derive(Deserialize)]
struct Decision {
    #[serde(flatten)]
    request: Authorization,
    #[serde(default)]
    decision: String,
    #[serde(default)]
    password: String,
    research: Option<String>,
}

async fn decide(
    State(routes): Shared,
    Extension(Peer(peer)): Extension<Peer>,
    Form(form): Form<Decision>,
) -> Result<Response, (StatusCode, String)> {
    let flow = routes.flow().await;
    let mut consent = flow.consent(form.request).await.map_err(as_text)?;
    if form.research.is_some() && form.decision == "approve" {
        consent.add_research();
    }
    let target = match form.decision.as_str() {
        "approve" => flow.approve(&consent, &form.password, peer).await,
        _ => Ok(flow.deny(&consent)),
    };
    Ok(match target.map_err(as_text) {
        Ok(url) => (StatusCode::FOUND, [(LOCATION, url.as_str())]).into_response(),
        Err((status, problem)) => page(status, &consent, Some(problem)),
    })
}

async fn token(
    State(routes): Shared,
    body: Result<Form<TokenRequest>, FormRejection>,
) -> Result<Response, Refusal> {
    let Form(request) =
        body.map_err(|_| Refusal::Grant("The body must be a form that gives each field once"))?;
    Ok(Json(routes.flow().await.exchange(request).await?).into_response())
}

#[derive(Deserialize)]
struct Revocation {
    token: String,
}

async fn revoke(
    State(routes): Shared,
    body: Result<Form<Revocation>, FormRejection>,
) -> Result<Response, Refusal> {
    let Form(request) =
        body.map_err(|_| Refusal::Request("The body must be a form with a token".to_owned()))?;
    routes.flow().await.revoke(&request.token).await?;
    Ok(Json(json!({})).into_response())
}
