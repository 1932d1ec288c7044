//! The workflow of every schedule. Its graph and types are stored, so a change needs a new version.
//!
//! Only the effect computes occurrences for a step, so an update of the time zone database does not
//! change how a history replays.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail_macros::{States, workflow};

use self::phase::{Paused, Starting, Waiting};
use self::schedule_run::Scheduling;
use super::plan::{OperatorRequest, Plan, ScheduleProgress, SkippedRange};
use super::spec::{OverlapPolicy, ScheduleSpec};
use crate::engine::api::start::start_run;
use crate::engine::error::Error;
use crate::engine::runtime::context::EngineContext;
use crate::engine::time::millis_to_timestamp;
use crate::engine::transaction::command::StartRequest;
use crate::machine::{Doubt, Either, Failure, Io, Meta, Timestamp};

const MAX_PENDING_REQUESTS: usize = 16;
const MAX_BACKFILL_OCCURRENCES: usize = 10_000;
/// How long a schedule waits after all attempts to start an occurrence have failed.
const FAILURE_DELAY: Duration = Duration::from_mins(1);

/// An attempt that is later than this, as after downtime, checks the catch-up policy again.
const MAX_PLAN_AGE: Duration = Duration::from_mins(1);

/// Encodes the start of the occurrence at a time.
pub(super) type StartEncoder =
    Arc<dyn Fn(&EngineContext, Timestamp) -> Result<StartRequest, Error> + Send + Sync>;

pub(super) struct ScheduleServices {
    pub name: String,
    pub encode_start: StartEncoder,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ScheduleContext {
    pub spec: ScheduleSpec,
    pub progress: ScheduleProgress,
    /// Set until a step succeeds.
    pub last_error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StepReport {
    progress: ScheduleProgress,
    wake_at: Option<Timestamp>,
}

#[derive(States, Clone, Serialize, Deserialize)]
#[states(crate = crate)]
pub(super) enum Phase {
    /// Every attempt starts the occurrences that were due at `as_of`.
    #[state(initial)]
    Starting {
        as_of: Timestamp,
    },
    Waiting {
        until: Timestamp,
    },
    Paused,
}

#[derive(States, Clone, Serialize, Deserialize)]
#[states(crate = crate)]
pub(super) enum ScheduleRun {
    #[state(initial, nested)]
    Scheduling(Phase),
}

/// An event exits `Starting`, and so waits for the effect. The report therefore never overwrites
/// progress that the effect has not seen.
#[workflow(name = "staterail-schedule", context = ScheduleContext, services = ScheduleServices)]
impl ScheduleRun {
    #[effect(retry(attempts = 3))]
    async fn start_runs(
        state: &Starting,
        ctx: &ScheduleContext,
        io: Io<ScheduleServices>,
    ) -> Result<StepReport, String> {
        let result = start_due_runs(ctx, state.as_of, &io).await;
        result.map_err(|error| error.to_string())
    }

    #[guard]
    fn has_backlog(state: &Starting, report: &StepReport) -> bool {
        report.wake_at == Some(state.as_of)
    }

    #[on(start_runs.ok, bounded_by = has_backlog)]
    fn continue_starting(
        _: Starting,
        ctx: &mut ScheduleContext,
        meta: &Meta,
        report: StepReport,
    ) -> Starting {
        (ctx.progress, ctx.last_error) = (report.progress, None);
        Starting { as_of: meta.now }
    }

    #[on(start_runs.ok)]
    fn finish_starting(
        _: Starting,
        ctx: &mut ScheduleContext,
        report: StepReport,
    ) -> Either<Waiting, Paused> {
        (ctx.progress, ctx.last_error) = (report.progress, None);
        report
            .wake_at
            .map_or(Either::B(Paused), |until| Either::A(Waiting { until }))
    }

    #[on(start_runs.err)]
    fn record_failure(
        _: Starting,
        ctx: &mut ScheduleContext,
        meta: &Meta,
        failure: Failure<String>,
    ) -> Waiting {
        ctx.last_error = Some(failure.to_string());
        Waiting {
            until: meta.now + FAILURE_DELAY,
        }
    }

    /// Starting an occurrence again is safe, so a doubt needs no operator.
    #[on(start_runs.unknown)]
    fn record_doubt(_: Starting, ctx: &mut ScheduleContext, meta: &Meta, doubt: Doubt) -> Waiting {
        ctx.last_error = Some(doubt.to_string());
        Waiting {
            until: meta.now + FAILURE_DELAY,
        }
    }

    fn get_wake_time(state: &Waiting) -> Timestamp {
        state.until
    }

    #[after(get_wake_time)]
    fn wake(_: Waiting, meta: &Meta) -> Starting {
        Starting { as_of: meta.now }
    }

    #[on(by = system)]
    fn pause(_: Scheduling, ctx: &mut ScheduleContext) -> Paused {
        ctx.progress.is_paused = true;
        ctx.progress.requests.clear();
        Paused
    }

    #[on(by = system)]
    fn resume(_: Scheduling, ctx: &mut ScheduleContext, meta: &Meta) -> Starting {
        let progress = &mut ctx.progress;
        if std::mem::take(&mut progress.is_paused) {
            progress.next_at = progress.next_at.max(meta.now);
        }
        Starting { as_of: meta.now }
    }

    #[guard]
    fn accepts_request(ctx: &ScheduleContext) -> Result<(), String> {
        match ctx.progress.requests.len() {
            ..MAX_PENDING_REQUESTS => Ok(()),
            _ => Err(format!(
                "{MAX_PENDING_REQUESTS} backfills and triggers are already pending"
            )),
        }
    }

    #[guard]
    fn is_valid_range(
        ctx: &ScheduleContext,
        meta: &Meta,
        from: &Timestamp,
        to: &Timestamp,
    ) -> Result<(), String> {
        let reason = if from > to {
            "ends before it begins".to_owned()
        } else if *to > meta.now {
            "ends in the future".to_owned()
        } else if ctx
            .spec
            .cron
            .iter_range(*from, *to)
            .nth(MAX_BACKFILL_OCCURRENCES)
            .is_some()
        {
            format!("has more than {MAX_BACKFILL_OCCURRENCES} occurrences")
        } else {
            return Ok(());
        };
        let [from, to] = [*from, *to].map(jiff::Timestamp::from);
        Err(format!("the range from {from} to {to} {reason}"))
    }

    #[on(by = system, guard = accepts_request && is_valid_range)]
    fn backfill(
        _: Scheduling,
        ctx: &mut ScheduleContext,
        meta: &Meta,
        from: Timestamp,
        to: Timestamp,
    ) -> Starting {
        ctx.progress
            .requests
            .push(OperatorRequest::Backfill { from, to });
        Starting { as_of: meta.now }
    }

    #[on(by = system, guard = accepts_request)]
    fn trigger(_: Scheduling, ctx: &mut ScheduleContext, meta: &Meta) -> Starting {
        let time = meta.now.max(ctx.progress.next_trigger_at);
        ctx.progress.next_trigger_at = time + Duration::from_millis(1);
        ctx.progress.requests.push(OperatorRequest::Trigger(time));
        Starting { as_of: meta.now }
    }

    /// An overdue `next_at` stays, so a deploy loses no occurrence that both expressions have.
    #[on(by = system)]
    fn update(
        _: Scheduling,
        ctx: &mut ScheduleContext,
        meta: &Meta,
        spec: ScheduleSpec,
    ) -> Starting {
        // An occurrence at exactly this time may have started, and must not be counted again.
        let earliest = meta.now + Duration::from_millis(1);
        ctx.progress.next_at = ctx.progress.next_at.min(earliest);
        ctx.spec = spec;
        Starting { as_of: meta.now }
    }
}

async fn start_due_runs(
    ctx: &ScheduleContext,
    as_of: Timestamp,
    io: &Io<ScheduleServices>,
) -> Result<StepReport, Error> {
    let engine = io.get_engine_context()?;
    let live_run_age = find_live_run_age(&engine, ctx, as_of).await?;
    let mut plan = Plan::compute(&ctx.spec, &ctx.progress, as_of, live_run_age);
    let now = millis_to_timestamp(engine.store.now());
    if now.since(as_of) > MAX_PLAN_AGE
        && let Some(first) = plan.starts.first()
        && Plan::compute(&ctx.spec, &ctx.progress, now, live_run_age)
            .starts
            .first()
            != Some(first)
        && engine
            .store
            .load_run(&first.format_run_id(&io.name).into())
            .await?
            .is_none()
    {
        // The catch-up policy now skips it, and no attempt has started it, so the next visit plans again.
        return Ok(StepReport {
            progress: ctx.progress.clone(),
            wake_at: Some(as_of),
        });
    }
    for occurrence in plan.starts {
        let run_id = occurrence.format_run_id(&io.name);
        let request = (io.encode_start)(&engine, occurrence.scheduled_at)?;
        match start_run(&engine, &run_id, request).await {
            // Another build has started it, with another input.
            Ok(_) | Err(Error::RunExists { .. }) => {}
            Err(error) => return Err(error),
        }
        io.note("started", &run_id);
        plan.progress.last_run_id = Some(run_id);
    }
    for SkippedRange {
        policy,
        from,
        until,
    } in plan.skipped
    {
        let [from, until] = [from, until].map(jiff::Timestamp::from);
        tracing::warn!(schedule = io.name, policy, %from, %until, "skipped occurrences");
        io.note(
            "skipped",
            format!("from {from} to before {until}, by the {policy} policy"),
        );
    }
    Ok(StepReport {
        progress: plan.progress,
        wake_at: plan.wake_at,
    })
}

/// The age of the run that the schedule last started, if that is live and the policy depends on it.
async fn find_live_run_age(
    engine: &EngineContext,
    ctx: &ScheduleContext,
    now: Timestamp,
) -> Result<Option<Duration>, Error> {
    let run_id = ctx.progress.last_run_id.as_deref();
    let Some(run_id) = run_id.filter(|_| ctx.spec.overlap != OverlapPolicy::Allow) else {
        return Ok(None);
    };
    let row = engine.store.load_run(&run_id.into()).await?;
    let live_row = row.filter(|row| row.metadata.status.is_live());
    Ok(live_row.map(|row| now.since(millis_to_timestamp(row.created_at))))
}
