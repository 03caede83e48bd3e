//! A report's Markdown as HTML. Tags stay text, only web links are links, and citations lead to their quotes.

use pulldown_cmark::{Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

use super::page::web_link;

/// `cite` gives the address for a source's number, from the words of the sentence before its marker,
/// and the others since the last marker and up to the next.
pub fn to_html(markdown: &str, cite: impl Fn(usize, &str, &str) -> Option<String>) -> String {
    let (mut events, mut is_link_kept, mut in_code) = (Vec::new(), Vec::new(), false);
    // The words since the last marker, and whether a marker has ended them.
    let (mut words, mut is_ended, mut read_to) = (String::new(), false, 0);
    let cited = |number: usize, before: &str, after: &str| {
        let near = crate::text::sentences(before).pop().unwrap_or_default();
        let rest = after
            .split(['\n', '['])
            .next()
            .unwrap_or_default()
            .split(". ")
            .next()
            .unwrap_or_default();
        cite(
            number,
            near,
            &format!(
                "{} {rest}",
                before.trim_end().trim_end_matches(near.trim_end())
            ),
        )
    };
    for (event, span) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
        match event {
            Event::Text(_) if span.start < read_to => {}
            Event::Text(text) => {
                let marker =
                    marker_at(markdown, span.start).filter(|_| !in_code && is_link_kept.is_empty());
                if let Some((marker, address)) = marker.and_then(|(marker, number)| {
                    Some((
                        marker,
                        cited(number, &words, &markdown[span.start + marker.len()..])?,
                    ))
                }) {
                    let link = Tag::Link {
                        link_type: LinkType::Inline,
                        dest_url: address.into(),
                        title: "Open the quote".into(),
                        id: "".into(),
                    };
                    events.extend([
                        Event::Start(link),
                        Event::Text(marker.into()),
                        Event::End(TagEnd::Link),
                    ]);
                    (read_to, is_ended) = (span.start + marker.len(), true);
                    continue;
                }
                if text.contains(char::is_alphanumeric) && std::mem::take(&mut is_ended) {
                    words.clear();
                }
                words += &text;
                events.push(Event::Text(text));
            }
            Event::Html(text) | Event::InlineHtml(text) => events.push(Event::Text(text)),
            Event::Start(Tag::Link { ref dest_url, .. }) if web_link(dest_url).is_some() => {
                is_link_kept.push(true);
                events.push(event);
            }
            Event::Start(Tag::Link { .. } | Tag::Image { .. }) => is_link_kept.push(false),
            Event::End(TagEnd::Link | TagEnd::Image) => {
                events.extend(is_link_kept.pop().filter(|kept| *kept).map(|_| event))
            }
            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => {
                in_code = matches!(event, Event::Start(_));
                events.push(event);
            }
            // The page has the title already.
            Event::End(TagEnd::Heading(HeadingLevel::H1)) if span.start == 0 => {
                (events, is_ended) = (Vec::new(), true)
            }
            Event::End(
                TagEnd::Paragraph | TagEnd::Item | TagEnd::TableRow | TagEnd::Heading(_),
            ) => {
                words.clear();
                events.push(event);
            }
            // An alignment would be an inline style, which the page's policy forbids.
            Event::Start(Tag::Table(columns)) => events.push(Event::Start(Tag::Table(
                vec![pulldown_cmark::Alignment::None; columns.len()],
            ))),
            other => events.push(other),
        }
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    html
}

/// `[3]` with its number, unless it is escaped.
fn marker_at(markdown: &str, at: usize) -> Option<(&str, usize)> {
    let marker = regex::regex!(r"^\[[0-9]+\]")
        .find(&markdown[at..])?
        .as_str();
    let number = marker[1..marker.len() - 1].parse().ok()?;
    (!markdown[..at].ends_with('\\')).then_some((marker, number))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    fn html(markdown: &str) -> String {
        super::to_html(markdown, |number, words, _| {
            (number < 9).then(|| format!("/{number}/{}", words.trim()))
        })
    }

    #[test]
    fn a_marker_links_by_its_own_sentence_and_others_stay_text() {
        assert_eq!(
            html("# Title\n\nOne. Two [1][2]. `a[1]` \\[1\\] [9]")
                .replace(r#" title="Open the quote""#, ""),
            "<p>One. Two <a href=\"/1/Two\">[1]</a><a href=\"/2/Two\">[2]</a>. <code>a[1]</code> [1] [9]</p>\n"
        );
    }

    #[test]
    fn a_marker_that_opens_its_sentence_is_given_the_rest_of_it() {
        let html = super::to_html("See [1], kilns cool slowly. Other.", |_, _, around| {
            Some(around.replace(' ', ""))
        });
        assert!(html.contains(r#"href=",kilnscoolslowly""#), "{html}");
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn no_markdown_makes_a_script_an_image_or_a_link_that_is_not_to_the_web(
            pieces in prop::collection::vec(prop::sample::select(vec![
                "<script>", "<img src=x>", "![a](https://a.example)", "[a](javascript:x)", "<javascript:x>", "[a](//b)", "[a]: data:x", "[a]",
                "[1]", "[", "](https://a.example)", "\n", "\n\n", "```", "\\", "# ", "é", "|a|\n|:-|\n",
            ]), 0..12)
        ) {
            let html = html(&pieces.concat());
            prop_assert!(!html.contains("<script") && !html.contains("<img") && !html.contains("style="));
            prop_assert!(html.split("<a href=\"").skip(1).all(|it| it.starts_with("https://a.example") || it.starts_with("/1/")), "{html}");
        }
    }
}
