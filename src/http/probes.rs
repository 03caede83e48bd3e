//! What an orchestrator and Prometheus ask: whether the process lives, can serve, and how it fares.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use hyper::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use hyper::{HeaderMap, StatusCode};
use serde_json::json;

use super::{bearer, refusal};
use crate::app::{App, Starting};
use crate::auth::Keys;
use crate::db::migrate::{self, Fit};

pub const PATHS: [&str; 3] = ["/live", "/ready", "/health"];

pub struct Probes {
    pub app: Starting,
    pub has_oauth: bool,
    /// None only if no credential is configured at all.
    pub keys: Option<Arc<Keys>>,
}

async fn schema_version(app: &App) -> Result<i32, &'static str> {
    match tokio::time::timeout(Duration::from_secs(2), migrate::fit(&app.database.pool)).await {
        Ok(Ok(Fit::Usable(version))) => Ok(version),
        Ok(Ok(Fit::TooNew(_))) => Err("the schema has become too new for this program"),
        Ok(Ok(Fit::Behind(_))) => Err("the schema is out of date"),
        _ => Err("the database is unavailable"),
    }
}

pub async fn ready(State(probes): State<Arc<Probes>>) -> Response {
    let version = match probes.app.get() {
        Some(app) => schema_version(app).await,
        None => Err("starting"),
    };
    match version {
        Ok(version) => {
            Json(json!({"ok": true, "oauth": probes.has_oauth, "schemaVersion": version}))
                .into_response()
        }
        Err(error) => (
            StatusCode::SERVICE_UNAVAILABLE,
            Json(json!({"ok": false, "error": error})),
        )
            .into_response(),
    }
}

pub async fn metrics(State(probes): State<Arc<Probes>>, headers: HeaderMap) -> Response {
    let is_admin = |keys: &Keys| {
        bearer(&headers)
            .and_then(|it| keys.grants_of(it))
            .is_some_and(|it| it.may_write)
    };
    if !probes.keys.as_deref().is_none_or(is_admin) {
        return (
            [(WWW_AUTHENTICATE, "Bearer")],
            refusal(StatusCode::UNAUTHORIZED, "Metrics need the admin key"),
        )
            .into_response();
    }
    let mut is_up = false;
    if let Some(app) = probes.app.get() {
        app.set_gauges().await;
        is_up = schema_version(app).await.is_ok();
    }
    metrics::gauge!("foundation_db_up").set(u8::from(is_up));
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4")],
        crate::telemetry::metrics::render(),
    )
        .into_response()
}
