//! The first page: memories by filter or by search.

use askama::Template;
use axum::extract::Query;
use chrono::{NaiveDate, NaiveTime};
use serde::Deserialize;
use strum::VariantArray;

use super::page::{self, Answer, Problem, Visit, field, filled, render};
use crate::count::Count;
use crate::memory::atom::{Kind, Status};
use crate::memory::fields::{self, Namespace, Tags};
use crate::memory::overview::{Breakdown, Card, Facets, Shelf, Signal};
use crate::memory::search::{Filter, Search};
use crate::text::size::Cost;
use crate::text::{excerpt, terms};
use crate::time::Time;

const PAGE: usize = 25;
const CARD_CHARACTERS: usize = 420;
/// The bar's width stands for this score, which few hits pass.
const FULL_BAR: f32 = 1.25;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize, VariantArray)]
#[serde(rename_all = "lowercase")]
enum Showing {
    #[default]
    Current,
    Forgotten,
    Replaced,
    Everything,
}

impl Showing {
    fn statuses(self) -> Vec<Status> {
        use Status::*;
        match self {
            Self::Current => vec![Active],
            Self::Forgotten => vec![Archived, Deleted],
            Self::Replaced => vec![Superseded],
            Self::Everything => vec![Active, Resolved, Superseded, Deprecated, Archived, Deleted],
        }
    }
}

/// As the form sends it, where an empty field means any.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    q: String,
    namespace: String,
    kind: String,
    tag: String,
    show: Showing,
    from: String,
    to: String,
    page: u16,
}

impl Asked {
    fn filter(&self) -> Result<Filter, Problem> {
        let day_at = |name: &str, text: &str, time: NaiveTime| {
            let day = filled(text).map(str::parse::<NaiveDate>).transpose();
            let day = field(
                name,
                day.map_err(|_| "must be a date, such as 2027-01-31".to_owned()),
            )?;
            Ok::<_, Problem>(day.map(|day| Time(day.and_time(time).and_utc())))
        };
        let kind = filled(&self.kind)
            .map(crate::change::faults::choice::<Kind>)
            .transpose();
        Ok(Filter {
            kinds: Vec::from_iter(field("The kind:", kind)?),
            tags_all: field(
                "The tag",
                Tags::new([self.tag.trim().trim_start_matches('#').to_owned()]),
            )?,
            statuses: self.show.statuses(),
            include_expired: self.show != Showing::Current,
            created_after: day_at("From", &self.from, NaiveTime::MIN)?,
            created_before: day_at(
                "To",
                &self.to,
                NaiveTime::MIN - chrono::TimeDelta::milliseconds(1),
            )?,
            ..Filter::default()
        })
    }

    fn is_filtered(&self) -> bool {
        self.show != Showing::Current
            || [&self.namespace, &self.kind, &self.tag, &self.from, &self.to]
                .iter()
                .any(|it| !it.is_empty())
    }

    fn number(&self) -> usize {
        usize::from(self.page.max(1))
    }

    fn at_page(&self, number: usize) -> String {
        let (show, number) = (page::words(self.show), number.to_string());
        let fields = [
            ("namespace", &self.namespace),
            ("kind", &self.kind),
            ("tag", &self.tag),
            ("show", &show),
            ("from", &self.from),
            ("to", &self.to),
            ("page", &number),
        ];
        let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
        format!(
            "?{}",
            url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(given)
                .finish()
        )
    }
}

/// A stretch of a hit's bar, in hundredths of its width.
struct Part {
    name: &'static str,
    /// Signals of one family share a colour.
    family: &'static str,
    amount: f32,
    start: f32,
    width: f32,
}

fn parts(breakdown: &Breakdown) -> Vec<Part> {
    let mut end = 0.0;
    let part = |(signal, amount): (Signal, f32)| {
        let (name, family) = match signal {
            Signal::Words => ("words", "words"),
            Signal::Meaning => ("meaning", "meaning"),
            Signal::Date => ("date", "context"),
            Signal::Context => ("neighbours", "context"),
            Signal::Subject => ("subject", "context"),
            Signal::Substance => ("substance", "context"),
            Signal::Reranker => ("reranker", "meaning"),
            Signal::Newer => ("newer than a rival", "context"),
            Signal::Rank => ("rank", "standing"),
            Signal::Importance => ("importance", "standing"),
            Signal::Confidence => ("confidence", "standing"),
            Signal::Recency => ("recency", "standing"),
            Signal::Use => ("use", "standing"),
            Signal::Feedback => ("feedback", "standing"),
        };
        let (start, width) = (end, 100.0 * amount.max(0.0) / FULL_BAR);
        end += width;
        Part {
            name,
            family,
            amount,
            start,
            width,
        }
    };
    breakdown
        .parts()
        .filter(|(_, amount)| amount.abs() >= 0.005)
        .map(part)
        .collect()
}

#[derive(Template)]
#[template(path = "console/shelf.html")]
struct ShelfPage<'a> {
    visit: &'a Visit,
    asked: &'a Asked,
    shelf: Shelf,
    facets: Facets,
    stems: Vec<String>,
}

impl ShelfPage<'_> {
    fn is_search(&self) -> bool {
        filled(&self.asked.q).is_some()
    }

    /// The part of a long text that the search is about.
    fn shown(&self, card: &Card) -> String {
        let text = &card.atom.content;
        if self.stems.is_empty() || text.len() <= CARD_CHARACTERS {
            return page::clipped(text, CARD_CHARACTERS);
        }
        let span = excerpt::best(text, &self.stems, Cost::budget(CARD_CHARACTERS, None));
        let mark = |is_cut: bool| if is_cut { "…" } else { "" };
        format!(
            "{}{}{}",
            mark(span.start > 0),
            text[span.clone()].trim(),
            mark(span.end < text.len())
        )
    }
}

#[derive(Template)]
#[template(path = "console/welcome.html")]
struct Welcome<'a> {
    visit: &'a Visit,
    endpoint: String,
}

pub async fn show(visit: Visit, Query(asked): Query<Asked>) -> Answer {
    let (memory, grants, filter) = (visit.memory()?, &visit.grants, asked.filter()?);
    let namespace = field(
        "The namespace",
        filled(&asked.namespace).map(Namespace::new).transpose(),
    )?;
    let shelf = async {
        Ok::<_, Problem>(match filled(&asked.q) {
            Some(query) => {
                let search = Search::new(
                    field("The search", fields::Query::new(query))?,
                    namespace.clone(),
                );
                memory
                    .explain(
                        grants,
                        Search {
                            filter,
                            limit: Count::new(PAGE).unwrap_or_default(),
                            ..search
                        },
                    )
                    .await?
            }
            None => {
                let end = asked.number() * PAGE;
                memory
                    .latest(grants, namespace.as_ref(), filter, end - PAGE..end)
                    .await?
            }
        })
    };
    // The facets make the namespaces resident, so the shelf need not read every row.
    let facets = memory.facets(grants, namespace.as_ref()).await?;
    let shelf = shelf.await?;
    if facets.namespaces.is_empty() {
        let server = &visit.console.config.server;
        return render(Welcome {
            visit: &visit,
            endpoint: format!("{}{}", server.origin(), server.path),
        });
    }
    render(ShelfPage {
        visit: &visit,
        stems: terms::content_stems(&asked.q),
        asked: &asked,
        shelf,
        facets,
    })
}
