//! The suites that need no engine.

mod architecture;
mod conformance;
mod machine;
mod manual;
