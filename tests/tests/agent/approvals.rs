//! Approving, editing and rejecting calls.

use std::assert_matches;

use serde_json::{Value, json};
use staterail::agent::{ApprovalError, PreparedCall};
use staterail::llm::{Conversation, Reply};
use staterail::{Error, any_visit};

use crate::agent::fixture::Behavior::Succeed;
use crate::agent::fixture::{
    ChatEvent, ChatFixture, RUN_ID, TestAgent, assert_result, build_calls,
};

pub fn get_approval_id(call: &PreparedCall) -> String {
    call.approval_id().unwrap().to_owned()
}

pub fn build_approval(call: &PreparedCall) -> ChatEvent {
    let approval_id = get_approval_id(call);
    ChatEvent::ApproveCall { approval_id }
}

fn build_edit(call: &PreparedCall, arguments: Value) -> ChatEvent {
    let (approval_id, arguments) = (get_approval_id(call), arguments.into());
    ChatEvent::EditCall {
        approval_id,
        arguments,
    }
}

pub fn build_email(to: &str) -> Reply {
    Reply::tool_call("send_email", json!({ "to": to }))
}

pub fn list_recipients(chat: &ChatFixture) -> Vec<String> {
    let starts = chat.backend.list_starts("send_email");
    let mut recipients: Vec<_> = starts.into_iter().map(|start| start.key).collect();
    recipients.sort();
    recipients
}

async fn expect_refusal(chat: &ChatFixture, event: ChatEvent) -> ApprovalError {
    let Err(Error::Refused(refused)) = chat.send(event).await else {
        panic!("the event is not refused");
    };
    refused.downcast_error::<ApprovalError>().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn each_call_is_approved_edited_or_rejected() {
    let reply = ["ann", "bob", "cat"]
        .iter()
        .fold(build_calls(&[("write", Succeed)]), |reply, to| {
            reply.with_tool_call("send_email", json!({ "to": to }))
        });
    let mut chat = ChatFixture::start([reply]).await;
    chat.say("Write to them.").await;
    let calls = chat.wait_for_pending_calls().await;
    assert_eq!(
        calls[0].arguments().as_plain(),
        Some(&json!({ "to": "ann" }))
    );

    // One token serves all three decisions.
    let view = chat.engine.show(RUN_ID).await.unwrap();
    let accepted = view
        .accepted
        .iter()
        .find(|event| event.event == "approve_call");
    let token = &accepted.unwrap().token;
    chat.engine
        .send(token.clone(), build_approval(&calls[0]))
        .await
        .unwrap();
    let edit = json!({ "approval_id": get_approval_id(&calls[1]), "arguments": { "plain": { "to": "ben" } } });
    chat.engine
        .send_json(token.clone(), "edit_call", edit)
        .await
        .unwrap();
    chat.restart_worker().await;
    assert_eq!(
        chat.backend.count_starts("write") + list_recipients(&chat).len(),
        0
    );
    let (approval_id, reason) = (get_approval_id(&calls[2]), Some("Not her.".to_owned()));
    let rejection = ChatEvent::RejectCall {
        approval_id,
        reason,
    };
    chat.engine.send(token.clone(), rejection).await.unwrap();

    assert_eq!(chat.wait_for_outcome().await, Ok(2));
    assert_eq!(list_recipients(&chat), ["ann", "ben"]);
    let results = chat.list_last_results();
    assert_result(&results[0], false, "write succeeded");
    assert_eq!(results[1].content, "Done.");
    assert_result(
        &results[2],
        false,
        r#"changed the arguments to {"to":"ben"}"#,
    );
    assert_result(&results[3], true, "did not run. Their reason: Not her.");
}

#[tokio::test(start_paused = true)]
async fn invalid_edit_is_refused_and_the_call_stays_pending() {
    let chat = ChatFixture::start([build_email("ann")]).await;
    chat.say("Write.").await;
    let calls = chat.wait_for_pending_calls().await;
    for arguments in [
        json!({ "to": "x" }),
        json!({ "to": "ann", "cc": "bob" }),
        json!(null),
    ] {
        let error = expect_refusal(&chat, build_edit(&calls[0], arguments)).await;
        assert_matches!(error, ApprovalError::InvalidArguments { .. });
    }
    assert_eq!(chat.wait_for_pending_calls().await, calls);
}

#[tokio::test(start_paused = true)]
async fn decision_applies_only_to_the_call_that_was_shown() {
    let first = build_email("ann").with_tool_call("send_email", json!({ "to": "bob" }));
    let chat = ChatFixture::start([first, build_email("everyone")]).await;
    chat.say("Write.").await;
    let calls = chat.wait_for_pending_calls().await;
    chat.send(build_approval(&calls[0])).await.unwrap();
    let late_edit = build_edit(&calls[0], json!({ "to": "everyone" }));
    assert_eq!(
        expect_refusal(&chat, late_edit).await,
        ApprovalError::NotPending
    );
    chat.send(build_approval(&calls[1])).await.unwrap();

    // The next turn has a pending call at the same index.
    assert_eq!(chat.wait_for_pending_calls().await.len(), 1);
    assert_eq!(
        expect_refusal(&chat, build_approval(&calls[0])).await,
        ApprovalError::NotPending
    );
    assert_eq!(list_recipients(&chat), ["ann", "bob"]);
}

#[tokio::test(start_paused = true)]
async fn exit_during_approval_tells_the_model_that_nothing_ran() {
    let reply =
        build_calls(&[("write", Succeed)]).with_tool_call("send_email", json!({ "to": "ann" }));
    let chat = ChatFixture::start([reply]).await;
    chat.say("Write.").await;
    chat.wait_for_pending_calls().await;
    let text = "Never mind.".to_owned();
    chat.engine
        .send(any_visit(RUN_ID), ChatEvent::Interrupt { text })
        .await
        .unwrap();
    assert_eq!(chat.wait_for_outcome().await, Ok(1));
    let results = chat.list_last_results();
    assert_result(&results[0], true, "did not run");
    assert_result(&results[1], true, "did not run");
    assert_eq!(
        chat.backend.count_starts("write") + list_recipients(&chat).len(),
        0
    );
}

#[tokio::test(start_paused = true)]
async fn large_edit_does_not_count_against_the_result() {
    let limit_results = |agent: TestAgent| agent.max_result_tokens(100);
    let conversation = Conversation::new();
    let chat = ChatFixture::start_with([build_email("ops")], conversation, limit_results).await;
    chat.say("Go.").await;
    let calls = chat.wait_for_pending_calls().await;
    let edit = build_edit(&calls[0], json!({ "to": "x".repeat(10_000) }));
    chat.send(edit).await.unwrap();

    assert_eq!(chat.wait_for_outcome().await, Ok(2));
    assert_result(&chat.list_last_results()[0], false, "changed the arguments");
}
