//! A fan-out, a fan-out of child runs, and a single child run.

use serde::{Deserialize, Serialize};
use staterail::data::Blob;
use staterail::{Child, Failure, Io, Partial, States, workflow};

use self::{batch::*, task::*};
use crate::compatibility::services::{MockError, MockServices, call_service};

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Batch {
    #[state(initial)]
    Sending {
        item_count: u32,
    },
    Incomplete {
        failure: Failure<Partial<u32, MockError>>,
    },
    Delegating {
        results: Vec<u32>,
    },
    Auditing {
        reports: Vec<Blob<String>>,
    },
    #[state(done)]
    Closed {
        reports: Vec<Blob<String>>,
    },
    #[state(failed)]
    Aborted,
}

#[workflow(name = "batch", services = MockServices)]
impl Batch {
    fn list_items(state: &Sending) -> Vec<u32> {
        (0..state.item_count).collect()
    }
    #[effect(each = list_items, retry(attempts = 2, backoff = "10ms"))]
    async fn send(_: &Sending, item: u32, io: Io<MockServices>) -> Result<u32, MockError> {
        call_service(&io, "send", item).await.map(|()| item * 10)
    }
    #[on(send.ok)]
    fn sent(_: Sending, results: Vec<u32>) -> Delegating {
        Delegating { results }
    }
    #[on(send.err)]
    fn not_sent(_: Sending, failure: Failure<Partial<u32, MockError>>) -> Incomplete {
        Incomplete { failure }
    }
    #[on]
    fn skip_failures(state: Incomplete) -> Delegating {
        let results = state
            .failure
            .error()
            .into_iter()
            .flat_map(|partial| &partial.results);
        Delegating {
            results: results.flatten().copied().collect(),
        }
    }

    fn list_results(state: &Delegating) -> Vec<u32> {
        state.results.clone()
    }
    #[child(each = list_results)]
    fn delegate(_: &Delegating, result: u32) -> Child<Task> {
        Child::new(result, Reserving)
    }
    #[on(delegate.ok)]
    fn delegated(_: Delegating, tasks: Vec<Task>) -> Auditing {
        let reports = tasks.into_iter().filter_map(|task| match task {
            Task::Completed { report } => Some(report),
            _ => None,
        });
        Auditing {
            reports: reports.collect(),
        }
    }
    #[on(delegate.err)]
    fn not_delegated(_: Delegating) -> Aborted {
        Aborted
    }
    #[on]
    fn abort(_: Delegating) -> Aborted {
        Aborted
    }

    #[child]
    fn audit(_: &Auditing) -> Child<Audit> {
        Child::new((), audit::Requested)
    }
    #[on(audit.ok)]
    fn audited(state: Auditing) -> Closed {
        Closed {
            reports: state.reports,
        }
    }
    #[on(audit.err)]
    fn not_audited(_: Auditing) -> Aborted {
        Aborted
    }
    #[on(abort)]
    fn abort_audit(_: Auditing) -> Aborted {
        Aborted
    }
}

/// A child run that has a compensation and no `cancel` event, so it parks if its parent exits.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Task {
    #[state(initial)]
    Reserving,
    Assigned,
    Releasing,
    #[state(done)]
    Completed {
        report: Blob<String>,
    },
    #[state(failed)]
    Released,
}

#[workflow(name = "task", context = u32, services = MockServices)]
impl Task {
    #[effect(retry(attempts = 2, backoff = "10ms"), undo = Releasing)]
    async fn reserve(_: &Reserving, io: Io<MockServices>) -> Result<(), MockError> {
        call_service(&io, "reserve", "").await
    }
    #[on(reserve.ok)]
    fn reserved(_: Reserving) -> Assigned {
        Assigned
    }
    #[on(reserve.err)]
    fn not_reserved(_: Reserving) -> Released {
        Released
    }
    #[on]
    fn complete(_: Assigned, input: &u32) -> Completed {
        Completed {
            report: format!("report {input}").into(),
        }
    }
    #[on]
    fn decline(_: Assigned) -> Releasing {
        Releasing
    }
    #[effect(retry(attempts = 2, backoff = "10ms"))]
    async fn release(_: &Releasing, io: Io<MockServices>) -> Result<(), MockError> {
        call_service(&io, "release", "").await
    }
    #[on(release.ok)]
    fn released(_: Releasing) -> Released {
        Released
    }
    #[on(release.err)]
    fn not_released(_: Releasing) -> Released {
        Released
    }
}

/// A child run that is sent `cancel` if its parent exits.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Audit {
    #[state(initial)]
    Requested,
    #[state(done)]
    Passed,
    #[state(failed)]
    Withdrawn,
}

#[workflow(name = "audit")]
impl Audit {
    #[on]
    fn pass(_: audit::Requested) -> audit::Passed {
        audit::Passed
    }
    #[on]
    fn cancel(_: audit::Requested) -> audit::Withdrawn {
        audit::Withdrawn
    }
}
