//! A workflow's graph as plain data, which can be stored, compared and drawn.

mod dot;
pub(crate) mod drawing;
mod fingerprint;
mod matrix;
mod mermaid;
mod scxml;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub use crate::machine::table::Sender;
use crate::machine::table::{self, EdgeRow, EffectKind, ROOT, StateId, Table, TargetRef};

/// A workflow's states, events, edges and effects. States are named by their paths, such as
/// `Running.Searching`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Graph {
    /// The workflow's `name`, or else its enum's.
    pub name: String,
    /// The version of the graph.
    pub graph: u32,
    /// The version of the data.
    pub schema: u32,
    /// Every state in document order: parents before their children.
    pub states: Vec<State>,
    /// The outside events.
    pub events: Vec<Event>,
    /// Every edge. Those of one state are in order of priority.
    pub edges: Vec<Edge>,
    /// The effects and child runs.
    pub effects: Vec<Effect>,
}

/// A state or a region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct State {
    /// Its path.
    pub name: String,
    /// The state that holds it, unless it is at the top level.
    pub parent: Option<String>,
    /// What it is made of.
    pub kind: Kind,
    /// Whether its parent starts in it.
    pub initial: bool,
    /// The events that it holds for later.
    pub defers: Vec<String>,
}

/// What a state is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// No children.
    Leaf,
    /// A final leaf that means success.
    Done,
    /// A final leaf that means failure.
    Failed,
    /// One child is active at a time. A region is a compound within a parallel state.
    Compound,
    /// All children are active at once.
    Parallel,
}

/// An outside event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Its name.
    pub name: String,
    /// The name and the written Rust type of each field.
    pub fields: Vec<(String, String)>,
    /// Whether a model may choose it.
    pub model: bool,
    /// Who sends it, if the workflow says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sender: Option<Sender>,
}

/// An action, seen as an edge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Edge {
    /// The action's name.
    pub action: String,
    /// What makes it fire.
    pub trigger: Trigger,
    /// The states that must be active: one, or several for a join.
    pub sources: Vec<String>,
    /// What the action chooses among, each with one target or several for a fork. Empty if it
    /// stays put.
    pub branches: Vec<Vec<Target>>,
    /// Its guards as written, such as `paid && !late`.
    pub guard: Option<String>,
    /// How often it may be taken.
    pub max: Option<u32>,
}

/// What makes an edge fire.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trigger {
    /// This outside event.
    Event(String),
    /// This effect's success.
    Ok(String),
    /// This effect's failure.
    Err(String),
    /// The failure of any effect within the source.
    AnyErr,
    /// This effect in doubt.
    Unknown(String),
    /// A timer with this delay, or with the delay that the function of this name computes.
    After(String),
    /// The source's finishing.
    Done,
    /// Nothing: the edge is taken as soon as it can be.
    Auto,
}

/// One state that an edge enters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Target {
    /// This state.
    State(String),
    /// The child that this state was last in.
    History(String),
    /// The leaves that this state was last in.
    DeepHistory(String),
}

/// An effect or a child run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Effect {
    /// Its name.
    pub name: String,
    /// The state that owns it.
    pub state: String,
    /// What a repeat of it would do.
    pub safety: Safety,
    /// Whether it runs once for each of a list of items.
    pub each: bool,
    /// The delay after which it starts, if entry does not start it.
    pub after: Option<String>,
    /// The state that compensates for it.
    pub undo: Option<String>,
}

/// What a repeat of an effect would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Safety {
    /// It has side effects, and is never started twice.
    Once,
    /// It has side effects, and is safe to repeat with its key.
    Repeatable,
    /// It changes nothing.
    Harmless,
    /// It is a child run.
    Child,
}

impl Graph {
    pub(super) fn from_table(table: &Table) -> Self {
        let path = |state: StateId| table.states[state].name.to_string();
        let states = table
            .states
            .iter()
            .enumerate()
            .skip(1)
            .map(|(id, row)| State {
                name: path(id),
                parent: (row.parent != ROOT).then(|| path(row.parent)),
                kind: match row.kind {
                    table::Kind::Leaf => Kind::Leaf,
                    table::Kind::Done => Kind::Done,
                    table::Kind::Failed => Kind::Failed,
                    table::Kind::Compound(_) => Kind::Compound,
                    table::Kind::Parallel => Kind::Parallel,
                },
                initial: table.states[row.parent].kind == table::Kind::Compound(id),
                defers: row
                    .details()
                    .defers
                    .iter()
                    .map(|&id| table.events[id].name.into())
                    .collect(),
            });
        let events = table.events.iter().map(|row| Event {
            name: row.name.into(),
            fields: row
                .fields
                .iter()
                .map(|&(name, ty)| (name.into(), ty.into()))
                .collect(),
            model: row.model,
            sender: row.sender,
        });
        let effects = table.effects.iter().map(|row| Effect {
            name: row.name.into(),
            state: path(row.state),
            safety: match (row.kind, row.retry) {
                (EffectKind::SideEffecting, None) => Safety::Once,
                (EffectKind::SideEffecting, Some(_)) => Safety::Repeatable,
                (EffectKind::Harmless, _) => Safety::Harmless,
                (EffectKind::Child, _) => Safety::Child,
            },
            each: row.each,
            after: row.after.map(|timer| table.timers[timer].delay.into()),
            undo: row.undo.map(path),
        });
        Self {
            name: table.name.into(),
            graph: table.graph,
            schema: table.schema,
            states: states.collect(),
            events: events.collect(),
            edges: table
                .edges
                .iter()
                .map(|row| Edge::from_row(table, row))
                .collect(),
            effects: effects.collect(),
        }
    }

    /// The graph as JSON, in the form that `Deserialize` reads back.
    #[cfg(feature = "engine")]
    #[must_use]
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default()
    }
}

impl Edge {
    fn from_row(table: &Table, row: &EdgeRow) -> Self {
        let path = |state: StateId| table.states[state].name.to_string();
        let effect = |effect: usize| table.effects[effect].name.to_string();
        let target = |&target_ref: &TargetRef| match target_ref {
            TargetRef::State(state) => Target::State(path(state)),
            TargetRef::History(state) => Target::History(path(state)),
            TargetRef::DeepHistory(state) => Target::DeepHistory(path(state)),
        };
        Self {
            action: row.name.into(),
            trigger: match row.trigger {
                table::Trigger::Event(event) => Trigger::Event(table.events[event].name.into()),
                table::Trigger::Ok(id) => Trigger::Ok(effect(id)),
                table::Trigger::Err(id) => Trigger::Err(effect(id)),
                table::Trigger::AnyErr => Trigger::AnyErr,
                table::Trigger::Unknown(id) => Trigger::Unknown(effect(id)),
                table::Trigger::Timer(timer) => Trigger::After(table.timers[timer].delay.into()),
                table::Trigger::Done => Trigger::Done,
                table::Trigger::Auto => Trigger::Auto,
            },
            sources: row.sources.iter().copied().map(path).collect(),
            branches: row
                .branches
                .iter()
                .map(|target_refs| target_refs.iter().map(target).collect())
                .collect(),
            guard: row.guard.map(Into::into),
            max: row.max,
        }
    }

    /// The trigger with the edge's conditions, such as `revise [polite] (max 3)`.
    #[must_use]
    pub fn label(&self) -> String {
        format!("{}{}", self.trigger, self.conditions())
    }

    fn conditions(&self) -> String {
        let guard = self.guard.as_ref().map(|guard| format!(" [{guard}]"));
        guard
            .into_iter()
            .chain(self.max.map(|max| format!(" (max {max})")))
            .collect()
    }

    /// Its targets, with `or` between the branches.
    pub(crate) fn destination(&self, or: &str) -> String {
        if self.branches.is_empty() {
            return "stays".into();
        }
        let branch = |targets: &Vec<Target>| {
            targets
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(" + ")
        };
        self.branches
            .iter()
            .map(branch)
            .collect::<Vec<_>>()
            .join(or)
    }
}

impl Target {
    /// The state that it names.
    #[must_use]
    pub fn state(&self) -> &str {
        let (Self::State(state) | Self::History(state) | Self::DeepHistory(state)) = self;
        state
    }
}

impl Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (from, to) = (self.sources.join(" + "), self.destination(" | "));
        write!(f, "{from} --{}--> {to} (`{}`)", self.label(), self.action)
    }
}

impl Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(event) => f.write_str(event),
            Self::Ok(effect) => write!(f, "{effect}.ok"),
            Self::Err(effect) => write!(f, "{effect}.err"),
            Self::AnyErr => f.write_str("err"),
            Self::Unknown(effect) => write!(f, "{effect}.unknown"),
            Self::After(delay) => write!(f, "after {delay}"),
            Self::Done => f.write_str("done"),
            Self::Auto => f.write_str("auto"),
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::State(state) => f.write_str(state),
            Self::History(state) => write!(f, "history of {state}"),
            Self::DeepHistory(state) => write!(f, "deep history of {state}"),
        }
    }
}

impl Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let safety = format!("{:?}", self.safety).to_lowercase();
        write!(f, "effect {} in {} ({safety}", self.name, self.state)?;
        if self.each {
            f.write_str(", each")?;
        }
        if let Some(delay) = &self.after {
            write!(f, ", after {delay}")?;
        }
        if let Some(undo) = &self.undo {
            write!(f, ", undo = {undo}")?;
        }
        f.write_str(")")
    }
}
