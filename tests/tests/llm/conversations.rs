//! A conversation in a run: its window, its summary, its stored size and its encryption.

use std::assert_matches;

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::data::{DataError, encode};
use staterail::engine::{CallOutcome, Delta, Retraction, StreamFrame};
use staterail::llm::{
    Conversation, ConversationSummary, LlmError, Media, Message, Model, Part, Reply, Role, Script,
    StoredMessage, ToolCall,
};
use staterail::{Engine, Failure, Io, States, workflow};
use staterail_tests::provider::{Api, Finish, MockResponse, MockServer};

use self::assistant::*;
use crate::llm::chat_fixture::*;
use crate::llm::fixture::{AttemptFixture, RUN_ID};

#[derive(States, Clone, Debug, Serialize, Deserialize)]
enum Assistant {
    #[state(initial)]
    Idle,
    Summarizing,
    Responding,
    CallingTools {
        reply: StoredMessage,
    },
    #[state(done)]
    Closed,
    #[state(failed)]
    Stopped {
        reason: String,
    },
}

#[workflow(name = "assistant", context = Conversation, services = Model)]
impl Assistant {
    #[on]
    fn say(_: Idle, conversation: &mut Conversation, message: StoredMessage) -> Responding {
        conversation.push(message);
        Responding
    }

    #[on]
    fn compact(_: Idle) -> Summarizing {
        Summarizing
    }

    #[on]
    fn close(_: Idle) -> Closed {
        Closed
    }

    #[effect(harmless)]
    async fn summarize(
        _: &Summarizing,
        conversation: &Conversation,
        io: Io<Model>,
    ) -> Result<ConversationSummary, LlmError> {
        io.summarize_conversation(&io, conversation, "Keep the cities.")
            .await
    }

    #[on(summarize.ok)]
    fn store_summary(
        _: Summarizing,
        conversation: &mut Conversation,
        summary: ConversationSummary,
    ) -> Idle {
        conversation.set_summary(summary);
        Idle
    }

    #[on(summarize.err)]
    fn stop_after_summary_error(_: Summarizing, failure: Failure<LlmError>) -> Stopped {
        Stopped {
            reason: failure.to_string(),
        }
    }

    #[effect(harmless, retry(attempts = 2, backoff = "1ms"))]
    async fn respond(
        _: &Responding,
        conversation: &Conversation,
        io: Io<Model>,
    ) -> Result<StoredMessage, LlmError> {
        io.chat(&io, conversation)
            .system(SYSTEM)
            .tools(list_tools())
            .await
    }

    #[guard]
    fn has_tool_calls(reply: &StoredMessage) -> bool {
        reply.has_tool_calls()
    }

    #[on(respond.ok, guard = has_tool_calls, max = 8)]
    fn store_calls(
        _: Responding,
        conversation: &mut Conversation,
        reply: StoredMessage,
    ) -> CallingTools {
        conversation.push(reply.clone());
        CallingTools { reply }
    }

    #[on(respond.ok)]
    fn store_answer(_: Responding, conversation: &mut Conversation, reply: StoredMessage) -> Idle {
        conversation.push(reply);
        Idle
    }

    #[on(respond.err)]
    fn stop_after_model_error(_: Responding, failure: Failure<LlmError>) -> Stopped {
        Stopped {
            reason: failure.to_string(),
        }
    }

    #[effect(harmless)]
    async fn call_tools(
        state: &CallingTools,
        conversation: &Conversation,
        io: Io<Model>,
    ) -> Result<Vec<StoredMessage>, DataError> {
        let reply = state.reply.load(&io.loader()).await?;
        let results = reply
            .tool_calls()
            .map(|call| Message::tool_result(call, "It is drizzling."));
        let store = |result: Message| match conversation.is_encrypted() {
            true => result.encrypt(),
            false => result.into(),
        };
        Ok(results.map(store).collect())
    }

    #[on(call_tools.ok)]
    fn store_results(
        _: CallingTools,
        conversation: &mut Conversation,
        results: Vec<StoredMessage>,
    ) -> Responding {
        conversation.extend(results);
        Responding
    }

    #[on(call_tools.err)]
    fn stop_after_tool_error(_: CallingTools, failure: Failure<DataError>) -> Stopped {
        Stopped {
            reason: failure.to_string(),
        }
    }
}

async fn open_engine(url: &str, model: Model) -> Engine {
    let builder = Engine::builder(url).secret_key([7; 32].into());
    builder.register::<Assistant>(model).open().await.unwrap()
}

/// Waits until the run is idle.
async fn load_conversation(engine: &Engine) -> Conversation {
    let idle = engine.wait_for::<Assistant, Idle>(RUN_ID).await;
    let snapshot = engine.snapshot::<Assistant>(RUN_ID).await.unwrap();
    assert!(idle.is_ok(), "{:?}", snapshot.state());
    snapshot.context().clone()
}

async fn send_message(engine: &Engine, message: StoredMessage) -> Conversation {
    let idle = engine.wait_for::<Assistant, Idle>(RUN_ID).await.unwrap();
    idle.say(message).await.unwrap();
    load_conversation(engine).await
}

async fn load_frames(engine: &Engine) -> Vec<StreamFrame> {
    let (mut reader, mut frames) = (engine.read_stream(RUN_ID, None), Vec::new());
    while let Some(frame) = reader.next_stored().await.unwrap() {
        frames.push(frame);
    }
    frames
}

#[tokio::test]
async fn run_keeps_media_and_signatures_across_a_restart_and_retracts_a_retry() {
    let responses = [
        MockResponse::with_finish("Let m", Finish::Disconnect),
        build_calling_turn(),
        build_answering_turn(),
        build_answering_turn(),
    ];
    let mock = MockServer::start(Api::Anthropic, responses).await;
    let directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", directory.path().join("store.db").display());
    let engine = open_engine(&url, mock.connect()).await;
    engine
        .start::<Assistant>(RUN_ID, Conversation::new(), Idle)
        .await
        .unwrap();
    let image = Media::new(PNG).unwrap();
    let message = Message::user(QUESTION).with_media(image.clone());
    assert_eq!(
        send_message(&engine, message.into()).await.messages().len(),
        6
    );

    let frames = load_frames(&engine).await;
    let expected = [
        (1, Delta::End(CallOutcome::Failed)),
        (2, Delta::Retract(Retraction::EarlierAttempts)),
        (2, Delta::Begin),
    ];
    let index = frames
        .iter()
        .position(|frame| frame.delta == expected[0].1)
        .unwrap();
    for (frame, (attempt, delta)) in frames[index..].iter().zip(expected) {
        assert_eq!((frame.attempt, &frame.delta), (attempt, &delta));
        assert_eq!(
            (frame.run_id.as_str(), &frame.effect_key),
            (RUN_ID, &frames[0].effect_key)
        );
    }
    assert_ne!(frames[0].effect_key, frames.last().unwrap().effect_key);

    engine.shutdown().await.unwrap();
    let engine = open_engine(&url, mock.connect()).await;
    send_message(&engine, Message::user("Thanks.").into()).await;
    let body = mock.requests().remove(3).body.to_string();
    assert!(body.contains(&image.to_base64()));
    assert_eq!(body.matches("\"signature\":").count(), 2);
}

#[tokio::test]
async fn encrypted_conversation_is_neither_stored_nor_streamed_in_the_clear_and_can_be_erased() {
    let script = Script::new([
        Reply::tool_call("get_weather", json!({ "city": "Trondheim" })),
        Reply::text("Take an umbrella."),
        Reply::text("The user lives in Norway."),
        Reply::text("Yes."),
        Reply::text("I do not know."),
    ]);
    let directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", directory.path().join("store.db").display());
    let engine = open_engine(&url, Model::new(script.clone())).await;
    let conversation = Conversation::new().budget(4000).encrypted();
    engine
        .start::<Assistant>(RUN_ID, conversation, Idle)
        .await
        .unwrap();

    let idle = engine.wait_for::<Assistant, Idle>(RUN_ID).await.unwrap();
    let refusal = idle
        .say(Message::user("In the clear.").into())
        .await
        .map(|_| ())
        .unwrap_err();
    assert!(refusal.to_string().contains("Secret"), "{refusal}");

    let image = Media::new([PNG, &b"portrait"[..]].concat()).unwrap();
    send_message(
        &engine,
        Message::user("My confidential plans.")
            .with_media(image)
            .encrypt(),
    )
    .await;
    let idle = engine.wait_for::<Assistant, Idle>(RUN_ID).await.unwrap();
    idle.compact().await.unwrap();
    let conversation = send_message(&engine, Message::user("Really?").encrypt()).await;
    let requests = script.requests();
    assert!(requests.iter().all(|request| request.private));
    assert_eq!(requests[1].messages[0].media().count(), 1);
    assert!(requests[2].messages[0].text().contains("confidential"));
    assert!(requests[3].messages[0].text().contains("Norway"));

    let frames = load_frames(&engine).await;
    let has_no_content = |frame: &StreamFrame| {
        matches!(
            frame.delta,
            Delta::Begin | Delta::Omitted(_) | Delta::End(_)
        )
    };
    assert!(frames.len() >= 9 && frames.iter().all(has_no_content));
    let files = std::fs::read_dir(directory.path()).unwrap();
    let stored: Vec<_> = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.is_file())
        .flat_map(|path| std::fs::read(path).unwrap())
        .collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("Responding"));
    for text in [
        "confidential",
        "portrait",
        "Trondheim",
        "drizzling",
        "umbrella",
        "Norway",
    ] {
        assert!(!stored.contains(text), "{text}");
    }

    let last = engine
        .tail(conversation.messages(), 1)
        .await
        .unwrap()
        .remove(0);
    engine.erase(last.as_secret().unwrap()).await.unwrap();
    engine.erase_secrets(RUN_ID).await.unwrap();
    send_message(&engine, Message::user("Where do I live?").encrypt()).await;
    let sent = serde_json::to_string(&script.requests()[4].messages).unwrap();
    assert!(sent.contains("(erased)") && sent.contains("Where do I live?"));
    assert!(!sent.contains("Norway") && !sent.contains("umbrella") && !sent.contains("Yes."));
}

#[test]
fn turn_stores_the_same_bytes_at_message_10_and_10_000() {
    let [short, long] = [10, 10_000].map(|message_count| {
        let messages = (0..message_count).map(|_| Message::user(QUESTION));
        let mut conversation = encode(&Conversation::from_iter(messages)).unwrap().value;
        conversation.extend([Message::user(QUESTION), Message::assistant(ANSWER)]);
        let encoded = encode(&conversation).unwrap();
        let rows: Vec<_> = encoded
            .attachments
            .new
            .iter()
            .map(|row| row.bytes.len())
            .collect();
        (rows, encoded.attachments.refs.len(), encoded.bytes.len())
    });
    assert_eq!((short.0.len(), &short.0, short.1), (2, &long.0, long.1));
    // Three counters take more bytes.
    assert!(long.2 - short.2 <= 8, "{short:?} {long:?}");
}

#[test]
fn message_with_media_is_a_blob_that_is_stored_once() {
    let image = Media::new([PNG, &vec![1; 5 << 20]].concat()).unwrap();
    let event = encode(&StoredMessage::from(
        Message::user("Look.").with_media(image),
    ))
    .unwrap();
    assert!(event.bytes.len() < 200);
    let step = encode(&Conversation::from_iter([event.value])).unwrap();
    assert_matches!(&step.attachments.new[..], [entry] if entry.bytes.len() < 200);
}

/// Answers a question at once, or after several turns of parallel calls.
fn build_reply(rng: &mut fastrand::Rng) -> Reply {
    let reply = Reply::text("a".repeat(rng.usize(1..150)));
    match rng.u8(..4) {
        0 => reply,
        _ => reply
            .with_tool_call("get_time", json!({}))
            .with_tool_call("get_time", json!({})),
    }
}

fn measure_tokens(messages: &[Message]) -> usize {
    let sizes = messages
        .iter()
        .flat_map(|message| &message.parts)
        .map(|part| match part {
            Part::Text(text) => text.len(),
            Part::ToolResult(result) => result.content.len(),
            _ => 0,
        });
    sizes.sum::<usize>() / 3
}

#[tokio::test]
async fn window_has_whole_turns_and_the_task_and_moves_rarely() {
    const BUDGET: usize = 3000;
    const TURN_COUNT: usize = 200;
    let mut rng = fastrand::Rng::with_seed(19);
    let script = Script::new((0..TURN_COUNT).map(|_| build_reply(&mut rng)));
    let (model, attempt) = (Model::new(script.clone()), AttemptFixture::start().await);
    let mut conversation = Conversation::new().budget(BUDGET);
    let (mut tasks, mut has_open_task) = (Vec::<String>::new(), false);
    for index in 0..TURN_COUNT {
        let task = tasks
            .last()
            .filter(|_| has_open_task)
            .cloned()
            .unwrap_or_else(|| {
                conversation.push(Message::user(format!("Task {index}.")));
                format!("Task {index}.")
            });
        tasks.push(task);
        let message = take_turn(&model, &attempt, &mut conversation).await;
        has_open_task = message.tool_calls().next().is_some();
        for call in message.tool_calls() {
            conversation.push(Message::tool_result(call, "r".repeat(rng.usize(1..300))));
        }
    }

    let requests = script.requests();
    for (request, task) in requests.iter().zip(&tasks) {
        let messages = &request.messages;
        assert!(measure_tokens(messages) <= BUDGET);
        assert!(messages.iter().any(|message| message.text().contains(task)));
        assert!(
            messages
                .iter()
                .flat_map(Message::tool_results)
                .all(|result| !result.is_error)
        );
    }
    let pairs = requests.windows(2);
    let move_count = pairs
        .filter(|pair| !pair[1].messages.starts_with(&pair[0].messages))
        .count();
    assert!((5..TURN_COUNT / 8).contains(&move_count), "{move_count}");
    assert!(
        requests[20..]
            .iter()
            .all(|request| measure_tokens(&request.messages) > BUDGET / 5)
    );
    assert!(attempt.finish().await.get_notes("left_out").is_empty());
}

#[tokio::test]
async fn cut_never_separates_a_call_from_its_result() {
    let call = ToolCall::new("call", "get_time", "{}");
    let mut calling = Message::assistant("c".repeat(300));
    calling.parts.push(Part::ToolCall(call.clone()));
    let conversation = Conversation::from_iter([
        Message::user("u".repeat(300)),
        Message::assistant("a".repeat(300)),
        calling,
        Message::user("Queued."),
        Message::tool_result(&call, "r".repeat(300)),
    ]);
    let (attempt, mut overflow_count) = (AttemptFixture::start().await, 0);
    for budget in (0..600).step_by(10) {
        let script = Script::new([Reply::text(ANSWER)]);
        let (model, conversation) = (
            Model::new(script.clone()),
            conversation.clone().budget(budget),
        );
        if let Err(error) = model.chat(&attempt.io, &conversation).await {
            assert_matches!(error, LlmError::ContextOverflow { .. });
            overflow_count += 1;
            continue;
        }
        let roles: Vec<_> = script.requests()[0]
            .messages
            .iter()
            .map(|message| message.role)
            .collect();
        assert!(
            roles.ends_with(&[Role::Assistant, Role::Tool, Role::User]),
            "{roles:?}"
        );
    }
    // The last turn takes 224 tokens, and 32 are reserved.
    assert_eq!(overflow_count, 26);
}

#[tokio::test]
async fn summary_replaces_the_oldest_turns_and_skips_none() {
    let exchanges = (0..100).flat_map(|index| {
        [
            Message::user(format!("<{index}>")),
            Message::assistant("a".repeat(120)),
        ]
    });
    let mut conversation = Conversation::from_iter(exchanges).budget(2000);
    conversation.push(Message::user("<100>"));
    let script = Script::new((0..10).map(|index| Reply::text(format!("Summary {index}."))));
    let attempt = AttemptFixture::start().await;
    let model = Model::new(script.clone());
    while conversation.needs_summary() {
        let summary = model.summarize_conversation(&attempt.io, &conversation, "Keep the numbers.");
        let summary = summary.await.unwrap();
        conversation.set_summary(summary);
    }
    assert_eq!(attempt.take_deltas().await, []);
    take_turn(&model, &attempt, &mut conversation).await;

    let inputs: Vec<String> = (script.requests().iter())
        .map(|request| request.messages.iter().map(Message::text).collect())
        .collect();
    assert!(inputs.len() > 2);
    for index in 0..=100 {
        assert_eq!(inputs.concat().matches(&format!("<{index}>")).count(), 1);
    }
    for (index, input) in inputs[1..].iter().enumerate() {
        assert!(input.contains(&format!("Summary {index}.")));
    }
}

#[tokio::test]
async fn oversized_turn_neither_blocks_a_summary_nor_asks_for_one_forever() {
    let mut conversation =
        Conversation::from_iter([Message::user("u".repeat(30_000))]).budget(1000);
    let script = Script::new([Reply::text(" "), Reply::text("A long message.")]);
    let (model, attempt) = (Model::new(script.clone()), AttemptFixture::start().await);
    let summarize = async |conversation: &mut Conversation| {
        assert!(conversation.needs_summary());
        let summary = model
            .summarize_conversation(&attempt.io, conversation, "")
            .await?;
        conversation.set_summary(summary);
        assert!(!conversation.needs_summary());
        Ok::<_, LlmError>(())
    };
    summarize(&mut conversation).await.unwrap();
    assert!(script.requests().is_empty());

    conversation.push(Message::user("Forget it."));
    assert_matches!(
        summarize(&mut conversation).await,
        Err(LlmError::Invalid { .. })
    );
    summarize(&mut conversation).await.unwrap();
    assert!(script.requests()[1].messages[0].text().len() < 3000);
}

#[tokio::test]
async fn long_stored_conversation_sends_only_its_window() {
    let script = Script::new([Reply::text(ANSWER)]);
    let engine = open_engine("memory:", Model::new(script.clone())).await;
    // The last messages are smaller than the average, so the first read is too short.
    let messages = (0..600).map(|index| match index {
        ..300 => Message::assistant("a".repeat(600)),
        _ if index % 2 == 0 => Message::user(format!("<{index}>")),
        _ => Message::assistant(format!("<{index}>")),
    });
    let conversation = Conversation::from_iter(messages).budget(1000);
    engine
        .start::<Assistant>(RUN_ID, conversation, Idle)
        .await
        .unwrap();
    send_message(&engine, Message::user(QUESTION).into()).await;
    let messages = script.requests().remove(0).messages;
    assert!((80..170).contains(&messages.len()), "{}", messages.len());
    assert!(messages[0].text().contains("shortened"));
    assert_eq!(messages[messages.len() - 2].text(), "<599>");
}
