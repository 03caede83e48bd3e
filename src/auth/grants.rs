//! What a caller may do. Every operation takes these and checks them itself.

use crate::text::normalize::normalize;

/// Exact names, `prefix*` patterns, or `*` for all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Namespaces(Vec<String>);

impl Namespaces {
    pub fn all() -> Self {
        Self(vec!["*".to_owned()])
    }

    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let star_inside = |it: &String| it.strip_suffix('*').unwrap_or(it).contains('*');
        if patterns.is_empty() || patterns.iter().any(star_inside) {
            return Err(
                "expected names, or prefixes that end in *, with commas between".to_owned(),
            );
        }
        Ok(Self(
            patterns.iter().map(|pattern| normalize(pattern)).collect(),
        ))
    }

    pub fn patterns(&self) -> &[String] {
        &self.0
    }

    pub fn is_all(&self) -> bool {
        self.0.iter().any(|pattern| pattern == "*")
    }

    /// For patterns from the database. Ones that are not valid grant nothing.
    pub fn stored(patterns: &[String]) -> Self {
        Self::new(patterns).unwrap_or(Self(Vec::new()))
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.0
            .iter()
            .any(|pattern| match pattern.strip_suffix('*') {
                Some(prefix) => namespace.starts_with(prefix),
                None => namespace == pattern,
            })
    }
}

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
