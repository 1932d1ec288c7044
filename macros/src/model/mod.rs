//! The graph: the declarations with every name resolved, and the analyses of it.
//!
//! A name that does not resolve is reported here. If the intended name is evident, the graph uses it
//! and the checks still run. Otherwise the graph is marked `incomplete`, and they are skipped.

mod analysis;
mod binding;
mod counters;
mod direct;
mod edges;
mod effects;
mod exports;
mod payloads;
mod reachability;
mod recurrence;
mod replies;
mod return_types;
mod senders;
mod slots;
mod states;
mod subcharts;
mod tree;

use std::collections::HashMap;
use std::ops::Range;

use syn::Ident;

pub use analysis::{Analysis, Firing};
pub use counters::{Counter, compute_counters};
pub use direct::DirectTable;
pub use payloads::{EventField, FieldKind, get_spelling};
pub use reachability::{Origin, Search, Transition};
pub use recurrence::{MIN_RECURRING_DELAY, RecurringTimers, list_unbounded_firings};
pub use return_types::{Routes, TargetEnum, TransitionType};
pub use slots::SlotLayout;
pub use subcharts::inline_subcharts;

use crate::errors::Errors;
use crate::parse::{
    Delay, EdgeDecl, EffectDecl, EnumDecl, ErrorDecl, FnDecl, FunctionKind, Hook, OutcomeKind,
    Param, Sender, SubchartDecl, Ty, VariantDecl, WorkflowDecl,
};

/// States are numbered in document order, from the root.
pub type StateId = usize;
/// Each occurrence of an enum is numbered in document order.
pub type EnumId = usize;
pub type EdgeId = usize;
pub type EventId = usize;
pub type EffectId = usize;
pub type TimerId = usize;

pub const ROOT: StateId = 0;
/// The enum of the impl block that is being compiled.
pub const ROOT_ENUM: EnumId = 0;

pub struct Chart<'a> {
    pub decl: &'a WorkflowDecl,
    /// The workflow's own enum is the first.
    pub enums: Vec<Enum<'a>>,
    pub states: Vec<State<'a>>,
    /// Sorted by first source, and then as declared.
    pub edges: Vec<Edge<'a>>,
    pub events: Vec<Event<'a>>,
    pub effects: Vec<Effect<'a>>,
    pub timers: Vec<Timer<'a>>,
    pub hooks: Vec<(Hook, StateId, Call<'a>)>,
    /// Whether an error caused part of the graph to be omitted, which the checks would report again.
    pub incomplete: bool,
    /// Whether two enums have the same types for their states, so that no code can be generated.
    pub has_ambiguous_enum: bool,
    states_by_name: HashMap<String, Vec<StateId>>,
}

pub struct Enum<'a> {
    pub decl: &'a EnumDecl,
    /// The state whose children are its variants: the root, a nested state or a region.
    pub compound: StateId,
    /// The state of each variant.
    pub states: Vec<StateId>,
    /// The parent enum, and the indexes of the variant and the field that hold it.
    pub holder: Option<(EnumId, usize, usize)>,
    pub subchart: Option<&'a SubchartDecl>,
    /// The innermost subchart that is or contains it, or else the root enum.
    pub scope: EnumId,
    /// The `Parent` of each `In<Parent, _>` in the types of its states, outermost first.
    pub qualifiers: Vec<StateId>,
}

pub struct State<'a> {
    /// The variant's name, or the enum's for the root and for a region.
    pub ident: &'a Ident,
    /// The dotted names of its ancestors and itself, such as `Running.Searching`. This is stored.
    pub path: String,
    pub kind: Kind,
    pub parent: StateId,
    pub children: Vec<StateId>,
    /// The ID after that of its last descendant.
    pub end: StateId,
    /// The enum that declares it. For the root or a region, the enum of its children.
    pub of: EnumId,
    /// Its variant index and declaration, unless it is the root or a region.
    pub variant: Option<(usize, &'a VariantDecl)>,
    /// Each spelling of its type in the root impl block. A subchart's spellings are not in scope.
    pub written: Vec<&'a Ty>,
    pub edges: Range<EdgeId>,
    pub effects: Vec<EffectId>,
    pub timers: Vec<TimerId>,
    pub defers: Vec<EventId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Leaf,
    Done,
    Failed,
    /// Holds the ID of its initial child.
    Compound(StateId),
    Parallel,
}

pub struct Edge<'a> {
    pub action: Call<'a>,
    pub decl: &'a EdgeDecl,
    pub trigger: Trigger,
    pub sources: Vec<StateId>,
    /// The alternative sets of targets. Empty for an internal transition.
    pub branches: Vec<Vec<TargetRef>>,
    /// Each guard, and whether it is negated.
    pub guards: Vec<(Call<'a>, bool)>,
    pub settles: Vec<EffectId>,
    /// The action's error, if it can fail.
    pub error: Option<&'a ErrorDecl>,
    /// The `T` of the action's `Output<T>`.
    pub output: Option<&'a Ty>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Trigger {
    Event(EventId),
    Outcome(EffectId, OutcomeKind),
    AnyErr,
    Timer(TimerId),
    Done,
    Auto,
}

#[derive(Clone, Copy, PartialEq)]
pub struct TargetRef {
    pub state: StateId,
    pub entry: Entry,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Default,
    History,
    DeepHistory,
}

pub struct Event<'a> {
    pub ident: Ident,
    /// The first function that takes it.
    pub function: &'a FnDecl,
    pub fields: Vec<EventField<'a>>,
    pub model: bool,
    pub sender: Option<Sender>,
    /// Whether an error caused one of its edges to be omitted.
    pub incomplete: bool,
}

pub struct Effect<'a> {
    pub call: Call<'a>,
    pub decl: &'a EffectDecl,
    pub state: StateId,
    /// The function that lists the items of `each`.
    pub items: Option<Call<'a>>,
    pub partition: Option<Call<'a>>,
    pub priority: Option<Call<'a>>,
    pub undo: Option<StateId>,
    pub after: Option<TimerId>,
    /// Whether it returns a `Result`, or an alias whose name ends in `Result`.
    pub fallible: bool,
    /// Whether it succeeds with a model's choice of event.
    pub chooses: bool,
}

impl<'a> Effect<'a> {
    /// The pure functions that its options name.
    pub fn list_helpers(&self) -> impl Iterator<Item = &Call<'a>> {
        [&self.items, &self.partition, &self.priority]
            .into_iter()
            .flatten()
    }
}

pub struct Timer<'a> {
    pub name: String,
    pub state: StateId,
    pub delay: &'a Delay,
    pub computed: Option<Call<'a>>,
    pub effect: Option<EffectId>,
}

/// One of the user's functions, and the argument for each of its parameters.
pub struct Call<'a> {
    pub function: &'a FnDecl,
    pub arguments: Vec<(Argument, &'a Param)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Argument {
    State(StateId),
    Context,
    Meta,
    /// The `Io`, or a reference to the services that it derefs to.
    Io,
    /// A field of the event, the value of an outcome, or an item of `each`.
    Payload(usize),
}

pub fn build<'a>(decl: &'a WorkflowDecl, errors: &mut Errors) -> Chart<'a> {
    let mut chart = Chart {
        decl,
        enums: Vec::new(),
        states: Vec::new(),
        edges: Vec::new(),
        events: Vec::new(),
        effects: Vec::new(),
        timers: Vec::new(),
        hooks: Vec::new(),
        incomplete: decl.broken
            || decl
                .functions
                .iter()
                .any(|f| matches!(f.kind, FunctionKind::Broken { .. })),
        has_ambiguous_enum: false,
        states_by_name: HashMap::new(),
    };
    let functions = (decl.functions.iter())
        .map(|function| ((function.scope, function.name()), function))
        .collect();
    let mut builder = Builder {
        chart: &mut chart,
        scope: ROOT_ENUM,
        context_types: HashMap::new(),
        functions,
        errors,
    };
    builder.add_states();
    if builder.chart.states.len() > 1 {
        builder.add_context_types();
        builder.add_effects();
        builder.add_edges();
        builder.add_hooks();
    }
    chart
}

struct Builder<'a, 'b> {
    chart: &'b mut Chart<'a>,
    /// The scope of the function that is being added, in which its names are resolved.
    scope: EnumId,
    /// By scope.
    context_types: HashMap<EnumId, payloads::ContextTypes>,
    /// By scope and name.
    functions: HashMap<(EnumId, String), &'a FnDecl>,
    errors: &'b mut Errors,
}

impl Builder<'_, '_> {
    /// Reports an error that makes the graph incomplete, and returns `None`.
    fn fail<T>(
        &mut self,
        tokens: impl quote::ToTokens,
        message: impl std::fmt::Display,
        help: impl std::fmt::Display,
    ) -> Option<T> {
        self.errors.add(tokens, message, help);
        self.chart.incomplete = true;
        None
    }
}

impl<'a> Call<'a> {
    pub fn payload(&self) -> impl Iterator<Item = &'a Param> {
        let is_payload = |(argument, _): &&(Argument, _)| matches!(argument, Argument::Payload(_));
        self.arguments
            .iter()
            .filter(is_payload)
            .map(|&(_, param)| param)
    }
}

impl Edge<'_> {
    pub fn name(&self) -> String {
        self.action.function.name()
    }

    pub fn ident(&self) -> &Ident {
        &self.action.function.ident
    }

    pub fn is_internal(&self) -> bool {
        self.branches.is_empty()
    }

    /// Whether it takes a failure or an unknown outcome.
    pub fn takes_failure(&self) -> bool {
        matches!(
            self.trigger,
            Trigger::AnyErr | Trigger::Outcome(_, OutcomeKind::Err | OutcomeKind::Unknown)
        )
    }

    /// Whether it is enabled whenever its trigger occurs while its source is active.
    pub fn is_unconditional(&self) -> bool {
        self.decl.guards.is_empty() && self.decl.max.is_none() && self.sources.len() == 1
    }

    /// Its guards as written.
    pub fn condition(&self) -> Option<String> {
        let guards = self.decl.guards.iter().map(|guard| {
            format!(
                "{}{}",
                if guard.negated { "!" } else { "" },
                crate::parse::name(&guard.ident)
            )
        });
        Some(guards.collect::<Vec<_>>().join(" && ")).filter(|text| !text.is_empty())
    }
}

impl Effect<'_> {
    pub fn name(&self) -> String {
        self.call.function.name()
    }

    /// Whether it may change external state, so that an exit of its state must wait for its outcome.
    pub fn has_side_effects(&self) -> bool {
        self.decl.harmless.is_none() && !self.decl.child
    }
}

impl Event<'_> {
    pub fn name(&self) -> String {
        crate::parse::name(&self.ident)
    }
}

impl State<'_> {
    pub fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    pub fn is_final(&self) -> bool {
        matches!(self.kind, Kind::Done | Kind::Failed)
    }
}
