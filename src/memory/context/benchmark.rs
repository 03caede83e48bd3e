//! Shows what the diversity setting does to a context, on fixed hits and without a database.

use std::collections::HashSet;
use std::time::Instant;

use serde::Serialize;

use super::pack::Page;
use super::select::Diverse;
use crate::config;
use crate::memory::rank::Hit;
use crate::text::size::Cost;

const TOPICS: [&str; 8] = [
    "Backups run every night and are kept for thirty days",
    "The billing service stores money as integer cents",
    "Releases go out on Tuesdays after the changelog is read",
    "Staging listens on its own port behind the office network",
    "Refunds above one hundred euros need a second approval",
    "Support tickets are answered within one working day",
    "The mobile app caches images for a week",
    "Search results are paged by cursor rather than by offset",
];
const COPIES: usize = 5;
const RUNS: u32 = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    candidates: usize,
    by_score: Plan,
    diversified: Plan,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    lambda: f32,
    atom_count: usize,
    distinct_topics: usize,
    characters: usize,
    estimated_tokens: usize,
    latency_ms: f64,
}

/// Each topic has several near-copies, which all outscore the next topic's.
pub fn run(settings: &config::Context) -> Comparison {
    let hit = |place: usize| {
        Hit::sample(
            place as i64,
            &format!("{} (note {place})", TOPICS[place / COPIES]),
            1.0 - 0.005 * place as f32,
        )
    };
    let hits: Vec<Hit> = (0..TOPICS.len() * COPIES).map(hit).collect();
    let page = Page {
        query: "",
        budget: Cost::budget(4800, Some(1200)),
        most_lines: 6,
        shows_namespace: false,
        as_of: None,
    };
    let plan = |lambda: f32| {
        let (fill, started) = (
            || page.fill(Diverse::new(hits.clone(), lambda)),
            Instant::now(),
        );
        let packed = (1..RUNS).fold(fill(), |_, _| std::hint::black_box(fill()));
        let latency_ms = (started.elapsed() / RUNS).as_secs_f64() * 1000.0;
        let topics: HashSet<usize> = packed
            .hits
            .iter()
            .map(|hit| hit.entry.sequence as usize / COPIES)
            .collect();
        let cost = Cost::of(&packed.text);
        Plan {
            lambda,
            atom_count: packed.hits.len(),
            distinct_topics: topics.len(),
            characters: cost.characters,
            estimated_tokens: cost.tokens(),
            latency_ms,
        }
    };
    Comparison {
        candidates: hits.len(),
        by_score: plan(1.0),
        diversified: plan(settings.diversity_lambda),
    }
}
