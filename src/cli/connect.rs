//! `connect`: the exact set-up for each MCP client.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::print;
use crate::auth;
use crate::config::{Config, Loaded};
use crate::text::quoted;

const KEY_VARIABLE: &str = "FOUNDATION_ADMIN_KEY";

#[derive(Clone, Copy, ValueEnum)]
enum Client {
    #[value(alias = "claude")]
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    #[value(alias = "gemini")]
    GeminiCli,
}

#[derive(Args)]
pub struct Connect {
    #[arg(ignore_case = true)]
    client: Client,
    /// Connect to a running `foundation serve`, instead of letting the client start its own process
    #[arg(long)]
    http: bool,
}

impl Connect {
    /// Instructions go to standard error, so that standard output is only what to run or paste.
    pub fn run(self, loaded: &Loaded) -> anyhow::Result<()> {
        let setup = if self.http {
            self.over_http(&loaded.config)?
        } else {
            self.over_stdio(loaded)?
        };
        eprintln!(
            "{}\n",
            match self.client {
                Client::ClaudeCode => "Run this:",
                Client::ClaudeDesktop =>
                    "Merge this into claude_desktop_config.json (Settings > Developer > Edit Config), and restart Claude:",
                Client::Codex => "Add this to ~/.codex/config.toml:",
                Client::Cursor => "Merge this into ~/.cursor/mcp.json:",
                Client::GeminiCli => "Merge this into ~/.gemini/settings.json:",
            }
        );
        print(setup)
    }

    fn over_stdio(&self, loaded: &Loaded) -> anyhow::Result<String> {
        let program = std::env::current_exe()
            .context("cannot find this program's path")?
            .display()
            .to_string();
        // Clients start servers with little of the shell's environment, so settings made there go along.
        let mut environment = BTreeMap::new();
        for setting in loaded
            .effective
            .iter()
            .filter(|it| it.origin.starts_with('$'))
        {
            let is_for_http = match setting.key.split_once('.') {
                Some(("auth", key)) => key != "gate_secret" && !loaded.config.auth.require_auth,
                Some(("server", key)) => !key.contains("tool") && key != "max_request_bytes",
                other => other.is_some_and(|(section, _)| section == "oauth"),
            };
            if setting.hidden && !is_for_http {
                eprintln!(
                    "{} is secret and is left out: set {} in ~/.foundry-mcp.toml so that the client's process has it.",
                    setting.variable, setting.key
                );
            } else if !is_for_http {
                environment.insert(setting.variable, setting.value.as_str());
            }
        }
        Ok(match self.client {
            Client::ClaudeCode => {
                let variables = environment
                    .iter()
                    .map(|(name, value)| format!(" --env {}", quoted(&format!("{name}={value}"))));
                format!(
                    "claude mcp add foundation --scope user{} -- {} stdio",
                    variables.collect::<String>(),
                    quoted(&program)
                )
            }
            Client::Codex => {
                // A JSON string is also a TOML string.
                let variables: Vec<String> = environment
                    .iter()
                    .map(|(name, value)| format!("{name} = {}", json!(value)))
                    .collect();
                let table = if variables.is_empty() {
                    String::new()
                } else {
                    format!("\nenv = {{ {} }}", variables.join(", "))
                };
                format!(
                    "[mcp_servers.foundation]\ncommand = {}\nargs = [\"stdio\"]{table}",
                    json!(program)
                )
            }
            Client::ClaudeDesktop | Client::Cursor | Client::GeminiCli => {
                servers_json(json!({"command": program, "args": ["stdio"], "env": environment}))
            }
        })
    }

    fn over_http(&self, config: &Config) -> anyhow::Result<String> {
        let url = format!("{}{}", config.server.origin(), config.server.path);
        // Each client reads the key from its environment, so that it stays out of files and history.
        let bearer = |reference: String| json!({"Authorization": format!("Bearer {reference}")});
        let setup = match self.client {
            Client::ClaudeDesktop => {
                bail!("Claude Desktop starts local servers itself: leave out --http")
            }
            Client::ClaudeCode => {
                let header = quoted(&format!("Authorization: Bearer ${{{KEY_VARIABLE}}}"));
                format!(
                    "claude mcp add foundation {} --transport http --scope user --header {header}",
                    quoted(&url)
                )
            }
            Client::Codex => format!(
                "[mcp_servers.foundation]\nurl = {}\nbearer_token_env_var = \"{KEY_VARIABLE}\"",
                json!(url)
            ),
            Client::Cursor => servers_json(
                json!({"url": url, "headers": bearer(format!("${{env:{KEY_VARIABLE}}}"))}),
            ),
            Client::GeminiCli => servers_json(
                json!({"httpUrl": url, "headers": bearer(format!("${{{KEY_VARIABLE}}}"))}),
            ),
        };
        match config.auth.has_admin_key() {
            true => eprintln!("Start the client with your admin key in {KEY_VARIABLE}.\n"),
            false => {
                let file = quoted(&auth::key_file(config)?.display().to_string());
                eprintln!(
                    "Add this to your shell's profile:\n\nexport {KEY_VARIABLE}=\"$(cat {file})\"\n"
                );
            }
        }
        Ok(setup)
    }
}

fn servers_json(server: Value) -> String {
    format!("{:#}", json!({"mcpServers": {"foundation": server}}))
}
