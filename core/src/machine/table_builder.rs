//! Building a table's rows at compile time.
//!
//! The commonest rows come as a name and packed numbers, and share their slices. Spelling each one out
//! would be much of the time that rustc spends on a large graph.

use super::table::{
    EdgeId, EdgeRow, EventId, EventRow, Kind, ROOT, StateDetails, StateId, StateRow, TargetRef,
    Trigger,
};

/// Makes the rows of a graph of `N` states.
pub struct TableBuilder<const N: usize>;

/// The rows that need only a name and four numbers each.
///
/// - A leaf with no effect, timer or deferred event has its parent, its slot, its first edge, and 1 if
///   it needs the interpreter.
/// - An unconditional edge from one state to another has the kind of its trigger, that trigger's ID,
///   its source and its target.
/// - An event with no payload or sender has 1 if a model may choose it, and 1 if it needs a backup.
pub struct PackedRows {
    /// The name of each row.
    pub names: &'static [&'static str],
    /// The numbers of each row, as little-endian `u16`s.
    pub numbers: &'static [[u8; 8]],
}

type UnpackedRow = (&'static str, [usize; 4]);

impl PackedRows {
    const fn unpack(&self, index: usize) -> UnpackedRow {
        let [a0, a1, b0, b1, c0, c1, d0, d1] = self.numbers[index];
        let numbers = [
            a0 as usize | ((a1 as usize) << 8),
            b0 as usize | ((b1 as usize) << 8),
            c0 as usize | ((c1 as usize) << 8),
            d0 as usize | ((d1 as usize) << 8),
        ];
        (self.names[index], numbers)
    }
}

macro_rules! array {
    ($len:ident, $blank:expr, |$index:ident| $value:expr) => {{
        let (mut all, mut $index) = ([$blank; $len], 0);
        while $index < $len {
            all[$index] = $value;
            $index += 1;
        }
        all
    }};
}

impl<const N: usize> TableBuilder<N> {
    const SOURCES: &[[StateId; 1]; N] = &array!(N, [ROOT], |state| [state]);
    const TARGET_REFS: &[[TargetRef; 1]; N] =
        &array!(N, [TargetRef::State(ROOT)], |state| [TargetRef::State(
            state
        )]);
    const BRANCHES: &[[&[TargetRef]; 1]; N] =
        &array!(
            N,
            [&[] as &[TargetRef]],
            |state| [&Self::TARGET_REFS[state]]
        );

    /// The `others` at their indexes, and the `packed` rows in between.
    #[must_use]
    pub const fn states(packed: &PackedRows, others: &[(StateId, StateRow)]) -> [StateRow; N] {
        let mut used_count = 0;
        array!(
            N,
            Self::state(ROOT, ("", [0; 4])),
            |id| match take_row(others, &mut used_count, id) {
                Some(row) => row,
                None => Self::state(id, packed.unpack(id - used_count)),
            }
        )
    }

    /// The same for `EDGES` edges.
    #[must_use]
    pub const fn edges<const EDGES: usize>(
        packed: &PackedRows,
        others: &[(EdgeId, EdgeRow)],
    ) -> [EdgeRow; EDGES] {
        let (blank, mut used_count) = (Self::edge(("", [0; 4])), 0);
        array!(
            EDGES,
            blank,
            |id| match take_row(others, &mut used_count, id) {
                Some(row) => row,
                None => Self::edge(packed.unpack(id - used_count)),
            }
        )
    }

    const fn state(id: StateId, row: UnpackedRow) -> StateRow {
        let (name, [parent, slot, first_edge, needs_interpreter]) = row;
        StateRow {
            name,
            kind: Kind::Leaf,
            parent,
            end: id + 1,
            slot,
            first_edge,
            details: match needs_interpreter {
                0 => None,
                _ => Some(&StateDetails::NONE),
            },
        }
    }

    const fn edge((name, [trigger_kind, id, from, to]): UnpackedRow) -> EdgeRow {
        EdgeRow {
            name,
            trigger: match trigger_kind {
                0 => Trigger::Event(id),
                1 => Trigger::Ok(id),
                2 => Trigger::Err(id),
                _ => Trigger::Timer(id),
            },
            sources: &Self::SOURCES[from],
            branches: &Self::BRANCHES[to],
            guard: None,
            max: None,
            is_fallible: false,
        }
    }
}

/// [`TableBuilder::states`] for `N` events.
#[must_use]
pub const fn build_event_rows<const N: usize>(
    packed: &PackedRows,
    others: &[(EventId, EventRow)],
) -> [EventRow; N] {
    let (blank, mut used_count) = (build_event_row(("", [0; 4])), 0);
    array!(N, blank, |id| match take_row(others, &mut used_count, id) {
        Some(row) => row,
        None => build_event_row(packed.unpack(id - used_count)),
    })
}

const fn build_event_row((name, [model, needs_backup, ..]): UnpackedRow) -> EventRow {
    EventRow {
        name,
        fields: &[],
        model: model != 0,
        sender: None,
        needs_backup: needs_backup != 0,
    }
}

/// The first row that is not yet used, if it belongs at `index`.
const fn take_row<T: Copy>(rows: &[(usize, T)], used_count: &mut usize, index: usize) -> Option<T> {
    if *used_count == rows.len() || rows[*used_count].0 != index {
        return None;
    }
    *used_count += 1;
    Some(rows[*used_count - 1].1)
}
