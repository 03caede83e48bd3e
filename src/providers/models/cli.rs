//! The five agent command lines, with the prompt on standard input and no way to write.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tokio::process::Command;

use super::Miss;
use crate::config::{self, AgentCli, Setting};
use crate::providers::generation::{Prompt, Usage};
use crate::providers::process::{self, Finished};
use crate::telemetry::traces;
use crate::text::size::prefix;
use tracing::Instrument;

/// Codex reads files through these, inside its read-only sandbox.
const CODEX_SHELLS: [&str; 2] = ["shell_tool", "unified_exec"];
const CODEX_TOOLS: [&str; 8] = [
    "apps",
    "plugins",
    "hooks",
    "browser_use",
    "computer_use",
    "image_generation",
    "multi_agent",
    "view_image",
];

/// What lets `claude` or `codex` read a project. Without it, an agent gets no tools and an empty folder.
pub struct Reading<'a> {
    pub executable: &'a Path,
    pub effort: &'a str,
    /// It starts in the first.
    pub folders: &'a [PathBuf],
}

pub struct Reply {
    pub answer: Result<Value, Miss>,
    pub usage: Usage,
    pub requests: u32,
    pub session: Option<String>,
}

fn command(
    program: AgentCli,
    model: Option<&str>,
    reading: Option<&Reading>,
    schema: &Value,
    folder: &Path,
) -> std::io::Result<Command> {
    let mut command = reading.map_or_else(
        || Command::new(program.show()),
        |it| Command::new(it.executable),
    );
    match program {
        AgentCli::Claude => {
            command.args([
                "-p",
                "--output-format",
                "json",
                "--tools",
                reading.map_or("", |_| "Read,Grep,Glob"),
                "--strict-mcp-config",
                "--no-session-persistence",
                "--safe-mode",
            ]);
            if let Some(Reading {
                effort, folders, ..
            }) = reading
            {
                command.arg("--add-dir").args(*folders);
                command.args([
                    "--permission-mode",
                    "dontAsk",
                    "--effort",
                    effort,
                    "--json-schema",
                    &schema.to_string(),
                ]);
            }
        }
        AgentCli::Codex => {
            command.args([
                "exec",
                "--json",
                "--sandbox",
                "read-only",
                "--ephemeral",
                "--skip-git-repo-check",
                "--ignore-user-config",
            ]);
            let unwanted = CODEX_SHELLS
                .iter()
                .filter(|_| reading.is_none())
                .chain(&CODEX_TOOLS);
            command.args(
                unwanted.flat_map(|tool| ["-c".to_owned(), format!("features.{tool}=false")]),
            );
            command.args(["-c", r#"web_search="disabled""#]);
            if let Some(Reading { effort, .. }) = reading {
                let file = folder.join("schema.json");
                std::fs::write(&file, schema.to_string())?;
                command
                    .args([
                        "-c",
                        &format!("model_reasoning_effort={effort:?}"),
                        "--output-schema",
                    ])
                    .arg(file);
            }
        }
        AgentCli::Gemini => {
            // Its plan mode is not read-only when nobody is there to ask.
            let policy = folder.join("no-tools.toml");
            std::fs::write(
                &policy,
                "[[rule]]\ntoolName = \"*\"\ndecision = \"deny\"\npriority = 999\n",
            )?;
            command
                .args(["-o", "json", "--skip-trust", "-e", "none", "--policy"])
                .arg(policy);
        }
        AgentCli::CursorAgent => {
            let denied = r#"{"permissions": {"allow": [], "deny": ["Shell(*)", "Read(**)", "Write(**)", "WebFetch(*)", "Mcp(*:*)"]}}"#;
            std::fs::create_dir(folder.join(".cursor"))?;
            std::fs::write(folder.join(".cursor/cli.json"), denied)?;
            command.args(["-p", "--output-format", "json", "--mode", "ask", "--trust"]);
        }
        AgentCli::OpenCode => {
            command
                .args(["run", "--format", "json", "--pure"])
                .env("OPENCODE_PERMISSION", r#"{"*":"deny"}"#);
        }
    }
    command
        .args(model.into_iter().flat_map(|model| ["--model", model]))
        .args((program == AgentCli::Codex).then_some("-"));
    // An agent may log in with its maker's key, but has no use for Foundation's other secrets.
    let is_makers = |name: &&str| {
        ["OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "OPENROUTER_"]
            .iter()
            .any(|it| name.starts_with(it))
    };
    for name in config::secret_variables().filter(|name| !is_makers(name)) {
        command.env_remove(name);
    }
    let folder = reading
        .and_then(|it| it.folders.first())
        .map_or(folder, PathBuf::as_path);
    command.current_dir(folder).env("PWD", folder);
    Ok(command)
}

pub async fn ask(
    program: AgentCli,
    model: Option<&str>,
    reading: Option<&Reading<'_>>,
    prompt: &Prompt<'_>,
) -> Reply {
    let text = format!(
        "{}\n\nAnswer with only a JSON object that fits this schema:\n{}\n\nInput:\n{}\n",
        prompt.instructions, prompt.schema, prompt.input
    );
    // Gemini reads "@path" in a prompt as a file to include. In JSON the escape means the same to a model.
    let text = if program == AgentCli::Gemini {
        text.replace('@', "\\u0040")
    } else {
        text
    };
    let run = async {
        let folder = tempfile::tempdir()?;
        process::run(
            command(program, model, reading, prompt.schema, folder.path())?,
            text.as_bytes(),
        )
        .await
    };
    let span = traces::model_call("chat", &program.show(), model.unwrap_or("default"));
    let reply = match run.instrument(span.clone()).await {
        Ok(finished) => read(program, &finished),
        Err(error) => Reply {
            answer: Err(Miss::lasting(format!(
                "cannot run {}: {error}",
                program.show()
            ))),
            usage: Usage::default(),
            requests: 0,
            session: None,
        },
    };
    reply.usage.record(&span, reply.answer.is_ok());
    reply
}

/// The first JSON object in an answer, which often comes in a code fence or after a greeting.
fn json_in(said: &str) -> Option<Value> {
    said.match_indices('{').take(20).find_map(|(at, _)| {
        serde_json::Deserializer::from_str(&said[at..])
            .into_iter()
            .next()?
            .ok()
    })
}

fn read(program: AgentCli, finished: &Finished) -> Reply {
    let events: Vec<Value> = match program {
        AgentCli::Codex | AgentCli::OpenCode => finished
            .output
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect(),
        _ => json_in(&finished.output).into_iter().collect(),
    };
    let texts = |wanted: &dyn Fn(&Value) -> bool, pointer: &str| -> Vec<&str> {
        events
            .iter()
            .filter(|it| wanted(it))
            .filter_map(|it| it.pointer(pointer)?.as_str())
            .collect()
    };
    let counters: Vec<&Value> = match program {
        AgentCli::Gemini => events
            .iter()
            .filter_map(|it| it["stats"]["models"].as_object())
            .flat_map(|it| it.values())
            .collect(),
        _ => events.iter().collect(),
    };
    let sum = |pointers: &[&str]| {
        let counts = counters.iter().flat_map(|it| {
            pointers
                .iter()
                .filter_map(|pointer| it.pointer(pointer)?.as_u64())
        });
        u32::try_from(counts.fold(0, u64::saturating_add)).unwrap_or(u32::MAX)
    };
    let usage = Usage {
        cached_tokens: sum(&[
            "/usage/cache_read_input_tokens",
            "/usage/cached_input_tokens",
        ]),
        input_tokens: sum(&[
            "/usage/input_tokens",
            "/usage/cache_creation_input_tokens",
            "/usage/cache_read_input_tokens",
            "/usage/inputTokens",
            "/tokens/prompt",
            "/part/tokens/input",
            "/part/tokens/cache/read",
            "/part/tokens/cache/write",
        ]),
        output_tokens: sum(&[
            "/usage/output_tokens",
            "/usage/outputTokens",
            "/tokens/candidates",
            "/tokens/thoughts",
            "/part/tokens/output",
            "/part/tokens/reasoning",
        ]),
    };
    let said = match program {
        AgentCli::Claude | AgentCli::CursorAgent => {
            texts(&|it| it["is_error"] != true, "/result").concat()
        }
        AgentCli::Gemini => texts(&|it| it["error"].is_null(), "/response").concat(),
        AgentCli::Codex => texts(&|it| it["item"]["type"] == "agent_message", "/item/text")
            .pop()
            .unwrap_or_default()
            .to_owned(),
        AgentCli::OpenCode => texts(&|it| it["type"] == "text", "/part/text").concat(),
    };
    // Codex can report errors that it then gets over. OpenCode can fail and still exit 0.
    let has_failed = events.iter().any(|it| {
        it["type"] == "turn.failed" || (program == AgentCli::OpenCode && it["type"] == "error")
    });
    let reply = |answer| Reply {
        answer,
        usage,
        requests: sum(&["/num_turns"]).max(1),
        session: ["/session_id", "/thread_id"]
            .into_iter()
            .find_map(|pointer| texts(&|_| true, pointer).pop())
            .map(str::to_owned),
    };
    let structured = events
        .iter()
        .find_map(|it| it.get("structured_output").filter(|it| it.is_object()))
        .cloned();
    if finished.succeeded && !has_failed && (structured.is_some() || !said.is_empty()) {
        return reply(
            structured
                .or_else(|| json_in(&said))
                .ok_or_else(|| Miss::passing("its answer holds no JSON object")),
        );
    }
    let complaints = [
        "/error/data/message",
        "/error/message",
        "/errors/0",
        "/result",
        "/message",
    ]
    .map(|pointer| texts(&|_| true, pointer).pop());
    let complaint = complaints
        .into_iter()
        .flatten()
        .chain(finished.errors.lines().rfind(|line| line.len() > 8))
        .next();
    reply(Err(Miss::passing(format!(
        "{} failed: {}",
        program.show(),
        prefix(complaint.unwrap_or("it gave no answer").trim(), 200)
    ))))
}
