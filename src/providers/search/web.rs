//! SearXNG, Brave, Perplexity and Wikipedia.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Engine, Hit, Query, keywords, shortened};
use crate::config::Setting;
use crate::providers::service::{Cause, Failure};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    results: Vec<Listed>,
    unresponsive_engines: Vec<Value>,
}

/// The three name the same things differently.
#[derive(Deserialize)]
struct Listed {
    url: String,
    title: Option<String>,
    #[serde(alias = "content", alias = "description")]
    snippet: Option<String>,
    #[serde(alias = "publishedDate", alias = "page_age")]
    date: Option<String>,
}

impl Listing {
    fn hits(self) -> Vec<Hit> {
        let hit = |it: Listed| Hit {
            url: it.url,
            title: it.title.unwrap_or_default(),
            snippet: it.snippet.unwrap_or_default(),
            published: it.date,
            ..Hit::default()
        };
        self.results.into_iter().map(hit).collect()
    }
}

#[derive(Deserialize)]
struct BraveReply {
    #[serde(default)]
    web: Listing,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WikipediaReply {
    query: WikipediaPages,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WikipediaPages {
    search: Vec<WikipediaPage>,
}

#[derive(Deserialize)]
struct WikipediaPage {
    title: String,
    #[serde(default)]
    snippet: String,
    timestamp: Option<String>,
}

impl Engine {
    pub(super) async fn searxng(&self, query: &Query<'_>) -> Result<Vec<Hit>, Failure> {
        // A word that starts with one of these is a command to SearXNG.
        let words: Vec<&str> = query
            .text
            .split_whitespace()
            .map(|word| word.trim_start_matches(['!', ':', '<']))
            .collect();
        let listing: Listing = self
            .service
            .get(&self.url(
                "search",
                &[
                    ("q", &shortened(&words.join(" "), 60, 400)),
                    ("format", "json"),
                ],
            ))
            .await?;
        if listing.results.is_empty() && !listing.unresponsive_engines.is_empty() {
            let said = json!(listing.unresponsive_engines).to_string();
            let is_throttled = ["too many", "captcha", "suspended"]
                .iter()
                .any(|sign| said.to_lowercase().contains(sign));
            return Err(self.service.failure(
                Cause::Status(if is_throttled { 429 } else { 502 }),
                &format!("got no answer from its engines: {said}"),
            ));
        }
        Ok(listing.hits())
    }

    pub(super) async fn brave(&self, query: &Query<'_>) -> Result<Vec<Hit>, Failure> {
        let parameters = [
            ("q", &*shortened(query.text, 50, 400)),
            ("count", &query.results.min(20).to_string()),
            ("text_decorations", "false"),
        ];
        Ok(self
            .service
            .get::<BraveReply>(&self.url("res/v1/web/search", &parameters))
            .await?
            .web
            .hits())
    }

    pub(super) async fn perplexity(&self, query: &Query<'_>) -> Result<Vec<Hit>, Failure> {
        let it = &self.settings;
        let mut body = json!({"query": shortened(query.text, usize::MAX, 400), "max_results": query.results.min(20), "max_tokens_per_page": it.perplexity_max_tokens_per_page});
        for (name, value) in [
            ("search_recency_filter", it.perplexity_recency_filter.show()),
            ("country", it.perplexity_country.show()),
        ] {
            if !value.is_empty() {
                body[name] = value.into();
            }
        }
        Ok(self
            .service
            .post::<Listing>(&self.url("search", &[]), &body)
            .await?
            .hits())
    }

    pub(super) async fn wikipedia(&self, query: &Query<'_>) -> Result<Vec<Hit>, Failure> {
        let words = keywords(query.text, 12)
            .into_iter()
            .map(str::to_lowercase)
            .collect::<Vec<_>>();
        // It requires every word, and a question seldom has only words that its answer has.
        for joint in [" ", " OR "].into_iter().take(words.len()) {
            let (wanted, limit) = (
                shortened(&words.join(joint), usize::MAX, 300),
                query.results.to_string(),
            );
            let parameters = [
                ("action", "query"),
                ("format", "json"),
                ("formatversion", "2"),
                ("list", "search"),
                ("srsearch", &wanted),
                ("srlimit", &limit),
            ];
            let pages = self
                .service
                .get::<WikipediaReply>(&self.url("w/api.php", &parameters))
                .await?
                .query
                .search;
            let hit = |page: WikipediaPage| Hit {
                url: self
                    .url(
                        &format!("wiki/{}", page.title.replace('%', "%25").replace(' ', "_")),
                        &[],
                    )
                    .into(),
                title: page.title,
                snippet: page.snippet,
                published: page.timestamp,
                ..Hit::default()
            };
            if !pages.is_empty() {
                return Ok(pages.into_iter().map(hit).collect());
            }
        }
        Ok(Vec::new())
    }
}
