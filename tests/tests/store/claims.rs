//! Leases, claims and the fence.

use staterail::store::internal::*;
use staterail::store::*;
use staterail_tests::wait_until;

use crate::store::fixture::*;

on_every_store![
    claim_returns_earliest_due_runs_of_its_versions,
    claim_returns_owned_due_runs_regardless_of_limit,
    overdue_worker_is_taken_over_and_fenced,
    renewed_lease_is_not_taken_over,
    crash_count_increments_on_takeover_and_resets_on_write,
    lease_that_expired_after_overdue_before_is_not_taken_over,
    deregistration_releases_runs_and_retires_the_worker_id,
    only_live_workers_serve_versions,
    concurrent_claims_return_each_run_once,
    concurrent_commits_and_deregistrations_lose_nothing,
];

fn build_due_run(number: u64, graph: u32, due_at: Millis) -> RunWrite {
    modify(build_creation(number), |write| {
        (write.metadata.version, write.metadata.due_at) = (build_version(graph), Some(due_at))
    })
}

pub fn build_owned_run(number: u64, worker: WorkerId) -> RunWrite {
    modify(build_creation(number), |write| {
        write.metadata.owner = Some(worker)
    })
}

async fn claim_returns_earliest_due_runs_of_its_versions(fixture: StoreFixture) {
    let (worker, started_at) = (fixture.register_live_worker().await, fixture.now());
    let later = started_at + HOUR;
    fixture
        .commit_writes([
            build_due_run(1, 1, 30),
            build_due_run(2, 2, 20),
            build_due_run(3, 1, 10),
            build_due_run(4, 3, 5),
            build_due_run(5, 2, later),
            build_creation(6),
        ])
        .await;

    let claimed = fixture
        .claim(&build_claim_request(worker, 0))
        .await
        .unwrap();
    assert_eq!((claimed.runs.len(), claimed.next_due_at), (0, Some(10)));
    assert_eq!(fixture.claim_numbers(worker, 2).await, [2, 3]);
    let claimed = fixture
        .claim(&build_claim_request(worker, 9))
        .await
        .unwrap();

    let row = fixture.get_run(1).await;
    assert_eq!((row.revision, row.metadata.owner), (2, Some(worker)));
    assert!(row.metadata.due_at >= Some(later));
    assert_eq!(
        (claimed.runs, claimed.next_due_at),
        (vec![row], Some(later))
    );
}

async fn claim_returns_owned_due_runs_regardless_of_limit(fixture: StoreFixture) {
    let (worker, other) = (
        fixture.register_live_worker().await,
        fixture.register_live_worker().await,
    );
    fixture
        .commit_writes([build_due_run(1, 1, 10), build_owned_run(2, worker)])
        .await;
    fixture
        .claim(&ClaimRequest {
            claim_ttl_ms: 0,
            ..build_claim_request(worker, 1)
        })
        .await
        .unwrap();

    assert_eq!(fixture.claim_numbers(other, 9).await, [0; 0]);
    assert_eq!(fixture.claim_numbers(worker, 0).await, [1]);
    assert_eq!(fixture.get_run(1).await.revision, 2);
}

async fn overdue_worker_is_taken_over_and_fenced(fixture: StoreFixture) {
    let (slow, successor) = (
        fixture.register_overdue_worker().await,
        fixture.register_live_worker().await,
    );
    fixture.commit_writes([build_owned_run(1, slow)]).await;
    assert_eq!(
        fixture.claim_numbers(slow, 9).await,
        [0; 0],
        "it does not end its own lease"
    );
    let step = Change {
        fence: Some(slow),
        ..build_change([build_update(&fixture.get_run(1).await)])
    };

    assert_eq!(fixture.claim_numbers(successor, 9).await, [1]);

    assert_eq!(
        fixture.commit_change(step.clone()).await,
        Ok(CommitOutcome::Fenced)
    );
    assert_eq!(
        fixture
            .commit_change(Change {
                fence: None,
                ..step
            })
            .await,
        Ok(CommitOutcome::Conflict)
    );
    let batch = [(2, successor), (3, slow), (4, successor)].map(|(run, fence)| {
        Change {
            fence: Some(fence),
            ..build_change([build_due_run(run, 1, 0)])
        }
        .into()
    });
    use CommitOutcome::{Committed, Fenced};
    assert_eq!(
        fixture.commit(batch.into()).await,
        [Committed, Fenced, Committed].map(Ok)
    );
    assert_eq!(fixture.renew_lease(slow, HOUR).await, Ok(false));
    assert_eq!(fixture.claim_numbers(slow, 9).await, [0; 0]);
}

async fn lease_that_expired_after_overdue_before_is_not_taken_over(fixture: StoreFixture) {
    let (slow, other) = (
        fixture.register_overdue_worker().await,
        fixture.register_live_worker().await,
    );
    fixture.commit_writes([build_owned_run(1, slow)]).await;
    let request = ClaimRequest {
        overdue_before: fixture.now() - HOUR,
        ..build_claim_request(other, 9)
    };
    assert_eq!(fixture.claim(&request).await.unwrap().runs, []);
    assert_eq!(fixture.claim_numbers(other, 9).await, [1]);
}

async fn renewed_lease_is_not_taken_over(fixture: StoreFixture) {
    let (slow, other) = (
        fixture.register_overdue_worker().await,
        fixture.register_live_worker().await,
    );
    fixture.commit_writes([build_owned_run(1, slow)]).await;

    assert_eq!(fixture.renew_lease(slow, HOUR).await, Ok(true));

    assert!(
        fixture
            .open_handle()
            .await
            .claim(&build_claim_request(other, 9))
            .await
            .unwrap()
            .runs
            .is_empty()
    );
    assert_eq!(fixture.get_run(1).await.metadata.owner, Some(slow));
}

async fn deregistration_releases_runs_and_retires_the_worker_id(fixture: StoreFixture) {
    let worker = fixture.register_live_worker().await;
    fixture.commit_writes([build_owned_run(1, worker)]).await;

    fixture.deregister_worker(worker).await.unwrap();
    fixture.deregister_worker(worker).await.unwrap();

    let row = fixture.get_run(1).await;
    assert_eq!((row.revision, row.metadata.owner), (2, None));
    let successor = fixture.register_live_worker().await;
    assert_ne!(successor, worker);
    assert_eq!(fixture.claim_numbers(successor, 9).await, [1]);
}

async fn concurrent_claims_return_each_run_once(fixture: StoreFixture) {
    fixture
        .commit_writes((0..300).map(|run| build_due_run(run, 1, run)))
        .await;
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let (store, worker) = (
            fixture.open_handle().await,
            fixture.register_live_worker().await,
        );
        tasks.spawn(async move {
            let mut claimed_numbers = Vec::new();
            loop {
                let claimed = store.claim(&build_claim_request(worker, 7)).await.unwrap();
                claimed_numbers.extend(get_numbers(&claimed.runs));
                if claimed.next_due_at.is_none() {
                    return claimed_numbers;
                }
            }
        });
    }
    let mut claimed_numbers = tasks.join_all().await.concat();
    claimed_numbers.sort_unstable();
    assert_eq!(claimed_numbers, Vec::from_iter(0..300));
}

async fn concurrent_commits_and_deregistrations_lose_nothing(fixture: StoreFixture) {
    fixture.commit_writes((0..6).map(build_creation)).await;
    let mut tasks = tokio::task::JoinSet::new();
    for task_index in 0..6 {
        let store = fixture.open_handle().await;
        tasks.spawn(async move {
            let mut committed = 0;
            for round in 0..20 {
                let worker = store
                    .register_worker("task_index", HOUR, &[])
                    .await
                    .unwrap();
                store.claim(&build_claim_request(worker, 2)).await.unwrap();
                let row = store
                    .load_run(&format_run_id((task_index + round) % 6))
                    .await
                    .unwrap()
                    .unwrap();
                let write = modify(build_update(&row), |write| {
                    write.metadata.owner = (round % 3 > 0).then_some(worker);
                    write.metadata.states = [format!("State{}", round % 4).into()].into();
                });
                let message = build_message((task_index * round) % 6, "hello");
                let step = Change {
                    fence: Some(worker),
                    runs: vec![write],
                    ..message
                };
                let (outcomes, deregistered) = tokio::join!(
                    store.commit(vec![step.into()]),
                    store.deregister_worker(worker)
                );
                deregistered.unwrap();
                committed += usize::from(outcomes[0].clone().unwrap() == CommitOutcome::Committed);
            }
            committed
        });
    }
    let committed: usize = tasks.join_all().await.iter().sum();

    let mut messages = 0;
    for run in 0..6 {
        let row = fixture.get_run(run).await;
        assert_eq!(
            row.metadata.owner, None,
            "a deregistered worker owns no run"
        );
        assert!(!row.has_messages || row.metadata.due_at.is_some());
        messages += fixture.load_messages(row.number, 999).await.unwrap().len();
    }
    assert!(committed > 0);
    assert_eq!(messages, committed);
    assert_eq!(
        fixture
            .count_runs()
            .await
            .unwrap()
            .iter()
            .map(|count| count.runs)
            .sum::<u64>(),
        6
    );
}

async fn only_live_workers_serve_versions(fixture: StoreFixture) {
    let register = async |lease, versions: &[Version]| {
        fixture
            .register_worker("worker", lease, versions)
            .await
            .unwrap()
    };
    let first = register(HOUR, &[build_version(2), build_version(1)]).await;
    let second = register(HOUR, &[build_version(2)]).await;
    register(0, &[build_version(3)]).await;
    wait_until("the lease to expire", async || {
        fixture.list_served_versions().await.unwrap().len() < 3
    })
    .await;
    assert_eq!(
        fixture.list_served_versions().await.unwrap(),
        [build_version(1), build_version(2)]
    );
    for (graph, expected) in [(1, &[first][..]), (2, &[first, second]), (3, &[])] {
        assert_eq!(
            fixture.list_workers(&build_version(graph)).await.unwrap(),
            expected
        );
    }
    fixture.deregister_worker(first).await.unwrap();
    assert_eq!(
        fixture.list_served_versions().await.unwrap(),
        [build_version(2)]
    );
}

async fn crash_count_increments_on_takeover_and_resets_on_write(fixture: StoreFixture) {
    fixture.commit_writes([build_due_run(1, 1, 0)]).await;
    for expected in 0..3 {
        let worker = fixture.register_overdue_worker().await;
        let response = fixture
            .claim(&build_claim_request(worker, 1))
            .await
            .unwrap();
        assert_eq!(response.runs[0].crash_count, expected);
    }
    let worker = fixture.register_live_worker().await;
    assert_eq!(fixture.claim_numbers(worker, 1).await, [1]);
    fixture.deregister_worker(worker).await.unwrap();
    assert_eq!(
        fixture.commit_change(build_message(1, "hello")).await,
        COMMITTED
    );
    assert_eq!(fixture.get_run(1).await.crash_count, 3);

    fixture.update_run(1, |_| {}).await;

    assert_eq!(fixture.get_run(1).await.crash_count, 0);
}
