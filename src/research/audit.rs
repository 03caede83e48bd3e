//! What a job leaves on disk: its JSONL audit trail, and archived source texts.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::sources::Source;
use super::views::Phase;
use crate::config::{Config, Verbosity};
use crate::files;
use crate::time::Time;

const TEXT_FIELDS: [&str; 12] = [
    "suggestions",
    "quality_assessment",
    "rationale",
    "system_prompt",
    "user_prompt",
    "raw_response",
    "report",
    "error",
    "traceback",
    "content",
    "quote",
    "description",
];

pub struct Audit {
    id: String,
    file: Option<File>,
    is_minimal: AtomicBool,
}

fn create_folder(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl Audit {
    pub fn open(config: &Config, id: &str) -> Self {
        let open = || {
            let home = config.workspace.research_dir.clone().map_or_else(
                || anyhow::Ok(config.storage.data_dir()?.join("research")),
                Ok,
            )?;
            create_folder(&home.join("deep_research"))?;
            files::open_private(&home.join(format!("deep_research/{id}.audit.jsonl")))
        };
        let file = config.research.deep_research_audit_artifacts.then(open);
        let file = file.and_then(|opened| {
            opened
                .inspect_err(|error| tracing::warn!("a research job has no audit file: {error:#}"))
                .ok()
        });
        Self {
            id: id.to_owned(),
            file,
            is_minimal: (config.research.audit_verbosity == Verbosity::Minimal).into(),
        }
    }

    /// From now on no text is written, since it may quote memories.
    pub fn withhold_text(&self) {
        self.is_minimal.store(true, Ordering::Relaxed);
    }

    pub fn write(&self, event: &str, phase: Phase, iteration: usize, mut data: Value) {
        let Some(mut file) = self.file.as_ref() else {
            return;
        };
        let level = match event {
            _ if event.ends_with("error") => "error",
            "workflow_timeout" | "workflow_cancelled" => "warning",
            _ => "info",
        };
        if self.is_minimal.load(Ordering::Relaxed) {
            blank_text(&mut data);
        }
        let line = json!({
            "timestamp": Time::now(), "event_id": uuid::Uuid::new_v4().simple().to_string(), "event_type": event, "level": level,
            "research_id": self.id, "phase": phase, "iteration": iteration, "data": data,
        });
        if let Err(error) = file.write_all(format!("{line}\n").as_bytes()) {
            tracing::warn!(%error, "a research audit line was not written");
        }
    }
}

fn blank_text(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blank_text),
        Value::Object(fields) => {
            fields
                .iter_mut()
                .for_each(|(name, field)| match TEXT_FIELDS.contains(&name.as_str()) {
                    true => *field = Value::Null,
                    false => blank_text(field),
                })
        }
        _ => {}
    }
}

pub fn archive_dir(config: &Config) -> anyhow::Result<PathBuf> {
    Ok(config.storage.data_dir()?.join("research_archives"))
}

pub fn archive(config: &Config, source: &Source) -> anyhow::Result<()> {
    let folder = archive_dir(config)?.join(&source.details.id);
    create_folder(&folder)?;
    let draft = files::Draft::beside(&folder.join(format!(
        "{}.txt",
        source.details.text_hash.trim_start_matches("sha256:")
    )))?;
    draft.file().write_all(source.text.as_bytes())?;
    draft.finish()
}
