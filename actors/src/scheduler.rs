//! Claims stored jobs under leases, and runs each in a worker. Maintenance and research each have one.
//!
//! The store is the authority on who holds a job. A worker trusts its lease from the moment it
//! asked for it, less a margin, and abandons the job when that trust ends. So by the time another
//! process can take a job over, no one is running it.

use std::collections::HashMap;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::crew::Crew;
use crate::{Handle, Pulse, RestartPolicy, Supervised, Tree};

pub trait Jobs: Send + Sync + 'static {
    /// A claimed job, with whatever fences a late holder.
    type Lease: Send + Sync + 'static;
    type Outcome: Send + 'static;

    /// A job that is waiting, or whose lease has run out.
    fn claim(&self, term: Duration) -> impl Future<Output = Option<Self::Lease>> + Send;
    /// Whether the job is still ours, or None if the store did not say.
    fn renew(
        &self,
        lease: &Self::Lease,
        term: Duration,
    ) -> impl Future<Output = Option<bool>> + Send;
    fn run(&self, lease: &Self::Lease, crew: Crew) -> impl Future<Output = Self::Outcome> + Send;
    /// Records the end. The outcome is None if the job panicked.
    fn finish(
        &self,
        lease: &Self::Lease,
        outcome: Option<Self::Outcome>,
    ) -> impl Future<Output = ()> + Send;
}

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// Jobs that this process runs at once.
    pub capacity: usize,
    pub poll: Duration,
    pub term: Duration,
}

const WAITING_WAKES: usize = 16;
const STORE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Scheduler {
    handle: Handle<Message>,
    room: Arc<Semaphore>,
}

impl Scheduler {
    pub async fn start<J: Jobs>(
        tree: &Tree,
        name: &'static str,
        jobs: Arc<J>,
        timing: Timing,
    ) -> Self {
        let actor = SchedulerActor { jobs, timing };
        let handle = tree.supervise(name, RestartPolicy::default(), actor).await;
        Self {
            room: handle.room(WAITING_WAKES),
            handle,
        }
    }

    /// Looks for a job now. If this is lost, the next poll finds it.
    pub fn wake(&self) {
        // Outside the caller's span, since the job that is found may be anyone's.
        let _ = tracing::dispatcher::with_default(&tracing::Dispatch::none(), || {
            self.handle.send_within(&self.room, 1, Message::Wake)
        });
    }
}

enum Message {
    Poll,
    Look,
    Wake(OwnedSemaphorePermit),
    Heartbeat(Pulse),
}

struct SchedulerActor<J> {
    jobs: Arc<J>,
    timing: Timing,
}

impl<J> Clone for SchedulerActor<J> {
    fn clone(&self) -> Self {
        Self {
            jobs: Arc::clone(&self.jobs),
            timing: self.timing,
        }
    }
}

impl<J: Jobs> Supervised for SchedulerActor<J> {
    fn heartbeat(pulse: Pulse) -> Message {
        Message::Heartbeat(pulse)
    }
}

impl<J: Jobs> Actor for SchedulerActor<J> {
    type Msg = Message;
    /// Each worker's job.
    type State = HashMap<ActorId, Arc<J::Lease>>;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        myself
            .cast(Message::Poll)
            .map_err(|_| "the scheduler has no mailbox")?;
        Ok(HashMap::new())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        held: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let polls = match message {
            Message::Heartbeat(pulse) => {
                pulse.answer().await;
                return Ok(());
            }
            Message::Poll => true,
            Message::Look => false,
            Message::Wake(_permit) => false,
        };
        let asked = Instant::now();
        if held.len() < self.timing.capacity
            && let Ok(Some(lease)) = timeout(STORE_TIMEOUT, self.jobs.claim(self.timing.term)).await
        {
            let lease = Arc::new(lease);
            let worker = Worker {
                jobs: Arc::clone(&self.jobs),
                lease: Arc::clone(&lease),
                term: self.timing.term,
            };
            let (worker, _) = Actor::spawn_linked(None, worker, (), myself.get_cell()).await?;
            held.insert(worker.get_id(), lease);
            worker.cast(asked)?;
            myself.cast(Message::Look)?;
        }
        if polls {
            myself.send_after(self.timing.poll, || Message::Poll);
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Message>,
        event: SupervisionEvent,
        held: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorTerminated(worker, ..) => drop(held.remove(&worker.get_id())),
            SupervisionEvent::ActorFailed(worker, _) => {
                if let Some(lease) = held.remove(&worker.get_id()) {
                    let _ = timeout(STORE_TIMEOUT, self.jobs.finish(&lease, None)).await;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

struct Worker<J: Jobs> {
    jobs: Arc<J>,
    lease: Arc<J::Lease>,
    term: Duration,
}

impl<J: Jobs> Worker<J> {
    /// Renews the lease, and returns only when it can no longer be trusted.
    async fn hold(&self, mut asked: Instant) {
        loop {
            let renewed = timeout_at(asked + self.term.mul_f32(0.8), async {
                loop {
                    sleep(self.term / 5).await;
                    let asking = Instant::now();
                    if let Some(is_ours) = self.jobs.renew(&self.lease, self.term).await {
                        return is_ours.then_some(asking);
                    }
                }
            });
            let Ok(Some(at)) = renewed.await else { return };
            asked = at;
        }
    }
}

impl<J: Jobs> Actor for Worker<J> {
    /// When the lease was asked for. The job runs in this one handler, which a kill interrupts.
    type Msg = Instant;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Instant>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Instant>,
        asked: Instant,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let work = async {
            let outcome = self
                .jobs
                .run(&self.lease, Crew::under(myself.get_cell()))
                .await;
            self.jobs.finish(&self.lease, Some(outcome)).await;
        };
        tokio::select! {
            biased;
            () = self.hold(asked) => {
                metrics::counter!("foundation_job_leases_lost_total").increment(1);
                tracing::info!("a job was cancelled or its lease was lost, so its worker stopped");
            }
            () = work => {}
        }
        myself.stop(None);
        Ok(())
    }
}
