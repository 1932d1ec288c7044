//! Recognizes a repeated request whose digest differs, because another build encoded the first one.
//!
//! This runs only after a transaction has answered `RunExists` or `KeyReused`. If the request is a
//! repeat, the stored digest is added to its input, and the caller sends it again.

use bytes::Bytes;

use crate::data::{self, DigestSearch, Loader};
use crate::engine::definition::input::EncodedInput;
use crate::engine::error::Error;
use crate::engine::format::encoding::unpack;
use crate::engine::format::history::{StepRecord, StoredEntry, StoredEvent, StoredInput};
use crate::engine::format::messages::{DedupOutcome, DedupRecord};
use crate::engine::reader::HISTORY_PAGE_SIZE;
use crate::engine::run::LoadedRun;
use crate::engine::runtime::context::EngineContext;
use crate::engine::transaction::command::{EventRequest, StartRequest};
use crate::store::{Direction, RunId};

/// Returns whether `request` repeats the start of the run `run_id`.
pub(super) async fn match_stored_start(
    context: &EngineContext,
    run_id: &RunId,
    request: &mut StartRequest,
) -> Result<bool, Error> {
    let run = context.reader.load_run(run_id).await?;
    if run.metadata.version.workflow != request.definition.version.workflow {
        return Ok(false);
    }
    let (input, stored_digest) = (&mut request.input, run.checkpoint.request_digest);
    let Some(step) = load_step(context, &run, 0).await? else {
        return match_request(context, &run, input, None, stored_digest).await;
    };
    // A snapshot has the fields of a start's input, so it stands in for one that it equals. An
    // `#[enter]` action may have changed it, so a mismatch with it proves nothing.
    if step.start_input.is_none()
        && matches!(step.input, StoredInput::Start)
        && request.definition.preserves_start_input(step.edges.0.len())
        && let Some(snapshot) = step.snapshot
        && match_request(context, &run, input, Some(snapshot.bytes), stored_digest).await?
    {
        return Ok(true);
    }
    match_request(context, &run, input, step.start_input, stored_digest).await
}

/// Returns whether `request` repeats the event that the run `run_id` has under `dedup_key`.
pub(super) async fn match_stored_event(
    context: &EngineContext,
    run_id: &RunId,
    dedup_key: &str,
    request: &mut EventRequest,
) -> Result<bool, Error> {
    // The run is read first, so an event that the record shows as held is in its checkpoint.
    let run = context.reader.load_run(run_id).await?;
    let Some(bytes) = context
        .store
        .get_dedup_record(run.number, dedup_key)
        .await?
    else {
        return Ok(false);
    };
    let record: DedupRecord = unpack(&bytes)?;
    let event = load_event(context, &run, dedup_key, &record.outcome).await?;
    // The run stores an event of an earlier version only as its migration converted it.
    let original = event.filter(|_| request.version >= run.metadata.version);
    let original = original.map(|event| event.value);
    match_request(
        context,
        &run,
        &mut request.input,
        original,
        record.request_digest,
    )
    .await
}

/// Compares `input` with `original`. If that is unavailable, searches for `stored_digest` instead.
async fn match_request(
    context: &EngineContext,
    run: &LoadedRun,
    input: &mut EncodedInput,
    original: Option<Bytes>,
    stored_digest: u64,
) -> Result<bool, Error> {
    let (source, bytes) = (&input.source, &input.payload.bytes);
    let loader = Loader::new(context.store.clone(), context.keys.clone());
    let comparison = match &original {
        Some(original) => Some(data::compare_requests(source, bytes, original, &loader).await),
        None => None,
    };
    let is_repeat = match comparison {
        Some(Ok(is_equal)) => is_equal,
        Some(Err(error)) if error.is_transient() => return Err(error.into()),
        _ => {
            let mut search = DigestSearch::default();
            if let Some(original) = &original {
                search.learn(original, source.value_type());
            }
            if let Some(definition) = &run.definition {
                let first = load_step(context, run, 0)
                    .await?
                    .and_then(|step| step.snapshot);
                for snapshot in first
                    .iter()
                    .map(|first| &first.bytes)
                    .chain([&run.snapshot.bytes])
                {
                    search.learn(snapshot, definition.snapshot_type);
                }
            }
            search.matches_request(source, bytes, &context.keys, stored_digest)
        }
    };
    if is_repeat {
        input.digest.add_alternative(stored_digest);
    }
    Ok(is_repeat)
}

/// Returns `None` if the entry `seq` is not a step, or was pruned.
async fn load_step(
    context: &EngineContext,
    run: &LoadedRun,
    seq: u64,
) -> Result<Option<StepRecord>, Error> {
    let mut page = context
        .reader
        .read_history(run, seq, Direction::Forward, 1)
        .await?;
    Ok(page
        .pop()
        .and_then(|(found_seq, record)| match record.entry {
            StoredEntry::Step(step) if found_seq == seq => Some(step),
            _ => None,
        }))
}

async fn load_event(
    context: &EngineContext,
    run: &LoadedRun,
    dedup_key: &str,
    outcome: &DedupOutcome,
) -> Result<Option<StoredEvent>, Error> {
    Ok(match *outcome {
        DedupOutcome::Applied { seq, .. } => {
            load_step(context, run, seq)
                .await?
                .and_then(|step| match step.input {
                    StoredInput::Event(event) => Some(event),
                    _ => None,
                })
        }
        DedupOutcome::Held => {
            let mut held_events = run.checkpoint.held_events.iter();
            let held = held_events.find(|held| held.dedup_key == dedup_key);
            held.map(|held| held.event.clone())
        }
        // The record does not say where the event was held, so only the newest entries are read.
        DedupOutcome::Refused(_) => {
            let page =
                context
                    .reader
                    .read_history(run, u64::MAX, Direction::Backward, HISTORY_PAGE_SIZE);
            page.await?
                .into_iter()
                .find_map(|(_, record)| match record.entry {
                    StoredEntry::Held(event)
                        if event.sender.dedup_key.as_deref() == Some(dedup_key) =>
                    {
                        Some(event)
                    }
                    _ => None,
                })
        }
    })
}
