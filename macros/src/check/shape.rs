//! Every state is reachable and, unless it is final, can be exited.

use crate::errors::Errors;
use crate::model::{
    Analysis, Chart, Edge, Kind, Origin, ROOT, ROOT_ENUM, Search, StateId, Trigger,
};
use crate::parse::{Check, TriggerDecl};

pub fn check(analysis: &Analysis, errors: &mut Errors) {
    let mut has_error = report_edges_after_end(analysis, errors);
    has_error |= report_impossible_done_edges(analysis, errors);
    // Each rule is skipped if it would report the consequences of an earlier error.
    if !has_error && !report_enums_without_edges(analysis, errors) {
        let unreachable = report_unreachable_states(analysis, errors);
        if !report_transient_join_sources(analysis, errors) {
            report_dead_ends(analysis, &unreachable, errors);
        }
    }
}

/// A top-level final state ends the run, so it has no edge or effect. Returns whether it reported any.
fn report_edges_after_end(analysis: &Analysis, errors: &mut Errors) -> bool {
    let (chart, mut has_error) = (analysis.chart, false);
    for &id in &chart.states[ROOT].children {
        let state = &chart.states[id];
        let edges = chart
            .edges_of(id)
            .filter(|(_, edge)| !edge.decl.allowed_checks.allow(Check::Shape));
        let effects = state
            .effects
            .iter()
            .map(|&effect| &chart.effects[effect].call.function.ident);
        let first = effects.chain(edges.map(|(_, edge)| edge.ident())).next();
        if let Some(ident) =
            first.filter(|_| state.is_final() && !chart.is_waived_at(Check::Shape, id))
        {
            let message = format!(
                "`{}` ends the run, so `{ident}` can never happen",
                state.path
            );
            errors.add(
                ident,
                message,
                format!("remove `{ident}`, or give it a state that is not `done` or `failed`"),
            );
            has_error = true;
        }
    }
    has_error
}

/// `#[on(done)]` needs a final state in each region. Returns whether it reported an edge.
fn report_impossible_done_edges(analysis: &Analysis, errors: &mut Errors) -> bool {
    let (chart, mut has_error) = (analysis.chart, false);
    for edge in chart
        .edges
        .iter()
        .filter(|edge| !chart.is_waived_on(Check::Shape, edge))
    {
        let TriggerDecl::Done(word) = &edge.decl.trigger else {
            continue;
        };
        let source = &chart.states[edge.sources[0]];
        let parts = if source.kind == Kind::Parallel {
            &source.children
        } else {
            &edge.sources
        };
        if let Some(&region) = parts.iter().find(|&&part| {
            !analysis
                .compute_done_condition(part)
                .is_satisfied(&|_| true)
        }) {
            let help = if source.is_leaf() {
                "`done` is for nested and parallel states; `#[auto]` moves on from a leaf".into()
            } else {
                format!(
                    "mark a state directly within `{}` as `#[state(done)]`",
                    chart.states[region].path
                )
            };
            errors.add(
                word,
                format!(
                    "`{}` never finishes, so `{}` can never be taken",
                    source.path,
                    edge.ident()
                ),
                help,
            );
            has_error = true;
        }
    }
    has_error
}

/// Reports a nested enum that has unreachable states and no transitions of its own, as happens if
/// its edges are in another impl block. Returns whether it reported one.
fn report_enums_without_edges(analysis: &Analysis, errors: &mut Errors) -> bool {
    let (chart, mut has_error) = (analysis.chart, false);
    if chart.enums.len() == 1 {
        return false;
    }
    let list_target_ancestors = |edge: &Edge| -> Vec<StateId> {
        let targets = edge.branches.iter().flatten();
        targets
            .flat_map(|target| chart.ancestors_inclusive(target.state))
            .collect()
    };
    let mut is_entered = vec![false; chart.states.len()];
    for state in chart.edges.iter().flat_map(list_target_ancestors) {
        is_entered[state] = true;
    }
    for nested in chart.enums[1..].iter().filter(|of| of.scope == ROOT_ENUM) {
        let Kind::Compound(initial) = chart.states[nested.compound].kind else {
            continue;
        };
        let mut others = nested.states.iter().filter(|&&id| id != initial);
        let is_unreachable = |&id: &StateId| !is_entered[id] && !is_exempt(chart, id);
        let has_own_edge =
            (initial..chart.states[initial].end).any(|id| !chart.states[id].edges.is_empty());
        if nested.states.len() > 1 && !has_own_edge && others.all(is_unreachable) {
            let ident = &nested.decl.ident;
            errors.add(
                ident,
                format!("`{}` has no edge between the states of `{ident}`", chart.states[ROOT].ident),
                format!("add those edges to its impl block; if `{ident}` has a block of its own, make that a `#[subchart]` and add `#[states(subchart)]` to the enum"),
            );
            has_error = true;
        }
    }
    has_error
}

/// Whether the state `id` may be unreachable.
fn is_exempt(chart: &Chart, id: StateId) -> bool {
    let variant = chart.states[id].variant;
    variant.is_some_and(|(_, decl)| decl.migrated) || chart.is_waived_at(Check::Shape, id)
}

/// Reports and returns the unreachable states, except those that a reported one leads to.
fn report_unreachable_states(analysis: &Analysis, errors: &mut Errors) -> Vec<StateId> {
    let chart = analysis.chart;
    let mut search = Search::new(analysis, Origin::Start, |_, _| false);
    for id in (1..chart.states.len()).filter(|&id| is_exempt(chart, id)) {
        if !search.reaches(id) {
            search.assume(&chart.compute_entry_set(ROOT, &[id]));
        }
    }
    let mut unreachable: Vec<_> = (1..chart.states.len())
        .filter(|&id| !search.reaches(id))
        .collect();
    if !unreachable.is_empty() {
        let mut is_target = vec![false; chart.states.len()];
        chart
            .edges
            .iter()
            .flat_map(|edge| analysis.may_enter(edge))
            .for_each(|state| is_target[state] = true);
        unreachable.sort_by_key(|&id| is_target[id]);
    }
    unreachable.retain(|&id| {
        let state = &chart.states[id];
        let is_root_cause = !search.reaches(id) && state.variant.is_some();
        if is_root_cause {
            let message = format!("`{}` is unreachable: no path leads to it from `{}`", state.path, chart.states[chart.start()].path);
            let help = "return it from an action, remove it, or mark it `#[state(migrated)]` if only a migration leads there";
            errors.add(chart.locate_error(state.of, state.ident), message, help);
            search.assume(&chart.compute_entry_set(ROOT, &[id]));
        }
        is_root_cause
    });
    unreachable
}

/// A state that is exited in the step that enters it cannot wait for another region. Returns whether
/// it reported a join.
fn report_transient_join_sources(analysis: &Analysis, errors: &mut Errors) -> bool {
    let (chart, mut has_error) = (analysis.chart, false);
    let joins = chart
        .edges
        .iter()
        .filter(|edge| edge.sources.len() > 1 && !chart.is_waived_on(Check::Shape, edge));
    for join in joins {
        let is_transient = |&&source: &&StateId| chart.always_takes(source, Trigger::Auto);
        if let Some(&source) = join.sources.iter().find(is_transient) {
            let path = &chart.states[source].path;
            let message = format!(
                "`{}` cannot wait in `{path}`, which an `#[auto]` edge leaves at once",
                join.ident()
            );
            errors.add(
                join.ident(),
                message,
                "join on a state that the region stays in",
            );
            has_error = true;
        }
    }
    has_error
}

/// Reports the leaves that no edge exits, except those in `reported`.
fn report_dead_ends(analysis: &Analysis, reported: &[StateId], errors: &mut Errors) {
    let chart = analysis.chart;
    let mut has_exit = vec![false; chart.states.len()];
    for firing in &analysis.firings {
        let edge = analysis.edge(firing);
        let Some(domain) = chart.find_outermost_domain(edge) else {
            continue;
        };
        let enabling_states = firing.enabled_by.states();
        // An edge that needs one state of a region cannot exit that region's other states.
        let is_free = |&region: &StateId| {
            !enabling_states
                .iter()
                .any(|&state| chart.contains(region, state))
        };
        for &enabling in &enabling_states {
            let inner = if chart.contains(enabling, edge.sources[0]) {
                edge.sources[0]
            } else {
                enabling
            };
            has_exit[inner] = true;
            chart
                .sibling_regions(inner, domain)
                .filter(is_free)
                .for_each(|region| has_exit[region] = true);
        }
    }
    for id in chart
        .leaves(ROOT)
        .filter(|id| !reported.contains(id) && !chart.is_waived_at(Check::Shape, *id))
    {
        let state = &chart.states[id];
        let never_finishes = |region| {
            !analysis
                .compute_done_condition(region)
                .is_satisfied(&|_| true)
        };
        let may_be_terminal = match state.is_final() {
            true => state.parent == ROOT || chart.sibling_regions(id, ROOT).any(never_finishes),
            false => chart.states[state.parent].children.len() == 1 && !state.edges.is_empty(),
        };
        // An effect whose outcome has no edge is reported by `choice`.
        let unhandled = !state.effects.is_empty() && state.edges.is_empty();
        if may_be_terminal
            || unhandled
            || chart.ancestors_inclusive(id).any(|state| has_exit[state])
        {
            continue;
        }
        let path = Search::new(analysis, Origin::Start, |_, _| false).path_to(id);
        let is_in_subchart = chart.enums[state.of].scope != ROOT_ENUM;
        let help = if state.is_final() && is_in_subchart {
            format!("add an `#[auto]` edge out of `{}`", chart.format_type(id))
        } else if state.is_final() {
            let ancestor = chart
                .ancestors_inclusive(state.parent)
                .find(|&above| chart.states[above].variant.is_some());
            format!(
                "add an `#[on(done)]` edge out of `{}`",
                chart.states[ancestor.unwrap_or(ROOT)].ident
            )
        } else if state.parent == ROOT {
            "add an edge out of it, or mark it `#[state(done)]` or `#[state(failed)]`".into()
        } else {
            "add an edge out of it, or out of one of its ancestors".into()
        };
        errors.add(
            chart.locate_error(state.of, state.ident),
            format!(
                "`{}` is a dead end: a run that gets there never ends\npath: {path}",
                state.path
            ),
            help,
        );
    }
}
