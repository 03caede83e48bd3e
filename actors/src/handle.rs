//! An address that survives restarts and bounds the mailbox behind it.

use std::sync::Arc;

use ractor::{ActorRef, Message};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// Why a message was not delivered or not answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the {0} is overloaded; retry shortly")]
    Overloaded(&'static str),
    #[error("the {0} is restarting; retry shortly")]
    Restarting(&'static str),
}

pub struct Handle<M> {
    pub(crate) name: &'static str,
    pub(crate) current: watch::Receiver<Option<ActorRef<M>>>,
}

impl<M> Clone for Handle<M> {
    fn clone(&self) -> Self {
        Self {
            name: self.name,
            current: self.current.clone(),
        }
    }
}

impl<M: Message> Handle<M> {
    /// Sends without a permit. Only for messages whose number is bounded some other way.
    pub fn send(&self, message: M) -> Result<(), Refusal> {
        let current = self.current.borrow();
        let actor = current.as_ref().ok_or(self.restarting())?;
        actor.cast(message).map_err(|_| self.restarting())
    }

    /// Sends a message that holds `cost` permits of `room` until it is dropped.
    pub fn send_within(
        &self,
        room: &Arc<Semaphore>,
        cost: usize,
        message: impl FnOnce(OwnedSemaphorePermit) -> M,
    ) -> Result<(), Refusal> {
        let permit = u32::try_from(cost)
            .ok()
            .and_then(|cost| Arc::clone(room).try_acquire_many_owned(cost).ok())
            .ok_or(Refusal::Overloaded(self.name))?;
        self.send(message(permit))
    }

    /// What a caller reports when the actor dropped its reply.
    pub fn restarting(&self) -> Refusal {
        Refusal::Restarting(self.name)
    }
}
