//! Classifying the errors of statements.

use tokio_postgres::error::{DbError, Severity, SqlState};

use super::connection::format_error_chain;
use crate::store::StoreError;

#[doc(hidden)]
impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(server_error) => classify_server_error(server_error),
            None => Self::Unavailable(format_error_chain(&error)),
        }
    }
}

/// The engine repeats a write for as long as it is `Unavailable`. So that variant is only for a lost
/// connection, after which the outcome is unknown, and for contention, which a retry resolves.
fn classify_server_error(error: &DbError) -> StoreError {
    // The error's detail is left out, because it quotes rows.
    let message = error.message().to_owned();
    let code = error.code();
    let class = code.code().get(..2).unwrap_or_default();
    let ends_session = matches!(
        error.parsed_severity(),
        Some(Severity::Fatal | Severity::Panic)
    );
    match *code {
        _ if class == "28" => StoreError::Denied(message),
        SqlState::INSUFFICIENT_PRIVILEGE => StoreError::Denied(message),
        SqlState::INVALID_CATALOG_NAME => StoreError::Missing(message),
        // `transaction_timeout` ends the session, but never once the commit has begun.
        _ if code.code() == "25P04" => StoreError::TimedOut(message),
        _ if ends_session => StoreError::Unavailable(message),
        SqlState::QUERY_CANCELED | SqlState::LOCK_NOT_AVAILABLE => StoreError::TimedOut(message),
        SqlState::DISK_FULL => StoreError::Full,
        SqlState::READ_ONLY_SQL_TRANSACTION => StoreError::ReadOnly(message),
        SqlState::FOREIGN_KEY_VIOLATION => StoreError::MissingAttachment,
        SqlState::DATA_CORRUPTED | SqlState::INDEX_CORRUPTED => StoreError::Corrupt(message),
        // Connection errors, deadlocks and shutdowns.
        _ if matches!(class, "08" | "40" | "57") => StoreError::Unavailable(message),
        SqlState::TOO_MANY_CONNECTIONS => StoreError::Unavailable(message),
        _ => StoreError::Failed(message),
    }
}
