//! Which embedding model this process may use, and how long callers wait for it.
//!
//! A database holds the vectors of one model, which it records. A process that cannot use that
//! model works by keyword, says so, and leaves every vector alone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foundation_actors::Tree;
use foundation_actors::batcher::{Activity, Batcher, EmbedError, Lane, Outcome, Text, Vector};
use sqlx::{PgExecutor, PgPool};
use tracing::Instrument;

use crate::config::{Config, Provider, Setting};
use crate::crypto;
use crate::providers::embedding::{Embedder, Model, Traced, base_url};
use crate::sync::lock;

pub(super) type Embedding = pgvector::Vector;

/// After this a write goes ahead without its vector, and a hybrid search without its own.
const PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE_PER_TEXT: Duration = Duration::from_millis(100);
/// While the embedder is failing, callers give it only a moment.
const BRIEF_PATIENCE: Duration = Duration::from_millis(250);

pub struct Vectors {
    /// The error says why there is no embedder, unless the user asked for none.
    source: Result<Source, Option<String>>,
    /// Set while the database records another model than ours.
    mismatch: Mutex<Option<String>>,
}

struct Source {
    model: Model,
    endpoint: Option<String>,
    embedder: Arc<Embedder>,
    batcher: Batcher,
    failing: Arc<AtomicBool>,
    /// A run of failures gets one line in the log.
    has_warned: Arc<AtomicBool>,
}

#[derive(sqlx::FromRow)]
struct Record {
    #[sqlx(flatten)]
    model: Model,
    endpoint: Option<String>,
}

async fn read_record(executor: impl PgExecutor<'_>) -> sqlx::Result<Option<Record>> {
    let record =
        sqlx::query_as("SELECT provider, model, dimensions, endpoint FROM embedding_model");
    record.fetch_optional(executor).await
}

fn endpoint_of(config: &Config, provider: Provider) -> Option<String> {
    base_url(config, provider).map(|url| crypto::sha256_hex(url.as_str()))
}

/// The provider to use, or why there is none.
fn choose_provider(config: &Config, record: Option<&Record>) -> Result<Provider, Option<String>> {
    match (config.embedding.provider, record) {
        (Some(Provider::None), _) => Err(None),
        (Some(chosen), _) => Ok(chosen),
        (None, None) => Ok(Provider::Local),
        // Unasked, memories go only where they were sent before.
        (None, Some(record)) => (Provider::parse(&record.model.provider).ok())
            .filter(|provider| endpoint_of(config, *provider) == record.endpoint)
            .ok_or_else(|| {
                Some(format!(
                    "the database holds vectors of {}; set EMBEDDING_PROVIDER={} to use them",
                    record.model, record.model.provider
                ))
            }),
    }
}

impl Vectors {
    pub async fn open(config: &Config, pool: &PgPool, tree: &Tree) -> anyhow::Result<Self> {
        let record = read_record(pool).await?;
        let source = match choose_provider(config, record.as_ref()) {
            Err(reason) => Err(reason),
            Ok(provider) => {
                let model =
                    Model::configured(config, provider, record.as_ref().map(|it| &it.model));
                match Embedder::new(config, provider, &model).map(Arc::new) {
                    Ok(embedder) => Ok(Source {
                        batcher: Batcher::start(
                            tree,
                            Arc::new(Traced {
                                embedder: Arc::clone(&embedder),
                                model: model.clone(),
                            }),
                            embedder.limits(config),
                        )
                        .await,
                        endpoint: endpoint_of(config, provider),
                        failing: Arc::default(),
                        has_warned: Arc::default(),
                        model,
                        embedder,
                    }),
                    Err(error) if config.embedding.provider.is_some() => return Err(error),
                    Err(error) => Err(Some(format!("{error:#}"))),
                }
            }
        };
        let vectors = Self {
            source,
            mismatch: Mutex::default(),
        };
        vectors.record_model(pool, false).await?;
        vectors.check_record(pool).await?;
        if let Err(Some(reason)) = vectors.usable() {
            tracing::warn!("recall is by keyword only: {reason}");
        }
        Ok(vectors)
    }

    /// Makes ours the database's model. Without `force`, only if that strands no stored vector.
    pub(super) async fn record_model(&self, pool: &PgPool, force: bool) -> sqlx::Result<()> {
        let Ok(Source {
            model, endpoint, ..
        }) = &self.source
        else {
            return Ok(());
        };
        if read_record(pool)
            .await?
            .is_some_and(|it| it.model == *model && it.endpoint == *endpoint)
        {
            return Ok(());
        }
        sqlx::query(
            "INSERT INTO embedding_model AS stored (provider, model, dimensions, endpoint) VALUES ($1, $2, $3, $4)
             ON CONFLICT (singleton) DO UPDATE SET provider = $1, model = $2, dimensions = $3, endpoint = $4
             WHERE $5 OR (stored.provider, stored.model, stored.dimensions) IS NOT DISTINCT FROM ($1, $2, $3)
                 OR NOT EXISTS (SELECT FROM atoms WHERE embedding IS NOT NULL)",
        )
        .bind(&model.provider)
        .bind(&model.name)
        .bind(model.dimensions)
        .bind(endpoint)
        .bind(force)
        .execute(pool)
        .await
        .map(drop)
    }

    /// Notices when another process has switched the database's model.
    pub(super) async fn check_record(&self, pool: &PgPool) -> sqlx::Result<()> {
        let Ok(Source { model, .. }) = &self.source else {
            return Ok(());
        };
        let other = read_record(pool)
            .await?
            .filter(|record| record.model != *model);
        *lock(&self.mismatch) = other.map(|record| {
            format!(
                "the database holds vectors of {}, and this process is set to {model}; \
                 change the setting back, or switch with `foundation reembed`",
                record.model
            )
        });
        Ok(())
    }

    /// The model that this process is set to.
    pub fn model(&self) -> Option<&Model> {
        self.source.as_ref().ok().map(|source| &source.model)
    }

    pub(super) fn activity(&self) -> Activity {
        self.source
            .as_ref()
            .map(|source| source.batcher.activity())
            .unwrap_or_default()
    }

    fn usable(&self) -> Result<&Source, Option<String>> {
        let source = self.source.as_ref().map_err(Clone::clone)?;
        let mismatch = lock(&self.mismatch).clone();
        mismatch.map_or(Ok(source), |reason| Err(Some(reason)))
    }

    /// Why no vectors can be made. The inner None means that the user turned them off.
    pub fn obstacle(&self) -> Option<Option<String>> {
        self.usable().err()
    }

    /// Downloads and loads a local model, so that the first caller does not run out of patience.
    pub async fn warm_up(&self) {
        let Ok(source) = self.usable() else { return };
        if let Err(error) = source.embedder.warm_up().await {
            source.failing.store(true, Ordering::Relaxed);
            tracing::warn!("recall is by keyword only for now: {error}");
        }
    }

    /// Embeds one fixed text with this process's model, to see whether it works.
    pub async fn probe(&self) -> Result<(), String> {
        let Ok(source) = &self.source else {
            return Ok(());
        };
        let outcomes = source
            .embed(Lane::Query, &["Is the embedder working?"])
            .await;
        outcomes
            .into_iter()
            .try_for_each(|it| it.map(drop))
            .map_err(|error| error.to_string())
    }

    /// Vectors for texts that are about to be written. A missing one is backfilled later.
    pub(super) async fn of_documents(&self, texts: &[&str]) -> Vec<Option<Embedding>> {
        let outcomes = match self.usable() {
            Ok(source) if !texts.is_empty() => source.embed_soon(Lane::Write, texts).await,
            _ => Vec::new(),
        };
        let mut outcomes = outcomes.into_iter();
        texts
            .iter()
            .map(|_| Some(outcomes.next()?.ok()?.to_vec().into()))
            .collect()
    }

    /// With `insist`, waits through every retry. The error is as for [`Self::obstacle`].
    pub async fn of_queries(
        &self,
        texts: &[impl AsRef<str>],
        insist: bool,
    ) -> Result<Vec<Vector>, Option<String>> {
        let (source, texts) = (
            self.usable()?,
            &Vec::from_iter(texts.iter().map(AsRef::as_ref)),
        );
        let outcomes = match insist {
            true => source.embed(Lane::Query, texts).await,
            false => source.embed_soon(Lane::Query, texts).await,
        };
        outcomes
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|error| Some(error.to_string()))
    }

    pub async fn in_background(&self, texts: &[&str]) -> Result<Vec<Outcome>, Option<String>> {
        Ok(self.usable()?.embed(Lane::Background, texts).await)
    }
}

impl Source {
    fn embed(&self, lane: Lane, texts: &[&str]) -> impl Future<Output = Vec<Outcome>> + use<> {
        let texts: Vec<Text> = texts
            .iter()
            .map(|text| self.embedder.readable(text))
            .collect();
        let (batcher, failing, has_warned) = (
            self.batcher.clone(),
            Arc::clone(&self.failing),
            Arc::clone(&self.has_warned),
        );
        async move {
            let outcomes = batcher.embed(lane, &texts).await;
            let is_down = outcomes
                .iter()
                .any(|it| matches!(it, Err(EmbedError::Unavailable(_))));
            failing.store(is_down, Ordering::Relaxed);
            let error = outcomes.iter().find_map(|it| it.as_ref().err());
            if let (false, Some(error)) =
                (has_warned.swap(error.is_some(), Ordering::Relaxed), error)
            {
                // The service's own words come after the colon, and can quote a memory.
                let said = error.to_string();
                tracing::warn!(error = said.split(": ").next(), "the embedder is failing");
            }
            outcomes
        }
    }

    async fn embed_soon(&self, lane: Lane, texts: &[&str]) -> Vec<Outcome> {
        let patience = match self.failing.load(Ordering::Relaxed) {
            true => BRIEF_PATIENCE,
            false => PATIENCE + PATIENCE_PER_TEXT * texts.len() as u32,
        };
        // The task outlives our patience, so that a late answer fills the cache and ends the outage.
        let task = tokio::spawn(self.embed(lane, texts).in_current_span());
        if let Ok(Ok(outcomes)) = tokio::time::timeout(patience, task).await {
            return outcomes;
        }
        self.failing.store(true, Ordering::Relaxed);
        vec![Err(EmbedError::Unavailable(
            "the embedder is not answering".to_owned(),
        ))]
    }
}
