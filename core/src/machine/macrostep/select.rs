//! Which edges fire, and how far each reaches.

use super::{Macrostep, RegionList, StepValues};
use crate::machine::refusal::Reason;
use crate::machine::table::{EdgeId, ROOT, StateId, Table, TargetRef, Trigger};

impl<V: StepValues + ?Sized> Macrostep<'_, V> {
    /// Lets each active leaf in `scope` choose an edge, and fills `edges` with those that lose no
    /// conflict.
    pub(super) fn select(
        &mut self,
        trigger: Trigger,
        scope: StateId,
        edges: &mut RegionList,
    ) -> Result<(), Reason> {
        let mut reason = None;
        for slot in 0..self.values.slot_count() {
            let leaf = self.values.get_leaf(slot);
            let chosen = if scope != ROOT && self.table().are_orthogonal(scope, leaf) {
                self.choose_join(leaf, trigger, scope, &mut reason)
            } else {
                self.choose(leaf, trigger, &mut reason)
            };
            if let Some(edge) = chosen.filter(|edge| !edges.contains(edge)) {
                edges.push(edge);
            }
        }
        match edges.len() {
            0 => return Err(reason.unwrap_or(Reason::NotAccepted)),
            1 => {}
            _ => self.remove_conflicts(edges),
        }
        Ok(())
    }

    /// The first edge that a leaf within `owner` chooses. An outcome is taken once.
    pub(super) fn select_one(
        &mut self,
        owner: StateId,
        trigger: Trigger,
    ) -> Result<EdgeId, Reason> {
        let (mut innermost, mut reason) = (None, None);
        for slot in 0..self.values.slot_count() {
            let leaf = self.values.get_leaf(slot);
            if self.table().contains(owner, leaf)
                && let Some(edge) = self.choose(leaf, trigger, &mut reason)
                && innermost.is_none_or(|rival| overrides(self.table(), edge, rival))
            {
                innermost = Some(edge);
            }
        }
        innermost.ok_or(reason.unwrap_or(Reason::NotAccepted))
    }

    fn choose(
        &mut self,
        leaf: StateId,
        trigger: Trigger,
        reason: &mut Option<Reason>,
    ) -> Option<EdgeId> {
        self.table()
            .ancestors_inclusive(leaf)
            .find_map(|state| self.find_enabled(state, trigger, reason))
    }

    /// The join that `leaf`, which is orthogonal to `scope`, shares with a state in `scope`. The
    /// table lists a join under its first source only, so the leaves in `scope` may not find it.
    fn choose_join(
        &mut self,
        leaf: StateId,
        trigger: Trigger,
        scope: StateId,
        reason: &mut Option<Reason>,
    ) -> Option<EdgeId> {
        let table = self.table();
        let is_in_scope = |&state: &StateId| !table.are_orthogonal(scope, state);
        (table
            .ancestors_inclusive(leaf)
            .take_while(|state| !is_in_scope(state)))
        .flat_map(|state| table.edges_of(state))
        .filter(|&edge| table.edges[edge].sources.iter().any(is_in_scope))
        .find(|&edge| self.is_enabled(edge, trigger, reason))
    }

    /// The first edge of `state` that `trigger` can take.
    pub(super) fn find_enabled(
        &mut self,
        state: StateId,
        trigger: Trigger,
        reason: &mut Option<Reason>,
    ) -> Option<EdgeId> {
        (self.table().edges_of(state)).find(|&edge| self.is_enabled(edge, trigger, reason))
    }

    /// Whether `trigger` can take `edge`. `reason` keeps the first refusal.
    #[inline]
    fn is_enabled(&mut self, edge: EdgeId, trigger: Trigger, reason: &mut Option<Reason>) -> bool {
        let row = &self.table().edges[edge];
        let matches = match (row.trigger, trigger) {
            (Trigger::AnyErr, Trigger::Err(effect)) => self
                .table()
                .contains(row.sources[0], self.table().effects[effect].state),
            (own, given) => own == given,
        };
        matches
            && row.sources.iter().all(|&source| self.is_active(source))
            && (row.max.is_none() && row.guard.is_none() || self.check_conditions(edge, reason))
    }

    /// Whether the `max` and the guards of `edge` allow it.
    fn check_conditions(&mut self, edge: EdgeId, reason: &mut Option<Reason>) -> bool {
        let count = self.control.counts.get(edge);
        let refusal = match self.table().edges[edge].max {
            Some(max) if count.is_some_and(|&count| count >= max) => Reason::Exhausted { max },
            _ => match self.values.run_guards(edge, reason.is_none()) {
                Ok(()) => return true,
                Err(rejection) => rejection.into(),
            },
        };
        reason.get_or_insert(refusal);
        false
    }

    /// Edges conflict when they would leave the same state. The one chosen first wins, unless the
    /// later one overrides all its rivals.
    fn remove_conflicts(&self, edges: &mut RegionList) {
        let table = self.table();
        let mut kept = RegionList::<(EdgeId, Option<StateId>)>::new();
        // No domain so far has a state from this one on.
        let mut reach = ROOT;
        for edge in edges.drain(..) {
            let domain = self.domains(edge).min();
            let is_apart = domain.is_none_or(|domain| domain >= reach);
            reach = domain.map_or(reach, |domain| reach.max(table.states[domain].end));
            if is_apart {
                kept.push((edge, domain));
                continue;
            }
            let clashes = |other: Option<StateId>| {
                domain
                    .zip(other)
                    .is_some_and(|(a, b)| table.contains(a, b) || table.contains(b, a))
            };
            if kept
                .iter()
                .all(|&(rival, other)| !clashes(other) || overrides(self.table(), edge, rival))
            {
                kept.retain(|&(_, other)| !clashes(other));
                kept.push((edge, domain));
            }
        }
        // A join takes its sources' data, which an internal transition in one of them needs.
        kept.sort_by_key(|&(edge, _)| table.edges[edge].sources.len() > 1);
        edges.extend(kept.iter().map(|&(edge, _)| edge));
    }

    /// The domain of each branch of `edge`. All lie around its source, so the least is the widest.
    pub(super) fn domains(&self, edge: EdgeId) -> impl Iterator<Item = StateId> {
        let branches = self.table().edges[edge].branches.iter();
        branches.map(move |target_refs| self.domain(edge, target_refs.iter().copied()))
    }

    /// The nearest compound strictly around the sources of `edge` and around `target_refs`. Taking the
    /// edge leaves every active state within it.
    pub(super) fn domain(
        &self,
        edge: EdgeId,
        target_refs: impl Iterator<Item = TargetRef>,
    ) -> StateId {
        let (table, sources) = (self.table(), self.table().edges[edge].sources);
        let (mut first, mut last) = (sources[0], sources[0]);
        let mut include = |state: StateId| (first, last) = (first.min(state), last.max(state));
        for target_ref in target_refs {
            let state = target_ref.state();
            let from_within = state != sources[0] && table.contains(state, sources[0]);
            match target_ref {
                // Any child gives the same domain as the one that is restored.
                TargetRef::History(_) if from_within => include(state + 1),
                TargetRef::DeepHistory(_) if from_within => {
                    self.list_recorded_leaves(state).for_each(&mut include)
                }
                _ => include(state),
            }
        }
        table.find_domain(edge, first, last)
    }

    /// The leaves that deep history restores within `state`, or else a child of it.
    fn list_recorded_leaves(&self, state: StateId) -> impl Iterator<Item = StateId> {
        let mut leaves = RegionList::new();
        if self.values.read_history(state, &mut leaves).is_none() {
            leaves.push(state + 1);
        }
        (leaves.into_iter()).filter(move |&leaf| self.table().contains(state, leaf))
    }
}

/// Whether the source of `edge` lies strictly within that of `rival`.
fn overrides(table: &Table, edge: EdgeId, rival: EdgeId) -> bool {
    let source = |edge: EdgeId| table.edges[edge].sources[0];
    source(edge) != source(rival) && table.contains(source(rival), source(edge))
}
