//! The commands on a whole store.

use std::time::Duration;

use serde_json::json;

use super::error::{CommandResult, Exit};
use super::format::format_leaves;
use super::input::{Actor, Confirmation, parse_duration};
use super::output::{Cell, Output};
use super::session::Session;
use super::terminal::Terminal;
use crate::engine::text::format_count;
use crate::engine::{self, Access, Findings, Migrated, Retention};

/// Check that this build can take over the store's runs
#[derive(clap::Args)]
pub(super) struct Check {
    /// Only runs of this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Check the runs that have ended too
    #[arg(long)]
    finished: bool,
}

impl Check {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let Self { workflow, finished } = self;
        let options = engine::Check { workflow, finished };
        let checked = session
            .builder
            .check(&options, terminal.start_progress("Checking"))
            .await?;
        terminal.report(&checked, || {
            let mut output = Output::new();
            let changes = checked
                .changed_graphs
                .iter()
                .flat_map(|change| change.lines());
            changes.for_each(|line| output.add_line(Cell::warning(line)));
            add_findings(&mut output, &checked.findings);
            let result = if checked.passes() { "Passed" } else { "Failed" };
            output.add_line(format!("{result}: {}", checked.format_summary()));
            output
        })?;
        Ok(Exit::from_check(checked.passes()))
    }
}

/// Move live runs along this build's migrations
#[derive(clap::Args)]
pub(super) struct Migrate {
    /// Only this run [default: all]
    run: Option<String>,
    /// Only runs of this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Say what would move, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for effects in flight
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    by: Actor,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Migrate {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_client(select_access(self.dry_run)).await?;
        let build_options = |dry_run, by| engine::Migrate {
            workflow: self.workflow.clone(),
            run: self.run.clone(),
            dry_run,
            in_flight_timeout: self.timeout,
            by,
        };
        if !self.dry_run && !self.confirmation.yes {
            let plan = engine
                .migrate(
                    &build_options(true, None),
                    terminal.start_progress("Planning"),
                )
                .await?;
            if plan.runs() == 0 && plan.is_complete() {
                return report_migration(&plan, terminal);
            }
            terminal.print_preamble(&render_migration_report(&plan))?;
            terminal.confirm("Runs that have moved cannot be moved back.")?;
        }
        let options = build_options(self.dry_run, Some(self.by.into_name()));
        let migrated = engine
            .migrate(&options, terminal.start_progress("Migrating"))
            .await?;
        report_migration(&migrated, terminal)
    }
}

fn report_migration(migrated: &Migrated, terminal: Terminal) -> CommandResult {
    terminal.report(migrated, || render_migration_report(migrated))?;
    Ok(Exit::from_check(migrated.is_complete()))
}

fn render_migration_report(migrated: &Migrated) -> Output {
    let mut output = Output::new();
    let rows = migrated.moves.iter().map(|group| {
        let from = format!("{} of {}", format_leaves(&group.from_states), group.from);
        let to = format!("{} of {}", format_leaves(&group.to_states), group.to);
        vec![Cell::bold(group.runs), from.into(), to.into()]
    });
    if !migrated.moves.is_empty() {
        output.add_table(&["RUNS", "FROM", "TO"], rows.collect());
        output.add_line("");
    }
    add_findings(&mut output, &migrated.findings);
    output.add_line(migrated.format_summary());
    output
}

fn add_findings(output: &mut Output, Findings { count, listed }: &Findings) {
    let rows = listed
        .iter()
        .map(|found| vec![Cell::bold(&found.run), Cell::from(&found.why)]);
    if !listed.is_empty() {
        output.add_table(&["RUN", "PROBLEM"], rows.collect());
        if let omitted_count @ 1.. = count - listed.len() as u64 {
            output.add_line(Cell::dim(format!("and {omitted_count} more")));
        }
        output.add_line("");
    }
}

/// Delete finished runs, or old history
#[derive(clap::Args)]
#[group(id = "ages", args = ["finished", "history"], required = true, multiple = true)]
pub(super) struct Prune {
    /// Delete the runs that ended longer ago than this, such as 90d
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    finished: Option<Duration>,
    /// Delete history that is older than this, from runs that stay
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    history: Option<Duration>,
    /// Only of this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Count, and delete nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Prune {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_client(select_access(self.dry_run)).await?;
        let prune = async |dry_run, activity| {
            let retention = Retention {
                workflow: self.workflow.clone(),
                finished: self.finished,
                history: self.history,
                dry_run,
            };
            engine
                .prune(&retention, terminal.start_progress(activity))
                .await
        };
        let mut pruned = None;
        if self.dry_run || !self.confirmation.yes {
            let plan = prune(true, "Counting").await?;
            if self.dry_run || plan.runs + plan.entries == 0 {
                pruned = Some(plan);
            } else {
                terminal.confirm(format!("This deletes {}, for good.", plan.format_counts()))?;
            }
        }
        let pruned = match pruned {
            Some(plan) => plan,
            None => prune(false, "Pruning").await?,
        };
        let verb = if self.dry_run {
            "Would delete"
        } else {
            "Deleted"
        };
        terminal.report(&pruned, || {
            Output::from_line(format!("{verb} {}", pruned.format_counts()))
        })?;
        Ok(Exit::Done)
    }
}

fn select_access(dry_run: bool) -> Access {
    if dry_run {
        Access::ReadOnly
    } else {
        Access::Existing
    }
}

/// Encrypt every secret anew under the current key
#[derive(clap::Args)]
pub(super) struct RotateSecrets;

impl RotateSecrets {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_writer().await?;
        let spinner = terminal.start_progress("Encrypting");
        let engine::Rotation { rotated, skipped } = engine.rotate_secrets().await?;
        drop(spinner);
        terminal.report(&json!({"rotated": rotated, "skipped": skipped}), || {
            let rotated = format_count(rotated, "secret");
            Output::from_line(format!(
                "Encrypted {rotated} anew, and skipped {skipped} that no key here opens"
            ))
        })?;
        Ok(Exit::from_check(skipped == 0))
    }
}

/// Copy a SQLite store into an empty PostgreSQL one
#[cfg(all(feature = "sqlite", feature = "postgres"))]
#[derive(clap::Args)]
pub(super) struct Copy {
    /// The PostgreSQL URL
    #[arg(
        long,
        value_name = "URL",
        env = "STATERAIL_COPY_TO",
        hide_env_values = true
    )]
    to: String,
}

#[cfg(all(feature = "sqlite", feature = "postgres"))]
impl Copy {
    pub async fn run(self, from: &str, terminal: Terminal) -> CommandResult {
        use crate::store::{Copied, copy};

        let mut progress = terminal.start_progress("Copying");
        let copied = copy(from, &self.to, move |current| {
            progress(current.runs, current.total_runs)
        });
        let Copied { runs, entries, .. } = copied.await.map_err(crate::Error::from)?;
        terminal.report(&json!({"runs": runs, "entries": entries}), || {
            Output::from_line(format!(
                "Copied {} with {}",
                format_count(runs, "run"),
                format_count(entries, "entry")
            ))
        })?;
        terminal.print_note(
            "Never start a worker on the old file again: its effects would happen twice.",
        );
        Ok(Exit::Done)
    }
}
