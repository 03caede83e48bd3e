//! `remember`, `recall`, `forget` and `reembed`.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use serde_json::json;
use uuid::Uuid;

use super::{print, print_json, with_app};
use crate::auth::Grants;
use crate::config::Config;
use crate::count::Count;
use crate::memory::backfill::Lacking;
use crate::memory::context::Listing;
use crate::memory::fields::{Content, Namespace, Query};
use crate::memory::remember::{self, Action, Report};
use crate::memory::search::{Filter, Search};
use crate::progress;
use crate::text::size::Cost;
use crate::time::{Time, parse_moment};

#[derive(Args)]
pub struct Remember {
    /// What to remember, or - to read it from standard input
    #[arg(allow_hyphen_values = true)]
    text: String,
    /// The project or person that it belongs to
    #[arg(short, long, default_value = "default")]
    namespace: Namespace,
    /// Print what memory_remember would return
    #[arg(long)]
    json: bool,
}

impl Remember {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        let text = match self.text.as_str() {
            "-" => std::io::read_to_string(crate::files::decoded(std::io::stdin()))
                .context("cannot read standard input")?,
            // A list may start with a hyphen, but a lone word that does is a mistyped option.
            text if text.starts_with("--") && !text.contains(char::is_whitespace) => {
                anyhow::bail!("unknown option {text}")
            }
            _ => self.text,
        };
        let text = Content::new(text).map_err(|fault| anyhow!("the text {fault}"))?;
        with_app(config, async |app| {
            app.warm_up().await;
            let request = remember::Remember::new(text, self.namespace);
            let remembered = app.memory.remember(&Grants::owner(), request).await?;
            let (false, Report::Done { results, .. }) = (self.json, &remembered.report) else {
                return print_json(&remembered);
            };
            results.iter().try_for_each(|result| match &result.action {
                Action::Create { .. } => print(format!("Remembered {}", result.atom_id)),
                Action::Deduplicate { .. } | Action::Skip { .. } => print(format!(
                    "Already stored as {}, which is current",
                    result.atom_id
                )),
                Action::Supersede {
                    replaced_content, ..
                } => print(format!(
                    "Remembered {}, which replaces {replaced_content:?}",
                    result.atom_id
                )),
                Action::Resolve { status } | Action::Deprecate { status } => {
                    print(format!("{} is now {status}", result.atom_id))
                }
            })
        })
        .await
    }
}

#[derive(Args)]
pub struct Recall {
    /// A plain question or keywords
    #[arg(required = true)]
    query: Vec<String>,
    /// Search only this namespace [default: all]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// The most memories to show
    #[arg(long, default_value = "8")]
    limit: Count<1, 100, 10>,
    /// Answer from what was current on this date, or at this time
    #[arg(long, value_parser = parse_moment)]
    as_of: Option<Time>,
    /// Print what memory_recall would return, and the atoms
    #[arg(long)]
    json: bool,
}

impl Recall {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        let query =
            Query::new(self.query.join(" ")).map_err(|fault| anyhow!("the query {fault}"))?;
        let owner = Grants::owner();
        let search = Search {
            limit: self.limit,
            filter: Filter {
                as_of: self.as_of,
                ..Filter::default()
            },
            ..Search::new(query, self.namespace)
        };
        with_app(config, async |app| {
            app.warm_up_for_recall().await;
            // Someone who runs no server has nothing else to make up for a missed vector.
            let backlog = app
                .memory
                .embed_lacking(&owner, None, Lacking::AnyVector, 32, |_| {});
            let _ = tokio::time::timeout(Duration::from_secs(1), backlog).await;
            let budget = Cost::budget(1000 * self.limit.get().max(8), None);
            let found = app
                .memory
                .context(&owner, search, budget, Listing::Atoms)
                .await?;
            if self.json {
                return print_json(&found);
            }
            found.warning.inspect(|warning| eprintln!("{warning}"));
            if found.atom_count == 0 {
                eprintln!("Nothing relevant is stored.");
                return Ok(());
            }
            print(crate::text::printable(&found.context))
        })
        .await
    }
}

#[derive(Args)]
pub struct Forget {
    /// The id that recall showed
    id: Uuid,
    /// Refuse unless the memory is in this namespace
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Print what memory_forget would return
    #[arg(long)]
    json: bool,
}

impl Forget {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        with_app(config, async |app| {
            let (owner, id) = (Grants::owner(), self.id);
            if let Some(namespace) = &self.namespace {
                let actual = app.memory.get(&owner, id).await?.namespace;
                ensure!(
                    actual == **namespace,
                    "{id} is in the namespace {actual}, not in {}",
                    **namespace
                );
            }
            let atom = app.memory.forget(&owner, id).await?;
            match self.json {
                true => print_json(&json!({"id": atom.id, "status": atom.status})),
                false => print(format!("Forgot {id}")),
            }
        })
        .await
    }
}

pub async fn reembed(config: &Config) -> anyhow::Result<()> {
    with_app(config, async |app| {
        let bar = progress::counter("Embedding atoms");
        let done = app
            .memory
            .switch_model(&Grants::owner(), |count| bar.set_position(count))
            .await?;
        drop(bar);
        done.failures
            .iter()
            .for_each(|(id, reason)| eprintln!("{id}: {reason}"));
        let model = app
            .memory
            .vectors()
            .model()
            .map(ToString::to_string)
            .unwrap_or_default();
        print(format!(
            "The database now uses {model}; {} atoms were embedded",
            done.updated
        ))?;
        ensure!(
            done.failures.is_empty(),
            "{} atoms could not be embedded",
            done.failures.len()
        );
        Ok(())
    })
    .await
}
