//! The calls that start a snapshot and move it.

use alloc::boxed::Box;

use super::call::Input;
use super::macrostep::{MAX_AUTOMATIC_STEPS, Trace, TypedMacrostep};
use super::meta::Meta;
use super::refusal::{Reason, Refused, TypedRefused};
use super::reply::ErrorSelector;
use super::runtime_state::RuntimeState;
use super::snapshot::{Snapshot, clone_runtime_state};
use super::start::StartState;
use super::state::StateOf;
use super::table::{ROOT, StateId, Table};
use super::time::Timestamp;
use super::workflow::{EventDispatch, Workflow, list_slots};

/// The output of a step, or its refusal with any error of the workflow.
pub(super) type StepResult<W> =
    Result<Option<<W as Workflow>::Output>, TypedRefused<<W as Workflow>::Error>>;

/// `result` with the error's type erased.
#[inline]
pub(super) fn erase_error<W: Workflow>(
    result: StepResult<W>,
) -> Result<Option<W::Output>, Refused> {
    result.map_err(<() as ErrorSelector<W>>::select)
}

impl<W: Workflow> Snapshot<W> {
    /// Enters the first state, with the clock at [`Timestamp::EPOCH`].
    ///
    /// # Errors
    /// If automatic steps from that state never end.
    pub fn start(context: W::Context, start: impl StartState<W>) -> Result<Self, Refused> {
        Self::start_at(Timestamp::EPOCH, context, start)
    }

    /// Enters the first state, with the clock at `now`.
    ///
    /// # Errors
    /// If automatic steps from that state never end.
    pub fn start_at(
        now: Timestamp,
        context: W::Context,
        start: impl StartState<W>,
    ) -> Result<Self, Refused> {
        let meta = Meta {
            now,
            ..Meta::default()
        };
        let mut snapshot = Self::begin(context, start.into_start(), &meta, None)?;
        snapshot.runtime_state.get_or_insert_default().control.clock = now;
        Ok(snapshot)
    }

    /// Takes an event as the engine takes one that is sent to a token of `S`. For the test suites.
    #[doc(hidden)]
    pub fn step_in_scope<S: StateOf<W>>(&mut self, event: W::Event) -> Result<(), Refused> {
        erase_error::<W>(self.interpret_event(event, S::id())).map(drop)
    }

    /// Takes an event without the fast path. For the test suites.
    #[doc(hidden)]
    pub fn step_in_interpreter(&mut self, event: W::Event) -> Result<(), Refused> {
        erase_error::<W>(self.interpret_event(event, ROOT)).map(drop)
    }

    /// Takes the outcome of an effect that the caller has run. See [`effects`](Self::effects).
    ///
    /// # Errors
    /// If that effect is not awaited, or no edge takes the outcome.
    #[doc(alias = "apply_outcome")]
    pub fn settle(&mut self, outcome: W::Outcome) -> Result<(), Refused> {
        let meta = Meta {
            attempts: 1,
            ..self.meta()
        };
        (self.apply(Input::Outcome(outcome), ROOT, &meta, None)).map(drop)
    }

    /// Moves the clock forward to `now`, firing each timer on the way at its deadline.
    ///
    /// # Errors
    /// If a timer leads to steps that never end. The timers before it have fired.
    pub fn advance(&mut self, now: Timestamp) -> Result<(), Refused> {
        // How many timers have fired since the clock last moved.
        let mut fired_count = 0;
        while let Some((timer, due)) = self.next_timer().filter(|&(_, due)| due <= now) {
            fired_count = if due > self.now() { 0 } else { fired_count + 1 };
            self.advance_clock(due);
            if fired_count > MAX_AUTOMATIC_STEPS {
                let name = W::TABLE.timers[timer].name;
                let cycle = [name].into();
                return Err(self.build_refusal(name, ROOT, Reason::Spinning { cycle }));
            }
            self.apply(Input::Timer(timer), ROOT, &self.meta(), None)?;
        }
        self.advance_clock(now);
        Ok(())
    }

    fn advance_clock(&mut self, now: Timestamp) {
        if now > self.now() {
            self.runtime_state.get_or_insert_default().control.clock = now;
        }
    }

    /// Enters the first state, and overwrites `trace` with what happened.
    pub(crate) fn begin(
        mut context: W::Context,
        start: W::Start,
        meta: &Meta,
        trace: Option<&mut Trace>,
    ) -> Result<Self, Refused> {
        let mut runtime_state = Box::<RuntimeState<W>>::default();
        let mut step =
            TypedMacrostep::<W>::new(None, &mut context, &mut runtime_state, meta, trace);
        let result = step.start(start);
        let snapshot = Self {
            state: Some(step.finish().0),
            context,
            runtime_state: Some(runtime_state),
        };
        match result {
            Ok(()) => Ok(snapshot),
            Err(reason) => Err(snapshot.build_refusal("start", ROOT, reason)),
        }
    }

    /// Takes one input and the automatic steps that follow, and overwrites `trace` with what
    /// happened. After a refusal the snapshot is unchanged.
    ///
    /// An outside event reaches only the active leaves that are not orthogonal to `scope`, which
    /// need not be active. [`ROOT`] broadcasts it. A join is in scope if one of its sources is.
    /// Other inputs, and the automatic steps, ignore `scope`.
    ///
    /// A timer is consumed even if its guards refuse. An `unknown` outcome that no edge takes is
    /// refused, and its effect stays awaited.
    pub(crate) fn apply(
        &mut self,
        input: Input<W>,
        scope: StateId,
        meta: &Meta,
        trace: Option<&mut Trace>,
    ) -> Result<Option<W::Output>, Refused> {
        let table = W::TABLE;
        let (name, scope, needs_backup) = match &input {
            Input::Event(event) => {
                let row = &table.events[W::event_id(event)];
                (row.name, scope, row.needs_backup)
            }
            Input::Outcome(outcome) => (table.effects[W::outcome_id(outcome).0].name, ROOT, false),
            Input::Timer(timer) => (table.timers[*timer].name, ROOT, false),
        };
        let take_input = |step: &mut TypedMacrostep<'_, W>| step.take_input(input, scope);
        erase_error::<W>(self.run_macrostep(name, scope, needs_backup, meta, trace, take_input))
    }

    #[inline(never)]
    pub(super) fn interpret_event<E>(&mut self, event: E, scope: StateId) -> StepResult<W>
    where
        W: EventDispatch<E>,
    {
        let (row, meta) = (&W::TABLE.events[W::event_id(&event)], self.meta());
        self.run_macrostep(row.name, scope, row.needs_backup, &meta, None, |step| {
            step.take_event(event, scope)
        })
    }

    /// Splits the snapshot for `take_input`, and joins it again or rolls it back.
    fn run_macrostep<E>(
        &mut self,
        input_name: &'static str,
        scope: StateId,
        needs_backup: bool,
        meta: &Meta,
        trace: Option<&mut Trace>,
        take_input: impl FnOnce(&mut TypedMacrostep<'_, W, E>) -> Result<(), Reason>,
    ) -> StepResult<W>
    where
        W: EventDispatch<E>,
    {
        let root = self.state.take().expect(Self::POISONED);
        let runtime_state = self.runtime_state.get_or_insert_default();
        let mut backup = None;
        if const { may_roll_back(W::TABLE) } && (W::TABLE.has_eventless_cycle || needs_backup) {
            let runtime_state = clone_runtime_state(runtime_state, W::clone_recorded);
            backup = Some((root.back_up(&self.context), runtime_state));
        }
        let mut step =
            TypedMacrostep::new(Some(root), &mut self.context, runtime_state, meta, trace);
        let result = take_input(&mut step);
        let reply = if const { may_roll_back(W::TABLE) }
            && matches!(result, Err(Reason::Spinning { .. } | Reason::Action { .. }))
            && let Some(((root, context), runtime)) = backup
        {
            let reply = step.abort();
            (self.state, self.context, **runtime_state) = (Some(root), context, runtime);
            reply
        } else {
            let (root, reply) = step.finish();
            self.state = Some(root);
            reply
        };
        let Err(reason) = result else {
            return Ok(reply.output);
        };
        let has_error = matches!(reason, Reason::Guard { .. } | Reason::Action { .. });
        // An orthogonal region may accept the event, so its states would contradict the reason.
        let scope = if reason == Reason::NotAccepted {
            scope
        } else {
            ROOT
        };
        Err(TypedRefused {
            refused: self.build_refusal(input_name, scope, reason),
            error: if has_error { reply.error } else { None },
        })
    }

    /// A refusal that names the active leaves in `scope`.
    #[inline]
    pub(super) fn build_refusal(
        &self,
        input: &'static str,
        scope: StateId,
        reason: Reason,
    ) -> Refused {
        let slots = list_slots(self.state());
        build_refusal_in_scope(W::TABLE, input, slots.as_ref(), scope, reason)
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn build_refusal_in_scope(
    table: &'static Table,
    input: &'static str,
    slots: &[StateId],
    scope: StateId,
    reason: Reason,
) -> Refused {
    let is_in_scope =
        |&leaf: &StateId| leaf != ROOT && (scope == ROOT || !table.are_orthogonal(scope, leaf));
    Refused::new(
        table,
        input,
        slots.iter().copied().filter(is_in_scope),
        reason,
    )
}

/// Whether any step of the graph may have to be rolled back to a clone.
const fn may_roll_back(table: &Table) -> bool {
    let mut event = 0;
    while event < table.events.len() && !table.events[event].needs_backup {
        event += 1;
    }
    table.has_eventless_cycle || event < table.events.len()
}
