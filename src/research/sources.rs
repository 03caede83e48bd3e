//! The texts that a job has read. Each has one number, however many ways it was found.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use url::Url;

use super::quality::Quality;
use crate::config::ResearchMode;
use crate::crypto::sha256_hex;
use crate::providers::pages::Page;
use crate::providers::search::Hit;
use crate::text::{canonical, size::prefix};
use crate::time::Time;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Foundation fetched the page.
    Fetched,
    /// A search service gave the text.
    Provider,
    Folder,
    Memory,
}

impl Origin {
    pub fn is_private(self) -> bool {
        matches!(self, Self::Folder | Self::Memory)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Details {
    /// What a citation calls it.
    pub number: usize,
    pub id: String,
    pub url: String,
    pub title: String,
    pub origin: Origin,
    pub quality: Quality,
    pub published: Option<String>,
    pub retrieved_at: Time,
    pub is_paged: bool,
    pub text_hash: String,
    pub identifiers: Vec<String>,
    pub images: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Source {
    pub details: Details,
    /// Canonical.
    pub text: String,
}

pub fn text_hash(text: &str) -> String {
    format!("sha256:{}", sha256_hex(text))
}

/// Names under which the same work may come again: its address, and its DOI or arXiv id.
fn names(url: &str, identifiers: &[String]) -> Vec<String> {
    let paper_pattern = regex::regex!(
        r"(?:arxiv\.org/(?:abs|pdf|html)/|arxiv[.:])(?<arxiv>[0-9]{4}\.[0-9]{4,5})|(?:doi\.org/|doi[:/](?:abs/|full/|pdf/)?)(?<doi>10\.[0-9]{4,9}/[^\s?#]+)"
    );
    let address = Url::parse(url).map_or_else(
        |_| url.to_owned(),
        |it| {
            let kept = it
                .query_pairs()
                .filter(|(name, _)| !name.starts_with("utm_"))
                .map(|(name, value)| format!("{name}={value}"));
            let host = it.host_str().unwrap_or_default().trim_start_matches("www.");
            format!(
                "{host}:{}{}?{}",
                it.port().unwrap_or(0),
                it.path().trim_end_matches('/'),
                kept.collect::<Vec<_>>().join("&")
            )
        },
    );
    let paper = |text: &str| {
        let lower = text.to_lowercase();
        let found = paper_pattern.captures(&lower)?;
        // arXiv's own DOIs hold its id.
        let arxiv = found
            .name("arxiv")
            .map(|it| it.as_str())
            .or_else(|| found["doi"].strip_prefix("10.48550/arxiv."));
        Some(arxiv.map_or_else(
            || format!("doi:{}", &found["doi"]),
            |id| format!("arxiv:{id}"),
        ))
    };
    identifiers
        .iter()
        .map(String::as_str)
        .chain([url])
        .filter_map(paper)
        .chain([address])
        .collect()
}

fn host(url: &str) -> Option<String> {
    Url::parse(url).ok()?.host_str().map(str::to_owned)
}

fn title_name(title: &str) -> Option<String> {
    let letters: String = title
        .to_lowercase()
        .chars()
        .filter(|it| it.is_alphanumeric())
        .collect();
    // A short title, such as "Frequently Asked Questions", is many pages'.
    (letters.chars().count() > 20 && title.split_whitespace().count() >= 5)
        .then(|| format!("title:{letters}"))
}

#[derive(Default)]
pub struct Library {
    sources: BTreeMap<usize, Arc<Source>>,
    by_name: HashMap<String, usize>,
}

impl Library {
    pub fn get(&self, number: usize) -> Option<Arc<Source>> {
        self.sources.get(&number).cloned()
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Source>> {
        self.sources.values()
    }

    /// The source that `hit` is, or is a mirror of.
    pub fn known(&self, hit: &Hit) -> Option<Arc<Source>> {
        let named = |name: String| self.get(*self.by_name.get(&name)?);
        // One site's pages often share a title, and are not mirrors.
        let mirror = || {
            named(title_name(&hit.title)?).filter(|it| {
                host(&it.details.url) != host(&hit.url)
                    && !it.details.origin.is_private()
                    && hit.url.starts_with("http")
            })
        };
        names(&hit.url, &hit.identifiers)
            .into_iter()
            .find_map(named)
            .or_else(mirror)
    }

    pub fn add(&mut self, hit: Hit, page: Page, origin: Origin, mode: ResearchMode) -> Arc<Source> {
        let text_hash = text_hash(&page.text);
        let same_text = || {
            self.get(*self.by_name.get(&text_hash)?)
                .filter(|it| it.details.origin.is_private() == origin.is_private())
        };
        if let Some(known) = self.known(&hit).or_else(same_text) {
            return known;
        }
        let title = Some(canonical::of_markup(&hit.title))
            .filter(|it| !it.is_empty())
            .or(page.title);
        let details = Details {
            number: self
                .sources
                .last_key_value()
                .map_or(1, |(last, _)| last + 1),
            id: format!("src-{}", &sha256_hex(&hit.url)[..12]),
            title: prefix(title.as_ref().unwrap_or(&hit.url), 200).to_owned(),
            quality: Quality::of(&hit.url, mode),
            retrieved_at: Time::now(),
            is_paged: page.is_paged,
            url: hit.url,
            published: hit.published,
            identifiers: hit.identifiers,
            images: hit.images,
            origin,
            text_hash,
        };
        self.insert(Source {
            details,
            text: page.text,
        })
    }

    pub fn insert(&mut self, source: Source) -> Arc<Source> {
        let it = &source.details;
        for name in names(&it.url, &it.identifiers)
            .into_iter()
            .chain(title_name(&it.title))
            .chain([it.text_hash.clone()])
        {
            self.by_name.entry(name).or_insert(it.number);
        }
        Arc::clone(self.sources.entry(it.number).or_insert(Arc::new(source)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_of_one_paper_count_once_and_a_sites_pages_do_not() {
        let mut library = Library::default();
        let title = "Attention and everything that it needs";
        let found = [
            ("https://arxiv.org/abs/1706.03762v2", title, "", 1),
            ("http://arxiv.org/pdf/1706.03762", "", "", 1),
            (
                "https://index.example/paper/9",
                "",
                "doi:10.48550/arXiv.1706.03762",
                1,
            ),
            (
                "https://mirror.example/attention",
                "Attention, and Everything That It Needs",
                "",
                1,
            ),
            (
                "https://www.manual.example/a/?utm_source=x#top",
                "The Manual of Everything Else",
                "",
                2,
            ),
            ("http://manual.example/a", "", "", 2),
            (
                "https://www.manual.example/b",
                "The Manual of Everything Else",
                "",
                3,
            ),
        ];
        for (url, title, identifier, number) in found {
            let hit = Hit {
                url: url.into(),
                title: title.into(),
                identifiers: vec![identifier.into()],
                ..Hit::default()
            };
            let added = library.add(
                hit,
                Page::of_text(url.into(), false),
                Origin::Fetched,
                ResearchMode::General,
            );
            assert_eq!(added.details.number, number, "{url}");
        }
    }
}
