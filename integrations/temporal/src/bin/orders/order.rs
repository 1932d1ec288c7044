//! An order that takes items until its checkout, and then charges for them.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::{Snapshot, States, workflow};
use staterail_temporal::Hosted;

pub use self::order::Open;
use self::order::{Charging, Declined, Expired, Paid};

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Order {
    #[state(initial)]
    Open {
        items: Vec<String>,
        cents: u64,
    },
    Charging {
        cents: u64,
    },
    #[state(done, only_via = checkout)]
    Paid {
        payment_id: String,
    },
    #[state(failed)]
    Declined,
    #[state(failed)]
    Expired,
}

/// The context is how long the order stays open.
#[workflow(name = "order", context = Duration, services = PaymentGateway)]
impl Order {
    #[on]
    fn add_item(state: &mut Open, name: String, cents: u32) {
        state.items.push(name);
        state.cents += u64::from(cents);
    }

    #[guard]
    fn has_items(state: &Open) -> bool {
        !state.items.is_empty()
    }

    #[on(guard = has_items)]
    fn checkout(state: Open) -> Charging {
        Charging { cents: state.cents }
    }

    fn get_timeout(_: &Open, ctx: &Duration) -> Duration {
        *ctx
    }

    #[after(get_timeout)]
    fn expire(_: Open) -> Expired {
        Expired
    }

    /// It has no `unknown` edge, so a lost attempt parks the run.
    #[effect]
    async fn charge(state: &Charging, gateway: &PaymentGateway) -> Result<String, String> {
        gateway.charge(state.cents).await
    }

    #[on(charge.ok)]
    fn record_payment(_: Charging, payment_id: String) -> Paid {
        Paid { payment_id }
    }

    #[on(charge.err)]
    fn decline(_: Charging) -> Declined {
        Declined
    }
}

impl Hosted for Order {
    async fn run_effect(
        _: &str,
        snapshot: &Snapshot<Self>,
        gateway: &PaymentGateway,
        idempotency_key: &str,
    ) -> OrderOutcome {
        let state = snapshot
            .get::<Charging>()
            .expect("the only effect is that of `Charging`");
        let gateway = PaymentGateway {
            idempotency_key: idempotency_key.into(),
            ..gateway.clone()
        };
        OrderOutcome::Charge(Self::charge(&state, &gateway).await.into())
    }
}

/// A fake payment service, which appends each charge to a file.
#[derive(Clone)]
pub struct PaymentGateway {
    ledger_path: PathBuf,
    /// The time from a charge to its response.
    latency: Duration,
    idempotency_key: String,
}

impl PaymentGateway {
    pub fn new(ledger_path: PathBuf, latency: Duration) -> Self {
        Self {
            ledger_path,
            latency,
            idempotency_key: String::new(),
        }
    }

    async fn charge(&self, cents: u64) -> Result<String, String> {
        let line = format!("{} {cents}\n", self.idempotency_key);
        let ledger = OpenOptions::new()
            .create(true)
            .append(true)
            .open(&self.ledger_path);
        let written = ledger.and_then(|mut ledger| ledger.write_all(line.as_bytes()));
        written.map_err(|error| format!("cannot write the ledger: {error}"))?;
        tokio::time::sleep(self.latency).await;
        Ok(format!("payment-{}", self.idempotency_key))
    }
}
