//! What the MCP client and its dependencies log.

use std::fs::{self, File};

use staterail::mcp::McpServer;
use tokio::net::TcpListener;
use tracing_subscriber::util::SubscriberInitExt;

#[tokio::test]
async fn failed_request_logs_no_url() {
    let directory = tempfile::tempdir().unwrap();
    let log_path = directory.path().join("log");
    let _subscriber = tracing_subscriber::fmt()
        .with_writer(File::create(&log_path).unwrap())
        .set_default();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp?key=hunter2", listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });

    let result = McpServer::http("test", url).connect().await;
    assert!(result.is_err());
    tokio::task::yield_now().await; // The transport's task logs as it ends.

    let log = fs::read_to_string(log_path).unwrap();
    assert!(log.contains("ERROR") && !log.contains("hunter2"), "{log}");
}
