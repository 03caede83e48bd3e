//! The budget ledger: reserves before a model call, and settles after it.
//!
//! The store is the authority, and grants a reservation atomically across processes. One that is
//! never settled stays charged, so a crash can only leave the budget more spent than it was.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::{Handle, Pulse, Refusal, RestartPolicy, Supervised, Tree};

const WAITING_ENTRIES: usize = 4096;
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Books: Send + Sync + 'static {
    /// What a call asks for.
    type Claim: Send + 'static;
    /// Proof that it was granted.
    type Receipt: Send + 'static;
    /// What it really used.
    type Usage: Send + 'static;

    /// None if the budget has no room.
    fn reserve(
        &self,
        claim: Self::Claim,
    ) -> impl Future<Output = Result<Option<Self::Receipt>, String>> + Send;
    fn settle(
        &self,
        receipt: Self::Receipt,
        usage: Self::Usage,
    ) -> impl Future<Output = Result<(), String>> + Send;
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    #[error("the budget is spent")]
    Spent,
    #[error("the budget cannot be checked: {0}")]
    Unknown(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

pub struct Ledger<B: Books> {
    handle: Handle<Message<B>>,
    room: Arc<Semaphore>,
}

impl<B: Books> Clone for Ledger<B> {
    fn clone(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            room: Arc::clone(&self.room),
        }
    }
}

impl<B: Books> Ledger<B> {
    pub async fn start(tree: &Tree, books: B) -> Self {
        let actor = LedgerActor(Arc::new(books));
        let handle = tree
            .supervise("budget ledger", RestartPolicy::default(), actor)
            .await;
        Self {
            room: handle.room(WAITING_ENTRIES),
            handle,
        }
    }

    /// The call may be made only if this succeeds.
    pub async fn reserve(&self, claim: B::Claim) -> Result<B::Receipt, Declined> {
        let message = |reply, permit| Message::Reserve(claim, reply, permit);
        self.handle.ask(&self.room, message).await?
    }

    /// Needs no permit, since each reservation is settled at most once.
    pub async fn settle(&self, receipt: B::Receipt, usage: B::Usage) {
        let (reply, answer) = oneshot::channel();
        if self
            .handle
            .send(Message::Settle(receipt, usage, reply))
            .is_ok()
        {
            let _ = answer.await;
        }
    }
}

enum Message<B: Books> {
    Reserve(
        B::Claim,
        oneshot::Sender<Result<B::Receipt, Declined>>,
        OwnedSemaphorePermit,
    ),
    Settle(B::Receipt, B::Usage, oneshot::Sender<()>),
    Heartbeat(Pulse),
}

struct LedgerActor<B>(Arc<B>);

impl<B> Clone for LedgerActor<B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<B: Books> Supervised for LedgerActor<B> {
    fn heartbeat(pulse: Pulse) -> Message<B> {
        Message::Heartbeat(pulse)
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let late = |_| Err("the store did not answer".to_owned());
    tokio::time::timeout(STORE_TIMEOUT, call)
        .await
        .unwrap_or_else(late)
}

impl<B: Books> Actor for LedgerActor<B> {
    type Msg = Message<B>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message<B>>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Message<B>>,
        message: Message<B>,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match message {
            // A caller that has left is not charged.
            Message::Reserve(_, reply, _) if reply.is_closed() => {}
            Message::Reserve(claim, reply, _permit) => {
                let granted = in_time(self.0.reserve(claim))
                    .await
                    .map_err(Declined::Unknown);
                let granted = granted.and_then(|receipt| receipt.ok_or(Declined::Spent));
                metrics::counter!("foundation_ledger_reservations_total", "outcome" => if granted.is_ok() { "granted" } else { "declined" }).increment(1);
                let _ = reply.send(granted);
            }
            Message::Settle(receipt, usage, done) => {
                if let Err(error) = in_time(self.0.settle(receipt, usage)).await {
                    tracing::warn!(error, "a model call stays charged at its estimate");
                }
                let _ = done.send(());
            }
            Message::Heartbeat(pulse) => pulse.answer().await,
        }
        Ok(())
    }
}
