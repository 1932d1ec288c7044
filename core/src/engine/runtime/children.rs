//! Finds a run's children in the store, and frees the IDs of ended runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::error::Error;
use crate::engine::format::checkpoint::Checkpoint;
use crate::engine::format::ids::{
    compute_prefix_range, format_archived_id, list_child_id_prefixes, skip_descendants,
};
use crate::engine::format::messages::ParentRef;
use crate::engine::transaction::output::TransactionOutput;
use crate::store::{
    Change, Direction, OutgoingMessage, RunId, RunNumber, RunRename, RunRow, RunScan,
    RunSummaryRow, ScanKey, ScanSource, Store,
};

const PAGE_SIZE: u32 = 256;

/// Passes each direct child of a run to `visit`.
pub(crate) async fn visit_children(
    store: &dyn Store,
    parent_id: &str,
    mut visit: impl FnMut(RunSummaryRow) + Send,
) -> Result<(), Error> {
    for prefix in list_child_id_prefixes(parent_id) {
        let ids = compute_prefix_range(&prefix);
        let [start, end] = [ids.start, ids.end].map(|id| ScanKey {
            value: id.into(),
            number: 0,
        });
        let mut scan = RunScan {
            source: ScanSource::Ids,
            range: start..end,
            direction: Direction::Forward,
            limit: PAGE_SIZE,
        };
        while let keys = store.scan_runs(&scan).await?
            && let Some(last) = keys.last()
        {
            let numbers = Vec::from_iter(keys.iter().map(|key| RunNumber(key.number)));
            for row in store.load_search_rows(&numbers).await? {
                if row.summary.parent_id.as_deref() == Some(parent_id) {
                    visit(row.summary);
                }
            }
            if keys.len() < PAGE_SIZE as usize {
                break;
            }
            scan.range.start = match skip_descendants(&last.value, prefix.len()) {
                Some(value) => ScanKey { value, number: 0 },
                None => ScanKey {
                    value: last.value.clone(),
                    number: last.number + 1,
                },
            };
        }
    }
    Ok(())
}

/// Adds the messages for all live children to the change. Only a commit of the run creates its
/// children, so the change conflicts if one is missed.
pub(super) async fn address_child_messages(
    store: &dyn Store,
    output: &mut TransactionOutput,
) -> Result<(), Error> {
    let contents = &output.child_messages;
    let Some(change) = output.change.as_mut().filter(|_| !contents.is_empty()) else {
        return Ok(());
    };
    let Change { runs, messages, .. } = Arc::make_mut(change);
    let add_messages = |child: RunSummaryRow| {
        let contents = contents.iter().filter(|_| child.metadata.status.is_live());
        messages.extend(contents.map(|bytes| OutgoingMessage {
            receiver_id: child.id.clone(),
            bytes: bytes.clone(),
            reaches_ended_run: false,
        }));
    };
    Box::pin(visit_children(store, &runs[0].id, add_messages)).await
}

/// After `change` has conflicted, archives the ended runs that have the IDs of its new children.
/// Returns the IDs that stay in use, each with its run's parent.
pub(super) async fn resolve_child_conflicts(
    store: &dyn Store,
    change: &Change,
) -> Result<BTreeMap<RunId, Option<ParentRef>>, Error> {
    let (children, mut taken_ids) = (&change.runs[1..], BTreeMap::new());
    if children.is_empty() {
        return Ok(taken_ids);
    }
    let read_parent = |bytes: &[u8]| Checkpoint::unpack(bytes).ok()?.parent;
    let ids = Vec::from_iter(children.iter().map(|child| child.id.clone()));
    for (child, revision) in children.iter().zip(store.load_revisions(&ids).await?) {
        if revision.is_some()
            && let Some(row) = store.load_run(&child.id).await?
        {
            let holder = read_parent(&row.checkpoint);
            // Another process may have started this same child, or a later one, meanwhile.
            let is_earlier =
                (holder.zip(read_parent(&child.checkpoint))).is_none_or(|(old, new)| {
                    old.run_number != new.run_number || old.invocation_id < new.invocation_id
                });
            if is_earlier && !row.metadata.status.is_live() && row.metadata.owner.is_none() {
                archive_run(store, &row).await?;
            } else {
                taken_ids.insert(row.id, holder);
            }
        }
    }
    Ok(taken_ids)
}

/// Frees the ID of an ended run, unless a worker owns the run.
pub(crate) async fn archive_run(store: &dyn Store, row: &RunRow) -> Result<(), Error> {
    let rename = RunRename {
        number: row.number,
        old_id: row.id.clone(),
        new_id: format_archived_id(&row.id, row.number).into(),
    };
    Ok(store.rename_run(&rename).await?)
}
