//! One sorted list of runs that contains every match of a query, read in batches.

use std::ops::Range;

use super::sort::Sort;
use crate::engine::error::Error;
use crate::engine::format::ids::skip_descendants;
use crate::engine::random::extract_creation_time;
use crate::store::{Direction, RunNumber, RunScan, ScanKey, ScanSource, Store};

/// How the order of a source relates to that of the results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SourceOrder {
    /// Its keys are the sort keys.
    Same,
    /// It has one value, and the results are sorted by run number.
    ByNumber,
    /// It is in order of creation, and the results are sorted by the time of entering a state. No
    /// run enters a state before its creation.
    ByCreation,
    /// It decides the page only when it has been read to its end.
    Unrelated,
}

pub(super) struct Source {
    scan: RunScan,
    order: SourceOrder,
    /// For the children of a run, the length of the prefix that their IDs share.
    pub child_prefix_len: Option<usize>,
}

/// Removes from `range` the keys up to and including `key`, as read in `direction`.
pub(super) fn advance_range(range: &mut Range<ScanKey>, key: ScanKey, direction: Direction) {
    match direction {
        Direction::Forward => {
            let number = key.number.saturating_add(1);
            range.start = range.start.clone().max(ScanKey { number, ..key });
        }
        Direction::Backward => range.end = range.end.clone().min(key),
    }
}

impl Source {
    pub fn new(source: ScanSource, range: Range<ScanKey>, order: SourceOrder, sort: &Sort) -> Self {
        let direction = match order {
            SourceOrder::Same | SourceOrder::ByNumber => sort.direction(),
            SourceOrder::ByCreation | SourceOrder::Unrelated => Direction::Forward,
        };
        Self {
            scan: RunScan {
                source,
                range,
                direction,
                limit: 0,
            },
            order,
            child_prefix_len: None,
        }
    }

    /// Skips the runs up to the sort key `position`, if the source's order allows that.
    pub fn skip_to(&mut self, position: &ScanKey) {
        let value = match self.order {
            SourceOrder::Same => position.value.clone(),
            SourceOrder::ByNumber => self.scan.range.start.value.clone(),
            SourceOrder::ByCreation | SourceOrder::Unrelated => return,
        };
        let key = ScanKey { value, ..*position };
        advance_range(&mut self.scan.range, key, self.scan.direction);
    }

    /// Returns fewer than `limit` keys only at the end.
    pub async fn read_batch(
        &mut self,
        store: &dyn Store,
        limit: u32,
    ) -> Result<Vec<ScanKey>, Error> {
        self.scan.limit = limit;
        let keys = store.scan_runs(&self.scan).await?;
        if let Some(last) = keys.last() {
            let next_child = (self.child_prefix_len)
                .and_then(|prefix_len| skip_descendants(&last.value, prefix_len));
            match next_child {
                Some(value) => self.scan.range.start = ScanKey { value, number: 0 },
                None => advance_range(&mut self.scan.range, last.clone(), self.scan.direction),
            }
        }
        Ok(keys)
    }

    /// The sort key up to which every match has been read, given the last key that was read.
    pub fn compute_position(&self, last: &ScanKey) -> Option<ScanKey> {
        let value = match self.order {
            SourceOrder::Same => last.value.clone(),
            SourceOrder::ByNumber => Vec::new(),
            SourceOrder::ByCreation => {
                let created_at = extract_creation_time(RunNumber(last.number));
                created_at.to_be_bytes().into()
            }
            SourceOrder::Unrelated => return None,
        };
        Some(ScanKey { value, ..*last })
    }
}
