//! A side effect is compensated before the run fails, and a finished child run is not started again.

use crate::errors::Errors;
use crate::model::{Analysis, Entry, Kind, Origin, ROOT, Search, TargetRef};
use crate::parse::Check;

pub fn check(analysis: &Analysis, errors: &mut Errors) {
    check_compensation(analysis, errors);
    check_child_restarts(analysis, errors);
}

/// Exiting a fan-out of child runs discards their results, so a return through history would start the
/// finished ones again.
fn check_child_restarts(analysis: &Analysis, errors: &mut Errors) {
    let chart = analysis.chart;
    for (id, effect) in chart.effects.iter().enumerate() {
        let owner = effect.state;
        let waived = effect.decl.allowed_checks.allow(Check::Sagas)
            || chart.is_waived_at(Check::Sagas, owner);
        if !effect.decl.child || effect.decl.each.is_none() || waived {
            continue;
        }
        let mut after = Search::new(analysis, Origin::Anywhere, |_, entered| {
            entered.contains(&owner)
        });
        for firing in analysis
            .firings
            .iter()
            .filter(|firing| firing.effect != Some(id))
        {
            let edge = analysis.edge(firing);
            let leaves = chart
                .find_outermost_domain(edge)
                .is_some_and(|domain| chart.strictly_contains(domain, owner));
            if leaves
                && firing
                    .enabled_by
                    .states()
                    .iter()
                    .any(|&enabling| chart.are_compatible(enabling, owner))
            {
                after.assume(&analysis.may_enter(edge));
            }
        }
        let list_recorded_leaves = |state| {
            let leaves = chart
                .leaves(state)
                .filter(|&leaf| chart.are_compatible(leaf, owner));
            (leaves.collect(), false)
        };
        let returns = chart.edges.iter().find(|edge| {
            let restores = |target_refs: &Vec<TargetRef>| {
                target_refs
                    .iter()
                    .any(|target_ref| target_ref.entry != Entry::Default)
                    && analysis
                        .enters(edge, target_refs, list_recorded_leaves)
                        .contains(&owner)
            };
            after.reaches(edge.sources[0])
                && edge.branches.iter().any(restores)
                && !chart.is_waived_on(Check::Sagas, edge)
        });
        if let Some(edge) = returns {
            let (name, state) = (effect.name(), &chart.states[owner].path);
            let message = format!(
                "`{}` would start every child run of `{name}` again, even those that had finished",
                edge.ident()
            );
            let help = format!(
                "move `{state}` out of the state that has this history, or add `allow(sagas)` if they are safe to repeat"
            );
            errors.add(edge.ident(), message, help);
        }
    }
}

/// Every path from an effect with `undo` to a top-level `failed` state passes through that `undo` state
/// or an edge that `settles` the effect.
fn check_compensation(analysis: &Analysis, errors: &mut Errors) {
    let chart = analysis.chart;
    for (id, effect) in chart.effects.iter().enumerate() {
        let Some(undo) = effect.undo else { continue };
        if effect.decl.allowed_checks.allow(Check::Sagas)
            || chart.is_waived_at(Check::Sagas, effect.state)
        {
            continue;
        }
        let search = Search::new(analysis, Origin::After(id), |firing, entered| {
            let edge = analysis.edge(firing);
            entered.contains(&undo)
                || edge.settles.contains(&id)
                || edge.decl.allowed_checks.allow(Check::Sagas)
        });
        let uncompensated = chart.states[ROOT].children.iter().copied().find(|&state| {
            chart.states[state].kind == Kind::Failed
                && search.reaches(state)
                && !chart.is_waived_at(Check::Sagas, state)
        });
        if let Some(failed) = uncompensated {
            let (name, undo) = (effect.name(), &chart.states[undo].path);
            let message = format!(
                "the run can end in `{}` with `{name}` not undone\npath: {}",
                chart.states[failed].path,
                search.path_to(failed)
            );
            let help = format!(
                "lead that path through `{undo}`, or mark an edge on it `settles = {name}` if nothing is left to undo there"
            );
            let location = chart.locate_error(effect.call.function.scope, &effect.decl.undo);
            errors.add(location, message, help);
        }
    }
}
