//! Past entries, logs, attempts and fan-outs.

use serde_json::{Value, json};
use staterail::Engine;
use staterail::data::Log;
use staterail::engine::{Resolution, Status};
use staterail::store::Access;
use staterail::store::internal::WorkerId;
use staterail_tests::browser::keys;

use super::fixture::*;
use super::workflows::*;

async fn start_batch(fixture: &FleetFixture) {
    let start = fixture
        .worker
        .start::<Batch>("b", Log::new(), batch::Planned);
    drop(start.await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn past_entry_shows_the_added_log_entry_beside_the_timeline_and_logs_are_paged() {
    let fixture = FleetFixture::new().await;
    start_batch(&fixture).await;
    for number in 1..=45 {
        fixture
            .send("b", "note", json!({ "texts": [format!("note {number}.")] }))
            .await;
    }
    let browser = fixture.open_browser("run?id=b&at=44").await;
    browser.click("#entry-2 a").await;
    browser.wait_for_text("#changes", "context 1 added").await;
    browser
        .wait_for_text("#changes .log-entries", "note 2.")
        .await;
    assert_eq!(browser.get_texts("#changes .change").len(), 1);
    assert_eq!(
        browser.get_texts("#changes .log-entries .text"),
        ["note 2."]
    );
    browser.evaluate("document.querySelector('#entry-2').scrollIntoView({ block: 'center' })");
    let is_beside = "(([details, row]) => details.top >= 0 && details.bottom <= innerHeight && details.left >= row.right)
        (['#entry', '#entry-2'].map(id => document.querySelector(id).getBoundingClientRect()))";
    assert_eq!(browser.evaluate(is_beside), true);

    browser.open_page("run?id=b").await;
    browser.tab_to("#context a.chip");
    browser.press_keys(keys::ENTER);
    for (range, first_text) in [
        ("26 to 45", "note 26."),
        ("6 to 25", "note 6."),
        ("1 to 5", "note 1."),
    ] {
        browser
            .wait_for_text("#attachment footer", &format!("{range} of 45"))
            .await;
        assert_eq!(browser.get_texts(".log-entries .text")[0], first_text);
        if range != "1 to 5" {
            browser.click("#older").await;
        }
    }
    assert!(browser.get_texts("#older").is_empty());
    browser.audit_page("log");
    browser.click("#newer").await;
    browser.wait_for_text("#attachment footer", "6 to 25").await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn fan_out_shows_failed_and_resolved_items_and_an_entry_its_edge_and_usage() {
    let fixture = FleetFixture::new().await;
    start_batch(&fixture).await;
    fixture.send("b", "mail", Value::Null).await;
    let parked = fixture.wait_for_status("b", Status::Parked).await;
    let browser = fixture.open_browser("run?id=b").await;
    browser.wait_for_text("#activity", "4 of 5, 2 failed").await;

    let (key, resolution) = (
        &parked.effects[0].attempts[0].key,
        Resolution::Succeeded(Value::Null),
    );
    fixture
        .engine
        .resolve("b", key, resolution, "ada")
        .await
        .unwrap();
    let outcome_seq = fixture.wait_for_status("b", Status::Waiting).await.step;
    browser
        .wait_for_text("#timeline", "send item 3 resolved by ada: it succeeded")
        .await;
    browser
        .wait_for_text("#timeline", "send failed for 2 of 5 items")
        .await;
    assert_eq!(
        browser.get_texts("#timeline .failed-items dt"),
        ["item 1", "item 4"]
    );

    fixture.send("b", "mail", Value::Null).await;
    browser
        .wait_for_text("#heading", "1,000 tokens in, 100 out")
        .await;
    browser
        .open_page(&format!("run?id=b&at={outcome_seq}"))
        .await;
    browser.wait_for_text("#edges", "record_bounces").await;
    browser
        .wait_for_text("#usage-then", "500 tokens in, 50 out")
        .await;
    assert!(!browser.get_texts("#heading")[0].contains("tokens"));
    browser.audit_page("past-entry");
    // The entry of the second attempt to end.
    browser.open_page("run?id=b&at=3").await;
    browser
        .wait_for_text("#usage-then", "200 tokens in, 20 out")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn attempt_shows_when_it_began_and_a_panic_differs_from_a_kill() {
    let fixture = FleetFixture::new().await;
    fixture
        .park_payout("panicked", MockBehavior::PanicOnce)
        .await;
    fixture.start_payout("killed", 1, MockBehavior::Hang).await;
    let sent_at = fixture.engine.now().as_millis();
    fixture.send("killed", "approve", Value::Null).await;
    let browser = BrowserSession::open(&fixture.router, "run?id=killed").await;
    let read_time = |selector| {
        browser.evaluate(&format!(
            "Number(document.querySelector('{selector} time').dataset.millis)"
        ))
    };
    browser
        .wait_for_text("#activity", "attempt 1 of 1 is running, began")
        .await;
    let started_at = read_time("#activity");
    assert!(started_at.as_i64().unwrap() >= sent_at - 100);

    let fixture = fixture.kill_worker();
    let worker_id = WorkerId(fixture.engine.list_workers().await.unwrap()[0].id);
    let store = staterail::store::open(fixture.store.url(), Access::Existing)
        .await
        .unwrap();
    store.deregister_worker(worker_id).await.unwrap();
    let _successor = register_workflows(Engine::builder(store))
        .open()
        .await
        .unwrap();
    browser
        .wait_for_text("#timeline", "attempt 1 crashed: its worker was killed")
        .await;
    assert_eq!(read_time("#timeline .cost"), started_at);

    browser.open_page("run?id=panicked").await;
    browser
        .wait_for_text("#timeline", "attempt 1 crashed: it panicked")
        .await;
    browser.wait_for_text("#timeline .cost", "began").await;
}
