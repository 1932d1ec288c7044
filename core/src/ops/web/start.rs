//! The JSON API's calls that start a run.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Actor, ApiResult, InspectorState, JsonBody, SendResult, send_dispatch};
use super::error::ApiError;
use super::{Inspector, Operator};
use crate::Timestamp;
use crate::engine::StartOptions;

pub(super) fn routes() -> Router<Arc<Inspector>> {
    Router::new()
        .route("/api/start", post(start_run))
        .route("/api/start-or-send", post(start_or_send))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StartRequest {
    workflow: String,
    id: String,
    #[serde(default)]
    context: Value,
    #[serde(default)]
    state: Value,
    starts_at: Option<Timestamp>,
    id_reuse: Option<String>,
    key: Option<String>,
    #[serde(default)]
    prepare: bool,
}

async fn start_run(
    State(inspector): InspectorState,
    request: JsonBody<StartRequest>,
) -> ApiResult<Value> {
    let StartRequest {
        workflow,
        id,
        context,
        state,
        starts_at,
        id_reuse,
        key,
        prepare,
    } = request?.0;
    validate_workflow(&inspector, &workflow)?;
    let options = build_options(starts_at, id_reuse.as_deref())?;
    let options = key.into_iter().fold(options, StartOptions::key);
    if prepare {
        let command = inspector
            .engine
            .prepare_start_json(&workflow, &id, &context, &state, options)?;
        return Ok(Json(json!({ "prepared": command })));
    }
    let token = inspector
        .engine
        .start_json_with(&workflow, &id, &context, &state, options)
        .await?;
    Ok(Json(json!({ "token": token })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StartOrSendRequest {
    workflow: String,
    id: String,
    #[serde(default)]
    context: Value,
    #[serde(default)]
    state: Value,
    event: String,
    #[serde(default)]
    fields: Value,
    starts_at: Option<Timestamp>,
    id_reuse: Option<String>,
    key: Option<String>,
}

async fn start_or_send(
    State(inspector): InspectorState,
    Extension(Operator(by)): Actor,
    request: JsonBody<StartOrSendRequest>,
) -> SendResult {
    let StartOrSendRequest {
        workflow,
        id,
        context,
        state,
        event,
        fields,
        starts_at,
        id_reuse,
        key,
    } = request?.0;
    validate_workflow(&inspector, &workflow)?;
    let dispatch = inspector
        .engine
        .start_or_send_json(&workflow, &id, &context, &state, &event, &fields);
    let options = build_options(starts_at, id_reuse.as_deref())?;
    send_dispatch(dispatch.start_options(options).by(by), key).await
}

fn build_options(
    starts_at: Option<Timestamp>,
    id_reuse: Option<&str>,
) -> Result<StartOptions, ApiError> {
    let policy = id_reuse.map(str::parse).transpose()?.unwrap_or_default();
    Ok(StartOptions::new()
        .id_reuse(policy)
        .delay_until(starts_at.unwrap_or_default()))
}

/// The name comes from the request, so an unregistered one is no fault of the server.
fn validate_workflow(inspector: &Inspector, workflow: &str) -> Result<(), ApiError> {
    match inspector
        .engine
        .versions()
        .any(|version| version.workflow == workflow)
    {
        true => Ok(()),
        false => Err(ApiError::not_found(format!(
            "the workflow {workflow:?} is not registered with this engine"
        ))),
    }
}
