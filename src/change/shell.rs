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
        crate::text::printable(self.output[start..].trim())
    }
}

/// Where a command is to write its report. One from an earlier run is deleted, so that it cannot be believed.
pub fn fresh_report(
    folder: &Path,
    name: Option<&Path>,
) -> anyhow::Result<Option<std::path::PathBuf>> {
    let report = name
        .map(|it| crate::files::confined(folder, &folder.join(it)))
        .transpose()?;
    report
        .iter()
        .filter(|it| it.is_file())
        .try_for_each(|it| crate::files::remove(it))?;
    Ok(report)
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

/// Whether a shell command succeeds whatever the code does.
pub fn cannot_fail(command: &str) -> bool {
    let words = shlex::split(&command.replace(';', " ; ")).unwrap_or_default();
    let is_idle = |pipeline: &[String]| {
        let last = pipeline.rsplit(|it| it == "|").next().unwrap_or_default();
        let is_piped = last.len() < pipeline.len();
        match Vec::from_iter(last.iter().map(|it| it.rsplit('/').next().unwrap_or(it)))[..] {
            _ if is_piped && command.contains("pipefail") => false,
            [] | ["exit"] | ["exit", "0"] | ["ls"] | [.., "&"] => true,
            ["sh" | "bash", "-c", _] => cannot_fail(&last[2]),
            ["tail" | "head" | "tee" | "cat" | "sort" | "wc", ..] => is_piped,
            [program, ..] => {
                ["true", ":", "echo", "printf", "sleep", "pwd", "cd"].contains(&program)
            }
        }
    };
    let last = words
        .rsplit(|it| it == ";" || it == "||")
        .find(|it| !it.is_empty())
        .unwrap_or_default();
    let can_leave_early = words.iter().any(|it| it == "exit" || it == "set")
        && last.len() < words.len()
        && !words.ends_with(&["exit".into(), "0".into()]);
    let is_understood = !words.is_empty() || command.trim().is_empty();
    is_understood && !can_leave_early && last.split(|it| it == "&&").all(is_idle)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_that_cannot_fail_are_known() {
        for idle in [
            "true",
            "/bin/true",
            ":",
            "echo ok",
            "exit 0",
            "cargo test || true",
            "make; echo done",
            "echo a && true",
            "sh -c 'true'",
            "cd a && pytest 2>&1 | tail -5",
            "pytest &",
        ] {
            assert!(cannot_fail(idle), "{idle}");
        }
        for real in [
            "cargo test",
            "echo a | grep b",
            "make && echo ok",
            "make || exit 1",
            "set -e; make; echo ok",
            "python -c 'a(); print(1)'",
        ] {
            assert!(!cannot_fail(real), "{real}");
        }
    }
}
