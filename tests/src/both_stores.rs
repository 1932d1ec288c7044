//! Runs a test on SQLite and on PostgreSQL.

use std::fmt::Debug;

/// Makes a test of each function for SQLite and for PostgreSQL.
///
/// A function takes a [`TestStore`](crate::store::TestStore). After `paused:` it takes a
/// [`Paused`](crate::store::Paused) store instead, and runs under tokio's paused clock. It returns
/// `()` or a `Result`.
#[macro_export]
macro_rules! on_both_stores {
    (paused: $($test:ident),* $(,)?) => {
        $crate::on_both_stores!(@on paused_sqlite, all(), true, Paused::memory(), $($test)*);
        $crate::on_both_stores!(@on paused_postgres, postgres, true, Paused::postgres(), $($test)*);
    };
    ($($test:ident),* $(,)?) => {
        $crate::on_both_stores!(@on sqlite, all(), false, sqlite(), $($test)*);
        $crate::on_both_stores!(@on postgres, postgres, false, postgres(), $($test)*);
    };
    (@on $module:ident, $available:meta, $is_paused:tt, $store:expr, $($test:ident)*) => {
        mod $module {
            use $crate::store::*;
            $(
                #[tokio::test(start_paused = $is_paused)]
                #[cfg_attr(not($available), ignore = "needs the server of scripts/postgres")]
                async fn $test() {
                    $crate::TestOutcome::assert_ok(Box::pin(super::$test($store)).await);
                }
            )*
        }
    };
}

/// What a function of [`on_both_stores!`] returns.
pub trait TestOutcome {
    /// Panics if the test failed.
    fn assert_ok(self);
}

impl TestOutcome for () {
    fn assert_ok(self) {}
}

impl<E: Debug> TestOutcome for Result<(), E> {
    fn assert_ok(self) {
        self.expect("the test returns no error");
    }
}
