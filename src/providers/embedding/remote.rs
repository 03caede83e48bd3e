//! Embedding services.

use std::time::Duration;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use foundation_actors::batcher::{EmbedError, Purpose, Text};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use crate::config::{Config, Provider, Setting};
use crate::providers::service::{Access, Cause, Service, endpoint};

/// A token is at least a byte, so these keep within 8,192 tokens a text and 300,000 a request.
pub const TEXT_BYTES: usize = 8_000;
pub const BATCH_BYTES: usize = 290_000;

pub struct Remote {
    provider: Provider,
    service: Service,
    url: Url,
    model: String,
    dimensions: usize,
}

pub fn base_url(config: &Config, provider: Provider) -> Option<&Url> {
    match provider {
        Provider::Local | Provider::None => None,
        Provider::OpenAi => Some(&config.openai.base_url),
        Provider::Google => Some(&config.google.base_url),
        Provider::OpenRouter => Some(&config.openrouter.base_url),
        Provider::Ollama => Some(&config.ollama.base_url),
    }
}

impl Remote {
    pub fn new(
        config: &Config,
        provider: Provider,
        model: &str,
        dimensions: usize,
    ) -> anyhow::Result<Self> {
        let base = base_url(config, provider).context("this provider is not a service")?;
        let model = model
            .strip_prefix("models/")
            .filter(|_| provider == Provider::Google)
            .unwrap_or(model);
        let (access, path) = match provider {
            Provider::Google => {
                let access = Access {
                    key_header: "x-goog-api-key",
                    ..Access::bearer(config.google.api_key.as_ref())
                };
                (access, format!("models/{model}:batchEmbedContents"))
            }
            Provider::OpenRouter => {
                let settings = &config.openrouter;
                let named = [
                    ("http-referer", &settings.site_url),
                    ("x-openrouter-title", &settings.app_name),
                    ("x-title", &settings.app_name),
                ];
                let headers = named
                    .into_iter()
                    .filter_map(|(name, value)| Some((name, value.clone()?)))
                    .collect();
                (
                    Access {
                        headers,
                        ..Access::bearer(settings.api_key.as_ref())
                    },
                    "embeddings".to_owned(),
                )
            }
            Provider::Ollama => (Access::bearer(None), "api/embed".to_owned()),
            _ => (
                Access::bearer(config.openai.api_key.as_ref()),
                "embeddings".to_owned(),
            ),
        };
        let name = provider.show();
        let is_keyless = provider == Provider::Ollama
            || (provider == Provider::OpenAi && base.host_str() != Some("api.openai.com"));
        ensure!(
            access.key.is_some() || is_keyless,
            "EMBEDDING_PROVIDER={name} needs {}_API_KEY",
            name.to_uppercase()
        );
        let timeout = Duration::from_millis(config.embedding.timeout_ms);
        Ok(Self {
            service: Service::new(&name, access, timeout, config.embedding.retry_max)?,
            url: endpoint(base, &path),
            model: model.to_owned(),
            provider,
            dimensions,
        })
    }

    pub fn most_texts(&self) -> usize {
        if self.provider == Provider::Google {
            100
        } else {
            2048
        }
    }

    pub fn deadline(&self) -> Duration {
        self.service.deadline()
    }

    pub async fn embed(
        &self,
        purpose: Purpose,
        texts: &[Text],
    ) -> Result<Vec<Vec<f32>>, EmbedError> {
        let vectors = match self.provider {
            Provider::Google => {
                let requests: Vec<Value> = texts
                    .iter()
                    .map(|text| self.google_request(purpose, text))
                    .collect();
                let reply: GoogleReply = self.post(json!({"requests": requests})).await?;
                reply
                    .embeddings
                    .into_iter()
                    .map(|embedding| embedding.values)
                    .collect()
            }
            Provider::Ollama => {
                let body = json!({"model": self.model, "input": texts, "truncate": true, "dimensions": self.dimensions});
                self.post::<OllamaReply>(body).await?.embeddings
            }
            _ => {
                let mut body =
                    json!({"model": self.model, "input": texts, "encoding_format": "base64"});
                if ["text-embedding-3", "gemini-embedding"]
                    .iter()
                    .any(|family| self.model.contains(family))
                {
                    body["dimensions"] = self.dimensions.into();
                }
                self.post::<OpenAiReply>(body).await?.in_order()?
            }
        };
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

    fn google_request(&self, purpose: Purpose, text: &str) -> Value {
        let (task, prefix) = match purpose {
            Purpose::Query => ("RETRIEVAL_QUERY", "task: search result | query: "),
            Purpose::Document => ("RETRIEVAL_DOCUMENT", "title: none | text: "),
        };
        // The second generation takes its task in the text.
        let takes_prefix = self.model.starts_with("gemini-embedding-2");
        let text = format!("{}{text}", if takes_prefix { prefix } else { "" });
        let mut request = json!({
            "model": format!("models/{}", self.model),
            "content": {"parts": [{"text": text}]},
            "outputDimensionality": self.dimensions,
        });
        if !takes_prefix {
            request["taskType"] = task.into();
        }
        request
    }

    async fn post<T: DeserializeOwned>(&self, body: Value) -> Result<T, EmbedError> {
        self.service
            .post(&self.url, &body)
            .await
            .map_err(|failure| {
                let said = failure.to_string();
                match failure.cause {
                    // Google answers a bad key with 400, and no text would fare better alone.
                    Cause::Status(400 | 413 | 422 | 500) if !said.contains("API key") => {
                        EmbedError::Rejected(said)
                    }
                    _ => EmbedError::Unavailable(said),
                }
            })
    }
}

#[derive(Deserialize)]
struct GoogleReply {
    embeddings: Vec<GoogleEmbedding>,
}

#[derive(Deserialize)]
struct GoogleEmbedding {
    values: Vec<f32>,
}

#[derive(Deserialize)]
struct OllamaReply {
    embeddings: Vec<Vec<f32>>,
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
