//! Who is calling, and what they may do.

mod grants;
mod keys;
pub mod oauth;

pub use grants::{Denied, Grants, Namespaces};
pub use keys::{Keys, key_file, stdio_grants};
