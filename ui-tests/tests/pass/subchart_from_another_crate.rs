//! A generic subchart of another crate, nested with two type arguments in a stored workflow.
#![deny(warnings)]

use serde::{Deserialize, Serialize};
use staterail::{In, Outcome, Snapshot, States, Workflow, workflow};
use staterail_ui_subchart_library::states::Answered;
use staterail_ui_subchart_library::{ToolLoop, Toolset, Transcript, Upload};

#[derive(Clone)]
struct SearchTools;

impl Toolset for SearchTools {
    type Call = String;
    type Services = ();
    const MAX_TURNS: u32 = 1;
    fn generate((): &(), _: usize) -> Vec<String> { Vec::new() }
    fn call((): &(), query: String) -> String { query }
}

#[derive(Clone)]
struct RefundTools;

impl Toolset for RefundTools {
    type Call = u64;
    type Services = ();
    const MAX_TURNS: u32 = 4;
    fn generate((): &(), _: usize) -> Vec<u64> { Vec::new() }
    fn call((): &(), cents: u64) -> String { cents.to_string() }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Messages(Vec<String>);

impl Transcript for Messages {
    fn results(&self) -> &[String] { &self.0 }
    fn append_results(&mut self, results: Vec<String>) { self.0.extend(results) }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Chat {
    #[state(initial, nested)] Research(ToolLoop<SearchTools>),
    #[state(nested)] Refund(ToolLoop<RefundTools>),
    #[state(done)] Closed,
    #[state(failed)] Broken,
}
use chat::*;

#[workflow(name = "chat", context = Messages, services = ())]
impl Chat {
    #[on(done)] fn start_refund(_: Research) -> Refund { Refund }
    #[auto] fn close(_: In<Refund, Answered>) -> Closed { Closed }
    #[on(done)] fn abandon(_: Refund) -> Broken { Broken }
    #[on(cancel)] fn cancel_research(_: Research) -> Closed { Closed }
    #[on(cancel)] fn cancel_refund(_: Refund) -> Closed { Closed }
    #[on(err)] fn fail_research(_: Research) -> Broken { Broken }
    #[on(err)] fn fail_refund(_: Refund) -> Broken { Broken }
}

// A generic parent passes its parameter on.
#[derive(States, Clone, Serialize, Deserialize)]
#[serde(bound = "")]
enum Assistant<T: Toolset> {
    #[state(initial, nested)] Responding(ToolLoop<T>),
    #[state(done)] Idle,
}

#[workflow(name = "assistant", context = Messages, services = T::Services)]
impl<T: Toolset> Assistant<T> {
    #[on(done)] fn finish(_: assistant::Responding) -> assistant::Idle { assistant::Idle }
    #[on] fn cancel(_: assistant::Responding) -> assistant::Idle { assistant::Idle }
    #[on(err)] fn fail(_: assistant::Responding) -> assistant::Idle { assistant::Idle }
}

// The subchart has regions, and every type in its bound is foreign.
#[derive(States)]
enum Publisher {
    #[state(initial, nested)] Uploading(Upload<String>),
    #[state(done)] Stopped,
}

#[workflow]
impl Publisher {
    #[on] fn stop(_: publisher::Uploading) -> publisher::Stopped { publisher::Stopped }
}

fn main() {
    let uploading = PublisherMachine::new(staterail_ui_subchart_library::Preparing);
    let mut publisher = uploading.into_snapshot();
    publisher.step(PublisherEvent::Attach { body: "report".into() }).unwrap();
    publisher.step(PublisherEvent::Authorize).unwrap();
    assert!(matches!(publisher.state(), Publisher::Uploading(Upload::Ready { body }) if body == "report"));

    let mut chat: Snapshot<Chat> = ChatMachine::new(Messages::default(), Research).into_snapshot();
    for query in ["first", "second"] {
        chat.settle(ChatOutcome::ResearchGenerate(Outcome::Ok(vec![query.into()]))).unwrap();
        assert_eq!(chat.accepted(), ["cancel", "research_approve"]);
        chat.step(ChatEvent::ResearchApprove { edited: None }).unwrap();
        chat.settle(ChatOutcome::ResearchCallTool(Outcome::Ok(vec![query.into()]))).unwrap();
    }
    // `SearchTools::MAX_TURNS` allowed one round.
    assert_eq!(chat.states(), ["Refund.Generating"]);
    assert_eq!(chat.context().0, ["first"]);

    chat.settle(ChatOutcome::RefundGenerate(Outcome::Ok(vec![900]))).unwrap();
    let mut chat: Snapshot<Chat> = serde_json::from_str(&serde_json::to_string(&chat).unwrap()).unwrap();
    assert_eq!(chat.timers().map(|(name, _)| name).collect::<Vec<_>>(), ["refund_expire"]);
    chat.step(ChatEvent::RefundApprove { edited: Some(vec![500]) }).unwrap();
    let ChatAny::RefundCalling(calling) = chat.typed() else { panic!("expected `Refund.Calling`") };
    assert_eq!(calling.state_ref().calls, &[500]);

    let facts = Assistant::<RefundTools>::graph().facts();
    assert!(facts.iter().any(|fact| fact.contains("continue_turn") && fact.contains('4')), "{facts:?}");
    assert!(Chat::graph().mermaid().contains("refund_approve"));
}
