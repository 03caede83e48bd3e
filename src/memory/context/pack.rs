//! Writes hits as lines until the budget is spent.

use std::fmt::Write;

use crate::memory::rank::Hit;
use crate::text::size::{Cost, length};
use crate::text::{excerpt, terms};
use crate::time::Time;

/// An excerpt shorter than this is worth showing only when nothing else is.
const SHORTEST_USEFUL_EXCERPT: usize = 160;

pub(super) struct Page<'a> {
    pub query: &'a str,
    pub budget: Cost,
    pub most_lines: usize,
    pub shows_namespace: bool,
    pub as_of: Option<Time>,
}

#[derive(Default)]
pub(super) struct Packed {
    pub text: String,
    pub hits: Vec<Hit>,
}

impl Page<'_> {
    pub fn fill(&self, mut hits: impl ExactSizeIterator<Item = Hit>) -> Packed {
        let (mut packed, mut left) = (Packed::default(), self.budget);
        while packed.hits.len() < self.most_lines
            && let Some(hit) = hits.next()
        {
            let is_first = packed.hits.is_empty();
            let others_follow = hits.len() > 0 && packed.hits.len() + 1 < self.most_lines;
            let Some(line) = self.fitting_line(&hit, left, is_first, others_follow) else {
                continue;
            };
            packed.text.push_str(if is_first { "" } else { "\n" });
            packed.text.push_str(&line);
            packed.hits.push(hit);
            left = left - Cost::of(&line) - Cost::of("\n");
        }
        packed
    }

    fn fitting_line(
        &self,
        hit: &Hit,
        left: Cost,
        is_first: bool,
        others_follow: bool,
    ) -> Option<String> {
        let (content, summary) = (
            hit.entry.content.trim_matches(['\n', '\r', '\u{FEFF}']),
            hit.entry.summary.as_deref(),
        );
        let whole = self.line(hit, content, summary, None);
        let cost = Cost::of(&whole);
        if cost.fits(left) {
            return Some(whole);
        }
        let fitting = |line: String| Cost::of(&line).fits(left).then_some(line);
        let as_summary = || fitting(self.line(hit, summary?, None, Some("summary only")));
        // One long atom leaves room for the hits after it.
        let shares = [left.half(), left];
        let as_excerpt = || {
            let mut shares = shares.iter().skip(usize::from(!others_follow));
            (shares
                .find_map(|room| self.excerpt_line(hit, content, *room, SHORTEST_USEFUL_EXCERPT)))
            .or_else(|| {
                self.excerpt_line(hit, content, left, 1)
                    .filter(|_| is_first)
            })
        };
        match cost.fits(self.budget) {
            true => as_summary().or_else(as_excerpt),
            false => as_excerpt().or_else(as_summary),
        }
    }

    fn excerpt_line(
        &self,
        hit: &Hit,
        content: &str,
        room: Cost,
        shortest: usize,
    ) -> Option<String> {
        let mark = format!(
            "excerpt, cut from {} characters",
            length(&hit.entry.content)
        );
        let frame = |summary| Cost::of(&self.line(hit, "……", summary, Some(&mark)));
        let summary = hit
            .entry
            .summary
            .as_deref()
            .filter(|summary| frame(Some(*summary)).fits(room.half()));
        let room = room - frame(summary);
        if !Cost::of(&" ".repeat(shortest)).fits(room) {
            return None;
        }
        let asked = terms::query_terms(self.query);
        let stems: Vec<&str> = asked.iter().map(|term| term.stem.as_str()).collect();
        let span = excerpt::best(content, &stems, room);
        let dots = |cut: bool| if cut { "…" } else { "" };
        let shown = content[span.clone()].trim_end();
        let body = format!(
            "{}{shown}{}",
            dots(span.start > 0),
            dots(span.end < content.len())
        );
        (!shown.is_empty()).then(|| self.line(hit, &body, summary, Some(&mark)))
    }

    fn line(&self, hit: &Hit, body: &str, summary: Option<&str>, mark: Option<&str>) -> String {
        let entry = &hit.entry;
        let optional = |before: &str, text: Option<&str>| {
            text.map(|it| format!("{before}{it}")).unwrap_or_default()
        };
        let mut line = format!("- [{}] {body}{}", entry.kind, optional(" — ", summary));
        let _ = write!(
            line,
            " (id: {}, score: {:.3}{}) [{}{}{}]",
            entry.id,
            hit.score,
            optional(", relation: ", hit.relation.as_deref()),
            if self.as_of.is_some_and(|then| entry.stated_at > then) {
                entry.created_at
            } else {
                entry.stated_at
            }
            .0
            .date_naive(),
            optional(", ", self.shows_namespace.then_some(&entry.namespace)),
            optional(", ", mark),
        );
        line
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn the_best_hit_is_always_shown_and_no_budget_is_passed(
            texts in prop::collection::vec("[a-c語🚲]([a-c語🚲]{0,90}[ \n]){0,40}", 1..8),
            characters in 256usize..3000,
            tokens in 64usize..900,
            most_lines in 1usize..6,
        ) {
            let hits: Vec<Hit> = (0..).zip(&texts).map(|(at, text)| Hit::sample(at, text, 1.0)).collect();
            let budget = Cost::budget(characters, Some(tokens));
            let packed = Page { query: "abc", budget, most_lines, shows_namespace: true, as_of: None }.fill(hits.into_iter());
            prop_assert!(Cost::of(&packed.text).fits(budget));
            prop_assert!(packed.hits.len() <= most_lines);
            prop_assert_eq!(packed.hits.first().map(|hit| hit.entry.sequence), Some(0));
        }
    }
}
