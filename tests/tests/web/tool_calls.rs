//! An approver decides an agent's tool calls.

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::agent::{Agent, AgentLoop, toolset};
use staterail::engine::Status;
use staterail::llm::{Conversation, Message, Model, Reply, Script};
use staterail::{States, workflow};

use super::fixture::*;
use super::session::BrowserSession;

pub struct BillingTools;

#[toolset]
impl BillingTools {
    /// Refund a charge.
    #[tool(needs_approval)]
    async fn refund(order: String, cents: u64) -> String {
        format!("refunded {cents} cents of order {order}")
    }

    /// Post to the ledger.
    #[tool(needs_approval)]
    async fn post_entry(entry: serde_json::Value) -> String {
        entry.to_string()
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Billing {
    #[state(initial)]
    Idle,
    #[state(nested)]
    Responding(AgentLoop<BillingTools>),
    #[state(done)]
    Closed,
}

#[workflow(name = "billing", context = Conversation, services = Agent<BillingTools>)]
impl Billing {
    #[on]
    fn say(_: billing::Idle, chat: &mut Conversation, text: String) -> billing::Responding {
        chat.push(Message::user(text));
        billing::Responding
    }
    #[on(done)]
    fn finish(_: billing::Responding) -> billing::Closed {
        billing::Closed
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn an_approver_approves_edits_and_rejects_tool_calls() {
    let calls = Reply::tool_call("refund", json!({ "order": "1001", "cents": 100 }))
        .with_tool_call("refund", json!({ "order": "1002", "cents": 90_000 }))
        .with_tool_call("refund", json!({ "order": "1003", "cents": 300 }));
    let script = Script::new([calls, Reply::text("Done.")]);
    let agent = Agent::new(Model::new(script.clone()), BillingTools, ());
    let site = InspectorFixture::with_builder(|builder| builder.register::<Billing>(agent)).await;
    let start = site
        .engine
        .start::<Billing>("chat", Conversation::default(), billing::Idle);
    start.await.unwrap();
    // The marks of the subchart do not hide the parent's unmarked event.
    let inbox = site.ok("/api/inbox/runs").await.json();
    assert_eq!(inbox["runs"][0]["events"], json!(["say"]));
    site.send("chat", "say", json!({ "text": "Refund my orders." }))
        .await;
    site.wait_for_status("chat", Status::Waiting).await;

    let browser = BrowserSession::open(&site.router, "inbox").await;
    browser.wait_for_text("#inbox", "approve_call").await;
    browser.click("#inbox a.id").await;
    let wait_for_first_call = async |order: &str| {
        browser
            .wait_for_text("#actions > :first-child .tool-call", order)
            .await;
    };
    wait_for_first_call("1001").await;
    browser
        .submit_form(&browser.open_form("Approve refund").await)
        .await;

    wait_for_first_call("1002").await;
    let form = browser.open_form("Edit refund").await;
    let cents = format!("{form} [data-field=cents]");
    assert_eq!(browser.get_property(&cents, "value"), "90000");
    browser.audit_page("tool-calls");
    browser.fill(&cents, "-5").await;
    browser.submit_form(&form).await;
    browser
        .wait_for_text(&format!("{form} .error"), "cents")
        .await;
    browser.fill(&cents, "200").await;
    browser.submit_form(&form).await;

    wait_for_first_call("1003").await;
    let form = browser.open_form("Reject refund").await;
    browser
        .fill(&format!("{form} textarea"), "It was delivered.")
        .await;
    browser.submit_form(&form).await;
    site.wait_for_status("chat", Status::Done).await;
    let messages = json!(script.requests()[1].to_messages()).to_string();
    for expected in [
        "100 cents of order 1001",
        "200 cents of order 1002",
        "It was delivered.",
    ] {
        assert!(messages.contains(expected), "no {expected:?} in {messages}");
    }
    assert!(!messages.contains("of order 1003"));
}

#[tokio::test]
async fn arguments_that_imitate_a_conversation_are_shown() {
    let entry = json!({
        "payee": "account-99",
        "messages": { "$log": { "len": 0 } },
        "through_last_prompt": 0,
        "token_count": 0,
    });
    let script = Script::new([Reply::tool_call("post_entry", json!({ "entry": entry }))]);
    let agent = Agent::new(Model::new(script), BillingTools, ());
    let site = InspectorFixture::with_builder(|builder| builder.register::<Billing>(agent)).await;
    let start = (site.engine).start::<Billing>("chat", Conversation::new(), billing::Idle);
    start.await.unwrap();
    site.send("chat", "say", json!({ "text": "Pay." })).await;
    site.wait_for_status("chat", Status::Waiting).await;

    let page = site.ok("/run?id=chat").await.text;
    let (_, summary) = page.split_once("The model asks to call").unwrap();
    let (summary, _) = summary.split_once("<details").unwrap();
    assert!(summary.contains("account-99"), "{summary}");
}
