//! The graph in Graphviz's DOT language.

use alloc::format;
use alloc::string::String;

use super::drawing::{Arrow, Drawing, Lines, Node, escape};
use super::{Graph, Kind, State};

impl Graph {
    /// The graph in the DOT language of [Graphviz](https://graphviz.org).
    #[must_use]
    pub fn dot(&self) -> String {
        let drawing = Drawing::new(self);
        let mut out = Lines::default();
        out.block(
            format!("digraph \"{}\" {{", escape_text(&self.name)),
            "}",
            |out| {
                out.add(
                    "graph [compound=true newrank=true nodesep=0.5 fontname=Helvetica labeljust=l]",
                );
                out.add("node [shape=box style=rounded fontname=Helvetica]");
                out.add("edge [fontname=Helvetica fontsize=11]");
                write_states(&drawing, None, "start", out);
                drawing
                    .arrows
                    .iter()
                    .for_each(|arrow| out.add(format_edge(&drawing, arrow)));
            },
        );
        out.text
    }
}

/// A cluster cannot be an end of an arrow, so each has a point, `dot`, that stands for it. In a
/// compound, that is also the point that marks the initial state.
fn write_states<'a>(drawing: &Drawing<'a>, parent: Option<&'a State>, dot: &str, out: &mut Lines) {
    let is_region = parent.is_some_and(|parent| parent.kind == Kind::Parallel);
    out.add(format!(
        "{dot} [shape=point {}]",
        if is_region {
            "style=invis"
        } else {
            "width=0.12"
        }
    ));
    for (index, state) in drawing.children(parent) {
        let (id, (name, notes)) = (Node::State(index).id(), drawing.captions(state));
        let label = notes.iter().fold(escape_text(name), |label, note| {
            format!("{label}\\n{}", escape_text(note))
        });
        let mut head = String::new();
        match state.kind {
            Kind::Leaf => out.add(format!("{id} [label=\"{label}\"]")),
            Kind::Done => out.add(format!(
                "{id} [label=\"{label}\" peripheries=2 color=\"#2e9e5b\"]"
            )),
            Kind::Failed => out.add(format!(
                "{id} [label=\"{label}\" peripheries=2 color=\"#d64545\"]"
            )),
            Kind::Compound | Kind::Parallel => {
                head = format!(" [lhead=cluster_{id}]");
                out.block(format!("subgraph cluster_{id} {{"), "}", |out| {
                    out.add(format!(
                        "graph [label=\"{label}\" style={}]",
                        if is_region { "dashed" } else { "rounded" }
                    ));
                    write_states(drawing, Some(state), &id, out);
                });
            }
        }
        if state.initial {
            out.add(format!("{dot} -> {id}{head}"));
        } else if is_region {
            out.add(format!("{dot} -> {id} [style=invis]"));
        }
    }
    for node in drawing.marks(parent) {
        let attributes = match node {
            Node::History(_, false) => "label=H shape=circle margin=0",
            Node::History(_, true) => "label=\"H*\" shape=circle margin=0",
            _ => "label=\"\" style=filled fillcolor=black height=0.06",
        };
        out.add(format!("{} [{attributes}]", node.id()));
    }
}

fn format_edge(
    drawing: &Drawing,
    Arrow {
        from, to, label, ..
    }: &Arrow,
) -> String {
    let state = |node: &Node| match node {
        Node::State(state) | Node::History(state, _) => Some(&drawing.graph.states[*state]),
        _ => None,
    };
    // An arrow can be clipped at a cluster's border only if its other end lies outside.
    let format_clip = |side: &str, end: &Node, other: &Node| {
        let cluster =
            state(end).filter(|state| matches!(end, Node::State(_)) && !state.is_leaf())?;
        let inside = state(other).is_some_and(|other| cluster.contains(&other.name));
        (!inside).then(|| format!(" {side}=cluster_{}", end.id()))
    };
    let clips: String = [
        format_clip("ltail", from, to),
        format_clip("lhead", to, from),
    ]
    .into_iter()
    .flatten()
    .collect();
    // Graphviz puts a label halfway along the unclipped arrow, which may be inside the cluster.
    let label_attribute = if clips.contains("ltail") {
        "minlen=2 xlabel"
    } else {
        "label"
    };
    format!(
        "{} -> {} [{label_attribute}=\" {} \"{clips}]",
        from.id(),
        to.id(),
        escape_text(label)
    )
}

fn escape_text(text: &str) -> String {
    escape(text, |code| {
        if code == u32::from('\\') {
            "\\\\".into()
        } else {
            format!("&#{code};")
        }
    })
}
