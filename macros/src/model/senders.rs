//! Who sends each event.

use std::collections::HashSet;

use super::{Builder, Trigger};
use crate::parse::Sender;

impl Builder<'_, '_> {
    /// In an impl block that marks an event `by = human`, an unmarked event is the system's. That
    /// holds for each block separately, so a subchart's marks do not classify its parent's events.
    pub(super) fn add_event_senders(&mut self) {
        let mut marked_scopes = HashSet::new();
        for edge in &self.chart.edges {
            let (Trigger::Event(event), Some(sender)) = (edge.trigger, edge.decl.sender) else {
                continue;
            };
            let (event, function) = (&mut self.chart.events[event], edge.action.function);
            if *event.sender.get_or_insert(sender) != sender {
                self.errors.add(
                    &function.ident,
                    format!(
                        "`{}` is marked both `by = human` and `by = system`",
                        event.ident
                    ),
                    "give every edge of one event the same `by`, or mark only one edge",
                );
            }
            if sender == Sender::Human {
                marked_scopes.insert(function.scope);
            }
        }
        let mut unclassified_events = HashSet::new();
        for edge in &self.chart.edges {
            if let Trigger::Event(event) = edge.trigger
                && !marked_scopes.contains(&edge.action.function.scope)
            {
                unclassified_events.insert(event);
            }
        }
        for (id, event) in self.chart.events.iter_mut().enumerate() {
            if !unclassified_events.contains(&id) {
                event.sender.get_or_insert(Sender::System);
            }
        }
    }
}
