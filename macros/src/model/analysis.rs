//! When each edge can fire, and what it enters.
//!
//! Enumerating configurations would be exponential in the number of regions, so the analysis treats
//! each state separately: an edge can fire if its [`Condition`] holds for the states that can be active.

use std::collections::BTreeSet;

use super::{
    Chart, Edge, EdgeId, EffectId, Entry, Kind, ROOT, ROOT_ENUM, StateId, TargetRef, Trigger,
};
use crate::parse::OutcomeKind;

pub struct Analysis<'a> {
    pub chart: &'a Chart<'a>,
    pub firings: Vec<Firing>,
    /// For each state, the indexes of the firings whose conditions or history targets contain it.
    pub dependents: Vec<Vec<usize>>,
}

/// An edge with one cause. `#[on(err)]` has one firing for each effect that it catches.
pub struct Firing {
    pub edge: EdgeId,
    /// The effect whose outcome it takes.
    pub effect: Option<EffectId>,
    /// The states whose entry enables it. It fires at most once for each such entry.
    pub enabled_by: Condition,
    /// The states that must be active for its trigger not to be consumed by a descendant.
    pub propagated_by: Condition,
    /// The final states in `enabled_by` whose `#[auto]` edges always preempt this `done` edge.
    preempted_in: Vec<StateId>,
}

impl Firing {
    /// Whether it can fire if the states that satisfy `is_active` can be active.
    pub fn is_enabled_by(&self, is_active: &impl Fn(StateId) -> bool) -> bool {
        let counts = |state| is_active(state) && !self.preempted_in.contains(&state);
        self.enabled_by.is_satisfied(&counts)
    }
}

/// A monotone boolean formula over active states.
#[derive(PartialEq)]
pub enum Condition {
    State(StateId),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

const NEVER: Condition = Condition::Any(Vec::new());

impl Condition {
    pub fn is_satisfied(&self, active: &impl Fn(StateId) -> bool) -> bool {
        match self {
            Self::State(state) => active(*state),
            Self::All(conditions) => conditions
                .iter()
                .all(|condition| condition.is_satisfied(active)),
            Self::Any(conditions) => conditions
                .iter()
                .any(|condition| condition.is_satisfied(active)),
        }
    }

    pub fn states(&self) -> Vec<StateId> {
        match self {
            Self::State(state) => vec![*state],
            Self::All(conditions) | Self::Any(conditions) => {
                conditions.iter().flat_map(Self::states).collect()
            }
        }
    }
}

impl<'a> Analysis<'a> {
    pub fn new(chart: &'a Chart<'a>) -> Self {
        let mut analysis = Self {
            chart,
            firings: Vec::new(),
            dependents: vec![Vec::new(); chart.states.len()],
        };
        for (id, edge) in chart.edges.iter().enumerate() {
            analysis.add_firings(id, edge);
        }
        for (id, firing) in analysis.firings.iter().enumerate() {
            let mut dependencies =
                [firing.enabled_by.states(), firing.propagated_by.states()].concat();
            for target_ref in chart.edges[firing.edge]
                .branches
                .iter()
                .flatten()
                .filter(|target_ref| target_ref.entry != Entry::Default)
            {
                dependencies.extend(chart.leaves(target_ref.state));
            }
            dependencies.sort_unstable();
            dependencies.dedup();
            dependencies
                .into_iter()
                .for_each(|state| analysis.dependents[state].push(id));
        }
        analysis
    }

    pub fn edge(&self, firing: &Firing) -> &'a Edge<'a> {
        &self.chart.edges[firing.edge]
    }

    fn add_firings(&mut self, id: EdgeId, edge: &Edge) {
        let (chart, source) = (self.chart, edge.sources[0]);
        let effects = 0..chart.effects.len();
        let outcomes: Vec<_> = match edge.trigger {
            Trigger::Outcome(effect, _) => vec![(effect, edge.trigger)],
            Trigger::AnyErr => (effects
                .filter(|&effect| chart.contains(source, chart.effects[effect].state)))
            .map(|effect| (effect, Trigger::Outcome(effect, OutcomeKind::Err)))
            .collect(),
            Trigger::Event(event) if chart.events[event].model => effects
                .filter(|&effect| {
                    chart.effects[effect].chooses
                        && chart.are_compatible(source, chart.effects[effect].state)
                })
                .map(|effect| (effect, edge.trigger))
                .collect(),
            _ => Vec::new(),
        };
        for &(effect, trigger) in &outcomes {
            let owner = chart.effects[effect].state;
            let mut between = chart
                .ancestors_inclusive(owner)
                .take_while(|&state| chart.strictly_contains(source, state));
            if !between.any(|state| chart.always_takes(state, trigger)) {
                let inner = if chart.contains(source, owner) {
                    owner
                } else {
                    source
                };
                let propagated_by = self.compute_propagation(inner, trigger);
                self.firings.push(Firing {
                    edge: id,
                    effect: Some(effect),
                    enabled_by: Condition::State(owner),
                    propagated_by,
                    preempted_in: Vec::new(),
                });
            }
        }
        let sources =
            || Condition::All(edge.sources.iter().copied().map(Condition::State).collect());
        let (enabled_by, propagated_by) = match edge.trigger {
            Trigger::Outcome(..) | Trigger::AnyErr => return,
            Trigger::Done => (self.compute_done_condition(source), sources()),
            Trigger::Timer(_) => (sources(), sources()),
            Trigger::Event(_) | Trigger::Auto => {
                (sources(), self.compute_propagation(source, edge.trigger))
            }
        };
        let mut preempted_in = Vec::new();
        if edge.trigger == Trigger::Done {
            preempted_in = enabled_by.states();
            preempted_in.retain(|&state| self.preempts_done(state, source));
        }
        self.firings.push(Firing {
            edge: id,
            effect: None,
            enabled_by,
            propagated_by,
            preempted_in,
        });
    }

    /// Whether `parent` is always inactive by the time that the `done` of its child `final_state` is
    /// processed: an `#[auto]` edge exits it first, and no eventless edge can then enter it again.
    ///
    /// This is applied only to subcharts, where a parent takes some final states by their types and the
    /// rest with `done`. Elsewhere it would change the return types of existing programs' calls.
    fn preempts_done(&self, final_state: StateId, parent: StateId) -> bool {
        let (chart, state) = (self.chart, &self.chart.states[final_state]);
        let exits_parent = |edge: &Edge| {
            let mut domains = edge
                .branches
                .iter()
                .map(|targets| chart.find_domain(edge, targets));
            !edge.is_internal() && domains.all(|domain| chart.strictly_contains(domain, parent))
        };
        let mut edges = chart.edges_of(final_state).map(|(_, edge)| edge);
        if chart.enums[state.of].scope == ROOT_ENUM
            || state.parent != parent
            || !chart.always_takes(final_state, Trigger::Auto)
            || !edges.all(|edge| edge.trigger != Trigger::Auto || exits_parent(edge))
        {
            return false;
        }
        let regions = chart.sibling_regions(parent, ROOT);
        let mut stack: Vec<_> = (regions.flat_map(|region| region..chart.states[region].end))
            .chain(chart.ancestors_inclusive(parent).skip(1))
            .chain([final_state])
            .collect();
        let mut entered = BTreeSet::new();
        while let Some(source) = stack.pop() {
            for (_, edge) in chart.edges_of(source) {
                if matches!(edge.trigger, Trigger::Auto | Trigger::Done) {
                    let targets = self.may_enter(edge).into_iter();
                    stack.extend(targets.filter(|&target| entered.insert(target)));
                }
            }
        }
        !entered.contains(&parent)
    }

    /// The condition under which `trigger` propagates to the state `id`, because no descendant takes it.
    fn compute_propagation(&self, id: StateId, trigger: Trigger) -> Condition {
        let (chart, state) = (self.chart, &self.chart.states[id]);
        let propagates_through = |&child: &StateId| {
            // An internal transition consumes the trigger in its own region, but an orthogonal
            // region may still propagate it to their common ancestors.
            let has_no_sibling_region = chart.sibling_regions(child, ROOT).next().is_none();
            if chart.always_takes(child, trigger)
                && (has_no_sibling_region || !chart.has_internal_edge(child, trigger))
            {
                NEVER
            } else {
                self.compute_propagation(child, trigger)
            }
        };
        let conditions: Vec<_> = state.children.iter().map(propagates_through).collect();
        if conditions
            .iter()
            .zip(&state.children)
            .all(|(condition, &child)| *condition == Condition::State(child))
        {
            Condition::State(id)
        } else if state.kind == Kind::Parallel {
            Condition::All(conditions)
        } else {
            Condition::Any(conditions)
        }
    }

    /// The condition under which `state` raises `done`.
    pub fn compute_done_condition(&self, state: StateId) -> Condition {
        let children = self.chart.states[state].children.iter().copied();
        match self.chart.states[state].kind {
            Kind::Parallel => Condition::All(
                children
                    .map(|region| self.compute_done_condition(region))
                    .collect(),
            ),
            _ => Condition::Any(
                children
                    .filter(|&child| self.chart.states[child].is_final())
                    .map(Condition::State)
                    .collect(),
            ),
        }
    }

    /// The states that the branch `target_refs` of `edge` may enter. `history_candidates` returns the
    /// leaves that a state's history may hold, and whether it may be empty.
    pub fn enters(
        &self,
        edge: &Edge,
        target_refs: &[TargetRef],
        mut history_candidates: impl FnMut(StateId) -> (Vec<StateId>, bool),
    ) -> Vec<StateId> {
        let chart = self.chart;
        let mut targets = Vec::new();
        for &TargetRef { state, entry } in target_refs {
            if entry == Entry::Default {
                targets.push(state);
                continue;
            }
            let (leaves, may_be_empty) = history_candidates(state);
            let child = |leaf| {
                chart
                    .ancestors_inclusive(leaf)
                    .find(|&above| chart.states[above].parent == state)
            };
            match entry {
                Entry::History => targets.extend(leaves.into_iter().filter_map(child)),
                _ => targets.extend(leaves),
            }
            match chart.states[state].kind {
                Kind::Compound(initial) if may_be_empty => targets.push(initial),
                _ if may_be_empty => targets.push(state),
                _ => {}
            }
        }
        chart.compute_entry_set(chart.find_domain(edge, target_refs), &targets)
    }

    /// The states that the branch `target_refs` of `edge` enters other than through history.
    pub fn enters_without_history(&self, edge: &Edge, target_refs: &[TargetRef]) -> Vec<StateId> {
        self.enters(edge, target_refs, |_| (Vec::new(), false))
    }

    /// The states that `edge` may enter, for any recorded history.
    pub fn may_enter(&self, edge: &Edge) -> Vec<StateId> {
        let any_history = |state| (self.chart.leaves(state).collect(), true);
        edge.branches
            .iter()
            .flat_map(|target_refs| self.enters(edge, target_refs, any_history))
            .collect()
    }

    /// Takes pairs of a firing and the states that it enters. Returns the indexes in `firings` of the
    /// largest subset in which each is enabled by states that the subset enters (a greatest fixed point).
    pub fn find_cyclic_firings(&self, firings: &[(usize, Vec<StateId>)]) -> Vec<usize> {
        let mut indexes = vec![None; self.firings.len()];
        let mut entry_counts = vec![0_usize; self.chart.states.len()];
        for (index, (firing, entered)) in firings.iter().enumerate() {
            indexes[*firing] = Some(index);
            entered.iter().for_each(|&state| entry_counts[state] += 1);
        }
        let mut worklist: Vec<_> = firings.iter().map(|(firing, _)| *firing).collect();
        while let Some(firing) = worklist.pop() {
            let Some(index) = indexes[firing] else {
                continue;
            };
            if self.repeats_itself(firing)
                || self.firings[firing]
                    .enabled_by
                    .is_satisfied(&|state| entry_counts[state] > 0)
            {
                continue;
            }
            indexes[firing] = None;
            for &state in &firings[index].1 {
                entry_counts[state] -= 1;
                if entry_counts[state] == 0 {
                    worklist.extend(&self.dependents[state]);
                }
            }
        }
        indexes.into_iter().flatten().collect()
    }

    /// Whether the firing is an internal `#[auto]` transition, which is enabled again immediately.
    pub fn repeats_itself(&self, firing: usize) -> bool {
        let edge = self.edge(&self.firings[firing]);
        edge.trigger == Trigger::Auto && edge.is_internal()
    }

    /// Whether one macrostep may take an unbounded number of `#[auto]` and `done` edges.
    pub fn has_eventless_cycle(&self) -> bool {
        let eventless = (self.firings.iter().enumerate())
            .filter(|(_, firing)| {
                matches!(self.edge(firing).trigger, Trigger::Auto | Trigger::Done)
            })
            .map(|(id, firing)| (id, self.may_enter(self.edge(firing))));
        !self
            .find_cyclic_firings(&eventless.collect::<Vec<_>>())
            .is_empty()
    }

    /// The leaves that may be entered by default, so that their fields need `Default`.
    pub fn list_default_entered_leaves(&self) -> Vec<StateId> {
        let chart = self.chart;
        let list_default_leaves = |domain, targets: Vec<StateId>| {
            let entered = chart.compute_entry_set(domain, &targets).into_iter();
            entered.filter(move |state| chart.states[*state].is_leaf() && !targets.contains(state))
        };
        let mut leaves: Vec<_> = list_default_leaves(ROOT, vec![chart.start()]).collect();
        for edge in &chart.edges {
            for target_refs in &edge.branches {
                let mut targets = Vec::new();
                for target_ref in target_refs {
                    targets.push(target_ref.state);
                    if target_ref.entry == Entry::History {
                        targets.extend(&chart.states[target_ref.state].children);
                    }
                    if target_ref.entry != Entry::Default {
                        // An empty history enters the initial child, which has no data to restore.
                        leaves.extend(list_default_leaves(
                            chart.states[target_ref.state].parent,
                            vec![target_ref.state],
                        ));
                    }
                }
                leaves.extend(list_default_leaves(
                    chart.find_domain(edge, target_refs),
                    targets,
                ));
            }
        }
        leaves.sort_unstable();
        leaves.dedup();
        leaves
    }
}
