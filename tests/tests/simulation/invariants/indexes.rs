//! An index agrees with its checkpoint, whichever build wrote the run last.

use serde_json::{Value, json};
use staterail::engine::{Query, RunView};
use staterail::store::internal::RunWrite;

use crate::simulation::config::Build;
use crate::simulation::database::Database;
use crate::simulation::state::{Simulation, require};

/// What the index functions of `invoice` return, computed from the stored snapshot's JSON.
fn compute_expected_entries(view: &RunView) -> Value {
    let mut entries = json!({ "visit_count": view.context["visit_count"] });
    if let Some(cents) = view.state.pointer("/Review/terms/cents") {
        entries["cents"] = cents.clone();
    }
    entries
}

/// Whether `write` is a backfill's, which keeps the time of the run's last write.
pub fn is_backfill(write: &RunWrite) -> bool {
    let previous = write.previous_metadata.as_ref();
    write.history.is_empty()
        && previous.is_some_and(|previous| previous.index_keys != write.metadata.index_keys)
}

/// Checks the entries of a run that was just written, if the write claims that they are current.
pub async fn check_stored_entries(sim: &Simulation, database: &Database, write: &RunWrite) {
    if write.metadata.index_keys.is_empty() {
        let previous = write.previous_metadata.as_ref();
        if previous.is_some_and(|previous| !previous.index_keys.is_empty()) {
            sim.count_situation("index: run written by a build without it");
        }
        return;
    }
    if is_backfill(write) {
        sim.count_situation("index: run backfilled");
    }
    let view = database.observer.show(&write.id).await.unwrap();
    let query = Query::new().id_prefix(&*write.id).limit(1);
    let page = database.observer.find(&query).await.unwrap();
    let (stored, expected) = (json!(page.runs[0].indexes), compute_expected_entries(&view));
    require!(
        sim,
        IndexAgreesWithCheckpoint,
        stored == expected,
        "{} has the entries {stored}, expected {expected}",
        write.id
    );
}

/// Checks that a query finds an invoice by its own values, and by no other.
pub async fn check_queries(sim: &Simulation, database: &Database, view: &RunView) {
    if view.summary.version.workflow != "invoice" || sim.config.final_build() == Build::Previous {
        return;
    }
    let expected = compute_expected_entries(view);
    for name in ["cents", "visit_count"] {
        let value = expected[name].as_u64();
        for operator in ["<", "=", ">"] {
            let condition = format!("{name}{operator}{}", value.unwrap_or(0));
            let query = Query::new().condition(&condition).unwrap();
            let page = database.observer.find(&query).await.unwrap();
            let is_found = page.runs.iter().any(|run| run.id == view.summary.id);
            require!(
                sim,
                IndexAgreesWithCheckpoint,
                is_found == (operator == "=" && value.is_some()),
                "`{condition}` is wrong about {}, whose values are {expected}",
                view.summary.id
            );
        }
    }
}
