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
        let passing = crate::db::is_disconnection(&error) || matches!(error, sqlx::Error::PoolTimedOut)
            // A deadlock, or a lock that another transaction kept too long.
            || error.as_database_error().and_then(|it| it.code()).is_some_and(|code| code == "40P01" || code == "55P03");
        // Only the message is kept: PostgreSQL's detail line can quote a row.
        let said = error
            .as_database_error()
            .map_or_else(|| error.to_string(), |it| it.message().to_owned());
        tracing::warn!(error = said, "database call failed");
        Self::Unavailable(match passing {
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
