//! `doctor`: tries each part, and says what is wrong and how to mend it.

use std::fmt::Display;
use std::os::unix::fs::PermissionsExt;

use anyhow::ensure;

use super::{print, with_app};
use crate::app::App;
use crate::auth;
use crate::config::{Config, Loaded};
use crate::db::Facts;

#[derive(Default)]
struct Findings {
    lines: Vec<String>,
    faults: usize,
}

impl Findings {
    fn note(&mut self, verdict: &str, part: &str, text: impl Display) {
        self.lines.push(format!("{verdict:4}  {part:13}  {text}"));
    }

    fn ok(&mut self, part: &str, text: impl Display) {
        self.note("ok", part, text);
    }

    fn warn(&mut self, part: &str, text: impl Display) {
        self.note("warn", part, text);
    }

    fn fail(&mut self, part: &str, text: impl Display) {
        self.faults += 1;
        self.note("FAIL", part, text);
    }
}

pub async fn run(loaded: anyhow::Result<Loaded>) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    match loaded {
        Err(error) => findings.fail("configuration", format!("{error:#}")),
        Ok(Loaded {
            config, warnings, ..
        }) => {
            findings.ok("configuration", "valid; `foundation config` shows it");
            warnings
                .iter()
                .for_each(|warning| findings.warn("configuration", warning));
            check_key(&config, &mut findings);
            check_port(&config, &mut findings).await;
            let opened = with_app(&config, async |app| {
                check_database(app, &mut findings).await?;
                check_embeddings(app, &mut findings).await;
                Ok(())
            });
            if let Err(error) = opened.await {
                findings.fail("start", format!("{error:#}"));
            }
        }
    }
    findings.lines.iter().try_for_each(print)?;
    ensure!(findings.faults == 0, "{} to mend", findings.faults);
    Ok(())
}

fn check_key(config: &Config, findings: &mut Findings) {
    let file = auth::key_file(config).unwrap_or_default();
    match (
        config
            .auth
            .admin_key
            .as_ref()
            .or(config.auth.api_keys.first()),
        file.metadata(),
    ) {
        (Some(key), _) if config.auth.read_only_key.as_ref() == Some(key) => {
            findings.fail(
                "key",
                "the read-only key is the admin key; give FOUNDATION_READ_ONLY_KEY another value",
            );
        }
        (Some(key), _) if key.expose().len() < 16 => findings.warn(
            "key",
            "the admin key is short; make one with `openssl rand -hex 32`",
        ),
        (Some(_), _) => findings.ok("key", "configured"),
        (None, Ok(found)) if found.permissions().mode() & 0o077 != 0 => {
            findings.fail(
                "key",
                format!(
                    "other users can read it; run `chmod 600 {}`",
                    file.display()
                ),
            );
        }
        (None, Ok(_)) => findings.ok("key", file.display()),
        (None, Err(_)) => findings.ok("key", "`foundation serve` will make one"),
    }
}

async fn check_port(config: &Config, findings: &mut Findings) {
    let (host, port) = (config.server.bare_host(), config.server.port);
    match tokio::net::TcpListener::bind((host, port)).await {
        Ok(_) => findings.ok("http", format!("{host}:{port} is free")),
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
            findings.warn(
                "http",
                format!(
                    "{host}:{port} is in use; unless that is `foundation serve`, set another PORT"
                ),
            );
        }
        Err(error) => findings.fail(
            "http",
            format!("cannot listen on {host}:{port} ({error}); set another HOST or PORT"),
        ),
    }
}

async fn check_database(app: &App, findings: &mut Findings) -> anyhow::Result<()> {
    let Facts {
        server,
        pgvector,
        is_durable,
        atoms,
        schema,
    } = app.database.facts().await?;
    findings.ok(
        "database",
        format!("PostgreSQL {server}, pgvector {pgvector}, schema {schema}, {atoms} atoms"),
    );
    if !is_durable {
        findings.warn(
            "database",
            "a crash can lose acknowledged writes; turn on fsync and synchronous_commit",
        );
    }
    if let Some(folder) = app
        .database
        .embedded
        .as_ref()
        .map(|server| server.cluster_dir())
    {
        let disk = nix::sys::statvfs::statvfs(&folder)?;
        match (disk.blocks_available() as f64 * disk.fragment_size() as f64 / 1e6).round() {
            free if free < 200.0 => findings.fail(
                "disk",
                format!(
                    "only {free} MB is free under {}; make room",
                    folder.display()
                ),
            ),
            free => findings.ok(
                "disk",
                format!("{} has {:.1} GB free", folder.display(), free / 1e3),
            ),
        }
    }
    Ok(())
}

async fn check_embeddings(app: &App, findings: &mut Findings) {
    let vectors = app.memory.vectors();
    match (vectors.obstacle(), vectors.model()) {
        (Some(Some(reason)), _) => findings.fail("embeddings", format!("recall is by keyword only: {reason}")),
        (None, Some(model)) => match vectors.probe().await {
            Ok(()) => findings.ok("embeddings", model),
            Err(reason) => findings.fail("embeddings", format!(
                "recall is by keyword only: {reason}. Check the network and the EMBEDDING_ settings, or set EMBEDDING_PROVIDER=none"
            )),
        },
        _ => findings.ok("embeddings", "off, so recall is by keyword only"),
    }
    if let Some(reranker) = app.memory.reranker() {
        match reranker.warm_up().await {
            Ok(()) => findings.ok("reranker", &reranker.name),
            Err(error) => findings.warn(
                "reranker",
                format!("recall goes without it: {error:#}. RERANKER=none turns it off"),
            ),
        }
    }
}
