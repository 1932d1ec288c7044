//! The `connection` example against servers on loopback.

use std::net::Ipv4Addr;

use staterail::{Progress, Snapshot};
use staterail_examples::connection::session::Ready;
use staterail_examples::connection::states::{Connecting, Failed};
use staterail_examples::connection::{Connection, TcpTransport, serve_client};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::process::Command;

const CONNECTION: &str = env!("CARGO_BIN_EXE_connection");

async fn bind_loopback() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap()
}

/// Connects to `listener`, and runs effects until none is left.
async fn connect(listener: &TcpListener) -> Snapshot<Connection<TcpTransport>> {
    let address = listener.local_addr().unwrap();
    let mut snapshot = Snapshot::start((), Connecting { address }).unwrap();
    while snapshot.run_effect(&()).await.unwrap().is_some() {}
    snapshot
}

#[tokio::test]
async fn binary_prints_the_session() {
    let output = Command::new(CONNECTION)
        .args(["one", "two"])
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let expected = "< READY\n> one\n< ONE\n> two\n< TWO\nclosed\n";
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
}

#[tokio::test]
async fn refused_request_keeps_the_socket_and_abort_closes_it() {
    let listener = bind_loopback().await;
    let client = async {
        let ready = connect(&listener).await.at::<Ready<_>>().unwrap();
        let rejected = ready.request("two\nlines").unwrap_err();
        assert!(rejected.to_string().contains("one line"), "{rejected}");
        let answered = rejected
            .handle
            .request("one line")
            .unwrap()
            .run_effect(&())
            .await
            .unwrap();
        let ready = answered.into_snapshot().at::<Ready<_>>().unwrap();
        assert_eq!(ready.reply(), "ONE LINE");
        ready.abort()
    };
    // The handle outlives the server's read, so only `abort` can have closed the socket.
    let (closed, served) = tokio::join!(client, serve_client(&listener));
    assert_eq!(closed.snapshot().progress(), Progress::Done);
    assert!(served.unwrap_err().to_string().contains("disconnected"));
}

#[tokio::test]
async fn unexpected_greeting_fails_the_connection() {
    let listener = bind_loopback().await;
    let server = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(b"BUSY\n").await.unwrap();
    };
    let (snapshot, ()) = tokio::join!(connect(&listener), server);
    let reason = snapshot.at::<Failed>().unwrap().into_state().reason;
    assert!(
        reason.contains(r#"expected "READY", got "BUSY""#),
        "{reason}"
    );
}
