//! A store that fails on demand, and counts what is written.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use staterail::store::internal::{Change, CommitOutcome};
use staterail::store::{Millis, Store, StoreError, StoreResult};
use tokio::sync::watch;

use super::Proxy;

/// What becomes of one commit.
#[derive(Clone)]
pub enum Fault {
    None,
    /// It is written, and the answer is lost.
    LoseResponse,
    /// It gets no answer, and is written this much later.
    CommitLate(Duration),
    Fail(StoreError),
}

pub struct FaultyStore {
    inner: Arc<dyn Store>,
    faults: Mutex<VecDeque<Fault>>,
    /// While it is set, every call waits.
    pub frozen: watch::Sender<bool>,
    pub changes: AtomicUsize,
    pub bytes: AtomicUsize,
    pub other_calls: AtomicUsize,
    pub admit_count: AtomicUsize,
    pub chunk_read_count: AtomicUsize,
    /// How often the clock was read, which even a loop that makes no call does.
    pub clock_read_count: AtomicUsize,
    /// A method whose every call fails.
    pub broken: Mutex<&'static str>,
}

impl FaultyStore {
    pub fn new(inner: Arc<dyn Store>) -> Arc<Self> {
        let (faults, frozen, changes, bytes, other_calls, clock_read_count, broken) =
            Default::default();
        Arc::new(Self {
            inner,
            faults,
            frozen,
            changes,
            bytes,
            other_calls,
            admit_count: AtomicUsize::new(0),
            chunk_read_count: AtomicUsize::new(0),
            clock_read_count,
            broken,
        })
    }

    pub fn store(self: &Arc<Self>) -> Arc<dyn Store> {
        Proxy::store(self)
    }

    pub fn script(&self, commits: impl IntoIterator<Item = Fault>) {
        self.faults.lock().unwrap().extend(commits);
    }

    async fn wait_until_unfrozen(&self) {
        self.frozen
            .subscribe()
            .wait_for(|frozen| !frozen)
            .await
            .unwrap();
    }
}

impl Proxy for FaultyStore {
    fn inner(&self) -> &dyn Store {
        &*self.inner
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        self.wait_until_unfrozen().await;
        self.other_calls.fetch_add(1, SeqCst);
        call.await
    }

    async fn intercept<T: Send>(
        &self,
        method: &'static str,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> StoreResult<T> {
        if method == *self.broken.lock().unwrap() {
            return Err(create_outage_error());
        }
        self.admit_count
            .fetch_add(usize::from(method == "admit"), SeqCst);
        self.chunk_read_count
            .fetch_add(usize::from(method == "load_chunks"), SeqCst);
        self.around(call).await
    }

    fn now(&self) -> Millis {
        self.clock_read_count.fetch_add(1, SeqCst);
        self.inner.now()
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        self.wait_until_unfrozen().await;
        let size = batch.len();
        self.changes.fetch_add(size, SeqCst);
        for run in batch.iter().flat_map(|change| &change.runs) {
            let history = run.history.iter().map(|entry| entry.bytes.len());
            let parts = run.chunks.iter().map(|part| part.bytes.len());
            self.bytes.fetch_add(
                run.checkpoint.len() + history.chain(parts).sum::<usize>(),
                SeqCst,
            );
        }
        let fault = self.faults.lock().unwrap().pop_front();
        match fault.unwrap_or(Fault::None) {
            Fault::None => self.inner.commit(batch).await,
            Fault::Fail(error) => vec![Err(error); size],
            Fault::CommitLate(delay) => {
                let store = self.inner.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    store.commit(batch).await
                });
                vec![Err(create_outage_error()); size]
            }
            Fault::LoseResponse => {
                self.inner.commit(batch).await;
                vec![Err(create_outage_error()); size]
            }
        }
    }
}

pub fn create_outage_error() -> StoreError {
    StoreError::Unavailable("scripted".into())
}
