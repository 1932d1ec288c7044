//! Queries on the tree of states and on its edges.

use std::collections::BTreeSet;
use std::iter::successors;

use proc_macro2::TokenStream;
use quote::ToTokens;

use super::{
    Chart, Edge, EdgeId, Entry, EnumId, Kind, ROOT, ROOT_ENUM, StateId, TargetRef, Trigger,
};
use crate::parse::{Check, Options, OutcomeKind, name};

impl<'a> Chart<'a> {
    /// Whether `inner` is `outer` or one of its descendants.
    pub fn contains(&self, outer: StateId, inner: StateId) -> bool {
        outer <= inner && inner < self.states[outer].end
    }

    pub fn strictly_contains(&self, outer: StateId, inner: StateId) -> bool {
        outer != inner && self.contains(outer, inner)
    }

    /// `state` and its ancestors, innermost first, without the root.
    pub fn ancestors_inclusive(&self, state: StateId) -> impl Iterator<Item = StateId> {
        successors(Some(state), |&state| Some(self.states[state].parent))
            .take_while(|&state| state != ROOT)
    }

    /// The leaves that `ancestor` contains, in document order.
    pub fn leaves(&self, ancestor: StateId) -> impl Iterator<Item = StateId> {
        (ancestor..self.states[ancestor].end).filter(|&state| self.states[state].is_leaf())
    }

    /// The innermost state that contains both `a` and `b`.
    pub fn lowest_common_ancestor(&self, a: StateId, b: StateId) -> StateId {
        self.ancestors_inclusive(a)
            .find(|&state| self.contains(state, b))
            .unwrap_or(ROOT)
    }

    /// Whether `a` and `b` are in different regions of one parallel state.
    pub fn are_orthogonal(&self, a: StateId, b: StateId) -> bool {
        let lowest_common_ancestor = self.lowest_common_ancestor(a, b);
        lowest_common_ancestor != a
            && lowest_common_ancestor != b
            && self.states[lowest_common_ancestor].kind == Kind::Parallel
    }

    pub fn is_ancestor_or_descendant(&self, a: StateId, b: StateId) -> bool {
        self.contains(a, b) || self.contains(b, a)
    }

    /// Whether the tree allows `a` and `b` to be active at the same time.
    pub fn are_compatible(&self, a: StateId, b: StateId) -> bool {
        self.is_ancestor_or_descendant(a, b) || self.are_orthogonal(a, b)
    }

    /// The regions orthogonal to `state`, in each parallel ancestor that `limit` contains.
    pub fn sibling_regions(&self, state: StateId, limit: StateId) -> impl Iterator<Item = StateId> {
        (self.ancestors_inclusive(state).skip(1))
            .filter(move |&above| {
                self.states[above].kind == Kind::Parallel && self.contains(limit, above)
            })
            .flat_map(|parallel| self.states[parallel].children.iter().copied())
            .filter(move |&region| !self.contains(region, state))
    }

    pub fn edges_of(&self, state: StateId) -> impl Iterator<Item = (EdgeId, &Edge<'a>)> + Clone {
        self.states[state]
            .edges
            .clone()
            .map(|id| (id, &self.edges[id]))
    }

    /// Whether one of `edges` is enabled for any result of the guards: it has none, or another has its
    /// negation.
    pub fn are_exhaustive<'e>(edges: impl Iterator<Item = &'e Edge<'a>>) -> bool
    where
        'a: 'e,
    {
        let mut seen = Vec::new();
        for edge in edges.filter(|edge| edge.decl.max.is_none() && edge.sources.len() == 1) {
            let scope = edge.action.function.scope;
            match &edge.decl.guards[..] {
                [] => return true,
                [guard] if seen.contains(&(scope, &guard.ident, !guard.negated)) => return true,
                [guard] => seen.push((scope, &guard.ident, guard.negated)),
                _ => {}
            }
        }
        false
    }

    /// Whether `edge` matches `trigger`. `#[on(err)]` matches the failure of any effect that its source
    /// contains.
    pub fn matches_trigger(&self, edge: &Edge, trigger: Trigger) -> bool {
        match (edge.trigger, trigger) {
            (Trigger::AnyErr, Trigger::Outcome(effect, OutcomeKind::Err)) => {
                self.contains(edge.sources[0], self.effects[effect].state)
            }
            (own, given) => own == given,
        }
    }

    /// Whether `state` or a descendant has an internal transition for `trigger`.
    pub fn has_internal_edge(&self, state: StateId, trigger: Trigger) -> bool {
        (state..self.states[state].end)
            .flat_map(|inner| self.edges_of(inner))
            .any(|(_, edge)| edge.is_internal() && self.matches_trigger(edge, trigger))
    }

    /// Whether `state` has an enabled edge of its own whenever `trigger` occurs.
    pub fn always_takes(&self, state: StateId, trigger: Trigger) -> bool {
        Self::are_exhaustive(
            self.edges_of(state)
                .map(|(_, edge)| edge)
                .filter(|edge| self.matches_trigger(edge, trigger)),
        )
    }

    /// Whether an automatic edge always leaves `state` in the step that enters it.
    pub fn is_transient(&self, state: StateId) -> bool {
        self.ancestors_inclusive(state)
            .any(|state| self.always_takes(state, Trigger::Auto))
    }

    /// The SCXML transition domain: the innermost compound state that is a proper ancestor of the
    /// sources and `target_refs`. The edge exits all of its active descendants. For a deep history
    /// target that contains the source, the actual domain may be smaller, and is never larger.
    pub fn find_domain(&self, edge: &Edge, target_refs: &[TargetRef]) -> StateId {
        let targets = target_refs.iter().map(|target_ref| {
            let from_within = target_ref.entry != Entry::Default
                && self.strictly_contains(target_ref.state, edge.sources[0]);
            target_ref.state + usize::from(from_within)
        });
        let ends = edge.sources.iter().copied().chain(targets);
        let (first, last) = ends.fold((StateId::MAX, ROOT), |(first, last), end| {
            (first.min(end), last.max(end))
        });
        let is_domain = |&state: &StateId| {
            matches!(self.states[state].kind, Kind::Compound(_)) && self.contains(state, last)
        };
        self.ancestors_inclusive(first)
            .skip(1)
            .find(is_domain)
            .unwrap_or(ROOT)
    }

    /// The outermost domain of any branch of `edge`. `None` for an internal transition.
    pub fn find_outermost_domain(&self, edge: &Edge) -> Option<StateId> {
        edge.branches
            .iter()
            .map(|target_refs| self.find_domain(edge, target_refs))
            .min()
    }

    /// The entry set of a transition to `targets`: the targets, their ancestors below `domain`, and
    /// the default descendants. For alternative targets it is the union of their entry sets.
    pub fn compute_entry_set(&self, domain: StateId, targets: &[StateId]) -> Vec<StateId> {
        let between = |&target: &StateId| {
            self.ancestors_inclusive(target)
                .take_while(move |&state| state > domain)
        };
        let mut pending: BTreeSet<_> = targets.iter().flat_map(between).collect();
        let mut entered = Vec::new();
        while let Some(id) = pending.pop_first() {
            let state = &self.states[id];
            match state.kind {
                Kind::Compound(initial)
                    if targets.contains(&id) || pending.range(id..state.end).next().is_none() =>
                {
                    pending.insert(initial);
                }
                Kind::Parallel => pending.extend(&state.children),
                _ => {}
            }
            entered.push(id);
        }
        entered
    }

    /// The state whose struct starts a run: the initial leaf, or the parallel state on the way to it.
    pub fn start(&self) -> StateId {
        let initial = |&state: &StateId| match self.states[state].kind {
            Kind::Compound(child) => Some(child),
            _ => None,
        };
        successors(Some(ROOT), initial).last().unwrap_or(ROOT)
    }

    /// The states that are the target of a `History` or a `DeepHistory`.
    pub fn list_history_states(&self) -> BTreeSet<StateId> {
        let target_refs = self
            .edges
            .iter()
            .flat_map(|edge| edge.branches.iter().flatten());
        target_refs
            .filter(|target_ref| target_ref.entry != Entry::Default)
            .map(|target_ref| target_ref.state)
            .collect()
    }

    /// The names by which `only_via` can refer to `edge`: its action and its event.
    pub fn list_gate_names(&self, edge: &Edge) -> Vec<String> {
        match edge.trigger {
            Trigger::Event(event) => vec![edge.name(), self.events[event].name()],
            _ => vec![edge.name()],
        }
    }

    /// The edges that the `only_via` of `state` names, in order. For a state of a subchart these are
    /// the subchart's edges, so that a parent's event of the same name does not open the gate.
    pub fn find_gates(&self, state: StateId) -> Vec<EdgeId> {
        let variant = self.states[state].variant;
        let Some((_, decl)) = variant.filter(|(_, decl)| !decl.only_via.is_empty()) else {
            return Vec::new();
        };
        let gates: Vec<_> = decl.only_via.iter().map(name).collect();
        let scope = self.enums[self.enums[self.states[state].of].scope].compound;
        let is_gate = |edge: &Edge| {
            self.contains(scope, self.enums[edge.action.function.scope].compound)
                && self
                    .list_gate_names(edge)
                    .iter()
                    .any(|own| gates.contains(own))
        };
        (0..self.edges.len())
            .filter(|&edge| is_gate(&self.edges[edge]))
            .collect()
    }

    /// Whether `check` is waived on `state` or an ancestor, or on an impl block that contains it.
    pub fn is_waived_at(&self, check: Check, state: StateId) -> bool {
        let is_waived = |id: StateId| {
            let state = &self.states[id];
            state.variant.is_some_and(|(_, decl)| {
                let options = self.get_options(self.enums[state.of].scope);
                decl.allowed_checks.allow(check) || options.allowed_checks.allow(check)
            })
        };
        self.decl.options.allowed_checks.allow(check)
            || self.ancestors_inclusive(state).any(is_waived)
    }

    pub fn is_waived_on(&self, check: Check, edge: &Edge) -> bool {
        edge.decl.allowed_checks.allow(check) || self.is_waived_at(check, edge.sources[0])
    }

    /// The options of the impl block of the enum `scope`.
    pub fn get_options(&self, scope: EnumId) -> &'a Options {
        let subchart = self.enums[scope].subchart;
        subchart.map_or(&self.decl.options, |subchart| &subchart.options)
    }

    /// The `P` of each `In<P, _>` in the type of `state`, as the impl block of `scope` writes it.
    pub fn get_qualifiers(&self, state: StateId, scope: EnumId) -> &[StateId] {
        &self.enums[self.states[state].of].qualifiers[self.enums[scope].qualifiers.len()..]
    }

    /// The state that holds the enum `id`. For a region, that is the parallel state.
    pub fn find_holder(&self, id: EnumId) -> Option<StateId> {
        let (outer, variant_index, _) = self.enums[id].holder?;
        Some(self.enums[outer].states[variant_index])
    }

    /// The subcharts that contain the enum `id`, innermost first.
    pub fn list_subcharts(&self, id: EnumId) -> impl Iterator<Item = EnumId> {
        let get_outer = |&scope: &EnumId| Some(self.enums[self.enums[scope].holder?.0].scope);
        successors(Some(self.enums[id].scope), get_outer).take_while(|&scope| scope != ROOT_ENUM)
    }

    /// Where to report an error about `tokens`, which the impl block of `scope` or one of its enums
    /// declares. An error that a subchart has only in this parent goes on the state that holds it,
    /// since the subchart may be in another crate.
    pub fn locate_error(&self, scope: EnumId, tokens: impl ToTokens) -> TokenStream {
        let outermost = self.list_subcharts(scope).last();
        match outermost.and_then(|subchart| self.find_holder(subchart)) {
            Some(holder) => self.states[holder].ident.to_token_stream(),
            None => tokens.into_token_stream(),
        }
    }

    /// The type of the state `id` as a user would write it, for messages.
    pub fn format_type(&self, id: StateId) -> String {
        self.format_type_with_arguments(id, "")
    }

    /// [`format_type`](Self::format_type) with the generic `arguments` of the state's struct, or of a
    /// region's enum, such as `<T>`.
    pub fn format_type_with_arguments(&self, id: StateId, arguments: &str) -> String {
        let state = &self.states[id];
        let (module, ident) = (&self.enums[state.of].decl.module, state.ident);
        let unqualified = match state.variant {
            Some(_) => format!("{module}::{ident}{arguments}"),
            None => format!("Region<{ident}{arguments}>"),
        };
        let qualifiers = self.enums[state.of].qualifiers.iter();
        qualifiers.rfold(unqualified, |inner, &holder| {
            format!("In<{}, {inner}>", self.states[holder].ident)
        })
    }

    /// The name of the state `id` in generated types, with as many ancestors as make it unique.
    pub fn format_unique_name(&self, id: StateId) -> String {
        let (state, own) = (&self.states[id], name(self.states[id].ident));
        let variant_count = self.states_by_name.get(&own).map_or(0, Vec::len);
        let is_unique = variant_count <= usize::from(state.variant.is_some())
            && self.enums[state.of].qualifiers.is_empty();
        if state.parent == ROOT || is_unique {
            own
        } else {
            self.format_unique_name(state.parent) + &own
        }
    }

    /// `trigger` as an attribute writes it.
    pub fn format_trigger(&self, trigger: Trigger) -> String {
        match trigger {
            Trigger::Event(event) => self.events[event].name(),
            Trigger::Outcome(effect, outcome_kind) => {
                format!("{}.{}", self.effects[effect].name(), outcome_kind.word())
            }
            Trigger::AnyErr => "err".into(),
            Trigger::Timer(timer) => format!("after {}", self.timers[timer].delay.text()),
            Trigger::Done => "done".into(),
            Trigger::Auto => "auto".into(),
        }
    }
}
