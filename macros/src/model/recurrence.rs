//! Recurring timers: those that limit the rate of a cycle, so that it needs no other bound.
//!
//! A timer recurs if it is on an unbounded cycle that needs no failure. A timer that only failures
//! lead back to is a retry, and still needs a `max`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Analysis, EdgeId, Firing, StateId, TimerId, Trigger};
use crate::parse::{Check, Delay};

/// The shortest delay of a recurring timer. Generated code checks a constant delay, and the engine a
/// computed one.
pub const MIN_RECURRING_DELAY: Duration = Duration::from_secs(1);

/// The index of a firing, and the states that it may enter.
type FiringEntries = (usize, Vec<StateId>);

/// The firings that need no outside event, and have no bound and no waiver.
pub fn list_unbounded_firings(analysis: &Analysis) -> Vec<FiringEntries> {
    let is_unbounded = |firing: &Firing| {
        let edge = analysis.edge(firing);
        is_automatic(analysis, firing)
            && edge.decl.bound.is_none()
            && !analysis.chart.is_waived_on(Check::Loops, edge)
    };
    let list_entered_states = |firing: &Firing| {
        let edge = analysis.edge(firing);
        let recall = |state| analysis.history_candidates(state, edge.sources[0]);
        (edge.branches.iter())
            .flat_map(|targets| analysis.enters(edge, targets, recall))
            .collect()
    };
    (analysis.firings.iter().enumerate())
        .filter(|(_, firing)| is_unbounded(firing))
        .map(|(index, firing)| (index, list_entered_states(firing)))
        .collect()
}

fn is_automatic(analysis: &Analysis, firing: &Firing) -> bool {
    firing.effect.is_some() || !matches!(analysis.edge(firing).trigger, Trigger::Event(_))
}

/// The recurring timers of a chart. It has none if all its cycles are bounded or waived.
pub struct RecurringTimers<'a> {
    analysis: &'a Analysis<'a>,
    timers: BTreeSet<TimerId>,
}

impl<'a> RecurringTimers<'a> {
    pub fn find(analysis: &'a Analysis<'a>) -> Self {
        let (chart, mut timers) = (analysis.chart, BTreeSet::new());
        if chart.timers.is_empty() {
            return Self { analysis, timers };
        }
        let mut firings = list_unbounded_firings(analysis);
        firings.retain(|&(index, _)| !analysis.edge(&analysis.firings[index]).takes_failure());
        let mut entered_states = vec![None; analysis.firings.len()];
        for position in analysis.find_cyclic_firings(&firings) {
            entered_states[firings[position].0] = Some(&firings[position].1[..]);
        }
        for (index, firing) in analysis.firings.iter().enumerate() {
            let is_long_enough = |&timer: &TimerId| match chart.timers[timer].delay {
                Delay::Fixed(_, delay) => *delay >= MIN_RECURRING_DELAY,
                Delay::Constant(_) | Delay::Computed(_) => true,
            };
            let timer = get_timer(analysis, firing).filter(is_long_enough);
            timers.extend(timer.filter(|_| enables_itself(analysis, index, &entered_states)));
        }
        Self { analysis, timers }
    }

    pub fn contains(&self, timer: TimerId) -> bool {
        self.timers.contains(&timer)
    }

    /// Whether `firing` always waits for a recurring timer.
    pub fn delays_firing(&self, firing: &Firing) -> bool {
        get_timer(self.analysis, firing).is_some_and(|timer| self.contains(timer))
    }

    /// The edges that a run takes unattended only after a recurring timer.
    pub fn list_delayed_edges(&self) -> BTreeSet<EdgeId> {
        let firings = self.analysis.firings.iter();
        let (delayed, others): (Vec<_>, Vec<_>) = firings
            .filter(|firing| is_automatic(self.analysis, firing))
            .partition(|firing| self.delays_firing(firing));
        let list_edges = |firings: Vec<&Firing>| -> BTreeSet<_> {
            firings.iter().map(|firing| firing.edge).collect()
        };
        &list_edges(delayed) - &list_edges(others)
    }
}

/// The timer that triggers `firing`, or that starts the effect whose outcome it takes.
fn get_timer(analysis: &Analysis, firing: &Firing) -> Option<TimerId> {
    match analysis.edge(firing).trigger {
        Trigger::Timer(timer) => Some(timer),
        _ => analysis.chart.effects[firing.effect?].after,
    }
}

/// Whether the firing `start` is on a cycle of the firings that have `entered_states`.
fn enables_itself(
    analysis: &Analysis,
    start: usize,
    entered_states: &[Option<&[StateId]>],
) -> bool {
    let (mut reached, mut stack) = (BTreeSet::new(), vec![start]);
    while let Some(index) = stack.pop() {
        for &state in entered_states[index].unwrap_or_default() {
            let enabled = (analysis.dependents[state].iter().copied())
                .filter(|&next| analysis.firings[next].enabled_by.states().contains(&state));
            stack.extend(enabled.filter(|&next| reached.insert(next)));
        }
    }
    reached.contains(&start)
}
