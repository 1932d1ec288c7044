//! One job, from its task to passing tests.

use std::io::{self, Write};

use anyhow::bail;
use staterail::engine::{Happened, Update};
use staterail::llm::Model;
use staterail::{Engine, any_visit};
use staterail_examples::code_agent::phase::{Copying, Review};
use staterail_examples::code_agent::{CodeAgent, CodeAgentEvent, Job, Services};
use staterail_examples::printable;

const ID: &str = "median";

/// With `scripted`, the edits are the stand-in's own, so the demo approves them itself.
pub async fn run(model: Model, scripted: bool) -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let services = Services::new(model, directory.path().into(), "rustc".into());
    let engine = Engine::builder("memory:")
        .register::<CodeAgent>(services)
        .open()
        .await?;
    let run = engine
        .start::<CodeAgent>(ID, Job::default(), Copying)
        .await?;

    let mut updates = engine.subscribe(ID, 0)?;
    let mut has_paused = false;
    while let Some(update) = updates.next().await? {
        let Update::Entry(entry) = update else {
            continue;
        };
        let Happened::Step { edges, states, .. } = entry.what else {
            continue;
        };
        let state = states.join(" + ");
        println!("{:>3}  {:<30} -> {state}", entry.seq, edges.join(", "));
        if !state.ends_with("Review") {
            continue;
        }
        if has_paused {
            review(&engine, scripted).await?;
        } else {
            engine.send(any_visit(ID), CodeAgentEvent::Pause).await?;
            engine.send(any_visit(ID), CodeAgentEvent::Resume).await?;
            has_paused = true;
        }
    }

    let ended = run.finished().await?;
    engine.shutdown().await?;
    match ended.state() {
        CodeAgent::Finished { summary } => println!("The tests pass. {}", printable(summary)),
        CodeAgent::GaveUp { reason } => bail!("the agent gave up: {}", printable(reason)),
        state => bail!("the run ended in {state:?}"),
    }
    Ok(())
}

async fn review(engine: &Engine, scripted: bool) -> anyhow::Result<()> {
    let waiting = engine.wait_for::<CodeAgent, Review>(ID).await?;
    println!("\n{}", printable(&waiting.state().source));
    let event = if scripted {
        println!("The demo approves the stand-in's code. With --model, you would be asked.\n");
        CodeAgentEvent::Approve
    } else {
        ask()?
    };
    engine.send(waiting.token(), event).await?;
    Ok(())
}

fn ask() -> anyhow::Result<CodeAgentEvent> {
    print!("Run this code with your rights? Type yes, or say what is wrong: ");
    io::stdout().flush()?;
    let Some(line) = io::stdin().lines().next().transpose()? else {
        bail!("nobody approved the code, so it was not run");
    };
    Ok(match line.trim() {
        "yes" => CodeAgentEvent::Approve,
        reason => CodeAgentEvent::Reject {
            reason: reason.into(),
        },
    })
}
