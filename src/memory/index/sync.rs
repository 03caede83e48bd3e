//! Brings a cached namespace up to the database's revision.

use std::time::Duration;

use foundation_actors::chore::Chore;
use sqlx::PgPool;
use uuid::Uuid;

use super::Shard;
use super::rows::{Rows, select_entries};
use crate::db;
use crate::memory::Result;

/// Below every stored revision, including the 0 of atoms from before schema 7.
const NOTHING: i64 = -1;

/// A namespace's latest revision.
#[derive(sqlx::FromRow)]
pub struct Head {
    pub namespace: String,
    revision: i64,
    /// Revisions compare only within an epoch. A restore or a truncation gives the table a new
    /// file, and a failover or a recovery to an earlier time starts a new server.
    epoch: i64,
}

macro_rules! select_heads {
    ($rest:literal) => {
        concat!(
            "SELECT namespace, revision,
                 (SELECT hashtextextended(concat(pg_relation_filenode('atoms'), ' ', extract(epoch FROM pg_postmaster_start_time())), 0)) AS epoch ",
            $rest
        )
    };
}

pub async fn heads(pool: &PgPool, namespace: Option<&str>) -> sqlx::Result<Vec<Head>> {
    let query = || match namespace {
        Some(name) => sqlx::query_as(select_heads!(
            "FROM namespace_revisions WHERE namespace = $1"
        ))
        .bind(name),
        None => sqlx::query_as(select_heads!(
            "FROM namespace_revisions ORDER BY namespace COLLATE \"C\""
        )),
    };
    db::outlasting_restart(|| query().fetch_all(pool)).await
}

#[derive(sqlx::FromRow)]
struct Changes {
    #[sqlx(flatten)]
    head: Head,
    pruned_through: i64,
    removed: Vec<Uuid>,
}

pub struct Cached {
    pub shard: Shard,
    revision: i64,
    epoch: i64,
}

impl Cached {
    pub fn empty(namespace: &str) -> Self {
        Self {
            shard: Shard::new(namespace),
            revision: NOTHING,
            epoch: 0,
        }
    }

    pub fn is_unloaded(&self) -> bool {
        self.revision == NOTHING
    }

    pub fn is_at(&self, head: &Head) -> bool {
        self.revision == head.revision && self.epoch == head.epoch
    }

    /// If this is cancelled the revision stays behind, and the next call applies the changes again.
    pub async fn catch_up(&mut self, rows: &Rows, seen: &Head) -> Result<()> {
        if self.is_at(seen) {
            return Ok(());
        }
        // Read again, since `seen` may be older than what another request has just loaded.
        let changes: Option<Changes> = sqlx::query_as(select_heads!(
            ", pruned_through, ARRAY(
                 SELECT atom_id FROM atom_removals WHERE namespace = $1 AND revision > $2 AND $2 >= 0
             ) AS removed FROM namespace_revisions WHERE namespace = $1"
        ))
        .bind(&seen.namespace)
        .bind(self.revision)
        .fetch_optional(&rows.pool)
        .await?;
        let Some(Changes {
            head,
            pruned_through,
            removed,
        }) = changes
        else {
            *self = Self::empty(&seen.namespace);
            return Ok(());
        };
        let has_gap = head.epoch != self.epoch
            || head.revision < self.revision
            || pruned_through > self.revision;
        let is_sparse = self.shard.slots() > 2 * self.shard.atoms() + 1000;
        // A rebuild goes aside, so that a request that found the old state current never sees half.
        if has_gap || is_sparse {
            self.shard = load_whole(rows, &[&head]).await?.remove(0).shard;
        } else if head.revision > self.revision {
            removed.into_iter().for_each(|id| self.shard.remove(id));
            let changed = rows.query(
                select_entries!("atoms WHERE namespace = $4 AND revision > $5"),
                &head.namespace,
            );
            rows.load(changed.bind(self.revision), &mut self.shard)
                .await?;
        }
        (self.revision, self.epoch) = (head.revision, head.epoch);
        Ok(())
    }
}

/// Each namespace, in order. What was written since its head was read may be there too, and is applied again later.
pub async fn load_whole(rows: &Rows, heads: &[&Head]) -> Result<Vec<Cached>> {
    let names = Vec::from_iter(heads.iter().map(|head| head.namespace.as_str()));
    let mut shards = rows
        .build(rows.query(select_entries!("atoms WHERE namespace = ANY($4)"), names))
        .await?;
    let cached = |head: &&Head| Cached {
        shard: shards
            .remove(head.namespace.as_str())
            .unwrap_or_else(|| Shard::new(&head.namespace)),
        revision: head.revision,
        epoch: head.epoch,
    };
    Ok(heads.iter().map(cached).collect())
}

/// Forgets old removals. An index that is further behind than those is rebuilt.
pub struct RemovalPruner(pub PgPool);

impl Chore for RemovalPruner {
    async fn run(&self) -> Duration {
        // Locked namespaces are skipped, so this never takes part in a deadlock.
        let pruned = sqlx::query(
            "WITH free AS (
                 SELECT namespace FROM namespace_revisions
                 WHERE namespace IN (SELECT namespace FROM atom_removals WHERE created_at < now() - interval '1 day')
                 FOR UPDATE SKIP LOCKED
             ), pruned AS (
                 DELETE FROM atom_removals
                 WHERE namespace IN (SELECT namespace FROM free) AND created_at < now() - interval '1 day'
                 RETURNING namespace, revision
             )
             UPDATE namespace_revisions SET pruned_through = greatest(pruned_through, latest)
             FROM (SELECT namespace AS name, max(revision) AS latest FROM pruned GROUP BY 1) AS each
             WHERE namespace = name",
        );
        if let Err(error) = pruned.execute(&self.0).await {
            tracing::debug!(%error, "old removals will be pruned later");
        }
        Duration::from_secs(3600)
    }
}
