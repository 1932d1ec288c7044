//! Durable storage for runs: [`open`] a store by its URL, or copy one from SQLite to PostgreSQL.
//!
//! A store knows nothing of workflows. It holds opaque bytes and a few columns to search by. Two
//! guards protect each write: the run's revision and the worker's lease.

mod access;
mod attachment;
mod change;
mod command;
mod contract;
#[cfg(all(feature = "sqlite", feature = "postgres"))]
mod copy;
mod error;
mod frames;
mod name_hash;
mod notification;
mod notification_queue;
mod open;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
mod run;
mod scheduling;
mod search;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod subqueue;

pub use self::access::Access;
pub use self::attachment::AttachmentId;
pub use self::contract::Store;
#[cfg(all(feature = "sqlite", feature = "postgres"))]
pub use self::copy::copy;
pub use self::error::{StoreError, StoreResult};
pub(crate) use self::internal::*;
pub use self::open::open;
pub use self::query::{Count, Filter};
pub use self::run::{Millis, Name, RunId, RunNumber, Status, Version};
#[cfg(all(feature = "sqlite", feature = "postgres"))]
pub use self::sql::Copied;
#[cfg(feature = "sqlite")]
pub use self::sqlite::Memory;

/// The records of the [`Store`] trait, for this project's own tests. They change without notice.
#[doc(hidden)]
pub mod internal {
    pub use super::attachment::{Attachment, AttachmentId, AttachmentKind, Attachments};
    pub use super::change::{
        Change, Chunk, CommitOutcome, InboxMessage, MAX_CHANGE_BYTES, OutgoingMessage, RunWrite,
    };
    pub use super::command::{RunCommand, Statement};
    pub use super::frames::{FrameBatch, FrameFilter, FrameRow};
    pub use super::name_hash::NameHash;
    pub use super::notification::{
        ChangedRuns, DueRuns, Notification, decode_message, encode_messages, list_notifications,
    };
    pub use super::notification_queue::{NotificationQueue, Subscribers};
    pub use super::query::{
        Definition, Direction, FeedCursor, FeedEntry, HistoryRange, HistoryRow, RunSummaryRow,
    };
    pub use super::run::{QueueWait, RunMetadata, RunRow, WorkerId};
    pub use super::scheduling::{
        AdmitRequest, AdmitResponse, AdmittedRun, ClaimRequest, ClaimResponse, Fairness, LeaseRow,
        QueueGuard, QueueLimits, Rate,
    };
    pub use super::search::{
        CategoryCount, CategoryFilter, IndexId, IndexKeyFilter, RunRename, RunScan, ScanKey,
        ScanSource, SearchRow, SearchUpdate,
    };
    pub use super::subqueue::{PartitionPermits, QueueUsage, Subqueue, format_partition_name};
}
