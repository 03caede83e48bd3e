//! Gives vectors to atoms that were stored without, and replaces them all on a change of model.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foundation_actors::batcher::EmbedError;
use foundation_actors::chore::Chore;
use serde_json::json;
use sqlx::PgPool;
use tokio::sync::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::fields::Namespace;
use super::search::no_embedder;
use super::store::{Operation, lock_namespaces};
use super::vectors::Embedding;
use super::{Error, Memory, Result, Vectors};
use crate::auth::Grants;
use crate::db;

const PAGE: i64 = 128;
const REST: Duration = Duration::from_secs(2);
/// How long a text that the model refused is left alone.
const REFUSAL_REST: Duration = Duration::from_secs(30);

const SELECT_UNEMBEDDED: &str = "SELECT id, namespace, content FROM atoms
    WHERE embedding IS NULL AND id > $1 AND ($3::text[] IS NULL OR namespace = ANY($3)) ORDER BY id LIMIT $2";

#[derive(sqlx::FromRow)]
struct Unembedded {
    id: Uuid,
    namespace: String,
    content: String,
}

#[derive(Default)]
pub struct Embedded {
    pub scanned: usize,
    pub updated: u64,
    pub failures: Vec<(Uuid, String)>,
}

/// Embeds `atoms` and stores the vectors. Fails if the embedder is down.
async fn embed_and_store(
    pool: &PgPool,
    vectors: &Vectors,
    atoms: &[Unembedded],
    tally: &mut Embedded,
) -> Result<()> {
    let texts: Vec<&str> = atoms.iter().map(|atom| atom.content.as_str()).collect();
    let outcomes = vectors.in_background(&texts).await.map_err(no_embedder)?;
    let (mut ready, mut outage) = (Vec::new(), None);
    for (atom, outcome) in atoms.iter().zip(outcomes) {
        match outcome {
            Ok(vector) => ready.push((
                atom.id,
                &*atom.namespace,
                &*atom.content,
                Embedding::from(vector.to_vec()),
            )),
            Err(EmbedError::Rejected(reason)) => tally.failures.push((atom.id, reason)),
            Err(error) => outage = Some(Error::Unavailable(error.to_string())),
        }
    }
    if let Some(model) = vectors.model().filter(|_| !ready.is_empty()) {
        let (ids, namespaces, contents, embeddings): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            ready.into_iter().collect();
        let mut transaction = db::begin(pool).await?;
        lock_namespaces(&mut *transaction, &namespaces).await?;
        // The text or the database's model may have changed while we waited.
        let stored = sqlx::query(
            "UPDATE atoms SET embedding = given.vector, embedding_dimensions = vector_dims(given.vector),
                 embedding_provider = $5, embedding_model = $6
             FROM unnest($1::uuid[], $2::text[], $3::text[], $4::vector[]) AS given (id, namespace, content, vector)
             WHERE atoms.id = given.id AND (atoms.namespace, atoms.content) IS NOT DISTINCT FROM (given.namespace, given.content)
                 AND EXISTS (SELECT FROM embedding_model WHERE provider = $5 AND model = $6 AND dimensions IS NOT DISTINCT FROM $7)",
        );
        let stored = stored
            .bind(ids)
            .bind(namespaces)
            .bind(contents)
            .bind(embeddings);
        let stored = stored
            .bind(&model.provider)
            .bind(&model.name)
            .bind(model.dimensions);
        tally.updated += stored.execute(&mut *transaction).await?.rows_affected();
        transaction.commit().await?;
    }
    outage.map_or(Ok(()), Err)
}

pub(super) struct Backfill {
    pool: PgPool,
    vectors: Arc<Vectors>,
    /// For each refused atom: when to try again, and how long it rested last.
    refused: Mutex<HashMap<Uuid, (Instant, Duration)>>,
}

impl Backfill {
    pub fn new(pool: PgPool, vectors: Arc<Vectors>) -> Self {
        Self {
            pool,
            vectors,
            refused: Mutex::default(),
        }
    }

    async fn sweep(&self) -> Result<()> {
        self.vectors.check_record(&self.pool).await?;
        let (mut refused, mut after) = (self.refused.lock().await, None::<Uuid>);
        while self.vectors.obstacle().is_none() {
            let mut page: Vec<Unembedded> = sqlx::query_as(SELECT_UNEMBEDDED)
                .bind(after.unwrap_or_default())
                .bind(PAGE)
                .bind(None::<Vec<String>>)
                .fetch_all(&self.pool)
                .await?;
            let Some(last) = page.last() else { break };
            after = Some(last.id);
            page.retain(|atom| {
                refused
                    .get(&atom.id)
                    .is_none_or(|(at, _)| *at <= Instant::now())
            });
            if page.is_empty() {
                continue;
            }
            let mut tally = Embedded::default();
            embed_and_store(&self.pool, &self.vectors, &page, &mut tally).await?;
            // When every text fails, the service is the likelier cause, and it may be back soon.
            let first_rest = if tally.updated == 0 {
                REST
            } else {
                REFUSAL_REST
            };
            for (id, _) in tally.failures {
                let rest = refused
                    .get(&id)
                    .map_or(first_rest, |(_, rest)| (*rest * 2).min(120 * REFUSAL_REST));
                refused.insert(id, (Instant::now() + rest, rest));
            }
        }
        Ok(())
    }
}

impl Chore for Backfill {
    async fn run(&self) -> Duration {
        if self.vectors.model().is_none() {
            return Duration::from_secs(86_400);
        }
        if let Err(error) = self.sweep().await {
            tracing::debug!(%error, "vectors could not be backfilled yet");
        }
        REST
    }
}

/// Which atoms a run of embedding takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Lacking {
    AnyVector,
    /// Also those whose vector is another model's.
    OurVector,
}

impl Memory {
    /// Makes this process's model the database's, and embeds every atom that lacks its vector.
    /// If it is interrupted, a second run carries on from there.
    pub async fn switch_model(
        &self,
        grants: &Grants,
        progress: impl Fn(u64) + Send,
    ) -> Result<Embedded> {
        grants.check_operator()?;
        self.vectors.probe().await.map_err(Error::Unavailable)?;
        self.vectors.record_model(&self.pool, true).await?;
        self.embed_lacking(grants, None, Lacking::OurVector, usize::MAX, progress)
            .await
    }

    /// Embeds up to `most` atoms. Only with the database's own model.
    pub async fn embed_lacking(
        &self,
        grants: &Grants,
        namespace: Option<&Namespace>,
        lacking: Lacking,
        most: usize,
        progress: impl Fn(u64) + Send,
    ) -> Result<Embedded> {
        grants.check_may_write()?;
        let scope = self.scope(grants, namespace).await?;
        self.vectors.check_record(&self.pool).await?;
        let model = match (self.vectors.obstacle(), self.vectors.model()) {
            (None, Some(model)) => model,
            (obstacle, _) => return Err(no_embedder(obstacle.flatten())),
        };
        let (mut tally, mut after) = (Embedded::default(), Uuid::nil());
        loop {
            let page = sqlx::query_as(match lacking {
                Lacking::AnyVector => SELECT_UNEMBEDDED,
                Lacking::OurVector => {
                    "SELECT id, namespace, content FROM atoms
                     WHERE id > $1 AND ($3::text[] IS NULL OR namespace = ANY($3))
                         AND (embedding_provider, embedding_model, embedding_dimensions)
                             IS DISTINCT FROM ($4, $5, coalesce($6, embedding_dimensions))
                     ORDER BY id LIMIT $2"
                }
            });
            let mut page = page
                .bind(after)
                .bind(PAGE.min((most - tally.scanned).try_into().unwrap_or(PAGE)))
                .bind(&scope);
            // A connection prepares each text once, so its parameters must always be the same.
            if lacking == Lacking::OurVector {
                page = page
                    .bind(&model.provider)
                    .bind(&model.name)
                    .bind(model.dimensions);
            }
            let page: Vec<Unembedded> = page.fetch_all(&self.pool).await?;
            let Some(last) = page.last() else { break };
            (after, tally.scanned) = (last.id, tally.scanned + page.len());
            embed_and_store(&self.pool, &self.vectors, &page, &mut tally).await?;
            progress(tally.updated);
        }
        if tally.scanned > 0 {
            let mut write = self.write(grants, &[]).await?;
            write.record(
                Operation::Reembed,
                None,
                json!({"namespace": namespace, "updated": tally.updated}),
            );
            if !tally.failures.is_empty() {
                write.record(
                    Operation::ReembedFailures,
                    None,
                    json!({"count": tally.failures.len()}),
                );
            }
            write.commit().await?;
        }
        Ok(tally)
    }
}
