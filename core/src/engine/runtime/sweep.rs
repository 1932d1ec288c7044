//! Visits the entries of a map in pages, so that one poll has a bounded cost.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

/// The most watched runs, or streams, that one poll checks without a sign that they have changed.
pub(super) const SWEEP_PAGE_SIZE: usize = 256;

/// The position of a cyclic scan: the last key that it returned.
pub(super) struct Sweep<K>(Option<K>);

impl<K> Default for Sweep<K> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: Ord + Clone> Sweep<K> {
    /// The next keys of `map`, each at most once.
    pub fn list_next_keys<V>(&mut self, map: &BTreeMap<K, V>) -> Vec<K> {
        let start = self.0.take().map_or(Unbounded, Excluded);
        let entries = map.range((start, Unbounded)).chain(map);
        let page = entries.take(SWEEP_PAGE_SIZE.min(map.len()));
        let keys = Vec::from_iter(page.map(|(key, _)| key.clone()));
        self.0 = keys.last().cloned();
        keys
    }
}
