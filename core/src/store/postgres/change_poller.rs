//! Following the database's clock, and the writes that no notification reports.
//!
//! Each write increments a sequence, which takes no lock, and this polls it: one tiny query, however
//! many writes there were. It stands in for `LISTEN` where a pooler breaks that.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::args::Args;
use super::client::Client;
use super::connection::Connector;
use super::notifier::Notifier;
use super::pool::Workload;
use crate::store::sql::SmoothedClock;
use crate::store::{Millis, Notification, StoreResult};

/// How often to poll while a subscriber depends on it.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How often to poll only to synchronize the clock, or after a failure.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The clock is finer than the store's times, so that a run that another process has just made due
/// is due here too.
type Micros = u64;

pub struct ChangePoller {
    state: Arc<PollerState>,
    /// Dropping it aborts the tasks.
    _tasks: JoinSet<()>,
}

struct PollerState {
    started_at: Instant,
    /// The database's time at `started_at`, rounded down, so that a run that is due by this clock is
    /// also due by the database's.
    epoch_us: AtomicU64,
    clock: SmoothedClock,
    local_write_count: AtomicI64,
    changes: watch::Sender<()>,
    notifier: Notifier,
}

impl ChangePoller {
    /// With a `connector`, it listens where that is possible.
    pub async fn start(client: Client, connector: Option<Connector>) -> StoreResult<Self> {
        let notifier = Notifier::new(client.clone()).await?;
        let state = Arc::new(PollerState {
            started_at: Instant::now(),
            epoch_us: 0.into(),
            clock: SmoothedClock::default(),
            local_write_count: 0.into(),
            changes: watch::Sender::new(()),
            notifier,
        });
        let write_count = state.poll_database(&client).await?;
        let (mut tasks, publisher, listener) = (JoinSet::new(), state.clone(), state.clone());
        tasks.spawn(state.clone().run_poll_loop(client, write_count));
        tasks.spawn(async move { publisher.notifier.run_publish_loop().await });
        if let Some(connector) = connector {
            tasks.spawn(async move { listener.notifier.run_listen_loop(&connector).await });
        }
        Ok(Self {
            state,
            _tasks: tasks,
        })
    }

    pub fn now(&self) -> Millis {
        let elapsed_us = self.state.started_at.elapsed().as_micros() as Micros;
        let reading_us = self.state.epoch_us.load(Relaxed) + elapsed_us;
        self.state.clock.observe(reading_us / 1000)
    }

    pub fn notifier(&self) -> &Notifier {
        &self.state.notifier
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        let changes = self.state.changes.subscribe();
        self.state.notifier.poll_requested.notify_one();
        changes
    }

    /// Records that one increment of the sequence was this handle's.
    pub fn record_local_write(&self) {
        self.state.local_write_count.fetch_add(1, Relaxed);
    }
}

impl PollerState {
    /// Synchronizes the clock, and returns the count of other handles' writes.
    async fn poll_database(&self, client: &Client) -> StoreResult<i64> {
        let sql = format!(
            "SELECT last_value, @millis(moment) * 1000 + extract(microseconds FROM moment)::bigint % 1000, {}
             FROM @writes, clock_timestamp() moment",
            self.notifier.format_peer_check()
        );
        let (args, sent_at) = (Args::default(), self.started_at.elapsed());
        let mut row = client.query_one(Workload::Read, &sql, &args).await?;
        let (write_count, now_us, has_peers): (i64, Micros, bool) =
            (row.read()?, row.read()?, row.read()?);
        let received_at = self.started_at.elapsed();
        let epoch_us = correct_epoch(self.epoch_us.load(Relaxed), now_us, sent_at, received_at);
        self.epoch_us.store(epoch_us, Relaxed);
        // This connection cannot tell its own process's listener from another's.
        if !self.notifier.is_listening() {
            self.notifier.set_has_peers(has_peers);
        }
        Ok(write_count - self.local_write_count.load(Relaxed))
    }

    async fn run_poll_loop(self: Arc<Self>, client: Client, mut last_write_count: i64) {
        let (notifier, mut had_changed) = (&self.notifier, false);
        loop {
            if self.changes.is_closed() && !notifier.needs_polling() {
                _ = timeout(IDLE_POLL_INTERVAL, notifier.poll_requested.notified()).await;
            }
            sleep(POLL_INTERVAL).await;
            client.pool.close_idle_connections();
            let Ok(write_count) = self.poll_database(&client).await else {
                notifier.handle_pool_failure();
                sleep(IDLE_POLL_INTERVAL).await;
                continue;
            };
            // The sequence is incremented just before its transaction commits, so notify twice.
            let has_changed = std::mem::replace(&mut last_write_count, write_count) != write_count;
            if std::mem::replace(&mut had_changed, has_changed) || has_changed {
                self.changes.send_replace(());
                if notifier.needs_polling() {
                    notifier.subscribers.deliver(&[Notification::Unspecified]);
                }
            }
        }
    }
}

/// The epoch nearest to `epoch` by which the database's clock could have read `now` between `sent_at`
/// and `received_at`. So a response that is read late, as by a process that was frozen, cannot set
/// the clock back and make an expired lease look valid.
fn correct_epoch(epoch: Micros, now: Micros, sent_at: Duration, received_at: Duration) -> Micros {
    let subtract = |elapsed: Duration| now.saturating_sub(elapsed.as_micros() as Micros);
    epoch.clamp(subtract(received_at).saturating_sub(1), subtract(sent_at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epoch_follows_the_database_but_not_a_late_response() {
        let sent_at = Duration::from_micros(100);
        let correct = |epoch, now, received_us| {
            correct_epoch(epoch, now, sent_at, Duration::from_micros(received_us))
        };
        assert_eq!(correct(0, 90_101, 102), 89_998);
        assert_eq!(correct(90_000, 90_101, 60_000), 90_000);
        assert_eq!(correct(90_000, 80_101, 102), 80_001);
    }
}
