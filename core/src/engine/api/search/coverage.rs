//! Which runs an index covers, that is, has a current entry for.

use std::collections::BTreeMap;

use crate::engine::definition::registry::WorkflowRegistry;
use crate::engine::format::index::{compute_index_id, format_index_key_prefix, parse_index_key};
use crate::machine::index::IndexKind;
use crate::store::{CategoryCount, IndexId, IndexKeyFilter, Name, Version};

/// The kind of each index of each workflow.
pub(crate) type IndexCatalog = BTreeMap<Name, BTreeMap<Name, IndexKind>>;

/// Lists the indexes that runs have and that this build defines. Where versions disagree about a
/// kind, the newest registered one decides, or else the newest stored one.
pub(crate) fn build_catalog(registry: &WorkflowRegistry, counts: &[CategoryCount]) -> IndexCatalog {
    let stored = (counts.iter()).map(|category| (&category.count.version, &category.index_keys));
    let registered =
        (registry.iter()).map(|definition| (&definition.version, &definition.indexes.keys));
    let mut catalog = IndexCatalog::new();
    for (version, keys) in stored.chain(registered) {
        let indexes = keys.iter().filter_map(|key| parse_index_key(key));
        (catalog.entry(version.workflow.clone()).or_default())
            .extend(indexes.map(|(name, kind)| (name.to_owned().into(), kind)));
    }
    catalog
}

/// An index of one workflow that a query uses.
#[derive(Clone)]
pub(super) struct QueryIndex {
    pub name: Name,
    pub id: IndexId,
    /// What each key of this name and kind starts with, whatever its version.
    key_prefix: String,
}

impl QueryIndex {
    pub fn new(workflow: &str, name: &Name, kind: IndexKind) -> Self {
        Self {
            name: name.clone(),
            id: compute_index_id(workflow, name),
            key_prefix: format_index_key_prefix(name, kind),
        }
    }

    /// Its key in this build's definition of `version`, if that has the index.
    pub fn find_registered_key<'a>(
        &self,
        registry: &'a WorkflowRegistry,
        version: &Version,
    ) -> Option<&'a Name> {
        let mut keys = registry.get(version)?.indexes.keys.iter();
        keys.find(|key| key.starts_with(&self.key_prefix))
    }

    /// Whether it covers the runs of `version` that have `keys`.
    pub fn covers(&self, registry: &WorkflowRegistry, version: &Version, keys: &[Name]) -> bool {
        match self.find_registered_key(registry, version) {
            Some(expected) => keys.contains(expected),
            None => keys.iter().any(|key| key.starts_with(&self.key_prefix)),
        }
    }

    /// Selects the runs of `version` that it does not [cover](Self::covers).
    pub fn select_uncovered(
        &self,
        registry: &WorkflowRegistry,
        version: &Version,
    ) -> IndexKeyFilter {
        match self.find_registered_key(registry, version) {
            Some(expected) => IndexKeyFilter::Lacks(expected.clone()),
            None => IndexKeyFilter::LacksPrefix(self.key_prefix.clone()),
        }
    }
}
