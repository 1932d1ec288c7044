//! The engine's background tasks. Each is restarted if it panics.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::context::EngineContext;
use super::lease::Renewal;
use super::message::ActorMessage;
use super::notifier::RunNotifier;
use super::poller::Poller;
use super::supervisor::supervise;
use super::sweep::Sweep;
use super::telemetry;
use super::work_listener::WorkListener;
use super::worker::Worker;
use crate::store::{FrameFilter, Notification};

/// The gauge of runs is updated once in this many poll intervals.
const POLLS_PER_RUN_COUNT: u64 = 20;
/// Expired frames are deleted once in this many poll intervals.
const POLLS_PER_FRAME_EXPIRY: u64 = 120;
/// The time between two polls of the streams that have readers.
const STREAM_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The fewest of those polls that follow an unspecified write. More frames are then likely, and the
/// store's own poll is slower, and may precede the commit.
const STREAM_POLLS_PER_WRITE: usize = 5;

pub(crate) fn spawn_loops(context: &Arc<EngineContext>, tasks: &mut JoinSet<()>) {
    let shared = context.clone();
    tasks.spawn(async move {
        tokio::join!(
            biased;
            supervise("notifications", || run_notification_loop(&shared)),
            supervise("changes", || run_change_loop(&shared)),
            supervise("watcher", || run_watch_loop(&shared)),
            supervise("streams", || run_stream_watch_loop(&shared)),
        );
    });
    let Some(worker) = &context.worker else {
        return;
    };
    for queue in worker.queues.values() {
        let (shared, queue) = (context.clone(), queue.clone());
        tasks.spawn(async move {
            if let Some(poller) = create_poller(&shared) {
                let admissions = supervise("admission", || poller.run_admission_loop(&queue));
                tokio::join!(biased; admissions, queue.run_spare_expiry_loop());
            }
        });
    }
    let shared = context.clone();
    tasks.spawn(async move {
        if let Some(poller) = create_poller(&shared) {
            tokio::join!(
                biased;
                supervise("heartbeat", || run_heartbeat_loop(&shared, poller.worker)),
                supervise("work listener", || WorkListener::new(poller).run()),
                supervise("poller", || poller.run_claim_loop()),
                supervise("recovery", || recover_unreadable_runs(poller)),
                supervise("metrics", || run_metrics_loop(&shared)),
                supervise("frame expiry", || run_frame_expiry_loop(&shared)),
            );
        }
    });
}

fn create_poller(context: &Arc<EngineContext>) -> Option<Poller<'_>> {
    let worker = context.worker.as_ref()?;
    Some(Poller { context, worker })
}

async fn run_change_loop(context: &EngineContext) {
    let delay = || context.sleep_until_next_poll();
    (context.remote_writes)
        .run_subscription_loop(&*context.store, delay)
        .await;
}

/// Wakes the watchers and the stream readers that other processes' writes concern.
async fn run_notification_loop(context: &EngineContext) {
    let queue = context.store.subscribe();
    loop {
        for notification in queue.receive().await {
            match notification {
                Notification::Unspecified => {
                    context.remote_writes.changed.set(());
                    context.stream_watchers.poll_requested.notify_one();
                }
                Notification::Idle(id_hash) => context.run_watchers.mark_outdated(id_hash),
                Notification::Frames(id_hash) => context.stream_watchers.wake_readers(id_hash),
                _ => {}
            }
        }
    }
}

/// Tells watchers of the writes that have no notification, or whose notification was lost.
async fn run_watch_loop(context: &EngineContext) {
    let (mut seen, mut position) = Default::default();
    let mut next_sweep = pin!(context.sleep_until_next_poll());
    loop {
        let should_sweep = tokio::select! {
            biased;
            () = &mut next_sweep => true,
            () = context.remote_writes.changed.wait_for_change(&mut seen) => false,
        };
        // The actor of a busy run notifies its watchers itself. A read would often find the run one
        // revision ahead, and make each of them load it.
        let worker_id = context
            .worker
            .as_ref()
            .and_then(|worker| worker.lease.worker_id());
        let since = context.store.now().saturating_sub(context.poll_interval_ms);
        let is_busy =
            |notifier: &RunNotifier| worker_id.is_some_and(|id| notifier.is_busy(id, since));
        // After an error, the next poll starts from the same cursor.
        _ = (context.run_watchers)
            .poll_runs(&*context.store, &mut position, should_sweep, is_busy)
            .await;
        if should_sweep {
            next_sweep.set(context.sleep_until_next_poll());
        }
    }
}

/// Tells stream readers of the frames whose notification was lost, or that a polled store has.
async fn run_stream_watch_loop(context: &EngineContext) {
    let (watchers, mut sweep) = (&context.stream_watchers, Sweep::default());
    loop {
        watchers.wait_for_readers().await;
        let poll_count = tokio::select! {
            biased;
            () = watchers.poll_requested.notified() => watchers.count_pages().max(STREAM_POLLS_PER_WRITE),
            () = context.sleep_until_next_poll() => 1,
        };
        for _ in 0..poll_count {
            watchers.poll_streams(&*context.store, &mut sweep).await;
            tokio::time::sleep(STREAM_POLL_INTERVAL).await;
        }
    }
}

async fn run_frame_expiry_loop(context: &EngineContext) {
    let interval_ms = context
        .poll_interval_ms
        .saturating_mul(POLLS_PER_FRAME_EXPIRY);
    loop {
        tokio::time::sleep(Duration::from_millis(interval_ms)).await;
        let filter = FrameFilter::ExpiredBy(context.store.now());
        if let Err(error) = context.store.delete_frames(&filter).await {
            tracing::warn!(%error, "could not delete expired stream frames");
        }
    }
}

async fn run_heartbeat_loop(context: &EngineContext, worker: &Worker) {
    let mut has_failed = false;
    loop {
        worker.lease.wait_until_renewal_is_due(has_failed).await;
        let renewal = worker.lease.renew().await;
        has_failed = renewal.is_err();
        match renewal {
            Ok(Renewal::Extended) => {}
            Ok(Renewal::Registered) => {
                worker.wake_poller();
                worker.queues.values().for_each(|queue| queue.wake());
                context.actors.broadcast(|| ActorMessage::Refresh);
            }
            Err(error) => tracing::warn!(%error, "could not renew the lease"),
        }
    }
}

/// The second sweep finds the runs that were being parked or tried elsewhere during the first.
async fn recover_unreadable_runs(poller: Poller<'_>) {
    poller.sweep_unreadable_runs().await;
    tokio::time::sleep(Duration::from_millis(poller.worker.lease.ttl_ms / 3)).await;
    poller.sweep_unreadable_runs().await;
}

async fn run_metrics_loop(context: &EngineContext) {
    let interval =
        Duration::from_millis(context.poll_interval_ms.saturating_mul(POLLS_PER_RUN_COUNT));
    loop {
        tokio::time::sleep(interval).await;
        if let Ok(counts) = context.store.count_runs().await {
            let workflows = context
                .workflows
                .iter()
                .map(|definition| &definition.version.workflow);
            telemetry::record_run_counts(workflows, &counts);
        }
    }
}
