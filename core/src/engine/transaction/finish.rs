//! Turns a transaction into the change to commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::output::{AttemptIds, TransactionOutput};
use super::state::RunTransaction;
use crate::engine::format::encoding::pack;
use crate::engine::format::ids::LocalId;
use crate::engine::format::invocation::EffectInvocation;
use crate::store::{Change, RunWrite};

/// During a fan-out, a snapshot that is larger than this is kept out of the checkpoint.
const MAX_INLINE_SNAPSHOT_BYTES: usize = 512;

impl RunTransaction<'_> {
    pub fn finish(mut self, claimed_attempts: AttemptIds) -> TransactionOutput {
        self.record_remaining_successes();
        self.report_usage_to_parent();
        self.spill_items_in_doubt();
        self.spill_compensations();
        self.store_snapshot();
        let deleted_group_ids = self.delete_unused_groups();
        let wake_at = self.update_metadata();

        let was_owner = self.worker_id.is_some()
            && self
                .previous
                .is_some_and(|previous| previous.metadata.owner == self.worker_id);
        // A process that does not own the run leaves the scheduling to the one that does.
        let unchanged = self.previous.filter(|previous| {
            previous.checkpoint == self.run.checkpoint
                && self.writes.consumed_message_ids.is_empty()
                && (!was_owner
                    || previous.metadata == self.run.metadata && previous.crash_count == 0)
        });
        let child_messages = std::mem::take(&mut self.writes.child_messages);
        let change = match unchanged {
            Some(previous) => {
                self.run = previous.clone();
                None
            }
            None => Some(Arc::new(self.build_change(was_owner, deleted_group_ids))),
        };
        TransactionOutput {
            change,
            child_messages,
            owner: self.worker_id.filter(|_| self.is_owner()),
            claimed_attempts,
            effects_pending_cancel: self.blocked.effects_pending_cancel,
            wake_at,
            starts_probe: self.flags.starts_probe,
            needs_worker_ids: self.flags.needs_worker_ids,
            steps: self.steps,
            run: Some(Arc::new(self.run)),
        }
    }

    fn store_snapshot(&mut self) {
        let has_fan_out = self
            .run
            .checkpoint
            .invocations
            .iter()
            .any(EffectInvocation::is_fan_out);
        if has_fan_out && self.run.snapshot.bytes.len() > MAX_INLINE_SNAPSHOT_BYTES {
            self.spill_snapshot();
        }
        self.run.checkpoint.snapshot = match self.run.checkpoint.spilled_group_id {
            Some(_) => Bytes::new(),
            None => self.run.snapshot.bytes.clone(),
        };
    }

    /// Returns the stored groups that the checkpoint no longer refers to.
    fn delete_unused_groups(&mut self) -> Vec<LocalId> {
        let mut unused_ids = BTreeSet::new();
        if let Some(previous) = self.previous {
            previous
                .checkpoint
                .group_ids()
                .for_each(|id| _ = unused_ids.insert(id));
        }
        if unused_ids.is_empty() && self.writes.chunks.is_empty() {
            return Vec::new();
        }
        let used_ids: BTreeSet<_> = self.run.checkpoint.group_ids().collect();
        let groups = &mut self.run.groups;
        self.writes
            .chunks
            .retain(|chunk| used_ids.contains(&chunk.group_id));
        groups.snapshots.retain(|id, _| used_ids.contains(id));
        groups.item_inputs.retain(|id, _| used_ids.contains(id));
        groups.spilled_items.retain(|id, _| used_ids.contains(id));
        let checkpoint = &self.run.checkpoint;
        (groups.key_indexes).retain(|&id, _| checkpoint.find_invocation_index(id).is_some());
        unused_ids.retain(|id| !used_ids.contains(id));
        unused_ids.into_iter().collect()
    }

    fn build_change(&mut self, was_owner: bool, deleted_chunk_groups: Vec<LocalId>) -> Change {
        let fence = self.worker_id.filter(|_| was_owner || self.is_owner());
        let search = self.build_search_update();
        let (run, writes) = (&mut self.run, std::mem::take(&mut self.writes));
        let dedup_records = writes.dedup_records.into_iter();
        let write = RunWrite {
            id: run.id.clone(),
            number: run.number,
            parent_id: run.parent_id.clone(),
            expected_revision: run.revision,
            previous_metadata: self.previous.map(|previous| previous.metadata.clone()),
            metadata: run.metadata.clone(),
            timestamp: self.context.now,
            checkpoint: run.checkpoint.pack(),
            history: writes.history,
            dedup_records: dedup_records
                .map(|(key, record)| (key, pack(&record)))
                .collect(),
            chunks: writes.chunks,
            deleted_chunk_groups,
            consumed_message_ids: writes.consumed_message_ids,
            attachments: writes.attachments,
            search,
        };
        (run.revision, run.updated_at, run.crash_count) = (run.revision + 1, self.context.now, 0);
        let mut runs = Vec::with_capacity(1 + writes.children.len());
        runs.push(write);
        runs.extend(writes.children);
        Change {
            fence,
            runs,
            messages: writes.messages,
            frames: Vec::new(),
            queue_guards: Vec::new(),
        }
    }
}
