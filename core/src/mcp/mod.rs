//! The tools of a Model Context Protocol (MCP) server, for an [agent](crate::agent).
//!
//! ```no_run
//! use staterail::agent::Agent;
//! use staterail::mcp::McpServer;
//!
//! # async fn build(model: staterail::llm::Model) -> Result<(), staterail::mcp::McpError> {
//! let files = McpServer::stdio("files", "/usr/local/bin/file-server", ["/srv/reports"])
//!     .safe_tools(["read_file"]) // Every other tool needs approval.
//!     .connect()
//!     .await?;
//! let agent = Agent::new(model, (), ()).toolset(files);
//! # Ok(())
//! # }
//! ```

mod catalog;
mod client;
mod content;
mod error;
mod http;
mod server;
mod toolset;

pub use error::McpError;
pub use server::McpServer;
pub use toolset::McpToolset;
