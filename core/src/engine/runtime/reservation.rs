//! Fairness among the processes that write one run.
//!
//! Writes are optimistic, so a process far from the store would lose every race against one that
//! keeps the run busy. After a few losses it posts a [`WriteReservation`], and the others wait.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::EngineContext;
use crate::engine::format::encoding::{pack, unpack};
use crate::engine::format::messages::{MAX_RESERVATION_MS, RunMessage, WriteReservation};
use crate::store::{Change, InboxMessage, Millis, OutgoingMessage, RunId};

const LOSSES_BEFORE_RESERVING: u32 = 3;
/// Longer than the default poll interval, within which the run's owner notices a reservation.
const MIN_RESERVATION_MS: Millis = 1000;
/// A reservation lasts for this many of the writer's tries.
const TRIES_PER_RESERVATION: Millis = 8;
const MIN_POLL_MS: Millis = 5;
const MAX_POLL_MS: Millis = 100;

/// The state of one write, across its conflicts.
pub(super) struct WriteContention {
    started: Instant,
    loss_count: u32,
    is_urgent: bool,
    own: Option<WriteReservation>,
    /// The last reservation that this write has waited for, and the delay of that wait.
    awaited: Option<(u64, Millis)>,
}

impl WriteContention {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            loss_count: 0,
            is_urgent: false,
            own: None,
            awaited: None,
        }
    }

    pub fn reservation_nonce(&self) -> Option<u64> {
        self.own.map(|own| own.nonce)
    }

    /// Makes the next loss post a reservation, however few came before.
    pub fn mark_urgent(&mut self) {
        self.is_urgent = true;
    }

    /// Counts a lost race, and posts a reservation if there were too many.
    pub async fn record_loss(&mut self, context: &EngineContext, run_id: &RunId) {
        self.loss_count += 1;
        let now = context.store.now();
        if self.loss_count < LOSSES_BEFORE_RESERVING && !self.is_urgent
            || self.own.is_some_and(|own| own.is_active(now))
        {
            return;
        }
        let mean_try_ms =
            self.started.elapsed().as_millis() as Millis / Millis::from(self.loss_count);
        let reservation = *self.own.insert(WriteReservation {
            nonce: self
                .own
                .map_or_else(|| context.rng.generate_nonce(), |own| own.nonce),
            expires_at: now
                + (mean_try_ms * TRIES_PER_RESERVATION)
                    .clamp(MIN_RESERVATION_MS, MAX_RESERVATION_MS),
        });
        let change = Change {
            messages: vec![OutgoingMessage {
                receiver_id: run_id.clone(),
                reaches_ended_run: false,
                bytes: pack(&RunMessage::Reserved(reservation)),
            }],
            ..Change::default()
        };
        // If it fails, the write competes as before.
        _ = context.committer.commit(Arc::new(change)).await;
    }

    /// If the oldest active reservation in `messages` is another's, sleeps briefly and returns true.
    pub async fn wait_for_turn(
        &mut self,
        context: &EngineContext,
        run_id: &RunId,
        messages: &[InboxMessage],
    ) -> bool {
        let first = messages
            .iter()
            .find_map(|message| match unpack(&message.bytes) {
                Ok(RunMessage::Reserved(reservation))
                    if reservation.is_active(context.store.now()) =>
                {
                    Some(reservation.nonce)
                }
                _ => None,
            });
        let Some(nonce) = first.filter(|_| first != self.reservation_nonce()) else {
            return false;
        };
        let delay_ms = match self.awaited {
            Some((awaited, delay_ms)) if awaited == nonce => (delay_ms * 2).min(MAX_POLL_MS),
            _ => {
                self.record_loss(context, run_id).await;
                MIN_POLL_MS
            }
        };
        self.awaited = Some((nonce, delay_ms));
        tokio::time::sleep(Duration::from_millis(delay_ms)).await;
        true
    }
}
