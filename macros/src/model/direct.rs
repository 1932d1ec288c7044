//! Which steps need no interpreter. `machine/fast_path/` takes them, from the table that is built here.

use std::collections::BTreeSet;
use std::iter::successors;

use super::{
    Chart, Counter, Edge, EdgeId, Entry, Kind, ROOT, SlotLayout, StateId, TargetRef, Trigger,
};

/// The most entries of one column of the table. It keeps each under 128 KiB.
const MAX_ENTRY_COUNT: usize = 1 << 16;
/// How many automatic and `done` edges in a row are certain to be planned.
const MAX_SUCCESSOR_COUNT: usize = 8;
/// How many edges `for_each_edge!` in the library unrolls.
const UNROLLED_EDGE_COUNT: usize = 32;
const NO_CANDIDATE: u16 = 0;
const INTERPRET: u16 = 1;
/// The first edge's entry.
const EDGE_OFFSET: usize = 2;

/// See the library's type of this name.
pub struct DirectTable {
    pub candidates: Vec<u16>,
    pub edges: Vec<u16>,
    pub states: Vec<u16>,
    pub default_leaves: Vec<u16>,
    pub unrolled_events: Vec<u16>,
    pub needs_lookup: bool,
    pub has_successors: bool,
    pub needs_interpreter: bool,
}

/// How the fast path can fire an edge. Each is more restrictive than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FiringMode {
    /// It changes one slot, so edges of other regions can fire in the same step.
    Concurrent,
    /// Only if no other region has an edge for the event.
    Exclusive,
    /// Not at all.
    Interpreted,
}

impl DirectTable {
    /// Returns `None` for a chart that is too large, and for a flat one with no hooks or successors,
    /// whose steps fold into a `match` anyway.
    pub fn new(chart: &Chart, slots: &SlotLayout, counters: &[Counter]) -> Option<Self> {
        let (state_count, event_count) = (chart.states.len(), chart.events.len());
        if state_count * event_count.max(slots.slot_count) > MAX_ENTRY_COUNT
            || state_count.max(chart.edges.len() + EDGE_OFFSET) >= usize::from(u16::MAX)
        {
            return None;
        }
        let planner = Planner::new(chart, counters);
        let has_successors = planner.successors.iter().any(|&entry| entry > INTERPRET);
        if chart.enums.len() == 1 && chart.hooks.is_empty() && !has_successors {
            return None;
        }
        let edges = chart.edges.iter().enumerate().flat_map(|(id, edge)| {
            let domain = find_innermost_domain(chart, edge);
            [
                domain.map_or(u16::MAX, |domain| domain as u16),
                find_fallback(chart, id).map_or(NO_CANDIDATE, encode_edge),
                planner.find_recorded_state(edge).unwrap_or(ROOT) as u16,
            ]
        });
        let states = (planner.successors.iter().enumerate())
            .flat_map(|(id, &successor)| [slots.get_slots(id).end as u16, successor]);
        let default_leaves = slots.compute_default_leaves(chart).into_iter();
        let candidates = planner.plan_events(slots);
        let needs_interpreter = candidates.contains(&INTERPRET);
        let unrolled_events = match slots.slot_count {
            1 => vec![true; event_count],
            _ => find_sequential_events(chart, &candidates),
        };
        Some(Self {
            needs_interpreter,
            needs_lookup: needs_interpreter
                || chart.edges.len() > UNROLLED_EDGE_COUNT
                || unrolled_events.contains(&false),
            unrolled_events: unrolled_events.into_iter().map(u16::from).collect(),
            candidates,
            edges: edges.collect(),
            states: states.collect(),
            default_leaves: default_leaves.map(|leaf| leaf as u16).collect(),
            has_successors,
        })
    }
}

/// For each event, whether all its edges are unrolled, and firing them one after another has the result
/// of firing them together: those that may fire together have no guard and run no hook.
fn find_sequential_events(chart: &Chart, candidates: &[u16]) -> Vec<bool> {
    let hook_states: BTreeSet<_> = chart.hooks.iter().map(|&(_, state, _)| state).collect();
    let is_isolated = |edge: &Edge| {
        let domain = chart.find_outermost_domain(edge);
        let descendants = domain.map_or(0..0, |id| id + 1..chart.states[id].end);
        edge.decl.guards.is_empty() && hook_states.range(descendants).next().is_none()
    };
    let mut is_sequential = vec![true; chart.events.len()];
    for (id, edge) in chart.edges.iter().enumerate() {
        let is_concurrent = |other: &Edge| {
            other.trigger == edge.trigger && chart.are_orthogonal(other.sources[0], edge.sources[0])
        };
        if let Trigger::Event(event) = edge.trigger {
            is_sequential[event] &= id < UNROLLED_EDGE_COUNT
                && (is_isolated(edge) || !chart.edges.iter().any(is_concurrent));
        }
    }
    for (index, &candidate) in candidates.iter().enumerate() {
        is_sequential[index % chart.events.len()] &= candidate != INTERPRET;
    }
    is_sequential
}

fn encode_edge(id: EdgeId) -> u16 {
    (id + EDGE_OFFSET) as u16
}

/// The edge to try next if the edge `id` is not enabled. A `done` edge is never inherited.
fn find_fallback(chart: &Chart, id: EdgeId) -> Option<EdgeId> {
    let edge = Some(&chart.edges[id]).filter(|edge| !edge.is_unconditional())?;
    (chart.ancestors_inclusive(edge.sources[0]))
        .take_while(|&state| edge.trigger != Trigger::Done || state == edge.sources[0])
        .flat_map(|state| chart.states[state].edges.clone())
        .skip_while(|&other| other != id)
        .find(|&other| other != id && chart.edges[other].trigger == edge.trigger)
}

/// The edge `id` and its fallbacks.
fn list_fallback_chain(chart: &Chart, id: EdgeId) -> impl Iterator<Item = EdgeId> {
    successors(Some(id), |&id| find_fallback(chart, id))
}

fn find_innermost_domain(chart: &Chart, edge: &Edge) -> Option<StateId> {
    let branches = edge.branches.iter();
    branches.map(|refs| chart.find_domain(edge, refs)).max()
}

/// Whether entering or exiting the state `id` involves no timer or effect.
fn is_passive(chart: &Chart, id: StateId) -> bool {
    chart.states[id].timers.is_empty() && chart.states[id].effects.is_empty()
}

struct Planner<'a> {
    chart: &'a Chart<'a>,
    history_states: BTreeSet<StateId>,
    /// The edges that reset a counter.
    resetting_edges: BTreeSet<EdgeId>,
    /// For each state, whether all its proper descendants are passive and have no history.
    has_passive_descendants: Vec<bool>,
    /// For each leaf, the candidate to try once it has been entered.
    successors: Vec<u16>,
}

impl<'a> Planner<'a> {
    fn new(chart: &'a Chart<'a>, counters: &[Counter]) -> Self {
        let history_states = chart.list_history_states();
        let mut has_passive_descendants = vec![true; chart.states.len()];
        for (id, state) in chart.states.iter().enumerate().skip(1).rev() {
            has_passive_descendants[state.parent] &= has_passive_descendants[id]
                && is_passive(chart, id)
                && !history_states.contains(&id);
        }
        let resetting_edges = counters.iter().flat_map(|counter| &counter.reset_by);
        let mut planner = Self {
            chart,
            history_states,
            resetting_edges: resetting_edges.copied().collect(),
            has_passive_descendants,
            successors: vec![NO_CANDIDATE; chart.states.len()],
        };
        planner.plan_successors();
        planner
    }

    /// Computes a least fixed point, so that a cycle of eventless edges is left to the interpreter,
    /// which bounds it.
    fn plan_successors(&mut self) {
        let chart = self.chart;
        let is_automatic_join =
            |edge: &&Edge| edge.trigger == Trigger::Auto && edge.sources.len() > 1;
        let joins = chart.edges.iter().filter(is_automatic_join);
        let join_sources: BTreeSet<_> = joins.flat_map(|edge| &edge.sources).collect();
        let mut pending = Vec::new();
        for leaf in chart.leaves(ROOT) {
            let is_joined =
                (chart.ancestors_inclusive(leaf)).any(|state| join_sources.contains(&state));
            let edges = self.list_eventless_edges(leaf);
            if is_joined || !edges.is_empty() {
                self.successors[leaf] = INTERPRET;
            }
            // Only the interpreter has a queue for a second trigger.
            if !is_joined && let [edge] = edges[..] {
                pending.push((leaf, edge));
            }
        }
        for _ in 0..MAX_SUCCESSOR_COUNT {
            pending.retain(|&(leaf, edge)| {
                let is_direct = list_fallback_chain(chart, edge).all(|id| {
                    let mode = self.classify_entry(id).max(self.classify_exit(id, leaf));
                    !chart.edges[id].is_internal() && mode != FiringMode::Interpreted
                });
                if is_direct {
                    self.successors[leaf] = encode_edge(edge);
                }
                !is_direct
            });
        }
    }

    /// The first edge for each trigger that entering `leaf` can raise: the automatic one, and the
    /// `done` of its parent and of a parallel grandparent.
    fn list_eventless_edges(&self, leaf: StateId) -> Vec<EdgeId> {
        let chart = self.chart;
        let find_edge = |state, trigger| {
            let mut edges = chart.edges_of(state);
            edges.find_map(|(id, edge)| (edge.trigger == trigger).then_some(id))
        };
        let automatic =
            (chart.ancestors_inclusive(leaf)).find_map(|state| find_edge(state, Trigger::Auto));
        let parent = chart.states[leaf].parent;
        let grandparent = Some(chart.states[parent].parent)
            .filter(|&state| chart.states[state].kind == Kind::Parallel);
        let finished = ([parent].into_iter().chain(grandparent))
            .filter(|_| chart.states[leaf].is_final())
            .filter_map(|state| find_edge(state, Trigger::Done));
        automatic.into_iter().chain(finished).collect()
    }

    /// The column [`DirectTable::candidates`].
    fn plan_events(&self, slots: &SlotLayout) -> Vec<u16> {
        let (chart, event_count) = (self.chart, self.chart.events.len());
        let needs_backup = chart.compute_event_backups();
        let mut event_sources = vec![Vec::new(); event_count];
        let mut entry_modes = vec![FiringMode::Interpreted; chart.edges.len()];
        // The sources of the automatic edges that any action could enable.
        let mut conditional_sources = Vec::new();
        for (id, edge) in chart.edges.iter().enumerate() {
            let is_conditional = !edge.decl.guards.is_empty() || edge.decl.max.is_some();
            match edge.trigger {
                Trigger::Event(event) if !needs_backup[event] => {
                    event_sources[event].push(edge.sources[0]);
                    entry_modes[id] = self.classify_entry(id);
                }
                Trigger::Auto if is_conditional && !chart.is_transient(edge.sources[0]) => {
                    conditional_sources.push(edge.sources[0]);
                }
                _ => {}
            }
        }

        let mut candidates = vec![NO_CANDIDATE; chart.states.len() * event_count];
        for leaf in chart.leaves(ROOT) {
            let can_enable_automatic_edge =
                (conditional_sources.iter()).any(|&source| chart.are_compatible(source, leaf));
            let plan_candidate = |id: EdgeId, sources: &[StateId]| {
                let modes = list_fallback_chain(chart, id)
                    .map(|id| entry_modes[id].max(self.classify_exit(id, leaf)));
                let is_contended = || {
                    slots.slot_count > 1
                        && (sources.iter()).any(|&source| chart.are_orthogonal(source, leaf))
                };
                // Of the leaves that inherit an edge, only the first names it.
                let is_first_leaf =
                    slots.first_slots[chart.edges[id].sources[0]] == slots.first_slots[leaf];
                match modes.max().filter(|_| !can_enable_automatic_edge) {
                    Some(FiringMode::Concurrent) => encode_edge(id),
                    Some(FiringMode::Exclusive) if is_contended() => INTERPRET,
                    Some(FiringMode::Exclusive) if is_first_leaf => encode_edge(id),
                    Some(FiringMode::Exclusive) => NO_CANDIDATE,
                    _ => INTERPRET,
                }
            };
            let row = &mut candidates[leaf * event_count..];
            let mut planned_events = BTreeSet::new();
            let edges = (chart.ancestors_inclusive(leaf)).flat_map(|state| chart.edges_of(state));
            for (id, edge) in edges {
                if let Trigger::Event(event) = edge.trigger
                    && planned_events.insert(event)
                {
                    row[event] = plan_candidate(id, &event_sources[event]);
                }
            }
            for state in chart.ancestors_inclusive(leaf) {
                (chart.states[state].defers.iter()).for_each(|&event| row[event] = INTERPRET);
            }
        }
        candidates
    }

    /// The mode that the edge `id` and the states that it enters require.
    fn classify_entry(&self, id: EdgeId) -> FiringMode {
        let (chart, edge) = (self.chart, &self.chart.edges[id]);
        let mut siblings = edge.sources.iter().flat_map(|&state| chart.edges_of(state));
        if self.resetting_edges.contains(&id) || siblings.any(|(_, other)| other.decl.max.is_some())
        {
            return FiringMode::Interpreted;
        }
        // The exit actions that only some branches need run after the actions of all regions.
        let has_late_exits = !chart.hooks.is_empty()
            && find_innermost_domain(chart, edge) != chart.find_outermost_domain(edge);
        let mode = match edge.sources.len() > 1 || has_late_exits {
            true => FiringMode::Exclusive,
            false => FiringMode::Concurrent,
        };
        let branches = edge.branches.iter();
        branches.fold(mode, |mode, refs| {
            mode.max(self.classify_branch(edge, refs))
        })
    }

    fn classify_branch(&self, edge: &Edge, target_refs: &[TargetRef]) -> FiringMode {
        let chart = self.chart;
        let targets: Vec<_> = target_refs.iter().map(|target| target.state).collect();
        let mut entered = chart.compute_entry_set(chart.find_domain(edge, target_refs), &targets);
        for target in (target_refs.iter()).filter(|target| target.entry != Entry::Default) {
            // From within, the domain depends on what was recorded.
            if targets.len() > 1 || chart.strictly_contains(target.state, edge.sources[0]) {
                return FiringMode::Interpreted;
            }
            entered.extend(target.state + 1..chart.states[target.state].end);
        }
        let is_parallel = (entered.iter()).any(|&id| chart.states[id].kind == Kind::Parallel);
        let modes = entered.iter().map(|&id| match self.successors[id] {
            _ if !is_passive(chart, id) => FiringMode::Interpreted,
            NO_CANDIDATE if is_parallel => FiringMode::Exclusive,
            NO_CANDIDATE => FiringMode::Concurrent,
            successor if successor == INTERPRET || is_parallel => FiringMode::Interpreted,
            _ => FiringMode::Exclusive,
        });
        modes.max().unwrap_or(FiringMode::Interpreted)
    }

    /// The mode required by the states that the edge `id` exits while `leaf` is active.
    fn classify_exit(&self, id: EdgeId, leaf: StateId) -> FiringMode {
        let (chart, edge) = (self.chart, &self.chart.edges[id]);
        let is_parallel = |state: StateId| chart.states[state].kind == Kind::Parallel;
        let mut ancestors = chart.ancestors_inclusive(leaf);
        let Some(domain) = chart.find_outermost_domain(edge) else {
            return match ancestors.any(|state| state >= edge.sources[0] && is_parallel(state)) {
                true => FiringMode::Exclusive,
                false => FiringMode::Concurrent,
            };
        };
        let modes = ancestors.take_while(|&state| state > domain).map(|state| {
            let has_history = self.history_states.contains(&state);
            if !is_passive(chart, state)
                || has_history && self.find_recorded_state(edge) != Some(state)
                || is_parallel(state) && !self.has_passive_descendants[state]
            {
                FiringMode::Interpreted
            } else if has_history || is_parallel(state) {
                FiringMode::Exclusive
            } else {
                FiringMode::Concurrent
            }
        });
        modes.max().unwrap_or(FiringMode::Concurrent)
    }

    /// The innermost state with history that `edge` always exits.
    fn find_recorded_state(&self, edge: &Edge) -> Option<StateId> {
        self.history_states.first()?;
        let domain = find_innermost_domain(self.chart, edge)?;
        (self.chart.ancestors_inclusive(edge.sources[0]))
            .take_while(|&state| state > domain)
            .find(|state| self.history_states.contains(state))
    }
}
