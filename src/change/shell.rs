//! Runs a project's own commands, without Foundation's secrets and with their output in a log.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::providers::process::Running;
use crate::{config, files};

/// How much of a log's end is read back.
const READ_BYTES: u64 = 8 << 20;
const SHOWN_CHARACTERS: usize = 2500;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    TimedOut(Duration),
    NotStarted(String),
}

impl std::fmt::Display for End {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(code) => write!(formatter, "it exited with {code}"),
            Self::TimedOut(limit) => write!(formatter, "it did not end within {limit:?}"),
            Self::NotStarted(error) => write!(formatter, "it could not start: {error}"),
        }
    }
}

pub struct Ran {
    pub end: End,
    pub output: String,
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.end == End::Exited(0)
    }

    pub fn last_lines(&self) -> String {
        let start = self
            .output
            .char_indices()
            .rev()
            .nth(SHOWN_CHARACTERS)
            .map_or(0, |it| it.0);
        self.output[start..]
            .trim()
            .replace(|it: char| it.is_control() && it != '\n' && it != '\t', "")
    }
}

pub fn words(line: &str) -> Vec<String> {
    ["sh", "-c", line].map(str::to_owned).into()
}

pub fn command(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    // Inside a Git hook, these would point every git command at the user's own index.
    let git = [
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_COMMON_DIR",
    ];
    for name in config::secret_variables().chain(git) {
        command.env_remove(name);
    }
    command
        .current_dir(folder)
        .env("PWD", folder)
        .env("NO_COLOR", "1");
    command
}

pub fn command_of(words: &[String], folder: &Path) -> Command {
    let mut command = command(words.first().map_or("", String::as_str), folder);
    command.args(words.iter().skip(1));
    command
}

/// The outer error is about the log, and the inner about the program.
pub fn start(mut command: Command, log: &Path) -> anyhow::Result<std::io::Result<Running>> {
    files::create_parent(log)?;
    files::remove(log)?;
    let file = files::open_private(log)?;
    command
        .stdin(Stdio::null())
        .stdout(file.try_clone()?)
        .stderr(file);
    Ok(Running::start(command))
}

pub async fn run(command: Command, log: &Path, limit: Duration) -> anyhow::Result<Ran> {
    let end = match start(command, log)? {
        Err(error) => End::NotStarted(error.to_string()),
        Ok(running) => match tokio::time::timeout(limit, running.wait()).await {
            Ok(status) => End::Exited(status?.code().unwrap_or(-1)),
            Err(_) => End::TimedOut(limit),
        },
    };
    let (mut file, mut bytes) = (File::open(log)?, Vec::new());
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(READ_BYTES),
    ))?;
    file.read_to_end(&mut bytes)?;
    Ok(Ran {
        end,
        output: String::from_utf8_lossy(&bytes).into_owned(),
    })
}
