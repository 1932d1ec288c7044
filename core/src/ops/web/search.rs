//! The JSON API's calls that find, index and delete runs.

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{InspectorState, QueryParams, validate_page_size};
use super::error::ApiError;
use super::filter::LIVE_STATUS;
use crate::engine::time::parse_timestamp;
use crate::engine::{BackfillReport, Cursor, Query, RunNumber, RunPage};

/// `where` may be repeated, so the parameters are read as a list.
pub(super) async fn find_runs(
    State(inspector): InspectorState,
    parameters: QueryParams<Vec<(String, String)>>,
) -> Result<Json<RunPage>, ApiError> {
    let mut query = Query::new().limit(validate_page_size(None)?);
    for (name, value) in parameters?.0 {
        query = apply_parameter(query, &name, &value)?;
    }
    Ok(Json(inspector.engine.find(&query).await?))
}

pub(super) fn apply_parameter(query: Query, name: &str, value: &str) -> Result<Query, ApiError> {
    let refuse =
        |expected| ApiError::invalid(format!("`{name}` must be {expected}, got {value:?}"));
    let parse_number = || value.parse::<u32>().map_err(|_| refuse("a number"));
    let parse_time =
        || parse_timestamp(value).ok_or_else(|| refuse("an RFC 3339 time or Unix milliseconds"));
    Ok(match name {
        "where" => query.condition(value)?,
        "workflow" => query.workflow(value),
        "graph" => query.graph(parse_number()?),
        "schema" => query.schema(parse_number()?),
        "state" => query.state(value),
        "status" if value == LIVE_STATUS => query.live(),
        "status" => {
            let status = serde_json::from_value(value.into());
            query.status(status.map_err(|_| refuse("a status, such as `waiting`"))?)
        }
        "id_prefix" => query.id_prefix(value),
        "parent" => query.parent(value),
        "created_since" => query.created(parse_time()?..),
        "created_before" => query.created(..parse_time()?),
        "entered_since" => query.entered(parse_time()?..),
        "entered_before" => query.entered(..parse_time()?),
        "sort" => query.sort(value.parse()?),
        "limit" => query.limit(validate_page_size(Some(parse_number()?))?),
        "before" => query.before(RunNumber(
            value.parse().map_err(|_| refuse("a run's number"))?,
        )),
        "after" => query.after(value.parse::<Cursor>()?),
        "allow_partial" => match value.parse().map_err(|_| refuse("`true` or `false`"))? {
            true => query.allow_partial(),
            false => query,
        },
        _ => return Err(ApiError::invalid(format!("there is no parameter {name:?}"))),
    })
}

/// Has no fields. Requiring a JSON body keeps a form of another site from posting it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BackfillRequest {}

pub(super) async fn backfill_indexes(
    State(inspector): InspectorState,
    request: Result<Json<BackfillRequest>, JsonRejection>,
) -> Result<Json<BackfillReport>, ApiError> {
    let Json(BackfillRequest {}) = request?;
    Ok(Json(inspector.engine.backfill_indexes(|_, _| {}).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeleteRequest {
    id: String,
}

pub(super) async fn delete_run(
    State(inspector): InspectorState,
    request: Result<Json<DeleteRequest>, JsonRejection>,
) -> Result<Json<Value>, ApiError> {
    let deleted_count = inspector.engine.delete(&request?.id).await?;
    Ok(Json(json!({ "deleted_count": deleted_count })))
}
