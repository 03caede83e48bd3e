//! The namespaces that a credential is granted.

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
