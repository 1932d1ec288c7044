//! What one event costs in memory in nested and parallel charts.
//!
//! The snapshot goes through `black_box` for each event, so that it lives in memory.

mod charts;

use std::hint::black_box;
use std::time::Instant;

use serde_json::json;
use staterail::{Snapshot, Workflow};

use charts::{generate_events, job, nested, parallel};

fn main() {
    measure("nested", nested::start, nested::CYCLE);
    measure("parallel", parallel::start, parallel::REGION_CYCLE);
    measure(
        "parallel, with exits",
        parallel::start,
        parallel::EXIT_CYCLE,
    );
    measure("history and a final state", job::start, job::CYCLE);
}

fn measure<W>(chart: &str, start: fn() -> Snapshot<W>, cycle: &[W::Event])
where
    W: Workflow<Context = u64, Event: Copy>,
{
    let events = generate_events(cycle);
    let mut times = [0.0; 21].map(|_| {
        let (mut snapshot, started) = (start(), Instant::now());
        for &event in black_box(&events) {
            let _ = black_box(&mut snapshot).step(event);
        }
        assert!(*snapshot.context() > events.len() as u64 / 2);
        started.elapsed().as_secs_f64() * 1e9 / events.len() as f64
    });
    let median = *times.select_nth_unstable_by(10, f64::total_cmp).1;
    let ns_per_event = (median * 100.0).round() / 100.0;
    println!(
        "{}",
        json!({ "chart": chart, "ns_per_event": ns_per_event })
    );
}
