//! The states and arrows of a chart that a run has visited.

use std::collections::BTreeSet;

use crate::Graph;
use crate::engine::{Happened, HistoryEntry};
use crate::graph::drawing::{Arrow, Node};
use crate::graph::{State, Target};
use crate::store::Name;

/// A run's latest steps, newest first.
#[derive(Default)]
pub(in super::super) struct VisitedPath {
    active: Vec<Name>,
    steps: Vec<Step>,
}

struct Step {
    actions: Vec<Name>,
    /// The states that it passed through or ended in.
    visited_states: BTreeSet<String>,
}

impl VisitedPath {
    /// `entries` are newest first.
    pub fn new(graph: &Graph, active: &[Name], entries: &[HistoryEntry]) -> Self {
        let steps = entries.iter().filter_map(|entry| {
            let Happened::Step { edges, states, .. } = &entry.what else {
                return None;
            };
            let is_later_action = |action: &str| edges.iter().skip(1).any(|taken| taken == action);
            let later_edges = graph
                .edges
                .iter()
                .filter(|edge| is_later_action(&edge.action));
            let transient_states = later_edges.flat_map(|edge| edge.sources.iter().cloned());
            Some(Step {
                actions: edges.clone(),
                visited_states: transient_states
                    .chain(states.iter().map(Name::to_string))
                    .collect(),
            })
        });
        Self {
            active: active.to_vec(),
            steps: steps.collect(),
        }
    }

    pub(super) fn is_active(&self, state: &State) -> bool {
        self.active.iter().any(|path| state.contains(path))
    }

    pub(super) fn has_visited(&self, state: &State) -> bool {
        self.steps.iter().any(|step| step.has_visited(state))
    }

    /// How many steps ago the arrow was last followed, for this one of its edges.
    pub(super) fn find_age(&self, graph: &Graph, arrow: &Arrow, edge: usize) -> Option<usize> {
        let mut steps = self.steps.iter();
        steps.position(|step| step.has_followed(graph, arrow, edge))
    }
}

impl Step {
    fn has_visited(&self, state: &State) -> bool {
        self.visited_states.iter().any(|path| state.contains(path))
    }

    /// The history names the action. Which of its branches it chose shows in where the step went.
    fn has_followed(&self, graph: &Graph, arrow: &Arrow, edge: usize) -> bool {
        let edge = &graph.edges[edge];
        if !self.actions.iter().any(|action| *action == edge.action) {
            return false;
        }
        let is_reached = |target: &Target| {
            let mut states = graph.states.iter();
            states.any(|state| state.name == target.state() && self.has_visited(state))
        };
        match (arrow.from, arrow.to) {
            _ if edge.branches.len() == 1 => true,
            (_, Node::Join(_)) => true,
            (Node::Fork(_, branch), _) | (_, Node::Fork(_, branch)) => {
                edge.branches[branch].iter().all(is_reached)
            }
            (_, Node::State(state) | Node::History(state, _)) => {
                self.has_visited(&graph.states[state])
            }
        }
    }
}
