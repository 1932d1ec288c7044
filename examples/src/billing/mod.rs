//! Monthly subscriptions for several tenants.
//!
//! A [`Subscription`] charges one customer on a recurring timer, and sends each payment to its
//! tenant's [`Account`]. A schedule closes every account's month.

mod account;
mod gateway;
pub mod scenario;
mod subscription;

use staterail::Error;
use staterail::engine::{Builder, Queue, Schedule};

pub use self::account::{Account, MonthEnd, Revenue, format_account_id};
pub use self::gateway::{Gateway, TenantStats};
pub use self::subscription::{Contract, Subscription, SubscriptionEvent};

/// The most charges of one tenant that the gateway gets at once.
pub const TENANT_CONCURRENCY: u32 = 2;

/// Closes the accounts of `tenants` at the start of each month.
///
/// # Errors
/// If the expression or the time zone is not valid.
pub fn build_month_end_schedule(tenants: Vec<String>) -> Result<Schedule, Error> {
    let schedule = Schedule::cron("month-end", "0 0 1 * *", "UTC")?;
    Ok(schedule.start::<MonthEnd>(move |_| {
        let tenants = tenants.clone();
        ((), account::month_end::Closing { tenants })
    }))
}

/// Registers the workflows and their queue.
pub fn configure(builder: Builder, gateway: Gateway) -> Builder {
    builder
        .register::<Subscription>(gateway)
        .register::<Account>(())
        .register::<MonthEnd>(())
        .queue(Queue::new("payments").partition_concurrency(TENANT_CONCURRENCY))
}
