//! Lines and headings as OpenSpec reads them, which is simpler than CommonMark: only fences hide a heading.

#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    pub text: &'a str,
    /// From 1.
    pub number: usize,
    pub is_code: bool,
}

pub fn lines(text: &str) -> Vec<Line<'_>> {
    let mut open: Option<&str> = None;
    let numbered = text.lines().zip(1..);
    Vec::from_iter(numbered.map(|(text, number)| {
        let start = text.trim_start();
        let run = |mark: char| &start[..start.len() - start.trim_start_matches(mark).len()];
        let fence = [run('`'), run('~')].into_iter().find(|it| it.len() >= 3);
        let is_code = open.is_some() || fence.is_some();
        open = match (open, fence) {
            (Some(open), Some(fence)) if fence.starts_with(open) && fence == start.trim_end() => {
                None
            }
            (open, fence) => open.or(fence),
        };
        Line {
            text,
            number,
            is_code,
        }
    }))
}

impl<'a> Line<'a> {
    /// Its level and title.
    pub fn heading(&self) -> Option<(usize, &'a str)> {
        let title = self.text.trim_start_matches('#');
        let level = self.text.len() - title.len();
        (!self.is_code && (1..=6).contains(&level) && title.starts_with(char::is_whitespace))
            .then(|| (level, title.trim()))
    }

    pub fn is_level(&self, wanted: usize) -> bool {
        self.heading().is_some_and(|(level, _)| level == wanted)
    }

    pub fn is_titled(&self, wanted: &str) -> bool {
        self.heading()
            .is_some_and(|(_, title)| title.eq_ignore_ascii_case(wanted))
    }

    /// The name in a `### Requirement:` heading.
    pub fn requirement(&self) -> Option<&'a str> {
        requirement_name(self.text).filter(|_| !self.is_code)
    }
}

pub fn requirement_name(heading: &str) -> Option<&str> {
    let name = after_label(heading.strip_prefix("###")?.trim_start(), "Requirement:")?;
    Some(without_closing_marks(name)).filter(|it| !it.is_empty())
}

pub fn after_label<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(label.len())?;
    start.eq_ignore_ascii_case(label).then(|| rest.trim())
}

pub fn without_closing_marks(title: &str) -> &str {
    let open = title.trim_end_matches('#');
    if open.ends_with([' ', '\t']) {
        open.trim()
    } else {
        title
    }
}

pub fn joined(lines: &[Line]) -> String {
    let text = Vec::from_iter(lines.iter().map(|it| it.text)).join("\n");
    text.trim_end().to_owned()
}

/// Runs of lines that each begin at a line that `starts`. The first run may begin with any line.
pub fn runs<'a, 'b>(
    lines: &'b [Line<'a>],
    starts: impl Fn(&Line) -> bool,
) -> impl Iterator<Item = &'b [Line<'a>]> {
    lines.chunk_by(move |_, next| !starts(next))
}

/// What stands under the heading at `lines[0]`, up to the next of its rank or higher.
pub fn under<'a, 'b>(lines: &'b [Line<'a>]) -> &'b [Line<'a>] {
    let Some((first, rest)) = lines.split_first() else {
        return &[];
    };
    let rank = first.heading().map_or(3, |(level, _)| level);
    let end = rest
        .iter()
        .position(|it| it.heading().is_some_and(|(level, _)| level <= rank));
    &rest[..end.unwrap_or(rest.len())]
}

/// The text under the first heading with this title, if there is any.
pub fn section(text: &str, title: &str) -> Option<String> {
    let lines = lines(text);
    let start = lines.iter().position(|it| it.is_titled(title))?;
    Some(joined(under(&lines[start..])).trim().to_owned()).filter(|it| !it.is_empty())
}

pub fn without_comments(text: &str) -> String {
    let mut parts = text.split("<!--");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |kept, part| {
        kept + part.split_once("-->").map_or("", |(_, after)| after)
    })
}

/// A user's text as one line that cannot open a heading, a fence or a comment.
pub fn inline(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace())
        .join(" ")
        .replace("<!--", "&lt;!--");
    match line.starts_with('#') || line.starts_with("```") || line.starts_with("~~~") {
        true => format!("\\{line}"),
        false => line,
    }
}
