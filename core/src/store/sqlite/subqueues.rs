//! Admission from a queue that has subqueues. [`AdmitRequest`] describes the order.

use std::collections::{BTreeMap, BTreeSet};

use super::rate::RateBucket;
use super::session::Session;
use crate::store::sql::{MAX_TURN_COUNT, RESERVATION_TTL_MS, Row, to_i64};
use crate::store::{
    AdmitRequest, Millis, Name, PartitionPermits, RunNumber, StoreResult, Subqueue, WorkerId,
    format_partition_name,
};

/// What one request has decided.
#[derive(Default)]
pub struct Grants {
    pub shares: Vec<Share>,
    /// The workers for whose runs it left permits.
    pub other_owners: BTreeSet<WorkerId>,
    pub retry_at: Option<Millis>,
}

/// The permits that one run is granted.
pub struct Share {
    pub run_number: RunNumber,
    pub permit_count: u32,
    /// The partition's key of each permit that has one.
    pub partitions: Vec<Name>,
}

/// A row of `subqueues`. The first two fields decide whose turn it is.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SubqueueRow {
    position: i64,
    id: i64,
    version_id: i64,
    name: String,
    /// The permits of its partition that were held before this request.
    held_count: u32,
}

impl SubqueueRow {
    fn from_row(mut row: Row) -> StoreResult<Self> {
        Ok(Self {
            position: row.read()?,
            id: row.read()?,
            version_id: row.read()?,
            name: row.read()?,
            held_count: row.read()?,
        })
    }
}

/// Adds the row of the subqueue `name` unless it exists.
pub fn add_subqueue(
    session: &Session,
    name: &str,
    version_id: i64,
    enqueued_at: Millis,
) -> StoreResult<()> {
    let Subqueue {
        queue,
        partition,
        priority,
    } = Subqueue::parse(name);
    let sql = "INSERT INTO subqueues (name, version, queue, partition_name, priority, position)
               VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
    let partition_name = partition.map(|key| format_partition_name(queue, key));
    let position = to_i64(enqueued_at.min(session.now()) * 1000);
    let row = (name, version_id, queue, partition_name, priority, position);
    session.execute(sql, row).map(drop)
}

/// Makes the stored permits of the worker's partitions equal `held`.
pub fn record_partition_permits(
    session: &Session,
    request: &AdmitRequest,
    held: &PartitionPermits,
) -> StoreResult<()> {
    let (queue, worker) = (&request.queue[..], to_i64(request.worker_id.0));
    let mut changes: BTreeMap<_, _> = (held.iter())
        .map(|(key, &count)| (format_partition_name(queue, key), count))
        .collect();
    let sql = "SELECT queue, held FROM permits
               WHERE queue > ?1 AND queue < ?1 || char(11) AND worker = ?2";
    session.for_each_row(sql, (queue, worker), |mut row| {
        let (name, stored_count): (String, u32) = (row.read()?, row.read()?);
        if *changes.entry(name.clone()).or_default() == stored_count {
            changes.remove(&name);
        }
        Ok(())
    })?;
    (changes.iter())
        .try_for_each(|(name, &count)| record_permits(session, name, request.worker_id, count))
}

/// Sets how many permits of a queue or a partition the worker holds.
pub fn record_permits(
    session: &Session,
    name: &str,
    worker_id: WorkerId,
    count: u32,
) -> StoreResult<()> {
    let worker = to_i64(worker_id.0);
    if count == 0 {
        let sql = "DELETE FROM permits WHERE queue = ? AND worker = ?";
        session.execute(sql, (name, worker))?;
    } else {
        let sql = "INSERT INTO permits VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET held = ?3 WHERE held != ?3";
        session.execute(sql, (name, worker, count))?;
    }
    Ok(())
}

/// Grants up to `capacity` permits, one in each turn, and removes their runs from the subqueues.
pub fn grant_in_turns(
    session: &Session,
    request: &AdmitRequest,
    capacity: u32,
    now: Millis,
) -> StoreResult<Grants> {
    let mut scheduler = Scheduler {
        session,
        request,
        now,
        version_ids: session.find_version_ids(&request.versions)?,
        grants: Grants::default(),
        granted_entries: BTreeSet::new(),
        reserved_runs: BTreeSet::new(),
        taken_counts: BTreeMap::new(),
        visited: BTreeSet::new(),
    };
    let has_more_to_wake = scheduler.wake_subqueues()?;
    let has_more_turns = scheduler.take_turns(capacity)?;
    scheduler.record_grants()?;
    let sql = "SELECT min(blocked_until) FROM subqueues WHERE queue = ? AND blocked_until > 1";
    scheduler.grants.retry_at = match has_more_to_wake || has_more_turns {
        true => Some(0),
        false => session
            .query_value::<Option<Millis>>(sql, [&request.queue[..]])?
            .flatten(),
    };
    Ok(scheduler.grants)
}

struct Scheduler<'a> {
    session: &'a Session,
    request: &'a AdmitRequest,
    now: Millis,
    version_ids: Vec<i64>,
    grants: Grants,
    /// The run and the subqueue's name of each entry that got a permit.
    granted_entries: BTreeSet<(RunNumber, String)>,
    /// Other workers' runs that have had their turn.
    reserved_runs: BTreeSet<RunNumber>,
    /// The permits that were granted or reserved.
    taken_counts: PartitionPermits,
    /// The name and the version of each subqueue that had a turn.
    visited: BTreeSet<(String, i64)>,
}

impl Scheduler<'_> {
    /// Makes new subqueues ready, and those whose rate allows a start. Returns whether more remain.
    fn wake_subqueues(&self) -> StoreResult<bool> {
        let (session, queue) = (self.session, &self.request.queue[..]);
        // Commits add no row for the entries under the queue's own name.
        for &version_id in &self.version_ids {
            let sql =
                "SELECT since FROM waits WHERE queue = ? AND version = ? ORDER BY since LIMIT 1";
            if let Some(enqueued_at) = session.query_value(sql, (queue, version_id))? {
                add_subqueue(session, queue, version_id, enqueued_at)?;
            }
        }
        // A slot more than one period away is from before the clock or the rate was changed.
        let sql = "UPDATE subqueues
                   SET blocked_until = 0, position = position + iif(blocked_until = 1, priority * ?4, 0)
                   WHERE id IN (SELECT id FROM subqueues WHERE queue = ?1 AND blocked_until BETWEEN 1 AND ?2
                                UNION ALL SELECT id FROM subqueues WHERE queue = ?1 AND blocked_until > ?3
                                LIMIT ?5)";
        let fairness = &self.request.fairness;
        let period_ms = fairness
            .partition_limits
            .rate
            .map_or(0, |rate| rate.period_ms);
        let (latest_slot, aging) = (
            self.now.saturating_add(period_ms),
            fairness.priority_aging_ms * 1000,
        );
        let params = (
            queue,
            to_i64(self.now),
            to_i64(latest_slot),
            to_i64(aging),
            MAX_TURN_COUNT,
        );
        Ok(session.execute(sql, params)? == MAX_TURN_COUNT as usize)
    }

    /// Returns true if it stopped at [`MAX_TURN_COUNT`].
    fn take_turns(&mut self, mut capacity: u32) -> StoreResult<bool> {
        let mut cursor = (0, 0);
        for _ in 0..MAX_TURN_COUNT {
            let Some(row) = self.find_next_subqueue(cursor)? else {
                return Ok(false);
            };
            self.visited.insert((row.name.clone(), row.version_id));
            let key = Subqueue::parse(&row.name)
                .partition
                .map(|key| Name::from(key.to_owned()));
            let waiter = match self.has_partition_capacity(key.as_deref(), row.held_count)? {
                true => self.find_next_waiter(&row)?,
                false => None,
            };
            cursor = (row.position, row.id + i64::from(waiter.is_none()));
            let Some((run_number, other_owner)) = waiter else {
                continue;
            };
            if let Some(owner) = other_owner {
                self.reserved_runs.insert(run_number);
                self.grants.other_owners.insert(owner);
            } else if let Some(share) = self.get_or_add_share(run_number) {
                share.permit_count += 1;
                share.partitions.extend(key.clone());
                self.end_turn(row, run_number)?;
            } else {
                return Ok(false);
            }
            if let Some(key) = key {
                *self.taken_counts.entry(key).or_default() += 1;
            }
            capacity -= 1;
            if capacity == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `None` if another run would exceed the request's `limit`.
    fn get_or_add_share(&mut self, run_number: RunNumber) -> Option<&mut Share> {
        let shares = &mut self.grants.shares;
        match shares
            .iter()
            .position(|share| share.run_number == run_number)
        {
            Some(index) => shares.get_mut(index),
            None if shares.len() == self.request.limit as usize => None,
            None => Some(shares.push_mut(Share {
                run_number,
                permit_count: 0,
                partitions: Vec::new(),
            })),
        }
    }

    /// The first ready subqueue from `cursor` on whose partition is below its concurrency.
    fn find_next_subqueue(&self, (position, id): (i64, i64)) -> StoreResult<Option<SubqueueRow>> {
        let sql = "SELECT position, id, version, name,
                          (SELECT coalesce(sum(held), 0) FROM permits WHERE permits.queue = partition_name) AS held_count
                   FROM subqueues INDEXED BY subqueues_in_order
                   WHERE queue = ?1 AND blocked_until = 0 AND version = ?2 AND (position, id) >= (?3, ?4)
                     AND held_count < ?5
                   ORDER BY position, id LIMIT 1";
        let concurrency = self
            .request
            .fairness
            .partition_limits
            .concurrency
            .unwrap_or(u32::MAX);
        let mut rows = Vec::new();
        for &version_id in &self.version_ids {
            let params = (
                &self.request.queue[..],
                version_id,
                position,
                id,
                concurrency,
            );
            for row in self.session.query_rows(sql, params)? {
                rows.push(SubqueueRow::from_row(row)?);
            }
        }
        Ok(rows.into_iter().min())
    }

    fn has_partition_capacity(&self, key: Option<&str>, held_count: u32) -> StoreResult<bool> {
        let Some(key) = key else {
            return Ok(true);
        };
        let concurrency = self
            .request
            .fairness
            .partition_limits
            .concurrency
            .unwrap_or(u32::MAX);
        let slot_count = self
            .load_bucket(key)?
            .map_or(u32::MAX, |bucket| bucket.count_available());
        let taken_count = self.taken_counts.get(key).copied().unwrap_or(0);
        Ok(taken_count < slot_count.min(concurrency.saturating_sub(held_count)))
    }

    fn load_bucket(&self, key: &str) -> StoreResult<Option<RateBucket<'_>>> {
        let load = |rate| {
            let name = format_partition_name(&self.request.queue, key);
            RateBucket::load(self.session, name, rate, self.now)
        };
        self.request
            .fairness
            .partition_limits
            .rate
            .map(load)
            .transpose()
    }

    /// The first run that can use another permit, and its owner if that is another worker.
    fn find_next_waiter(
        &self,
        subqueue: &SubqueueRow,
    ) -> StoreResult<Option<(RunNumber, Option<WorkerId>)>> {
        let sql = "SELECT run, nullif(owner, ?3) FROM waits CROSS JOIN runs ON number = run
                   WHERE queue = ?1 AND waits.version = ?2 AND wants > 0 AND NOT EXISTS (
                       SELECT 1 FROM reservations WHERE queue = ?4 AND worker = owner
                       AND ?5 NOT BETWEEN reserved_at AND reserved_at + ?6 - 1)
                   ORDER BY since, run LIMIT ?7";
        let params = (
            &subqueue.name,
            subqueue.version_id,
            to_i64(self.request.worker_id.0),
            &self.request.queue[..],
            to_i64(self.now),
            to_i64(RESERVATION_TTL_MS),
            self.reserved_runs.len() as i64 + 1,
        );
        for mut row in self.session.query_rows(sql, params)? {
            let run_number = row.read()?;
            if !self.reserved_runs.contains(&run_number) {
                return Ok(Some((run_number, row.read()?)));
            }
        }
        Ok(None)
    }

    /// Counts a permit against the run's request, and moves the subqueue behind the others.
    fn end_turn(&mut self, subqueue: SubqueueRow, run_number: RunNumber) -> StoreResult<()> {
        let sql = "UPDATE waits SET wants = wants - 1 WHERE run = ? AND queue = ?";
        self.session
            .execute(sql, (to_i64(run_number.0), &subqueue.name))?;
        let sql = "UPDATE subqueues SET position = max(position, (?2 + priority * ?3) * 1000) + 1 WHERE id = ?1";
        let aging_ms = to_i64(self.request.fairness.priority_aging_ms);
        self.session
            .execute(sql, (subqueue.id, to_i64(self.now), aging_ms))?;
        self.granted_entries.insert((run_number, subqueue.name));
        Ok(())
    }

    /// Charges the partitions, and blocks or deletes the subqueues that can have no turn now.
    fn record_grants(&self) -> StoreResult<()> {
        let (session, request) = (self.session, self.request);
        for (run_number, name) in &self.granted_entries {
            let sql = "DELETE FROM waits WHERE run = ? AND queue = ?";
            session.execute(sql, (to_i64(run_number.0), name))?;
        }
        let mut granted_counts = BTreeMap::<_, u32>::new();
        for key in self
            .grants
            .shares
            .iter()
            .flat_map(|share| &share.partitions)
        {
            *granted_counts.entry(&key[..]).or_default() += 1;
        }
        for (key, granted_count) in granted_counts {
            let count = granted_count + request.fairness.permits_held.get(key).unwrap_or(&0);
            record_permits(
                session,
                &format_partition_name(&request.queue, key),
                request.worker_id,
                count,
            )?;
            if let Some(mut bucket) = self.load_bucket(key)? {
                bucket.consume_slots(granted_count)?;
            }
        }
        (self.visited.iter())
            .try_for_each(|(name, version_id)| self.block_or_delete(name, *version_id))
    }

    /// An empty subqueue stays until its partition's rate slot has passed, and is deleted with it.
    fn block_or_delete(&self, name: &str, version_id: i64) -> StoreResult<()> {
        let (session, key) = (self.session, Subqueue::parse(name).partition);
        let bucket = key.map(|key| self.load_bucket(key)).transpose()?.flatten();
        if let Some(bucket) = bucket.filter(|bucket| bucket.next_slot > self.now) {
            let sql = "UPDATE subqueues SET blocked_until = ? WHERE name = ? AND version = ?";
            session.execute(sql, (to_i64(bucket.next_slot), name, version_id))?;
        } else if !session.has_row(
            "SELECT 1 FROM waits WHERE queue = ? AND version = ?",
            (name, version_id),
        )? {
            let partition_name = key.map(|key| format_partition_name(&self.request.queue, key));
            session.execute("DELETE FROM rates WHERE queue = ?", [partition_name])?;
            session.execute(
                "DELETE FROM subqueues WHERE name = ? AND version = ?",
                (name, version_id),
            )?;
        }
        Ok(())
    }
}
