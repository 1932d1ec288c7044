//! Which edges reset the counter of a `max`.
//!
//! A `max` on an automatic edge limits one stay in that edge's loop. Loops are strongly connected
//! components of a graph whose nodes are the chart's edges, and they nest: removing the outer `max`
//! edges of a component leaves its inner loops.
//!
//! Only an edge outside a loop resets its counters. So every cycle of automatic edges contains a
//! `max` that the cycle cannot reset, which is what the `loops` check relies on.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

use super::{Analysis, Chart, Edge, EdgeId, ROOT, RecurringTimers, StateId, Trigger};
use crate::parse::Check;

type EdgeSet = BTreeSet<EdgeId>;

/// The counter of an edge with a `max` that bounds a loop.
pub struct Counter {
    pub edge: EdgeId,
    /// The edges that reset it, unless they return through history. Sorted.
    pub reset_by: Vec<EdgeId>,
}

/// The counters of the automatic edges that have a `max` and are on a cycle, sorted by edge.
pub fn compute_counters(analysis: &Analysis) -> Vec<Counter> {
    let chart = analysis.chart;
    let counted: Vec<_> = (0..chart.edges.len())
        .filter(|&edge| has_automatic_max(chart, edge))
        .collect();
    if counted.is_empty() {
        return Vec::new();
    }
    let graph = EdgeGraph::new(analysis);
    let mut inner_edges = HashMap::new();
    let counters = counted.into_iter().filter_map(|edge| {
        let mut members = graph.find_component(edge, &graph.find_cheapest_edges(edge))?;
        loop {
            let inner = (inner_edges.entry(members.clone()))
                .or_insert_with(|| &members - &graph.find_outer_bounds(&members));
            match graph.find_component(edge, inner) {
                Some(inner_loop) => members = inner_loop,
                None => break,
            }
        }
        let reset_by = graph.find_resets(edge, &members);
        Some(Counter { edge, reset_by })
    });
    counters.collect()
}

fn is_outside_event(chart: &Chart, edge: EdgeId) -> bool {
    matches!(chart.edges[edge].trigger, Trigger::Event(event) if !chart.events[event].model)
}

fn has_automatic_max(chart: &Chart, edge: EdgeId) -> bool {
    chart.edges[edge].decl.max.is_some() && !is_outside_event(chart, edge)
}

/// Has an arc from one edge to another if the first may enter a state that enables the second.
/// Each field has one entry for each edge.
struct EdgeGraph<'a> {
    chart: &'a Chart<'a>,
    /// The states whose entry enables the edge.
    enabling_states: Vec<BTreeSet<StateId>>,
    /// The states that the edge may enter other than through history.
    entered_states: Vec<Vec<StateId>>,
    successors: Vec<Vec<EdgeId>>,
    predecessors: Vec<Vec<EdgeId>>,
    /// Zero for an edge that a run can repeat unattended. A waiver, a `bounded_by` or a recurring timer
    /// costs one, and an outside event more than all of those together.
    costs: Vec<usize>,
}

impl<'a> EdgeGraph<'a> {
    fn new(analysis: &Analysis<'a>) -> Self {
        let chart = analysis.chart;
        let edge_count = chart.edges.len();
        let enabling_states = list_enabling_states(analysis);
        let mut enabled_edges = vec![Vec::new(); chart.states.len()];
        for (edge, states) in enabling_states.iter().enumerate() {
            states
                .iter()
                .for_each(|&state| enabled_edges[state].push(edge));
        }
        let mut successors = Vec::with_capacity(edge_count);
        let mut predecessors = vec![Vec::new(); edge_count];
        for (id, edge) in chart.edges.iter().enumerate() {
            let repeats = edge.trigger == Trigger::Auto && edge.is_internal();
            let next: EdgeSet = (analysis.may_enter(edge).into_iter())
                .flat_map(|state| enabled_edges[state].iter().copied())
                .chain(repeats.then_some(id))
                .collect();
            next.iter().for_each(|&next| predecessors[next].push(id));
            successors.push(Vec::from_iter(next));
        }
        let entered_states = chart.edges.iter().map(|edge| {
            let branches = edge.branches.iter();
            branches
                .flat_map(|target_refs| analysis.enters_without_history(edge, target_refs))
                .collect()
        });
        let mut graph = Self {
            chart,
            enabling_states,
            entered_states: entered_states.collect(),
            successors,
            predecessors,
            costs: Vec::new(),
        };
        graph.costs = graph.compute_costs(&RecurringTimers::find(analysis).list_delayed_edges());
        graph
    }

    fn compute_costs(&self, recurring_edges: &EdgeSet) -> Vec<usize> {
        let (chart, edge_count) = (self.chart, self.chart.edges.len());
        let uncounted: EdgeSet = (0..edge_count)
            .filter(|&id| !is_outside_event(chart, id) && chart.edges[id].decl.max.is_none())
            .collect();
        let cost = |(id, edge): (EdgeId, &Edge)| {
            if !uncounted.contains(&id) {
                return if is_outside_event(chart, id) {
                    edge_count
                } else {
                    0
                };
            }
            // A waiver on a state or on the workflow also covers edges that do not need it.
            let is_exempt = edge.decl.bound.is_some()
                || recurring_edges.contains(&id)
                || edge.decl.allowed_checks.allow(Check::Loops)
                || chart.is_waived_on(Check::Loops, edge)
                    && self.find_component(id, &uncounted).is_some();
            usize::from(is_exempt)
        };
        chart.edges.iter().enumerate().map(cost).collect()
    }

    /// The edges that cost nothing, and those on the cheapest cycles through `edge`.
    fn find_cheapest_edges(&self, edge: EdgeId) -> EdgeSet {
        let forward = self.compute_distances(edge, &self.successors);
        let backward = self.compute_distances(edge, &self.predecessors);
        let is_on_cheapest_cycle = |other: &EdgeId| {
            let distances = forward.get(other).zip(backward.get(other));
            let cycle_cost = distances.map(|(to, from)| to + from - self.costs[*other]);
            cycle_cost.is_some() && cycle_cost == forward.get(&edge).copied()
        };
        (0..self.costs.len())
            .filter(|other| self.costs[*other] == 0 || is_on_cheapest_cycle(other))
            .collect()
    }

    /// The cost of the cheapest path of one or more `arcs` from `start` to each edge (Dijkstra).
    fn compute_distances(&self, start: EdgeId, arcs: &[Vec<EdgeId>]) -> BTreeMap<EdgeId, usize> {
        let mut distances = BTreeMap::new();
        let mut queue = BinaryHeap::from([Reverse((0, start))]);
        while let Some(Reverse((distance, edge))) = queue.pop() {
            // The cost is on the node, so the first path that reaches one is the cheapest.
            for &next in &arcs[edge] {
                distances.entry(next).or_insert_with(|| {
                    let distance = distance + self.costs[next];
                    queue.push(Reverse((distance, next)));
                    distance
                });
            }
        }
        distances
    }

    /// The strongly connected component of `edge` among `edges`, if it is on a cycle of them.
    fn find_component(&self, edge: EdgeId, edges: &EdgeSet) -> Option<EdgeSet> {
        let find_reachable = |arcs: &[Vec<EdgeId>], edges: &EdgeSet| {
            let (mut reached, mut stack) = (EdgeSet::new(), vec![edge]);
            while let Some(current) = stack.pop() {
                let next = arcs[current].iter().copied();
                stack.extend(next.filter(|next| edges.contains(next) && reached.insert(*next)));
            }
            reached
        };
        let reachable = find_reachable(&self.successors, edges);
        (reachable.contains(&edge)).then(|| find_reachable(&self.predecessors, &reachable))
    }

    fn list_states(&self, edges: &EdgeSet) -> BTreeSet<StateId> {
        let states = edges.iter().flat_map(|&edge| &self.enabling_states[edge]);
        states.copied().collect()
    }

    /// The `max` edges that bound the whole of `component`: those whose own cycles pass a state at
    /// which a run enters it and, among these, the ones that are not retries. Each preference
    /// applies only if some edge meets it.
    fn find_outer_bounds(&self, component: &EdgeSet) -> EdgeSet {
        let chart = self.chart;
        let (mut bounds, uncounted): (EdgeSet, EdgeSet) =
            (component.iter()).partition(|&&edge| has_automatic_max(chart, edge));
        let entry_states = self.find_entry_states(component);
        let passes_entry = |edge| {
            let own_cycles = self.find_component(edge, &(&uncounted | &[edge].into()));
            own_cycles.is_some_and(|edges| !self.list_states(&edges).is_disjoint(&entry_states))
        };
        let without_failures: EdgeSet = (component.iter().copied())
            .filter(|&edge| !chart.edges[edge].takes_failure())
            .collect();
        let is_not_retry = |edge| self.find_component(edge, &without_failures).is_some();
        for is_preferred in [&passes_entry as &dyn Fn(EdgeId) -> bool, &is_not_retry] {
            let preferred: EdgeSet = (bounds.iter().copied())
                .filter(|&edge| is_preferred(edge))
                .collect();
            if !preferred.is_empty() {
                bounds = preferred;
            }
        }
        bounds
    }

    /// The states of `component` that the start, or an edge from another state, enters.
    fn find_entry_states(&self, component: &EdgeSet) -> BTreeSet<StateId> {
        let (chart, states) = (self.chart, self.list_states(component));
        let external = (0..chart.edges.len()).filter(|edge| {
            !component.contains(edge) && !states.contains(&chart.edges[*edge].sources[0])
        });
        external
            .flat_map(|edge| self.entered_states[edge].iter().copied())
            .chain(chart.compute_entry_set(ROOT, &[chart.start()]))
            .filter(|state| states.contains(state))
            .collect()
    }

    /// The edges that begin or end a stay in `members`, the loop of `counted`.
    fn find_resets(&self, counted: EdgeId, members: &EdgeSet) -> Vec<EdgeId> {
        let (chart, states) = (self.chart, self.list_states(members));
        let needs_event = members.iter().any(|&edge| is_outside_event(chart, edge));
        let remembered = chart.list_history_states();
        let resets = |&id: &EdgeId| {
            let edge = &chart.edges[id];
            if !(self.entered_states[id].iter()).any(|state| states.contains(state)) {
                return self.exits_loop(edge, &states, &remembered);
            }
            // In a loop that needs an outside event anyway, one more does not end the stay.
            let continues_stay = needs_event
                && is_outside_event(chart, id)
                && states.contains(&edge.sources[0])
                && !edge.sources.contains(&chart.edges[counted].sources[0]);
            !continues_stay
        };
        (0..chart.edges.len())
            .filter(|edge| !members.contains(edge))
            .filter(resets)
            .collect()
    }

    /// Whether `edge` leaves none of `states` active, in any region, and records none as history.
    /// The next entry would reset the counter too. This keeps it out of the snapshots until then.
    fn exits_loop(
        &self,
        edge: &Edge,
        states: &BTreeSet<StateId>,
        remembered: &BTreeSet<StateId>,
    ) -> bool {
        let (chart, source) = (self.chart, edge.sources[0]);
        let exits_all = |domain| {
            let mut active = states
                .iter()
                .filter(|&&state| chart.are_compatible(state, source));
            let is_exited = |state| chart.strictly_contains(domain, state);
            active.all(|&state| {
                let mut exited = chart
                    .ancestors_inclusive(state)
                    .filter(|&state| is_exited(state));
                is_exited(state) && !exited.any(|state| remembered.contains(&state))
            })
        };
        !edge.is_internal()
            && states.iter().any(|&state| chart.contains(source, state))
            && (edge.branches.iter())
                .all(|target_refs| exits_all(chart.find_domain(edge, target_refs)))
    }
}

fn list_enabling_states(analysis: &Analysis) -> Vec<BTreeSet<StateId>> {
    let chart = analysis.chart;
    let mut enabling_states = vec![BTreeSet::new(); chart.edges.len()];
    for firing in &analysis.firings {
        let (edge, states) = (analysis.edge(firing), &mut enabling_states[firing.edge]);
        if is_outside_event(chart, firing.edge) {
            // It can arrive at any time, so after an entry into any descendant too.
            states.extend(edge.sources.iter().flat_map(|&id| id..chart.states[id].end));
        } else {
            states.extend(firing.enabled_by.states());
        }
    }
    enabling_states
}
