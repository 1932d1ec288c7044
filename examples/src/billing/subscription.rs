//! One customer's subscription with one tenant.

use serde::{Deserialize, Serialize};
use staterail::engine::Cron;
use staterail::{EffectResult, Io, States, Timestamp, workflow};

use self::subscription::*;
use super::account::{Account, AccountEvent, Revenue, account, format_account_id};
use super::gateway::Gateway;

/// Who pays whom, how much, and when.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contract {
    /// The business that the customer pays.
    pub tenant: String,
    /// The same for one customer across tenants.
    pub customer_id: u64,
    /// The price of a month.
    pub cents: u64,
    /// The billing dates, in the tenant's time zone.
    pub cycle: Cron,
    /// The first billing date that is not paid.
    pub due_at: Timestamp,
    /// How many months are paid.
    pub paid_count: u32,
}

/// Charges a customer each month. A declined charge is tried three more times, three days apart.
#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subscription {
    /// Paid until the next billing date.
    #[state(initial)]
    Active,
    /// The gateway is charging the card.
    #[state(defer(cancel))]
    Charging,
    /// The payment is being added to the tenant's account.
    #[state(defer(cancel))]
    Recording,
    /// The last charge was declined.
    Dunning,
    /// The customer ended it.
    #[state(done)]
    Cancelled,
    /// A month stayed unpaid.
    #[state(failed)]
    Suspended,
    /// A month was paid, and is missing from the tenant's account.
    #[state(failed)]
    Unrecorded,
}

#[workflow(name = "subscription", context = Contract, services = Gateway)]
impl Subscription {
    #[index]
    fn customer_id(ctx: &Contract) -> u64 {
        ctx.customer_id
    }

    fn get_due_time(ctx: &Contract) -> Timestamp {
        ctx.due_at
    }

    #[after(get_due_time)]
    fn renew(_: Active) -> Charging {
        Charging
    }

    fn get_tenant(ctx: &Contract) -> String {
        ctx.tenant.clone()
    }

    #[effect(retry(attempts = 5), queue = "payments", partition = get_tenant)]
    async fn charge(_: &Charging, ctx: &Contract, io: Io<Gateway>) -> EffectResult<()> {
        io.charge(io.key(), &ctx.tenant, ctx.customer_id, ctx.cents)
            .await
    }

    /// The next date follows from the last, so dunning does not shift the cycle.
    #[on(charge.ok)]
    fn extend(_: Charging, ctx: &mut Contract) -> Recording {
        ctx.due_at = ctx.cycle.find_next_after(ctx.due_at);
        ctx.paid_count += 1;
        Recording
    }

    #[on(charge.err)]
    fn begin_dunning(_: Charging) -> Dunning {
        Dunning
    }

    #[after("3d", max = 3)]
    fn charge_again(_: Dunning) -> Charging {
        Charging
    }

    #[after("3d")]
    fn suspend(_: Dunning) -> Suspended {
        Suspended
    }

    #[effect(retry(attempts = 10))]
    async fn record_payment(_: &Recording, ctx: &Contract, io: Io<Gateway>) -> EffectResult<()> {
        let (id, event) = (
            format_account_id(&ctx.tenant),
            AccountEvent::AddPayment { cents: ctx.cents },
        );
        io.start_or_send::<Account>(id, Revenue::default(), account::Open, event)
            .await?;
        Ok(())
    }

    #[on(record_payment.ok)]
    fn activate(_: Recording) -> Active {
        Active
    }

    #[on(record_payment.err)]
    fn report_unrecorded(_: Recording) -> Unrecorded {
        Unrecorded
    }

    #[on(cancel)]
    fn cancel_active(_: Active) -> Cancelled {
        Cancelled
    }

    #[on(cancel)]
    fn cancel_unpaid(_: Dunning) -> Cancelled {
        Cancelled
    }
}
