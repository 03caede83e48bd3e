//! Measures the host agent's usage from its transcript, when its hook calls.

use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Project;
use super::budget::Spent;
use super::state::{Family, Implementer, Status};

/// What Claude Code and Codex send to a hook.
#[derive(Debug, Deserialize)]
pub struct HookEvent {
    session_id: String,
    transcript_path: Option<PathBuf>,
    pub cwd: Option<PathBuf>,
    #[serde(default)]
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cursor {
    /// The change that the session named last.
    change: Option<String>,
    offset: u64,
    /// One reply takes several lines, each with its usage so far.
    last_reply: (String, u64),
}

struct Reply {
    id: String,
    tokens: u64,
    family: &'static str,
}

/// Tokens read from the provider's cache are left out: they are the same context again, at a tenth of the price.
fn reply_in(line: &Value) -> Option<Reply> {
    let count = |usage: &Value, name: &str| usage[name].as_u64().unwrap_or(0);
    if let Some(usage) = line.pointer("/message/usage") {
        let tokens = [
            "input_tokens",
            "cache_creation_input_tokens",
            "output_tokens",
        ]
        .iter()
        .fold(0, |sum, it| count(usage, it).saturating_add(sum));
        return Some(Reply {
            id: line["message"]["id"].as_str()?.to_owned(),
            tokens,
            family: "anthropic/claude",
        });
    }
    let (usage, total) = (
        line.pointer("/payload/info/last_token_usage")?,
        line.pointer("/payload/info/total_token_usage")?,
    );
    let tokens = count(usage, "input_tokens")
        .saturating_sub(count(usage, "cached_input_tokens"))
        .saturating_add(count(usage, "output_tokens"));
    Some(Reply {
        id: total.to_string(),
        tokens,
        family: "openai/gpt",
    })
}

impl Cursor {
    /// What the whole lines past the cursor have spent since `since`.
    fn read_on(
        &mut self,
        file: &Path,
        since: DateTime<Utc>,
    ) -> std::io::Result<(Spent, Option<Family>)> {
        let (mut reader, mut line) = (BufReader::new(std::fs::File::open(file)?), Vec::new());
        let (mut spent, mut family) = (Spent::default(), None);
        reader.seek(SeekFrom::Start(self.offset))?;
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.offset += line.len() as u64;
            let event: Value =
                serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default();
            let is_earlier =
                DateTime::<Utc>::deserialize(&event["timestamp"]).is_ok_and(|it| it < since);
            let Some(reply) = reply_in(&event).filter(|it| it.tokens > 0 && !is_earlier) else {
                continue;
            };
            let counted = Some(self.last_reply.1).filter(|_| self.last_reply.0 == reply.id);
            spent = spent
                + Spent {
                    tokens: Some(reply.tokens.saturating_sub(counted.unwrap_or(0))),
                    requests: Some(counted.is_none().into()),
                };
            family = reply.family.parse().ok();
            self.last_reply = (reply.id, reply.tokens.max(counted.unwrap_or(0)));
        }
        Ok((spent, family))
    }
}

impl Project {
    /// Charges what is new in a session's transcripts to the change that it last named to Foundation.
    pub fn meter(&self, event: &HookEvent) -> anyhow::Result<()> {
        let Some(transcript) = &event.transcript_path else {
            return Ok(());
        };
        let call = format!("{} {}", event.tool_name, event.tool_input).replace("\\n", " ");
        let words =
            Vec::from_iter(call.split(|it: char| !it.is_alphanumeric() && !"-_.".contains(it)));
        let is_ours = words.contains(&"foundation") || event.tool_name.ends_with("__change");
        let named = self
            .known_changes()?
            .into_iter()
            .find(|id| is_ours && words.contains(&id.as_str()));
        let helpers = walkdir::WalkDir::new(transcript.with_extension(""))
            .into_iter()
            .flatten()
            .map(|it| it.into_path());
        let files = Vec::from_iter(
            helpers
                .filter(|it| it.extension().is_some_and(|it| it == "jsonl"))
                .chain([transcript.clone()]),
        );
        self.in_books(|books| {
            books.transcripts.retain(|file, _| Path::new(file).exists());
            let bound = books
                .transcripts
                .get(&transcript.display().to_string())
                .and_then(|it| it.change.clone());
            let Some(change) = named.or(bound) else {
                return Ok(());
            };
            let state = self.state_of(&change)?;
            if state.status >= Status::Archived || self.check_known(&change).is_err() {
                return Ok(());
            }
            for file in files.iter().filter(|it| it.is_file()) {
                let cursor = books
                    .transcripts
                    .entry(file.display().to_string())
                    .or_default();
                cursor.change = Some(change.clone());
                let (spent, Some(family)) = cursor.read_on(file, state.opened_at)? else {
                    continue;
                };
                let account = books.changes.entry(change.clone()).or_default();
                account.charge("host", spent);
                let host = Implementer {
                    identity: "host".to_owned(),
                    session: Some(event.session_id.clone()),
                    family: Some(family),
                };
                account
                    .hosts
                    .extend((!account.hosts.contains(&host)).then_some(host));
            }
            Ok(())
        })?
    }
}
