//! Actions that fail, or that return an `Output`.

use super::payloads::get_spelling;
use super::{Builder, Chart, Edge, Trigger};
use crate::parse::{EdgeDecl, ErrorDecl, FnDecl, Hook, ReplyDecl, TriggerDecl, Ty};

impl<'a> Builder<'a, '_> {
    /// What the action `function` returns to the sender, or `None` after an error.
    pub(super) fn find_reply(
        &mut self,
        function: &'a FnDecl,
        decl: &EdgeDecl,
    ) -> Option<Option<&'a ReplyDecl>> {
        // A generic state may be named `Output`, or end in `Result`.
        let (Some(reply), Some(ty)) = (&function.reply, &function.output) else {
            return Some(None);
        };
        if ty.parts.len() < 2
            && ty.module.is_none()
            && !ty.is("Result")
            && self.is_generic_state(ty)
        {
            return Some(None);
        }
        let ident = &function.ident;
        if !matches!(decl.trigger, TriggerDecl::Event(_)) {
            let message = format!(
                "`{ident}` takes no outside event, so there is no sender to return an error or an output to"
            );
            return self.fail(
                ty,
                message,
                "keep the value in a state, or branch with `Either<A, B>`",
            );
        }
        if decl.model && reply.error.is_some() {
            let message = format!("`{ident}` takes a model's choice, so it cannot fail");
            return self.fail(
                ty,
                message,
                "refuse in a `#[guard]`: its reason goes to the effect's `err` edge",
            );
        }
        Some(Some(reply))
    }

    fn is_generic_state(&self, ty: &Ty) -> bool {
        let (chart, candidates) = (&self.chart, self.find_candidates(ty));
        (candidates.iter()).any(|&id| {
            !chart.enums[chart.states[id].of]
                .decl
                .generics
                .params
                .is_empty()
        })
    }

    /// An action that returns states with its error must return all of its sources.
    pub(super) fn check_returned_states(
        &mut self,
        function: &FnDecl,
        error: Option<&ErrorDecl>,
        source_count: usize,
    ) -> Option<()> {
        let count = error.map_or(0, |error| error.returned_state_count);
        if count == 0 || count == source_count {
            return Some(());
        }
        let message = format!(
            "`{}` takes {source_count} state(s), but returns {count} with its error",
            function.ident
        );
        self.fail(
            &function.output,
            message,
            "return each state in order, and then the error",
        )
    }

    /// The output enum has one variant for each event.
    pub(super) fn check_output_types(&mut self) {
        let edges = self.chart.edges.iter();
        let outputs: Vec<_> = edges
            .filter_map(|edge| Some((edge, edge.output?)))
            .collect();
        for &(edge, output) in &outputs {
            let first = outputs
                .iter()
                .find(|(other, _)| other.trigger == edge.trigger);
            if let Some((other, expected)) =
                first.filter(|(_, ty)| get_spelling(ty) != get_spelling(output))
            {
                let message = format!(
                    "`{}` has the output `{}` in `{}`, and `{}` here",
                    self.chart.format_trigger(edge.trigger),
                    expected.text(),
                    other.ident(),
                    output.text(),
                );
                self.errors.add(
                    &edge.action.function.output,
                    message,
                    "return one type of output for each event",
                );
            }
        }
    }
}

impl<'a> Chart<'a> {
    /// The edges whose action can fail after an exit action, or beside another edge. The machine cannot
    /// undo those itself, so it clones the snapshot before their events.
    pub fn list_edges_needing_backup(&self) -> impl Iterator<Item = &Edge<'a>> {
        self.edges.iter().filter(|edge| {
            let runs_before = |&(hook, state, _): &(Hook, _, _)| {
                hook == Hook::Exit
                    && self.are_compatible(state, edge.sources[0])
                    && self
                        .find_outermost_domain(edge)
                        .is_some_and(|domain| self.strictly_contains(domain, state))
            };
            edge.error.is_some()
                && (self.hooks.iter().any(runs_before)
                    || self.list_concurrent_edges(edge).next().is_some())
        })
    }

    /// For each event, whether one of its edges needs a backup.
    pub fn compute_event_backups(&self) -> Vec<bool> {
        let mut needs_backup = vec![false; self.events.len()];
        for edge in self.list_edges_needing_backup() {
            if let Trigger::Event(event) = edge.trigger {
                needs_backup[event] = true;
            }
        }
        needs_backup
    }
}
