//! The rules that depend on time: lease expiry, reservations, rates and clock steps.

use staterail::store::internal::*;
use staterail::store::*;

use crate::store::claims::build_owned_run;
use crate::store::fixture::*;
use crate::store::queues::{admit_shares, build_admit_request, build_waiter};

on_paused_stores![
    takeover_requires_contact_for_the_other_workers_ttl,
    backward_clock_step_does_not_extend_a_lease,
    backward_clock_step_does_not_stall_a_rate,
    clock_follows_a_correction,
    rate_reservations_share_the_admission_bucket,
    reservations_expire_when_their_owners_do_not_admit,
    other_workers_waiters_do_not_count_towards_the_limit,
];

const TTL_MS: Millis = 30_000;
const TEN_PER_SECOND: Rate = Rate {
    permits: 10,
    period_ms: 1000,
};

fn build_rate_request(worker_id: WorkerId) -> AdmitRequest {
    let limits = QueueLimits {
        concurrency: None,
        rate: Some(TEN_PER_SECOND),
    };
    AdmitRequest {
        limits,
        ..build_admit_request(worker_id, 0, 0)
    }
}

fn build_owned_waiter(number: u64, owner: WorkerId, permits_requested: u32) -> RunWrite {
    modify(build_waiter(number, number, permits_requested), |write| {
        write.metadata.owner = Some(owner)
    })
}

async fn takeover_requires_contact_for_the_other_workers_ttl(fixture: StoreFixture) {
    let silent = fixture.register_worker("silent", 1, &[]).await.unwrap();
    assert_eq!(fixture.renew_lease(silent, TTL_MS).await, Ok(true));
    fixture.commit_writes([build_owned_run(1, silent)]).await;
    sleep_ms(HOUR).await;
    let newcomer = fixture
        .register_worker("newcomer", 1000, &[])
        .await
        .unwrap();

    for (connected_ms, expected) in [(0, &[][..]), (TTL_MS - 1, &[]), (TTL_MS, &[1])] {
        let request = ClaimRequest {
            connected_ms,
            ..build_claim_request(newcomer, 9)
        };
        let response = fixture.claim(&request).await.unwrap();
        assert_eq!(
            get_numbers(&response.runs),
            expected,
            "after {connected_ms} ms"
        );
    }
}

async fn backward_clock_step_does_not_extend_a_lease(fixture: StoreFixture) {
    fixture.step_clock(HOUR as i64);
    let silent = fixture
        .register_worker("silent", TTL_MS, &[])
        .await
        .unwrap();
    fixture.commit_writes([build_owned_run(1, silent)]).await;
    fixture.step_clock(-(HOUR as i64));
    let successor = fixture.register_live_worker().await;

    for (delay_ms, expected) in [(0, &[][..]), (TTL_MS, &[]), (1, &[1])] {
        sleep_ms(delay_ms).await;
        assert_eq!(fixture.claim_numbers(successor, 9).await, expected);
    }
}

async fn backward_clock_step_does_not_stall_a_rate(fixture: StoreFixture) {
    let request = build_rate_request(fixture.register_live_worker().await);
    fixture
        .commit_writes([build_waiter(1, 1, 1), build_waiter(2, 2, 1)])
        .await;
    fixture.step_clock(HOUR as i64);
    assert_eq!(admit_shares(&*fixture, request.clone()).await, [(1, 1)]);
    fixture.step_clock(-(HOUR as i64));

    let response = fixture.admit(&request).await.unwrap();

    assert_eq!(
        (response.runs.len(), response.retry_at),
        (0, Some(fixture.now() + 100))
    );
    sleep_ms(100).await;
    assert_eq!(admit_shares(&*fixture, request).await, [(2, 1)]);
}

async fn clock_follows_a_correction(fixture: StoreFixture) {
    let (worker, started_at) = (fixture.register_live_worker().await, fixture.now());
    fixture.step_clock(HOUR as i64);
    assert_eq!(fixture.now(), started_at + HOUR);
    assert_eq!(fixture.claim_numbers(worker, 9).await, [0; 0]);
    fixture.step_clock(-(HOUR as i64));
    let due_at = Some(started_at + 1000);
    fixture
        .commit_writes([modify(build_creation(1), |write| {
            write.metadata.due_at = due_at
        })])
        .await;

    assert_eq!(fixture.now(), started_at);
    assert_eq!(fixture.claim_numbers(worker, 9).await, [0; 0]);
    sleep_ms(1000).await;
    assert_eq!(fixture.claim_numbers(worker, 9).await, [1]);
}

async fn rate_reservations_share_the_admission_bucket(fixture: StoreFixture) {
    let request = build_rate_request(fixture.register_live_worker().await);
    fixture
        .commit_writes([build_waiter(1, 1, 1), build_waiter(2, 2, 1)])
        .await;
    assert_eq!(admit_shares(&*fixture, request.clone()).await, [(1, 1)]);
    sleep_ms(30).await;

    for (queue, expected_ms) in [("llm", 70), ("llm", 170), ("other", 0)] {
        assert_eq!(
            fixture.reserve_rate(queue, TEN_PER_SECOND).await,
            Ok(expected_ms)
        );
    }

    let response = fixture.admit(&request).await.unwrap();
    assert_eq!(
        (response.runs.len(), response.retry_at),
        (0, Some(fixture.now() + 270))
    );
    sleep_ms(HOUR).await;
    for expected_ms in [0, 100] {
        assert_eq!(
            fixture.reserve_rate("llm", TEN_PER_SECOND).await,
            Ok(expected_ms)
        );
    }
}

async fn reservations_expire_when_their_owners_do_not_admit(fixture: StoreFixture) {
    let draining = fixture.register_live_worker().await;
    let frozen = fixture.register_live_worker().await;
    let idle = fixture.register_live_worker().await;
    let owners = [draining, draining, frozen].into_iter().zip(1..);
    let owned_waiters = owners.map(|(owner, number)| build_owned_waiter(number, owner, 99));
    fixture
        .commit_writes(owned_waiters.chain([4, 5].map(|number| build_waiter(number, number, 1))))
        .await;
    let request = AdmitRequest {
        limit: 1,
        ..build_admit_request(idle, 8, 0)
    };
    let expires_at = fixture.now() + 1000;

    for delay_ms in [999, 1] {
        let response = fixture.admit(&request).await.unwrap();
        assert_eq!(
            (response.runs.len(), response.retry_at),
            (0, Some(expires_at))
        );
        // A draining worker still reports its permits, with a limit of zero.
        let report = AdmitRequest {
            limit: 0,
            ..build_admit_request(draining, 8, 1)
        };
        assert_eq!(fixture.admit(&report).await.unwrap().waiting_count, 5);
        sleep_ms(delay_ms).await;
    }
    assert_eq!(admit_shares(&*fixture, request.clone()).await, [(4, 1)]);

    // A worker that admits again gets reservations again, even if it was granted nothing.
    assert_eq!(
        admit_shares(&*fixture, build_admit_request(frozen, 2, 0)).await,
        []
    );
    assert_eq!(admit_shares(&*fixture, request).await, []);
}

async fn other_workers_waiters_do_not_count_towards_the_limit(fixture: StoreFixture) {
    let owner = fixture.register_live_worker().await;
    let worker = fixture.register_live_worker().await;
    fixture
        .commit_writes((1..=5).map(|number| build_owned_waiter(number, owner, 1)))
        .await;
    fixture
        .commit_writes((6..=9).map(|number| build_waiter(number, number, 9)))
        .await;
    let limited = AdmitRequest {
        limit: 1,
        ..build_admit_request(worker, 8, 0)
    };
    let unlimited = AdmitRequest {
        limit: 2,
        limits: QueueLimits::default(),
        ..limited.clone()
    };

    assert_eq!(admit_shares(&*fixture, limited).await, [(6, 3)]);
    assert_eq!(admit_shares(&*fixture, unlimited).await, [(7, 9), (8, 9)]);
}
