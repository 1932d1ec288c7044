//! The Temporal workflow. It orders a run's inputs, and never decodes the snapshot.
//!
//! Temporal replays this file's code, so a change to the order of its commands needs `ctx.patched`.

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::time::Duration;

use serde_json::Value;
use staterail::Timestamp;
use temporalio_client::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ActivityOptions, CancellableFuture, LocalActivityOptions, SyncWorkflowContext, WorkflowContext,
    WorkflowContextView, WorkflowResult, WorkflowTermination,
};

use crate::activities::Activities;
use crate::protocol::{
    AttemptRequest, DedupRecord, EventRequest, MAX_DEDUP_RECORDS, OutcomeReport, Parked, Receipt,
    Reply, RunState, RunView, StepInput, StepRequest,
};

/// A run continues as new after this many history events, which bounds the time of a replay.
const MAX_HISTORY_LENGTH: u32 = 256;
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPT_TIMEOUT: Duration = Duration::from_mins(10);
/// An attempt counts as lost after this long without a heartbeat.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);

type Context = WorkflowContext<Host>;
type HandlerError = Box<dyn Error + Send + Sync>;

#[workflow]
pub struct Host {
    run: RunState,
    /// The events that wait for their step, each with the ID under which its handler awaits the reply.
    requests: VecDeque<(u64, EventRequest)>,
    next_request_id: u64,
    replies: BTreeMap<u64, Reply>,
    reports: Vec<OutcomeReport>,
    /// Set once this execution is to complete or continue as new. It then rejects Updates, so that
    /// senders cannot delay that.
    is_closing: bool,
}

#[workflow_methods]
impl Host {
    #[init]
    pub fn new(_ctx: &WorkflowContextView, run: RunState) -> Self {
        Self {
            run,
            requests: VecDeque::new(),
            next_request_id: 0,
            replies: BTreeMap::new(),
            reports: Vec::new(),
            is_closing: false,
        }
    }

    /// Returns the final snapshot.
    #[run(name = "staterail")]
    pub async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<Value> {
        while !ctx.state(|host| host.is_closing) || !ctx.all_handlers_finished() {
            process_inputs(ctx).await?;
        }
        // A late outcome would be lost with this execution.
        while ctx.state(|host| !host.reports.is_empty()) {
            apply_late_outcome(ctx).await;
        }
        let run = ctx.state(|host| host.run.clone());
        if run.checkpoint.has_ended {
            return Ok(run.checkpoint.snapshot);
        }
        match ctx.continue_as_new(run, Default::default())? {}
    }

    #[update_validator(send_event)]
    fn validate_event(
        &self,
        _ctx: &WorkflowContextView,
        _request: &EventRequest,
    ) -> Result<(), HandlerError> {
        if self.is_closing {
            return Err("this execution is closing; retry with the same key".into());
        }
        Ok(())
    }

    #[update]
    pub async fn send_event(
        ctx: &mut WorkflowContext<Self>,
        request: EventRequest,
    ) -> Result<Reply, HandlerError> {
        let request_id = ctx.state_mut(|host| {
            host.next_request_id += 1;
            host.requests.push_back((host.next_request_id, request));
            host.next_request_id
        });
        ctx.wait_condition(|host| host.replies.contains_key(&request_id))
            .await?;
        Ok(ctx
            .state_mut(|host| host.replies.remove(&request_id))
            .ok_or("the reply is missing")?)
    }

    #[signal]
    pub fn report_outcome(&mut self, _ctx: &mut SyncWorkflowContext<Self>, report: OutcomeReport) {
        self.reports.push(report);
    }

    /// Replies to an event after the run has ended, when Temporal accepts no Update.
    #[query]
    pub fn find_final_reply(
        &self,
        _ctx: &WorkflowContextView,
        request: EventRequest,
    ) -> Option<Reply> {
        let reply = self.find_first_reply(&request);
        (self.run.checkpoint.has_ended)
            .then(|| reply.unwrap_or_else(|| Err("the run has ended".into())))
    }

    #[query]
    pub fn describe_run(&self, _ctx: &WorkflowContextView) -> RunView<Value> {
        RunView {
            snapshot: self.run.checkpoint.snapshot.clone(),
            step: self.run.checkpoint.step,
            parked: self.run.parked.clone(),
        }
    }
}

impl Host {
    fn find_first_reply(&self, request: &EventRequest) -> Option<Reply> {
        let record = self
            .run
            .dedup_records
            .iter()
            .find(|record| record.key == request.key)?;
        Some(if record.event_digest == request.event_digest {
            Ok(Receipt {
                step: record.step,
                repeated: true,
            })
        } else {
            Err(format!("key `{}` was used for another event", request.key))
        })
    }

    /// Returns the reply to a request that must cause no step.
    fn precheck_request(&self, request: &EventRequest) -> Option<Reply> {
        let step = self.run.checkpoint.step;
        self.find_first_reply(request)
            .or_else(|| match (&self.run.parked, request.expected_step) {
                (Some(parked), _) => Some(Err(format!("the run is parked: {}", parked.reason))),
                (_, Some(expected)) if expected != step => {
                    Some(Err(format!("the run is at step {step}, not {expected}")))
                }
                _ => None,
            })
    }

    fn record_key(&mut self, key: String, event_digest: String) -> Receipt {
        let (records, step) = (&mut self.run.dedup_records, self.run.checkpoint.step);
        if records.len() == MAX_DEDUP_RECORDS {
            records.pop_front();
        }
        records.push_back(DedupRecord {
            key,
            event_digest,
            step,
        });
        Receipt {
            step,
            repeated: false,
        }
    }

    /// Returns the first outcome that was reported under `idempotency_key`. The other reports are
    /// stale, and remain only in Temporal's history.
    fn take_outcome(&mut self, idempotency_key: &str) -> Option<Value> {
        let report = self
            .reports
            .drain(..)
            .find(|report| report.idempotency_key == idempotency_key);
        report.map(|report| report.outcome)
    }

    fn effect_to_start(&self) -> Option<&str> {
        self.run
            .checkpoint
            .pending_effect
            .as_deref()
            .filter(|_| self.run.parked.is_none())
    }

    fn is_idle(&self) -> bool {
        self.effect_to_start().is_none() && !self.run.checkpoint.has_ended
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.run
            .checkpoint
            .next_deadline
            .filter(|_| self.run.parked.is_none())
    }
}

fn read_clock(ctx: &Context) -> Timestamp {
    ctx.workflow_time()
        .map_or(Timestamp::EPOCH, Timestamp::from)
}

/// Runs the pending effect, and then takes one other input, so that neither starves the other.
async fn process_inputs(ctx: &Context) -> WorkflowResult<()> {
    run_pending_effect(ctx).await;
    let is_timer_due = ctx
        .state(Host::next_deadline)
        .is_some_and(|deadline| deadline <= read_clock(ctx));
    if ctx.state(|host| !host.reports.is_empty()) {
        apply_late_outcome(ctx).await;
    } else if is_timer_due {
        // Temporal retries this step until it succeeds, so only a cancellation fails it.
        let result = apply_step(ctx, StepInput::Timer).await;
        result.map_err(|_| WorkflowTermination::cancelled())?;
    } else if let Some((request_id, request)) = ctx.state_mut(|host| host.requests.pop_front()) {
        let reply = apply_event(ctx, request).await;
        ctx.state_mut(|host| host.replies.insert(request_id, reply));
    } else if ctx.state(|host| host.is_closing || host.is_idle()) {
        wait_for_input(ctx).await?;
    }
    let is_history_full =
        ctx.continue_as_new_suggested() || ctx.history_length() > MAX_HISTORY_LENGTH;
    ctx.state_mut(|host| host.is_closing |= is_history_full || host.run.checkpoint.has_ended);
    Ok(())
}

/// Waits for an event, a report or the next deadline, or until a closing execution can close.
async fn wait_for_input(ctx: &Context) -> WorkflowResult<()> {
    let mut input = std::pin::pin!(ctx.wait_condition(|host| {
        !host.requests.is_empty()
            || !host.reports.is_empty()
            || host.is_closing && ctx.all_handlers_finished()
    }));
    let Some(deadline) = ctx.state(Host::next_deadline) else {
        return Ok(input.await?);
    };
    let mut timer = std::pin::pin!(ctx.timer(deadline.since(read_clock(ctx))));
    select! {
        result = input => {
            timer.cancel();
            Ok(result?)
        }
        _ = timer => Ok(()),
    }
}

async fn run_pending_effect(ctx: &Context) {
    let Some(effect_name) = ctx.state(|host| host.effect_to_start().map(String::from)) else {
        return;
    };
    let idempotency_key = ctx.uuid4();
    let request = AttemptRequest {
        snapshot: ctx.state(|host| host.run.checkpoint.snapshot.clone()),
        effect_name,
        idempotency_key: idempotency_key.clone(),
    };
    let options = ActivityOptions::with_start_to_close_timeout(ATTEMPT_TIMEOUT)
        .heartbeat_timeout(HEARTBEAT_TIMEOUT)
        .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
        .build();
    // However the activity ends, only its report says what happened.
    _ = ctx
        .execute_activity(Activities::run_attempt, request, options)
        .await;
    let outcome = ctx.state_mut(|host| host.take_outcome(&idempotency_key));
    apply_outcome(ctx, idempotency_key, outcome).await;
}

async fn apply_late_outcome(ctx: &Context) {
    let Some(parked) = ctx.state(|host| host.run.parked.clone()) else {
        return ctx.state_mut(|host| host.reports.clear());
    };
    if let Some(outcome) = ctx.state_mut(|host| host.take_outcome(&parked.idempotency_key)) {
        apply_outcome(ctx, parked.idempotency_key, Some(outcome)).await;
    }
}

/// Parks the run if the outcome causes no step, and otherwise resumes it.
async fn apply_outcome(ctx: &Context, idempotency_key: String, outcome: Option<Value>) {
    let result = apply_step(ctx, StepInput::Outcome(outcome)).await;
    ctx.state_mut(|host| {
        host.run.parked = result.err().map(|reason| Parked {
            idempotency_key,
            reason,
        })
    });
}

async fn apply_event(ctx: &Context, request: EventRequest) -> Reply {
    if let Some(reply) = ctx.state(|host| host.precheck_request(&request)) {
        return reply;
    }
    apply_step(ctx, StepInput::Event(request.event)).await?;
    Ok(ctx.state_mut(|host| host.record_key(request.key, request.event_digest)))
}

/// Replaces the checkpoint, or returns why `input` changed nothing.
async fn apply_step(ctx: &Context, input: StepInput) -> Result<(), String> {
    // Zero is no limit. Nobody could send a timer again.
    let max_attempts = if matches!(input, StepInput::Timer) {
        0
    } else {
        1
    };
    let options = LocalActivityOptions::builder()
        .start_to_close_timeout(STEP_TIMEOUT)
        .retry_policy(
            RetryPolicy::builder()
                .maximum_attempts(max_attempts)
                .build(),
        )
        .build();
    let request = StepRequest {
        checkpoint: ctx.state(|host| host.run.checkpoint.clone()),
        input,
        now: read_clock(ctx),
    };
    let result = ctx
        .execute_local_activity(Activities::run_step, request, options)
        .await;
    let checkpoint = result.map_err(|error| format!("the step failed: {error}"))??;
    ctx.state_mut(|host| host.run.checkpoint = checkpoint);
    Ok(())
}
