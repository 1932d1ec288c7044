//! Computes the sizes of a graph's nodes and labels, and lets ELK position them.

use std::collections::BTreeMap;

use merman_layout_elk as elk;

use crate::Graph;
use crate::graph::State;
use crate::graph::drawing::{Arrow, Drawing, Node};

// Charts are set in a fixed-width font, so that text can be measured without it.
const NAME_ADVANCE: f64 = 12.1;
pub(super) const NOTE_ADVANCE: f64 = 10.3;
pub(super) const LINE_HEIGHT: f64 = 22.0;

pub(in super::super) struct Layout {
    pub(super) width: f64,
    pub(super) height: f64,
    /// Parents before their children.
    pub(super) shapes: Vec<Shape>,
    pub(super) links: Vec<Link>,
}

pub(super) struct Shape {
    /// Absent for the dot that points at an initial state.
    pub node: Option<Node>,
    pub name: String,
    pub notes: Vec<String>,
    pub bounds: elk::NodeLayout,
}

pub(super) struct Link {
    /// Absent for the arrow to an initial state.
    pub arrow: Option<Arrow>,
    /// The label of each of the arrow's edges, or none.
    pub lines: Vec<String>,
    pub route: elk::EdgeLayout,
}

/// ELK's input, and what each of its IDs stands for.
#[derive(Default)]
struct LayoutInput {
    graph: elk::Graph,
    shapes: Vec<(Option<Node>, String, Vec<String>)>,
    links: Vec<(Option<Arrow>, Vec<String>)>,
}

impl Layout {
    pub(super) fn compute(graph: &Graph) -> Result<Self, elk::Error> {
        let (drawing, mut input) = (Drawing::new(graph), LayoutInput::default());
        input.add_states(&drawing, None);
        for arrow in drawing.arrows {
            let labelled = arrow.edges.iter().filter(|_| !arrow.label.is_empty());
            let lines = labelled.map(|&edge| graph.edges[edge].label()).collect();

            input.add_link(arrow.from.id(), arrow.to.id(), Some(arrow), lines);
        }
        input.graph.id = "chart".into();
        input.graph.options.layered.merge_hierarchy_edges = false;
        let output = elk::layout(&input.graph)?;
        Ok(input.into_layout(output))
    }
}

impl LayoutInput {
    fn add_states<'a>(&mut self, drawing: &Drawing<'a>, parent: Option<(Node, &'a State)>) {
        let (parent_node, parent) = parent.unzip();
        for (position, state) in drawing.children(parent) {
            let (node, (name, notes)) = (Node::State(position), drawing.captions(state));
            if state.initial {
                let dot = format!("{}_start", node.id());
                // ELK keeps arrows 12 from a corner, so this width centres the one it has.
                self.add_shape(
                    dot.clone(),
                    parent_node,
                    (24.0, 14.0),
                    (None, "", Vec::new()),
                );
                self.add_link(dot, node.id(), None, Vec::new());
            }
            let width = measure_width(&notes).max(count_columns(name) * NAME_ADVANCE);
            let height = LINE_HEIGHT * (1 + notes.len()) as f64;
            let shape = (Some(node), name, notes);
            if state.is_leaf() {
                self.add_shape(node.id(), parent_node, (width + 36.0, height + 22.0), shape);
            } else {
                let group = self.add_shape(node.id(), parent_node, (0.0, 0.0), shape);
                group.kind = elk::NodeKind::Group;
                group.label = Some(elk::Label { width, height });
                self.add_states(drawing, Some((node, state)));
            }
        }
        for node in drawing.marks(parent) {
            let (size, name) = match node {
                Node::History(_, is_deep) => ((44.0, 44.0), if is_deep { "H*" } else { "H" }),
                _ => ((84.0, 8.0), ""),
            };
            self.add_shape(node.id(), parent_node, size, (Some(node), name, Vec::new()));
        }
    }

    fn add_shape(
        &mut self,
        id: String,
        parent_node: Option<Node>,
        (width, height): (f64, f64),
        (node, name, notes): (Option<Node>, &str, Vec<String>),
    ) -> &mut elk::Node {
        self.shapes.push((node, name.to_owned(), notes));
        self.graph.nodes.push_mut(elk::Node {
            id,
            kind: elk::NodeKind::Leaf,
            label_text: None,
            container: elk::ContainerNodeOptions::default(),
            width,
            height,
            parent: parent_node.map(Node::id),
            direction: None,
            hierarchy_handling: None,
            layer_constraint: None,
            port_alignment: None,
            label: None,
        })
    }

    fn add_link(
        &mut self,
        source: String,
        target: String,
        arrow: Option<Arrow>,
        lines: Vec<String>,
    ) {
        self.graph.edges.push(elk::Edge {
            id: format!("arrow{}", self.links.len()),
            source,
            target,
            label: (!lines.is_empty()).then(|| elk::Label {
                width: measure_width(&lines) + 12.0,
                height: LINE_HEIGHT * lines.len() as f64 + 2.0,
            }),
            terminal_labels: Vec::new(),
            minlen: 1,
            inside_self_loops_yo: false,
        });
        self.links.push((arrow, lines));
    }

    fn into_layout(self, output: elk::LayoutResult) -> Layout {
        let boxes = output.nodes.iter();
        let boxes = boxes.map(|node| (node.x + node.width / 2.0, node.y + node.height / 2.0));
        let labels = output.edges.iter().flat_map(|edge| &edge.labels);
        let labels = labels.map(|label| (label.x + label.width, label.y + label.height));
        let bends = output.edges.iter().flat_map(|edge| &edge.points);
        let corners = boxes
            .chain(labels)
            .chain(bends.map(|point| (point.x, point.y)));
        let (right, bottom) = corners.fold((0.0, 0.0), |(right, bottom), (x, y)| {
            (x.max(right), y.max(bottom))
        });

        let mut bounds_by_id: BTreeMap<_, _> = (output.nodes.into_iter())
            .map(|bounds| (bounds.id.clone(), bounds))
            .collect();
        let shapes = self.graph.nodes.iter().zip(self.shapes);
        let shapes = shapes.filter_map(|(input, (node, name, notes))| {
            Some(Shape {
                node,
                name,
                notes,
                bounds: bounds_by_id.remove(&input.id)?,
            })
        });
        let mut routes: BTreeMap<_, _> = (output.edges.into_iter())
            .map(|route| (route.id.clone(), route))
            .collect();
        let links = self.graph.edges.iter().zip(self.links);
        let links = links.filter_map(|(input, (arrow, lines))| {
            Some(Link {
                arrow,
                lines,
                route: routes.remove(&input.id)?,
            })
        });
        Layout {
            width: right + 12.0,
            height: bottom + 12.0,
            shapes: shapes.collect(),
            links: links.collect(),
        }
    }
}

fn measure_width(lines: &[String]) -> f64 {
    lines
        .iter()
        .map(|line| count_columns(line))
        .fold(0.0, f64::max)
        * NOTE_ADVANCE
}

/// Overestimates the width of text that is not ASCII.
fn count_columns(text: &str) -> f64 {
    text.chars()
        .map(|c| if c.is_ascii() { 1.0 } else { 2.0 })
        .sum()
}
