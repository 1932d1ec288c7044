//! The runs that this process has in memory: those with an actor, and those that are watched.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::task::AbortHandle;

use super::message::ActorMessage;
use super::notifier::RunNotifier;
use crate::engine::error::Error;
use crate::lock::lock;
use crate::store::RunId;

/// The most commands that wait in one actor. Further callers wait for their turn outside it.
const MAX_PENDING_COMMANDS: usize = 1024;

pub(super) type Mailbox = mpsc::UnboundedReceiver<ActorMessage>;
pub(super) type MailboxSender = mpsc::WeakUnboundedSender<ActorMessage>;

#[derive(Default)]
pub(crate) struct ActorRegistry {
    state: Mutex<RegistryState>,
    emptied: Notify,
}

#[derive(Default)]
struct RegistryState {
    entries: BTreeMap<RunId, RegistryEntry>,
    actor_count: usize,
    phase: Phase,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    /// New commands are refused, while the actors finish those that they have.
    Closing,
    Closed,
}

#[derive(Default)]
struct RegistryEntry {
    actor: Option<ActorHandle>,
    watcher_count: usize,
    notifier: Arc<RunNotifier>,
}

struct ActorHandle {
    sender: mpsc::UnboundedSender<ActorMessage>,
    command_limiter: Arc<Semaphore>,
    task: AbortHandle,
}

impl ActorRegistry {
    /// Sends `message` to the run's actor, spawning one if there is none. A message that is refused
    /// is dropped, which its sender sees as [`Error::Closed`].
    pub(super) fn deliver(
        &self,
        run_id: &RunId,
        message: ActorMessage,
        spawn_actor: impl FnOnce(Mailbox, MailboxSender, Arc<RunNotifier>) -> AbortHandle,
    ) {
        let state = &mut *lock(&self.state);
        if let (Phase::Closed, _) | (Phase::Closing, ActorMessage::Command(_)) =
            (state.phase, &message)
        {
            return;
        }
        let entry = state.entries.entry(run_id.clone()).or_default();
        let actor = entry.actor.get_or_insert_with(|| {
            let (sender, mailbox) = mpsc::unbounded_channel();
            state.actor_count += 1;
            ActorHandle {
                task: spawn_actor(mailbox, sender.downgrade(), entry.notifier.clone()),
                sender,
                command_limiter: Arc::new(Semaphore::new(MAX_PENDING_COMMANDS)),
            }
        });
        _ = actor.sender.send(message);
    }

    /// `None` if the run has no actor, and so no pending command.
    pub(super) fn get_command_limiter(&self, run_id: &RunId) -> Option<Arc<Semaphore>> {
        let state = lock(&self.state);
        Some(
            state
                .entries
                .get(run_id)?
                .actor
                .as_ref()?
                .command_limiter
                .clone(),
        )
    }

    /// Removes the run's actor, unless a message has arrived in `mailbox` meanwhile.
    pub(super) fn try_deregister(&self, run_id: &RunId, mailbox: &Mailbox) -> bool {
        let mut state = lock(&self.state);
        if !mailbox.is_empty() {
            return false;
        }
        state.update_entry(run_id, |entry| entry.actor = None);
        state.actor_count = state.actor_count.saturating_sub(1);
        if state.actor_count == 0 {
            self.emptied.notify_waiters();
        }
        true
    }

    /// Sends a message to every actor.
    pub fn broadcast(&self, build_message: fn() -> ActorMessage) {
        for actor in lock(&self.state)
            .entries
            .values()
            .filter_map(|entry| entry.actor.as_ref())
        {
            _ = actor.sender.send(build_message());
        }
    }

    pub(super) fn add_watcher(&self, run_id: &RunId) -> Result<Arc<RunNotifier>, Error> {
        let mut state = lock(&self.state);
        if state.phase == Phase::Closed {
            return Err(Error::Closed);
        }
        let entry = state.entries.entry(run_id.clone()).or_default();
        entry.watcher_count += 1;
        Ok(entry.notifier.clone())
    }

    pub(super) fn remove_watcher(&self, run_id: &RunId) {
        lock(&self.state).update_entry(run_id, |entry| entry.watcher_count -= 1);
    }

    /// Refuses new commands, and waits until every actor has ended.
    pub async fn finish_actors(&self) {
        loop {
            let emptied = self.emptied.notified();
            {
                let mut state = lock(&self.state);
                if state.phase == Phase::Open {
                    state.phase = Phase::Closing;
                }
                if state.actor_count == 0 {
                    return;
                }
            }
            emptied.await;
        }
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).phase == Phase::Closed
    }

    /// Aborts every actor with its attempts, and wakes every watcher.
    pub fn close(&self) {
        let closed = RegistryState {
            phase: Phase::Closed,
            ..RegistryState::default()
        };
        let state = std::mem::replace(&mut *lock(&self.state), closed);
        for entry in state.entries.into_values() {
            entry.actor.inspect(|actor| actor.task.abort());
            entry.notifier.close();
        }
        self.emptied.notify_waiters();
    }
}

impl RegistryState {
    /// Removes the entry if `update` leaves it unused.
    fn update_entry(&mut self, run_id: &RunId, update: impl FnOnce(&mut RegistryEntry)) {
        if let Some(entry) = self.entries.get_mut(run_id) {
            update(entry);
            if entry.actor.is_none() && entry.watcher_count == 0 {
                self.entries.remove(run_id);
            }
        }
    }
}
