//! Computes the run's metadata: its status, its owner, when it is due, and the queues it waits in.

use super::input::EffectRoute;
use super::state::RunTransaction;
use crate::engine::definition::snapshot::SharedSnapshot;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Park;
use crate::engine::format::ids::{BACKLOG_QUEUE, UNREADABLE_QUEUE, format_handover_queue};
use crate::engine::format::invocation::ItemStatus;
use crate::engine::time::timestamp_to_millis;
use crate::store::{Millis, Name, QueueWait, Status, Subqueue};

/// A parent of more children than this may have a large snapshot. So that it is not loaded again
/// for each of a burst of results, it stays in memory until none has come for [`LINGER_MS`].
const LINGER_CHILD_COUNT: u32 = 64;
const LINGER_MS: Millis = 1000;
/// A run that was handed over is due for any worker after this time, in case its receiver has gone.
const HANDOVER_TIMEOUT_MS: Millis = 2000;

/// What a run waits for.
#[derive(Default)]
struct Schedule {
    /// The next deadline of a timer or a retry.
    wake_at: Option<Millis>,
    /// When the run needs some worker, but not necessarily this one.
    needs_worker_at: Option<Millis>,
    queue_waits: Vec<QueueWait>,
}

impl RunTransaction<'_> {
    /// Returns when the run's owner must process it again.
    pub fn update_metadata(&mut self) -> Option<Millis> {
        let (now, worker_id) = (self.context.now, self.worker_id);
        let is_busy = worker_id.is_some_and(|worker_id| {
            let mut items = self.run.checkpoint.items();
            // A cancelled attempt that has a reservation keeps the run here until it has ended.
            let mut reservations = self.run.checkpoint.usage_reservations.iter();
            items.any(|(_, item)| item.status == ItemStatus::Claimed(worker_id))
                || reservations.any(|reservation| reservation.worker_id == worker_id)
        });
        let mut schedule = self.compute_schedule(is_busy);
        schedule
            .queue_waits
            .sort_unstable_by(|a, b| a.queue.cmp(&b.queue));
        let may_keep = !self.context.is_draining && self.is_live_and_unparked();

        let (checkpoint, metadata) = (&self.run.checkpoint, &mut self.run.metadata);
        let states = checkpoint.visits.iter().map(|visit| &visit.state);
        if !states.clone().eq(&*metadata.states) {
            metadata.states = states.cloned().collect();
        }
        metadata.queue_waits = schedule.queue_waits;
        if metadata.status.is_live() {
            let mut invocations = checkpoint.invocations.iter();
            metadata.status = match checkpoint.park_reason() {
                Some(_) => Status::Parked,
                None if invocations.all(|invocation| invocation.unknown_edge_taken) => {
                    Status::Waiting
                }
                None => Status::Running,
            };
        }

        if metadata.owner.is_some() && metadata.owner != worker_id {
            // The owner must see this write, if only to abort the attempts that it cancels.
            metadata.due_at = Some(now);
            return None;
        }
        let lingers_until = (checkpoint.invocations.iter())
            .filter(|invocation| {
                invocation.items.is_empty() && invocation.opened_count > LINGER_CHILD_COUNT
            })
            .map(|invocation| invocation.updated_at + LINGER_MS)
            .max()
            .filter(|&until| until > now && schedule.needs_worker_at.is_none());
        let has_more_work =
            self.flags.needs_another_commit || self.flags.starts_probe || lingers_until.is_some();
        metadata.owner = worker_id.filter(|_| is_busy || may_keep && has_more_work);
        metadata.due_at = min_time(schedule.wake_at, schedule.needs_worker_at)
            .filter(|_| metadata.owner.is_none());
        min_time(schedule.wake_at, lingers_until)
    }

    fn compute_schedule(&self, is_busy: bool) -> Schedule {
        let (now, mut schedule) = (self.context.now, Schedule::default());
        if let Some(Park::Unreadable(_)) = self.run.checkpoint.park_reason() {
            self.add_queue_wait(UNREADABLE_QUEUE.into(), now, &mut schedule);
        }
        // The receiver cannot take the run while attempts are running here.
        if let Some(receiver_id) = self.flags.handover_to
            && self.run.is_live()
            && !is_busy
        {
            self.add_queue_wait(format_handover_queue(receiver_id), now, &mut schedule);
        }
        if !self.is_live_and_unparked() {
            return schedule;
        }
        if self.flags.handover_to.is_some() {
            schedule.needs_worker_at = Some(now + HANDOVER_TIMEOUT_MS);
        } else if self.flags.starts_probe {
            schedule.wake_at = Some(now);
        } else if let (Some(definition), Ok(snapshot)) =
            (&self.run.definition, &self.run.snapshot.decoded)
        {
            self.schedule_timers(snapshot, &mut schedule);
            self.schedule_attempts(definition, &mut schedule);
            schedule.wake_at = min_time(schedule.wake_at, self.flags.child_retry_at);
            if self.flags.has_overdue_steps || self.run.find_decode_error().is_some() {
                schedule.needs_worker_at = Some(now);
            }
        } else {
            // Only a build that can decode the run can tell what it waits for.
            schedule.needs_worker_at = Some(now);
            schedule
                .queue_waits
                .clone_from(&self.run.metadata.queue_waits);
        }
        if self.context.is_draining && is_busy {
            // The queues would reserve permits for this worker, which admits nothing any more.
            schedule.queue_waits.clear();
        }
        schedule
    }

    fn schedule_timers(&self, snapshot: &SharedSnapshot, schedule: &mut Schedule) {
        if self.flags.needs_another_commit {
            schedule.wake_at = Some(self.context.now);
        } else if self.flags.has_overdue_steps {
            return;
        }
        let starts_at = self.run.checkpoint.start_delay.map(|delay| delay.starts_at);
        let starts_at = starts_at.filter(|&starts_at| starts_at > self.context.now);
        schedule.wake_at = min_time(schedule.wake_at, starts_at);
        for (timer, due) in snapshot.deadlines() {
            if !self.blocked.timers.contains(&timer) {
                schedule.wake_at = min_time(schedule.wake_at, Some(timestamp_to_millis(due)));
            }
        }
    }

    fn schedule_attempts(&self, definition: &WorkflowDefinition, schedule: &mut Schedule) {
        let now = self.context.now;
        for invocation in &self.run.checkpoint.invocations {
            let Some(row) = self.get_startable_row(definition, invocation, EffectRoute::Attempts)
            else {
                continue;
            };
            let mut capacity = 0..self.count_free_item_capacity(invocation);
            for item in &invocation.items {
                match (&item.status, row.queue) {
                    (&ItemStatus::Pending(due_at), _) if due_at > now => {
                        schedule.wake_at = min_time(schedule.wake_at, Some(due_at));
                    }
                    (ItemStatus::Pending(_), _) if capacity.next().is_none() => {}
                    (ItemStatus::Pending(_), Some(queue)) => {
                        let (partition, priority) = (invocation.partition(), invocation.priority());
                        let name = Subqueue {
                            queue,
                            partition,
                            priority,
                        }
                        .format_name();
                        self.add_queue_wait(name, now, schedule);
                    }
                    (&ItemStatus::Pending(due_at), None) => {
                        schedule.needs_worker_at = min_time(schedule.needs_worker_at, Some(due_at));
                    }
                    _ => {}
                }
            }
        }
        // The worker that owned the run has no capacity for it. A new run first gets a turn as due.
        let was_owned = self
            .previous
            .is_some_and(|previous| previous.metadata.owner.is_some());
        if let Some(due_at) = schedule
            .needs_worker_at
            .take_if(|_| self.flags.claim_attempted && was_owned)
        {
            self.add_queue_wait(BACKLOG_QUEUE.into(), due_at, schedule);
        }
    }

    /// Requests one more permit from `queue`. A run that already waits there keeps its position.
    fn add_queue_wait(&self, queue: Name, enqueued_at: Millis, schedule: &mut Schedule) {
        if let Some(wait) = schedule
            .queue_waits
            .iter_mut()
            .find(|wait| wait.queue == queue)
        {
            wait.permits_requested += 1;
            return;
        }
        let current = self
            .run
            .metadata
            .queue_waits
            .iter()
            .find(|wait| wait.queue == queue);
        schedule.queue_waits.push(QueueWait {
            enqueued_at: current.map_or(enqueued_at, |wait| wait.enqueued_at),
            queue,
            permits_requested: 1,
        });
    }
}

fn min_time(a: Option<Millis>, b: Option<Millis>) -> Option<Millis> {
    a.into_iter().chain(b).min()
}
