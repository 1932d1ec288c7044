//! What a process tells the others after a commit, so that only those whom it concerns read the store.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Change, Millis, NameHash, RunId, RunNumber, RunWrite, Status, Subqueue, WorkerId};

/// Keeps a message below 2,048 bytes, the limit on a datagram in macOS.
const MAX_NOTIFICATIONS_PER_MESSAGE: usize = 48;

/// A reason to read the store. It carries no state, so a false or a late one is harmless.
///
/// Processes of different releases exchange these, and one that cannot be decoded is `Unspecified`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Notification {
    /// Anything may have changed: the store is being polled, or notifications were lost.
    Unspecified,
    /// A run of an unknown version and owner is due now, as after a message to it.
    AnyDue,
    /// Runs without an owner are due, now or later.
    Due(DueRuns),
    /// A run that this worker owns is due now.
    OwnedDue(WorkerId),
    /// A run waits in the queue with this name.
    Enqueued(NameHash),
    /// The run with this ID has a new state or status, and that status is not `Running`.
    Idle(NameHash),
    /// The stream of the root run with this ID has new frames.
    Frames(NameHash),
}

/// The runs of one version that a batch of changes left due and without an owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DueRuns {
    /// Their version.
    pub version: NameHash,
    /// When the first is due.
    pub due_at: Millis,
    /// The number of the first.
    pub run_number: RunNumber,
    /// How many there are.
    pub run_count: u32,
}

/// The result of [`Store::list_changed_runs`](super::Store::list_changed_runs).
#[derive(Debug, Clone, Default)]
pub struct ChangedRuns {
    /// The cursor for the next call. It is empty if the store has none.
    pub cursor: String,
    /// In any order, with duplicates. `None` if the call had no cursor or reached its limit.
    pub run_ids: Option<Vec<RunId>>,
}

/// The notifications of committed changes. A step that leaves its run busy on the same worker has none.
pub fn list_notifications<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<Notification> {
    let (mut notifications, mut due_runs) = (Vec::new(), BTreeMap::new());
    for change in changes {
        if !change.messages.is_empty() {
            notifications.push(Notification::AnyDue);
        }
        let streams = change.frames.iter().map(|batch| batch.root_id_hash);
        notifications.extend(streams.map(Notification::Frames));
        for write in &change.runs {
            let metadata = &write.metadata;
            match (metadata.due_at, metadata.owner) {
                (None, _) => {}
                (Some(_), Some(owner)) => notifications.push(Notification::OwnedDue(owner)),
                (Some(due_at), None) => add_due_run(&mut due_runs, write, due_at),
            }
            if write.has_queue_changes() {
                notifications.extend(metadata.queue_waits.iter().map(|wait| {
                    Notification::Enqueued(NameHash::new(Subqueue::parse(&wait.queue).queue))
                }));
            }
            if has_become_idle(write) {
                notifications.push(Notification::Idle(NameHash::new(&write.id)));
            }
        }
    }
    notifications.extend(due_runs.into_values().map(Notification::Due));
    notifications.sort_unstable();
    notifications.dedup();
    notifications
}

fn add_due_run(due_runs: &mut BTreeMap<NameHash, DueRuns>, write: &RunWrite, due_at: Millis) {
    let is_unchanged = write.previous_metadata.as_ref().is_some_and(|previous| {
        (previous.due_at, previous.owner, &previous.version)
            == (Some(due_at), None, &write.metadata.version)
    });
    // The workers know of a future deadline since the write that set it.
    if is_unchanged && due_at > write.timestamp {
        return;
    }
    let version = NameHash::from_version(&write.metadata.version);
    let runs = due_runs.entry(version).or_insert(DueRuns {
        version,
        due_at,
        run_number: write.number,
        run_count: 0,
    });
    (runs.due_at, runs.run_number) = (runs.due_at, runs.run_number).min((due_at, write.number));
    runs.run_count += 1;
}

fn has_become_idle(write: &RunWrite) -> bool {
    let new = &write.metadata;
    new.status != Status::Running
        && (write.previous_metadata.as_ref())
            .is_some_and(|old| (old.status, &old.states) != (new.status, &new.states))
}

/// Encodes `notifications` as messages of bounded size.
pub fn encode_messages(notifications: &[Notification]) -> impl Iterator<Item = Vec<u8>> {
    let chunks = notifications.chunks(MAX_NOTIFICATIONS_PER_MESSAGE);
    chunks.map(|chunk| rmp_serde::to_vec(chunk).expect("notifications always encode"))
}

/// Decodes one result of [`encode_messages`].
pub fn decode_message(message: &[u8]) -> Vec<Notification> {
    rmp_serde::from_slice(message).unwrap_or_else(|_| vec![Notification::Unspecified])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn largest_message_fits_in_a_datagram_and_decodes() {
        let largest = Notification::Due(DueRuns {
            version: NameHash::new("order"),
            due_at: u64::MAX,
            run_number: RunNumber(u64::MAX),
            run_count: u32::MAX,
        });
        let notifications = [largest; MAX_NOTIFICATIONS_PER_MESSAGE + 1];
        let messages = Vec::from_iter(encode_messages(&notifications));
        assert!(messages.iter().all(|message| message.len() < 2048));
        let decoded = messages.iter().flat_map(|message| decode_message(message));
        assert_eq!(Vec::from_iter(decoded), notifications);
        assert_eq!(decode_message(b"\xc1"), [Notification::Unspecified]);
    }
}
