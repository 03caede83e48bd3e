//! Why an operation failed, in words that a caller can act on.

use uuid::Uuid;

use crate::auth::Denied;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("Atom not found: {0}")]
    NotFound(Uuid),
    /// The request cannot be carried out as it stands.
    #[error("{0}")]
    Invalid(String),
    /// Something that the request needs is down.
    #[error("{0}")]
    Unavailable(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let passing = crate::db::is_disconnection(&error)
            || matches!(error, sqlx::Error::PoolTimedOut)
            || crate::db::is_contention(&error);
        // Only the message is kept: PostgreSQL's detail line can quote a row.
        let said = error
            .as_database_error()
            .map_or_else(|| error.to_string(), |it| it.message().to_owned());
        metrics::counter!("foundation_db_errors_total").increment(1);
        tracing::warn!(error = said, "database call failed");
        Self::Unavailable(match passing {
            true if crate::db::embedded::is_out_of_space() => {
                "The database's disk is full. Free some space and retry; nothing stored is lost"
                    .to_owned()
            }
            true => format!("The database is unavailable ({said}); retry shortly"),
            false => format!("The database refused the request: {said}"),
        })
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::Unavailable("The request failed inside the server; retry shortly".to_owned())
    }
}
