//! One process's connection to a store, with injected faults.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use staterail::store::internal::{Change, CommitOutcome};
use staterail::store::{Access, Store, StoreError, StoreResult};
use staterail_tests::store::{Proxy, TestStore};
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Faults {
    /// The delay before each call.
    pub latency: Duration,
    /// Every call fails.
    pub is_offline: bool,
    /// Every call waits.
    pub is_frozen: bool,
    /// Commits wait.
    pub are_commits_frozen: bool,
    /// Every call of this method fails.
    pub failing_method: &'static str,
    /// The next call of this method panics, which clears the field.
    pub panicking_method: &'static str,
    /// A change of more than this many bytes fails with this error.
    pub size_limit: Option<(usize, StoreError)>,
    /// Each checkpoint is written as invalid MessagePack.
    pub corrupts_checkpoints: bool,
}

/// The size of a change that was committed.
#[derive(Clone, Copy, Debug)]
pub struct CommitSize {
    pub byte_count: usize,
    pub run_count: usize,
}

pub struct Link {
    inner: Arc<dyn Store>,
    faults: watch::Sender<Faults>,
    commits: Mutex<Vec<CommitSize>>,
}

impl Link {
    pub fn new(inner: Arc<dyn Store>) -> Arc<Self> {
        let (faults, commits) = Default::default();
        Arc::new(Self {
            inner,
            faults,
            commits,
        })
    }

    pub async fn open(store: &TestStore) -> Arc<Self> {
        Self::new(
            staterail::store::open(store.url(), Access::Create)
                .await
                .unwrap(),
        )
    }

    pub fn set_faults(&self, update: impl FnOnce(&mut Faults)) {
        self.faults.send_modify(update);
    }

    pub fn list_commits(&self) -> Vec<CommitSize> {
        self.commits.lock().unwrap().clone()
    }

    /// Waits until the panic that `panicking_method` asks for has happened.
    pub async fn wait_for_panic(&self) {
        self.wait_for_faults(|faults| faults.panicking_method.is_empty())
            .await;
    }

    async fn wait_for_faults(&self, condition: impl Fn(&Faults) -> bool) -> Faults {
        self.faults
            .subscribe()
            .wait_for(condition)
            .await
            .unwrap()
            .clone()
    }

    async fn inject_faults(&self, method: &'static str) -> StoreResult<Faults> {
        let is_frozen =
            |faults: &Faults| faults.is_frozen || faults.are_commits_frozen && method == "commit";
        let faults = self.wait_for_faults(|faults| !is_frozen(faults)).await;
        if faults.panicking_method == method {
            self.set_faults(|faults| faults.panicking_method = "");
            panic!("injected panic in `{method}`");
        }
        if !faults.latency.is_zero() {
            tokio::time::sleep(faults.latency).await;
        }
        if faults.is_offline || faults.failing_method == method {
            return Err(StoreError::Unavailable("no route to db.internal".into()));
        }
        Ok(faults)
    }

    async fn commit_change(
        &self,
        mut change: Arc<Change>,
        faults: &Faults,
    ) -> StoreResult<CommitOutcome> {
        let size = CommitSize {
            byte_count: change.byte_count(),
            run_count: change.runs.len(),
        };
        if let Some((limit, error)) = &faults.size_limit
            && size.byte_count > *limit
        {
            return Err(error.clone());
        }
        if faults.corrupts_checkpoints {
            for write in &mut Arc::make_mut(&mut change).runs {
                write.checkpoint = vec![0xc1];
            }
        }
        let outcome = self.inner.commit(vec![change]).await.remove(0)?;
        if matches!(outcome, CommitOutcome::Committed) {
            self.commits.lock().unwrap().push(size);
        }
        Ok(outcome)
    }
}

impl Proxy for Link {
    fn inner(&self) -> &dyn Store {
        &*self.inner
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn intercept<T: Send>(
        &self,
        method: &'static str,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> StoreResult<T> {
        self.inject_faults(method).await?;
        call.await
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        let faults = match self.inject_faults("commit").await {
            Ok(faults) => faults,
            Err(error) => return vec![Err(error); batch.len()],
        };
        let mut outcomes = Vec::new();
        for change in batch {
            outcomes.push(self.commit_change(change, &faults).await);
        }
        outcomes
    }
}
