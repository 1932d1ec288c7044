//! An operator's calls on schedules. None needs the schedule to be declared in this engine.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::cron::Cron;
use super::spec::{CatchUpPolicy, OverlapPolicy, format_schedule_run_id};
use super::workflow::{ScheduleContext, ScheduleRun, ScheduleRunEvent};
use crate::data;
use crate::engine::api::engine::Engine;
use crate::engine::api::list::RunSummary;
use crate::engine::api::send::{Dispatch, any_visit, encode_event};
use crate::engine::error::Error;
use crate::engine::format::ids::SCHEDULE_PREFIX;
use crate::engine::run::LoadedRun;
use crate::engine::runtime::context::EngineContext;
use crate::machine::{Snapshot, Timestamp};
use crate::store::Version;

/// A schedule as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ScheduleView {
    /// Its name.
    pub name: String,
    /// The schedule's own run. Unless it is `served`, no live worker declares the schedule.
    pub run: RunSummary,
    /// The workflow that it starts.
    pub workflow: String,
    /// When it occurs.
    pub cron: Cron,
    /// Its overlap policy.
    pub overlap: OverlapPolicy,
    /// Its catch-up policy.
    pub catch_up: CatchUpPolicy,
    /// Whether an operator has paused it.
    pub is_paused: bool,
    /// The first occurrence that is neither started nor skipped, unless it is paused or terminated.
    pub next_at: Option<Timestamp>,
    /// How many backfills and triggers are unfinished.
    pub pending_request_count: usize,
    /// How many occurrences it has started. A backfill also counts those that had a run already.
    pub started_count: u64,
    /// The run that it last started.
    pub last_run_id: Option<String>,
    /// The first occurrence of the last range that a policy skipped. The history has each range.
    pub last_skipped_at: Option<Timestamp>,
    /// Why it cannot start its next occurrence. It tries again every minute.
    pub last_error: Option<String>,
}

pub(super) fn decode_schedule_context(run: &LoadedRun) -> Result<ScheduleContext, Error> {
    let snapshot: Snapshot<ScheduleRun> = data::decode(&run.snapshot.bytes)
        .map_err(|cause| Error::unreadable(&run.id, &run.metadata.version, cause))?;
    Ok(snapshot.context().clone())
}

pub(super) fn send_schedule_event(
    context: &Arc<EngineContext>,
    name: &str,
    event: &ScheduleRunEvent,
) -> Dispatch {
    let run_id = format_schedule_run_id(name);
    let request = encode_event::<ScheduleRun>(context, event).map(|mut request| {
        request.version.workflow = run_id.clone().into();
        request
    });
    Dispatch::from_request(context.clone(), any_visit(run_id), request)
}

impl Engine {
    /// Every schedule in the store, by name.
    ///
    /// # Errors
    /// If the store or a schedule cannot be read.
    pub async fn list_schedules(&self) -> Result<Vec<ScheduleView>, Error> {
        let store = &self.context.store;
        let (definitions, served) = (
            store.list_definitions().await?,
            store.list_served_versions().await?,
        );
        let names: BTreeSet<_> = (definitions.iter())
            .filter_map(|definition| definition.version.workflow.strip_prefix(SCHEDULE_PREFIX))
            .collect();
        let mut views = Vec::new();
        for name in names {
            match self.load_schedule_view(name, &served).await {
                Err(Error::UnknownRun { .. }) => {}
                view => views.push(view?),
            }
        }
        Ok(views)
    }

    /// One schedule.
    ///
    /// # Errors
    /// [`Error::UnknownRun`] if there is no such schedule.
    pub async fn show_schedule(&self, name: &str) -> Result<ScheduleView, Error> {
        let served = self.context.store.list_served_versions().await?;
        self.load_schedule_view(name, &served).await
    }

    /// Stops a schedule from starting runs, and discards its pending backfills and triggers. The
    /// pause outlasts restarts and deploys.
    ///
    /// Like the calls below, it is an event to the schedule's run. It is held while the schedule is
    /// starting runs, or if only a worker declares the schedule.
    pub fn pause_schedule(&self, name: &str) -> Dispatch {
        send_schedule_event(&self.context, name, &ScheduleRunEvent::Pause)
    }

    /// Ends a pause. The occurrences before now do not start, unless they are
    /// [backfilled](Self::backfill_schedule).
    pub fn resume_schedule(&self, name: &str) -> Dispatch {
        send_schedule_event(&self.context, name, &ScheduleRunEvent::Resume)
    }

    /// Starts each occurrence from `from` to `to`, both included, that has no run. It also works
    /// during a pause. They start one at a time, unless the schedule allows overlap.
    ///
    /// It is refused if the range is reversed, ends in the future or has over 10,000 occurrences.
    pub fn backfill_schedule(
        &self,
        name: &str,
        from: impl Into<Timestamp>,
        to: impl Into<Timestamp>,
    ) -> Dispatch {
        let (from, to) = (from.into(), to.into());
        send_schedule_event(
            &self.context,
            name,
            &ScheduleRunEvent::Backfill { from, to },
        )
    }

    /// Starts one extra run for the current time, as a backfill would. Its ID ends in `-manual`.
    pub fn trigger_schedule(&self, name: &str) -> Dispatch {
        send_schedule_event(&self.context, name, &ScheduleRunEvent::Trigger)
    }

    /// Deletes a schedule that a deploy has removed, or that is terminated, with its history. The
    /// runs that it started remain.
    ///
    /// # Errors
    /// If there is no such schedule, or a live worker declares it and would create it again.
    pub async fn delete_schedule(&self, name: &str, by: &str) -> Result<(), Error> {
        let run = self.show_schedule(name).await?.run;
        if run.status.is_live() {
            if run.served {
                let why = "a worker declares it; pause the schedule, or remove it from the program";
                return Err(Error::InUse {
                    run: run.id,
                    why: why.to_owned(),
                });
            }
            self.terminate(&run.id, "the schedule is deleted", by)
                .await?;
        }
        self.delete(&run.id).await.map(drop)
    }

    async fn load_schedule_view(
        &self,
        name: &str,
        served: &[Version],
    ) -> Result<ScheduleView, Error> {
        let run = self
            .context
            .reader
            .find_run(&format_schedule_run_id(name))
            .await?;
        let ScheduleContext {
            spec,
            progress,
            last_error,
        } = decode_schedule_context(&run)?;
        let is_active = run.is_live() && !progress.is_paused;
        Ok(ScheduleView {
            name: name.to_owned(),
            run: self.summarize_run(run.to_summary_row(), served),
            next_at: is_active.then(|| spec.cron.find_first_from(progress.next_at)),
            workflow: spec.workflow,
            cron: spec.cron,
            overlap: spec.overlap,
            catch_up: spec.catch_up,
            is_paused: progress.is_paused,
            pending_request_count: progress.requests.len(),
            started_count: progress.started_count,
            last_run_id: progress.last_run_id,
            last_skipped_at: progress.last_skipped_at,
            last_error,
        })
    }
}
