//! Finding runs, reusing and deleting them, and naming children, on both stores.

mod backfill;
mod children;
mod costs;
mod helpers;
mod queries;
mod reuse;
#[rustfmt::skip]
mod workflows;
