//! One process's connection to the store. It adds latency and injects the store faults.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use staterail::store::internal::{Change, CommitOutcome, NotificationQueue, Subscribers};
use staterail::store::{Millis, Store, StoreError, StoreResult};
use staterail_tests::store::Proxy;
use tokio::sync::watch;

use super::config::Fault;
use super::invariants::check_commit;
use super::process::Process;
use super::state::Invariant;

/// A process that reads the clock this often is in a busy loop.
const MAX_CLOCK_READS: u32 = 50_000;
const MAX_REQUEST_DELAY_MS: Millis = 2_000;

pub struct FaultyConnection {
    process: Arc<Process>,
    /// The store considers the process alive until this is dropped.
    inner: Arc<dyn Store>,
    /// One channel for each subscriber, because tokio wakes the receivers of one in random order.
    subscribers: Arc<Mutex<Vec<watch::Sender<()>>>>,
    notification_subscribers: Arc<Subscribers>,
    clock_read_count: AtomicU32,
}

impl FaultyConnection {
    pub fn new(process: &Arc<Process>, inner: Arc<dyn Store>) -> Arc<Self> {
        let subscribers = Arc::<Mutex<Vec<watch::Sender<()>>>>::default();
        let (mut changes, senders, sim) =
            (inner.changes(), subscribers.clone(), process.sim.clone());
        tokio::spawn(async move {
            while sim.config.has_notifications && changes.changed().await.is_ok() {
                sim.sleep_ms(0..=100).await;
                changes.mark_unchanged();
                for sender in &*senders.lock().unwrap() {
                    sender.send_replace(());
                }
            }
        });
        let notification_subscribers = Arc::<Subscribers>::default();
        let (queue, receivers, sim) = (
            inner.subscribe(),
            notification_subscribers.clone(),
            process.sim.clone(),
        );
        if sim.config.has_notifications {
            tokio::spawn(async move {
                loop {
                    let notifications = queue.receive().await;
                    sim.sleep_ms(0..=100).await;
                    receivers.deliver(&notifications);
                }
            });
        }
        Arc::new(Self {
            notification_subscribers,
            process: process.clone(),
            inner,
            subscribers,
            clock_read_count: 0.into(),
        })
    }

    fn sample_fault(&self, method: &'static str) -> Option<Fault> {
        let (sim, config) = (&self.process.sim, &self.process.sim.config);
        let call_number = {
            let mut state = sim.lock_state();
            if state.is_store_down {
                return Some(Fault::RequestLost);
            }
            state.store_call_count += 1;
            state.store_call_count
        };
        // Most calls are reads, where a fault has little effect.
        let is_write = matches!(method, "commit" | "claim");
        let rate = config.store_fault_rate * if is_write { 3 } else { 1 };
        let fault = match config.single_fault {
            Some((number, fault)) => (number == call_number).then_some(fault),
            None if sim.have_faults_stopped() || !sim.sample_bool(rate) => None,
            // A process that stopped as often as a call fails would make no progress.
            None => (sim.sample_item(&config.store_faults))
                .filter(|fault| !fault.stops_process() || sim.sample_bool(40)),
        }?;
        sim.lock_state().coverage.increment(fault.name(), method);
        sim.record_disruption(if fault == Fault::RequestDelayed {
            MAX_REQUEST_DELAY_MS
        } else {
            0
        });
        self.process.log(format_args!("{method}: {fault:?}"));
        Some(fault)
    }

    async fn wait_for_network(&self) {
        let sim = &self.process.sim;
        let min_ms = if self.process.is_worker() {
            0
        } else {
            sim.config.client_latency_ms
        };
        match min_ms + sim.config.max_latency_ms {
            0 => tokio::task::yield_now().await,
            max_ms => sim.sleep_ms(min_ms..=max_ms).await,
        }
        self.process.wait_until_running().await;
    }

    async fn call_with_fault<T: Send>(
        &self,
        fault: Option<Fault>,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> StoreResult<T> {
        let build_timeout = || Err(StoreError::Unavailable("simulated".into()));
        match fault {
            Some(Fault::CrashBefore) => self.process.crash(),
            Some(Fault::PauseBefore) => self.process.pause(),
            _ => {}
        }
        self.around(async {
            match fault {
                Some(Fault::RequestLost | Fault::RequestDelayed) => return build_timeout(),
                Some(Fault::Rejected) => return Err(StoreError::Full),
                _ => {}
            }
            let result = call.await;
            match fault {
                Some(Fault::ResponseLost) => return build_timeout(),
                Some(Fault::CrashAfter) => self.process.crash(),
                Some(Fault::PauseAfter) => self.process.pause(),
                _ => {}
            }
            result
        })
        .await
    }
}

impl Proxy for FaultyConnection {
    fn inner(&self) -> &dyn Store {
        &*self.inner
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        self.wait_for_network().await;
        let output = call.await;
        self.wait_for_network().await;
        output
    }

    async fn intercept<T: Send>(
        &self,
        method: &'static str,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> StoreResult<T> {
        self.call_with_fault(self.sample_fault(method), call).await
    }

    /// Ends a task in a busy loop, which would stop the simulated clock.
    fn now(&self) -> Millis {
        if self.clock_read_count.fetch_add(1, Relaxed) > MAX_CLOCK_READS {
            let message = format_args!("a task is in a busy loop");
            self.process
                .sim
                .report_violation(Invariant::NoRunIsStranded, message);
            self.process.crash();
            std::panic::resume_unwind(Box::new("busy loop"));
        }
        self.inner.now()
    }

    fn subscribe(&self) -> Arc<NotificationQueue> {
        self.notification_subscribers.subscribe()
    }

    fn changes(&self) -> watch::Receiver<()> {
        let (sender, receiver) = watch::channel(());
        self.subscribers.lock().unwrap().push(sender);
        receiver
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        let (fault, change_count) = (self.sample_fault("commit"), batch.len());
        if fault == Some(Fault::RequestDelayed) {
            let (process, batch) = (self.process.clone(), batch.clone());
            tokio::spawn(async move {
                let max_delay_ms = process
                    .sim
                    .sample_item(&[20, 200, MAX_REQUEST_DELAY_MS])
                    .unwrap();
                process.sim.sleep_ms(1..=max_delay_ms).await;
                commit_and_record(&process, &*process.database.store, batch).await;
            });
        }
        let commit = async { Ok(commit_and_record(&self.process, self.inner(), batch).await) };
        let outcomes = self.call_with_fault(fault, commit).await;
        outcomes.unwrap_or_else(|error| vec![Err(error); change_count])
    }
}

async fn commit_and_record(
    process: &Process,
    store: &dyn Store,
    batch: Vec<Arc<Change>>,
) -> Vec<StoreResult<CommitOutcome>> {
    let sim = &process.sim;
    let outcomes = store.commit(batch.clone()).await;
    for (change, outcome) in batch.iter().zip(&outcomes) {
        log_commit(process, change, outcome);
        match outcome {
            Ok(CommitOutcome::Committed) => {
                sim.count_situation(match change.runs[..] {
                    [] => "commit: write reservation",
                    _ => "commit: written",
                });
                check_commit(process, change).await;
                process.database.record_commit(change);
            }
            Ok(CommitOutcome::Conflict) => sim.count_situation("commit: conflict"),
            Ok(CommitOutcome::Fenced) => sim.count_situation("commit: fenced"),
            Err(error) => sim.report_violation(Invariant::HistoryReplays, format_args!("{error}")),
        }
    }
    outcomes
}

fn log_commit(process: &Process, change: &Change, outcome: &StoreResult<CommitOutcome>) {
    let Some(write) = change.runs.first() else {
        return process.log(format_args!("{outcome:?} write reservation"));
    };
    let metadata = &write.metadata;
    process.log(format_args!(
        "{outcome:?} {} r{} +{}: {} {:?} owner {:?} due {:?} queues {:?}",
        write.id,
        write.expected_revision + 1,
        write.history.len(),
        metadata.status,
        metadata.states,
        metadata.owner.map(|owner| owner.0),
        metadata
            .due_at
            .map(|due_at| due_at.wrapping_sub(write.timestamp).cast_signed()),
        Vec::from_iter(metadata.queue_waits.iter().map(|wait| &wait.queue)),
    ));
}
