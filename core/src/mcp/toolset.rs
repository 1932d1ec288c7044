//! A server as an agent's toolset: a cached tool list, and calls.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use rmcp::model::{CallToolRequestParams, JsonObject};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::McpError;
use super::catalog::{Catalog, ToolSettings};
use super::client::Client;
use super::content::convert_result;
use crate::agent::{Tool, ToolOutput, Toolset};
use crate::lock::lock;
use crate::machine::{AttemptError, EffectResult, Io};

const CATALOG_TTL: Duration = Duration::from_secs(10);
/// How long a caller waits for a new list before it uses the previous one.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);
/// The field of a request's `_meta` with which a server can deduplicate calls.
const IDEMPOTENCY_KEY_FIELD: &str = "staterail/idempotencyKey";

/// The tools of an [`McpServer`](super::McpServer), for
/// [`Agent::toolset`](crate::agent::Agent::toolset).
///
/// Clones share one connection, which is opened again if it closes. Dropping the last clone closes
/// it, and stops a child process.
#[derive(Clone)]
pub struct McpToolset(Arc<Inner>);

struct Inner {
    client: Client,
    settings: ToolSettings,
    cache: Mutex<CatalogCache>,
    /// Held by the one task that refreshes the list. Meanwhile the others use the previous one.
    refresh_lock: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Default)]
struct CatalogCache {
    catalog: Option<Arc<Catalog>>,
    /// `None` after a call, since a call may change the list.
    expires_at: Option<Instant>,
}

impl McpToolset {
    pub(super) fn new(client: Client, settings: ToolSettings) -> Self {
        Self(Arc::new(Inner {
            client,
            settings,
            cache: Mutex::default(),
            refresh_lock: Arc::default(),
        }))
    }

    pub(super) async fn check_named_tools(&self) -> Result<(), McpError> {
        let settings = &self.0.settings;
        (self.0.load_catalog().await)
            .and_then(|catalog| catalog.check_named_tools(settings))
            .map_err(|error| error.for_server(&settings.server_name))
    }
}

impl Inner {
    /// Returns the current tool list, or the previous one while the server is unavailable, so that
    /// an outage fails the calls of its tools and not the whole agent.
    async fn load_catalog(self: &Arc<Self>) -> Result<Arc<Catalog>, McpError> {
        let cache = lock(&self.cache).clone();
        let Some(previous) = cache.catalog else {
            return self.refresh_catalog(None).await;
        };
        let is_fresh = (cache.expires_at).is_some_and(|deadline| Instant::now() < deadline);
        if !is_fresh && let Ok(guard) = self.refresh_lock.clone().try_lock_owned() {
            let (inner, previous) = (self.clone(), previous.clone());
            // A task, so that the request ends and its failure is cached after the caller has left.
            let refresh = tokio::spawn(async move {
                let _guard = guard;
                (inner.refresh_catalog(Some(&previous)).await).inspect_err(|error| {
                    lock(&inner.cache).expires_at = Some(Instant::now() + CATALOG_TTL);
                    let server = &inner.settings.server_name;
                    tracing::warn!(server, %error, "cannot list MCP tools; using the previous list");
                })
            });
            if let Ok(Ok(Ok(catalog))) = timeout(REFRESH_TIMEOUT, refresh).await {
                return Ok(catalog);
            }
        }
        Ok(previous)
    }

    async fn refresh_catalog(
        &self,
        previous: Option<&Arc<Catalog>>,
    ) -> Result<Arc<Catalog>, McpError> {
        // Set first, so that a call which ends during the request still expires its result.
        lock(&self.cache).expires_at = Some(Instant::now() + CATALOG_TTL);
        let source = self.client.list_tools().await?;
        let catalog = match previous {
            Some(previous) if previous.source == source => previous.clone(),
            _ => Arc::new(Catalog::new(source, &self.settings)?),
        };
        lock(&self.cache).catalog = Some(catalog.clone());
        Ok(catalog)
    }

    async fn call_tool(
        self: &Arc<Self>,
        name: &str,
        arguments: Value,
        idempotency_key: &str,
    ) -> Result<ToolOutput, McpError> {
        let catalog = self.load_catalog().await?;
        let remote_name = (catalog.get_remote_name(name))
            .ok_or_else(|| McpError::permanent(format!("it has no tool `{name}`")))?;
        let Value::Object(arguments) = arguments else {
            return Err(McpError::permanent("`arguments` must be a JSON object"));
        };
        let mut parameters =
            CallToolRequestParams::new(remote_name.to_owned()).with_arguments(arguments);
        let metadata = [(IDEMPOTENCY_KEY_FIELD.to_owned(), idempotency_key.into())];
        parameters.meta = Some(JsonObject::from_iter(metadata).into());
        let response = self.client.call_tool(parameters).await;
        lock(&self.cache).expires_at = None;
        response.map(convert_result)
    }

    fn to_attempt_error(&self, error: McpError) -> AttemptError {
        AttemptError::from_retryable(error.for_server(&self.settings.server_name))
    }
}

#[async_trait]
impl Toolset for McpToolset {
    type Services = ();

    async fn list_tools(&self) -> EffectResult<Vec<Tool>> {
        let catalog = self.0.load_catalog().await;
        Ok((catalog.map_err(|error| self.0.to_attempt_error(error))?).list_tools())
    }

    async fn call_tool(&self, name: &str, arguments: Value, io: Io) -> EffectResult<ToolOutput> {
        (self.0.call_tool(name, arguments, io.key()).await)
            .map_err(|error| self.0.to_attempt_error(error))
    }
}

impl fmt::Debug for McpToolset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "McpToolset({})", self.0.settings.server_name)
    }
}
