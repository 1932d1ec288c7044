//! The page of workers, queues and schedules.

use serde_json::Value;
use staterail::engine::Builder;
use staterail::store::Access;
use staterail::store::internal::WorkerId;
use staterail_tests::browser::keys;

use super::fixture::*;
use super::workflows::*;

fn register_with_schedule(builder: Builder) -> Builder {
    #[cfg(feature = "schedules")]
    let builder = {
        let yearly = staterail::engine::Schedule::cron("yearly-batch", "@yearly", "UTC").unwrap();
        builder.schedule(yearly.start::<Batch>(|_| (Default::default(), batch::Planned)))
    };
    register_workflows(builder)
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn fleet_shows_workers_unserved_runs_queues_and_schedules() {
    let fixture = FleetFixture::with_setup(register_with_schedule).await;
    for (id, customer_id) in [("a", 1), ("b", 1), ("c", 2), ("d", 2), ("e", 2)] {
        fixture
            .start_payout(id, customer_id, MockBehavior::Hang)
            .await;
        fixture.send(id, "approve", Value::Null).await;
    }
    let start = fixture
        .engine
        .start::<NextPayout>("next", (), next_payout::Review);
    drop(start.await.unwrap());

    let browser = fixture.open_browser("runs").await;
    browser.tab_to("#sections [href=fleet]");
    browser.press_keys(keys::ENTER);
    browser
        .wait_for_text("#workers [data-label=Worker]", "worker-a")
        .await;
    browser
        .wait_for_text("#workers [data-label=Lease]", "valid expires")
        .await;
    browser
        .wait_for_text("#workers [data-label='Runs in memory']", "2")
        .await;
    browser
        .wait_for_text("#workers [data-label=Versions]", "payout v1.1")
        .await;
    browser.wait_for_text("#unserved", "payout v2.1").await;
    browser
        .wait_for_text("#queues [data-label='Waiting runs']", "3")
        .await;
    browser
        .wait_for_text("#queues [data-label='Running attempts']", "2")
        .await;
    browser
        .wait_for_text("#queues [data-label=Limits]", "concurrency 2")
        .await;
    #[cfg(feature = "schedules")]
    browser
        .wait_for_text("#schedules tr", "yearly-batchactivebatch@yearly UTC")
        .await;
    browser.audit_page("fleet");

    browser.tab_to("#queues a");
    browser.press_keys(keys::ENTER);
    browser.wait_for_text(".partitions", "customer-2").await;
    browser
        .wait_for_text(".partitions #total", "Whole queue32")
        .await;
    browser.audit_page("queue");
    browser.click("#sections [href=fleet]").await;
    browser.click("#unserved .run-count").await;
    browser.wait_for_runs(&["next"]).await;
    drop(browser);

    let fixture = fixture.kill_worker();
    let workers = fixture.ok("/api/workers").await.json();
    assert_eq!(workers[0]["name"], "worker-a");
    let store = staterail::store::open(fixture.store.url(), Access::Existing)
        .await
        .unwrap();
    store
        .renew_lease(WorkerId(workers[0]["id"].as_u64().unwrap()), 1)
        .await
        .unwrap();
    let browser = BrowserSession::open(&fixture.router, "fleet").await;
    browser
        .wait_for_text("#workers [data-label=Lease]", "overdue")
        .await;
    browser.wait_for_text("#unserved", "payout v1.15").await;
}
