//! The JSON API.
//!
//! A run is named in the query and not in the path, where an ID such as `..` would not arrive.

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiError;
use super::{Inspector, Operator, changes, inbox, search};
use crate::engine::{
    Address, AdminCall, Count, Dispatch, Filter, Frame, HistoryEntry, QueueView, Resolution,
    RunSummary, RunView, Status, Version, WorkerView,
};
use crate::store::{AttachmentId, RunNumber};
use crate::{Answer, Graph, Token, any_visit};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 200;

pub(super) type InspectorState = State<Arc<Inspector>>;
pub(super) type QueryParams<T> = Result<Query<T>, QueryRejection>;
pub(super) type JsonBody<T> = Result<Json<T>, JsonRejection>;
pub(super) type ApiResult<T> = Result<Json<T>, ApiError>;
pub(super) type Actor = Extension<Operator>;
pub(super) type SendResult = Result<(StatusCode, Json<Value>), ApiError>;

pub(super) fn routes() -> Router<Arc<Inspector>> {
    Router::new()
        .route("/api/runs", get(runs))
        .route("/api/find", get(search::find_runs))
        .route("/api/counts", get(counts))
        .route("/api/workers", get(list_workers))
        .route("/api/backfill", post(search::backfill_indexes))
        .route("/api/queues", get(list_queues))
        .route("/api/queue", get(describe_queue))
        .route("/api/inbox", get(inbox::list_groups))
        .route("/api/inbox/runs", get(inbox::list_runs))
        .route("/api/run", get(run))
        .route("/api/history", get(history))
        .route("/api/frame", get(frame))
        .route("/api/graph", get(graph))
        .route("/api/attachment", get(attachment))
        .route("/api/send", post(send))
        .route("/api/resolve", post(resolve))
        .route("/api/retry", post(retry))
        .route("/api/terminate", post(terminate))
        .route("/api/delete", post(search::delete_run))
}

pub(super) fn validate_page_size(limit: Option<u32>) -> Result<u32, ApiError> {
    match limit.unwrap_or(DEFAULT_PAGE_SIZE) {
        limit @ 1..=MAX_PAGE_SIZE => Ok(limit),
        _ => Err(ApiError::invalid(format!(
            "`limit` is from 1 to {MAX_PAGE_SIZE}"
        ))),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    workflow: Option<String>,
    state: Option<String>,
    status: Option<Status>,
    before: Option<RunNumber>,
    limit: Option<u32>,
}

impl Search {
    pub fn filter(self) -> Result<Filter, ApiError> {
        Ok(Filter {
            workflow: self.workflow,
            state: self.state,
            status: self.status,
            before: self.before,
            limit: validate_page_size(self.limit)?,
        })
    }
}

async fn runs(
    State(inspector): InspectorState,
    search: QueryParams<Search>,
) -> ApiResult<Vec<RunSummary>> {
    Ok(Json(inspector.engine.list(&search?.0.filter()?).await?))
}

async fn counts(State(inspector): InspectorState) -> ApiResult<Vec<Count>> {
    Ok(Json(inspector.engine.counts().await?))
}

async fn list_workers(State(inspector): InspectorState) -> ApiResult<Vec<WorkerView>> {
    Ok(Json(inspector.engine.list_workers().await?))
}

async fn list_queues(State(inspector): InspectorState) -> ApiResult<Vec<QueueView>> {
    Ok(Json(inspector.engine.list_queues().await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QueueQuery {
    name: String,
}

async fn describe_queue(
    State(inspector): InspectorState,
    queue: QueryParams<QueueQuery>,
) -> ApiResult<QueueView> {
    Ok(Json(inspector.engine.describe_queue(&queue?.name).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RunQuery {
    id: String,
}

async fn run(State(inspector): InspectorState, run: QueryParams<RunQuery>) -> ApiResult<RunView> {
    Ok(Json(inspector.engine.show(&run?.id).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HistoryQuery {
    id: String,
    from: Option<u64>,
    to: Option<u64>,
    limit: Option<u32>,
}

async fn history(
    State(inspector): InspectorState,
    query: QueryParams<HistoryQuery>,
) -> ApiResult<Vec<HistoryEntry>> {
    let (engine, query) = (&inspector.engine, query?.0);
    let (id, limit) = (&query.id, validate_page_size(query.limit)?);
    Ok(Json(match (query.from, query.to) {
        (Some(from), None) => engine.history(id, from, limit).await?,
        (None, to) => {
            engine
                .history_back(id, to.unwrap_or(u64::MAX), limit)
                .await?
        }
        (Some(_), Some(_)) => return Err(ApiError::invalid("give `from` or `to`, not both")),
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FrameQuery {
    id: String,
    at: u64,
}

async fn frame(
    State(inspector): InspectorState,
    query: QueryParams<FrameQuery>,
) -> ApiResult<Frame> {
    let FrameQuery { id, at } = query?.0;
    Ok(Json(inspector.engine.show_at(&id, at).await?))
}

async fn graph(
    State(inspector): InspectorState,
    version: QueryParams<Version>,
) -> ApiResult<Graph> {
    let graph = inspector.engine.graph(&version?.0).await?;
    let graph = graph.ok_or_else(|| ApiError::not_found("the store has no such version"))?;
    Ok(Json(graph))
}

/// A blob, or an entry of a log.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reference {
    id: AttachmentId,
    #[serde(default)]
    skip: u32,
    limit: Option<u32>,
}

impl Reference {
    /// Its value, and for a log those of the entries before it, newest first.
    pub async fn read(&self, inspector: &Inspector) -> Result<Vec<Value>, ApiError> {
        let values = inspector
            .engine
            .read_attachment_json(self.id, self.skip, validate_page_size(self.limit)?)
            .await?;
        Some(values)
            .filter(|values| !values.is_empty())
            .ok_or_else(|| ApiError::not_found("the store has no such blob or log"))
    }
}

async fn attachment(
    State(inspector): InspectorState,
    reference: QueryParams<Reference>,
) -> ApiResult<Vec<Value>> {
    Ok(Json(reference?.read(&inspector).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SendRequest {
    token: Option<Token>,
    any_visit: Option<String>,
    event: String,
    #[serde(default)]
    fields: Value,
    key: Option<String>,
    step: Option<u64>,
    #[serde(default)]
    prepare: bool,
}

async fn send(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<SendRequest>,
) -> SendResult {
    let request = request?.0;
    let (run_id, to): (String, Address) = match (request.token, request.any_visit) {
        (Some(token), None) => (token.run_id().to_owned(), token.into()),
        (None, Some(run_id)) => (run_id.clone(), any_visit(run_id)),
        _ => {
            let why = "give either the `token` of a visit, or a run's ID as `any_visit`";
            return Err(ApiError::invalid(why));
        }
    };
    let mut dispatch = inspector
        .engine
        .send_json(to, request.event, request.fields);
    if let Some(step) = request.step {
        dispatch = dispatch.at_step(step);
    }
    let dispatch = dispatch.by(by);
    if request.prepare {
        let dispatch = request.key.into_iter().fold(dispatch, Dispatch::key);
        let body = json!({ "prepared": dispatch.prepare().await? });
        return Ok((StatusCode::OK, Json(body)));
    }
    let result = send_dispatch(dispatch, request.key).await;
    changes::explain_conflict(&inspector.engine, &run_id, request.step, result).await
}

pub(super) async fn send_dispatch(mut dispatch: Dispatch, dedup_key: Option<String>) -> SendResult {
    if let Some(key) = dedup_key {
        dispatch = dispatch.key(key);
    }
    let (status, body) = match dispatch.await? {
        Answer::Applied(receipt) => (StatusCode::OK, json!({ "applied": receipt })),
        Answer::Held(held) => (
            StatusCode::ACCEPTED,
            json!({ "held": { "key": held.key() } }),
        ),
    };
    Ok((status, Json(body)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResolveRequest {
    id: String,
    effect: String,
    outcome: ResolvedOutcome,
    step: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ResolvedOutcome {
    Succeeded(Value),
    Failed(String),
}

async fn resolve(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<ResolveRequest>,
) -> ApiResult<Value> {
    let request = request?.0;
    let resolution = match request.outcome {
        ResolvedOutcome::Succeeded(value) => Resolution::Succeeded(value),
        ResolvedOutcome::Failed(why) => Resolution::Failed(why),
    };
    let call = inspector
        .engine
        .resolve(&request.id, &request.effect, resolution, &by);
    execute_admin_call(&inspector, &request.id, call, request.step).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RetryRequest {
    id: String,
    step: Option<u64>,
    /// The length of the history that the operator saw, in place of `step`.
    entries: Option<u64>,
    reason: Option<String>,
}

async fn retry(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<RetryRequest>,
) -> ApiResult<Value> {
    let RetryRequest {
        id,
        step,
        entries,
        reason,
    } = request?.0;
    let seen_step = step.or(entries.map(|entry_count| entry_count.saturating_sub(1)));
    let call = match reason {
        Some(reason) => inspector.engine.retry_with_reason(&id, &reason, &by),
        None => inspector.engine.retry(&id, &by),
    };
    execute_admin_call(&inspector, &id, call, seen_step).await
}

async fn execute_admin_call(
    inspector: &Inspector,
    run_id: &str,
    call: AdminCall,
    seen_step: Option<u64>,
) -> ApiResult<Value> {
    let result = match seen_step {
        Some(step) => call.at_step(step).await,
        None => call.await,
    };
    let result = result.map(|()| Json(json!({}))).map_err(ApiError::from);
    changes::explain_conflict(&inspector.engine, run_id, seen_step, result).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TerminateRequest {
    id: String,
    reason: String,
    step: Option<u64>,
}

async fn terminate(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<TerminateRequest>,
) -> ApiResult<Value> {
    let TerminateRequest { id, reason, step } = request?.0;
    if reason.trim().is_empty() {
        return Err(ApiError::invalid("`reason` must not be blank"));
    }
    execute_admin_call(
        &inspector,
        &id,
        inspector.engine.terminate(&id, &reason, &by),
        step,
    )
    .await
}
