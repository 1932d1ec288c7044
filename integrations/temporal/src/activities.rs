//! The two activities, which run the workflow's own code.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use serde_json::Value;
use staterail::Snapshot;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use crate::Hosted;
use crate::host::Host;
use crate::protocol::{
    AttemptRequest, MAX_VALUE_BYTES, OutcomeReport, StepInput, StepRequest, StepResult,
    encode_value,
};
use crate::step::{compute_step, decode_value};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

type AttemptFuture = Pin<Box<dyn Future<Output = Result<Value, String>> + Send>>;

/// Holds the workflow's code with its type erased, since `#[activities]` takes no type parameters.
pub struct Activities {
    compute_step: fn(&StepRequest) -> StepResult,
    start_attempt: Box<dyn Fn(AttemptRequest) -> AttemptFuture + Send + Sync>,
}

impl Activities {
    pub fn new<W: Hosted>(services: W::Services) -> Self {
        let services = Arc::new(services);
        Self {
            compute_step: compute_step::<W>,
            start_attempt: Box::new(move |request| {
                Box::pin(call_effect::<W>(services.clone(), request))
            }),
        }
    }
}

async fn call_effect<W: Hosted>(
    services: Arc<W::Services>,
    request: AttemptRequest,
) -> Result<Value, String> {
    let snapshot: Snapshot<W> = decode_value("snapshot", &request.snapshot)?;
    let outcome = W::run_effect(
        &request.effect_name,
        &snapshot,
        &services,
        &request.idempotency_key,
    )
    .await;
    encode_value("outcome", &outcome, MAX_VALUE_BYTES)
}

#[activities]
impl Activities {
    /// A refused timer fails the activity, so that Temporal retries it until a deploy fixes the cause.
    #[activity]
    pub async fn run_step(
        self: Arc<Self>,
        _ctx: ActivityContext,
        request: StepRequest,
    ) -> Result<StepResult, ActivityError> {
        match (self.compute_step)(&request) {
            Err(reason) if matches!(request.input, StepInput::Timer) => Err(anyhow!(reason).into()),
            result => Ok(result),
        }
    }

    /// Reports the outcome by a signal, since Temporal discards an activity's result after a timeout.
    #[activity]
    pub async fn run_attempt(
        self: Arc<Self>,
        ctx: ActivityContext,
        request: AttemptRequest,
    ) -> Result<(), ActivityError> {
        let idempotency_key = request.idempotency_key.clone();
        let mut attempt = (self.start_attempt)(request);
        let mut heartbeats = tokio::time::interval(HEARTBEAT_INTERVAL);
        let outcome = loop {
            tokio::select! {
                outcome = &mut attempt => break outcome.map_err(anyhow::Error::msg)?,
                _ = heartbeats.tick() => ctx.record_heartbeat(()).await?,
            }
        };
        let run_id = ctx
            .info()
            .workflow_id
            .clone()
            .ok_or_else(|| anyhow!("the activity has no workflow"))?;
        let report = OutcomeReport {
            idempotency_key,
            outcome,
        };
        let handle = ctx.client().get_workflow_handle::<Host>(run_id);
        handle
            .signal(Host::report_outcome, report, Default::default())
            .await?;
        Ok(())
    }
}
