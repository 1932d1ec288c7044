//! Admission from queues that have partitions and priorities.

use std::collections::BTreeSet;

use staterail::store::internal::*;

use crate::store::fixture::*;
use crate::store::queues::{admit_shares, build_admit_request, build_waiter};

on_paused_stores![
    partitions_take_turns_within_their_concurrency,
    turn_of_another_workers_run_is_reserved,
    rate_limited_partitions_are_woken_and_then_forgotten,
    direct_requests_are_within_their_partitions_limits,
];

fn build_partition_waiter(number: u64, key: &str, permits_requested: u32) -> RunWrite {
    let subqueue = Subqueue {
        queue: "llm",
        partition: Some(key),
        priority: 0,
    };
    modify(build_waiter(number, number, permits_requested), |write| {
        write.metadata.queue_waits[0].queue = subqueue.format_name()
    })
}

fn build_request(
    worker_id: WorkerId,
    concurrency: u32,
    partition_concurrency: u32,
    held: &[(&'static str, u32)],
) -> AdmitRequest {
    let held_count = held.iter().map(|(_, count)| count).sum();
    modify(
        build_admit_request(worker_id, concurrency, held_count),
        |request| {
            request.fairness.partition_limits.concurrency = Some(partition_concurrency);
            request.fairness.permits_held = held
                .iter()
                .map(|&(key, count)| (key.into(), count))
                .collect();
        },
    )
}

async fn partitions_take_turns_within_their_concurrency(fixture: StoreFixture) {
    let (first, second) = (
        fixture.register_live_worker().await,
        fixture.register_live_worker().await,
    );
    let waiters = [
        (1, "a", 9),
        (2, "a", 9),
        (3, "b", 1),
        (4, "b", 1),
        (5, "b", 1),
    ];
    fixture
        .commit_writes(
            waiters.map(|(number, key, count)| build_partition_waiter(number, key, count)),
        )
        .await;
    fixture.commit_writes([build_waiter(6, 6, 1)]).await;

    let response = fixture
        .admit(&build_request(first, 4, 2, &[]))
        .await
        .unwrap();
    let shares = response
        .runs
        .iter()
        .map(|share| (share.run.number.0, share.permits, share.partitions.concat()));
    assert_eq!(
        shares.collect::<Vec<_>>(),
        [
            (1, 2, "aa".into()),
            (3, 1, "b".into()),
            (6, 1, String::new())
        ]
    );
    assert_eq!(response.waiting_count, 3);
    assert_eq!(
        admit_shares(&*fixture, build_request(second, 9, 2, &[])).await,
        [(4, 1)]
    );

    // One permit of `a` is released by a report, and the other by the end of its lease.
    let report = AdmitRequest {
        limit: 0,
        ..build_request(first, 9, 2, &[("a", 1), ("b", 1)])
    };
    assert_eq!(admit_shares(&*fixture, report).await, []);
    assert_eq!(
        admit_shares(&*fixture, build_request(second, 9, 2, &[("b", 1)])).await,
        [(2, 1)]
    );
    fixture.deregister_worker(first).await.unwrap();
    assert_eq!(
        admit_shares(
            &*fixture,
            build_request(second, 9, 2, &[("a", 1), ("b", 1)])
        )
        .await,
        [(5, 1)]
    );
}

async fn turn_of_another_workers_run_is_reserved(fixture: StoreFixture) {
    let (frozen, idle) = (
        fixture.register_live_worker().await,
        fixture.register_live_worker().await,
    );
    let owned = modify(build_partition_waiter(1, "a", 9), |write| {
        write.metadata.owner = Some(frozen)
    });
    fixture
        .commit_writes([
            owned,
            build_partition_waiter(2, "a", 1),
            build_partition_waiter(3, "b", 1),
        ])
        .await;

    let response = fixture
        .admit(&build_request(idle, 9, 1, &[]))
        .await
        .unwrap();
    assert_eq!(
        (response.runs.len(), response.retry_at),
        (1, Some(fixture.now() + 1000))
    );
    sleep_ms(1000).await;
    assert_eq!(
        admit_shares(&*fixture, build_request(idle, 9, 1, &[("b", 1)])).await,
        [(2, 1)]
    );
}

async fn rate_limited_partitions_are_woken_and_then_forgotten(fixture: StoreFixture) {
    let worker_id = fixture.register_live_worker().await;
    let rate = Rate {
        permits: 1,
        period_ms: 1000,
    };
    let request = modify(build_request(worker_id, 9, 9, &[]), |request| {
        request.fairness.partition_limits.rate = Some(rate)
    });
    fixture
        .commit_writes([1, 2].map(|number| build_partition_waiter(number, "a", 1)))
        .await;
    for (delay_ms, expected) in [(0, vec![(1, 1)]), (999, vec![]), (1, vec![(2, 1)])] {
        sleep_ms(delay_ms).await;
        assert_eq!(admit_shares(&*fixture, request.clone()).await, expected);
    }

    // The partition is empty, and its rate still applies.
    fixture
        .commit_writes([build_partition_waiter(3, "a", 1)])
        .await;
    let response = fixture.admit(&request).await.unwrap();
    assert_eq!(
        (response.runs.len(), response.retry_at),
        (0, Some(fixture.now() + 1000))
    );
    fixture.step_clock(-60_000);
    assert_eq!(admit_shares(&*fixture, request.clone()).await, []);
    sleep_ms(1000).await;
    assert_eq!(admit_shares(&*fixture, request.clone()).await, [(3, 1)]);
    sleep_ms(1000).await;
    assert_eq!(admit_shares(&*fixture, request).await, []);
    assert_eq!(fixture.list_queue_usage().await, Ok(Vec::new()));
}

/// Each admission empties the subqueues, and so deletes their rows while commits add entries.
pub async fn concurrent_commits_and_admissions_lose_no_run(fixture: StoreFixture) {
    const RUN_COUNT: u64 = 120;
    let mut writers = tokio::task::JoinSet::new();
    for offset in 0..4 {
        let store = fixture.open_handle().await;
        writers.spawn(async move {
            for number in (offset..RUN_COUNT).step_by(4) {
                let write = build_partition_waiter(number, ["a", "b", "c"][number as usize % 3], 1);
                let outcomes = store.commit(vec![build_change([write]).into()]).await;
                assert_eq!(outcomes, [Ok(CommitOutcome::Committed)]);
            }
        });
    }
    let request = build_request(fixture.register_live_worker().await, 999, 999, &[]);
    let mut admitted = BTreeSet::new();
    loop {
        while writers.try_join_next().transpose().unwrap().is_some() {}
        let (is_written, shares) = (
            writers.is_empty(),
            admit_shares(&*fixture, request.clone()).await,
        );
        if is_written && shares.is_empty() {
            break;
        }
        assert!(
            shares
                .into_iter()
                .all(|(number, _)| admitted.insert(number))
        );
        tokio::task::yield_now().await;
    }
    assert_eq!(admitted, (0..RUN_COUNT).collect());
}

async fn direct_requests_are_within_their_partitions_limits(fixture: StoreFixture) {
    let (first, second) = (
        fixture.register_live_worker().await,
        fixture.register_live_worker().await,
    );
    let request_keys = async |mut request: AdmitRequest, keys: &str| {
        let keys = keys.chars().map(|key| Some(key.to_string().into()));
        request.direct_requests = keys.collect();
        let permits = fixture.admit(&request).await.unwrap().direct_permits;
        String::from_iter(permits.into_iter().flatten())
    };
    // One of the two permits of `c` is left for a run that only another version can take.
    let waiter = modify(build_partition_waiter(1, "c", 1), |write| {
        write.metadata.version = build_version(3)
    });
    fixture.commit_writes([waiter]).await;
    assert_eq!(
        request_keys(build_request(first, 9, 2, &[]), "aacabc").await,
        "aacb"
    );
    assert_eq!(
        request_keys(build_request(second, 7, 2, &[]), "abbcdd").await,
        "bd"
    );

    let mut rated = build_request(first, 99, 9, &[]);
    rated.fairness.partition_limits.rate = Some(Rate {
        permits: 1,
        period_ms: 1000,
    });
    assert_eq!(request_keys(rated.clone(), "eef").await, "ef");
    sleep_ms(999).await;
    assert_eq!(request_keys(rated.clone(), "eg").await, "g");
    sleep_ms(1).await;
    assert_eq!(request_keys(rated, "eg").await, "e");
}
