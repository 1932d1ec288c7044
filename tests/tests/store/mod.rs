//! The store contract on every store, and what is particular to each.

/// Makes a test of each function for each store.
macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {
        on_every_store!(@on memory, all(), $($test)*);
        on_every_store!(@on sqlite, all(), $($test)*);
        on_every_store!(@on postgres, postgres, $($test)*);
        on_every_store!(@on pgbouncer, pgbouncer, $($test)*);
    };
    (@on $kind:ident, $available:meta, $($test:ident)*) => {
        mod $kind {$(
            #[tokio::test]
            #[cfg_attr(not($available), ignore = "needs the servers of scripts/postgres")]
            async fn $test() {
                super::$test(crate::store::fixture::StoreFixture::$kind().await).await;
            }
        )*}
    };
}

/// Makes a test of each function for both databases, on tokio's paused clock.
macro_rules! on_paused_stores {
    ($($test:ident),* $(,)?) => {
        on_paused_stores!(@on memory, all(), $($test)*);
        on_paused_stores!(@on postgres, postgres, $($test)*);
    };
    (@on $kind:ident, $available:meta, $($test:ident)*) => {
        mod $kind {$(
            #[tokio::test(start_paused = true)]
            #[cfg_attr(not($available), ignore = "needs the servers of scripts/postgres")]
            async fn $test() {
                let paused = staterail_tests::store::Paused::$kind();
                super::$test(crate::store::fixture::StoreFixture::paused(paused)).await;
            }
        )*}
    };
}

mod attachments;
mod claims;
mod commits;
mod differential;
mod fixture;
mod model;
mod notifications;
mod postgres;
mod postgres_faults;
mod queues;
mod sqlite;
mod subqueues;
mod timing;
mod upgrade;
