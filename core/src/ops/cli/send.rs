//! `start` and `send`.

use std::time::Duration;

use serde_json::json;

use super::error::{CommandError, CommandResult, Exit};
use super::format::{format_leaves, format_signature, format_status, quote_argument};
use super::input::{Actor, SeenStep, parse_duration, parse_timestamp, read_payload};
use super::output::Output;
use super::session::{Session, choose_workflow};
use super::show::render_view;
use super::terminal::Terminal;
use crate::data::DataError;
use crate::engine::{
    Access, Address, Dispatch, Engine, Held, IdReuse, PreparedCommand, Receipt, StartOptions,
    Token, any_visit,
};
use crate::{Answer, Error, Timestamp};

/// Start a run. The same ID and input again start nothing new
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("deduplicated").multiple(true)))]
pub(super) struct Start {
    /// The new run's ID
    run: String,
    /// Its context: JSON, @FILE, or - for standard input
    context: Option<String>,
    /// Its first state, if that needs data, such as '{"Review": {"cents": 1200}}'
    #[arg(long, value_name = "JSON")]
    state: Option<String>,
    /// The workflow, if this program has several
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Take the ID of a run that has ended, and archive that: never, after-failure or after-end
    #[arg(
        long,
        value_name = "POLICY",
        group = "deduplicated",
        default_value = "never"
    )]
    id_reuse: IdReuse,
    /// A deduplication key, so that a repeat with --id-reuse or --send changes nothing
    #[arg(long, requires = "deduplicated")]
    key: Option<String>,
    /// Let its timers and effects begin only after this long, such as 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Let them begin only at this time, such as 2030-01-01T09:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_timestamp, conflicts_with = "delay")]
    at: Option<Timestamp>,
    /// Send this event in the same commit. If the run exists, only send it
    #[arg(long, value_name = "EVENT", group = "deduplicated")]
    send: Option<String>,
    /// An object of that event's fields: JSON, @FILE, or - for standard input
    #[arg(long, value_name = "JSON", requires = "send")]
    fields: Option<String>,
    /// Change nothing, and print an SQL statement that does it in a PostgreSQL transaction
    #[arg(long, conflicts_with = "send")]
    sql: bool,
    #[command(flatten)]
    by: Actor,
}

impl Start {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let names = session
            .builder
            .graphs()?
            .into_iter()
            .map(|graph| graph.name);
        let workflow = choose_workflow(self.workflow, names.collect())?;
        let context = read_payload("the context", self.context.as_deref())?;
        let state = read_payload("the state", self.state.as_deref())?;
        let fields = read_payload("the fields", self.fields.as_deref())?;
        let engine = session.open_client(Access::Create).await?;
        let options = StartOptions::new().id_reuse(self.id_reuse);
        let options = match self.at {
            Some(time) => options.delay_until(time),
            None => options.delay(self.delay.unwrap_or_default()),
        };
        if let Some(event) = &self.send {
            let start =
                engine.start_or_send_json(&workflow, &self.run, &context, &state, event, &fields);
            let dispatch = self
                .key
                .into_iter()
                .fold(start.start_options(options), Dispatch::key);
            let answer = dispatch.by(self.by.into_name()).await?;
            return report_answer(answer, &self.run, event, false, terminal).await;
        }
        let options = self.key.into_iter().fold(options, StartOptions::key);
        if self.sql {
            let command =
                engine.prepare_start_json(&workflow, &self.run, &context, &state, options)?;
            return report_statement(&command, terminal);
        }
        let token = match engine
            .start_json_with(&workflow, &self.run, &context, &state, options)
            .await
        {
            Err(error @ Error::Data(DataError::Unreadable { .. }))
                if context.is_null() || state.is_null() =>
            {
                let hint =
                    "the context goes after the run's ID, and the first state's data in --state";
                return Err(CommandError::from(error).hint(hint));
            }
            started => started?,
        };
        let run = engine.show(&self.run).await?.summary;
        let mut started = json!(run);
        started["token"] = json!(token);
        terminal.report(&started, || Output::from_line(format_status(&run)))?;
        Ok(Exit::Done)
    }
}

/// Send an event to a run
///
/// With neither --token nor --any-visit, it shows the run, asks, and sends to the visit shown.
#[derive(clap::Args)]
pub(super) struct Send {
    /// The run's ID
    run: String,
    /// The event's name
    event: String,
    /// An object of its fields: JSON, @FILE, or - for standard input
    fields: Option<String>,
    /// Send it only to the visit that `show` gave this token for
    #[arg(long)]
    token: Option<Token>,
    /// Send it wherever the run is now
    #[arg(long, conflicts_with = "token")]
    any_visit: bool,
    /// Makes a repeat harmless: the same key gets the first answer again
    #[arg(long)]
    key: Option<String>,
    /// If the event is held, wait until it is applied or refused
    #[arg(long)]
    wait: bool,
    /// Change nothing, and print an SQL statement that does it in a PostgreSQL transaction
    #[arg(long, conflicts_with = "wait")]
    sql: bool,

    #[command(flatten)]
    seen: SeenStep,
    #[command(flatten)]
    by: Actor,
}

impl Send {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let fields = read_payload("the fields", self.fields.as_deref())?;
        let engine = session.open_writer().await?;
        let (to, shown_step) = self.choose_address(&engine, terminal).await?;
        let mut dispatch = engine
            .send_json(to, &self.event, fields)
            .by(self.by.into_name());
        if let Some(key) = self.key {
            dispatch = dispatch.key(key);
        }
        if let Some(step) = self.seen.step.or(shown_step) {
            dispatch = dispatch.at_step(step);
        }
        if self.sql {
            return report_statement(&dispatch.prepare().await?, terminal);
        }
        report_answer(dispatch.await?, &self.run, &self.event, self.wait, terminal).await
    }

    /// An approval belongs to what was seen, so a bare ID is never taken to mean any visit.
    /// After a prompt, it also returns the step that was shown.
    async fn choose_address(
        &self,
        engine: &Engine,
        terminal: Terminal,
    ) -> CommandResult<(Address, Option<u64>)> {
        let Self { run, event, .. } = self;
        match &self.token {
            Some(token) if token.run_id() == run => return Ok((token.into(), None)),
            Some(token) => {
                let message = format!("the token is for run `{}`, not `{run}`", token.run_id());
                return Err(CommandError::new(Exit::BadInput, message));
            }
            None if self.any_visit => return Ok((any_visit(run), None)),
            None => {}
        }
        let view = engine.show(run).await?;
        let (status, states_text) = (view.summary.status, format_leaves(&view.summary.states));
        if !status.is_live() {
            return Err(Error::Ended {
                run: view.summary.id,
                status,
            }
            .into());
        }
        let candidates: Vec<_> = view
            .accepted
            .iter()
            .filter(|accepted| accepted.event == *event)
            .collect();
        if candidates.len() > 1 {
            let message = format!(
                "{} regions of `{run}` accept `{event}`. Choose one:",
                candidates.len()
            );
            let choices = candidates
                .iter()
                .map(|accepted| format!("--token {}  # {}", accepted.token, accepted.state));
            return Err(choices.fold(
                CommandError::new(Exit::BadInput, message),
                CommandError::hint,
            ));
        }
        let Some(accepted) = candidates.first() else {
            let message = match view.accepted.len() {
                0 => format!("`{run}` accepts no event in {states_text}"),
                _ => format!("`{run}` does not accept `{event}` in {states_text}. It accepts:"),
            };
            let events = view.accepted.iter().map(format_signature);
            let error = events.fold(
                CommandError::new(Exit::Refused, message),
                CommandError::hint,
            );
            let graph = engine.graph(&view.summary.version).await?;
            let mut states = graph.iter().flat_map(|graph| &graph.states);
            return Err(if states.any(|state| state.defers.contains(event)) {
                error.hint(format!(
                    "With --any-visit, a state that defers `{event}` holds it."
                ))
            } else {
                error
            });
        };
        if !terminal.is_interactive() {
            return Err(
                CommandError::new(Exit::BadInput, "say which visit the event is for")
                    .hint(format!(
                        "--token TOKEN, from `show {}`, is refused if the run has moved on",
                        quote_argument(run)
                    ))
                    .hint("--any-visit takes the run wherever it is"),
            );
        }
        terminal.print_preamble(&render_view(&view, None, engine.now()))?;
        terminal.confirm(format!("This sends `{event}` to the run as it is shown."))?;
        Ok(((&accepted.token).into(), Some(view.step)))
    }
}

fn report_statement(command: &PreparedCommand, terminal: Terminal) -> CommandResult {
    terminal.report(command, || {
        let payload = format!("decode('{}', 'hex')", hex::encode(command.payload()));
        Output::from_line(command.sql().replace("$1)", &format!("{payload});")))
    })?;
    Ok(Exit::Done)
}

async fn report_answer(
    answer: Answer<Receipt, Held>,
    run: &str,
    event: &str,
    waits_if_held: bool,
    terminal: Terminal,
) -> CommandResult {
    let receipt = match answer {
        Answer::Applied(receipt) => receipt,
        Answer::Held(held) if waits_if_held => {
            let _spinner = terminal.start_progress("The event is held");
            held.answer().await?
        }
        Answer::Held(held) => {
            let text = format!("`{event}` is stored, and held until the run can take it");
            terminal.report(&json!({"held": {"key": held.key()}}), || {
                Output::from_line(text)
            })?;
            return Ok(Exit::Done);
        }
    };
    terminal.report(&json!({"applied": receipt}), || {
        let Receipt {
            step,
            states,
            repeated,
            output,
            ..
        } = &receipt;
        let verb = if *repeated {
            "had already taken"
        } else {
            "took"
        };
        let output = output
            .as_ref()
            .map(|value| format!(", and returned {value}"));
        let output = output.unwrap_or_default();
        Output::from_line(format!(
            "`{event}` {verb} `{run}` to {}, in step {step}{output}",
            format_leaves(states)
        ))
    })?;
    Ok(Exit::Done)
}
