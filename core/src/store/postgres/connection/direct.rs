//! Telling a connection to the server from one to a pooler.
//!
//! The handshake names a process for cancellation requests. A server names the session's own. A
//! pooler cannot, since the process changes with each transaction, so it makes one up.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{Client, Error};

use crate::lock::lock;

/// Whether every statement of `client` runs in the same session.
pub async fn is_direct(client: &Client) -> Result<bool, Error> {
    // The driver reveals the process ID only in a cancellation request, so one is written to memory.
    // It ends with the ID and a key, of four bytes each.
    let request = Arc::<Mutex<Vec<u8>>>::default();
    let token = client.cancel_token();
    token
        .cancel_query_raw(Recorder(request.clone()), IdentityTls)
        .await?;
    let row = client
        .query_typed_one("SELECT pg_backend_pid()", &[])
        .await?;
    let process_id = row.try_get::<_, i32>(0)?.to_be_bytes();
    let tail = lock(&request).last_chunk::<8>().copied();
    Ok(tail.is_some_and(|tail| tail.starts_with(&process_id)))
}

/// A stream that records what is written, and accepts a request for TLS.
struct Recorder(Arc<Mutex<Vec<u8>>>);

impl AsyncRead for Recorder {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        buffer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        lock(&self.0).extend(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Recorder {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

/// Leaves a [`Recorder`] unencrypted.
struct IdentityTls;

impl TlsConnect<Recorder> for IdentityTls {
    type Stream = Recorder;
    type Error = Infallible;
    type Future = Ready<Result<Recorder, Infallible>>;

    fn connect(self, stream: Recorder) -> Self::Future {
        ready(Ok(stream))
    }
}
