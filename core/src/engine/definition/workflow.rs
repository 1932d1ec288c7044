//! One version of any workflow.

use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::effect::{ChildEffect, ErasedEffect, FunctionEffect, SharedServices};
use super::index::IndexSet;
use super::input::{EncodedInput, StartInput};
use super::instantiation::WorkflowType;
use super::migration::{Migration, MigrationResult};
use super::panic::catch_user_panic;
use super::snapshot::{
    ErasedInput, ErasedSnapshot, SharedSnapshot, downcast_snapshot, get_version,
};
use crate::data::{self, DataError, ErasedType, Keyring};
use crate::engine::config::policy::EffectSettings;
use crate::engine::error::Error;
use crate::engine::format::encoding::pack;
use crate::engine::format::history::{EffectResults, StoredEvent, VersionNumbers};
use crate::machine::call::extract_state;
use crate::machine::table::{EffectId, EffectRow, EventRow, Kind, ROOT, StateId, Table, TimerId};
use crate::machine::visitor::{EffectCardinality, EffectVisitor, Perform, StartChild};
use crate::machine::{Advice, Data, Graph, Meta, Snapshot, StateOf, Stored, Trace};
use crate::store::{Attachments, Version};

type SnapshotResult = Result<SharedSnapshot, Error>;
/// Calls users' code. `None` if the snapshot is of another workflow.
type SnapshotFunction<T> = Box<dyn Fn(&SharedSnapshot) -> Option<T> + Send + Sync>;
type JsonEncoder = fn(&Value, &Keyring) -> Result<EncodedInput, DataError>;

/// The input of a step, as it is stored.
#[derive(Clone, Copy)]
pub(crate) enum StepInput<'a> {
    /// An encoded event, and the state whose region may take it. [`ROOT`] stands for all regions.
    Event(&'a [u8], StateId),
    Outcome(EffectId, &'a EffectResults),
    Timer(TimerId),
}

// Keeps the fields off the cache line of the reference count, which every step writes.
#[repr(align(128))]
pub(crate) struct WorkflowDefinition {
    pub version: Version,
    pub table: &'static Table,
    pub graph: Graph,
    /// Distinguishes two builds that give the same number to different graphs.
    pub graph_fingerprint: u32,
    /// In the table's order.
    pub effects: Vec<EffectDefinition>,
    pub indexes: IndexSet,
    /// Whether any effect has a `partition` or a `priority`.
    pub has_placements: bool,
    /// `None` where the workflow's effects do not run.
    pub services: Option<SharedServices>,
    pub outgoing_migration: Option<Migration>,
    /// The migrations that lead to this version, directly or not.
    pub incoming_migrations: Vec<Migration>,
    pub workflow_type: WorkflowType,
    pub snapshot_type: ErasedType,
    pub event_type: ErasedType,
    #[cfg(feature = "web")]
    pub event_schema: data::schema::SchemaSource,
    decode_lossless: fn(&[u8]) -> SnapshotResult,
    decode_lossy: fn(&[u8]) -> SnapshotResult,
    verify_event: fn(&[u8]) -> Result<(), DataError>,
    start: fn(&[u8], &Meta, &mut Trace) -> SnapshotResult,
    encode_json_start: JsonEncoder,
    encode_json_event: JsonEncoder,
}

pub(crate) struct EffectDefinition {
    pub code: Box<dyn ErasedEffect>,
    pub settings: EffectSettings,
    /// The `undo` state that the effect lies in, if it is a compensation.
    pub enclosing_undo_state: Option<StateId>,
    pub get_partition: Option<SnapshotFunction<String>>,
    pub get_priority: Option<SnapshotFunction<u8>>,
    /// Lazy, because a workflow may be its own child.
    child: Option<LazyLock<Arc<WorkflowDefinition>>>,
}

impl EffectDefinition {
    pub fn has_placement(&self) -> bool {
        self.get_partition.is_some() || self.get_priority.is_some()
    }

    /// The workflow that it runs as a child.
    pub fn child_definition(&self) -> Option<&Arc<WorkflowDefinition>> {
        self.child.as_deref()
    }
}

impl WorkflowDefinition {
    pub fn new<W: Stored>() -> Self {
        let graph = W::graph();
        let mut collector = EffectCollector {
            table: W::TABLE,
            effects: Vec::new(),
        };
        W::effects(&mut collector);
        Self {
            version: get_version(W::TABLE),
            table: W::TABLE,
            graph_fingerprint: compute_fingerprint(&graph),
            graph,
            has_placements: collector
                .effects
                .iter()
                .any(EffectDefinition::has_placement),
            effects: collector.effects,
            indexes: IndexSet::new::<W>(),
            services: None,
            outgoing_migration: None,
            incoming_migrations: Vec::new(),
            workflow_type: WorkflowType::new::<W>(),
            snapshot_type: data::erase_type::<Snapshot<W>>(),
            event_type: data::erase_type::<W::Event>(),
            #[cfg(feature = "web")]
            event_schema: data::schema::SchemaSource::new::<W::Event>(),
            decode_lossless: |bytes| Ok(Arc::new(data::decode_lossless::<Snapshot<W>>(bytes)?)),
            decode_lossy: |bytes| Ok(Arc::new(data::decode::<Snapshot<W>>(bytes)?)),
            verify_event: |bytes| data::decode_lossless::<W::Event>(bytes).map(drop),
            start: start::<W>,
            encode_json_start: |json, keys| {
                EncodedInput::new(&data::from_json::<StartInput<W>>(json)?, keys)
            },
            encode_json_event: |json, keys| {
                EncodedInput::new(&data::from_json::<W::Event>(json)?, keys)
            },
        }
    }

    /// Decodes a snapshot that may be written again, and so must not lose a field.
    pub fn decode_lossless(&self, bytes: &[u8]) -> SnapshotResult {
        catch_user_panic(|| (self.decode_lossless)(bytes))
    }

    /// Decodes a snapshot for reading only, ignoring fields that this build's types lack.
    pub fn decode_lossy(&self, bytes: &[u8]) -> SnapshotResult {
        catch_user_panic(|| (self.decode_lossy)(bytes))
    }

    /// Fails unless a stored event decodes without losing a field.
    pub fn verify_event(&self, bytes: &[u8]) -> Result<(), Error> {
        catch_user_panic(|| Ok((self.verify_event)(bytes)?))
    }

    /// Fails unless each of an effect's stored results decodes without losing a field.
    pub fn verify_results(&self, effect: EffectId, results: &EffectResults) -> Result<(), Error> {
        let results = match results {
            EffectResults::One(result) => std::slice::from_ref(result),
            EffectResults::Each(results) => results,
        };
        let code = &self.effects[effect].code;
        catch_user_panic(|| {
            Ok(results
                .iter()
                .try_for_each(|result| code.verify_result(result))?)
        })
    }

    /// Computes a run's first snapshot.
    pub fn start(&self, input: &[u8], meta: &Meta, trace: &mut Trace) -> SnapshotResult {
        catch_user_panic(|| (self.start)(input, meta, trace))
    }

    /// Whether a first step that takes `edge_count` edges leaves the start's context and state as
    /// its snapshot. The input has no state if the first state is parallel.
    pub fn preserves_start_input(&self, edge_count: usize) -> bool {
        edge_count == 0 && self.table.states[find_first_state(self.table)].kind != Kind::Parallel
    }

    /// Computes the snapshot that follows `snapshot`.
    pub fn step(
        &self,
        snapshot: &dyn ErasedSnapshot,
        input: StepInput<'_>,
        meta: &Meta,
        trace: &mut Trace,
    ) -> SnapshotResult {
        catch_user_panic(|| {
            let input = match input {
                StepInput::Event(bytes, scope) => ErasedInput::Event(bytes, scope),
                StepInput::Outcome(effect, results) => {
                    ErasedInput::Outcome(self.effects[effect].code.decode_outcome(results)?)
                }
                StepInput::Timer(timer) => ErasedInput::Timer(timer),
            };
            snapshot.step(input, meta, trace)
        })
    }

    pub fn find_effect(&self, name: &str) -> Option<(EffectId, &'static EffectRow)> {
        let mut rows = self.table.effects.iter().enumerate();
        rows.find(|(_, row)| row.name == name)
    }

    pub fn find_event(&self, name: &str) -> Option<&'static EventRow> {
        self.table.events.iter().find(|row| row.name == name)
    }

    /// Converts an event of an earlier `version` to this one, as far as migrations lead from there,
    /// and adds to `attachments` what the event then refers to.
    pub fn upgrade_event(
        &self,
        event: &mut StoredEvent,
        version: &mut VersionNumbers,
        attachments: &mut Attachments,
    ) -> MigrationResult<()> {
        let migrations = &self.incoming_migrations;
        while let Some(migration) = migrations
            .iter()
            .find(|next| next.from.numbers() == *version)
        {
            if let Some((name, payload)) = migration.migrate_event(&event.value)? {
                (event.name, event.value) = (name, payload.bytes);
                attachments.merge(payload.attachments);
            }
            *version = migration.to.numbers();
        }
        *version = self.version.numbers().max(*version);
        Ok(())
    }

    /// A null `state` stands for the first state, if that needs no data.
    pub fn encode_json_start(
        &self,
        context: &Value,
        state: &Value,
        keys: &Keyring,
    ) -> Result<EncodedInput, Error> {
        let encode = |state: &Value| {
            let json = json!({"context": context, "state": state});
            catch_user_panic(|| Ok((self.encode_json_start)(&json, keys)?))
        };
        let first_state = &self.table.states[find_first_state(self.table)];
        if !state.is_null() || first_state.kind == Kind::Parallel {
            return encode(state);
        }
        let mut path = first_state.name.rsplit('.');
        let leaf = path.next().unwrap_or_default();
        let nest = |inner| {
            path.clone()
                .fold(inner, |inner, outer| json!({outer: inner}))
        };
        encode(&nest(json!(leaf))).or_else(|_| encode(&nest(json!({leaf: {}}))))
    }

    pub fn encode_json_event(
        &self,
        event: &EventRow,
        fields: &Value,
        keys: &Keyring,
    ) -> Result<EncodedInput, Error> {
        let no_fields = Map::new();
        let fields = match fields {
            Value::Null => &no_fields,
            Value::Object(fields) => fields,
            _ => {
                let reason = format!("of `{}` must be a JSON object of its fields", event.name);
                return Err(Error::invalid("the payload", reason));
            }
        };
        let known_names: Vec<_> = event.fields.iter().map(|&(name, _)| name).collect();
        if let Some(name) = fields
            .keys()
            .find(|name| !known_names.contains(&name.as_str()))
        {
            let event = event.name;
            let reason =
                format!("has a field {name:?}, but those of `{event}` are {known_names:?}");
            return Err(Error::invalid("the payload", reason));
        }
        let json = match event.fields {
            [] => json!(event.name),
            _ => json!({event.name: fields}),
        };
        catch_user_panic(|| Ok((self.encode_json_event)(&json, keys)?))
    }
}

fn start<W: Stored>(input: &[u8], meta: &Meta, trace: &mut Trace) -> SnapshotResult {
    let StartInput::<W> { context, state } = data::decode(input)?;
    // Only a parallel state starts without a value of the enum, and it takes none.
    let is_parallel = W::TABLE.states[W::Start::id()].kind == Kind::Parallel;
    let start = (!is_parallel || state.is_none()).then(|| extract_state(state));
    let start = (start.flatten()).ok_or_else(|| build_wrong_start_error(W::TABLE))?;
    Ok(Arc::new(Snapshot::<W>::begin(
        context,
        start,
        meta,
        Some(trace),
    )?))
}

fn build_wrong_start_error(table: &Table) -> Error {
    let first_state = table.states[find_first_state(table)].name;
    Error::invalid("the state to start in", format!("must be `{first_state}`"))
}

fn compute_fingerprint(graph: &Graph) -> u32 {
    xxh3_64(&pack(&graph.facts())) as u32
}

/// The initial leaf, or the first parallel state on the path to it.
fn find_first_state(table: &Table) -> StateId {
    let mut state = ROOT;
    while let Kind::Compound(initial) = table.states[state].kind {
        state = initial;
    }
    state
}

fn erase_function<W: Stored, T: 'static>(function: fn(&Snapshot<W>) -> T) -> SnapshotFunction<T> {
    Box::new(move |snapshot| Some(function(&*downcast_snapshot::<W>(snapshot)?)))
}

/// Visits a workflow's effects in the table's order.
struct EffectCollector {
    table: &'static Table,
    effects: Vec<EffectDefinition>,
}

impl EffectCollector {
    fn push(
        &mut self,
        code: Box<dyn ErasedEffect>,
        child: Option<fn() -> Arc<WorkflowDefinition>>,
    ) {
        let rows = self.table.effects;
        let mut ancestors = self
            .table
            .ancestors_inclusive(rows[self.effects.len()].state);
        self.effects.push(EffectDefinition {
            code,
            enclosing_undo_state: ancestors
                .find(|&state| rows.iter().any(|row| row.undo == Some(state))),
            settings: EffectSettings::from_row(&rows[self.effects.len()]),
            get_partition: None,
            get_priority: None,
            child: child.map(LazyLock::new),
        });
    }
}

impl<W: Stored> EffectVisitor<W> for EffectCollector {
    fn effect<I: Data, T: Data, E: Data>(
        &mut self,
        cardinality: EffectCardinality<W, I, T, E>,
        perform: Perform<W, I, T, E>,
        classify_error: fn(&E) -> Advice,
    ) {
        let code = FunctionEffect {
            cardinality,
            perform,
            classify_error,
        };
        self.push(Box::new(code), None);
    }

    fn partition(&mut self, get_partition: fn(&Snapshot<W>) -> String) {
        if let Some(effect) = self.effects.last_mut() {
            effect.get_partition = Some(erase_function(get_partition));
        }
    }

    fn priority(&mut self, get_priority: fn(&Snapshot<W>) -> u8) {
        if let Some(effect) = self.effects.last_mut() {
            effect.get_priority = Some(erase_function(get_priority));
        }
    }

    fn child<I: Data, C: Stored>(
        &mut self,
        cardinality: EffectCardinality<W, I, C, C>,
        start: StartChild<W, I, C>,
    ) {
        let code = Box::new(ChildEffect { cardinality, start });
        self.push(code, Some(|| Arc::new(WorkflowDefinition::new::<C>())));
    }
}
