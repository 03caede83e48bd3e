//! Tavily's search and extraction.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Engine, Hit, Query, Setback, shortened};
use crate::config::{ExtractDepth, ResearchMode, SearchDepth, Setting, TavilyTopic};
use crate::providers::service::Failure;

#[derive(Deserialize)]
struct Reply {
    results: Vec<Found>,
    #[serde(default)]
    images: Vec<Value>,
    #[serde(default)]
    failed_results: Vec<Unextracted>,
}

#[derive(Deserialize)]
struct Found {
    url: String,
    title: Option<String>,
    content: Option<String>,
    raw_content: Option<String>,
    published_date: Option<String>,
    #[serde(default)]
    images: Vec<Value>,
}

#[derive(Deserialize)]
struct Unextracted {
    url: String,
    error: String,
}

/// An image is a URL, or an object with one.
fn image_urls(images: &[Value]) -> Vec<String> {
    images
        .iter()
        .filter_map(|image| image.as_str().or(image["url"].as_str()))
        .take(10)
        .map(str::to_owned)
        .collect()
}

impl From<Found> for Hit {
    fn from(found: Found) -> Self {
        Self {
            images: image_urls(&found.images),
            url: found.url,
            title: found.title.unwrap_or_default(),
            snippet: found.content.unwrap_or_default(),
            content: found.raw_content,
            published: found.published_date,
            identifiers: Vec::new(),
        }
    }
}

pub struct Extraction<'a> {
    pub urls: &'a [String],
    pub depth: ExtractDepth,
    pub include_images: bool,
    pub as_markdown: bool,
    /// Keep only this many chunks that bear on the query.
    pub focus: Option<(&'a str, Option<usize>)>,
}

pub struct Extracted {
    pub pages: Vec<Hit>,
    /// Each URL that failed, and why.
    pub failures: Vec<(String, String)>,
}

impl Engine {
    pub(super) async fn tavily(&self, query: &Query<'_>) -> Result<Vec<Hit>, Failure> {
        let it = &self.settings;
        let mut body = json!({
            "query": shortened(query.text, usize::MAX, 400),
            "max_results": query.results.min(20),
            "topic": it.tavily_topic.show(),
            "include_raw_content": if query.wants_content { json!("text") } else { json!(false) },
            "include_images": it.tavily_include_images,
            "auto_parameters": it.tavily_auto_parameters,
        });
        let by_mode =
            (it.deep_research_mode != ResearchMode::General).then_some(SearchDepth::Advanced);
        // A depth that is sent overrides Tavily's own choice.
        if let Some(depth) = it
            .tavily_search_depth
            .or(by_mode)
            .or((!it.tavily_auto_parameters).then_some(SearchDepth::Basic))
        {
            body["search_depth"] = depth.show().into();
            if depth != SearchDepth::UltraFast {
                body["chunks_per_source"] = it.tavily_chunks_per_source.min(3).into();
            }
        }
        match (it.tavily_topic, it.tavily_news_days, &it.tavily_country) {
            (TavilyTopic::News, Some(days), _) => {
                body["start_date"] =
                    json!(chrono::Utc::now().date_naive() - chrono::Days::new(days.into()))
            }
            (TavilyTopic::General, _, Some(country)) if let Some(name) = country.english_name() => {
                body["country"] = name.into()
            }
            _ => {}
        }
        let reply: Reply = self.service.post(&self.url("search", &[]), &body).await?;
        let mut hits: Vec<Hit> = reply.results.into_iter().map(Hit::from).collect();
        // These belong to the search as a whole.
        hits.iter_mut()
            .take(1)
            .for_each(|hit| hit.images.extend(image_urls(&reply.images)));
        Ok(hits)
    }

    pub async fn extract(&self, wanted: &Extraction<'_>) -> Result<Extracted, Setback> {
        let mut body = json!({
            "urls": wanted.urls,
            "extract_depth": wanted.depth.show(),
            "include_images": wanted.include_images,
            "format": if wanted.as_markdown { "markdown" } else { "text" },
        });
        if let Some((query, chunks)) = wanted.focus {
            (body["query"], body["chunks_per_source"]) = (
                shortened(query, usize::MAX, 400).into(),
                chunks.unwrap_or(3).into(),
            );
        }
        let url = self.url("extract", &[]);
        let reply: Reply = self
            .guarded(Duration::from_secs(30), || self.service.post(&url, &body))
            .await?;
        Ok(Extracted {
            pages: reply.results.into_iter().map(Hit::from).collect(),
            failures: reply
                .failed_results
                .into_iter()
                .map(|it| (it.url, it.error))
                .collect(),
        })
    }
}
