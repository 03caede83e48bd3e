//! Bounds the requests at work and the bytes in hand. What does not fit is refused at once, and may be sent again.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use crate::config::Server;
use crate::telemetry::metrics::Presence;

/// Long enough to ride out a burst, and too short for a queue to form.
const WAIT: Duration = Duration::from_millis(100);
const BODY_TIME: Duration = Duration::from_secs(30);
const SILENCE: Duration = Duration::from_secs(5);
const DISCARD_TIME: Duration = Duration::from_millis(300);
const BYTES_IN_HAND: usize = 32 << 20;

pub struct Admission {
    working: Arc<Semaphore>,
    /// For calls that wait on jobs for most of their time.
    waiting: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    most_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refused {
    TooLarge,
    TooSlow,
    Overloaded,
}

/// Held until the work ends, even if its client has left.
pub struct Ticket {
    _held: (Vec<OwnedSemaphorePermit>, Presence),
}

pub struct Received {
    pub bytes: Vec<u8>,
    permits: Vec<OwnedSemaphorePermit>,
}

/// Below this, a body costs less than its connection does, and large ones cannot crowd it out.
const SMALL_BODY: usize = 8 << 10;

impl Admission {
    pub fn new(server: &Server) -> Self {
        let places = |count: usize| Arc::new(Semaphore::new(count));
        Self {
            working: places(server.max_concurrent_requests),
            waiting: places(server.max_concurrent_requests * 4),
            bytes: places(BYTES_IN_HAND.max(server.max_request_bytes * 2)),
            most_bytes: server.max_request_bytes,
        }
    }

    pub async fn receive(&self, mut body: Body) -> Result<Received, Refused> {
        let received = self.read(&mut body).await;
        if received.as_ref().is_err_and(|it| *it != Refused::TooSlow) {
            // A client that is still sending would see a broken pipe instead of the reason.
            let _ = timeout(DISCARD_TIME, async {
                while let Some(Ok(_)) = body.frame().await {}
            })
            .await;
        }
        received
    }

    async fn read(&self, body: &mut Body) -> Result<Received, Refused> {
        let (mut received, deadline) = (
            Received {
                bytes: Vec::new(),
                permits: Vec::new(),
            },
            Instant::now() + BODY_TIME,
        );
        if hyper::body::Body::size_hint(body).lower() > self.most_bytes as u64 {
            return Err(Refused::TooLarge);
        }
        while let Some(frame) = timeout_at(deadline.min(Instant::now() + SILENCE), body.frame())
            .await
            .map_err(|_| Refused::TooSlow)?
        {
            let data = frame
                .map_err(|_| Refused::TooSlow)?
                .into_data()
                .unwrap_or_default();
            let length = received.bytes.len() + data.len();
            if length > self.most_bytes {
                return Err(Refused::TooLarge);
            } else if length > SMALL_BODY {
                let permit = Arc::clone(&self.bytes)
                    .try_acquire_many_owned(data.len() as u32)
                    .map_err(|_| Refused::Overloaded)?;
                match received.permits.first_mut() {
                    Some(held) => held.merge(permit),
                    None => received.permits.push(permit),
                }
            }
            received.bytes.extend_from_slice(&data);
        }
        Ok(received)
    }

    pub async fn admit(&self, received: &mut Received, waits: bool) -> Result<Ticket, Refused> {
        let places = if waits { &self.waiting } else { &self.working };
        let place = timeout(WAIT, Arc::clone(places).acquire_owned())
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or(Refused::Overloaded)?;
        received.permits.push(place);
        Ok(Ticket {
            _held: (
                std::mem::take(&mut received.permits),
                Presence::of(metrics::gauge!("foundation_http_requests_in_flight")),
            ),
        })
    }
}
