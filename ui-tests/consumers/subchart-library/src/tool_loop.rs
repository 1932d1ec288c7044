//! A loop of model turns and approved tool calls.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use staterail::serde::{Deserialize, Serialize};
use staterail::{Data, Either, Io, States, subchart};

const APPROVAL_TIMEOUT: Duration = Duration::from_secs(600);

/// The tools that a `ToolLoop` can call.
pub trait Toolset: Clone + Send + Sync + 'static {
    /// One call of a tool, with its arguments.
    type Call: Data + Clone;
    /// What the tools and the model need.
    type Services: Send + Sync + 'static;
    /// How often the tools' results go back to the model.
    const MAX_TURNS: u32;

    /// The model's next calls. It has finished if there are none.
    fn generate(services: &Self::Services, result_count: usize) -> Vec<Self::Call>;
    /// Runs one call.
    fn call(services: &Self::Services, call: Self::Call) -> String;
}

/// The context that a `ToolLoop` needs.
pub trait Transcript: Send + Sync {
    /// The results so far.
    fn results(&self) -> &[String];
    /// Appends `results`.
    fn append_results(&mut self, results: Vec<String>);
}

/// The loop.
#[derive(States, Clone, Serialize, Deserialize)]
#[states(subchart, module = states)]
#[serde(crate = "staterail::serde", bound = "")]
pub enum ToolLoop<T: Toolset> {
    /// Waiting for the model.
    #[state(initial)]
    Generating,
    /// Waiting for `approve`.
    AwaitingApproval {
        /// The model's calls.
        calls: Vec<T::Call>,
    },
    /// Running the calls.
    #[state(only_via = approve)]
    Calling {
        /// The approved calls.
        calls: Vec<T::Call>,
    },
    /// The model made no more calls.
    #[state(done)]
    Answered,
    /// The turns are used up, or nobody approved.
    #[state(failed)]
    Abandoned,
}
use states::{Abandoned, Answered, AwaitingApproval, Calling, Generating};

#[subchart(context = dyn Transcript, services = T::Services)]
impl<T: Toolset> ToolLoop<T> {
    #[effect(harmless)]
    async fn generate(_: &Generating, ctx: &dyn Transcript, io: Io<T::Services>) -> Vec<T::Call> {
        T::generate(&io, ctx.results().len())
    }

    #[on(generate.ok)]
    fn read_reply(_: Generating, calls: Vec<T::Call>) -> Either<Answered, AwaitingApproval<T>> {
        match calls.is_empty() {
            true => Either::A(Answered),
            false => Either::B(AwaitingApproval { calls }),
        }
    }

    /// Approves the calls, or replaces them with `edited`.
    #[on]
    fn approve(state: AwaitingApproval<T>, edited: Option<Vec<T::Call>>) -> Calling<T> {
        let calls = edited.unwrap_or(state.calls);
        Calling { calls }
    }

    #[after(APPROVAL_TIMEOUT)]
    fn expire(_: AwaitingApproval<T>) -> Abandoned {
        Abandoned
    }

    fn list_calls(state: &Calling<T>) -> Vec<T::Call> {
        state.calls.clone()
    }

    #[effect(each = list_calls)]
    async fn call_tool(_: &Calling<T>, call: T::Call, io: Io<T::Services>) -> String {
        T::call(&io, call)
    }

    #[on(call_tool.ok, max = T::MAX_TURNS)]
    fn continue_turn(_: Calling<T>, results: Vec<String>, ctx: &mut dyn Transcript) -> Generating {
        ctx.append_results(results);
        Generating
    }

    #[on(call_tool.ok)]
    fn give_up(_: Calling<T>) -> Abandoned {
        Abandoned
    }
}
