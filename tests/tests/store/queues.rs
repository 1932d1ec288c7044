//! Admission from queues.

use staterail::store::internal::*;
use staterail::store::*;

use crate::store::fixture::*;
use crate::store::subqueues::concurrent_commits_and_admissions_lose_no_run;

on_every_store![
    permits_are_granted_in_order_within_the_concurrency,
    share_of_another_workers_run_is_reserved,
    rate_spaces_admissions_across_workers,
    writes_update_queue_entries,
    direct_requests_get_only_the_surplus,
    queue_guard_fails_while_a_waiting_run_lacks_a_permit,
    concurrent_admissions_share_one_limit,
    concurrent_direct_requests_share_one_limit,
    concurrent_commits_and_admissions_lose_no_run,
];

pub fn build_waiter(number: u64, enqueued_at: Millis, permits_requested: u32) -> RunWrite {
    let wait = QueueWait {
        queue: "llm".into(),
        enqueued_at,
        permits_requested,
    };
    modify(build_creation(number), |write| {
        write.metadata.queue_waits.push(wait)
    })
}

pub fn build_admit_request(worker: WorkerId, concurrency: u32, permits_held: u32) -> AdmitRequest {
    let ClaimRequest {
        versions,
        claim_ttl_ms,
        ..
    } = build_claim_request(worker, 0);
    let limits = QueueLimits {
        concurrency: Some(concurrency),
        rate: None,
    };
    AdmitRequest {
        worker_id: worker,
        versions,
        queue: "llm".into(),
        limits,
        permits_held,
        fairness: Fairness::default(),
        direct_requests: Vec::new(),
        max_waiting_count: 10_000,
        limit: 100,
        claim_ttl_ms,
    }
}

pub async fn admit_shares(store: &dyn Store, admit: AdmitRequest) -> Vec<(u64, u32)> {
    let admitted = store.admit(&admit).await.unwrap().runs;
    admitted
        .iter()
        .map(|admitted| (admitted.run.number.0, admitted.permits))
        .collect()
}

async fn permits_are_granted_in_order_within_the_concurrency(fixture: StoreFixture) {
    let (a, b) = (
        fixture.register_live_worker().await,
        fixture.register_live_worker().await,
    );
    let newer = modify(build_waiter(3, 10, 2), |write| {
        write.metadata.version = build_version(2)
    });
    fixture
        .commit_writes([
            build_waiter(1, 30, 1),
            build_waiter(2, 20, 9),
            newer,
            build_waiter(4, 30, 1),
            build_waiter(5, 40, 9),
        ])
        .await;

    assert_eq!(
        admit_shares(&*fixture, build_admit_request(a, 5, 0)).await,
        [(3, 2), (2, 3)]
    );
    let row = fixture.get_run(2).await;
    assert_eq!(
        (row.revision, row.metadata.owner, row.metadata.queue_waits),
        (2, Some(a), Vec::new())
    );
    assert_eq!(
        admit_shares(&*fixture, build_admit_request(b, 5, 0)).await,
        []
    );

    let returned = fixture
        .admit(&AdmitRequest {
            limit: 0,
            ..build_admit_request(a, 5, 3)
        })
        .await
        .unwrap();
    assert_eq!(
        (
            returned.runs.len(),
            returned.waiting_count,
            returned.retry_at
        ),
        (0, 3, None)
    );
    assert_eq!(
        admit_shares(&*fixture, build_admit_request(b, 5, 0)).await,
        [(1, 1), (4, 1)]
    );

    fixture.deregister_worker(a).await.unwrap();
    assert_eq!(
        admit_shares(&*fixture, build_admit_request(a, 5, 3)).await,
        []
    );
    assert_eq!(
        admit_shares(&*fixture, build_admit_request(b, 5, 2)).await,
        [(5, 3)]
    );
}

async fn share_of_another_workers_run_is_reserved(fixture: StoreFixture) {
    let (a, b) = (
        fixture.register_live_worker().await,
        fixture.register_live_worker().await,
    );
    fixture
        .commit_writes([
            modify(build_waiter(1, 10, 2), |write| {
                write.metadata.owner = Some(b)
            }),
            build_waiter(2, 20, 9),
        ])
        .await;

    assert_eq!(
        admit_shares(&*fixture, build_admit_request(a, 3, 0)).await,
        [(2, 1)]
    );
    assert_eq!(
        admit_shares(&*fixture, build_admit_request(b, 3, 0)).await,
        [(1, 2)]
    );
    assert_eq!(fixture.get_run(1).await.revision, 2);
}

async fn rate_spaces_admissions_across_workers(fixture: StoreFixture) {
    let (a, b, started_at) = (
        fixture.register_live_worker().await,
        fixture.register_live_worker().await,
        fixture.now(),
    );
    fixture
        .commit_writes([build_waiter(1, 10, 9), build_waiter(2, 20, 9)])
        .await;
    let limits = QueueLimits {
        concurrency: None,
        rate: Some(Rate {
            permits: 2,
            period_ms: 2 * HOUR,
        }),
    };

    assert_eq!(
        admit_shares(
            &*fixture,
            AdmitRequest {
                limits,
                ..build_admit_request(a, 0, 0)
            }
        )
        .await,
        [(1, 1)]
    );

    let refused = fixture
        .admit(&AdmitRequest {
            limits,
            ..build_admit_request(b, 0, 0)
        })
        .await
        .unwrap();
    assert_eq!((refused.runs.len(), refused.waiting_count), (0, 1));
    assert!((started_at + HOUR..started_at + 2 * HOUR).contains(&refused.retry_at.unwrap()));

    let fast = QueueLimits {
        rate: Some(Rate {
            permits: 400,
            period_ms: 1000,
        }),
        ..limits
    };
    fixture
        .commit_writes([modify(build_waiter(3, 10, 9), |write| {
            write.metadata.queue_waits[0].queue = "fast".into()
        })])
        .await;
    let admit = AdmitRequest {
        limits: fast,
        queue: "fast".into(),
        ..build_admit_request(a, 0, 0)
    };
    assert_eq!(admit_shares(&*fixture, admit).await, [(3, 4)]);
}

async fn writes_update_queue_entries(fixture: StoreFixture) {
    let worker = fixture.register_live_worker().await;
    fixture
        .commit_writes([1, 2, 3].map(|run| build_waiter(run, run, 1)))
        .await;

    fixture
        .update_run(1, |write| write.metadata.queue_waits.clear())
        .await;
    fixture
        .update_run(2, |write| write.metadata.version = build_version(3))
        .await;
    fixture
        .update_run(3, |write| {
            write.metadata.queue_waits[0].permits_requested = 4
        })
        .await;

    assert_eq!(
        admit_shares(&*fixture, build_admit_request(worker, 9, 0)).await,
        [(3, 4)]
    );
}

async fn concurrent_admissions_share_one_limit(fixture: StoreFixture) {
    fixture
        .commit_writes((0..100).map(|run| build_waiter(run, run, 1)))
        .await;
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let (store, worker) = (
            fixture.open_handle().await,
            fixture.register_live_worker().await,
        );
        tasks.spawn(async move {
            admit_shares(
                &*store,
                AdmitRequest {
                    limit: 3,
                    ..build_admit_request(worker, 10, 0)
                },
            )
            .await
        });
    }
    let mut admitted = tasks.join_all().await.concat();
    admitted.sort_unstable();
    assert_eq!(admitted, Vec::from_iter((0..10).map(|run| (run, 1))));
}

/// How many of `request_count` direct requests are granted, and whether the queue is saturated.
async fn request_directly(
    store: &dyn Store,
    mut request: AdmitRequest,
    request_count: usize,
) -> (usize, bool) {
    request.direct_requests = vec![None; request_count];
    let response = store.admit(&request).await.unwrap();
    (response.direct_permits.len(), response.is_saturated)
}

async fn direct_requests_get_only_the_surplus(fixture: StoreFixture) {
    let (first, second) = (
        fixture.register_live_worker().await,
        fixture.register_live_worker().await,
    );
    let request = |worker_id, permits_held| build_admit_request(worker_id, 10, permits_held);
    assert_eq!(
        request_directly(&*fixture, request(first, 0), 2).await,
        (2, false)
    );

    // The admission takes one permit, and three are left for a run that only another version can take.
    let other_version = modify(build_waiter(2, 2, 3), |write| {
        write.metadata.version = build_version(3)
    });
    fixture
        .commit_writes([build_waiter(1, 1, 1), other_version])
        .await;
    assert_eq!(
        request_directly(&*fixture, request(second, 0), 9).await,
        (4, false)
    );
    assert_eq!(
        request_directly(&*fixture, request(first, 2), 1).await,
        (0, true)
    );

    // A worker that has no capacity for the waiting runs gets none for other runs.
    let without_capacity = AdmitRequest {
        limit: 0,
        ..request(second, 0)
    };
    assert_eq!(
        request_directly(&*fixture, without_capacity, 1).await,
        (0, true)
    );
    assert_eq!(
        request_directly(&*fixture, request(first, 2), 9).await,
        (5, false)
    );

    fixture.deregister_worker(first).await.unwrap();
    assert_eq!(
        request_directly(&*fixture, request(first, 0), 1).await,
        (0, false)
    );
}

async fn queue_guard_fails_while_a_waiting_run_lacks_a_permit(fixture: StoreFixture) {
    let worker_id = fixture.register_live_worker().await;
    request_directly(&*fixture, build_admit_request(worker_id, 5, 0), 3).await;
    let build_guarded = |number, name: &'static str, concurrency| {
        let mut change = build_change([build_creation(number)]);
        change.queue_guards.push(QueueGuard {
            name: name.into(),
            concurrency,
        });
        change.into()
    };
    assert_eq!(
        fixture.commit(vec![build_guarded(1, "llm", 3)]).await,
        [COMMITTED]
    );

    let partition_waiter = modify(build_waiter(3, 3, 1), |write| {
        write.metadata.queue_waits[0].queue = "llm\na\n2".into()
    });
    fixture
        .commit_writes([build_waiter(2, 2, 1), partition_waiter])
        .await;
    let outcomes = fixture.commit(vec![
        build_guarded(4, "llm", 4),
        build_guarded(5, "llm", 5),
        build_guarded(6, "llm", 4),
        build_guarded(7, "llm\na", 0),
        build_guarded(8, "llm\na", 1),
        build_guarded(9, "ll", 0),
    ]);
    let is_committed = [false, true, false, false, true, true];
    let expected = is_committed.map(|is_committed| match is_committed {
        true => COMMITTED,
        false => Ok(CommitOutcome::Conflict),
    });
    assert_eq!(outcomes.await, expected);
    assert!(fixture.load_run(&format_run_id(4)).await.unwrap().is_none());

    // PostgreSQL has another routine for a lone step of an owned run.
    fixture
        .update_run(1, |write| write.metadata.owner = Some(worker_id))
        .await;
    let mut step = build_change([build_update(&fixture.get_run(1).await)]);
    step.fence = Some(worker_id);
    step.runs[0].history.push(build_entry(1, 1));
    for (concurrency, expected) in [(4, Ok(CommitOutcome::Conflict)), (5, COMMITTED)] {
        step.queue_guards = vec![QueueGuard {
            name: "llm".into(),
            concurrency,
        }];
        assert_eq!(fixture.commit_change(step.clone()).await, expected);
    }
}

async fn concurrent_direct_requests_share_one_limit(fixture: StoreFixture) {
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let store = fixture.open_handle().await;
        let request = build_admit_request(fixture.register_live_worker().await, 10, 0);
        tasks.spawn(async move { request_directly(&*store, request, 4).await.0 });
    }
    assert_eq!(tasks.join_all().await.into_iter().sum::<usize>(), 10);
}
