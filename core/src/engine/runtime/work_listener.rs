//! Wakes a worker for the work that other processes have written.
//!
//! Every worker receives each notification. So that they do not all query the store, the run's
//! number selects one to respond at once. The others claim a little later, in case it could not.

use std::collections::BTreeMap;

use super::poller::Poller;
use crate::store::{DueRuns, Millis, NameHash, Notification, Version, WorkerId};

/// How long a worker leaves a due run to the selected one, itself included, before it claims.
const BACKUP_CLAIM_DELAY_MS: Millis = 25;
/// The age at which the list of a version's workers is read again.
const WORKER_LIST_TTL_MS: Millis = 1000;

pub(super) struct WorkListener<'a> {
    poller: Poller<'a>,
    versions: BTreeMap<NameHash, ServedVersion<'a>>,
    backup_claim_at: Option<Millis>,
}

struct ServedVersion<'a> {
    version: &'a Version,
    /// The live workers that served it at `listed_at`.
    worker_ids: Vec<WorkerId>,
    listed_at: Option<Millis>,
}

impl<'a> WorkListener<'a> {
    pub fn new(poller: Poller<'a>) -> Self {
        let versions = poller.worker.lease.versions.iter().map(|version| {
            let served = ServedVersion {
                version,
                worker_ids: Vec::new(),
                listed_at: None,
            };
            (NameHash::from_version(version), served)
        });
        Self {
            poller,
            versions: versions.collect(),
            backup_claim_at: None,
        }
    }

    pub async fn run(mut self) {
        let Poller { context, worker } = self.poller;
        let queue = context.store.subscribe();
        loop {
            let claim_at = self.backup_claim_at;
            tokio::select! {
                biased;
                () = async { context.sleep_until(claim_at.unwrap_or(0)).await }, if claim_at.is_some() => {
                    self.backup_claim_at = None;
                    worker.wake_poller();
                }
                notifications = queue.receive() => self.handle_notifications(&notifications).await,
            }
            // A new sleep never ends at once, so frequent notifications would postpone it forever.
            let now = context.store.now();
            if self.backup_claim_at.take_if(|at| *at <= now).is_some() {
                worker.wake_poller();
            }
        }
    }

    async fn handle_notifications(&mut self, notifications: &[Notification]) {
        let worker = self.poller.worker;
        let mut selected_runs = Vec::new();
        for &notification in notifications {
            match notification {
                Notification::Unspecified => {
                    worker.wake_poller();
                    worker.queues.values().for_each(|queue| queue.wake());
                }
                Notification::AnyDue => worker.wake_poller(),
                Notification::OwnedDue(owner) if Some(owner) == worker.lease.worker_id() => {
                    worker.wake_poller();
                }
                Notification::Enqueued(name_hash) => (worker.queues.values())
                    .filter(|queue| NameHash::new(&queue.name) == name_hash)
                    .for_each(|queue| queue.wake()),
                Notification::Due(runs) if self.handle_due_runs(runs) => selected_runs.push(runs),
                _ => {}
            }
        }
        match selected_runs[..] {
            [] => {}
            [runs] if runs.run_count == 1 && self.poller.try_dispatch(runs.run_number).await => {}
            _ => worker.wake_poller(),
        }
        for notification in notifications {
            if let Notification::Due(runs) = notification {
                self.refresh_worker_ids(runs.version).await;
            }
        }
    }

    /// Schedules a claim, and returns whether this worker is also the one to respond at once.
    fn handle_due_runs(&mut self, runs: DueRuns) -> bool {
        let Poller { context, worker } = self.poller;
        let Some(ServedVersion { worker_ids, .. }) = self.versions.get(&runs.version) else {
            return false;
        };
        let now = context.store.now();
        if runs.due_at > now {
            worker.schedule_claim(runs.due_at);
            return false;
        }
        self.backup_claim_at
            .get_or_insert(now + BACKUP_CLAIM_DELAY_MS);
        let own_id = worker.lease.worker_id();
        let own_index = worker_ids.iter().position(|&id| Some(id) == own_id);
        // The low bits of a run's number need not be evenly distributed.
        let hash = xxhash_rust::xxh3::xxh3_64(&runs.run_number.0.to_le_bytes());
        own_index.is_none_or(|index| hash % worker_ids.len() as u64 == index as u64)
    }

    /// It follows the response, so that no run waits for it. An outdated list only selects two
    /// workers or none.
    async fn refresh_worker_ids(&mut self, version_hash: NameHash) {
        let store = &self.poller.context.store;
        let now = store.now();
        let is_outdated = |listed_at: Millis| now.abs_diff(listed_at) >= WORKER_LIST_TTL_MS;
        if let Some(served) = self.versions.get_mut(&version_hash)
            && served.listed_at.is_none_or(is_outdated)
        {
            served.listed_at = Some(now);
            served.worker_ids = store.list_workers(served.version).await.unwrap_or_default();
        }
    }
}
