//! Moves a store's runs along their migrations.

use std::cmp::Reverse;
use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::findings::{Findings, Problem};
use super::run_scan::RunScanner;
use crate::engine::api::engine::Engine;
use crate::engine::api::send::SendOptions;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::Error;
use crate::engine::format::history::RequestMetadata;
use crate::engine::format::visit::{filter_leaves, list_leaves};
use crate::engine::run::LoadedRun;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::dispatch::send_request;
use crate::engine::text::format_count;
use crate::engine::time::duration_to_millis;
use crate::engine::transaction::command::{Command, MigrateRequest, StepResult};
use crate::engine::transaction::input::{
    Isolation, PrefetchedRows, RunState, TransactionContext, TransactionInput,
};
use crate::engine::transaction::process;
use crate::store::{ClaimRequest, Millis, Name, RunSummaryRow, Status, Version};

/// The delay before a run with an effect in flight is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The TTL of the lease that is registered only to end those of dead workers.
const TEMPORARY_LEASE_MS: Millis = 1000;

/// The options of [`Engine::migrate`].
#[derive(Clone, Debug)]
#[doc(alias = "MigrateOptions")]
pub struct Migrate {
    /// Only runs of this workflow.
    pub workflow: Option<String>,
    /// Only this run.
    pub run: Option<String>,
    /// Whether to compute everything and write nothing.
    pub dry_run: bool,
    /// How long to wait for effects in flight. The default is a minute.
    pub in_flight_timeout: Duration,
    /// The operator's name, for the history.
    pub by: Option<String>,
}

impl Default for Migrate {
    fn default() -> Self {
        Self {
            workflow: None,
            run: None,
            dry_run: false,
            in_flight_timeout: Duration::from_secs(60),
            by: None,
        }
    }
}

/// The report of [`Engine::migrate`]: what it did, or in a dry run would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[doc(alias = "MigrationReport")]
#[non_exhaustive]
#[must_use = "some runs may not have been migrated"]
pub struct Migrated {
    /// Whether nothing was written.
    pub dry_run: bool,
    /// The runs that moved, grouped by their old and new versions and states.
    pub moves: Vec<Move>,
    /// The runs that stayed as they were.
    pub findings: Findings,
}

/// A group of runs that were migrated in the same way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[doc(alias = "MigrationGroup")]
#[non_exhaustive]
pub struct Move {
    /// Their old version.
    pub from: Version,
    /// Their active leaves when they were found.
    pub from_states: Vec<Name>,
    /// Their new version.
    pub to: Version,
    /// Their active leaves under it.
    pub to_states: Vec<Name>,
    /// How many runs the group has.
    pub runs: u64,
}

impl Migrated {
    /// How many runs moved.
    #[must_use]
    pub fn runs(&self) -> u64 {
        self.moves.iter().map(|group| group.runs).sum()
    }

    /// Whether every selected run moved.
    #[must_use]
    pub fn is_complete(&self) -> bool {
        self.findings.count == 0
    }

    pub(crate) fn format_summary(&self) -> String {
        let (moved, stayed) = (format_count(self.runs(), "run"), self.findings.count);
        match self.dry_run {
            true => format!("{moved} would move, and {stayed} would stay"),
            false => format!("{moved} moved, and {stayed} stayed"),
        }
    }

    fn add_run(&mut self, run: Move) {
        let is_same = |group: &&mut Move| {
            (&group.from, &group.from_states, &group.to_states)
                == (&run.from, &run.from_states, &run.to_states)
        };
        match self.moves.iter_mut().find(is_same) {
            Some(group) => group.runs += 1,
            None => self.moves.push(run),
        }
    }
}

impl fmt::Display for Migrated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_summary())?;
        for group @ Move { from, to, runs, .. } in &self.moves {
            let (from_states, to_states) =
                (group.from_states.join(" + "), group.to_states.join(" + "));
            write!(
                f,
                "\n{runs} from {from_states} of {from} to {to_states} of {to}"
            )?;
        }
        self.findings.fmt(f)
    }
}

impl Engine {
    /// Moves each live run along the [migrations](crate::engine::Builder::migration) that lead from
    /// its version, to the end of the chain or not at all.
    ///
    /// Runs and senders continue meanwhile, and a call that is interrupted can be made again. A run
    /// with an effect in flight starts no new one, and moves once that has an outcome. `progress`
    /// receives the number of runs that are done, and the total.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// use staterail::engine::Migrate;
    ///
    /// async fn can_migrate_all(engine: &Engine) -> Result<bool, Error> {
    ///     let options = Migrate { dry_run: true, ..Migrate::default() };
    ///     Ok(engine.migrate(&options, |_done, _total| {}).await?.is_complete())
    /// }
    /// ```
    ///
    /// # Errors
    /// If the store fails, or there is no such run or workflow. A run that cannot move is no error,
    /// but is in the report.
    pub async fn migrate(
        &self,
        options: &Migrate,
        mut progress: impl FnMut(u64, u64) + Send,
    ) -> Result<Migrated, Error> {
        let (context, workflow, started) =
            (&self.context, options.workflow.as_deref(), Instant::now());
        let is_selected = |version: &Version, status: Status| {
            status.is_live()
                && workflow.is_none_or(|name| name == version.workflow)
                && !context.workflows.list_migration_targets(version).is_empty()
        };
        let mut scanner = RunScanner::new(context, workflow, None, is_selected).await?;
        let mut migrator = Migrator::new(context, options);
        if let Some(run) = &options.run {
            let run = context.reader.find_run(run).await?.to_summary_row();
            if !is_selected(&run.metadata.version, run.metadata.status) {
                let lacks = "no migration to take".to_owned();
                return Err(Error::NothingToDo { run: run.id, lacks });
            }
            migrator.migrate_runs(vec![run]).await?;
        } else {
            while let Some(page) = scanner.next_page().await? {
                migrator.migrate_runs(page).await?;
                progress(
                    migrator.done_count,
                    scanner.estimate_total(migrator.done_count),
                );
            }
        }

        let (total, waiting_since) = (
            migrator.done_count + migrator.in_flight.len() as u64,
            Instant::now(),
        );
        while !migrator.in_flight.is_empty()
            && !options.dry_run
            && waiting_since.elapsed() < options.in_flight_timeout
        {
            end_expired_leases(context, started.elapsed()).await?;
            sleep(RETRY_INTERVAL).await;
            let runs = migrator.in_flight.drain(..).map(|(run, _)| run).collect();
            migrator.migrate_runs(runs).await?;
            progress(migrator.done_count, total);
        }
        progress(total, total);
        Ok(migrator.into_report())
    }
}

struct Migrator<'a> {
    context: &'a Arc<EngineContext>,
    options: &'a Migrate,
    report: Migrated,
    /// The runs to try again, each with its [`Error::InFlight`].
    in_flight: Vec<(RunSummaryRow, Error)>,
    done_count: u64,
}

impl<'a> Migrator<'a> {
    fn new(context: &'a Arc<EngineContext>, options: &'a Migrate) -> Self {
        Self {
            context,
            options,
            report: Migrated::default(),
            in_flight: Vec::new(),
            done_count: 0,
        }
    }

    /// Migrates them concurrently, so that they share commits.
    async fn migrate_runs(&mut self, runs: Vec<RunSummaryRow>) -> Result<(), Error> {
        let mut tasks = JoinSet::new();
        for run in runs {
            let (context, is_dry_run) = (self.context.clone(), self.options.dry_run);
            let request = MigrateRequest {
                targets: context
                    .workflows
                    .list_migration_targets(&run.metadata.version),
                will_retry: !self.options.in_flight_timeout.is_zero(),
                sender: SendOptions::from_sender(self.options.by.clone())
                    .into_metadata(&context)?,
            };
            tasks.spawn(async move {
                let result = migrate_run(&context, &run, request, is_dry_run).await;
                (run, result)
            });
        }
        let mut results = tasks.join_all().await;
        results.sort_by_key(|(run, _)| Reverse(run.number));
        for (run, result) in results {
            match result {
                Ok(moved) => self.report.add_run(moved),
                Err(error @ Error::InFlight { .. }) => {
                    self.in_flight.push((run, error));
                    continue;
                }
                Err(error) => self.report.findings.add_error(&run, error)?,
            }
            self.done_count += 1;
        }
        Ok(())
    }

    fn into_report(mut self) -> Migrated {
        for (run, error) in self.in_flight {
            self.report
                .findings
                .add(&run, Problem::InFlight, error.to_string());
        }
        self.report.moves.sort();
        self.report.dry_run = self.options.dry_run;
        self.report
    }
}

async fn migrate_run(
    context: &Arc<EngineContext>,
    run: &RunSummaryRow,
    request: MigrateRequest,
    is_dry_run: bool,
) -> Result<Move, Error> {
    let from = run.metadata.version.clone();
    let to = request
        .targets
        .last()
        .map_or(&from, |target| &target.version)
        .clone();
    let result = match is_dry_run {
        true => dry_run_migration(context, &context.reader.load_run(&run.id).await?)?,
        false => send_request(context, &run.id, request).await?,
    };
    Ok(Move {
        from,
        from_states: filter_leaves(&*run.metadata.states).cloned().collect(),
        to,
        to_states: list_leaves(&result.visits),
        runs: 1,
    })
}

/// Computes the transaction that would migrate `run`, and discards it.
pub(super) fn dry_run_migration(
    context: &EngineContext,
    run: &LoadedRun,
) -> Result<StepResult, Error> {
    let request = MigrateRequest {
        targets: context
            .workflows
            .list_migration_targets(&run.metadata.version),
        will_retry: false,
        sender: RequestMetadata::default(),
    };
    let (reply_sender, reply) = mpsc::channel();
    let mut command = Command::new(request, move |result| _ = reply_sender.send(result));
    let as_client = TransactionContext {
        worker: None,
        ..context.to_transaction_context()
    };
    let input = TransactionInput {
        run_id: &run.id,
        run: RunState::Loaded(run),
        rows: &PrefetchedRows::default(),
        completions: &[],
        commands: std::slice::from_mut(&mut command),
        is_running_locally: &|_| false,
        acquire_permit: &mut |_, _| false,
        reservation_nonce: None,
        isolation: Isolation::None,
    };
    catch_user_panic(|| Ok(process(as_client, input)))?;
    command.send_reply();
    reply.recv().map_err(|_| Error::Closed)?
}

/// A dead worker's attempts look in flight until some worker polls for runs, and there may be none.
/// `connected` is how long the store has answered this process without a failure.
async fn end_expired_leases(context: &EngineContext, connected: Duration) -> Result<(), Error> {
    if context.worker.is_some() {
        return Ok(());
    }
    let store = &context.store;
    let request = ClaimRequest {
        worker_id: store
            .register_worker("a migration", TEMPORARY_LEASE_MS, &[])
            .await?,
        versions: Arc::default(),
        limit: 0,
        claim_ttl_ms: TEMPORARY_LEASE_MS,
        overdue_before: store.now(),
        connected_ms: duration_to_millis(connected),
    };
    store.claim(&request).await?;
    Ok(store.deregister_worker(request.worker_id).await?)
}
