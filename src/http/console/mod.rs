//! The console: pages rendered from templates, over the operations and grants that the tools use.

mod atom;
mod changes;
mod edit;
mod gate;
mod graph;
mod markdown;
mod page;
mod report;
mod research;
mod review;
mod shelf;
mod sign_in;
mod system;
mod timeline;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{MethodRouter, get, post};
use axum::{Router, middleware};
use hyper::header::CONTENT_TYPE;

use super::admission::Admission;
use super::rate_limit::RateLimit;
use crate::app::Starting;
use crate::auth::Keys;
use crate::change::Changes;
use crate::config::Config;

pub const ENTER: &str = "/console/enter";
pub const HOME: &str = "/console";

struct Console {
    config: Config,
    app: Starting,
    changes: Arc<Changes>,
    /// None when authentication is off.
    keys: Option<Arc<Keys>>,
    /// Stands in for a session's token when there are no sessions.
    keyless_token: String,
    admission: Arc<Admission>,
    sign_ins: RateLimit,
}

type Route = (&'static str, MethodRouter<Arc<Console>>);

fn pages() -> Vec<Route> {
    vec![
        ("/", get(shelf::show)),
        (HOME, get(shelf::show)),
        ("/console/", get(shelf::show)),
        (
            "/console/{*rest}",
            get(async || (hyper::StatusCode::NOT_FOUND, "There is no such page.")),
        ),
        ("/console/memory/{id}", get(atom::show).post(atom::edit)),
        ("/console/memory/{id}/replace", post(atom::replace)),
        ("/console/memory/{id}/forget", post(atom::forget)),
        ("/console/memory/{id}/restore", post(atom::restore)),
        ("/console/review", get(review::show)),
        ("/console/review/scan", post(review::scan)),
        ("/console/review/pair", post(review::settle_pair)),
        ("/console/review/advice", post(review::settle_advice)),
        (
            "/console/research",
            get(research::list).post(research::start),
        ),
        ("/console/research/{id}", get(research::show)),
        ("/console/research/{id}/cancel", post(research::cancel)),
        ("/console/research/{id}/continue", post(research::resume)),
        ("/console/research/{id}/report.md", get(report::download)),
        (
            "/console/research/{id}/sources/{number}",
            get(report::source),
        ),
        ("/console/changes", get(changes::list)),
        ("/console/changes/{id}", get(changes::show)),
        ("/console/system", get(system::show)),
        ("/console/system/maintain", post(system::maintain)),
        ("/console/system/revoke", post(system::revoke)),
        ("/console/sign-out", post(sign_in::leave)),
    ]
}

macro_rules! asset {
    ($name:literal, $kind:literal) => {
        (
            concat!("/console/", $name),
            get(async || {
                (
                    [(CONTENT_TYPE, $kind)],
                    include_str!(concat!("../../../templates/console/", $name)),
                )
            }),
        )
    };
}

fn open_to_all() -> Vec<Route> {
    vec![
        (ENTER, get(sign_in::with_link).post(sign_in::with_key)),
        asset!("style.css", "text/css; charset=utf-8"),
        asset!("script.js", "text/javascript; charset=utf-8"),
        asset!("icon.svg", "image/svg+xml"),
    ]
}

pub(super) fn router(
    config: &Config,
    app: Starting,
    changes: Arc<Changes>,
    keys: Option<Arc<Keys>>,
    admission: Arc<Admission>,
) -> Router {
    let console = Arc::new(Console {
        config: config.clone(),
        keyless_token: crate::crypto::random_token(32),
        sign_ins: RateLimit::new(config.server.rate_limit_per_minute),
        app,
        changes,
        keys,
        admission,
    });
    // The operator may have put the MCP endpoint or the metrics at `/`.
    let is_taken = |path: &str| {
        path == config.server.path || (config.metrics.enabled && path == config.metrics.path)
    };
    let routed = |routes: Vec<Route>| {
        let free = routes.into_iter().filter(|(path, _)| !is_taken(path));
        free.fold(Router::new(), |router, (path, route)| {
            router.route(path, route)
        })
    };
    routed(pages())
        .route_layer(middleware::from_fn_with_state(
            Arc::clone(&console),
            gate::identify,
        ))
        .merge(routed(open_to_all()))
        .route_layer(middleware::from_fn_with_state(
            Arc::clone(&console),
            gate::admit,
        ))
        .layer(DefaultBodyLimit::disable())
        .with_state(console)
}
