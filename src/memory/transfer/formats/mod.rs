//! Finds out what each file is, and reads it into rows. Blocking.

mod chats;
mod graph;
mod notes;
mod portable;

use std::cell::Cell;
use std::io::{self, BufRead, Read};
use std::path::Path;

use serde::de::{DeserializeOwned, Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Item, Row};
use crate::files::is_hidden;
use crate::memory::fields::Namespace;
use crate::time::Time;

/// One line, one conversation or one note file must fit in this.
const LARGEST_UNIT: u64 = 256 << 20;

/// What a file is read for, and where its rows go.
struct Source<'a> {
    /// As shown in messages.
    name: String,
    /// As recorded in its atoms.
    path: String,
    modified: Option<Time>,
    namespace: Option<&'a Namespace>,
    /// Fails when nobody is listening any more.
    send: &'a dyn Fn(Row) -> io::Result<()>,
}

impl Source<'_> {
    fn namespace(&self) -> Namespace {
        self.namespace.cloned().unwrap_or_default()
    }

    fn emit(&self, line: usize, items: Result<Vec<Item>, String>) -> io::Result<()> {
        let row = |item| {
            (self.send)(Row {
                place: format!("{}, line {line}", self.name),
                item,
            })
        };
        match items {
            Ok(items) => items.into_iter().map(Ok).try_for_each(row),
            Err(fault) => row(Err(fault)),
        }
    }
}

/// Reads a file, a ZIP archive, a folder, or standard input for `-`. `skip` hears of each file in a
/// folder or an archive that is in no known format.
pub fn read(
    path: &Path,
    namespace: Option<&Namespace>,
    send: &dyn Fn(Row) -> io::Result<()>,
    skip: &dyn Fn(&str),
) -> io::Result<()> {
    let source = |path: &Path, modified| Source {
        name: path.display().to_string(),
        path: std::path::absolute(path)
            .unwrap_or_default()
            .display()
            .to_string(),
        modified,
        namespace,
        send,
    };
    let settle = |source: &Source, read: io::Result<bool>, is_named: bool| match read {
        Ok(true) => Ok(()),
        Ok(false) if !is_named => {
            skip(&source.name);
            Ok(())
        }
        Ok(false) => source.emit(
            1,
            Err("this is not a format that Foundation can import".to_owned()),
        ),
        Err(error) => send(Row {
            place: source.name.clone(),
            item: Err(error.to_string()),
        }),
    };
    if path == Path::new("-") {
        let source = Source {
            name: "standard input".to_owned(),
            ..source(path, None)
        };
        return settle(
            &source,
            read_stream(&source, io::stdin().lock(), true),
            true,
        );
    }
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !is_hidden(&entry.file_name().to_string_lossy())
    };
    for entry in walkdir::WalkDir::new(path)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_visible)
    {
        let entry = match entry {
            Ok(entry)
                if entry.path().is_dir() || (entry.depth() > 0 && !entry.file_type().is_file()) =>
            {
                continue;
            }
            Ok(entry) => entry,
            Err(error) => {
                settle(
                    &source(error.path().unwrap_or(path), None),
                    Err(io::Error::other(
                        error
                            .io_error()
                            .map(ToString::to_string)
                            .unwrap_or_default(),
                    )),
                    true,
                )?;
                continue;
            }
        };
        let (is_named, modified) = (
            entry.depth() == 0,
            entry.path().metadata().and_then(|it| it.modified()).ok(),
        );
        let whole = source(entry.path(), modified.map(|time| Time(time.into())));
        let read = std::fs::File::open(entry.path()).and_then(|file| {
            if extension(&whole.name) != "zip" {
                return read_stream(&whole, file, is_named);
            }
            let mut archive = zip::ZipArchive::new(file)?;
            for index in 0..archive.len() {
                let member = archive.by_index(index)?;
                let inner = member.enclosed_name().filter(|it| {
                    member.is_file() && !it.iter().any(|part| is_hidden(&part.to_string_lossy()))
                });
                if let Some(inner) =
                    inner.map(|inner| source(&entry.path().join(inner), whole.modified))
                {
                    settle(&inner, read_stream(&inner, member, false), false)?;
                }
            }
            Ok(true)
        });
        settle(&whole, read, is_named)?;
    }
    Ok(())
}

fn extension(name: &str) -> String {
    Path::new(name)
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

/// Returns whether the format was known. A file that the user named may have any extension.
fn read_stream(source: &Source, bytes: impl Read, is_named: bool) -> io::Result<bool> {
    let (mut rest, mut head) = (crate::files::decoded(bytes), Vec::new());
    (&mut rest).take(4096).read_to_end(&mut head)?;
    let (mut input, mut line) = (head.as_slice().chain(rest), 1);
    let extension = extension(&source.name);
    let is_export = head.starts_with(br#"{"type":"foundation_export""#);
    if matches!(&*extension, "md" | "markdown" | "txt" | "text") && !is_export {
        return notes::read(source, input).map(|()| true);
    }
    let is_json = matches!(&*extension, "json" | "jsonl" | "ndjson");
    if !is_json && !is_named && !is_export {
        return Ok(false);
    }
    while let Some(space) = input
        .fill_buf()?
        .first()
        .copied()
        .filter(u8::is_ascii_whitespace)
    {
        line += usize::from(space == b'\n');
        input.consume(1);
    }
    let opening = input.fill_buf()?;
    // An object whose brace ends its line was printed for people, and is one document.
    let is_indented = opening
        .get(1..)
        .is_some_and(|rest| rest.starts_with(b"\n") || rest.starts_with(b"\r"));
    let after_first = opening
        .iter()
        .skip(1)
        .find(|byte| !byte.is_ascii_whitespace());
    match opening.first() {
        None => Ok(true),
        Some(b'[') if is_json || matches!(after_first, Some(b'{' | b']')) => {
            read_conversations(source, input, line, true)
        }
        Some(b'{') if is_indented => {
            read_conversations(source, b"[".chain(input).chain(&b"]"[..]), line, is_named)
        }
        // Such as a settings file that opens with a comment.
        _ if opening[0] != b'{' && extension == "json" && !is_named => Ok(false),
        _ if opening[0] == b'{' || is_json => read_lines(source, input, line, is_named),
        _ if extension.is_empty() => notes::read(source, input).map(|()| true),
        _ => Ok(false),
    }
}

fn parse<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| crate::text::size::prefix(&error.to_string(), 300).to_owned())
}

/// JavaScript programs cut text between the halves of an emoji, and write out the half that is left.
fn json(bytes: &[u8]) -> serde_json::Result<Value> {
    let escapes_pattern =
        regex::bytes::regex!(r"(?i-u)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..");
    serde_json::from_slice(&escapes_pattern.replace_all(bytes, b"$1"))
}

/// Without its "at line 1", which counts from the wrong place.
fn syntax_fault(error: &serde_json::Error) -> String {
    let said = error.to_string();
    format!(
        "this is not valid JSON: {} at column {}",
        said.split(" at line ").next().unwrap_or_default(),
        error.column()
    )
}

fn read_lines(
    source: &Source,
    mut input: impl BufRead,
    first_line: usize,
    is_named: bool,
) -> io::Result<bool> {
    let (mut bytes, mut is_known, mut transcript) =
        (Vec::new(), false, chats::Transcript::default());
    for line in first_line.. {
        bytes.clear();
        if (&mut input)
            .take(LARGEST_UNIT)
            .read_until(b'\n', &mut bytes)?
            == 0
        {
            break;
        }
        if bytes.trim_ascii().is_empty() {
            continue;
        }
        let items = json(&bytes)
            .map_err(|error| syntax_fault(&error))
            .and_then(|value| {
                let kind = value["type"].as_str().unwrap_or_default().to_owned();
                let read = match kind.as_str() {
                    "entity" => graph::entity(source, value),
                    "relation" if value.get("relation").is_none() => graph::relation(source, value),
                    "foundation_export" | "atom" | "relation" | "feedback" | "history" => {
                        portable::line(source, &kind, value)
                    }
                    _ if chats::is_conversation(&value) => chats::conversation(source, value),
                    _ if transcript.claims(&kind, &value) => transcript.line(source, value),
                    _ => return Ok(None),
                };
                is_known = true;
                read.map(Some)
            });
        match items.transpose() {
            None if !is_known && !is_named => return Ok(false),
            None => source.emit(
                line,
                Err("this is not a kind of record that Foundation can import".to_owned()),
            )?,
            Some(Err(fault)) if fault == portable::TOO_NEW => {
                return source.emit(line, Err(fault)).map(|()| true);
            }
            Some(items) => source.emit(line, items)?,
        }
    }
    Ok(true)
}

/// Counts the lines that a parser has taken. It reads a byte at a time, so the count is exact.
struct Counting<'a, R> {
    input: R,
    line: &'a Cell<usize>,
}

impl<R: Read> Read for Counting<'_, R> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(target)?;
        self.line.set(
            self.line.get()
                + target[..count]
                    .iter()
                    .filter(|byte| **byte == b'\n')
                    .count(),
        );
        Ok(count)
    }
}

struct EachConversation<'a> {
    source: &'a Source<'a>,
    line: &'a Cell<usize>,
    is_foreign: &'a Cell<bool>,
}

impl<'de> Visitor<'de> for EachConversation<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a list of conversations")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let mut number = 0;
        while let Some(value) = list.next_element::<Box<RawValue>>()? {
            let value = json(value.get().as_bytes()).map_err(serde::de::Error::custom)?;
            number += 1;
            if number == 1 && !chats::is_conversation(&value) {
                self.is_foreign.set(true);
                break;
            }
            let items = chats::conversation(self.source, value)
                .map_err(|fault| format!("conversation {number}, which ends here: {fault}"));
            self.source
                .emit(self.line.get(), items)
                .map_err(serde::de::Error::custom)?;
        }
        Ok(())
    }
}

/// Takes one conversation at a time, since a whole export can be larger than memory.
fn read_conversations(
    source: &Source,
    input: impl Read,
    first_line: usize,
    is_expected: bool,
) -> io::Result<bool> {
    let (line, is_foreign) = (&Cell::new(first_line), &Cell::new(false));
    let mut parser = serde_json::Deserializer::from_reader(Counting { input, line });
    match parser
        .deserialize_seq(EachConversation {
            source,
            line,
            is_foreign,
        })
        .and_then(|()| parser.end())
    {
        Err(_) if !is_expected => Ok(false),
        Err(error) if !is_foreign.get() => source
            .emit(
                first_line + error.line().max(1) - 1,
                Err(format!(
                    "{}; nothing after it could be read",
                    syntax_fault(&error)
                )),
            )
            .map(|()| true),
        _ => Ok(!is_foreign.get()),
    }
}
