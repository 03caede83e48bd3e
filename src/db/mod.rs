//! PostgreSQL: the connection pool, migrations, and the server that Foundation runs for itself.

pub mod backup;
pub mod budget;
pub mod embedded;
pub mod migrate;

use std::time::Duration;

use anyhow::{Context, ensure};
use backon::{ConstantBuilder, Retryable};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool, Postgres, Transaction};

use crate::config::Config;

const OLDEST_SUPPORTED_MAJOR: u32 = 16;
/// How long a request waits for a database that is restarting.
const PATIENCE: Duration = Duration::from_secs(5);

/// An open database. The embedded server stays up for as long as any process holds one.
pub struct Database {
    pub pool: PgPool,
    pub embedded: Option<embedded::Server>,
}

#[derive(sqlx::FromRow)]
pub struct Facts {
    pub server: String,
    pub pgvector: String,
    pub is_durable: bool,
    pub atoms: i64,
    pub schema: i32,
}

impl Database {
    /// Of a database that has been migrated.
    pub async fn facts(&self) -> sqlx::Result<Facts> {
        let facts = sqlx::query_as(
            "SELECT current_setting('server_version') AS server, (SELECT extversion FROM pg_extension WHERE extname = 'vector') AS pgvector,
                 current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off' AS is_durable,
                 (SELECT count(*) FROM atoms) AS atoms, (SELECT max(version) FROM foundation_schema) AS schema",
        );
        facts.fetch_one(&self.pool).await
    }

    /// Connects, starting the embedded server if no `DATABASE_URL` is set. Does not migrate.
    pub async fn open(config: &Config) -> anyhow::Result<Self> {
        let (options, embedded) = match &config.database.url {
            Some(url) => (outside_options(url.expose())?, None),
            None => {
                refuse_to_hide_older_install(config).await?;
                let server = embedded::Server::join(&config.storage).await?;
                (server.connect_options(), Some(server))
            }
        };
        let options = options.application_name("foundation");
        // One plain connection first, since the pool would hide the cause behind a timeout.
        let reached = check_server(&options).await;
        let pool = PgPoolOptions::new()
            .max_connections(config.database.pool_size)
            .acquire_timeout(PATIENCE)
            .idle_timeout(Duration::from_secs(60))
            .test_before_acquire(false)
            .before_acquire(|connection, seen| {
                Box::pin(async move {
                    let fresh = seen.idle_for < Duration::from_secs(1);
                    Ok(fresh || connection.ping().await.is_ok())
                })
            })
            .after_release(|connection, _| {
                // Otherwise each connection keeps room for the largest message that it ever carried.
                connection.shrink_buffers();
                Box::pin(async { Ok(true) })
            })
            .connect_lazy_with(options);
        let database = Self { pool, embedded };
        if let Err(error) = reached {
            database.close().await;
            return Err(error);
        }
        Ok(database)
    }

    /// Whether Foundation has a database already. In a developer's shell, `DATABASE_URL` may well be their project's.
    pub async fn exists(config: &Config) -> bool {
        let Some(url) = &config.database.url else {
            return config
                .storage
                .data_dir()
                .is_ok_and(|it| embedded::exists_in(&it));
        };
        let is_ours = async {
            let mut connection = outside_options(url.expose()).ok()?.connect().await.ok()?;
            sqlx::query_scalar("SELECT to_regclass('atom_removals') IS NOT NULL")
                .fetch_one(&mut connection)
                .await
                .ok()
        };
        tokio::time::timeout(PATIENCE, is_ours).await == Ok(Some(true))
    }

    /// Stops the embedded server too, if this is the last process to leave.
    pub async fn close(&self) {
        let _ = tokio::time::timeout(PATIENCE, self.pool.close()).await;
        if let Some(server) = &self.embedded
            && let Err(error) = server.leave().await
        {
            tracing::warn!(error = format!("{error:#}"), "PostgreSQL was left running");
        }
    }
}

/// Without `DATABASE_URL`, Foundation MCP 0.3 used this database. Starting an empty one beside it
/// would look as if every memory were gone. Asked only before the default data directory's first use.
async fn refuse_to_hide_older_install(config: &Config) -> anyhow::Result<()> {
    const OLDER_DEFAULT: &str = "postgresql://foundation:foundation@127.0.0.1/foundation";
    if config.storage.data_dir.is_some() || embedded::exists_in(&config.storage.data_dir()?) {
        return Ok(());
    }
    let look = async {
        migrate::has_table(&mut PgConnection::connect(OLDER_DEFAULT).await?, "atoms").await
    };
    ensure!(
        !matches!(
            tokio::time::timeout(Duration::from_secs(2), look).await,
            Ok(Ok(true))
        ),
        "DATABASE_URL is not set, and Foundation MCP 0.3's default database is here. To keep its memories, \
         set DATABASE_URL={OLDER_DEFAULT}. To start an empty database instead, set FOUNDRY_DATA_DIR"
    );
    Ok(())
}

pub fn outside_options(url: &str) -> anyhow::Result<PgConnectOptions> {
    let expected = "a database URL must look like postgresql://USER:PASSWORD@HOST:5432/DATABASE";
    ensure!(
        url.starts_with("postgresql://") || url.starts_with("postgres://"),
        expected
    );
    url.parse().context(expected)
}

async fn check_server(options: &PgConnectOptions) -> anyhow::Result<()> {
    let place = format!("{}:{}", options.get_host(), options.get_port());
    let connecting = outlasting_restart(|| PgConnection::connect_with(options));
    let connection = (tokio::time::timeout(3 * PATIENCE, connecting).await)
        .map_err(|_| anyhow::anyhow!("no answer"))
        .and_then(|connected| connected.map_err(|error| anyhow::anyhow!("{error}")))
        .with_context(|| format!("cannot connect to PostgreSQL at {place}; check DATABASE_URL"))?;
    let major = connection.server_version_num().unwrap_or(u32::MAX) / 10_000;
    connection.close().await?;
    ensure!(
        major >= OLDEST_SUPPORTED_MAJOR,
        "the server at {place} is PostgreSQL {major}; Foundation needs {OLDEST_SUPPORTED_MAJOR} or newer"
    );
    Ok(())
}

/// Whether the server went away, rather than objected.
pub fn is_disconnection(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) => true,
        sqlx::Error::Database(error) => error.code().is_some_and(|code| code.starts_with("57P0")),
        _ => false,
    }
}

/// A deadlock, or a lock that another transaction kept too long.
pub fn is_contention(error: &sqlx::Error) -> bool {
    error
        .as_database_error()
        .and_then(|it| it.code())
        .is_some_and(|code| code == "40P01" || code == "55P03")
}

/// Repeats `attempt` while the server restarts. Only for what is safe to repeat.
pub async fn outlasting_restart<T, F>(attempt: impl FnMut() -> F) -> sqlx::Result<T>
where
    F: Future<Output = sqlx::Result<T>>,
{
    let pause = Duration::from_millis(50);
    let attempts = ConstantBuilder::new()
        .with_delay(pause)
        .with_max_times(PATIENCE.div_duration_f32(pause) as usize);
    attempt.retry(attempts).when(is_disconnection).await
}

pub async fn begin(pool: &PgPool) -> sqlx::Result<Transaction<'static, Postgres>> {
    // Deciding under a lock is sound only if each statement sees what committed before it.
    outlasting_restart(|| {
        pool.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '10s'")
    })
    .await
}
