//! Runs one generated path on the engine.

use std::collections::BTreeSet;
use std::fmt;
use std::marker::PhantomData;

use super::search::{Route, SearchState};
use super::{Input, SAMPLE_SECRET_KEY};
use crate::engine::api::send::{SendOptions, send_event};
use crate::engine::api::start::start_run;
use crate::engine::definition::snapshot::get_version;
use crate::engine::transaction::command::{AdminCommand, EventRequest, StartRequest};
use crate::engine::{Builder, Error, Queue, StartOptions, any_visit};
use crate::machine::{Snapshot, Stored};
use crate::testing::describe::describe_run;
use crate::testing::environment::OutcomeSource;
use crate::testing::{Coverage, Kit};

const RUN_ID: &str = "tour";

/// A start, and the events, outcomes and waits that follow it.
///
/// It displays as `Drafting --write.ok--> Review --after 24h--> Escalated`.
pub struct Path<W> {
    route: Route,
    workflow: PhantomData<fn() -> W>,
}

impl<W: Stored> Path<W> {
    pub(super) fn new(route: Route) -> Self {
        Self {
            route,
            workflow: PhantomData,
        }
    }

    /// Runs the path on a new engine, and returns the stored snapshot after the start and after each
    /// input. No effect or child runs: the path injects their outcomes.
    ///
    /// # Errors
    /// If the run diverges from the path, or the history does not replay. Either points to a guard or
    /// an action that is not pure.
    #[doc(alias = "run")]
    pub async fn walk(&self) -> Result<Vec<Snapshot<W>>, Error> {
        Ok(self.run_with_coverage().await?.0)
    }

    pub(super) async fn run_with_coverage(&self) -> Result<(Vec<Snapshot<W>>, Coverage<W>), Error> {
        let kit = Kit::open_with(OutcomeSource::Injected, configure_engine::<W>).await?;
        let build_error = |reason| Error::invalid("the path", format!("{self} fails: {reason}"));
        let mut snapshots = Vec::new();
        for (input, state) in &self.route.states {
            let result = self.apply_input(&kit, input.as_ref(), state).await;
            result.map_err(|error| build_error(error.to_string()))?;
            let snapshot = kit.snapshot::<W>(RUN_ID).await?;
            if snapshot.leaves() != state.snapshot.leaves() {
                let description = describe_run(&kit.context.reader.find_run(RUN_ID).await?);
                return Err(build_error(format!(
                    "expected `{}`, but {description}",
                    state.format_leaves()
                )));
            }
            snapshots.push(snapshot);
        }
        match kit.replay(RUN_ID).await? {
            replay if replay.agrees() => Ok((snapshots, kit.coverage())),
            replay => Err(build_error(format!("on replay, {replay}"))),
        }
    }

    async fn apply_input(
        &self,
        kit: &Kit,
        input: Option<&Input>,
        state: &SearchState,
    ) -> Result<(), Error> {
        let version = get_version(W::TABLE);
        match input {
            None => {
                let definition = kit.context.workflows.get(&version);
                let definition = definition.ok_or_else(|| Error::unregistered(&version))?;
                let request = StartRequest {
                    definition: definition.clone(),
                    input: self.route.start.clone(),
                    options: StartOptions::new(),
                };
                start_run(&kit.context, RUN_ID, request).await.map(drop)
            }
            Some(Input::Event(event, input)) => {
                let request =
                    EventRequest::new(W::TABLE.events[*event].name, input.clone(), version);
                send_event(
                    &kit.context,
                    any_visit(RUN_ID),
                    request,
                    SendOptions::default(),
                )
                .await
                .map(drop)
            }
            Some(Input::Outcome(effect, _, outcome)) => {
                let command = AdminCommand::InjectOutcome {
                    effect_name: W::TABLE.effects[*effect].name,
                    outcome: outcome.clone(),
                };
                kit.build_admin_call(RUN_ID, command, "test").await
            }
            Some(Input::Wait) => {
                kit.advance(state.now.since(kit.now())).await;
                Ok(())
            }
        }
    }
}

fn configure_engine<W: Stored>(builder: Builder) -> Builder {
    let queues: BTreeSet<_> = W::TABLE
        .effects
        .iter()
        .filter_map(|row| row.queue)
        .collect();
    let builder = builder
        .register_remote::<W>()
        .secret_key(SAMPLE_SECRET_KEY.into());
    queues
        .into_iter()
        .map(Queue::new)
        .fold(builder, Builder::queue)
}

impl<W> fmt::Display for Path<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.route.fmt(f)
    }
}

impl<W> fmt::Debug for Path<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
