//! The suites of the features above the engine.

#[cfg(feature = "llm")]
mod agent;
#[cfg(all(unix, feature = "programs"))]
mod cli;
#[cfg(feature = "llm")]
mod llm;
#[cfg(feature = "mcp")]
mod mcp;
#[cfg(all(feature = "llm", feature = "web"))]
mod streams;
#[cfg(feature = "web")]
mod web;
