//! The examples' workflows under the test kit, and their binaries as processes.

mod assistant;
mod batch_eval;
mod billing;
mod binaries;
mod code_agent;
mod connection;
mod order;
mod rag;
mod support;
mod transitions;

use staterail::Engine;
use staterail::engine::Happened;

/// The actions that a run took.
async fn edges(engine: &Engine, run: &str) -> Vec<String> {
    let history = engine.history(run, 0, 1000).await.unwrap();
    let edges = history.into_iter().flat_map(|entry| match entry.what {
        Happened::Step { edges, .. } => edges,
        _ => Vec::new(),
    });
    edges.map(|edge| edge.to_string()).collect()
}
