//! Tries a build against a live store before it is deployed.

use std::fmt;

use serde::Serialize;

use super::findings::{Findings, Problem};
use super::graph_registration::find_changed_graphs;
use super::migrate::dry_run_migration;
use super::run_scan::RunScanner;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::engine::format::checkpoint::HeldRequest;
use crate::engine::format::ids::SCHEDULE_PREFIX;
use crate::engine::replay::Verdict;
use crate::engine::runtime::context::EngineContext;
use crate::engine::text::format_count;
use crate::store::{Attachments, RunId, Status, Version};

/// The options of [`Builder::check`](crate::engine::Builder::check). By default it checks every
/// live run.
#[derive(Clone, Debug, Default)]
#[doc(alias = "CheckOptions")]
pub struct Check {
    /// Only runs of this workflow.
    pub workflow: Option<String>,
    /// Also the runs that have ended, where this build has their version.
    pub finished: bool,
}

/// The report of [`Builder::check`](crate::engine::Builder::check).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[doc(alias = "CheckReport")]
#[non_exhaustive]
#[must_use = "look at whether it passes"]
pub struct Checked {
    /// How many runs it checked.
    pub runs: u64,
    /// Each graph that has changed under live runs, with the difference. The build would not open.
    pub changed_graphs: Vec<String>,
    /// The runs that the build would have a problem with.
    pub findings: Findings,
}

impl Checked {
    /// Whether it found nothing.
    #[must_use]
    pub fn passes(&self) -> bool {
        self.changed_graphs.is_empty() && self.findings.count == 0
    }

    pub(crate) fn format_summary(&self) -> String {
        format!(
            "{} checked, {} with a problem",
            format_count(self.runs, "run"),
            self.findings.count
        )
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_summary())?;
        for change in &self.changed_graphs {
            write!(f, "\n{change}")?;
        }
        self.findings.fmt(f)
    }
}

pub(in crate::engine) async fn check_store(
    context: &EngineContext,
    options: &Check,
    mut progress: impl FnMut(u64, u64) + Send,
) -> Result<Checked, Error> {
    let stored = context.store.list_definitions().await?;
    let changed_graphs = find_changed_graphs(&*context.store, &stored, &context.workflows).await?;
    let mut report = Checked {
        changed_graphs: changed_graphs.iter().map(Error::to_string).collect(),
        ..Checked::default()
    };
    let is_selected = |version: &Version, status: Status| {
        // A build may remove a schedule, whose run then waits to be deleted.
        let needs_version = status.is_live() && !version.workflow.starts_with(SCHEDULE_PREFIX);
        needs_version
            || (status.is_live() || options.finished) && context.workflows.get(version).is_some()
    };
    let mut scanner =
        RunScanner::new(context, options.workflow.as_deref(), None, is_selected).await?;
    while let Some(page) = scanner.next_page().await? {
        for run in page {
            match check_run(context, &run.id, changed_graphs.is_empty()).await {
                Ok(Some((problem, reason))) => report.findings.add(&run, problem, reason),
                // It may still migrate once the old workers have finished its effects.
                Ok(None) | Err(Error::InFlight { .. }) => {}
                Err(error) => report.findings.add_error(&run, error)?,
            }
            report.runs += 1;
            progress(report.runs, scanner.estimate_total(report.runs));
        }
    }
    Ok(report)
}

/// Does in memory all that the build would do to a run.
///
/// `compares_graph` is false where the report already has a changed graph, which would otherwise
/// be repeated for each of its runs.
async fn check_run(
    context: &EngineContext,
    run_id: &RunId,
    compares_graph: bool,
) -> Result<Option<(Problem, String)>, Error> {
    let run = context.reader.load_run(run_id).await?;
    let definition = run.require_definition()?;
    if let Some(error) = run.find_decode_error() {
        return Err(error.clone());
    }
    if compares_graph
        && run.is_live()
        && definition.graph_fingerprint != run.checkpoint.graph_fingerprint
    {
        let (run, version) = (run.id.clone(), definition.version.clone().into());
        return Err(Error::OtherGraph { run, version });
    }
    for held in &run.checkpoint.held_events {
        if let Err(reason) = verify_held_event(definition, held.clone()) {
            let reason = format!(
                "the held event `{}` is unreadable: {reason}",
                held.event.name
            );
            return Ok(Some((Problem::Unreadable, reason)));
        }
    }
    let replay = context.reader.replay_run(&run).await?;
    match replay.verdict {
        Verdict::Agrees => {}
        Verdict::CannotVerify { .. } => {
            return Ok(Some((Problem::CannotVerify, replay.to_string())));
        }
        _ => return Ok(Some((Problem::ReplaysDifferently, replay.to_string()))),
    }
    if definition.services.is_none() && definition.outgoing_migration.is_some() {
        dry_run_migration(context, &run)?;
    }
    Ok(None)
}

fn verify_held_event(definition: &WorkflowDefinition, mut held: HeldRequest) -> Result<(), String> {
    definition.upgrade_event(
        &mut held.event,
        &mut held.version,
        &mut Attachments::default(),
    )?;
    definition
        .verify_event(&held.event.value)
        .map_err(|error| error.to_string())
}
