//! Semantic Scholar and arXiv. A paper's abstract is its text, unless its PDF is fetched.

use serde::Deserialize;
use serde_json::Value;

use super::{Engine, Hit, Query, keywords};
use crate::providers::service::{Cause, Failure};

#[derive(Deserialize)]
struct Papers {
    #[serde(default)]
    data: Vec<Paper>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Paper {
    url: Option<String>,
    title: Option<String>,
    #[serde(rename = "abstract")]
    summary: Option<String>,
    year: Option<i32>,
    #[serde(default)]
    external_ids: Value,
}

#[derive(Deserialize)]
struct Feed {
    #[serde(default)]
    entry: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    id: String,
    #[serde(default)]
    title: String,
    #[serde(default)]
    summary: String,
    published: Option<String>,
    doi: Option<String>,
}

impl Engine {
    pub(super) async fn semantic_scholar(&self, query: &Query<'_>) -> Result<Vec<Hit>, Failure> {
        // Only words, since a hyphen makes it match nothing.
        let (wanted, limit, types) = (
            keywords(query.text, 12).join(" "),
            query.results.to_string(),
            self.settings.semantic_scholar_publication_types.join(","),
        );
        let mut parameters = vec![
            ("query", &*wanted),
            ("limit", &limit),
            ("fields", "title,abstract,url,year,externalIds"),
        ];
        parameters.extend((!types.is_empty()).then_some(("publicationTypes", &*types)));
        let papers: Papers = self
            .service
            .get(&self.url("graph/v1/paper/search", &parameters))
            .await?;
        let hits = papers.data.into_iter().filter_map(|paper| {
            let identifiers = ["DOI", "ArXiv"].iter().filter_map(|kind| {
                Some(format!("{kind}:{}", paper.external_ids[kind].as_str()?).to_lowercase())
            });
            Some(Hit {
                identifiers: identifiers.collect(),
                url: paper.url?,
                title: paper.title.unwrap_or_default(),
                snippet: paper.summary.clone()?,
                content: paper.summary,
                published: paper.year.map(|year| year.to_string()),
                images: Vec::new(),
            })
        });
        Ok(hits.collect())
    }

    pub(super) async fn arxiv(&self, query: &Query<'_>) -> Result<Vec<Hit>, Failure> {
        let wanted = keywords(query.text, 5)
            .iter()
            .map(|word| format!("all:{word}"))
            .collect::<Vec<_>>()
            .join(" AND ");
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let parameters = [
            ("search_query", &*wanted),
            ("start", "0"),
            ("max_results", &query.results.to_string()),
            ("sortBy", "relevance"),
        ];
        let bytes = self
            .service
            .get_bytes(&self.url("api/query", &parameters))
            .await?;
        let feed = quick_xml::de::from_reader::<_, Feed>(&bytes[..])
            .ok()
            .filter(|_| bytes.windows(5).any(|it| it == b"<feed"));
        let feed = feed.ok_or_else(|| {
            self.service
                .failure(Cause::Reply, "sent something other than a feed")
        })?;
        if let Some(error) = feed
            .entry
            .iter()
            .find(|entry| entry.id.contains("/api/errors#"))
        {
            return Err(self.service.failure(
                Cause::Status(400),
                &format!("refused the query: {}", error.summary),
            ));
        }
        let hit = |entry: Entry| Hit {
            identifiers: entry
                .doi
                .iter()
                .map(|doi| format!("doi:{}", doi.to_lowercase()))
                .collect(),
            url: entry.id,
            title: entry.title,
            snippet: entry.summary.clone(),
            content: Some(entry.summary),
            published: entry.published,
            images: Vec::new(),
        };
        Ok(feed.entry.into_iter().map(hit).collect())
    }
}
