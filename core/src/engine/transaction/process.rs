//! The order of a transaction's phases.

use super::command::{Command, EventRequest, SendOutcome};
use super::corrupt::process_corrupt_run;
use super::input::{PrefetchedRows, RunState, TransactionContext, TransactionInput};
use super::output::TransactionOutput;
use super::state::RunTransaction;
use crate::engine::error::Error;
use crate::store::RunId;

pub(crate) fn process(
    context: TransactionContext<'_>,
    input: TransactionInput<'_>,
) -> TransactionOutput {
    let mut commands = input.commands;
    let mut transaction = match input.run {
        RunState::Loaded(run) => RunTransaction::new(context, input.rows, Some(run), run.clone()),
        RunState::Missing => match create_run(context, input.rows, input.run_id, &mut commands) {
            Some(transaction) => transaction,
            None => return TransactionOutput::default(),
        },
        RunState::Corrupt(row, error) => return process_corrupt_run(context, row, error, commands),
    };

    // What has already happened is recorded first. None of this runs the workflow's code.
    transaction.handle_completions(input.completions, input.isolation);
    transaction.handle_messages(input.reservation_nonce);
    transaction.fail_orphaned_attempts(input.is_running_locally);

    // A termination precedes the steps that are due, since those may be what it has to stop.
    for command in commands.iter_mut().filter(|command| command.is_terminate()) {
        transaction.handle_command(command);
    }

    transaction.apply_isolation(input.isolation, input.completions);
    transaction.check_compatibility(!commands.iter().any(Command::is_retry));
    transaction.apply_ready_steps();
    for command in commands
        .iter_mut()
        .filter(|command| !command.is_terminate())
    {
        transaction.handle_command(command);
        transaction.apply_ready_steps();
    }

    let claimed_attempts = transaction.claim_attempts(input.acquire_permit);
    transaction.start_children();
    transaction.finish(claimed_attempts)
}

/// Handles commands until one creates the run, and leaves the others in `commands`.
fn create_run<'a>(
    context: TransactionContext<'a>,
    rows: &'a PrefetchedRows,
    run_id: &RunId,
    commands: &mut &mut [Command],
) -> Option<RunTransaction<'a>> {
    loop {
        let command = commands.split_off_first_mut()?;
        let (created, reply) = match command {
            Command::Start(call) => {
                let created = RunTransaction::start(context, rows, run_id, &call.request);
                (created, &mut call.reply)
            }
            Command::Fork(call) => {
                let created = RunTransaction::fork(context, rows, run_id, &call.request);
                (created, &mut call.reply)
            }
            Command::Event(call) if call.request.start.is_some() => {
                match start_and_send(context, rows, run_id, &call.request) {
                    Ok((transaction, outcome)) => {
                        call.reply = Ok(outcome);
                        return Some(transaction);
                    }
                    Err(error) => call.reply = Err(error),
                }
                continue;
            }
            _ => {
                let run = run_id.clone();
                command.set_error(Error::UnknownRun { run });
                continue;
            }
        };
        match created {
            Ok(transaction) => {
                *reply = Ok(transaction.build_step_result());
                return Some(transaction);
            }
            Err(error) => *reply = Err(error),
        }
    }
}

/// Creates the run that `request` is for, and handles the event. A refusal discards both.
fn start_and_send<'a>(
    context: TransactionContext<'a>,
    rows: &'a PrefetchedRows,
    run_id: &RunId,
    request: &EventRequest,
) -> Result<(RunTransaction<'a>, SendOutcome), Error> {
    let start = request.start.as_deref();
    let start = start.ok_or_else(|| Error::UnknownRun {
        run: run_id.clone(),
    })?;
    let mut transaction = RunTransaction::start(context, rows, run_id, start)?;
    transaction.apply_ready_steps();
    let outcome = transaction.handle_event(request)?;
    Ok((transaction, outcome))
}

impl RunTransaction<'_> {
    fn handle_command(&mut self, command: &mut Command) {
        match command {
            Command::Start(call) => call.reply = self.handle_duplicate_start(&call.request),
            Command::Fork(call) => call.reply = self.handle_duplicate_fork(&call.request),
            Command::Event(call) => call.reply = self.handle_event(&call.request),
            Command::Admin(call) => call.reply = self.handle_admin_request(&call.request),
            Command::Migrate(call) => call.reply = self.handle_migration(&call.request),
            Command::Heartbeat(call) => {
                self.handle_heartbeat(&call.request);
                call.reply = Ok(());
            }
            Command::ReserveUsage(call) => {
                call.reply = Ok(self.handle_usage_reservation(&call.request))
            }
        }
    }
}
