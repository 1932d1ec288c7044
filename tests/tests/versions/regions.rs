//! Migrating a parallel state, in the middle of a saga.

use serde_json::Value::Null;
use staterail::{Engine, MigrateFrom};
use staterail_tests::services::*;
use staterail_tests::store;

use super::orders::{migrate, send, took};

macro_rules! trip {
    ($module:ident, graph = $graph:literal, regions($($region:ident),*), $undoing:ident, $($edges:tt)*) => {
        mod $module {
            use serde::{Deserialize, Serialize};
            use staterail::{Io, States, workflow};

            pub use self::trip::*;
            use staterail_tests::services::{MockError, MockServices};

            #[derive(States, Clone, Serialize, Deserialize)]
            pub enum Trip {
                #[state(initial)]
                Booking,
                #[state(parallel)]
                Preparing($($region),*),
                $undoing,
                #[state(done)]
                Gone,
                #[state(failed)]
                Off,
            }

            $(
                #[derive(States, Clone, Serialize, Deserialize)]
                pub enum $region {
                    #[state(initial)]
                    Asked,
                    #[state(done)]
                    Granted,
                }
            )*

            #[workflow(name = "trip", graph = $graph, services = MockServices)]
            impl Trip {
                #[effect(undo = $undoing)]
                async fn book(_: &Booking, io: Io<MockServices>) -> Result<u32, MockError> { MockServices::call(&io, "book").await }
                #[on(book.ok)]
                fn booked(_: Booking) -> Preparing { Preparing }
                #[on(book.err)]
                fn unbooked(_: Booking) -> Off { Off }

                #[on]
                fn grant_visa(_: visa::Asked) -> visa::Granted { visa::Granted }
                #[on]
                fn grant_leave(_: leave::Asked) -> leave::Granted { leave::Granted }
                #[on]
                fn call_off(_: Preparing) -> $undoing { $undoing }

                #[effect]
                async fn refund(_: &$undoing, io: Io<MockServices>) -> Result<u32, MockError> { MockServices::call(&io, "refund").await }
                #[on(refund.ok)]
                fn refunded(_: $undoing) -> Off { Off }
                #[on(refund.err)]
                fn unrefunded(_: $undoing) -> Off { Off }
                $($edges)*
            }
        }
    };
}

trip! {
    v1, graph = 1, regions(Visa, Leave), Refunding,
    #[on]
    fn go(_: Preparing) -> Gone { Gone }
}

trip! {
    v2, graph = 2, regions(Visa, Leave, Cover), Cancelling,
    #[effect(harmless)]
    async fn insure(_: &cover::Asked, io: Io<MockServices>) -> Result<u32, MockError> { MockServices::call(&io, "insure").await }
    #[on(insure.ok)]
    fn insured(_: cover::Asked) -> cover::Granted { cover::Granted }
    #[on(insure.err)]
    fn uninsured(_: cover::Asked) -> Cancelling { Cancelling }
    #[on(done)]
    fn go(_: Preparing) -> Gone { Gone }
}

impl MigrateFrom<v1::Trip> for v2::Trip {
    const RENAMED: &[(&str, &str)] = &[("Refunding", "Cancelling")];

    fn migrate(state: v1::Trip, (): ()) -> Result<(Self, ()), String> {
        use v2::{Cover, Leave, Visa};
        let state = match state {
            v1::Trip::Preparing(v1::Visa::Granted, v1::Leave::Granted) => {
                Self::Preparing(Visa::Granted, Leave::Granted, Cover::Granted)
            }
            v1::Trip::Preparing(v1::Visa::Granted, v1::Leave::Asked) => {
                Self::Preparing(Visa::Granted, Leave::Asked, Cover::Asked)
            }
            _ => return Err("not in this test".to_owned()),
        };
        Ok((state, ()))
    }
}

#[tokio::test]
async fn a_new_region_starts_and_the_others_and_the_saga_go_on() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = Engine::builder(store.url()).register::<v1::Trip>(services.clone());
    let engine = engine
        .register::<v2::Trip>(services.clone())
        .migration::<v1::Trip, v2::Trip>();
    let engine = engine.open().await.unwrap();
    for run in ["called off", "halfway", "ready"] {
        _ = engine
            .start::<v1::Trip>(run, (), v1::Booking)
            .await
            .unwrap();
        took(&engine, run, "booked").await;
        send(&engine, run, "grant_visa", Null).await;
    }
    send(&engine, "ready", "grant_leave", Null).await;
    let accepted = engine.show("halfway").await.unwrap().accepted;
    let leave = accepted
        .iter()
        .find(|accepted| accepted.event == "grant_leave")
        .unwrap();

    assert_eq!(migrate(&engine).await.runs(), 3);
    assert_eq!(
        load_taken_edges(&engine, "ready").await.last().unwrap(),
        "go"
    );
    took(&engine, "halfway", "insured").await;
    let receipt = expect_applied(
        engine
            .send(&leave.token, v2::TripEvent::GrantLeave)
            .await
            .unwrap(),
    );
    assert_eq!(receipt.states, ["Gone"]);
    send(&engine, "called off", "call_off", Null).await;
    took(&engine, "called off", "refunded").await;
    assert_eq!(
        services.calls("refund")[0].undoes,
        [&*services.calls("book")[0].key]
    );
    assert_eq!(services.calls("book").len(), 3);
}
