//! Asks models: folding, fallbacks, retries, the cache and the job's token ceiling.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use foundation_actors::crew::Heartbeat;
use foundation_actors::ledger::Declined;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Job;
use super::parts::{self, Answers, Part};
use crate::config::{ModelSpec, Setting};
use crate::crypto::sha256_hex;
use crate::db::budget::{Claim, Term};
use crate::providers::generation::Prompt;
use crate::providers::models::Miss;
use crate::providers::models::chain::{self, Chain};
use crate::text::size::Cost;

pub const WORKFLOW: &str = "deep_research";

#[derive(Serialize, Deserialize)]
struct Consulted {
    answer: Value,
    tokens: u32,
}

pub struct Asked {
    pub answers: Answers,
    /// The parts that a model gave.
    answered: Vec<Part>,
}

impl Asked {
    pub fn has(&self, part: Part) -> bool {
        self.answered.contains(&part)
    }
}

/// The asked-for parts of an answer that can be read. It must have those that a job cannot do without.
fn fitting(answer: Value, parts: &[Part]) -> Result<Value, Miss> {
    let field = |part: &Part| {
        Some((
            part.key().to_owned(),
            answer.get(part.key()).filter(|it| !it.is_null())?.clone(),
        ))
    };
    let is_readable =
        |(key, value): &(String, Value)| Answers::deserialize(json!({key: value})).is_ok();
    let fields: Map<String, Value> = parts.iter().filter_map(field).filter(is_readable).collect();
    let is_needed = |part: &&Part| {
        matches!(
            part,
            Part::Plan | Part::Findings | Part::Report | Part::Support
        )
    };
    let fits = !fields.is_empty()
        && parts
            .iter()
            .filter(is_needed)
            .all(|part| fields.contains_key(part.key()));
    fits.then(|| fields.into())
        .ok_or_else(|| Miss::passing("the model's answer does not fit the schema"))
}

impl Job {
    pub(super) fn chain(&self, part: Part) -> Vec<ModelSpec> {
        let config = &self.research.config;
        if part.is_on(config) {
            part.chain(config, self.request().provider.as_ref())
        } else {
            Vec::new()
        }
    }

    pub(super) async fn ask(&self, beat: &Heartbeat, parts: &[Part], input: Value) -> Asked {
        self.ask_after(beat, parts, input, 0).await
    }

    /// Passes over the first `skipped` providers. A later call sees the answers of earlier ones.
    pub(super) async fn ask_after(
        &self,
        beat: &Heartbeat,
        parts: &[Part],
        mut input: Value,
        skipped: usize,
    ) -> Asked {
        let most = if self.research.config.consultation.fallback_enabled {
            usize::MAX
        } else {
            1
        };
        let chains = parts.iter().map(|part| {
            (
                *part,
                self.chain(*part)
                    .into_iter()
                    .skip(skipped)
                    .take(most)
                    .collect::<Vec<_>>(),
            )
        });
        let wanted: Vec<(Part, Vec<ModelSpec>)> =
            chains.filter(|(_, chain)| !chain.is_empty()).collect();
        let (mut given, mut answered) = (Map::new(), Vec::new());
        for group in wanted.chunk_by(|a, b| a.1[0] == b.1[0]) {
            let parts: Vec<Part> = group.iter().map(|(part, _)| *part).collect();
            let chain = group
                .iter()
                .map(|(_, chain)| chain)
                .max_by_key(|chain| chain.len())
                .unwrap_or(&group[0].1);
            let (text, asked) = (input.to_string(), parts::prompt(&parts));
            let key = sha256_hex(format!("{chain:?}{}{text}", asked.0));
            match self
                .step(&key, self.consult(beat, &key, &parts, chain, &asked, &text))
                .await
            {
                Ok(Consulted { answer, tokens }) => {
                    self.notebook().progress.total_tokens_used += u64::from(tokens);
                    given.extend(answer.as_object().cloned().unwrap_or_default());
                    input["answers_so_far"] = given.clone().into();
                    answered.extend(parts.iter().filter(|part| given.contains_key(part.key())));
                }
                Err(reason) => self.warn(format!(
                    "No model gave the {}: {reason}",
                    parts[0].key().replace('_', " ")
                )),
            }
        }
        Asked {
            answers: Answers::deserialize(Value::Object(given)).unwrap_or_default(),
            answered,
        }
    }

    async fn consult(
        &self,
        beat: &Heartbeat,
        key: &str,
        parts: &[Part],
        chain: &[ModelSpec],
        asked: &(String, Value),
        input: &str,
    ) -> Result<Consulted, String> {
        let research = &self.research;
        let cached = research.answers.get(key);
        if let Some(answer) = cached.and_then(|text| text.parse().ok()) {
            return Ok(Consulted { answer, tokens: 0 });
        }
        let (settings, consultation) = (&research.config.research, &research.config.consultation);
        let chain = Chain {
            specs: chain,
            retries: settings
                .deep_research_max_retries
                .unwrap_or(consultation.max_retries),
            pause: settings
                .deep_research_retry_delay
                .unwrap_or(consultation.retry_delay)
                .0,
        };
        let usual = parts
            .iter()
            .map(|part| (!part.is_rider(), part.timeout(&research.config)))
            .max()
            .unwrap_or_default()
            .1;
        let (tokens, pause) = (&AtomicU32::new(0), chain.pause);
        let attempt = |spec| async move {
            let (limit, max_output_tokens) = chain::limits(consultation, WORKFLOW, spec, usual);
            let prompt = Prompt {
                instructions: &asked.0,
                input,
                schema_name: parts[0].key(),
                schema: &asked.1,
                max_output_tokens,
            };
            beat.beat(limit + pause);
            let (answer, spent) = self.call(spec, &prompt, limit).await?;
            tokens.fetch_add(spent, Ordering::Relaxed);
            Ok(answer.and_then(|answer| fitting(answer, parts)))
        };
        let (_, answer) = chain.first_answer(attempt).await?;
        research
            .answers
            .insert(key.to_owned(), answer.to_string().into());
        Ok(Consulted {
            answer,
            tokens: tokens.load(Ordering::Relaxed),
        })
    }

    /// One call within the job's ceiling. Fails if there is no budget for it.
    async fn call(
        &self,
        spec: &ModelSpec,
        prompt: &Prompt<'_>,
        limit: std::time::Duration,
    ) -> Result<(Result<Value, Miss>, u32), String> {
        let (research, job) = (&self.research, &self.lease.job);
        let claim = Claim {
            account: format!("{}/{}", job.id, job.continuations),
            term: Term::Lifetime,
            estimated_input_tokens: (Cost::of(prompt.instructions).tokens()
                + Cost::of(prompt.input).tokens()) as u32,
            most_calls: 0,
            most_input_tokens: research.config.research.deep_research_max_tokens,
        };
        let receipt = research
            .in_turn(research.ledger.reserve(claim))
            .await
            .map_err(|declined| match declined {
                Declined::Spent => "the job has reached deep_research_max_tokens".to_owned(),
                other => other.to_string(),
            })?;
        self.audit(
            "llm.call.started",
            json!({"provider_id": spec, "step": prompt.schema_name}),
        );
        let started = Instant::now();
        let called = research.models.call(spec, prompt, limit).await;
        let usage = (called.usage.input_tokens, called.usage.output_tokens);
        let tokens = usage.0.saturating_add(usage.1);
        self.audit("llm.call.completed", json!({
            "provider_id": spec, "model_used": spec.show().split_once(':').map(|(_, model)| model), "step": prompt.schema_name,
            "tokens_used": tokens, "duration_ms": started.elapsed().as_millis(), "parse_success": called.answer.is_ok(),
            "system_prompt": prompt.instructions, "user_prompt": prompt.input,
            "raw_response": called.answer.as_ref().ok().map(Value::to_string), "error": called.answer.as_ref().err().map(|it| &it.reason),
        }));
        // The answer must reach its checkpoint without waiting for this.
        let research = Arc::clone(research);
        tokio::spawn(async move {
            research
                .in_turn(research.ledger.settle(receipt, usage))
                .await
        });
        Ok((called.answer, tokens))
    }
}
