//! Foundation's supervision tree.
//!
//! Actors here decide when, how many and for how long. The application supplies what, through
//! small traits, so this crate knows nothing of SQL, HTTP or files and is tested on paused time.

pub mod batcher;
pub mod chore;
pub mod crew;
pub mod faults;
mod handle;
pub mod leases;
pub mod ledger;
pub mod scheduler;
mod supervisor;

pub use handle::{Handle, Refusal};
pub use supervisor::{ChildReport, ChildState, Pulse, RestartPolicy, Supervised, Tree};
