//! An actor that runs one background task on a timer or on request, never two at once.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::{Pulse, RestartPolicy, Supervised, Tree};

pub trait Chore: Send + Sync + 'static {
    /// Does the work, and says how long to rest before the next run.
    fn run(&self) -> impl Future<Output = Duration> + Send;
}

/// Cuts a chore's rest short. A ring during a run causes one more run.
#[derive(Clone, Default)]
pub struct Bell(Arc<Notify>);

impl Bell {
    pub fn ring(&self) {
        self.0.notify_one();
    }
}

/// Runs `chore` now and then again after each rest, under the tree.
pub async fn start<C: Chore>(tree: &Tree, name: &'static str, bell: Bell, chore: C) {
    let actor = ChoreActor {
        chore: Arc::new(chore),
        bell,
    };
    tree.supervise(name, RestartPolicy::default(), actor).await;
}

struct ChoreActor<C> {
    chore: Arc<C>,
    bell: Bell,
}

impl<C> Clone for ChoreActor<C> {
    fn clone(&self) -> Self {
        Self {
            chore: Arc::clone(&self.chore),
            bell: self.bell.clone(),
        }
    }
}

impl<C: Chore> Supervised for ChoreActor<C> {
    fn heartbeat(pulse: Pulse) -> Pulse {
        pulse
    }
}

impl<C: Chore> Actor for ChoreActor<C> {
    type Msg = Pulse;
    /// Owns the task, so that the actor's end aborts it.
    type State = JoinSet<()>;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Pulse>,
        (): (),
    ) -> Result<JoinSet<()>, ActorProcessingErr> {
        let Self { chore, bell } = self.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            loop {
                let rest = chore.run().await;
                let _ = tokio::time::timeout(rest, bell.0.notified()).await;
            }
        });
        Ok(task)
    }

    async fn handle(
        &self,
        _: ActorRef<Pulse>,
        pulse: Pulse,
        task: &mut JoinSet<()>,
    ) -> Result<(), ActorProcessingErr> {
        task.try_join_next().transpose()?;
        pulse.answer().await;
        Ok(())
    }
}
