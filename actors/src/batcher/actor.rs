//! The batcher's queues and its batches in flight.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::task::JoinSet;
use tracing::{Instrument, Span};

use super::{
    Counters, Embed, EmbedError, Lane, Limits, Outcome, Purpose, Text, Vector, VectorCache,
};
use crate::{Pulse, Supervised};

pub(super) struct Wanted {
    pub text: Text,
    pub reply: oneshot::Sender<Outcome>,
}

pub(super) enum Message {
    Embed {
        lane: Lane,
        wanted: Vec<Wanted>,
        permit: OwnedSemaphorePermit,
    },
    Finished {
        lane: Lane,
        texts: Vec<Text>,
        result: Result<Vec<Vector>, EmbedError>,
    },
    Heartbeat(Pulse),
}

/// Everyone who waits for one text.
#[derive(Default)]
struct Demand {
    waiters: Vec<(oneshot::Sender<Outcome>, Option<OwnedSemaphorePermit>)>,
    /// The trace of whoever asked first. A batch continues that of its first text.
    span: Option<Span>,
    in_flight: bool,
    /// Its batch was rejected, so it is tried by itself.
    alone: bool,
}

#[derive(Default)]
pub(super) struct State {
    demands: HashMap<(Purpose, Text), Demand>,
    /// By lane. A text may stand in several; the first to reach it takes it.
    queues: [VecDeque<Text>; 3],
    /// By purpose.
    in_flight: [usize; 2],
    tasks: JoinSet<()>,
}

pub(super) struct BatcherActor<E> {
    pub embedder: Arc<E>,
    pub limits: Limits,
    pub cache: Option<VectorCache>,
    pub counters: Arc<Counters>,
}

impl<E> Clone for BatcherActor<E> {
    fn clone(&self) -> Self {
        Self {
            embedder: Arc::clone(&self.embedder),
            limits: self.limits,
            cache: self.cache.clone(),
            counters: Arc::clone(&self.counters),
        }
    }
}

impl State {
    fn next_batch(&mut self, lane: Lane, limits: &Limits) -> Vec<Text> {
        let queue = &mut self.queues[lane as usize];
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(text) = queue.pop_front() {
            let key = (lane.purpose(), text);
            let Some(demand) = self.demands.get_mut(&key).filter(|it| !it.in_flight) else {
                continue;
            };
            if demand.waiters.iter().all(|(reply, _)| reply.is_closed()) {
                self.demands.remove(&key);
                continue;
            }
            bytes += key.1.len();
            if !batch.is_empty() && (demand.alone || bytes > limits.batch_bytes) {
                queue.push_front(key.1);
                break;
            }
            demand.in_flight = true;
            batch.push(key.1);
            if demand.alone || batch.len() >= limits.batch_texts {
                break;
            }
        }
        batch
    }

    fn retry_alone(&mut self, lane: Lane, texts: Vec<Text>) {
        for text in texts.into_iter().rev() {
            if let Some(demand) = self.demands.get_mut(&(lane.purpose(), Arc::clone(&text))) {
                (demand.in_flight, demand.alone) = (false, true);
                self.queues[lane as usize].push_front(text);
            }
        }
    }
}

impl<E: Embed> BatcherActor<E> {
    fn dispatch(&self, myself: &ActorRef<Message>, state: &mut State) {
        for lane in [Lane::Query, Lane::Write, Lane::Background] {
            while state.in_flight[lane.purpose() as usize] < self.limits.concurrency {
                let texts = state.next_batch(lane, &self.limits);
                if texts.is_empty() {
                    break;
                }
                state.in_flight[lane.purpose() as usize] += 1;
                let (embedder, myself) = (Arc::clone(&self.embedder), myself.clone());
                let deadline = self.limits.batch_deadline;
                let span = state
                    .demands
                    .get(&(lane.purpose(), Arc::clone(&texts[0])))
                    .and_then(|it| it.span.clone());
                state.tasks.spawn(async move {
                    let late = || EmbedError::Unavailable(format!("no answer in {deadline:?}"));
                    let began = tokio::time::Instant::now();
                    let call = embedder
                        .embed(lane.purpose(), &texts)
                        .instrument(span.unwrap_or_else(Span::none));
                    let result = tokio::time::timeout(deadline, call).await;
                    let result = result.unwrap_or_else(|_| Err(late()));
                    metrics::histogram!("foundation_embedding_batch_duration_seconds")
                        .record(began.elapsed());
                    let outcome = if result.is_ok() { "ok" } else { "error" };
                    metrics::counter!("foundation_embedding_batches_total", "outcome" => outcome)
                        .increment(1);
                    let _ = myself.cast(Message::Finished {
                        lane,
                        texts,
                        result,
                    });
                });
            }
        }
    }

    fn deliver(&self, state: &mut State, key: (Purpose, Text), outcome: &Outcome) {
        let waiters = state.demands.remove(&key).unwrap_or_default().waiters;
        if let (Some(cache), Ok(vector)) = (&self.cache, outcome) {
            cache.insert(key, Arc::clone(vector));
        }
        for (reply, permit) in waiters {
            drop(permit);
            let _ = reply.send(outcome.clone());
        }
    }
}

impl<E: Embed> Supervised for BatcherActor<E> {
    fn heartbeat(pulse: Pulse) -> Message {
        Message::Heartbeat(pulse)
    }
}

impl<E: Embed> Actor for BatcherActor<E> {
    type Msg = Message;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<State, ActorProcessingErr> {
        Ok(State::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        // A batch that panicked never reports, so the actor fails and starts afresh.
        while state.tasks.try_join_next().transpose()?.is_some() {}
        match message {
            Message::Embed {
                lane,
                wanted,
                mut permit,
            } => {
                for Wanted { text, reply } in wanted {
                    let key = (lane.purpose(), Arc::clone(&text));
                    let demand = state.demands.entry(key).or_default();
                    demand.span.get_or_insert_with(Span::current);
                    demand.waiters.push((reply, permit.split(1)));
                    if !demand.in_flight {
                        state.queues[lane as usize].push_back(text);
                    }
                }
            }
            Message::Finished {
                lane,
                texts,
                result,
            } => {
                state.in_flight[lane.purpose() as usize] -= 1;
                let result = result.and_then(|vectors| match (vectors.len(), texts.len()) {
                    (got, asked) if got == asked => Ok(vectors),
                    (got, asked) => Err(EmbedError::Rejected(format!(
                        "{got} vectors came back for {asked} texts"
                    ))),
                });
                self.counters.batches.fetch_add(1, Relaxed);
                self.counters
                    .failed_batches
                    .fetch_add(result.is_err().into(), Relaxed);
                if texts.len() > 1 && matches!(result, Err(EmbedError::Rejected(_))) {
                    state.retry_alone(lane, texts);
                } else {
                    for (index, text) in texts.into_iter().enumerate() {
                        let outcome = match &result {
                            Ok(vectors) => Ok(Arc::clone(&vectors[index])),
                            Err(error) => Err(error.clone()),
                        };
                        self.deliver(state, (lane.purpose(), text), &outcome);
                    }
                }
            }
            Message::Heartbeat(pulse) => pulse.answer().await,
        }
        self.dispatch(&myself, state);
        Ok(())
    }
}
