//! A fake payment provider.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use staterail::{AttemptError, EffectResult};

const LATENCY: Duration = Duration::from_millis(5);
/// The response to one in this many new charges is lost, after the money has moved.
const LOST_RESPONSE_INTERVAL: usize = 10;

/// Charges cards once for each idempotency key, and records what it was asked. Clones share it.
#[derive(Clone, Default)]
pub struct Gateway(Arc<Mutex<GatewayState>>);

#[derive(Default)]
struct GatewayState {
    declined_customer_ids: BTreeSet<u64>,
    charged_keys: BTreeSet<String>,
    tenants: BTreeMap<String, TenantStats>,
}

/// What the gateway has seen of one tenant.
#[derive(Clone, Copy, Debug, Default)]
pub struct TenantStats {
    /// The sum of its charges.
    pub charged_cents: u64,
    /// How many charges were declined.
    pub declined_count: u32,
    /// How many requests repeated the key of a charge.
    pub repeated_count: u32,
    /// The most requests that were in flight at once.
    pub peak_concurrency: u32,
    in_flight_count: u32,
}

impl Gateway {
    /// Sets whether the customer's card is declined from now on.
    pub fn set_declined(&self, customer_id: u64, is_declined: bool) {
        let customer_ids = &mut self.lock().declined_customer_ids;
        if is_declined {
            customer_ids.insert(customer_id);
        } else {
            customer_ids.remove(&customer_id);
        }
    }

    /// What it has seen of `tenant` so far.
    pub fn get_stats(&self, tenant: &str) -> TenantStats {
        self.lock().tenants.get(tenant).copied().unwrap_or_default()
    }

    pub(super) async fn charge(
        &self,
        key: &str,
        tenant: &str,
        customer_id: u64,
        cents: u64,
    ) -> EffectResult<()> {
        {
            let mut state = self.lock();
            let stats = state.tenants.entry(tenant.to_owned()).or_default();
            stats.in_flight_count += 1;
            stats.peak_concurrency = stats.peak_concurrency.max(stats.in_flight_count);
        }
        tokio::time::sleep(LATENCY).await;

        let state = &mut *self.lock();
        let stats = state.tenants.entry(tenant.to_owned()).or_default();
        stats.in_flight_count -= 1;
        if state.charged_keys.contains(key) {
            stats.repeated_count += 1;
            return Ok(());
        }
        if state.declined_customer_ids.contains(&customer_id) {
            stats.declined_count += 1;
            return Err(AttemptError::non_retryable("the card was declined"));
        }
        state.charged_keys.insert(key.to_owned());
        stats.charged_cents += cents;
        if state
            .charged_keys
            .len()
            .is_multiple_of(LOST_RESPONSE_INTERVAL)
        {
            // A plain error means that the outcome is unknown, so the engine repeats the key.
            return Err("the connection was reset".into());
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, GatewayState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
