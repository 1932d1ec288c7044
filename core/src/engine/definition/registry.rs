//! The workflow versions that a build has, and the migrations between them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::instantiation::WorkflowType;
use super::migration::Migration;
use super::snapshot::get_version;
use super::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::machine::{MigrateFrom, Stored};
use crate::store::Version;

/// Workflows and their migrations, without a store: all that is needed to replay a
/// [history file](crate::Engine::export).
#[derive(Clone, Default)]
#[must_use]
pub struct Workflows {
    entries: Vec<WorkflowEntry>,
}

#[derive(Clone)]
struct WorkflowEntry {
    create_definition: fn() -> WorkflowDefinition,
    outgoing_migration: Option<Migration>,
}

impl Workflows {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a workflow.
    pub fn register<W: Stored>(mut self) -> Self {
        self.entries.push(WorkflowEntry {
            create_definition: WorkflowDefinition::new::<W>,
            outgoing_migration: None,
        });
        self
    }

    /// Adds two versions of a workflow, and the migration between them.
    pub fn migration<Old: Stored, New: Stored + MigrateFrom<Old>>(mut self) -> Self {
        self.entries.push(WorkflowEntry {
            create_definition: WorkflowDefinition::new::<Old>,
            outgoing_migration: Some(Migration::new::<Old, New>()),
        });
        self.register::<New>()
    }

    /// Completes `definitions`, which may have services, with the other versions and the migrations.
    pub(crate) fn build_registry(
        &self,
        mut definitions: Vec<WorkflowDefinition>,
    ) -> Result<WorkflowRegistry, Error> {
        for entry in &self.entries {
            add_entry(&mut definitions, entry)?;
        }
        definitions.sort_by(|a, b| a.version.cmp(&b.version));
        if let Some([definition, _]) = definitions
            .array_windows()
            .find(|[a, b]| a.version == b.version)
        {
            let reason = format!("{} is registered twice", definition.version);
            return Err(Error::invalid("the workflow", reason));
        }
        check_child_instantiations(&definitions)?;
        link_migrations(&mut definitions)?;
        let definitions = definitions.into_iter().map(Arc::new);
        let by_version = definitions.map(|definition| (definition.version.clone(), definition));
        Ok(WorkflowRegistry(by_version.collect()))
    }
}

impl fmt::Debug for Workflows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.entries.iter();
        let versions = entries.map(|entry| (entry.create_definition)().version);
        f.debug_set().entries(versions).finish()
    }
}

fn add_entry(
    definitions: &mut Vec<WorkflowDefinition>,
    entry: &WorkflowEntry,
) -> Result<(), Error> {
    let new = (entry.create_definition)();
    let (version, workflow_type) = (new.version.clone(), new.workflow_type);
    let definition = match definitions
        .iter()
        .position(|other| other.version == version)
    {
        Some(index) => &mut definitions[index],
        None => definitions.push_mut(new),
    };
    (definition.workflow_type).check_instantiation(workflow_type, &version)?;
    let reason = match &entry.outgoing_migration {
        _ if definition.workflow_type != workflow_type => {
            "is defined by two types: increment `graph` or `schema` in the newer one"
        }
        Some(_) if definition.outgoing_migration.is_some() => "has two migrations",
        Some(migration) => {
            definition.outgoing_migration = Some(migration.clone());
            return Ok(());
        }
        None => return Ok(()),
    };
    Err(Error::invalid(
        "the workflow",
        format!("{version} {reason}"),
    ))
}

/// Fails if a child is another instantiation than a registered workflow or a child of its version.
fn check_child_instantiations(definitions: &[WorkflowDefinition]) -> Result<(), Error> {
    let effects = definitions.iter().flat_map(|parent| &parent.effects);
    let children = effects.filter_map(|effect| Some(&**effect.child_definition()?));
    let mut types = BTreeMap::new();
    for definition in definitions.iter().chain(children) {
        let (version, own) = (&definition.version, definition.workflow_type);
        (types.entry(version).or_insert(own)).check_instantiation(own, version)?;
    }
    Ok(())
}

/// Fills in `incoming_migrations`. A migration leads to a later version and `definitions` is sorted,
/// so each list is complete before it is passed on.
fn link_migrations(definitions: &mut [WorkflowDefinition]) -> Result<(), Error> {
    for index in 0..definitions.len() {
        let old = &definitions[index];
        let Some(migration) = old.outgoing_migration.clone() else {
            continue;
        };
        let (old_table, earlier_migrations) = (old.table, old.incoming_migrations.clone());
        if let Some(new) = definitions
            .iter_mut()
            .find(|new| new.version == migration.to)
        {
            migration.validate(old_table, new.table)?;
            new.incoming_migrations.extend(earlier_migrations);
            new.incoming_migrations.push(migration);
        }
    }
    Ok(())
}

pub(crate) struct WorkflowRegistry(BTreeMap<Version, Arc<WorkflowDefinition>>);

impl WorkflowRegistry {
    pub fn get(&self, version: &Version) -> Option<&Arc<WorkflowDefinition>> {
        self.0.get(version)
    }

    pub fn require(&self, version: &Version) -> Result<&Arc<WorkflowDefinition>, Error> {
        self.get(version)
            .ok_or_else(|| Error::unregistered(version))
    }

    /// The version of `W`, unless another instantiation of its enum is registered under it.
    pub fn resolve_version<W: Stored>(&self) -> Result<Version, Error> {
        let version = get_version(W::TABLE);
        if let Some(registered) = self.get(&version) {
            (registered.workflow_type).check_instantiation(WorkflowType::new::<W>(), &version)?;
        }
        Ok(version)
    }

    /// In order of version.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<WorkflowDefinition>> {
        self.0.values()
    }

    /// The registered versions of `workflow`, newest first.
    pub fn list_versions<'a>(
        &'a self,
        workflow: &'a str,
    ) -> impl Iterator<Item = &'a Arc<WorkflowDefinition>> {
        let newest_first = self.iter().rev();
        newest_first.filter(move |definition| definition.version.workflow == workflow)
    }

    /// The versions that migrations lead through from `version`, in order.
    pub fn list_migration_targets(&self, version: &Version) -> Vec<Arc<WorkflowDefinition>> {
        let find_next = |definition: &&Arc<WorkflowDefinition>| {
            self.get(&definition.outgoing_migration.as_ref()?.to)
        };
        let chain = std::iter::successors(self.get(version), find_next);
        chain.skip(1).cloned().collect()
    }
}
