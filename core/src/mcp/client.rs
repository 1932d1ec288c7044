//! One shared connection to a server, which is opened again after it closes.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderMap;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, Implementation,
    ProtocolVersion, Tool,
};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, RoleClient};
use tokio::process::Command;
use tokio::sync::Mutex;

use super::McpError;
use super::http::RedactingClient;

const MAX_LIST_PAGES: usize = 100;
/// The engine limits the number of calls. rmcp's default of 16 would queue them behind slow tools.
const MAX_CONCURRENT_POSTS: usize = 1024;

/// Dropping it ends the session, and stops a child process with its descendants.
type Connection = RunningService<RoleClient, ClientConfig>;

pub(super) enum Transport {
    Stdio {
        program: OsString,
        arguments: Vec<OsString>,
        environment: Vec<(OsString, OsString)>,
        working_directory: Option<PathBuf>,
    },
    Http {
        client: reqwest::Client,
        url: Url,
        headers: HeaderMap,
    },
}

pub(super) struct Client {
    transport: Transport,
    connect_timeout: Duration,
    max_message_bytes: usize,
    /// Locked while connecting, so that concurrent calls start one process.
    connection: Mutex<Option<Arc<Connection>>>,
}

impl Client {
    pub fn new(transport: Transport, connect_timeout: Duration, max_message_bytes: usize) -> Self {
        Self {
            transport,
            connect_timeout,
            max_message_bytes,
            connection: Mutex::default(),
        }
    }

    pub async fn list_tools(&self) -> Result<Vec<Tool>, McpError> {
        let list = async {
            let connection = self.get_connection().await?;
            let list = connection.list_all_tools_with_max_pages(MAX_LIST_PAGES);
            list.await.map_err(|error| McpError::from_request(&error))
        };
        let result = self.with_connect_timeout(list).await;
        if result.is_err()
            && let Ok(mut connection) = self.connection.try_lock()
        {
            // The server may hang. Unless a call still uses it, the next request connects again.
            connection.take_if(|connection| Arc::get_mut(connection).is_some());
        }
        (result.map(|list| list.items)).map_err(McpError::into_harmless)
    }

    /// Dropping the future cancels the request.
    pub async fn call_tool(
        &self,
        parameters: CallToolRequestParams,
    ) -> Result<CallToolResult, McpError> {
        let connection = self.with_connect_timeout(self.get_connection()).await?;
        let result = connection.call_tool(parameters).await;
        result.map_err(|error| McpError::from_tool_call(&error))
    }

    async fn with_connect_timeout<T>(
        &self,
        request: impl Future<Output = Result<T, McpError>>,
    ) -> Result<T, McpError> {
        let timeout = self.connect_timeout;
        let result = tokio::time::timeout(timeout, Box::pin(request)).await;
        result.map_err(|_| {
            McpError::transient(format!(
                "no response within `connect_timeout` ({timeout:?})"
            ))
        })?
    }

    async fn get_connection(&self) -> Result<Arc<Connection>, McpError> {
        let mut current = self.connection.lock().await;
        current.take_if(|connection| connection.is_transport_closed());
        if let Some(connection) = &*current {
            return Ok(connection.clone());
        }
        let connection = self.negotiate().await?;
        // It would keep a tool list for as long as the server asks, up to a day.
        (connection.set_response_cache_config(ClientCacheConfig::disabled())).await;
        Ok(current.insert(Arc::new(connection)).clone())
    }

    /// Connects with `server/discover`, or with the `initialize` handshake of earlier versions.
    async fn negotiate(&self) -> Result<Connection, McpError> {
        let preferred_versions = vec![ProtocolVersion::LATEST];
        let result = match self.transport {
            Transport::Http { .. } => {
                let mode = ClientLifecycleMode::Auto {
                    preferred_versions,
                    legacy_version: None,
                };
                self.open(mode).await?
            }
            // A process keeps the version of its first request, and rmcp abandons the probe after
            // 10 s, which a slow start exceeds. So the handshake goes first.
            Transport::Stdio { .. } => match self.open(ClientLifecycleMode::Initialize).await? {
                Err(ClientInitializeError::JsonRpcError(_)) => {
                    let mode = ClientLifecycleMode::Discover { preferred_versions };
                    self.open(mode).await?
                }
                result => result,
            },
        };
        result.map_err(|error| McpError::from_handshake(&error))
    }

    /// The outer error means that the process did not start.
    async fn open(
        &self,
        mode: ClientLifecycleMode,
    ) -> Result<Result<Connection, ClientInitializeError>, McpError> {
        // It declares no capability, so a server cannot ask for sampling, roots or user input.
        let implementation = Implementation::new("staterail", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(ClientCapabilities::default(), implementation)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        match &self.transport {
            Transport::Stdio {
                program,
                arguments,
                environment,
                working_directory,
            } => {
                let mut command = Command::new(program);
                command.args(arguments).kill_on_drop(true);
                command.env_clear().envs(environment.iter().cloned());
                if let Some(directory) = working_directory {
                    command.current_dir(directory);
                }
                let (process, _) = TokioChildProcess::builder(command)
                    .max_line_length(self.max_message_bytes)
                    .spawn()
                    .map_err(|error| describe_spawn_error(program, &error))?;
                Ok(Box::pin(config.serve_with_lifecycle(process, mode)).await)
            }
            Transport::Http {
                client,
                url,
                headers,
            } => {
                let headers = (headers.iter()).map(|(name, value)| (name.clone(), value.clone()));
                let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.collect())
                    .max_concurrent_requests(MAX_CONCURRENT_POSTS)
                    .max_sse_event_size(self.max_message_bytes)
                    .max_json_response_size(self.max_message_bytes);
                let client = RedactingClient(client.clone());
                let transport = StreamableHttpClientTransport::with_client(client, settings);
                Ok(Box::pin(config.serve_with_lifecycle(transport, mode)).await)
            }
        }
    }
}

fn describe_spawn_error(program: &OsStr, error: &io::Error) -> McpError {
    let message = format!("cannot start `{}`: {error}", program.display());
    match error.kind() {
        io::ErrorKind::NotFound => McpError::permanent(format!(
            "{message}; check `current_dir`, and pass an absolute path or `inherit_env([\"PATH\"])`"
        )),
        io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidInput => {
            McpError::permanent(message)
        }
        _ => McpError::transient(message),
    }
}
