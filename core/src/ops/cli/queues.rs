//! `queues`.

use super::error::{CommandResult, Exit};
use super::format::format_relative_time;
use super::output::{Cell, Output};
use super::session::Session;
use super::terminal::Terminal;
use crate::Timestamp;
use crate::engine::{Queue, QueueDepth, QueueView};

/// Show what waits and runs in each queue, or in the partitions of one
#[derive(clap::Args)]
pub(super) struct Queues {
    /// Show the deepest partitions of this queue
    name: Option<String>,
}

impl Queues {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_reader().await?;
        let queues = match &self.name {
            Some(name) => vec![engine.describe_queue(name).await?],
            None => engine.list_queues().await?,
        };
        terminal.report_each(&queues, || {
            render_queues(&queues, self.name.is_some(), engine.now())
        })?;
        if queues.is_empty() && !terminal.json {
            terminal.print_note("There is no queue.");
        }
        Ok(Exit::Done)
    }
}

fn render_queues(queues: &[QueueView], shows_partitions: bool, now: Timestamp) -> Output {
    let render_row = |name: &str, depth: QueueDepth| {
        let oldest = depth
            .oldest_enqueued_at
            .map(|enqueued_at| format_relative_time(enqueued_at, now));
        vec![
            Cell::bold(name),
            Cell::from(depth.waiting_count),
            Cell::from(depth.running_count),
            Cell::from(oldest.unwrap_or_default()),
        ]
    };
    let queue_rows = queues.iter().map(|queue| {
        let limits = queue.limits.as_ref().map(Queue::describe_limits);
        let mut row = render_row(&queue.name, queue.depth);
        row.extend([
            Cell::from(queue.partition_count),
            Cell::from(limits.unwrap_or_default()),
        ]);
        row
    });
    let partitions = queues
        .iter()
        .flat_map(|queue| &queue.partitions)
        .filter(|_| shows_partitions);
    let partition_rows: Vec<_> = partitions
        .map(|partition| render_row(&partition.key, partition.depth))
        .collect();

    let mut output = Output::new();
    if !queues.is_empty() {
        let headings = [
            "QUEUE",
            "WAITING",
            "RUNNING",
            "OLDEST",
            "PARTITIONS",
            "LIMITS",
        ];
        output.add_table(&headings, queue_rows.collect());
    }
    if !partition_rows.is_empty() {
        output.add_line("");
        output.add_table(
            &["PARTITION", "WAITING", "RUNNING", "OLDEST"],
            partition_rows,
        );
    }
    output
}
