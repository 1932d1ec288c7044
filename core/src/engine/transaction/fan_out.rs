//! The items of an effect. Only a bounded number is in the checkpoint, however many there are: the
//! rest are not opened yet, have their result in a chunk, or are in doubt and spilled to one.

use std::sync::Arc;

use super::input::EffectRoute;
use super::state::{ItemPosition, RunTransaction};
use crate::data::DataError;
use crate::engine::definition::input::Payload;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::snapshot::SharedSnapshot;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::engine::format::encoding::pack;
use crate::engine::format::history::EffectResults;
use crate::engine::format::ids::LocalId;
use crate::engine::format::invocation::{
    EffectInvocation, EffectItem, ItemStatus, MAX_ITEM_COUNT, SpilledBatch,
};
use crate::machine::Outcome;
use crate::machine::table::EffectId;

/// The limit on the items of one fan-out, and separately on their results.
const MAX_FAN_OUT_BYTES: u64 = 256 << 20;
/// Items in doubt are spilled once the checkpoint has more than this many.
const SPILL_BATCH_SIZE: usize = 256;
/// A fan-out opens no more items once this many outcomes could not be stored. The run then parks,
/// and the fan-out continues after an operator has acted.
const MAX_UNSTORABLE_ITEMS: usize = 256;

/// The encoded items of `effect`, or `None` if it is not a fan-out.
pub(super) fn list_fan_out_items(
    definition: &WorkflowDefinition,
    effect: EffectId,
    snapshot: &SharedSnapshot,
) -> Result<Option<Vec<Payload>>, Error> {
    let row = &definition.table.effects[effect];
    if !row.each {
        return Ok(None);
    }
    let items = catch_user_panic(|| Ok(definition.effects[effect].code.list_items(snapshot)?))?;
    let byte_count: u64 = items.iter().map(|item| item.bytes.len() as u64).sum();
    if items.len() > MAX_ITEM_COUNT || byte_count > MAX_FAN_OUT_BYTES {
        let reason = format!(
            "`{}` has {} items of {byte_count} bytes; the limits are {MAX_ITEM_COUNT} items and \
             {MAX_FAN_OUT_BYTES} bytes",
            row.name,
            items.len()
        );
        return Err(Error::invalid("the fan-out", reason));
    }
    Ok(Some(items))
}

impl RunTransaction<'_> {
    /// Opens the next items of each effect, up to the fan-out concurrency.
    pub fn open_items(&mut self, definition: &WorkflowDefinition) {
        for index in 0..self.run.checkpoint.invocations.len() {
            let invocation = &self.run.checkpoint.invocations[index];
            let has_more = invocation.opened_count < invocation.item_count
                || !invocation.spilled_batches.is_empty();
            let is_attempted = |(_, row)| {
                self.context.router.route_effect(&definition.version, row) != EffectRoute::ChildRuns
            };
            if has_more
                && definition
                    .find_effect(&invocation.effect_name)
                    .is_some_and(is_attempted)
            {
                self.open_invocation_items(index);
            }
        }
    }

    fn open_invocation_items(&mut self, index: usize) {
        let (now, concurrency) = (self.context.now, self.context.fan_out_concurrency);
        let count_active =
            |items: &[EffectItem]| items.iter().filter(|item| !item.is_stalled()).count();
        while let invocation = &self.run.checkpoint.invocations[index]
            && count_active(&invocation.items) < concurrency
            && let Some(batch) = invocation
                .spilled_batches
                .iter()
                .position(|batch| batch.is_retried)
        {
            self.restore_batch(index, batch);
        }

        let checkpoint = &mut self.run.checkpoint;
        let invocation = &mut checkpoint.invocations[index];
        // A fan-out that has begun continues, because a migration waits for all of it.
        let due_at = match invocation.attempt_count {
            0 => now.max(checkpoint.paused_until),
            _ => now,
        };
        let is_unstorable = |item: &&EffectItem| matches!(item.status, ItemStatus::Unstorable(_));
        if invocation.items.iter().filter(is_unstorable).count() < MAX_UNSTORABLE_ITEMS {
            let capacity = concurrency.saturating_sub(count_active(&invocation.items));
            let unopened = (invocation.opened_count..invocation.item_count).take(capacity);
            invocation.opened_count += unopened.len() as u32;
            // A vector would otherwise begin with four, and most effects have one.
            if invocation.item_count == 1 {
                invocation.items.reserve_exact(unopened.len());
            }
            invocation
                .items
                .extend(unopened.map(|item| EffectItem::new(item, due_at)));
        }

        // An item in doubt stays in the checkpoint as long as there is one, to stand for them all.
        if invocation.items.is_empty() && !invocation.spilled_batches.is_empty() {
            self.restore_batch(index, 0);
        }
    }

    /// Finds an open item, and moves it into the checkpoint if it was spilled.
    pub fn find_open_item(
        &mut self,
        invocation_id: LocalId,
        item_index: u32,
    ) -> Option<ItemPosition> {
        let invocation = self.run.checkpoint.find_invocation_index(invocation_id)?;
        let find = |items: &[EffectItem]| items.iter().position(|item| item.index == item_index);
        if find(&self.run.checkpoint.invocations[invocation].items).is_none() {
            let mut batches = self.run.checkpoint.invocations[invocation]
                .spilled_batches
                .iter();
            let batch = batches
                .position(|batch| find(self.run.get_spilled_items(batch.group_id)).is_some())?;
            self.restore_batch(invocation, batch);
        }
        let item = find(&self.run.checkpoint.invocations[invocation].items)?;
        Some(ItemPosition { invocation, item })
    }

    /// Moves the items of a spilled batch back into the checkpoint.
    pub fn restore_batch(&mut self, invocation_index: usize, batch_index: usize) {
        let batch = self.run.checkpoint.invocations[invocation_index]
            .spilled_batches
            .remove(batch_index);
        let mut items = self.run.get_spilled_items(batch.group_id).to_vec();
        for item in items.iter_mut().filter(|_| batch.is_retried) {
            item.retry(self.context.now);
        }
        self.run.checkpoint.invocations[invocation_index]
            .items
            .extend(items);
    }

    pub fn spill_items_in_doubt(&mut self) {
        let is_in_doubt = |item: &EffectItem| matches!(item.status, ItemStatus::InDoubt(_));
        for index in 0..self.run.checkpoint.invocations.len() {
            while let items = &mut self.run.checkpoint.invocations[index].items
                && items.iter().filter(|item| is_in_doubt(item)).count() > SPILL_BATCH_SIZE
            {
                let batch = items
                    .extract_if(.., |item| is_in_doubt(item))
                    .take(SPILL_BATCH_SIZE);
                let batch: Arc<[EffectItem]> = batch.collect();
                let group_id = self.allocate_id();
                self.writes.add_group(group_id, pack(&batch));
                self.run.groups.spilled_items.insert(group_id, batch);
                self.run.checkpoint.invocations[index]
                    .spilled_batches
                    .push(SpilledBatch {
                        group_id,
                        is_retried: false,
                    });
            }
        }
    }

    /// The outcome of an invocation that [has one](EffectInvocation::has_outcome). `None` if the
    /// last results of a fan-out have to be committed before all can be read.
    pub fn collect_results(
        &self,
        invocation: &EffectInvocation,
    ) -> Result<Option<EffectResults>, Error> {
        if let Some(doubt) = invocation.find_doubt() {
            let payload = Payload::from_untyped_outcome(&Outcome::Unknown(doubt));
            return Ok(Some(EffectResults::One(payload.bytes)));
        }
        if let Some(result) = &invocation.result {
            return Ok(Some(EffectResults::One(result.clone())));
        }
        if invocation.result_byte_count > MAX_FAN_OUT_BYTES {
            let reason = format!(
                "take {} bytes, over the limit of {MAX_FAN_OUT_BYTES}: return each in a `Blob`",
                invocation.result_byte_count
            );
            return Err(Error::invalid("the results of the fan-out", reason));
        }
        let item_count = invocation.item_count as usize;
        if let Some(results) = self.rows.fan_out_results.get(&invocation.id) {
            return match results.len() == item_count {
                true => Ok(Some(EffectResults::Each(results.clone()))),
                false => Err(DataError::Damaged.into()),
            };
        }
        // If this transaction has received every result, its step needs no commit of its own.
        let chunks = self.writes.chunks.iter();
        let mut chunks = Vec::from_iter(chunks.filter(|chunk| chunk.group_id == invocation.id));
        chunks.sort_unstable_by_key(|chunk| chunk.index);
        let results = chunks.iter().map(|chunk| chunk.bytes.clone().into());
        Ok((chunks.len() == item_count).then(|| EffectResults::Each(results.collect())))
    }
}
