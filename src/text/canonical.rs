//! Canonical text, in which quotes are located, and the snippets that it is cut into.

use std::ops::Range;

use unicode_normalization::UnicodeNormalization;

/// Stands between the pages of a PDF, and nowhere else.
pub const PAGE_BREAK: &str = "\n\n";

/// NFC, with each run of white space as one space.
pub fn of_plain(text: &str) -> String {
    let composed: String = text.nfc().collect();
    let words = composed
        .split(|it: char| it.is_whitespace() || it.is_control())
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// For text that may hold entities and tags. "a < b" holds no tag.
pub fn of_markup(text: &str) -> String {
    let tag_pattern = regex::regex!("</?[A-Za-z!][^<>]*>");
    of_plain(&tag_pattern.replace_all(&html_escape::decode_html_entities(text), " "))
}

/// `char:START-END` in code points, after `page:N:` if the text has pages.
pub fn locator(text: &str, span: &Range<usize>, is_paged: bool) -> String {
    let before = &text[..span.start];
    let (start, length) = (before.chars().count(), text[span.clone()].chars().count());
    let page = if is_paged {
        format!("page:{}:", before.matches(PAGE_BREAK).count() + 1)
    } else {
        String::new()
    };
    format!("{page}char:{start}-{}", start + length)
}

/// What a locator points at.
pub fn located<'t>(text: &'t str, locator: &str) -> Option<&'t str> {
    let (start, end) = locator.rsplit_once("char:")?.1.split_once('-')?;
    let offset = |at: &str| {
        text.char_indices()
            .map(|(offset, _)| offset)
            .chain([text.len()])
            .nth(at.parse().ok()?)
    };
    text.get(offset(start)?..offset(end)?)
}

/// Spans of at most `most` characters, cut at a sentence, or else a clause or a word. None crosses a page.
pub fn snippets(text: &str, most: usize) -> Vec<Range<usize>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    loop {
        start += text[start..].len() - text[start..].trim_start().len();
        let rest = &text[start..];
        let window = super::size::prefix(rest, most.max(1));
        if window.is_empty() {
            return spans;
        }
        let after = |marks: &[&str]| {
            let ends = marks
                .iter()
                .filter_map(|mark| Some(window.rfind(mark)? + mark.trim_end().len()));
            ends.max().filter(|end| *end > window.len() / 3)
        };
        let cut = || {
            after(&[". ", "! ", "? ", "。"])
                .or_else(|| after(&["; ", ": ", ", ", "，"]))
                .or_else(|| after(&[" "]))
        };
        let end = window
            .find('\n')
            .or_else(|| (window.len() < rest.len()).then(cut).flatten())
            .unwrap_or(window.len());
        spans.push(start..start + window[..end].trim_end().len());
        start += end;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn markup_becomes_one_line_and_comparisons_survive() {
        assert_eq!(
            of_markup("<p>Cafe\u{301} &amp;\n <b>tea</b></p> if a < b and c > d"),
            "Café & tea if a < b and c > d"
        );
    }

    #[test]
    fn a_locator_counts_code_points_and_pages() {
        let text = ["語 one", "", "two"].join(PAGE_BREAK);
        let span = snippets(&text, 400)[1].clone();
        assert_eq!(locator(&text, &span, true), "page:3:char:9-12");
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn snippets_cover_the_text_and_are_found_again(pages in prop::collection::vec("([a-c語🚲]{1,30}[.,]? ){0,40}", 1..4), most in 1usize..200) {
            let text = pages.iter().map(|page| of_plain(page)).collect::<Vec<_>>().join(PAGE_BREAK);
            let spans = snippets(&text, most);
            let kept: String = spans.iter().map(|span| &text[span.clone()]).collect();
            prop_assert_eq!(kept.replace(' ', ""), text.replace([' ', '\n'], ""));
            for span in spans.iter().take(20) {
                prop_assert!((1..=most).contains(&text[span.clone()].chars().count()));
                prop_assert_eq!(located(&text, &locator(&text, span, true)), Some(&text[span.clone()]));
            }
        }
    }
}
