//! Runs effects in memory, on the caller's executor.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::pin::Pin;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::call::{Leaf, put_state, split_leaves, take_state};
use super::driver::{FromDriver, Handle};
use super::effect::{Advice, Doubt, Failure, Outcome, Partial, Usage};
use super::handle::{Rejected, expect_handle};
use super::io::{Host, Io, SharedState};
use super::refusal::{Reason, Refused};
use super::snapshot::Snapshot;
use super::state::StateOf;
use super::table::{EffectId, EffectKind, ROOT};
use super::visitor::{
    AttemptInputs, Data, EffectCardinality, EffectVisitor, Perform, StartChild, Stored,
};
use super::workflow::{Slots, Workflow, miscompiled};

/// A workflow whose effects can run in memory with a `&Services`.
#[diagnostic::on_unimplemented(
    message = "the effects of `{Self}` cannot run with a `&{Services}`",
    note = "the workflow needs an `#[effect]`, and the argument is a reference to its `services` type, or `&()` if it has none",
    note = "where an effect takes `Io`, the services are in an `Arc`, or else are `Clone`"
)]
pub trait RunEffects<Services>: Workflow {
    /// Makes one attempt of `effect`, which is awaited and is no child run.
    fn perform_effect(
        effect: EffectId,
        snapshot: &mut Snapshot<Self>,
        services: &Services,
    ) -> impl Future<Output = Self::Outcome>;
}

impl<W: Workflow> Snapshot<W> {
    /// Runs the first awaited effect, and takes the edge for its outcome. Returns the effect's name,
    /// or `None` if there is no effect to run.
    ///
    /// It makes one attempt, with no timeout, and works on any executor. It skips child runs, and an
    /// effect whose `unknown` edge has been taken.
    ///
    /// If the future is dropped, the effect stops at its current `.await` and is still awaited. The
    /// snapshot keeps its state, with whatever the effect has changed through a `&mut`.
    ///
    /// # Errors
    /// If no edge takes the outcome. The effect is still awaited, so another call runs it again.
    pub async fn run_effect<S>(&mut self, services: &S) -> Result<Option<&'static str>, Refused>
    where
        W: RunEffects<S>,
    {
        let mut awaited = self.awaited().iter().copied();
        let Some(effect) = awaited.find(|&effect| self.can_run(effect)) else {
            return Ok(None);
        };
        let outcome = W::perform_effect(effect, self, services).await;
        self.settle(outcome)
            .map(|()| Some(W::TABLE.effects[effect].name))
    }

    fn can_run(&self, effect: EffectId) -> bool {
        W::TABLE.effects[effect].kind != EffectKind::Child
            && self.control().awaited.contains(&effect)
            && !self.control().acted.contains(&effect)
    }
}

/// Runs the first awaited effect of the state of `handle`, or else of its nearest ancestor with one.
///
/// # Errors
/// If none is awaited, or no edge takes the outcome.
pub async fn run_handle_effect<W, S, H, Next>(handle: H, services: &S) -> Result<Next, Rejected<H>>
where
    W: RunEffects<S>,
    H: Handle<Driver = Snapshot<W>>,
    Next: FromDriver<Snapshot<W>>,
{
    let mut snapshot = handle.into_driver();
    let result = match find_effect(&snapshot, <H::State as StateOf<W>>::id()) {
        Ok(effect) => {
            let outcome = W::perform_effect(effect, &mut snapshot, services).await;
            snapshot.settle(outcome)
        }
        Err(refused) => Err(refused),
    };
    match result {
        Ok(()) => Ok(expect_handle(snapshot)),
        Err(refused) => Err(Rejected {
            handle: expect_handle(snapshot),
            refused,
        }),
    }
}

fn find_effect<W: Workflow>(snapshot: &Snapshot<W>, state: usize) -> Result<EffectId, Refused> {
    let table = W::TABLE;
    let list_effects = || {
        (table.ancestors_inclusive(state))
            .flat_map(|owner| table.states[owner].details().effects.iter().copied())
    };
    list_effects()
        .find(|&effect| snapshot.can_run(effect))
        .ok_or_else(|| {
            let effect = list_effects().next().unwrap_or_else(|| miscompiled());
            snapshot.build_refusal(table.effects[effect].name, ROOT, Reason::NotAwaited)
        })
}

/// The services of an effect in memory.
pub enum ServiceSource<'a, S> {
    /// For a workflow in which no effect takes an `Io`.
    Borrowed(&'a S),
    /// For any other, since an `Io` owns its services.
    Shared(Arc<S>),
}

/// [`RunEffects::perform_effect`] for a stored workflow. It runs the code that the engine does, so each
/// effect's call is compiled once.
pub fn perform_stored_effect<'a, W: Stored>(
    effect: EffectId,
    snapshot: &'a Snapshot<W>,
    services: ServiceSource<'a, W::Services>,
) -> impl Future<Output = W::Outcome> {
    let mut starter = EffectStarter {
        effect,
        visited_count: 0,
        snapshot,
        services: Some(services),
        future: None,
    };
    W::effects(&mut starter);
    starter.future.unwrap_or_else(|| miscompiled())
}

/// Visits every effect, and creates the future of `effect`.
struct EffectStarter<'a, W: Workflow> {
    effect: EffectId,
    visited_count: usize,
    snapshot: &'a Snapshot<W>,
    /// Moves into `future`.
    services: Option<ServiceSource<'a, W::Services>>,
    future: Option<Pin<Box<dyn Future<Output = W::Outcome> + Send + 'a>>>,
}

impl<W: Stored> EffectVisitor<W> for EffectStarter<'_, W> {
    fn effect<I: Data, T: Data, E: Data>(
        &mut self,
        cardinality: EffectCardinality<W, I, T, E>,
        perform: Perform<W, I, T, E>,
        get_advice: fn(&E) -> Advice,
    ) {
        let (effect, snapshot) = (self.effect, self.snapshot);
        let services = self.services.take_if(|_| self.visited_count == effect);
        self.visited_count += 1;
        let Some(services) = services else { return };
        self.future = Some(Box::pin(async move {
            let to_outcome = |result| convert_to_outcome::<W, T, E>(effect, result, get_advice);
            let mut states = Vec::new();
            match cardinality {
                EffectCardinality::One { item, wrap } => wrap(to_outcome(
                    run_attempt(snapshot, &services, &mut states, perform, item()).await,
                )),
                EffectCardinality::Each { items, wrap } => {
                    let mut outcomes = Vec::new();
                    for item in items(snapshot) {
                        let result =
                            run_attempt(snapshot, &services, &mut states, perform, item).await;
                        outcomes.push(to_outcome(result));
                    }
                    wrap(combine_outcomes(outcomes))
                }
            }
        }));
    }

    fn partition(&mut self, _: fn(&Snapshot<W>) -> String) {}

    fn priority(&mut self, _: fn(&Snapshot<W>) -> u8) {}

    fn child<I: Data, C: Stored>(
        &mut self,
        _: EffectCardinality<W, I, C, C>,
        _: StartChild<W, I, C>,
    ) {
        self.visited_count += 1;
    }
}

async fn run_attempt<W: Stored, I, T, E>(
    snapshot: &Snapshot<W>,
    source: &ServiceSource<'_, W::Services>,
    shared_states: &mut Vec<SharedState>,
    perform: Perform<W, I, T, E>,
    item: I,
) -> Result<T, E> {
    let (services, io) = match source {
        ServiceSource::Borrowed(services) => (*services, None),
        ServiceSource::Shared(services) => {
            let io = IoFactory::new(snapshot).create_io(Arc::clone(services));
            (&**services, Some(io))
        }
    };
    let inputs = AttemptInputs {
        snapshot,
        services,
        io: io.as_ref(),
        shared_states: Some(shared_states),
        state_storage: &mut None,
    };
    perform(inputs, item).await
}

/// The state `S`, moved out of a snapshot for an effect to borrow. Dropping it moves the state back.
pub struct LentState<'a, W: Workflow, S: StateOf<W>> {
    root: &'a mut Option<W>,
    leaves: Slots<W, Leaf<W>>,
    state: Option<S>,
}

impl<'a, W: Workflow, S: StateOf<W>> LentState<'a, W, S> {
    /// Lends the active state `S` and the context.
    pub fn new(snapshot: &'a mut Snapshot<W>) -> (Self, &'a mut W::Context) {
        let root = &mut snapshot.state;
        let mut leaves = split_leaves(root.take());
        let state = Some(take_state(leaves.as_mut()));
        (
            Self {
                root,
                leaves,
                state,
            },
            &mut snapshot.context,
        )
    }

    /// The state.
    pub fn get_mut(&mut self) -> &mut S {
        self.state.as_mut().unwrap_or_else(|| miscompiled())
    }
}

impl<W: Workflow, S: StateOf<W>> Drop for LentState<'_, W, S> {
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            put_state(self.leaves.as_mut(), state);
        }
        *self.root = W::join(self.leaves.as_mut());
    }
}

/// The outcome of one attempt of `effect` that returned `result`.
pub fn convert_to_outcome<W: Workflow, T, E>(
    effect: EffectId,
    result: Result<T, E>,
    get_advice: fn(&E) -> Advice,
) -> Outcome<T, E> {
    let has_side_effects = W::TABLE.effects[effect].kind == EffectKind::SideEffecting;
    match result {
        Err(error) if has_side_effects && get_advice(&error) == Advice::Unknown => {
            Outcome::Unknown(Doubt::Reported)
        }
        result => result.into(),
    }
}

/// The outcome of an `each` effect, given that of each item.
#[must_use]
pub fn combine_outcomes<T, E>(outcomes: Vec<Outcome<T, E>>) -> Outcome<Vec<T>, Partial<T, E>> {
    let mut results = Vec::with_capacity(outcomes.len());
    for outcome in outcomes {
        results.push(match outcome {
            Outcome::Ok(value) => Ok(value),
            Outcome::Err(failure) => Err(failure),
            Outcome::Unknown(doubt) => return Outcome::Unknown(doubt),
        });
    }
    if results.iter().all(Result::is_ok) {
        Outcome::Ok(results.into_iter().flatten().collect())
    } else {
        Outcome::Err(Failure::Error(Partial { results }))
    }
}

/// Creates the [`Io`] of each attempt that starts in one configuration.
pub struct IoFactory {
    model_events: Vec<&'static str>,
}

impl IoFactory {
    /// For the attempts that start in the active states of `snapshot`.
    #[must_use]
    pub fn new<W: Workflow>(snapshot: &Snapshot<W>) -> Self {
        let leaves = snapshot.leaves();
        let rows = W::TABLE
            .accepted(&leaves)
            .map(|event| &W::TABLE.events[event]);
        Self {
            model_events: rows.filter(|row| row.model).map(|row| row.name).collect(),
        }
    }

    /// An `Io` with an idempotency key of its own.
    #[must_use]
    pub fn create_io<S>(&self, services: Arc<S>) -> Io<S> {
        static ATTEMPT_COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = ATTEMPT_COUNT.fetch_add(1, Ordering::Relaxed);
        // Without `std` there is no entropy, so a key is unique only until the program restarts.
        #[cfg(feature = "std")]
        let number = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), number);
        let host = LocalHost {
            key: format!("local-{number:016x}"),
            model_events: self.model_events.clone(),
        };
        Io::new(services, Arc::new(host))
    }
}

/// Stands in for the engine: there is no run, no subscriber and no history.
struct LocalHost {
    key: String,
    model_events: Vec<&'static str>,
}

impl Host for LocalHost {
    fn run_id(&self) -> &'static str {
        ""
    }

    fn key(&self) -> &str {
        &self.key
    }

    fn attempt(&self) -> u32 {
        1
    }

    fn undoes(&self) -> Vec<String> {
        Vec::new()
    }

    fn model_events(&self) -> Vec<&'static str> {
        self.model_events.clone()
    }

    fn emit(&self, _: String) {}

    fn record_usage(&self, _: Usage) {}

    fn note(&self, _: &'static str, _: String) {}
}
