//! Checks a report's quotes again: against the stored texts, and against the sources as they are now.

use futures_util::{StreamExt, stream};
use serde::Serialize;
use url::Url;

use super::sources::{Details, Origin, text_hash};
use super::{Research, Result, folders};
use crate::auth::Grants;
use crate::text::canonical::located;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Live {
    Present,
    /// The source was read, and no longer holds the quote.
    Gone,
    Unreadable(String),
    NotChecked,
}

#[derive(Debug, Serialize)]
pub struct Checked {
    pub source: usize,
    pub url: String,
    pub locator: String,
    /// The stored text is unchanged, and has the quote at the locator.
    pub holds: bool,
    pub live: Live,
}

/// Two readers of one page differ in spacing and marks.
fn letters(text: &str) -> String {
    text.chars().filter(|it| it.is_alphanumeric()).collect()
}

impl Research {
    pub async fn verify(
        &self,
        grants: &Grants,
        id: &str,
        is_offline: bool,
    ) -> Result<Vec<Checked>> {
        let (_, report) = self.stored_report(grants, id).await?;
        let texts: Vec<(i32, String)> =
            sqlx::query_as("SELECT number, text FROM research_sources WHERE job_id = $1")
                .bind(id)
                .fetch_all(&self.pool)
                .await?;
        let check = async |source: &Details| {
            let findings: Vec<_> = report
                .findings
                .iter()
                .filter(|it| it.source == source.number)
                .collect();
            let stored = texts.iter().find(|(number, text)| {
                *number as usize == source.number && text_hash(text) == source.text_hash
            });
            let now = if is_offline || findings.is_empty() {
                None
            } else {
                Some(
                    self.read_again(grants, source)
                        .await
                        .map(|text| letters(&text)),
                )
            };
            let checked = findings.into_iter().map(|finding| Checked {
                source: source.number,
                url: source.url.clone(),
                locator: finding.locator.clone(),
                holds: stored.and_then(|(_, text)| located(text, &finding.locator))
                    == Some(&finding.quote),
                live: match &now {
                    None => Live::NotChecked,
                    Some(Ok(text)) if text.contains(&letters(&finding.quote)) => Live::Present,
                    Some(Ok(_)) => Live::Gone,
                    Some(Err(reason)) => Live::Unreadable(reason.clone()),
                },
            });
            checked.collect::<Vec<_>>()
        };
        Ok(stream::iter(&report.sources)
            .map(|it| check(&it.details))
            .buffered(8)
            .concat()
            .await)
    }

    async fn read_again(
        &self,
        grants: &Grants,
        source: &Details,
    ) -> std::result::Result<String, String> {
        let url = Url::parse(&source.url).map_err(|error| error.to_string())?;
        let page = match source.origin {
            Origin::Memory => {
                let id = url.path().parse().map_err(|_| "it names no memory")?;
                return self
                    .memory
                    .get(grants, id)
                    .await
                    .map(|atom| atom.content)
                    .map_err(|error| error.to_string());
            }
            Origin::Folder => {
                folders::read_file(&url.to_file_path().map_err(|()| "it names no file")?).await
            }
            Origin::Fetched | Origin::Provider => self.read_page(&url, true).await,
        };
        page.map(|it| it.text).map_err(|error| error.to_string())
    }
}
