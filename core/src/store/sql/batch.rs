//! Dividing a batch of changes into transactions.

use std::iter::repeat_n;
use std::sync::Arc;

use super::database::Database;
use crate::store::{Change, CommitOutcome, MAX_CHANGE_BYTES, StoreError, StoreResult};

/// Far below what PostgreSQL accepts in one message, and far above where sharing a flush matters.
const MAX_BATCH_BYTES: usize = 64 << 20;

/// Commits `batch` in one transaction if it can. A batch that is too large or fails is bisected,
/// which isolates the change at fault. Savepoints cannot do that: on a full disk, SQLite rolls
/// back the whole transaction.
pub async fn commit_changes<D: Database>(
    database: &D,
    batch: &[Arc<Change>],
) -> Vec<StoreResult<CommitOutcome>> {
    let mut results = Vec::with_capacity(batch.len());
    let (mut next, mut pending) = (Some(batch), Vec::new());
    while let Some(changes) = next.take().or_else(|| pending.pop()) {
        let byte_count = changes.iter().map(|change| change.byte_count()).sum();
        let is_divisible = changes.len() > 1;
        let limit = if is_divisible {
            MAX_BATCH_BYTES
        } else {
            MAX_CHANGE_BYTES
        };
        let result = if byte_count > limit {
            Err(StoreError::TooLarge { byte_count, limit })
        } else {
            database.commit_batch(changes).await
        };
        match result {
            Ok(outcomes) => results.extend(outcomes.into_iter().map(Ok)),
            Err(error) if is_divisible && can_one_change_cause::<D>(&error) => {
                let (first, second) = changes.split_at(find_midpoint(changes, byte_count));
                pending.extend([second, first]);
            }
            Err(error) => results.extend(repeat_n(Err(error), changes.len())),
        }
    }
    results
}

fn can_one_change_cause<D: Database>(error: &StoreError) -> bool {
    match error {
        StoreError::Unavailable(_) => false,
        StoreError::TimedOut(_) => D::HAS_STATEMENT_TIMEOUTS,
        _ => true,
    }
}

/// The index that divides `changes` into two non-empty slices of about equal size in bytes. Each
/// attempt that includes a slow change costs a timeout, and this isolates a large one in two splits.
fn find_midpoint(changes: &[Arc<Change>], byte_count: usize) -> usize {
    let mut prefix_bytes = 0;
    let first_half = changes.iter().take_while(|change| {
        prefix_bytes += change.byte_count();
        prefix_bytes <= byte_count / 2
    });
    first_half.count().clamp(1, changes.len() - 1)
}
