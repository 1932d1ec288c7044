//! The web inspector: pages and a JSON API to see and operate runs.
//!
//! Start with [`Inspector`]. The manual's page on the inspector describes the API.

// `auth` authenticates a request, `api` serves JSON and `pages` HTML. Pages only read: their
// forms post to the API.
mod api;
mod auth;
mod bulk;
mod changes;
mod chart;
mod error;
mod filter;
mod inbox;
mod pages;
mod queue_cache;
#[cfg(feature = "schedules")]
mod schedules;
mod search;
mod sse;
mod start;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::{fmt, io};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response, map_response_with_state};
use tokio::net::TcpListener;

use crate::data::DataError;
use crate::{Engine, Error};

/// Where to [`bind`](Inspector::bind) unless there is a reason not to: loopback only.
pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7245);

const MAX_BODY_BYTES: usize = 8 << 20;
const MIN_TOKEN_BYTES: usize = 24;

/// Shows an engine's runs in a browser, and lets an operator act on them.
///
/// ```no_run
/// use staterail::ops::web::{DEFAULT_ADDRESS, Inspector};
///
/// # async fn serve(engine: staterail::Engine) -> Result<(), Box<dyn std::error::Error>> {
/// let server = Inspector::new(engine)?.bind(DEFAULT_ADDRESS).await?;
/// println!("{}", server.url());
/// server.run(std::future::pending()).await?;
/// # Ok(()) }
/// ```
#[must_use = "call `bind` or `router` to serve it"]
pub struct Inspector {
    engine: Engine,
    token: String,
    hosts: Vec<String>,
    is_read_only: bool,
    layouts: chart::LayoutCache,
    queue_cache: queue_cache::QueueCache,
    #[cfg(feature = "llm")]
    prices: crate::llm::Prices,
}

/// A person whom your own middleware has signed in.
///
/// A request with this among its extensions needs no access token, and what it does is recorded
/// under this name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operator(pub String);

impl Inspector {
    /// An inspector with a random access token. A [client](crate::engine::Builder::client) will do
    /// as its engine.
    ///
    /// # Errors
    /// If the system gives no randomness.
    pub fn new(engine: Engine) -> Result<Self, Error> {
        let mut token = [0; 24];
        getrandom::fill(&mut token).map_err(|error| DataError::Unavailable {
            why: error.to_string(),
        })?;
        Ok(Self {
            engine,
            token: hex::encode(token),
            hosts: vec!["localhost".to_owned()],
            is_read_only: false,
            layouts: chart::LayoutCache::default(),
            queue_cache: queue_cache::QueueCache::default(),
            #[cfg(feature = "llm")]
            prices: crate::llm::Prices::new(),
        })
    }

    /// Sets the access token, so that it outlasts a restart. Space around it is dropped.
    ///
    /// # Errors
    /// If it is short enough to guess, or would not fit in a header.
    pub fn token(mut self, token: &str) -> Result<Self, Error> {
        let token = token.trim();
        if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid {
                what: "the access token",
                why: format!(
                    "must be {MIN_TOKEN_BYTES} or more ASCII letters, digits or signs, such as \
                     `openssl rand -hex 24` prints"
                ),
            });
        }
        token.clone_into(&mut self.token);
        Ok(self)
    }

    /// Answers under this host name, on any port. Otherwise only `localhost` and IP addresses are
    /// answered, because anyone can point a name of theirs at this machine.
    pub fn allow_host(mut self, name: &str) -> Self {
        self.hosts.push(auth::strip_port(name).to_owned());
        self
    }

    /// Shows no forms, says that it is read-only, and refuses every write.
    pub fn read_only(mut self) -> Self {
        self.is_read_only = true;
        self
    }

    /// Shows the cost of model calls at these prices, beside their tokens.
    #[cfg(feature = "llm")]
    pub fn prices(mut self, prices: crate::llm::Prices) -> Self {
        self.prices = prices;
        self
    }

    /// The access token, which the sign-in page asks for and the API takes as a bearer token.
    #[must_use]
    pub fn access_token(&self) -> &str {
        &self.token
    }

    /// The router. Mount it under a path with [`Router::nest_service`], or at the root with
    /// [`Router::merge`].
    pub fn router(self) -> Router {
        let inspector = Arc::new(self);
        let state = || inspector.clone();
        let api = api::routes().merge(start::routes()).merge(bulk::routes());
        #[cfg(feature = "schedules")]
        let api = api.merge(schedules::routes());
        let api = api.route_layer(from_fn_with_state(state(), auth::authenticate_call));
        let pages = pages::routes()
            .route_layer(from_fn_with_state(state(), auth::authenticate_page))
            .route_layer(map_response_with_state(state(), pages::render_frame));
        pages::public_routes()
            .merge(api)
            .merge(pages)
            .route_layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .route_layer(from_fn_with_state(state(), auth::validate_host))
            .route_layer(map_response(auth::add_security_headers))
            .with_state(inspector)
    }

    /// Listens on `address`, in plain HTTP. Anywhere but on loopback, put TLS in front.
    ///
    /// # Errors
    /// If the address is taken or not allowed.
    pub async fn bind(self, address: SocketAddr) -> io::Result<Server> {
        let add_address = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        };
        let listener = TcpListener::bind(address).await.map_err(add_address)?;
        Ok(Server {
            address: listener.local_addr()?,
            listener,
            inspector: self,
        })
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector")
            .field("hosts", &self.hosts)
            .field("is_read_only", &self.is_read_only)
            .finish_non_exhaustive()
    }
}

/// An [`Inspector`] that has its port.
#[derive(Debug)]
#[must_use = "call `run` to answer requests"]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    inspector: Inspector,
}

impl Server {
    /// Where it listens.
    #[must_use]
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A link that signs a browser in. The token is in its fragment, which is never sent.
    #[must_use]
    pub fn url(&self) -> String {
        let mut address = self.address;
        match address.ip() {
            ip if !ip.is_unspecified() => {}
            IpAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        let token: String =
            form_urlencoded::byte_serialize(self.inspector.token.as_bytes()).collect();
        format!("http://{address}/#token={token}")
    }

    /// Answers requests until `stop` is ready.
    ///
    /// # Errors
    /// If the listener fails.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
        axum::serve(self.listener, self.inspector.router())
            .with_graceful_shutdown(stop)
            .await
    }
}
