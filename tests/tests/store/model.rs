//! Whatever happens to runs, lists and counts agree with the runs themselves.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use staterail::store::internal::*;
use staterail::store::*;

use crate::store::fixture::*;
use crate::store::queues::build_admit_request;

on_every_store![lists_and_counts_agree_with_the_runs];

const RUN_COUNT: u64 = 12;
const STATES: [&str; 3] = ["A", "AB", "B"];
const WORKFLOWS: [&str; 2] = ["order", "other"];

#[derive(Debug, Clone)]
enum Operation {
    Write {
        run: u64,
        metadata: RunMetadata,
        owned: bool,
    },
    SendMessage(u64),
    Delete(u64),
    Claim,
    Admit,
    Deregister,
}

fn generate_metadata() -> impl Strategy<Value = RunMetadata> {
    let states = prop::sample::subsequence(&STATES, 0..=2);
    let wait = QueueWait {
        queue: "llm".into(),
        enqueued_at: 1,
        permits_requested: 1,
    };
    let (workflow, status) = (
        prop::sample::select(&WORKFLOWS),
        prop::sample::select(&Status::ALL),
    );
    (
        workflow,
        1..3u32,
        status,
        states,
        prop::option::weighted(0.2, 0..9u64),
        prop::option::weighted(0.4, Just(wait)),
    )
        .prop_map(|(workflow, graph, status, states, due, wait)| RunMetadata {
            version: Version {
                workflow: workflow.into(),
                ..build_version(graph)
            },
            status,
            states: states.into_iter().map(Into::into).collect(),
            due_at: due,
            queue_waits: wait.into_iter().collect(),
            ..build_creation(0).metadata
        })
}

fn generate_operation() -> impl Strategy<Value = Operation> {
    prop_oneof![
        12 => (0..RUN_COUNT, generate_metadata(), any::<bool>())
            .prop_map(|(run, metadata, owned)| Operation::Write { run, metadata, owned }),
        1 => (0..RUN_COUNT).prop_map(Operation::SendMessage),
        3 => (0..RUN_COUNT).prop_map(Operation::Delete),
        1 => Just(Operation::Claim),
        1 => Just(Operation::Admit),
        1 => Just(Operation::Deregister),
    ]
}

fn generate_filter() -> impl Strategy<Value = Filter> {
    let name = |names: &'static [&str]| {
        prop::option::of(prop::sample::select(names).prop_map(String::from))
    };
    let status = prop::option::weighted(0.3, prop::sample::select(&Status::ALL));
    let before = prop::option::of((0..RUN_COUNT).prop_map(RunNumber));
    (name(&WORKFLOWS), name(&STATES), status, before, 0..8u32).prop_map(
        |(workflow, state, status, before, limit)| Filter {
            workflow,
            state,
            status,
            before,
            limit,
        },
    )
}

fn matches_filter(
    filter: &Filter,
    RunRow {
        number, metadata, ..
    }: &RunRow,
) -> bool {
    filter
        .workflow
        .as_ref()
        .is_none_or(|workflow| *workflow == metadata.version.workflow)
        && filter
            .state
            .as_ref()
            .is_none_or(|state| metadata.states.iter().any(|name| name == state))
        && filter.status.is_none_or(|status| status == metadata.status)
        && filter.before.is_none_or(|before| *number < before)
}

async fn lists_and_counts_agree_with_the_runs(fixture: StoreFixture) {
    let script = prop::collection::vec((generate_operation(), generate_filter()), 200);
    let mut worker = fixture.register_live_worker().await;
    for (operation, filter) in script
        .new_tree(&mut TestRunner::deterministic())
        .unwrap()
        .current()
    {
        match operation {
            Operation::Write {
                run,
                metadata,
                owned,
            } => {
                let metadata = RunMetadata {
                    owner: owned.then_some(worker),
                    ..metadata
                };
                let write = fixture
                    .load_run(&format_run_id(run))
                    .await
                    .unwrap()
                    .as_ref()
                    .map_or(build_creation(run), build_update);
                fixture
                    .commit_writes([RunWrite {
                        metadata: metadata.clone(),
                        ..write
                    }])
                    .await;
                assert_eq!(
                    RunMetadata {
                        due_at: metadata.due_at,
                        ..fixture.get_run(run).await.metadata
                    },
                    metadata
                );
            }
            Operation::SendMessage(run) => drop(
                fixture
                    .commit_change(build_message(run, "hello"))
                    .await
                    .unwrap(),
            ),
            Operation::Delete(run) => drop(fixture.delete_runs(&[RunNumber(run)]).await.unwrap()),
            Operation::Claim => drop(fixture.claim_numbers(worker, 2).await),
            Operation::Admit => drop(
                fixture
                    .admit(&build_admit_request(worker, 9, 0))
                    .await
                    .unwrap(),
            ),
            Operation::Deregister => {
                fixture.deregister_worker(worker).await.unwrap();
                worker = fixture.register_live_worker().await;
            }
        }

        let (mut listed, mut counted) = (Vec::new(), BTreeMap::new());
        for run in (0..RUN_COUNT).rev() {
            let Some(row) = fixture.load_run(&format_run_id(run)).await.unwrap() else {
                continue;
            };
            let RunMetadata {
                version,
                status,
                states,
                ..
            } = row.metadata.clone();
            *counted.entry((version, status, states)).or_insert(0) += 1;
            if matches_filter(&filter, &row) && listed.len() < filter.limit as usize {
                let RunRow {
                    id,
                    number,
                    parent_id: parent,
                    metadata,
                    created_at: created,
                    updated_at: updated,
                    ..
                } = row;
                listed.push(RunSummaryRow {
                    id,
                    number,
                    parent_id: parent,
                    metadata: RunMetadata {
                        queue_waits: Vec::new(),
                        ..metadata
                    },
                    created_at: created,
                    updated_at: updated,
                });
            }
        }
        let counted = counted
            .into_iter()
            .map(|((version, status, states), runs)| Count {
                version,
                status,
                states: states.to_vec(),
                runs,
            });
        assert_eq!(fixture.list_runs(&filter).await, Ok(listed), "{filter:?}");
        assert_eq!(fixture.count_runs().await, Ok(counted.collect()));
    }
}
