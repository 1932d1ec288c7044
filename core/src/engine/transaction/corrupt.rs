//! A run whose checkpoint no build can decode. Only its status is written, never its bytes.

use std::sync::Arc;

use super::command::Command;
use super::input::TransactionContext;
use super::output::TransactionOutput;
use crate::engine::error::Error;
use crate::store::{Change, RunMetadata, RunRow, RunWrite, Status};

/// The owner parks the run, and an operator may terminate it. Other commands fail with `error`.
pub(super) fn process_corrupt_run(
    context: TransactionContext<'_>,
    row: &RunRow,
    error: &Error,
    commands: &mut [Command],
) -> TransactionOutput {
    let worker_id = context.get_worker_id(&row.metadata.version);
    let fence = worker_id.filter(|_| row.metadata.owner == worker_id);
    let mut status = row.metadata.status;
    if fence.is_some() && status.is_live() {
        status = Status::Parked;
    }
    for command in commands {
        let terminates = command.is_terminate() && status.is_live();
        match command {
            Command::Admin(call) if terminates => {
                (call.reply, status) = (Ok(()), Status::Terminated)
            }
            _ => command.set_error(error.clone()),
        }
    }
    // A run with messages is due again as soon as it is released, so its owner keeps it.
    let is_released = fence.is_some() && !row.has_messages;
    let change = (status != row.metadata.status || is_released).then(|| Change {
        fence,
        runs: vec![build_write(context, row, status)],
        ..Change::default()
    });
    TransactionOutput {
        change: change.map(Arc::new),
        ..TransactionOutput::default()
    }
}

fn build_write(context: TransactionContext<'_>, row: &RunRow, status: Status) -> RunWrite {
    let metadata = RunMetadata {
        status,
        owner: None,
        due_at: None,
        queue_waits: Vec::new(),
        ..row.metadata.clone()
    };
    RunWrite::for_metadata(row.clone(), metadata, context.now)
}
