//! `export`, `import` and `import-legacy`.

use std::io::{self, BufWriter};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::Args;
use tokio::sync::mpsc;

use super::with_app;
use crate::app::App;
use crate::auth::Grants;
use crate::config::Config;
use crate::memory::backfill::Lacking;
use crate::memory::fields::Namespace;
use crate::memory::transfer::{self, Importer, Row, Tally, legacy};
use crate::{files, progress};

const BATCH: usize = 500;
const MOST_FAULTS_SHOWN: u64 = 100;

#[derive(Args)]
#[group(multiple = false)]
struct NamespaceChoice {
    /// The same as --namespace
    #[arg(value_name = "NAMESPACE", index = 2)]
    positional: Option<Namespace>,
    /// For export, the only one to write. For import, the one that takes everything
    #[arg(short, long)]
    namespace: Option<Namespace>,
}

impl NamespaceChoice {
    fn get(self) -> Option<Namespace> {
        self.namespace.or(self.positional)
    }
}

#[derive(Args)]
pub struct Export {
    /// Where to write JSONL
    #[arg(default_value = "-", index = 1)]
    file: PathBuf,
    #[command(flatten)]
    namespace: NamespaceChoice,
}

impl Export {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        let draft = (self.file.as_os_str() != "-")
            .then(|| files::Draft::beside(&self.file))
            .transpose()?;
        let done = with_app(config, async |app| {
            let output: Box<dyn io::Write> = match &draft {
                Some(draft) => Box::new(draft.file()),
                None => Box::new(io::stdout()),
            };
            let (namespace, bar) = (self.namespace.get(), progress::counter("Exporting"));
            app.memory
                .export(
                    &Grants::owner(),
                    namespace.as_ref(),
                    BufWriter::with_capacity(1 << 16, output),
                    || bar.inc(1),
                )
                .await
        })
        .await?;
        draft.map(files::Draft::finish).transpose()?;
        eprintln!(
            "Exported {} atoms, {} relations, {} feedback and {} earlier versions",
            done.atoms, done.relations, done.feedback, done.versions
        );
        Ok(())
    }
}

#[derive(Args)]
pub struct Import {
    /// A Foundation, ChatGPT or Claude export, a Claude Code transcript, a memory server's JSONL, Markdown or text; a folder or ZIP of these; or - for standard input
    #[arg(index = 1)]
    path: PathBuf,
    #[command(flatten)]
    namespace: NamespaceChoice,
    /// Read and count, but store nothing
    #[arg(long)]
    dry_run: bool,
    /// Leave the vectors to a running server
    #[arg(long)]
    no_embed: bool,
}

impl Import {
    pub async fn run(self, config: &Config) -> anyhow::Result<()> {
        let (path, namespace) = (self.path, self.namespace.get());
        // A shell that expands *.md would otherwise turn the second file into a namespace.
        if let Some(name) = namespace
            .as_ref()
            .filter(|name| name.contains('.') && std::path::Path::new(name.as_str()).is_file())
        {
            bail!(
                "{} is a file, not a namespace: import one file at a time, or their folder",
                **name
            );
        }
        let (sender, mut rows) = mpsc::channel::<Row>(BATCH);
        // A thread of its own, since a blocked read would keep the runtime from ending.
        let reader = std::thread::spawn(move || {
            let send = |row| {
                sender
                    .blocking_send(row)
                    .map_err(|_| io::ErrorKind::BrokenPipe.into())
            };
            transfer::read(&path, namespace.as_ref(), &send, &|name| {
                tracing::info!("skipped {name}, which is in no known format")
            })
        });
        with_app(config, async |app| {
            let (owner, bar) = (Grants::owner(), progress::counter("Importing"));
            let (mut importer, mut failed) = (Importer::new(&app.memory, &owner, self.dry_run).await?, 0);
            let mut fail = |place: &str, fault: &str| {
                failed += 1;
                if failed <= MOST_FAULTS_SHOWN {
                    bar.suspend(|| eprintln!("{place}: {fault}"));
                }
            };
            loop {
                let mut batch = Vec::new();
                while batch.len() < BATCH && rows.recv_many(&mut batch, BATCH).await > 0 {}
                if batch.is_empty() {
                    break;
                }
                bar.inc(batch.len() as u64);
                let readable = batch.into_iter().filter_map(|Row { place, item }| Some((item.inspect_err(|fault| fail(&place, fault)).ok()?, place)));
                let (items, places): (Vec<_>, Vec<String>) = readable.unzip();
                importer.add(items).await?.iter().for_each(|(at, fault)| fail(&places[*at], fault));
            }
            ensure!(matches!(reader.join(), Ok(Ok(()))), "reading stopped early");
            drop(bar);
            let Tally { created, present, relations, feedback, versions } = importer.tally;
            eprintln!(
                "{} {created} atoms ({present} were already there), {relations} relations, {feedback} feedback and {versions} earlier versions; {failed} failed",
                if self.dry_run { "Would import" } else { "Imported" }
            );
            if !self.dry_run && !self.no_embed {
                embed_missing(app).await;
            }
            ensure!(failed == 0, "{failed} could not be imported");
            Ok(())
        })
        .await
    }
}

/// The atoms are already stored and found by keyword, so a failure here is not the import's.
async fn embed_missing(app: &App) {
    if app.memory.vectors().obstacle().is_some() {
        return;
    }
    let bar = progress::counter("Embedding (safe to interrupt: a running server carries on)");
    let done = app
        .memory
        .embed_lacking(
            &Grants::owner(),
            None,
            Lacking::AnyVector,
            usize::MAX,
            |count| bar.set_position(count),
        )
        .await;
    if let Err(error) = done {
        tracing::warn!("vectors will be added later: {error}");
    }
}

pub async fn import_legacy(config: &Config, dry_run: bool) -> anyhow::Result<()> {
    let (settings, owner) = (&config.legacy, &Grants::owner());
    let (mut table, dry_run) = (
        legacy::Table::open(settings).await?,
        dry_run || settings.dry_run,
    );
    with_app(config, async |app| {
        let mut importer = Importer::new(&app.memory, owner, dry_run).await?;
        let failed = table.import(&mut importer, dry_run, report_legacy).await?;
        if !dry_run {
            embed_missing(app).await;
        }
        ensure!(failed == 0, "{failed} rows could not be imported");
        Ok(())
    })
    .await
}

fn report_legacy(
    legacy::Progress {
        scanned,
        imported,
        failed,
        last_id,
        faults,
    }: &legacy::Progress,
) {
    faults
        .iter()
        .for_each(|(id, fault)| eprintln!("id {id}: {fault}"));
    let last_id = last_id.map(|id| id.to_string()).unwrap_or_default();
    eprintln!("scanned={scanned} imported={imported} failed={failed} last_id={last_id}");
}
