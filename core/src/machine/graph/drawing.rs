//! What every diagram of a graph shares: a tree of nodes, and arrows between them.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::iter::successors;

use super::{Edge, Graph, Kind, State, Target};

/// The graph with each state's children indexed.
pub(crate) struct Drawing<'a> {
    pub graph: &'a Graph,
    /// One for each pair of nodes, with the labels of all the edges between them.
    pub arrows: Vec<Arrow>,
    /// The nodes that are no states, by the state that they are drawn in.
    marks: BTreeMap<Option<&'a str>, BTreeSet<Node>>,
    indexes: BTreeMap<&'a str, usize>,
    children: BTreeMap<Option<&'a str>, Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    State(usize),
    /// The history of a state, and whether it is deep.
    History(usize, bool),
    /// The bar where the sources of this edge meet.
    Join(usize),
    /// The bar where a branch of this edge splits.
    Fork(usize, usize),
}

pub(crate) struct Arrow {
    pub from: Node,
    pub to: Node,
    pub label: String,
    /// The indexes of the edges that it stands for.
    pub edges: Vec<usize>,
}

impl Node {
    /// A name that is safe in any diagram language.
    pub fn id(self) -> String {
        match self {
            Self::State(state) => format!("s{state}"),
            Self::History(state, deep) => {
                format!("s{state}_{}", if deep { "deep" } else { "history" })
            }
            Self::Join(edge) => format!("join{edge}"),
            Self::Fork(edge, branch) => format!("fork{edge}_{branch}"),
        }
    }
}

impl<'a> Drawing<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut drawing = Self {
            graph,
            arrows: Vec::new(),
            marks: BTreeMap::new(),
            indexes: BTreeMap::new(),
            children: BTreeMap::new(),
        };
        for (index, state) in graph.states.iter().enumerate() {
            // A graph that was read from outside may not be a tree. What does not fit is left out.
            let has_known_parent = state
                .parent
                .as_deref()
                .is_none_or(|parent| drawing.indexes.contains_key(parent));
            if has_known_parent && !drawing.indexes.contains_key(state.name.as_str()) {
                drawing.indexes.insert(&state.name, index);
                drawing
                    .children
                    .entry(state.parent.as_deref())
                    .or_default()
                    .push(index);
            }
        }
        drawing.arrows = drawing.build_arrows();
        for node in drawing.arrows.iter().map(|arrow| arrow.to) {
            let owner = match node {
                Node::State(_) => continue,
                Node::History(state, _) => Some(graph.states[state].name.as_str()),
                Node::Join(edge) | Node::Fork(edge, _) => {
                    drawing.find_common_compound(&graph.edges[edge])
                }
            };
            drawing.marks.entry(owner).or_default().insert(node);
        }
        drawing
    }

    /// The innermost compound that holds every end of `edge`.
    fn find_common_compound(&self, edge: &Edge) -> Option<&'a str> {
        let state = |path: &str| Some(&self.graph.states[self.find_index(path)?]);
        let targets = edge.branches.iter().flatten().map(Target::state);
        let ends: Vec<_> = edge
            .sources
            .iter()
            .map(String::as_str)
            .chain(targets)
            .collect();
        let mut ancestors = successors(state(ends.first()?), |inner| state(inner.parent.as_ref()?));
        let contains_ends = |outer: &&State| {
            ends.iter()
                .all(|end| *end != outer.name && outer.contains(end))
        };
        Some(
            &ancestors
                .find(|outer| outer.kind == Kind::Compound && contains_ends(outer))?
                .name,
        )
    }

    /// The history marks and the bars directly within `parent`, or at the top level.
    pub fn marks(&self, parent: Option<&'a State>) -> impl Iterator<Item = Node> {
        self.marks
            .get(&parent.map(|parent| parent.name.as_str()))
            .into_iter()
            .flatten()
            .copied()
    }

    fn find_index(&self, path: &str) -> Option<usize> {
        self.indexes.get(path).copied()
    }

    /// The states directly within `parent`, or at the top level.
    pub fn children(&self, parent: Option<&'a State>) -> impl Iterator<Item = (usize, &'a State)> {
        let children = self
            .children
            .get(&parent.map(|parent| parent.name.as_str()));
        children
            .into_iter()
            .flatten()
            .map(|&child| (child, &self.graph.states[child]))
    }

    /// A state's own name, and a line for each thing that it does.
    pub fn captions(&self, state: &'a State) -> (&'a str, Vec<String>) {
        let effects = self
            .graph
            .effects
            .iter()
            .filter(|effect| effect.state == state.name);
        let effects = effects.map(|effect| match &effect.after {
            Some(delay) => format!("{} after {delay}", effect.name),
            None if effect.each => format!("do each {}", effect.name),
            None => format!("do {}", effect.name),
        });
        let is_internal =
            self.graph.edges.iter().filter(|edge| {
                edge.branches.is_empty() && edge.sources.first() == Some(&state.name)
            });
        let is_internal = is_internal.map(|edge| format!("on {}", edge.label()));
        let defers = state.defers.iter().map(|event| format!("defer {event}"));
        (
            state.name.rsplit('.').next().unwrap_or_default(),
            effects.chain(is_internal).chain(defers).collect(),
        )
    }

    fn find_node(&self, target: &Target) -> Option<Node> {
        let state = self.find_index(target.state())?;
        Some(match target {
            Target::State(_) => Node::State(state),
            Target::History(_) => Node::History(state, false),
            Target::DeepHistory(_) => Node::History(state, true),
        })
    }

    fn build_arrows(&self) -> Vec<Arrow> {
        let (mut arrows, mut arrow_indexes) = (Vec::<Arrow>::new(), BTreeMap::new());
        for (index, edge) in self.graph.edges.iter().enumerate() {
            self.draw_edge(index, edge, &mut |from, to, label| {
                let arrow_index = *arrow_indexes.entry((from, to)).or_insert(arrows.len());
                match arrows.get_mut(arrow_index) {
                    Some(arrow) => {
                        arrow.label = format!("{}, {label}", arrow.label);
                        arrow.edges.push(index);
                    }
                    None => arrows.push(Arrow {
                        from,
                        to,
                        label,
                        edges: alloc::vec![index],
                    }),
                }
            });
        }
        arrows
    }

    fn draw_edge(&self, index: usize, edge: &Edge, draw: &mut impl FnMut(Node, Node, String)) {
        let sources: Vec<_> = edge
            .sources
            .iter()
            .filter_map(|source| self.find_index(source))
            .map(Node::State)
            .collect();
        let from = match sources[..] {
            _ if edge.branches.is_empty() => return,
            [] => return,
            [only] => only,
            _ => {
                sources
                    .iter()
                    .for_each(|&source| draw(source, Node::Join(index), String::new()));
                Node::Join(index)
            }
        };
        for (branch, targets) in edge.branches.iter().enumerate() {
            let targets: Vec<_> = targets
                .iter()
                .filter_map(|target| self.find_node(target))
                .collect();
            if let [only] = targets[..] {
                draw(from, only, edge.label());
            } else {
                let fork = Node::Fork(index, branch);
                draw(from, fork, edge.label());
                targets
                    .into_iter()
                    .for_each(|target| draw(fork, target, String::new()));
            }
        }
    }
}

impl State {
    pub(crate) fn is_leaf(&self) -> bool {
        !matches!(self.kind, Kind::Compound | Kind::Parallel)
    }

    /// Whether the state at `path` is this one or lies within it.
    pub(crate) fn contains(&self, path: &str) -> bool {
        path.strip_prefix(&self.name)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

/// Text that is written a line at a time, indented by depth.
#[derive(Default)]
pub(super) struct Lines {
    pub text: String,
    depth: usize,
}

impl Lines {
    pub fn add(&mut self, line: impl AsRef<str>) {
        self.text.extend(core::iter::repeat_n("  ", self.depth));
        self.text.push_str(line.as_ref());
        self.text.push('\n');
    }

    /// Adds `open`, whatever `inside` adds one level deeper, and `close`.
    pub fn block(&mut self, open: impl AsRef<str>, close: &str, inside: impl FnOnce(&mut Self)) {
        self.add(open);
        self.depth += 1;
        inside(self);
        self.depth -= 1;
        if !close.is_empty() {
            self.add(close);
        }
    }
}

/// `text` with each character that could mean something to a parser written by `code`.
pub(super) fn escape(text: &str, code: impl Fn(u32) -> String) -> String {
    let plain = |c: char| c.is_alphanumeric() || " _.,()[]!'=-".contains(c);
    text.chars()
        .map(|c| if plain(c) { c.into() } else { code(c.into()) })
        .collect()
}
