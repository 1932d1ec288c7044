//! Events that need no interpreter: evaluate the guards, run the actions, replace the leaves.
//!
//! This file selects the edges, and [`firing`] fires those of a nested chart. Both use plain loops and
//! few adapters, so that the optimizer folds the table into straight code for a constant state or edge.

mod firing;

use super::call::{Call, Reply, split_leaves};
use super::refusal::{Reason, Refused, TypedRefused};
use super::slots::SlotLayout;
use super::snapshot::Snapshot;
use super::step::{StepResult, erase_error};
use super::table::{Candidate, EventId, ROOT, StateId, Trigger};
use super::target::ActionResult;
use super::workflow::{EventDispatch, Workflow, list_slots, miscompiled};

/// Runs `body` for each of the first 32 edges that an event triggers, or for each of the others. In an
/// optimized build `edge` is a constant, so the tables fold into the code that one would write by hand.
#[cfg(not(debug_assertions))]
macro_rules! for_each_edge {
    ($edge:ident, is_event: $is_event:literal, $body:block) => {
        for_each_edge!(
            $edge, $is_event, $body,
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
        )
    };
    ($edge:ident, $is_event:literal, $body:block, $($id:literal)*) => {
        $(if const { W::TABLE.has_edge($id, $is_event) } {
            let $edge = $id;
            $body
        })*
    };
}

/// A debug build would only grow, so it loops. `body` must check the trigger.
#[cfg(debug_assertions)]
macro_rules! for_each_edge {
    ($edge:ident, is_event: $is_event:literal, $body:block) => {
        for $edge in 0..W::TABLE.edges.len().min(32) $body
    };
}

impl<W: Workflow> Snapshot<W> {
    /// Takes an outside event, and every automatic step that follows from it.
    ///
    /// `E` is the workflow's event enum, or the struct of an event with an `impl Trait` payload.
    ///
    /// # Errors
    /// If no edge takes the event, or its action fails. The snapshot is then unchanged.
    #[inline]
    pub fn step<E>(&mut self, event: E) -> Result<(), Refused>
    where
        W: EventDispatch<E>,
    {
        self.step_with_output(event).map(drop)
    }

    /// Like [`step`](Self::step), and returns the action's [`Output`](crate::Output) if it has one.
    ///
    /// # Errors
    /// If no edge takes the event, or its action fails. The snapshot is then unchanged.
    #[inline]
    pub fn step_with_output<E>(&mut self, event: E) -> Result<Option<W::Output>, Refused>
    where
        W: EventDispatch<E>,
    {
        if const { !W::TABLE.direct.candidates.is_empty() } {
            return erase_error::<W>(self.step_leaves(event));
        }
        // Naming the first states one by one makes each a constant, as `for_each_edge!` does for edges.
        #[cfg(not(debug_assertions))]
        macro_rules! step_from_top {
            ($($state:literal)*) => {
                match self.state().top() {
                    $($state if const { $state < W::TABLE.states.len() } => {
                        erase_error::<W>(self.step_from($state, event))
                    })*
                    state if const { W::TABLE.states.len() > 9 } => {
                        erase_error::<W>(self.step_from(state, event))
                    }
                    _ => miscompiled(),
                }
            };
        }
        #[cfg(debug_assertions)]
        macro_rules! step_from_top {
            ($($state:literal)*) => {
                erase_error::<W>(self.step_from(self.state().top(), event))
            };
        }
        step_from_top!(1 2 3 4 5 6 7 8)
    }

    /// Takes `event`, given that `state` is active.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn step_from<E>(&mut self, state: StateId, event: E) -> StepResult<W>
    where
        W: EventDispatch<E>,
    {
        if W::TABLE.states[state].details.is_some() {
            return if const { W::TABLE.direct.candidates.is_empty() } {
                self.interpret_event(event, ROOT)
            } else {
                self.step_leaves(event)
            };
        }
        let (event_id, meta) = (W::event_id(&event), self.meta());
        let (mut event, mut reply) = (Some(event), Reply::<W>::EMPTY);
        let (mut reason, mut error) = (Reason::NotAccepted, None);
        for edge in W::TABLE.edges_of(state) {
            if !matches!(W::TABLE.edges[edge].trigger, Trigger::Event(id) if id == event_id) {
                continue;
            }
            let mut leaves = split_leaves(self.state.take());
            leaves.as_mut()[0].id = state;
            let mut call = Call {
                leaves: &mut leaves,
                context: &mut self.context,
                outcome: &mut None,
                meta: &meta,
                reply: &mut reply,
            };
            if let Err(rejection) = W::guard_event(edge, &mut call, &event) {
                self.state = W::join(leaves.as_mut());
                if matches!(reason, Reason::NotAccepted) {
                    (reason, error) = (rejection.into(), reply.error.take());
                }
                continue;
            }
            let message = match W::act_on_event(edge, &mut call, &mut event, true) {
                ActionResult::Stay => None,
                ActionResult::One(target) => {
                    let leaf = &mut leaves.as_mut()[0];
                    (leaf.id, leaf.leaf_value) = (target.target_ref.state(), target.leaf_value);
                    None
                }
                ActionResult::Fork(_) => miscompiled(),
                ActionResult::Failed(message) => Some(message.into_owned()),
            };
            self.state = W::join(leaves.as_mut());
            let Some(message) = message else {
                return Ok(reply.output);
            };
            let action = W::TABLE.edges[edge].name;
            (reason, error) = (Reason::Action { action, message }, reply.error);
            break;
        }
        let refused = Refused::new(W::TABLE, W::TABLE.events[event_id].name, [state], reason);
        Err(TypedRefused { refused, error })
    }

    /// Takes `event` in each region, and then the eventless edges that follow, if the direct table
    /// has them all.
    #[inline]
    fn step_leaves<E>(&mut self, event: E) -> StepResult<W>
    where
        W: EventDispatch<E>,
    {
        let (table, event_id) = (W::TABLE, W::event_id(&event));
        let (ids, mut reply) = (list_slots(self.state()), Reply::<W>::EMPTY);
        let (ids, mut event) = (ids.as_ref(), Some(event));
        let mut successor = None;
        for_each_edge!(edge, is_event: true, {
            if table.is_unrolled_candidate(edge, event_id, ids) {
                let is_last = table.is_last_candidate(edge, event_id, ids);
                match self.fire_edge(edge, &mut event, is_last, &mut reply) {
                    Ok(candidate) => successor = Some(candidate),
                    Err(reason) => return self.refuse(event_id, reason, reply.error),
                }
            }
        });
        if const { W::TABLE.direct.needs_lookup } && successor.is_none() {
            let (mut candidates, mut count) = (W::SlotCount::repeat(Candidate::NONE), 0);
            for &leaf in ids {
                let candidate = table.direct.get_candidate(leaf, event_id);
                if const { W::TABLE.direct.needs_interpreter } && candidate == Candidate::INTERPRET
                {
                    let Some(event) = event else { miscompiled() };
                    return self.interpret_event(event, ROOT);
                } else if candidate != Candidate::NONE {
                    candidates.as_mut()[count] = candidate;
                    count += 1;
                }
            }
            let result = match candidates.as_ref()[0].edge() {
                None => return self.refuse(event_id, Reason::NotAccepted, None),
                Some(_) if const { W::SlotCount::COUNT > 1 } && count > 1 => self
                    .fire_concurrent_edges(&candidates.as_ref()[..count], &mut event, &mut reply),
                Some(edge) => self.fire_variable_edge(edge, &mut event, &mut reply),
            };
            match result {
                Ok(candidate) => successor = Some(candidate),
                Err(reason) => return self.refuse(event_id, reason, reply.error),
            }
        }
        let Some(successor) = successor else {
            return self.refuse(event_id, Reason::NotAccepted, None);
        };
        if const { W::TABLE.direct.has_successors } {
            self.fire_successors(successor, &mut event, &mut reply);
        }
        Ok(reply.output)
    }

    /// Fires eventless edges, starting with `successor`, until none is enabled.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn fire_successors<E>(
        &mut self,
        mut successor: Candidate,
        event: &mut Option<E>,
        reply: &mut Reply<W>,
    ) where
        W: EventDispatch<E>,
    {
        'successors: while let Some(current) = successor.edge() {
            for_each_edge!(edge, is_event: false, {
                if edge == current {
                    successor = (self.fire_edge(edge, event, true, reply)).unwrap_or(Candidate::NONE);
                    continue 'successors;
                }
            });
            successor = match const { W::TABLE.direct.needs_lookup } {
                true => (self.fire_variable_edge(current, event, reply)).unwrap_or(Candidate::NONE),
                false => miscompiled(),
            };
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn refuse(&self, event_id: EventId, reason: Reason, error: Option<W::Error>) -> StepResult<W> {
        let refused = self.build_refusal(W::TABLE.events[event_id].name, ROOT, reason);
        Err(TypedRefused { refused, error })
    }
}
