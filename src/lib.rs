//! Foundation: memory, research and a change loop for AI agents, over MCP.
//!
//! Imports point one way: `cli`, `http`, `mcp` → `app` → `research`, `change` → `memory` → `providers`, `db`, `text`.

pub mod app;
pub mod auth;
pub mod change;
pub mod cli;
pub mod config;
pub mod count;
mod crypto;
pub mod db;
mod files;
mod http;
mod mcp;
pub mod memory;
mod net;
mod progress;
pub mod providers;
pub mod research;
mod sync;
mod telemetry;
pub mod text;
pub mod time;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 128,
        ..Default::default()
    }
}
