//! Ensures that an event acts only on what its sender saw.
//!
//! A token limits an event to one region, and to the visits that existed when it was issued. An
//! event that is a gate (`only_via`) is also limited to the data that those visits had then.

use super::state::RunTransaction;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::snapshot::SharedSnapshot;
use crate::engine::error::Error;
use crate::engine::format::checkpoint::HeldRequest;
use crate::engine::format::history::StoredInput;
use crate::engine::format::token::{Token, TokenTarget};
use crate::engine::format::visit::Visit;
use crate::machine::Trace;
use crate::machine::table::{EdgeId, EventId, ROOT, StateId, Table, Trigger};
use crate::store::Name;

impl RunTransaction<'_> {
    /// Fails if the run has changed after the entry `seen_seq` of its history.
    pub fn validate_seen_seq(&self, seen_seq: Option<u64>) -> Result<(), Error> {
        let checkpoint = &self.run.checkpoint;
        let current_seqs = checkpoint.last_change_seq()..checkpoint.entry_count;
        match seen_seq {
            Some(seq) if !current_seqs.contains(&seq) => Err(self.run.build_stale_error()),
            _ => Ok(()),
        }
    }

    pub fn resolve_token(&self, token: &Token) -> Result<TokenTarget, Error> {
        let target = token.resolve(self.run.number, &self.run.checkpoint.visits);
        target.ok_or_else(|| self.run.build_stale_error())
    }

    /// The state whose region an event for `target` is limited to, or [`ROOT`] if that is all of
    /// the active ones.
    pub fn compute_scope(&self, table: &Table, target: Option<&TokenTarget>) -> StateId {
        let (Some(target), Ok(snapshot)) = (target, &self.run.snapshot.decoded) else {
            return ROOT;
        };
        let leaves = snapshot.leaves();
        let state = (leaves.len() > 1).then(|| table.state_named(&target.visit.state));
        let excludes_leaf =
            |&state: &StateId| leaves.iter().any(|&leaf| table.are_orthogonal(leaf, state));
        state.flatten().filter(excludes_leaf).unwrap_or(ROOT)
    }

    /// Whether each event edge in `trace` starts from visits that the token's holder saw. A join
    /// may wait for another region, unless it is a gate, which approves that region's data too.
    pub fn has_seen_sources(
        &self,
        table: &Table,
        trace: &Trace,
        scope: StateId,
        target: &TokenTarget,
    ) -> bool {
        list_event_edges(table, trace).all(|(edge, _)| {
            let is_gate = table.gates.contains(&edge);
            table.edges[edge].sources.iter().all(|&source| {
                let Some(visit) = self.find_visit(table, source) else {
                    return false;
                };
                if is_gate {
                    visit.latest_id() <= target.max_seen_id
                } else {
                    visit.id <= target.max_seen_id || table.are_orthogonal(source, scope)
                }
            })
        })
    }

    /// Whether a state that defers `event_name` is as the token's holder saw it. A deferred event
    /// goes to whichever visit accepts it, so this is the last chance to find it stale.
    pub fn has_seen_deferring_state(
        &self,
        table: &Table,
        event_name: &str,
        target: &TokenTarget,
    ) -> bool {
        let visits = &self.run.checkpoint.visits;
        let is_gate = is_gate_event(table, event_name);
        let is_seen = |visit: &Visit| {
            let id = if is_gate { visit.latest_id() } else { visit.id };
            id <= target.max_seen_id
        };
        let defers = |visit: &&Visit| {
            let rows = table.states.iter().filter(|row| row.name == visit.state);
            visit.is_ancestor_or_descendant(&target.visit.state)
                && rows
                    .flat_map(|row| row.details().defers)
                    .any(|&event| table.events[event].name == event_name)
        };
        visits.iter().filter(defers).any(|deferring| {
            let is_covered = |visit: &&Visit| {
                visit.is_within(&deferring.state) && visit.is_within(&target.visit.state)
            };
            visits
                .iter()
                .filter(is_covered)
                .chain([deferring])
                .all(is_seen)
        })
    }

    /// The active states that have a gate, and whose data the event in `trace` changes in place.
    ///
    /// A state's data is its own and its descendants', and the context. Only an internal edge counts
    /// in another region, since regions commonly record their own progress in the context.
    pub fn find_amended_visits(
        &self,
        table: &'static Table,
        next: &SharedSnapshot,
        trace: &Trace,
    ) -> Result<Vec<Name>, Error> {
        let (false, Ok(current)) = (table.gates.is_empty(), &self.run.snapshot.decoded) else {
            return Ok(Vec::new());
        };
        let mut amended = Vec::new();
        for (edge, event) in list_event_edges(table, trace) {
            let (source, is_internal) = (
                table.edges[edge].sources[0],
                table.edges[edge].branches.is_empty(),
            );
            for state in table.active(&current.leaves()) {
                let is_related = !table.are_orthogonal(source, state);
                if trace.exited.contains(&state)
                    || !is_related && !is_internal
                    || !has_other_gate(table, state, event)
                {
                    continue;
                }
                let has_changed = catch_user_panic(|| {
                    Ok(
                        current.compute_context_digest()? != next.compute_context_digest()?
                            || is_related
                                && current.compute_state_digest()?
                                    != next.compute_state_digest()?,
                    )
                })?;
                amended.extend(has_changed.then(|| table.states[state].name.into()));
            }
        }
        Ok(amended)
    }

    pub fn mark_amended_visits(&mut self, states: &[Name]) {
        if states.is_empty() {
            return;
        }
        let amendment_id = self.allocate_id();
        let visits = self.run.checkpoint.visits.iter_mut();
        for visit in visits.filter(|visit| states.contains(&visit.state)) {
            visit.amendment_id = amendment_id;
        }
    }

    /// Removes the held events that a step has made stale.
    ///
    /// An event that waited for an outcome survives the step that takes the outcome, and a deferred
    /// one survives any exit. Neither survives a new visit to its state, nor a gate an amendment.
    pub fn take_stale_events(
        &mut self,
        table: &Table,
        input: &StoredInput,
        trace: &Trace,
        amended_states: &[Name],
    ) -> Vec<HeldRequest> {
        let checkpoint = &mut self.run.checkpoint;
        let is_outcome = matches!(input, StoredInput::Outcome { .. });
        let has_ended = |held: &HeldRequest, target: &TokenTarget| {
            let mut visits = checkpoint.visits.iter();
            match visits.find(|visit| visit.state == target.visit.state) {
                Some(visit) => visit.id != target.visit.id,
                None => !is_outcome && !held.is_deferred,
            }
        };
        let is_amended = |held: &HeldRequest, target: &TokenTarget| {
            let covers = |state: &Name| match (
                table.state_named(state),
                table.state_named(&target.visit.state),
            ) {
                (Some(amended), Some(seen)) => !table.are_orthogonal(amended, seen),
                _ => true,
            };
            amended_states.iter().any(covers) && is_gate_event(table, &held.event.name)
        };
        let is_overtaken = |held: &HeldRequest| {
            let mut edges = list_event_edges(table, trace);
            if held.is_deferred {
                edges.any(|(edge, _)| table.edges[edge].branches.is_empty())
            } else {
                !is_outcome || edges.next().is_some()
            }
        };
        let is_stale = |held: &mut HeldRequest| {
            held.is_pinned && is_overtaken(held)
                || held.target.as_ref().is_some_and(|target| {
                    !trace.exited.is_empty() && has_ended(held, target) || is_amended(held, target)
                })
        };
        checkpoint.held_events.extract_if(.., is_stale).collect()
    }

    fn find_visit(&self, table: &Table, state: StateId) -> Option<&Visit> {
        let mut visits = self.run.checkpoint.visits.iter();
        visits.find(|visit| visit.state == table.states[state].name)
    }
}

/// The edges in `trace` that an event triggered, whether a sender or a model chose it.
pub(super) fn list_event_edges(
    table: &Table,
    trace: &Trace,
) -> impl Iterator<Item = (EdgeId, EventId)> {
    let edges = trace.edges.iter();
    edges.filter_map(|&edge| Some((edge, get_event(table, edge)?)))
}

fn get_event(table: &Table, edge: EdgeId) -> Option<EventId> {
    match table.edges[edge].trigger {
        Trigger::Event(event) => Some(event),
        _ => None,
    }
}

fn is_gate_event(table: &Table, name: &str) -> bool {
    let mut events = table
        .gates
        .iter()
        .filter_map(|&edge| get_event(table, edge));
    events.any(|event| table.events[event].name == name)
}

/// Whether `state` accepts or defers a gate other than `event`. An event does not invalidate its own
/// tokens, so that several people can approve with the same one.
fn has_other_gate(table: &Table, state: StateId, event: EventId) -> bool {
    table.gates.iter().any(|&edge| {
        get_event(table, edge).is_some_and(|gate| {
            gate != event
                && (table.edges[edge].sources.contains(&state)
                    || table.states[state].details().defers.contains(&gate))
        })
    })
}
