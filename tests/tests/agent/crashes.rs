//! Kills and shutdowns of the worker.

use std::sync::Arc;

use serde_json::json;
use staterail::llm::{Conversation, Message, Model, Reply, Role};
use staterail::testing::{Kit, block_on};

use crate::agent::fixture::Behavior::*;
use crate::agent::fixture::{
    ANSWER, Backend, Chat, ChatFixture, Idle, RUN_ID, UNKNOWN_OUTCOME, assert_result, build_agent,
    build_calls, register_agent, say, start_chat,
};

#[tokio::test(start_paused = true)]
async fn kill_repeats_only_unfinished_calls_that_are_safe_to_repeat() {
    let calls = [
        ("write", Succeed),
        ("read", Succeed),
        ("write", HangOnce),
        ("read", HangOnce),
        ("charge", HangOnce),
    ];
    let mut chat = ChatFixture::start([build_calls(&calls)]).await;
    chat.say("Go.").await;
    staterail_tests::wait_until("two results", async || {
        let view = chat.engine.show(RUN_ID).await.unwrap();
        view.effects
            .iter()
            .any(|effect| effect.settled == 2)
            .then_some(())
    })
    .await;
    chat.restart_worker().await;

    assert_eq!(chat.wait_for_outcome().await, Ok(2));
    let start_counts = ["write", "read", "charge"].map(|name| chat.backend.count_starts(name));
    assert_eq!(start_counts, [2, 3, 2]);
    let results = chat.list_last_results();
    assert_result(&results[2], true, UNKNOWN_OUTCOME);
    for index in [0, 1, 3, 4] {
        assert_result(&results[index], false, "succeeded");
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_hands_over_only_calls_that_are_safe_to_repeat() {
    let calls = [("write", WatchCancellation), ("charge", WatchCancellation)];
    let mut chat = ChatFixture::start([build_calls(&calls)]).await;
    chat.say("Go.").await;
    chat.wait_for_start("charge").await;
    chat.engine.shutdown().await.unwrap();
    chat.restart_worker().await;

    assert_eq!(chat.wait_for_outcome().await, Ok(2));
    assert_eq!(
        ["write", "charge"].map(|name| chat.backend.count_starts(name)),
        [1, 2]
    );
    for result in chat.list_last_results() {
        assert_result(&result, false, "succeeded");
    }
}

#[test]
fn crash_at_any_point_starts_a_side_effect_at_most_once() {
    let build_model = |first_reply: Reply| {
        Model::from_fn("rules", move |request| {
            match request.messages.last().unwrap().role {
                Role::User => first_reply.clone(),
                _ => Reply::text(ANSWER),
            }
        })
    };
    let (backend, child_backend) = (Arc::<Backend>::default(), Arc::<Backend>::default());
    let write = build_calls(&[("write", Succeed), ("read", Succeed)]);
    let child = build_agent(build_model(write.clone()), &child_backend);
    let model = build_model(write.with_tool_call("research", json!({ "task": "Look." })));
    let agent = build_agent(model, &backend).subagent("research", "Research.", child);

    let test = async |kit: &Kit| {
        backend.clear();
        child_backend.clear();
        start_chat(kit, Conversation::new()).await;
        say(kit, Message::user("Go.").into()).await;
        let run = kit.wait_for::<Chat, Idle>(RUN_ID).await?;
        assert_eq!(run.context().outcome, Some(Ok(4)));
        assert_eq!(run.context().conversation.messages().len(), 6);
        assert!(backend.count_starts("write") <= 1 && child_backend.count_starts("write") <= 1);
        Ok(())
    };
    let setup = |builder| register_agent(builder, &agent);
    assert!(block_on(Kit::restart_everywhere(setup, test)).unwrap() > 20);
}
