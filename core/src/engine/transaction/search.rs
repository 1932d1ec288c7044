//! What a transaction changes for queries: index entries, and the time of entering a state.

use super::state::RunTransaction;
use crate::engine::run::LoadedRun;
use crate::store::{IndexId, Name, RunRow, RunWrite, SearchUpdate};

/// Adds the index entries that `run`, which was decoded from `row`, lacks. It takes no step and
/// changes nothing else, so any build may do it to a run in any status.
pub(crate) fn build_backfill_write(
    row: RunRow,
    run: &LoadedRun,
    skipped_keys: &[&Name],
) -> Option<RunWrite> {
    let (indexes, snapshot) = (&run.definition.as_ref()?.indexes, run.read_snapshot().ok()?);
    let mut metadata = row.metadata.clone();
    let index_entries = indexes.compute_missing(&*snapshot, &mut metadata.index_keys, skipped_keys);
    (!index_entries.is_empty()).then(|| RunWrite {
        search: SearchUpdate {
            entered_at: None,
            index_entries,
        },
        // Retention counts from the time of the last write.
        ..RunWrite::for_metadata(row, metadata, run.updated_at)
    })
}

impl RunTransaction<'_> {
    /// Also updates the run's index keys.
    pub fn build_search_update(&mut self) -> SearchUpdate {
        let find_last_visit_id = |run: &LoadedRun| {
            let visits = run.checkpoint.visits.iter();
            visits.map(|visit| visit.id).max()
        };
        let has_entered = (self.previous)
            .is_some_and(|previous| find_last_visit_id(previous) != find_last_visit_id(&self.run));
        SearchUpdate {
            // A query relies on this being no earlier than the creation, whatever the clocks say.
            entered_at: has_entered.then(|| self.context.now.max(self.run.created_at)),
            index_entries: self.update_indexes(),
        }
    }

    /// Returns the entries that change. After a new snapshot, the run has the keys of only those
    /// indexes that this build computed, so an index that it lacks or that panics is known not to
    /// cover the run.
    fn update_indexes(&mut self) -> Vec<(IndexId, Option<Vec<u8>>)> {
        let (run, mut entries) = (&mut self.run, Vec::new());
        let (Some(definition), Ok(snapshot)) = (&run.definition, &run.snapshot.decoded) else {
            return entries;
        };
        let indexes = &definition.indexes;
        if indexes.keys.is_empty() && run.metadata.index_keys.is_empty() {
            return entries;
        }
        let same_version =
            (self.previous).filter(|previous| previous.metadata.version == run.metadata.version);
        if same_version.is_some_and(|previous| previous.snapshot.bytes == run.snapshot.bytes) {
            return entries;
        }

        let mut failed_keys = Vec::new();
        for index in &indexes.definitions {
            let Ok(value) = index.compute_entry(&**snapshot) else {
                failed_keys.push(&index.key);
                continue;
            };
            let stored_value = match self.previous {
                None => Some(None),
                Some(_) => same_version
                    .filter(|previous| previous.metadata.index_keys.contains(&index.key))
                    .and_then(|previous| previous.snapshot.decoded.as_ref().ok())
                    .and_then(|previous| index.compute_entry(&**previous).ok()),
            };
            if stored_value.as_ref() != Some(&value) {
                entries.push((index.id, value));
            }
        }
        run.metadata.index_keys = if failed_keys.is_empty() {
            indexes.keys.clone()
        } else {
            let keys = indexes.keys.iter();
            keys.filter(|key| !failed_keys.contains(key))
                .cloned()
                .collect()
        };
        entries
    }
}
