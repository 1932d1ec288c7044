//! The current state of one run, for display. It needs none of the workflow's types.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::engine::Engine;
use super::history::decode_event_fields;
use super::list::RunSummary;
use super::search::query::Query;
use crate::data;
use crate::engine::error::{Error, Park};
use crate::engine::format::checkpoint::{Checkpoint, HeldRequest};
use crate::engine::format::encoding::is_default;
use crate::engine::format::ids::{compute_idempotency_key, format_child_id};
use crate::engine::format::invocation::{EffectInvocation, EffectItem, ItemStatus};
use crate::engine::format::token::Token;
use crate::engine::format::visit::list_leaves;
use crate::engine::run::LoadedRun;
use crate::engine::time::millis_to_timestamp;
use crate::machine::graph::{Edge, Safety, Trigger};
use crate::machine::table::is_within;
use crate::machine::{Doubt, Graph, ModelUsage, Timestamp, Usage};
use crate::store::Name;

/// The most children of one fan-out that a view names.
const MAX_CHILDREN_SHOWN: u32 = 100;

/// A run's current state, and what can be done with it. Secrets are redacted.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunView {
    /// What a list shows of it.
    #[serde(flatten)]
    pub summary: RunSummary,
    /// Its active states in document order.
    pub active: Vec<ActiveState>,
    /// The workflow's enum.
    pub state: Value,
    /// The context.
    pub context: Value,
    /// The result of each [projection](crate::engine::Builder::project) that this engine has for it.
    pub projections: BTreeMap<&'static str, Value>,
    /// The events that have an edge now, once for each region that has one. A guard may still refuse them.
    pub accepted: Vec<Accepted>,
    /// The timers that are set, earliest first.
    pub timers: Vec<TimerView>,
    /// When a [delayed start](crate::engine::StartOptions::delay) is due, until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starts_at: Option<Timestamp>,
    /// The effects and child runs that have started, and whose outcome no step has taken.
    pub effects: Vec<EffectView>,
    /// The events that were acknowledged and wait to be applied.
    pub held: Vec<HeldEvent>,
    /// Why it is parked.
    pub parked: Option<Park>,
    /// The model tokens that it and its descendants have spent.
    pub usage: Usage,
    /// The part of `usage` for which the model is known, with cached and reasoning tokens.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub usage_by_model: Vec<ModelUsage>,
    /// The length of its history.
    pub entries: u64,
    /// The last entry of its history that changed its state, its status or an effect in doubt. Pass
    /// it to [`at_step`](crate::engine::Dispatch::at_step) to act only on what this view shows.
    pub step: u64,
}

/// One visit to one state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ActiveState {
    /// The state's path.
    pub name: Name,
    /// Whether it has no substates.
    pub leaf: bool,
    /// The token of this visit.
    pub token: Token,
}

/// An event that a run accepts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Accepted {
    /// Its name.
    pub event: String,
    /// The name and the written Rust type of each field.
    pub fields: Vec<(String, String)>,
    /// The path of the state that accepts it.
    pub state: Name,
    /// The token of the visit to that state.
    pub token: Token,
}

/// A timer that is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TimerView {
    /// The name of its action.
    pub name: String,
    /// Its deadline.
    pub due: Timestamp,
}

/// An effect or a child run that is in flight.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EffectView {
    /// Its name.
    pub name: Name,
    /// How many items it has: one, unless it is a fan-out.
    pub items: u32,
    /// How many of them have a result.
    pub settled: u32,
    /// How many of those results are failures, in a fan-out.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_count: u32,
    /// The items that are open.
    pub attempts: Vec<AttemptView>,
    /// The IDs of its first hundred child runs.
    pub children: Vec<String>,
}

/// One open item of an effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AttemptView {
    /// Its idempotency key.
    pub key: String,
    /// Its index, in a fan-out.
    pub item: Option<u32>,
    /// How many attempts have been started.
    pub attempt: u32,
    /// The most that there will be, if the workflow is registered here.
    pub limit: Option<u32>,
    /// The queue that admits them.
    pub queue: Option<&'static str>,
    /// Its partition's key in that queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// Its priority in that queue, if the effect has a `partition` or a `priority`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    /// Its status.
    pub stage: Stage,
    /// When the running attempt began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// The last heartbeat that is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<HeartbeatView>,
}

/// One [heartbeat](crate::Io::heartbeat).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HeartbeatView {
    /// When it was recorded.
    pub timestamp: Timestamp,
    /// The attempt that recorded it.
    pub attempt: u32,
    /// Its progress, or null if the stored bytes are corrupt.
    pub progress: Value,
}

/// The status of an open item.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[doc(alias = "AttemptStatus")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// Its next attempt starts at this time, or when a worker and its queue have capacity.
    Pending(Timestamp),
    /// An attempt is running.
    Running,
    /// It is unknown whether it acted.
    InDoubt(Doubt),
    /// It returned what cannot be stored, for this reason.
    Unstorable(String),
}

/// An event that waits to be applied.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HeldEvent {
    /// Its name.
    pub event: Name,
    /// Its fields.
    pub fields: Value,
    /// The deduplication key that its answer is stored under.
    pub key: String,
    /// When it arrived.
    pub at: Timestamp,
}

/// The fields of a serialized snapshot that a view shows.
#[derive(Deserialize)]
struct SnapshotFields {
    state: Value,
    context: Value,
    #[serde(default)]
    timers: BTreeMap<String, Timestamp>,
}

impl Engine {
    /// Describes a run, whether or not its workflow is registered here.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn print_links(engine: &Engine) -> Result<(), Error> {
    ///     for accepted in engine.show("order-7").await?.accepted {
    ///         println!("/orders/{}?token={}", accepted.event, accepted.token);
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If there is no such run, or its stored data is corrupt.
    #[doc(alias = "describe_run")]
    pub async fn show(&self, run: &str) -> Result<RunView, Error> {
        let run = self.context.reader.find_run(run).await?;
        let (checkpoint, version) = (&run.checkpoint, &run.metadata.version);
        let graph = self.graph(version).await?;
        let served = self.context.store.list_served_versions().await?;
        let fields = data::to_json(&run.snapshot.bytes).and_then(|json| data::from_json(&json));
        let fields: SnapshotFields =
            fields.map_err(|cause| Error::unreadable(&run.id, version, cause))?;

        let timers = fields.timers.into_iter().filter(|_| run.is_live());
        let mut timers: Vec<_> = timers.map(|(name, due)| TimerView { name, due }).collect();
        timers.sort_by_key(|timer| timer.due);
        let leaves = list_leaves(&checkpoint.visits);
        let active = checkpoint.visits.iter().map(|visit| ActiveState {
            name: visit.state.clone(),
            leaf: leaves.contains(&visit.state),
            token: run.create_token(&visit.state),
        });
        let accepted = graph
            .iter()
            .filter(|_| run.is_live())
            .flat_map(|graph| list_accepted_events(&run, graph));
        let effects = checkpoint
            .invocations
            .iter()
            .map(|invocation| describe_effect(&run, invocation, graph.as_ref()));
        let mut effects = Vec::from_iter(effects);
        for (effect, invocation) in effects.iter_mut().zip(&checkpoint.invocations) {
            if invocation.has_named_children {
                effect.children = Box::pin(self.list_named_children(&run, invocation)).await?;
            }
        }
        let projections = run
            .read_snapshot()
            .map(|snapshot| self.context.projections.evaluate(&snapshot));
        Ok(RunView {
            summary: self.summarize_run(run.to_summary_row(), &served),
            active: active.collect(),
            state: fields.state,
            context: fields.context,
            projections: projections.unwrap_or_default(),
            accepted: accepted.collect(),
            timers,
            starts_at: (checkpoint
                .start_delay
                .map(|delay| millis_to_timestamp(delay.starts_at)))
            .filter(|&starts_at| run.is_live() && starts_at > self.now()),
            effects,
            held: checkpoint
                .held_events
                .iter()
                .map(describe_held_event)
                .collect::<Result<_, _>>()?,
            parked: checkpoint.park_reason().cloned(),
            usage: checkpoint.usage,
            usage_by_model: checkpoint.usage_by_model.clone(),
            entries: checkpoint.entry_count,
            step: checkpoint.last_change_seq(),
        })
    }
}

impl Engine {
    /// The children of `invocation` that are among the first of the run's, in order of ID.
    async fn list_named_children(
        &self,
        run: &LoadedRun,
        invocation: &EffectInvocation,
    ) -> Result<Vec<String>, Error> {
        let query = Query::new().parent(&*run.id).limit(MAX_CHILDREN_SHOWN);
        let mut ids = Vec::new();
        for child in self.find(&query).await?.runs {
            let row = self.context.store.load_run(&child.id).await?;
            let parent = row.and_then(|row| Checkpoint::unpack(&row.checkpoint).ok()?.parent);
            if parent.is_some_and(|parent| parent.invocation_id == invocation.id) {
                ids.push(child.id.to_string());
            }
        }
        Ok(ids)
    }
}

/// Lists each event once for each region that accepts it.
fn list_accepted_events(run: &LoadedRun, graph: &Graph) -> Vec<Accepted> {
    let is_active = |state: &String| run.metadata.states.iter().any(|active| active == state);
    let mut accepted = Vec::new();
    for event in &graph.events {
        let has_event =
            |edge: &&Edge| matches!(&edge.trigger, Trigger::Event(name) if *name == event.name);
        let edges = graph
            .edges
            .iter()
            .filter(has_event)
            .filter(|edge| edge.sources.iter().all(is_active));
        let states: BTreeSet<_> = edges.filter_map(find_common_source).collect();
        // An inner state's edge takes priority, and its token covers the outer ones.
        let is_innermost = |state: &&Name| {
            states.contains(&***state)
                && !states
                    .iter()
                    .any(|other| other != state && is_within(other, state))
        };
        accepted.extend(
            run.metadata
                .states
                .iter()
                .filter(is_innermost)
                .map(|state| Accepted {
                    event: event.name.clone(),
                    fields: event.fields.clone(),
                    state: state.clone(),
                    token: run.create_token(state),
                }),
        );
    }
    accepted
}

/// The edge's source, or the lowest common ancestor of the sources of a join.
fn find_common_source(edge: &Edge) -> Option<&str> {
    let mut state = edge.sources.first()?.as_str();
    while !edge.sources.iter().all(|source| is_within(source, state)) {
        state = state.rsplit_once('.')?.0;
    }
    Some(state)
}

fn describe_held_event(held: &HeldRequest) -> Result<HeldEvent, Error> {
    Ok(HeldEvent {
        event: held.event.name.clone(),
        fields: decode_event_fields(&held.event)?,
        key: held.dedup_key.clone(),
        at: millis_to_timestamp(held.received_at),
    })
}

fn describe_effect(
    run: &LoadedRun,
    invocation: &EffectInvocation,
    graph: Option<&Graph>,
) -> EffectView {
    let mut attempts: Vec<_> = invocation
        .items
        .iter()
        .map(|item| describe_item(run, invocation, item))
        .collect();
    for batch in &invocation.spilled_batches {
        attempts.extend(run.get_spilled_items(batch.group_id).iter().map(|item| {
            let mut item = item.clone();
            if batch.is_retried {
                item.retry(run.updated_at);
            }
            describe_item(run, invocation, &item)
        }));
    }
    attempts.sort_by_key(|attempt| attempt.item);
    let mut effects = graph.into_iter().flat_map(|graph| &graph.effects);
    let is_child = effects
        .any(|effect| effect.name == invocation.effect_name && effect.safety == Safety::Child);
    let child_indexes = (0..invocation.opened_count.min(MAX_CHILDREN_SHOWN))
        .filter(|_| is_child && !invocation.has_named_children);
    EffectView {
        name: invocation.effect_name.clone(),
        items: invocation.item_count,
        settled: invocation.completed_count,
        failed_count: invocation.failed_count,
        attempts,
        children: child_indexes
            .map(|index| format_child_id(&run.id, run.number, invocation.id, index))
            .collect(),
    }
}

fn describe_item(run: &LoadedRun, invocation: &EffectInvocation, item: &EffectItem) -> AttemptView {
    let definition = run.definition.as_ref();
    let effect = definition.and_then(|definition| {
        let (effect, row) = definition.find_effect(&invocation.effect_name)?;
        Some((row.queue, definition.effects[effect].settings.retry))
    });
    let index = invocation.to_public_index(item.index);
    AttemptView {
        key: compute_idempotency_key(&run.id, run.number, invocation.id, index),
        item: index,
        attempt: item.attempt_count,
        limit: effect.map(|(_, retry)| {
            let max_attempts = retry.map_or(1, |retry| retry.attempts);
            item.attempts_before_retry
                .saturating_add(max_attempts)
                .max(item.attempt_count)
        }),
        queue: effect.and_then(|(queue, _)| queue),
        partition: invocation.partition().map(str::to_owned),
        priority: invocation
            .placement
            .as_ref()
            .map(|placement| placement.priority),
        started_at: (item.claimed_at.filter(|_| item.is_claimed())).map(millis_to_timestamp),
        heartbeat: item.heartbeat.as_ref().map(|heartbeat| HeartbeatView {
            timestamp: millis_to_timestamp(heartbeat.timestamp),
            attempt: heartbeat.attempt_number,
            progress: data::to_json(&heartbeat.progress).unwrap_or_default(),
        }),
        stage: match &item.status {
            ItemStatus::Pending(due_at) => Stage::Pending(millis_to_timestamp(*due_at)),
            ItemStatus::Claimed(_) => Stage::Running,
            ItemStatus::InDoubt(doubt) => Stage::InDoubt(*doubt),
            ItemStatus::Unstorable(reason) => Stage::Unstorable(reason.clone()),
        },
    }
}
