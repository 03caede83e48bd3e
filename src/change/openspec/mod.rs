//! OpenSpec's Markdown: deltas, and their merge into living specs. Pure.

mod delta;
mod living;
pub mod markdown;

pub use delta::{Delta, Rename, Requirement};
pub use living::{Merged, merge};
