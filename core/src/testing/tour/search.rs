//! A search through snapshots, with no engine.
//!
//! It expands first the nodes whose step took a new transition, then those with a new set of states,
//! and then the rest. So regions are covered one after another, and not in every combination.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;

use super::Input;
use crate::engine::Error;
use crate::engine::definition::input::{EncodedInput, Payload};
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::snapshot::{ErasedSnapshot, SharedSnapshot};
use crate::engine::definition::workflow::{StepInput, WorkflowDefinition};
use crate::engine::format::history::EffectResults;
use crate::machine::table::{EffectId, Ids, ROOT};
use crate::machine::{Meta, Outcome, Timestamp, Trace};
use crate::testing::clock::START_TIME_MS;
use crate::testing::coverage::{Transition, list_all_transitions, list_step_transitions};

const MAX_SNAPSHOTS: usize = 20_000;
/// The most steps that may follow an input at once.
const MAX_IMMEDIATE_STEPS: usize = 1000;

/// A start, and each input with the state that it leads to. The first state has no input.
pub(super) struct Route {
    pub start: EncodedInput,
    pub states: Vec<(Option<Input>, SearchState)>,
}

/// A run between two inputs.
#[derive(Clone)]
pub(super) struct SearchState {
    pub snapshot: SharedSnapshot,
    pub now: Timestamp,
}

impl SearchState {
    pub fn format_leaves(&self) -> String {
        let (table, leaves) = (self.snapshot.table(), self.snapshot.leaves());
        let names: Vec<_> = leaves.iter().map(|&leaf| table.states[leaf].name).collect();
        names.join(" + ")
    }
}

impl Input {
    fn format_label(&self, from: &SearchState) -> String {
        let table = from.snapshot.table();
        match *self {
            Self::Event(event, _) => table.events[event].name.to_owned(),
            Self::Outcome(effect, kind, _) => format!("{}.{kind}", table.effects[effect].name),
            Self::Wait => find_next_timer(&*from.snapshot)
                .map(|(timer, _)| format!("after {}", table.timers[timer].delay))
                .unwrap_or_default(),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = None;
        for (input, state) in &self.states {
            if let Some((input, from)) = input.as_ref().zip(last) {
                write!(f, " --{}--> ", input.format_label(from))?;
            }
            f.write_str(&state.format_leaves())?;
            last = Some(state);
        }
        Ok(())
    }
}

struct Node {
    state: SearchState,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Origin {
    Start(usize),
    Step { node: usize, input: usize },
}

struct Search<'a> {
    starts: &'a [EncodedInput],
    inputs: &'a [Input],
    nodes: Vec<Node>,
    /// The nodes to expand, in three priorities, highest first.
    frontiers: [VecDeque<usize>; 3],
    /// The nodes whose step took a new transition.
    goals: BTreeSet<usize>,
    missing: BTreeSet<Transition>,
    configurations: BTreeSet<Ids>,
    digests: BTreeSet<u64>,
}

pub(super) fn find_routes(
    definition: &WorkflowDefinition,
    starts: &[EncodedInput],
    inputs: &[Input],
) -> Result<Vec<Route>, Error> {
    let mut search = Search {
        starts,
        inputs,
        nodes: Vec::new(),
        frontiers: Default::default(),
        goals: BTreeSet::new(),
        missing: list_all_transitions(definition.table),
        configurations: BTreeSet::new(),
        digests: BTreeSet::new(),
    };
    for (index, start) in starts.iter().enumerate() {
        search.add_node(
            Macrostep::from_start(definition, start)?,
            Origin::Start(index),
        );
    }
    while !search.missing.is_empty()
        && search.nodes.len() < MAX_SNAPSHOTS
        && let Some(node) = search.frontiers.iter_mut().find_map(VecDeque::pop_front)
    {
        for (index, input) in inputs.iter().enumerate() {
            let from = &search.nodes[node].state;
            let macrostep = Macrostep::from_input(definition, from, input).map_err(|error| {
                let (route, input) = (search.build_route(node), input.format_label(from));
                Error::invalid("the path", format!("{route} fails at `{input}`: {error}"))
            })?;
            search.add_node(macrostep, Origin::Step { node, input: index });
        }
    }
    // A goal that is an ancestor of another needs no route of its own.
    let intermediate_nodes: BTreeSet<_> = (search.goals.iter())
        .flat_map(|&goal| search.ancestors_inclusive(goal).skip(1))
        .collect();
    let ends = search.goals.difference(&intermediate_nodes);
    Ok(ends.map(|&end| search.build_route(end)).collect())
}

impl Search<'_> {
    fn add_node(&mut self, macrostep: Option<Macrostep<'_>>, origin: Origin) {
        let Some(Macrostep {
            state,
            taken,
            digest,
            ..
        }) = macrostep
        else {
            return;
        };
        let missing_count = self.missing.len();
        for transition in &taken {
            self.missing.remove(transition);
        }
        let novelty = [
            self.missing.len() < missing_count,
            self.configurations.insert(state.snapshot.leaves()),
            self.digests.insert(digest),
        ];
        if let Some(rank) = novelty.iter().position(|&is_new| is_new) {
            let node = self.nodes.len();
            self.goals.extend((rank == 0).then_some(node));
            self.frontiers[rank].push_back(node);
            self.nodes.push(Node { state, origin });
        }
    }

    fn ancestors_inclusive(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| match self.nodes[node].origin {
            Origin::Start(_) => None,
            Origin::Step { node, .. } => Some(node),
        })
    }

    fn build_route(&self, end: usize) -> Route {
        let (mut start, mut states) = (0, Vec::new());
        for Node { state, origin } in self.ancestors_inclusive(end).map(|node| &self.nodes[node]) {
            let input = match *origin {
                Origin::Start(index) => {
                    start = index;
                    None
                }
                Origin::Step { input, .. } => Some(self.inputs[input].clone()),
            };
            states.push((input, state.clone()));
        }
        states.reverse();
        Route {
            start: self.starts[start].clone(),
            states,
        }
    }
}

/// One input, and the steps that the engine would take right after it. `None` stands for an input
/// that it would refuse or hold.
struct Macrostep<'a> {
    definition: &'a WorkflowDefinition,
    state: SearchState,
    taken: Vec<Transition>,
    digest: u64,
    /// The fan-outs that have started with no items.
    empty_fan_outs: Vec<EffectId>,
}

impl<'a> Macrostep<'a> {
    fn new(definition: &'a WorkflowDefinition, state: SearchState) -> Self {
        Self {
            definition,
            state,
            taken: Vec::new(),
            digest: 0,
            empty_fan_outs: Vec::new(),
        }
    }

    fn from_start(
        definition: &'a WorkflowDefinition,
        start: &EncodedInput,
    ) -> Result<Option<Self>, Error> {
        let (now, mut trace) = (
            Timestamp::from_millis(START_TIME_MS.cast_signed()),
            Trace::default(),
        );
        let meta = Meta {
            now,
            ..Meta::default()
        };
        let snapshot = definition.start(&start.payload.bytes, &meta, &mut trace)?;
        let mut macrostep = Self::new(definition, SearchState { snapshot, now });
        macrostep.record_step(&trace)?;
        macrostep.run_to_completion()
    }

    fn from_input(
        definition: &'a WorkflowDefinition,
        from: &SearchState,
        input: &Input,
    ) -> Result<Option<Self>, Error> {
        let (mut macrostep, snapshot) = (Self::new(definition, from.clone()), &*from.snapshot);
        let is_applied = match input {
            Input::Event(event, encoded) => {
                definition
                    .table
                    .accepted(&snapshot.leaves())
                    .any(|other| other == *event)
                    && macrostep.apply_step(StepInput::Event(&encoded.payload.bytes, ROOT))?
            }
            Input::Outcome(effect, _, outcome) => {
                let results = match outcome {
                    Ok(payload) => EffectResults::One(payload.bytes.clone()),
                    Err(doubt) => EffectResults::One(
                        Payload::from_untyped_outcome(&Outcome::Unknown(*doubt)).bytes,
                    ),
                };
                snapshot.awaited().contains(effect)
                    && macrostep.apply_step(StepInput::Outcome(*effect, &results))?
            }
            Input::Wait => find_next_timer(snapshot)
                .map(|(_, deadline)| macrostep.state.now = deadline)
                .is_some(),
        };
        if is_applied {
            macrostep.run_to_completion()
        } else {
            Ok(None)
        }
    }

    fn run_to_completion(mut self) -> Result<Option<Self>, Error> {
        for _ in 0..MAX_IMMEDIATE_STEPS {
            let snapshot = &*self.state.snapshot;
            self.empty_fan_outs
                .retain(|effect| snapshot.awaited().contains(effect));
            let is_applied = match find_next_timer(snapshot)
                .filter(|&(_, deadline)| deadline <= self.state.now)
            {
                Some((timer, _)) => self.apply_step(StepInput::Timer(timer))?,
                None if self.empty_fan_outs.is_empty() => return Ok(Some(self)),
                None => {
                    let effect = self.empty_fan_outs.remove(0);
                    self.apply_step(StepInput::Outcome(effect, &EffectResults::Each(Vec::new())))?
                }
            };
            if !is_applied {
                break;
            }
        }
        Ok(None)
    }

    /// Applies `input`, and returns false if the engine would refuse or hold it.
    fn apply_step(&mut self, input: StepInput<'_>) -> Result<bool, Error> {
        let (definition, mut trace) = (self.definition, Trace::default());
        let meta = Meta {
            now: self.state.now,
            attempts: u32::from(matches!(
                input,
                StepInput::Outcome(_, EffectResults::One(_))
            )),
            ..Meta::default()
        };
        self.state.snapshot = match definition.step(&*self.state.snapshot, input, &meta, &mut trace)
        {
            Err(Error::Refused(_)) => return Ok(false),
            snapshot => snapshot?,
        };
        // A compensation is never cancelled.
        if trace
            .cancelled
            .iter()
            .any(|&effect| definition.effects[effect].enclosing_undo_state.is_some())
        {
            return Ok(false);
        }
        self.record_step(&trace).map(|()| true)
    }

    fn record_step(&mut self, trace: &Trace) -> Result<(), Error> {
        let WorkflowDefinition { table, effects, .. } = self.definition;
        let encoded = catch_user_panic(|| Ok(self.state.snapshot.encode()?))?;
        for &effect in trace
            .started
            .iter()
            .filter(|&&effect| table.effects[effect].each)
        {
            if catch_user_panic(|| Ok(effects[effect].code.list_items(&encoded.snapshot)?))?
                .is_empty()
            {
                self.empty_fan_outs.push(effect);
            }
        }
        (self.state.snapshot, self.digest) = (encoded.snapshot, encoded.digest.0);
        self.taken
            .extend(list_step_transitions(table, &trace.edges, &trace.branches));
        Ok(())
    }
}

fn find_next_timer(snapshot: &dyn ErasedSnapshot) -> Option<(usize, Timestamp)> {
    snapshot
        .deadlines()
        .into_iter()
        .min_by_key(|&(timer, deadline)| (deadline, timer))
}
