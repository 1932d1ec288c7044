//! One migration between two versions of any workflow.

use std::sync::Arc;

use super::input::Payload;
use super::panic::catch_user_panic;
use super::snapshot::{SharedSnapshot, downcast_snapshot, get_version};
use crate::data;
use crate::engine::error::Error;
use crate::machine::migrate::{Carried, Names};
use crate::machine::table::Table;
use crate::machine::{Meta, MigrateFrom, Snapshot, Stored, Trace};
use crate::store::{Name, Version};

/// The error is the reason why the run cannot be migrated.
pub(crate) type MigrationResult<T> = Result<T, String>;
/// An event's new name and value, or `None` if it needs no conversion.
type MigratedEvent = Option<(Name, Payload)>;

#[derive(Clone)]
pub(crate) struct Migration {
    pub from: Version,
    pub to: Version,
    pub names: Names,
    migrate_snapshot: fn(&SharedSnapshot, &Meta) -> MigrationResult<MigratedSnapshot>,
    convert_snapshot: fn(&SharedSnapshot) -> MigrationResult<SharedSnapshot>,
    migrate_event: fn(&[u8]) -> MigrationResult<MigratedEvent>,
}

pub(crate) struct MigratedSnapshot {
    pub snapshot: SharedSnapshot,
    /// Maps the old version's active states and awaited effects to the new version's.
    pub carried: Carried,
    pub trace: Trace,
}

impl Migration {
    pub fn new<Old: Stored, New: Stored + MigrateFrom<Old>>() -> Self {
        Self {
            from: get_version(Old::TABLE),
            to: get_version(New::TABLE),
            names: Names::of::<Old, New>(),
            migrate_snapshot: |snapshot, meta| {
                let mut trace = Trace::default();
                let (new, carried) =
                    downcast::<Old>(snapshot)?.migrated::<New>(meta, &mut trace)?;
                Ok(MigratedSnapshot {
                    snapshot: Arc::new(new),
                    carried,
                    trace,
                })
            },
            convert_snapshot: |snapshot| {
                Ok(Arc::new(downcast::<Old>(snapshot)?.converted::<New>()?))
            },
            migrate_event: migrate_event::<Old, New>,
        }
    }

    /// Converts a run's snapshot, and takes the automatic steps that follow.
    pub fn migrate_snapshot(
        &self,
        snapshot: &SharedSnapshot,
        meta: &Meta,
    ) -> MigrationResult<MigratedSnapshot> {
        catch_panic(|| (self.migrate_snapshot)(snapshot, meta))
    }

    /// Converts the snapshot that an effect started with, and takes no step.
    pub fn convert_snapshot(&self, snapshot: &SharedSnapshot) -> MigrationResult<SharedSnapshot> {
        catch_panic(|| (self.convert_snapshot)(snapshot))
    }

    pub fn migrate_event(&self, bytes: &[u8]) -> MigrationResult<MigratedEvent> {
        catch_panic(|| (self.migrate_event)(bytes))
    }

    /// Refuses a migration that does not lead to a later version, or that lists an unknown name.
    pub fn validate(&self, old: &'static Table, new: &'static Table) -> Result<(), Error> {
        let Self {
            from, to, names, ..
        } = self;
        let build_error =
            |reason: &str| Error::invalid("the migration", format!("from {from} to {to} {reason}"));
        if from.workflow != to.workflow || from >= to {
            let reason = "must keep the name, and increment `graph` or `schema`";
            return Err(build_error(reason));
        }
        let renamed = names.renamed.iter();
        let renamed = renamed.flat_map(|(old_name, new_name)| [(old, old_name), (new, new_name)]);
        let mut listed = renamed.chain(names.dropped.iter().map(|name| (old, name)));
        match listed.find(|(table, name)| !has_name(table, name)) {
            Some((table, name)) => Err(build_error(&format!(
                "lists `{name}`, but {} has no such state, timer, effect or edge",
                get_version(table)
            ))),
            None => Ok(()),
        }
    }
}

/// A timer has the name of an edge or an effect.
fn has_name(table: &Table, name: &str) -> bool {
    table.state_named(name).is_some()
        || table.edges.iter().any(|edge| edge.name == name)
        || table.effects.iter().any(|effect| effect.name == name)
}

fn catch_panic<T>(code: impl FnOnce() -> MigrationResult<T>) -> MigrationResult<T> {
    catch_user_panic(|| Ok(code())).map_err(|panic| panic.to_string())?
}

fn downcast<Old: Stored>(snapshot: &SharedSnapshot) -> MigrationResult<Arc<Snapshot<Old>>> {
    downcast_snapshot(snapshot)
        .ok_or_else(|| "its snapshot is of another type than the migration takes".to_owned())
}

fn migrate_event<Old: Stored, New: Stored + MigrateFrom<Old>>(
    bytes: &[u8],
) -> MigrationResult<MigratedEvent> {
    // An event that the old version cannot decode is left for the new one to refuse.
    let Ok(event) = data::decode::<Old::Event>(bytes) else {
        return Ok(None);
    };
    let old_name = Old::TABLE.events[Old::event_id(&event)].name;
    let migrated = match New::migrate_event(event) {
        Some(event) => data::encode(&event).map(|encoded| {
            let new_name = New::TABLE.events[New::event_id(&event)].name;
            Some((new_name.into(), encoded.into()))
        }),
        None => data::decode_lossless::<New::Event>(bytes).map(|_| None),
    };
    migrated
        .map_err(|error| format!("`migrate_event` has to convert the event `{old_name}`: {error}"))
}
