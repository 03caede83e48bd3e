//! The MCP endpoint: authenticates, bounds and screens a request, then hands it to the library.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Extension, Request, State};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::header::{ALLOW, AUTHORIZATION, HeaderName, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, StatusCode};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use tower::ServiceExt;

use super::guard::Peer;
use super::rate_limit::RateLimit;
use crate::app::Starting;
use crate::auth::oauth::{self, Authority};
use crate::auth::{Denied, Grants, Keys};
use crate::config::Config;
use crate::mcp::{self, Caller, wire};

const UNAUTHORIZED: i32 = -32001;
const SERVER_ERROR: i32 = -32000;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const DISCARD_TIME: Duration = Duration::from_millis(300);

pub struct Endpoint {
    service: StreamableHttpService<mcp::Server, NeverSessionManager>,
    keys: Option<Keys>,
    authority: Option<Arc<Authority>>,
    app: Starting,
    rate_limit: RateLimit,
    most_bytes: usize,
}

fn rpc_refusal(status: StatusCode, code: i32, message: &str) -> Response {
    (status, Json(wire::error(Value::Null, code, message))).into_response()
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
        keys: Option<Keys>,
        authority: Option<Arc<Authority>>,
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
            keys,
            authority,
            app,
            most_bytes,
        }
    }

    async fn grants_of(&self, headers: &HeaderMap) -> sqlx::Result<Option<Grants>> {
        let Some(keys) = &self.keys else {
            // Any local user or program can reach loopback, so running commands always takes the key.
            return Ok(Some(Grants {
                may_change: false,
                ..Grants::owner()
            }));
        };
        let header = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, token)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(None);
        };
        match (keys.grants_of(token.trim()), &self.authority) {
            (None, Some(authority)) => {
                authority
                    .with(&self.app.wait().await.database.pool)
                    .grants_of(token.trim())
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
                return rpc_refusal(
                    StatusCode::SERVICE_UNAVAILABLE,
                    SERVER_ERROR,
                    "The database is unavailable; retry shortly",
                );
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
        let (mut parts, mut body) = request.into_parts();
        let bytes = match tokio::time::timeout(
            BODY_TIMEOUT,
            Limited::new(&mut body, self.most_bytes).collect(),
        )
        .await
        {
            Ok(Ok(collected)) => collected.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                // A client that is still sending would see a broken pipe instead of the reason.
                let discard = async { while let Some(Ok(_)) = body.frame().await {} };
                let _ = tokio::time::timeout(DISCARD_TIME, discard).await;
                return rpc_refusal(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    wire::INVALID_REQUEST,
                    &wire::too_large(self.most_bytes),
                );
            }
            _ => {
                return rpc_refusal(
                    StatusCode::REQUEST_TIMEOUT,
                    wire::INVALID_REQUEST,
                    "The request's body did not arrive",
                );
            }
        };
        // The library answers a wrong media type itself.
        let is_json = parts
            .headers
            .get(hyper::header::CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        if let (true, Err(refusal)) = (is_json, wire::screen(&bytes)) {
            return (StatusCode::BAD_REQUEST, Json(refusal)).into_response();
        }
        let caller = Caller {
            grants,
            refusal: Arc::default(),
        };
        parts.extensions.insert(caller.clone());
        let Ok(response) = self
            .service
            .clone()
            .oneshot(Request::from_parts(parts, Body::from(bytes)))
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
