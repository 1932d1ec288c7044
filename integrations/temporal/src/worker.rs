//! The worker of one workflow.

use std::time::Duration;

use anyhow::bail;
use staterail::Graph;
use staterail::graph::Safety;
use temporalio_client::Client;
use temporalio_sdk::{Runtime, Worker, WorkerOptions};

use crate::Hosted;
use crate::activities::Activities;
use crate::host::Host;

/// How long a run waits for the worker that caches it. The default delays it 10 s after a crash.
const STICKY_QUEUE_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the steps and effects of `W`, from the task queue that has the workflow's name.
///
/// # Errors
/// If `W` uses a feature that this host lacks, or if the worker fails.
pub async fn run_worker<W: Hosted>(client: Client, services: W::Services) -> anyhow::Result<()> {
    let graph = W::graph();
    validate_graph(&graph)?;
    let options = WorkerOptions::new(graph.name)
        .sticky_queue_schedule_to_start_timeout(STICKY_QUEUE_TIMEOUT)
        .register_workflow::<Host>()?
        .register_activities(Activities::new::<W>(services))
        .build();
    let runtime = Runtime::from_current_tokio(Default::default())?;
    Ok(Worker::new(&runtime, client, options)?.run().await?)
}

fn validate_graph(graph: &Graph) -> anyhow::Result<()> {
    if let Some(state) = graph.states.iter().find(|state| !state.defers.is_empty()) {
        bail!(
            "state `{}` defers events, which this host does not support",
            state.name
        );
    }
    if let Some(effect) = graph
        .effects
        .iter()
        .find(|it| it.each || it.safety == Safety::Child)
    {
        bail!(
            "`{}` is a fan-out or a child run, which this host does not support",
            effect.name
        );
    }
    Ok(())
}
