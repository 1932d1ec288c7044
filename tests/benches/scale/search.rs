//! Queries beside many runs, and the writes that keep indexes current.
//!
//! A query's measurement makes one call for each 20 runs, so its cost for each run is constant only
//! if that of a call is.

use std::time::Duration;

use staterail::engine::{IdReuse, Query, Sort, StartOptions, Status};
use staterail::{Engine, Error, Stored};
use staterail_tests::bench::open_engine;

use self::indexed::Ticket;
use crate::{run_concurrently, time_call};

const RUNS_PER_CUSTOMER: u64 = 20;

/// Defines the workflow `ticket`, whose context is its number, with the given functions added.
macro_rules! define_ticket {
    ($module:ident { $($functions:tt)* }) => {
        mod $module {
            #[derive(staterail::States, Clone, serde::Serialize, serde::Deserialize)]
            pub enum Ticket {
                #[state(initial)]
                Open,
                #[state(done)]
                Closed,
            }
            pub use self::ticket::*;

            #[staterail::workflow(name = "ticket", context = u64)]
            impl Ticket {
                #[on] fn close(_: Open) -> Closed { Closed }
                $($functions)*
            }
        }
    };
}

define_ticket!(plain {});
define_ticket!(indexed {
    #[index] fn customer_id(ctx: &u64) -> u64 { ctx / super::RUNS_PER_CUSTOMER }
    #[index] fn number(ctx: &u64) -> u64 { *ctx }
});

fn format_id(number: u64) -> String {
    format!("customer-{}/{number}", number / RUNS_PER_CUSTOMER)
}

async fn open_client<W: Stored<Services = ()>>(url: &str) -> Engine {
    open_engine(Engine::builder(url).register::<W>(()).client()).await
}

async fn start_tickets<W: Stored<Context = u64>>(
    engine: &Engine,
    run_count: u64,
    build_state: fn() -> W::Start,
    options: StartOptions,
) -> Result<(), Error> {
    let engine = engine.clone();
    let start = move |number| {
        let (engine, options) = (engine.clone(), options.clone());
        async move {
            let started = engine.start_with::<W>(format_id(number), number, build_state(), options);
            started.await.map(drop)
        }
    };
    run_concurrently(run_count, start).await
}

/// Returns a client of a store with `run_count` open tickets, and how long they took to start.
async fn populate(url: &str, run_count: u64) -> (Duration, Engine) {
    let engine = open_client::<Ticket>(url).await;
    let starts = start_tickets::<Ticket>(&engine, run_count, || indexed::Open, StartOptions::new());
    let (time, ()) = time_call(starts).await;
    (time, engine)
}

/// `build_query` receives a customer's ID, and must find as many runs as a customer has.
async fn measure_query(url: &str, run_count: u64, build_query: fn(u64) -> Query) -> Duration {
    let (_, engine) = populate(url, run_count).await;
    let queries = async {
        for customer_id in 0..run_count / RUNS_PER_CUSTOMER {
            let query = build_query(customer_id).limit(RUNS_PER_CUSTOMER as u32);
            assert_eq!(
                engine.find(&query).await?.runs.len() as u64,
                RUNS_PER_CUSTOMER
            );
        }
        Ok(())
    };
    time_call(queries).await.0
}

pub async fn start_indexed(url: &str, run_count: u64) -> Duration {
    populate(url, run_count).await.0
}

pub async fn find_equal(url: &str, run_count: u64) -> Duration {
    measure_query(url, run_count, |id| {
        Query::new().equal(Ticket::CUSTOMER_ID, id)
    })
    .await
}

pub async fn find_range(url: &str, run_count: u64) -> Duration {
    measure_query(url, run_count, |id| {
        Query::new().range(Ticket::NUMBER, id..)
    })
    .await
}

pub async fn find_prefix(url: &str, run_count: u64) -> Duration {
    measure_query(url, run_count, |id| {
        Query::new().id_prefix(format!("customer-{id}/"))
    })
    .await
}

pub async fn find_longest_in_state(url: &str, run_count: u64) -> Duration {
    measure_query(url, run_count, |_| {
        Query::new().state("Open").sort(Sort::LongestInState)
    })
    .await
}

pub async fn find_combined(url: &str, run_count: u64) -> Duration {
    let build_query = |id| {
        let query = Query::new()
            .range(Ticket::NUMBER, 0..)
            .status(Status::Waiting);
        query
            .equal(Ticket::CUSTOMER_ID, id)
            .sort(Sort::LongestInState)
    };
    measure_query(url, run_count, build_query).await
}

pub async fn backfill_indexes(url: &str, run_count: u64) -> Duration {
    let old = open_client::<plain::Ticket>(url).await;
    let starts =
        start_tickets::<plain::Ticket>(&old, run_count, || plain::Open, StartOptions::new());
    starts.await.expect("they start");
    let engine = open_client::<Ticket>(url).await;
    let (time, report) = time_call(engine.backfill_indexes(|_, _| {})).await;
    assert_eq!(report.indexed_count, run_count);
    time
}

async fn populate_closed(url: &str, run_count: u64) -> Engine {
    let (_, engine) = populate(url, run_count).await;
    let client = engine.clone();
    let close = move |number| {
        let address = staterail::any_visit(format_id(number));
        let dispatch = client.send(address, indexed::TicketEvent::Close);
        async move { dispatch.await.map(drop) }
    };
    run_concurrently(run_count, close)
        .await
        .expect("they close");
    engine
}

pub async fn reuse_ids(url: &str, run_count: u64) -> Duration {
    let engine = populate_closed(url, run_count).await;
    let options = StartOptions::new().id_reuse(IdReuse::AfterEnd);
    time_call(start_tickets::<Ticket>(
        &engine,
        run_count,
        || indexed::Open,
        options,
    ))
    .await
    .0
}

pub async fn delete_runs(url: &str, run_count: u64) -> Duration {
    let engine = populate_closed(url, run_count).await;
    let deletions = async {
        for number in 0..run_count {
            assert_eq!(engine.delete(&format_id(number)).await?, 1);
        }
        Ok(())
    };
    time_call(deletions).await.0
}
