//! Measures retrieval on the user's own labelled questions.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::fields::{Namespace, Query, namespace_or_all};
use super::search::{Mode, Search};
use super::{Error, Memory, Result, rank};
use crate::auth::Grants;
use crate::count::Count;
use crate::text::size::Cost;

#[derive(Deserialize)]
pub struct Case {
    name: Option<String>,
    query: Query,
    #[serde(default, deserialize_with = "namespace_or_all")]
    namespace: Option<Namespace>,
    #[serde(rename = "relevantAtomIDs")]
    relevant: std::collections::BTreeSet<Uuid>,
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    limit: Count<1, 100, 10>,
}

#[derive(Serialize)]
pub struct Evaluation {
    cases: usize,
    averages: Averages,
    results: Vec<CaseResult>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Averages {
    recall_at_k: f64,
    mrr: f64,
    ndcg_at_k: f64,
    latency_ms: f64,
    estimated_result_tokens: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CaseResult {
    name: String,
    effective_mode: Mode,
    recall_at_k: f64,
    reciprocal_rank: f64,
    ndcg_at_k: f64,
    latency_ms: f64,
    result_count: usize,
    estimated_result_tokens: usize,
}

impl Memory {
    /// Searches without counting accesses, so that measuring does not move what it measures.
    pub async fn evaluate(&self, grants: &Grants, cases: Vec<Case>) -> Result<Evaluation> {
        if cases.is_empty() || cases.iter().any(|case| case.relevant.is_empty()) {
            return Err(Error::Invalid(
                "there must be at least one case, and each needs relevantAtomIDs".to_owned(),
            ));
        }
        let mut results = Vec::new();
        for Case {
            name,
            query,
            namespace,
            relevant,
            mode,
            limit,
        } in cases
        {
            let (name, started) = (name.unwrap_or_else(|| query.to_string()), Instant::now());
            let (hits, prepared) = self
                .hits(
                    grants,
                    Search {
                        mode,
                        limit,
                        ..Search::new(query, namespace)
                    },
                )
                .await?;
            let latency_ms = started.elapsed().as_secs_f64() * 1000.0;
            let is_relevant = |hit: &rank::Hit| relevant.contains(&hit.entry.id);
            let places: Vec<usize> = (0..hits.len())
                .filter(|place| is_relevant(&hits[*place]))
                .collect();
            let gain = |place: usize| (place as f64 + 2.0).log2().recip();
            let ideal: f64 = (0..relevant.len().min(limit.get())).map(gain).sum();
            results.push(CaseResult {
                name,
                effective_mode: prepared.mode,
                recall_at_k: places.len() as f64 / relevant.len() as f64,
                reciprocal_rank: places
                    .first()
                    .map_or(0.0, |place| (*place as f64 + 1.0).recip()),
                ndcg_at_k: places.into_iter().map(gain).fold(0.0, |sum, it| sum + it) / ideal,
                latency_ms,
                result_count: hits.len(),
                estimated_result_tokens: hits
                    .iter()
                    .map(|hit| Cost::of(&hit.entry.content).tokens())
                    .sum(),
            });
        }
        let mean =
            |of: fn(&CaseResult) -> f64| results.iter().map(of).sum::<f64>() / results.len() as f64;
        let averages = Averages {
            recall_at_k: mean(|it| it.recall_at_k),
            mrr: mean(|it| it.reciprocal_rank),
            ndcg_at_k: mean(|it| it.ndcg_at_k),
            latency_ms: mean(|it| it.latency_ms),
            estimated_result_tokens: mean(|it| it.estimated_result_tokens as f64),
        };
        Ok(Evaluation {
            cases: results.len(),
            averages,
            results,
        })
    }
}
