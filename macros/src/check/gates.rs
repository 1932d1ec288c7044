//! A state marked `only_via` is entered only after one of the transitions that it names.
//!
//! No path from the start may avoid them, and no path back to the state may bring in data that they
//! did not approve.

use std::collections::BTreeSet;

use syn::Ident;

use crate::errors::{Errors, format_suggestion, list};
use crate::model::{
    Analysis, Argument, Call, Chart, Edge, Firing, Origin, ROOT, ROOT_ENUM, Search, StateId,
    Transition,
};
use crate::parse::{Check, PassMode, name};

pub fn check(analysis: &Analysis, errors: &mut Errors) {
    let chart = analysis.chart;
    for (id, state) in chart.states.iter().enumerate() {
        let Some((_, decl)) = state.variant.filter(|(_, decl)| !decl.only_via.is_empty()) else {
            continue;
        };
        if !check_gate_names(chart, &decl.only_via, errors) || chart.is_waived_at(Check::Gates, id)
        {
            continue;
        }
        let gates = chart.find_gates(id);
        let is_gate = |firing: &Firing, _: &[StateId]| {
            gates.contains(&firing.edge)
                || analysis
                    .edge(firing)
                    .decl
                    .allowed_checks
                    .allow(Check::Gates)
        };
        let gate_names = list(&decl.only_via.iter().map(name).collect::<Vec<_>>(), "or");
        let search = Search::new(analysis, Origin::Start, &is_gate);
        if search.reaches(id) {
            let message = format!(
                "`{}` can be reached without {gate_names}\npath: {}",
                state.path,
                search.path_to(id)
            );
            errors.add(
                chart.locate_error(state.of, &decl.only_via[0]),
                message,
                match chart.enums[state.of].scope {
                    ROOT_ENUM => "lead that path through the gate, or list its action too, as in `only_via(a, b)`",
                    _ => "enter the subchart at a state before its gate",
                },
            );
        } else if let Some((edge, path)) = find_return_with_data(analysis, id, &is_gate) {
            let action = edge.ident();
            let message = format!(
                "`{}` can be entered again without {gate_names}, after `{action}` has brought in new data\npath: {path}",
                state.path,
            );
            let help = format!(
                "lead that path back through the gate, or take no payload in `{action}`; \
                 if that data needs no approval, add `allow(gates)` to `{action}`"
            );
            errors.add(
                chart.locate_error(edge.action.function.scope, action),
                message,
                help,
            );
        }
    }
}

/// Reports the first of `gates` that is neither an event nor an action. Returns whether all are.
fn check_gate_names(chart: &Chart, gates: &[Ident], errors: &mut Errors) -> bool {
    let mut known: Vec<_> = (chart.edges.iter())
        .flat_map(|edge| chart.list_gate_names(edge))
        .collect();
    known.dedup();
    let unknown = gates.iter().find(|gate| !known.contains(&name(gate)));
    if let Some(unknown) = unknown {
        errors.add(
            unknown,
            format!("this workflow has no event or action `{unknown}`"),
            format_suggestion(&name(unknown), &known),
        );
    }
    unknown.is_none()
}

/// Finds an edge that takes a payload after `gated` was entered, and a path on which that payload
/// can reach `gated` with no gate.
fn find_return_with_data<'a>(
    analysis: &'a Analysis<'a>,
    gated: StateId,
    is_gate: &impl Fn(&Firing, &[StateId]) -> bool,
) -> Option<(&'a Edge<'a>, String)> {
    let chart = analysis.chart;
    let active = (1..chart.states.len()).filter(|&state| chart.are_compatible(state, gated));
    let mut before = Search::from_states(analysis, active.collect(), is_gate);
    for origin in before.list_transitions() {
        if !brings_new_data(analysis, &origin, gated) {
            continue;
        }
        let mut active = list_active_after(chart, &origin);
        active.retain(|&state| before.reaches(state));
        let mut after = Search::from_states(analysis, active, is_gate);
        let later = after.list_transitions();
        let taint = Taint::trace(analysis, gated, &origin, &later);
        if !taint.reaches_gated_state() {
            continue;
        }
        let path = format!(
            "{}{}",
            before.path_to(origin.from),
            format_arrow(chart, &origin)
        );
        if origin.entered.contains(&gated) {
            return Some((origin.edge, format!("{path}{}", chart.states[gated].path)));
        }
        let any_entry = later.iter().find(|entry| entry.entered.contains(&gated));
        if let Some(entry) = taint.entry_index.map(|index| &later[index]).or(any_entry) {
            let rest = format!(
                "{}{}",
                after.path_to(entry.from),
                format_arrow(chart, entry)
            );
            // The rest begins elsewhere if the data arrived in an ancestor or in another region.
            let target = origin
                .target_refs
                .first()
                .map_or(origin.from, |target_ref| target_ref.state);
            let target = &chart.states[target].path;
            let is_continuous =
                (rest.strip_prefix(target)).is_some_and(|s| s.starts_with([' ', '.']));
            let link = if is_continuous {
                String::new()
            } else {
                format!("{target}, then ")
            };
            return Some((
                origin.edge,
                format!("{path}{link}{rest}{}", chart.states[gated].path),
            ));
        }
    }
    None
}

/// An action that omits its payload cannot store it. The failures of `gated` are exempt, so that it
/// can be retried, and so is whatever happens among its substates.
fn brings_new_data(analysis: &Analysis, transition: &Transition, gated: StateId) -> bool {
    let (chart, edge) = (analysis.chart, transition.edge);
    let is_own_effect = (transition.effect)
        .is_some_and(|effect| chart.contains(gated, chart.effects[effect].state));
    let is_internal = chart.strictly_contains(gated, edge.sources[0])
        && (edge.is_internal()
            || chart.contains(gated, chart.find_domain(edge, transition.target_refs)));
    edge.action.payload().next().is_some()
        && !(edge.takes_failure() && is_own_effect)
        && !is_internal
}

/// The states that may be active right after `transition`.
fn list_active_after(chart: &Chart, transition: &Transition) -> Vec<StateId> {
    let edge = transition.edge;
    let all_states = 1..chart.states.len();
    if edge.is_internal() {
        return (all_states.filter(|&state| chart.are_compatible(state, edge.sources[0])))
            .collect();
    }
    let domain = chart.find_domain(edge, transition.target_refs);
    let is_kept = |&state: &StateId| {
        domain != ROOT && (chart.contains(state, domain) || chart.are_orthogonal(state, domain))
    };
    let kept = all_states.filter(is_kept);
    transition.entered.iter().copied().chain(kept).collect()
}

fn format_arrow(chart: &Chart, transition: &Transition) -> String {
    format!(" --{}--> ", chart.format_trigger(transition.edge.trigger))
}

/// Where a payload may be stored. Function bodies are not parsed, so whatever a function can read
/// is assumed to reach whatever it can write.
struct Taint<'a> {
    analysis: &'a Analysis<'a>,
    gated: StateId,
    leaves: BTreeSet<StateId>,
    has_context: bool,
    /// The index of the first later transition that carries the payload into the gated state.
    entry_index: Option<usize>,
}

impl<'a> Taint<'a> {
    /// Follows the payload of `origin` through the transitions that can come `later`.
    fn trace(
        analysis: &'a Analysis<'a>,
        gated: StateId,
        origin: &Transition,
        later: &[Transition],
    ) -> Self {
        let mut taint = Self {
            analysis,
            gated,
            leaves: BTreeSet::new(),
            has_context: false,
            entry_index: None,
        };
        taint.add_outputs(origin);
        let mut leaf_count = 0;
        while leaf_count < taint.leaves.len() {
            leaf_count = taint.leaves.len();
            for (index, transition) in later.iter().enumerate() {
                if taint.flows_into(transition.edge) {
                    taint.add_outputs(transition);
                    if transition.entered.contains(&gated) && taint.reaches_gated_state() {
                        taint.entry_index.get_or_insert(index);
                    }
                }
            }
        }
        let actions = later.iter().map(|transition| &transition.edge.action);
        let hooks = analysis.chart.hooks.iter().map(|(_, _, call)| call);
        let reads_leaf = |call: &&Call| {
            let mut arguments = call.arguments.iter();
            arguments.any(|(argument, _)| matches!(argument, Argument::State(state) if taint.leaves.contains(state)))
        };
        let mut readers = actions
            .chain(hooks)
            .filter(reads_leaf)
            .chain([&origin.edge.action]);
        taint.has_context = readers.any(|call| is_mutable(call, Argument::Context));
        taint
    }

    fn reaches_gated_state(&self) -> bool {
        self.has_context
            || self
                .analysis
                .chart
                .leaves(self.gated)
                .any(|leaf| self.leaves.contains(&leaf))
    }

    /// An ancestor's edge continues the path of its descendants, but not that of a region
    /// orthogonal to the gated state.
    fn flows_into(&self, edge: &Edge) -> bool {
        let chart = self.analysis.chart;
        let is_on_path = |source, leaf| {
            chart.contains(source, leaf)
                && !(chart.contains(source, self.gated) && chart.are_orthogonal(leaf, self.gated))
        };
        (edge.sources.iter())
            .any(|&source| self.leaves.iter().any(|&leaf| is_on_path(source, leaf)))
    }

    /// History restores the data that a leaf had, so an action cannot write to it that way.
    fn add_outputs(
        &mut self,
        Transition {
            edge, target_refs, ..
        }: &Transition,
    ) {
        let states = if edge.is_internal() {
            let sources = edge.sources.iter().copied();
            (sources.filter(|&source| is_mutable(&edge.action, Argument::State(source)))).collect()
        } else {
            self.analysis.enters_without_history(edge, target_refs)
        };
        let chart = self.analysis.chart;
        (self.leaves).extend(
            states
                .into_iter()
                .filter(|&state| chart.states[state].is_leaf()),
        );
    }
}

fn is_mutable(call: &Call, expected: Argument) -> bool {
    let mut arguments = call.arguments.iter();
    arguments.any(|&(argument, param)| argument == expected && param.pass_mode == PassMode::Mut)
}
