//! Firing a set of edges: all exits, then all actions, then all entries.

use super::{Macrostep, RegionList, StepValues};
use crate::machine::meta::CountRule;
use crate::machine::refusal::Reason;
use crate::machine::runtime_state::{insert_id, remove_id};
use crate::machine::table::{EdgeId, EffectId, Kind, ROOT, StateId, Table, TargetRef, Trigger};

impl<V: StepValues + ?Sized> Macrostep<'_, V> {
    /// An action that branches decides its edge's domain. The states that every branch exits are
    /// exited before the action, and the rest after it.
    pub(super) fn microstep(&mut self, edges: &[EdgeId]) -> Result<(), Reason> {
        let is_recorded = self.table().has_history && self.may_exit_history(edges);
        if is_recorded {
            self.values.prepare_history(Some(&self.control.acted));
        }
        for slot in 0..self.values.slot_count() {
            self.values.innermost_states()[slot] = self.values.get_leaf(slot);
        }
        let mut domains = RegionList::new();
        if !can_fail_without_backup(self.table(), edges[0]) {
            domains.extend(edges.iter().filter_map(|&edge| self.domains(edge).max()));
            self.exit(&domains);
            domains.clear();
        }

        let mut target_refs = RegionList::new();
        for (index, &edge) in edges.iter().enumerate() {
            target_refs.clear();
            self.act(edge, index + 1 == edges.len(), &mut target_refs)?;
            if !target_refs.is_empty() {
                domains.push(self.domain(edge, target_refs.iter().copied()));
            }
        }
        self.exit(&domains);

        for slot in 0..self.values.slot_count() {
            if self.values.get_leaf(slot) != self.values.innermost_states()[slot] {
                self.values.clear_leaf(slot);
            }
        }
        domains.sort_unstable();
        self.enter(&domains);
        if is_recorded {
            self.values.prepare_history(None);
        }
        Ok(())
    }

    /// Whether `edges` may exit a state that has history.
    fn may_exit_history(&self, edges: &[EdgeId]) -> bool {
        let table = self.table();
        let exits_history = |domain| {
            (self.leaves_within(domain))
                .flat_map(|leaf| {
                    (table.ancestors_inclusive(leaf)).take_while(move |&state| state > domain)
                })
                .any(|state| table.states[state].details().has_history)
        };
        let mut domains = edges.iter().filter_map(|&edge| self.domains(edge).min());
        domains.any(exits_history)
    }

    /// Exits the active states within `domains` in reverse document order, from each slot's
    /// innermost state outwards.
    fn exit(&mut self, domains: &[StateId]) {
        let table = self.table();
        for slot in (0..self.values.slot_count()).rev() {
            let mut state = self.values.innermost_states()[slot];
            let mut domains = domains.iter().copied();
            let Some(domain) = domains.find(|&domain| table.contains(domain, state)) else {
                continue;
            };
            // A state that spans several slots is exited with its first one.
            while state > domain && table.states[state].slot == slot {
                self.exit_state(state);
                state = table.states[state].parent;
            }
            self.values.innermost_states()[slot] = state;
        }
    }

    /// Runs the exit actions of `state`, stops its timers and effects, and records its history.
    fn exit_state(&mut self, state: StateId) {
        self.values.run_exit_actions(state);
        self.record(|trace| trace.exited.push(state));
        let details = self.table().states[state].details();
        for &timer in details.timers {
            self.control.timers.remove(timer);
        }
        for &effect in details.effects {
            remove_id(&mut self.control.acted, effect);
            if remove_id(&mut self.control.awaited, effect) {
                self.record(|trace| {
                    if !remove_id(&mut trace.started, effect) {
                        trace.cancelled.push(effect);
                    }
                });
            }
        }
        if details.has_history {
            self.values.record_history(state);
        }
    }

    /// Runs an action, lists its targets in `target_refs`, and updates the counters. `is_last` says
    /// that no later action takes the event.
    fn act(
        &mut self,
        edge: EdgeId,
        is_last: bool,
        target_refs: &mut RegionList<TargetRef>,
    ) -> Result<(), Reason> {
        let row = &self.table().edges[edge];
        if let Err(message) = self.values.run_action(edge, is_last, target_refs) {
            let (action, message) = (row.name, message.into_owned());
            return Err(Reason::Action { action, message });
        }
        self.record(|trace| {
            trace.edges.push(edge);
            if row.branches.len() > 1 {
                trace
                    .branches
                    .push(row.branch_to(target_refs.iter().copied()));
            }
        });
        if !self.control.counts.is_empty() && !row.branches.is_empty() {
            self.reset_counts(edge, target_refs.iter().any(is_history));
        }
        if row.max.is_some() {
            let counts = &mut self.control.counts;
            counts.insert(edge, counts.get(edge).map_or(1, |count| count + 1));
        }
        Ok(())
    }

    /// Resets the counters that `edge`, which exits its sources, ends.
    fn reset_counts(&mut self, edge: EdgeId, restores_history: bool) {
        let (table, row) = (self.table(), &self.table().edges[edge]);
        let counters = match self.meta.count_rule {
            CountRule::Loop => table.counters,
            CountRule::Format2 => &[],
        };
        let is_reset = |counted| match counters.binary_search_by_key(&counted, |row| row.edge) {
            Ok(index) => !restores_history && counters[index].reset_by.binary_search(&edge).is_ok(),
            Err(_) => row.max.is_none() && row.sources.contains(&table.edges[counted].sources[0]),
        };
        self.control.counts.retain(|counted| !is_reset(counted));
    }

    /// Enters the targets and the states between them and their `domains`, and completes the
    /// configuration with defaults, all in document order.
    pub(super) fn enter(&mut self, domains: &[StateId]) {
        // The effects that a return through history must not run again.
        let mut acted = RegionList::new();
        if self.table().has_history {
            for slot in 0..self.values.slot_count() {
                if let Some(target_ref) = self.values.get_target(slot).filter(is_history) {
                    self.resolve_history(target_ref, &mut acted);
                }
            }
        }
        for &domain in domains {
            self.enter_children(domain, &acted);
        }
    }

    fn enter_children(&mut self, parent: StateId, acted: &[EffectId]) {
        let table = self.table();
        match table.states[parent].kind {
            Kind::Compound(initial) => {
                let inner = (0..self.values.slot_count())
                    .filter_map(|slot| Some(self.values.get_target(slot)?.state()))
                    .find(|&state| state != parent && table.contains(parent, state));
                let child = inner.map_or(initial, |state| table.find_child_toward(parent, state));
                self.enter_state(child, acted);
            }
            Kind::Parallel => {
                (table.children(parent)).for_each(|region| self.enter_state(region, acted));
            }
            Kind::Leaf | Kind::Done | Kind::Failed => {}
        }
    }

    fn enter_state(&mut self, state: StateId, acted: &[EffectId]) {
        if self.table().states[state].end == state + 1 {
            self.values.activate_leaf(state);
        }
        self.activate(state, acted);
        self.enter_children(state, acted);
    }

    /// Replaces the history target `target_ref` with the states that it stands for, and adds to
    /// `acted` the effects that had acted in them.
    fn resolve_history(&mut self, target_ref: TargetRef, acted: &mut RegionList) {
        let (table, state) = (self.table(), target_ref.state());
        let recorded = self.values.read_history(state, &mut RegionList::new());
        acted.extend(recorded.into_iter().flatten().copied().filter(|&effect| {
            let owner = table.effects[effect].state;
            table.contains(state, owner) || table.contains(owner, state)
        }));
        self.values.restore_history(target_ref);
    }

    /// Runs the entry actions of `state`, and starts its timers and effects.
    fn activate(&mut self, state: StateId, acted: &[EffectId]) {
        let (table, row) = (self.table(), &self.table().states[state]);
        self.values.run_entry_actions(state);
        self.record(|trace| trace.entered.push(state));
        for &timer in row.details().timers {
            if !(table.timers[timer].effect).is_some_and(|effect| acted.contains(&effect)) {
                self.set_timer(timer);
            }
        }
        for &effect in row.details().effects {
            if acted.contains(&effect) {
                insert_id(&mut self.control.acted, effect);
            } else if table.effects[effect].after.is_none() {
                self.start_effect(effect);
            }
        }
        if row.is_final() && row.parent != ROOT {
            self.finished.push(row.parent);
            let grandparent = table.states[row.parent].parent;
            if table.states[grandparent].kind == Kind::Parallel
                && table.have_regions_finished(grandparent, |slot| self.values.get_leaf(slot))
            {
                self.finished.push(grandparent);
            }
        }
    }
}

fn is_history(target_ref: &TargetRef) -> bool {
    !matches!(target_ref, TargetRef::State(_))
}

/// Whether the action of `edge` can fail although no backup is taken. It then fires alone and after no
/// exit action, so its states can be exited once it has succeeded.
#[inline]
fn can_fail_without_backup(table: &Table, edge: EdgeId) -> bool {
    let row = &table.edges[edge];
    row.is_fallible
        && matches!(row.trigger, Trigger::Event(event) if !table.events[event].needs_backup)
}
