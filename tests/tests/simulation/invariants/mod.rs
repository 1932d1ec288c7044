//! The invariants. Those in `online` are checked as things happen, and the rest once runs are idle.

mod effects;
mod events;
mod history;
mod indexes;
mod online;

use std::fmt;

use staterail::engine::{Happened, HistoryEntry, RunView, Status};
use staterail::store::Filter;

pub use self::online::{check_call_end, check_call_start, check_commit, check_response};
use super::database::Database;
use super::requests::{Request, Response};
use super::services::Call;
use super::state::{Invariant, Simulation};

/// One run as it is stored, with the calls and requests that the simulation recorded for it.
struct RunChecker<'a> {
    sim: &'a Simulation,
    database: &'a Database,
    view: RunView,
    history: Vec<HistoryEntry>,
    calls: Vec<&'a Call>,
    requests: Vec<&'a Request>,
}

/// Whether every process is open, and no run is owned, due, queued, or running without children.
pub async fn is_idle(sim: &Simulation) -> bool {
    let processes = sim.list_processes();
    let open_processes = processes
        .iter()
        .filter(|process| process.lock_state().opened_at.is_some());
    if open_processes.count() < sim.config.machine_count()
        || sim
            .lock_state()
            .calls
            .iter()
            .any(|call| call.lease.is_some())
    {
        return false;
    }
    let store = &sim.get_database().store;
    let runs = store.list_runs(&Filter::default()).await.unwrap();
    for run in &runs {
        let has_live_child = (runs.iter()).any(|other| {
            other.parent_id.as_ref() == Some(&run.id) && other.metadata.status.is_live()
        });
        // Unlike a summary, the row includes the queues.
        let metadata = store.load_run(&run.id).await.unwrap().unwrap().metadata;
        if (metadata.owner, metadata.due_at) != (None, None)
            || !metadata.queue_waits.is_empty()
            || metadata.status == Status::Running && !has_live_child
        {
            return false;
        }
    }
    true
}

pub async fn check_runs(sim: &Simulation) {
    let (calls, mut requests) = {
        let state = sim.lock_state();
        (state.calls.clone(), state.requests.clone())
    };
    // No guarantee covers a response or a call whose commit a restore has discarded.
    for request in &mut requests {
        if sim.is_rolled_back(request.response_position) {
            request.response = Response::Unconfirmed;
        }
    }
    let (lost_calls, calls): (Vec<_>, Vec<_>) = calls
        .into_iter()
        .partition(|call| sim.is_rolled_back(call.position));
    effects::check_idempotency_keys(sim, &calls, &lost_calls);

    let database = sim.get_database();
    let mut checkers = Vec::new();
    for run_id in database.list_run_ids() {
        let checker = RunChecker {
            sim,
            database: &database,
            view: database.observer.show(&run_id).await.unwrap(),
            history: database
                .observer
                .history(&run_id, 0, u32::MAX)
                .await
                .unwrap(),
            calls: calls
                .iter()
                .filter(|call| *call.run_id == *run_id)
                .collect(),
            requests: requests
                .iter()
                .filter(|request| request.run_id == run_id)
                .collect(),
        };
        if sim.lock_state().trace.is_some() {
            for entry in &checker.history {
                sim.log(format_args!("{run_id} {}", serde_json::json!(entry)));
            }
        }
        checker.check_targets();
        checker.check_responses().await;
        checker.check_review_deadline();
        checker.check_calls();
        checker.check_history().await;
        indexes::check_queries(sim, &database, &checker.view).await;
        checker.count_entries();
        checkers.push(checker);
    }
    for checker in &checkers {
        checker.check_usage(&checkers);
        checker.check_idle_state(&checkers);
    }
}

impl RunChecker<'_> {
    fn report_violation(&self, invariant: Invariant, message: fmt::Arguments<'_>) {
        self.sim.report_violation(
            invariant,
            format_args!("{}: {message}", self.view.summary.id),
        );
    }

    fn iter_entries(&self) -> impl DoubleEndedIterator<Item = &Happened> + Clone {
        self.history.iter().map(|entry| &entry.what)
    }
}
