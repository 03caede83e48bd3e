//! The real binary, against real PostgreSQL and the real local model.
#![allow(clippy::unwrap_used)]

mod atoms;
mod autonomy;
mod change;
mod cli;
mod configuration;
mod console;
mod durability;
mod embeddings;
mod grants;
mod http;
mod import;
mod large;
mod limits;
mod maintenance;
mod migrations;
mod oauth;
mod operator;
mod providers;
mod recall;
mod remember;
mod replicas;
mod research;
mod smart;
mod stdio;
mod support;
mod telemetry;
mod time;
mod tools;
mod upgrade;
