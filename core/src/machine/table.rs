//! The compiled graph: static rows that `#[workflow]` writes and the interpreter reads.
//!
//! Rows refer to each other by index. Indexes change with every edit of a workflow, so
//! whatever is stored uses names.

use alloc::vec::Vec;
use core::iter::successors;
use core::ops::Range;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// An index into [`Table::states`]. States are in document order, and 0 is the root.
pub type StateId = usize;
/// An index into [`Table::edges`].
pub type EdgeId = usize;
/// An index into [`Table::events`].
pub type EventId = usize;
/// An index into [`Table::effects`].
pub type EffectId = usize;
/// An index into [`Table::timers`].
pub type TimerId = usize;
/// A list of IDs. Most are too short to need the heap.
pub type Ids = smallvec::SmallVec<usize, 4>;

/// The state that holds all others: the workflow's own enum.
pub const ROOT: StateId = 0;

/// One workflow's graph.
#[derive(Debug)]
pub struct Table {
    /// The workflow's `name`, or else its enum's.
    pub name: &'static str,
    /// The version of the graph.
    pub graph: u32,
    /// The version of the data.
    pub schema: u32,
    /// Every state, parents before children.
    pub states: &'static [StateRow],
    /// Every edge, grouped by first source, and in order of priority within one.
    pub edges: &'static [EdgeRow],
    /// The outside events.
    pub events: &'static [EventRow],
    /// The effects and child runs.
    pub effects: &'static [EffectRow],
    /// The timers.
    pub timers: &'static [TimerRow],
    /// The edges with an event trigger that some `only_via` names, by event or by action. Sorted.
    pub gates: &'static [EdgeId],
    /// The counters of the automatic edges whose `max` bounds a loop, sorted by edge.
    pub counters: &'static [CounterRow],
    /// Whether automatic edges form a cycle, so that a step may have to be taken back.
    pub has_eventless_cycle: bool,
    /// Whether any edge has the trigger [`Trigger::Auto`].
    pub has_automatic_edges: bool,
    /// Whether any edge returns through history.
    pub has_history: bool,
    /// Whether any state has an `#[enter]` or `#[exit]` action.
    pub has_hooks: bool,
    /// The steps that need no interpreter.
    pub direct: DirectTable,
}

/// The steps that run only guards, actions and hooks, and involve no timer, effect or counter.
///
/// Its numbers are little-endian `u16`s in byte strings, which rustc checks much faster than arrays.
#[derive(Debug)]
pub struct DirectTable {
    /// At `leaf * event_count + event`, the first `Candidate` of that leaf for that event.
    pub candidates: &'static [[u8; 2]],
    /// A `DirectEdge` for each edge.
    pub edges: &'static [[u8; 2]],
    /// A `DirectState` for each state.
    pub states: &'static [[u8; 2]],
    /// At `state * slot_count + slot`, the leaf that a transition from the root to that state puts
    /// in that slot, or `ROOT`.
    pub default_leaves: &'static [[u8; 2]],
    /// For each event, 1 if its edges can be tried one after another by `for_each_edge!`.
    pub unrolled_events: &'static [[u8; 2]],
    /// Whether some step is not among those that `for_each_edge!` takes.
    pub needs_lookup: bool,
    /// Whether any state has a `DirectState::successor`.
    pub has_successors: bool,
    /// Whether any of `candidates` is `Candidate::INTERPRET`.
    pub needs_interpreter: bool,
}

/// An entry of a [`DirectTable`]: [`Self::NONE`], [`Self::INTERPRET`], or an edge's ID plus 2.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Candidate(u16);

/// What a [`DirectTable`] records of an edge.
pub(crate) struct DirectEdge {
    /// The innermost domain of its branches, or `u16::MAX` if it is internal.
    pub domain: StateId,
    /// The edge to try if this one is not enabled.
    pub fallback: Candidate,
    /// The state with history that it exits, or [`ROOT`].
    pub recorded_state: StateId,
}

/// What a [`DirectTable`] records of a state.
pub(crate) struct DirectState {
    /// One past its last slot.
    pub end_slot: usize,
    /// For a leaf, the automatic or `done` edge to try once it has been entered.
    pub successor: Candidate,
}

impl Candidate {
    /// No edge is left to try.
    pub const NONE: Self = Self(0);
    /// The step needs the interpreter.
    pub const INTERPRET: Self = Self(1);

    pub const fn from_edge(edge: EdgeId) -> Self {
        Self(edge as u16 + 2)
    }

    #[inline]
    pub fn edge(self) -> Option<EdgeId> {
        usize::from(self.0).checked_sub(2)
    }
}

impl DirectTable {
    /// The table of a flat chart, whose steps need none, or of a chart that is too large for one.
    pub const EMPTY: Self = Self {
        candidates: &[],
        edges: &[],
        states: &[],
        default_leaves: &[],
        unrolled_events: &[],
        needs_lookup: true,
        has_successors: false,
        needs_interpreter: true,
    };

    #[inline]
    pub(crate) fn get_candidate(&self, leaf: StateId, event: EventId) -> Candidate {
        let entry = self
            .candidates
            .get(leaf * self.unrolled_events.len() + event);
        // No panic, so that the optimizer can remove a lookup whose result is unused.
        entry.map_or(Candidate::NONE, |&entry| {
            Candidate(u16::from_le_bytes(entry))
        })
    }

    #[inline]
    pub(crate) fn get_edge(&self, edge: EdgeId) -> DirectEdge {
        let [domain, fallback, recorded_state] = self.edges.as_chunks().0[edge];
        DirectEdge {
            domain: u16::from_le_bytes(domain).into(),
            fallback: Candidate(u16::from_le_bytes(fallback)),
            recorded_state: u16::from_le_bytes(recorded_state).into(),
        }
    }

    #[inline]
    pub(crate) fn get_state(&self, state: StateId) -> DirectState {
        let [end_slot, successor] = self.states.as_chunks().0[state];
        DirectState {
            end_slot: u16::from_le_bytes(end_slot).into(),
            successor: Candidate(u16::from_le_bytes(successor)),
        }
    }

    #[inline]
    pub(crate) fn get_default_leaf(&self, index: usize) -> StateId {
        u16::from_le_bytes(self.default_leaves[index]).into()
    }
}

/// What a state is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// No children.
    Leaf,
    /// A final leaf that means success.
    Done,
    /// A final leaf that means failure.
    Failed,
    /// One child is active at a time; this one by default.
    Compound(StateId),
    /// All children, its regions, are active at once.
    Parallel,
}

/// A state.
#[derive(Clone, Copy, Debug)]
pub struct StateRow {
    /// The path from the root, such as `Running.Searching`.
    pub name: &'static str,
    /// What it is made of.
    pub kind: Kind,
    /// The state that holds it.
    pub parent: StateId,
    /// One past its last descendant.
    pub end: StateId,
    /// Its first slot, where the first of its active leaves is kept during a step.
    pub slot: usize,
    /// Its first edge. The next state's first edge ends the list.
    pub first_edge: EdgeId,
    /// What it has besides edges. `None` for a top-level leaf whose every edge only swaps it for
    /// another such leaf, which needs no interpreter.
    pub details: Option<&'static StateDetails>,
}

/// What a state has besides edges.
#[derive(Debug)]
pub struct StateDetails {
    /// The effects that it owns.
    pub effects: &'static [EffectId],
    /// The timers that start on entry.
    pub timers: &'static [TimerId],
    /// The events that it holds for later.
    pub defers: &'static [EventId],
    /// Whether some edge returns to its history.
    pub has_history: bool,
}

impl StateDetails {
    /// Nothing besides edges.
    pub const NONE: Self = Self {
        effects: &[],
        timers: &[],
        defers: &[],
        has_history: false,
    };
}

/// What makes an edge fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// An outside event.
    Event(EventId),
    /// An effect's success.
    Ok(EffectId),
    /// An effect's failure.
    Err(EffectId),
    /// The failure of any effect within the source.
    AnyErr,
    /// An effect in doubt.
    Unknown(EffectId),
    /// A timer.
    Timer(TimerId),
    /// The source's finishing.
    Done,
    /// Nothing: the edge is taken as soon as it can be.
    Auto,
}

/// One state that an edge enters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetRef {
    /// The state, and its default children.
    State(StateId),
    /// The child that the state was last in.
    History(StateId),
    /// The leaves that the state was last in.
    DeepHistory(StateId),
}

impl TargetRef {
    /// The state that it names.
    #[must_use]
    pub fn state(self) -> StateId {
        let (Self::State(state) | Self::History(state) | Self::DeepHistory(state)) = self;
        state
    }
}

/// An action, seen as an edge.
#[derive(Clone, Copy, Debug)]
pub struct EdgeRow {
    /// The action's name.
    pub name: &'static str,
    /// What makes it fire.
    pub trigger: Trigger,
    /// The states that must be active: one, or several for a join.
    pub sources: &'static [StateId],
    /// The targets that the action chooses among, each with one state or several for a fork.
    /// Empty for an internal transition.
    pub branches: &'static [&'static [TargetRef]],
    /// Its guards as written, such as `paid && !late`.
    pub guard: Option<&'static str>,
    /// How often it may be taken.
    pub max: Option<u32>,
    /// Whether its action can return an error.
    pub is_fallible: bool,
}

/// The counter of a `max` that limits one stay in a loop.
#[derive(Debug)]
pub struct CounterRow {
    /// The edge that it counts.
    pub edge: EdgeId,
    /// The edges that enter or exit the loop, sorted. They reset it, unless they return through
    /// history.
    pub reset_by: &'static [EdgeId],
}

/// An outside event.
#[derive(Clone, Copy, Debug)]
pub struct EventRow {
    /// Its name, as in `#[on(..)]`.
    pub name: &'static str,
    /// The name and the written type of each field.
    pub fields: &'static [(&'static str, &'static str)],
    /// Whether a model may choose it.
    pub model: bool,
    /// Who sends it, if the workflow says so.
    pub sender: Option<Sender>,
    /// Whether an action can fail after an `#[exit]` action, or beside another region's action. Such a
    /// step is rolled back to a clone.
    pub needs_backup: bool,
}

/// Who sends an event, as in `#[on(by = human)]`. The inspector's inbox lists the runs that wait for
/// a person. It restricts no sender, and is not part of a graph's fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Sender {
    /// A person decides it.
    Human,
    /// A program sends it, or no run waits for it.
    System,
}

/// What kind of work an effect does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EffectKind {
    /// It has side effects.
    SideEffecting,
    /// It can be repeated or abandoned freely.
    Harmless,
    /// It is a child run.
    Child,
}

/// How an effect is repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// The most attempts, the first included.
    pub attempts: u32,
    /// The wait after the first failure. It doubles each time.
    pub backoff: Duration,
    /// The longest wait.
    pub max_backoff: Duration,
}

/// An effect or a child run.
#[derive(Debug)]
pub struct EffectRow {
    /// The function's name.
    pub name: &'static str,
    /// The state that owns it.
    pub state: StateId,
    /// What kind of work it does.
    pub kind: EffectKind,
    /// Its `retry(..)`.
    pub retry: Option<Retry>,
    /// The limit on one attempt. It does not apply to child runs.
    pub timeout: Duration,
    /// The limit on the time between two heartbeats of one attempt.
    pub heartbeat_timeout: Option<Duration>,
    /// The queue that admits its attempts.
    pub queue: Option<&'static str>,
    /// Whether it runs once for each of a list of items.
    pub each: bool,
    /// The state that compensates for it.
    pub undo: Option<StateId>,
    /// The edges after which nothing of it is left to undo.
    pub settled_by: &'static [EdgeId],
    /// The timer that starts it, if entry does not.
    pub after: Option<TimerId>,
}

/// A timer, shared by the edges of one state that have the same delay.
#[derive(Debug)]
pub struct TimerRow {
    /// The name of its first edge, or of the effect that it starts.
    pub name: &'static str,
    /// The state that owns it.
    pub state: StateId,
    /// The delay as written, or the name of the function that computes it.
    pub delay: &'static str,
    /// The effect that it starts, if it has no edges.
    pub effect: Option<EffectId>,
    /// Whether its deadline is computed and is all that limits a cycle, so the engine must check it.
    pub is_rate_checked: bool,
}

/// Whether `path` is that of `state`, or of a state within it.
#[cfg(feature = "engine")]
pub(crate) fn is_within(path: &str, state: &str) -> bool {
    let rest = path.strip_prefix(state);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl StateRow {
    /// What it has besides edges.
    #[must_use]
    pub fn details(&self) -> &'static StateDetails {
        self.details.unwrap_or(&StateDetails::NONE)
    }

    /// Whether it is a final leaf.
    #[must_use]
    pub fn is_final(&self) -> bool {
        matches!(self.kind, Kind::Done | Kind::Failed)
    }
}

impl EdgeRow {
    /// The first branch that enters exactly these.
    pub(crate) fn branch_to(&self, target_refs: impl Iterator<Item = TargetRef> + Clone) -> usize {
        let fits = |branch: &&[TargetRef]| {
            branch.len() == target_refs.clone().count()
                && target_refs
                    .clone()
                    .all(|target_ref| branch.contains(&target_ref))
        };
        self.branches.iter().position(fits).unwrap_or(0)
    }
}

impl Table {
    /// The edges whose first source is `state`.
    #[inline]
    #[must_use]
    pub fn edges_of(&self, state: StateId) -> Range<EdgeId> {
        let end = self
            .states
            .get(state + 1)
            .map_or(self.edges.len(), |next| next.first_edge);
        self.states[state].first_edge..end
    }

    /// Whether `inner` is `outer` or lies within it.
    #[inline]
    #[must_use]
    pub fn contains(&self, outer: StateId, inner: StateId) -> bool {
        (outer..self.states[outer].end).contains(&inner)
    }

    /// Whether `a` and `b` are in different regions of one parallel state.
    #[must_use]
    pub fn are_orthogonal(&self, a: StateId, b: StateId) -> bool {
        let common_ancestor = self
            .ancestors_inclusive(a)
            .find(|&state| self.contains(state, b));
        common_ancestor.is_some_and(|ancestor| {
            ancestor != a && ancestor != b && self.states[ancestor].kind == Kind::Parallel
        })
    }

    /// `state` and the states around it, innermost first, without the root.
    pub fn ancestors_inclusive(&self, state: StateId) -> impl Iterator<Item = StateId> + '_ {
        successors(Some(state), |&state| Some(self.states[state].parent))
            .take_while(|&state| state != ROOT)
    }

    /// The child of `ancestor` that is or contains `descendant`.
    #[inline]
    pub(crate) fn find_child_toward(&self, ancestor: StateId, descendant: StateId) -> StateId {
        let mut child = descendant;
        while self.states[child].parent > ancestor {
            child = self.states[child].parent;
        }
        child
    }

    /// The innermost compound state that is a proper ancestor of the sources of `edge`, and of the
    /// states `first` and `last`, which are in document order.
    #[inline]
    pub(crate) fn find_domain(
        &self,
        edge: EdgeId,
        mut first: StateId,
        mut last: StateId,
    ) -> StateId {
        for &source in self.edges[edge].sources {
            (first, last) = (first.min(source), last.max(source));
        }
        let mut domain = self.states[first].parent;
        while self.states[domain].kind == Kind::Parallel || !self.contains(domain, last) {
            domain = self.states[domain].parent;
        }
        domain
    }

    /// Whether `event` tries `edge` first in one of the slots, which hold `leaves`, and can do so
    /// whatever the other slots try.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_unrolled_candidate(
        &self,
        edge: EdgeId,
        event: EventId,
        leaves: &[StateId],
    ) -> bool {
        let row = &self.edges[edge];
        let (source, direct) = (row.sources[0], &self.direct);
        let leaf = leaves[self.states[source].slot];
        // For a source that is a leaf, `contains` makes `leaf` a constant, which folds the lookup.
        matches!(row.trigger, Trigger::Event(id) if id == event && direct.unrolled_events[id][0] != 0)
            && self.contains(source, leaf)
            && direct.get_candidate(leaf, event) == Candidate::from_edge(edge)
    }

    /// Whether `event` has no candidate in the slots after that of `edge`.
    #[inline]
    pub(crate) fn is_last_candidate(
        &self,
        edge: EdgeId,
        event: EventId,
        leaves: &[StateId],
    ) -> bool {
        let mut later_leaves = leaves[self.states[self.edges[edge].sources[0]].slot + 1..].iter();
        later_leaves.all(|&leaf| self.direct.get_candidate(leaf, event) == Candidate::NONE)
    }

    /// Whether there is an edge with the ID `edge`, and `is_event` says if an event triggers it.
    #[cfg(not(debug_assertions))]
    pub(crate) const fn has_edge(&self, edge: EdgeId, is_event: bool) -> bool {
        edge < self.edges.len() && matches!(self.edges[edge].trigger, Trigger::Event(_)) == is_event
    }

    /// Whether each region of `parallel` is in a final state, given the active leaf of each slot.
    #[inline]
    pub(crate) fn have_regions_finished(
        &self,
        parallel: StateId,
        get_leaf: impl Fn(usize) -> StateId,
    ) -> bool {
        let mut region = parallel + 1;
        while region < self.states[parallel].end {
            let leaf = &self.states[get_leaf(self.states[region].slot)];
            if leaf.parent != region || !leaf.is_final() {
                return false;
            }
            region = self.states[region].end;
        }
        true
    }

    /// The states directly within `state`.
    pub fn children(&self, state: StateId) -> impl Iterator<Item = StateId> + '_ {
        let end = self.states[state].end;
        let within = move |child: StateId| (child < end).then_some(child);
        successors(within(state + 1), move |&child| {
            within(self.states[child].end)
        })
    }

    /// The events that have an edge while `leaves` are active, whatever their guards say.
    pub fn accepted<'a>(&'a self, leaves: &'a [StateId]) -> impl Iterator<Item = EventId> + 'a {
        let active = |state| leaves.iter().any(|&leaf| self.contains(state, leaf));
        let mut events: Vec<_> = (leaves.iter())
            .flat_map(|&leaf| self.ancestors_inclusive(leaf))
            .flat_map(|state| &self.edges[self.edges_of(state)])
            .filter(|edge| edge.sources.iter().copied().all(active))
            .filter_map(|edge| match edge.trigger {
                Trigger::Event(event) => Some(event),
                _ => None,
            })
            .collect();
        events.sort_unstable();
        events.dedup();
        events.into_iter()
    }

    /// `leaves` and the states around them, in document order.
    pub(crate) fn active(&self, leaves: &[StateId]) -> Ids {
        let mut states: Ids = leaves
            .iter()
            .flat_map(|&leaf| self.ancestors_inclusive(leaf))
            .collect();
        states.sort_unstable();
        states.dedup();
        states
    }

    /// For each state, whether some path of edges from `leaves` may enter it, whatever guards say.
    pub(crate) fn reachable_states(&self, leaves: &[StateId]) -> Vec<bool> {
        let mut entered = alloc::vec![false; self.states.len()];
        let mut next = self.active(leaves);
        while let Some(source) = next.pop() {
            let edges = &self.edges[self.edges_of(source)];
            let target_refs = edges.iter().flat_map(|edge| {
                let target_refs = edge.branches.iter().copied().flatten();
                target_refs.map(|target_ref| (edge.sources, target_ref.state()))
            });
            for (sources, target) in target_refs {
                // Entering a state may enter anything in it, and anything in its sibling regions.
                let is_parallel = |state: &StateId| self.states[*state].kind == Kind::Parallel;
                let is_entered = |state: &StateId| {
                    let within =
                        |&source: &StateId| source != *state && self.contains(*state, source);
                    !sources.iter().all(within) || is_parallel(state)
                };
                let around = self
                    .ancestors_inclusive(target)
                    .skip(1)
                    .take_while(is_entered);
                let root = around.filter(is_parallel).last().unwrap_or(target);
                let states = self
                    .ancestors_inclusive(root)
                    .chain(root..self.states[root].end);
                next.extend(states.filter(|&state| !core::mem::replace(&mut entered[state], true)));
            }
        }
        entered
    }

    /// The state with this path.
    #[must_use]
    pub fn state_named(&self, name: &str) -> Option<StateId> {
        (1..self.states.len()).find(|&state| self.states[state].name == name)
    }
}
