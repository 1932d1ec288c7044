//! `history` and `watch`.

use std::time::Duration;

use super::error::{CommandError, CommandResult, Exit};
use super::format::{self, format_status};
use super::input::parse_duration;
use super::list::list_state_paths;
use super::output::{Cell, Output};
use super::session::{Session, choose_state};
use super::terminal::Terminal;
use crate::engine::{Engine, Happened, HistoryEntry, RunView, Status, Update};
use crate::machine::table::is_within;

/// How many entries are read and printed at once.
const PAGE_SIZE: u64 = 256;
/// How many existing entries a watch prints first.
const RECENT_ENTRY_COUNT: u64 = 10;
/// Fixed, because the rows are printed as they come.
const COLUMN_WIDTHS: [usize; 3] = [3, 19, 10];

/// Print what happened to a run
#[derive(clap::Args)]
pub(super) struct History {
    /// The run's ID
    run: String,
    /// Begin at this entry [default: as late as the limit allows]
    #[arg(long, value_name = "SEQ")]
    from: Option<u64>,
    /// The most entries to print
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: u64,
    /// Print every entry
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl History {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_reader().await?;
        // Not `show`, so that the history of a run with a damaged checkpoint can still be read.
        let last = engine.history_back(&self.run, u64::MAX, 1).await?;
        let entry_count = last.first().map_or(0, |entry| entry.seq + 1);
        let limit = if self.all { entry_count } else { self.limit };
        let from = self.from.unwrap_or(entry_count.saturating_sub(limit));
        let (mut next, end) = (from, entry_count.min(from.saturating_add(limit)));
        terminal.print_preamble(&render_headings())?;
        while next < end {
            let mut page = engine.history(&self.run, next, PAGE_SIZE as u32).await?;
            page.retain(|entry| entry.seq < end);
            terminal.report_each(&page, || render_rows(&page))?;
            next = page.last().map_or(end, |entry| entry.seq + 1);
        }
        if self.from.is_none() && from > 0 {
            terminal.print_note("There are earlier entries: add --all, or --from SEQ");
        } else if end < entry_count {
            terminal.print_note(format!("There are more: add --from {end}"));
        }
        Ok(Exit::Done)
    }
}

/// Follow a run until it ends
///
/// It exits with 0 only if the run is done, or has got to the state that was asked for.
#[derive(clap::Args)]
pub(super) struct Watch {
    /// The run's ID
    run: String,
    /// Stop once it is in this state, and exit with 1 if it ends or parks first
    #[arg(long, value_name = "STATE")]
    until: Option<String>,
    /// Give up after this long, such as 90s, and exit with 1
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

impl Watch {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_reader().await?;
        let view = engine.show(&self.run).await?;
        let states = list_state_paths(&engine, [&view.summary.version].into()).await?;
        let target_state = self
            .until
            .map(|state| choose_state(&state, &states))
            .transpose()?;
        terminal.print_preamble(&render_headings())?;
        let printing = print_entries_until(&engine, &view, target_state.as_deref(), terminal);
        let result = tokio::time::timeout(self.timeout.unwrap_or(Duration::MAX), printing).await;
        let run = engine.show(&self.run).await?.summary;
        let error = match (result.ok().transpose()?, target_state) {
            (Some(true), _) => return Ok(Exit::Done),
            (Some(false), None) if run.status == Status::Done => return Ok(Exit::Done),
            (Some(false), None) => format_status(&run),
            (Some(false), Some(target_state)) => {
                format!("it did not get to {target_state}: {}", format_status(&run))
            }
            (None, _) => format!("the time is up: {}", format_status(&run)),
        };
        Err(CommandError::new(Exit::CheckFailed, error))
    }
}

/// Prints entries until the run ends, or with a `target_state` until it enters that or parks.
/// Returns whether it entered `target_state`.
async fn print_entries_until(
    engine: &Engine,
    view: &RunView,
    target_state: Option<&str>,
    terminal: Terminal,
) -> CommandResult<bool> {
    let mut updates = engine.subscribe(
        &view.summary.id,
        view.entries.saturating_sub(RECENT_ENTRY_COUNT),
    )?;
    while let Some(update) = updates.next().await? {
        let Update::Entry(entry) = update else {
            continue;
        };
        terminal.report(&entry, || render_rows(std::slice::from_ref(&entry)))?;

        if entry.seq + 1 == view.entries && !view.summary.served {
            terminal.print_note(format_status(&view.summary));
        }
        // An earlier visit does not count, so the past is judged only by where it has led.
        let (states, is_parked) = match &entry.what {
            _ if entry.seq + 1 < view.entries => continue,
            _ if entry.seq + 1 == view.entries => (&view.summary.states[..], view.parked.is_some()),
            Happened::Step { states, .. } => (&states[..], false),
            what => (&[][..], matches!(what, Happened::Parked { .. })),
        };
        match target_state {
            Some(target_state) if states.iter().any(|state| is_within(state, target_state)) => {
                return Ok(true);
            }
            Some(_) if is_parked => break,
            _ => {}
        }
    }
    Ok(false)
}

fn render_headings() -> Output {
    let mut output = Output::new();
    output.add_row(
        &COLUMN_WIDTHS,
        &["SEQ", "TIME (UTC)", "KIND", "WHAT"].map(Cell::dim),
    );
    output
}

fn render_rows(entries: &[HistoryEntry]) -> Output {
    let mut output = Output::new();
    for entry in entries {
        let (kind, text) = format::render_entry(entry);
        output.add_row(
            &COLUMN_WIDTHS,
            &[
                entry.seq.into(),
                Cell::dim(format::format_time(entry.at)),
                kind,
                text.into(),
            ],
        );
    }
    output
}
