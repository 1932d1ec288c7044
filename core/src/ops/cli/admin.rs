//! An operator's commands on one run. Each asks first, unless nothing can be lost or repeated.

use serde_json::json;

use super::error::{CommandError, CommandResult, Exit};
use super::format::{format_leaves, format_names, format_status};
use super::input::{Actor, Confirmation, SeenStep, read_payload};
use super::output::Output;
use super::session::Session;
use super::show::list_items_in_doubt;
use super::terminal::Terminal;
use crate::engine::text::format_count;
use crate::engine::{self, AdminCall, Engine, Error, Park, Resolution};

/// Say whether an effect that is in doubt acted
#[derive(clap::Args)]
#[group(id = "outcome", args = ["succeeded", "failed"], required = true, multiple = false)]
pub(super) struct Resolve {
    /// The run's ID
    run: String,
    /// The effect's name, or the key of one of its items
    effect: String,
    /// It acted, and would have returned this: JSON, @FILE, or - for standard input
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    succeeded: Option<String>,
    /// It did not act
    #[arg(long, value_name = "REASON")]
    failed: Option<String>,
    #[command(flatten)]
    seen: SeenStep,
    #[command(flatten)]
    by: Actor,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Resolve {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let (run, effect) = (&self.run, &self.effect);
        let (resolution, verb) = match self.failed {
            Some(reason) => (Resolution::Failed(reason), "did not act"),
            None => (
                Resolution::Succeeded(read_payload("the result", self.succeeded.as_deref())?),
                "acted",
            ),
        };
        let engine = session.open_writer().await?;
        let view = engine.show(run).await?;
        let matching = list_items_in_doubt(&view)
            .filter(|(owner, attempt)| owner.name == *effect || attempt.key == *effect);
        let subject = match matching.count() {
            0 => {
                let message = format!("run `{run}` has no effect `{effect}` in doubt");
                let doubts = format!("in doubt: {}", format_names(list_effects_in_doubt(&view)));
                return Err(CommandError::new(Exit::Refused, message).hint(doubts));
            }
            1 => format!("`{effect}`"),
            item_count => format!("{item_count} items of `{effect}`"),
        };
        let warning =
            format!("This records for good that {subject} {verb}, and `{run}` goes on from there.");
        self.confirmation.require(terminal, warning)?;
        let call = engine.resolve(run, effect, resolution, &self.by.into_name());
        pin_to_seen_step(call, &self.seen, &self.confirmation, &view).await?;
        report_status(&engine, run, terminal).await
    }
}

/// Let a parked run try again
#[derive(clap::Args)]
pub(super) struct Retry {
    /// The run's ID
    run: String,
    #[command(flatten)]
    seen: SeenStep,
    #[command(flatten)]
    by: Actor,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Retry {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_writer().await?;
        let view = engine.show(&self.run).await?;
        let effects = list_effects_in_doubt(&view);
        if !effects.is_empty() && view.parked.as_ref().is_none_or(Park::is_caused_by_effect) {
            let warning = format!(
                "This runs {} again, which may have acted already.",
                format_names(effects)
            );
            self.confirmation.require(terminal, warning)?;
        }
        let call = engine.retry(&self.run, &self.by.into_name());
        pin_to_seen_step(call, &self.seen, &self.confirmation, &view).await?;
        report_status(&engine, &self.run, terminal).await
    }
}

/// End a run where it is, without compensation
#[derive(clap::Args)]
pub(super) struct Terminate {
    /// The run's ID
    run: String,
    /// Why, for the history
    #[arg(long)]
    reason: String,
    #[command(flatten)]
    by: Actor,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Terminate {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_writer().await?;
        let run = engine.show(&self.run).await?.summary;
        if run.status.is_live() {
            let (id, states) = (&run.id, format_leaves(&run.states));
            let warning =
                format!("This ends `{id}` in {states} for good, and undoes nothing that it did.");
            self.confirmation.require(terminal, warning)?;
        }
        engine
            .terminate(&self.run, &self.reason, &self.by.into_name())
            .await?;
        report_status(&engine, &self.run, terminal).await
    }
}

/// Start a new run from a past step of another
#[derive(clap::Args)]
pub(super) struct Fork {
    /// The ID of the run to copy
    run: String,
    /// The new run's ID
    new: String,
    /// The entry of the history to go on from
    #[arg(long, value_name = "SEQ")]
    at: u64,
    #[command(flatten)]
    by: Actor,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Fork {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_writer().await?;
        let mut options = engine::Fork {
            repeat_effects: self.confirmation.yes,
            by: Some(self.by.into_name()),
        };
        let forked = loop {
            match engine.fork(&self.run, self.at, &self.new, &options).await {
                Err(Error::WouldRepeat { effects, .. }) if !options.repeat_effects => {
                    let effects = format_names(effects);
                    terminal.confirm(format!(
                        "The fork may repeat {effects}, and so act on the world again."
                    ))?;
                    options.repeat_effects = true;
                }
                forked => break forked?,
            }
        };
        terminal.report(&forked, || {
            Output::from_line(format!(
                "`{}` goes on from {}",
                forked.run,
                format_leaves(&forked.states)
            ))
        })?;
        Ok(Exit::Done)
    }
}

/// Erase every secret that a run has held
#[derive(clap::Args)]
pub(super) struct Erase {
    /// The run's ID
    run: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Erase {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_writer().await?;
        let run = engine.show(&self.run).await?.summary;
        let warning = format!(
            "{}. This permanently erases its secrets and its subagents', also for any parent, child or fork that shares them.",
            format_status(&run)
        );
        self.confirmation.require(terminal, warning)?;
        let erased = engine.erase_secrets(&self.run).await?;
        terminal.report(&json!({"erased": erased}), || {
            Output::from_line(format!(
                "Erased {}. What is not a secret is still there.",
                format_count(erased, "secret")
            ))
        })?;
        Ok(Exit::Done)
    }
}

/// Without `--yes`, the operator has decided on `view`, so the call must apply to no later state.
fn pin_to_seen_step(
    call: AdminCall,
    seen: &SeenStep,
    confirmation: &Confirmation,
    view: &engine::RunView,
) -> AdminCall {
    match seen.step.or((!confirmation.yes).then_some(view.step)) {
        Some(step) => call.at_step(step),
        None => call,
    }
}

fn list_effects_in_doubt(view: &engine::RunView) -> Vec<&str> {
    let mut names: Vec<_> = list_items_in_doubt(view)
        .map(|(effect, _)| &*effect.name)
        .collect();
    names.dedup();
    names
}

async fn report_status(engine: &Engine, run: &str, terminal: Terminal) -> CommandResult {
    let run = engine.show(run).await?.summary;
    terminal.report(&run, || Output::from_line(format_status(&run)))?;
    Ok(Exit::Done)
}
