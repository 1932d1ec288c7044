//! Machines in memory: typed handles, the mirror, statecharts and the graph as data.

mod advice;
mod counters;
mod exports;
mod flat;
mod regions;
mod scopes;
mod statecharts;

use serde::Serialize;
use serde::de::DeserializeOwned;
use staterail::{Snapshot, Timestamp, Workflow};

/// The snapshot as another process would find it.
fn reload<W>(snapshot: &Snapshot<W>) -> Snapshot<W>
where
    W: Workflow<Context: Serialize + DeserializeOwned> + Serialize + DeserializeOwned,
{
    serde_json::from_str(&serde_json::to_string(snapshot).unwrap()).unwrap()
}

fn seconds(seconds: i64) -> Timestamp {
    Timestamp::from_millis(seconds * 1000)
}
