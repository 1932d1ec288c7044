//! The workflows of this suite, and the builds of one of them before and after it has indexes.

use serde::{Deserialize, Serialize};
use staterail::{Child, MigrateFrom, States, Timestamp, workflow};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Purchase {
    pub customer_id: u64,
    pub region: String,
    pub cents: i64,
}

/// Defines the workflow `order` in a module of its own, with the given functions added.
macro_rules! define_order {
    ($module:ident, graph = $graph:literal, { $($functions:tt)* }) => {
        pub mod $module {
            use super::*;

            #[derive(States, Clone, Serialize, Deserialize)]
            pub enum Order {
                #[state(initial, defer(reject))]
                Open,
                Review { reviewer: String },
                #[state(done)]
                Shipped,
                #[state(failed)]
                Rejected,
            }
            pub use order::*;

            #[workflow(name = "order", graph = $graph, context = Purchase)]
            impl Order {
                #[on] fn add(_: &mut Open, ctx: &mut Purchase, cents: i64) { ctx.cents += cents }
                #[on] fn submit(_: Open, reviewer: String) -> Review { Review { reviewer } }
                #[on] fn ship(_: Review) -> Shipped { Shipped }
                #[on] fn reject(_: Review) -> Rejected { Rejected }
                $($functions)*
            }
        }
    };
}

define_order!(plain, graph = 1, {});

define_order!(indexed, graph = 1, {
    #[index]
    fn customer_id(ctx: &Purchase) -> u64 {
        ctx.customer_id
    }
    #[index]
    fn region(ctx: &Purchase) -> Option<&str> {
        assert_ne!(ctx.region, "atlantis");
        Some(ctx.region.as_str()).filter(|region| !region.is_empty())
    }
    #[index]
    fn cents(ctx: &Purchase) -> i64 {
        ctx.cents
    }
    #[index]
    fn reviewer(state: &Review) -> &String {
        &state.reviewer
    }
    #[index]
    fn is_open(state: &Self) -> bool {
        matches!(state, Self::Open)
    }
});

// `cents` has another meaning here.
define_order!(revised, graph = 1, {
    #[index(version = 2)]
    fn cents(ctx: &Purchase) -> i64 {
        -ctx.cents
    }
    #[index]
    fn due(ctx: &Purchase) -> Timestamp {
        Timestamp::from_millis(ctx.cents)
    }
    #[index]
    fn dollars(ctx: &Purchase) -> f64 {
        ctx.cents as f64 / 100.0
    }
});

define_order!(second, graph = 2, {
    #[index]
    fn customer_id(ctx: &Purchase) -> u64 {
        ctx.customer_id
    }
});

impl MigrateFrom<indexed::Order> for second::Order {
    fn migrate(state: indexed::Order, mut ctx: Purchase) -> Result<(Self, Purchase), String> {
        ctx.customer_id += 1000;
        match state {
            indexed::Order::Open => Ok((Self::Open, ctx)),
            _ => Err("only an open order is migrated".into()),
        }
    }
}

/// Starts an order for each name. An empty name leaves the ID to the engine.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Batch {
    #[state(initial)]
    Placing,
    Paused,
    #[state(done)]
    Placed,
    #[state(failed)]
    Aborted,
}
pub use batch::*;

#[rustfmt::skip]
#[workflow(name = "batch", context = Vec<String>)]
impl Batch {
    fn list_names(ctx: &Vec<String>) -> Vec<String> { ctx.clone() }

    #[child(each = list_names)]
    fn place(_: &Placing, name: String) -> Child<indexed::Order> {
        let child = Child::new(Purchase::default(), indexed::Open);
        if name.is_empty() { child } else { child.name(name) }
    }

    #[on(place.ok)] fn finish(_: Placing) -> Placed { Placed }
    #[on(place.err)] fn abort(_: Placing) -> Aborted { Aborted }
    #[on] fn pause(_: Placing) -> Paused { Paused }
    #[on] fn resume(_: Paused) -> Placing { Placing }
    #[on] fn restart(_: Placing) -> Placing { Placing }
}

/// Has as many children as the first number of its context, and passes them the rest.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Tree {
    #[state(initial)]
    Growing,
    #[state(done)]
    Grown,
}
pub use tree::*;

#[workflow(name = "tree", context = Vec<u8>)]
impl Tree {
    fn list_branches(ctx: &Vec<u8>) -> Vec<u8> { (0..ctx.first().copied().unwrap_or(0)).collect() }

    #[child(each = list_branches)]
    fn grow(_: &Growing, ctx: &Vec<u8>, _index: u8) -> Child<Tree> { Child::new(ctx[1..].into(), Growing) }

    #[on(grow.ok)] fn finish(_: Growing) -> Grown { Grown }
    #[on(grow.err)] fn finish_partly(_: Growing) -> Grown { Grown }
}
