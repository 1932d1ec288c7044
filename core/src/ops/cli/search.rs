//! The filters of `list` that go beyond a run's state, and the commands `backfill` and `delete`.

use serde_json::json;

use super::error::{CommandResult, Exit};
use super::input::{Confirmation, parse_duration};
use super::output::Output;
use super::session::Session;
use super::terminal::Terminal;
use crate::Timestamp;
use crate::engine::text::format_count;
use crate::engine::time::parse_timestamp;
use crate::engine::{Cursor, Query, Sort};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "search", conflicts_with = "counts")]
pub(super) struct SearchOptions {
    /// Only runs whose index has such a value, such as customer_id=7 or 'cents>=100'. Repeatable
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// Only runs whose ID starts with this
    #[arg(long, value_name = "TEXT")]
    id_prefix: Option<String>,
    /// Only the children of this run
    #[arg(long, value_name = "RUN")]
    parent: Option<String>,
    /// Only runs of this graph version
    #[arg(long, value_name = "N")]
    graph: Option<u32>,
    /// Only runs of this schema version
    #[arg(long, value_name = "N")]
    schema: Option<u32>,
    /// Only runs created at or after this time: 2030-01-31T09:00:00Z, or an age such as 12h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    created_since: Option<TimeArgument>,
    /// Only runs created before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    created_before: Option<TimeArgument>,
    /// Only runs that entered their current state at or after this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    entered_since: Option<TimeArgument>,
    /// Only runs that have been in their current state since before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    entered_before: Option<TimeArgument>,
    /// newest, oldest, longest-in-state, id, asc:INDEX or desc:INDEX
    #[arg(long, value_name = "ORDER")]
    sort: Option<Sort>,
    /// Continue from the end of an earlier list, which prints this cursor
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    /// Leave out the runs that an index does not cover, in place of failing
    #[arg(long)]
    allow_partial: bool,
}

#[derive(Clone, Copy)]
enum TimeArgument {
    At(Timestamp),
    Age(std::time::Duration),
}

fn parse_time(text: &str) -> Result<TimeArgument, &'static str> {
    (parse_timestamp(text).map(TimeArgument::At))
        .or_else(|| parse_duration(text).ok().map(TimeArgument::Age))
        .ok_or("write a time such as 2030-01-31T09:00:00Z, or an age such as 90s, 12h or 30d")
}

impl SearchOptions {
    pub fn apply(self, mut query: Query, now: Timestamp) -> CommandResult<Query> {
        let resolve = |time| match time {
            TimeArgument::At(time) => time,
            TimeArgument::Age(age) => now - age,
        };
        for condition in &self.conditions {
            query = query.condition(condition)?;
        }
        query = self.id_prefix.into_iter().fold(query, Query::id_prefix);
        query = self.parent.into_iter().fold(query, Query::parent);
        query = self.graph.into_iter().fold(query, Query::graph);
        query = self.schema.into_iter().fold(query, Query::schema);
        query = self.sort.into_iter().fold(query, Query::sort);
        if self.allow_partial {
            query = query.allow_partial();
        }
        let build_range = |since: Option<_>, before: Option<_>| {
            since.map_or(Timestamp::EPOCH, resolve)
                ..before.map_or(Timestamp::from_millis(i64::MAX), resolve)
        };
        Ok(query
            .created(build_range(self.created_since, self.created_before))
            .entered(build_range(self.entered_since, self.entered_before))
            .after(self.after))
    }
}

/// Index the runs that lack an index of this program. Workers also do so in the background
#[derive(clap::Args)]
pub(super) struct Backfill {}

impl Backfill {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_writer().await?;
        let report = engine
            .backfill_indexes(terminal.start_progress("Indexing"))
            .await?;
        terminal.report(&report, || {
            let runs = format_count(report.indexed_count, "run");
            Output::from_line(format!(
                "Indexed {runs}, with {} remaining",
                report.remaining_count
            ))
        })?;
        Ok(Exit::from_check(report.remaining_count == 0))
    }
}

/// Delete an ended run and its descendants, with their histories
#[derive(clap::Args)]
pub(super) struct Delete {
    /// The run's ID
    run: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Delete {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let (engine, run_id) = (session.open_writer().await?, &self.run);
        let warning = format!("This permanently deletes `{run_id}` and its descendants.");
        self.confirmation.require(terminal, warning)?;
        let deleted_count = engine.delete(run_id).await?;
        terminal.report(&json!({ "deleted_count": deleted_count }), || {
            Output::from_line(format!("Deleted {}", format_count(deleted_count, "run")))
        })?;
        Ok(Exit::Done)
    }
}
