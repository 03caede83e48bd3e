//! Cuts Markdown or plain text into passages that each make sense alone.

use pulldown_cmark::{Event, Options, Parser, Tag};

use super::{sentences, span_in};

/// About what a small embedding model reads.
const PROSE_BYTES: usize = 1200;
/// Code is cut only when it is far too long to read at once.
const CODE_BYTES: usize = 8000;

#[derive(Debug, PartialEq)]
pub struct Passage {
    /// The headings above it, outermost first.
    pub headings: Vec<String>,
    pub text: String,
}

/// Each paragraph, list or table is a passage, unless `pack` lets neighbours share one.
/// `markdown` has plain newlines.
pub fn passages(markdown: &str, pack: bool) -> Vec<Passage> {
    let mut passages: Vec<Passage> = Vec::new();
    let mut headings: Vec<(usize, String)> = Vec::new();
    let mut heading_is_used = true;
    let names = |headings: &[(usize, String)]| {
        headings
            .iter()
            .map(|(_, name)| name.clone())
            .collect::<Vec<_>>()
    };
    for (kind, block) in blocks(markdown) {
        if let Block::Heading(level) = kind {
            let ends_section = headings.last().is_some_and(|(above, _)| *above >= level);
            passages
                .extend((ends_section && !heading_is_used).then(|| bare_heading(names(&headings))));
            headings.retain(|(above, _)| *above < level);
            headings.push((
                level,
                block
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim()
                    .trim_start_matches('#')
                    .trim_end_matches(" #")
                    .trim()
                    .to_owned(),
            ));
            heading_is_used = false;
            continue;
        }
        let limit = if kind == Block::Code {
            CODE_BYTES
        } else {
            PROSE_BYTES
        };
        let mut lead_in = None;
        for (place, piece) in cut(block, limit).into_iter().enumerate() {
            match passages
                .last_mut()
                .filter(|_| heading_is_used && place == 0)
            {
                // What a colon introduces, and code, belong with the text before them.
                Some(last) if joins(&last.text, piece, kind, pack) => {
                    lead_in = last
                        .text
                        .lines()
                        .last()
                        .filter(|line| line.ends_with(':') && line.len() < 200)
                        .map(str::to_owned);
                    last.text = format!("{}\n\n{piece}", last.text);
                }
                _ => passages.push(Passage {
                    headings: names(&headings),
                    text: lead_in
                        .as_ref()
                        .map_or_else(|| piece.to_owned(), |lead_in| format!("{lead_in}\n{piece}")),
                }),
            }
            let opening = piece
                .lines()
                .next()
                .filter(|line| place == 0 && line.ends_with(':') && line.len() < 200);
            lead_in = lead_in.or(opening.map(str::to_owned));
            heading_is_used = true;
        }
    }
    passages.extend((!heading_is_used).then(|| bare_heading(names(&headings))));
    passages
}

fn joins(last: &str, piece: &str, kind: Block, pack: bool) -> bool {
    let together = last.len() + piece.len();
    ((last.ends_with(':') || kind == Block::Code) && last.len() <= PROSE_BYTES)
        || (pack && together <= PROSE_BYTES)
}

/// A heading with nothing under it is itself the note.
fn bare_heading(mut headings: Vec<String>) -> Passage {
    Passage {
        text: headings.pop().unwrap_or_default(),
        headings,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Heading(usize),
    Code,
    Prose,
}

/// The outermost blocks. What the parser passes over, such as link definitions, is prose too.
fn blocks(markdown: &str) -> Vec<(Block, &str)> {
    let (mut blocks, mut read) = (Vec::new(), 0);
    for (event, span) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
        let kind = match event {
            _ if span.start < read => continue,
            Event::Start(Tag::Heading { level, .. })
                if span.len() <= 200 && markdown[span.clone()].trim().lines().count() <= 2 =>
            {
                Block::Heading(level as usize)
            }
            Event::Start(Tag::CodeBlock(_)) => Block::Code,
            _ => Block::Prose,
        };
        // From the start of its line, so that indented code keeps its first indent.
        let start = markdown[..span.start]
            .rfind('\n')
            .map_or(0, |at| at + 1)
            .max(read);
        blocks.extend([
            (Block::Prose, &markdown[read..start]),
            (kind, &markdown[start..span.end]),
        ]);
        read = span.end;
    }
    blocks.push((Block::Prose, &markdown[read..]));
    blocks
        .retain(|(_, text)| text.contains(|it: char| !it.is_whitespace() && !"-_*=#".contains(it)));
    blocks
        .into_iter()
        .map(|(kind, text)| (kind, text.trim_start_matches('\n').trim_end()))
        .collect()
}

/// Cuts at lines, or failing that at sentences, words or any character.
fn cut(block: &str, limit: usize) -> Vec<&str> {
    let (mut pieces, mut rest) = (Vec::new(), block);
    while rest.len() > limit {
        let window = &rest[..rest.floor_char_boundary(limit)];
        let is_late = |at: &usize| *at > limit / 4;
        let item = ["\n- ", "\n* ", "\n|"]
            .iter()
            .filter_map(|start| window.rfind(start))
            .max()
            .filter(is_late);
        let sentence = || {
            sentences(window)
                .last()
                .map(|last| span_in(window, last).start)
                .filter(|at| is_late(at) && limit == PROSE_BYTES)
        };
        let end = item
            .or_else(sentence)
            .or(window.rfind('\n').filter(is_late))
            .or(window.rfind(' ').filter(is_late));
        let (piece, later) = rest.split_at(end.unwrap_or(window.len()));
        pieces.push(piece.trim_end());
        rest = later.strip_prefix(['\n', ' ']).unwrap_or(later);
    }
    pieces.push(rest);
    pieces.retain(|piece| !piece.trim().is_empty());
    pieces
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn passages_keep_their_headings_lists_and_code() {
        let note = "# Studio\n\nRent is due monthly.\n\n\n## Kiln\n\nNever:\n\n- open it hot\n- stack it full\n\nStart it with\n```sh\n# warm up\n\nkiln --on\n```\n---\n## Buy glaze\n";
        let shown: Vec<String> = passages(note, false)
            .iter()
            .map(|it| format!("{} | {}", it.headings.join(" > "), it.text))
            .collect();
        assert_eq!(
            shown,
            [
                "Studio | Rent is due monthly.",
                "Studio > Kiln | Never:\n\n- open it hot\n- stack it full",
                "Studio > Kiln | Start it with\n\n```sh\n# warm up\n\nkiln --on\n```",
                "Studio | Buy glaze",
            ]
        );
    }

    #[test]
    fn every_piece_of_a_long_list_keeps_its_lead_in() {
        let pieces = passages(
            &format!("Never:\n{}", "- do this dangerous thing\n".repeat(150)),
            false,
        );
        assert!(pieces.len() > 2 && pieces.iter().all(|it| it.text.starts_with("Never:")));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn no_word_is_lost_and_no_passage_is_huge(
            text in "((# |## |- |    |> |```|\\[x\\]: )?([a-z語]{3,9}[.:]? ){0,60}(\n|\n\n|\n---\n)){1,20}",
            pack: bool,
        ) {
            let passages = passages(&text, pack);
            let kept: String = passages.iter().map(|it| format!("{} {} ", it.headings.join(" "), it.text)).collect();
            prop_assert!(text.split(|it: char| !it.is_alphabetic()).all(|word| kept.contains(word)));
            prop_assert!(passages.iter().all(|it| it.text.len() < CODE_BYTES + 2 * PROSE_BYTES));
        }
    }
}
