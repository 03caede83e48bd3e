//! The MCP endpoint: authenticates, bounds and screens a request, then hands it to the library.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Extension, Request, State};
use axum::response::{IntoResponse, Response};
use hyper::header::{ALLOW, HeaderName, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, StatusCode};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use tower::ServiceExt;

use super::admission::{Admission, Refused};
use super::guard::Peer;
use super::rate_limit::RateLimit;
use crate::app::Starting;
use crate::auth::oauth::{self, Authority};
use crate::auth::{Denied, Grants, Keys};
use crate::config::Config;
use crate::mcp::{self, Caller, wire};

const UNAUTHORIZED: i32 = -32001;
const SERVER_ERROR: i32 = -32000;

pub struct Endpoint {
    service: StreamableHttpService<mcp::Server, NeverSessionManager>,
    keys: Option<Arc<Keys>>,
    authority: Option<Arc<Authority>>,
    app: Starting,
    rate_limit: RateLimit,
    admission: Arc<Admission>,
    most_bytes: usize,
}

fn rpc_refusal(status: StatusCode, code: i32, message: &str) -> Response {
    (status, Json(wire::error(Value::Null, code, message))).into_response()
}

fn unavailable(message: &str) -> Response {
    (
        [(RETRY_AFTER, "1")],
        rpc_refusal(StatusCode::SERVICE_UNAVAILABLE, SERVER_ERROR, message),
    )
        .into_response()
}

pub async fn handle(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(Peer(peer)): Extension<Peer>,
    request: Request,
) -> Response {
    endpoint
        .rate_limit
        .apply(peer, endpoint.respond(request))
        .await
}

impl Endpoint {
    pub fn new(
        config: &Config,
        app: Starting,
        server: mcp::Server,
        keys: Option<Arc<Keys>>,
        authority: Option<Arc<Authority>>,
        admission: Arc<Admission>,
    ) -> Self {
        let most_bytes = config.server.max_request_bytes;
        let settings = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(most_bytes)
            // The guard checks Host and Origin for every route.
            .disable_allowed_hosts();
        Self {
            service: StreamableHttpService::new(
                move || Ok(server.clone()),
                Arc::default(),
                settings,
            ),
            rate_limit: RateLimit::new(config.server.rate_limit_per_minute),
            admission,
            keys,
            authority,
            app,
            most_bytes,
        }
    }

    async fn grants_of(&self, headers: &HeaderMap) -> sqlx::Result<Option<Grants>> {
        let Some(keys) = &self.keys else {
            return Ok(Some(Grants::keyless()));
        };
        let Some(token) = super::bearer(headers) else {
            return Ok(None);
        };
        match (keys.grants_of(token), &self.authority) {
            (None, Some(authority)) => {
                authority
                    .with(&self.app.wait().await.database.pool)
                    .grants_of(token)
                    .await
            }
            (grants, _) => Ok(grants.cloned()),
        }
    }

    /// Tells an OAuth client where to get a token, and which scopes to ask for.
    fn challenge(&self, error: &str) -> Option<[(HeaderName, String); 1]> {
        let (metadata, scopes) = (
            self.authority.as_ref()?.resource_metadata_url(),
            oauth::USUAL_SCOPES.join(" "),
        );
        Some([(
            WWW_AUTHENTICATE,
            format!(
                r#"Bearer realm="foundation", {error}resource_metadata="{metadata}", scope="{scopes}""#
            ),
        )])
    }

    fn refuse(&self, refused: Refused) -> Response {
        match refused {
            Refused::TooLarge => rpc_refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                wire::INVALID_REQUEST,
                &wire::too_large(self.most_bytes),
            ),
            Refused::TooSlow => rpc_refusal(
                StatusCode::REQUEST_TIMEOUT,
                wire::INVALID_REQUEST,
                "The request's body did not arrive",
            ),
            Refused::Overloaded => {
                metrics::counter!("foundation_http_shed_total").increment(1);
                unavailable("The server is overloaded; retry shortly")
            }
        }
    }

    async fn respond(&self, request: Request) -> Response {
        let grants = match self.grants_of(request.headers()).await {
            Ok(Some(grants)) => grants,
            Ok(None) => {
                let refused = rpc_refusal(
                    StatusCode::UNAUTHORIZED,
                    UNAUTHORIZED,
                    "Unauthorized: send a key or token as `Authorization: Bearer KEY`",
                );
                return (
                    self.challenge("")
                        .unwrap_or([(WWW_AUTHENTICATE, "Bearer".to_owned())]),
                    refused,
                )
                    .into_response();
            }
            // A 401 here would make the client throw a good token away.
            Err(_) => {
                return unavailable("The database is unavailable; retry shortly");
            }
        };
        if request.method() != Method::POST {
            let refused = rpc_refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                SERVER_ERROR,
                "Method not allowed: this server is stateless, so use POST",
            );
            return ([(ALLOW, "POST")], refused).into_response();
        }
        let (mut parts, body) = request.into_parts();
        let mut received = match self.admission.receive(body).await {
            Ok(received) => received,
            Err(refused) => return self.refuse(refused),
        };
        // The library answers a wrong media type itself.
        let is_json = parts
            .headers
            .get(hyper::header::CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        let waits = match wire::screen(&received.bytes) {
            Err(refusal) if is_json => {
                return (StatusCode::BAD_REQUEST, Json(refusal)).into_response();
            }
            screened => screened.is_ok_and(|it| mcp::waits(&it["params"])),
        };
        let ticket = match self.admission.admit(&mut received, waits).await {
            Ok(ticket) => Arc::new(ticket),
            Err(refused) => return self.refuse(refused),
        };
        let caller = Caller {
            grants,
            refusal: Arc::default(),
            span: tracing::Span::current(),
            ticket,
        };
        parts.extensions.insert(caller.clone());
        let Ok(response) = self
            .service
            .clone()
            .oneshot(Request::from_parts(parts, Body::from(received.bytes)))
            .await;
        match caller.refusal.get() {
            Some(denied) => {
                let challenge = self
                    .challenge(r#"error="insufficient_scope", "#)
                    .filter(|_| *denied == Denied::ReadOnly);
                (
                    challenge,
                    rpc_refusal(StatusCode::FORBIDDEN, mcp::FORBIDDEN, &denied.to_string()),
                )
                    .into_response()
            }
            None => response.map(Body::new),
        }
    }
}
