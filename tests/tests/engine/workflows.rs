//! The workflows that several modules use.

pub mod support {
    use serde::{Deserialize, Serialize};
    use staterail::{Failure, Io, States, workflow};

    use staterail_tests::services::{MockError, MockServices};

    #[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub enum Support {
        #[state(initial)]
        Drafting,
        Review {
            draft: u32,
        },
        Sending {
            draft: u32,
        },
        #[state(done)]
        Sent {
            receipt: u32,
        },
        #[state(failed)]
        Escalated {
            why: String,
        },
    }
    pub use self::support::*;

    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    pub struct Ticket {
        pub drafts: u32,
        pub notes: Vec<String>,
    }

    #[workflow(name = "support", context = Ticket, services = MockServices)]
    impl Support {
        #[effect(harmless, retry(attempts = 3, backoff = "1s"), timeout = "30s")]
        async fn write(_: &Drafting, io: Io<MockServices>) -> Result<u32, MockError> {
            io.emit("thinking");
            MockServices::call(&io, "write").await
        }
        #[on(write.ok)]
        fn ask(_: Drafting, ticket: &mut Ticket, _attempt: u32) -> Review {
            ticket.drafts += 1;
            Review {
                draft: ticket.drafts,
            }
        }
        #[on(write.err)]
        fn give_up(_: Drafting, error: Failure<MockError>) -> Escalated {
            Escalated {
                why: error.to_string(),
            }
        }

        #[guard]
        fn named(by: &str) -> Result<(), &'static str> {
            if by.is_empty() {
                Err("nobody is named")
            } else {
                Ok(())
            }
        }
        #[on(guard = named)]
        fn approve(review: Review, ticket: &mut Ticket, by: String) -> Sending {
            ticket.notes.push(by);
            Sending {
                draft: review.draft,
            }
        }
        #[on]
        fn revise(_: Review) -> Drafting {
            Drafting
        }
        #[on]
        fn note(_: &mut Review, ticket: &mut Ticket, text: String) {
            assert!(text != "boom", "a bad note");
            ticket.notes.push(text);
        }
        #[after("60s")]
        fn expire(_: Review) -> Escalated {
            Escalated {
                why: "expired".into(),
            }
        }

        #[effect(timeout = "10s")]
        async fn send(_: &Sending, io: Io<MockServices>) -> Result<u32, MockError> {
            MockServices::call(&io, "send").await
        }
        #[on(send.ok)]
        fn sent(_: Sending, receipt: u32) -> Sent {
            Sent { receipt }
        }
        #[on(send.err)]
        fn bounced(_: Sending, error: Failure<MockError>) -> Escalated {
            Escalated {
                why: error.to_string(),
            }
        }
    }

    pub async fn open(
        store: impl Into<staterail::engine::Location>,
        services: &MockServices,
    ) -> staterail::Engine {
        staterail::Engine::builder(store)
            .register::<Support>(services.clone())
            .open()
            .await
            .unwrap()
    }

    pub async fn in_review(engine: &staterail::Engine, id: &str) -> SupportRun<Review> {
        engine
            .start::<Support>(id, Ticket::default(), Drafting)
            .await
            .unwrap();
        staterail_tests::services::with_timeout(engine.wait_for::<Support, Review>(id))
            .await
            .unwrap()
    }

    pub fn approve(by: &str) -> SupportEvent {
        SupportEvent::Approve { by: by.into() }
    }
}

pub mod order {
    use serde::{Deserialize, Serialize};
    use staterail::{Doubt, Failure, Io, States, workflow};

    use staterail_tests::services::{MockError, MockServices};

    #[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub enum Order {
        #[state(initial)]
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

    #[workflow(name = "order", services = MockServices, allow(sagas))]
    impl Order {
        #[effect(retry(attempts = 3, backoff = "1s"), timeout = "10s", undo = Releasing)]
        async fn reserve(_: &Reserving, io: Io<MockServices>) -> Result<u32, MockError> {
            MockServices::call(&io, "reserve").await
        }
        #[on(reserve.ok)]
        fn reserved(_: Reserving, _attempt: u32) -> Charging {
            Charging
        }
        #[on(reserve.err)]
        fn sold_out(_: Reserving, _error: Failure<MockError>) -> Cancelled {
            Cancelled
        }
        #[on(cancel)]
        fn cancel_early(_: Reserving) -> Cancelled {
            Cancelled
        }

        #[effect(timeout = "10s", undo = Refunding)]
        async fn charge(_: &Charging, io: Io<MockServices>) -> Result<u32, MockError> {
            MockServices::call(&io, "charge").await
        }
        #[on(charge.ok)]
        fn charged(_: Charging, _attempt: u32) -> Confirming {
            Confirming
        }
        #[on(charge.err)]
        fn declined(_: Charging, _error: Failure<MockError>) -> Releasing {
            Releasing
        }
        #[on(charge.unknown)]
        fn unsure(_: Charging, _doubt: Doubt) -> Refunding {
            Refunding
        }
        #[on(cancel)]
        fn cancel_unpaid(_: Charging) -> Releasing {
            Releasing
        }

        #[on]
        fn paid(_: Confirming, _reference: u32) -> Shipping {
            Shipping
        }
        #[on(cancel)]
        fn cancel_paid(_: Confirming) -> Refunding {
            Refunding
        }

        #[effect(retry(attempts = 2, backoff = "1s"), timeout = "10s")]
        async fn ship(_: &Shipping, io: Io<MockServices>) -> Result<u32, MockError> {
            MockServices::call(&io, "ship").await
        }
        #[on(ship.ok)]
        fn shipped(_: Shipping, _attempt: u32) -> Shipped {
            Shipped
        }
        #[on(ship.err)]
        fn lost(_: Shipping, _error: Failure<MockError>) -> Refunding {
            Refunding
        }
        #[on(cancel)]
        fn cancel_late(_: Shipping) -> Refunding {
            Refunding
        }

        #[effect(retry(attempts = 3, backoff = "1s"), timeout = "10s")]
        async fn refund(_: &Refunding, io: Io<MockServices>) -> Result<u32, MockError> {
            MockServices::call(&io, "refund").await
        }
        #[on(refund.ok)]
        fn refunded(_: Refunding, _attempt: u32) -> Releasing {
            Releasing
        }
        #[on(refund.err)]
        fn not_refunded(_: Refunding, _error: Failure<MockError>) -> Owing {
            Owing
        }
        #[on(cancel)]
        fn cancel_again(_: Refunding) -> Cancelled {
            Cancelled
        }

        #[effect(retry(attempts = 3, backoff = "1s"), timeout = "10s")]
        async fn release(_: &Releasing, io: Io<MockServices>) -> Result<u32, MockError> {
            MockServices::call(&io, "release").await
        }
        #[on(release.ok)]
        fn released(_: Releasing, _attempt: u32) -> Cancelled {
            Cancelled
        }
        #[on(release.err)]
        fn not_released(_: Releasing, _error: Failure<MockError>) -> Owing {
            Owing
        }
    }

    pub async fn open(
        store: impl Into<staterail::engine::Location>,
        services: &MockServices,
    ) -> staterail::Engine {
        staterail::Engine::builder(store)
            .register::<Order>(services.clone())
            .open()
            .await
            .unwrap()
    }

    pub async fn start(engine: &staterail::Engine, id: &str) {
        engine.start::<Order>(id, (), Reserving).await.unwrap();
    }

    pub async fn end(engine: &staterail::Engine, id: &str) -> Order {
        staterail_tests::services::with_timeout(engine.finished::<Order>(id))
            .await
            .unwrap()
            .state()
            .clone()
    }
}
