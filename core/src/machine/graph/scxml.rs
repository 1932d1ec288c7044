//! The graph as a W3C SCXML document.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::drawing::{Drawing, Lines, Node, escape};
use super::{Edge, Graph, Kind, State, Target, Trigger};

/// The first words of the events that SCXML or this export raises.
const RESERVED_EVENTS: [&str; 4] = ["after", "done", "error", "unknown"];

/// The names that ECMAScript, SCXML or this export reserves in an expression.
const RESERVED_VARIABLES: &str = "arguments await break case catch class const continue debugger \
    default delete do else enum eval export extends false finally for function if implements import \
    in instanceof interface let new null package private protected public return static switch this \
    throw true try typeof undefined var void while with yield Infinity NaN \
    In _event _ioprocessors _name _sessionid _x branch delay taken";

impl Graph {
    /// The graph as a [W3C SCXML](https://www.w3.org/TR/scxml/) document.
    ///
    /// The workflow's Rust code appears by name, for a host to supply: each guard as a variable,
    /// each effect as an `<invoke>`, and `delay(..)`, `taken(..)` and `branch(..)` as functions
    /// for a timer's length, an edge's count and an action's choice. A guard whose name is reserved
    /// there, such as `new`, is the variable `$new`.
    #[must_use]
    pub fn scxml(&self) -> String {
        let drawing = Drawing::new(self);
        let mut lines = Lines::default();
        lines.add(r#"<?xml version="1.0" encoding="UTF-8"?>"#);
        let (name, initial) = (
            escape_text(&self.name),
            format_initial_attribute(&drawing, None),
        );
        let root = r#"<scxml xmlns="http://www.w3.org/2005/07/scxml" version="1.0" datamodel="ecmascript""#;
        lines.block(
            format!(r#"{root} name="{name}"{initial}>"#),
            "</scxml>",
            |lines| {
                drawing
                    .children(None)
                    .for_each(|child| write_state(&drawing, child, lines));
            },
        );
        lines.text
    }
}

fn format_initial_attribute<'a>(drawing: &Drawing<'a>, parent: Option<&'a State>) -> String {
    let child = drawing.children(parent).find(|(_, child)| child.initial);
    child
        .map(|(_, child)| format!(r#" initial="{}""#, escape_text(&child.name)))
        .unwrap_or_default()
}

fn write_state<'a>(drawing: &Drawing<'a>, (index, state): (usize, &'a State), lines: &mut Lines) {
    let is_final = |state: &State| matches!(state.kind, Kind::Done | Kind::Failed);
    let edges = |state: &'a State| {
        drawing
            .graph
            .edges
            .iter()
            .filter(move |edge| edge.sources.first() == Some(&state.name))
    };
    let tag = match state.kind {
        Kind::Parallel => "parallel",
        _ if is_final(state) => "final",
        _ => "state",
    };
    let open = format!(
        r#"<{tag} id="{}"{}>"#,
        escape_text(&state.name),
        format_initial_attribute(drawing, Some(state))
    );
    lines.block(open, &format!("</{tag}>"), |lines| {
        let delays: BTreeSet<_> = (edges(state))
            .filter_map(|edge| if let Trigger::After(delay) = &edge.trigger { Some(delay) } else { None })
            .collect();
        for delay in delays {
            let (timer, delay) = (format_timer_event(state, delay), escape_text(delay));
            lines.add(format!(r#"<onentry><send id="{timer}" event="{timer}" delayexpr="delay('{delay}')"/></onentry>"#));
            lines.add(format!(r#"<onexit><cancel sendid="{timer}"/></onexit>"#));
        }
        if is_final(state) {
            return;
        }
        for effect in drawing.graph.effects.iter().filter(|effect| effect.state == state.name) {
            lines.add(format!(r#"<invoke id="{0}" type="staterail.effect" src="{0}"/>"#, escape_text(&effect.name)));
        }
        // A `<final>` holds no transitions, so its parent takes them while it is active.
        for (_, child) in drawing.children(Some(state)).filter(|(_, child)| is_final(child)) {
            edges(child).for_each(|edge| write_transitions(drawing.graph, edge, child, state, lines));
        }
        edges(state).for_each(|edge| write_transitions(drawing.graph, edge, state, state, lines));
        for (deep, kind) in [(false, "shallow"), (true, "deep")] {
            if drawing.marks(Some(state)).any(|node| node == Node::History(index, deep)) {
                let mut children = drawing.children(Some(state));
                let default = children.find(|(_, child)| child.initial || state.kind == Kind::Parallel);
                let (id, default) = (escape_text(&state.name), default.map(|(_, child)| escape_text(&child.name)).unwrap_or_default());
                lines.add(format!(r#"<history id="{id}-{kind}" type="{kind}"><transition target="{default}"/></history>"#));
            }
        }
        drawing.children(Some(state)).for_each(|child| write_state(drawing, child, lines));
    });
}

/// One `<transition>` for each branch of an edge of `source`, to be written in `host`.
fn write_transitions(graph: &Graph, edge: &Edge, source: &State, host: &State, lines: &mut Lines) {
    let event = match &edge.trigger {
        Trigger::Event(event) => escape_text(event),
        Trigger::Ok(effect) => format!("done.invoke.{}", escape_text(effect)),
        Trigger::Err(effect) => format!("error.invoke.{}", escape_text(effect)),
        Trigger::AnyErr => {
            // `error.invoke` alone would also match the effects of other regions and of ancestors.
            let effects = graph.effects.iter();
            let events: Vec<_> = (effects.filter(|effect| source.contains(&effect.state)))
                .map(|effect| format!("error.invoke.{}", escape_text(&effect.name)))
                .collect();
            if events.is_empty() {
                return;
            }
            events.join(" ")
        }
        Trigger::Unknown(effect) => format!("unknown.invoke.{}", escape_text(effect)),
        Trigger::After(delay) => format_timer_event(source, delay),
        Trigger::Done => format!("done.state.{}", escape_text(&source.name)),
        Trigger::Auto => String::new(),
    };
    let attribute = |name: &str, value: String| {
        if value.is_empty() {
            value
        } else {
            format!(r#" {name}="{value}""#)
        }
    };
    let other_sources = edge
        .sources
        .iter()
        .filter(|state| **state != host.name)
        .map(|state| format!("In('{state}')"));
    // An event descriptor also matches longer names, and a child's path extends its parent's.
    let exact = match &edge.trigger {
        Trigger::Done => Some(format!("_event.name == 'done.state.{}'", source.name)),
        Trigger::Event(name) if RESERVED_EVENTS.contains(&name.as_str()) => {
            Some(format!("_event.name == '{name}'"))
        }
        _ => None,
    };
    let count = edge
        .max
        .map(|max| format!("taken('{}') < {max}", edge.action));
    let conditions: Vec<_> = other_sources
        .chain(exact)
        .chain(edge.guard.as_deref().map(format_guards))
        .chain(count)
        .collect();

    let no_targets = [Vec::new()];
    let branches = if edge.branches.is_empty() {
        &no_targets[..]
    } else {
        &edge.branches
    };
    for (branch, targets) in branches.iter().enumerate() {
        let chosen =
            (branch + 1 < branches.len()).then(|| format!("branch('{}') == {branch}", edge.action));
        let condition = conditions
            .iter()
            .cloned()
            .chain(chosen)
            .collect::<Vec<_>>()
            .join(" && ");
        let ids = targets.iter().map(|target| match target {
            Target::State(state) => escape_text(state),
            Target::History(state) => escape_text(state) + "-shallow",
            Target::DeepHistory(state) => escape_text(state) + "-deep",
        });
        let kind = if source.name == host.name {
            ""
        } else {
            r#" type="internal""#
        };
        let (event, condition) = (
            attribute("event", event.clone()),
            attribute("cond", escape_text(&condition)),
        );
        let target = attribute("target", ids.collect::<Vec<_>>().join(" "));
        lines.add(format!("<transition{event}{condition}{target}{kind}/>"));
    }
}

/// `guards`, such as `paid && !late`, with a `$` before each reserved name. No Rust name has one.
fn format_guards(guards: &str) -> String {
    let format_guard = |guard: &str| {
        let (negation, name) = guard.split_at(usize::from(guard.starts_with('!')));
        let is_reserved = RESERVED_VARIABLES.split(' ').any(|word| word == name);
        format!("{negation}{}{name}", if is_reserved { "$" } else { "" })
    };
    let guards: Vec<_> = guards.split(" && ").map(format_guard).collect();
    guards.join(" && ")
}

fn format_timer_event(state: &State, delay: &str) -> String {
    escape_text(&format!("after.{}-{}", state.name, delay.replace(' ', "")))
}

fn escape_text(text: &str) -> String {
    escape(text, |code| match char::from_u32(code) {
        Some('&') => "&amp;".into(),
        Some('$') => "$".into(),
        Some('<') => "&lt;".into(),
        // XML has no way to write most control characters.
        Some(c) if c.is_control() => " ".into(),
        _ => format!("&#{code};"),
    })
}
