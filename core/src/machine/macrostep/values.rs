//! The part of a step that depends on a workflow's types: its data, and the calls of its functions.
//!
//! This is compiled for each workflow, so it has no closures and no iterator adapters, each of which
//! would be several more functions.

use alloc::borrow::Cow;

use super::RegionList;
use crate::machine::call::{Call, GuardResult, Leaf, Reply, split_leaves};
use crate::machine::history::{clone_configuration, resolve_history};
use crate::machine::meta::Meta;
use crate::machine::runtime_state::{HistoryMap, HistoryValue};
use crate::machine::slots::{SlotLayout, SlotValue};
use crate::machine::table::{EdgeId, Ids, StateId, Table, TargetRef, TimerId};
use crate::machine::target::{ActionResult, TargetSlots, TargetValue};
use crate::machine::time::Timestamp;
use crate::machine::workflow::{EventDispatch, Slots, Workflow, list_slots, miscompiled};

/// What the interpreter needs of a workflow, in terms of IDs.
pub(in crate::machine) trait StepValues {
    fn table(&self) -> &'static Table;
    fn slot_count(&self) -> usize;
    /// The active leaf in `slot`, or `ROOT`.
    fn get_leaf(&self, slot: usize) -> StateId;
    /// Drops the leaf in `slot`.
    fn clear_leaf(&mut self, slot: usize);
    /// Makes `leaf` active, with the data of its slot's target or else with defaults.
    fn activate_leaf(&mut self, leaf: StateId);
    /// For each slot, the innermost state that the current microstep has not exited.
    fn innermost_states(&mut self) -> &mut [StateId];
    /// The state that the current microstep enters, if its first slot is `slot`.
    fn get_target(&self, slot: usize) -> Option<TargetRef>;

    /// Evaluates the guards of `edge`. If `keeps_error`, a guard's error becomes that of the step.
    fn run_guards(&mut self, edge: EdgeId, keeps_error: bool) -> GuardResult;
    /// Runs the action of `edge`, keeps its targets and lists them in `target_refs`. `is_last` says
    /// that no later action takes the event. An error is the text of the action's own.
    fn run_action(
        &mut self,
        edge: EdgeId,
        is_last: bool,
        target_refs: &mut RegionList<TargetRef>,
    ) -> Result<(), Cow<'static, str>>;
    fn run_entry_actions(&mut self, state: StateId);
    fn run_exit_actions(&mut self, state: StateId);
    fn compute_deadline(&mut self, timer: TimerId) -> Timestamp;
    /// Drops the event or the outcome that started the step.
    fn drop_input(&mut self);

    /// Clones the configuration for [`record_history`](Self::record_history), or with no `acted`
    /// effects given, drops that clone.
    fn prepare_history(&mut self, acted: Option<&Ids>);
    /// Makes the prepared configuration the history of `state`.
    fn record_history(&mut self, state: StateId);
    /// If `state` has a history, appends its slots to `leaves`, and returns its effects that had acted.
    fn read_history(&self, state: StateId, leaves: &mut RegionList) -> Option<&Ids>;
    /// Replaces the history target `target_ref` with the states that it stands for.
    fn restore_history(&mut self, target_ref: TargetRef);
}

/// A machine that is split into its leaves for one step, whose event has the type `E`.
pub(in crate::machine) struct TypedValues<'a, W: Workflow, E> {
    leaves: Slots<W, Leaf<W>>,
    innermost_states: Slots<W, StateId>,
    pub(super) targets: TargetSlots<W>,
    context: &'a mut W::Context,
    meta: &'a Meta,
    history: &'a mut HistoryMap<W>,
    prepared_history: Option<HistoryValue<W>>,
    pub(super) event: Option<E>,
    pub(super) outcome: Option<W::Outcome>,
    reply: Reply<W>,
    /// The error of the action that failed, or else of the first guard that refused.
    error: Option<W::Error>,
}

impl<'a, W: Workflow, E> TypedValues<'a, W, E> {
    #[inline]
    pub(super) fn new(
        root: Option<W>,
        context: &'a mut W::Context,
        history: &'a mut HistoryMap<W>,
        meta: &'a Meta,
    ) -> Self {
        Self {
            leaves: split_leaves(root),
            innermost_states: W::SlotCount::empty(),
            targets: W::SlotCount::empty(),
            context,
            meta,
            history,
            prepared_history: None,
            event: None,
            outcome: None,
            reply: Reply::EMPTY,
            error: None,
        }
    }

    #[inline]
    pub(super) fn join_leaves(&mut self) -> W {
        let Some(root) = W::join(self.leaves.as_mut()) else {
            miscompiled()
        };
        root
    }

    #[inline]
    pub(super) fn take_reply(&mut self) -> Reply<W> {
        Reply {
            output: self.reply.output.take(),
            error: self.error.take(),
        }
    }

    #[inline]
    fn prepare_call(&mut self) -> (Call<'_, W>, &mut Option<E>) {
        let call = Call {
            leaves: &mut self.leaves,
            context: self.context,
            outcome: &mut self.outcome,
            meta: self.meta,
            reply: &mut self.reply,
        };
        (call, &mut self.event)
    }
}

impl<W: Workflow + EventDispatch<E>, E> StepValues for TypedValues<'_, W, E> {
    #[inline]
    fn table(&self) -> &'static Table {
        W::TABLE
    }

    #[inline]
    fn slot_count(&self) -> usize {
        self.leaves.as_ref().len()
    }

    #[inline]
    fn get_leaf(&self, slot: usize) -> StateId {
        self.leaves.as_ref()[slot].id
    }

    #[inline]
    fn clear_leaf(&mut self, slot: usize) {
        self.leaves.as_mut()[slot] = Leaf::EMPTY;
    }

    #[inline]
    fn activate_leaf(&mut self, leaf: StateId) {
        let slot = W::TABLE.states[leaf].slot;
        let leaf_value = match self.targets.as_mut()[slot].take() {
            Some(TargetValue {
                leaf_value: Some(given),
                ..
            }) => given,
            _ => W::implicit(leaf),
        };
        self.leaves.as_mut()[slot] = Leaf {
            id: leaf,
            leaf_value: Some(leaf_value),
        };
    }

    #[inline]
    fn innermost_states(&mut self) -> &mut [StateId] {
        self.innermost_states.as_mut()
    }

    #[inline]
    fn get_target(&self, slot: usize) -> Option<TargetRef> {
        Some(self.targets.as_ref()[slot].as_ref()?.target_ref)
    }

    #[inline]
    fn run_guards(&mut self, edge: EdgeId, keeps_error: bool) -> GuardResult {
        let (mut call, event) = self.prepare_call();
        let result = W::guard_event(edge, &mut call, event);
        if result.is_err() {
            let error = self.reply.error.take();
            if keeps_error {
                self.error = error;
            }
        }
        result
    }

    #[inline]
    fn run_action(
        &mut self,
        edge: EdgeId,
        is_last: bool,
        target_refs: &mut RegionList<TargetRef>,
    ) -> Result<(), Cow<'static, str>> {
        let (mut call, event) = self.prepare_call();
        match W::act_on_event(edge, &mut call, event, is_last) {
            ActionResult::Stay => {}
            ActionResult::One(target) => {
                target_refs.push(target.target_ref);
                target.move_into(&mut self.targets);
            }
            ActionResult::Fork(mut fork) => {
                for slot in 0..self.slot_count() {
                    if let Some(target) = fork.as_mut()[slot].take() {
                        target_refs.push(target.target_ref);
                        target.move_into(&mut self.targets);
                    }
                }
            }
            ActionResult::Failed(message) => {
                self.error = self.reply.error.take();
                return Err(message);
            }
        }
        Ok(())
    }

    #[inline]
    fn run_entry_actions(&mut self, state: StateId) {
        W::enter(state, &mut self.prepare_call().0);
    }

    #[inline]
    fn run_exit_actions(&mut self, state: StateId) {
        W::exit(state, &mut self.prepare_call().0);
    }

    #[inline]
    fn compute_deadline(&mut self, timer: TimerId) -> Timestamp {
        W::deadline(timer, &mut self.prepare_call().0)
    }

    #[inline]
    fn drop_input(&mut self) {
        (self.event, self.outcome) = (None, None);
    }

    // In the functions below, the constant spares a workflow without history the code.

    fn prepare_history(&mut self, acted: Option<&Ids>) {
        self.prepared_history = None;
        if const { W::TABLE.has_history }
            && let Some(acted) = acted
        {
            let (state, acted) = (clone_configuration(self.leaves.as_mut()), acted.clone());
            self.prepared_history = Some(HistoryValue { state, acted });
        }
    }

    fn record_history(&mut self, state: StateId) {
        if const { W::TABLE.has_history }
            && let Some(value) = &self.prepared_history
        {
            (self.history).insert(state, value.clone_with(W::clone_recorded));
        }
    }

    fn read_history(&self, state: StateId, leaves: &mut RegionList) -> Option<&Ids> {
        if const { W::TABLE.has_history }
            && let Some(value) = self.history.get(state)
        {
            leaves.extend(list_slots(&value.state).as_ref());
            return Some(&value.acted);
        }
        None
    }

    fn restore_history(&mut self, target_ref: TargetRef) {
        if const { W::TABLE.has_history } {
            self.targets.as_mut()[W::TABLE.states[target_ref.state()].slot] = None;
            resolve_history(self.history, target_ref, &mut self.targets);
        }
    }
}
