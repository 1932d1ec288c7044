//! Assertions on one transition, evaluated at compile time.

use crate::machine::table::{EdgeRow, Kind, ROOT, StateId, Table, TargetRef, Trigger};

/// Asserts at compile time that a state has an edge for a trigger, and optionally where it may lead.
///
/// ```
/// use staterail::{States, assert_no_transition, assert_transition, workflow};
///
/// #[derive(States)]
/// enum Post {
///     #[state(initial)] Draft,
///     Review,
///     #[state(done)] Published,
/// }
/// use post::*;
///
/// #[workflow]
/// impl Post {
///     #[on] fn submit(_: Draft) -> Review { Review }
///     #[on] fn approve(_: Review) -> Published { Published }
/// }
///
/// assert_transition!(Post, Draft, submit);
/// assert_transition!(Post, Review, approve => Published);
/// assert_no_transition!(Post, Draft, approve);
/// assert_no_transition!(Post, Draft, _ => Published);
/// ```
///
/// - A state is its path, such as `Running.Searching`, or an end of that path that no other has.
/// - A trigger is an event, an outcome such as `charge.ok`, `err`, `done`, `after`, `auto`, or `_`
///   for any.
/// - A state has its own edges and those of its ancestors that it does not override, whatever their
///   guards are.
/// - An edge leads to each state that it names, to the states that hold them, and to the descendants
///   that are entered by default or through history. Automatic steps after it do not count.
///
/// A name that the workflow does not have is an error in both macros.
#[macro_export]
macro_rules! assert_transition {
    ($($arguments:tt)*) => {
        $crate::__assert_transition!(true, "does not exist", $($arguments)*);
    };
}

/// Asserts at compile time that a state has no edge for a trigger, or none that may lead to a target.
///
/// It takes the arguments of [`assert_transition!`].
#[macro_export]
macro_rules! assert_no_transition {
    ($($arguments:tt)*) => {
        $crate::__assert_transition!(false, "exists", $($arguments)*);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __assert_transition {
    (
        $expected:literal, $message:literal, $workflow:ty, $($source:ident).+,
        $trigger:tt $(.$outcome:ident)* $(=> $($target:ident).+)? $(,)?
    ) => {
        const _: () = {
            let table = <$workflow as $crate::Workflow>::TABLE;
            let source = $crate::__assert_transition!(@state table, $workflow, $($source).+);
            let targets = [$($crate::__assert_transition!(@state table, $workflow, $($target).+))?];
            let trigger = ::core::concat!(::core::stringify!($trigger) $(, ".", ::core::stringify!($outcome))*);
            ::core::assert!(
                $crate::__private::has_trigger(table, trigger),
                "{}",
                ::core::concat!(
                    "no edge of `", ::core::stringify!($workflow), "` has the trigger `",
                    ::core::stringify!($trigger $(.$outcome)*), "`",
                ),
            );
            ::core::assert!(
                $crate::__private::has_transition(table, source, trigger, &targets) == $expected,
                "{}",
                ::core::concat!(
                    "the transition `",
                    ::core::stringify!($($source).+, $trigger $(.$outcome)* $(=> $($target).+)?),
                    "` ", $message,
                ),
            );
        };
    };
    (@state $table:ident, $workflow:ty, $($segment:ident).+) => {
        $crate::__private::find_state($table, &[$(::core::stringify!($segment)),+]).expect(::core::concat!(
            "`", ::core::stringify!($($segment).+), "` does not name exactly one state of `",
            ::core::stringify!($workflow), "`: check its spelling, or write its whole path",
        ))
    };
}

/// The state whose path is `segments`, or else the only one whose path ends with them.
#[must_use]
pub const fn find_state(table: &Table, segments: &[&str]) -> Option<StateId> {
    let (mut state, mut found, mut match_count) = (ROOT + 1, None, 0);
    while state < table.states.len() {
        match strip_segments(table.states[state].name, segments) {
            Some([]) => return Some(state),
            Some(_) => (found, match_count) = (Some(state), match_count + 1),
            None => {}
        }
        state += 1;
    }
    if match_count == 1 { found } else { None }
}

/// Whether any edge has the trigger named `trigger`.
#[must_use]
pub const fn has_trigger(table: &Table, trigger: &str) -> bool {
    let mut edges = table.edges;
    while let [edge, rest @ ..] = edges {
        if matches_trigger(table, edge.trigger, trigger) {
            return true;
        }
        edges = rest;
    }
    false
}

/// Whether `source` has an edge for `trigger` that may lead to the state in `targets`, if it holds one.
#[must_use]
pub const fn has_transition(
    table: &Table,
    source: StateId,
    trigger: &str,
    targets: &[StateId],
) -> bool {
    let mut edges = table.edges;
    while let [edge, rest @ ..] = edges {
        if let Some(owner) = find_source(table, edge, source)
            && matches_trigger(table, edge.trigger, trigger)
            && !is_overridden(table, edge, owner, source)
            && (targets.is_empty() || may_enter(table, edge, targets[0]))
        {
            return true;
        }
        edges = rest;
    }
    false
}

/// The source of `edge` that is `state` or holds it.
const fn find_source(table: &Table, edge: &EdgeRow, state: StateId) -> Option<StateId> {
    let mut sources = edge.sources;
    while let [source, rest @ ..] = sources {
        if contains(table, *source, state) {
            return Some(*source);
        }
        sources = rest;
    }
    None
}

/// Whether a state below `owner` always takes the event of `edge` first while `state` is active.
const fn is_overridden(table: &Table, edge: &EdgeRow, owner: StateId, state: StateId) -> bool {
    let (Trigger::Event(event), mut edges) = (edge.trigger, table.edges) else {
        return false;
    };
    // The event may still reach `owner` through another region.
    let mut ancestor = state;
    while ancestor != owner {
        ancestor = table.states[ancestor].parent;
        if matches!(table.states[ancestor].kind, Kind::Parallel) {
            return false;
        }
    }
    while let [other, rest @ ..] = edges {
        if let (Trigger::Event(other_event), &[source], None, None) =
            (other.trigger, other.sources, other.guard, other.max)
            && other_event == event
            && source > owner
            && contains(table, source, state)
        {
            return true;
        }
        edges = rest;
    }
    false
}

const fn may_enter(table: &Table, edge: &EdgeRow, state: StateId) -> bool {
    let mut branches = edge.branches;
    while let [branch, other_branches @ ..] = branches {
        let mut targets = *branch;
        while let [target, other_targets @ ..] = targets {
            if leads_to(table, *target, state) {
                return true;
            }
            targets = other_targets;
        }
        branches = other_branches;
    }
    false
}

/// Whether `state` may be active once `target` is entered.
const fn leads_to(table: &Table, target: TargetRef, state: StateId) -> bool {
    let (TargetRef::State(named) | TargetRef::History(named) | TargetRef::DeepHistory(named)) =
        target;
    let mut current = state;
    while !contains(table, current, named) {
        let parent = table.states[current].parent;
        let is_restored = match target {
            TargetRef::State(_) => false,
            TargetRef::History(_) => parent == named,
            TargetRef::DeepHistory(_) => contains(table, named, parent),
        };
        let is_default = match table.states[parent].kind {
            // In a state above the target, the child that holds the target is entered instead.
            Kind::Compound(initial) => {
                initial == current && (parent == named || !contains(table, parent, named))
            }
            _ => true,
        };
        if !is_restored && !is_default {
            return false;
        }
        current = parent;
    }
    true
}

const fn matches_trigger(table: &Table, trigger: Trigger, name: &str) -> bool {
    let segments: &[&str] = match trigger {
        Trigger::Event(event) => &[table.events[event].name],
        Trigger::Ok(effect) => &[table.effects[effect].name, "ok"],
        Trigger::Err(effect) => &[table.effects[effect].name, "err"],
        Trigger::Unknown(effect) => &[table.effects[effect].name, "unknown"],
        Trigger::AnyErr => &["err"],
        Trigger::Timer(_) => &["after"],
        Trigger::Done => &["done"],
        Trigger::Auto => &["auto"],
    };
    match name.as_bytes() {
        b"_" => true,
        [b'r', b'#', ..] => matches!(strip_segments(name.split_at(2).1, segments), Some([])),
        _ => matches!(strip_segments(name, segments), Some([])),
    }
}

/// What precedes `segments` in the dotted `path`, if it ends with them.
const fn strip_segments<'a>(path: &'a str, mut segments: &[&str]) -> Option<&'a [u8]> {
    let mut path = path.as_bytes();
    while let [earlier @ .., segment] = segments {
        let mut segment = segment.as_bytes();
        while let [segment_prefix @ .., expected] = segment {
            match path {
                [path_prefix @ .., actual] if *actual == *expected => path = path_prefix,
                _ => return None,
            }
            segment = segment_prefix;
        }
        match path {
            [] => {}
            [prefix @ .., b'.'] => path = prefix,
            _ => return None,
        }
        segments = earlier;
    }
    Some(path)
}

/// [`Table::contains`], which is not `const`.
const fn contains(table: &Table, outer: StateId, inner: StateId) -> bool {
    outer <= inner && inner < table.states[outer].end
}
