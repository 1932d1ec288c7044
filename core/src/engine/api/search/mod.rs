//! Finds runs by their indexes, IDs, parents, versions and times.
//!
//! `plan` turns a [`Query`](query::Query) into sorted lists of runs that each contain every match,
//! `source` reads one of them, and `execute` reads them in turns until one has decided the page.

mod condition;
pub(super) mod coverage;
mod execute;
mod find;
pub(crate) mod page;
mod plan;
pub(crate) mod query;
pub(crate) mod sort;
mod source;
