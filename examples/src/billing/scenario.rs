//! The year 2030 for three tenants, on the test kit's clock.

use std::time::Duration;

use staterail::engine::{Cron, Query};
use staterail::testing::Kit;
use staterail::{Engine, Error, any_visit};

use super::subscription::subscription::Active;
use super::{
    Contract, Gateway, Subscription, SubscriptionEvent, build_month_end_schedule, configure,
};

/// A business that bills its customers on the 15th of each month.
pub struct Tenant {
    /// Its name.
    pub name: &'static str,
    time_zone: &'static str,
    /// Its customers have the IDs from 1 to this.
    customer_count: u64,
    cents: u64,
}

/// The tenants of the scenario.
pub const TENANTS: [Tenant; 3] = [
    Tenant {
        name: "gym",
        time_zone: "Europe/Berlin",
        customer_count: 8,
        cents: 2900,
    },
    Tenant {
        name: "news",
        time_zone: "America/New_York",
        customer_count: 3,
        cents: 1200,
    },
    Tenant {
        name: "storage",
        time_zone: "Asia/Tokyo",
        customer_count: 2,
        cents: 500,
    },
];

/// Runs the year, and returns the kit as of 2031-01-01T00:00:00Z.
///
/// Customer 2's card is declined from 10 to 20 March, and customer 3's from June on. Customer 8
/// cancels in September.
///
/// # Errors
/// If a call to the engine fails.
pub async fn run_year(gateway: &Gateway) -> Result<Kit, Error> {
    let month_end = build_month_end_schedule(TENANTS.map(|tenant| tenant.name.to_owned()).into())?;
    let kit = Kit::open(|builder| configure(builder, gateway.clone()).schedule(month_end)).await?;
    for tenant in &TENANTS {
        start_subscriptions(&kit, tenant).await?;
    }
    let advance_to_day = async |day: u64| {
        kit.advance(Duration::from_hours(24 * day) - kit.elapsed())
            .await
    };

    advance_to_day(68).await;
    gateway.set_declined(2, true);
    advance_to_day(78).await;
    gateway.set_declined(2, false);
    advance_to_day(151).await;
    gateway.set_declined(3, true);
    advance_to_day(243).await;
    kit.send(any_visit("subscription/gym/8"), SubscriptionEvent::Cancel)
        .await?;
    advance_to_day(365).await;
    Ok(kit)
}

async fn start_subscriptions(engine: &Engine, tenant: &Tenant) -> Result<(), Error> {
    let cycle = Cron::new("0 12 15 * *", tenant.time_zone)?;
    let due_at = cycle.find_next_after(engine.now());
    for customer_id in 1..=tenant.customer_count {
        let contract = Contract {
            tenant: tenant.name.to_owned(),
            customer_id,
            cents: tenant.cents,
            cycle: cycle.clone(),
            due_at,
            paid_count: 0,
        };
        let run_id = format!("subscription/{}/{customer_id}", tenant.name);
        engine
            .start::<Subscription>(run_id, contract, Active)
            .await?;
    }
    Ok(())
}

/// A customer's subscriptions with all tenants, in the order of the tenants' names.
///
/// # Errors
/// If a call to the engine fails.
pub async fn find_subscriptions(
    engine: &Engine,
    customer_id: u64,
) -> Result<Vec<(Subscription, Contract)>, Error> {
    let query = Query::new().equal(Subscription::CUSTOMER_ID, customer_id);
    let mut subscriptions = Vec::new();
    for run in engine.find(&query).await?.runs {
        let snapshot = engine.snapshot::<Subscription>(&run.id).await?;
        subscriptions.push((snapshot.state().clone(), snapshot.context().clone()));
    }
    subscriptions.sort_by(|(_, first), (_, second)| first.tenant.cmp(&second.tenant));
    Ok(subscriptions)
}
