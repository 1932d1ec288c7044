//! The return types of typed calls: the states that each event can lead to from each state.
//!
//! The interpreter relies on this. A set may include a state that no run reaches, but must not omit one.

use std::collections::{BTreeSet, HashMap, HashSet};

use heck::ToUpperCamelCase;

use super::analysis::Analysis;
use super::{Chart, Edge, EdgeId, EventId, Kind, ROOT, StateId, Trigger};
use crate::parse::OutcomeKind;

pub struct Routes {
    pub routes: Vec<TransitionType>,
    /// The index in `target_enums` of the states after the initial macrostep.
    pub started: usize,
    /// Whether the initial macrostep can exceed the limit on eventless transitions.
    pub is_start_fallible: bool,
    /// The index in `target_enums` of all states that have a handle.
    pub any: usize,
    /// Each region, with the index in `target_enums` of its states.
    pub views: Vec<(StateId, usize)>,
    /// For each state in which an effect can run, the states that its outcome can lead to.
    pub effect_routes: Vec<(StateId, usize)>,
    pub target_enums: Vec<TargetEnum>,
}

pub struct TransitionType {
    pub from: StateId,
    pub event: EventId,
    /// An index in `target_enums`.
    pub to: usize,
    /// Whether nothing can refuse it.
    pub is_infallible: bool,
    /// Whether the engine never has to hold it.
    pub is_never_held: bool,
    /// The edges that may take the event, those of `from` and its ancestors first.
    pub edges: Vec<EdgeId>,
}

/// The possible results of one trigger in one state.
struct Reaction {
    target_states: Vec<StateId>,
    is_infallible: bool,
    is_never_held: bool,
    edges: Vec<EdgeId>,
}

/// The handles that a call can return.
pub struct TargetEnum {
    /// The name of their enum, after the workflow's name. `None` for a single handle.
    pub name: Option<String>,
    /// A phrase for the enum's documentation.
    pub purpose: String,
    /// Within a parallel state, the handles are those of the region that contains this state.
    pub focus: StateId,
    pub target_states: Vec<StateId>,
    /// Whether only a machine in memory returns it.
    pub is_local: bool,
}

struct Planner<'a> {
    analysis: &'a Analysis<'a>,
    chart: &'a Chart<'a>,
    has_eventless_cycle: bool,
    /// The states whose exit waits for an effect that is in flight.
    blocking_states: Vec<StateId>,
    target_enums: Vec<TargetEnum>,
    names: HashSet<String>,
}

impl Routes {
    pub fn new(analysis: &Analysis, has_eventless_cycle: bool) -> Self {
        let chart = analysis.chart;
        let is_compensating = |state| {
            chart
                .effects
                .iter()
                .any(|e| e.undo.is_some_and(|undo| chart.contains(undo, state)))
        };
        let blocking_states = chart
            .effects
            .iter()
            .filter(|e| e.has_side_effects() || is_compensating(e.state))
            .map(|e| e.state);
        let names = ["Event", "Outcome", "Handle", "Machine", "Run"]
            .map(String::from)
            .into();
        let mut planner = Planner {
            analysis,
            chart,
            has_eventless_cycle,
            blocking_states: blocking_states.collect(),
            target_enums: Vec::new(),
            names,
        };

        let target_states = planner.map_to_handle_states(ROOT, chart.leaves(ROOT));
        let any = planner.add_target_enum(
            Some("Any".into()),
            "the active state".into(),
            ROOT,
            target_states,
        );
        let mut entered = chart
            .compute_entry_set(ROOT, &[chart.start()])
            .into_iter()
            .collect();
        let automatic = planner.follow_eventless_edges(&mut entered, &[], |_| false);
        let target_states =
            planner.map_to_handle_states(ROOT, planner.list_stable_leaves(&entered, chart.start()));
        let name = (target_states.len() > 1).then(|| "Started".into());
        let started = planner.add_target_enum(
            name,
            "a run that has just started".into(),
            ROOT,
            target_states,
        );

        let regions =
            (1..chart.states.len()).filter(|&state| chart.states[state].variant.is_none());
        let views = regions.map(|region| {
            let (name, target_states) = (
                chart.format_unique_name(region) + "View",
                planner.map_to_handle_states(region, chart.leaves(region)),
            );
            let purpose = format!("the region `{}`", chart.states[region].path);
            (
                region,
                planner.add_target_enum(Some(name), purpose, region, target_states),
            )
        });
        let views = views.collect();
        let routes = planner.plan_event_routes();
        Self {
            routes,
            effect_routes: planner.plan_effect_routes(any),
            started,
            is_start_fallible: has_eventless_cycle && !automatic.is_empty(),
            any,
            views,
            target_enums: planner.target_enums,
        }
    }
}

impl<'a> Planner<'a> {
    fn plan_event_routes(&mut self) -> Vec<TransitionType> {
        let chart = self.chart;
        let mut own = vec![BTreeSet::new(); chart.states.len()];
        for edge in &chart.edges {
            if let Trigger::Event(event) = edge.trigger {
                edge.sources
                    .iter()
                    .for_each(|&source| _ = own[source].insert(event));
            }
        }
        let (mut routes, mut target_enum_indexes) = (Vec::new(), HashMap::new());
        for from in 1..chart.states.len() {
            let accepted: BTreeSet<_> = chart
                .ancestors_inclusive(from)
                .flat_map(|state| &own[state])
                .copied()
                .collect();
            for event in accepted {
                let Reaction {
                    target_states,
                    is_infallible,
                    is_never_held,
                    edges,
                } = self.compute_reaction(from, Trigger::Event(event));
                let inherited = target_enum_indexes
                    .get(&(chart.states[from].parent, event))
                    .copied()
                    .filter(|&to: &usize| {
                        let same_region = chart
                            .sibling_regions(from, chart.states[from].parent)
                            .next()
                            .is_none();
                        !own[from].contains(&event)
                            && self.target_enums[to].target_states == target_states
                            && (same_region
                                || target_states
                                    .iter()
                                    .all(|&s| !chart.contains(chart.states[from].parent, s)))
                    });
                let to = inherited.unwrap_or_else(|| {
                    let (name, purpose) = match target_states.len() {
                        1 => (None, String::new()),
                        _ => {
                            let event = chart.events[event].name();
                            let purpose =
                                format!("where `{event}` leads from `{}`", chart.states[from].path);
                            (
                                Some(chart.format_unique_name(from) + &event.to_upper_camel_case()),
                                purpose,
                            )
                        }
                    };
                    self.add_target_enum(name, purpose, from, target_states)
                });
                target_enum_indexes.insert((from, event), to);
                routes.push(TransitionType {
                    from,
                    event,
                    to,
                    is_infallible,
                    is_never_held,
                    edges,
                });
            }
        }
        routes
    }

    fn add_target_enum(
        &mut self,
        mut name: Option<String>,
        purpose: String,
        focus: StateId,
        target_states: Vec<StateId>,
    ) -> usize {
        if let Some(name) = &mut name {
            while !self.names.insert(name.clone()) {
                name.push_str("Next");
            }
        }
        self.target_enums.push(TargetEnum {
            name,
            purpose,
            focus,
            target_states,
            is_local: false,
        });
        self.target_enums.len() - 1
    }

    /// `any` is the enum of all handles, where an effect that returns a model's choice may lead.
    fn plan_effect_routes(&mut self, any: usize) -> Vec<(StateId, usize)> {
        let chart = self.chart;
        let routes = (1..chart.states.len()).filter_map(|from| {
            let effects =
                (chart.ancestors_inclusive(from)).flat_map(|state| &chart.states[state].effects);
            let effects: Vec<_> = effects
                .filter(|&&id| !chart.effects[id].decl.child)
                .collect();
            effects.first()?;
            if effects.iter().any(|&&id| chart.effects[id].chooses) {
                return Some((from, any));
            }
            let kinds = [OutcomeKind::Ok, OutcomeKind::Err, OutcomeKind::Unknown];
            let mut target_states: Vec<_> = (effects.iter())
                .flat_map(|&&id| {
                    kinds.map(|kind| self.compute_reaction(from, Trigger::Outcome(id, kind)))
                })
                .filter(|reaction| !reaction.edges.is_empty())
                .flat_map(|reaction| reaction.target_states)
                .collect();
            target_states.sort_unstable();
            target_states.dedup();
            if target_states.is_empty() {
                target_states.push(from);
            }
            let name =
                (target_states.len() > 1).then(|| chart.format_unique_name(from) + "RunEffect");
            let purpose = format!(
                "where an effect's outcome leads from `{}`",
                chart.states[from].path
            );
            let to = self.add_target_enum(name, purpose, from, target_states);
            self.target_enums[to].is_local = true;
            Some((from, to))
        });
        routes.collect()
    }

    fn compute_reaction(&self, from: StateId, trigger: Trigger) -> Reaction {
        let chart = self.chart;
        let takes = |&(_, edge): &(_, &Edge)| chart.matches_trigger(edge, trigger);
        let within = from + 1..chart.states[from].end;
        let beside = chart
            .sibling_regions(from, ROOT)
            .flat_map(|region| region..chart.states[region].end);
        let nearby: Vec<_> = within.chain(beside).collect();
        let others: Vec<_> = nearby
            .iter()
            .flat_map(|&state| chart.edges_of(state))
            .filter(takes)
            .map(|(_, e)| e)
            .collect();

        // An external transition that is always enabled preempts the ancestors' edges. An internal one
        // preempts them only for its own region.
        let is_consumed_below = chart.has_internal_edge(from, trigger)
            && chart.sibling_regions(from, ROOT).next().is_some();
        let (mut own, mut is_infallible) = (Vec::<&Edge>::new(), false);
        for state in chart.ancestors_inclusive(from) {
            own.extend(chart.edges_of(state).filter(takes).map(|(_, edge)| edge));
            is_infallible = is_infallible || Chart::are_exhaustive(own.iter().copied());
            if is_infallible
                && (nearby.is_empty()
                    || !is_consumed_below && own.iter().all(|edge| !edge.is_internal()))
            {
                break;
            }
        }
        let mut fired = [own.as_slice(), &others].concat();
        let edges = fired
            .iter()
            .filter_map(|&edge| chart.edges.element_offset(edge))
            .collect();
        let can_fail = fired.iter().any(|edge| edge.error.is_some());
        let leaves_from = |edge: &&Edge| {
            !edge.is_internal()
                && edge.branches.iter().all(|target_refs| {
                    chart.strictly_contains(chart.find_domain(edge, target_refs), from)
                })
        };
        // Conflicts are resolved by the outermost domain of an edge, but it may take another branch.
        let wins_conflicts = |edge: &&Edge| {
            let reach = chart.find_outermost_domain(edge).unwrap_or(ROOT);
            others.iter().all(|other| {
                let conflicts = chart
                    .find_outermost_domain(other)
                    .is_some_and(|wide| chart.contains(wide, reach));
                !chart.contains(reach, other.sources[0]) && (!conflicts || leaves_from(other))
            })
        };
        let always_left = fired.iter().all(leaves_from)
            || is_infallible && own.iter().all(leaves_from) && own.iter().all(wins_conflicts);

        let mut entered = fired
            .iter()
            .flat_map(|edge| self.analysis.may_enter(edge))
            .collect();
        let still_active: Vec<_> = (chart
            .ancestors_inclusive(from)
            .chain(nearby.iter().copied()))
        .filter(|&state| !(always_left && chart.contains(from, state)))
        .collect();
        let automatic = self.follow_eventless_edges(&mut entered, &still_active, |state| {
            still_active.contains(&state)
        });
        let spins = self.has_eventless_cycle && !automatic.is_empty();
        fired.extend(automatic);

        let mut leaves = self.list_stable_leaves(&entered, from);
        if !always_left {
            leaves.push(from);
        }
        let to_handle_state = |leaf| {
            if chart.contains(from, leaf) {
                from
            } else {
                leaf
            }
        };
        let mut target_states =
            self.map_to_handle_states(from, leaves.into_iter().map(to_handle_state));
        if target_states.is_empty() {
            target_states.push(from);
        }

        let waits = self.blocking_states.iter().any(|&blocking| {
            let leaves_it = |edge: &&Edge| {
                chart
                    .find_outermost_domain(edge)
                    .is_some_and(|domain| chart.strictly_contains(domain, blocking))
            };
            chart.are_compatible(blocking, from) && fired.iter().any(leaves_it)
        });
        let deferred = !is_infallible
            && chart
                .ancestors_inclusive(from)
                .chain(nearby)
                .any(|state| matches!(trigger, Trigger::Event(event) if chart.states[state].defers.contains(&event)));
        Reaction {
            target_states,
            is_infallible: is_infallible && !spins && !can_fail,
            is_never_held: !waits && !deferred,
            edges,
        }
    }

    /// Extends `entered` with the states that eventless edges may then enter, and returns those edges.
    /// The `still_active` states may have been active before the step.
    fn follow_eventless_edges(
        &self,
        entered: &mut BTreeSet<StateId>,
        still_active: &[StateId],
        was_active: impl Fn(StateId) -> bool,
    ) -> Vec<&'a Edge<'a>> {
        let (mut fired, mut taken) = (Vec::new(), HashSet::new());
        let mut queue: Vec<_> = entered.iter().chain(still_active).copied().collect();
        while let Some(state) = queue.pop() {
            for &id in &self.analysis.dependents[state] {
                let firing = &self.analysis.firings[id];
                let edge = self.analysis.edge(firing);
                // No eventless edge was enabled before the step, so one needs a new state or a guard.
                let has_new_state = || {
                    firing
                        .enabled_by
                        .states()
                        .iter()
                        .any(|state| entered.contains(state))
                };
                let enabled = match edge.trigger {
                    Trigger::Auto => {
                        !edge.decl.guards.is_empty() || edge.decl.max.is_some() || has_new_state()
                    }
                    Trigger::Done => has_new_state(),
                    _ => false,
                };
                if enabled
                    && firing.is_enabled_by(&|state| entered.contains(&state) || was_active(state))
                    && taken.insert(id)
                {
                    queue.extend(
                        self.analysis
                            .may_enter(edge)
                            .into_iter()
                            .filter(|&state| entered.insert(state)),
                    );
                    fired.push(edge);
                }
            }
        }
        fired
    }

    /// The leaves among `entered` that a step can end in, or `fallback` if it can never end.
    fn list_stable_leaves(&self, entered: &BTreeSet<StateId>, fallback: StateId) -> Vec<StateId> {
        let chart = self.chart;
        let is_exited_at_once = |leaf: StateId| {
            let (state, parent) = (&chart.states[leaf], chart.states[leaf].parent);
            let done_moves = chart
                .edges_of(parent)
                .all(|(_, edge)| edge.trigger != Trigger::Done || !edge.is_internal());
            chart.is_transient(leaf)
                || state.is_final() && done_moves && chart.always_takes(parent, Trigger::Done)
        };
        let leaves: Vec<_> = entered
            .iter()
            .copied()
            .filter(|&s| chart.states[s].is_leaf() && !is_exited_at_once(s))
            .collect();
        if leaves.is_empty() && !entered.is_empty() {
            vec![fallback]
        } else {
            leaves
        }
    }

    /// Maps `states` to those that have handles: each in the region of `focus`, and otherwise its
    /// outermost parallel ancestor.
    fn map_to_handle_states(
        &self,
        focus: StateId,
        states: impl IntoIterator<Item = StateId>,
    ) -> Vec<StateId> {
        let chart = self.chart;
        let to_handle_state = |state| {
            let is_other_parallel = |&above: &StateId| {
                chart.states[above].kind == Kind::Parallel && !chart.contains(above, focus)
            };
            chart
                .ancestors_inclusive(state)
                .filter(is_other_parallel)
                .last()
                .unwrap_or(state)
        };
        let target_states: BTreeSet<_> = states
            .into_iter()
            .filter(|&state| !chart.are_orthogonal(focus, state))
            .map(to_handle_state)
            .collect();
        target_states.into_iter().collect()
    }
}
