//! A visit: one activation of a state, from its entry to its exit.

use serde::Deserialize;

use super::encoding::serialize_trimmed;
use super::ids::LocalId;
use crate::machine::table::is_within;
use crate::store::Name;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Visit {
    /// The state's path.
    pub state: Name,
    /// After a migration, a state shares this with the new states that wrap or subdivide it.
    pub id: LocalId,
    /// Set when an event changes the data in place that a gate of this state would approve.
    #[serde(default)]
    pub amendment_id: LocalId,
}

serialize_trimmed!(Visit { state, id; optional amendment_id });

impl Visit {
    pub fn new(state: impl Into<Name>, id: LocalId) -> Self {
        Self {
            state: state.into(),
            id,
            amendment_id: 0,
        }
    }

    /// Whether both are the same activation of the same state, amended or not.
    pub fn is_same(&self, other: &Self) -> bool {
        self.id == other.id && self.state == other.state
    }

    /// Whether this is a visit to `state` or to a descendant of it.
    pub fn is_within(&self, state: &str) -> bool {
        is_within(&self.state, state)
    }

    pub fn is_ancestor_or_descendant(&self, state: &str) -> bool {
        self.is_within(state) || is_within(state, &self.state)
    }

    /// The ID of its entry or its last amendment, whichever is later.
    pub fn latest_id(&self) -> LocalId {
        self.id.max(self.amendment_id)
    }
}

/// The ID of the latest entry or amendment. It never decreases, unless a backup is restored.
pub(crate) fn find_latest_id(visits: &[Visit]) -> LocalId {
    visits.iter().map(Visit::latest_id).max().unwrap_or(0)
}

/// Of state paths in document order, those that have no descendant among them.
pub(crate) fn filter_leaves<'a>(
    states: impl IntoIterator<Item = &'a Name>,
) -> impl Iterator<Item = &'a Name> {
    let mut states = states.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut leaf = states.next()?;
        while let Some(child) = states.next_if(|next| is_within(next, leaf)) {
            leaf = child;
        }
        Some(leaf)
    })
}

pub(crate) fn list_leaves(visits: &[Visit]) -> Vec<Name> {
    let states = visits.iter().map(|visit| &visit.state);
    filter_leaves(states).cloned().collect()
}

/// Where a migration has made several states share `id`, returns the innermost that excludes none
/// of the others.
pub(crate) fn find_visit_by_id(visits: &[Visit], id: LocalId) -> Option<&Visit> {
    let candidates = visits.iter().filter(|visit| visit.id == id);
    candidates.clone().rfind(|visit| {
        let mut others = candidates.clone();
        others.all(|other| other.is_ancestor_or_descendant(&visit.state))
    })
}
