//! The transition table on the workflow's rustdoc page.

use proc_macro2::TokenStream;
use quote::quote;

use super::Emitter;
use crate::model::{Edge, Entry, TargetRef};

/// Past this many cells a table of states × triggers is unreadable, and no longer linear in size.
const MAX_CELL_COUNT: usize = 1_000;

impl Emitter<'_> {
    pub(super) fn emit_transition_table(&self) -> TokenStream {
        let chart = self.chart;
        let mut triggers = Vec::new();
        for edge in chart.edges.iter().take(MAX_CELL_COUNT) {
            let label = chart.format_trigger(edge.trigger);
            if !triggers.contains(&label) {
                triggers.push(label);
            }
        }
        let mut rows = Vec::new();
        if triggers.len() * chart.states.len() <= MAX_CELL_COUNT
            && chart.edges.len() <= MAX_CELL_COUNT
        {
            rows.push(
                ["state".to_owned()]
                    .into_iter()
                    .chain(triggers.iter().map(|label| format!("`{label}`")))
                    .collect(),
            );
            for (id, state) in chart.states.iter().enumerate().skip(1) {
                let cell = |label: &String| {
                    let edges = chart
                        .edges_of(id)
                        .filter(|(_, edge)| chart.format_trigger(edge.trigger) == *label);
                    edges
                        .map(|(_, edge)| self.format_cell(edge))
                        .collect::<Vec<_>>()
                        .join("<br>")
                };
                rows.push(
                    [format!("**{}**", state.path)]
                        .into_iter()
                        .chain(triggers.iter().map(cell))
                        .collect(),
                );
            }
        } else {
            rows.push(["state", "trigger", "leads to"].map(String::from).to_vec());
            rows.extend(chart.edges.iter().map(|edge| {
                vec![
                    chart.states[edge.sources[0]].path.clone(),
                    format!("`{}`", chart.format_trigger(edge.trigger)),
                    self.format_cell(edge),
                ]
            }));
        }
        rows.insert(1, vec!["---".to_owned(); rows[0].len()]);
        let table: String = rows
            .iter()
            .map(|row: &Vec<String>| format!("| {} |\n", row.join(" | ")))
            .collect();
        let (doc, owner) = (format!("# Transitions\n\n{table}"), self.owner);
        let (params, bounds) = self.split_generics(quote!());
        quote!(#[cfg(doc)] #[doc = #doc] impl #params #owner #bounds {})
    }

    fn format_cell(&self, edge: &Edge) -> String {
        let path = |state: usize| self.chart.states[state].path.as_str();
        let target_ref = |target_ref: &TargetRef| match target_ref.entry {
            Entry::Default => path(target_ref.state).to_owned(),
            Entry::History => format!("history of {}", path(target_ref.state)),
            Entry::DeepHistory => format!("deep history of {}", path(target_ref.state)),
        };
        let branches = edge.branches.iter().map(|target_refs| {
            target_refs
                .iter()
                .map(target_ref)
                .collect::<Vec<_>>()
                .join(" + ")
        });
        let mut text = if edge.is_internal() {
            "stays".into()
        } else {
            branches.collect::<Vec<_>>().join(" or ")
        };
        text.extend(
            edge.sources[1..]
                .iter()
                .map(|&other| format!(", with {}", path(other))),
        );
        text.extend(
            edge.condition()
                .map(|condition| format!(" if `{condition}`")),
        );
        text.extend(edge.decl.max.as_ref().map(|max| format!(" (max {max})")));
        text
    }
}
