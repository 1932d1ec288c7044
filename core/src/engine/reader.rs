//! Reads runs and their histories from the store, and decodes them.

use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Handle;

use super::definition::registry::WorkflowRegistry;
use super::definition::snapshot::SharedSnapshot;
use super::error::Error;
use super::fan_out_cache::FanOutCache;
use super::format::checkpoint::Checkpoint;
use super::format::encoding::unpack;
use super::format::history::HistoryRecord;
use super::format::ids::{LocalId, format_archived_id, parse_run_id};
use super::format::invocation::{EffectInvocation, EffectItem, SpilledKeyRange, SpilledKeys};
use super::replay::{Replay, ReplayPosition, Replayer};
use super::run::{FanOutInputs, GroupCache, KeyIndex, LoadedRun, StoredSnapshot};
use super::time::MAX_MILLIS;
use crate::data::{DataError, Digest};
use crate::store::{Access, Chunk, Direction, HistoryRange, RunId, RunNumber, RunRow, Store};

/// How many entries of a history are read at once.
pub(crate) const HISTORY_PAGE_SIZE: u32 = 256;

/// Records with their sequence numbers.
pub(crate) type HistoryPage = Vec<(u64, HistoryRecord)>;

pub(crate) struct RunReader {
    store: Arc<dyn Store>,
    registry: Arc<WorkflowRegistry>,
    access: Access,
    runtime: Handle,
    pub(super) fan_outs: FanOutCache,
}

impl RunReader {
    pub fn new(
        store: Arc<dyn Store>,
        registry: Arc<WorkflowRegistry>,
        access: Access,
        runtime: Handle,
    ) -> Self {
        Self {
            store,
            registry,
            access,
            runtime,
            fan_outs: FanOutCache::default(),
        }
    }

    /// Like [`load_run`](Self::load_run), for an ID that a caller passed.
    pub async fn find_run(&self, id: &str) -> Result<LoadedRun, Error> {
        self.load_run(&parse_run_id(id)?).await
    }

    pub async fn load_run(&self, id: &RunId) -> Result<LoadedRun, Error> {
        loop {
            let row = self.store.load_run(id).await?;
            let row = row.ok_or_else(|| Error::UnknownRun { run: id.clone() })?;
            if let Some(run) = self.decode_read_row(&row).await? {
                return Ok(run);
            }
        }
    }

    /// Like [`decode_run`](Self::decode_run), for a caller that keeps no copy of the run.
    pub async fn decode_read_row(&self, row: &RunRow) -> Result<Option<LoadedRun>, Error> {
        let run = self.decode_run(row, None).await?;
        Ok(run.inspect(|run| self.fan_outs.record_read(run)))
    }

    /// Loads the run `number`, which may have been archived since it had `id`. If it was deleted,
    /// the result is that of [`load_run`](Self::load_run).
    pub async fn load_numbered_run(
        &self,
        id: &RunId,
        number: RunNumber,
    ) -> Result<LoadedRun, Error> {
        let current = self.load_run(id).await;
        match &current {
            Ok(run) if run.number != number => {}
            Err(Error::UnknownRun { .. }) => {}
            _ => return current,
        }
        let archived_id = format_archived_id(id, number).into();
        match Box::pin(self.load_run(&archived_id)).await {
            Err(Error::UnknownRun { .. }) => current,
            archived => archived,
        }
    }

    /// Decodes a row and reads the groups that it refers to, except those that `cached` or `fan_outs` has.
    /// Returns `None` if a later revision has deleted one of them.
    pub async fn decode_run(
        &self,
        row: &RunRow,
        cached: Option<&LoadedRun>,
    ) -> Result<Option<LoadedRun>, Error> {
        let version = &row.metadata.version;
        let checkpoint = Checkpoint::unpack(&row.checkpoint)
            .map_err(|cause| Error::unreadable(&row.id, version, cause))?;
        let earlier = self.fan_outs.get(row.number, &checkpoint);
        let cached = (cached.into_iter().chain(earlier.as_deref()))
            .find(|run| run.number == row.number && run.metadata.version == *version);
        let Some(groups) = self
            .load_groups(row, &checkpoint, cached.map(|run| &run.groups))
            .await?
        else {
            return Ok(None);
        };
        let spilled = checkpoint
            .spilled_group_id
            .and_then(|id| groups.snapshots.get(&id));
        let unchanged = cached
            .map(|run| &run.snapshot)
            .filter(|cached| cached.bytes == checkpoint.snapshot);
        let snapshot = spilled.or(unchanged).cloned();
        Ok(Some(LoadedRun {
            id: row.id.clone(),
            number: row.number,
            parent_id: row.parent_id.clone(),
            revision: row.revision,
            metadata: row.metadata.clone(),
            created_at: row.created_at,
            updated_at: row.updated_at,
            crash_count: row.crash_count,
            may_be_restored: true,
            definition: self.registry.get(version).cloned(),
            snapshot: snapshot.unwrap_or_else(|| {
                self.decode_snapshot(row, &checkpoint, checkpoint.snapshot.clone())
            }),
            checkpoint,
            groups,
        }))
    }

    fn decode_snapshot(
        &self,
        row: &RunRow,
        checkpoint: &Checkpoint,
        bytes: Bytes,
    ) -> StoredSnapshot {
        let version = &row.metadata.version;
        let may_step = row.metadata.status.is_live() && self.access != Access::ReadOnly;
        let decoded = self.registry.require(version).and_then(|definition| {
            if may_step && definition.graph_fingerprint != checkpoint.graph_fingerprint {
                let (run, version) = (row.id.clone(), version.clone().into());
                return Err(Error::OtherGraph { run, version });
            }
            definition.decode_lossless(&bytes)
        });
        let decoded = decoded.map_err(|error| match error {
            Error::Data(cause) => Arc::new(Error::unreadable(&row.id, version, cause)),
            error => Arc::new(error),
        });
        StoredSnapshot { bytes, decoded }
    }

    async fn load_groups(
        &self,
        row: &RunRow,
        checkpoint: &Checkpoint,
        cached: Option<&GroupCache>,
    ) -> Result<Option<GroupCache>, Error> {
        let mut groups = GroupCache::default();
        for id in checkpoint.snapshot_group_ids() {
            let known = groups
                .snapshots
                .get(&id)
                .or_else(|| cached?.snapshots.get(&id));
            let decode = |bytes: Vec<u8>| Ok(self.decode_snapshot(row, checkpoint, bytes.into()));
            let Some(snapshot) = self.load_group(row, id, known, decode).await? else {
                return Ok(None);
            };
            groups.snapshots.insert(id, snapshot);
        }
        for invocation in &checkpoint.invocations {
            // Child runs that have all been started no longer need their inputs.
            let needs_inputs =
                invocation.opened_count < invocation.item_count || !invocation.items.is_empty();
            let Some(id) = invocation
                .item_group_id
                .filter(|_| needs_inputs || !invocation.spilled_batches.is_empty())
            else {
                continue;
            };
            let known = cached.and_then(|cached| cached.item_inputs.get(&id));
            let Some(inputs) = self
                .load_group(row, id, known, |bytes| {
                    unpack(&bytes).map(FanOutInputs::new)
                })
                .await?
            else {
                return Ok(None);
            };
            groups.item_inputs.insert(id, inputs);
        }
        for id in checkpoint.batch_group_ids() {
            let known = cached.and_then(|cached| cached.spilled_items.get(&id));
            let Some(items) = self
                .load_group(row, id, known, |bytes| decode_items(&bytes))
                .await?
            else {
                return Ok(None);
            };
            groups.spilled_items.insert(id, items);
        }
        for invocation in &checkpoint.invocations {
            if invocation.list_spilled_keys().next().is_none() {
                continue;
            }
            let index = match cached.and_then(|cached| cached.key_indexes.get(&invocation.id)) {
                None => Box::pin(self.load_key_index(row, invocation)).await?,
                known => known.cloned(),
            };
            let Some(index) = index else {
                return Ok(None);
            };
            groups.key_indexes.insert(invocation.id, index);
        }
        Ok(Some(groups))
    }

    /// `None` if a later revision has deleted one of the invocation's groups of keys.
    async fn load_key_index(
        &self,
        row: &RunRow,
        invocation: &EffectInvocation,
    ) -> Result<Option<Arc<KeyIndex>>, Error> {
        let mut spilled = Vec::new();
        for keys in Vec::from_iter(invocation.list_spilled_keys()) {
            let Some(chunks) = self.load_group_chunks(row, keys.group_id).await? else {
                return Ok(None);
            };
            let ranges = decode_key_ranges(keys, &chunks)
                .map_err(|cause| Error::unreadable(&row.id, &row.metadata.version, cause))?;
            spilled.extend(ranges);
        }
        spilled.sort_by_key(|spilled| spilled.position);
        let ranges = spilled.into_iter().map(|spilled| spilled.range);
        Ok(Some(KeyIndex::new(invocation, ranges)))
    }

    /// The content of a group that has one chunk. `None` if a later revision has deleted it.
    async fn load_group<T: Clone>(
        &self,
        row: &RunRow,
        id: LocalId,
        cached: Option<&T>,
        decode: impl FnOnce(Vec<u8>) -> Result<T, DataError>,
    ) -> Result<Option<T>, Error> {
        if cached.is_some() {
            return Ok(cached.cloned());
        }
        let Some(mut chunks) = self.load_group_chunks(row, id).await? else {
            return Ok(None);
        };
        let bytes = chunks.pop().map(|chunk| chunk.bytes);
        let content = bytes.ok_or(DataError::Damaged).and_then(decode).map(Some);
        content.map_err(|cause| Error::unreadable(&row.id, &row.metadata.version, cause))
    }

    /// `None` if there are none, and the run has a later revision that may have deleted them.
    async fn load_group_chunks(
        &self,
        row: &RunRow,
        id: LocalId,
    ) -> Result<Option<Vec<Chunk>>, Error> {
        let chunks = self.store.load_chunks(row.number, id).await?;
        let is_outdated = chunks.is_empty()
            && self
                .store
                .load_revisions(std::slice::from_ref(&row.id))
                .await?
                != [Some((row.number, row.revision))];
        Ok((!is_outdated).then_some(chunks))
    }

    /// At most `limit` records from `start_seq` on. The future borrows nothing.
    pub fn read_history(
        &self,
        run: &LoadedRun,
        start_seq: u64,
        direction: Direction,
        limit: u32,
    ) -> impl Future<Output = Result<HistoryPage, Error>> + use<> {
        let range = HistoryRange {
            start_seq: start_seq.min(MAX_MILLIS),
            direction,
            limit,
        };
        let (store, id, number) = (self.store.clone(), run.id.clone(), run.number);
        let version = run.metadata.version.clone();
        async move {
            let rows = store.load_history(number, range).await?;
            let records = rows
                .iter()
                .map(|row| Ok((row.seq, HistoryRecord::unpack(&row.bytes, number)?)));
            records
                .collect::<Result<_, _>>()
                .map_err(|cause| Error::unreadable(&id, &version, cause))
        }
    }

    pub async fn replay_run(&self, run: &LoadedRun) -> Result<Replay, Error> {
        let replayer = self
            .replay_range(run, 0, run.checkpoint.entry_count)
            .await?;
        Ok(replayer.into_report(Digest::of(&run.snapshot.bytes).ok()))
    }

    /// The run after the entry `seq`, replayed from the nearest stored snapshot.
    pub async fn rebuild_position_at<'a>(
        &'a self,
        run: &'a LoadedRun,
        seq: u64,
    ) -> Result<ReplayPosition<'a>, Error> {
        let build_error = |why: String| Error::NoSuchStep {
            run: run.id.clone(),
            step: seq,
            why,
        };
        let entry_count = run.checkpoint.entry_count;
        if seq >= entry_count {
            return Err(build_error(format!(
                "the history has {entry_count} entries"
            )));
        }
        let start_seq = self.find_snapshot_seq(run, seq).await?;
        let start_seq = start_seq
            .ok_or_else(|| build_error("that part of the history was pruned".to_owned()))?;
        let replayer = self.replay_range(run, start_seq, seq + 1).await?;
        replayer
            .into_position()
            .map_err(|report| build_error(report.to_string()))
    }

    /// The snapshot after the step `seq`, for reading only.
    pub async fn rebuild_snapshot_at(
        &self,
        run: &LoadedRun,
        seq: u64,
    ) -> Result<SharedSnapshot, Error> {
        if seq == run.checkpoint.last_change_seq() {
            return run.read_snapshot();
        }
        Ok(self.rebuild_position_at(run, seq).await?.snapshot)
    }

    /// The last entry up to `max_seq` that holds a snapshot.
    async fn find_snapshot_seq(&self, run: &LoadedRun, max_seq: u64) -> Result<Option<u64>, Error> {
        let mut next_seq = Some(max_seq);
        while let Some(start_seq) = next_seq {
            let page = self
                .read_history(run, start_seq, Direction::Backward, HISTORY_PAGE_SIZE / 4)
                .await?;
            if let Some(&(seq, _)) = page.iter().find(|(_, record)| record.has_snapshot()) {
                return Ok(Some(seq));
            }
            next_seq = page.last().and_then(|(seq, _)| seq.checked_sub(1));
        }
        Ok(None)
    }

    /// Replays the entries from `start_seq` up to but not including `end_seq`.
    async fn replay_range<'a>(
        &'a self,
        run: &'a LoadedRun,
        start_seq: u64,
        end_seq: u64,
    ) -> Result<Replayer<'a>, Error> {
        let mut replayer = Replayer::new(&self.registry, &run.metadata.version.workflow);
        if let Some(definition) = &run.definition {
            replayer.add_sample(&run.snapshot.bytes, definition.snapshot_type);
        }
        let read_page = |start_seq: u64| {
            let limit = end_seq
                .saturating_sub(start_seq)
                .min(HISTORY_PAGE_SIZE.into()) as u32;
            self.read_history(run, start_seq, Direction::Forward, limit)
        };
        let mut page = read_page(start_seq).await?;
        while let Some(&(last_seq, _)) = page.last() {
            // Another thread reads and decodes the next page meanwhile.
            let next_page =
                (last_seq + 1 < end_seq).then(|| self.runtime.spawn(read_page(last_seq + 1)));
            for (seq, record) in page.iter().filter(|(seq, _)| *seq < end_seq) {
                replayer.replay_record(*seq, record);
            }
            match next_page.filter(|_| !replayer.has_failed()) {
                Some(next_page) => page = next_page.await.map_err(|_| Error::Closed)??,
                None => break,
            }
        }
        Ok(replayer)
    }
}

/// Ignores the chunks that a later revision has appended.
fn decode_key_ranges(
    keys: SpilledKeys,
    chunks: &[Chunk],
) -> Result<Vec<SpilledKeyRange>, DataError> {
    let mut ranges = Vec::new();
    for chunk in chunks.iter().take(keys.chunk_count as usize) {
        ranges.extend(unpack::<Vec<SpilledKeyRange>>(&chunk.bytes)?);
    }
    let is_valid = ranges.len() as u64 == keys.range_count
        && ranges.iter().all(|spilled| spilled.range.is_valid());
    is_valid.then_some(ranges).ok_or(DataError::Damaged)
}

fn decode_items(bytes: &[u8]) -> Result<Arc<[EffectItem]>, DataError> {
    let items: Arc<[EffectItem]> = unpack(bytes)?;
    let is_valid = items.iter().all(EffectItem::is_valid);
    is_valid.then_some(items).ok_or(DataError::Damaged)
}
