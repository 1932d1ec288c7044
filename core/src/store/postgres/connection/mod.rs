//! From a `postgres://` URL to a pool of connections.
//!
//! `url` splits the URL, `parameters` adds the service file and the environment, `settings`
//! validates the result, and `connect` tries each server. No error here quotes a parameter's value,
//! except a file's path: a mistyped URL can put part of the password anywhere.

mod connect;
mod direct;
mod error;
mod parameters;
mod password_file;
mod settings;
mod tls;
mod url;
mod verifier;

use std::sync::Arc;

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};

pub use self::connect::{Connection, NotificationReceiver};
pub use self::error::format_error_chain;
use self::parameters::{Environment, Parameters};
pub use self::settings::DEFAULT_SCHEMA;
use self::settings::Settings;
use crate::store::{StoreError, StoreResult};

pub type Pool = managed::Pool<Connector>;
/// A pooled connection. It dereferences to the driver's client.
pub type Object = managed::Object<Connector>;

/// Opens the connections of a [`Pool`].
#[derive(Clone)]
pub struct Connector(Arc<Settings>);

impl Connector {
    pub fn from_url(url: &str) -> StoreResult<Self> {
        let parameters = Parameters::new(url, &Environment::from_process())?;
        Ok(Self(Arc::new(Settings::new(&parameters)?)))
    }

    /// The schema that the URL names. It is safe to write between double quotes.
    pub fn schema(&self) -> &str {
        &self.0.schema
    }

    /// Opens a connection outside the pool, with the notifications that it receives.
    pub async fn connect_listener(&self) -> StoreResult<(Connection, NotificationReceiver)> {
        let mut connection = connect::connect(&self.0).await?;
        let receiver = connection.notifications.take();
        Ok((
            connection,
            receiver.expect("a new connection has its receiver"),
        ))
    }
}

impl managed::Manager for Connector {
    type Type = Connection;
    type Error = StoreError;

    async fn create(&self) -> StoreResult<Connection> {
        Ok(self.connect_listener().await?.0)
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<StoreError> {
        (!connection.is_closed()).ok_or_else(|| RecycleError::message("the connection is closed"))
    }
}
