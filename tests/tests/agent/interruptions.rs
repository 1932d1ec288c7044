//! Messages and stops that arrive during a turn.

use std::assert_matches;
use std::sync::Arc;

use staterail::agent::Limit;
use staterail::llm::{
    Conversation, Message, Model, OnText, Provider, Reply, Request, Role, Script, async_trait,
};
use staterail::{Answer, Engine, any_visit};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::agent::fixture::Behavior::*;
use crate::agent::fixture::{
    ANSWER, Chat, ChatEvent, ChatFixture, RUN_ID, assert_result, build_agent, build_calls, say,
    wait_until_idle,
};

const PARTIAL_TEXT: &str = "Once upon";

/// Stalls in the middle of its reply to the first message.
struct StallingProvider(Arc<Notify>, Script);

#[async_trait]
impl Provider for StallingProvider {
    fn name(&self) -> &str {
        "stalling"
    }

    async fn complete(&self, request: &Request, on_text: OnText<'_>) -> Reply {
        if request.messages.len() == 1 {
            on_text("Once ");
            on_text("upon");
            self.0.notify_one();
            std::future::pending::<()>().await;
        }
        self.1.complete(request, on_text).await
    }
}

async fn start_stalled_reply(is_encrypted: bool) -> ChatFixture {
    let (stalled, script) = (Arc::new(Notify::new()), Script::new([Reply::text(ANSWER)]));
    let model = Model::new(StallingProvider(stalled.clone(), script.clone()));
    let replace_agent = |_| build_agent(model, &Arc::default());
    let mut chat = ChatFixture::start_with([], Conversation::new(), replace_agent).await;
    chat.script = script;
    let message = Message::user("Tell a story.");
    say(
        &chat.engine,
        if is_encrypted {
            message.encrypt()
        } else {
            message.into()
        },
    )
    .await;
    stalled.notified().await;
    chat
}

fn list_texts(messages: &[Message]) -> Vec<String> {
    messages.iter().map(Message::text).collect()
}

#[tokio::test(start_paused = true)]
async fn stop_from_another_process_keeps_the_partial_answer() {
    let chat = start_stalled_reply(false).await;
    let client = Engine::builder(chat.store.connect())
        .register_remote::<Chat>()
        .client();
    let (client, started_at) = (client.open().await.unwrap(), Instant::now());
    let Answer::Held(held) = client
        .send(any_visit(RUN_ID), ChatEvent::Stop)
        .await
        .unwrap()
    else {
        panic!("the exit does not wait for the partial answer");
    };
    assert_eq!(held.answer().await.unwrap().states, ["Idle"]);
    assert_eq!(started_at.elapsed().as_secs(), 0);
    assert_eq!(
        chat.load_messages().await[1],
        Message::assistant(PARTIAL_TEXT)
    );
    assert!(chat.engine.show(RUN_ID).await.unwrap().usage.output_tokens > 0);
}

#[tokio::test(start_paused = true)]
async fn partial_answer_of_an_encrypted_conversation_is_kept() {
    let chat = start_stalled_reply(true).await;
    chat.send(ChatEvent::Stop).await.unwrap();
    let log = wait_until_idle(&chat.engine)
        .await
        .conversation
        .messages()
        .clone();
    assert!(
        chat.engine.tail(&log, 1).await.unwrap()[0]
            .as_secret()
            .is_some()
    );
    say(&chat.engine, Message::user("Continue.").encrypt()).await;
    assert_eq!(chat.wait_for_outcome().await, Ok(1));
    assert_eq!(chat.script.requests()[0].messages[1].text(), PARTIAL_TEXT);
}

#[tokio::test(start_paused = true)]
async fn interrupting_message_follows_the_partial_answer() {
    let chat = start_stalled_reply(false).await;
    let text = "A short one.".to_owned();
    chat.send(ChatEvent::Interrupt { text }).await.unwrap();
    assert_eq!(chat.wait_for_outcome().await, Ok(1));
    let expected = ["Tell a story.", PARTIAL_TEXT, "A short one.", ANSWER];
    assert_eq!(list_texts(&chat.load_messages().await), expected);
}

#[tokio::test(start_paused = true)]
async fn deferred_message_waits_for_the_answer() {
    let calls = build_calls(&[("write", TakeFiveSeconds)]);
    let chat = ChatFixture::start([calls, Reply::text("Written.")]).await;
    chat.say("Write.").await;
    chat.wait_for_start("write").await;
    let message = Message::user("Thanks.").into();
    assert_matches!(
        chat.send(ChatEvent::Say { message }).await,
        Ok(Answer::Held(_))
    );
    assert_eq!(chat.wait_for_outcome().await, Ok(1));
    let expected = ["Write.", "", "", "Written.", "Thanks.", ANSWER];
    assert_eq!(list_texts(&chat.load_messages().await), expected);
}

#[tokio::test(start_paused = true)]
async fn stop_drops_harmless_calls_and_keeps_the_results_of_the_others() {
    let calls = [
        ("read", Succeed),
        ("read", Hang),
        ("write", TakeFiveSeconds),
        ("charge", WatchCancellation),
    ];
    let chat = ChatFixture::start([build_calls(&calls)]).await;
    chat.say("Go.").await;
    chat.wait_for_start("charge").await;
    chat.send(ChatEvent::Stop).await.unwrap();
    assert_eq!(wait_until_idle(&chat.engine).await.outcome, None);
    assert_eq!(chat.script.requests().len(), 1);

    let messages = chat.load_messages().await;
    assert_eq!(messages.last().unwrap().role, Role::Tool);
    let results: Vec<_> = messages.iter().flat_map(Message::tool_results).collect();
    assert_result(results[0], false, "read succeeded");
    assert_result(results[1], true, "interrupted");
    assert_result(results[2], false, "write succeeded");
    assert_result(results[3], true, "cancelled");
}

#[tokio::test(start_paused = true)]
async fn limit_is_reported_after_a_kill_in_mid_reply() {
    let stalled = Arc::new(Notify::new());
    let model = Model::new(StallingProvider(stalled.clone(), Script::default()));
    // The lost attempt is charged its reservation, which is over this limit.
    let replace_agent = |_| build_agent(model, &Arc::default()).max_tokens(10);
    let mut chat = ChatFixture::start_with([], Conversation::new(), replace_agent).await;
    chat.say("Tell a story.").await;
    stalled.notified().await;
    chat.restart_worker().await;
    assert_eq!(chat.wait_for_outcome().await, Err(Limit::Tokens.into()));
}
