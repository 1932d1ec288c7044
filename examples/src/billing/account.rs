//! A tenant's account, and the run that closes each month.

use serde::{Deserialize, Serialize};
use staterail::{EffectResult, Io, States, workflow};

/// The run ID of a tenant's [`Account`].
pub fn format_account_id(tenant: &str) -> String {
    format!("account/{tenant}")
}

/// What a tenant has been paid.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Revenue {
    /// The total of each closed month, oldest first.
    pub monthly_cents: Vec<u64>,
    /// The total of the current month.
    pub current_cents: u64,
}

/// Adds up one tenant's payments. The first event that is sent to it starts it.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Account {
    /// It takes payments.
    #[state(initial)]
    Open,
}

#[workflow(name = "account", context = Revenue)]
impl Account {
    #[on]
    fn add_payment(_: &mut account::Open, revenue: &mut Revenue, cents: u64) {
        revenue.current_cents += cents;
    }

    #[on]
    fn close_month(_: &mut account::Open, revenue: &mut Revenue) {
        revenue
            .monthly_cents
            .push(std::mem::take(&mut revenue.current_cents));
    }
}

/// Closes one month in every tenant's account.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum MonthEnd {
    /// The accounts are being closed.
    #[state(initial)]
    Closing {
        /// Whose accounts.
        tenants: Vec<String>,
    },
    /// All are closed.
    #[state(done)]
    Closed,
    /// Some are not.
    #[state(failed)]
    Incomplete,
}

#[workflow(name = "month-end")]
impl MonthEnd {
    fn list_tenants(state: &month_end::Closing) -> Vec<String> {
        state.tenants.clone()
    }

    #[effect(each = list_tenants, retry(attempts = 10))]
    async fn close_account(_: &month_end::Closing, tenant: String, io: Io) -> EffectResult<()> {
        let (id, event) = (format_account_id(&tenant), AccountEvent::CloseMonth);
        io.start_or_send::<Account>(id, Revenue::default(), account::Open, event)
            .await?;
        Ok(())
    }

    #[on(close_account.ok)]
    fn finish(_: month_end::Closing) -> month_end::Closed {
        month_end::Closed
    }

    #[on(close_account.err)]
    fn fail(_: month_end::Closing) -> month_end::Incomplete {
        month_end::Incomplete
    }
}
