//! Subcharts and generic workflows in the engine, and a child run's final states.

mod approvals;
mod children;
mod durability;
mod expense;
mod generic;
mod versions;
