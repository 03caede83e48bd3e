//! Backups of Foundation's tables in `pg_dump`'s custom format, and restoring them in one transaction.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use url::Url;

use super::Database;
use super::embedded::programs;
use crate::config::Config;
use crate::files;

const OUR_TABLES: &str = "atoms, atom_relations, atom_events, atom_feedback, atom_versions, atom_removals,
    atom_terms, namespace_revisions, namespace_words, indexed_namespaces, embedding_model, model_budgets,
    maintenance_jobs, oauth_clients, oauth_authorization_codes, oauth_tokens, oauth_login_failures,
    research_jobs, research_steps, research_sources, console_sessions, foundation_schema";

/// PostgreSQL's client programs, and how they reach the database.
struct Clients {
    /// None for those on `PATH`.
    bin: Option<PathBuf>,
    url: Url,
    password: Option<String>,
}

impl Clients {
    fn new(config: &Config, database: &Database, bin: Option<PathBuf>) -> anyhow::Result<Self> {
        let given = config
            .database
            .url
            .as_ref()
            .map(|url| url.expose().to_owned());
        let mut url = Url::parse(
            &given
                .or(database.embedded.as_ref().map(|it| it.url()))
                .unwrap_or_default(),
        )?;
        // A password on a command line is there for every user to read.
        let in_query = url
            .query_pairs()
            .find(|(name, _)| name == "password")
            .map(|(_, it)| it.into_owned());
        let decoded = |text| {
            percent_encoding::percent_decode_str(text)
                .decode_utf8_lossy()
                .into_owned()
        };
        let password = in_query.or(url.password().map(decoded));
        let _ = url.set_password(None);
        let others = url.query().map(|it| {
            Vec::from_iter(it.split('&').filter(|pair| !pair.starts_with("password="))).join("&")
        });
        url.set_query(others.as_deref());
        Ok(Self { bin, url, password })
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(
            self.bin
                .as_ref()
                .map_or_else(|| name.into(), |bin| bin.join(name)),
        );
        command.envs(
            self.password
                .iter()
                .map(|password| ("PGPASSWORD", password)),
        );
        command
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }
}

fn check(name: &str, output: &std::process::Output) -> anyhow::Result<()> {
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

/// Replaces `file` only once the backup is whole.
pub async fn back_up(config: &Config, database: &Database, file: &Path) -> anyhow::Result<()> {
    let exists = super::migrate::has_table(&mut *database.pool.acquire().await?, "atoms").await?;
    // An empty backup must not take the place of a real one.
    ensure!(
        exists || !file.exists(),
        "this database holds nothing of Foundation's, so {} was left alone",
        file.display()
    );
    // A newer pg_dump writes a file that the server's own pg_restore cannot read.
    let server = database
        .pool
        .acquire()
        .await?
        .server_version_num()
        .unwrap_or(0)
        / 10_000;
    let path_matches = database.embedded.is_none()
        && programs::major_version(Path::new("pg_dump")).await.ok() == Some(server);
    let bin = if path_matches {
        None
    } else {
        Some(programs::bin_dir(&config.storage).await?)
    };
    let clients = Clients::new(config, database, bin)?;
    let draft = files::Draft::beside(file)?;
    let mut dump = clients.command("pg_dump");
    // Another program's tables are not ours to roll back, and would make a restore collide with them.
    let foreign = sqlx::query_scalar(
        "WITH ours AS (SELECT to_regclass(btrim(name, E' \\n')) AS oid FROM string_to_table($1, ',') AS name)
         SELECT format('--exclude-table=%I.%I', nspname, relname)
         FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
         WHERE relkind IN ('r', 'p', 'v', 'm', 'S', 'f') AND nspname !~ '^(pg_|information_schema)'
             AND NOT EXISTS (
                 SELECT FROM ours WHERE ours.oid = pg_class.oid
                     OR (relkind = 'S' AND ours.oid IN (SELECT refobjid FROM pg_depend WHERE objid = pg_class.oid))
             )",
    );
    let foreign: Vec<String> = foreign.bind(OUR_TABLES).fetch_all(&database.pool).await?;
    dump.args(foreign);
    dump.args([
        "--format=custom",
        // A restore must not sign anyone in again.
        "--exclude-table-data=console_sessions",
        "--no-owner",
        "--no-privileges",
        "--no-password",
        "--dbname",
        clients.url.as_str(),
    ]);
    check(
        "pg_dump",
        &dump
            .arg("--file")
            .arg(draft.path())
            .output()
            .await
            .context("cannot run pg_dump")?,
    )?;
    draft.finish()
}

/// Replaces Foundation's tables with the backup's. On any failure nothing changes.
pub async fn restore(
    config: &Config,
    database: &Database,
    file: &Path,
    may_discard: bool,
) -> anyhow::Result<()> {
    ensure!(
        may_discard || !holds_data(database).await?,
        "this database is not empty. Back it up, then restore with --replace to discard what it holds"
    );
    let backup =
        std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let clients = Clients::new(
        config,
        database,
        programs::bin_dir(&config.storage).await.ok(),
    )?;
    let mut reader = clients.command("pg_restore");
    reader
        .args(["--no-owner", "--no-privileges", "--no-comments", "--file=-"])
        .stdin(backup);
    let mut reader = reader
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run pg_restore")?;
    let mut writer = clients.command("psql");
    writer.args([
        "--no-psqlrc",
        "--no-password",
        "--quiet",
        "--set=ON_ERROR_STOP=1",
        "--set=VERBOSITY=terse",
        "--dbname",
        clients.url.as_str(),
    ]);
    let mut writer = writer
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .context("cannot run psql")?;
    let (script, mut input) = reader
        .stdout
        .take()
        .zip(writer.stdin.take())
        .context("the programs have no pipes")?;

    let feeding = async {
        let opening = format!(
            "BEGIN; SET client_min_messages = error;
             SELECT pg_advisory_xact_lock(hashtext('{}'));
             DROP TABLE IF EXISTS {OUR_TABLES} CASCADE;
             SELECT format('DROP FUNCTION %s', oid::regprocedure) FROM pg_proc
             WHERE proname LIKE 'foundation\\_%' AND pg_function_is_visible(oid) \\gexec\n",
            super::migrate::LOCK_NAME
        );
        input.write_all(opening.as_bytes()).await?;
        let (mut script, mut line) = (BufReader::with_capacity(1 << 16, script), String::new());
        // Of the opening settings, PostgreSQL 16 does not know this one.
        while !line.starts_with("SET row_security") {
            line.clear();
            if script.read_line(&mut line).await? == 0 {
                break;
            }
            if !line.starts_with("SET transaction_timeout") {
                input.write_all(line.as_bytes()).await?;
            }
        }
        tokio::io::copy_buf(&mut script, &mut input).await
    };
    let (fed, read) = tokio::join!(feeding, reader.wait_with_output());
    let read = read?;
    if fed.is_ok() && read.status.success() {
        // It fails if this was a backup of something else, or of a version that we cannot use.
        let closing = format!(
            "\nRESET search_path; SELECT content_hash FROM atoms LIMIT 0;
             DO $$ BEGIN
                 IF to_regclass('foundation_schema') IS NULL THEN RETURN; END IF;
                 IF EXISTS (SELECT FROM foundation_schema AS it WHERE (to_jsonb(it) ->> 'oldest_reader')::int > {}) THEN
                     RAISE 'this backup is from a newer version; upgrade Foundation';
                 END IF;
             END $$;
             {}
             COMMIT; ANALYZE atoms;\n",
            super::migrate::LATEST, include_str!("../../migrations/0010_console-sessions.sql")
        );
        let _ = input.write_all(closing.as_bytes()).await;
    }
    drop(input);
    let written = writer.wait_with_output().await?;
    let outcome = match fed {
        Ok(_) => check("pg_restore", &read).and(check("the restore", &written)),
        Err(error) => check("the restore", &written).and(Err(error.into())),
    };
    outcome.context("nothing was changed")
}

/// Whether a restore would take anything away.
async fn holds_data(database: &Database) -> sqlx::Result<bool> {
    let mut connection = database.pool.acquire().await?;
    for (table, query) in [
        ("atoms", "SELECT FROM atoms LIMIT 1"),
        ("oauth_clients", "SELECT FROM oauth_clients LIMIT 1"),
        ("research_jobs", "SELECT FROM research_jobs LIMIT 1"),
    ] {
        if super::migrate::has_table(&mut connection, table).await?
            && sqlx::query(query)
                .fetch_optional(&mut *connection)
                .await?
                .is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}
