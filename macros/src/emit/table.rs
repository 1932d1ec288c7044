//! The graph as static rows.

use std::collections::BTreeSet;
use std::time::Duration;

use proc_macro2::TokenStream;
use quote::quote;

use super::constants::{ToSource, get_delay_source};
use super::{Emitter, parse_source};
use crate::model::{
    Counter, DirectTable, Edge, EdgeId, Effect, Entry, Event, Kind, ROOT, RecurringTimers, StateId,
    TargetRef, Timer, Trigger, compute_counters,
};
use crate::parse::{OutcomeKind, Setting, name};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

/// A state, an edge or an event.
enum Row {
    /// A name and numbers, as `PackedRows` in the library defines them.
    Packed(String, [u16; 4]),
    Full(String),
}

impl Row {
    /// `None` if one of `numbers` is too large.
    fn pack(name: &str, numbers: [usize; 4]) -> Option<Self> {
        let [a, b, c, d] = numbers.map(|number| u16::try_from(number).ok());
        Some(Self::Packed(format!("{name:?}"), [a?, b?, c?, d?]))
    }
}

impl Emitter<'_> {
    pub(super) fn emit_table(&self) -> TokenStream {
        let (chart, private) = (self.chart, &self.private);
        let (options, states, edges) = (&chart.decl.options, chart.states.len(), chart.edges.len());
        let counters = compute_counters(self.analysis);
        let (remembered, interpreted) = (
            chart.list_history_states(),
            self.list_interpreted_states(&counters),
        );
        let mut settled_by = vec![Vec::new(); chart.effects.len()];
        for (id, edge) in chart.edges.iter().enumerate() {
            edge.settles
                .iter()
                .for_each(|&effect| settled_by[effect].push(id));
        }
        let state_rows =
            (0..states).map(|id| self.format_state_row(id, remembered.contains(&id), &interpreted));
        let recurring_timers = RecurringTimers::find(self.analysis);
        let timer_rows = (chart.timers.iter().enumerate())
            .map(|(id, timer)| format_timer_row(id, timer, recurring_timers.contains(id)));
        let edge_rows = chart.edges.iter().map(format_edge_row);
        let event_rows =
            (chart.events.iter().zip(chart.compute_event_backups())).map(format_event_row);
        let (gates, counter_rows) = (
            self.list_event_gates(),
            format_slice(counters.iter().map(format_counter_row)),
        );
        let flags = format!(
            "has_automatic_edges: {}, has_history: {}, has_hooks: {}",
            chart.edges.iter().any(|edge| edge.trigger == Trigger::Auto),
            !remembered.is_empty(),
            !chart.hooks.is_empty(),
        );
        let direct = (self.is_valid).then(|| DirectTable::new(chart, &self.slots, &counters));
        let direct = (direct.flatten()).map_or("DirectTable::EMPTY".into(), format_direct_table);
        let table = format!(
            "&Table {{ name: {}, graph: {}, schema: {}, gates: &{gates:?}, counters: {counter_rows}, has_eventless_cycle: {}, {flags}, direct: {direct}, states: {}, edges: {}, events: {}, effects: {}, timers: {} }}",
            match &options.name {
                Some(name) => name.to_source(),
                None => name(chart.states[ROOT].ident).to_source(),
            },
            get_version_source(options.graph.as_ref()),
            get_version_source(options.schema.as_ref()),
            self.has_eventless_cycle,
            format_builder_call(&format!("TableBuilder::<{states}>::states"), state_rows),
            format_builder_call(
                &format!("TableBuilder::<{states}>::edges::<{edges}>"),
                edge_rows
            ),
            format_builder_call(
                &format!("build_event_rows::<{}>", chart.events.len()),
                event_rows
            ),
            format_slice(chart.effects.iter().zip(&settled_by).map(format_effect_row)),
            format_slice(timer_rows),
        );
        let table = parse_source(&table);
        quote! {
            const TABLE: &'static #private::Table = {
                use #private::*;
                #table
            };
        }
    }

    /// The edges with an event trigger that some `only_via` names.
    fn list_event_gates(&self) -> Vec<EdgeId> {
        let chart = self.chart;
        let gates: BTreeSet<_> = (0..chart.states.len())
            .flat_map(|state| chart.find_gates(state))
            .filter(|&edge| matches!(chart.edges[edge].trigger, Trigger::Event(_)))
            .collect();
        gates.into_iter().collect()
    }

    /// The states whose entry or exit needs the interpreter.
    fn list_interpreted_states(&self, counters: &[Counter]) -> BTreeSet<StateId> {
        let chart = self.chart;
        let interpreted = |&id: &StateId| {
            let state = &chart.states[id];
            let plain =
                state.effects.is_empty() && state.timers.is_empty() && state.defers.is_empty();
            let simple =
                |(_, edge): (_, &Edge)| edge.trigger != Trigger::Auto && edge.decl.max.is_none();
            !(state.parent == ROOT && state.is_leaf() && plain && chart.edges_of(id).all(simple))
        };
        let resets = counters.iter().flat_map(|counter| &counter.reset_by);
        (0..chart.states.len())
            .filter(interpreted)
            .chain(resets.map(|&edge| chart.edges[edge].sources[0]))
            .chain(chart.hooks.iter().map(|&(_, state, _)| state))
            .collect()
    }

    fn format_state_row(
        &self,
        id: StateId,
        remembered: bool,
        interpreted: &BTreeSet<StateId>,
    ) -> Row {
        let state = &self.chart.states[id];
        let mut targets = self
            .chart
            .edges_of(id)
            .flat_map(|(_, edge)| edge.branches.iter().flatten());
        let (path, first_edge) = (&state.path, state.edges.start);
        let has_details =
            !(state.effects.is_empty() && state.timers.is_empty() && state.defers.is_empty());
        let needs_interpreter = interpreted.contains(&id)
            || targets.any(|target_ref| interpreted.contains(&target_ref.state));
        let slot = self.slots.first_slots[id];
        if state.kind == Kind::Leaf
            && !has_details
            && !remembered
            && let Some(row) = Row::pack(
                path,
                [state.parent, slot, first_edge, needs_interpreter.into()],
            )
        {
            return row;
        }
        let kind = match state.kind {
            Kind::Leaf => "Leaf".into(),
            Kind::Done => "Done".into(),
            Kind::Failed => "Failed".into(),
            Kind::Compound(initial) => format!("Compound({initial})"),
            Kind::Parallel => "Parallel".into(),
        };
        Row::Full(format!(
            "StateRow {{ name: {path:?}, kind: Kind::{kind}, parent: {}, end: {}, slot: {slot}, first_edge: {first_edge}, \
             details: Some(&StateDetails {{ effects: &{:?}, timers: &{:?}, defers: &{:?}, has_history: {remembered} }}) }}",
            state.parent, state.end, state.effects, state.timers, state.defers,
        ))
    }
}

fn pack_edge_row(edge: &Edge) -> Option<Row> {
    let (trigger_kind, id) = match edge.trigger {
        Trigger::Event(event) => (0, event),
        Trigger::Outcome(effect, OutcomeKind::Ok) => (1, effect),
        Trigger::Outcome(effect, OutcomeKind::Err) => (2, effect),
        Trigger::Timer(timer) => (3, timer),
        _ => return None,
    };
    if let ([source], [target_refs]) = (&edge.sources[..], &edge.branches[..])
        && let [target_ref] = target_refs[..]
        && target_ref.entry == Entry::Default
        && edge.is_unconditional()
        && edge.error.is_none()
    {
        return Row::pack(&edge.name(), [trigger_kind, id, *source, target_ref.state]);
    }
    None
}

fn format_edge_row(edge: &Edge) -> Row {
    if let Some(row) = pack_edge_row(edge) {
        return row;
    }
    let trigger = match edge.trigger {
        Trigger::Event(event) => format!("Event({event})"),
        Trigger::Outcome(effect, OutcomeKind::Ok) => format!("Ok({effect})"),
        Trigger::Outcome(effect, OutcomeKind::Err) => format!("Err({effect})"),
        Trigger::Outcome(effect, OutcomeKind::Unknown) => format!("Unknown({effect})"),
        Trigger::AnyErr => "AnyErr".into(),
        Trigger::Timer(timer) => format!("Timer({timer})"),
        Trigger::Done => "Done".into(),
        Trigger::Auto => "Auto".into(),
    };
    let target_ref = |TargetRef { state, entry }: &TargetRef| match entry {
        Entry::Default => format!("TargetRef::State({state})"),
        Entry::History => format!("TargetRef::History({state})"),
        Entry::DeepHistory => format!("TargetRef::DeepHistory({state})"),
    };
    Row::Full(format!(
        "EdgeRow {{ name: {:?}, trigger: Trigger::{trigger}, sources: &{:?}, branches: {}, guard: {:?}, max: {}, is_fallible: {} }}",
        edge.name(),
        edge.sources,
        format_slice(
            edge.branches
                .iter()
                .map(|target_refs| format_slice(target_refs.iter().map(target_ref)))
        ),
        edge.condition(),
        edge.decl.max.to_source(),
        edge.error.is_some(),
    ))
}

fn format_direct_table(table: DirectTable) -> String {
    let columns = [
        ("candidates", table.candidates),
        ("edges", table.edges),
        ("states", table.states),
        ("default_leaves", table.default_leaves),
        ("unrolled_events", table.unrolled_events),
    ];
    let fields = columns.map(|(field, numbers)| format!("{field}: {}, ", format_chunks(&numbers)));
    format!(
        "DirectTable {{ {} needs_lookup: {}, has_successors: {}, needs_interpreter: {} }}",
        fields.concat(),
        table.needs_lookup,
        table.has_successors,
        table.needs_interpreter,
    )
}

fn format_counter_row(Counter { edge, reset_by }: &Counter) -> String {
    format!("CounterRow {{ edge: {edge}, reset_by: &{reset_by:?} }}")
}

fn format_event_row((event, needs_backup): (&Event, bool)) -> Row {
    if event.fields.is_empty()
        && event.sender.is_none()
        && let Some(row) = Row::pack(
            &event.name(),
            [event.model.into(), needs_backup.into(), 0, 0],
        )
    {
        return row;
    }
    let fields: Vec<_> = event
        .fields
        .iter()
        .map(|field| (name(&field.ident), field.type_text()))
        .collect();
    let sender = (event.sender).map_or("None".into(), |sender| format!("Some(Sender::{sender:?})"));
    Row::Full(format!(
        "EventRow {{ name: {:?}, fields: &{fields:?}, model: {}, sender: {sender}, needs_backup: {needs_backup} }}",
        event.name(),
        event.model
    ))
}

fn format_effect_row((effect, settled_by): (&Effect, &Vec<EdgeId>)) -> String {
    let decl = effect.decl;
    let kind = if decl.child {
        "Child"
    } else if decl.harmless.is_some() {
        "Harmless"
    } else {
        "SideEffecting"
    };
    let retry = decl.retry.as_ref().map_or("None".into(), |retry| {
        let backoff = retry.backoff.to_source();
        let longest = retry.max_backoff.as_ref().map_or_else(
            || format!("get_default_max_backoff({backoff})"),
            ToSource::to_source,
        );
        format!(
            "Some(Retry {{ attempts: {}, backoff: {backoff}, max_backoff: {longest} }})",
            retry.attempts.to_source()
        )
    });
    // Heartbeats bound an attempt that has no `timeout`, so that it may take as long as it needs.
    let default_timeout = match decl.heartbeat_timeout {
        Some(_) => Duration::MAX,
        None => DEFAULT_TIMEOUT,
    };
    let (timeout, heartbeat_timeout) = (decl.timeout.as_ref(), decl.heartbeat_timeout.to_source());
    format!(
        "EffectRow {{ name: {:?}, state: {}, kind: EffectKind::{kind}, retry: {retry}, timeout: {}, queue: {}, \
         heartbeat_timeout: {heartbeat_timeout}, each: {}, undo: {:?}, settled_by: &{settled_by:?}, after: {:?} }}",
        effect.name(),
        effect.state,
        timeout.map_or_else(|| default_timeout.to_source(), ToSource::to_source),
        decl.queue.to_source(),
        decl.each.is_some(),
        effect.undo,
        effect.after,
    )
}

fn format_timer_row(
    id: usize,
    Timer {
        name,
        state,
        delay,
        computed,
        effect,
        ..
    }: &Timer,
    is_recurring: bool,
) -> String {
    let is_rate_checked = is_recurring && computed.is_some();
    format!(
        "TimerRow {{ name: {name:?}, state: {state}, delay: {}, effect: {effect:?}, is_rate_checked: {is_rate_checked} }}",
        get_delay_source(id, delay)
    )
}

fn get_version_source(version: Option<&Setting<u32>>) -> String {
    version.map_or_else(|| "1".into(), ToSource::to_source)
}

/// A reference to the array that `builder` makes of `rows`. The local variable keeps the call from being
/// promoted to a constant of its own, which `cargo check` would evaluate.
fn format_builder_call(builder: &str, rows: impl Iterator<Item = Row>) -> String {
    let (mut names, mut numbers, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for (index, row) in rows.enumerate() {
        match row {
            Row::Packed(name, row_numbers) => {
                names.push(name);
                numbers.extend(row_numbers);
            }
            Row::Full(row) => others.push(format!("({index}, {row})")),
        }
    }
    format!(
        "&{{ let __rows = {builder}(&PackedRows {{ names: &[{}], numbers: {} }}, &[{}]); __rows }}",
        names.join(", "),
        format_chunks(&numbers),
        others.join(", ")
    )
}

/// A slice of byte arrays that holds `numbers` in little-endian order.
fn format_chunks(numbers: &[u16]) -> String {
    let bytes: Vec<_> = numbers
        .iter()
        .flat_map(|number| number.to_le_bytes())
        .collect();
    format!(
        "{}.as_chunks().0",
        proc_macro2::Literal::byte_string(&bytes)
    )
}

fn format_slice(items: impl Iterator<Item = String>) -> String {
    format!("&[{}]", items.collect::<Vec<_>>().join(", "))
}
