//! Search services, each behind its rate limit and a circuit breaker.

mod scholarly;
mod tavily;
mod web;

use std::num::NonZeroU32;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use serde::{Deserialize, Serialize};
use url::Url;

use super::service::{Access, Cause, Failure, Service, endpoint};
use crate::config::{Research, ResearchMode, SearchProvider, Secret, Setting};
use crate::sync::lock;
pub use tavily::{Extracted, Extraction};

const FAILURES_THAT_OPEN: u32 = 5;
const OPEN_FOR: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Hit {
    pub url: String,
    pub title: String,
    pub snippet: String,
    /// The text itself, where the service gave it.
    pub content: Option<String>,
    pub published: Option<String>,
    /// A DOI or an arXiv id that the service named, as `doi:…` or `arxiv:…`.
    pub identifiers: Vec<String>,
    pub images: Vec<String>,
}

pub struct Query<'a> {
    pub text: &'a str,
    pub results: usize,
    pub wants_content: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
pub enum Setback {
    #[error("throttled: {0}")]
    Throttled(String),
    #[error("{0}")]
    Failed(String),
}

pub struct Engine {
    pub provider: SearchProvider,
    service: Service,
    base: Url,
    settings: Research,
    limiter: Option<DefaultDirectRateLimiter>,
    /// Some services ask for one call at a time.
    turns: tokio::sync::Semaphore,
    breaker: Mutex<Breaker>,
}

#[derive(Default)]
struct Breaker {
    failures: u32,
    open: Option<(Instant, Setback)>,
}

/// The engines to use: those listed that have their keys, or else whichever are set up, or else the keyless ones.
pub fn engines(settings: &Research) -> anyhow::Result<Vec<Engine>> {
    use SearchProvider::*;
    let usable = |providers: &[SearchProvider]| -> anyhow::Result<Vec<Engine>> {
        providers
            .iter()
            .filter_map(|provider| Engine::new(*provider, settings).transpose())
            .collect()
    };
    let listed = &settings.deep_research_providers;
    let mut engines = usable(if listed.is_empty() {
        &[Tavily, Searxng, Brave, Perplexity]
    } else {
        listed
    })?;
    for skipped in listed
        .iter()
        .filter(|it| **it != Folders && engines.iter().all(|engine| engine.provider != **it))
    {
        tracing::warn!(
            provider = skipped.show(),
            "a search provider is skipped: it lacks its key or URL, or its service has closed"
        );
    }
    if engines.is_empty() && !listed.contains(&Folders) {
        engines = usable(&[Wikipedia, SemanticScholar, Arxiv])?;
    } else if listed.is_empty() && settings.deep_research_mode == ResearchMode::Academic {
        engines.extend(usable(&[SemanticScholar, Arxiv])?);
    }
    Ok(engines)
}

impl Engine {
    /// None if it is not set up.
    pub fn new(provider: SearchProvider, it: &Research) -> anyhow::Result<Option<Self>> {
        let keyed = |key: &'_ Option<Secret>, base: &Url| key.as_ref().map(|_| base.clone());
        // Requests a minute and at once, as each service allows on its smallest plan.
        let (base, key, key_header, per_minute, burst) = match provider {
            SearchProvider::Tavily => (
                keyed(&it.tavily_api_key, &it.tavily_base_url),
                &it.tavily_api_key,
                "authorization",
                90,
                10,
            ),
            SearchProvider::Brave => (
                keyed(&it.brave_api_key, &it.brave_base_url),
                &it.brave_api_key,
                "x-subscription-token",
                60,
                1,
            ),
            SearchProvider::Perplexity => (
                keyed(&it.perplexity_api_key, &it.perplexity_base_url),
                &it.perplexity_api_key,
                "authorization",
                60,
                3,
            ),
            SearchProvider::Searxng => (it.searxng_base_url.clone(), &None, "", 120, 10),
            SearchProvider::SemanticScholar => (
                Some(it.semantic_scholar_base_url.clone()),
                &it.semantic_scholar_api_key,
                "x-api-key",
                54,
                1,
            ),
            SearchProvider::Arxiv => (Some(it.arxiv_base_url.clone()), &None, "", 20, 1),
            SearchProvider::Wikipedia => (Some(it.wikipedia_base_url.clone()), &None, "", 200, 5),
            SearchProvider::Folders | SearchProvider::Google => return Ok(None),
        };
        let Some(base) = base else { return Ok(None) };
        let per_minute = NonZeroU32::new(
            it.per_provider_rate_limits
                .get(&provider)
                .copied()
                .unwrap_or(per_minute),
        );
        let quota = per_minute.map(|rate| {
            Quota::per_minute(rate).allow_burst(rate.min(NonZeroU32::MIN.saturating_add(burst - 1)))
        });
        let is_serial = quota.is_some()
            && matches!(provider, SearchProvider::Arxiv | SearchProvider::Wikipedia);
        let access = Access {
            key: key.as_ref(),
            key_header,
            headers: Vec::new(),
        };
        Ok(Some(Self {
            // A retry is a request like any other, so it is made here, behind the limiter.
            service: Service::new(&provider.show(), access, Duration::from_secs(90), 0)?,
            limiter: quota.map(RateLimiter::direct),
            turns: tokio::sync::Semaphore::new(if is_serial { 1 } else { 1024 }),
            breaker: Mutex::default(),
            settings: it.clone(),
            provider,
            base,
        }))
    }

    /// `patience` bounds each wait for the rate limit.
    pub async fn search(&self, query: &Query<'_>, patience: Duration) -> Result<Vec<Hit>, Setback> {
        let attempt = || async {
            match self.provider {
                SearchProvider::Tavily => self.tavily(query).await,
                SearchProvider::Searxng => self.searxng(query).await,
                SearchProvider::Brave => self.brave(query).await,
                SearchProvider::Perplexity => self.perplexity(query).await,
                SearchProvider::SemanticScholar => self.semantic_scholar(query).await,
                SearchProvider::Arxiv => self.arxiv(query).await,
                SearchProvider::Wikipedia => self.wikipedia(query).await,
                SearchProvider::Folders | SearchProvider::Google => Ok(Vec::new()),
            }
        };
        let mut hits = self.guarded(patience, attempt).await?;
        hits.truncate(query.results);
        Ok(hits)
    }

    fn breaker(&self) -> MutexGuard<'_, Breaker> {
        lock(&self.breaker)
    }

    async fn guarded<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        patience: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, Setback> {
        let mut pauses = [250, 1000, 3000].map(Duration::from_millis).into_iter();
        loop {
            if let Some((_, setback)) = self
                .breaker()
                .open
                .as_ref()
                .filter(|(since, _)| since.elapsed() < OPEN_FOR)
            {
                return Err(setback.clone());
            }
            let admitted = async {
                let turn = self.turns.acquire().await;
                if let Some(limiter) = &self.limiter {
                    limiter.until_ready().await;
                }
                turn
            };
            let queued = |_| {
                Setback::Throttled(format!(
                    "{} has more searches waiting than its rate limit allows",
                    self.provider.show()
                ))
            };
            let turn = tokio::time::timeout(patience, admitted)
                .await
                .map_err(queued)?;
            let failure = match attempt().await {
                Ok(found) => {
                    *self.breaker() = Breaker::default();
                    return Ok(found);
                }
                Err(failure) => failure,
            };
            drop(turn);
            let pause = pauses
                .next()
                .filter(|_| failure.is_transient())
                .map(|pause| failure.retry_after().unwrap_or(pause));
            match pause.filter(|pause| *pause <= patience.min(OPEN_FOR)) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(self.note(&failure)),
            }
        }
    }

    fn note(&self, failure: &Failure) -> Setback {
        let setback = match (failure.cause, self.provider) {
            (Cause::Status(429 | 432 | 433), _) | (Cause::Status(503), SearchProvider::Arxiv) => {
                Setback::Throttled(failure.to_string())
            }
            (Cause::Status(403), SearchProvider::Searxng) => Setback::Failed(format!(
                "{failure}; add json to search.formats in its settings"
            )),
            _ => Setback::Failed(failure.to_string()),
        };
        let mut breaker = self.breaker();
        breaker.failures += 1;
        if breaker.failures >= FAILURES_THAT_OPEN {
            breaker.open = Some((Instant::now(), setback.clone()));
        }
        setback
    }

    fn url(&self, path: &str, parameters: &[(&str, &str)]) -> Url {
        let mut url = endpoint(&self.base, path);
        if !parameters.is_empty() {
            url.query_pairs_mut().extend_pairs(parameters);
        }
        url
    }
}

/// The start of a query, within a service's limits.
fn shortened(query: &str, words: usize, characters: usize) -> String {
    crate::text::size::prefix(
        &query
            .split_whitespace()
            .take(words)
            .collect::<Vec<_>>()
            .join(" "),
        characters,
    )
    .to_owned()
}

/// The words that carry meaning, for services that require every word of a query.
fn keywords(query: &str, most: usize) -> Vec<&str> {
    let words = query
        .split(|it: char| !it.is_alphanumeric())
        .filter(|word| !word.is_empty());
    words
        .filter(|word| !crate::text::lexicon::is_stop_word(&word.to_lowercase()))
        .take(most)
        .collect()
}
