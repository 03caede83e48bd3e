//! The resident index: a cache of each namespace, brought up to date before every use.
//!
//! Each use reads the namespaces' revisions from PostgreSQL and fetches what changed since the
//! cached ones. So every process sees every acknowledged write, whoever made it.

mod entry;
mod postings;
mod quantized;
mod shard;
mod sync;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use sqlx::PgPool;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::Result;
use super::fields::Namespace;
use crate::auth::Grants;
use crate::providers::embedding::Model;
pub(super) use entry::Entry;
pub(super) use postings::Posting;
pub(super) use quantized::Probe;
pub(super) use shard::{Shard, Slot};
pub(super) use sync::RemovalPruner;

/// Ranking more atoms than this takes long enough to move off the async threads.
const INLINE_ATOMS: usize = 20_000;

pub(super) struct Index {
    pool: PgPool,
    /// Only this model's vectors are loaded.
    model: Option<Model>,
    budget_bytes: usize,
    residents: Mutex<HashMap<String, Arc<Resident>>>,
    clock: AtomicU64,
}

struct Resident {
    cached: Arc<RwLock<sync::Cached>>,
    bytes: AtomicUsize,
    last_used: AtomicU64,
}

/// Up-to-date shards, which no refresh can change while this is held.
struct Snapshot(Vec<OwnedRwLockReadGuard<sync::Cached>>);

impl Index {
    pub fn new(pool: PgPool, model: Option<Model>, budget_bytes: usize) -> Self {
        Self {
            pool,
            model,
            budget_bytes,
            residents: Mutex::default(),
            clock: AtomicU64::new(0),
        }
    }

    /// Brings one namespace up to date, or all that `grants` cover.
    pub async fn refresh(&self, grants: &Grants, namespace: Option<&Namespace>) -> Result<Fresh> {
        let heads = sync::heads(&self.pool, namespace.map(|name| name.as_str())).await?;
        let now = self.clock.fetch_add(1, Ordering::Relaxed);
        let (mut fresh, mut grew) = (Vec::new(), false);
        for head in heads
            .iter()
            .filter(|head| grants.namespaces.covers(&head.namespace))
        {
            let resident = self.resident(&head.namespace);
            resident.last_used.store(now, Ordering::Relaxed);
            if !resident.cached.read().await.is_at(head) {
                let mut cached = resident.cached.write().await;
                cached
                    .catch_up(&self.pool, self.model.as_ref(), head)
                    .await?;
                resident
                    .bytes
                    .store(cached.shard.bytes(), Ordering::Relaxed);
                grew = true;
            }
            fresh.push(resident);
        }
        if grew {
            self.evict_before(now);
        }
        Ok(Fresh(fresh))
    }

    fn residents(&self) -> MutexGuard<'_, HashMap<String, Arc<Resident>>> {
        self.residents
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn resident(&self, namespace: &str) -> Arc<Resident> {
        let mut residents = self.residents();
        let resident = residents.entry(namespace.to_owned()).or_insert_with(|| {
            Arc::new(Resident {
                cached: Arc::new(RwLock::new(sync::Cached::empty(namespace))),
                bytes: AtomicUsize::new(0),
                last_used: AtomicU64::new(0),
            })
        });
        Arc::clone(resident)
    }

    /// Drops the namespaces used longest ago, until the rest fit the budget.
    fn evict_before(&self, now: u64) {
        let mut residents = self.residents();
        let bytes = |resident: &Resident| resident.bytes.load(Ordering::Relaxed);
        let mut total: usize = residents.values().map(|it| bytes(it)).sum();
        if total <= self.budget_bytes {
            return;
        }
        let ages = residents
            .iter()
            .map(|(name, it)| (it.last_used.load(Ordering::Relaxed), name.clone()));
        let mut ages: Vec<_> = ages.filter(|(used, _)| *used < now).collect();
        ages.sort_unstable();
        for (_, name) in ages {
            if total > self.budget_bytes {
                total = total.saturating_sub(residents.remove(&name).map_or(0, |it| bytes(&it)));
            }
        }
    }
}

/// Namespaces that were just brought up to date.
pub(super) struct Fresh(Vec<Arc<Resident>>);

impl Fresh {
    pub async fn read<T: Send + 'static>(
        self,
        work: impl FnOnce(&[&Shard]) -> T + Send + 'static,
    ) -> Result<T> {
        let mut snapshot = Snapshot(Vec::new());
        // Heads come in name order, so two readers and their writers cannot wait in a circle.
        for resident in self.0 {
            snapshot
                .0
                .push(Arc::clone(&resident.cached).read_owned().await);
        }
        let atoms: usize = snapshot.0.iter().map(|cached| cached.shard.slots()).sum();
        let run = move || {
            work(
                &snapshot
                    .0
                    .iter()
                    .map(|cached| &cached.shard)
                    .collect::<Vec<_>>(),
            )
        };
        if atoms <= INLINE_ATOMS {
            return Ok(run());
        }
        Ok(tokio::task::spawn_blocking(run).await?)
    }
}
