//! Tells the watchers in this process which runs other processes have written. The cost of a write
//! does not grow with the number of watched runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::notifier::RunNotifier;
use super::sweep::Sweep;
use crate::lock::lock;
use crate::store::{ChangedRuns, NameHash, RunId, Store, StoreResult};

/// Up to this many watched runs, a poll checks them all, which takes one query where two would be needed.
const MAX_DIRECT_COUNT: usize = 64;

type RunKey = (NameHash, RunId);

#[derive(Default)]
pub(crate) struct RunWatchers(Mutex<BTreeMap<RunKey, WatchedRun>>);

struct WatchedRun {
    notifier: Arc<RunNotifier>,
    watcher_count: usize,
}

/// What one poll leaves for the next.
#[derive(Default)]
pub(super) struct PollPosition {
    /// For `Store::list_changed_runs`.
    cursor: String,
    sweep: Sweep<RunKey>,
}

fn build_key(run_id: RunId) -> RunKey {
    (NameHash::new(&run_id), run_id)
}

impl RunWatchers {
    pub(super) fn add(&self, run_id: &RunId, notifier: &Arc<RunNotifier>) {
        let (key, mut runs) = (build_key(run_id.clone()), lock(&self.0));
        let run = runs.entry(key).or_insert_with(|| WatchedRun {
            notifier: notifier.clone(),
            watcher_count: 0,
        });
        run.watcher_count += 1;
    }

    pub(super) fn remove(&self, run_id: &RunId) {
        let (key, mut runs) = (build_key(run_id.clone()), lock(&self.0));
        if let Some(run) = runs.get_mut(&key) {
            run.watcher_count -= 1;
            if run.watcher_count == 0 {
                runs.remove(&key);
            }
        }
    }

    /// Makes the watchers of the run whose ID has `id_hash` read it again.
    pub(super) fn mark_outdated(&self, id_hash: NameHash) {
        let notifiers: Vec<_> = (lock(&self.0).range((id_hash, RunId::default())..))
            .take_while(|((hash, _), _)| *hash == id_hash)
            .map(|(_, run)| run.notifier.clone())
            .collect();
        notifiers.iter().for_each(|it| it.mark_outdated());
    }

    /// Publishes the revision of each watched run that has new history entries, unless `is_busy`.
    /// With `should_sweep` it checks a page of the others too, since a few writes add no entry.
    pub(super) async fn poll_runs(
        &self,
        store: &dyn Store,
        position: &mut PollPosition,
        should_sweep: bool,
        is_busy: impl Fn(&RunNotifier) -> bool,
    ) -> StoreResult<()> {
        let run_count = lock(&self.0).len();
        let mut changed = ChangedRuns::default();
        if run_count > MAX_DIRECT_COUNT {
            // With more entries than watched runs, checking all of those is cheaper.
            let limit = run_count.try_into().unwrap_or(u32::MAX);
            changed = store.list_changed_runs(&position.cursor, limit).await?;
        }
        let sweep = should_sweep.then_some(&mut position.sweep);
        let selected = self.select_runs(changed.run_ids, sweep).into_iter();
        let (run_ids, notifiers): (Vec<_>, Vec<_>) =
            selected.filter(|(_, notifier)| !is_busy(notifier)).unzip();
        if !run_ids.is_empty() {
            let revisions = store.load_revisions(&run_ids).await?;
            for (revision, notifier) in revisions.into_iter().zip(notifiers) {
                notifier.publish_revision(revision);
            }
        }
        position.cursor = changed.cursor;
        Ok(())
    }

    /// The watched runs among `changed_ids` and the next page of `sweep`, or with `None`, all.
    fn select_runs(
        &self,
        changed_ids: Option<Vec<RunId>>,
        sweep: Option<&mut Sweep<RunKey>>,
    ) -> BTreeMap<RunId, Arc<RunNotifier>> {
        let runs = lock(&self.0);
        let clone_entry =
            |(key, run): (&RunKey, &WatchedRun)| (key.1.clone(), run.notifier.clone());
        let Some(changed_ids) = changed_ids else {
            return runs.iter().map(clone_entry).collect();
        };
        let swept_keys = sweep.map(|sweep| sweep.list_next_keys(&runs));
        let keys = changed_ids.into_iter().map(build_key);
        keys.chain(swept_keys.unwrap_or_default())
            .filter_map(|key| runs.get_key_value(&key))
            .map(clone_entry)
            .collect()
    }
}
