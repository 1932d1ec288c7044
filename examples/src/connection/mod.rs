//! A client's TCP session as plain typestate: the states own the socket, and no engine runs.

mod tcp;
mod workflow;

pub use self::tcp::{TcpTransport, serve_client};
pub use self::workflow::*;
