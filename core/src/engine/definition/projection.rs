//! Projections: values for display that are computed from a snapshot and never stored.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::panic::catch_user_panic;
use super::registry::WorkflowRegistry;
use super::snapshot::{SharedSnapshot, downcast_snapshot, get_version};
use crate::engine::error::Error;
use crate::machine::{Snapshot, Stored};
use crate::store::Version;

/// Returns `None` for a snapshot of another workflow.
type ProjectFn = dyn Fn(&SharedSnapshot) -> Option<serde_json::Result<Value>> + Send + Sync;

#[derive(Default)]
pub(crate) struct Projections(Vec<Projection>);

struct Projection {
    version: Version,
    name: &'static str,
    project: Box<ProjectFn>,
}

impl Projections {
    pub fn add<W: Stored, P: Serialize>(
        &mut self,
        name: &'static str,
        project: impl Fn(&Snapshot<W>) -> P + Send + Sync + 'static,
    ) {
        self.0.push(Projection {
            version: get_version(W::TABLE),
            name,
            project: Box::new(move |snapshot| {
                let snapshot = downcast_snapshot::<W>(snapshot)?;
                Some(serde_json::to_value(project(&snapshot)))
            }),
        });
    }

    /// Refuses a projection that would never be shown.
    pub fn validate(&self, registry: &WorkflowRegistry) -> Result<(), Error> {
        for (index, Projection { version, name, .. }) in self.0.iter().enumerate() {
            let mut earlier = self.0[..index].iter();
            let reason = if registry.get(version).is_none() {
                format!("`{name}` is of {version}, which is not registered")
            } else if earlier.any(|other| (&other.version, other.name) == (version, name)) {
                format!("`{name}` of {version} is given twice")
            } else {
                continue;
            };
            return Err(Error::invalid("the projection", reason));
        }
        Ok(())
    }

    /// A projection that fails yields its error as a value, so that the others are still shown.
    pub fn evaluate(&self, snapshot: &SharedSnapshot) -> BTreeMap<&'static str, Value> {
        let evaluate_one = |Projection { name, project, .. }: &Projection| {
            let value = match catch_user_panic(|| Ok(project(snapshot))).transpose()? {
                Ok(Ok(value)) => value,
                Ok(Err(error)) => json!({ "error": error.to_string() }),
                Err(panic) => json!({ "error": panic.to_string() }),
            };
            Some((*name, value))
        };
        self.0.iter().filter_map(evaluate_one).collect()
    }
}
