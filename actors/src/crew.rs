//! A worker's own children, and the limits on them: how many at once, how long, and how silent.

use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;

/// Why a task gave no result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Ended {
    #[error("it ran out of time")]
    TimedOut,
    #[error("it went silent and was stopped")]
    Stale,
    #[error("it failed inside the server")]
    Crashed,
}

/// A task's sign of life. A child's counts for its parent too.
#[derive(Clone)]
pub struct Heartbeat {
    patience: Duration,
    /// When this task, and each above it, goes stale.
    due: Vec<Arc<Mutex<Instant>>>,
}

impl Heartbeat {
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            due: Vec::new(),
        }
        .child()
    }

    fn child(&self) -> Self {
        let own = Arc::new(Mutex::new(Instant::now() + self.patience));
        Self {
            patience: self.patience,
            due: std::iter::once(own)
                .chain(self.due.iter().cloned())
                .collect(),
        }
    }

    /// Says that the task is alive, and about to wait up to `wait` for something with its own timeout.
    pub fn beat(&self, wait: Duration) {
        for (height, due) in (1..).zip(&self.due) {
            // A parent is more patient, so that a silent child is stopped before it is.
            let mut due = due.lock().unwrap_or_else(PoisonError::into_inner);
            *due = (*due).max(Instant::now() + wait + self.patience * height);
        }
    }

    /// Runs `task` until it ends, goes silent, or passes `limit`.
    pub async fn watch<T>(
        &self,
        limit: Option<Duration>,
        task: impl Future<Output = T>,
    ) -> Result<T, Ended> {
        self.beat(Duration::ZERO);
        let due = || *self.due[0].lock().unwrap_or_else(PoisonError::into_inner);
        let silence = async {
            while due() > Instant::now() {
                sleep_until(due()).await;
            }
        };
        tokio::select! {
            biased;
            ended = timeout(limit.unwrap_or(Duration::MAX), task) => ended.map_err(|_| Ended::TimedOut),
            () = silence => Err(Ended::Stale),
        }
    }
}

/// Lets a job run tasks as actors linked to its worker, so that they end with it.
#[derive(Clone)]
pub struct Crew(ActorCell);

impl Crew {
    pub fn under(worker: ActorCell) -> Self {
        Self(worker)
    }

    /// Runs the tasks, `most` at a time, and returns their results in order. One's end does not
    /// touch the others. Dropping the future stops them all.
    pub async fn run_all<T, F>(
        &self,
        parent: &Heartbeat,
        most: usize,
        tasks: Vec<impl FnOnce(Heartbeat) -> F + Send + 'static>,
    ) -> Vec<Result<T, Ended>>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (room, mut running) = (Arc::new(Semaphore::new(most)), JoinSet::new());
        let mut results: Vec<_> = tasks.iter().map(|_| Err(Ended::Crashed)).collect();
        for (place, task) in tasks.into_iter().enumerate() {
            let turn = Arc::clone(&room).acquire_owned().await;
            let (crew, heartbeat) = (self.clone(), parent.child());
            running.spawn(
                async move {
                    let _turn = turn;
                    (
                        place,
                        heartbeat
                            .watch(None, crew.run(task(heartbeat.clone())))
                            .await
                            .flatten(),
                    )
                }
                .in_current_span(),
            );
        }
        while let Some(ended) = running.join_next().await {
            if let Ok((place, result)) = ended {
                results[place] = result;
            }
        }
        results
    }

    async fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Ended> {
        let (reply, answer) = oneshot::channel();
        let (member, _) = Actor::spawn_linked(None, Member, (), self.0.clone())
            .await
            .map_err(|_| Ended::Crashed)?;
        let member = Dismissal(member);
        let _ = member
            .0
            .cast(Box::pin(async move { drop(reply.send(task.await)) }));
        answer.await.map_err(|_| Ended::Crashed)
    }
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Kills the member when its result is no longer awaited.
struct Dismissal(ActorRef<Task>);

impl Drop for Dismissal {
    fn drop(&mut self) {
        self.0.kill();
    }
}

struct Member;

impl Actor for Member {
    type Msg = Task;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Task>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Task>,
        task: Task,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        crate::faults::strike("crew member").await;
        task.await;
        Ok(())
    }
}
