//! Retries or terminates the runs of a filter.
//!
//! Counting returns a selection that names each counted run. An action takes only that, so it
//! never reaches a run that began to match later, and any inspector of the store can execute it.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::api::{Actor, ApiResult, InspectorState, JsonBody, QueryParams};
use super::error::ApiError;
use super::filter::{LIVE_STATUS, RunFilter};
use super::{Inspector, Operator};
use crate::engine::api::admin::MAX_REASON_BYTES;
use crate::engine::format::encoding::{pack, unpack};
use crate::engine::text::format_count;
use crate::engine::{RunNumber, RunSummary, Status};
use crate::{Engine, Error, ErrorKind};

/// The most runs of one action.
pub(super) const MAX_RUN_COUNT: u32 = 10_000;
/// How many runs are read or changed concurrently.
const BATCH_SIZE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum BulkAction {
    Retry,
    Terminate,
}

impl BulkAction {
    /// Reads the parameter `action`.
    pub fn from_parameters(parameters: &[(String, String)]) -> Result<Self, ApiError> {
        let action = parameters.iter().find(|(name, _)| name == "action");
        match action.map(|(_, value)| value.as_str()) {
            Some("retry") => Ok(Self::Retry),
            Some("terminate") => Ok(Self::Terminate),
            _ => Err(ApiError::invalid("`action` must be `retry` or `terminate`")),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Terminate => "terminate",
        }
    }

    pub fn applies_to(self, status: Status) -> bool {
        match self {
            Self::Retry => status == Status::Parked,
            Self::Terminate => status.is_live(),
        }
    }

    /// Whether a run that changes after the count must be skipped. A run cannot stop matching the
    /// parameters listed here, so one that keeps stepping can still be terminated by them.
    fn requires_unchanged_runs(self, filter: &RunFilter) -> bool {
        let is_permanent = |(name, value): (&str, &str)| match name {
            "workflow" | "id_prefix" | "parent" | "created_since" | "created_before" => true,
            _ => (name, value) == ("status", LIVE_STATUS),
        };
        self == Self::Retry || !filter.parameters().all(is_permanent)
    }
}

#[derive(Serialize, Deserialize)]
struct Selection {
    action: BulkAction,
    /// Each run, with the step at which it must still be.
    runs: Vec<(RunNumber, Option<u64>)>,
}

impl Selection {
    fn decode(text: &str) -> Option<Self> {
        let selection: Self = unpack(&URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
        (selection.runs.len() <= MAX_RUN_COUNT as usize).then_some(selection)
    }
}

/// The runs that an action would change.
pub(super) struct BulkPreview {
    pub runs: Vec<RunSummary>,
    /// Whether more than [`MAX_RUN_COUNT`] runs match.
    pub has_more: bool,
    /// An encoded [`Selection`].
    pub selection: String,
}

pub(super) fn build_bulk_link(action: BulkAction, filter: &RunFilter) -> String {
    let page = format!("bulk?action={}", action.name());
    filter.without_paging().build_link(&page)
}

pub(super) async fn select_runs(
    engine: &Engine,
    action: BulkAction,
    filter: &RunFilter,
) -> Result<BulkPreview, ApiError> {
    let filter = filter.without_paging();
    let mut query = filter
        .build_query(engine)
        .await?
        .live()
        .limit(MAX_RUN_COUNT);
    let has_one_status = filter.get("status").is_some_and(|name| name != LIVE_STATUS);
    if action == BulkAction::Retry && !has_one_status {
        query = query.status(Status::Parked);
    }
    let statuses = Status::ALL.into_iter().filter(|&it| action.applies_to(it));
    let may_match = !has_one_status
        || statuses
            .map(Status::name)
            .any(|it| Some(it) == filter.get("status"));
    let (mut runs, mut has_more) = (Vec::new(), false);
    if may_match {
        let page = engine.find(&query).await?;
        has_more = page.next.is_some();
        runs.extend(page.runs.into_iter().map(|run| (run.summary, None)));
    }
    if !runs.is_empty() && action.requires_unchanged_runs(&filter) {
        load_steps(engine, &mut runs).await?;
        // A run may have stopped matching before its step was read.
        let page = engine.find(&query).await?;
        let numbers = BTreeSet::from_iter(page.runs.iter().map(|run| run.summary.number));
        runs.retain(|(run, step)| step.is_some() && numbers.contains(&run.number));
    }
    let selection = Selection {
        action,
        runs: Vec::from_iter(runs.iter().map(|(run, step)| (run.number, *step))),
    };
    Ok(BulkPreview {
        runs: Vec::from_iter(runs.into_iter().map(|(run, _)| run)),
        has_more,
        selection: URL_SAFE_NO_PAD.encode(pack(&selection)),
    })
}

/// Sets the step of each run that still has the status and the states with which it was found.
async fn load_steps(engine: &Engine, runs: &mut [(RunSummary, Option<u64>)]) -> Result<(), Error> {
    for batch in runs.chunks_mut(BATCH_SIZE) {
        let mut tasks = JoinSet::new();
        for (index, (run, _)) in batch.iter().enumerate() {
            let (engine, run) = (engine.clone(), run.clone());
            tasks.spawn(async move { (index, engine.load_step(&run).await) });
        }
        for (index, step) in tasks.join_all().await {
            batch[index].1 = step?;
        }
    }
    Ok(())
}

pub(super) fn routes() -> Router<Arc<Inspector>> {
    Router::new()
        .route("/api/bulk/count", get(count_runs))
        .route("/api/bulk/apply", post(apply_selection))
}

async fn count_runs(
    State(inspector): InspectorState,
    parameters: QueryParams<Vec<(String, String)>>,
) -> ApiResult<Value> {
    let mut parameters = parameters?.0;
    let action = BulkAction::from_parameters(&parameters)?;
    parameters.retain(|(name, _)| name != "action");
    let filter = RunFilter::from_api_parameters(&parameters)?;
    let preview = select_runs(&inspector.engine, action, &filter).await?;
    Ok(Json(json!({
        "run_count": preview.runs.len(),
        "has_more": preview.has_more,
        "selection": preview.selection,
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApplyRequest {
    selection: String,
    reason: String,
}

/// What each run's task needs.
struct BulkCommand {
    engine: Engine,
    action: BulkAction,
    reason: String,
    operator: String,
}

async fn apply_selection(
    State(inspector): InspectorState,
    Extension(Operator(operator)): Actor,
    request: JsonBody<ApplyRequest>,
) -> ApiResult<Value> {
    let ApplyRequest { selection, reason } = request?.0;
    if reason.trim().is_empty() || reason.len() > MAX_REASON_BYTES {
        let message = format!("`reason` must not be blank or longer than {MAX_REASON_BYTES} bytes");
        return Err(ApiError::invalid(message));
    }
    let selection = Selection::decode(&selection)
        .ok_or_else(|| ApiError::invalid("`selection` must be a value from `api/bulk/count`"))?;
    let (run_count, action) = (selection.runs.len() as u64, selection.action);
    let command = Arc::new(BulkCommand {
        engine: inspector.engine.clone(),
        action,
        reason,
        operator,
    });
    // A task of its own, so that a closed connection does not stop it halfway.
    let task = tokio::spawn(command.apply_to_runs(selection.runs));
    let applied_count = task.await.map_err(|_| Error::Closed)??;
    let skipped_count = run_count - applied_count;
    Ok(Json(json!({
        "applied_count": applied_count,
        "skipped_count": skipped_count,
        "message": format_result(action, applied_count, skipped_count),
    })))
}

fn format_result(action: BulkAction, applied_count: u64, skipped_count: u64) -> String {
    let verb = match action {
        BulkAction::Retry => "Retried",
        BulkAction::Terminate => "Terminated",
    };
    let [applied, skipped] = [applied_count, skipped_count].map(|it| format_count(it, "run"));
    match skipped_count {
        0 => format!("{verb} {applied}."),
        _ => format!("{verb} {applied}. Skipped {skipped} that changed or ended after the count."),
    }
}

impl BulkCommand {
    /// Returns how many runs it changed. It stops after the first batch that has an error.
    async fn apply_to_runs(
        self: Arc<Self>,
        runs: Vec<(RunNumber, Option<u64>)>,
    ) -> Result<u64, ApiError> {
        let mut applied_count = 0;
        for batch in runs.chunks(BATCH_SIZE) {
            let tasks =
                (batch.iter()).map(|&(number, step)| self.clone().apply_to_run(number, step));
            let results = JoinSet::from_iter(tasks).join_all().await;
            applied_count += results.iter().filter(|it| matches!(it, Ok(true))).count() as u64;
            if let Some(error) = results.into_iter().find_map(Result::err) {
                let mut error = ApiError::from(error);
                let runs = format_count(applied_count, "run");
                error.message = format!("stopped after changing {runs}: {}", error.message);
                return Err(error);
            }
        }
        Ok(applied_count)
    }

    /// Returns false if the run has changed or ended since it was counted, or was deleted.
    async fn apply_to_run(
        self: Arc<Self>,
        number: RunNumber,
        step: Option<u64>,
    ) -> Result<bool, Error> {
        let (engine, reason, operator) = (&self.engine, &self.reason, &self.operator);
        let Some(id) = engine.load_run_id(number).await? else {
            return Ok(false);
        };
        let call = match self.action {
            BulkAction::Retry => engine.retry_with_reason(&id, reason, operator),
            BulkAction::Terminate => engine.terminate(&id, reason, operator),
        };
        let result = match step {
            Some(step) => call.at_step(step).await,
            None => call.await,
        };
        match result {
            Ok(()) => Ok(true),
            Err(error) => match error.kind() {
                ErrorKind::Stale | ErrorKind::Conflict | ErrorKind::NotFound => Ok(false),
                _ => Err(error),
            },
        }
    }
}
