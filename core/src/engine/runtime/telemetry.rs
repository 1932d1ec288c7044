//! The engine's spans and metrics.
//!
//! A span names its run, and otherwise holds only counts and names from the graph. A metric's
//! labels hold only such names. Neither holds a payload, a sender, a deduplication key or a reason.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use metrics::{
    Key, Label, Level, Metadata, Recorder, Unit, counter, describe_counter, describe_gauge,
    describe_histogram, gauge, histogram,
};
use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::engine::definition::effect::AttemptResult;
use crate::engine::error::Error;
use crate::engine::format::history::AttemptStats;
use crate::engine::transaction::output::StepSummary;
use crate::store::{Count, Name, Status};

static METADATA: Metadata = Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

type StaticLabel = (&'static str, &'static str);

/// For the metrics that every step records. The `metrics` macros would allocate and hash the labels
/// each time, even if no recorder is installed.
fn with_metric_key(
    name: &'static str,
    labels: &[StaticLabel],
    record: impl FnOnce(&dyn Recorder, &Key),
) {
    thread_local! {
        /// By the addresses and lengths of the name and of the labels' values.
        static KEYS: RefCell<BTreeMap<[(usize, usize); 4], Key>> = RefCell::default();
    }
    let mut cache_key = [(0, 0); 4];
    let texts = labels.iter().map(|&(_, value)| value).chain([name]);
    for (part, text) in cache_key.iter_mut().zip(texts) {
        *part = (text.as_ptr().addr(), text.len());
    }
    KEYS.with_borrow_mut(|keys| {
        let labels = labels.iter().map(Label::from);
        let key = (keys.entry(cache_key))
            .or_insert_with(|| Key::from_parts(name, labels.collect::<Vec<_>>()));
        metrics::with_recorder(|recorder| record(recorder, key));
    });
}

/// The span stays open until the step is committed or discarded.
pub(super) fn open_step_span(step: &StepSummary) -> Span {
    info_span!(
        "step",
        workflow = step.table.name,
        run = &*step.run_id,
        // OpenTelemetry has no unsigned numbers, and would get them as text.
        seq = step.seq.cast_signed(),
        edges = ?step.list_edge_names(),
        states = ?step.states,
        committed = Empty
    )
}

pub(super) fn record_committed_step(step: &StepSummary, span: &Span) {
    span.record("committed", true);
    tracing::debug!(parent: span, "the step is on disk");
    let labels = [("workflow", step.table.name)];
    with_metric_key("staterail_steps_total", &labels, |recorder, key| {
        recorder.register_counter(key, &METADATA).increment(1);
    });
}

/// The reason may quote a guard or a panic, so it stays in the store.
pub(super) fn record_park(workflow: &Name, run: &str) {
    tracing::warn!(workflow = &**workflow, run, "the run is parked");
    counter!("staterail_parks_total", "workflow" => workflow.clone()).increment(1);
}

/// Only the store's errors are certain to quote none of a run's data.
pub(super) fn record_failed_transaction(run: &str, error: &Error) {
    let error: &dyn std::fmt::Display = match error {
        Error::Store(_) | Error::Closed | Error::Unregistered { .. } => error,
        Error::Panicked { .. } => &"its task panicked",
        _ => &"its data cannot be read or stored",
    };
    tracing::warn!(run, %error, "could not process a run");
}

pub(super) fn record_commit(duration: Duration) {
    histogram!("staterail_commit_seconds").record(duration);
}

#[derive(Clone, Copy)]
pub(super) struct EffectLabels {
    pub workflow: &'static str,
    pub effect: &'static str,
}

pub(super) fn open_attempt_span(
    labels: EffectLabels,
    run: &str,
    item: Option<u32>,
    attempt: u32,
    key: impl Fn() -> String,
) -> Span {
    info_span!(
        "attempt",
        workflow = labels.workflow,
        run,
        effect = labels.effect,
        item = item.map(i64::from),
        attempt = i64::from(attempt),
        key = key(),
        end = Empty,
        otel.status_code = Empty,
    )
}

pub(super) fn record_attempt(
    labels: EffectLabels,
    span: &Span,
    result: &AttemptResult,
    stats: &AttemptStats,
) {
    let EffectLabels { workflow, effect } = labels;
    let (end, is_error) = match result {
        AttemptResult::Succeeded(_) => ("succeeded", false),
        AttemptResult::Cancelled | AttemptResult::Stopped(_) | AttemptResult::Terminated => {
            ("cancelled", false)
        }
        AttemptResult::Failed(..) | AttemptResult::Uncertain(..) => ("failed", true),
        AttemptResult::TimedOut => ("timed_out", true),
        AttemptResult::Crashed => ("crashed", true),
        AttemptResult::Unstorable(_) => ("unstorable", true),
    };
    span.record("end", end);
    if is_error {
        span.record("otel.status_code", "error");
    }
    tracing::debug!(parent: span, millis = stats.duration_ms, "the attempt has ended");
    let labels = [("workflow", workflow), ("effect", effect), ("end", end)];
    with_metric_key("staterail_attempt_seconds", &labels, |recorder, key| {
        let duration = Duration::from_millis(stats.duration_ms);
        recorder.register_histogram(key, &METADATA).record(duration);
    });
    let token_counts = [
        ("input", stats.usage.input_tokens),
        ("output", stats.usage.output_tokens),
    ];
    for (direction, count) in token_counts.into_iter().filter(|&(_, count)| count > 0) {
        counter!("staterail_tokens_total", "workflow" => workflow, "effect" => effect, "direction" => direction)
            .increment(count);
    }
}

pub(super) fn record_queue_depth(queue: &Name, waiting_count: u64) {
    gauge!("staterail_queue_depth", "queue" => queue.clone()).set(waiting_count as f64);
}

/// Sets a gauge for each of `workflows` and each status, also where there is no run.
pub(super) fn record_run_counts<'a>(workflows: impl Iterator<Item = &'a Name>, counts: &[Count]) {
    let mut totals: BTreeMap<_, u64> = workflows
        .flat_map(|workflow| Status::ALL.map(|status| ((workflow.clone(), status), 0)))
        .collect();
    for count in counts {
        let key = (count.version.workflow.clone(), count.status);
        totals.entry(key).and_modify(|total| *total += count.runs);
    }
    for ((workflow, status), total) in totals {
        gauge!("staterail_runs", "workflow" => workflow, "status" => status.name())
            .set(total as f64);
    }
}

pub(crate) fn describe_metrics() {
    describe_counter!("staterail_steps_total", "Steps that this process committed");
    describe_counter!(
        "staterail_parks_total",
        "Times that this process parked a run"
    );
    describe_counter!(
        "staterail_tokens_total",
        "Model tokens that attempts counted"
    );
    describe_histogram!(
        "staterail_commit_seconds",
        Unit::Seconds,
        "Time that a write waited until it was on disk"
    );
    describe_histogram!(
        "staterail_attempt_seconds",
        Unit::Seconds,
        "Time that an attempt of an effect ran"
    );
    describe_gauge!(
        "staterail_queue_depth",
        "Runs that wait in a queue, in the whole store"
    );
    describe_gauge!("staterail_runs", "Runs by status, in the whole store");
}
