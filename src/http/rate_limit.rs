//! A limit on requests for each peer address and minute.

use std::net::IpAddr;
use std::sync::Mutex;

use axum::response::Response;
use foldhash::HashMap;
use hyper::StatusCode;
use hyper::header::RETRY_AFTER;

use super::refusal;
use crate::sync::lock;

const WINDOW_SECONDS: i64 = 60;

pub struct RateLimit {
    /// 0 turns it off.
    per_minute: u32,
    windows: Mutex<Windows>,
}

#[derive(Default)]
struct Windows {
    /// When each peer's window ends, and its requests so far.
    by_peer: HashMap<IpAddr, (i64, u32)>,
    next_sweep: i64,
}

impl RateLimit {
    pub fn new(per_minute: u32) -> Self {
        Self {
            per_minute,
            windows: Mutex::default(),
        }
    }

    /// Counts the request, and runs `respond` unless it is one too many.
    pub async fn apply(&self, peer: IpAddr, respond: impl Future<Output = Response>) -> Response {
        if self.per_minute == 0 {
            return respond.await;
        }
        let now = chrono::Utc::now().timestamp();
        let (ends, used) = self.count(peer, now);
        let mut response = if used <= self.per_minute {
            respond.await
        } else {
            let mut refused = refusal(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded");
            refused
                .headers_mut()
                .insert(RETRY_AFTER, (ends - now).into());
            refused
        };
        response.headers_mut().insert(
            "ratelimit-remaining",
            self.per_minute.saturating_sub(used).into(),
        );
        response
            .headers_mut()
            .insert("ratelimit-reset", ends.into());
        response
    }

    fn count(&self, peer: IpAddr, now: i64) -> (i64, u32) {
        let mut windows = lock(&self.windows);
        if now >= windows.next_sweep {
            windows.by_peer.retain(|_, (ends, _)| *ends > now);
            windows.next_sweep = now + WINDOW_SECONDS;
        }
        let window = windows.by_peer.entry(peer).or_default();
        if window.0 <= now {
            *window = (now + WINDOW_SECONDS, 0);
        }
        window.1 = window.1.saturating_add(1);
        *window
    }
}
