//! The lease tracker: grants, renews, expires and fences leases.
//!
//! The store is the authority and the clock, so trackers in many processes agree. A lease is known
//! by its generation, which is never used twice. Expiry is final: a holder that comes late cannot
//! renew or release, even if nobody has taken its place.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::{Handle, Pulse, Refusal, RestartPolicy, Supervised, Tree};

const WAITING_REQUESTS: usize = 1024;

pub trait Store: Send + 'static {
    /// Runs `edit` alone among all processes, with the time since the Unix epoch. It may block.
    fn transact<T>(&self, edit: impl FnOnce(&mut Table, Duration) -> T) -> Result<T, String>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    last_generation: u64,
    leases: Vec<Lease>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub key: String,
    pub holder: String,
    pub generation: u64,
    pub scopes: Vec<String>,
    pub is_limited: bool,
    pub expires_at_ms: u64,
}

#[derive(Debug, Clone)]
pub struct Claim {
    pub key: String,
    pub holder: String,
    /// Granted together or not at all.
    pub scopes: Vec<String>,
    pub term: Duration,
    /// How many leases that have a limit may be live at once, this one included.
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("{} is held by {}", .0.key, .0.holder)]
    Held(Lease),
    #[error("{scope} is held by {} for {}", by.holder, by.key)]
    Scope { scope: String, by: Lease },
    #[error("{0} leases are live, which is the limit")]
    Full(usize),
    #[error("the lease has expired or was taken over")]
    Fenced,
    #[error("the leases cannot be read: {0}")]
    Store(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

#[derive(Debug, Clone)]
pub enum Request {
    /// Asked again by the holder, it renews.
    Grant(Claim),
    Renew {
        generation: u64,
        term: Duration,
    },
    Release {
        generation: u64,
    },
    List,
}

impl Table {
    /// Answers with the leases that the request was about.
    pub fn apply(&mut self, request: Request, now: Duration) -> Result<Vec<Lease>, Denied> {
        let after = |term: Duration| (now + term).as_millis() as u64;
        self.leases
            .retain(|it| it.expires_at_ms > after(Duration::ZERO));
        let lease = match request {
            Request::List => return Ok(self.leases.clone()),
            Request::Grant(claim) => self.grant(after(claim.term), claim)?,
            Request::Renew { generation, term } => {
                let at = self.position(generation)?;
                self.leases[at].expires_at_ms = after(term);
                self.leases[at].clone()
            }
            Request::Release { generation } => {
                let at = self.position(generation)?;
                self.leases.remove(at)
            }
        };
        Ok(vec![lease])
    }

    fn position(&self, generation: u64) -> Result<usize, Denied> {
        self.leases
            .iter()
            .position(|it| it.generation == generation)
            .ok_or(Denied::Fenced)
    }

    fn grant(&mut self, expires_at_ms: u64, claim: Claim) -> Result<Lease, Denied> {
        let (same, others): (Vec<&Lease>, Vec<&Lease>) =
            self.leases.iter().partition(|it| it.key == claim.key);
        if let Some(held) = same.iter().find(|it| it.holder != claim.holder) {
            return Err(Denied::Held((*held).clone()));
        }
        for scope in &claim.scopes {
            if let Some(by) = others.iter().find(|it| it.scopes.contains(scope)) {
                return Err(Denied::Scope {
                    scope: scope.clone(),
                    by: (*by).clone(),
                });
            }
        }
        let counted = others.iter().filter(|it| it.is_limited).count();
        let is_counted = same.iter().any(|it| it.is_limited);
        if !is_counted && claim.limit.is_some_and(|limit| counted >= limit) {
            return Err(Denied::Full(counted));
        }
        let generation = same
            .first()
            .map_or(self.last_generation + 1, |it| it.generation);
        self.last_generation = self.last_generation.max(generation);
        let lease = Lease {
            key: claim.key,
            holder: claim.holder,
            generation,
            scopes: claim.scopes,
            is_limited: claim.limit.is_some(),
            expires_at_ms,
        };
        self.leases.retain(|it| it.key != lease.key);
        self.leases.push(lease.clone());
        Ok(lease)
    }
}

/// One tracker serves any number of stores.
pub struct Tracker<S> {
    handle: Handle<Message<S>>,
    room: Arc<Semaphore>,
}

impl<S: Store + Clone> Tracker<S> {
    pub async fn start(tree: &Tree) -> Self {
        let actor = TrackerActor(PhantomData);
        let handle = tree
            .supervise("lease tracker", RestartPolicy::default(), actor)
            .await;
        Self {
            room: handle.room(WAITING_REQUESTS),
            handle,
        }
    }

    pub async fn ask(&self, store: &S, request: Request) -> Result<Vec<Lease>, Denied> {
        let message = |reply, permit| Message::Ask(store.clone(), request, reply, permit);
        self.handle.ask(&self.room, message).await?
    }

    pub async fn grant(&self, store: &S, claim: Claim) -> Result<Lease, Denied> {
        self.ask(store, Request::Grant(claim))
            .await?
            .pop()
            .ok_or(Denied::Fenced)
    }

    /// Renews a lease while `work` runs. The result counts only if the lease was held to the end.
    pub async fn keep<T>(
        &self,
        store: &S,
        generation: u64,
        term: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, Denied> {
        let renew = || self.ask(store, Request::Renew { generation, term });
        let lost = async {
            loop {
                tokio::time::sleep(term / 3).await;
                if renew().await == Err(Denied::Fenced) {
                    return Denied::Fenced;
                }
            }
        };
        tokio::select! {
            done = work => renew().await.map(|_| done),
            denied = lost => Err(denied),
        }
    }
}

type Reply = oneshot::Sender<Result<Vec<Lease>, Denied>>;

enum Message<S> {
    Ask(S, Request, Reply, OwnedSemaphorePermit),
    Heartbeat(Pulse),
}

#[derive(Clone)]
struct TrackerActor<S>(PhantomData<fn() -> S>);

impl<S: Store + Clone> Supervised for TrackerActor<S> {
    fn heartbeat(pulse: Pulse) -> Message<S> {
        Message::Heartbeat(pulse)
    }
}

impl<S: Store> Actor for TrackerActor<S> {
    type Msg = Message<S>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message<S>>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Message<S>>,
        message: Message<S>,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Ask(store, request, reply, _permit) => {
                let asks = matches!(request, Request::Grant(_) | Request::Renew { .. });
                let transact = move || store.transact(|table, now| table.apply(request, now));
                let answer = tokio::task::spawn_blocking(transact).await?;
                let answer = answer.map_err(Denied::Store).flatten();
                metrics::counter!("foundation_lease_requests_total", "outcome" => if answer.is_ok() { "granted" } else { "denied" }).increment(asks.into());
                let _ = reply.send(answer);
            }
            Message::Heartbeat(pulse) => pulse.answer().await,
        }
        Ok(())
    }
}
