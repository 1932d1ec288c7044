//! Pins a workflow's transitions, so that an accidental edge fails a build and shows in review.
//!
//! | To pin | Use | Fails |
//! | --- | --- | --- |
//! | One transition | [`assert_transition!`](crate::assert_transition), [`assert_no_transition!`](crate::assert_no_transition) | `cargo check` |
//! | Every edge of the graph | `assert_table` | a test, which compiles nothing |
//! | Every edge, and every typed call | `transition_suite!` | a test, which runs trybuild |
//!
//! The last two need the feature `std`.

pub(crate) mod assertion;
#[cfg(feature = "std")]
mod cases;
#[cfg(feature = "std")]
pub(crate) mod suite;
#[cfg(feature = "std")]
mod table;

#[cfg(feature = "std")]
pub use table::assert_table;

/// Names a workflow's states by index, for generated cases that know them only from the graph.
#[doc(hidden)]
pub trait StateList {
    /// A tuple of every state's type, in the order of [`Graph::states`](crate::Graph::states).
    type States;
}
