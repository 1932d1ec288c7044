//! Lines over TCP, and the server that the example talks to.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::workflow::{GREETING, QUIT, Transport};

/// The longest line that is received, in bytes, with its line break.
const MAX_LINE_LENGTH: u64 = 64 * 1024;

/// A TCP socket that carries lines. It is not `Clone`.
#[derive(Debug)]
pub struct TcpTransport(BufReader<TcpStream>);

impl Transport for TcpTransport {
    async fn connect(address: SocketAddr) -> io::Result<Self> {
        Ok(Self(BufReader::new(TcpStream::connect(address).await?)))
    }

    async fn send_line(&mut self, line: &str) -> io::Result<()> {
        self.0.write_all(format!("{line}\n").as_bytes()).await
    }

    async fn receive_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        (&mut self.0)
            .take(MAX_LINE_LENGTH)
            .read_line(&mut line)
            .await?;
        if line.pop() == Some('\n') {
            return Ok(line);
        }
        Err(io::Error::other(format!(
            "the peer disconnected, or sent a line over {MAX_LINE_LENGTH} bytes"
        )))
    }
}

/// Accepts one client, and answers each of its lines in uppercase until it quits.
///
/// # Errors
/// If the client disconnects without quitting.
pub async fn serve_client(listener: &TcpListener) -> io::Result<()> {
    let mut transport = TcpTransport(BufReader::new(listener.accept().await?.0));
    transport.send_line(GREETING).await?;
    loop {
        match transport.receive_line().await? {
            line if line == QUIT => return Ok(()),
            line => transport.send_line(&line.to_uppercase()).await?,
        }
    }
}
