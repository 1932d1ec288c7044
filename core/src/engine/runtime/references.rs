//! Keeps one run's blobs, logs and secrets from another run that only names them.

use std::collections::BTreeSet;

use crate::engine::error::Error;
use crate::store::{AttachmentId, Change, Store};

/// Returns the references from outside in `change` that its run does not hold. Those of a new
/// child run are checked against its parent. Without such references it does not read the store.
pub(super) async fn find_foreign_references(
    store: &dyn Store,
    change: &Change,
) -> Result<BTreeSet<AttachmentId>, Error> {
    let candidate_ids = change.list_unverified_ids();
    if candidate_ids.is_empty() {
        return Ok(BTreeSet::new());
    }
    let mut ids: BTreeSet<_> = candidate_ids.iter().copied().collect();
    for id in store
        .filter_held_attachments(change.runs[0].number, &candidate_ids)
        .await?
    {
        ids.remove(&id);
    }
    Ok(ids)
}
