//! The graph as a table of states and triggers.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use super::drawing::{Drawing, escape};
use super::{Edge, Graph, State, Trigger};

impl Graph {
    /// The transition table in Markdown: a row for each state and a column for each trigger.
    ///
    /// `·` marks a trigger that the state has no edge for, and `↑` one that a state around it takes.
    #[must_use]
    pub fn table(&self) -> String {
        let drawing = Drawing::new(self);
        let mut triggers: Vec<_> = self
            .events
            .iter()
            .map(|event| Trigger::Event(event.name.clone()))
            .collect();
        for edge in &self.edges {
            if !triggers.contains(&edge.trigger) {
                triggers.push(edge.trigger.clone());
            }
        }
        let header = ["state".into()]
            .into_iter()
            .chain(triggers.iter().map(ToString::to_string));
        let mut rows = Vec::from([header.collect::<Vec<String>>()]);
        self.add_rows(
            &drawing,
            None,
            &triggers,
            &alloc::vec![false; triggers.len()],
            &mut rows,
        );

        let clean = |cell: &String| {
            escape(cell, |code| match char::from_u32(code) {
                Some(c) if "·↑+&".contains(c) => c.into(),
                _ => format!("&#{code};"),
            })
        };
        let mut rows: Vec<Vec<_>> = rows
            .iter()
            .map(|row| row.iter().map(clean).collect())
            .collect();
        let width = |column: usize| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<_> = (0..=triggers.len()).map(width).collect();
        rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        let line = |row: &Vec<String>| {
            let cells: Vec<_> = row
                .iter()
                .zip(&widths)
                .map(|(cell, &width)| format!("{cell:width$}"))
                .collect();
            format!("| {} |\n", cells.join(" | "))
        };
        rows.iter().map(line).collect()
    }

    fn add_rows<'a>(
        &self,
        drawing: &Drawing<'a>,
        parent: Option<&'a State>,
        triggers: &[Trigger],
        inherited: &[bool],
        rows: &mut Vec<Vec<String>>,
    ) {
        for (_, state) in drawing.children(parent) {
            let own: Vec<_> = self
                .edges
                .iter()
                .filter(|edge| edge.sources.contains(&state.name))
                .collect();
            let (mut row, mut taken) = (Vec::from([state.name.clone()]), inherited.to_vec());
            for (trigger, taken) in triggers.iter().zip(&mut taken) {
                let cells: Vec<_> = own
                    .iter()
                    .filter(|edge| edge.trigger == *trigger)
                    .map(|edge| format_cell(edge, state))
                    .collect();
                let deferred =
                    matches!(trigger, Trigger::Event(event) if state.defers.contains(event));
                row.push(match cells.is_empty() {
                    false => cells.join(", else "),
                    true if *taken => "↑".into(),
                    true if deferred => "deferred".into(),
                    true => "·".into(),
                });
                *taken |= !cells.is_empty();
            }
            rows.push(row);
            self.add_rows(drawing, Some(state), triggers, &taken, rows);
        }
    }
}

fn format_cell(edge: &Edge, state: &State) -> String {
    let mut text = edge.destination(" or ");
    text.extend(
        edge.sources
            .iter()
            .filter(|other| **other != state.name)
            .map(|other| format!(" with {other}")),
    );
    // A sibling needs no path.
    let prefix = state.parent.as_ref().map(|parent| format!("{parent}."));
    prefix
        .iter()
        .fold(text, |text, prefix| text.replace(prefix, ""))
        + &edge.conditions()
}
