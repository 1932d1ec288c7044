//! Nobody acts on what they have not seen, and forms fit what they send.

use serde_json::{Value, json};
use staterail::engine::Status;

use super::fixture::*;
use super::session::BrowserSession;

#[tokio::test]
async fn a_call_with_an_outdated_step_is_refused_with_what_changed() {
    let site = InspectorFixture::with_approvals().await;
    site.start_payout("p").await;
    site.amend_payout("p", 900_000).await;
    for (call, body) in [
        (
            "send",
            json!({ "any_visit": "p", "event": "approve", "step": 0 }),
        ),
        (
            "terminate",
            json!({ "id": "p", "reason": "fraud", "step": 0 }),
        ),
    ] {
        let reply = site.post(call, body).await;
        assert_eq!(reply.problem(), "409 stale");
        assert_eq!(
            reply.json()["message"],
            "nothing was sent, because the run has changed since step 0: the event `amend` was sent by desk"
        );
    }
    let reply = site
        .post("terminate", json!({ "id": "p", "reason": " " }))
        .await;
    assert_eq!(reply.problem(), "400 invalid");

    // The check is in the transaction, so only one of two concurrent calls for a step is applied.
    let amend = |cents: u64| {
        let fields = json!({ "cents": cents });
        site.post(
            "send",
            json!({ "any_visit": "p", "event": "amend", "fields": fields, "step": 1 }),
        )
    };
    let (first, second) = tokio::join!(amend(1), amend(2));
    let mut statuses = [first.status, second.status];
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409]);
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn a_revision_behind_closed_forms_must_be_acknowledged() {
    let site = InspectorFixture::new().await;
    site.review("t", "Refund").await;
    let browser = BrowserSession::open(&site.router, "run?id=t").await;
    site.send("t", "revise", json!({ "feedback": "Refund it." }))
        .await;
    browser
        .wait_for_text("#change-notice", "revise was sent by desk")
        .await;
    browser
        .wait_for_text("#change-notice del", "We are looking into it")
        .await;
    browser
        .wait_for_text("#change-notice ins", "We have refunded")
        .await;
    let form = browser.open_form("approve").await;
    assert_eq!(
        browser.get_property(&format!("{form} button"), "disabled"),
        true
    );
    browser.audit_page("changed");

    browser.acknowledge_changes().await;
    browser.fill(&format!("{form} input"), "0").await;
    browser.submit_form(&form).await;
    browser
        .wait_for_text(&format!("{form} .error"), "agent 0 is off duty")
        .await;
    browser
        .fill(&format!("{form} input"), &u64::MAX.to_string())
        .await;
    browser.submit_form(&form).await;
    browser.wait_for_text(".chart .leaf.active", "Sent").await;
    assert!(browser.get_texts("#change-notice").is_empty());
    let run = site.wait_for_status("t", Status::Done).await;
    assert_eq!(run.context["approver"], u64::MAX);
    assert_eq!(browser.take_console_errors(), "");
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn an_amendment_during_a_visit_to_another_page_must_be_acknowledged() {
    let site = InspectorFixture::with_approvals().await;
    site.start_payout("p").await;
    let browser = BrowserSession::open(&site.router, "run?id=p").await;
    browser.wait_for_text("#actions", "approve").await;
    browser.click("#sections a[href=inbox]").await;
    browser.wait_for_text("#inbox", "approve").await;
    site.amend_payout("p", 900_000).await;
    browser.click("#inbox a.id").await;
    browser
        .wait_for_text("#change-notice", "amend was sent by desk")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn an_amendment_in_place_refuses_an_open_form() {
    let site = InspectorFixture::with_approvals().await;
    site.start_payout("p").await;
    let browser = BrowserSession::open(&site.router, "run?id=p").await;
    let form = browser.open_form("approve").await;
    browser.suspend_reads().await;
    site.amend_payout("p", 900_000).await;
    browser.submit_form(&form).await;
    let error = format!("{form} .error");
    browser.wait_for_text(&error, "nothing was sent").await;
    browser
        .wait_for_text(&error, "amend was sent by desk")
        .await;
    assert_eq!(
        browser.get_property(&format!("{form} button"), "disabled"),
        true
    );
    assert_eq!(
        site.engine.show("p").await.unwrap().summary.states,
        ["Review"]
    );

    browser.resume_reads();
    browser.wait_for_text("#change-notice ins", "900000").await;
    browser.save_screenshot("refused");
    browser.acknowledge_changes().await;
    browser.submit_form(&form).await;
    browser
        .wait_for_text(".chart .leaf.active", "Settling")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn a_resolution_is_refused_after_a_retry_that_parks_again() {
    let site = InspectorFixture::new().await;
    site.review("t", "Always lost").await;
    site.send("t", "approve", json!({ "agent": 7 })).await;
    site.wait_for_status("t", Status::Parked).await;
    let browser = BrowserSession::open(&site.router, "run?id=t").await;
    let form = browser.open_form("did not act").await;
    let reason = format!("{form} textarea");
    browser.fill(&reason, "It is not in the outbox.").await;
    browser.suspend_reads().await;
    site.engine.retry("t", "ada").await.unwrap();
    let parked = site.wait_for_status("t", Status::Parked).await;
    browser.submit_form(&form).await;
    let expected = "the run was retried by ada, then the run was parked";
    browser
        .wait_for_text(&format!("{form} .error"), expected)
        .await;
    assert_eq!(site.engine.show("t").await.unwrap().entries, parked.entries);

    browser.resume_reads();
    browser.acknowledge_changes().await;
    assert_eq!(
        browser.get_property(&reason, "value"),
        "It is not in the outbox."
    );
    let form = browser.open_form("did act").await;
    browser
        .wait_for_text(&form, "this result, of the type String")
        .await;
    browser.fill(&format!("{form} textarea"), "4711").await;
    browser.audit_page("resolving");
    browser.submit_form(&form).await;
    let run = site.wait_for_status("t", Status::Done).await;
    assert_eq!(run.state["Sent"]["receipt"], "4711");

    site.parked("u").await;
    browser.open_page("run?id=u").await;
    let form = browser.open_form("Retry").await;
    browser
        .fill(&format!("{form} textarea"), "It never left.")
        .await;
    browser.submit_form(&form).await;
    browser.wait_for_text("#heading .status", "done").await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn terminating_needs_a_reason_and_may_ignore_changes() {
    let site = InspectorFixture::with_approvals().await;
    site.start_payout("p").await;
    let browser = BrowserSession::open(&site.router, "run?id=p").await;
    let form = browser.open_form("Terminate").await;
    browser.wait_for_text(&form, "all its child runs too").await;
    assert_eq!(
        browser.get_property(&format!("{form} form"), "checkValidity()"),
        false
    );
    browser
        .fill(&format!("{form} textarea"), "a duplicate")
        .await;
    site.amend_payout("p", 1).await;
    browser
        .wait_for_text(&format!("{form} .outdated"), "disabled")
        .await;
    browser.click(&format!("{form} [type=checkbox]")).await;
    browser.submit_form(&form).await;
    browser
        .wait_for_text("#heading .status", "terminated")
        .await;
    browser.wait_for_text("#timeline", "a duplicate").await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn a_form_follows_the_schema_of_its_fields() {
    let site = InspectorFixture::with_approvals().await;
    site.start_payout("p").await;
    let browser = BrowserSession::open(&site.router, "run?id=p").await;
    let form = browser.open_form("instruct").await;
    let select = |name: &str| format!("{form} [data-field$={name}]");
    assert_eq!(
        browser.get_property(&format!("{} select", select("route")), "options.length"),
        3
    );
    browser
        .click(&format!("{} [value=Card]", select("route")))
        .await;
    for name in ["password", "pin", "backup_codes"] {
        assert_eq!(
            browser.get_property(&select(name), "type"),
            "password",
            "{name}"
        );
    }
    assert_eq!(
        browser.get_property(&select("split"), "dataset.kind"),
        "json"
    );
    assert_eq!(browser.get_property(&select("split"), "required"), false);
    for (name, text) in [
        ("reference", "4711"),
        ("last_digits", "0042"),
        ("pin", "1234"),
        ("memo", "true"),
        ("tags", r#"["q3"]"#),
        ("password", "9876"),
    ] {
        browser.fill(&select(name), text).await;
    }
    browser.audit_page("form");
    browser.submit_form(&form).await;
    browser.wait_for_text("#state", "4711").await;

    let mut state = site.engine.show("p").await.unwrap().state;
    let instructions = &mut state["Review"]["instructions"];
    let memo = instructions["memo"].take();
    let uri = format!("/api/attachment?id={}", memo["$blob"].as_str().unwrap());
    assert_eq!(site.ok(&uri).await.json(), json!(["true"]));
    let expected: Value = json!({
        "reference": "4711",
        "route": { "Card": { "last_digits": "0042", "pin": { "$secret": "redacted" } } },
        "is_urgent": null,
        "memo": null,
        "tags": ["q3"],
        "backup_codes": null,
    });
    assert_eq!(*instructions, expected);
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn the_inbox_lists_exactly_the_runs_that_wait_for_a_person() {
    let site = InspectorFixture::with_approvals().await;
    site.start_payout("v1-review").await;
    site.start_payout("v1-webhook").await;
    site.send("v1-webhook", "approve", Value::Null).await;
    for (workflow, id, events) in [
        ("payout", "v2-review", &[][..]),
        ("payout", "v2-settling", &["approve"]),
        ("purchase", "mailed", &[]),
        ("purchase", "on-parent", &["escalate"]),
        ("purchase", "sleeping", &["escalate", "approve"]),
    ] {
        site.start_and_send(workflow, id, events).await;
    }
    site.parked("parked").await;
    let browser = BrowserSession::open(&site.router, "inbox").await;
    let expected = ["v1-review", "v2-settling", "mailed", "on-parent", "parked"];
    assert_eq!(browser.get_texts("#inbox a.id"), expected);
    for text in [
        "Pay 1000 cents to Acme",
        "waiting for",
        "expire due in 24 hours",
    ] {
        browser.wait_for_text("#inbox li:first-child", text).await;
    }
    browser.audit_page("inbox");

    browser.open_page("inbox?limit=3").await;
    browser.click("#inbox [rel=next]").await;
    browser.wait_for_text("#inbox", "2 of 5").await;
    assert_eq!(browser.get_texts("#inbox a.id"), expected[3..]);
}
