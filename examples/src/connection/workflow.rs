//! The states of a connection to a server that greets its client and then answers line by line.

use std::io;
use std::net::SocketAddr;

use staterail::{EffectError, Failure, States, assert_no_transition, workflow};

/// The line that the server greets with.
pub const GREETING: &str = "READY";
/// The line that ends a session.
pub const QUIT: &str = "QUIT";

/// A stream of lines.
pub trait Transport: Sized {
    /// Opens a stream to `address`.
    fn connect(address: SocketAddr) -> impl Future<Output = io::Result<Self>>;
    /// Sends `line`, which has no line break.
    fn send_line(&mut self, line: &str) -> impl Future<Output = io::Result<()>>;
    /// Receives a line, without its line break.
    fn receive_line(&mut self) -> impl Future<Output = io::Result<String>>;
}

/// A connection over the transport `T`.
#[derive(States)]
#[states(module = states)]
pub enum Connection<T> {
    /// The transport is being opened.
    #[state(initial)]
    Connecting {
        /// The server's address.
        address: SocketAddr,
    },
    /// The transport is open. Leaving this state drops it.
    #[state(nested)]
    Open(Session<T>),
    /// The client ended the session.
    #[state(done)]
    Closed,
    /// The transport failed, or the server broke the protocol.
    #[state(failed)]
    Failed {
        /// What went wrong.
        reason: String,
    },
}

/// What an open connection is doing.
#[derive(States)]
pub enum Session<T> {
    /// The server's greeting is awaited.
    #[state(initial)]
    Greeting {
        /// The open transport.
        transport: T,
    },
    /// A request may be sent.
    Ready {
        /// The open transport.
        transport: T,
        /// The last line that the server sent.
        reply: String,
    },
    /// A request is being sent and answered.
    Requesting {
        /// The open transport.
        transport: T,
        /// The request.
        line: String,
    },
    /// The server is being told that the session ends.
    Quitting {
        /// The open transport.
        transport: T,
    },
}
use session::{Greeting, Quitting, Ready, Requesting};
use states::{Closed, Connecting, Failed, Open};

#[workflow]
impl<T: Transport> Connection<T> {
    #[effect]
    async fn connect(state: &Connecting) -> io::Result<T> {
        T::connect(state.address).await
    }

    #[on(connect.ok)]
    fn await_greeting(_: Connecting, transport: T) -> Greeting<T> {
        Greeting { transport }
    }

    #[on(connect.err)]
    fn fail_to_connect(state: Connecting, failure: Failure<io::Error>) -> Failed {
        let reason = format!("cannot connect to {}: {failure}", state.address);
        Failed { reason }
    }

    #[effect]
    async fn receive_greeting(state: &mut Greeting<T>) -> io::Result<String> {
        match state.transport.receive_line().await? {
            line if line == GREETING => Ok(line),
            line => Err(io::Error::other(format!(
                "expected {GREETING:?}, got {line:?}"
            ))),
        }
    }

    #[on(receive_greeting.ok)]
    fn accept_greeting(state: Greeting<T>, reply: String) -> Ready<T> {
        let transport = state.transport;
        Ready { transport, reply }
    }

    #[guard]
    fn is_request(line: &str) -> Result<(), &'static str> {
        match line {
            QUIT => Err("that line would end the session"),
            _ if line.contains(['\r', '\n']) => Err("a request is one line"),
            _ => Ok(()),
        }
    }

    /// Queues `line` as the next request.
    #[on(guard = is_request)]
    fn request(state: Ready<T>, line: &str) -> Requesting<T> {
        let (transport, line) = (state.transport, line.to_owned());
        Requesting { transport, line }
    }

    #[effect]
    async fn exchange_lines(state: &mut Requesting<T>) -> io::Result<String> {
        state.transport.send_line(&state.line).await?;
        state.transport.receive_line().await
    }

    #[on(exchange_lines.ok)]
    fn accept_reply(state: Requesting<T>, reply: String) -> Ready<T> {
        let transport = state.transport;
        Ready { transport, reply }
    }

    /// Starts to end the session.
    #[on]
    fn quit(state: Ready<T>) -> Quitting<T> {
        let transport = state.transport;
        Quitting { transport }
    }

    #[effect]
    async fn send_quit(state: &mut Quitting<T>) -> io::Result<()> {
        state.transport.send_line(QUIT).await
    }

    #[on(send_quit.ok)]
    fn close(_: Quitting<T>) -> Closed {
        Closed
    }

    /// Drops the transport without telling the server.
    #[on]
    fn abort(_: Open) -> Closed {
        Closed
    }

    #[on(err)]
    fn fail(_: Open, error: EffectError) -> Failed {
        let reason = error.to_string();
        Failed { reason }
    }
}

impl<T: Transport> ConnectionMachine<T, Ready<T>> {
    /// The last line that the server sent.
    pub fn reply(&self) -> &str {
        self.state_ref().reply
    }
}

/// A transport that never connects, for code that needs only the graph.
impl Transport for ! {
    async fn connect(_: SocketAddr) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn send_line(&mut self, _: &str) -> io::Result<()> {
        *self
    }

    async fn receive_line(&mut self) -> io::Result<String> {
        *self
    }
}

// Replies are matched to requests by order, so only one request may be outstanding.
assert_no_transition!(Connection<!>, Requesting, request);
assert_no_transition!(Connection<!>, Greeting, request);
