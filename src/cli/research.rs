//! `research`: a job in the terminal, and checking a report's quotes again.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::{Args, Subcommand};

use super::{print, print_json, with_app};
use crate::app::App;
use crate::auth::Grants;
use crate::config::{Config, ModelSpec, Seconds, Setting};
use crate::count::Count;
use crate::memory::fields::Namespace;
use crate::providers::pages;
use crate::research::Start;
use crate::research::verify::Live;
use crate::research::views::{State, Status};
use crate::{files, progress};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Research {
    #[command(subcommand)]
    command: Option<Command>,
    #[arg(required = true)]
    question: Option<String>,
    #[command(flatten)]
    output: Output,
    /// Memory to consult first
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Store the verified findings as memories
    #[arg(long)]
    remember: bool,
    /// Such as [cli]claude:opus or [api]ollama:qwen3
    #[arg(long, value_parser = ModelSpec::parse)]
    provider: Option<ModelSpec>,
    /// Rounds of searching
    #[arg(long)]
    iterations: Option<Count<1, 10, 3>>,
    /// Seconds for the whole job; 0 for no limit
    #[arg(long, value_parser = Seconds::parse)]
    timeout: Option<Seconds>,
}

#[derive(Args)]
struct Output {
    /// Give the report with its evidence, as JSON
    #[arg(long)]
    json: bool,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Check a report's quotes against the stored texts and the live sources
    Verify {
        id: String,
        /// Do not read the sources again
        #[arg(long)]
        offline: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Finish a job that stopped, and print its report
    Continue {
        id: String,
        #[command(flatten)]
        output: Output,
    },
}

impl Research {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        let (resumed, output) = match self.command {
            Some(Command::Verify { id, offline, json }) => {
                return with_app(config, async |app| verify(app, &id, offline, json).await).await;
            }
            Some(Command::Continue { id, output }) => (Some(id), output),
            None => (None, self.output),
        };
        let draft = output
            .output
            .as_deref()
            .map(files::Draft::beside)
            .transpose()?;
        let start = Start {
            query: self.question,
            namespace: self.namespace,
            remember: self.remember,
            provider_id: self.provider,
            max_iterations: self.iterations,
            task_timeout: self.timeout,
            ..Start::default()
        };
        // Whoever runs the command may name any model.
        let mut config = config.clone();
        if config.research.default_provider.is_none()
            || matches!(start.provider_id, Some(ModelSpec::Compatible(..)))
        {
            config
                .research
                .default_provider
                .clone_from(&start.provider_id);
        }
        with_app(&config, async |app| {
            let (research, owner) = (&app.research, &Grants::owner());
            app.warm_up().await;
            research.start_working(&app.tree, false).await;
            let id = match resumed {
                Some(id) => research.resume(owner, &id, None).await?.research_id,
                None => research.start(owner, start).await?.0,
            };
            eprintln!("Researching as {id}");
            let status = follow(app, &id).await?;
            if status.has_report {
                let report = research.report(owner, &id, None, true).await?;
                let text = if output.json {
                    format!("{report}\n")
                } else {
                    report["report"].as_str().unwrap_or_default().to_owned()
                };
                match draft {
                    Some(draft) => draft
                        .file()
                        .write_all(text.as_bytes())
                        .map_err(Into::into)
                        .and_then(|()| draft.finish())?,
                    None => print(crate::text::printable(text.trim_end()))?,
                }
            }
            match status.task_status {
                State::Completed => Ok(()),
                _ => bail!(
                    "{}\nTo go on: foundation research continue {id}",
                    status
                        .failure_error
                        .as_deref()
                        .unwrap_or("the job was cancelled")
                ),
            }
        })
        .await
    }
}

async fn follow(app: &App, id: &str) -> anyhow::Result<Status> {
    let (spinner, mut shown) = (progress::spinner("Starting"), None);
    loop {
        let status = app
            .research
            .status(&Grants::owner(), id, Duration::from_millis(250))
            .await?;
        if status.task_status.is_over() {
            return Ok(status);
        }
        let it = &status.progress;
        let line = format!(
            "{:?}: {} of {} topics, {} sources, {} findings",
            it.phase,
            it.sub_queries_completed,
            it.sub_queries_total,
            it.source_count,
            it.finding_count
        );
        if spinner.is_hidden() && shown.replace(it.phase) != Some(it.phase) {
            eprintln!("{line}");
        }
        spinner.set_message(line);
    }
}

async fn verify(app: &App, id: &str, is_offline: bool, as_json: bool) -> anyhow::Result<()> {
    let checked = app
        .research
        .verify(&Grants::owner(), id, is_offline)
        .await?;
    if as_json {
        print_json(&checked)?;
    }
    for quote in checked.iter().filter(|_| !as_json) {
        let verdict = match (&quote.live, quote.holds) {
            (_, false) => "does not match the stored text".to_owned(),
            (Live::Gone, _) => "is no longer in the source".to_owned(),
            (Live::Unreadable(why), _) => {
                format!("holds in the stored text; the source could not be read again: {why}")
            }
            (Live::Present | Live::NotChecked, _) => "holds".to_owned(),
        };
        print(format!(
            "[{}] {} {} {verdict}",
            quote.source, quote.url, quote.locator
        ))?;
    }
    let broken = checked
        .iter()
        .filter(|it| !it.holds || it.live == Live::Gone)
        .count();
    ensure!(
        broken == 0,
        "{broken} of {} quotes do not hold",
        checked.len()
    );
    Ok(())
}

/// The child process's side of reading a PDF.
pub fn read_pdf() -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(std::io::stdout().write_all(pages::pdf_text(&bytes)?.as_bytes())?)
}
