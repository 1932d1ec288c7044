//! Stores each version's graph, so that a change to one is noticed.

use crate::data;
use crate::engine::definition::registry::WorkflowRegistry;
use crate::engine::error::Error;
use crate::machine::Graph;
use crate::store::{Definition, Store};

/// Stores each graph, unless one would change under live runs.
pub(in crate::engine) async fn register_graphs(
    store: &dyn Store,
    workflows: &WorkflowRegistry,
) -> Result<(), Error> {
    let stored = store.list_definitions().await?;
    if let Some(error) = find_changed_graphs(store, &stored, workflows)
        .await?
        .into_iter()
        .next()
    {
        return Err(error);
    }
    for workflow in workflows.iter() {
        let definition = Definition {
            version: workflow.version.clone(),
            encoded_graph: data::encode(&workflow.graph)?.bytes,
        };
        if !stored.contains(&definition) {
            store.put_definition(&definition).await?;
        }
    }
    Ok(())
}

/// An [`Error::GraphChanged`] for each workflow whose graph is not the one that live runs follow.
pub(super) async fn find_changed_graphs(
    store: &dyn Store,
    stored: &[Definition],
    workflows: &WorkflowRegistry,
) -> Result<Vec<Error>, Error> {
    let mut errors = Vec::new();
    for workflow in workflows.iter() {
        // A graph's number stands for the same graph under every schema.
        let has_same_number = |other: &&Definition| {
            (&other.version.workflow, other.version.graph)
                == (&workflow.version.workflow, workflow.version.graph)
        };
        for definition in stored.iter().filter(has_same_number) {
            let differences =
                data::decode::<Graph>(&definition.encoded_graph)?.differences(&workflow.graph);
            if differences.is_empty() {
                continue;
            }
            let counts = store.count_runs().await?.into_iter();
            let live_counts = counts
                .filter(|count| count.version == definition.version && count.status.is_live());
            if let live @ 1.. = live_counts.map(|count| count.runs).sum() {
                let version = definition.version.clone().into();
                errors.push(Error::GraphChanged {
                    version,
                    live,
                    differences,
                });
                break;
            }
        }
    }
    Ok(errors)
}
