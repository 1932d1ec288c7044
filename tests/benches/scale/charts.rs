//! One event that exits and enters every state of a deep or a wide chart. Times are of one step.

use std::hint::black_box;
use std::time::{Duration, Instant};

use staterail::{Engine, Snapshot, Stored, any_visit};
use staterail_tests::bench::open_engine;

use crate::time_call;

/// Enums that each hold the next.
macro_rules! nest {
    ($last:ident) => {
        #[derive(staterail::States, Clone, serde::Serialize, serde::Deserialize)]
        pub enum $last { #[state(initial)] Leaf }
    };
    ($outer:ident $inner:ident $($rest:ident)*) => {
        #[derive(staterail::States, Clone, serde::Serialize, serde::Deserialize)]
        pub enum $outer { #[state(initial, nested)] In($inner) }
        nest!($inner $($rest)*);
    };
}

macro_rules! deep {
    ($module:ident: $($level:ident)*) => {
        mod $module {
            nest!(Chart $($level)*);

            #[staterail::workflow(name = "deep")]
            impl Chart {
                #[on]
                fn tick(_: chart::In) -> chart::In { chart::In }
            }
        }
    };
}

macro_rules! parallel {
    ($module:ident: $($region:ident $states:ident)*) => {
        mod $module {
            $(
                #[derive(staterail::States, Clone, serde::Serialize, serde::Deserialize)]
                pub enum $region { #[state(initial)] Idle }
            )*

            #[derive(staterail::States, Clone, serde::Serialize, serde::Deserialize)]
            pub enum Chart { #[state(initial, parallel)] All($($region),*) }

            #[staterail::workflow(name = "parallel")]
            impl Chart {
                $(
                    #[on(tick)]
                    fn $states(_: $states::Idle) -> $states::Idle { $states::Idle }
                )*
            }
        }
    };
}

deep! { shallow: N2 N3 }
deep! {
    deep:
    N2 N3 N4 N5 N6 N7 N8 N9 N10 N11 N12 N13 N14 N15
    N16 N17 N18 N19 N20 N21 N22 N23 N24 N25 N26 N27 N28 N29 N30
}
parallel! { narrow: N1 n1 N2 n2 N3 n3 N4 n4 }
parallel! {
    wide:
    N1 n1 N2 n2 N3 n3 N4 n4 N5 n5 N6 n6 N7 n7 N8 n8 N9 n9 N10 n10
    N11 n11 N12 n12 N13 n13 N14 n14 N15 n15 N16 n16 N17 n17 N18 n18 N19 n19 N20 n20
    N21 n21 N22 n22 N23 n23 N24 n24 N25 n25 N26 n26 N27 n27 N28 n28 N29 n29 N30 n30
    N31 n31 N32 n32 N33 n33 N34 n34 N35 n35 N36 n36 N37 n37 N38 n38 N39 n39 N40 n40
}

pub async fn step_deep_snapshot(_: &str, level_count: u64) -> Duration {
    match level_count {
        3 => step_snapshot::<shallow::Chart>(shallow::n3::Leaf, shallow::ChartEvent::Tick),
        _ => step_snapshot::<deep::Chart>(deep::n30::Leaf, deep::ChartEvent::Tick),
    }
}

pub async fn step_deep_run(url: &str, level_count: u64) -> Duration {
    match level_count {
        3 => step_run::<shallow::Chart>(url, shallow::n3::Leaf).await,
        _ => step_run::<deep::Chart>(url, deep::n30::Leaf).await,
    }
}

pub async fn step_parallel_snapshot(_: &str, region_count: u64) -> Duration {
    match region_count {
        4 => step_snapshot::<narrow::Chart>(narrow::chart::All, narrow::ChartEvent::Tick),
        _ => step_snapshot::<wide::Chart>(wide::chart::All, wide::ChartEvent::Tick),
    }
}

pub async fn step_parallel_run(url: &str, region_count: u64) -> Duration {
    match region_count {
        4 => step_run::<narrow::Chart>(url, narrow::chart::All).await,
        _ => step_run::<wide::Chart>(url, wide::chart::All).await,
    }
}

fn step_snapshot<W: Stored<Context = ()>>(start: W::Start, tick: W::Event) -> Duration {
    const STEP_COUNT: u32 = 20_000;
    let mut chart = Snapshot::<W>::start((), start).expect("it starts");
    let started = Instant::now();
    for _ in 0..STEP_COUNT {
        black_box(&mut chart).step(tick.clone()).expect("a step");
    }
    started.elapsed() / STEP_COUNT
}

/// Many senders share each flush, which would otherwise hide the cost of the chart.
async fn step_run<W: Stored<Context = ()>>(url: &str, start: W::Start) -> Duration {
    const STEP_COUNT: u32 = 5_000;
    let engine = open_engine(Engine::builder(url).register_remote::<W>()).await;
    engine
        .start::<W>("chart", (), start)
        .await
        .expect("it starts");
    let tick = move |_| {
        let sending = engine.send_json(any_visit("chart"), "tick", serde_json::Value::Null);
        async move { sending.await.map(drop) }
    };
    time_call(crate::run_concurrently(STEP_COUNT.into(), tick))
        .await
        .0
        / STEP_COUNT
}
