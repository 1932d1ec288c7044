//! Tells the readers in this process when a stream has grown.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Notify;

use super::sweep::{SWEEP_PAGE_SIZE, Sweep};
use super::watch_cell::WatchCell;
use crate::lock::lock;
use crate::store::{FrameBatch, NameHash, RunNumber, Store};

/// The sequence number of a stream's last batch, if a poll has read it since the last notification.
pub(crate) type StreamEnd = WatchCell<Option<u64>>;

/// The hash of the root run's ID, and its number.
pub(super) type StreamKey = (NameHash, RunNumber);

#[derive(Default)]
pub(crate) struct StreamWatchers {
    /// A poll removes those that have no reader.
    streams: Mutex<BTreeMap<StreamKey, Weak<StreamEnd>>>,
    added: Notify,
    /// Notified when any stream may have grown.
    pub(super) poll_requested: Notify,
}

impl StreamWatchers {
    /// The stream is watched until the result is dropped.
    pub fn watch_stream(&self, root_id_hash: NameHash, root_number: RunNumber) -> Arc<StreamEnd> {
        let mut streams = lock(&self.streams);
        let entry = streams.entry((root_id_hash, root_number)).or_default();
        let end = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&end);
        self.added.notify_one();
        end
    }

    pub(super) fn wake_readers(&self, root_id_hash: NameHash) {
        let keys = (root_id_hash, RunNumber(0))..=(root_id_hash, RunNumber(u64::MAX));
        let streams = lock(&self.streams);
        for end in streams.range(keys).filter_map(|(_, end)| end.upgrade()) {
            end.set(None);
        }
    }

    /// For the batches that this process has committed.
    pub(super) fn handle_commit(&self, batches: &[FrameBatch]) {
        for batch in batches {
            self.wake_readers(batch.root_id_hash);
        }
    }

    pub(super) async fn wait_for_readers(&self) {
        while self.count_pages() == 0 {
            self.added.notified().await;
        }
    }

    /// How many polls it takes to check every stream.
    pub(super) fn count_pages(&self) -> usize {
        lock(&self.streams).len().div_ceil(SWEEP_PAGE_SIZE)
    }

    /// Checks the next page of streams, with one query.
    pub(super) async fn poll_streams(&self, store: &dyn Store, sweep: &mut Sweep<StreamKey>) {
        let page = self.list_next_streams(sweep);
        if page.is_empty() {
            return;
        }
        let root_numbers = Vec::from_iter(page.keys().copied());
        let ends = store.load_stream_ends(&root_numbers).await;
        for (root_number, last_seq) in ends.unwrap_or_default() {
            if let Some(end) = page.get(&root_number) {
                end.set_if(last_seq, |known| *known != last_seq);
            }
        }
    }

    fn list_next_streams(
        &self,
        sweep: &mut Sweep<StreamKey>,
    ) -> BTreeMap<RunNumber, Arc<StreamEnd>> {
        let (mut streams, mut page) = (lock(&self.streams), BTreeMap::new());
        for key in sweep.list_next_keys(&streams) {
            match streams[&key].upgrade() {
                Some(end) => _ = page.insert(key.1, end),
                None => _ = streams.remove(&key),
            }
        }
        page
    }
}
