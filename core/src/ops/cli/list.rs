//! `list`.

use std::collections::BTreeSet;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::error::{CommandResult, Exit};
use super::format::{
    NO_WORKER, format_duration, format_leaves, format_relative_time, render_status,
};
use super::output::{Cell, Output};
use super::search::SearchOptions;
use super::session::Session;
use super::terminal::Terminal;
use crate::Timestamp;
use crate::engine::text::format_count;
use crate::engine::{Count, Engine, Filter, FoundRun, Status, Version};
use crate::store::RunNumber;

/// List runs, by default newest first
#[derive(clap::Args)]
pub(super) struct List {
    /// Only runs of this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only runs in this state, such as Review or Open.Review
    #[arg(long)]
    state: Option<String>,
    /// Only runs that stand so
    #[arg(long, value_parser = build_status_parser())]
    status: Option<Status>,
    #[command(flatten)]
    search: SearchOptions,
    /// The most runs to list
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Only runs with a lower number, which --json prints
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    before: Option<u64>,
    /// Count the runs by status and state instead
    #[arg(long, conflicts_with_all = ["limit", "before"])]
    counts: bool,
}

fn build_status_parser() -> impl TypedValueParser<Value = Status> {
    PossibleValuesParser::new(Status::ALL.map(Status::name))
        .try_map(|name| serde_json::from_value::<Status>(name.into()))
}

impl List {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_reader().await?;
        let filter = Filter {
            workflow: self.workflow,
            state: self.state,
            status: self.status,
            before: self.before.map(RunNumber),
            limit: self.limit,
        };
        let is_empty = if self.counts {
            let filters = engine.resolve_filter(&filter).await?;
            let mut counts = engine.counts().await?;
            counts.retain(|count| filters.iter().any(|filter| matches_filter(filter, count)));
            let unserved = engine.unserved().await?;
            terminal.report_each(&counts, || render_counts(&counts, &unserved))?;
            counts.is_empty()
        } else {
            let query = self.search.apply(filter.into(), engine.now())?;
            let page = engine.find(&query).await?;
            terminal.report_each(&page.runs, || render_runs(&page.runs, engine.now()))?;
            if page.skipped_count > 0 {
                let runs = format_count(page.skipped_count, "run");
                terminal.print_note(format!("Skipped {runs} that an index does not cover."));
            }
            if let Some(cursor) = &page.next {
                terminal.print_note(format!("There are more: add --after {cursor}"));
            }
            page.runs.is_empty()
        };
        if is_empty && !terminal.json {
            terminal.print_note("No run matches.");
        }
        Ok(Exit::Done)
    }
}

pub(super) async fn list_state_paths(
    engine: &Engine,
    versions: BTreeSet<&Version>,
) -> CommandResult<BTreeSet<String>> {
    let mut paths = BTreeSet::new();
    for version in versions {
        if let Some(graph) = engine.graph(version).await? {
            paths.extend(graph.states.into_iter().map(|state| state.name));
        }
    }
    Ok(paths)
}

fn matches_filter(filter: &Filter, count: &Count) -> bool {
    (filter.workflow.iter()).all(|name| count.version.workflow == *name)
        && (filter.state.iter()).all(|name| count.states.iter().any(|state| state == name))
        && filter.status.is_none_or(|status| status == count.status)
}

fn render_runs(runs: &[FoundRun], now: Timestamp) -> Output {
    let render_row = |run: &FoundRun| {
        vec![
            Cell::bold(&run.id),
            Cell::from(&run.version.workflow),
            render_status(run.status),
            format_relative_time(run.updated, now).into(),
            format_duration(now.since(run.entered)).into(),
            render_states(format_leaves(&run.states), run.served),
        ]
    };
    render_table(
        &["RUN", "WORKFLOW", "STATUS", "UPDATED", "IN STATE", "STATE"],
        runs.iter().map(render_row).collect(),
    )
}

fn render_counts(counts: &[Count], unserved: &[Count]) -> Output {
    let render_row = |count: &Count| {
        let is_served =
            !count.status.is_live() || unserved.iter().all(|other| other.version != count.version);
        vec![
            Cell::bold(count.runs),
            Cell::from(&count.version),
            render_status(count.status),
            render_states(format_leaves(&count.states), is_served),
        ]
    };
    render_table(
        &["RUNS", "WORKFLOW", "STATUS", "STATE"],
        counts.iter().map(render_row).collect(),
    )
}

fn render_states(leaves: String, is_served: bool) -> Cell {
    if is_served {
        leaves.into()
    } else {
        Cell::warning(format!("{leaves} ({NO_WORKER})"))
    }
}

fn render_table(headings: &[&str], rows: Vec<Vec<Cell>>) -> Output {
    let mut output = Output::new();
    if !rows.is_empty() {
        output.add_table(headings, rows);
    }
    output
}
