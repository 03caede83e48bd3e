//! The MCP endpoint: authenticates, bounds and screens a request, then hands it to the library.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use http_body_util::LengthLimitError;
use hyper::header::{ALLOW, AUTHORIZATION, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, StatusCode};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use tower::ServiceExt;

use super::rate_limit::RateLimit;
use crate::app::Starting;
use crate::auth::{Grants, Keys};
use crate::config::Config;
use crate::mcp::{self, Caller, wire};

const UNAUTHORIZED: i32 = -32001;
const SERVER_ERROR: i32 = -32000;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Endpoint {
    service: StreamableHttpService<mcp::Server, NeverSessionManager>,
    keys: Option<Keys>,
    rate_limit: RateLimit,
    most_bytes: usize,
}

fn rpc_refusal(status: StatusCode, code: i32, message: &str) -> Response {
    (status, Json(wire::error(Value::Null, code, message))).into_response()
}

pub async fn handle(
    State(endpoint): State<Arc<Endpoint>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    endpoint
        .rate_limit
        .apply(peer.ip(), endpoint.respond(request))
        .await
}

impl Endpoint {
    pub fn new(config: &Config, app: Starting, keys: Option<Keys>) -> Self {
        let (server, most_bytes) = (
            mcp::Server::new(config, app, None),
            config.server.max_request_bytes,
        );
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
            most_bytes,
        }
    }

    fn grants_of(&self, headers: &HeaderMap) -> Option<Grants> {
        let Some(keys) = &self.keys else {
            return Some(Grants::owner());
        };
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        keys.grants_of(token.trim())
            .filter(|_| scheme.eq_ignore_ascii_case("bearer"))
            .cloned()
    }

    async fn respond(&self, request: Request) -> Response {
        let Some(grants) = self.grants_of(request.headers()) else {
            let refused = rpc_refusal(
                StatusCode::UNAUTHORIZED,
                UNAUTHORIZED,
                "Unauthorized: send a key as `Authorization: Bearer KEY`",
            );
            return ([(WWW_AUTHENTICATE, "Bearer")], refused).into_response();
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
        let bytes =
            match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, self.most_bytes))
                .await
            {
                Ok(Ok(bytes)) => bytes,
                Ok(Err(error))
                    if std::error::Error::source(&error)
                        .is_some_and(|it| it.is::<LengthLimitError>()) =>
                {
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
            Some(denied) => rpc_refusal(StatusCode::FORBIDDEN, mcp::FORBIDDEN, &denied.to_string()),
            None => response.map(Body::new),
        }
    }
}
