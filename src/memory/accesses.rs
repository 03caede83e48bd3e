//! Counts which atoms were recalled, and writes the counts in batches, off the request.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use foundation_actors::chore::Chore;
use sqlx::PgPool;
use uuid::Uuid;

use crate::sync::lock;

const FLUSH_EVERY: Duration = Duration::from_secs(1);
/// Counts are a small signal, so a busy server writes them less often rather than slow down.
const REST_PER_ATOM: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(super) struct Accesses {
    pool: PgPool,
    pending: Arc<Mutex<HashMap<Uuid, i64>>>,
}

impl Accesses {
    pub fn new(pool: PgPool) -> Self {
        Self {
            pool,
            pending: Arc::default(),
        }
    }

    pub fn add(&self, counts: impl IntoIterator<Item = (Uuid, i64)>) {
        let mut pending = lock(&self.pending);
        for (id, count) in counts {
            *pending.entry(id).or_default() += count;
        }
    }

    /// Returns how many atoms it had counts for.
    pub async fn flush(&self) -> usize {
        let counts = std::mem::take(&mut *lock(&self.pending));
        let (ids, amounts): (Vec<Uuid>, Vec<i64>) = counts.into_iter().unzip();
        if ids.is_empty() {
            return 0;
        }
        // It never waits for a row, so it cannot deadlock with a write. Those it skips come back.
        let skipped: sqlx::Result<Vec<(Uuid, i64)>> = sqlx::query_as(
            "WITH counts AS (SELECT * FROM unnest($1::uuid[], $2::bigint[]) AS given (id, amount)),
             counted AS (
                 UPDATE atoms SET access_count = access_count + amount, last_accessed_at = now()
                 FROM counts WHERE atoms.id = counts.id
                     AND atoms.id IN (SELECT id FROM atoms WHERE id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED)
                 RETURNING atoms.id
             )
             SELECT id, amount FROM counts
             WHERE id NOT IN (SELECT id FROM counted) AND (SELECT true FROM atoms WHERE id = counts.id)",
        )
        .bind(&ids)
        .bind(&amounts)
        .fetch_all(&self.pool)
        .await;
        let attempted = ids.len();
        self.add(skipped.unwrap_or_else(|error| {
            tracing::debug!(%error, "access counts will be written later");
            ids.into_iter().zip(amounts).collect()
        }));
        attempted
    }
}

impl Chore for Accesses {
    async fn run(&self) -> Duration {
        FLUSH_EVERY + REST_PER_ATOM * self.flush().await as u32
    }
}
