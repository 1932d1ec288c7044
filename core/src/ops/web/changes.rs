//! What has changed in a run since the step that an operator saw, in plain words.

use axum::http::StatusCode;

use super::error::ApiError;
use crate::engine::{Cause, Happened};
use crate::{Engine, Error, Timestamp};

const MAX_ENTRIES_READ: u64 = 100;
const MAX_CHANGES_LISTED: usize = 8;

pub(super) struct Change {
    pub seq: u64,
    pub timestamp: Timestamp,
    /// Names are in backticks.
    pub description: String,
    /// Whether a sender or an operator caused it.
    pub is_external: bool,
}

pub(super) struct ChangeList {
    /// The latest changes, oldest first.
    pub changes: Vec<Change>,
    /// Whether earlier changes may be missing.
    pub is_truncated: bool,
}

/// Loads the changes after the entry `seen_step`, up to and including `last_seq`.
pub(super) async fn load_changes(
    engine: &Engine,
    run_id: &str,
    seen_step: u64,
    last_seq: u64,
) -> Result<ChangeList, Error> {
    let limit = last_seq
        .saturating_sub(seen_step)
        .clamp(1, MAX_ENTRIES_READ);
    let entries = engine.history_back(run_id, last_seq, limit as u32).await?;
    let has_gap = (entries.last()).is_none_or(|oldest| oldest.seq > seen_step.saturating_add(1));
    let unseen = entries.iter().filter(|entry| entry.seq > seen_step);
    let mut changes = Vec::from_iter(unseen.filter_map(|entry| {
        let (description, is_external) = describe_change(&entry.what)?;
        Some(Change {
            seq: entry.seq,
            timestamp: entry.at,
            description,
            is_external,
        })
    }));
    let is_truncated = has_gap || changes.len() > MAX_CHANGES_LISTED;
    changes.truncate(MAX_CHANGES_LISTED);
    changes.reverse();
    Ok(ChangeList {
        changes,
        is_truncated,
    })
}

/// Returns the description and whether the change is external, or `None` if no form depends on it.
fn describe_change(entry: &Happened) -> Option<(String, bool)> {
    let describe_external = |action: &str, actor: &Option<String>| {
        let actor = actor.as_deref().unwrap_or("an unnamed sender");
        (format!("{action} by {actor}"), true)
    };
    Some(match entry {
        Happened::Step { cause, .. } => match cause {
            Cause::Event { event, by, .. } => {
                describe_external(&format!("the event `{event}` was sent"), by)
            }
            Cause::Migration { by, .. } => describe_external("the run was migrated", by),
            Cause::Outcome { effect, .. } => (format!("the effect `{effect}` ended"), false),
            Cause::Timer { timer, .. } => (format!("the timer `{timer}` fired"), false),
            _ => ("the run was started".to_owned(), false),
        },
        Happened::Parked { .. } => ("the run was parked".to_owned(), false),
        Happened::Resolved { effect, by, .. } => {
            describe_external(&format!("the effect `{effect}` was resolved"), by)
        }
        Happened::Retried { by: None, .. } => ("the run was resumed".to_owned(), false),
        Happened::Retried { by, .. } => describe_external("the run was retried", by),
        Happened::Terminated { by, .. } => describe_external("the run was terminated", by),
        _ => return None,
    })
}

/// If `result` is a conflict and the run has changed since `seen_step`, says so in the message.
pub(super) async fn explain_conflict<T>(
    engine: &Engine,
    run_id: &str,
    seen_step: Option<u64>,
    result: Result<T, ApiError>,
) -> Result<T, ApiError> {
    let (error, seen_step) = match (result, seen_step) {
        (Err(error), Some(step)) if error.status == StatusCode::CONFLICT => (error, step),
        (result, _) => return result,
    };
    let list = match load_changes(engine, run_id, seen_step, u64::MAX).await {
        Ok(list) if !list.changes.is_empty() => list,
        _ => return Err(error),
    };
    let descriptions = Vec::from_iter(list.changes.iter().map(|change| &*change.description));
    let qualifier = if list.is_truncated {
        "most recently, "
    } else {
        ""
    };
    Err(error.with_message(format!(
        "nothing was sent, because the run has changed since step {seen_step}: {qualifier}{}",
        descriptions.join(", then ")
    )))
}
