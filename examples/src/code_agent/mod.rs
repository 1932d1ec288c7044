//! A coding agent: edit, review, test and fix.
//!
//! The editing is an `AgentLoop` over a toolset, nested in a graph that the model cannot change. No
//! tool runs code: only a person's `approve` leads there, and the compiler checks that.

mod fake_model;
pub mod tools;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use staterail::agent::states::{Answered, Failed, OverBudget};
use staterail::agent::{Agent, AgentLoop};
use staterail::llm::{Conversation, Message, Model};
use staterail::{AttemptError, Doubt, EffectError, EffectResult, Failure, History};
use staterail::{Io, States, workflow};

pub use self::fake_model::build_fake_model;
use self::tools::{File, Project, TestReport};
use self::{check::*, phase::*, states::*};

/// The agent as a whole.
#[derive(States, Clone, Debug, Serialize, Deserialize)]
#[states(module = states)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub enum CodeAgent {
    /// At work.
    #[state(initial, nested)]
    Working(Phase),
    /// Stopped, until it resumes in the same phase.
    Paused,
    /// The tests pass.
    #[state(done)]
    Finished { summary: String },
    /// It stopped permanently.
    #[state(failed)]
    GaveUp { reason: String },
}

/// What the agent is working on.
#[derive(States, Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub enum Phase {
    /// Copying the project.
    #[state(initial)]
    Copying,
    /// The model reads and edits, until it answers with a summary.
    #[state(nested, context = conversation, services = agent)]
    Coding(AgentLoop<Project>),
    /// Reading the edited source.
    Collecting,
    /// A person reads the source before it runs.
    Review { source: String },
    /// The code is being tested.
    #[state(nested, only_via = approve)]
    Testing(Check),
}

/// A run of the tests.
#[derive(States, Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub enum Check {
    /// The compiler or the tests are running.
    #[state(initial)]
    Running,
    /// They could not run, and are retried shortly.
    FailedTransient { reason: String },
}

/// The context. Every field has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// The task, the model's turns, and the feedback of reviews and tests.
    pub conversation: Conversation,
    /// The model's latest account of its changes.
    pub summary: String,
    /// The number of failed test runs.
    pub fix_count: u32,
}

/// What the effects use.
pub struct Services {
    agent: Agent<Project>,
    project: Project,
}

impl Services {
    /// Each run's copy of the project is made in `directory`, and compiled with `rustc`.
    pub fn new(model: Model, directory: PathBuf, rustc: PathBuf) -> Self {
        let project = Project { directory, rustc };
        let agent = Agent::new(model, project.clone(), ())
            .system("You maintain a small Rust project. When you are done, say what you changed.")
            .max_tokens(50_000);
        Self { agent, project }
    }
}

const TASK: &str = "Make the tests in tests.rs pass by editing stats.rs.";
const MAX_FIXES: u32 = 3;

#[workflow(name = "code_agent", graph = 2, schema = 2, context = Job, services = Services)]
impl CodeAgent {
    #[effect(retry(attempts = 3, backoff = "1s"))]
    async fn copy(_: &Copying, io: Io<Services>) -> EffectResult<()> {
        Ok(io.project.create_copy(io.run_id()).await?)
    }

    #[on(copy.ok)]
    fn assign_task(_: Copying, job: &mut Job) -> Coding {
        job.conversation.push(Message::user(TASK));
        Coding
    }

    #[auto]
    fn submit(state: Answered, job: &mut Job) -> Collecting {
        job.summary = (state.reply.as_inline().map(Message::text)).unwrap_or_default();
        Collecting
    }

    #[auto]
    fn stop_over_budget(state: OverBudget) -> GaveUp {
        give_up(state.limit)
    }

    #[auto]
    fn stop_failed(state: Failed) -> GaveUp {
        give_up(state.error)
    }

    #[effect(harmless)]
    async fn collect(_: &Collecting, io: Io<Services>) -> EffectResult<String> {
        Ok(io.project.read(io.run_id(), File::Source).await?)
    }

    #[on(collect.ok)]
    fn request_review(_: Collecting, source: String) -> Review {
        Review { source }
    }

    /// Run this source, with your own rights.
    #[on(by = human)]
    fn approve(_: Review) -> Testing {
        Testing
    }

    /// Send the source back without running it.
    #[on(by = human)]
    fn reject(_: Review, job: &mut Job, reason: String) -> Coding {
        let feedback = format!("The reviewer rejected the change: {reason}");
        job.conversation.push(Message::user(feedback));
        Coding
    }

    #[effect(timeout = "3m")]
    async fn test(_: &Running, io: Io<Services>) -> EffectResult<TestReport> {
        io.project.run_tests(io.run_id()).await
    }

    #[guard]
    fn has_passed(report: &TestReport) -> bool {
        report.has_passed
    }

    #[guard]
    fn has_fixes_left(ctx: &Job) -> bool {
        ctx.fix_count < MAX_FIXES
    }

    #[on(test.ok, guard = has_passed)]
    fn finish(_: Running, job: &Job) -> Finished {
        let summary = job.summary.clone();
        Finished { summary }
    }

    #[on(test.ok, bounded_by = has_fixes_left)]
    fn fix(_: Running, job: &mut Job, report: TestReport) -> Coding {
        let feedback = format!("The tests fail:\n{}", report.output);
        job.conversation.push(Message::user(feedback));
        job.fix_count += 1;
        Coding
    }

    #[on(test.ok)]
    fn stop_fixing(_: Running) -> GaveUp {
        give_up(format!("the tests still fail after {MAX_FIXES} fixes"))
    }

    #[on(test.err)]
    fn record_failure(_: Running, failure: Failure<AttemptError>) -> FailedTransient {
        let reason = failure.to_string();
        FailedTransient { reason }
    }

    /// The source was approved and has not changed, so running it again is safe.
    #[on(test.unknown)]
    fn record_doubt(_: Running, doubt: Doubt) -> FailedTransient {
        let reason = doubt.to_string();
        FailedTransient { reason }
    }

    #[after("2s", max = 3)]
    fn retry_tests(_: FailedTransient) -> Running {
        Running
    }

    #[after("2s")]
    fn stop_retrying(state: FailedTransient) -> GaveUp {
        give_up(state.reason)
    }

    #[on(err)]
    fn fail(_: Working, error: EffectError) -> GaveUp {
        give_up(error)
    }

    /// Stop in the current phase.
    #[on]
    fn pause(_: Working) -> Paused {
        Paused
    }

    // The loop first stores the partial reply or the tools' results.
    #[on(pause)]
    fn pause_coding(_: Coding, job: &mut Job) -> Paused {
        job.conversation.push(Message::user("Continue."));
        Paused
    }

    /// Continue in the phase in which it was paused.
    #[on]
    fn resume(_: Paused) -> History<Working> {
        History::new()
    }
}

fn give_up(reason: impl ToString) -> GaveUp {
    let reason = reason.to_string();
    GaveUp { reason }
}
