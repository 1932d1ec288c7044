//! The JSON API's calls on schedules.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Actor, ApiResult, InspectorState, JsonBody, SendResult, send_dispatch};
use super::{Inspector, Operator};
use crate::Timestamp;
use crate::engine::ScheduleView;

pub(super) fn routes() -> Router<Arc<Inspector>> {
    Router::new()
        .route("/api/schedules", get(list_schedules))
        .route("/api/schedule/pause", post(pause_schedule))
        .route("/api/schedule/resume", post(resume_schedule))
        .route("/api/schedule/trigger", post(trigger_schedule))
        .route("/api/schedule/backfill", post(backfill_schedule))
        .route("/api/schedule/delete", post(delete_schedule))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventRequest {
    name: String,
    key: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BackfillRequest {
    name: String,
    from: Timestamp,
    to: Timestamp,
    key: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeleteRequest {
    name: String,
}

async fn list_schedules(State(inspector): InspectorState) -> ApiResult<Vec<ScheduleView>> {
    Ok(Json(inspector.engine.list_schedules().await?))
}

async fn pause_schedule(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<EventRequest>,
) -> SendResult {
    let EventRequest { name, key } = request?.0;
    send_dispatch(inspector.engine.pause_schedule(&name).by(by), key).await
}

async fn resume_schedule(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<EventRequest>,
) -> SendResult {
    let EventRequest { name, key } = request?.0;
    send_dispatch(inspector.engine.resume_schedule(&name).by(by), key).await
}

async fn trigger_schedule(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<EventRequest>,
) -> SendResult {
    let EventRequest { name, key } = request?.0;
    send_dispatch(inspector.engine.trigger_schedule(&name).by(by), key).await
}

async fn backfill_schedule(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<BackfillRequest>,
) -> SendResult {
    let BackfillRequest {
        name,
        from,
        to,
        key,
    } = request?.0;
    send_dispatch(
        inspector.engine.backfill_schedule(&name, from, to).by(by),
        key,
    )
    .await
}

async fn delete_schedule(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<DeleteRequest>,
) -> ApiResult<Value> {
    let DeleteRequest { name } = request?.0;
    inspector.engine.delete_schedule(&name, &by).await?;
    Ok(Json(json!({})))
}
