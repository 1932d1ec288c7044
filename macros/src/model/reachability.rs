//! Breadth-first search for the reachable states, with a path to each for error messages.

use std::collections::{HashMap, VecDeque};

use super::analysis::{Analysis, Firing};
use super::{Edge, EffectId, ROOT, StateId, TargetRef, Trigger};
use crate::parse::OutcomeKind;

/// Where the paths of a search begin.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// At the start of a run.
    Start,
    /// At each outcome after which this effect may have had its side effect.
    After(EffectId),
    /// At the states passed to [`Search::assume`]. History may restore any state that was reached.
    Anywhere,
    /// At the states given to [`Search::from_states`]. History may also restore what it held then.
    Midway,
}

/// One branch of a firing that is enabled in a search.
pub struct Transition<'f> {
    pub edge: &'f Edge<'f>,
    /// The effect whose outcome it takes.
    pub effect: Option<EffectId>,
    /// The state through which a path leads to it.
    pub from: StateId,
    /// Empty for an internal transition.
    pub target_refs: &'f [TargetRef],
    pub entered: Vec<StateId>,
}

/// The leaves that a history state may hold, and whether it may be empty.
type HistoryCandidates = (Vec<StateId>, bool);

pub struct Search<'f, Filter> {
    analysis: &'f Analysis<'f>,
    origin: Origin,
    /// Whether the search must skip a firing that enters these states.
    is_excluded: Filter,
    /// For each reached state, the index of the firing that first entered it and its predecessor. The
    /// inner `None` marks a start state.
    reached: Vec<Option<Option<(usize, StateId)>>>,
    /// Whether the state that owns the origin's effect has been entered again.
    effect_restarted: bool,
    /// The domain of each branch that takes the origin's outcome, and what it enters.
    origin_branches: Vec<(StateId, Vec<StateId>)>,
    /// The states that are active at [`Origin::Midway`].
    initial_states: Vec<StateId>,
    queue: VecDeque<StateId>,
    history_cache: HashMap<(StateId, StateId), HistoryCandidates>,
}

impl<'f, Filter: Fn(&Firing, &[StateId]) -> bool> Search<'f, Filter> {
    pub fn new(analysis: &'f Analysis<'f>, origin: Origin, is_excluded: Filter) -> Self {
        let mut search = Self {
            analysis,
            origin,
            is_excluded,
            reached: vec![None; analysis.chart.states.len()],
            effect_restarted: false,
            origin_branches: Vec::new(),
            initial_states: Vec::new(),
            queue: VecDeque::new(),
            history_cache: HashMap::new(),
        };
        match origin {
            Origin::Start => search.assume(
                &analysis
                    .chart
                    .compute_entry_set(ROOT, &[analysis.chart.start()]),
            ),
            Origin::After(effect) => search.take_outcomes(effect),
            Origin::Anywhere | Origin::Midway => {}
        }
        search
    }

    /// Searches from a point in a run at which `states` may be active.
    pub fn from_states(
        analysis: &'f Analysis<'f>,
        states: Vec<StateId>,
        is_excluded: Filter,
    ) -> Self {
        let mut search = Self::new(analysis, Origin::Midway, is_excluded);
        search.initial_states.clone_from(&states);
        search.assume(&states);
        search
    }

    /// The transitions out of the states reached, except the excluded ones.
    pub fn list_transitions(&mut self) -> Vec<Transition<'f>> {
        let (analysis, mut transitions) = (self.analysis, Vec::new());
        for firing in &analysis.firings {
            if !self.is_enabled(firing) {
                continue;
            }
            let edge = analysis.edge(firing);
            let enabling = firing
                .enabled_by
                .states()
                .into_iter()
                .find(|&state| self.reaches(state));
            let from = self.find_predecessor(firing, enabling.unwrap_or(edge.sources[0]));
            let branches = edge.branches.iter().map(Vec::as_slice);
            for target_refs in branches.chain(edge.is_internal().then_some(&[][..])) {
                let entered = analysis.enters(edge, target_refs, |state| {
                    self.history_candidates(state, edge.sources[0])
                });
                if !(self.is_excluded)(firing, &entered) {
                    let effect = firing.effect;
                    transitions.push(Transition {
                        edge,
                        effect,
                        from,
                        target_refs,
                        entered,
                    });
                }
            }
        }
        transitions
    }

    pub fn reaches(&self, state: StateId) -> bool {
        self.reached[state].is_some()
    }

    /// Marks `states` as reached, and continues the search from them.
    pub fn assume(&mut self, states: &[StateId]) {
        states
            .iter()
            .for_each(|&state| self.mark_reached(state, None));
        while let Some(state) = self.queue.pop_front() {
            for &firing in &self.analysis.dependents[state] {
                let own = matches!(self.origin, Origin::After(effect) if self.analysis.firings[firing].effect == Some(effect));
                if (!own || self.effect_restarted)
                    && self.is_enabled(&self.analysis.firings[firing])
                {
                    self.take(
                        firing,
                        self.find_predecessor(&self.analysis.firings[firing], state),
                    );
                }
            }
        }
    }

    fn is_enabled(&self, firing: &Firing) -> bool {
        let active = |state| self.reaches(state);
        firing.is_enabled_by(&active) && firing.propagated_by.is_satisfied(&active)
    }

    /// The state that a path shows before `firing`, which reaching `state` has enabled.
    fn find_predecessor(&self, firing: &Firing, state: StateId) -> StateId {
        let (chart, source) = (self.analysis.chart, self.analysis.edge(firing).sources[0]);
        let cause = if chart.are_compatible(source, state) {
            state
        } else {
            source
        };
        // A path reads better through the leaf that lets a parent's edge be taken.
        let inner = |&inner: &StateId| self.reaches(inner) && chart.contains(cause, inner);
        firing
            .propagated_by
            .states()
            .into_iter()
            .find(inner)
            .unwrap_or(cause)
    }

    /// Formats the path to `state`, such as `Drafting --write.ok--> Review --approve--> Sending`.
    pub fn path_to(&self, mut state: StateId) -> String {
        let chart = self.analysis.chart;
        let mut path = chart.states[state].path.clone();
        let mut seen = vec![state];
        while let Some(Some((firing, from))) = self.reached[state] {
            let trigger = self.analysis.edge(&self.analysis.firings[firing]).trigger;
            path = format!(
                "{} --{}--> {path}",
                chart.states[from].path,
                chart.format_trigger(trigger)
            );
            if self.is_origin(&self.analysis.firings[firing]) || seen.contains(&from) {
                break;
            }
            seen.push(from);
            state = from;
        }
        path
    }

    /// Whether `firing` takes an outcome after which the origin's effect may have acted. A fan-out
    /// fails if one item does, whatever the others did.
    fn is_origin(&self, firing: &Firing) -> bool {
        let Origin::After(effect) = self.origin else {
            return false;
        };
        let failed = matches!(
            self.analysis.edge(firing).trigger,
            Trigger::AnyErr | Trigger::Outcome(_, OutcomeKind::Err)
        );
        firing.effect == Some(effect)
            && (!failed || self.analysis.chart.effects[effect].items.is_some())
    }

    fn mark_reached(&mut self, state: StateId, via: Option<(usize, StateId)>) {
        if !self.reaches(state) {
            self.reached[state] = Some(via);
            self.queue.push_back(state);
        }
    }

    fn take(&mut self, id: usize, from: StateId) {
        let (analysis, firing) = (self.analysis, &self.analysis.firings[id]);
        let edge = analysis.edge(firing);
        for target_refs in &edge.branches {
            let entered = analysis.enters(edge, target_refs, |state| {
                self.history_candidates(state, edge.sources[0])
            });
            if (self.is_excluded)(firing, &entered) {
                continue;
            }
            entered
                .iter()
                .for_each(|&state| self.mark_reached(state, Some((id, from))));
            // History does not run an effect again that has acted.
            let enters_by_default = target_refs
                .iter()
                .any(|target_ref| target_ref.entry == super::Entry::Default);
            if let Origin::After(effect) = self.origin
                && let owner = analysis.chart.effects[effect].state
                && enters_by_default
                && entered.contains(&owner)
                && !std::mem::replace(&mut self.effect_restarted, true)
            {
                self.queue.push_back(owner);
            }
        }
    }

    /// Takes each edge after which the effect may have acted, and marks the states that stay active.
    fn take_outcomes(&mut self, effect: EffectId) {
        let (analysis, chart) = (self.analysis, self.analysis.chart);
        let owner = chart.effects[effect].state;
        // No exit waits for children, so one may come when some of them have finished.
        if chart.effects[effect].decl.child && chart.effects[effect].items.is_some() {
            self.mark_still_active(owner, true, None);
        }
        for (id, firing) in analysis.firings.iter().enumerate() {
            if !self.is_origin(firing) {
                continue;
            }
            let edge = analysis.edge(firing);
            let mut still_active = Vec::new();
            if edge.is_internal() && !(self.is_excluded)(firing, &[]) {
                still_active.push(edge.sources[0].max(owner));
            }
            for target_refs in &edge.branches {
                let entered = analysis.enters_without_history(edge, target_refs);
                if !(self.is_excluded)(firing, &entered) {
                    let domain = chart.find_domain(edge, target_refs);
                    self.origin_branches.push((domain, entered));
                    still_active.push(domain);
                }
            }
            self.take(id, owner);
            for state in still_active {
                self.mark_still_active(state, edge.is_internal(), Some((id, owner)));
            }
        }
        self.assume(&[]);
    }

    /// Marks as reached `state`, its ancestors, the orthogonal regions and, if `with_descendants`, its
    /// descendants.
    fn mark_still_active(
        &mut self,
        state: StateId,
        with_descendants: bool,
        via: Option<(usize, StateId)>,
    ) {
        let chart = self.analysis.chart;
        let parts = chart
            .sibling_regions(state, ROOT)
            .chain(with_descendants.then_some(state));
        chart
            .ancestors_inclusive(state)
            .chain(parts.flat_map(|part| part..chart.states[part].end))
            .for_each(|state| self.mark_reached(state, via));
    }

    /// The history that `state` may have on the searched paths when an edge of `source` returns to it.
    fn history_candidates(&mut self, state: StateId, source: StateId) -> HistoryCandidates {
        let (analysis, chart) = (self.analysis, self.analysis.chart);
        let mut leaves: Vec<_> = chart
            .leaves(state)
            .filter(|&leaf| self.reaches(leaf))
            .collect();
        let mut earlier = |anchor| {
            self.history_cache
                .entry((state, anchor))
                .or_insert_with(|| analysis.history_candidates(state, anchor))
                .clone()
        };
        let may_be_empty = match self.origin {
            Origin::Anywhere => true,
            Origin::Start => earlier(source).1,
            // An older record is restored only if no exit of `state` has overwritten it since.
            Origin::Midway
                if source != state
                    && analysis.has_path_avoiding(
                        state,
                        &self.initial_states,
                        source,
                        &self.is_excluded,
                    ) =>
            {
                let (before, may_be_empty) = earlier(source);
                leaves.extend(before);
                may_be_empty
            }
            Origin::Midway => false,
            Origin::After(effect) => {
                let owner = chart.effects[effect].state;
                // Leaving the state after the effect overwrites whatever it held before.
                if chart.contains(state, owner) && !chart.strictly_contains(state, source) {
                    let is_last_exit = |(domain, entered): &(_, Vec<_>)| {
                        chart.strictly_contains(*domain, state)
                            && analysis.has_path_avoiding(state, entered, source, &self.is_excluded)
                    };
                    if source != state && self.origin_branches.iter().any(is_last_exit) {
                        let left = |&leaf: &StateId| chart.are_compatible(owner, leaf);
                        leaves.extend(chart.leaves(state).filter(left));
                    }
                    false
                } else {
                    let (before, may_be_empty) = earlier(owner);
                    leaves.extend(before);
                    may_be_empty
                }
            }
        };
        (leaves, may_be_empty)
    }
}

impl Analysis<'_> {
    /// Whether `target_refs` restore the history of an ancestor of `state`, which need not contain it.
    fn may_skip(&self, target_refs: &[TargetRef], state: StateId) -> bool {
        let restores = |target_ref: &&TargetRef| target_ref.entry != super::Entry::Default;
        (target_refs.iter().filter(restores))
            .any(|target_ref| self.chart.strictly_contains(target_ref.state, state))
    }

    /// Whether a path without excluded firings may lead from `entered` to `anchor` and avoid `state`.
    fn has_path_avoiding(
        &self,
        state: StateId,
        entered: &[StateId],
        anchor: StateId,
        is_excluded: &dyn Fn(&Firing, &[StateId]) -> bool,
    ) -> bool {
        let inside = self.chart.are_compatible(state, anchor);
        if inside || entered.contains(&state) {
            return inside;
        }
        let is_excluded: &dyn Fn(&Firing, &[StateId]) -> bool = &|firing, entered| {
            let mut branches = self.edge(firing).branches.iter();
            entered.contains(&state)
                && !branches.any(|target_refs| self.may_skip(target_refs, state))
                || is_excluded(firing, entered)
        };
        let mut search = Search::new(self, Origin::Anywhere, is_excluded);
        let ancestors =
            (entered.iter().take(1)).flat_map(|&first| self.chart.ancestors_inclusive(first));
        search.assume(&ancestors.chain(entered.iter().copied()).collect::<Vec<_>>());
        search.reaches(anchor)
    }

    /// The history that `state` may have while `anchor` is active: the leaves from which it can be
    /// exited on a path to `anchor`, and whether `anchor` is reachable without any exit of it.
    pub fn history_candidates(&self, state: StateId, anchor: StateId) -> HistoryCandidates {
        let chart = self.chart;
        if anchor == state {
            return (chart.leaves(state).collect(), false);
        }
        let leads_to_anchor =
            |entered: &[StateId]| self.has_path_avoiding(state, entered, anchor, &|_, _| false);
        let mut leaves = Vec::new();
        for firing in &self.firings {
            let edge = self.edge(firing);
            let enabling_states = firing.enabled_by.states();
            // Branch by branch, since one that enters `state` again says nothing about the others.
            let exits_to_anchor = |target_refs: &Vec<TargetRef>| {
                let any_history = |state| (chart.leaves(state).collect(), true);
                let mut entered = self.enters(edge, target_refs, any_history);
                if self.may_skip(target_refs, state) {
                    entered.retain(|&inner| !chart.contains(state, inner));
                }
                chart.strictly_contains(chart.find_domain(edge, target_refs), state)
                    && leads_to_anchor(&entered)
            };
            if enabling_states
                .iter()
                .any(|&enabling| chart.are_compatible(enabling, state))
                && edge.branches.iter().any(exits_to_anchor)
            {
                let active = |&leaf: &StateId| {
                    enabling_states
                        .iter()
                        .any(|&enabling| chart.are_compatible(enabling, leaf))
                };
                leaves.extend(chart.leaves(state).filter(active));
            }
        }
        let migrated = chart
            .states
            .iter()
            .any(|s| s.variant.is_some_and(|(_, decl)| decl.migrated));
        (
            leaves,
            migrated || leads_to_anchor(&chart.compute_entry_set(ROOT, &[chart.start()])),
        )
    }
}
