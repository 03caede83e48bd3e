//! One call to whichever model a provider spec names: an agent's command line, or an HTTP service.

pub mod chain;
pub mod cli;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Semaphore;

use super::generation::{Endpoint, Generator, Prompt, Unusable, Usage};
use super::service::endpoint;
use crate::config::{Config, GenerationApi, ModelService, ModelSpec, Setting};
use crate::text::size::Cost;

pub struct Called {
    pub answer: Result<Value, Miss>,
    pub usage: Usage,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{reason}")]
pub struct Miss {
    pub reason: String,
    pub is_worth_retrying: bool,
}

impl Miss {
    pub fn passing(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            is_worth_retrying: true,
        }
    }

    fn lasting(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            is_worth_retrying: false,
        }
    }
}

pub struct Models {
    config: Config,
    generators: moka::sync::Cache<String, Arc<Generator>>,
    /// Each agent's process takes hundreds of megabytes.
    cli_turns: Semaphore,
}

impl Models {
    pub fn new(config: &Config) -> Self {
        Self {
            generators: moka::sync::Cache::new(64),
            cli_turns: Semaphore::new(config.research.max_cli_processes),
            config: config.clone(),
        }
    }

    pub async fn call(&self, spec: &ModelSpec, prompt: &Prompt<'_>, limit: Duration) -> Called {
        let called = tokio::time::timeout(limit, self.call_untimed(spec, prompt)).await;
        let (answer, mut usage) = called.unwrap_or_else(|_| {
            (
                Err(Miss::passing(format!("no answer in {limit:?}"))),
                Usage::default(),
            )
        });
        if let (Ok(answer), 0) = (&answer, usage.input_tokens) {
            let tokens = |text: &str| Cost::of(text).tokens() as u32;
            usage = Usage {
                input_tokens: tokens(prompt.instructions) + tokens(prompt.input),
                output_tokens: tokens(&answer.to_string()),
                cached_tokens: 0,
            };
        }
        Called { answer, usage }
    }

    async fn call_untimed(
        &self,
        spec: &ModelSpec,
        prompt: &Prompt<'_>,
    ) -> (Result<Value, Miss>, Usage) {
        if let ModelSpec::Cli(program, model) = spec {
            let _turn = self.cli_turns.acquire().await;
            let reply = cli::ask(*program, model.as_deref(), None, prompt).await;
            return (reply.answer, reply.usage);
        }
        let generator = match self
            .generators
            .try_get_with(spec.show(), || self.generator(spec).map(Arc::new))
        {
            Ok(generator) => generator,
            Err(error) => return (Err(Miss::lasting(error.to_string())), Usage::default()),
        };
        let generated = generator.generate(prompt).await;
        let is_final =
            matches!(&generated.answer, Err(Unusable::Service(failure)) if !failure.is_transient());
        (
            generated.answer.map_err(|unusable| Miss {
                reason: unusable.to_string(),
                is_worth_retrying: !is_final,
            }),
            generated.usage,
        )
    }

    fn generator(&self, spec: &ModelSpec) -> anyhow::Result<Generator> {
        let Config {
            openai,
            anthropic,
            openrouter,
            ollama,
            consultation,
            ..
        } = &self.config;
        let (api, base_url, key, model) = match spec {
            ModelSpec::Api(ModelService::OpenAi, model) => (
                GenerationApi::Chat,
                &openai.base_url,
                openai.api_key.as_ref(),
                model,
            ),
            ModelSpec::Api(ModelService::Anthropic, model) => (
                GenerationApi::Anthropic,
                &anthropic.base_url,
                anthropic.api_key.as_ref(),
                model,
            ),
            ModelSpec::Api(ModelService::OpenRouter, model) => (
                GenerationApi::Chat,
                &openrouter.base_url,
                openrouter.api_key.as_ref(),
                model,
            ),
            ModelSpec::Api(ModelService::Ollama, model) => (
                GenerationApi::Chat,
                &endpoint(&ollama.base_url, "v1"),
                None,
                model,
            ),
            ModelSpec::Compatible(url, model) => (
                GenerationApi::Chat,
                url,
                consultation.api_keys.get(url),
                model,
            ),
            ModelSpec::Cli(..) => anyhow::bail!("{spec} is not a service"),
        };
        // Each call has its own limit, and its caller does the retrying.
        Generator::new(&Endpoint {
            api,
            base_url,
            key,
            model,
            timeout: Duration::from_secs(86_400),
            retries: 0,
        })
    }
}
