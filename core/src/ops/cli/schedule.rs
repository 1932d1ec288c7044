//! `schedule` and its subcommands.

use serde_json::json;

use super::error::{CommandResult, Exit};
use super::format::{NO_WORKER, format_duration, format_relative_time, format_time};
use super::input::{Actor, Confirmation, parse_timestamp};
use super::output::{Cell, Output};
use super::session::Session;
use super::terminal::Terminal;
use crate::engine::{CatchUpPolicy, Dispatch, Engine, ScheduleView};
use crate::ops::get_schedule_status;
use crate::{Answer, Timestamp};

/// List, pause, resume or backfill schedules
#[derive(clap::Args)]
pub(super) struct Schedule {
    #[command(subcommand)]
    command: ScheduleCommand,
}

#[derive(clap::Subcommand)]
enum ScheduleCommand {
    /// List every schedule
    List,
    /// Show a schedule's expression, policies and progress
    Show {
        /// The schedule's name
        name: String,
    },
    /// Start no more runs, and discard pending backfills
    Pause(Target),
    /// End a pause. The occurrences during it do not start
    Resume(Target),
    /// Start one extra run now
    Trigger(Target),
    /// Start each occurrence in a past range that has no run
    Backfill {
        #[command(flatten)]
        target: Target,
        /// The first time of the range, such as 2030-01-01T00:00Z
        #[arg(long, value_name = "TIME", value_parser = parse_timestamp)]
        from: Timestamp,
        /// The last time of the range
        #[arg(long, value_name = "TIME", value_parser = parse_timestamp)]
        to: Timestamp,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Delete a schedule that no worker declares, or that is terminated
    Delete {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct Target {
    /// The schedule's name
    name: String,
    #[command(flatten)]
    by: Actor,
}

impl Schedule {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = match self.command {
            ScheduleCommand::List | ScheduleCommand::Show { .. } => session.open_reader().await?,
            _ => session.open_writer().await?,
        };
        let (dispatch, target) = match self.command {
            ScheduleCommand::List => {
                let views = engine.list_schedules().await?;
                terminal.report_each(&views, || format_list(&views))?;
                return Ok(Exit::Done);
            }
            ScheduleCommand::Show { name } => {
                let view = engine.show_schedule(&name).await?;
                terminal.report(&view, || format_view(&view, engine.now()))?;
                return Ok(Exit::Done);
            }
            ScheduleCommand::Delete {
                target,
                confirmation,
            } => {
                let name = engine.show_schedule(&target.name).await?.name;
                confirmation.require(
                    terminal,
                    format!("This permanently deletes `{name}` and its history."),
                )?;
                engine
                    .delete_schedule(&name, &target.by.into_name())
                    .await?;
                terminal.report(&json!({"deleted": name}), || {
                    Output::from_line(format!("`{name}` is deleted"))
                })?;
                return Ok(Exit::Done);
            }
            ScheduleCommand::Pause(target) => (engine.pause_schedule(&target.name), target),
            ScheduleCommand::Resume(target) => (engine.resume_schedule(&target.name), target),
            ScheduleCommand::Trigger(target) => (engine.trigger_schedule(&target.name), target),
            ScheduleCommand::Backfill {
                target,
                from,
                to,
                confirmation,
            } => {
                let workflow = engine.show_schedule(&target.name).await?.workflow;
                let range = format!("{} to {} UTC", format_time(from), format_time(to));
                confirmation.require(
                    terminal,
                    format!("This starts `{workflow}` for each occurrence from {range}."),
                )?;
                (engine.backfill_schedule(&target.name, from, to), target)
            }
        };
        send_event(&engine, dispatch, target, terminal).await
    }
}

async fn send_event(
    engine: &Engine,
    dispatch: Dispatch,
    target: Target,
    terminal: Terminal,
) -> CommandResult {
    let Target { name, by } = target;
    let (value, text) = match dispatch.by(by.into_name()).await? {
        Answer::Applied(receipt) => {
            let status = format_schedule_status(&engine.show_schedule(&name).await?);
            (
                json!({"applied": receipt}),
                format!("`{name}` took the request, and is {status}"),
            )
        }
        Answer::Held(held) => (
            json!({"held": {"key": held.key()}}),
            format!("The request is stored, and held until a worker of `{name}` can take it"),
        ),
    };
    terminal.report(&value, || Output::from_line(text))?;
    Ok(Exit::Done)
}

fn format_schedule_status(view: &ScheduleView) -> String {
    let status = get_schedule_status(view);
    match view.run.served {
        true => status.to_owned(),
        false => format!("{status}, with {NO_WORKER}"),
    }
}

fn format_list(views: &[ScheduleView]) -> Output {
    if views.is_empty() {
        return Output::from_line("There are no schedules.");
    }
    let build_row = |view: &ScheduleView| {
        let texts = [
            view.name.clone(),
            view.workflow.clone(),
            view.cron.expression().to_owned(),
            view.cron.time_zone().to_owned(),
            view.next_at.map(format_time).unwrap_or_default(),
            format_schedule_status(view),
        ];
        texts.map(Cell::from).into()
    };
    let mut output = Output::new();
    let headings = [
        "NAME",
        "WORKFLOW",
        "CRON",
        "TIME ZONE",
        "NEXT (UTC)",
        "STATUS",
    ];
    output.add_table(&headings, views.iter().map(build_row).collect());
    output
}

fn format_view(view: &ScheduleView, now: Timestamp) -> Output {
    let format_instant = |at| {
        format!(
            "{} UTC ({})",
            format_time(at),
            format_relative_time(at, now)
        )
    };
    let catch_up = match view.catch_up {
        CatchUpPolicy::All => "all".to_owned(),
        CatchUpPolicy::Latest => "latest".to_owned(),
        CatchUpPolicy::Within(window) => format!("within {}", format_duration(window)),
    };
    let pending_count = Some(view.pending_request_count).filter(|&count| count > 0);
    let fields = [
        ("schedule", Some(view.name.clone())),
        ("status", Some(format_schedule_status(view))),
        ("run", Some(view.run.id.to_string())),
        ("starts", Some(view.workflow.clone())),
        (
            "cron",
            Some(format!(
                "{} in {}",
                view.cron.expression(),
                view.cron.time_zone()
            )),
        ),
        (
            "overlap",
            Some(format!("{:?}", view.overlap).to_lowercase()),
        ),
        ("catch-up", Some(catch_up)),
        ("next", view.next_at.map(format_instant)),
        (
            "pending requests",
            pending_count.map(|count| count.to_string()),
        ),
        ("started", Some(view.started_count.to_string())),
        ("last run", view.last_run_id.clone()),
        ("last skipped", view.last_skipped_at.map(format_instant)),
        ("error", view.last_error.clone()),
    ];
    let rows =
        (fields.into_iter()).filter_map(|(label, text)| Some(vec![Cell::dim(label), text?.into()]));
    let mut output = Output::new();
    output.add_table(&[], rows.collect());
    output
}
