//! One client for structured generation: OpenAI Responses, Chat Completions and Anthropic Messages.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::service::{Access, Cause, Failure, Service, endpoint};
use crate::config::{GenerationApi, Secret};
use crate::telemetry::traces;
use tracing::{Instrument, Span};

pub struct Endpoint<'a> {
    pub api: GenerationApi,
    pub base_url: &'a Url,
    pub key: Option<&'a Secret>,
    pub model: &'a str,
    pub timeout: Duration,
    pub retries: usize,
}

#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    /// Must describe the answer too, since some servers enforce the schema without showing it.
    pub instructions: &'a str,
    pub input: &'a str,
    pub schema_name: &'a str,
    pub schema: &'a Value,
    pub max_output_tokens: u32,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// The part of the input that came from the provider's cache.
    pub cached_tokens: u32,
}

impl Usage {
    pub fn record(self, span: &Span, was_answered: bool) {
        for (direction, field, tokens) in [
            ("input", "gen_ai.usage.input_tokens", self.input_tokens),
            ("output", "gen_ai.usage.output_tokens", self.output_tokens),
        ] {
            metrics::counter!("foundation_model_tokens_total", "direction" => direction)
                .increment(tokens.into());
            span.record(field, i64::from(tokens));
        }
        if !was_answered {
            traces::fail(span, "provider_error");
        }
    }
}

/// Tokens are spent even when the answer is of no use.
pub struct Generated<T> {
    pub answer: Result<T, Unusable>,
    pub usage: Usage,
}

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error(transparent)]
    Service(#[from] Failure),
    #[error("the model refused, or was cut short")]
    Unfinished,
    #[error("the model's answer does not fit the schema")]
    Malformed,
}

impl Unusable {
    /// For logs. A service's own message is left out, since it can quote the prompt.
    pub fn summary(&self) -> String {
        match self {
            Self::Service(Failure {
                cause: Cause::Status(status),
                ..
            }) => format!("its service answered {status}"),
            other => other.to_string(),
        }
    }
}

/// A schema in the subset that both OpenAI and Anthropic enforce. In the sample, a string names a
/// type, with `?` if it may be null, or lists choices with `|`.
pub fn strict_schema(sample: &Value) -> Value {
    match sample {
        Value::Object(fields) => {
            let properties: serde_json::Map<String, Value> = fields
                .iter()
                .map(|(name, it)| (name.clone(), strict_schema(it)))
                .collect();
            json!({"type": "object", "properties": properties, "required": fields.keys().collect::<Vec<_>>(), "additionalProperties": false})
        }
        Value::Array(items) => json!({"type": "array", "items": items.first().map(strict_schema)}),
        Value::String(choices) if choices.contains('|') => {
            json!({"type": "string", "enum": choices.split('|').collect::<Vec<_>>()})
        }
        Value::String(kind) if kind.ends_with('?') => {
            json!({"type": [kind.trim_end_matches('?'), "null"]})
        }
        kind => json!({"type": kind}),
    }
}

pub struct Generator {
    api: GenerationApi,
    service: Service,
    url: Url,
    model: String,
}

impl Generator {
    pub fn new(to: &Endpoint) -> anyhow::Result<Self> {
        let (access, path) = match to.api {
            GenerationApi::Responses => (Access::bearer(to.key), "responses"),
            GenerationApi::Chat => (Access::bearer(to.key), "chat/completions"),
            GenerationApi::Anthropic => {
                let headers = vec![("anthropic-version", "2023-06-01".to_owned())];
                let has_version = to.base_url.path().trim_end_matches('/').ends_with("/v1");
                (
                    Access {
                        key: to.key,
                        key_header: "x-api-key",
                        headers,
                    },
                    if has_version {
                        "messages"
                    } else {
                        "v1/messages"
                    },
                )
            }
        };
        Ok(Self {
            api: to.api,
            service: Service::new("the model's service", access, to.timeout, to.retries)?,
            url: endpoint(to.base_url, path),
            model: to.model.to_owned(),
        })
    }

    pub async fn generate<T: DeserializeOwned>(&self, prompt: &Prompt<'_>) -> Generated<T> {
        let provider = if self.api == GenerationApi::Anthropic {
            "anthropic"
        } else {
            "openai"
        };
        let span = traces::model_call("chat", provider, &self.model);
        let generated = self.ask(prompt).instrument(span.clone()).await;
        generated.usage.record(&span, generated.answer.is_ok());
        generated
    }

    async fn ask<T: DeserializeOwned>(&self, prompt: &Prompt<'_>) -> Generated<T> {
        let reply = match self
            .service
            .post::<Reply>(&self.url, &self.request(prompt))
            .await
        {
            Ok(reply) => reply,
            Err(failure) => {
                return Generated {
                    answer: Err(failure.into()),
                    usage: Usage::default(),
                };
            }
        };
        let usage = reply.usage.as_ref().map(Counts::total).unwrap_or_default();
        let text = reply.finished_text(self.api).ok_or(Unusable::Unfinished);
        let answer =
            text.and_then(|text| serde_json::from_str(&text).map_err(|_| Unusable::Malformed));
        Generated { answer, usage }
    }

    fn request(&self, prompt: &Prompt) -> Value {
        let Prompt {
            instructions,
            input,
            schema_name,
            schema,
            max_output_tokens,
        } = prompt;
        let name = self.model.rsplit('/').next().unwrap_or_default();
        let is_older_gpt = name.starts_with("gpt-3") || name.starts_with("gpt-4");
        let numbered = |start: &str| {
            name.strip_prefix(start)
                .is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()))
        };
        let mut body = match self.api {
            GenerationApi::Responses => json!({
                "instructions": instructions, "input": input, "max_output_tokens": max_output_tokens, "store": false,
                "text": {"format": {"type": "json_schema", "name": schema_name, "schema": schema, "strict": true}},
            }),
            GenerationApi::Chat => json!({
                "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": input}],
                "response_format": {"type": "json_schema", "json_schema": {"name": schema_name, "schema": schema, "strict": true}},
            }),
            GenerationApi::Anthropic => json!({
                "system": instructions, "messages": [{"role": "user", "content": input}], "max_tokens": max_output_tokens,
                "output_config": {"format": {"type": "json_schema", "schema": schema}},
            }),
        };
        body["model"] = self.model.as_str().into();
        match self.api {
            GenerationApi::Responses if !is_older_gpt => {
                body["reasoning"] = json!({"effort": "low"})
            }
            // OpenAI's reasoning models reject max_tokens, and other servers read nothing else.
            GenerationApi::Chat if (numbered("gpt-") && !is_older_gpt) || numbered("o") => {
                (body["max_completion_tokens"], body["reasoning_effort"]) =
                    (json!(max_output_tokens), json!("low"));
            }
            GenerationApi::Chat => body["max_tokens"] = json!(max_output_tokens),
            _ => {}
        }
        body
    }
}

/// The fields of all three replies. None of their names clash.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    status: Option<String>,
    output: Vec<Output>,
    choices: Vec<Choice>,
    stop_reason: Option<String>,
    content: Vec<Block>,
    usage: Option<Counts>,
}

#[derive(Deserialize)]
struct Output {
    content: Option<Vec<Block>>,
}

#[derive(Deserialize)]
struct Block {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
}

#[derive(Deserialize)]
struct Choice {
    finish_reason: Option<String>,
    message: ChatMessage,
}

#[derive(Deserialize)]
struct ChatMessage {
    content: Option<String>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u32>,
    prompt_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    completion_tokens: Option<u32>,
}

impl Counts {
    fn total(&self) -> Usage {
        let input = [
            self.input_tokens.or(self.prompt_tokens),
            self.cache_creation_input_tokens,
            self.cache_read_input_tokens,
        ];
        Usage {
            input_tokens: input.into_iter().flatten().fold(0, u32::saturating_add),
            output_tokens: self.output_tokens.or(self.completion_tokens).unwrap_or(0),
            cached_tokens: self.cache_read_input_tokens.unwrap_or(0),
        }
    }
}

impl Reply {
    /// Truncation and refusal both arrive with status 200.
    fn finished_text(self, api: GenerationApi) -> Option<String> {
        let text_of = |blocks: Vec<Block>, kind: &str| -> String {
            blocks
                .into_iter()
                .filter(|block| block.kind == kind)
                .filter_map(|block| block.text)
                .collect()
        };
        let text = match api {
            GenerationApi::Responses if self.status.as_deref() == Some("completed") => text_of(
                self.output
                    .into_iter()
                    .filter_map(|item| item.content)
                    .flatten()
                    .collect(),
                "output_text",
            ),
            GenerationApi::Anthropic if self.stop_reason.as_deref() == Some("end_turn") => {
                text_of(self.content, "text")
            }
            GenerationApi::Chat => {
                let choice = self
                    .choices
                    .into_iter()
                    .next()
                    .filter(|it| it.finish_reason.as_deref() == Some("stop"));
                choice?.message.content?
            }
            _ => return None,
        };
        (!text.is_empty()).then_some(text)
    }
}
