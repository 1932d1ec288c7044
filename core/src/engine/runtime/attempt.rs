//! One attempt of an effect, as its code sees it through [`Io`].

use std::any::{Any, TypeId};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep};
use tracing::Span;

use super::attempt_baseline::AttemptBaseline;
use super::attempt_context::AttemptContext;
use super::cancellation::CancellationSignal;
use super::frame_buffer::FrameBuffer;
use super::heartbeat::HeartbeatRecorder;
use super::progress::Emitted;
use super::send_counter::SendCounter;
use super::usage_reservation::UsageReserver;
use crate::data::{Keyring, Loader, OpenedSecrets};
use crate::engine::config::policy::EffectSettings;
use crate::engine::definition::effect::{AttemptArguments, AttemptResult, ResultOptions};
use crate::engine::definition::snapshot::SharedSnapshot;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::engine::format::history::AttemptStats;
use crate::engine::format::ids::{LocalId, compute_idempotency_key};
use crate::engine::format::invocation::AttemptId;
use crate::engine::format::stream::{CallRef, Delta};
use crate::engine::format::token::Token;
use crate::engine::format::usage::{UsageCounts, merge_model_usage};
use crate::engine::run::{FanOutInputs, KeyIndex, LoadedRun};
use crate::lock::lock;
use crate::machine::io::{Host, SharedState};
use crate::machine::table::{EffectId, EffectRow};
use crate::machine::{AttemptError, CancelReason, Io, ModelUsage, Usage};
use crate::store::{Attachments, Millis};

const MAX_NOTE_COUNT: usize = 256;
const MAX_NOTE_CHARS: usize = 4096;
/// How long an attempt may continue after its run is terminated. One that is about to return then
/// still has its outcome recorded.
pub(crate) const TERMINATION_GRACE: Duration = Duration::from_millis(500);

pub(crate) struct Attempt {
    pub id: AttemptId,
    pub definition: Arc<WorkflowDefinition>,
    pub effect: EffectId,
    pub row: &'static EffectRow,
    /// Its key in the effect's queue.
    pub partition: Option<String>,
    pub context: Arc<AttemptContext>,
    /// For the visit that started the effect, as of the snapshot that the attempt sees.
    pub token: Token,
    pub usage_reserver: UsageReserver,
    pub heartbeats: HeartbeatRecorder,
    pub frames: FrameBuffer,
    pub cancellation: CancellationSignal,
    pub sends: SendCounter,
    pub baseline: AttemptBaseline,
    /// Set by an attempt of a `retry` effect whose own work must not be repeated.
    pub is_unrepeatable: AtomicBool,
    /// Set when the effect's code starts: the time, and the span, which later records the result.
    pub(super) start: Mutex<Option<(Millis, Span)>>,
    snapshot: SharedSnapshot,
    item: Option<Bytes>,
    item_count: u32,
    fan_out_inputs: Option<Arc<FanOutInputs>>,
    compensated_keys: Option<Arc<KeyIndex>>,
    idempotency_key: OnceLock<String>,
    opened_secrets: OnceLock<Arc<OpenedSecrets>>,
    stats: Mutex<AttemptStats>,
    terminated: Notify,
}

impl Attempt {
    /// `None` if `run` has no such attempt that this build can run.
    pub(super) fn new(
        run: &LoadedRun,
        id: AttemptId,
        context: &Arc<AttemptContext>,
    ) -> Option<Arc<Self>> {
        let invocation =
            &run.checkpoint.invocations[run.checkpoint.find_invocation_index(id.invocation_id)?];
        let definition = run.definition.clone()?;
        let (effect, row) = definition.find_effect(&invocation.effect_name)?;
        let token = run.create_token(definition.table.states[row.state].name);
        let item = invocation
            .items
            .iter()
            .find(|item| item.index == id.item_index);
        let last_heartbeat = item.and_then(|item| item.heartbeat.clone());
        Some(Arc::new(Self {
            id,
            definition,
            effect,
            row,
            partition: invocation.partition().map(str::to_owned),
            context: context.clone(),
            token: token.map_max_seen_id(|max_seen_id| max_seen_id.min(invocation.id)),
            usage_reserver: UsageReserver::new(id, context.actor.clone()),
            heartbeats: HeartbeatRecorder::new(id, context.actor.clone(), last_heartbeat),
            frames: FrameBuffer::new(id.attempt_number),
            cancellation: CancellationSignal::default(),
            sends: SendCounter::default(),
            baseline: AttemptBaseline::new(&run.checkpoint, row, item),
            is_unrepeatable: AtomicBool::new(false),
            start: Mutex::default(),
            snapshot: run.get_input_snapshot(invocation).decoded.clone().ok()?,
            item: run.get_item_input(invocation, id.item_index).cloned(),
            item_count: invocation.item_count,
            fan_out_inputs: run.get_fan_out_inputs(invocation).cloned(),
            compensated_keys: run.get_key_index(invocation),
            idempotency_key: OnceLock::new(),
            opened_secrets: OnceLock::new(),
            stats: Mutex::default(),
            terminated: Notify::new(),
        }))
    }

    /// The attempt behind `io`, unless something other than the engine made that.
    pub fn from_io<S: ?Sized>(io: &Io<S>) -> Option<&Self> {
        (&*io.host as &dyn Any).downcast_ref()
    }

    /// Runs the effect's code until it returns, times out, or outlasts the run's termination.
    pub async fn perform(self: Arc<Self>) -> AttemptResult {
        let future = self.definition.services.clone().and_then(|services| {
            self.definition.effects[self.effect]
                .code
                .start_attempt(AttemptArguments {
                    snapshot: &self.snapshot,
                    item: self.item.as_deref(),
                    services,
                    host: self.clone(),
                    options: self.clone(),
                })
        });
        let Some(future) = future else {
            return AttemptResult::Crashed;
        };
        let started_at = Instant::now();
        // Boxed on its first poll, so an effect that is ready at once sets no timer.
        let interruption = async { Box::pin(self.wait_for_interruption(started_at)).await };
        // A busy effect uses up the task's cooperative budget, which would starve the other branch.
        tokio::select! {
            biased;
            result = future => result,
            result = unconstrained(interruption) => result,
        }
    }

    async fn wait_for_interruption(&self, started_at: Instant) -> AttemptResult {
        let settings = self.settings();
        let termination = async {
            self.wait_until_terminated().await;
            sleep(TERMINATION_GRACE).await;
        };
        tokio::select! {
            biased;
            () = sleep(settings.timeout.saturating_sub(started_at.elapsed())) => AttemptResult::TimedOut,
            () = termination => AttemptResult::Terminated,
            () = self.heartbeats.wait_until_timed_out(settings.heartbeat_timeout) => AttemptResult::TimedOut,
        }
    }

    pub fn settings(&self) -> &EffectSettings {
        &self.definition.effects[self.effect].settings
    }

    pub fn record_heartbeat<T: Serialize + DeserializeOwned>(
        &self,
        progress: &T,
    ) -> Result<(), Error> {
        self.heartbeats.record(progress, self.context.store.now())
    }

    pub(super) fn notify_terminated(&self) {
        self.terminated.notify_one();
    }

    pub async fn wait_until_terminated(&self) {
        self.terminated.notified().await;
    }

    /// The item's index, in a fan-out.
    pub fn item_index(&self) -> Option<u32> {
        self.row.each.then_some(self.id.item_index)
    }

    pub fn create_loader(&self) -> Loader {
        Loader::new(self.context.store.clone(), self.context.keys.clone())
            .for_run(self.token.run_number())
            .record_secrets_in(self.opened_secrets.get_or_init(Arc::default).clone())
    }

    pub fn count_opened_secrets(&self) -> usize {
        (self.opened_secrets.get()).map_or(0, |secrets| secrets.count())
    }

    /// Removes from `error` the secrets that were opened after the first `start_index`.
    pub fn mask_secrets(&self, error: &mut AttemptError, start_index: usize) {
        if let Some(opened_secrets) = self.opened_secrets.get() {
            error.message = opened_secrets.mask(&error.message, start_index);
        }
    }

    /// Any content is encrypted once the effect has opened a secret, since it may quote that.
    pub fn push_frame(&self, call: Option<CallRef>, delta: Delta, is_private: bool) {
        let is_private = is_private || self.count_opened_secrets() > 0;
        self.frames.push(call, delta, is_private);
    }

    /// Passes `text` to the subscribers in this process, and does not store it.
    pub fn notify_subscribers(&self, text: &str) {
        self.context.notifier.progress.send(|| Emitted {
            effect: self.row.name,
            item: self.item_index(),
            attempt: self.id.attempt_number,
            text: text.to_owned(),
        });
    }

    /// Commits the secrets that a note refers to together with the attempt's outcome.
    pub fn add_note_attachments(&self, attachments: Attachments) {
        lock(&self.stats).attachments.merge(attachments);
    }

    pub fn record_model_usage(&self, usage: &ModelUsage) {
        let stats = &mut *lock(&self.stats);
        stats.usage += usage.usage();
        merge_model_usage(&mut stats.usage_by_model, std::slice::from_ref(usage));
    }

    /// Returns once a crash would charge the recorded usage and the estimates of the reserver.
    #[cfg_attr(
        not(feature = "llm"),
        allow(dead_code, reason = "only model calls reserve")
    )]
    pub async fn commit_usage_reservation(&self) {
        let recorded = {
            let stats = lock(&self.stats);
            UsageCounts {
                total: stats.usage,
                by_model: stats.usage_by_model.clone(),
            }
        };
        self.usage_reserver.commit(recorded).await;
    }

    /// The run's usage when the attempt was claimed, and what the attempt has recorded since.
    #[cfg_attr(not(feature = "llm"), allow(dead_code, reason = "only agents read it"))]
    pub fn compute_run_usage(&self) -> UsageCounts {
        let (mut usage, stats) = (self.baseline.run_usage.clone(), lock(&self.stats));
        usage.total += stats.usage;
        merge_model_usage(&mut usage.by_model, &stats.usage_by_model);
        usage
    }

    pub(super) fn take_stats(&self) -> AttemptStats {
        AttemptStats {
            attempt_number: self.id.attempt_number,
            ..std::mem::take(&mut lock(&self.stats))
        }
    }

    fn compute_key(&self, invocation_id: LocalId, item_index: Option<u32>) -> String {
        compute_idempotency_key(
            self.token.run_id(),
            self.token.run_number(),
            invocation_id,
            item_index,
        )
    }
}

impl ResultOptions for Attempt {
    fn keys(&self) -> &Keyring {
        &self.context.keys
    }

    fn redact_error(&self, error: &mut AttemptError) {
        if !self.settings().stores_error_text {
            error.redact();
        } else {
            self.mask_secrets(error, 0);
        }
    }

    fn cancel_reason(&self) -> Option<CancelReason> {
        Some(self.cancellation.get()?.reason)
    }
}

impl Host for Attempt {
    fn run_id(&self) -> &str {
        self.token.run_id()
    }

    fn key(&self) -> &str {
        self.idempotency_key
            .get_or_init(|| self.compute_key(self.id.invocation_id, self.item_index()))
    }

    fn attempt(&self) -> u32 {
        self.id.attempt_number
    }

    fn undoes(&self) -> Vec<String> {
        let Some(keys) = &self.compensated_keys else {
            return Vec::new();
        };
        let indexes = match self.item_index() {
            Some(index)
                if keys.key_count == self.item_count as usize && index < self.item_count =>
            {
                index as usize..index as usize + 1
            }
            _ => 0..keys.key_count,
        };
        keys.list_keys(indexes)
            .map(|(invocation_id, item_index)| self.compute_key(invocation_id, item_index))
            .collect()
    }

    fn model_events(&self) -> Vec<&'static str> {
        let (table, leaves) = (self.definition.table, self.snapshot.leaves());
        let accepted = table.accepted(&leaves).map(|event| &table.events[event]);
        accepted
            .filter(|event| event.model)
            .map(|event| event.name)
            .collect()
    }

    fn share_state(&self, type_id: TypeId, copy_state: &dyn Fn() -> SharedState) -> SharedState {
        let Some(inputs) = &self.fan_out_inputs else {
            return copy_state();
        };
        let mut states = lock(&inputs.shared_states);
        match states.iter().find(|state| (***state).type_id() == type_id) {
            Some(state) => state.clone(),
            None => states.push_mut(copy_state()).clone(),
        }
    }

    fn emit(&self, text: String) {
        self.notify_subscribers(&text);
        self.push_frame(None, Delta::Progress(text), false);
    }

    fn record_usage(&self, usage: Usage) {
        lock(&self.stats).usage += usage;
    }

    fn note(&self, name: &'static str, mut text: String) {
        if let Some((end, _)) = text.char_indices().nth(MAX_NOTE_CHARS) {
            text.truncate(end);
        }
        let notes = &mut lock(&self.stats).notes;
        if notes.len() < MAX_NOTE_COUNT {
            notes.push((name.into(), text));
        }
    }
}
