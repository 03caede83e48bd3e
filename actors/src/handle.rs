//! An address that survives restarts and bounds the mailbox behind it.

use std::sync::{Arc, Mutex, PoisonError};

use ractor::{ActorRef, Message};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

/// Why a message was not delivered or not answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the {0} is overloaded; retry shortly")]
    Overloaded(&'static str),
    #[error("the {0} is restarting; retry shortly")]
    Restarting(&'static str),
}

/// The bounds on one actor's mailbox, each with its size.
#[derive(Clone, Default)]
pub(crate) struct Rooms(Arc<Mutex<Vec<Room>>>);

type Room = (Arc<Semaphore>, usize);

impl Rooms {
    pub fn taken(&self) -> usize {
        let rooms = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        rooms
            .iter()
            .map(|(room, size)| size - room.available_permits())
            .sum()
    }
}

pub struct Handle<M> {
    pub(crate) rooms: Rooms,
    pub(crate) name: &'static str,
    pub(crate) current: watch::Receiver<Option<ActorRef<M>>>,
}

impl<M> Clone for Handle<M> {
    fn clone(&self) -> Self {
        Self {
            name: self.name,
            rooms: self.rooms.clone(),
            current: self.current.clone(),
        }
    }
}

impl<M: Message> Handle<M> {
    /// A bound for [`Self::send_within`], whose use shows as the actor's mailbox depth.
    pub fn room(&self, size: usize) -> Arc<Semaphore> {
        let room = Arc::new(Semaphore::new(size));
        self.rooms
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((Arc::clone(&room), size));
        room
    }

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

    /// Sends a message that holds one permit of `room`, and waits for its reply.
    pub async fn ask<T>(
        &self,
        room: &Arc<Semaphore>,
        message: impl FnOnce(oneshot::Sender<T>, OwnedSemaphorePermit) -> M,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.send_within(room, 1, |permit| message(reply, permit))?;
        answer.await.map_err(|_| self.restarting())
    }

    /// What a caller reports when the actor dropped its reply.
    pub fn restarting(&self) -> Refusal {
        Refusal::Restarting(self.name)
    }
}
