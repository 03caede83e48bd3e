//! Reads a model's Markdown and writes it anew, as sentences whose only markup is ours.

use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use regex::{Captures, Regex};

const MARKER: &str =
    r"[\[【](?:\^|(?i:sources?|refs?)\.? ?)?(?<numbers>[0-9]+(?: *[,;–-] *[0-9]+)*)[\]】]";
const CODE: &str = r"(?<code>`[^`]+`)";
/// `arr[0]` and `a[1]` are not citations.
const INDEX: &str = r"(?<index>\w\[0\]|\b[a-z]\[[0-9]+\])";
const WIDEST_RANGE: usize = 50;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

#[derive(Debug, Default)]
pub struct Block {
    /// Markup before and after the sentences, which goes if they all do.
    pub opening: String,
    pub sentences: Vec<String>,
    pub closing: String,
    /// What stands in its place if it has no sentences, such as code.
    pub otherwise: String,
}

#[derive(Default)]
struct Reader {
    blocks: Vec<Block>,
    text: String,
    opening: String,
    /// For each open list, the last number if it has numbers.
    lists: Vec<Option<usize>>,
    /// The depth of images and footnotes, whose text is dropped.
    hidden: usize,
    link_start: usize,
    /// Set within a code block.
    language: Option<String>,
    in_sources: bool,
}

/// Without the title, the model's own list of sources, its links and its tags.
pub fn blocks(markdown: &str) -> Vec<Block> {
    let mut reader = Reader::default();
    Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES)
        .for_each(|event| reader.take(event));
    reader.blocks
}

impl Reader {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(Tag::Image { .. } | Tag::FootnoteDefinition(_)) => self.hidden += 1,
            Event::End(TagEnd::Image | TagEnd::FootnoteDefinition) => self.hidden -= 1,
            _ if self.hidden > 0 => {}
            Event::Text(code) if self.language.is_some() => self.text += &code,
            Event::Text(text) => self.text += &text.replace('`', "'"),
            Event::Code(code) => self.text += &format!("`{}`", code.replace('`', "'")),
            Event::InlineHtml(tag) | Event::Html(tag) => self.text += &tag.replace('`', "'"),
            Event::SoftBreak | Event::HardBreak => self.text.push(' '),
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) => self.text += "**",
            Event::FootnoteReference(label) if label.parse::<usize>().is_ok() => {
                self.text += &format!("[{label}]")
            }
            Event::Start(Tag::Link { .. }) => self.link_start = self.text.len(),
            Event::End(TagEnd::Link)
                if self
                    .text
                    .get(self.link_start..)
                    .is_some_and(|it| it.parse::<usize>().is_ok()) =>
            {
                self.text.insert(self.link_start, '[');
                self.text.push(']');
            }
            Event::Start(Tag::Heading { level, .. }) => {
                self.end_paragraph("\n\n");
                self.opening = format!("{} ", "#".repeat(level as usize));
            }
            Event::Start(Tag::List(first)) => {
                self.end_paragraph("\n");
                self.lists.push(first.map(|_| 0));
            }
            Event::End(TagEnd::List(_)) => {
                self.lists.pop();
                self.keep(if self.lists.is_empty() { "\n" } else { "" });
            }
            Event::Start(Tag::Item) => {
                let number = self
                    .lists
                    .last_mut()
                    .and_then(Option::as_mut)
                    .map(|last| (*last += 1, format!("{last}.")).1);
                self.opening = format!(
                    "{}{} ",
                    "    ".repeat(self.lists.len().saturating_sub(1)),
                    number.as_deref().unwrap_or("-")
                );
            }
            Event::Start(Tag::CodeBlock(kind)) => {
                self.end_paragraph("\n\n");
                let label = if let CodeBlockKind::Fenced(label) = &kind {
                    label.as_ref()
                } else {
                    ""
                };
                self.language = Some(
                    label
                        .chars()
                        .take_while(char::is_ascii_alphanumeric)
                        .collect(),
                );
            }
            Event::End(TagEnd::CodeBlock) => self.end_code(),
            Event::End(TagEnd::TableCell) => self.text += " | ",
            Event::End(end @ (TagEnd::TableHead | TagEnd::TableRow)) => {
                self.end_row(end == TagEnd::TableHead)
            }
            Event::End(TagEnd::Table) => self.keep("\n"),
            Event::End(TagEnd::Item) => self.end_paragraph("\n"),
            Event::End(TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::HtmlBlock) => {
                self.end_paragraph("\n\n")
            }
            _ => {}
        }
    }

    fn keep(&mut self, text: &str) {
        self.blocks.push(Block {
            otherwise: text.to_owned(),
            ..Block::default()
        });
    }

    fn end_paragraph(&mut self, closing: &str) {
        let sources_pattern = regex::regex!(
            r"(?i)^[*0-9. ]*(?:sources|references|bibliography|citations|works)(?: (?:cited|used|consulted))?[:* ]*$"
        );
        let text = crate::text::canonical::of_plain(&std::mem::take(&mut self.text));
        if text.is_empty() {
            return;
        }
        let opening = std::mem::take(&mut self.opening);
        let is_heading = opening.starts_with('#')
            || (opening.is_empty()
                && text.starts_with("**")
                && text.trim_end_matches(':').ends_with("**"));
        if is_heading || sources_pattern.is_match(&text) {
            self.in_sources = sources_pattern.is_match(&text);
        }
        let is_title = opening == "# " && self.blocks.is_empty();
        if !self.in_sources && !is_title {
            let sentences = if opening.starts_with('#') {
                vec![escaped(&text)]
            } else {
                sentences(&escaped(&text))
            };
            self.blocks.push(Block {
                opening,
                sentences,
                closing: closing.to_owned(),
                otherwise: String::new(),
            });
        }
    }

    fn end_row(&mut self, is_head: bool) {
        let text = std::mem::take(&mut self.text);
        let columns = text.matches(" | ").count();
        let rule = if is_head {
            format!("|{}\n", "---|".repeat(columns))
        } else {
            String::new()
        };
        let otherwise = if is_head {
            format!("|{}\n{rule}", " |".repeat(columns))
        } else {
            String::new()
        };
        if !self.in_sources {
            self.blocks.push(Block {
                opening: String::new(),
                sentences: vec![format!("| {}", escaped(text.trim_end()))],
                closing: format!("\n{rule}"),
                otherwise,
            });
        }
    }

    /// Models fence whole reports, and statements with citations. Those are not code.
    fn end_code(&mut self) {
        static CITES: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"[\w.%] {MARKER}")));
        let code = std::mem::take(&mut self.text);
        match self
            .language
            .take()
            .unwrap_or_default()
            .to_lowercase()
            .as_str()
        {
            _ if self.in_sources => {}
            "markdown" | "md" | "" | "text" | "txt" | "plaintext" if CITES.is_match(&code) => {
                let unfenced = code
                    .lines()
                    .map(|line| line.trim_start().replace("~~~", ""))
                    .collect::<Vec<_>>();
                Parser::new_ext(&unfenced.join("\n"), Options::ENABLE_TABLES)
                    .filter(|it| {
                        !matches!(
                            it,
                            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock)
                        )
                    })
                    .for_each(|event| self.take(event));
            }
            language => {
                let longest = code.split(|it| it != '`').map(str::len).max().unwrap_or(0);
                let fence = "`".repeat(longest.max(2) + 1);
                self.keep(&format!(
                    "{fence}{language}\n{}\n{fence}\n\n",
                    code.trim_end()
                ));
            }
        }
    }
}

/// Outside code, only a marker keeps its brackets, and nothing can make it a link.
fn escaped(text: &str) -> String {
    static SPECIAL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"{CODE}|{INDEX}|{MARKER}(?<joint>[(:])?|[\\\[\]<]"
        ))
    });
    let escape = |found: &Captures| match (found.name("numbers"), found.name("code")) {
        (Some(numbers), _) => format!(
            "[{}]{}",
            numbers.as_str(),
            found
                .name("joint")
                .map(|it| format!(r"\{}", it.as_str()))
                .unwrap_or_default()
        ),
        (_, Some(code)) => code.as_str().to_owned(),
        _ => crate::research::report::inert(&found[0]),
    };
    SPECIAL.replace_all(text, escape).into_owned()
}

/// A marker after a full stop belongs to the sentence before it. In doubt, there is no cut.
fn sentences(text: &str) -> Vec<String> {
    static END: LazyLock<Regex> = LazyLock::new(|| {
        let markers = r"(?: ?\[[0-9][0-9,;– -]*\])";
        pattern(&format!(
            r#"{CODE}|(?<short>\b(?:e\.g|i\.e|vs|etc|al|approx|[a-z]|\p{{Lu}}\p{{L}}{{0,3}}|[0-9]{{1,2}})\. [^\[`])|[.!?]["”)*]*{markers}*(?: |$)|。{markers}*"#
        ))
    });
    let ends = END
        .captures_iter(text)
        .filter(|it| it.name("code").is_none() && it.name("short").is_none())
        .map(|it| it.get_match().end());
    let mut start = 0;
    let pieces = ends
        .chain([text.len()])
        .map(|end| text[std::mem::replace(&mut start, end)..end].trim());
    // Emphasis that spans sentences would be left open if one went.
    let balanced = |it: &str| {
        if it.matches("**").count().is_multiple_of(2) {
            it.to_owned()
        } else {
            it.replace("**", "")
        }
    };
    pieces.map(balanced).filter(|it| !it.is_empty()).collect()
}

/// Replaces each marker, and the space before it, with what `replace` makes of its numbers.
pub fn with_markers(sentence: &str, mut replace: impl FnMut(Vec<usize>) -> String) -> String {
    static FOUND: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{CODE}| ?{MARKER}")));
    let numbers = |list: &str| {
        let range = |item: &str| {
            let mut ends = item
                .split(['-', '–'])
                .map(|end| end.trim().parse().unwrap_or(0));
            let first = ends.next().unwrap_or(0);
            (first..=ends.next().unwrap_or(first).max(first)).take(WIDEST_RANGE)
        };
        list.split([',', ';']).flat_map(range).collect()
    };
    FOUND
        .replace_all(sentence, |found: &Captures| {
            found.name("numbers").map_or_else(
                || found[0].to_owned(),
                |list| replace(numbers(list.as_str())),
            )
        })
        .into_owned()
}

/// Without the numbers that only count sections and rows, or index an array.
pub fn without_numbering(sentence: &str) -> String {
    let numbering_pattern = regex::regex!(
        r"^(?:\*\*)?(?:(?:Finding|Step|Part|Section|Option) )?1?[0-9](?:[.:)]|\.[0-9]) (?<word>\p{Lu})|^\| 1?[0-9] \||(?<name>\w)\\?\[[0-9]+\\?\]"
    );
    numbering_pattern
        .replace_all(sentence, "$word$name")
        .into_owned()
}
