//! What a job delivers, and its Markdown.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::citations::{Correction, Finding};
use super::sources::{Details, Origin};
use crate::text::size::prefix;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Written by a model, and checked.
    Report,
    /// Verbatim passages only.
    EvidenceBrief,
    NothingFound,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub markdown: String,
    pub kind: Kind,
    pub is_partial: bool,
    pub findings: Vec<Finding>,
    pub sources: Vec<Listed>,
    pub contradictions: Vec<Contradiction>,
    pub corrections: Vec<Correction>,
    pub warnings: Vec<String>,
    /// Those that the writer's prompt had no room for.
    pub dropped_findings: Vec<usize>,
    pub remembered: Vec<Uuid>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    #[serde(flatten)]
    pub details: Details,
    pub digest: Option<serde_json::Value>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Contradiction {
    pub finding_ids: Vec<usize>,
    pub description: String,
    pub resolution: String,
    pub preferred_source_id: Option<usize>,
    pub severity: String,
}

/// Outside text as Markdown that can hold no citation, link or tag.
pub fn inert(text: &str) -> String {
    let line = crate::text::canonical::of_plain(text);
    line.replace('\\', r"\\")
        .replace('[', r"\[")
        .replace(']', r"\]")
        .replace('<', r"\<")
}

impl Report {
    /// `body` is the checked draft, if there is one. `why_brief` says why there is not.
    pub fn render(
        &mut self,
        question: &str,
        body: Option<&str>,
        why_brief: &str,
        is_withheld: impl Fn(&Finding) -> bool,
    ) {
        let mut text = format!("# {}\n\n", inert(prefix(question, 300)));
        if self.is_partial {
            text.push_str(
                "**Partial:** the research stopped early, and this is what it had found.\n\n",
            );
        }
        let (remembered, found): (Vec<&Finding>, Vec<&Finding>) =
            self.findings.iter().partition(|it| is_withheld(it));
        self.kind = match body {
            Some(_) => Kind::Report,
            None if self.findings.is_empty() => Kind::NothingFound,
            None => Kind::EvidenceBrief,
        };
        let _ = match (self.kind, body) {
            (_, Some(body)) => write!(text, "{}\n\n", body.trim()),
            (Kind::NothingFound, _) if self.is_partial => write!(
                text,
                "It had read nothing yet, so this is no sign that there is nothing to find.\n\n"
            ),
            (Kind::NothingFound, _) => {
                write!(text, "Nothing was found that bears on this question.\n\n")
            }
            _ => write!(
                text,
                "**Evidence brief.** These are verbatim passages to write an answer from; {why_brief}.\n\n"
            ),
        };
        self.quote_all(&mut text, "From memory", &remembered);
        if body.is_none() {
            self.quote_all(&mut text, "Evidence", &found);
        }
        let corrected = (body.is_some() && !self.corrections.is_empty()).then(|| {
            format!(
                "Sentences repaired or removed by the citation check: {}.",
                self.corrections.len()
            )
        });
        let notes: Vec<String> = self
            .warnings
            .iter()
            .map(|it| inert(it))
            .chain(corrected)
            .map(|it| format!("- {it}\n"))
            .collect();
        if !notes.is_empty() {
            let _ = write!(text, "## Notes\n\n{}\n", notes.concat());
        }
        if !self.sources.is_empty() {
            text.push_str("## Sources\n\n");
        }
        for Details {
            number,
            title,
            url,
            origin,
            ..
        } in self.sources.iter().map(|it| &it.details)
        {
            let target = url
                .replace('(', "%28")
                .replace(')', "%29")
                .replace(' ', "%20");
            let _ = match origin {
                Origin::Memory => write!(text, "[{number}] {}\n\n", inert(title)),
                _ => write!(text, "[{number}] [{}]({target})\n\n", inert(title)),
            };
        }
        self.markdown = format!("{}\n", text.trim_end());
    }

    fn quote_all(&self, text: &mut String, heading: &str, findings: &[&Finding]) {
        if !findings.is_empty() {
            let _ = write!(text, "## {heading}\n\n");
        }
        for Finding {
            source,
            quote,
            locator,
            ..
        } in findings
        {
            let title = self
                .sources
                .iter()
                .find(|it| it.details.number == *source)
                .map_or("", |it| &it.details.title);
            let _ = write!(
                text,
                "> {} [{source}]\n>\n> {}, `{locator}`\n\n",
                inert(quote),
                inert(title)
            );
        }
    }
}
