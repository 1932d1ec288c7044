//! One microstep from the direct table. `model/direct.rs` in the macros decides which steps qualify: an
//! edge that spans several slots, records history or has a successor always fires alone.

use alloc::boxed::Box;
use core::ops::Range;

use crate::machine::call::{Call, Leaf, Reply, is_state_active, split_leaves};
use crate::machine::history::{clone_configuration, record_history, resolve_history};
use crate::machine::refusal::{GuardRejection, Reason};
use crate::machine::runtime_state::RuntimeState;
use crate::machine::slots::SlotLayout;
use crate::machine::snapshot::Snapshot;
use crate::machine::table::{Candidate, EdgeId, Kind, ROOT, StateId, TargetRef, Trigger};
use crate::machine::target::{ActionResult, TargetSlots, TargetValue};
use crate::machine::workflow::{EventDispatch, Workflow, miscompiled};

/// The candidate to try next, or the refusal. The machine is unchanged after a refusal.
type FiringResult = Result<Candidate, Reason>;

/// Splits `snapshot` into a [`Firing`], calls one of its methods, and joins the leaves again. A closure
/// would not always be inlined.
macro_rules! fire {
    ($snapshot:ident, $event:ident, $reply:ident, $($method_call:tt)*) => {{
        let (meta, mut leaves) = ($snapshot.meta(), split_leaves($snapshot.state.take()));
        let mut firing = Firing {
            call: Call {
                leaves: &mut leaves,
                context: &mut $snapshot.context,
                outcome: &mut None,
                meta: &meta,
                reply: $reply,
            },
            runtime_state: &mut $snapshot.runtime_state,
            event: $event,
        };
        let result = firing.$($method_call)*;
        $snapshot.state = W::join(leaves.as_mut());
        result
    }};
}

impl<W: Workflow> Snapshot<W> {
    /// Fires `edge` or its first enabled fallback. `is_last` says that no later action takes `event`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn fire_edge<E>(
        &mut self,
        edge: EdgeId,
        event: &mut Option<E>,
        is_last: bool,
        reply: &mut Reply<W>,
    ) -> FiringResult
    where
        W: EventDispatch<E>,
    {
        fire!(self, event, reply, fire_edge(edge, is_last))
    }

    /// The one copy of [`fire_edge`](Self::fire_edge) for an `edge` that is not a constant.
    #[inline(never)]
    pub(super) fn fire_variable_edge<E>(
        &mut self,
        edge: EdgeId,
        event: &mut Option<E>,
        reply: &mut Reply<W>,
    ) -> FiringResult
    where
        W: EventDispatch<E>,
    {
        self.fire_edge(edge, event, true, reply)
    }

    /// Fires `candidates`, which are in different regions, as one microstep.
    #[inline(never)]
    pub(super) fn fire_concurrent_edges<E>(
        &mut self,
        candidates: &[Candidate],
        event: &mut Option<E>,
        reply: &mut Reply<W>,
    ) -> FiringResult
    where
        W: EventDispatch<E>,
    {
        fire!(self, event, reply, fire_concurrent_edges(candidates))
    }
}

/// A machine that is split into its leaves for one microstep.
struct Firing<'a, W: Workflow, E> {
    call: Call<'a, W>,
    runtime_state: &'a mut Option<Box<RuntimeState<W>>>,
    event: &'a mut Option<E>,
}

/// The first guard of a step that refused, and its error.
type GuardRefusal<W> = Option<(GuardRejection, Option<<W as Workflow>::Error>)>;

impl<W: Workflow + EventDispatch<E>, E> Firing<'_, W, E> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn fire_edge(&mut self, edge: EdgeId, is_last: bool) -> FiringResult {
        let (direct, mut refusal) = (&W::TABLE.direct, None);
        let Some(edge) = self.select_edge(edge, &mut refusal) else {
            return Err(self.report_refusal(refusal));
        };
        let (recorded_state, mut configuration) = (direct.get_edge(edge).recorded_state, None);
        if const { W::TABLE.has_history } && recorded_state != ROOT {
            configuration = Some(clone_configuration(self.call.leaves.as_mut()));
        }
        self.exit_sources(edge);
        let result = W::act_on_event(edge, &mut self.call, self.event, is_last);
        if let ActionResult::Failed(message) = result {
            let (action, message) = (W::TABLE.edges[edge].name, message.into_owned());
            return Err(Reason::Action { action, message });
        }
        if const { W::TABLE.has_history }
            && let Some(configuration) = configuration
        {
            record_history(
                self.runtime_state.get_or_insert_default(),
                recorded_state,
                configuration,
            );
        }
        let Some(domain) = self.apply_result(edge, result) else {
            return Ok(Candidate::NONE);
        };
        self.run_entry_actions(domain);
        if const { !W::TABLE.direct.has_successors } {
            return Ok(Candidate::NONE);
        }
        let leaf = self.call.leaves.as_ref()[W::TABLE.states[domain].slot].id;
        Ok(direct.get_state(leaf).successor)
    }

    /// Runs the guards, the exit actions, the actions and the entry actions, each for all `candidates`
    /// in turn. None of the actions can fail.
    #[inline]
    fn fire_concurrent_edges(&mut self, candidates: &[Candidate]) -> FiringResult {
        let (mut edges, mut count, mut refusal) = (W::SlotCount::repeat(0), 0, None);
        for candidate in candidates {
            if let Some(first_edge) = candidate.edge()
                && let Some(edge) = self.select_edge(first_edge, &mut refusal)
            {
                edges.as_mut()[count] = edge;
                count += 1;
            }
        }
        if count == 0 {
            return Err(self.report_refusal(refusal));
        }
        let (edges, mut domains) = (&edges.as_ref()[..count], W::SlotCount::repeat(None));
        for &edge in edges.iter().rev() {
            self.exit_sources(edge);
        }
        for (index, &edge) in edges.iter().enumerate() {
            let result = W::act_on_event(edge, &mut self.call, self.event, index + 1 == count);
            domains.as_mut()[index] = self.apply_result(edge, result);
        }
        for &domain in domains.as_ref().iter().flatten() {
            self.run_entry_actions(domain);
        }
        Ok(Candidate::NONE)
    }

    /// Returns `edge` or its first fallback that is enabled.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn select_edge(&mut self, mut edge: EdgeId, refusal: &mut GuardRefusal<W>) -> Option<EdgeId> {
        // The first edge is tried outside the loop, where it is still a constant.
        if self.is_enabled(edge, refusal) {
            return Some(edge);
        }
        loop {
            edge = W::TABLE.direct.get_edge(edge).fallback.edge()?;
            if self.is_enabled(edge, refusal) {
                return Some(edge);
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_enabled(&mut self, edge: EdgeId, refusal: &mut GuardRefusal<W>) -> bool {
        if !self.are_sources_ready(edge) {
            return false;
        }
        let Err(rejection) = W::guard_event(edge, &mut self.call, self.event) else {
            return true;
        };
        refusal.get_or_insert((rejection, self.call.reply.error.take()));
        false
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn report_refusal(&mut self, refusal: GuardRefusal<W>) -> Reason {
        let Some((rejection, error)) = refusal else {
            return Reason::NotAccepted;
        };
        self.call.reply.error = error;
        rejection.into()
    }

    /// Runs the exit actions that every branch of `edge` needs.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn exit_sources(&mut self, edge: EdgeId) {
        if const { W::TABLE.has_hooks } && !W::TABLE.edges[edge].branches.is_empty() {
            self.run_exit_actions(W::TABLE.direct.get_edge(edge).domain, None);
        }
    }

    /// Whether the other regions allow `edge`, if it is a join or the `done` edge of a parallel state.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn are_sources_ready(&self, edge: EdgeId) -> bool {
        if const { W::SlotCount::COUNT == 1 } {
            return true;
        }
        let (row, leaves) = (&W::TABLE.edges[edge], self.call.leaves.as_ref());
        (row.sources[1..].iter()).all(|&source| is_state_active(leaves, source))
            && (row.trigger != Trigger::Done
                || W::TABLE.states[row.sources[0]].kind != Kind::Parallel
                || W::TABLE.have_regions_finished(row.sources[0], |slot| leaves[slot].id))
    }

    /// Exits the active states within `domain` in reverse document order, except those within `exited`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn run_exit_actions(&mut self, domain: StateId, exited: Option<StateId>) {
        let table = W::TABLE;
        for slot in get_slots::<W>(domain).rev() {
            let leaf = self.call.leaves.as_ref()[slot].id;
            let mut state = match exited {
                Some(state) if table.contains(state, leaf) => state,
                _ => leaf,
            };
            // A state that spans several slots is exited with its first one.
            while state > domain && (W::SlotCount::COUNT == 1 || table.states[state].slot == slot) {
                W::exit(state, &mut self.call);
                state = table.states[state].parent;
            }
        }
    }

    /// Enters the active states within `domain` in document order.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn run_entry_actions(&mut self, domain: StateId) {
        if const { !W::TABLE.has_hooks } {
            return;
        }
        for slot in get_slots::<W>(domain) {
            let (mut state, leaf) = (domain, self.call.leaves.as_ref()[slot].id);
            while state < leaf {
                state = W::TABLE.find_child_toward(state, leaf);
                if W::SlotCount::COUNT == 1 || W::TABLE.states[state].slot == slot {
                    W::enter(state, &mut self.call);
                }
            }
        }
    }

    /// Replaces the leaves that `edge` exits with those of `result`. Returns the domain, unless `edge`
    /// is internal.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn apply_result(&mut self, edge: EdgeId, result: ActionResult<W>) -> Option<StateId> {
        match result {
            ActionResult::Stay | ActionResult::Failed(_) => None,
            ActionResult::One(TargetValue {
                target_ref,
                leaf_value,
            }) => {
                let state = target_ref.state();
                let domain = self.exit_toward(edge, state, state);
                if const { W::TABLE.has_history } && !matches!(target_ref, TargetRef::State(_)) {
                    let mut targets = W::SlotCount::empty();
                    let runtime_state = self.runtime_state.get_or_insert_default();
                    resolve_history(&runtime_state.history, target_ref, &mut targets);
                    self.store_targets(domain, targets);
                } else {
                    self.store_target(get_slots::<W>(domain), state, leaf_value);
                    self.fill_default_values(domain);
                }
                Some(domain)
            }
            ActionResult::Fork(targets) => {
                if const { W::SlotCount::COUNT == 1 } {
                    miscompiled()
                }
                let states = targets.as_ref().iter().flatten();
                let mut states = states.map(|target| target.target_ref.state());
                let domain = self.exit_toward(edge, states.next()?, states.last()?);
                self.store_targets(domain, targets);
                Some(domain)
            }
        }
    }

    /// Returns the domain of the branch of `edge` whose targets range from `first` to `last`, and runs
    /// the exit actions that only that branch needs.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn exit_toward(&mut self, edge: EdgeId, first: StateId, last: StateId) -> StateId {
        let (table, innermost) = (W::TABLE, W::TABLE.direct.get_edge(edge).domain);
        if table.edges[edge].branches.len() == 1 {
            return innermost;
        }
        let domain = table.find_domain(edge, first, last);
        if const { W::TABLE.has_hooks } {
            self.run_exit_actions(domain, Some(innermost));
        }
        domain
    }

    /// Writes into `slots` the leaves that entering `state` activates. Only `state` gets a value.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn store_target(&mut self, slots: Range<usize>, state: StateId, value: Option<W::LeafValue>) {
        let (table, leaves) = (W::TABLE, self.call.leaves.as_mut());
        for slot in slots {
            let index = state * leaves.len() + slot;
            leaves[slot] = Leaf {
                id: table.direct.get_default_leaf(index),
                leaf_value: None,
            };
        }
        leaves[table.states[state].slot].leaf_value = value;
    }

    /// [`store_target`](Self::store_target) for targets in several regions.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn store_targets(&mut self, domain: StateId, targets: TargetSlots<W>) {
        let (table, mut slots, mut previous) = (W::TABLE, get_slots::<W>(domain), None);
        for target in targets.into_iter().flatten() {
            let state = target.target_ref.state();
            if let Some(previous) = previous.replace(state) {
                // The regions before the outermost one that this target has to itself are complete.
                let mut region = state;
                while table.states[region].parent > previous {
                    region = table.states[region].parent;
                }
                slots.start = table.states[region].slot;
            }
            self.store_target(slots.clone(), state, target.leaf_value);
        }
        self.fill_default_values(domain);
    }

    /// Creates the value of each leaf within `domain` that no action has returned.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn fill_default_values(&mut self, domain: StateId) {
        for slot in get_slots::<W>(domain) {
            let leaf = &mut self.call.leaves.as_mut()[slot];
            if leaf.leaf_value.is_none() && leaf.id != ROOT {
                leaf.leaf_value = Some(W::implicit(leaf.id));
            }
        }
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn get_slots<W: Workflow>(state: StateId) -> Range<usize> {
    match W::SlotCount::COUNT {
        1 => 0..1,
        _ => W::TABLE.states[state].slot..W::TABLE.direct.get_state(state).end_slot,
    }
}
