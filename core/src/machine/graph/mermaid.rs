//! The graph as a Mermaid state diagram.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::drawing::{Drawing, Lines, Node, escape};
use super::{Graph, Kind, State};

impl Graph {
    /// The graph as a [Mermaid](https://mermaid.js.org) state diagram.
    #[must_use]
    pub fn mermaid(&self) -> String {
        let drawing = Drawing::new(self);
        let mut out = Lines::default();
        out.block("stateDiagram-v2", "", |out| {
            write_states(&drawing, None, out);
            // An arrow written inside a state would pull both its ends into that state.
            for arrow in &drawing.arrows {
                let label = if arrow.label.is_empty() { "" } else { ": " };
                out.add(format!(
                    "{} --> {}{label}{}",
                    arrow.from.id(),
                    arrow.to.id(),
                    escape_text(&arrow.label)
                ));
            }
            for (class, kind, colour) in [
                ("done", Kind::Done, "#2e9e5b"),
                ("failed", Kind::Failed, "#d64545"),
            ] {
                out.add(format!("classDef {class} stroke:{colour},stroke-width:3px"));
                for (position, _) in self
                    .states
                    .iter()
                    .enumerate()
                    .filter(|(_, state)| state.kind == kind)
                {
                    out.add(format!("class {} {class}", Node::State(position).id()));
                }
            }
        });
        out.text
    }
}

fn write_states<'a>(drawing: &Drawing<'a>, parent: Option<&'a State>, out: &mut Lines) {
    for (position, state) in drawing.children(parent) {
        let (id, (name, notes)) = (Node::State(position).id(), drawing.captions(state));
        if state.is_leaf() {
            out.add(format!("state \"{}\" as {id}", escape_text(name)));
            notes
                .iter()
                .for_each(|note| out.add(format!("{id}: {}", escape_text(note))));
        } else {
            let parallel = (state.kind == Kind::Parallel).then(|| "in parallel".into());
            let notes: Vec<_> = parallel.into_iter().chain(notes).collect();
            let title = if notes.is_empty() {
                name.into()
            } else {
                format!("{name} ({})", notes.join(", "))
            };
            out.block(
                format!("state \"{}\" as {id} {{", escape_text(&title)),
                "}",
                |out| {
                    write_states(drawing, Some(state), out);
                },
            );
        }
        if state.initial {
            out.add(format!("[*] --> {id}"));
        }
    }
    for node in drawing.marks(parent) {
        out.add(match node {
            Node::History(_, deep) => format!(
                "state \"H{}\" as {}",
                if deep { "#42;" } else { "" },
                node.id()
            ),
            Node::Join(_) => format!("state {} <<join>>", node.id()),
            _ => format!("state {} <<fork>>", node.id()),
        });
    }
}

fn escape_text(text: &str) -> String {
    // Mermaid looks for `direction TB` anywhere in a line, and reads `_` as Markdown between words.
    escape(text, |code| format!("#{code};"))
        .replace("direction ", "direction#32;")
        .replace(" _", " #95;")
}
