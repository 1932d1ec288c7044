//! Three versions of one workflow, and what the tests share to drive them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::engine::{Builder, Location, Migrate, Migrated};
use staterail::{Engine, MigrateFrom, Token, any_visit};
use staterail_tests::services::*;

/// What a run asks its migration to do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Plan {
    Follow,
    Panic,
    Pause,
    ChargeAgain,
    RefuseSecond,
}

pub mod v1 {
    use staterail::{DeepHistory, Io, States, workflow};

    use self::order::*;
    use self::phase::*;
    use super::*;

    #[derive(Clone, Serialize, Deserialize)]
    pub struct Shop {
        pub notes: u32,
        pub plan: Plan,
    }

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Order {
        #[state(initial, nested)]
        Open(Phase),
        Paused,
        #[state(done)]
        Shipped {
            by: String,
        },
        #[state(failed)]
        Cancelled,
    }

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Phase {
        #[state(initial, defer(ship))]
        Review {
            euros: u32,
        },
        #[state(defer(ship))]
        Charging,
        Packing,
    }

    #[workflow(name = "order", context = Shop, services = MockServices)]
    impl Order {
        #[on]
        fn note(_: &mut Review, shop: &mut Shop) {
            shop.notes += 1;
        }
        #[on(max = 2)]
        fn revise(_: Review, euros: u32) -> Review {
            Review { euros }
        }
        #[on]
        fn approve(_: Review) -> Charging {
            Charging
        }
        #[after("24h")]
        fn expire(_: Review) -> Cancelled {
            Cancelled
        }

        #[effect(retry(attempts = 3, backoff = "60s"), timeout = "1h")]
        async fn charge(_: &Charging, io: Io<MockServices>) -> Result<u32, MockError> {
            MockServices::call(&io, "charge").await
        }
        #[on(charge.ok)]
        fn charged(_: Charging) -> Packing {
            Packing
        }

        #[effect]
        async fn label(_: &Packing, io: Io<MockServices>) -> Result<u32, MockError> {
            MockServices::call(&io, "label").await
        }
        #[on(label.ok)]
        fn labelled(_: &mut Packing) {}
        #[on]
        fn ship(_: Packing, carrier: String) -> Shipped {
            Shipped { by: carrier }
        }

        #[on(err)]
        fn give_up(_: Open) -> Cancelled {
            Cancelled
        }
        #[on]
        fn pause(_: Open) -> Paused {
            Paused
        }
        #[on]
        fn resume(_: Paused) -> DeepHistory<Open> {
            DeepHistory::new()
        }
    }
}

/// The second graph. It renames a state, a timer, an effect and two fields, and adds a timer, an
/// `unknown` edge and an automatic one.
macro_rules! second {
    ($module:ident, schema = $schema:literal, $notes:ident) => {
        pub mod $module {
            use staterail::{DeepHistory, Io, States, workflow};

            use self::order::*;
            use self::phase::*;
            use super::*;

            #[derive(Clone, Serialize, Deserialize)]
            pub struct Shop {
                pub $notes: u32,
                pub plan: Plan,
            }

            #[derive(States, Clone, Serialize, Deserialize)]
            pub enum Order {
                #[state(initial, nested)]
                Active(Phase),
                Paused,
                #[state(done)]
                Shipped { by: String },
                #[state(failed)]
                Cancelled,
            }

            #[derive(States, Clone, Serialize, Deserialize)]
            pub enum Phase {
                #[state(initial, defer(ship))]
                Review { cents: u32 },
                #[state(defer(ship))]
                Charging,
                Packing,
            }

            #[workflow(name = "order", graph = 2, schema = $schema, context = Shop, services = MockServices)]
            impl Order {
                #[on]
                fn note(_: &mut Review, shop: &mut Shop) { shop.$notes += 1; }
                #[on(max = 2)]
                fn revise(_: Review, cents: u32) -> Review { Review { cents } }
                #[on]
                fn approve(_: Review) -> Charging { Charging }
                #[after("48h")]
                fn lapse(_: Review) -> Cancelled { Cancelled }
                #[after("1h")]
                fn nudge(_: &mut Review) {}
                #[guard]
                fn is_free(state: &Review) -> bool { state.cents == 0 }
                #[auto(guard = is_free)]
                fn waive(_: Review) -> Packing { Packing }

                #[effect(retry(attempts = 3, backoff = "60s"), timeout = "1h")]
                async fn charge(_: &Charging, io: Io<MockServices>) -> Result<u32, MockError> { MockServices::call(&io, "charge").await }
                #[on(charge.ok)]
                fn charged(_: Charging) -> Packing { Packing }

                #[effect]
                async fn print(_: &Packing, io: Io<MockServices>) -> Result<u32, MockError> { MockServices::call(&io, "label").await }
                #[on(print.ok)]
                fn printed(_: &mut Packing) {}
                #[on(print.unknown)]
                fn jammed(_: Packing) -> Cancelled { Cancelled }
                #[on]
                fn ship(_: Packing, via: String) -> Shipped { Shipped { by: via } }

                #[on(err)]
                fn give_up(_: Active) -> Cancelled { Cancelled }
                #[on]
                fn pause(_: Active) -> Paused { Paused }
                #[on]
                fn resume(_: Paused) -> DeepHistory<Active> { DeepHistory::new() }
            }
        }
    };
}

macro_rules! from_first {
    ($new:ident, cents = $cents:literal, $($rest:item)*) => {
        impl MigrateFrom<v1::Order> for $new::Order {
            fn migrate(state: v1::Order, v1::Shop { notes, plan }: v1::Shop) -> Result<(Self, $new::Shop), String> {
                use $new::Phase::*;
                let state = match (state, plan) {
                    (_, Plan::Panic) => panic!("as planned"),
                    (_, Plan::Pause) | (v1::Order::Paused, _) => Self::Paused,
                    (_, Plan::ChargeAgain) => Self::Active(Charging),
                    (v1::Order::Open(phase), _) => Self::Active(match phase {
                        v1::Phase::Review { euros } => Review { cents: euros * $cents },
                        v1::Phase::Charging => Charging,
                        v1::Phase::Packing => Packing,
                    }),
                    (v1::Order::Shipped { by }, _) => Self::Shipped { by },
                    (v1::Order::Cancelled, _) => Self::Cancelled,
                };
                Ok((state, $new::Shop { notes, plan }))
            }

            $($rest)*
        }
    };
}

second!(v2, schema = 1, notes);
from_first! {
    v2, cents = 100,
    const RENAMED: &[(&str, &str)] = &[("Open", "Active"), ("expire", "lapse"), ("label", "print")];
    const DROPPED: &[&str] = &["Open.Packing", "label"];
    fn migrate_event(event: v1::OrderEvent) -> Option<v2::OrderEvent> {
        match event {
            v1::OrderEvent::Ship { carrier } => Some(v2::OrderEvent::Ship { via: carrier }),
            _ => None,
        }
    }
}

// The same version, whose migration forgets most of what was renamed.
second!(careless, schema = 1, notes);
from_first! {
    careless, cents = 10,
    const RENAMED: &[(&str, &str)] = &[("Open", "Active")];
}

second!(v3, schema = 2, remarks);
impl MigrateFrom<v2::Order> for v3::Order {
    fn migrate(state: v2::Order, shop: v2::Shop) -> Result<(Self, v3::Shop), String> {
        if matches!(shop.plan, Plan::RefuseSecond) {
            return Err("not this one".to_owned());
        }
        let state = serde_json::from_value(json!(state)).map_err(|error| error.to_string())?;
        Ok((
            state,
            v3::Shop {
                remarks: shop.notes,
                plan: shop.plan,
            },
        ))
    }
}

pub async fn first_release(store: impl Into<Location>, services: &MockServices) -> Engine {
    Engine::builder(store)
        .register::<v1::Order>(services.clone())
        .open()
        .await
        .unwrap()
}

/// A build that runs only the second version, and can migrate to it.
pub fn second_release(store: impl Into<Location>, services: &MockServices) -> Builder {
    Engine::builder(store)
        .register::<v2::Order>(services.clone())
        .migration::<v1::Order, v2::Order>()
}

/// For a test that skips days, and would spend them polling.
pub fn sleepy(builder: Builder) -> Builder {
    builder.poll_interval(secs(3600)).lease(secs(24 * 3600))
}

pub async fn place(engine: &Engine, id: &str, plan: Plan) -> Token {
    let (shop, review) = (v1::Shop { notes: 0, plan }, v1::phase::Review { euros: 7 });
    engine
        .start::<v1::Order>(id, shop, review)
        .await
        .unwrap()
        .token()
}

pub async fn send(engine: &Engine, run: &str, event: &str, fields: Value) {
    engine
        .send_json(any_visit(run), event, fields)
        .await
        .unwrap();
}

/// Waits until a run has taken an edge.
pub async fn took(engine: &Engine, run: &str, edge: &str) {
    let takes = |what| matches!(what, staterail::engine::Happened::Step { edges, .. } if edges.iter().any(|taken| taken == edge));
    wait_for_entry(engine, run, |what| takes(what).then_some(())).await;
}

/// Places an order, and takes it to where it is charged and labelled.
pub async fn pack(engine: &Engine, id: &str, plan: Plan) {
    place(engine, id, plan).await;
    send(engine, id, "approve", Value::Null).await;
    took(engine, id, "labelled").await;
}

pub async fn migrate(engine: &Engine) -> Migrated {
    engine
        .migrate(&Migrate::default(), |_, _| {})
        .await
        .unwrap()
}
