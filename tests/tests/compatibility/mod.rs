//! What release 0.1 stored still opens, finishes and replays. See `fixtures/0.1/README.md`.
//!
//! These tests use only the public API.

/// Defines a test for each store from each function that takes a `Fixture`.
macro_rules! test_on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(crate::compatibility::fixture::Fixture::sqlite()).await;
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            #[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
            async fn $test() {
                super::$test(crate::compatibility::fixture::Fixture::postgres().await).await;
            }
        )*}
    };
}

mod files;
mod fingerprint;
mod fixture;
mod names;
mod services;
mod stores;
mod workflows;
