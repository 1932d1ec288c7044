//! Fixed-size storage for a configuration, so that a step needs no heap.
//!
//! A chart has one slot for each leaf that can be active at once. The regions of a parallel state take
//! consecutive ranges of slots, and the children of a compound state share its range. So the occupied
//! slots are in document order, and the first slot of an active state is never empty.

use super::table::{ROOT, StateId};

/// The number of slots of a chart, as a type.
pub struct SlotCount<const N: usize>;

/// Names arrays of a chart's length in code that is generic over the chart.
pub trait SlotLayout {
    /// `N`.
    const COUNT: usize;
    /// `[T; N]`.
    type Array<T>: AsRef<[T]> + AsMut<[T]> + IntoIterator<Item = T>;

    /// An array with `value` in each slot.
    fn repeat<T: Copy>(value: T) -> Self::Array<T>;

    /// An array of empty slots.
    fn empty<T: SlotValue>() -> Self::Array<T>;
}

/// What a slot can hold.
pub trait SlotValue {
    /// The value of an empty slot.
    const EMPTY: Self;
}

impl SlotValue for StateId {
    const EMPTY: Self = ROOT;
}

impl<T> SlotValue for Option<T> {
    const EMPTY: Self = None;
}

impl<const N: usize> SlotLayout for SlotCount<N> {
    const COUNT: usize = N;
    type Array<T> = [T; N];

    #[inline(always)]
    fn repeat<T: Copy>(value: T) -> [T; N] {
        [value; N]
    }

    #[inline(always)]
    fn empty<T: SlotValue>() -> [T; N] {
        [const { T::EMPTY }; N]
    }
}
