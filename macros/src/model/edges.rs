//! Builds the edges from the actions, and the events from their triggers.

use std::collections::HashMap;

use heck::ToUpperCamelCase;
use syn::Ident;

use super::binding::Payload;
use super::{Argument, Builder, Call, Edge, Entry, Event, EventId, StateId, TargetRef, Trigger};
use crate::errors::format_suggestion;
use crate::parse::{EdgeDecl, FnDecl, FunctionKind, Param, PassMode, TriggerDecl, Ty, name};

/// The limits on the targets of `Either`, and on the states of a fork.
const MAX_BRANCHES: usize = 8;
const MAX_FORK_STATES: usize = 12;

type EventsByName = HashMap<String, EventId>;

impl<'a> Builder<'a, '_> {
    pub(super) fn add_edges(&mut self) {
        let mut events = EventsByName::new();
        for function in &self.chart.decl.functions {
            self.scope = function.scope;
            let event = match &function.kind {
                FunctionKind::Edge(EdgeDecl {
                    trigger: TriggerDecl::Event(event),
                    ..
                })
                | FunctionKind::Broken { event: Some(event) } => self.add_event(
                    event.as_ref().unwrap_or(&function.ident),
                    function,
                    &mut events,
                ),
                _ => None,
            };
            let edge = match &function.kind {
                FunctionKind::Edge(decl) => self.build_edge(function, decl, event),
                FunctionKind::Broken { .. } => None,
                _ => continue,
            };
            if let Some(edge) = edge {
                self.chart.edges.push(edge);
                continue;
            }
            self.chart.incomplete = true;
            if let Some(event) = event {
                self.guess_fields(event, function);
            }
        }
        self.chart.edges.sort_by_key(|edge| edge.sources[0]);
        let mut next = 0;
        for (id, state) in self.chart.states.iter_mut().enumerate() {
            let first = next;
            next += self.chart.edges[first..]
                .iter()
                .take_while(|edge| edge.sources[0] == id)
                .count();
            state.edges = first..next;
        }
        self.add_event_fields();
        self.add_event_senders();
        self.add_guards();
        self.add_deferrals(&events);
        self.check_output_types();
    }

    fn add_event(
        &mut self,
        ident: &Ident,
        function: &'a FnDecl,
        events: &mut EventsByName,
    ) -> Option<EventId> {
        let written = name(ident);
        if ["new", "at", "region", "into_snapshot"].contains(&written.as_str()) {
            let message =
                format!("every handle has a method `{written}`, so an event cannot have that name");
            return self.fail(
                ident,
                message,
                "rename the event, as in `#[on(other_name)]`",
            );
        }
        let variant = written.to_upper_camel_case();
        if !variant.starts_with(char::is_alphabetic) || variant == "Self" {
            return self.fail(
                ident,
                format!("`{written}` cannot name a variant of the event enum"),
                "rename the event",
            );
        }
        let id = *events.entry(variant).or_insert(self.chart.events.len());
        match self.chart.events.get(id) {
            Some(other) if other.name() != written => {
                let message = format!(
                    "`{written}` and `{}` would be one variant of the event enum",
                    other.ident
                );
                return self.fail(ident, message, "spell them alike, or rename one");
            }
            Some(_) => {}
            None => {
                let event = Event {
                    ident: ident.clone(),
                    function,
                    fields: Vec::new(),
                    model: false,
                    sender: None,
                    incomplete: false,
                };
                self.chart.events.push(event);
            }
        }
        Some(id)
    }

    /// Gives `event` the likely fields of `function`, which has an error, so that its calls still compile.
    fn guess_fields(&mut self, event: EventId, function: &'a FnDecl) {
        self.chart.events[event].incomplete = true;
        if self.chart.events[event].fields.is_empty() {
            let params = function.params.get(1..).unwrap_or_default();
            let context_index = self.context_types[&self.scope].find_context(params);
            let payload = (params.iter().enumerate())
                .filter(|&(index, param)| context_index != Some(index) && !param.ty.is("Meta"));
            let fields =
                payload.filter_map(|(_, param)| Some(self.build_field(param.name.clone()?, param)));
            self.chart.events[event].fields = fields.collect();
        }
    }

    fn build_edge(
        &mut self,
        function: &'a FnDecl,
        decl: &'a EdgeDecl,
        event: Option<EventId>,
    ) -> Option<Edge<'a>> {
        // A payload type may be named like a state, so it is a join source only if that state is orthogonal.
        let has_payload = !matches!(decl.trigger, TriggerDecl::Auto);
        let is_source = |builder: &Self, param: &Param, first: StateId| {
            let beside =
                |&state: &StateId| !has_payload || builder.chart.are_orthogonal(first, state);
            param.pass_mode == PassMode::Value
                && builder.find_candidates(&param.ty).iter().any(beside)
        };
        let action = self.bind_by_position(function, is_source);
        let reply = self.find_reply(function, decl)?;
        let target = reply.map_or(function.output.as_ref(), |reply| reply.target.as_ref());
        let error = reply.and_then(|reply| reply.error.as_ref());
        let branches = target.map_or(Some(Vec::new()), |target| self.resolve_branches(target));
        let (action, branches) = (action?, branches?);
        let sources = self.resolve_sources(&action, decl, target, error.is_some())?;
        self.check_returned_states(function, error, sources.len())?;
        let trigger = match &decl.trigger {
            TriggerDecl::Event(_) => Trigger::Event(event?),
            TriggerDecl::Outcome(effect, outcome_kind) => Trigger::Outcome(
                self.resolve_trigger_effect(effect, sources[0])?,
                *outcome_kind,
            ),
            TriggerDecl::AnyErr => Trigger::AnyErr,
            TriggerDecl::Done(_) => Trigger::Done,
            TriggerDecl::After(delay) => {
                Trigger::Timer(self.add_timer(function, sources[0], delay, None))
            }
            TriggerDecl::Auto => Trigger::Auto,
        };
        self.check_payload(&action, trigger)?;
        let settles = decl
            .settles
            .iter()
            .filter_map(|effect| self.resolve_effect(effect))
            .collect();
        Some(Edge {
            action,
            decl,
            trigger,
            sources,
            branches,
            guards: Vec::new(),
            settles,
            error,
            output: reply.and_then(|reply| reply.output.as_ref()),
        })
    }

    fn resolve_sources(
        &mut self,
        action: &Call<'a>,
        decl: &EdgeDecl,
        target: Option<&Ty>,
        is_fallible: bool,
    ) -> Option<Vec<StateId>> {
        let ident = &action.function.ident;
        let mut sources = Vec::new();
        for &(argument, param) in &action.arguments {
            let Argument::State(state) = argument else {
                break;
            };
            if let Some(&other) = sources
                .iter()
                .find(|&&other| !self.chart.are_orthogonal(other, state))
            {
                let (a, b) = (
                    &self.chart.states[other].path,
                    &self.chart.states[state].path,
                );
                let message = format!(
                    "`{ident}` can never be taken: `{a}` and `{b}` are not in different regions of one parallel state"
                );
                return self.fail(
                    &param.ty,
                    message,
                    "a join takes one state from each region that it waits for",
                );
            }
            if !sources.is_empty()
                && !matches!(decl.trigger, TriggerDecl::Auto | TriggerDecl::Event(_))
            {
                return self.fail(
                    &param.ty,
                    "only `#[auto]` and outside events can join regions",
                    "take one state",
                );
            }
            match (param.pass_mode, target) {
                (PassMode::Value, None) => {
                    let text = param.ty.text();
                    let help = format!(
                        "return the next state, or take `&mut {text}` for an internal transition"
                    );
                    return self.fail(
                        ident,
                        format!("`{ident}` takes `{text}` by value but returns no state"),
                        help,
                    );
                }
                // A fallible action may borrow, so that it still has its state when it fails.
                (PassMode::Ref | PassMode::Mut, Some(_)) if !is_fallible => {
                    let text = param.ty.text();
                    let help = format!(
                        "take `{text}` by value to leave it, or return nothing for an internal transition"
                    );
                    self.errors.add(
                        &param.written,
                        format!("`{ident}` leaves `{text}`, so it must own it"),
                        help,
                    );
                }
                _ => {}
            }
            sources.push(state);
        }
        Some(sources)
    }

    fn resolve_trigger_effect(&mut self, ident: &Ident, source: StateId) -> Option<usize> {
        let effect = self.resolve_effect(ident)?;
        let owner = self.chart.effects[effect].state;
        if self.chart.is_ancestor_or_descendant(owner, source) {
            return Some(effect);
        }
        let (owner, source) = (
            &self.chart.states[owner].path,
            &self.chart.states[source].path,
        );
        let message =
            format!("`{ident}` runs in `{owner}`, so its outcome never reaches `{source}`");
        let help = format!("make this an edge out of `{owner}`, or of one of its ancestors");
        self.fail(ident, message, help)
    }

    fn check_payload(&mut self, action: &Call<'a>, trigger: Trigger) -> Option<()> {
        let (most, has) = match trigger {
            Trigger::Event(_) => return Some(()),
            Trigger::Outcome(..) | Trigger::AnyErr => (1, "one value"),
            _ => (0, "no payload"),
        };
        let Some(extra) = action.payload().nth(most) else {
            return Some(());
        };
        let message = format!("`{}` has {has}", self.chart.format_trigger(trigger));
        self.fail(
            &extra.written,
            message,
            "remove this parameter; the context is taken by reference",
        )
    }

    fn resolve_branches(&mut self, output: &'a Ty) -> Option<Vec<Vec<TargetRef>>> {
        if (output.is("Result") || output.is("Option")) && self.find_candidates(output).is_empty() {
            let help =
                "return `Result<Next, Error>` to refuse the event, or `Either<A, B>` to branch";
            return self.fail(output, format!("`{}` is not a target", output.text()), help);
        }
        if !output.is("Either") {
            return Some(vec![self.resolve_fork(output)?]);
        }
        if !(2..=MAX_BRANCHES).contains(&output.parts.len()) {
            let message = format!("`Either` takes 2 to {MAX_BRANCHES} targets");
            return self.fail(output, message, "nest one `Either` in another for more");
        }
        let branches: Vec<_> = output
            .parts
            .iter()
            .map(|part| self.resolve_branches(part))
            .collect();
        Some(branches.into_iter().collect::<Option<Vec<_>>>()?.concat())
    }

    fn resolve_fork(&mut self, target: &'a Ty) -> Option<Vec<TargetRef>> {
        if !target.is_tuple {
            return Some(vec![self.resolve_target(target)?]);
        }
        if !(2..=MAX_FORK_STATES).contains(&target.parts.len()) {
            let help =
                "return one state for each region that should not start at its initial state";
            return self.fail(
                target,
                format!("a fork enters 2 to {MAX_FORK_STATES} states"),
                help,
            );
        }
        let mut target_refs = Vec::<TargetRef>::new();
        for part in &target.parts {
            let target_ref = self.resolve_target(part)?;
            if let Some(other) = target_refs
                .iter()
                .find(|other| !self.chart.are_orthogonal(other.state, target_ref.state))
            {
                let (a, b) = (
                    &self.chart.states[other.state].path,
                    &self.chart.states[target_ref.state].path,
                );
                let message =
                    format!("`{a}` and `{b}` are not in different regions of one parallel state");
                return self.fail(
                    part,
                    message,
                    "a fork returns one state for each region; to branch, use `Either<A, B>`",
                );
            }
            target_refs.push(target_ref);
        }
        Some(target_refs)
    }

    fn resolve_target(&mut self, target: &'a Ty) -> Option<TargetRef> {
        let (entry, ty) = match (target.inside("History"), target.inside("DeepHistory")) {
            (Some(ty), _) => (Entry::History, ty),
            (_, Some(ty)) => (Entry::DeepHistory, ty),
            _ => (Entry::Default, target),
        };
        let state = self.resolve_state(ty)?;
        if entry != Entry::Default && self.chart.states[state].is_leaf() {
            let message = format!("`{}` has no substates, so it has no history", ty.text());
            return self.fail(ty, message, "name its parent, or return this state itself");
        }
        Some(TargetRef { state, entry })
    }

    /// An event's fields are the payload of its edges. An edge may omit the whole payload.
    fn add_event_fields(&mut self) {
        let mut payload_actions = vec![Vec::new(); self.chart.events.len()];
        for edge in &self.chart.edges {
            let Trigger::Event(event) = edge.trigger else {
                continue;
            };
            self.chart.events[event].model |= edge.decl.model;
            let payload: Vec<_> = edge.action.payload().collect();
            if !payload.is_empty() {
                let function: &'a FnDecl = edge.action.function;
                payload_actions[event].push((&function.ident, payload));
            }
        }
        for (event, payload_actions) in payload_actions.iter().enumerate() {
            let Some((first, fields)) = payload_actions.first() else {
                continue;
            };
            let ident = self.chart.events[event].ident.clone();
            for (other, payload) in payload_actions
                .iter()
                .filter(|(_, payload)| payload.len() != fields.len())
            {
                let message = format!(
                    "`{ident}` has {} value(s) in `{first}` and {} in `{other}`",
                    fields.len(),
                    payload.len()
                );
                self.errors.add(
                    other,
                    message,
                    "take the same payload on every edge of one event, or none of it",
                );
            }
            let mut named = Vec::<(Ident, &Param)>::new();
            for (position, field) in fields.iter().enumerate() {
                let given = payload_actions
                    .iter()
                    .find_map(|(_, payload)| payload.get(position)?.name.clone());
                let given = given.filter(|given| named.iter().all(|(other, _)| other != given));
                if given.is_none() {
                    let message = format!(
                        "this value becomes a field of the event `{ident}`, so it needs a name of its own"
                    );
                    self.errors.add(
                        &field.pattern,
                        message,
                        "name it, with a leading `_` if the action does not use it",
                    );
                }
                named.push((
                    given.unwrap_or_else(|| quote::format_ident!("field{position}")),
                    field,
                ));
            }
            let fields = named
                .into_iter()
                .map(|(ident, param)| self.build_field(ident, param));
            self.chart.events[event].fields = fields.collect();
        }
    }

    fn add_guards(&mut self) {
        for id in 0..self.chart.edges.len() {
            let edge = &self.chart.edges[id];
            let (decl, user) = (edge.decl, &edge.action.function.ident);
            if decl.guards.is_empty() {
                continue;
            }
            self.scope = edge.action.function.scope;
            let sources = edge.sources.clone();
            let mut names: Vec<Vec<_>> = edge
                .action
                .payload()
                .map(|param| param.name.iter().map(name).collect())
                .collect();
            if let Trigger::Event(event) = edge.trigger {
                let fields = &self.chart.events[event].fields;
                names.resize(fields.len(), Vec::new());
                names
                    .iter_mut()
                    .zip(fields)
                    .for_each(|(names, field)| names.push(name(&field.ident)));
            }
            let payload = match edge.trigger {
                Trigger::Outcome(..) | Trigger::AnyErr if names.concat().is_empty() => {
                    Payload::Unnamed
                }
                _ => Payload::Named(&names),
            };
            for guard in &decl.guards {
                let function = self.resolve_helper(&guard.ident, true);
                let call = function
                    .and_then(|function| self.bind_by_name(function, user, &sources, &payload));
                self.chart.edges[id]
                    .guards
                    .extend(call.map(|call| (call, guard.negated)));
            }
        }
    }

    fn add_deferrals(&mut self, events: &EventsByName) {
        for id in 0..self.chart.states.len() {
            for ident in self.chart.states[id]
                .variant
                .iter()
                .flat_map(|(_, decl)| &decl.defers)
                .collect::<Vec<_>>()
            {
                if let Some(&event) = events.get(&name(ident).to_upper_camel_case()) {
                    self.chart.states[id].defers.push(event);
                } else {
                    let names: Vec<_> = self.chart.events.iter().map(Event::name).collect();
                    self.errors.add(
                        ident,
                        format!("this workflow has no event `{ident}` to defer"),
                        format_suggestion(&name(ident), &names),
                    );
                }
            }
        }
    }
}
