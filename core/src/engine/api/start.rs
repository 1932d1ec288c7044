//! Encodes starts, and starts runs without a typed handle.

use std::sync::Arc;

use serde_json::Value;

use super::duplicates::match_stored_start;
use super::engine::Engine;
use super::receipt::Receipt;
use super::removal::release_id;
use crate::engine::definition::input::EncodedInput;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::Error;
use crate::engine::format::ids::parse_new_run_id;
use crate::engine::format::token::Token;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::dispatch::send_request;
use crate::engine::transaction::command::{StartRequest, StepResult};
use crate::engine::transaction::start_options::StartOptions;
use crate::machine::Stored;
use crate::store::RunId;

pub(crate) fn encode_start<W: Stored>(
    engine: &EngineContext,
    context: W::Context,
    state: W::Start,
    options: StartOptions,
) -> Result<StartRequest, Error> {
    let version = engine.workflows.resolve_version::<W>()?;
    let definition = engine.workflows.require(&version)?.clone();
    let encode = || Ok(EncodedInput::for_start::<W>(context, state, &engine.keys)?);
    Ok(StartRequest {
        definition,
        input: catch_user_panic(encode)?,
        options,
    })
}

/// Encodes a start of the newest registered version of `workflow`.
pub(super) fn encode_json_start(
    engine: &EngineContext,
    workflow: &str,
    context: &Value,
    state: &Value,
    options: StartOptions,
) -> Result<StartRequest, Error> {
    let definition = engine.workflows.list_versions(workflow).next();
    let definition = definition.ok_or_else(|| Error::Unregistered {
        workflow: format!("{workflow:?}"),
    })?;
    Ok(StartRequest {
        input: definition.encode_json_start(context, state, &engine.keys)?,
        definition: definition.clone(),
        options,
    })
}

pub(crate) async fn start_run(
    context: &Arc<EngineContext>,
    id: &str,
    mut request: StartRequest,
) -> Result<(RunId, StepResult), Error> {
    let run_id = parse_new_run_id(id)?;
    Box::pin(release_id(context, &run_id, &request, None)).await?;
    let mut result = send_request(context, &run_id, request.clone()).await;
    if let Err(Error::RunExists { .. }) = result
        && match_stored_start(context, &run_id, &mut request).await?
    {
        result = send_request(context, &run_id, request).await;
    }
    Ok((run_id, result?))
}

impl Engine {
    /// Like [`start`](Self::start), for the newest registered version of `workflow`.
    ///
    /// `state` is the first state as [`show`](Self::show) would return it. It may be null if that
    /// state needs no data.
    ///
    /// ```
    /// # use staterail::{Engine, Error, Token};
    /// use serde_json::json;
    ///
    /// async fn start_refund(engine: &Engine) -> Result<Token, Error> {
    ///     let (context, state) = (json!({ "customer_id": 7 }), json!({ "Review": { "cents": 1200 } }));
    ///     engine.start_json("refund", "refund-7", &context, &state).await
    /// }
    /// ```
    ///
    /// # Errors
    /// As for `start`, and if the JSON does not fit. The error then names the field.
    pub async fn start_json(
        &self,
        workflow: &str,
        id: &str,
        context: &Value,
        state: &Value,
    ) -> Result<Token, Error> {
        self.start_json_with(workflow, id, context, state, StartOptions::new())
            .await
    }

    /// Like [`start_json`](Self::start_json), with options.
    ///
    /// # Errors
    /// As for `start_json`.
    pub async fn start_json_with(
        &self,
        workflow: &str,
        id: &str,
        context: &Value,
        state: &Value,
        options: StartOptions,
    ) -> Result<Token, Error> {
        let request = encode_json_start(&self.context, workflow, context, state, options)?;
        let (run_id, result) = start_run(&self.context, id, request).await?;
        Ok(Receipt::new(&run_id, &result).token)
    }
}
