//! Which transitions were taken.

use std::collections::BTreeSet;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Add, AddAssign};

use crate::machine::Workflow;
use crate::machine::graph::Edge;
use crate::machine::table::{EdgeId, Table};

/// An edge and one of its branches.
pub(super) type Transition = (EdgeId, usize);

/// The transitions of a step, given its trace's edges and branches.
pub(super) fn list_step_transitions(
    table: &Table,
    edges: &[EdgeId],
    branches: &[usize],
) -> Vec<Transition> {
    let mut branches = branches.iter().copied();
    let transitions = edges.iter().map(|&edge| {
        let has_branches = table.edges[edge].branches.len() > 1;
        (
            edge,
            has_branches.then(|| branches.next()).flatten().unwrap_or(0),
        )
    });
    transitions.collect()
}

/// Branches with the same targets are one transition.
pub(super) fn list_all_transitions(table: &Table) -> BTreeSet<Transition> {
    let edges = table.edges.iter().enumerate();
    edges
        .flat_map(|(edge, row)| {
            let branches = row
                .branches
                .iter()
                .map(|targets| row.branch_to(targets.iter().copied()));
            branches.chain([0]).map(move |branch| (edge, branch))
        })
        .collect()
}

/// The transitions of `W` that were taken. Each branch of an action counts as one.
///
/// Add those of several kits with `+`. It displays as a report.
///
/// ```
/// # use staterail::testing::Kit;
/// fn assert_covered<W: staterail::Stored>(first: &Kit, second: &Kit) {
///     (first.coverage::<W>() + second.coverage::<W>()).assert_complete();
/// }
/// ```
pub struct Coverage<W> {
    taken: BTreeSet<Transition>,
    workflow: PhantomData<fn() -> W>,
}

impl<W: Workflow> Coverage<W> {
    pub(super) fn new(taken: BTreeSet<Transition>) -> Self {
        Self {
            taken,
            workflow: PhantomData,
        }
    }

    /// The transitions that were not taken, each as its edge with only that branch.
    #[must_use]
    pub fn missed(&self) -> Vec<Edge> {
        let edges = W::graph().edges;
        let all = list_all_transitions(W::TABLE);
        let missed = all.difference(&self.taken).map(|&(edge, branch)| {
            let mut edge = edges[edge].clone();
            edge.branches = edge.branches.into_iter().skip(branch).take(1).collect();
            edge
        });
        missed.collect()
    }

    /// Checks that every transition was taken.
    ///
    /// # Panics
    /// With the report, if any was missed.
    #[track_caller]
    pub fn assert_complete(&self) {
        assert!(self.missed().is_empty(), "{self}");
    }
}

impl<W: Workflow> Default for Coverage<W> {
    fn default() -> Self {
        Self::new(BTreeSet::new())
    }
}

impl<W> AddAssign for Coverage<W> {
    fn add_assign(&mut self, other: Self) {
        self.taken.extend(other.taken);
    }
}

impl<W> Add for Coverage<W> {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

impl<W: Workflow> fmt::Display for Coverage<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, taken, missed) = (W::TABLE.name, self.taken.len(), self.missed());
        write!(
            f,
            "{name}: {taken} of {} transitions taken",
            taken + missed.len()
        )?;
        missed
            .iter()
            .try_for_each(|edge| write!(f, "\n  missed {edge}"))
    }
}

impl<W: Workflow> fmt::Debug for Coverage<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
