//! Providers in order of priority: retries on each, and then the next.

use std::time::Duration;

use super::Miss;
use crate::config::{Consultation, ModelSpec, Setting};
use crate::text::size::prefix;

const OUTPUT_TOKENS: u32 = 8000;

#[derive(Clone, Copy)]
pub struct Chain<'a> {
    pub specs: &'a [ModelSpec],
    pub retries: u32,
    pub pause: Duration,
}

/// The time and output tokens that one provider gets in one workflow.
pub fn limits(
    consultation: &Consultation,
    workflow: &str,
    spec: &ModelSpec,
    usual: Duration,
) -> (Duration, u32) {
    let own = consultation
        .overrides
        .iter()
        .find(|(name, _)| ModelSpec::parse(name).is_ok_and(|it| it == *spec));
    let own = own.map(|(_, it)| it.clone()).unwrap_or_default();
    let for_workflow = consultation
        .workflows
        .get(workflow)
        .and_then(|it| it.timeout_override);
    (
        own.timeout.or(for_workflow).map_or(usual, |it| it.0),
        own.max_tokens.unwrap_or(OUTPUT_TOKENS),
    )
}

/// How many models a workflow must hear.
pub fn min_models(consultation: &Consultation, workflow: &str) -> usize {
    consultation
        .workflows
        .get(workflow)
        .and_then(|it| it.min_models)
        .unwrap_or(1)
        .max(1)
}

impl<'a> Chain<'a> {
    /// The first answer, and its provider's place in the chain. An outer error from `attempt` ends the search.
    pub async fn first_answer<T, F>(
        self,
        attempt: impl Fn(&'a ModelSpec) -> F,
    ) -> Result<(usize, T), String>
    where
        F: Future<Output = Result<Result<T, Miss>, String>>,
    {
        let mut misses = Vec::new();
        for (at, spec) in self.specs.iter().enumerate() {
            for retry in 0..=self.retries {
                match attempt(spec).await? {
                    Ok(answer) => return Ok((at, answer)),
                    Err(miss) if miss.is_worth_retrying && retry < self.retries => {
                        tokio::time::sleep(self.pause).await
                    }
                    Err(miss) => {
                        misses.push(format!("{spec}: {}", prefix(&miss.reason, 300)));
                        break;
                    }
                }
            }
        }
        Err(misses.join("; "))
    }
}
