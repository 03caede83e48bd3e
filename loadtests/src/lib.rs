//! Load, fault and research trials against the real program, and stand-ins for the services that it calls.

mod client;
pub mod faults;
pub mod features;
pub mod hostile;
mod mix;
mod prose;
pub mod research;
mod server;
pub mod stand_in;
pub mod steady;
