//! The embedding batcher: coalesces, deduplicates and caches, with queries ahead of other work.

mod actor;

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use moka::sync::Cache;
use tokio::sync::{Semaphore, oneshot};

use crate::{Handle, Refusal, RestartPolicy, Tree};
use actor::{BatcherActor, Message, Wanted};

pub type Text = Arc<str>;
pub type Vector = Arc<[f32]>;
pub type Outcome = Result<Vector, EmbedError>;

/// Some models embed a question and the text that answers it differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Query,
    Document,
}

/// Who is waiting, in order of urgency.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Query,
    Write,
    Background,
}

impl Lane {
    fn purpose(self) -> Purpose {
        match self {
            Self::Query => Purpose::Query,
            Self::Write | Self::Background => Purpose::Document,
        }
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum EmbedError {
    /// One of the texts may be the cause, so the others are worth trying alone.
    #[error("{0}")]
    Rejected(String),
    /// No text would have fared better.
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

pub trait Embed: Send + Sync + 'static {
    /// One vector for each text, in order.
    fn embed(
        &self,
        purpose: Purpose,
        texts: &[Text],
    ) -> impl Future<Output = Result<Vec<Vector>, EmbedError>> + Send;
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub batch_texts: usize,
    /// A single text larger than this still goes out, alone.
    pub batch_bytes: usize,
    /// Batches under way at once. Queries have as many again, so they never wait for documents.
    pub concurrency: usize,
    /// Texts that may wait in each lane.
    pub waiting_texts: usize,
    /// A batch that takes longer is abandoned.
    pub batch_deadline: Duration,
    pub cache_entries: u64,
    pub cache_ttl: Duration,
}

type VectorCache = Cache<(Purpose, Text), Vector>;

#[derive(Clone)]
pub struct Batcher {
    handle: Handle<Message>,
    room: [Arc<Semaphore>; 3],
    /// Read here, so that a hit does not pass through the actor.
    cache: VectorCache,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct Counters {
    cache_hits: AtomicU64,
    batches: AtomicU64,
    failed_batches: AtomicU64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Activity {
    pub cache_entries: u64,
    pub cache_hits: u64,
    pub batches: u64,
    pub failed_batches: u64,
}

impl Batcher {
    pub async fn start<E: Embed>(tree: &Tree, embedder: Arc<E>, limits: Limits) -> Self {
        let cache = Cache::builder()
            .max_capacity(limits.cache_entries)
            .time_to_live(limits.cache_ttl)
            .build();
        let counters = Arc::<Counters>::default();
        let actor = BatcherActor {
            counters: Arc::clone(&counters),
            embedder,
            limits,
            cache: (limits.cache_entries > 0).then(|| cache.clone()),
        };
        let handle = tree
            .supervise("embedding batcher", RestartPolicy::default(), actor)
            .await;
        Self {
            room: std::array::from_fn(|_| handle.room(limits.waiting_texts)),
            handle,
            cache,
            counters,
        }
    }

    pub fn activity(&self) -> Activity {
        self.cache.run_pending_tasks();
        Activity {
            cache_entries: self.cache.entry_count(),
            cache_hits: self.counters.cache_hits.load(Relaxed),
            batches: self.counters.batches.load(Relaxed),
            failed_batches: self.counters.failed_batches.load(Relaxed),
        }
    }

    /// One outcome for each text, in order. Dropping the future withdraws what has not started.
    pub async fn embed(&self, lane: Lane, texts: &[Text]) -> Vec<Outcome> {
        let mut wanted = Vec::new();
        let mut pending = Vec::new();
        for text in texts {
            let (reply, answer) = oneshot::channel();
            pending.push(answer);
            match self.cache.get(&(lane.purpose(), Arc::clone(text))) {
                Some(vector) => {
                    self.counters.cache_hits.fetch_add(1, Relaxed);
                    metrics::counter!("foundation_embedding_cache_hits_total").increment(1);
                    let _ = reply.send(Ok(vector));
                }
                None => wanted.push(Wanted {
                    text: Arc::clone(text),
                    reply,
                }),
            }
        }
        let mut refusal = self.handle.restarting();
        if !wanted.is_empty() {
            let room = &self.room[lane as usize];
            let sent = (self.handle).send_within(room, wanted.len(), |permit| Message::Embed {
                lane,
                wanted,
                permit,
            });
            refusal = sent.err().unwrap_or(refusal);
        }
        let mut outcomes = Vec::with_capacity(pending.len());
        for answer in pending {
            outcomes.push(answer.await.unwrap_or(Err(refusal.into())));
        }
        outcomes
    }
}
