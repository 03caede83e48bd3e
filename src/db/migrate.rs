//! Ordered migrations, one transaction each, under the advisory lock that Foundation MCP 0.3 uses.

use anyhow::{Context, ensure};
use sqlx::{Connection, PgConnection, PgPool};

struct Migration {
    name: &'static str,
    sql: &'static str,
}

macro_rules! migrations {
    ($($number:literal $name:literal),* $(,)?) => {
        &[$(Migration {
            name: $name,
            sql: include_str!(concat!("../../migrations/", $number, "_", $name, ".sql")),
        }),*]
    };
}

const MIGRATIONS: &[Migration] = migrations![
    "0001" "core-atom-schema",
    "0002" "oauth",
    "0003" "feedback-jobs-and-namespace-grants",
    "0004" "adaptive-retrieval-indexes",
    "0005" "maintenance-hardening",
    "0006" "atom-lifecycle-states",
    "0007" "revisions-and-history",
    "0008" "leases-budgets-and-token-families",
    "0009" "research",
    "0010" "console-sessions",
];

pub(super) const LOCK_NAME: &str = "foundation-mcp-schema-v1";
pub const LATEST: i32 = MIGRATIONS.len() as i32;
/// The oldest schema version whose programs can still use a database at `LATEST`.
const OLDEST_READER: i32 = 6;

/// The highest migration applied, or 0.
pub async fn version(connection: &mut PgConnection) -> sqlx::Result<i32> {
    if !has_table(connection, "foundation_schema").await? {
        return Ok(0);
    }
    let highest = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM foundation_schema");
    highest.fetch_one(connection).await
}

/// How the schema, with its version, suits this program.
pub enum Fit {
    Usable(i32),
    Behind(i32),
    TooNew(i32),
}

pub async fn fit(pool: &PgPool) -> sqlx::Result<Fit> {
    let mut connection = pool.acquire().await?;
    let found = version(&mut connection).await?;
    if found < LATEST {
        return Ok(Fit::Behind(found));
    }
    let oldest_reader = sqlx::query_scalar::<_, i32>(
        "SELECT coalesce(max(oldest_reader), 0) FROM foundation_schema",
    );
    let shuts_us_out = oldest_reader.fetch_one(&mut *connection).await? > LATEST;
    Ok(if shuts_us_out {
        Fit::TooNew(found)
    } else {
        Fit::Usable(found)
    })
}

/// Migrates if allowed, and refuses a schema that this program cannot use.
pub async fn prepare(pool: &PgPool, may_migrate: bool) -> anyhow::Result<()> {
    match fit(pool).await? {
        Fit::Usable(_) => Ok(()),
        Fit::Behind(_) if may_migrate => up_to(pool, LATEST).await,
        Fit::Behind(found) => anyhow::bail!(
            "the database is at schema version {found} and this program needs {LATEST}; \
             AUTO_MIGRATE is off, so run `foundation migrate`"
        ),
        Fit::TooNew(found) => anyhow::bail!(
            "the database is at schema version {found}, which this program (version {LATEST}) is too \
             old to use; upgrade Foundation"
        ),
    }
}

pub async fn up_to(pool: &PgPool, target: i32) -> anyhow::Result<()> {
    // Detached, so that the session and its lock end however this function does.
    let mut connection = pool.acquire().await?.detach();
    sqlx::query("SELECT pg_advisory_lock(hashtext($1))")
        .bind(LOCK_NAME)
        .execute(&mut connection)
        .await?;
    sqlx::raw_sql(
        "CREATE TABLE IF NOT EXISTS foundation_schema (
             version int PRIMARY KEY, name text, applied_at timestamptz NOT NULL DEFAULT now()
         );
         ALTER TABLE foundation_schema ADD COLUMN IF NOT EXISTS name text",
    )
    .execute(&mut connection)
    .await?;
    if version(&mut connection).await? == 0 {
        baseline(&mut connection).await?;
    }
    let applied = version(&mut connection).await?;
    let wanted = (1..=target)
        .zip(MIGRATIONS)
        .filter(|(number, _)| *number > applied);
    for (number, migration) in wanted {
        let mut done = apply(&mut connection, number, migration).await;
        while done.as_ref().is_err_and(super::is_contention) {
            tracing::warn!(number, "the migration waits for other transactions to end");
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            done = apply(&mut connection, number, migration).await;
        }
        done.map_err(|error| anyhow::anyhow!("{error}"))
            .with_context(|| {
                let need = if number == 1 {
                    " (it needs pgvector, and the right to create extensions)"
                } else {
                    ""
                };
                format!("migration {number} {} failed{need}", migration.name)
            })?;
    }
    Ok(connection.close().await?)
}

async fn apply(
    connection: &mut PgConnection,
    number: i32,
    migration: &Migration,
) -> sqlx::Result<()> {
    // While it waits for a table, every other process's queries wait behind it.
    let mut transaction = connection
        .begin_with("BEGIN; SET LOCAL lock_timeout = '1s'")
        .await?;
    sqlx::raw_sql(migration.sql)
        .execute(&mut *transaction)
        .await?;
    record(&mut transaction, number, migration.name).await?;
    if number == LATEST {
        sqlx::query("UPDATE foundation_schema SET oldest_reader = $2 WHERE version = $1")
            .bind(number)
            .bind(OLDEST_READER)
            .execute(&mut *transaction)
            .await?;
    }
    transaction.commit().await
}

/// Recognises a database from before migrations were recorded.
async fn baseline(connection: &mut PgConnection) -> anyhow::Result<()> {
    if !has_table(connection, "atoms").await? {
        return Ok(());
    }
    let known: bool = sqlx::query_scalar(
        "SELECT array_agg(attname::text) @> '{namespace, content, normalized_content, content_hash,
                search_document, version, access_count}'
         FROM pg_attribute WHERE attrelid = 'atoms'::regclass",
    )
    .fetch_one(&mut *connection)
    .await?;
    ensure!(
        known,
        "this database has an atoms table that is not Foundation's; use another database"
    );
    let mut transaction = connection.begin().await?;
    record(&mut transaction, 1, "legacy-core-baseline").await?;
    if has_table(&mut transaction, "oauth_tokens").await? {
        record(&mut transaction, 2, "legacy-oauth-baseline").await?;
    }
    Ok(transaction.commit().await?)
}

async fn record(connection: &mut PgConnection, version: i32, name: &str) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO foundation_schema (version, name) VALUES ($1, $2)");
    insert
        .bind(version)
        .bind(name)
        .execute(connection)
        .await
        .map(drop)
}

pub async fn has_table(connection: &mut PgConnection, name: &str) -> sqlx::Result<bool> {
    let exists = sqlx::query_scalar("SELECT to_regclass($1) IS NOT NULL");
    exists.bind(name).fetch_one(connection).await
}
