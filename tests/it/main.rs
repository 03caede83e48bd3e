//! The real binary, against real PostgreSQL and the real local model.
#![allow(clippy::unwrap_used)]

mod cli;
mod configuration;
mod durability;
mod embeddings;
mod http;
mod limits;
mod migrations;
mod recall;
mod remember;
mod stdio;
mod support;
mod tools;
