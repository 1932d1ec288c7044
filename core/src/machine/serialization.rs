//! The serialized form of a snapshot. Stored checkpoints contain it, so it is a compatibility promise.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::ser::{SerializeMap, SerializeStruct};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use smallvec::SmallVec;

use super::id_map::IdMap;
use super::runtime_state::{ControlState, HistoryValue, RuntimeState, insert_id};
use super::snapshot::Snapshot;
use super::table::{EdgeRow, EffectId, Ids, ROOT, StateId, Table, Trigger};
use super::time::Timestamp;
use super::workflow::{Workflow, list_slots};

type EffectNames = SmallVec<&'static str, 4>;

/// A snapshot as it is serialized, with names for IDs.
#[derive(Deserialize)]
#[serde(rename = "Snapshot", deny_unknown_fields)]
struct SerializedSnapshot<State, Context, History> {
    state: State,
    context: Context,
    #[serde(default)]
    clock: Timestamp,
    #[serde(default)]
    timers: BTreeMap<String, Timestamp>,
    #[serde(default)]
    counts: BTreeMap<String, u32>,
    #[serde(default)]
    history: History,
    #[serde(default)]
    awaited: Vec<String>,
    #[serde(default)]
    acted: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Record", deny_unknown_fields)]
struct SerializedHistoryValue<Names, State> {
    state: State,
    acted: Names,
}

impl<W: Workflow<Context: Serialize> + Serialize> Serialize for Snapshot<W> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(state) = &self.state else {
            return Err(ser::Error::custom(Self::POISONED));
        };
        // A format that does not name its fields needs them all.
        let may_omit = serializer.is_human_readable();
        let control = ControlFields::new(W::TABLE, self.control(), may_omit);
        let history = match &self.runtime_state {
            Some(runtime_state) => runtime_state.history.entries(),
            None => &[],
        };
        let has_history = !(may_omit && history.is_empty());
        let len = 2 + control.count_present() + usize::from(has_history);
        let mut fields = serializer.serialize_struct("Snapshot", len)?;
        fields.serialize_field("state", state)?;
        fields.serialize_field("context", &self.context)?;
        control.write_timers_and_counts(&mut fields)?;
        write_field(
            &mut fields,
            "history",
            &has_history.then_some(HistoryEntries(history)),
        )?;
        control.write_effects(&mut fields)?;
        fields.end()
    }
}

/// A [`ControlState`] with names for IDs. A field that is `None` is omitted.
struct ControlFields {
    clock: Option<Timestamp>,
    timers: Option<BTreeMap<&'static str, Timestamp>>,
    counts: Option<BTreeMap<&'static str, u32>>,
    awaited: Option<EffectNames>,
    acted: Option<EffectNames>,
}

impl ControlFields {
    fn new(table: &Table, control: &ControlState, may_omit: bool) -> Self {
        let is_present = |is_empty| !(may_omit && is_empty);
        let timers = (control.timers.iter()).map(|(id, &due)| (table.timers[id].name, due));
        let counts = (control.counts.iter()).map(|(id, &count)| (table.edges[id].name, count));
        let name_effects =
            |ids: &Ids| is_present(ids.is_empty()).then(|| list_effect_names(table, ids));
        Self {
            clock: is_present(control.clock == Timestamp::EPOCH).then_some(control.clock),
            timers: is_present(control.timers.is_empty()).then(|| timers.collect()),
            counts: is_present(control.counts.is_empty()).then(|| counts.collect()),
            awaited: name_effects(&control.awaited),
            acted: name_effects(&control.acted),
        }
    }

    fn count_present(&self) -> usize {
        usize::from(self.clock.is_some())
            + usize::from(self.timers.is_some())
            + usize::from(self.counts.is_some())
            + usize::from(self.awaited.is_some())
            + usize::from(self.acted.is_some())
    }

    fn write_timers_and_counts<S: SerializeStruct>(&self, fields: &mut S) -> Result<(), S::Error> {
        write_field(fields, "clock", &self.clock)?;
        write_field(fields, "timers", &self.timers)?;
        write_field(fields, "counts", &self.counts)
    }

    fn write_effects<S: SerializeStruct>(&self, fields: &mut S) -> Result<(), S::Error> {
        write_field(fields, "awaited", &self.awaited)?;
        write_field(fields, "acted", &self.acted)
    }
}

fn write_field<S: SerializeStruct>(
    fields: &mut S,
    name: &'static str,
    value: &Option<impl Serialize>,
) -> Result<(), S::Error> {
    match value {
        Some(value) => fields.serialize_field(name, value),
        None => fields.skip_field(name),
    }
}

fn list_effect_names(table: &Table, effects: &[EffectId]) -> EffectNames {
    let mut names: EffectNames = effects.iter().map(|&id| table.effects[id].name).collect();
    names.sort_unstable();
    names
}

/// Serializes as a map from the states' names, in their order.
struct HistoryEntries<'a, W>(&'a [(StateId, HistoryValue<W>)]);

impl<W: Workflow + Serialize> Serialize for HistoryEntries<'_, W> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        if const { W::TABLE.has_history } {
            let mut names = SmallVec::<_, 4>::new();
            for (state, _) in self.0 {
                names.push((W::TABLE.states[*state].name, names.len()));
            }
            sort_names(&mut names);
            for &(name, index) in names.as_slice() {
                let HistoryValue { state, acted } = &self.0[index].1;
                let acted = list_effect_names(W::TABLE, acted);
                map.serialize_entry(name, &SerializedHistoryValue { state, acted })?;
            }
        }
        map.end()
    }
}

/// Not generic, so that the sort is compiled in this crate.
fn sort_names(names: &mut [(&str, usize)]) {
    names.sort_unstable();
}

/// The field `history`, which is also its own visitor.
struct SerializedHistory<W> {
    entries: Vec<(String, SerializedHistoryValue<Vec<String>, W>)>,
    /// A key of the map, if the workflow has no history.
    unexpected_name: Option<String>,
}

impl<W> Default for SerializedHistory<W> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            unexpected_name: None,
        }
    }
}

impl<'de, W: Workflow + Deserialize<'de>> Deserialize<'de> for SerializedHistory<W> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut history = Self::default();
        if const { W::TABLE.has_history } {
            return deserializer.deserialize_map(history);
        }
        let entries = BTreeMap::<String, IgnoredAny>::deserialize(deserializer)?;
        history.unexpected_name = entries.into_keys().next();
        Ok(history)
    }
}

impl<'de, W: Deserialize<'de>> Visitor<'de> for SerializedHistory<W> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key()? {
            self.entries.push((name, map.next_value()?));
        }
        Ok(self)
    }
}

impl<'de, W> Deserialize<'de> for Snapshot<W>
where
    W: Workflow<Context: Deserialize<'de>> + Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match resolve_names(SerializedSnapshot::deserialize(deserializer)?) {
            Ok(snapshot) => Ok(snapshot),
            Err(message) => Err(de::Error::custom(message)),
        }
    }
}

/// Resolves the names, and refuses whatever no run of this graph could have written.
fn resolve_names<W: Workflow>(
    serialized: SerializedSnapshot<W, W::Context, SerializedHistory<W>>,
) -> Result<Snapshot<W>, String> {
    let slots = list_slots(&serialized.state);
    let resolver = NameResolver {
        table: W::TABLE,
        slots: slots.as_ref(),
    };
    let control = resolver.resolve_control(
        serialized.clock,
        (&serialized.timers, &serialized.counts),
        (&serialized.awaited, &serialized.acted),
    )?;
    if let Some(name) = &serialized.history.unexpected_name {
        return Err(resolver.describe_missing("history of", name));
    }
    let mut history = IdMap::new();
    if const { W::TABLE.has_history } {
        for (name, SerializedHistoryValue { state, acted }) in serialized.history.entries {
            let slots = list_slots(&state);
            let resolver = NameResolver {
                table: W::TABLE,
                slots: slots.as_ref(),
            };
            let acted = resolver.resolve_effects(&acted)?;
            history.insert(
                resolver.resolve_history(&name)?,
                HistoryValue { state, acted },
            );
        }
    }
    Ok(Snapshot {
        state: Some(serialized.state),
        context: serialized.context,
        runtime_state: Some(Box::new(RuntimeState { control, history })),
    })
}

/// Finds the IDs of names within one configuration.
struct NameResolver<'a> {
    table: &'static Table,
    /// The active leaf in each slot, or `ROOT`.
    slots: &'a [StateId],
}

impl NameResolver<'_> {
    fn resolve_control(
        &self,
        clock: Timestamp,
        (timers, counts): (&BTreeMap<String, Timestamp>, &BTreeMap<String, u32>),
        (awaited, acted): (&[String], &[String]),
    ) -> Result<ControlState, String> {
        let table = self.table;
        if let Some(edge) = self.find_overdue_edge() {
            let state = table.states[edge.sources[0]].name;
            return Err(format!(
                "a run cannot rest in `{state}`, which `{}` leaves at once",
                edge.name
            ));
        }
        let mut control = ControlState {
            clock,
            awaited: self.resolve_effects(awaited)?,
            acted: self.resolve_effects(acted)?,
            ..ControlState::EMPTY
        };
        for (name, &deadline) in timers {
            let timer = (table.timers.iter())
                .position(|timer| timer.name == name && self.is_active(timer.state))
                .ok_or_else(|| self.describe_missing("timer", name))?;
            control.timers.insert(timer, deadline);
        }
        for (name, &count) in counts {
            let edge = (table.edges.iter())
                .position(|edge| edge.name == name && edge.max.is_some())
                .ok_or_else(|| self.describe_missing("edge with a `max`", name))?;
            control.counts.insert(edge, count);
        }
        Ok(control)
    }

    fn resolve_effects(&self, names: &[String]) -> Result<Ids, String> {
        let mut ids = Ids::new();
        for name in names {
            let effect = (self.table.effects.iter())
                .position(|effect| effect.name == name && self.is_active(effect.state))
                .ok_or_else(|| self.describe_missing("effect", name))?;
            insert_id(&mut ids, effect);
        }
        Ok(ids)
    }

    fn resolve_history(&self, name: &str) -> Result<StateId, String> {
        (self.table.state_named(name))
            .filter(|&id| self.table.states[id].details().has_history && self.is_active(id))
            .ok_or_else(|| self.describe_missing("history of", name))
    }

    /// An unconditional automatic edge that is enabled. Typed calls rely on there being none.
    fn find_overdue_edge(&self) -> Option<&'static EdgeRow> {
        let table = self.table;
        if !table.has_automatic_edges {
            return None;
        }
        (self.slots.iter().filter(|&&leaf| leaf != ROOT))
            .flat_map(|&leaf| table.ancestors_inclusive(leaf))
            .flat_map(|state| &table.edges[table.edges_of(state)])
            .filter(|edge| {
                edge.trigger == Trigger::Auto && edge.guard.is_none() && edge.max.is_none()
            })
            .find(|edge| edge.sources.iter().all(|&source| self.is_active(source)))
    }

    fn is_active(&self, state: StateId) -> bool {
        let leaf = self.slots[self.table.states[state].slot];
        self.table.contains(state, leaf)
    }

    fn describe_missing(&self, kind: &str, name: &str) -> String {
        format!("`{}` has no {kind} `{name}` in this state", self.table.name)
    }
}
