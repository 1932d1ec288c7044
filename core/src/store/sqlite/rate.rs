//! The rate limiter of a queue or a partition.

use super::session::Session;
use crate::store::sql::to_i64;
use crate::store::{Millis, Rate, StoreResult};

/// A rate limiter, at one instant.
pub struct RateBucket<'a> {
    session: &'a Session,
    name: String,
    rate: Rate,
    now: Millis,
    /// The start of the next free slot, which is not before `now`.
    pub next_slot: Millis,
}

impl<'a> RateBucket<'a> {
    pub fn load(session: &'a Session, name: String, rate: Rate, now: Millis) -> StoreResult<Self> {
        // If the clock was stepped back since the last update, the slot moves back with it.
        let sql = "UPDATE rates SET next_free = next_free - (updated_at - ?2), updated_at = ?2
                   WHERE queue = ?1 AND updated_at > ?2";
        session.execute(sql, (&name, to_i64(now)))?;
        let sql = "SELECT next_free FROM rates WHERE queue = ?";
        let next_slot = session.query_value(sql, [&name])?.unwrap_or(0).max(now);
        Ok(Self {
            session,
            name,
            rate,
            now,
            next_slot,
        })
    }

    pub fn count_available(&self) -> u32 {
        if self.next_slot == self.now {
            self.rate.burst()
        } else {
            0
        }
    }

    pub fn consume_slots(&mut self, count: u32) -> StoreResult<()> {
        let Rate { permits, period_ms } = self.rate;
        let duration_ms = period_ms
            .saturating_mul(count.into())
            .div_ceil(permits.max(1).into());
        self.next_slot = self.next_slot.saturating_add(duration_ms);
        let row = (&self.name, to_i64(self.next_slot), to_i64(self.now));
        let sql = "REPLACE INTO rates (queue, next_free, updated_at) VALUES (?, ?, ?)";
        self.session.execute(sql, row).map(drop)
    }
}

pub fn reserve_rate(session: &Session, name: &str, rate: Rate) -> StoreResult<Millis> {
    let mut bucket = RateBucket::load(session, name.to_owned(), rate, session.now())?;
    let delay_ms = bucket.next_slot - bucket.now;
    bucket.consume_slots(1)?;
    Ok(delay_ms)
}
