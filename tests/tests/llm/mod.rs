//! Model calls, over real HTTP against a strict loopback mock of each provider.

mod budgets;
mod bundles;
mod chat_fixture;
mod compatible_servers;
mod conversations;
mod deltas;
mod failures;
mod fixture;
#[cfg(feature = "programs")]
mod live;
mod privacy;
mod providers;
mod random_contracts;
mod recordings;
mod replies;
mod requests;
mod schemas;
mod tools;
mod truncation;
mod usage;
mod workflows;

use proptest::test_runner::{Config, RngSeed};

fn build_proptest_config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(future)
}
