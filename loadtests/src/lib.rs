//! Stand-ins for the services that research calls.

pub mod stand_in;
