//! An agent as another's tool.

use std::iter::repeat_n;
use std::sync::Arc;

use serde_json::json;
use staterail::agent::states::AwaitingApproval;
use staterail::agent::{Agent, Limit, Subagent, SubagentEvent};
use staterail::engine::{Query, RunSummary};
use staterail::llm::{Conversation, Message, Model, Reply, Script};
use staterail::store::Status;
use staterail::{Engine, any_visit};
use staterail_tests::wait_until;

use crate::agent::approvals::{build_email, get_approval_id};
use crate::agent::fixture::Behavior::Succeed;
use crate::agent::fixture::{
    Chat, ChatEvent, ChatFixture, ConfigureAgent, RUN_ID, TestAgent, assert_result, build_agent,
    build_calls, list_last_results, wait_until_idle,
};
use crate::agent::limits::build_prices;

pub fn build_delegation(name: &str, task: &str) -> Reply {
    Reply::tool_call(name, json!({ "task": task }))
}

pub fn build_child(script: &Script) -> TestAgent {
    build_agent(Model::new(script.clone()), &Arc::default()).system("You research.")
}

async fn start_with_child(
    child: TestAgent,
    configure: impl FnOnce(TestAgent) -> TestAgent,
) -> ChatFixture {
    let reply = build_delegation("research", "Find X.").costing(100, 0);
    ChatFixture::start_with([reply], Conversation::new(), |agent| {
        configure(agent.subagent("research", "Research a topic.", child))
    })
    .await
}

pub async fn find_child(engine: &Engine) -> Option<RunSummary> {
    let page = engine.find(&Query::new().parent(RUN_ID)).await.unwrap();
    page.runs.into_iter().next().map(|run| run.summary)
}

/// Returns the child's run ID, and the approval ID of its call.
async fn wait_for_child_approval(engine: &Engine) -> (String, String) {
    wait_until("the child's approval", async || {
        let run_id = find_child(engine).await?.id.to_string();
        let snapshot = engine.snapshot::<Subagent>(&run_id).await.unwrap();
        let batch = snapshot.get::<AwaitingApproval>()?.batch;
        Some((run_id, get_approval_id(&batch.calls()[0])))
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn subagents_nest_as_child_runs_with_their_own_conversations() {
    let inner = Script::new([Reply::text("X is 42.").costing(1, 0)]);
    let outer = Script::new([
        build_delegation("research", "Compute X.").costing(10, 0),
        Reply::text("It is 42.").costing(10, 0),
    ]);
    let grandchild = Agent::new(Model::new(inner.clone()), (), ());
    let child = build_child(&outer).subagent("research", "Compute.", grandchild);
    let chat = start_with_child(child, |agent| agent).await;
    assert_eq!(chat.ask("What is X?").await, Ok(5));

    assert_eq!(inner.requests()[0].messages, [Message::user("Compute X.")]);
    assert_eq!(outer.requests()[0].messages, [Message::user("Find X.")]);
    assert_eq!(outer.requests()[0].instructions, "You research.");
    assert_eq!(chat.list_last_results()[0].content, "It is 42.");
    let child = find_child(&chat.engine).await.unwrap();
    assert_eq!(chat.engine.show(&child.id).await.unwrap().usage.total(), 21);
}

#[tokio::test(start_paused = true)]
async fn subagent_gets_a_share_of_each_limit() {
    let configurations: [(ConfigureAgent, _); 3] = [
        (|agent| agent.max_turns(7), "`max_turns`"),
        (|agent| agent.max_tokens(6100), "`max_tokens`"),
        (
            |agent| agent.max_cost(6.0).prices(build_prices(1000.0)),
            "`max_cost`",
        ),
    ];
    for (configure, expected) in configurations {
        let script = Script::new(repeat_n(
            build_calls(&[("read", Succeed)]).costing(1000, 0),
            9,
        ));
        let chat = start_with_child(build_child(&script), configure).await;
        assert!(chat.ask("Go.").await.is_ok());
        assert_eq!(script.requests().len(), 3);
        assert_result(&chat.list_last_results()[0], true, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn usage_of_a_subagent_counts_against_its_parent() {
    let configurations: [(ConfigureAgent, _); 2] = [
        (|agent| agent.max_tokens(5000), Limit::Tokens),
        (
            |agent| agent.max_cost(5.0).prices(build_prices(1000.0)),
            Limit::Cost,
        ),
    ];
    for (configure, limit) in configurations {
        let script = Script::new([Reply::text("Found.").costing(5000, 0)]);
        let chat = start_with_child(build_child(&script), configure).await;
        assert_eq!(chat.ask("Go.").await, Err(limit.into()));
        assert_eq!(chat.script.requests().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn call_of_a_subagent_is_approved_on_its_own_run() {
    let script = Script::new([build_email("ann"), Reply::text("Sent.")]);
    let chat = start_with_child(build_child(&script), |agent| agent).await;
    chat.say("Go.").await;
    let (run_id, approval_id) = wait_for_child_approval(&chat.engine).await;
    let approval = SubagentEvent::ApproveCall { approval_id };
    chat.engine.send(any_visit(run_id), approval).await.unwrap();
    assert_eq!(chat.wait_for_outcome().await, Ok(4));
    assert_eq!(chat.list_last_results()[0].content, "Sent.");
}

#[tokio::test(start_paused = true)]
async fn terminated_subagent_is_an_error_for_the_model() {
    let script = Script::new([build_email("ann")]);
    let chat = start_with_child(build_child(&script), |agent| agent).await;
    chat.say("Go.").await;
    let (run_id, _) = wait_for_child_approval(&chat.engine).await;
    chat.engine
        .terminate(&run_id, "a test", "ops")
        .await
        .unwrap();
    assert!(chat.wait_for_outcome().await.is_ok());
    assert_result(&chat.list_last_results()[0], true, "ended without a result");
}

#[tokio::test(start_paused = true)]
async fn stop_terminates_the_subagent() {
    let script = Script::new([build_email("ann")]);
    let chat = start_with_child(build_child(&script), |agent| agent).await;
    chat.say("Go.").await;
    wait_for_child_approval(&chat.engine).await;
    chat.send(ChatEvent::Stop).await.unwrap();
    wait_until_idle(&chat.engine).await;
    wait_until("the child's termination", async || {
        (find_child(&chat.engine).await?.status == Status::Terminated).then_some(())
    })
    .await;
    assert_eq!(chat.ask("What happened?").await, Ok(1));
    assert_result(&chat.list_last_results()[0], true, "interrupted");
}

#[tokio::test(start_paused = true)]
async fn unregistered_subagent_fails_with_the_fix() {
    let mut chat = start_with_child(build_child(&Script::default()), |agent| agent).await;
    chat.engine.shutdown().await.unwrap();
    let builder = Engine::builder(chat.store.connect()).register::<Chat>(chat.agent.clone());
    chat.engine = builder.open().await.unwrap();
    let error = chat.ask("Go.").await.unwrap_err().to_string();
    assert!(
        error.contains(".register::<Subagent>(agent.subagents())"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn subagent_has_the_conversation_budget_of_its_parent() {
    let export = Reply::tool_call("export", json!({ "byte_count": 30_000 }));
    let script = Script::new([export, Reply::text("Too large.")]);
    let reply = build_delegation("research", "Find X.");
    let chat = ChatFixture::start_with([reply], Conversation::new().budget(8_000), |agent| {
        agent.subagent("research", "Research a topic.", build_child(&script))
    })
    .await;
    assert_eq!(chat.ask("What is X?").await, Ok(4));
    let results = list_last_results(&script.requests()[1]);
    assert_result(&results[0], true, "the limit is 4000");
}
