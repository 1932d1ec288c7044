//! Keeping claims cheap while an old snapshot is open.
//!
//! Each claim leaves a dead entry at the start of an index of due times. PostgreSQL skips it from the
//! next scan on, unless a snapshot can still see its row. So after a claim that has read many, a
//! worker's claims start at the earliest due time that matters. Only a run that is committed with a
//! due time well in the past can lie before that, and the next unbounded claim finds it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock::lock;
use crate::store::{Millis, WorkerId};

/// How many dead entries an unbounded claim has to read for a window to open.
const MIN_DEAD_ENTRY_COUNT: u32 = 2_000;
/// How long a window lasts for each of them: about twenty times as long as reading one.
const DURATION_PER_DEAD_ENTRY: Duration = Duration::from_micros(10);
/// How far a window reaches into the past, to cover the commits that were in flight.
const COMMIT_LATENCY_MS: Millis = 250;

#[derive(Default)]
pub struct ClaimWindows(Mutex<BTreeMap<WorkerId, Window>>);

struct Window {
    min_due_at: Millis,
    expires_at: Instant,
}

/// What one claim requested and found.
pub struct ClaimScan {
    pub started_at: Millis,
    pub min_due_at: Millis,
    pub next_due_at: Option<Millis>,
    pub dead_entry_count: u32,
}

impl ClaimWindows {
    /// The earliest due time that the worker's next claim reads. Zero is unbounded.
    pub fn get_min_due_at(&self, worker_id: WorkerId, now: Instant) -> Millis {
        let mut windows = lock(&self.0);
        windows.retain(|_, window| now < window.expires_at);
        let window = windows.get(&worker_id);
        window.map_or(0, |window| window.min_due_at)
    }

    pub fn record_scan(&self, worker_id: WorkerId, scan: &ClaimScan, now: Instant) {
        let min_due_at = Millis::min(
            scan.started_at.saturating_sub(COMMIT_LATENCY_MS),
            scan.next_due_at.unwrap_or(Millis::MAX),
        );
        let mut windows = lock(&self.0);
        if let Some(window) = windows.get_mut(&worker_id) {
            window.min_due_at = min_due_at;
        } else if scan.min_due_at == 0 && scan.dead_entry_count >= MIN_DEAD_ENTRY_COUNT {
            let window = Window {
                min_due_at,
                expires_at: now + DURATION_PER_DEAD_ENTRY * scan.dead_entry_count,
            };
            windows.insert(worker_id, window);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn window_opens_after_many_dead_entries_and_covers_every_known_due_time() {
        let (windows, worker_id, now) = (ClaimWindows::default(), WorkerId(1), Instant::now());
        let claim = |started_at, next_due_at, dead_entry_count| {
            let scan = ClaimScan {
                started_at,
                min_due_at: windows.get_min_due_at(worker_id, now),
                next_due_at,
                dead_entry_count,
            };
            windows.record_scan(worker_id, &scan, now);
            windows.get_min_due_at(worker_id, now)
        };
        assert_eq!(claim(10_000, None, 1_999), 0);
        assert_eq!(claim(10_000, Some(500), 100_000), 500);
        assert_eq!(claim(10_100, Some(99_000), 0), 9_850);
        assert_eq!(windows.get_min_due_at(WorkerId(2), now), 0);
        let expires_at = now + Duration::from_secs(1);
        assert_eq!(windows.get_min_due_at(worker_id, expires_at), 0);
    }
}
