//! Permits for attempts that skip their queue, out of the capacity that no waiting run needs.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::rate::RateBucket;
use super::session::Session;
use super::subqueues::add_subqueue;
use crate::store::sql::to_i64;
use crate::store::{
    AdmitRequest, Change, Millis, Name, QueueGuard, StoreResult, Subqueue, format_partition_name,
};

/// More waiting runs than this leave no surplus, which bounds the cost of computing it.
const MAX_SKIPPED_RUN_COUNT: i64 = 1024;

/// What remains of `capacity` if each run that waits in the queue or partition `name` gets its
/// permits. Negative if it does not cover them.
pub fn count_surplus(session: &Session, name: &str, capacity: i64) -> StoreResult<i64> {
    // Having no limit is expressed as a concurrency of `u32::MAX`.
    if capacity > i32::MAX.into() {
        return Ok(capacity);
    }
    let sql = "SELECT iif(count(*) > ?3, -1, ?2 - coalesce(sum(wants), 0)) FROM (
                   SELECT wants FROM waits WHERE queue >= ?1 AND queue < ?1 || char(11)
                   LIMIT max(min(?2, ?3), 0) + 1)";
    let surplus = session.query_value(sql, (name, capacity, MAX_SKIPPED_RUN_COUNT))?;
    Ok(surplus.unwrap_or(capacity))
}

fn count_unheld_permits(session: &Session, name: &str, concurrency: u32) -> StoreResult<i64> {
    let sql = "SELECT coalesce(sum(held), 0) FROM permits WHERE queue = ?";
    let held_count: Option<i64> = session.query_value(sql, [name])?;
    Ok((i64::from(concurrency) - held_count.unwrap_or(0)).max(0))
}

/// Evaluates each distinct guard of `batch` once.
pub fn find_failed_guards<'a>(
    session: &Session,
    batch: &'a [Arc<Change>],
) -> StoreResult<BTreeSet<&'a QueueGuard>> {
    let guards = batch.iter().flat_map(|change| &change.queue_guards);
    let mut failed_guards = BTreeSet::new();
    for guard in BTreeSet::from_iter(guards) {
        let capacity = count_unheld_permits(session, &guard.name, guard.concurrency)?;
        if count_surplus(session, &guard.name, capacity)? < 0 {
            failed_guards.insert(guard);
        }
    }
    Ok(failed_guards)
}

/// Grants up to `queue_surplus` of the direct requests, and charges their partitions. The caller
/// charges the queue.
pub fn grant_direct_requests(
    session: &Session,
    request: &AdmitRequest,
    queue_surplus: i64,
    now: Millis,
) -> StoreResult<Vec<Option<Name>>> {
    let (mut permits, mut partitions) = (Vec::new(), BTreeMap::new());
    for key in &request.direct_requests {
        if permits.len() as i64 >= queue_surplus {
            break;
        }
        if let Some(key) = key {
            let partition = match partitions.entry(key) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Partition::load(session, request, key, now)?),
            };
            if i64::from(partition.granted_count) >= partition.surplus {
                continue;
            }
            partition.granted_count += 1;
        }
        permits.push(key.clone());
    }
    for partition in partitions.into_values() {
        partition.record_grants(session, request, now)?;
    }
    Ok(permits)
}

struct Partition<'a> {
    name: String,
    bucket: Option<RateBucket<'a>>,
    surplus: i64,
    granted_count: u32,
}

impl<'a> Partition<'a> {
    fn load(
        session: &'a Session,
        request: &AdmitRequest,
        key: &str,
        now: Millis,
    ) -> StoreResult<Self> {
        let name = format_partition_name(&request.queue, key);
        let limits = request.fairness.partition_limits;
        let load_bucket = |rate| RateBucket::load(session, name.clone(), rate, now);
        let bucket = limits.rate.map(load_bucket).transpose()?;
        let slot_count = bucket
            .as_ref()
            .map_or(u32::MAX, RateBucket::count_available);
        let capacity =
            count_unheld_permits(session, &name, limits.concurrency.unwrap_or(u32::MAX))?;
        Ok(Self {
            surplus: count_surplus(session, &name, capacity.min(slot_count.into()))?,
            name,
            bucket,
            granted_count: 0,
        })
    }

    fn record_grants(
        self,
        session: &Session,
        request: &AdmitRequest,
        now: Millis,
    ) -> StoreResult<()> {
        if self.granted_count == 0 {
            return Ok(());
        }
        let sql =
            "INSERT INTO permits VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET held = held + ?3";
        session.execute(
            sql,
            (&self.name, to_i64(request.worker_id.0), self.granted_count),
        )?;
        if let Some(mut bucket) = self.bucket {
            bucket.consume_slots(self.granted_count)?;
            // A partition's row of `rates` is deleted with an empty subqueue, so it needs one.
            let subqueue_name = Subqueue::parse(&self.name).format_name();
            if let Some(&version_id) = session.find_version_ids(&request.versions)?.iter().min() {
                add_subqueue(session, &subqueue_name, version_id, now)?;
            }
        }
        Ok(())
    }
}
