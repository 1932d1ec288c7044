//! What the SQLite and PostgreSQL stores share: their queries, rows and batching.

mod adapter;
mod batch;
mod clock;
mod database;
mod format;
mod frames;
mod row;
mod search;
#[cfg(all(feature = "sqlite", feature = "postgres"))]
mod transfer;
mod watched_runs;

pub(super) use self::adapter::SqlStore;
pub(super) use self::clock::SmoothedClock;
pub(super) use self::database::{
    Database, Deletion, MAX_DELETION_BYTES, MAX_TURN_COUNT, Query, RESERVATION_TTL_MS,
};
pub(super) use self::format::Format;
#[cfg(feature = "sqlite")]
pub(super) use self::row::Column;
pub(super) use self::row::{Row, RunCategory, Value, decode_runs, to_i64};
#[cfg(all(feature = "sqlite", feature = "postgres"))]
pub use self::transfer::{Copied, CopyMessage};
