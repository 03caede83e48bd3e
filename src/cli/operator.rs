//! Commands for whoever runs the database: migrations, backups, diagnostics and measurements.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::Subcommand;
use serde_json::json;

use super::{print_json, with_app, with_database};
use crate::auth::{Grants, Namespaces, oauth};
use crate::config::{Config, Setting};
use crate::count::Count;
use crate::db::{Database, backup, migrate};
use crate::memory::context::benchmark;
use crate::memory::fields::Namespace;
use crate::memory::maintenance::consolidate::Scan;
use crate::progress;

#[derive(Subcommand)]
pub enum Operator {
    /// Bring the schema up to date
    Migrate {
        /// Back up to this file first
        backup: Option<PathBuf>,
    },
    /// Write Foundation's tables to a pg_dump file
    Backup { file: PathBuf },
    /// Load a backup, and bring its schema up to date
    Restore {
        file: PathBuf,
        /// Discard what the database holds now
        #[arg(long)]
        replace: bool,
    },
    /// Print the state of the database, indexes and models
    Diagnostics,
    /// Mark near-duplicates among recent atoms
    Consolidate {
        /// [default: all]
        namespace: Option<String>,
        #[arg(default_value = "100")]
        limit: Count<1, 2000, 100>,
    },
    /// Set an OAuth client's namespaces, and revoke its tokens
    OauthNamespaces {
        client_id: String,
        /// Such as 'personal,project:*'
        #[arg(value_parser = <Namespaces as Setting>::parse)]
        patterns: Namespaces,
    },
    /// Measure retrieval or context packing
    #[command(subcommand)]
    Benchmark(Benchmark),
}

#[derive(Subcommand)]
pub enum Benchmark {
    /// Recall, MRR and nDCG on your own labelled questions
    Retrieval {
        /// A JSON array of {query, relevantAtomIDs, name?, namespace?, mode?, limit?}
        file: PathBuf,
    },
    /// The variety and size of a packed context, without a database
    Context,
}

impl Operator {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        let owner = &Grants::owner();
        match self {
            Self::Migrate { backup } => {
                with_database(config, async |database| {
                    if let Some(file) = &backup {
                        back_up(config, database, file).await?;
                    }
                    print_json(&json!({"migrated": true, "schemaVersion": upgrade(database).await?, "backup": backup}))
                })
                .await
            }
            Self::Backup { file } => {
                with_database(config, async |database| back_up(config, database, &file).await).await?;
                print_json(&json!({"backup": file}))
            }
            Self::Restore { file, replace } => with_database(config, async |database| restore(config, database, &file, replace).await).await,
            Self::Diagnostics => with_app(config, async |app| print_json(&app.diagnostics(owner).await?)).await,
            Self::Consolidate { namespace, limit } => {
                let namespace = namespace.filter(|name| !name.is_empty()).map(Namespace::new).transpose();
                let scan = Scan::of(namespace.map_err(|fault| anyhow!("the namespace {fault}"))?, limit.get());
                with_app(config, async |app| print_json(&app.memory.consolidate(owner, &scan).await?)).await
            }
            Self::OauthNamespaces { client_id, patterns } => {
                with_app(config, async |app| print_json(&oauth::roster::set_namespaces(&app.database.pool, owner, &client_id, &patterns).await?)).await
            }
            Self::Benchmark(Benchmark::Context) => print_json(&benchmark::run(&config.context)),
            Self::Benchmark(Benchmark::Retrieval { file }) => {
                let read = || anyhow::Ok(serde_json::from_reader(crate::files::decoded(std::fs::File::open(&file)?))?);
                let cases = read().with_context(|| format!("cannot read {}", file.display()))?;
                with_app(config, async |app| {
                    app.warm_up().await;
                    print_json(&app.memory.evaluate(owner, cases).await?)
                })
                .await
            }
        }
    }
}

async fn back_up(config: &Config, database: &Database, file: &Path) -> anyhow::Result<()> {
    let _shown = progress::spinner("Backing up");
    backup::back_up(config, database, file).await
}

async fn upgrade(database: &Database) -> anyhow::Result<i32> {
    migrate::prepare(&database.pool, true).await?;
    Ok(migrate::version(&mut *database.pool.acquire().await?).await?)
}

async fn restore(
    config: &Config,
    database: &Database,
    file: &Path,
    replace: bool,
) -> anyhow::Result<()> {
    let shown = progress::spinner("Restoring");
    backup::restore(config, database, file, replace).await?;
    let version = upgrade(database).await?;
    drop(shown);
    print_json(
        &json!({"restored": file, "atoms": database.facts().await?.atoms, "schemaVersion": version}),
    )
}
