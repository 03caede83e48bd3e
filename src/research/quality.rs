//! How far a source's host is trusted in each research mode.

use serde::{Deserialize, Serialize};

use crate::config::ResearchMode;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quality {
    High,
    Medium,
    Low,
    Unknown,
}

const SCHOLARLY: &str = "edu ac.uk edu.au arxiv.org biorxiv.org medrxiv.org ssrn.com semanticscholar.org scholar.google.com doi.org
    nih.gov jstor.org nature.com science.org sciencedirect.com springer.com wiley.com cell.com plos.org pnas.org acm.org ieee.org";
const TECHNICAL: &str = "dev arxiv.org github.com stackoverflow.com python.org rust-lang.org postgresql.org kernel.org mozilla.org
    aws.amazon.com cloud.google.com microsoft.com acm.org ieee.org";

impl Quality {
    pub fn of(url: &str, mode: ResearchMode) -> Self {
        let web = url::Url::parse(url)
            .ok()
            .filter(|it| it.scheme().starts_with("http"));
        let Some(host) = web.as_ref().and_then(url::Url::host_str) else {
            return Self::Unknown;
        };
        let is_under = |domains: &str| {
            domains.split_whitespace().any(|domain| {
                host.strip_suffix(domain)
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            })
        };
        let is_forum = is_under("reddit.com quora.com linkedin.com twitter.com x.com");
        let (is_high, is_low) = match mode {
            ResearchMode::General => (false, is_under("instagram.com tiktok.com")),
            ResearchMode::Academic => (
                is_under(SCHOLARLY),
                is_forum || is_under("instagram.com tiktok.com medium.com youtube.com"),
            ),
            ResearchMode::Technical => (
                is_under(TECHNICAL) || host.starts_with("docs.") || host.starts_with("developer."),
                is_forum,
            ),
        };
        match is_low || is_under("pinterest.com facebook.com") {
            true => Self::Low,
            false if is_high => Self::High,
            false => Self::Medium,
        }
    }

    /// What a passage's score is multiplied by.
    pub fn weight(self) -> f32 {
        match self {
            Self::High => 1.15,
            Self::Medium | Self::Unknown => 1.0,
            Self::Low => 0.7,
        }
    }
}
