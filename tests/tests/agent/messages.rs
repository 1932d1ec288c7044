//! The conversation through the loop: its encryption, its window, and what a turn stores.

use std::sync::{Arc, Mutex};

use serde_json::json;
use staterail::agent::ToolArguments;
use staterail::data::Secret;
use staterail::engine::Query;
use staterail::llm::{Conversation, Message, Model, Reply, Request, Role, Script};
use staterail::store::internal::*;
use staterail::store::*;
use staterail::{Engine, Error};
use staterail_tests::store::{Proxy, paused};

use crate::agent::approvals::{build_approval, build_email, get_approval_id, list_recipients};
use crate::agent::fixture::Behavior::{FailTwice, Succeed};
use crate::agent::fixture::{
    ANSWER, Chat, ChatEvent, ChatFixture, Idle, RUN_ID, TestAgent, assert_result, build_agent,
    build_calls, open_engine, say, start_chat, wait_until_idle,
};
use crate::agent::subagents::{build_child, build_delegation};

/// Keeps each change that writes a run.
struct RecordingStore(Arc<dyn Store>, Mutex<Vec<Arc<Change>>>);

impl Proxy for RecordingStore {
    fn inner(&self) -> &dyn Store {
        &*self.0
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        let changes = batch.iter().filter(|change| !change.runs.is_empty());
        self.1.lock().unwrap().extend(changes.cloned());
        self.0.commit(batch).await
    }
}

impl RecordingStore {
    async fn open(inner: Arc<dyn Store>, agent: &TestAgent) -> (Arc<Self>, Engine) {
        let store = Arc::new(Self(inner, Mutex::default()));
        let engine = open_engine(Engine::builder(store.store()), agent).await;
        (store, engine)
    }

    fn take_writes(&self) -> Vec<RunWrite> {
        let changes = std::mem::take(&mut *self.1.lock().unwrap());
        changes
            .iter()
            .flat_map(|change| change.runs.clone())
            .collect()
    }
}

fn contains_text(write: &RunWrite, text: &str) -> bool {
    let mut rows: Vec<&[u8]> = vec![&write.checkpoint];
    rows.extend(write.history.iter().map(|entry| &entry.bytes[..]));
    rows.extend(write.chunks.iter().map(|chunk| &chunk.bytes[..]));
    rows.extend(write.attachments.new.iter().map(|row| &row.bytes[..]));
    rows.iter()
        .any(|row| String::from_utf8_lossy(row).contains(text))
}

#[tokio::test(start_paused = true)]
async fn encrypted_conversation_stores_no_content_in_the_clear() {
    // The parent never holds the subagent's tool call or its result.
    let child = Script::new([
        Reply::tool_call("get_weather", json!({ "city": "PRIVATE town" })),
        Reply::text("PRIVATE finding"),
    ]);
    let calls = build_calls(&[("charge", FailTwice)])
        .with_tool_call("get_weather", json!({ "city": "PRIVATE city" }))
        .with_tool_call("get_weather", json!({ "PRIVATE": 1 }))
        .with_tool_call("send_email", json!({ "to": "PRIVATE ann" }))
        .with_tool_call("send_email", json!({ "to": "PRIVATE bob" }))
        .with_tool_call("send_email", json!({ "to": "PRIVATE cat" }));
    let replies = [
        build_delegation("research", "PRIVATE task"),
        calls,
        Reply::text("PRIVATE answer"),
    ];
    let mut chat = ChatFixture::start_with(replies, Conversation::new().encrypted(), |agent| {
        agent.subagent("research", "Research.", build_child(&child))
    })
    .await;
    chat.engine.shutdown().await.unwrap();
    let store;
    (store, chat.engine) = RecordingStore::open(chat.store.connect(), &chat.agent).await;

    say(&chat.engine, Message::user("PRIVATE question").encrypt()).await;
    let calls = chat.wait_for_pending_calls().await;
    let edit = |index: usize, arguments: ToolArguments| {
        let approval_id = get_approval_id(&calls[index]);
        chat.send(ChatEvent::EditCall {
            approval_id,
            arguments,
        })
    };
    let encrypt = |to: &str| ToolArguments::Encrypted(Secret::new(&json!({ "to": to })));
    assert!(matches!(
        edit(0, json!({ "to": "PRIVATE" }).into()).await,
        Err(Error::Refused(_))
    ));
    edit(0, encrypt("PRIVATE amy")).await.unwrap();
    edit(1, encrypt("x")).await.unwrap();
    let (approval_id, reason) = (get_approval_id(&calls[2]), None);
    chat.send(ChatEvent::RejectCall {
        approval_id,
        reason,
    })
    .await
    .unwrap();
    assert_eq!(chat.wait_for_outcome().await, Ok(5));

    assert_eq!(list_recipients(&chat), ["PRIVATE amy"]);
    let results = chat.list_last_results();
    assert_result(&results[1], false, "PRIVATE city");
    assert_result(&results[4], true, "arguments are invalid");
    assert_result(&results[4], true, r#"changed the arguments to {"to":"x"}"#);
    let writes = store.take_writes();
    assert!(
        writes
            .iter()
            .any(|write| contains_text(write, "send_email"))
    );
    for text in ["PRIVATE", "busy"] {
        assert!(
            !writes.iter().any(|write| contains_text(write, text)),
            "{text}"
        );
    }

    chat.engine.erase_secrets(RUN_ID).await.unwrap();
    let subagents = chat.engine.find(&Query::new().parent(RUN_ID)).await;
    let subagent_id = &subagents.unwrap().runs[0].id;
    assert_eq!(chat.engine.erase_secrets(subagent_id).await.unwrap(), 0);
    say(&chat.engine, Message::user("Hello again.").encrypt()).await;
    assert_eq!(chat.wait_for_outcome().await, Ok(1));
    let messages = format!("{:?}", chat.script.requests().last().unwrap().messages);
    assert!(
        messages.contains("(erased)") && !messages.contains("PRIVATE"),
        "{messages}"
    );
}

#[tokio::test(start_paused = true)]
async fn call_whose_arguments_were_erased_does_not_run() {
    let chat = ChatFixture::start([build_email("ann")]).await;
    say(&chat.engine, Message::user("Write.").encrypt()).await;
    let calls = chat.wait_for_pending_calls().await;
    chat.engine.erase_secrets(RUN_ID).await.unwrap();
    chat.send(build_approval(&calls[0])).await.unwrap();
    assert_eq!(chat.wait_for_outcome().await, Ok(2));
    assert!(list_recipients(&chat).is_empty());
}

/// Runs 20 exchanges, each with parallel calls, under a small budget. Returns all requests.
async fn run_long_chat(configure: fn(TestAgent) -> TestAgent) -> Vec<Request> {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let recorded = requests.clone();
    let model = Model::from_fn("rules", move |request| {
        recorded.lock().unwrap().push(request.clone());
        match request.messages.last().unwrap().role {
            _ if request.tools.is_empty() => Reply::text("They read rows."),
            Role::User => build_calls(&[("read", Succeed); 2]),
            _ => Reply::text(ANSWER),
        }
    });
    let replace_agent = |_| configure(build_agent(model, &Arc::default()));
    let chat = ChatFixture::start_with([], Conversation::new().budget(600), replace_agent).await;
    for index in 0..20 {
        chat.say(&format!("Read row {index}.")).await;
        chat.engine.wait_for::<Chat, Idle>(RUN_ID).await.unwrap();
    }
    assert_eq!(chat.wait_for_outcome().await, Ok(2));
    requests.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn window_has_whole_turns_and_a_stable_prefix() {
    for has_summary in [true, false] {
        let configure: fn(TestAgent) -> TestAgent = match has_summary {
            true => |agent| agent,
            false => TestAgent::without_summary,
        };
        let (summaries, turns): (Vec<_>, Vec<_>) = (run_long_chat(configure).await.into_iter())
            .partition(|request| request.tools.is_empty());
        assert_eq!((turns.len(), !summaries.is_empty()), (40, has_summary));
        let first_text = turns.last().unwrap().messages[0].text();
        assert_eq!(first_text.contains("They read rows."), has_summary);

        let mut move_count = 0;
        for [previous, next] in turns.array_windows() {
            assert_eq!(
                (&previous.tools, &previous.instructions),
                (&next.tools, &next.instructions)
            );
            move_count += usize::from(!next.messages.starts_with(&previous.messages));
            let calls = next.messages.iter().flat_map(Message::tool_calls);
            let results: Vec<_> = next
                .messages
                .iter()
                .flat_map(Message::tool_results)
                .collect();
            assert!(
                calls
                    .map(|call| &call.id)
                    .eq(results.iter().map(|result| &result.call_id))
            );
            assert!(results.iter().all(|result| !result.is_error));
        }
        assert!((1..=6).contains(&move_count), "{move_count}");
    }
}

#[tokio::test(start_paused = true)]
async fn turn_stores_the_same_bytes_at_message_10_and_10_000() {
    let mut measurements = Vec::new();
    for message_count in [10, 10_000] {
        let replies = [build_calls(&[("read", Succeed)]), Reply::text(ANSWER)];
        let model = Model::new(Script::new(replies.map(|reply| reply.costing(100, 10))));
        let agent = build_agent(model, &Arc::default()).without_summary();
        let database = paused();
        let (store, engine) = RecordingStore::open(database.connect(), &agent).await;
        let mut conversation = Conversation::new().budget(300);
        conversation.extend((0..message_count).map(|_| Message::user("Hello.")));
        start_chat(&engine, conversation).await;
        store.take_writes();

        say(&engine, Message::user("Read.").into()).await;
        assert_eq!(wait_until_idle(&engine).await.outcome, Some(Ok(2)));
        let writes = store.take_writes();
        let rows = writes.iter().flat_map(|write| &write.attachments.new);
        let row_sizes: Vec<_> = rows.map(|row| row.bytes.len()).collect();
        let byte_count: usize = writes.iter().map(RunWrite::byte_count).sum();
        measurements.push((writes.len(), row_sizes, byte_count));
    }
    let (short, long) = (&measurements[0], &measurements[1]);
    assert_eq!((short.0, &short.1, short.1.len()), (long.0, &long.1, 4));
    // The conversation's three counters are longer integers in each checkpoint.
    assert!(long.2.abs_diff(short.2) <= 8 * short.0, "{measurements:?}");
}
