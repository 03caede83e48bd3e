//! The command line: parses a command, runs it, and prints its result.

mod connect;
mod doctor;
mod memory;
mod serve;
mod settings;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde::Serialize;

use crate::app::App;
use crate::config::{self, Config, Sources, Transport};
use crate::telemetry;

/// Long-term memory for AI agents, over MCP.
#[derive(Parser)]
#[command(name = "foundation", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve MCP over HTTP
    Serve {
        /// Ask for no key. Accepted on loopback only
        #[arg(long)]
        no_auth: bool,
    },
    /// Serve MCP over standard input and output
    Stdio,
    /// Store a memory
    Remember(memory::Remember),
    /// Find memories
    Recall(memory::Recall),
    /// Stop recalling a memory
    Forget(memory::Forget),
    /// Switch the database to the configured embedding model
    Reembed,
    /// Print the set-up for an MCP client
    Connect(connect::Connect),
    /// Say what is wrong and how to mend it
    Doctor,
    /// Show each setting and where its value came from
    Config {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn run() -> ExitCode {
    let is_closed_pipe = |error: &anyhow::Error| {
        error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe)
    };
    match dispatch(Cli::parse().command).await {
        Err(error) if !is_closed_pipe(&error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

async fn dispatch(command: Command) -> anyhow::Result<()> {
    let loaded = config::load(&Sources::of_process());
    if matches!(command, Command::Doctor) {
        return doctor::run(loaded).await;
    }
    let loaded = loaded?;
    let config = &loaded.config;
    telemetry::start(&config.logging);
    loaded
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    match command {
        Command::Serve { no_auth } if config.server.transport == Transport::Http => {
            serve::http(config, no_auth).await
        }
        Command::Serve { .. } | Command::Stdio => serve::stdio(config).await,
        Command::Remember(command) => command.run(config).await,
        Command::Recall(command) => command.run(config).await,
        Command::Forget(command) => command.run(config).await,
        Command::Reembed => memory::reembed(config).await,
        Command::Connect(command) => command.run(&loaded),
        Command::Config { json } => settings::show(&loaded.effective, json),
        Command::Doctor => unreachable!("handled before the configuration is required"),
    }
}

/// Opens the app for one command, and closes it however that ends.
async fn with_app<T>(
    config: &Config,
    work: impl AsyncFnOnce(&App) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let interrupted = serve::stop_signal()?;
    tokio::pin!(interrupted);
    let app = tokio::select! {
        app = App::open(config) => app?,
        () = &mut interrupted => anyhow::bail!("interrupted"),
    };
    let result = tokio::select! {
        result = work(&app) => result,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    app.close().await;
    result
}

/// Unlike `println!`, this does not panic when the reader has gone.
fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string(value)?)
}
