//! The interpreter: one input, and everything that follows from it, as W3C SCXML prescribes.
//!
//! [`select`] decides which edges fire, and [`microstep`] fires them. They work on IDs, and reach a
//! workflow's data and functions through [`StepValues`]. An optimized build instantiates them for each
//! workflow. A debug build has one copy, which makes dynamic calls.

mod microstep;
mod select;
mod values;

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use smallvec::SmallVec;

use self::values::{StepValues, TypedValues};
use super::call::{Input, Reply};
use super::effect::Failure;
use super::meta::Meta;
use super::refusal::{Reason, Refused};
use super::runtime_state::{ControlState, RuntimeState, insert_id, remove_id};
use super::state::StateOf;
use super::table::{
    EffectId, EffectKind, EventId, Ids, ROOT, StateId, Table, TargetRef, TimerId, Trigger,
};
use super::target::TargetValue;
use super::workflow::{EventDispatch, Workflow};

/// The most automatic steps that one input may lead to.
pub(super) const MAX_AUTOMATIC_STEPS: usize = 10_000;

/// A list with about one entry for each region. With up to 16 active regions it needs no heap.
type RegionList<T = usize> = SmallVec<T, 16>;

/// What a step did.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
    /// The edges taken, in order.
    pub edges: Ids,
    /// For each of those edges that has several branches, the one taken.
    pub branches: Ids,
    /// The states exited, in order. One that is in `entered` too may be active again.
    pub exited: Ids,
    /// The states entered, in order. One may have been exited again.
    pub entered: Ids,
    /// The effects to start now. One whose state was only passed through is not among them.
    pub started: Ids,
    /// The effects that were awaited before the step, and whose state it exited.
    pub cancelled: Ids,
    /// The step's `Workflow::Output`, which the engine sets.
    #[cfg_attr(not(feature = "engine"), expect(dead_code))]
    pub output: Option<Arc<dyn Any + Send + Sync>>,
}

/// One step in progress.
pub(super) struct Macrostep<'a, V: ?Sized> {
    control: &'a mut ControlState,
    meta: &'a Meta,
    /// `None` in memory, where nobody reads it.
    trace: Option<&'a mut Trace>,
    /// The states that have finished, and whose `done` edges have not been tried.
    finished: RegionList<StateId>,
    values: V,
}

/// A step of the workflow `W`, whose event has the type `E`.
pub(super) type TypedMacrostep<'a, W, E = <W as Workflow>::Event> =
    Macrostep<'a, TypedValues<'a, W, E>>;

/// What starts a step. Its data is in the [`StepValues`].
enum Request<'a> {
    Start,
    /// The timers to set and the effects to start after a migration.
    Resume(&'a [TimerId], &'a [EffectId]),
    /// An event, and its scope.
    Event(EventId, StateId),
    /// The event that the outcome of an effect chose.
    Choice(EffectId, EventId),
    Outcome(EffectId, Trigger),
    Timer(TimerId),
}

impl<'a, W: Workflow + EventDispatch<E>, E> TypedMacrostep<'a, W, E> {
    #[inline]
    pub fn new(
        root: Option<W>,
        context: &'a mut W::Context,
        runtime_state: &'a mut RuntimeState<W>,
        meta: &'a Meta,
        mut trace: Option<&'a mut Trace>,
    ) -> Self {
        if let Some(trace) = &mut trace {
            **trace = Trace::default();
        }
        Self {
            control: &mut runtime_state.control,
            meta,
            trace,
            finished: RegionList::new(),
            values: TypedValues::new(root, context, &mut runtime_state.history, meta),
        }
    }

    /// Joins the leaves again.
    #[inline]
    pub fn finish(mut self) -> (W, Reply<W>) {
        (self.values.join_leaves(), self.values.take_reply())
    }

    /// Drops the leaves, of which a failed step may have lost some.
    #[inline]
    pub fn abort(mut self) -> Reply<W> {
        self.values.take_reply()
    }

    pub fn start(&mut self, start: W::Start) -> Result<(), Reason> {
        let target = TargetValue::<W> {
            target_ref: TargetRef::State(W::Start::id()),
            leaf_value: start.into_leaf_value(),
        };
        target.move_into(&mut self.values.targets);
        self.dispatch(Request::Start)
    }

    /// Continues from a migration, which leaves timers to set, effects to start and `done` edges to try.
    pub fn resume(
        &mut self,
        timers: &[TimerId],
        effects: &[EffectId],
        finished: impl Iterator<Item = StateId>,
    ) -> Result<(), Reason> {
        self.finished.extend(finished);
        self.dispatch(Request::Resume(timers, effects))
    }

    /// Only [`Reason::Spinning`] and [`Reason::Action`] can come after a change.
    #[inline]
    pub fn take_event(&mut self, event: E, scope: StateId) -> Result<(), Reason> {
        let id = W::event_id(&event);
        self.values.event = Some(event);
        self.dispatch(Request::Event(id, scope))
    }

    #[cfg(not(debug_assertions))]
    #[inline(always)]
    fn dispatch(&mut self, request: Request<'_>) -> Result<(), Reason> {
        self.run(request)
    }

    #[cfg(debug_assertions)]
    fn dispatch(&mut self, request: Request<'_>) -> Result<(), Reason> {
        /// Not generic, so that it is compiled in this crate.
        #[inline(never)]
        fn run_erased(
            step: &mut Macrostep<'_, dyn StepValues + '_>,
            request: Request<'_>,
        ) -> Result<(), Reason> {
            step.run(request)
        }
        run_erased(self, request)
    }
}

impl<W: Workflow> TypedMacrostep<'_, W> {
    /// Only [`Reason::Spinning`] and [`Reason::Action`] can come after a change.
    pub fn take_input(&mut self, input: Input<W>, scope: StateId) -> Result<(), Reason> {
        match input {
            Input::Event(event) => self.take_event(event, scope),
            Input::Outcome(outcome) => self.take_outcome(outcome),
            Input::Timer(timer) => self.dispatch(Request::Timer(timer)),
        }
    }

    fn take_outcome(&mut self, mut outcome: W::Outcome) -> Result<(), Reason> {
        let (effect, _) = W::outcome_id(&outcome);
        if !self.control.awaited.contains(&effect) {
            return Err(Reason::NotAwaited);
        }
        if !W::is_outcome_valid(&outcome) {
            return Err(Reason::UnexpectedChildState);
        }
        if let Some(event) = W::choice(&outcome) {
            let id = W::event_id(&event);
            self.values.event = Some(event);
            match self.dispatch(Request::Choice(effect, id)) {
                result @ (Ok(()) | Err(Reason::Spinning { .. } | Reason::Action { .. })) => {
                    return result;
                }
                Err(reason) => {
                    let message = describe_refused_choice(&self.values, id, reason);
                    W::fail_choice(&mut outcome, Failure::Refused(message));
                }
            }
        }
        let (_, trigger) = W::outcome_id(&outcome);
        self.values.outcome = Some(outcome);
        self.dispatch(Request::Outcome(effect, trigger))
    }
}

fn describe_refused_choice(values: &dyn StepValues, event: EventId, reason: Reason) -> String {
    let slots = (0..values.slot_count()).map(|slot| values.get_leaf(slot));
    let (table, leaves) = (values.table(), slots.filter(|&leaf| leaf != ROOT));
    Refused::new(table, table.events[event].name, leaves, reason).to_string()
}

impl<V: StepValues + ?Sized> Macrostep<'_, V> {
    #[inline(always)]
    fn run(&mut self, request: Request<'_>) -> Result<(), Reason> {
        match request {
            Request::Start => self.enter(&[ROOT]),
            Request::Resume(timers, effects) => {
                timers.iter().for_each(|&timer| self.set_timer(timer));
                effects.iter().for_each(|&effect| self.start_effect(effect));
            }
            Request::Event(event, scope) => self.fire_event(event, scope)?,
            Request::Choice(effect, event) => self.fire_choice(effect, event)?,
            Request::Outcome(effect, trigger) => self.fire_outcome(effect, trigger)?,
            Request::Timer(timer) => self.fire_timer(timer)?,
        }
        self.run_to_completion()
    }

    fn fire_event(&mut self, event: EventId, scope: StateId) -> Result<(), Reason> {
        let (table, mut edges) = (self.table(), RegionList::new());
        if let Err(reason) = self.select(Trigger::Event(event), scope, &mut edges) {
            let defers = |state: StateId| table.states[state].details().defers.contains(&event);
            let is_deferred = (self.leaves_within(ROOT))
                .filter(|&leaf| !table.are_orthogonal(scope, leaf))
                .any(|leaf| table.ancestors_inclusive(leaf).any(defers));
            return Err(if is_deferred {
                Reason::Deferred
            } else {
                reason
            });
        }
        self.microstep(&edges)
    }

    /// A stored choice may name any event, so the mark is checked here and not only when it is made.
    fn fire_choice(&mut self, effect: EffectId, event: EventId) -> Result<(), Reason> {
        if !self.table().events[event].model {
            return Err(Reason::NotAccepted);
        }
        let mut edges = RegionList::new();
        self.select(Trigger::Event(event), ROOT, &mut edges)?;
        self.close_effect(effect, true);
        self.microstep(&edges)
    }

    fn fire_outcome(&mut self, effect: EffectId, trigger: Trigger) -> Result<(), Reason> {
        let table = self.table();
        let edge = self.select_one(table.effects[effect].state, trigger)?;
        // An effect in doubt whose state is not exited can still get a late outcome.
        let is_internal = table.edges[edge].branches.is_empty();
        if is_internal && matches!(trigger, Trigger::Unknown(_)) {
            insert_id(&mut self.control.acted, effect);
        } else {
            // A fan-out fails if one item does, whatever the others did.
            let acted = !matches!(trigger, Trigger::Err(_)) || table.effects[effect].each;
            self.close_effect(effect, acted);
        }
        self.microstep(&[edge])
    }

    fn fire_timer(&mut self, timer: TimerId) -> Result<(), Reason> {
        (self.control.timers.remove(timer)).ok_or(Reason::NotAwaited)?;
        let row = &self.table().timers[timer];
        if let Some(effect) = row.effect {
            self.start_effect(effect);
        } else if let Some(edge) = self.find_enabled(row.state, Trigger::Timer(timer), &mut None) {
            self.microstep(&[edge])?;
        }
        Ok(())
    }

    fn set_timer(&mut self, timer: TimerId) {
        let deadline = self.values.compute_deadline(timer);
        self.control.timers.insert(timer, deadline);
    }

    fn start_effect(&mut self, effect: EffectId) {
        insert_id(&mut self.control.awaited, effect);
        self.record(|trace| insert_id(&mut trace.started, effect));
    }

    fn close_effect(&mut self, effect: EffectId, has_acted: bool) {
        remove_id(&mut self.control.awaited, effect);
        if has_acted && self.table().effects[effect].kind != EffectKind::Harmless {
            insert_id(&mut self.control.acted, effect);
        } else {
            remove_id(&mut self.control.acted, effect);
        }
    }

    /// Takes automatic edges until none is enabled, and only then the next `done`.
    fn run_to_completion(&mut self) -> Result<(), Reason> {
        self.values.drop_input();
        // The actions that are still taken in the second half of the allowed steps.
        let mut cycle = Vec::new();
        let (mut edges, mut step_count) = (RegionList::new(), 0);
        loop {
            edges.clear();
            if !self.table().has_automatic_edges
                || self.select(Trigger::Auto, ROOT, &mut edges).is_err()
            {
                if self.finished.is_empty() {
                    return Ok(());
                }
                let state = self.finished.remove(0);
                let Some(edge) = self.find_enabled(state, Trigger::Done, &mut None) else {
                    continue;
                };
                edges.push(edge);
            }
            if self.table().has_eventless_cycle && step_count >= MAX_AUTOMATIC_STEPS / 2 {
                if step_count == MAX_AUTOMATIC_STEPS {
                    return Err(Reason::Spinning { cycle });
                }
                for name in edges.iter().map(|&edge| self.table().edges[edge].name) {
                    if !cycle.contains(&name) {
                        cycle.push(name);
                    }
                }
            }
            step_count += 1;
            self.microstep(&edges)?;
        }
    }

    #[inline]
    fn record(&mut self, update: impl FnOnce(&mut Trace)) {
        if let Some(trace) = &mut self.trace {
            update(trace);
        }
    }

    #[inline(always)]
    fn table(&self) -> &'static Table {
        self.values.table()
    }

    #[inline]
    fn is_active(&self, state: StateId) -> bool {
        let table = self.table();
        table.contains(state, self.values.get_leaf(table.states[state].slot))
    }

    fn leaves_within(&self, state: StateId) -> impl Iterator<Item = StateId> {
        let leaves = (0..self.values.slot_count()).map(|slot| self.values.get_leaf(slot));
        leaves.filter(move |&leaf| leaf != ROOT && self.table().contains(state, leaf))
    }
}
