//! Conversations from ChatGPT, Claude and Claude Code: what the user and the assistant said to each
//! other, without tool calls, thinking, or what the client put in between.

use std::sync::LazyLock;

use foldhash::HashMap;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Source, parse};
use crate::memory::atom::Kind;
use crate::memory::fields::Object;
use crate::memory::transfer::{Incoming, Item};
use crate::text::normalize::tidy_lines;
use crate::text::passages::passages;
use crate::text::size::prefix;
use crate::time::Time;

struct Turn {
    speaker: &'static str,
    text: String,
    at: Option<Time>,
}

fn speaker(role: &str) -> Option<&'static str> {
    match role {
        "user" | "human" => Some("User"),
        "assistant" => Some("Assistant"),
        _ => None,
    }
}

/// A long turn becomes several atoms. Each names its speaker, and all share the conversation's source.
fn atoms(source: &Source, origin: Value, turns: Vec<Turn>) -> Result<Vec<Item>, String> {
    let (origin, mut items, mut latest) = (Object::from_json(origin)?, Vec::new(), None);
    for turn in turns {
        // Order follows time, so a turn with no time, or an earlier one, takes that of the one before.
        latest = latest.max(turn.at);
        for passage in passages(&tidy_lines(&turn.text.replace('\0', "")), true) {
            let headings: String = passage
                .headings
                .iter()
                .map(|heading| format!("{heading}\n"))
                .collect();
            let text = format!("{}: {headings}{}", turn.speaker, passage.text);
            let mut incoming =
                Incoming::new(&text, &source.namespace(), latest.or(source.modified))?;
            (incoming.draft.new.kind, incoming.draft.new.source) = (Kind::Note, origin.clone());
            items.push(incoming.into());
        }
    }
    Ok(items)
}

/// The text of a string, or of a list of strings and typed blocks.
fn spoken(content: &Value) -> String {
    let blocks = content
        .as_array()
        .map_or(std::slice::from_ref(content), Vec::as_slice);
    let is_speech =
        |block: &Value| block["type"] == "text" || block["content_type"] == "audio_transcription";
    let texts = blocks.iter().filter_map(|block| {
        block
            .as_str()
            .or(block["text"].as_str().filter(|_| is_speech(block)))
    });
    texts.collect::<Vec<_>>().join("\n\n")
}

pub fn is_conversation(value: &Value) -> bool {
    value.get("mapping").is_some() || value.get("chat_messages").is_some()
}

pub fn conversation(source: &Source, value: Value) -> Result<Vec<Item>, String> {
    let (product, id, title, turns) = if value.get("chat_messages").is_some() {
        let chat: ClaudeChat = parse(value)?;
        ("claude", chat.uuid.clone(), chat.name.clone(), chat.turns())
    } else {
        let chat: GptChat = parse(value)?;
        (
            "chatgpt",
            chat.conversation_id.clone().or(chat.id.clone()),
            chat.title.clone(),
            chat.turns(),
        )
    };
    let title = title.unwrap_or_default().replace('\0', "");
    atoms(
        source,
        json!({"type": product, "conversation": id, "title": prefix(&title, 300)}),
        turns,
    )
}

#[derive(Deserialize)]
struct GptChat {
    id: Option<String>,
    conversation_id: Option<String>,
    title: Option<String>,
    create_time: Option<f64>,
    current_node: Option<String>,
    mapping: HashMap<String, GptNode>,
}

#[derive(Deserialize)]
struct GptNode {
    parent: Option<String>,
    message: Option<GptMessage>,
}

#[derive(Deserialize)]
struct GptMessage {
    author: GptAuthor,
    create_time: Option<f64>,
    recipient: Option<String>,
    #[serde(default)]
    content: Value,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
struct GptAuthor {
    role: String,
}

/// Private-use characters wrap the references that the app shows as chips.
fn gpt_markers_pattern() -> &'static Regex {
    regex::regex!(
        "\u{E200}entity\u{E202}\\[\"[^\"]*\", ?\"([^\"]*)\"[^\u{E201}]*\u{E201}|\u{E200}[^\u{E201}]*\u{E201}"
    )
}

impl GptChat {
    fn path_from<'a>(&'a self, end: &'a GptNode) -> impl Iterator<Item = &'a GptNode> {
        std::iter::successors(Some(end), |node| self.mapping.get(node.parent.as_ref()?))
            .take(self.mapping.len())
    }

    /// Messages form a tree, since edits and retries branch. The conversation is the path to the current one.
    fn turns(&self) -> Vec<Turn> {
        let time = |seconds: Option<f64>| {
            // Some exports count in milliseconds.
            let plausible = seconds
                .map(|it| if it >= 1e11 { it / 1e3 } else { it })
                .filter(|it| (1e6..1e11).contains(it))?;
            chrono::DateTime::from_timestamp_millis((plausible * 1000.0) as i64).map(Time)
        };
        let sent = |node: &&GptNode| {
            (
                time(node.message.as_ref().and_then(|it| it.create_time)),
                self.path_from(node).count(),
            )
        };
        let current = self
            .current_node
            .as_ref()
            .and_then(|id| self.mapping.get(id));
        let path = current
            .or_else(|| self.mapping.values().max_by_key(sent))
            .into_iter()
            .flat_map(|end| self.path_from(end));
        let shown = path
            .filter_map(|node| node.message.as_ref())
            .filter(|message| {
                message.metadata["is_visually_hidden_from_conversation"] != true
                    && message.recipient.as_deref().is_none_or(|it| it == "all")
            });
        let turns = shown.filter_map(|message| {
            let text = gpt_markers_pattern()
                .replace_all(&spoken(&message.content["parts"]), "$1")
                .into_owned();
            Some(Turn {
                speaker: speaker(&message.author.role)?,
                text,
                at: time(message.create_time).or(time(self.create_time)),
            })
        });
        turns.collect::<Vec<_>>().into_iter().rev().collect()
    }
}

#[derive(Deserialize)]
struct ClaudeChat {
    uuid: Option<String>,
    name: Option<String>,
    created_at: Option<Time>,
    chat_messages: Vec<ClaudeMessage>,
}

#[derive(Deserialize)]
struct ClaudeMessage {
    sender: String,
    created_at: Option<Time>,
    text: Option<String>,
    content: Option<Vec<Value>>,
    attachments: Option<Vec<Attachment>>,
}

#[derive(Deserialize)]
struct Attachment {
    extracted_content: Option<String>,
}

impl ClaudeChat {
    fn turns(self) -> Vec<Turn> {
        let turns = self.chat_messages.into_iter().filter_map(|message| {
            // Where there are blocks, `text` repeats them with placeholders for tool calls.
            let blocks = message
                .content
                .filter(|blocks| !blocks.is_empty())
                .map(|blocks| spoken(&blocks.into()));
            let pasted = message
                .attachments
                .into_iter()
                .flatten()
                .filter_map(|it| it.extracted_content);
            let text = blocks
                .or(message.text)
                .into_iter()
                .chain(pasted)
                .collect::<Vec<_>>()
                .join("\n\n");
            Some(Turn {
                speaker: speaker(&message.sender)?,
                text,
                at: message.created_at.or(self.created_at),
            })
        });
        turns.collect()
    }
}

/// A Claude Code session. It has many kinds of record, and gains more with each release.
#[derive(Default)]
pub struct Transcript {
    is_one: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Said {
    session_id: Option<String>,
    timestamp: Option<Time>,
    message: SaidMessage,
}

#[derive(Deserialize)]
struct SaidMessage {
    content: Value,
    model: Option<String>,
}

static INSERTED: LazyLock<Regex> = LazyLock::new(|| {
    let tag = "system-reminder|command-[a-z]+|local-command-[a-z]+|ide_[a-z_]+|bash-[a-z]+|task-notification|user-prompt-submit-hook";
    Regex::new(&format!(
        r"(?s)<(?:{tag})>.*?</(?:{tag})>|\[Request interrupted by user[^\]]*\]"
    ))
    .expect("the pattern is valid")
});

impl Transcript {
    pub fn claims(&mut self, kind: &str, line: &Value) -> bool {
        let opens_one = line.get("sessionId").is_some()
            || line.get("leafUuid").is_some()
            || kind == "file-history-snapshot";
        self.is_one |= opens_one && !kind.is_empty();
        self.is_one
    }

    pub fn line(&self, source: &Source, line: Value) -> Result<Vec<Item>, String> {
        let is_aside = [
            "isMeta",
            "isSidechain",
            "isCompactSummary",
            "isApiErrorMessage",
        ]
        .iter()
        .any(|flag| line[flag] == true);
        let Some(speaker) = line["type"]
            .as_str()
            .and_then(speaker)
            .filter(|_| !is_aside)
        else {
            return Ok(Vec::new());
        };
        let said: Said = parse(line)?;
        let text = INSERTED
            .replace_all(&spoken(&said.message.content), "")
            .into_owned();
        let turn = Some(Turn {
            speaker,
            text,
            at: said.timestamp,
        })
        .filter(|_| said.message.model.as_deref() != Some("<synthetic>"));
        atoms(
            source,
            json!({"type": "claude_code", "session": said.session_id}),
            turn.into_iter().collect(),
        )
    }
}
