//! The HTTP adapter: the MCP endpoint, probes, and the guards in front of them.

mod admission;
mod connections;
pub mod console;
mod endpoint;
mod guard;
mod oauth;
mod observe;
mod places;
mod probes;
mod rate_limit;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router, middleware};
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, StatusCode};
use serde_json::json;
use tokio::net::TcpListener;

use crate::app::Starting;
use crate::auth::Keys;
use crate::auth::oauth::Authority;
use crate::config::Config;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    /// None when authentication is off.
    pub keys: Option<Arc<Keys>>,
    /// Metrics are never public where a key is configured, even with `--no-auth`.
    metrics_keys: Option<Arc<Keys>>,
    authority: Option<Arc<Authority>>,
}

impl Listener {
    pub async fn bind(config: &Config, no_auth: bool) -> anyhow::Result<Self> {
        let (host, port) = (config.server.bare_host(), config.server.port);
        let cannot = || format!("cannot listen on {host}:{port}; choose another HOST or PORT");
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host((host, port))
            .await
            .with_context(cannot)?
            .collect();
        ensure!(
            !no_auth || addresses.iter().all(|address| address.ip().is_loopback()),
            "--no-auth is accepted on loopback only, and HOST is {host}"
        );
        if no_auth {
            crate::auth::check_keyless(config)?;
        }
        let authority = Authority::new(config)?.map(Arc::new);
        let has_key = config.auth.admin_key.is_some() || config.auth.read_only_key.is_some();
        let metrics_keys = (!no_auth || config.metrics.enabled && has_key)
            .then(|| Keys::load(config).map(Arc::new))
            .transpose()?;
        let keys = metrics_keys.clone().filter(|_| !no_auth);
        ensure!(
            !config.metrics.enabled || config.metrics.path != config.server.path,
            "METRICS_PATH and MCP_PATH must differ"
        );
        let socket = TcpListener::bind(&addresses[..])
            .await
            .with_context(cannot)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            keys,
            metrics_keys,
            authority,
        })
    }

    /// Serves until `stop`, and then until the requests in hand are answered.
    pub async fn serve(
        self,
        config: &Config,
        app: Starting,
        server: crate::mcp::Server,
        changes: Arc<crate::change::Changes>,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let admission = Arc::new(admission::Admission::new(&config.server));
        let console = config.server.console.then(|| {
            console::router(
                config,
                Arc::clone(&app),
                changes,
                self.keys.clone(),
                Arc::clone(&admission),
            )
        });
        let endpoint = Arc::new(endpoint::Endpoint::new(
            config,
            Arc::clone(&app),
            server,
            self.keys,
            self.authority.clone(),
            admission,
        ));
        let keyed_metrics = (config.metrics.enabled && self.metrics_keys.is_some())
            .then(|| config.metrics.path.clone());
        let guard = Arc::new(guard::Guard::new(&config.server, keyed_metrics));
        let probes = Arc::new(probes::Probes {
            app: Arc::clone(&app),
            has_oauth: self.authority.is_some(),
            keys: self.metrics_keys,
        });
        let oauth = self
            .authority
            .map(|authority| oauth::router(config, authority, app));
        let metrics = config
            .metrics
            .enabled
            .then(|| Router::new().route(&config.metrics.path, get(probes::metrics)));
        let router = metrics
            .unwrap_or_default()
            .route("/live", get(|| async { Json(json!({"ok": true})) }))
            .route("/ready", get(probes::ready))
            .route("/health", get(probes::ready))
            .with_state(probes)
            .merge(oauth.unwrap_or_default())
            .merge(console.unwrap_or_default())
            .route(
                &config.server.path,
                any(endpoint::handle).with_state(endpoint),
            )
            .fallback(|| async { refusal(StatusCode::NOT_FOUND, "Not found") })
            .layer(middleware::from_fn_with_state(guard, guard::check))
            .layer(middleware::from_fn(observe::request));
        connections::serve(self.socket, router, config.server.max_connections, stop).await;
        Ok(())
    }
}

fn refusal(status: StatusCode, error: &str) -> Response {
    (status, Json(json!({"error": error}))).into_response()
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
