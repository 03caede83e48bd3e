//! The HTTP adapter: the MCP endpoint, probes, and the guards in front of them.

mod endpoint;
mod guard;
mod oauth;
mod rate_limit;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use hyper::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;

use crate::app::Starting;
use crate::auth::Keys;
use crate::auth::oauth::Authority;
use crate::config::Config;
use crate::db::migrate;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    /// None when authentication is off.
    pub keys: Option<Keys>,
    authority: Option<Arc<Authority>>,
}

impl Listener {
    pub async fn bind(config: &Config, no_auth: bool) -> anyhow::Result<Self> {
        let (host, port) = (
            config.server.host.trim_matches(['[', ']']),
            config.server.port,
        );
        let cannot = || format!("cannot listen on {host}:{port}; choose another HOST or PORT");
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host((host, port))
            .await
            .with_context(cannot)?
            .collect();
        ensure!(
            !no_auth || addresses.iter().all(|address| address.ip().is_loopback()),
            "--no-auth is accepted on loopback only, and HOST is {host}"
        );
        ensure!(
            !no_auth || !config.auth.require_auth && config.auth.api_keys.is_empty(),
            "--no-auth cannot be combined with FOUNDRY_MCP_REQUIRE_AUTH or FOUNDRY_MCP_API_KEYS"
        );
        let authority = Authority::new(config)?.map(Arc::new);
        ensure!(
            !no_auth || authority.is_none(),
            "--no-auth cannot be combined with OAUTH_ENABLED"
        );
        let keys = (!no_auth).then(|| Keys::load(config)).transpose()?;
        let socket = TcpListener::bind(&addresses[..])
            .await
            .with_context(cannot)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            keys,
            authority,
        })
    }

    /// Serves until `stop`, and then until the requests in hand are answered.
    pub async fn serve(
        self,
        config: &Config,
        app: Starting,
        server: crate::mcp::Server,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let endpoint = Arc::new(endpoint::Endpoint::new(
            config,
            Arc::clone(&app),
            server,
            self.keys,
            self.authority.clone(),
        ));
        let guard = Arc::new(guard::Guard::new(&config.server));
        let has_oauth = self.authority.is_some();
        let oauth = self
            .authority
            .map(|authority| oauth::router(config, authority, Arc::clone(&app)));
        let router = Router::new()
            .route("/live", get(|| async { Json(json!({"ok": true})) }))
            .route("/ready", get(ready))
            .route("/health", get(ready))
            .with_state((app, has_oauth))
            .merge(oauth.unwrap_or_default())
            .route(
                &config.server.path,
                any(endpoint::handle).with_state(endpoint),
            )
            .fallback(|| async { refusal(StatusCode::NOT_FOUND, "Not found") })
            .layer(middleware::from_fn_with_state(guard, guard::check));
        let socket = self.socket.tap_io(|stream| _ = stream.set_nodelay(true));
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        Ok(axum::serve(socket, service)
            .with_graceful_shutdown(stop)
            .await?)
    }
}

fn refusal(status: StatusCode, error: &str) -> Response {
    (status, Json(json!({"error": error}))).into_response()
}

async fn ready(State((app, has_oauth)): State<(Starting, bool)>) -> Response {
    let unready = |error: &str| {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            Json(json!({"ok": false, "error": error})),
        )
            .into_response()
    };
    let Some(app) = app.get() else {
        return unready("starting");
    };
    let version = async { migrate::version(&mut *app.database.pool.acquire().await?).await };
    match tokio::time::timeout(Duration::from_secs(2), version).await {
        Ok(Ok(version)) if version >= migrate::LATEST => {
            Json(json!({"ok": true, "oauth": has_oauth, "schemaVersion": version})).into_response()
        }
        Ok(Ok(_)) => unready("the schema is out of date"),
        _ => unready("the database is unavailable"),
    }
}
