//! Keeps an upper estimate of a running attempt's usage in the checkpoint, so that a crash cannot
//! lose the tokens that it spent.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::mpsc;

use super::message::{ActorMessage, send_attempt_request};
use crate::engine::error::Error;
use crate::engine::format::invocation::AttemptId;
use crate::engine::format::usage::{UsageCounts, merge_model_usage};
use crate::engine::transaction::command::UsageReservationRequest;
use crate::lock::lock;
use crate::machine::ModelUsage;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct UsageReserver {
    id: AttemptId,
    /// Weak, because an actor ends when the engine drops its mailbox's sender.
    actor: mpsc::WeakUnboundedSender<ActorMessage>,
    /// One for each request in flight.
    estimates: Mutex<Vec<ModelUsage>>,
    stored_token_count: AtomicU64,
}

impl UsageReserver {
    pub(super) fn new(id: AttemptId, actor: mpsc::WeakUnboundedSender<ActorMessage>) -> Self {
        Self {
            id,
            actor,
            estimates: Mutex::default(),
            stored_token_count: AtomicU64::default(),
        }
    }

    pub(super) fn stored_token_count(&self) -> u64 {
        self.stored_token_count.load(Relaxed)
    }

    #[cfg_attr(
        not(feature = "llm"),
        allow(dead_code, reason = "only model calls reserve")
    )]
    pub fn add_estimate(&self, estimate: ModelUsage) {
        lock(&self.estimates).push(estimate);
    }

    #[cfg_attr(
        not(feature = "llm"),
        allow(dead_code, reason = "only model calls reserve")
    )]
    pub fn remove_estimate(&self, estimate: &ModelUsage) {
        lock(&self.estimates)
            .extract_if(.., |other| other == estimate)
            .next();
    }

    /// Waits until the checkpoint covers `recorded` and the estimates, or the attempt is no longer
    /// claimed. While the store fails, it waits until the effect's timeout.
    pub(super) async fn commit(&self, mut recorded: UsageCounts) {
        for estimate in lock(&self.estimates).iter() {
            recorded.total += estimate.usage();
            merge_model_usage(&mut recorded.by_model, std::slice::from_ref(estimate));
        }
        let token_count = recorded.total.total();
        while token_count > self.stored_token_count() {
            let request = UsageReservationRequest {
                id: self.id,
                usage: recorded.clone(),
            };
            match send_attempt_request(&self.actor, request).await {
                Some(Ok(true)) => _ = self.stored_token_count.fetch_max(token_count, Relaxed),
                Some(Ok(false) | Err(Error::UnknownRun { .. })) | None => return,
                Some(Err(_)) => tokio::time::sleep(RETRY_INTERVAL).await,
            }
        }
    }
}
