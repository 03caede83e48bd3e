//! Findings, whose quotes stand in their sources, and the check of a draft against them.

mod draft;
mod markdown;

use std::ops::Range;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::sources::Source;
use crate::text::terms::content_stems;
use crate::text::{canonical, figures};
pub use draft::{Correction, Draft};

/// A shorter quote shows nothing.
const SHORTEST_QUOTE: usize = 12;
const LONGEST_QUOTE: usize = 1500;
const SENTENCE_ENDS: [&str; 5] = [". ", "! ", "? ", "。", "\n"];
/// Bytes that a quote may grow by on each side.
const SENTENCE_REACH: usize = 300;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding {
    pub id: usize,
    /// The number that markers use.
    pub source: usize,
    pub content: String,
    pub quote: String,
    pub locator: String,
    pub confidence: String,
}

impl Finding {
    pub fn verbatim(source: &Source, span: &Range<usize>) -> Self {
        let quote = source.text[span.clone()].to_owned();
        let locator = canonical::locator(&source.text, span, source.details.is_paged);
        Self {
            id: 0,
            source: source.details.number,
            content: quote.clone(),
            quote,
            locator,
            confidence: "medium".to_owned(),
        }
    }

    /// None unless the source holds `quote`. A claim with a figure that its quote lacks becomes the quote.
    pub fn checked(source: &Source, claim: &str, quote: &str, confidence: &str) -> Option<Self> {
        let mut finding = Self::verbatim(source, &locate(&source.text, quote)?);
        let claim = canonical::of_plain(claim);
        if !claim.is_empty()
            && claim.len() <= LONGEST_QUOTE
            && fault(&claim, &finding.quote).is_none()
        {
            finding.content = claim;
        }
        if ["speculation", "low", "high", "confirmed"].contains(&confidence) {
            finding.confidence = confidence.to_owned();
        }
        Some(finding)
    }
}

/// Of a source's findings, the one that a marker most likely rests on, by the words `near` it and those `around` it.
pub fn backing<'a>(
    findings: &'a [Finding],
    source: usize,
    near: &str,
    around: &str,
) -> Option<&'a Finding> {
    let (near, around) = (content_stems(near), content_stems(around));
    let fit = |finding: &Finding| {
        let held = content_stems(&format!("{} {}", finding.content, finding.quote));
        let shared = |said: &[String]| said.iter().filter(|stem| held.contains(stem)).count();
        (
            std::cmp::Reverse(2 * shared(&near) + shared(&around)),
            held.len(),
        )
    };
    let own = Vec::from_iter(
        findings
            .iter()
            .filter(|it| it.source == source)
            .map(|it| (fit(it), it)),
    );
    let ((shared, _), best) = own.iter().min_by_key(|(fit, _)| *fit)?;
    (shared.0 > 0 || own.len() == 1).then_some(*best)
}

/// Where `text` holds `quote`, allowing for the case, quotation marks and dashes that models change.
fn locate(text: &str, quote: &str) -> Option<Range<usize>> {
    let quote = canonical::of_plain(quote);
    let quote = quote
        .trim_matches(['"', '“', '”', '…', ' '])
        .trim_start_matches("...")
        .trim_end_matches("...")
        .trim();
    if !(SHORTEST_QUOTE..=LONGEST_QUOTE).contains(&quote.len()) {
        return None;
    }
    let loosely = || {
        let piece = |it: char| match it {
            '\'' | '‘' | '’' | '"' | '“' | '”' => "['‘’\"“”]".to_owned(),
            '-' | '–' | '—' => "[-–—]".to_owned(),
            _ => regex::escape(it.encode_utf8(&mut [0; 4])),
        };
        let pattern = Regex::new(&format!(
            "(?i){}",
            quote.chars().map(piece).collect::<String>()
        ))
        .ok()?;
        Some(pattern.find(text)?.range())
    };
    let span = text
        .find(quote)
        .map(|start| start..start + quote.len())
        .or_else(loosely)?;
    // A part of a sentence can say the opposite of the whole, so a quote takes in the rest of its own.
    let (before, after) = (&text[..span.start], &text[span.end..]);
    let near_start = before.floor_char_boundary(before.len().saturating_sub(SENTENCE_REACH));
    let opening = SENTENCE_ENDS
        .iter()
        .filter_map(|end| Some(near_start + before[near_start..].rfind(end)? + end.len()))
        .max();
    let word_start = || {
        before[..near_start]
            .trim_end_matches(|it: char| it.is_ascii_graphic())
            .len()
    };
    let near = &after[..after.floor_char_boundary(SENTENCE_REACH)];
    let has_ended = SENTENCE_ENDS
        .iter()
        .any(|end| text[..span.end + usize::from(near.starts_with(' '))].ends_with(end));
    let closing = SENTENCE_ENDS
        .iter()
        .filter_map(|end| Some(near.find(end)? + end.trim_end().len()))
        .min();
    let word_end = || {
        after.len()
            - after[near.len()..]
                .trim_start_matches(|it: char| it.is_ascii_graphic())
                .len()
    };
    Some(
        opening.unwrap_or_else(word_start)
            ..span.end
                + if has_ended {
                    0
                } else {
                    closing.unwrap_or_else(word_end)
                },
    )
}

/// Why `evidence` cannot bear out `words`, as far as that shows without a model.
pub fn fault(words: &str, evidence: &str) -> Option<String> {
    let address_pattern = regex::regex!(r"(?i)(?:\w+://|www\.|[\w.+-]+@[\w-]+\.)\S*\w");
    if address_pattern
        .find_iter(words)
        .any(|address| !evidence.contains(address.as_str()))
    {
        return Some("it gives an address that the evidence does not".to_owned());
    }
    let missing = figures::unsupported(words, evidence);
    (!missing.is_empty()).then(|| format!("the evidence does not hold {}", missing.join(", ")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quote_is_found_as_the_source_wrote_it_or_not_at_all() {
        let text = "Früh. The kiln’s output rose by 41.5% – a record. Nobody said that it was unsafe. End.";
        let found = |quote| super::locate(text, quote).map(|span| &text[span]);
        assert_eq!(
            found("\"the kiln's  output rose by 4\""),
            Some("The kiln’s output rose by 41.5% – a record.")
        );
        assert_eq!(found("output rose by 42.5%"), None);
        assert_eq!(
            found("that it was unsafe."),
            Some("Nobody said that it was unsafe.")
        );
        assert_eq!(found("kiln"), None);
    }
}
