//! A sorted map from IDs that holds a few entries without the heap.

use smallvec::SmallVec;

#[derive(Clone, PartialEq)]
pub(super) struct IdMap<V, const INLINE_COUNT: usize>(SmallVec<(usize, V), INLINE_COUNT>);

impl<V, const INLINE_COUNT: usize> IdMap<V, INLINE_COUNT> {
    pub const fn new() -> Self {
        Self(SmallVec::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A linear search is faster than a binary one for so few entries.
    #[inline]
    pub fn get(&self, id: usize) -> Option<&V> {
        Some(&self.0.iter().find(|(key, _)| *key == id)?.1)
    }

    #[inline]
    pub fn get_mut(&mut self, id: usize) -> Option<&mut V> {
        Some(&mut self.0.iter_mut().find(|(key, _)| *key == id)?.1)
    }

    pub fn insert(&mut self, id: usize, value: V) {
        match self.find_index(id) {
            Ok(index) => self.0[index].1 = value,
            Err(index) => self.0.insert(index, (id, value)),
        }
    }

    pub fn remove(&mut self, id: usize) -> Option<V> {
        self.find_index(id).ok().map(|index| self.0.remove(index).1)
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(usize) -> bool) {
        self.0.retain(|(id, _)| is_kept(*id));
    }

    /// The entries, in order of their IDs.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &V)> {
        self.0.iter().map(|(id, value)| (*id, value))
    }

    pub fn map_values(&self, mut convert: impl FnMut(&V) -> V) -> Self {
        let mut converted = Self::new();
        for (id, value) in self.entries() {
            converted.0.push((*id, convert(value)));
        }
        converted
    }

    pub fn entries(&self) -> &[(usize, V)] {
        &self.0
    }

    fn find_index(&self, id: usize) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |(key, _)| *key)
    }
}
