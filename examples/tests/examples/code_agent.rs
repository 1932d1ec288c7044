//! The `code_agent` workflow, with its real tools.

use std::assert_matches;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use staterail::any_visit;
use staterail::llm::{Message, Model, OnText, Provider, Reply, Request, Script, async_trait};
use staterail::testing::Kit;
use staterail_examples::code_agent::phase::{Copying, Review};
use staterail_examples::code_agent::states::{GaveUp, Paused};
use staterail_examples::code_agent::{CodeAgent, CodeAgentEvent, Job, Services, build_fake_model};
use tokio::sync::Notify;

use crate::edges;

const RUN_ID: &str = "../job";
const COPY_NAME: &str = "code-agent-_2e_2e_2fjob";

async fn start_agent(directory: &Path, model: Model, rustc: &str) -> Kit {
    let services = Services::new(model, directory.into(), rustc.into());
    let kit = Kit::open(|engine| engine.register::<CodeAgent>(services));
    let kit = kit.await.unwrap();
    let start = kit.start::<CodeAgent>(RUN_ID, Job::default(), Copying);
    start.await.unwrap();
    kit
}

/// Approves until the run ends.
async fn approve_all(kit: &Kit) -> CodeAgent {
    while let Ok(review) = kit.wait_for::<CodeAgent, Review>(RUN_ID).await {
        review.approve().await.unwrap();
    }
    let end = kit.finished::<CodeAgent>(RUN_ID).await.unwrap();
    end.state().clone()
}

async fn count_edges<const N: usize>(kit: &Kit, names: [&str; N]) -> [usize; N] {
    let edges = edges(kit, RUN_ID).await;
    names.map(|name| edges.iter().filter(|edge| *edge == name).count())
}

#[tokio::test]
async fn agent_fixes_the_project_across_a_pause_and_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let kit = start_agent(directory.path(), build_fake_model(), "rustc").await;
    let review = kit.wait_for::<CodeAgent, Review>(RUN_ID).await.unwrap();
    let (source, copy) = (review.state().source, directory.path().join(COPY_NAME));
    assert!(source.contains("sort_by"));
    assert_eq!(fs::read_to_string(copy.join("stats.rs")).unwrap(), source);
    assert_eq!(fs::read_dir(copy).unwrap().count(), 2, "nothing is built");
    review.pause().await.unwrap();
    kit.restart().await;

    let paused = kit.wait_for::<CodeAgent, Paused>(RUN_ID).await.unwrap();
    let _ = paused.resume().await.unwrap();
    let review = kit.wait_for::<CodeAgent, Review>(RUN_ID).await.unwrap();
    assert_eq!(review.state().source, source);

    let end = approve_all(&kit).await;
    assert_matches!(end, CodeAgent::Finished { summary } if summary.contains("median"));
    assert_eq!(count_edges(&kit, ["approve", "fix"]).await, [2, 1]);
    assert!(kit.replay(RUN_ID).await.unwrap().agrees());
}

/// Never answers the first message.
struct StalledProvider(Arc<Notify>);

#[async_trait]
impl Provider for StalledProvider {
    fn name(&self) -> &str {
        "stalled"
    }

    async fn complete(&self, request: &Request, on_text: OnText<'_>) -> Reply {
        if request.messages.len() == 1 {
            on_text("First, I");
            self.0.notify_one();
            std::future::pending().await
        }
        Reply::text(Vec::from_iter(request.messages[1..].iter().map(Message::text)).join(" / "))
    }
}

#[tokio::test]
async fn pause_during_a_reply_keeps_its_text_and_resumes() {
    let (directory, started) = (tempfile::tempdir().unwrap(), Arc::new(Notify::new()));
    let model = Model::new(StalledProvider(started.clone()));
    let kit = start_agent(directory.path(), model, "rustc").await;
    started.notified().await;
    let _ = (kit.send(any_visit(RUN_ID), CodeAgentEvent::Pause).await).unwrap();
    let paused = kit.wait_for::<CodeAgent, Paused>(RUN_ID).await.unwrap();
    let _ = paused.resume().await.unwrap();
    let review = kit.wait_for::<CodeAgent, Review>(RUN_ID).await.unwrap();
    assert_eq!(review.context().summary, "First, I / Continue.");
}

#[tokio::test]
async fn fix_loop_is_bounded_and_the_model_reads_each_feedback() {
    let directory = tempfile::tempdir().unwrap();
    let script = Script::new(vec![Reply::text("Nothing to change."); 5]);
    let kit = start_agent(directory.path(), Model::new(script.clone()), "rustc").await;
    let review = kit.wait_for::<CodeAgent, Review>(RUN_ID).await.unwrap();
    let _ = review.reject("Sort first.".into()).await.unwrap();

    let expected = "the tests still fail after 3 fixes";
    assert_matches!(approve_all(&kit).await, CodeAgent::GaveUp { reason } if reason == expected);
    assert_eq!(count_edges(&kit, ["approve"]).await, [4]);
    let get_feedback = |index: usize| script.requests()[index].messages.last().unwrap().text();
    assert!(get_feedback(1).ends_with("Sort first.") && get_feedback(2).contains("FAILED"));
}

#[tokio::test]
async fn missing_compiler_is_retried_in_a_state_of_its_own() {
    let directory = tempfile::tempdir().unwrap();
    let rustc = directory.path().join("no-such-compiler");
    let kit = start_agent(
        directory.path(),
        build_fake_model(),
        rustc.to_str().unwrap(),
    )
    .await;
    let end = approve_all(&kit).await;
    assert_matches!(end, CodeAgent::GaveUp { reason } if reason.contains("cannot run rustc"));
    let counts = count_edges(&kit, ["approve", "record_failure", "retry_tests"]).await;
    assert_eq!(counts, [1, 4, 3]);
}

#[tokio::test]
async fn token_budget_stops_an_agent_that_only_reads() {
    let directory = tempfile::tempdir().unwrap();
    let reply = Reply::tool_call("read_file", json!({ "file": "tests.rs" })).costing(20_000, 0);
    let script = Script::new(vec![reply; 4]);
    let kit = start_agent(directory.path(), Model::new(script.clone()), "rustc").await;
    let stopped = kit.wait_for::<CodeAgent, GaveUp>(RUN_ID).await.unwrap();
    assert!(stopped.state().reason.contains("max_tokens"));
    assert_eq!(script.requests().len(), 3);
}

#[tokio::test]
async fn model_can_neither_leave_the_copy_nor_approve_itself() {
    let directory = tempfile::tempdir().unwrap();
    let calls = Reply::tool_call("read_file", json!({ "file": "../runs.db" }))
        .with_tool_call("write_source", json!({ "file": "tests.rs", "source": "" }))
        .with_tool_call("approve", json!({}));
    let script = Script::new([calls, Reply::text("Done.")]);
    let kit = start_agent(directory.path(), Model::new(script.clone()), "rustc").await;
    let review = kit.wait_for::<CodeAgent, Review>(RUN_ID).await.unwrap();
    assert!(review.state().source.contains("fn median"));
    let messages = &script.requests()[1].messages;
    let results = messages.iter().flat_map(|message| message.tool_results());
    assert_eq!(results.filter(|result| result.is_error).count(), 3);
}

#[test]
fn code_under_review_cannot_hide_behind_terminal_escapes() {
    let shown = staterail_examples::printable("evil();\r\u{1b}[2K\u{202e}\"é\"\n");
    assert_eq!(shown, "evil();\\r\\u{1b}[2K\\u{202e}\"é\"\n");
}
