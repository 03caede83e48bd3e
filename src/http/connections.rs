//! Accepts connections up to a limit, and lets none that is idle or slow keep another out.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tower::ServiceExt;

use crate::telemetry::metrics::Presence;

const FIRST_REQUEST: Duration = Duration::from_secs(5);
/// Longer than the minute for which proxies usually keep a connection.
const IDLE: Duration = Duration::from_secs(75);
/// For an answer that is still being sent when its connection must go.
const LAST_WORDS: Duration = Duration::from_millis(500);
const MOST_BUFFER_BYTES: usize = 64 << 10;
/// For the database, the providers and files.
const SPARE_DESCRIPTORS: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Fresh,
    Busy,
    Idle,
}

/// As many as asked for, if the system allows that many descriptors.
fn affordable(wanted: usize) -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else {
        return wanted;
    };
    let needed = (wanted as u64 + SPARE_DESCRIPTORS).clamp(soft, hard);
    let allowed = setrlimit(Resource::RLIMIT_NOFILE, needed, hard).map_or(soft, |()| needed);
    wanted.min(allowed.saturating_sub(SPARE_DESCRIPTORS).max(16) as usize)
}

/// Serves until `stop`, and then until the requests in hand are answered.
pub async fn serve(
    socket: TcpListener,
    router: Router,
    most: usize,
    stop: impl Future<Output = ()>,
) {
    let most = affordable(most);
    let (room, crowded, stopping) = (
        Arc::new(Semaphore::new(most)),
        watch::Sender::new(()),
        watch::Sender::new(()),
    );
    let accepting = async {
        loop {
            let Ok((stream, peer)) = socket.accept().await else {
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            if room.available_permits() == 0 {
                crowded.send_replace(());
            }
            let Ok(place) = Arc::clone(&room).acquire_owned().await else {
                return;
            };
            let serving = converse(
                stream,
                peer,
                router.clone(),
                crowded.subscribe(),
                stopping.subscribe(),
            );
            tokio::spawn(async move {
                let _held = (
                    place,
                    Presence::of(metrics::gauge!("foundation_http_connections")),
                );
                serving.await;
            });
        }
    };
    tokio::select! {
        () = accepting => {}
        () = stop => {}
    }
    drop(socket);
    stopping.send_replace(());
    let _ = room.acquire_many(most as u32).await;
}

async fn converse(
    stream: TcpStream,
    peer: SocketAddr,
    router: Router,
    mut crowded: watch::Receiver<()>,
    mut stopping: watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    let (activity, mut seen) = watch::channel(Activity::Fresh);
    let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
        let (router, activity) = (router.clone(), activity.clone());
        activity.send_replace(Activity::Busy);
        request.extensions_mut().insert(ConnectInfo(peer));
        async move {
            let response = router.oneshot(request).await;
            activity.send_replace(Activity::Idle);
            response
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_buf_size(MOST_BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    tokio::pin!(connection);
    let stays_silent = async {
        sleep(FIRST_REQUEST).await;
        if *seen.borrow() != Activity::Fresh {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        _ = &mut connection => return,
        () = stays_silent => return,
        _ = crowded.changed() => {}
        _ = stopping.changed() => {}
    }
    connection.as_mut().graceful_shutdown();
    let has_lingered = async {
        let _ = seen.wait_for(|it| *it != Activity::Busy).await;
        sleep(LAST_WORDS).await;
    };
    tokio::select! {
        _ = connection => {}
        () = has_lingered => {}
    }
}
