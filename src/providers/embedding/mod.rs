//! Turns text into unit vectors, on this machine or through a service.

mod local;
mod remote;

use std::fmt;
use std::time::Duration;

use anyhow::Context;
use foundation_actors::batcher::{Embed, EmbedError, Limits, Purpose, Text, Vector};

use crate::config::{Config, Provider, Setting};
use crate::telemetry::traces;
use tracing::Instrument;

/// Which vectors can be compared with each other.
#[derive(Debug, Clone, PartialEq, Eq, sqlx::FromRow)]
pub struct Model {
    pub provider: String,
    #[sqlx(rename = "model")]
    pub name: String,
    /// None for a local model, whose file decides.
    pub dimensions: Option<i32>,
}

impl Model {
    /// The model that the settings name under `provider`. Gaps are filled from `like`, or by default.
    pub fn configured(config: &Config, provider: Provider, like: Option<&Self>) -> Self {
        let settings = &config.embedding;
        let default_name = match provider {
            Provider::Local | Provider::None => local::DEFAULT_MODEL,
            Provider::OpenAi => "text-embedding-3-small",
            Provider::Google => "gemini-embedding-001",
            Provider::OpenRouter => "openai/text-embedding-3-small",
            Provider::Ollama => "nomic-embed-text",
        };
        let like = like.filter(|it| it.provider == provider.show());
        let name = (settings.model.as_deref())
            .or(like.map(|it| it.name.as_str()))
            .unwrap_or(default_name);
        if provider == Provider::Local {
            let name = super::local::folder(name).map_or_else(|| name.to_owned(), |it| it.show());
            return Self {
                provider: provider.show(),
                name,
                dimensions: None,
            };
        }
        let recorded = like
            .filter(|it| it.name == name)
            .and_then(|it| it.dimensions);
        Self {
            provider: provider.show(),
            name: name.to_owned(),
            dimensions: Some(
                settings
                    .dimensions
                    .map(|it| it as i32)
                    .or(recorded)
                    .unwrap_or(if name.starts_with("nomic-embed-text") {
                        768
                    } else {
                        1536
                    }),
            ),
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.provider, self.name)?;
        self.dimensions
            .map_or(Ok(()), |it| write!(formatter, " ({it} dimensions)"))
    }
}

pub use remote::base_url;

pub enum Embedder {
    Local(Box<local::Local>),
    Remote(Box<remote::Remote>),
}

impl Embedder {
    pub fn new(config: &Config, provider: Provider, model: &Model) -> anyhow::Result<Self> {
        Ok(match provider {
            Provider::Local => Self::Local(Box::new(local::Local::new(config, &model.name)?)),
            _ => {
                let dimensions = model
                    .dimensions
                    .context("a remote model needs dimensions")?;
                Self::Remote(Box::new(remote::Remote::new(
                    config,
                    provider,
                    &model.name,
                    dimensions as usize,
                )?))
            }
        })
    }

    /// Downloads and loads a local model. Calls no service.
    pub async fn warm_up(&self) -> Result<(), EmbedError> {
        match self {
            Self::Local(local) => local.loaded().await.map(drop),
            Self::Remote(_) => Ok(()),
        }
    }

    pub fn limits(&self, config: &Config) -> Limits {
        let settings = &config.embedding;
        let (batch_texts, batch_bytes, concurrency, batch_deadline) = match self {
            // One batch fills every core, and a short one lets a waiting write in soon.
            Self::Local(_) => (settings.batch_size, 8_000, 1, Duration::from_secs(600)),
            Self::Remote(remote) => {
                let texts = settings.batch_size.min(remote.most_texts());
                (
                    texts,
                    remote::BATCH_BYTES,
                    settings.concurrency,
                    remote.deadline(),
                )
            }
        };
        Limits {
            batch_texts,
            batch_bytes,
            concurrency,
            waiting_texts: 4096,
            batch_deadline,
            cache_entries: settings.cache_size,
            cache_ttl: Duration::from_secs(settings.cache_ttl_seconds),
        }
    }

    /// The start of `text` that the model can take. Keywords cover the rest.
    pub fn readable(&self, text: &str) -> Text {
        let bytes = match self {
            Self::Local(_) => 3_000,
            Self::Remote(_) => remote::TEXT_BYTES,
        };
        let text = crate::text::normalize::trim(text);
        text[..text.floor_char_boundary(bytes)].into()
    }
}

impl Embed for Embedder {
    async fn embed(&self, purpose: Purpose, texts: &[Text]) -> Result<Vec<Vector>, EmbedError> {
        let vectors = match self {
            Self::Local(local) => local.embed(purpose, texts).await?,
            Self::Remote(remote) => remote.embed(purpose, texts).await?,
        };
        vectors.iter().map(|vector| unit(vector)).collect()
    }
}

/// Gives each batch a span that names its model.
pub struct Traced {
    pub embedder: std::sync::Arc<Embedder>,
    pub model: Model,
}

impl Embed for Traced {
    async fn embed(&self, purpose: Purpose, texts: &[Text]) -> Result<Vec<Vector>, EmbedError> {
        let span = traces::model_call("embeddings", &self.model.provider, &self.model.name);
        let vectors = self
            .embedder
            .embed(purpose, texts)
            .instrument(span.clone())
            .await;
        vectors.inspect_err(|_| traces::fail(&span, "provider_error"))
    }
}

fn unit(vector: &[f32]) -> Result<Vector, EmbedError> {
    let length = vector.iter().map(|it| it * it).sum::<f32>().sqrt();
    if !length.is_normal() {
        return Err(EmbedError::Rejected(
            "the model gave an empty or invalid vector".to_owned(),
        ));
    }
    Ok(vector.iter().map(|it| it / length).collect())
}
