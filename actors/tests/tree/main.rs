//! The tree alone, on paused time.
#![allow(clippy::unwrap_used)]

mod batcher;
mod chore;
mod crew;
mod leases;
mod ledger;
mod scheduler;
mod supervisor;
