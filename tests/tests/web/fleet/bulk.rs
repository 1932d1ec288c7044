//! Retrying and terminating the runs of a filter.

use serde_json::{Value, json};
use staterail::engine::Status;
use staterail_tests::browser::keys;

use super::super::fixture::inspector;
use super::fixture::*;
use super::workflows::MockBehavior;

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn bulk_terminate_needs_a_reason_and_reaches_only_the_counted_runs() {
    let fixture = FleetFixture::new().await;
    for (id, customer_id) in [("a", 7), ("b", 7), ("moved", 7), ("other", 8)] {
        fixture
            .start_payout(id, customer_id, MockBehavior::Hang)
            .await;
    }
    let browser = fixture
        .open_browser("runs?state=Review&where=customer_id%3D7")
        .await;
    browser.tab_to("#bulk-terminate");
    browser.press_keys(keys::ENTER);
    browser.wait_for_text("h1", "Terminate 3 live runs").await;
    browser.wait_for_text("#bulk-form", "children too").await;
    browser.audit_page("bulk-terminate");

    fixture.start_payout("late", 7, MockBehavior::Hang).await;
    fixture.send("moved", "approve", Value::Null).await;
    browser.click("#bulk-form button").await;
    assert_eq!(
        browser.evaluate("document.activeElement.validity.valueMissing"),
        true
    );
    browser.press_keys("Fraud");
    browser.tab_to("#bulk-form button");
    browser.press_keys(keys::ENTER);
    browser
        .wait_for_text("#bulk-form .result", "Terminated 2 runs. Skipped 1 run")
        .await;
    browser.save_screenshot("bulk-result");
    for (id, is_live) in [
        ("a", false),
        ("b", false),
        ("moved", true),
        ("late", true),
        ("other", true),
    ] {
        assert_eq!(fixture.get_status(id).await.is_live(), is_live, "{id}");
    }
    browser.click("#count-again").await;
    browser.wait_for_text("h1", "Terminate 1 live run").await;
    browser.open_page("run?id=a").await;
    browser
        .wait_for_text("#timeline", "Terminated by inspector")
        .await;
    browser.wait_for_text("#timeline", "Fraud").await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn bulk_retry_records_its_reason_and_skips_a_run_that_parked_again() {
    let fixture = FleetFixture::new().await;
    fixture.park_payout("once", MockBehavior::PanicOnce).await;
    fixture
        .park_payout("again", MockBehavior::PanicAlways)
        .await;
    fixture
        .start_payout("waiting", 1, MockBehavior::Succeed)
        .await;
    let browser = fixture.open_browser("runs").await;
    browser.click("#bulk-retry").await;
    browser.wait_for_text("h1", "Retry 2 parked runs").await;

    fixture.engine.retry("again", "grace").await.unwrap();
    let parked_again = fixture.wait_for_status("again", Status::Parked).await;
    browser
        .fill("#bulk-form textarea", "The bank is back")
        .await;
    browser.click("#bulk-form button").await;
    browser
        .wait_for_text("#bulk-form .result", "Retried 1 run. Skipped 1 run")
        .await;
    fixture.wait_for_status("once", Status::Done).await;
    assert_eq!(
        fixture.engine.show("again").await.unwrap().step,
        parked_again.step
    );
    browser.open_page("run?id=once").await;
    browser.wait_for_text("#timeline", "The bank is back").await;
    drop(browser);

    let browser =
        BrowserSession::open(&inspector(&fixture.engine).read_only().router(), "runs").await;
    browser.wait_for_runs(&["waiting", "again", "once"]).await;
    assert!(browser.get_texts("#bulk-retry, #bulk-terminate").is_empty());
}

#[tokio::test]
async fn bulk_api_refuses_bad_input_and_terminates_a_run_that_keeps_stepping() {
    let fixture = FleetFixture::new().await;
    fixture
        .start_payout("looping", 1, MockBehavior::Succeed)
        .await;
    for query in [
        "",
        "action=delete",
        "action=retry&stat=parked",
        "action=terminate&workflow=",
        "action=terminate&limit=5",
        "action=terminate&before=1",
    ] {
        let reply = fixture.get(&format!("/api/bulk/count?{query}")).await;
        assert_eq!(reply.status, 400, "{query}");
    }
    let count_runs =
        async |query: &str| fixture.ok(&format!("/api/bulk/count?{query}")).await.json();
    assert_eq!(
        count_runs("action=retry&status=waiting").await["run_count"],
        0
    );
    let counted = count_runs("action=terminate&workflow=payout").await;
    assert_eq!(
        (&counted["run_count"], &counted["has_more"]),
        (&json!(1), &json!(false))
    );

    let selection = &counted["selection"];
    for (selection, reason) in [
        (selection, " ".to_owned()),
        (selection, "x".repeat(5000)),
        (&json!("AA"), "x".to_owned()),
    ] {
        let request = json!({ "selection": selection, "reason": reason });
        assert_eq!(fixture.post("bulk/apply", request).await.status, 400);
    }
    fixture.send("looping", "reopen", Value::Null).await;
    for expected_count in [1, 0] {
        let request = json!({ "selection": selection, "reason": "runaway" });
        let reply = fixture.post("bulk/apply", request).await;
        assert_eq!(
            reply.json()["applied_count"],
            expected_count,
            "{}",
            reply.text
        );
    }
    assert_eq!(fixture.get_status("looping").await, Status::Terminated);
}
