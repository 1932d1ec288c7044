//! Writes a chart as a user would: enums of states, and an impl block.

use std::collections::BTreeSet;

use super::case::{Case, Kind, State, Transition};

/// A program that runs one of `cases`, given its index as the argument.
pub fn program(cases: &[Case], typed: bool) -> String {
    let modules =
        (cases.iter().enumerate()).map(|(index, case)| Chart::of(case).module(index, typed));
    let functions = (0..cases.len()).map(|index| format!("case{index}::run, "));
    format!(
        "#![allow(unused)]\n{}fn main() {{ conformance::run_selected_case(&[{}]) }}\n",
        modules.collect::<String>(),
        functions.collect::<String>()
    )
}

/// IDs and event names need not be identifiers, so each is named after its position.
struct Chart<'a> {
    case: &'a Case,
    /// Each state with its parent's position, in document order.
    states: Vec<(&'a State, usize)>,
    events: Vec<&'a str>,
}

impl<'a> Chart<'a> {
    fn of(case: &'a Case) -> Self {
        let (mut states, mut stack) = (Vec::new(), vec![(&case.chart, 0)]);
        while let Some((state, parent)) = stack.pop() {
            stack.extend(
                state
                    .children
                    .iter()
                    .rev()
                    .map(|child| (child, states.len())),
            );
            states.push((state, parent));
        }
        let events: BTreeSet<_> = states
            .iter()
            .flat_map(|(state, _)| outside_events(state))
            .collect();
        Self {
            case,
            states,
            events: events.into_iter().collect(),
        }
    }

    fn position(&self, id: &str) -> usize {
        self.states
            .iter()
            .position(|(state, _)| state.id == id)
            .expect("a state")
    }

    fn event(&self, name: &str) -> Option<usize> {
        self.events.iter().position(|event| *event == name)
    }

    /// A state's type, and a value of it.
    fn type_and_value(&self, state: usize) -> (String, String) {
        let parent = self.states[state].1;
        match self.states[parent].0.kind {
            Kind::Parallel => (format!("Region<E{state}>"), "Region::new()".into()),
            _ => (
                format!("e{parent}::S{state}"),
                format!("e{parent}::S{state}"),
            ),
        }
    }

    fn module(&self, number: usize, typed: bool) -> String {
        let all = 0..self.states.len();
        let enums: String = all
            .clone()
            .filter(|&state| self.states[state].0.kind == Kind::Compound)
            .map(|state| self.enum_item(state))
            .collect();
        let functions: String = all.skip(1).map(|state| self.functions(state)).collect();
        let ids: Vec<_> = self.states.iter().map(|(state, _)| &state.id).collect();
        let events = self.case.steps.iter().map(|step| {
            self.event(&step.event)
                .map_or("None".into(), |event| format!("Some(E0Event::Ev{event})"))
        });
        let (events, start) = (events.collect::<Vec<_>>().join(", "), self.start());
        let typed = if typed {
            self.typed_calls()
        } else {
            String::new()
        };
        format!(
            "mod case{number} {{
use conformance::{{Log, Reply, Scoped, save_snapshot}};
use staterail::__private::FromDriver;
use staterail::{{DeepHistory, History, Region, Snapshot, States, workflow}};
{enums}
#[workflow(context = Log, allow(shape, choice, loops))]
impl E0 {{
    #[guard] fn yes() -> bool {{ true }}
    #[guard] fn no() -> bool {{ false }}
{functions}}}
fn call_typed(snapshot: &Snapshot<E0>, event: &E0Event, results: &mut Vec<serde_json::Value>) {{
{typed}}}
pub fn run() {{ conformance::run_chart::<E0>(&{ids:?}, {start}, &[{events}], call_typed) }}
}}
"
        )
    }

    fn start(&self) -> String {
        let mut state = 0;
        while let (
            State {
                kind: Kind::Compound,
                initial: Some(initial),
                ..
            },
            _,
        ) = self.states[state]
        {
            state = self.position(initial);
        }
        self.type_and_value(state).1
    }

    fn enum_item(&self, compound: usize) -> String {
        let own = self.states[compound].0;
        let variant = |child: &State| {
            let (state, initial) = (
                self.position(&child.id),
                own.initial.as_ref() == Some(&child.id),
            );
            let regions = child
                .children
                .iter()
                .map(|region| format!("E{}", self.position(&region.id)));
            let (kind, fields) = match child.kind {
                Kind::Atomic => ("", String::new()),
                Kind::Final => ("done", String::new()),
                Kind::Compound => ("nested", format!("(E{state})")),
                Kind::Parallel => (
                    "parallel",
                    format!("({})", regions.collect::<Vec<_>>().join(", ")),
                ),
            };
            format!(
                "    #[state({}{kind})] S{state}{fields},\n",
                if initial { "initial, " } else { "" }
            )
        };
        let variants: String = own.children.iter().map(variant).collect();
        format!(
            "#[derive(States, Clone, serde::Serialize, serde::Deserialize)]\nenum E{compound} {{\n{variants}}}\n"
        )
    }

    fn functions(&self, state: usize) -> String {
        let (own, (ty, _)) = (self.states[state].0, self.type_and_value(state));
        let hooks = [("enter", "record_entry"), ("exit", "record_exit")].map(|(hook, method)| {
            format!("    #[{hook}] fn {hook}{state}(_: &{ty}, log: &mut Log) {{ log.{method}({:?}) }}\n", own.id)
        });
        let actions = own.on.iter().enumerate().map(|(index, transition)| {
            let (attribute, record) = (self.attribute(transition), format!("log.record_transition({:?});", format!("{}#{index}", own.id)));
            let Some(target) = &transition.target else {
                return format!("    {attribute} fn t{state}_{index}(_: &mut {ty}, log: &mut Log) {{ {record} }}\n");
            };
            let (to, value) = self.type_and_value(self.position(target));
            let (to, value) = match transition.history.as_deref() {
                Some("deep") => (format!("DeepHistory<{to}>"), "DeepHistory::new()".into()),
                Some(_) => (format!("History<{to}>"), "History::new()".into()),
                None => (to, value),
            };
            format!("    {attribute} fn t{state}_{index}(_: {ty}, log: &mut Log) -> {to} {{ {record} {value} }}\n")
        });
        hooks.into_iter().chain(actions).collect()
    }

    fn attribute(&self, transition: &Transition) -> String {
        let guard = transition
            .guard
            .map_or("", |holds| if holds { "guard = yes" } else { "guard = no" });
        match transition.event.as_deref() {
            None => format!("#[auto({guard})]"),
            Some("done") => format!("#[on(done, {guard})]"),
            Some(event) => format!("#[on(ev{}, {guard})]", self.event(event).expect("an event")),
        }
    }

    /// Each event on the handle of each state that has or inherits it, broadcast and scoped. A
    /// handle whose type leaves out where the call ends would panic.
    fn typed_calls(&self) -> String {
        let has_regions = self
            .states
            .iter()
            .any(|(state, _)| state.kind == Kind::Parallel);
        let mut accepted = vec![BTreeSet::new()];
        let mut calls = String::new();
        for (state, &(own, parent)) in self.states.iter().enumerate().skip(1) {
            let events: BTreeSet<_> = outside_events(own)
                .filter_map(|event| self.event(event))
                .chain(accepted[parent].clone())
                .collect();
            for event in &events {
                let (ty, _) = self.type_and_value(state);
                let scoped = match has_regions {
                    true => format!(
                        "if let Ok(at) = E0Handle::<{ty}, _>::try_from_driver(Scoped(snapshot.clone())) {{ at.ev{event}(); }}"
                    ),
                    false => String::new(),
                };
                // A function of its own, since rustc's borrow check is superlinear in the size of one.
                calls += &format!(
                    "    fn call{state}_{event}(snapshot: &Snapshot<E0>, results: &mut Vec<serde_json::Value>) {{
        if let Ok(at) = snapshot.clone().at::<{ty}>() {{ results.push(save_snapshot(&Reply::snapshot(at.ev{event}()))); }}
        {scoped}
    }}
    if let E0Event::Ev{event} = event {{ call{state}_{event}(snapshot, results) }}\n"
                );
            }
            accepted.push(events);
        }
        calls
    }
}

fn outside_events(state: &State) -> impl Iterator<Item = &str> {
    state
        .on
        .iter()
        .filter_map(|transition| transition.event.as_deref())
        .filter(|&event| event != "done")
}
