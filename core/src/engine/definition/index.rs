//! The `#[index]` functions of any workflow.

use std::any::Any;
use std::sync::Arc;

use super::panic::catch_user_panic;
use super::snapshot::{ErasedSnapshot, get_version};
use crate::data::DataError;
use crate::engine::error::Error;
use crate::engine::format::index::{
    compute_index_id, encode_index_value, format_index_key, parse_index_key,
};
use crate::machine::index::{IndexKind, IndexValue, IndexVisitor};
use crate::machine::table::Sender;
use crate::machine::table::Table;
use crate::machine::{Snapshot, Stored};
use crate::store::{IndexId, Name};

/// The outer `None` is for a snapshot of another workflow.
type ComputeFn = dyn Fn(&dyn Any) -> Option<Option<IndexValue>> + Send + Sync;

pub(crate) struct IndexDefinition {
    pub id: IndexId,
    pub key: Name,
    compute: Box<ComputeFn>,
}

impl IndexDefinition {
    /// An index with no entries, which no query can name. The store keeps runs in order of their time
    /// in a state only if they have an index key, and the inbox reads that order.
    fn for_inbox(workflow: &str) -> Self {
        const KEY: &str = "$inbox";
        Self {
            id: compute_index_id(workflow, KEY),
            key: KEY.into(),
            compute: Box::new(|_| Some(None)),
        }
    }

    /// The encoded value, or `None` if the run has none.
    pub fn compute_entry(&self, snapshot: &dyn ErasedSnapshot) -> Result<Option<Vec<u8>>, Error> {
        let value = catch_user_panic(|| Ok((self.compute)(snapshot).ok_or(DataError::Damaged)?))?;
        Ok(value.as_ref().map(encode_index_value))
    }
}

/// The indexes of one version, in order of key.
#[derive(Default)]
pub(crate) struct IndexSet {
    pub definitions: Vec<IndexDefinition>,
    pub keys: Arc<[Name]>,
}

impl IndexSet {
    pub fn new<W: Stored>() -> Self {
        let mut set = Self::default();
        W::visit_indexes(&mut set);
        set.finish(W::TABLE);
        set
    }

    /// Adds the inbox's index if `table` needs it, and sorts the definitions.
    fn finish(&mut self, table: &'static Table) {
        let mut events = table.events.iter();
        if self.definitions.is_empty() && events.any(|event| event.sender == Some(Sender::Human)) {
            let workflow = get_version(table).workflow;
            self.definitions.push(IndexDefinition::for_inbox(&workflow));
        }
        self.definitions.sort_by(|a, b| a.key.cmp(&b.key));
        let definitions = self.definitions.iter();
        self.keys = definitions.map(|index| index.key.clone()).collect();
    }

    /// Computes the entries of the indexes that `keys` lacks, and adds their keys. An index is
    /// left out if its key is in `skipped_keys`, or if its function panics.
    pub fn compute_missing(
        &self,
        snapshot: &dyn ErasedSnapshot,
        keys: &mut Arc<[Name]>,
        skipped_keys: &[&Name],
    ) -> Vec<(IndexId, Option<Vec<u8>>)> {
        let get_name = |key: &Name| parse_index_key(key).map(|(name, _)| name.to_owned());
        let (mut new_keys, mut entries) = (keys.to_vec(), Vec::new());
        for index in &self.definitions {
            if !keys.contains(&index.key)
                && !skipped_keys.contains(&&index.key)
                && let Ok(value) = index.compute_entry(snapshot)
            {
                // Every version of an index shares its entries.
                new_keys.retain(|key| get_name(key) != get_name(&index.key));
                new_keys.push(index.key.clone());
                entries.push((index.id, value));
            }
        }
        new_keys.sort();
        *keys = new_keys.into();
        entries
    }
}

impl<W: Stored> IndexVisitor<W> for IndexSet {
    fn visit_index(
        &mut self,
        name: &'static str,
        version: u32,
        kind: IndexKind,
        compute: fn(&Snapshot<W>) -> Option<IndexValue>,
    ) {
        self.definitions.push(IndexDefinition {
            id: compute_index_id(&get_version(W::TABLE).workflow, name),
            key: format_index_key(name, kind, version),
            compute: Box::new(move |snapshot| snapshot.downcast_ref().map(compute)),
        });
    }
}
