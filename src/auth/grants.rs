//! What a caller may do. Every operation takes these and checks them itself.

use crate::config::Namespaces;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grants {
    pub may_write: bool,
    pub may_research: bool,
    /// May use the change loop and autonomy sessions, which run commands.
    pub may_change: bool,
    pub namespaces: Namespaces,
    /// The OAuth client that is calling. None for a key, or whoever runs the process.
    pub client: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("This credential is read-only")]
    ReadOnly,
    // The name is left out: it may be that of an atom the caller knows only by id.
    #[error("This credential is not granted that namespace")]
    Namespace,
    #[error("This needs a credential that is granted every namespace")]
    Restricted,
    #[error("Research needs the admin key or the OAuth scope research")]
    Research,
    #[error("This runs commands, so it needs an admin key that is granted every namespace")]
    Change,
}

impl Grants {
    /// For whoever runs the process: the terminal, a stdio client, background work.
    pub fn owner() -> Self {
        Self {
            may_write: true,
            may_research: true,
            may_change: true,
            client: None,
            namespaces: Namespaces::all(),
        }
    }

    /// Under `--no-auth`. Any local program can reach loopback, so running commands still takes the key.
    pub fn keyless() -> Self {
        Self {
            may_change: false,
            ..Self::owner()
        }
    }

    pub fn check_read(&self, namespace: &str) -> Result<(), Denied> {
        self.namespaces
            .covers(namespace)
            .then_some(())
            .ok_or(Denied::Namespace)
    }

    pub fn check_unrestricted(&self) -> Result<(), Denied> {
        self.namespaces
            .is_all()
            .then_some(())
            .ok_or(Denied::Restricted)
    }

    /// For what changes the whole database.
    pub fn check_operator(&self) -> Result<(), Denied> {
        self.check_may_write()?;
        self.check_unrestricted()
    }

    pub fn check_may_write(&self) -> Result<(), Denied> {
        self.may_write.then_some(()).ok_or(Denied::ReadOnly)
    }

    pub fn check_write(&self, namespace: &str) -> Result<(), Denied> {
        self.check_may_write()?;
        self.check_read(namespace)
    }
}
