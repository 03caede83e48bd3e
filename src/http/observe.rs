//! Gives each request an id, a span and its place in the metrics.

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;
use hyper::header::HeaderValue;
use hyper::{Method, StatusCode};
use tracing::{Instrument, Span};

use crate::telemetry::metrics::Timer;
use crate::telemetry::traces;

const REQUEST_ID: &str = "x-request-id";

/// Counts a request when it is dropped, so that one whose client left is counted too.
struct Counted {
    route: String,
    status: Option<StatusCode>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        // 499 is what proxies call a request whose client left.
        let status = self.status.as_ref().map_or("499", StatusCode::as_str);
        let labels = [("route", self.route.clone()), ("status", status.to_owned())];
        metrics::counter!("foundation_http_requests_total", &labels).increment(1);
    }
}

pub async fn request(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let id = header(REQUEST_ID)
        .filter(|id| (1..=128).contains(&id.len()))
        .map_or_else(|| uuid::Uuid::new_v4().to_string(), str::to_owned);
    // The route's pattern, and never the path, which is the caller's to choose.
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map_or("other", MatchedPath::as_str)
        .to_owned();
    // At the highest level, so that a warning has the id whatever the log level is.
    let logged = tracing::error_span!("request", request_id = id);
    // Probes and scrapes would drown the traces that matter.
    let traced = match request.method() == Method::POST {
        true => traces::continued(logged.in_scope(|| traces::request("POST", &route)), header),
        false => Span::none(),
    };
    let _timer = Timer::start(
        metrics::histogram!("foundation_http_request_duration_seconds", "route" => route.clone()),
    );
    let mut counted = Counted {
        route,
        status: None,
    };
    let mut response = next
        .run(request)
        .instrument(traced.clone())
        .instrument(logged.clone())
        .await;
    let status = response.status();
    logged
        .in_scope(|| tracing::debug!(route = counted.route, status = status.as_u16(), "answered"));
    traced.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        traces::fail(&traced, status.as_str());
    }
    counted.status = Some(status);
    response.headers_mut().extend(
        HeaderValue::from_str(&id)
            .map(|id| (hyper::header::HeaderName::from_static(REQUEST_ID), id)),
    );
    response
}
