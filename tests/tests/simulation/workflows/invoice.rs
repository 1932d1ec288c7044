//! A payment behind a gate, whose amount can be amended in place. It exists in three builds.
//!
//! No two requests have the same amount, so the amount identifies what a sender saw and what an
//! idempotency key pays, even across a restore.

use serde_json::{Value, json};

/// The `terms` of the event with this index. The amount is odd if they include the field that the
/// previous build lacks, so that every build can tell when that field was dropped.
pub fn build_terms(event_index: u32, has_new_field: bool) -> Value {
    let cents = 2 * (event_index + 1);
    if has_new_field {
        json!({ "cents": cents + 1, "has_discount": true })
    } else {
        json!({ "cents": cents })
    }
}

macro_rules! define_invoice {
    (graph = $graph:tt; $($extra_edges:tt)*) => {
        use serde::{Deserialize, Serialize};
        use staterail::{Io, States, workflow};

        use crate::simulation::services::{MockError, MockOutput, MockServices, call_service};
        use crate::simulation::workflows::{RunContext, Safety};

        #[derive(States, Clone, Debug, Serialize, Deserialize)]
        pub enum Invoice {
            #[state(initial)]
            Review { terms: Terms },
            #[state(only_via = approve)]
            Paying { terms: Terms },
            #[state(done)]
            Paid,
            #[state(failed)]
            Unpaid,
        }
        pub use self::invoice::*;

        #[workflow(name = "invoice", graph = $graph, context = RunContext, services = MockServices)]
        impl Invoice {
            #[enter]
            fn enter_review(_: &Review, ctx: &mut RunContext) {
                ctx.visit_count += 1;
            }
            // While it runs, `approve` is held and `amend` can overtake it.
            #[effect(timeout = "2s")]
            async fn notify(_: &Review, ctx: &RunContext, io: Io<MockServices>) -> Result<MockOutput, MockError> {
                call_service(&io, Safety::AtMostOnce.named("notify"), ctx.visit_count, None).await
            }
            #[on(notify.ok)]
            fn record_notified(_: &mut Review) {}
            #[on(notify.err)]
            fn record_not_notified(_: &mut Review) {}
            #[on(notify.unknown)]
            fn record_doubt(_: &mut Review) {}

            #[on]
            fn amend(state: &mut Review, ctx: &mut RunContext, terms: Terms) {
                ctx.has_lost_field |= state.terms.has_lost_field() || terms.has_lost_field();
                state.terms = terms;
            }
            #[on]
            fn resubmit(state: Review, ctx: &mut RunContext, terms: Terms) -> Review {
                ctx.has_lost_field |= state.terms.has_lost_field() || terms.has_lost_field();
                Review { terms }
            }
            #[on]
            fn approve(state: Review, ctx: &mut RunContext, seen_cents: u32) -> Paying {
                ctx.has_lost_field |= state.terms.has_lost_field();
                ctx.has_misdirected_event |= seen_cents != state.terms.cents;
                Paying { terms: state.terms }
            }

            #[effect(retry(attempts = 2, backoff = "200ms"), timeout = "2s")]
            async fn pay(state: &Paying, io: Io<MockServices>) -> Result<MockOutput, MockError> {
                call_service(&io, Safety::Idempotent.named("pay"), state.terms.cents, None).await
            }
            #[on(pay.ok)]
            fn record_payment(state: Paying, ctx: &mut RunContext) -> Paid {
                ctx.has_lost_field |= state.terms.has_lost_field();
                Paid
            }
            #[on(pay.err)]
            fn record_failure(_: Paying) -> Unpaid {
                Unpaid
            }

            $($extra_edges)*
        }
    };
}

pub mod previous {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    pub struct Terms {
        pub cents: u32,
    }

    impl Terms {
        fn has_lost_field(&self) -> bool {
            self.cents % 2 == 1
        }
    }

    define_invoice!(graph = 1;);
}

/// The same version as [`previous`], with one more field and two indexes.
pub mod current {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    pub struct Terms {
        pub cents: u32,
        #[serde(default)]
        pub has_discount: bool,
    }

    impl Terms {
        pub(super) fn has_lost_field(&self) -> bool {
            self.cents % 2 == 1 && !self.has_discount
        }
    }

    define_invoice! {
        graph = 1;
        #[index]
        fn cents(state: &Review) -> u32 {
            state.terms.cents
        }
        #[index]
        fn visit_count(ctx: &RunContext) -> u32 {
            ctx.visit_count
        }
    }
}

/// A new version, with one more timer.
pub mod next {
    use super::current::{self, Terms};

    define_invoice! {
        graph = 2;
        #[index]
        fn cents(state: &Review) -> u32 {
            state.terms.cents
        }
        #[index]
        fn visit_count(ctx: &RunContext) -> u32 {
            ctx.visit_count
        }
        #[after("3s")]
        fn lapse(_: Review) -> Unpaid {
            Unpaid
        }
    }

    impl staterail::MigrateFrom<current::Invoice> for Invoice {
        fn migrate(
            state: current::Invoice,
            context: RunContext,
        ) -> Result<(Self, RunContext), String> {
            let state = match state {
                current::Invoice::Review { terms } => Self::Review { terms },
                current::Invoice::Paying { terms } => Self::Paying { terms },
                current::Invoice::Paid => Self::Paid,
                current::Invoice::Unpaid => Self::Unpaid,
            };
            Ok((state, context))
        }
    }
}
