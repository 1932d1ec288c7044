//! Opens one connection, to the first acceptable server.

use std::collections::HashMap;
use std::future::poll_fn;
use std::net::IpAddr;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Config, Error, NoTls, Notification, Socket, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::direct::is_direct;
use super::error::classify_error;
use super::password_file::find_password;
use super::settings::{Server, SessionTarget, Settings};
use crate::store::{StoreError, StoreResult};

pub type NotificationReceiver = mpsc::UnboundedReceiver<Notification>;

/// A client, and the task that drives its socket.
pub struct Connection {
    client: Client,
    task: AbortHandle,
    /// Whether statements may be prepared. `None` until the first is requested.
    can_prepare: Option<bool>,
    statements: HashMap<String, Statement>,
    /// Once this is dropped, notifications are discarded.
    pub(super) notifications: Option<NotificationReceiver>,
}

impl Connection {
    async fn open<T>(config: &Config, tls: T) -> StoreResult<Self>
    where
        T: MakeTlsConnect<
                Socket,
                Stream: Send + 'static,
                TlsConnect: TlsConnect<Socket, Future: Send>,
            >,
    {
        let (client, mut driver) = Box::pin(config.connect(tls))
            .await
            .map_err(classify_error)?;
        let (sender, receiver) = mpsc::unbounded_channel();
        // If the socket fails, the client's next query reports it.
        let driver = async move {
            while let Some(Ok(message)) = poll_fn(|context| driver.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    _ = sender.send(notification);
                }
            }
        };
        Ok(Self {
            client,
            task: tokio::spawn(driver).abort_handle(),
            can_prepare: None,
            statements: HashMap::new(),
            notifications: Some(receiver),
        })
    }

    /// Returns the statement that was prepared under `key`, preparing it if there is none. Behind a
    /// pooler it returns `None`: another client could get the session, and with it the statement.
    pub async fn prepare_cached(
        &mut self,
        key: &str,
        build_sql: impl FnOnce() -> String,
        build_types: impl FnOnce() -> Vec<Type>,
    ) -> Result<Option<Statement>, Error> {
        if self.can_prepare.is_none() {
            self.can_prepare = Some(Box::pin(is_direct(&self.client)).await?);
        }
        if self.can_prepare == Some(true) && !self.statements.contains_key(key) {
            let (sql, types) = (build_sql(), build_types());
            let statement = Box::pin(self.client.prepare_typed(&sql, &types)).await?;
            self.statements.insert(key.into(), statement);
        }
        Ok(self.statements.get(key).cloned())
    }

    pub fn stop_preparing(&mut self) {
        self.can_prepare = Some(false);
        self.statements.clear();
    }

    async fn matches_target(&self, target: SessionTarget) -> StoreResult<bool> {
        let condition = match target {
            SessionTarget::Any => return Ok(true),
            SessionTarget::ReadWrite | SessionTarget::PreferReadWrite => {
                "current_setting('transaction_read_only') = 'off'"
            }
            SessionTarget::ReadOnly => "current_setting('transaction_read_only') = 'on'",
            SessionTarget::Primary => "NOT pg_is_in_recovery()",
            SessionTarget::Standby | SessionTarget::PreferStandby => "pg_is_in_recovery()",
        };
        Ok(!self
            .query_typed(&format!("SELECT WHERE {condition}"), &[])
            .await?
            .is_empty())
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

/// The task would otherwise wait for the answer to a query that timed out.
impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// What is read from files. They are read for each connection, so that they can be rotated.
struct Credentials {
    /// `None` if no server uses TLS.
    tls: Option<MakeRustlsConnect>,
    /// From the password file, for each server.
    passwords: Vec<Option<Vec<u8>>>,
}

impl Credentials {
    fn load(settings: &Settings) -> StoreResult<Self> {
        let uses_tls = settings.tls.mode != SslMode::Disable
            && !settings.servers.iter().all(Server::is_socket);
        let tls = uses_tls
            .then(|| settings.tls.build_client_config())
            .transpose()?;
        let config = &settings.driver_config;
        let passwords = settings.servers.iter().map(|server| {
            let port = server.port.to_string();
            let key = [
                server.password_file_host(),
                &port,
                config.get_dbname()?,
                config.get_user()?,
            ];
            find_password(settings.password_file.as_ref()?, key)
        });
        Ok(Self {
            tls: tls.map(MakeRustlsConnect::new),
            passwords: passwords.collect(),
        })
    }
}

/// The driver can try several hosts too, but only with one password and one TLS mode, and with no
/// timeout on a server that accepts the socket and then does not answer.
pub async fn connect(settings: &Arc<Settings>) -> StoreResult<Connection> {
    let shared_settings = settings.clone();
    let credentials = tokio::task::spawn_blocking(move || Credentials::load(&shared_settings))
        .await
        .map_err(|error| StoreError::Unavailable(error.to_string()))??;
    let mut servers: Vec<_> = settings
        .servers
        .iter()
        .zip(&credentials.passwords)
        .collect();
    shuffle_if_random(settings, &mut servers);

    let (mut fallback, mut errors) = (None, Vec::new());
    for (server, password) in servers {
        let addresses = resolve_addresses(settings, server).await;
        for address in addresses
            .map_err(|error| errors.push(error))
            .unwrap_or_default()
        {
            let config = build_config(settings, server, address, password.as_deref());
            let attempt = with_timeout(settings, async {
                let connection = match credentials.tls.clone() {
                    Some(tls) => Connection::open(&config, tls).await?,
                    None => Connection::open(&config, NoTls).await?,
                };
                Ok((
                    connection.matches_target(settings.target).await?,
                    connection,
                ))
            });
            match (attempt.await, settings.target) {
                (Ok((true, connection)), _) => return Ok(connection),
                (
                    Ok((false, connection)),
                    SessionTarget::PreferReadWrite | SessionTarget::PreferStandby,
                ) => {
                    fallback.get_or_insert(connection);
                }
                (Ok(_), _) => errors.push(StoreError::Unavailable(
                    "the server does not match `target_session_attrs`".into(),
                )),
                (Err(error), _) => errors.push(error),
            }
        }
    }
    fallback.ok_or_else(|| combine_errors(errors))
}

/// Returns the server's IP addresses, or a single `None` for a Unix socket.
async fn resolve_addresses(
    settings: &Settings,
    server: &Server,
) -> StoreResult<Vec<Option<IpAddr>>> {
    if server.is_socket() || server.address.is_some() {
        return Ok(vec![server.address]);
    }
    let addresses = with_timeout(settings, async {
        let addresses = tokio::net::lookup_host((&*server.host, server.port)).await;
        addresses
            .map_err(|error| StoreError::Unavailable(format!("cannot resolve the host: {error}")))
    });
    let mut addresses: Vec<_> = addresses.await?.map(|address| Some(address.ip())).collect();
    shuffle_if_random(settings, &mut addresses);
    Ok(addresses)
}

fn build_config(
    settings: &Settings,
    server: &Server,
    address: Option<IpAddr>,
    password: Option<&[u8]>,
) -> Config {
    let mut config = settings.driver_config.clone();
    config.port(server.port);
    if let Some(password) = password {
        config.password(password);
    }
    if let Some(address) = address {
        config
            .host(&server.host)
            .hostaddr(address)
            .ssl_mode(settings.tls.mode);
    } else {
        config
            .ssl_mode(SslMode::Disable)
            .ssl_negotiation(SslNegotiation::Postgres);
        match server.host.strip_prefix('@') {
            #[cfg(unix)]
            Some(abstract_name) => config.host_path(format!("\0{abstract_name}")),
            _ => config.host(&server.host),
        };
    }
    config
}

async fn with_timeout<T>(
    settings: &Settings,
    future: impl Future<Output = StoreResult<T>>,
) -> StoreResult<T> {
    let timeout = settings.connect_timeout;
    let result = tokio::time::timeout(timeout, future).await;
    result.map_err(|_| {
        StoreError::Unavailable(format!("no answer within `connect_timeout` ({timeout:?})"))
    })?
}

fn shuffle_if_random<T>(settings: &Settings, items: &mut [T]) {
    if settings.is_order_random {
        fastrand::Rng::with_seed(getrandom::u64().unwrap_or_default()).shuffle(items);
    }
}

/// A refusal says more than the errors of the servers that are down.
fn combine_errors(errors: Vec<StoreError>) -> StoreError {
    let mut messages = Vec::new();
    for error in errors {
        match error {
            StoreError::Unavailable(message) if messages.contains(&message) => {}
            StoreError::Unavailable(message) => messages.push(message),
            refusal => return refusal,
        }
    }
    StoreError::Unavailable(messages.join("; "))
}
