//! The root supervisor: restart with backoff, a restart limit, and a kill for a missed heartbeat.
//!
//! Each start of a child is a new generation. Timers carry the generation that set them, so a
//! late one cannot touch a successor.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use serde::Serialize;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use crate::Handle;
use crate::handle::Rooms;

/// An actor that the tree can start again from a clone, and ask for a sign of life.
pub trait Supervised: Actor<Arguments = ()> + Clone {
    fn heartbeat(pulse: Pulse) -> Self::Msg;
}

/// A question from the supervisor. An actor that has not answered by the next one is killed.
pub struct Pulse {
    actor: &'static str,
    answered: Arc<AtomicBool>,
}

impl Pulse {
    pub async fn answer(self) {
        crate::faults::strike(self.actor).await;
        self.answered.store(true, Ordering::Relaxed);
    }
}

#[derive(Debug, Clone, Copy)]
pub struct RestartPolicy {
    pub first_delay: Duration,
    pub longest_delay: Duration,
    /// Failures in a row after which the child is given up.
    pub restart_limit: u32,
    /// A run this long ends a row of failures.
    pub stable_after: Duration,
    pub heartbeat: Duration,
}

impl Default for RestartPolicy {
    fn default() -> Self {
        Self {
            first_delay: Duration::from_millis(50),
            longest_delay: Duration::from_secs(30),
            restart_limit: 20,
            stable_after: Duration::from_secs(60),
            heartbeat: Duration::from_secs(10),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChildState {
    Running,
    Restarting,
    GivenUp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChildReport {
    pub name: &'static str,
    pub state: ChildState,
    pub starts: u32,
    pub failures: u32,
    pub kills: u32,
    /// What it has been sent and has not finished with.
    pub mailbox_depth: usize,
    /// For each of its workers, how many tasks that worker has under it.
    pub workers: Vec<usize>,
}

/// The running tree. Dropping it stops every actor.
pub struct Tree {
    root: ActorRef<RootMessage>,
}

impl Tree {
    pub async fn start() -> Result<Self, SpawnErr> {
        let (root, _) = Actor::spawn(None, Root, ()).await?;
        Ok(Self { root })
    }

    /// Starts `actor` under the root, and returns after its first attempt to start.
    pub async fn supervise<A: Supervised>(
        &self,
        name: &'static str,
        policy: RestartPolicy,
        actor: A,
    ) -> Handle<A::Msg> {
        let (address, current) = watch::channel(None);
        let rooms = Rooms::default();
        let child = Child {
            rooms: rooms.clone(),
            blueprint: Box::new(Typed { actor, address }),
            policy,
            report: ChildReport {
                name,
                state: ChildState::Restarting,
                starts: 0,
                failures: 0,
                kills: 0,
                mailbox_depth: 0,
                workers: Vec::new(),
            },
            running: None,
            failures_in_a_row: 0,
        };
        self.ask(|done| RootMessage::Adopt(child, done)).await;
        Handle {
            name,
            current,
            rooms,
        }
    }

    pub async fn report(&self) -> Vec<ChildReport> {
        self.ask(RootMessage::Report).await.unwrap_or_default()
    }

    /// Stops every child now. Their durable state is in their stores, so nothing is drained.
    pub fn stop(&self) {
        self.root.kill();
    }

    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> RootMessage) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.root.cast(message(reply)).ok()?;
        answer.await.ok()
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.stop();
    }
}

type Spawning<'a> = Pin<Box<dyn Future<Output = Result<ActorCell, SpawnErr>> + Send + 'a>>;

/// A child with its message type erased.
trait Blueprint: Send + Sync {
    fn spawn(&self, parent: ActorCell) -> Spawning<'_>;
    fn ping(&self, pulse: Pulse);
    fn withdraw(&self);
}

struct Typed<A: Supervised> {
    actor: A,
    address: watch::Sender<Option<ActorRef<A::Msg>>>,
}

impl<A: Supervised> Blueprint for Typed<A> {
    fn spawn(&self, parent: ActorCell) -> Spawning<'_> {
        Box::pin(async move {
            let (actor, _) = Actor::spawn_linked(None, self.actor.clone(), (), parent).await?;
            self.address.send_replace(Some(actor.clone()));
            Ok(actor.get_cell())
        })
    }

    fn ping(&self, pulse: Pulse) {
        if let Some(actor) = self.address.borrow().as_ref() {
            // A child that cannot receive has ended, and its exit event is on the way.
            let _ = actor.cast(A::heartbeat(pulse));
        }
    }

    fn withdraw(&self) {
        self.address.send_replace(None);
    }
}

struct Child {
    blueprint: Box<dyn Blueprint>,
    rooms: Rooms,
    policy: RestartPolicy,
    report: ChildReport,
    running: Option<Run>,
    failures_in_a_row: u32,
}

struct Run {
    cell: ActorCell,
    since: Instant,
    answered: Arc<AtomicBool>,
}

enum RootMessage {
    Adopt(Child, oneshot::Sender<()>),
    Start { index: usize },
    Check { index: usize, generation: u32 },
    Report(oneshot::Sender<Vec<ChildReport>>),
}

impl Child {
    fn report(&self) -> ChildReport {
        let owes_pulse = self
            .running
            .as_ref()
            .is_some_and(|run| !run.answered.load(Ordering::Relaxed));
        let workers = self.running.iter().flat_map(|run| run.cell.get_children());
        ChildReport {
            mailbox_depth: self.rooms.taken() + usize::from(owes_pulse),
            workers: workers.map(|it| it.get_children().len()).collect(),
            ..self.report.clone()
        }
    }

    async fn start(&mut self, root: &ActorRef<RootMessage>, index: usize) {
        self.report.starts += 1;
        match self.blueprint.spawn(root.get_cell()).await {
            Ok(cell) => {
                self.report.state = ChildState::Running;
                self.running = Some(Run {
                    cell,
                    since: Instant::now(),
                    answered: Arc::new(AtomicBool::new(true)),
                });
                self.check(root, index);
            }
            Err(error) => {
                self.report.failures += 1;
                self.ended(root, index, &error.to_string());
            }
        }
    }

    fn check(&mut self, root: &ActorRef<RootMessage>, index: usize) {
        let Some(run) = &self.running else { return };
        if !run.answered.swap(false, Ordering::Relaxed) {
            self.report.kills += 1;
            run.cell.kill();
            return;
        }
        self.blueprint.ping(Pulse {
            actor: self.report.name,
            answered: Arc::clone(&run.answered),
        });
        let generation = self.report.starts;
        root.send_after(self.policy.heartbeat, move || RootMessage::Check {
            index,
            generation,
        });
    }

    fn ended(&mut self, root: &ActorRef<RootMessage>, index: usize, reason: &str) {
        self.blueprint.withdraw();
        let (actor, policy) = (self.report.name, self.policy);
        let run = self.running.take();
        if run.is_some_and(|run| run.since.elapsed() >= policy.stable_after) {
            self.failures_in_a_row = 0;
        }
        if self.failures_in_a_row >= policy.restart_limit {
            self.report.state = ChildState::GivenUp;
            tracing::error!(actor, reason, "actor keeps failing and was given up");
            return;
        }
        let doubling = 2u32.saturating_pow(self.failures_in_a_row);
        let delay = (policy.first_delay.saturating_mul(doubling)).min(policy.longest_delay);
        self.failures_in_a_row += 1;
        self.report.state = ChildState::Restarting;
        tracing::warn!(actor, reason, ?delay, "actor ended and will restart");
        root.send_after(delay, move || RootMessage::Start { index });
    }
}

struct Root;

impl Actor for Root {
    type Msg = RootMessage;
    type State = Vec<Child>;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<RootMessage>,
        (): (),
    ) -> Result<Vec<Child>, ActorProcessingErr> {
        Ok(Vec::new())
    }

    async fn handle(
        &self,
        root: ActorRef<RootMessage>,
        message: RootMessage,
        children: &mut Vec<Child>,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            RootMessage::Adopt(mut child, done) => {
                child.start(&root, children.len()).await;
                children.push(child);
                let _ = done.send(());
            }
            RootMessage::Start { index } => children[index].start(&root, index).await,
            RootMessage::Check { index, generation } => {
                if children[index].report.starts == generation {
                    children[index].check(&root, index);
                }
            }
            RootMessage::Report(reply) => {
                let _ = reply.send(children.iter().map(Child::report).collect());
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        root: ActorRef<RootMessage>,
        event: SupervisionEvent,
        children: &mut Vec<Child>,
    ) -> Result<(), ActorProcessingErr> {
        let (cell, failed, reason) = match event {
            SupervisionEvent::ActorFailed(cell, error) => (cell, true, error.to_string()),
            SupervisionEvent::ActorTerminated(cell, _, reason) => {
                (cell, false, reason.unwrap_or_default())
            }
            _ => return Ok(()),
        };
        let is_it = |child: &Child| child.running.as_ref().is_some_and(|run| run.cell == cell);
        if let Some(index) = children.iter().position(is_it) {
            children[index].report.failures += u32::from(failed);
            children[index].ended(&root, index, &reason);
        }
        Ok(())
    }
}
