//! Reading pages by their URLs: through Tavily where it is set up, and otherwise directly.

use std::time::Duration;

use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::{Error, Research, Result};
use crate::auth::Grants;
use crate::config::{ExtractDepth, SearchProvider, Setting};
use crate::count::Count;
use crate::memory::text_index::TextIndex;
use crate::providers::fetch::Unfetched;
use crate::providers::pages::{self, Page};
use crate::providers::search::{Engine, Extraction, Hit, Setback};
use crate::text::canonical::snippets;
use crate::text::size::prefix;

const MOST_URLS: usize = 10;
const LONGEST_URL: usize = 2048;
const MOST_CHARACTERS: usize = 50_000;
const FETCH_TIME: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Markdown,
    Text,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Extract {
    /// For extract: up to 10 pages.
    #[serde(default)]
    urls: Vec<String>,
    /// basic or advanced.
    extract_depth: Option<String>,
    include_images: Option<bool>,
    format: Option<Format>,
    /// With query, how many passages to keep of each page.
    chunks_per_source: Option<Count<1, 5, 3>>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Unextracted {
    pub url: String,
    pub error: String,
    pub error_code: &'static str,
}

pub struct Extracted {
    pub sources: Vec<Value>,
    pub failures: Vec<Unextracted>,
}

fn failure(url: &str, error_code: &'static str, error: impl ToString) -> Unextracted {
    Unextracted {
        url: prefix(url, LONGEST_URL).to_owned(),
        error: error.to_string(),
        error_code,
    }
}

fn unfetched(url: &Url, cause: &Unfetched) -> Unextracted {
    let code = match cause {
        Unfetched::Blocked => "BLOCKED_HOST",
        Unfetched::TimedOut => "TIMEOUT",
        Unfetched::Status(429) => "RATE_LIMIT_EXCEEDED",
        _ => "EXTRACT_FAILED",
    };
    failure(url.as_str(), code, cause)
}

pub(super) fn web_url(text: &str) -> Option<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && text.len() <= LONGEST_URL)
}

impl Research {
    pub(super) async fn read_page(
        &self,
        url: &Url,
        reads_pdfs: bool,
    ) -> std::result::Result<Page, Unfetched> {
        let refusal = || {
            Unfetched::Unreadable(
                "it is a PDF, and deep_research_digest_fetch_pdfs is off".to_owned(),
            )
        };
        if !reads_pdfs && url.path().ends_with(".pdf") {
            return Err(refusal());
        }
        let fetched = self.fetcher.get(url, pages::MOST_BYTES, FETCH_TIME).await?;
        if !reads_pdfs && pages::is_pdf(&fetched) {
            return Err(refusal());
        }
        pages::read(fetched).await
    }

    pub(super) fn tavily(&self) -> Option<&Engine> {
        self.engines
            .iter()
            .find(|it| it.provider == SearchProvider::Tavily)
    }

    pub async fn extract(
        &self,
        grants: &Grants,
        asked: Extract,
        query: Option<&str>,
    ) -> Result<Extracted> {
        self.check(grants)?;
        if !(1..=MOST_URLS).contains(&asked.urls.len()) {
            return Err(Error::Invalid(format!(
                "urls must list from 1 to {MOST_URLS} pages"
            )));
        }
        let settings = &self.config.research;
        let depth = asked
            .extract_depth
            .as_deref()
            .map_or(Ok(settings.tavily_extract_depth), ExtractDepth::parse);
        let depth = depth.map_err(|fault| Error::Invalid(format!("extract_depth: {fault}")))?;
        let focus = query.map(|query| (query, asked.chunks_per_source.map(Count::get)));
        let (mut own, mut remote, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for given in &asked.urls {
            match web_url(given) {
                None => failures.push(failure(
                    given,
                    "INVALID_URL",
                    format!("it is not an HTTP or HTTPS URL of at most {LONGEST_URL} characters"),
                )),
                // A private address is not for an outside service to hear of.
                Some(url) if self.tavily().is_some() && !self.fetcher.looks_private(&url) => {
                    remote.push(given.clone())
                }
                Some(url) => own.push(url),
            }
        }
        let mut hits = Vec::new();
        if let Some(tavily) = self.tavily().filter(|_| !remote.is_empty()) {
            let include_images = asked
                .include_images
                .unwrap_or(settings.tavily_extract_include_images);
            match tavily
                .extract(&Extraction {
                    urls: &remote,
                    depth,
                    include_images,
                    as_markdown: asked.format != Some(Format::Text),
                    focus,
                })
                .await
            {
                Ok(done) => {
                    hits = done.pages;
                    failures.extend(
                        done.failures
                            .iter()
                            .map(|(url, error)| failure(url, "EXTRACT_FAILED", error)),
                    );
                }
                Err(setback) => {
                    let code = if matches!(setback, Setback::Throttled(_)) {
                        "RATE_LIMIT_EXCEEDED"
                    } else {
                        "EXTRACT_FAILED"
                    };
                    failures.extend(remote.iter().map(|url| failure(url, code, &setback)));
                }
            }
        }
        for (url, page) in own
            .iter()
            .zip(join_all(own.iter().map(|url| self.read_page(url, true))).await)
        {
            match page {
                Ok(page) => hits.push(Hit {
                    url: url.to_string(),
                    title: page.title.unwrap_or_default(),
                    content: Some(focused(page.text, focus)),
                    ..Hit::default()
                }),
                Err(cause) => failures.push(unfetched(url, &cause)),
            }
        }
        let view = |hit: Hit| {
            let whole = hit.content.unwrap_or_default();
            let content = prefix(&whole, MOST_CHARACTERS);
            let metadata = json!({"images": hit.images, "truncated": content.len() < whole.len()});
            json!({"url": hit.url, "title": hit.title, "source_type": "web", "snippet": prefix(content, 500), "content": content, "metadata": metadata})
        };
        Ok(Extracted {
            sources: hits.into_iter().map(view).collect(),
            failures,
        })
    }
}

fn focused(text: String, focus: Option<(&str, Option<usize>)>) -> String {
    let Some((query, most)) = focus else {
        return text;
    };
    let (spans, mut index) = (snippets(&text, 500), TextIndex::default());
    spans
        .iter()
        .for_each(|span| index.push(&text[span.clone()], Some(0), None));
    let best = index.best(query, None, most.unwrap_or(3));
    best.iter()
        .map(|(place, _)| &text[spans[*place].clone()])
        .collect::<Vec<_>>()
        .join(" [...] ")
}
