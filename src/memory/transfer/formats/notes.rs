//! Markdown and plain text: an atom for each paragraph, list or table, under its headings.

use std::io::{self, Read};

use chrono::{Datelike, NaiveDate};
use serde_json::json;

use super::{LARGEST_UNIT, Source};
use crate::memory::atom::Kind;
use crate::memory::fields::{Object, Tags};
use crate::memory::transfer::Incoming;
use crate::text::normalize::tidy_lines;
use crate::text::passages::{Passage, passages};
use crate::text::size::prefix;
use crate::time::Time;

#[derive(Default)]
struct FrontMatter {
    title: Option<String>,
    date: Option<Time>,
    tags: Vec<String>,
    /// Its other lines, which are kept as a note of their own.
    rest: Vec<String>,
}

fn time_of(text: &str) -> Option<Time> {
    let day = || {
        let forms = ["%F", "%B %d, %Y", "%d %B %Y", "%Y/%m/%d"];
        let (day, _) = forms.iter().find_map(|form| {
            NaiveDate::parse_and_remainder(text, form)
                .ok()
                .filter(|(day, _)| day.year() >= 1000)
        })?;
        day.and_hms_opt(0, 0, 0)
    };
    text.parse().ok().or_else(|| Some(Time(day()?.and_utc())))
}

/// Reads the flat YAML that note apps write, and returns the text after it.
fn front_matter(text: &str) -> (FrontMatter, &str) {
    let mut front = FrontMatter::default();
    let block = text
        .strip_prefix("---\n")
        .and_then(|rest| rest.split_once("\n---"));
    let Some((block, body)) = block.filter(|(block, _)| {
        block
            .trim_start()
            .lines()
            .next()
            .is_some_and(|it| it.contains(':'))
    }) else {
        return (front, text);
    };
    let unquoted = |text: &str| text.trim().trim_matches(['"', '\'']).to_owned();
    let mut key = "";
    for line in block.lines() {
        let value = match line.trim_start().strip_prefix("- ") {
            Some(item) => item,
            None if key == "title" && line.starts_with(' ') => line,
            None => {
                let value;
                (key, value) = line.split_once(':').unwrap_or(("", line));
                value
            }
        };
        match (key, time_of(&unquoted(value))) {
            // The title follows on indented lines.
            ("title", _) if value.trim().starts_with(['>', '|']) => {}
            ("title", _) => {
                front.title = Some(
                    format!("{} {}", front.title.unwrap_or_default(), unquoted(value))
                        .trim()
                        .to_owned(),
                )
            }
            ("date" | "created", Some(time)) => front.date = front.date.or(Some(time)),
            ("tags", _) => front.tags.extend(
                value
                    .trim()
                    .trim_matches(['[', ']'])
                    .split(',')
                    .map(unquoted),
            ),
            _ => front
                .rest
                .extend(Some(line.to_owned()).filter(|line| !line.is_empty())),
        }
    }
    (front, body)
}

pub fn read(source: &Source, input: impl Read) -> io::Result<()> {
    let mut bytes = Vec::new();
    if input.take(LARGEST_UNIT).read_to_end(&mut bytes)? as u64 == LARGEST_UNIT {
        return source.emit(
            1,
            Err(format!(
                "a note file must be smaller than {} MB",
                LARGEST_UNIT >> 20
            )),
        );
    }
    let line_of = |at: usize| bytes[..at].iter().filter(|byte| **byte == b'\n').count() + 1;
    let text = match (
        str::from_utf8(&bytes),
        bytes.iter().position(|byte| *byte == 0),
    ) {
        (Err(error), _) => {
            return source.emit(
                line_of(error.valid_up_to()),
                Err("this is not UTF-8; save the file as UTF-8".to_owned()),
            );
        }
        (_, Some(at)) => {
            return source.emit(
                line_of(at),
                Err("it contains a NUL character, so it is not text".to_owned()),
            );
        }
        (Ok(text), None) => tidy_lines(text),
    };
    let (front, body) = front_matter(&text);
    let file_name = source.name.rsplit('/').next().unwrap_or_default();
    let written = front
        .date
        .or_else(|| time_of(file_name))
        .or(source.modified);
    let properties = (!front.rest.is_empty()).then(|| Passage {
        headings: Vec::new(),
        text: front.rest.join("\n"),
    });
    let notes = properties.into_iter().chain(passages(body, false)).map(
        |Passage { mut headings, text }| {
            let title = front
                .title
                .clone()
                .filter(|title| !title.is_empty() && !headings.contains(title) && *title != text);
            headings.splice(..0, title);
            let separator = if headings.is_empty() {
                ""
            } else if text.contains('\n') {
                ":\n"
            } else {
                ": "
            };
            let mut incoming = Incoming::new(
                &format!("{}{separator}{text}", headings.join(" > ")),
                &source.namespace(),
                written,
            )?;
            let new = &mut incoming.draft.new;
            new.kind = Kind::Note;
            new.tags = Tags::new(front.tags.clone()).map_err(|fault| format!("tags {fault}"))?;
            new.source =
                Object::from_json(json!({"type": "file", "path": prefix(&source.path, 500)}))?;
            Ok(incoming.into())
        },
    );
    source.emit(1, notes.collect())
}
