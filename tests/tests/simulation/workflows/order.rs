//! A saga: early events, doubt, and compensation.

use serde::{Deserialize, Serialize};
use staterail::{Io, States, workflow};

use super::{RunContext, Safety};
use crate::simulation::services::{MockError, MockOutput, MockServices, call_service};

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    #[state(initial, defer(paid))]
    Reserving,
    #[state(defer(paid))]
    Charging,
    Confirming,
    Shipping,
    Refunding,
    Releasing,
    #[state(done)]
    Shipped,
    #[state(failed)]
    Cancelled,
    #[state(failed)]
    Owing,
}
pub use self::order::*;

// `Owing` is reached when a compensation fails. The invariants check the other final states.
#[workflow(name = "order", context = RunContext, services = MockServices, allow(sagas))]
impl Order {
    #[effect(retry(attempts = 2, backoff = "200ms"), timeout = "2s", undo = Releasing)]
    async fn reserve(
        _: &Reserving,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(
            &io,
            Safety::Idempotent.named("reserve"),
            ctx.visit_count,
            None,
        )
        .await
    }
    #[on(reserve.ok)]
    fn reserved(_: Reserving) -> Charging {
        Charging
    }
    #[on(reserve.err)]
    fn sold_out(_: Reserving) -> Cancelled {
        Cancelled
    }
    #[on(cancel)]
    fn cancel_early(_: Reserving) -> Cancelled {
        Cancelled
    }

    #[effect(timeout = "8s", undo = Refunding)]
    async fn charge(
        _: &Charging,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(
            &io,
            Safety::AtMostOnce.named("charge"),
            ctx.visit_count,
            None,
        )
        .await
    }
    #[on(charge.ok)]
    fn charged(_: Charging) -> Confirming {
        Confirming
    }
    #[on(charge.err)]
    fn declined(_: Charging) -> Releasing {
        Releasing
    }
    #[on(charge.unknown)]
    fn unsure(_: Charging) -> Refunding {
        Refunding
    }
    #[on(cancel)]
    fn cancel_unpaid(_: Charging) -> Releasing {
        Releasing
    }

    #[on]
    fn paid(_: Confirming) -> Shipping {
        Shipping
    }
    #[on(cancel)]
    fn cancel_paid(_: Confirming) -> Refunding {
        Refunding
    }
    #[after("1500ms")]
    fn unpaid(_: Confirming) -> Refunding {
        Refunding
    }

    #[effect(timeout = "8s")]
    async fn ship(
        _: &Shipping,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(&io, Safety::AtMostOnce.named("ship"), ctx.visit_count, None).await
    }
    #[on(ship.ok)]
    fn shipped(_: Shipping) -> Shipped {
        Shipped
    }
    #[on(ship.err)]
    fn lost(_: Shipping) -> Refunding {
        Refunding
    }
    #[on(cancel)]
    fn cancel_late(_: Shipping) -> Refunding {
        Refunding
    }
    #[after("1s")]
    fn too_slow(_: Shipping) -> Refunding {
        Refunding
    }

    #[effect(retry(attempts = 2, backoff = "200ms"), timeout = "8s")]
    async fn refund(
        _: &Refunding,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(
            &io,
            Safety::Idempotent.named("refund"),
            ctx.visit_count,
            None,
        )
        .await
    }
    #[on(refund.ok)]
    fn refunded(_: Refunding) -> Releasing {
        Releasing
    }
    #[on(refund.err)]
    fn not_refunded(_: Refunding) -> Owing {
        Owing
    }
    #[on(cancel)]
    fn cancel_again(_: Refunding) -> Cancelled {
        Cancelled
    }

    #[effect(timeout = "8s")]
    async fn release(
        _: &Releasing,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(
            &io,
            Safety::AtMostOnce.named("release"),
            ctx.visit_count,
            None,
        )
        .await
    }
    #[on(release.ok)]
    fn released(_: Releasing) -> Cancelled {
        Cancelled
    }
    #[on(release.err)]
    fn not_released(_: Releasing) -> Owing {
        Owing
    }
}
