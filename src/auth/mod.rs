//! Who is calling, and what they may do.

mod grants;
mod keys;
pub mod oauth;
pub mod sessions;

pub use crate::config::Namespaces;
pub use grants::{Denied, Grants};
pub use keys::{Key, Keys, check_keyless, key_file, stdio_grants};
