//! The resident index: a cache of each namespace, brought up to date before every use.
//!
//! Each use reads the namespaces' revisions from PostgreSQL and fetches what changed since the
//! cached ones. So every process sees every acknowledged write, whoever made it. What does not fit
//! the memory budget is served from PostgreSQL.

mod entry;
mod footprint;
mod past;
mod postings;
mod quantized;
mod rows;
mod shard;
mod sizes;
mod sketches;
mod stored;
mod sync;
mod tally;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;
use foundation_actors::Tree;
use foundation_actors::chore::{self, Bell};
use sqlx::PgPool;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::Result;
use super::fields::Namespace;
use crate::auth::Grants;
use crate::providers::embedding::Model;
use crate::sync::lock;
pub(super) use entry::Entry;
pub(super) use postings::Posting;
pub(super) use quantized::{Cosines, Probe, Quantized};
use rows::Rows;
pub(super) use shard::{Dated, Glance, Outline, Shard, Slot};
use sizes::{Size, Sizes};
pub(super) use stored::{Wanted, listed};
use sync::Head;

/// Past either of these, ranking takes long enough to move off the async threads.
const INLINE_INDEX_BYTES: usize = 4 << 20;
const INLINE_QUERY_BYTES: usize = 500;
/// Its shard, lock and name, which matter when there are thousands of small ones.
const BYTES_PER_NAMESPACE: usize = size_of::<sync::Cached>() + 512;
const LOADED_TOGETHER: usize = 2000;

pub(super) struct Index {
    rows: Rows,
    budget_bytes: usize,
    residents: Mutex<HashMap<String, Arc<Resident>>>,
    clock: AtomicU64,
    /// For namespaces that are not resident.
    sizes: Sizes,
    builder: stored::Builder,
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
    drawn: Vec<Arc<Shard>>,
    query_bytes: usize,
}

impl Index {
    pub fn new(pool: PgPool, model: Option<Model>, budget_bytes: usize) -> Self {
        let rows = Rows { pool, model };
        Self {
            builder: stored::Builder::new(rows.clone()),
            sizes: Sizes::default(),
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
        self.refresh_to(self.heads(grants, namespace).await?).await
    }

    /// The same, unless that would mean loading a namespace.
    pub async fn refresh_if_resident(
        &self,
        grants: &Grants,
        namespace: Option<&Namespace>,
    ) -> Result<Option<Fresh>> {
        let heads = self.heads(grants, namespace).await?;
        if !self.absent(&heads).is_empty() {
            return Ok(None);
        }
        Ok(Some(self.refresh_to(heads).await?).filter(|fresh| fresh.too_large.is_empty()))
    }

    async fn heads(&self, grants: &Grants, namespace: Option<&Namespace>) -> Result<Vec<Head>> {
        namespace
            .iter()
            .try_for_each(|name| grants.check_read(name))?;
        let mut heads = sync::heads(&self.rows.pool, namespace.map(|name| name.as_str())).await?;
        heads.retain(|head| grants.namespaces.covers(&head.namespace));
        Ok(heads)
    }

    fn absent<'h>(&self, heads: &'h [Head]) -> Vec<&'h str> {
        let residents = self.residents();
        heads
            .iter()
            .map(|head| head.namespace.as_str())
            .filter(|name| !residents.contains_key(*name))
            .collect()
    }

    async fn refresh_to(&self, heads: Vec<Head>) -> Result<Fresh> {
        let sizes = self.sizes.of(&self.rows, &self.absent(&heads)).await?;
        let now = self.clock.fetch_add(1, Ordering::Relaxed);
        let (mut fresh, mut room, mut behind) = (Fresh::default(), self.budget_bytes, Vec::new());
        for head in &heads {
            let size = sizes.get(&head.namespace);
            if let Some(size) = size.filter(|size| size.bytes > room) {
                fresh.too_large.push((head.namespace.clone(), size.atoms));
                continue;
            }
            let resident = self.resident(&head.namespace);
            resident.last_used.store(now, Ordering::Relaxed);
            room = room.saturating_sub(
                size.map_or_else(|| resident.bytes.load(Ordering::Relaxed), |size| size.bytes),
            );
            if !resident
                .cached
                .try_read()
                .is_ok_and(|cached| cached.is_at(head))
            {
                behind.push((head, Arc::clone(&resident)));
            }
            fresh.residents.push(resident);
        }
        for some in behind.chunks(LOADED_TOGETHER) {
            self.catch_up(some).await?;
        }
        if !behind.is_empty() {
            self.evict_before(now);
        }
        fresh.namespaces = heads.into_iter().map(|head| head.namespace).collect();
        Ok(fresh)
    }

    /// Those that were never loaded share one query.
    async fn catch_up(&self, behind: &[(&Head, Arc<Resident>)]) -> Result<()> {
        let mut unloaded = Vec::new();
        for (head, resident) in behind {
            let mut cached = resident.cached.write().await;
            if cached.is_unloaded() {
                unloaded.push((*head, resident, cached));
            } else {
                cached.catch_up(&self.rows, head).await?;
                self.account_for(resident, &cached.shard);
            }
        }
        if !unloaded.is_empty() {
            let loaded =
                sync::load_whole(&self.rows, &Vec::from_iter(unloaded.iter().map(|it| it.0)))
                    .await?;
            for ((_, resident, mut cached), loaded) in unloaded.into_iter().zip(loaded) {
                *cached = loaded;
                self.account_for(resident, &cached.shard);
            }
        }
        Ok(())
    }

    fn account_for(&self, resident: &Resident, shard: &Shard) {
        let size = Size {
            atoms: shard.atoms() as i64,
            bytes: shard.bytes(),
        };
        resident
            .bytes
            .store(size.bytes + BYTES_PER_NAMESPACE, Ordering::Relaxed);
        // It serves this search, since it is loaded, and no further one.
        if size.bytes > self.budget_bytes {
            self.residents().remove(&*shard.namespace);
            self.sizes.note(&shard.namespace, size);
        }
    }

    /// Adds what depends on the query: candidates from large namespaces, and the past.
    pub async fn complete(&self, fresh: &mut Fresh, wanted: &Wanted<'_>) -> Result<()> {
        fresh.query_bytes = wanted.texts.iter().map(String::len).sum();
        for (namespace, atoms) in &fresh.too_large {
            fresh.drawn.push(Arc::new(
                stored::draw(&self.rows, &self.builder, namespace, *atoms, wanted).await?,
            ));
        }
        if let Some(then) = wanted.filter.as_of {
            let overlays = past::overlays(&self.rows, &fresh.namespaces, then).await?;
            fresh.drawn.extend(overlays.into_iter().map(Arc::new));
        }
        Ok(())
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
        if let Some(known) = residents.get(namespace) {
            return Arc::clone(known);
        }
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

/// The shards of a search, held still.
struct Held(Vec<OwnedRwLockReadGuard<sync::Cached>>, Vec<Arc<Shard>>);

impl Held {
    fn shards(&self) -> Vec<&Shard> {
        let resident = self.0.iter().map(|cached| &cached.shard);
        resident
            .chain(self.1.iter().map(|shard| &**shard))
            .collect()
    }
}

impl Fresh {
    async fn hold(&self) -> Held {
        let mut guards = Vec::with_capacity(self.residents.len());
        // Heads come in name order, so two readers and their writers cannot wait in a circle.
        for resident in &self.residents {
            guards.push(Arc::clone(&resident.cached).read_owned().await);
        }
        Held(guards, self.drawn.clone())
    }

    /// For work that does not grow with the count of atoms.
    pub async fn peek<T>(&self, work: impl FnOnce(&[&Shard]) -> T) -> T {
        work(&self.hold().await.shards())
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&[&Shard]) -> T + Send + 'static,
    ) -> Result<T> {
        let held = self.hold().await;
        let bytes: usize = held.shards().into_iter().map(Shard::bytes).sum();
        let run = move || work(&held.shards());
        if bytes <= INLINE_INDEX_BYTES && self.query_bytes <= INLINE_QUERY_BYTES {
            return Ok(run());
        }
        Ok(tokio::task::spawn_blocking(run).await?)
    }
}
