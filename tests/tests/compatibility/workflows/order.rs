//! A gate, a `max`, a timer, a deferred event, compensation, a queue and attachments.

use serde::{Deserialize, Serialize};
use staterail::data::{Blob, Log, Secret};
use staterail::{Io, States, Timestamp, workflow};

use self::order::*;
use crate::compatibility::services::{MockError, MockServices, call_service};

/// 9000-01-01T00:00:00Z.
pub const FAR_FUTURE: Timestamp = Timestamp::from_millis(221_845_392_000_000);

#[derive(Clone, Serialize, Deserialize)]
pub struct OrderData {
    pub invoice: Blob<String>,
    pub comments: Log<String>,
    pub card: Secret<String>,
    pub expires_at: Timestamp,
}

impl Default for OrderData {
    fn default() -> Self {
        Self {
            invoice: "2 chairs".into(),
            comments: Log::default(),
            card: "4242".into(),
            expires_at: FAR_FUTURE,
        }
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Order {
    #[state(initial)]
    Review,
    #[state(only_via = approve, defer(confirm))]
    Charging,
    Packing,
    Shipping,
    Refunding,
    #[state(done)]
    Delivered {
        label: String,
    },
    #[state(failed)]
    Cancelled,
    #[state(failed)]
    Rejected,
    #[state(failed)]
    Expired,
}

#[workflow(name = "order", context = OrderData, services = MockServices)]
impl Order {
    #[on]
    fn comment(_: &mut Review, order: &mut OrderData, text: String) {
        order.comments.push(&text);
    }
    #[on]
    fn replace_card(_: &mut Review, order: &mut OrderData, card: Secret<String>) {
        order.card = card;
    }
    #[on(max = 2)]
    fn revise(_: Review) -> Review {
        Review
    }
    #[on(revise)]
    fn reject(_: Review) -> Rejected {
        Rejected
    }
    fn get_deadline(ctx: &OrderData) -> Timestamp {
        ctx.expires_at
    }
    #[after(get_deadline)]
    fn expire(_: Review) -> Expired {
        Expired
    }
    #[on]
    fn approve(_: Review) -> Charging {
        Charging
    }

    #[effect(undo = Refunding)]
    async fn charge(_: &Charging, io: Io<MockServices>) -> Result<(), MockError> {
        io.note("provider", "mock");
        io.note_secret("authorization", "code 7731");
        call_service(&io, "charge", "").await
    }
    #[on(charge.ok)]
    fn charged(_: Charging) -> Packing {
        Packing
    }
    #[on(charge.err)]
    fn declined(_: Charging) -> Cancelled {
        Cancelled
    }
    #[on]
    fn cancel(_: Charging) -> Cancelled {
        Cancelled
    }

    #[on]
    fn confirm(_: Packing) -> Shipping {
        Shipping
    }
    #[on(cancel)]
    fn cancel_packing(_: Packing) -> Refunding {
        Refunding
    }

    #[effect(retry(attempts = 3, backoff = "10ms"), queue = "carrier")]
    async fn ship(
        _: &Shipping,
        order: &OrderData,
        io: Io<MockServices>,
    ) -> Result<String, MockError> {
        call_service(&io, "ship", "").await?;
        let invoice = io.load(&order.invoice).await.unwrap();
        let comments = io.tail(&order.comments, 10).await.unwrap();
        let card = io.open(&order.card).await.unwrap();
        Ok(format!("{invoice}, card {card}, {comments:?}"))
    }
    #[on(ship.ok)]
    fn shipped(_: Shipping, label: String) -> Delivered {
        Delivered { label }
    }
    #[on(ship.err)]
    fn not_shipped(_: Shipping) -> Refunding {
        Refunding
    }

    #[effect(retry(attempts = 3, backoff = "10ms"))]
    async fn refund(_: &Refunding, io: Io<MockServices>) -> Result<(), MockError> {
        call_service(&io, "refund", "").await
    }
    #[on(refund.ok)]
    fn refunded(_: Refunding) -> Cancelled {
        Cancelled
    }
    #[on(refund.err)]
    fn not_refunded(_: Refunding) -> Cancelled {
        Cancelled
    }
}
