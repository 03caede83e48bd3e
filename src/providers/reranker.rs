//! A local cross-encoder, which reads a query and a text together. It is skipped whenever it would make others wait.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;
use tracing::Instrument;

use super::local::{self, LocalModel, Network, Urgency};
use crate::config::Config;
use crate::sync::lock;
use crate::telemetry::traces;

/// What one call should take at the machine's best. Processors differ threefold on 8-bit work.
const TIME_FOR_A_CALL: Duration = Duration::from_millis(70);
const LEAST_TOKENS: usize = 500;
const MOST_TOKENS: usize = 1500;
/// Coarse, so that the allowance settles and a query keeps its answer.
const TOKEN_STEP: usize = 125;
/// An agent's parallel calls take turns. More than these at once is a crowd.
const MOST_CALLERS: usize = 3;
const REST_AFTER_A_CROWD: Duration = Duration::from_secs(3);

/// How many tokens a call may read. It follows the fastest run, so passing load does not lower it.
#[derive(Default)]
struct Allowance(AtomicUsize);

impl Allowance {
    fn tokens(&self) -> usize {
        match self.0.load(Ordering::Relaxed) {
            0 => MOST_TOKENS,
            measured => measured,
        }
    }

    fn note(&self, tokens: usize, took: Duration) {
        // A short run's time is mostly overhead.
        if tokens >= LEAST_TOKENS / 2 {
            let fitting = (tokens as f64 * TIME_FOR_A_CALL.div_duration_f64(took)) as usize;
            let allowed = (fitting / TOKEN_STEP * TOKEN_STEP).clamp(LEAST_TOKENS, MOST_TOKENS);
            self.0.fetch_max(allowed, Ordering::Relaxed);
        }
    }
}

pub struct Reranker {
    pub name: String,
    model: LocalModel,
    /// Set once the model has scored a pair.
    proven: OnceLock<Arc<Network>>,
    allowance: Arc<Allowance>,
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
            allowance: Arc::default(),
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
                &Allowance::default(),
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
        let allowance = Arc::clone(&self.allowance);
        let work = tokio::task::spawn_blocking(move || {
            (run(&network, &allowance, &query, texts), drop(turn)).0
        });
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
    allowance: &Allowance,
    query: &str,
    texts: impl Iterator<Item = String>,
) -> anyhow::Result<Vec<f32>> {
    let (mut pairs, mut spent) = (Vec::new(), 0);
    for text in texts {
        let pair = network.tokens(query, Some(&text))?;
        if spent + pair.count() > allowance.tokens() {
            break;
        }
        spent += pair.count();
        pairs.push(pair);
    }
    let began = Instant::now();
    let scores = network.run(Urgency::Batch, &pairs, |_, output, _| {
        <[f32; 1]>::try_from(output).ok().map(|[score]| score)
    })?;
    allowance.note(spent, began.elapsed());
    let scores = scores
        .into_iter()
        .map(|score| score.filter(|it| it.is_finite()))
        .collect::<Option<_>>();
    scores.ok_or_else(|| {
        anyhow::anyhow!("RERANKER_MODEL does not give one score for a pair of texts")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_follows_the_fastest_sizeable_run() {
        let allowance = Allowance::default();
        let after = |tokens, millis| {
            allowance.note(tokens, Duration::from_millis(millis));
            allowance.tokens()
        };
        assert_eq!(after(20, 50), MOST_TOKENS);
        assert_eq!(after(1500, 3000), LEAST_TOKENS);
        assert_eq!(after(500, 45), 750);
        assert_eq!(after(750, 400), 750);
        assert_eq!(after(750, 0), MOST_TOKENS);
    }
}
