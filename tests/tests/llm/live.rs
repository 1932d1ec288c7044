//! Against the OpenAI-compatible server at `STATERAIL_TEST_LLM_URL`.
//!
//! These check the protocol and the contracts, not the answers, so the smallest model will do.

use std::sync::{Arc, Mutex};
use std::{assert_matches, env};

use serde::{Deserialize, Serialize};
use staterail::agent::states::Answered;
use staterail::agent::{Agent, AgentLoop, toolset};
use staterail::engine::{Cause, Happened};
use staterail::llm::{Bundle, Conversation, Endpoint, LlmError, Message, Model, ToolChoice};
use staterail::{Engine, States, workflow};
use staterail_examples::rag::{self, Library, Question, Rag};
use staterail_examples::support::{self, Outbox, Support, Ticket, stage};

use crate::llm::chat_fixture::{SYSTEM, WeatherQuery, list_tools};
use crate::llm::fixture::{AttemptFixture, Draft, RUN_ID, load_attempts};

fn connect_model() -> Model {
    let name = env::var("STATERAIL_TEST_LLM_MODEL").unwrap_or_else(|_| "local".into());
    let endpoint = Endpoint::new(name).base_url(env::var("STATERAIL_TEST_LLM_URL").unwrap());
    endpoint
        .temperature(0.0)
        .connect()
        .unwrap()
        .max_output_tokens(400)
}

#[tokio::test]
#[cfg_attr(not(llm_server), ignore = "set STATERAIL_TEST_LLM_URL")]
async fn rag_reaches_a_final_state_through_a_valid_reply() {
    let services = rag::Services {
        library: Library::sample(),
        model: connect_model().list_sources_in_schema(),
    };
    let engine = Engine::builder("memory:")
        .register::<Rag>(services)
        .open()
        .await
        .unwrap();
    let question = Question {
        text: "What does express delivery cost?".into(),
    };
    let run = engine
        .start::<Rag>(RUN_ID, question, rag::states::Retrieving)
        .await
        .unwrap();
    let record = run.finished().await.unwrap();
    println!("{:?}\n{:?}", record.state(), load_attempts(&engine).await);

    // A fallback is also where a dead server leads, so look for a reply that kept its contract.
    let history = engine.history(RUN_ID, 0, 100).await.unwrap();
    assert!(history.iter().any(|entry| matches!(
        &entry.what,
        Happened::Step { cause: Cause::Outcome { effect, outcome, .. }, .. }
            if &**effect == "rerank" && outcome.get("ok").is_some()
    )));
}

#[tokio::test]
#[cfg_attr(not(llm_server), ignore = "set STATERAIL_TEST_LLM_URL")]
async fn support_waits_for_review_or_escalates_an_invalid_draft() {
    let directory = tempfile::tempdir().unwrap();
    let services = support::Services {
        model: connect_model(),
        outbox: Outbox(directory.path().join("outbox.jsonl")),
    };
    let engine = Engine::builder("memory:")
        .register::<Support>(services)
        .open()
        .await
        .unwrap();
    let ticket = Ticket {
        from: "customer@example.com".into(),
        text: "My kettle came broken and full of smoke. Can I return it for a refund?".into(),
    };
    let run = engine
        .start::<Support>(RUN_ID, ticket, stage::Preparing)
        .await
        .unwrap();
    let review = run.wait_for::<stage::Review>().await;
    let (rested, attempts) = (
        engine.snapshot::<Support>(RUN_ID).await.unwrap(),
        load_attempts(&engine).await,
    );
    println!("{:?}\n{attempts:?}", rested.state());

    // A tiny model may miss the confidence's range in every repair. No other failure passes.
    let invalid =
        matches!(rested.state(), Support::Escalated { why } if why.contains("fails the schema"));
    assert!(review.is_ok() || invalid);
    assert!(attempts.iter().any(|spent| spent.usage.output_tokens > 0));
}

#[tokio::test]
#[cfg_attr(not(llm_server), ignore = "set STATERAIL_TEST_LLM_URL")]
async fn the_length_limit_gives_truncated_and_the_servers_own_count() {
    let (model, attempt) = (
        connect_model().max_output_tokens(4),
        AttemptFixture::start().await,
    );
    let draft = model
        .ask::<Draft, _>(&attempt.io, Bundle::new("Greet the customer."))
        .await;
    assert_eq!(draft, Err(LlmError::Truncated));
    assert_eq!(attempt.finish().await.usage.output_tokens, 4);
}

#[tokio::test]
#[cfg_attr(not(llm_server), ignore = "set STATERAIL_TEST_LLM_URL")]
async fn enforced_schema_gives_a_value_without_repair() {
    #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
    enum Mood {
        Happy,
        Angry,
    }
    let attempt = AttemptFixture::start().await;
    let model = connect_model().repairs(0);
    // On Ollama, the second call goes to its own API.
    for _ in 0..2 {
        let bundle = Bundle::new("Classify the message.").with("message", "Thank you!");
        let mood = model.ask::<Option<Mood>, _>(&attempt.io, bundle).await;
        assert_matches!(mood, Ok(_));
    }
}

/// The server must have a context window of at most 32,000 tokens.
#[tokio::test]
#[cfg_attr(not(llm_server), ignore = "set STATERAIL_TEST_LLM_URL")]
async fn prompt_above_the_context_window_is_a_context_overflow() {
    let (model, attempt) = (connect_model(), AttemptFixture::start().await);
    let document: String = (0..6000)
        .map(|index| format!("Rule {index} limits the refund. "))
        .collect();
    let bundle = Bundle::new("Greet the customer.").with("document", document);
    let draft = model.ask::<Draft, _>(&attempt.io, bundle).await;
    println!("{draft:?}");
    assert_matches!(draft, Err(LlmError::ContextOverflow { .. }));
}

/// The server's chat template must support tools.
#[tokio::test]
#[cfg_attr(not(llm_server), ignore = "set STATERAIL_TEST_LLM_URL")]
async fn native_tool_call_is_parsed_and_its_result_is_accepted() {
    let (model, attempt) = (connect_model(), AttemptFixture::start().await);
    let mut conversation = Conversation::from_iter([Message::user("What is the weather in Oslo?")]);
    let [tool, _] = list_tools();
    let turn = model.chat(&attempt.io, &conversation).system(SYSTEM);
    let reply = turn
        .tools([tool.clone()])
        .tool_choice(ToolChoice::Required)
        .await
        .unwrap();
    println!("{reply:?}");
    assert!(reply.has_tool_calls());
    conversation.push(reply.clone());
    for call in reply.as_inline().unwrap().tool_calls() {
        let query: WeatherQuery = call.parse_arguments().unwrap();
        assert_eq!(call.name, tool.name);
        conversation.push(Message::tool_result(
            call,
            format!("It is 4 degrees in {}.", query.city),
        ));
    }

    let turn = model.chat(&attempt.io, &conversation).system(SYSTEM);
    let answer = turn
        .tools([tool])
        .tool_choice(ToolChoice::None)
        .await
        .unwrap();
    println!("{answer:?}");
    assert!(!answer.has_tool_calls() && !answer.as_inline().unwrap().text().is_empty());
    assert!(attempt.finish().await.usage.output_tokens > 0);
}

/// Records the city of each call.
#[derive(Clone, Default)]
pub struct WeatherTools(Arc<Mutex<Vec<String>>>);

#[toolset]
impl WeatherTools {
    /// Get the weather.
    #[tool(harmless)]
    fn get_weather(&self, city: String) -> String {
        let report = format!("It is 4 degrees in {city}.");
        self.0.lock().unwrap().push(city);
        report
    }
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
enum Forecast {
    #[state(initial, nested)]
    Asking(AgentLoop<WeatherTools>),
    #[state(done)]
    Reported { answer: String },
    #[state(failed)]
    Abandoned,
}
use forecast::{Abandoned, Asking, Reported};

#[workflow(name = "forecast", context = Conversation, services = Agent<WeatherTools>)]
impl Forecast {
    #[auto]
    fn report(state: Answered) -> Reported {
        let answer = state.reply.as_inline().unwrap().text();
        Reported { answer }
    }

    #[on(done)]
    fn abandon(_: Asking) -> Abandoned {
        Abandoned
    }
}

/// The server's chat template must support tools.
#[tokio::test]
#[cfg_attr(not(llm_server), ignore = "set STATERAIL_TEST_LLM_URL")]
async fn agent_loop_runs_a_native_tool_and_answers() {
    let tools = WeatherTools::default();
    let agent = Agent::new(connect_model(), tools.clone(), ()).max_turns(4);
    let builder = Engine::builder("memory:").register::<Forecast>(agent);
    let engine = builder.open().await.unwrap();
    let conversation = Conversation::from_iter([Message::user("What is the weather in Oslo?")]);
    let run = engine.start::<Forecast>(RUN_ID, conversation, Asking).await;
    let end = run.unwrap().finished().await.unwrap();
    let cities = tools.0.lock().unwrap().clone();
    println!("{cities:?} {:?}", end.state());
    assert!(!cities.is_empty());
    assert_matches!(end.state(), Forecast::Reported { answer } if !answer.is_empty());
}
