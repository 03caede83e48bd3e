//! Accepts connections up to a limit, and lets none that is idle or slow keep another out.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::header::RETRY_AFTER;
use hyper::server::conn::http1;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::places::{Place, Places};
use super::refusal;
use crate::telemetry::metrics::Presence;

const FIRST_REQUEST: Duration = Duration::from_secs(5);
/// Longer than the minute for which proxies usually keep a connection.
const IDLE: Duration = Duration::from_secs(75);
/// For an answer that is still being sent when its connection must go.
const LAST_WORDS: Duration = Duration::from_secs(30);
/// Connections past the limit, which are accepted so that probes are answered and the rest told to retry.
const STANDING: usize = 64;
const MOST_BUFFER_BYTES: usize = 64 << 10;
/// For the database, the providers and files.
const SPARE_DESCRIPTORS: u64 = 256;

/// As many as asked for, if the system allows that many descriptors.
fn affordable(wanted: usize) -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else {
        return wanted;
    };
    let needed = (wanted as u64 + SPARE_DESCRIPTORS).clamp(soft, hard);
    let allowed = setrlimit(Resource::RLIMIT_NOFILE, needed, hard).map_or(soft, |()| needed);
    wanted.min(allowed.saturating_sub(SPARE_DESCRIPTORS).max(16) as usize)
}

/// What the connections share.
struct Floor {
    router: Router,
    stopping: watch::Sender<bool>,
}

/// Serves until `stop`, and then until the requests in hand are answered.
pub async fn serve(
    socket: TcpListener,
    router: Router,
    most: usize,
    stop: impl Future<Output = ()>,
) {
    let most = affordable(most);
    let (places, open) = (Places::new(most), Arc::new(Semaphore::new(most + STANDING)));
    let floor = Arc::new(Floor {
        router,
        stopping: watch::Sender::new(false),
    });
    let accepting = async {
        while let Ok(permit) = Arc::clone(&open).acquire_owned().await {
            let Ok((stream, peer)) = socket.accept().await else {
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (floor, place) = (Arc::clone(&floor), places.take());
            tokio::spawn(async move {
                let _held = (
                    permit,
                    Presence::of(metrics::gauge!("foundation_http_connections")),
                );
                floor.converse(stream, peer, place).await;
            });
        }
    };
    tokio::select! {
        () = accepting => {}
        () = stop => {}
    }
    drop(socket);
    floor.stopping.send_replace(true);
    let _ = open.acquire_many((most + STANDING) as u32).await;
}

fn no_place() -> Response {
    metrics::counter!("foundation_http_shed_total").increment(1);
    let said = "The server has too many connections; retry shortly";
    (
        [(RETRY_AFTER, "1")],
        refusal(StatusCode::SERVICE_UNAVAILABLE, said),
    )
        .into_response()
}

impl Floor {
    /// Without a place, a connection gets one answer, which is a refusal unless it is a probe.
    async fn converse(&self, stream: TcpStream, peer: SocketAddr, place: Option<Place>) {
        let _ = stream.set_nodelay(true);
        let (place, has_spoken) = (place.as_ref(), &AtomicBool::new(false));
        let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
            has_spoken.store(true, Ordering::Relaxed);
            place.map(Place::work);
            request.extensions_mut().insert(ConnectInfo(peer));
            async move {
                let is_probe = request.method() == Method::GET;
                let response = match place.is_some() || is_probe {
                    true => self.router.clone().oneshot(request).await,
                    false => Ok(no_place()),
                };
                place.inspect(|place| place.rest());
                response
            }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(MOST_BUFFER_BYTES)
            .keep_alive(place.is_some())
            .serve_connection(TokioIo::new(stream), service);
        tokio::pin!(connection);
        let stays_silent = async {
            sleep(FIRST_REQUEST).await;
            if has_spoken.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        let is_evicted = async {
            match place {
                Some(place) => place.taken().await,
                None => std::future::pending().await,
            }
        };
        let is_stopping = async {
            let _ = self.stopping.subscribe().wait_for(|it| *it).await;
        };
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = stays_silent => return,
            () = is_evicted => {}
            () = is_stopping => {}
        }
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LAST_WORDS, connection).await;
    }
}
