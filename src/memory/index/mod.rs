//! The resident index: a cache of each namespace, brought up to date before every use.
//!
//! Each use reads the namespaces' revisions from PostgreSQL and fetches what changed since the
//! cached ones. So every process sees every acknowledged write, whoever made it. What does not fit
//! the memory budget is served from PostgreSQL.

mod entry;
mod past;
mod postings;
mod quantized;
mod rows;
mod shard;
mod stored;
mod sync;
mod tally;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use foldhash::HashMap;
use foundation_actors::Tree;
use foundation_actors::chore::{self, Bell};
use sqlx::PgPool;
use tokio::sync::RwLock;

use super::Result;
use super::fields::Namespace;
use super::rank::Filter;
use crate::auth::Grants;
use crate::providers::embedding::Model;
use crate::sync::lock;
pub(super) use entry::Entry;
pub(super) use postings::Posting;
pub(super) use quantized::{Probe, Quantized};
use rows::Rows;
pub(super) use shard::{Dated, Shard, Slot};
pub(super) use stored::Wanted;

/// Past either of these, ranking takes long enough to move off the async threads.
const INLINE_INDEX_BYTES: usize = 4 << 20;
const INLINE_QUERY_BYTES: usize = 500;
/// What a short atom takes apart from its vector, to judge a namespace before loading it.
const BYTES_PER_ATOM: usize = 600;
/// Its tables and locks, which matter when there are thousands of small ones.
const BYTES_PER_NAMESPACE: usize = 2048;
const SMALLEST_VECTOR: usize = 384;

pub(super) struct Index {
    rows: Rows,
    budget_bytes: usize,
    residents: Mutex<HashMap<String, Arc<Resident>>>,
    clock: AtomicU64,
    /// For namespaces that are not resident.
    sizes: moka::sync::Cache<String, Size>,
    builder: stored::Builder,
}

#[derive(Clone, Copy)]
struct Size {
    atoms: i64,
    bytes: usize,
}

struct Resident {
    cached: Arc<RwLock<sync::Cached>>,
    bytes: AtomicUsize,
    last_used: AtomicU64,
}

/// The namespaces of one search. The resident ones were just brought up to date.
#[derive(Default)]
pub(super) struct Fresh {
    namespaces: Vec<String>,
    residents: Vec<Arc<Resident>>,
    /// With their counts of atoms.
    too_large: Vec<(String, i64)>,
    /// Made for this search alone.
    drawn: Vec<Shard>,
    query_bytes: usize,
}

impl Index {
    pub fn new(pool: PgPool, model: Option<Model>, budget_bytes: usize) -> Self {
        let rows = Rows { pool, model };
        Self {
            builder: stored::Builder::new(rows.clone()),
            sizes: moka::sync::Cache::builder()
                .time_to_live(Duration::from_secs(60))
                .build(),
            residents: Mutex::default(),
            clock: AtomicU64::new(0),
            budget_bytes,
            rows,
        }
    }

    pub async fn start_chores(&self, tree: &Tree) {
        chore::start(
            tree,
            "removal pruner",
            Bell::default(),
            sync::RemovalPruner(self.rows.pool.clone()),
        )
        .await;
        chore::start(
            tree,
            "vector index builder",
            self.builder.bell.clone(),
            self.builder.clone(),
        )
        .await;
    }

    /// Brings one namespace up to date, or all that `grants` cover.
    pub async fn refresh(&self, grants: &Grants, namespace: Option<&Namespace>) -> Result<Fresh> {
        let heads = sync::heads(&self.rows.pool, namespace.map(|name| name.as_str())).await?;
        let now = self.clock.fetch_add(1, Ordering::Relaxed);
        let (mut fresh, mut room, mut grew) = (Fresh::default(), self.budget_bytes, false);
        for head in heads
            .iter()
            .filter(|head| grants.namespaces.covers(&head.namespace))
        {
            let name = &head.namespace;
            fresh.namespaces.push(name.clone());
            if !self.residents().contains_key(name) {
                let size = self.size_of(name).await?;
                if size.bytes > room {
                    fresh.too_large.push((name.clone(), size.atoms));
                    continue;
                }
            }
            let resident = self.resident(name);
            resident.last_used.store(now, Ordering::Relaxed);
            if !resident.cached.read().await.is_at(head) {
                let mut cached = resident.cached.write().await;
                cached.catch_up(&self.rows, head).await?;
                let size = Size {
                    atoms: cached.shard.atoms() as i64,
                    bytes: cached.shard.bytes(),
                };
                resident
                    .bytes
                    .store(size.bytes + BYTES_PER_NAMESPACE, Ordering::Relaxed);
                grew = true;
                // It serves this search, since it is loaded, and no further one.
                if size.bytes > self.budget_bytes {
                    self.residents().remove(name);
                    self.sizes.insert(name.clone(), size);
                }
            }
            room = room.saturating_sub(resident.bytes.load(Ordering::Relaxed));
            fresh.residents.push(resident);
        }
        if grew {
            self.evict_before(now);
        }
        Ok(fresh)
    }

    /// Adds what depends on the query: candidates from large namespaces, and the past.
    pub async fn complete(&self, fresh: &mut Fresh, wanted: &Wanted<'_>) -> Result<()> {
        fresh.query_bytes = wanted.texts.iter().map(String::len).sum();
        for (namespace, atoms) in &fresh.too_large {
            fresh
                .drawn
                .push(stored::draw(&self.rows, &self.builder, namespace, *atoms, wanted).await?);
        }
        if let Some(then) = wanted.filter.as_of {
            for namespace in &fresh.namespaces {
                let mut overlay = past::overlay(&self.rows, namespace, then).await?;
                overlay.is_past = true;
                fresh.drawn.push(overlay);
            }
        }
        Ok(())
    }

    /// Adds the newest atoms of each large namespace. True if there is none, so that all atoms are at hand.
    pub async fn draw_latest(
        &self,
        fresh: &mut Fresh,
        filter: &Filter,
        most: usize,
    ) -> Result<bool> {
        for (namespace, _) in &fresh.too_large {
            fresh
                .drawn
                .push(stored::latest(&self.rows, namespace, filter, most).await?);
        }
        Ok(fresh.too_large.is_empty())
    }

    async fn size_of(&self, namespace: &str) -> sqlx::Result<Size> {
        if let Some(size) = self.sizes.get(namespace) {
            return Ok(size);
        }
        let (atoms, text_bytes): (i64, i64) = sqlx::query_as(
            "SELECT (SELECT count(*) FROM atoms WHERE namespace = $1), coalesce(avg(bytes), 0)::bigint
             FROM (SELECT octet_length(content) AS bytes FROM atoms WHERE namespace = $1 LIMIT 200) AS sample",
        )
        .bind(namespace)
        .fetch_one(&self.rows.pool)
        .await?;
        let vector = self.rows.model.as_ref().map_or(0, |model| {
            model.dimensions.map_or(SMALLEST_VECTOR, |it| it as usize)
        });
        let size = Size {
            atoms,
            bytes: atoms.max(1) as usize * (BYTES_PER_ATOM + vector + 2 * text_bytes as usize),
        };
        self.sizes.insert(namespace.to_owned(), size);
        Ok(size)
    }

    /// How many namespaces are resident, and their bytes.
    pub fn usage(&self) -> (usize, usize) {
        let residents = self.residents();
        (
            residents.len(),
            residents
                .values()
                .map(|it| it.bytes.load(Ordering::Relaxed))
                .sum(),
        )
    }

    fn residents(&self) -> MutexGuard<'_, HashMap<String, Arc<Resident>>> {
        lock(&self.residents)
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
        let (_, mut total) = self.usage();
        if total <= self.budget_bytes {
            return;
        }
        let mut residents = self.residents();
        let ages = residents
            .iter()
            .map(|(name, it)| (it.last_used.load(Ordering::Relaxed), name.clone()));
        let mut ages: Vec<_> = ages.filter(|(used, _)| *used < now).collect();
        ages.sort_unstable();
        for (_, name) in ages {
            // A tenth more than needed, so that a full index does not sort itself at every search.
            if total > self.budget_bytes / 10 * 9 {
                total = total.saturating_sub(
                    residents
                        .remove(&name)
                        .map_or(0, |it| it.bytes.load(Ordering::Relaxed)),
                );
            }
        }
    }
}

impl Fresh {
    pub async fn read<T: Send + 'static>(
        self,
        work: impl FnOnce(&[&Shard]) -> T + Send + 'static,
    ) -> Result<T> {
        let mut guards = Vec::new();
        // Heads come in name order, so two readers and their writers cannot wait in a circle.
        for resident in self.residents {
            guards.push(Arc::clone(&resident.cached).read_owned().await);
        }
        let bytes: usize = guards
            .iter()
            .map(|cached| &cached.shard)
            .chain(&self.drawn)
            .map(Shard::bytes)
            .sum();
        let is_quick = bytes <= INLINE_INDEX_BYTES && self.query_bytes <= INLINE_QUERY_BYTES;
        let run = move || {
            work(
                &guards
                    .iter()
                    .map(|cached| &cached.shard)
                    .chain(&self.drawn)
                    .collect::<Vec<_>>(),
            )
        };
        if is_quick {
            return Ok(run());
        }
        Ok(tokio::task::spawn_blocking(run).await?)
    }
}
