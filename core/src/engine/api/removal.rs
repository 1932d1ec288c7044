//! Deletes one run, or frees its ID for another.

use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use crate::engine::definition::workflow::StepInput;
use crate::engine::error::Error;
use crate::engine::format::ids::{format_start_key, parse_run_id, validate_name};
use crate::engine::runtime::children::{archive_run, visit_children};
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::watch::Watch;
use crate::engine::time::millis_to_timestamp;
use crate::engine::transaction::command::{EventRequest, StartRequest};
use crate::engine::transaction::id_reuse::IdReuse;
use crate::machine::table::ROOT;
use crate::machine::{Meta, Reason, Trace};
use crate::store::{Millis, RunId, RunMetadata, RunRow, RunSummaryRow};

/// A worker keeps an ended run until the attempts that it had in flight have stopped.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RELEASE_WAITS: u32 = 10;

/// Archives the run that has `run_id`, if `request` allows that and does not repeat its start.
///
/// If the new run's first step would fail, or it would refuse `first_event`, this fails and the ended
/// run stays as it is.
pub(super) async fn release_id(
    context: &Arc<EngineContext>,
    run_id: &RunId,
    request: &StartRequest,
    first_event: Option<&EventRequest>,
) -> Result<(), Error> {
    let (store, policy) = (&*context.store, request.options.id_reuse);
    let dedup_key = request.options.dedup_key.as_deref();
    dedup_key.map_or(Ok(()), |key| validate_name("the deduplication key", key))?;
    if policy == IdReuse::Never {
        return Ok(());
    }
    let row = store.load_run(run_id).await?;
    let Some(row) = row.filter(|row| policy.allows(row.metadata.status)) else {
        return Ok(());
    };
    if let Some(key) = dedup_key.map(format_start_key)
        && store.get_dedup_record(row.number, &key).await?.is_some()
    {
        return Ok(());
    }
    validate_first_steps(request, first_event, store.now())?;
    for _ in 0..MAX_RELEASE_WAITS {
        archive_run(store, &row).await?;
        let holder = store.load_run(run_id).await?;
        if holder.is_none_or(|holder| holder.number != row.number) {
            return Ok(());
        }
        wait_for_release(context, run_id).await?;
    }
    Err(build_unreleased_error(run_id))
}

fn validate_first_steps(
    start: &StartRequest,
    event: Option<&EventRequest>,
    now: Millis,
) -> Result<(), Error> {
    let meta = Meta {
        now: millis_to_timestamp(now),
        ..Meta::default()
    };
    let (definition, trace) = (&start.definition, &mut Trace::default());
    let snapshot = definition.start(&start.input.payload.bytes, &meta, trace)?;
    let input = event.map(|event| StepInput::Event(&event.input.payload.bytes, ROOT));
    match input.map(|input| definition.step(&*snapshot, input, &meta, trace)) {
        Some(Err(Error::Refused(refused))) if *refused.reason() == Reason::Deferred => Ok(()),
        Some(Err(error)) => Err(error),
        Some(Ok(_)) | None => Ok(()),
    }
}

/// Waits for at most [`RELEASE_TIMEOUT`].
async fn wait_for_release(context: &Arc<EngineContext>, run_id: &RunId) -> Result<(), Error> {
    let timeout = {
        // The caller may be on another runtime, with another clock.
        let _runtime = context.runtime.enter();
        tokio::time::sleep(RELEASE_TIMEOUT)
    };
    let mut watch = Watch::new(context.clone(), run_id.clone())?;
    tokio::select! {
        biased;
        Ok(()) = watch.wait_until(|run| is_released(&run.metadata).then_some(())) => {}
        () = timeout => {}
    }
    Ok(())
}

fn build_unreleased_error(run_id: &RunId) -> Error {
    let reason = "it has ended, but a worker has yet to release it or read its messages";
    build_in_use_error(run_id, reason.to_owned())
}

fn build_in_use_error(run_id: &RunId, reason: String) -> Error {
    let run = run_id.clone();
    Error::InUse { run, why: reason }
}

fn is_released(metadata: &RunMetadata) -> bool {
    metadata.owner.is_none() && metadata.due_at.is_none()
}

impl Engine {
    /// Deletes an ended run and its descendants, with their histories, index entries, and the blobs,
    /// logs and secrets that no other run has. Returns how many runs it deleted.
    ///
    /// The ID can then be started again, and a repeat of the run's start is no longer recognized.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn remove_test_order(engine: &Engine) -> Result<u64, Error> {
    ///     engine.terminate("order-7", "a test order", "ada").await?;
    ///     engine.delete("order-7").await
    /// }
    /// ```
    ///
    /// # Errors
    /// [`Error::InUse`] if the run, its parent or a descendant is live. Nothing is deleted then.
    /// After an error of the store, the next call deletes the rest.
    #[doc(alias = "delete_run")]
    pub async fn delete(&self, run: &str) -> Result<u64, Error> {
        let (store, run_id) = (&self.context.store, parse_run_id(run)?);
        let (mut deleted_count, mut busy_id) = (0, run_id.clone());
        for _ in 0..MAX_RELEASE_WAITS {
            let row = store.load_run(&run_id).await?;
            let row = row.ok_or_else(|| Error::UnknownRun {
                run: run_id.clone(),
            })?;
            let family = Box::pin(self.list_ended_family(row)).await?;
            if let Some(busy) = family.iter().find(|run| !is_released(&run.metadata)) {
                busy_id = busy.id.clone();
                wait_for_release(&self.context, &busy_id).await?;
                continue;
            }
            // Descendants go first, because only their ancestor leads to them.
            let numbers = Vec::from_iter(family.iter().rev().map(|run| run.number));
            let (descendants, root) = numbers.split_at(numbers.len() - 1);
            let descendant_count = store.delete_runs(descendants).await?;
            deleted_count += descendant_count;
            if descendant_count == descendants.len() as u64 && store.delete_runs(root).await? == 1 {
                return Ok(deleted_count + 1);
            }
        }
        Err(build_unreleased_error(&busy_id))
    }

    /// The run and then its descendants. Fails if one of them or the run's parent is live.
    async fn list_ended_family(&self, row: RunRow) -> Result<Vec<RunSummaryRow>, Error> {
        let store = &*self.context.store;
        let build_error = |reason: String| Err(build_in_use_error(&row.id, reason));
        if row.metadata.status.is_live() {
            return build_error(format!("it is {}; terminate it first", row.metadata.status));
        }
        if let Some(parent_id) = &row.parent_id
            && let Some(parent) = store.load_run(parent_id).await?
            && parent.metadata.status.is_live()
        {
            return build_error(format!("its parent `{parent_id}` has not ended"));
        }
        let rows = store.load_search_rows(&[row.number]).await?;
        let mut family = Vec::from_iter(rows.into_iter().map(|row| row.summary));
        let mut index = 0;
        while let Some(run) = family.get(index) {
            let id = run.id.clone();
            if run.metadata.status.is_live() {
                return build_error(format!("its descendant `{id}` has not ended"));
            }
            visit_children(store, &id, |child| family.push(child)).await?;
            index += 1;
        }
        match family.is_empty() {
            true => Err(Error::UnknownRun { run: row.id }),
            false => Ok(family),
        }
    }
}
