//! The list of runs, the counts on a chart, and children.

use serde_json::{Value, json};
use staterail::data::Log;
use staterail::engine::{IdReuse, Query, StartOptions, Status};
use staterail_tests::browser::{PHONE, keys};
use staterail_tests::wait_until;

use super::fixture::*;
use super::workflows::*;

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn search_finds_runs_by_prefix_and_index_and_keeps_filters_in_the_url() {
    let fixture = FleetFixture::new().await;
    for (id, customer_id) in [("pay-1", 7), ("pay-2", 4711), ("pay-3", 7), ("refund-1", 8)] {
        fixture
            .start_payout(id, customer_id, MockBehavior::Succeed)
            .await;
    }
    fixture.send("pay-1", "reopen", Value::Null).await;
    let browser = fixture
        .open_browser("runs?workflow=payout&utm_source=mail")
        .await;
    browser
        .wait_for_runs(&["refund-1", "pay-3", "pay-2", "pay-1"])
        .await;

    // By keyboard alone.
    browser.tab_to("#search-text");
    browser.press_keys(&format!("  pay- {}", keys::ENTER));
    browser.wait_for_runs(&["pay-1", "pay-2", "pay-3"]).await;
    browser.tab_to("#search-order");
    browser.press_keys("L");
    browser.tab_to("#search button");
    browser.press_keys(keys::ENTER);
    browser.wait_for_runs(&["pay-2", "pay-3", "pay-1"]).await;

    // The URL alone reproduces the list, and a facet keeps the search and the order.
    browser.click("#statuses [href*='status=waiting']").await;
    browser
        .wait_for_text("#statuses [aria-current]", "waiting")
        .await;
    browser.evaluate("location.reload()");
    browser.wait_for_runs(&["pay-2", "pay-3", "pay-1"]).await;
    let read_form = "[...new FormData(document.querySelector('#search'))].join(' ')";
    assert_eq!(
        browser.evaluate(read_form),
        "workflow,payout status,waiting q,pay- sort,longest-in-state"
    );

    browser.fill("#search-text", " customer_id = 7 \n").await;
    browser.wait_for_runs(&["pay-3", "pay-1"]).await;
    browser.audit_page("runs-search");
    browser
        .fill("#search-text", "email=c7@example.com \n")
        .await;
    browser
        .wait_for_text("#active-filters", "email=c7@example.com")
        .await;
    browser.wait_for_runs(&["pay-3", "pay-1"]).await;
    browser.fill("#search-text", "customer_id=seven\n").await;
    browser
        .wait_for_text("#runs .error", "does not fit the index")
        .await;

    // A bare value is looked up in each index.
    browser.fill("#find input", " 4711 \n").await;
    browser.click("#index-matches a").await;
    browser.wait_for_runs(&["pay-2"]).await;

    browser.set_window_size(PHONE);
    let line_counts =
        "[...document.querySelectorAll('.found-runs .status, .found-runs td:nth-child(5) time')]
        .map(element => Math.round(element.getBoundingClientRect().height / 19)).join()";
    assert_eq!(browser.evaluate(line_counts), "1,1");
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn chart_counts_live_runs_and_links_to_their_version() {
    let fixture = FleetFixture::new().await;
    for id in ["live-1", "live-2", "terminated"] {
        fixture.start_payout(id, 1, MockBehavior::Succeed).await;
    }
    fixture
        .engine
        .terminate("terminated", "spam", "ada")
        .await
        .unwrap();
    let start = fixture
        .engine
        .start::<NextPayout>("next", (), next_payout::Review);
    drop(start.await.unwrap());

    let browser = fixture
        .open_browser("workflows?workflow=payout&graph=1")
        .await;
    browser.wait_for_text(".chart .count", "2").await;
    assert_eq!(browser.get_texts(".chart .count"), ["2"]);
    browser.audit_page("workflows-counts");
    browser.tab_to(".chart .count");
    browser.press_keys(keys::ENTER);
    browser.wait_for_runs(&["live-2", "live-1"]).await;
    browser.wait_for_text("#runs-footer", "2 of 2").await;
    browser.audit_page("runs-version");
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn parent_lists_its_own_children_with_their_status_also_after_it_ends() {
    let fixture = FleetFixture::new().await;
    let delegate = async |child_count: usize| {
        let options = StartOptions::new().id_reuse(IdReuse::AfterEnd);
        let start = (fixture.worker).start_with::<Batch>("b", Log::new(), batch::Planned, options);
        drop(start.await.unwrap());
        fixture
            .send("b", "delegate", json!({ "child_count": child_count }))
            .await;
        wait_until("the children", async || {
            let page = fixture
                .engine
                .find(&Query::new().parent("b").limit(200))
                .await;
            (page.unwrap().runs.len() == child_count).then_some(())
        })
        .await;
    };
    let list_ids =
        |indexes: std::ops::Range<u32>| Vec::from_iter(indexes.map(|it| format!("b~{it:03}")));
    delegate(104).await;
    fixture.send("b~001", "approve", Value::Null).await;
    fixture.send("b~002", "decline", Value::Null).await;
    fixture.send("b~103", "decline", Value::Null).await;

    let browser = fixture.open_browser("run?id=b").await;
    browser.wait_for_runs(&list_ids(0..10)).await;
    browser
        .wait_for_text("#activity", "3 of 104, 2 failed")
        .await;
    assert_eq!(
        browser.get_texts("#children .status")[..3],
        ["Waiting", "Done", "Failed"]
    );
    browser.audit_page("run-children");

    fixture
        .engine
        .terminate("b", "obsolete", "ada")
        .await
        .unwrap();
    browser
        .wait_for_text("#children .status", "terminated")
        .await;
    wait_until("the end of every child", async || {
        let page = fixture.engine.find(&Query::new().live()).await;
        page.unwrap().runs.is_empty().then_some(())
    })
    .await;
    browser.click("#more-children").await;
    browser.wait_for_runs(&list_ids(10..60)).await;
    browser.click("#next-page").await;
    browser.wait_for_runs(&list_ids(60..104)).await;
    browser.click("#statuses [href*='status=failed']").await;
    browser.wait_for_runs(&["b~002", "b~103"]).await;

    let earlier_number = fixture.engine.show("b").await.unwrap().summary.number.0;
    delegate(2).await;
    browser.open_page("run?id=b").await;
    browser.wait_for_runs(&list_ids(0..2)).await;
    assert_eq!(
        browser.get_texts("#children .status"),
        ["Waiting", "Waiting"]
    );
    browser
        .open_page(&format!("runs?parent=b~~{earlier_number}&status=failed"))
        .await;
    browser.wait_for_runs(&["b~002", "b~103"]).await;
    assert_eq!(fixture.get_status("b").await, Status::Running);
}

#[tokio::test]
async fn api_finds_live_runs_and_backfills_indexes() {
    let fixture = FleetFixture::new().await;
    for id in ["live", "ended"] {
        fixture.start_payout(id, 1, MockBehavior::Succeed).await;
    }
    fixture.send("ended", "decline", Value::Null).await;
    let page = fixture
        .ok("/api/find?status=live&where=customer_id=1")
        .await
        .json();
    assert_eq!(
        (&page["runs"][0]["id"], &page["runs"][1]),
        (&json!("live"), &Value::Null)
    );
    let contradiction = Query::new().live().status(Status::Failed);
    assert_eq!(fixture.engine.find(&contradiction).await.unwrap().runs, []);

    // As if a build without the indexes had written both runs.
    let fixture = fixture.kill_worker();
    super::super::scale::execute_sql(
        &fixture.store,
        "UPDATE classes SET states = replace(states, 'email', 'other')",
    );
    let report = fixture.post("backfill", json!({})).await.json();
    assert_eq!(report, json!({ "indexed_count": 2, "remaining_count": 0 }));
}
