//! Embedding services.

use std::time::Duration;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use foundation_actors::batcher::{EmbedError, Purpose, Text};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use crate::config::{Config, Provider};
use crate::providers::service::{Access, Cause, Failure, Service, endpoint};

/// A token is at least a byte, so these keep within 8,192 tokens a text and 300,000 a request.
pub const TEXT_BYTES: usize = 8_000;
pub const BATCH_BYTES: usize = 290_000;

pub struct Remote {
    service: Service,
    url: Url,
    model: String,
    dimensions: usize,
}

pub fn base_url(config: &Config, provider: Provider) -> Option<&Url> {
    match provider {
        Provider::Local | Provider::None => None,
        Provider::OpenAi => Some(&config.openai.base_url),
    }
}

impl Remote {
    pub fn new(
        config: &Config,
        _: Provider,
        model: &str,
        dimensions: usize,
    ) -> anyhow::Result<Self> {
        let (base, key) = (&config.openai.base_url, config.openai.api_key.as_ref());
        ensure!(
            key.is_some() || base.host_str() != Some("api.openai.com"),
            "EMBEDDING_PROVIDER=openai needs OPENAI_API_KEY"
        );
        let timeout = Duration::from_millis(config.embedding.timeout_ms);
        Ok(Self {
            service: Service::new(
                "openai",
                Access::bearer(key),
                timeout,
                config.embedding.retry_max,
            )?,
            url: endpoint(base, "embeddings"),
            model: model.to_owned(),
            dimensions,
        })
    }

    pub fn most_texts(&self) -> usize {
        2048
    }

    pub fn deadline(&self) -> Duration {
        self.service.deadline()
    }

    pub async fn embed(&self, _: Purpose, texts: &[Text]) -> Result<Vec<Vec<f32>>, EmbedError> {
        let mut body = json!({"model": self.model, "input": texts, "encoding_format": "base64"});
        if self.model.contains("text-embedding-3") {
            body["dimensions"] = self.dimensions.into();
        }
        let reply: OpenAiReply = self
            .service
            .post(&self.url, &body)
            .await
            .map_err(classify)?;
        let vectors = reply.in_order()?;
        match vectors
            .iter()
            .find(|vector| vector.len() != self.dimensions)
        {
            None => Ok(vectors),
            Some(odd) => Err(EmbedError::Unavailable(format!(
                "{} gives {} dimensions, but EMBEDDING_DIMENSIONS is {}",
                self.model,
                odd.len(),
                self.dimensions
            ))),
        }
    }
}

fn classify(failure: Failure) -> EmbedError {
    match failure.cause {
        Cause::Status(400 | 413 | 422 | 500) => EmbedError::Rejected(failure.to_string()),
        _ => EmbedError::Unavailable(failure.to_string()),
    }
}

#[derive(Deserialize)]
struct OpenAiReply {
    data: Vec<OpenAiItem>,
}

#[derive(Deserialize)]
struct OpenAiItem {
    index: Option<usize>,
    embedding: Encoded,
}

/// Some compatible servers send numbers whatever format was asked for.
#[derive(Deserialize)]
#[serde(untagged)]
enum Encoded {
    Base64(String),
    Numbers(Vec<f32>),
}

impl OpenAiReply {
    fn in_order(mut self) -> Result<Vec<Vec<f32>>, EmbedError> {
        self.data.sort_by_key(|item| item.index);
        let vectors = self
            .data
            .into_iter()
            .enumerate()
            .map(|(place, item)| match item.embedding {
                _ if item.index.is_some_and(|index| index != place) => None,
                Encoded::Numbers(numbers) => Some(numbers),
                Encoded::Base64(text) => {
                    let bytes = BASE64_STANDARD.decode(text).ok()?;
                    Some(
                        bytes
                            .as_chunks()
                            .0
                            .iter()
                            .copied()
                            .map(f32::from_le_bytes)
                            .collect(),
                    )
                }
            });
        let malformed = || EmbedError::Unavailable("the service sent malformed vectors".to_owned());
        vectors.collect::<Option<_>>().ok_or_else(malformed)
    }
}
