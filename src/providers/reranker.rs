//! A local cross-encoder, which reads a query and a text together. It is skipped whenever it would make others wait.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;
use tracing::Instrument;

use super::local::{self, LocalModel, Network, Urgency};
use crate::config::Config;
use crate::sync::lock;
use crate::telemetry::traces;

/// What one call may read, which is what bounds its time.
const MOST_TOKENS: usize = 1500;
/// An agent's parallel calls take turns. More than these at once is a crowd.
const MOST_CALLERS: usize = 3;
const REST_AFTER_A_CROWD: Duration = Duration::from_secs(3);

pub struct Reranker {
    pub name: String,
    model: LocalModel,
    /// Set once the model has scored a pair.
    proven: OnceLock<Arc<Network>>,
    callers: Semaphore,
    turn: Arc<Semaphore>,
    rests_until: Mutex<Instant>,
}

impl Reranker {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self {
            name: config.reranker.model.clone(),
            model: LocalModel::new(config, &config.reranker.model)?,
            proven: OnceLock::new(),
            callers: Semaphore::new(MOST_CALLERS),
            turn: Arc::new(Semaphore::new(1)),
            rests_until: Mutex::new(Instant::now()),
        })
    }

    /// Downloads and loads the model. Until that has succeeded, nothing is reranked.
    pub async fn warm_up(&self) -> anyhow::Result<()> {
        let network = Arc::clone(self.model.loaded().await?);
        let probe = move || {
            run(
                &network,
                "Does it work?",
                std::iter::once("It works.".to_owned()),
            )
            .map(|_| network)
        };
        let _ = self.proven.set(tokio::task::spawn_blocking(probe).await??);
        Ok(())
    }

    /// Whether a call now would be likely to be served.
    pub fn is_ready(&self) -> bool {
        self.proven.get().is_some() && *lock(&self.rests_until) <= Instant::now()
    }

    /// The scores of as many of the first texts as it has time for. None if it was skipped.
    pub async fn score(
        &self,
        query: String,
        texts: impl Iterator<Item = String> + Send + 'static,
    ) -> Option<Vec<f32>> {
        let Ok(_caller) = self.callers.try_acquire() else {
            *lock(&self.rests_until) = Instant::now() + REST_AFTER_A_CROWD;
            return None;
        };
        let turn = Arc::clone(&self.turn).acquire_owned().await.ok()?;
        let network = Arc::clone(
            self.proven
                .get()
                .filter(|_| self.is_ready() && !local::is_busy())?,
        );
        let work =
            tokio::task::spawn_blocking(move || (run(&network, &query, texts), drop(turn)).0);
        let scores = work
            .instrument(traces::model_call("rerank", "local", &self.name))
            .await
            .ok()?;
        scores
            .inspect_err(|error| tracing::warn!(%error, "the reranker failed"))
            .ok()
    }
}

fn run(
    network: &Network,
    query: &str,
    texts: impl Iterator<Item = String>,
) -> anyhow::Result<Vec<f32>> {
    let (mut pairs, mut spent) = (Vec::new(), 0);
    for text in texts {
        let pair = network.tokens(query, Some(&text))?;
        spent += pair.count();
        if spent > MOST_TOKENS {
            break;
        }
        pairs.push(pair);
    }
    let scores = network.run(Urgency::Batch, &pairs, |_, output, _| {
        <[f32; 1]>::try_from(output).ok().map(|[score]| score)
    })?;
    let scores = scores
        .into_iter()
        .map(|score| score.filter(|it| it.is_finite()))
        .collect::<Option<_>>();
    scores.ok_or_else(|| {
        anyhow::anyhow!("RERANKER_MODEL does not give one score for a pair of texts")
    })
}
