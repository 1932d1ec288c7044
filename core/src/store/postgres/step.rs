//! The change that `commit_step` can apply: one history entry of one owned run.

use super::args::Args;
use super::class_cache::InternedClasses;
use crate::store::sql::Value;
use crate::store::{Change, RunWrite};

/// The arguments of `commit_step`, or `None` if `change` needs `commit_changes`.
pub fn build_step_args<'a>(change: &'a Change, classes: &InternedClasses) -> Option<Args<'a>> {
    // The patterns are exhaustive, so that a new field cannot go unwritten.
    let Change {
        fence: Some(fence),
        runs,
        messages,
        frames,
        queue_guards,
    } = change
    else {
        return None;
    };
    let [
        write @ RunWrite {
            id: _,
            parent_id: _,
            number,
            expected_revision,
            previous_metadata: Some(previous),
            metadata,
            timestamp,
            checkpoint,
            history,
            dedup_records,
            chunks,
            deleted_chunk_groups,
            consumed_message_ids,
            attachments,
            search,
        },
    ] = &runs[..]
    else {
        return None;
    };
    let ([entry], [class_id]) = (&history[..], &classes.ids[..]) else {
        return None;
    };
    let writes_no_other_table = messages.is_empty()
        && frames.is_empty()
        && queue_guards.len() <= 1
        && dedup_records.is_empty()
        && chunks.is_empty()
        && deleted_chunk_groups.is_empty()
        && consumed_message_ids.is_empty()
        && attachments.is_empty()
        && search.index_entries.is_empty()
        && !write.has_state_time_changes()
        && !write.has_queue_changes();
    (writes_no_other_table && previous.owner.is_some() && previous.due_at.is_none()).then(|| {
        let values: [Value; _] = [
            classes.incarnation.into(),
            classes.feed_offset.into(),
            class_id.class.into(),
            class_id.version.into(),
            (*fence).into(),
            (*number).into(),
            (*expected_revision).into(),
            metadata.owner.into(),
            metadata.due_at.into(),
            (*timestamp).into(),
            search.entered_at.into(),
        ];
        Args::new(values)
            .with_bytes(checkpoint)
            .with_values([entry.seq.into()])
            .with_bytes(&entry.bytes)
            .with_values([queue_guards.first().map(|guard| &guard.name[..]).into()])
    })
}
