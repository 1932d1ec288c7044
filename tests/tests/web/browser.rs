//! How the pages behave in a browser: refreshes, the keyboard, phones and signing in.

use serde_json::json;
use staterail::engine::Status;
use staterail_tests::browser::{PHONE, keys};

use super::fixture::*;
use super::session::BrowserSession;

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn a_hanging_server_shows_a_warning_wherever_the_page_is_scrolled() {
    let site = InspectorFixture::new().await;
    site.tally("n", 50).await;
    let browser = BrowserSession::open(&site.router, "run?id=n").await;
    browser.evaluate("scrollTo(0, 1000)");
    browser.suspend_reads().await;
    browser
        .wait_for_text("#connection-warning", "may be out of date")
        .await;
    assert_eq!(
        browser.get_property("#connection-warning", "getBoundingClientRect().top"),
        0
    );
    browser.resume_reads();
    browser
        .wait_for_expression("document.getElementById('connection-warning').hidden")
        .await;
    assert_eq!(browser.evaluate("scrollY"), 1000);
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn a_refresh_keeps_the_focus_the_scroll_position_and_a_click() {
    let site = InspectorFixture::with_approvals().await;
    for index in 0..20 {
        site.start_payout(&format!("p{index}")).await;
    }
    let browser = BrowserSession::open(&site.router, "inbox").await;
    let link = "#inbox [href='run?id=p15']";
    browser.tab_to(link);
    let scroll_position = browser.evaluate("scrollY");
    assert_ne!(scroll_position, 0);
    site.amend_payout("p15", 77).await;
    browser.wait_for_text("#inbox", "Pay 77 cents").await;
    assert_eq!(
        browser.evaluate("document.activeElement.textContent"),
        "p15"
    );
    assert_eq!(browser.evaluate("scrollY"), scroll_position);

    // A row above leaves the inbox between the press and the release.
    let bounds = browser.get_property(link, "getBoundingClientRect().toJSON()");
    let [x, y] = ["x", "y"].map(|axis| bounds[axis].as_f64().unwrap() as i64 + 5);
    let use_mouse = |actions: serde_json::Value| {
        browser.perform_actions(json!({ "type": "pointer", "id": "mouse", "actions": actions }));
    };
    use_mouse(
        json!([{ "type": "pointerMove", "x": x, "y": y }, { "type": "pointerDown", "button": 0 }]),
    );
    site.send("p14", "approve", json!(null)).await;
    browser.wait_for_refreshes(2).await;
    use_mouse(json!([{ "type": "pointerUp", "button": 0 }]));
    browser.wait_for_text("h1", "p15").await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn an_approver_on_a_phone_sees_the_draft_first_and_needs_only_a_keyboard() {
    let site = InspectorFixture::new().await;
    site.open_ticket("ticket/42?", "Refund", MARKUP).await;
    site.wait_for_status("ticket/42?", Status::Waiting).await;
    let browser = BrowserSession::open(&site.router, "runs").await;
    assert_eq!(browser.evaluate("location.hash"), "");
    browser.set_window_size(PHONE);
    for link in ["#sections [href=inbox]", "#inbox a.id"] {
        browser.wait_for_text(link, "").await;
        browser.tab_to(link);
        browser.press_keys(keys::ENTER);
    }
    browser.wait_for_text("#context", MARKUP).await;
    assert_eq!(
        browser.evaluate("document.querySelectorAll('main img, main script').length"),
        0
    );
    for card in ["#state", "#actions"] {
        let bottom = browser.get_property(card, "getBoundingClientRect().bottom");
        assert!(
            bottom.as_f64().unwrap() < PHONE.1.into(),
            "{card} ends at {bottom}"
        );
    }
    browser.audit_page("review");

    browser.tab_to(".action summary");
    browser.press_keys(keys::ENTER);
    browser
        .wait_for_expression("document.activeElement.dataset.field === 'agent'")
        .await;
    browser.press_keys(&format!("7{}", keys::ENTER));
    browser
        .wait_for_text("#projections", "We have replied")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn arrow_keys_step_through_the_history_after_any_click() {
    let site = InspectorFixture::new().await;
    site.tally("n", 20).await;
    let browser = BrowserSession::open(&site.router, "run?id=n").await;
    let wait_for_entry = async |seq: u32| {
        let shown_seq = "document.querySelector('#stepper input')?.getAttribute('value')";
        browser
            .wait_for_expression(&format!("{shown_seq} === '{seq}'"))
            .await;
    };
    browser.click("#timeline [href$='at=15']").await;
    wait_for_entry(15).await;
    for (target, expected) in [
        ("#stepper [rel=prev]", 12),
        (".canvas", 10),
        (".zoom input", 8),
    ] {
        browser.click(target).await;
        browser.press_keys(&keys::LEFT.repeat(2));
        wait_for_entry(expected).await;
    }
    browser.press_keys(keys::RIGHT);
    wait_for_entry(9).await;
    browser.evaluate("history.back()");
    wait_for_entry(8).await;
    assert_eq!(browser.take_console_errors(), "");
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn signing_in_takes_the_printed_link_and_keeps_typed_text() {
    let site = InspectorFixture::new().await;
    site.review("..", "Refund").await;
    let browser = BrowserSession::start(&site.router).await;
    browser.open(&browser.base_url);
    browser.fill("#sign-in input", "a guess\n").await;
    browser
        .wait_for_text("#sign-in .error", "not this server's token")
        .await;
    assert_eq!(browser.get_property("#sign-in input", "value"), "a guess");
    browser.audit_page("sign-in");
    let link = format!("{}/#token={TOKEN}\n", browser.base_url);
    browser.fill("#sign-in input", &link).await;
    browser.click("#content a.id").await;

    // The token becomes invalid, as after a restart, while a form has text.
    let form = browser.open_form("revise").await;
    let feedback = format!("{form} textarea");
    browser.fill(&feedback, "Be warmer.").await;
    browser.evaluate("localStorage.setItem(localStorage.key(0), 'outdated')");
    browser.fill("#sign-in input", &link).await;
    browser.wait_for_text(&form, "Send revise").await;
    assert_eq!(browser.get_property(&feedback, "value"), "Be warmer.");

    browser.click("#sign-out").await;
    browser.wait_for_text("#sign-in", "Sign in").await;
    assert_eq!(browser.evaluate("localStorage.length"), 0);
    assert_eq!(browser.get_property("#content", "textContent"), "");
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn a_read_only_inspector_says_so_under_any_form_of_a_url() {
    let site = InspectorFixture::new().await;
    site.launch("launch", true).await;
    let router = inspector(&site.engine).read_only().router();
    let browser = BrowserSession::open(&router, "run/?id=launch&utm_source=mail").await;
    browser.wait_for_text("#read-only", "Read-only").await;
    browser.wait_for_text("#actions-card", "read-only").await;
    browser.audit_page("read-only");
    for page in [
        "inbox/?utm_source=mail",
        "runs/?utm_source=mail",
        "workflows/?utm_source=mail",
    ] {
        browser.open_page(page).await;
        assert!(browser.get_texts("#problem").is_empty(), "{page}");
    }
    browser.open_page("run?id=missing").await;
    browser.wait_for_text("#problem", "Not Found").await;
    browser.audit_page("missing");
}
