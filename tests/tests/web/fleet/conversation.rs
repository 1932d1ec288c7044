//! An agent's run as a conversation.

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::agent::{Agent, AgentLoop, toolset};
use staterail::engine::Status;
use staterail::llm::{Conversation, Message, Model, Price, Prices, Reply, Role, StoredMessage};
use staterail::{States, any_visit, workflow};

use super::super::fixture::{MARKUP, inspector};
use super::fixture::*;

const SECRET_TEXT: &str = "My card is 4242-4242";

struct WeatherTools;

#[toolset]
impl WeatherTools {
    /// Get the weather.
    #[tool(harmless)]
    async fn get_weather(city: String) -> Result<String, String> {
        match &*city {
            "Oslo" => Ok("Rain, 7 °C".to_owned()),
            _ => Err(format!("there is no station in {city}")),
        }
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Chat {
    #[state(initial)]
    Idle,
    #[state(nested)]
    Responding(AgentLoop<WeatherTools>),
}

#[workflow(name = "chat", context = Conversation, services = Agent<WeatherTools>)]
impl Chat {
    #[on]
    fn say(
        _: chat::Idle,
        conversation: &mut Conversation,
        message: StoredMessage,
    ) -> chat::Responding {
        conversation.push(message);
        chat::Responding
    }
    #[on(done)]
    fn finish(_: chat::Responding) -> chat::Idle {
        chat::Idle
    }
}

fn create_agent() -> Agent<WeatherTools> {
    let model = Model::from_fn("mock", |request| {
        match request.to_messages().last().map(|message| message.role) {
            Some(Role::Tool) => Reply::text("It rains in Oslo.").costing(3000, 100),
            _ => Reply::tool_call("get_weather", json!({ "city": "Oslo" }))
                .with_tool_call("get_weather", json!({ "city": "Atlantis" }))
                .costing(1000, 200),
        }
    });
    Agent::new(model, WeatherTools, ())
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(browser), ignore = "needs STATERAIL_TEST_BROWSER")]
async fn agent_run_reads_as_a_conversation_with_tokens_and_cost_and_masks_secrets() {
    let fixture = FleetFixture::with_setup(|builder| {
        let builder = builder.secret_key("07".repeat(32).parse().unwrap());
        builder.register::<Chat>(create_agent())
    })
    .await;
    let earlier = (1..=20).map(|number| Message::user(format!("Earlier message {number}.")));
    let question = Message::user(format!("Does it rain? {MARKUP}"));
    for (id, conversation, message) in [
        ("plain", Conversation::from_iter(earlier), question.into()),
        (
            "encrypted",
            Conversation::new().encrypted(),
            Message::user(SECRET_TEXT).encrypt(),
        ),
    ] {
        drop(
            fixture
                .worker
                .start::<Chat>(id, conversation, chat::Idle)
                .await
                .unwrap(),
        );
        fixture
            .worker
            .send(any_visit(id), ChatEvent::Say { message })
            .await
            .unwrap();
        fixture.wait_for_status(id, Status::Waiting).await;
    }
    let prices = Prices::new().with("mock", Price::per_million_tokens(2.0, 10.0));
    let browser = BrowserSession::open(
        &inspector(&fixture.engine).prices(prices).router(),
        "run?id=plain",
    )
    .await;
    for (selector, text) in [
        (".message.user", MARKUP),
        (".message.assistant .call-part", "Calls get_weather"),
        (".message.assistant .call-part", "cityOslo"),
        (".message.tool .result-part:not(.failed)", "Rain, 7 °C"),
        (
            ".message.tool .result-part.failed",
            "there is no station in Atlantis",
        ),
        (
            ".message.assistant .cost",
            "1,000 tokens in, 200 outcost 0.0040",
        ),
        (
            ".message:last-child",
            "It rains in Oslo.3,000 tokens in, 100 outcost 0.0070",
        ),
        (".usage-totals", "4,000 tokens in, 300 outcost 0.0110"),
    ] {
        browser.wait_for_text(selector, text).await;
    }
    assert_eq!(
        browser.evaluate("document.querySelectorAll('main img, main script').length"),
        0
    );
    browser.audit_page("run-conversation");
    browser.click(".conversation .earlier").await;
    browser
        .wait_for_text("#attachment .message:first-child", "Earlier message 1.")
        .await;
    browser.open_page("run?id=plain&at=1").await;
    browser
        .wait_for_text("#changes .message.user", "Does it rain?")
        .await;

    browser.open_page("run?id=encrypted").await;
    browser
        .wait_for_text(".message.tool", "secret, redacted")
        .await;
    assert_eq!(
        browser.get_texts(".message .author"),
        ["User", "Assistant", "Tool", "Tool", "Assistant"]
    );
    browser.save_screenshot("run-conversation-encrypted");
    let entry_count = fixture.engine.show("encrypted").await.unwrap().entries;
    let past_pages = (0..entry_count).map(|seq| format!("&at={seq}"));
    for suffix in past_pages.chain([String::new()]) {
        let page = fixture.ok(&format!("/run?id=encrypted{suffix}")).await.text;
        for text in [SECRET_TEXT, "Oslo", "Rain,"] {
            assert!(!page.contains(text), "{text} in entry {suffix}");
        }
    }
}
