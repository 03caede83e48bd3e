//! The command line: parses a command, runs it, and prints its result.

mod change;
mod connect;
mod doctor;
mod memory;
mod open;
mod operator;
mod research;
mod serve;
mod settings;
mod transfer;

use std::io::Write;
use std::process::ExitCode;

use self::change::Shared;
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use serde::Serialize;

use crate::app::App;
use crate::change::doctor::Stage;
use crate::change::faults::choice;
use crate::change::request::Request;
use crate::config::{self, Config, Sources, Transport};
use crate::db::Database;
use crate::telemetry;

/// Long-term memory, deep research and proven changes for AI agents, over MCP.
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
    /// Open the console of a running `foundation serve`, signed in
    Open(open::Open),
    /// Store a memory
    Remember(memory::Remember),
    /// Find memories
    Recall(memory::Recall),
    /// Stop recalling a memory
    Forget(memory::Forget),
    /// Research a question, and print a report with checked citations
    Research(Box<research::Research>),
    #[command(name = crate::providers::pages::PDF_COMMAND, hide = true)]
    ReadPdf,
    /// Bring in exports, transcripts or notes
    Import(transfer::Import),
    /// Write memories as portable JSONL
    Export(transfer::Export),
    /// Bring in an atoms_db table, as the LEGACY_ settings describe
    ImportLegacy {
        /// Read and count, but store nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Switch the database to the configured embedding model
    Reembed,
    /// Print the set-up for an MCP client
    Connect(connect::Connect),
    /// Say what is wrong and how to mend it
    Doctor {
        /// Check the project's change loop: change, build or prove
        #[arg(long, value_parser = choice::<Stage>)]
        stage: Option<Stage>,
        /// Print JSON
        #[arg(long, requires = "stage")]
        json: bool,
    },
    #[command(flatten)]
    Change(change::Command),
    /// Manage the secret that signs evidence
    #[command(subcommand)]
    Secret(Secret),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print a part of the manual as Markdown
    #[command(subcommand)]
    Reference(Reference),
    /// Show each setting and where its value came from
    Config {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    Operator(operator::Operator),
}

#[derive(Subcommand)]
enum Reference {
    /// Every setting
    Settings,
    /// Every MCP tool, with its arguments
    Tools,
}

#[derive(Subcommand)]
enum Secret {
    /// Replace it. Receipts and gate verdicts that are still to be used must be made again
    Rotate,
}

fn command_line() -> clap::Command {
    Cli::command().mut_subcommands(|command| {
        match change::Command::has_subcommand(command.get_name()) {
            true => Shared::augment_args(command),
            false => command,
        }
    })
}

fn parse() -> Result<(Command, Shared), clap::Error> {
    let (matches, is_change) = (
        command_line().try_get_matches()?,
        change::Command::has_subcommand,
    );
    let shared = matches
        .subcommand()
        .filter(|it| is_change(it.0))
        .map(|it| Shared::from_arg_matches(it.1));
    Ok((
        Cli::from_arg_matches(&matches)?.command,
        shared.transpose()?.unwrap_or_default(),
    ))
}

pub async fn run() -> ExitCode {
    let is_closed_pipe = |error: &anyhow::Error| {
        error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe)
    };
    let (command, shared) = match parse() {
        Ok(parsed) => parsed,
        Err(usage) => {
            let _ = usage.print();
            let is_help = usage.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
            return ExitCode::from(u8::from(usage.use_stderr() && !is_help));
        }
    };
    match dispatch(command, shared).await {
        Err(error) if !is_closed_pipe(&error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

async fn dispatch(command: Command, shared: Shared) -> anyhow::Result<()> {
    match command {
        Command::ReadPdf => return research::read_pdf(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(), "foundation", &mut script);
            return Ok(std::io::stdout().write_all(&script)?);
        }
        _ => {}
    }
    let loaded = config::load(&Sources::of_process());
    if matches!(command, Command::Doctor { stage: None, .. }) {
        return doctor::run(loaded).await;
    }
    let loaded = loaded?;
    let config = &loaded.config;
    let _telemetry = telemetry::start(config)?;
    loaded
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    match command {
        Command::Serve { no_auth } if config.server.transport == Transport::Http => {
            serve::http(config, no_auth).await
        }
        Command::Serve { .. } | Command::Stdio => serve::stdio(config).await,
        Command::Open(command) => command.run(config).await,
        Command::Remember(command) => command.run(config).await,
        Command::Recall(command) => command.run(config).await,
        Command::Forget(command) => command.run(config).await,
        Command::Import(command) => command.run(config).await,
        Command::Export(command) => command.run(config).await,
        Command::ImportLegacy { dry_run } => transfer::import_legacy(config, dry_run).await,
        Command::Operator(command) => command.run(config).await,
        Command::Secret(Secret::Rotate) => {
            let file = crate::change::seal::Seal::rotate(config)?;
            print(format!(
                "The secret in {} is new. Open changes are proven again, and sessions ask again for any gate in flight.",
                file.display()
            ))
        }
        Command::Reference(Reference::Settings) => print(config::reference::markdown()),
        Command::Reference(Reference::Tools) => print(serve::tool_reference(config.clone()).await?),
        Command::Reembed => memory::reembed(config).await,
        Command::Connect(command) => command.run(&loaded),
        Command::Config { json } => settings::show(&loaded.effective, json),
        Command::Research(command) => command.run(config).await,
        Command::Change(command) => change::perform(config, command.request()?, shared).await,
        Command::Doctor {
            stage: Some(stage),
            json,
        } => change::perform(config, Request::Doctor(stage), Shared { json, ..shared }).await,
        Command::Doctor { .. } | Command::ReadPdf | Command::Completions { .. } => {
            unreachable!("handled before the configuration is required")
        }
    }
}

async fn with_app<T>(
    config: &Config,
    work: impl AsyncFnOnce(&App) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    while_open(App::open(config), App::close, work).await
}

/// For work that must see the database as it is, before any migration.
async fn with_database<T>(
    config: &Config,
    work: impl AsyncFnOnce(&Database) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    while_open(Database::open(config), Database::close, work).await
}

/// Closes what was opened for one command, however that ends.
async fn while_open<R, T>(
    open: impl Future<Output = anyhow::Result<R>>,
    close: impl AsyncFnOnce(&R),
    work: impl AsyncFnOnce(&R) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let interrupted = serve::stop_signal()?;
    tokio::pin!(interrupted);
    let opened = tokio::select! {
        opened = open => opened?,
        () = &mut interrupted => anyhow::bail!("interrupted"),
    };
    let result = tokio::select! {
        result = work(&opened) => result,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    close(&opened).await;
    result
}

/// Unlike `println!`, this does not panic when the reader has gone.
fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string(value)?)
}
