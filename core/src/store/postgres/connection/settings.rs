//! Validated parameters, with their defaults.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::error::bad_url;
use super::parameters::{Choices, Parameters};
use super::tls::TlsSettings;
use crate::store::StoreResult;

pub const DEFAULT_SCHEMA: &str = "staterail";
const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT_SECONDS: u32 = 10;
const DEFAULT_TCP_USER_TIMEOUT_MS: u32 = 15_000;
/// Where Linux distributions, and other builds of PostgreSQL, put the server's socket.
const DEFAULT_SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub struct Settings {
    /// At least one.
    pub servers: Vec<Server>,
    pub is_order_random: bool,
    pub target: SessionTarget,
    /// The limit on connecting to one address, including TLS and authentication.
    pub connect_timeout: Duration,
    /// What all servers share. It has a user and a database, and no host.
    pub driver_config: Config,
    /// Set only if no password was given.
    pub password_file: Option<PathBuf>,
    pub tls: TlsSettings,
    pub schema: String,
}

#[derive(Debug)]
pub struct Server {
    /// A host name, an IP address or a socket directory.
    pub host: String,
    /// If set, `host` only names the server for TLS and the password file.
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// Which of the servers is acceptable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SessionTarget {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferReadWrite,
    PreferStandby,
}

impl Settings {
    pub fn new(parameters: &Parameters) -> StoreResult<Self> {
        refuse_unenforceable(parameters)?;
        let servers = parse_servers(parameters)?;
        let driver_config = build_driver_config(parameters)?;
        let requires_tls = !servers.iter().all(Server::is_local)
            || driver_config.get_channel_binding() == ChannelBinding::Require
            || driver_config.get_ssl_negotiation() == SslNegotiation::Direct;
        let tls = TlsSettings::new(parameters, requires_tls)?;
        let password_file = parameters
            .get("passfile")
            .map(PathBuf::from)
            .or_else(|| parameters.find_home_file(".pgpass"));
        let orders: Choices<_> = &[(&["disable", "false"], false), (&["random", "true"], true)];
        Ok(Self {
            is_order_random: parameters
                .parse_choice("load_balance_hosts", orders)?
                .unwrap_or(false),
            target: parse_target(parameters, servers.len())?,
            connect_timeout: match parameters
                .parse_number("connect_timeout")?
                .unwrap_or(DEFAULT_CONNECT_TIMEOUT_SECONDS)
            {
                0 => Duration::MAX,
                seconds => Duration::from_secs(seconds.into()),
            },
            password_file: password_file.filter(|_| driver_config.get_password().is_none()),
            schema: parse_schema(parameters)?,
            servers,
            driver_config,
            tls,
        })
    }
}

impl Server {
    /// `@` starts a name in Linux's abstract namespace.
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with(['/', '@'])
    }

    fn is_local(&self) -> bool {
        let is_loopback_host = self.host == "localhost"
            || self
                .host
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback());
        self.is_socket()
            || (is_loopback_host && self.address.is_none_or(|address| address.is_loopback()))
    }

    /// The host under which the password file lists this server.
    pub fn password_file_host(&self) -> &str {
        if DEFAULT_SOCKET_DIRECTORIES.contains(&&*self.host) {
            "localhost"
        } else {
            &self.host
        }
    }
}

/// Ignoring one of these would connect with less security than was asked for.
fn refuse_unenforceable(parameters: &Parameters) -> StoreResult<()> {
    for (name, alternative) in [
        ("require_auth", "`channel_binding=require` enforces SCRAM"),
        ("requirepeer", "restrict the socket's directory instead"),
        ("sslcrldir", "give the lists in one file as `sslcrl`"),
        (
            "sslidentity",
            "convert it with `openssl pkcs12 -nodes`, and give the result as `sslcert` and `sslkey`",
        ),
    ] {
        if parameters.get(name).is_some() {
            return Err(parameters.invalid(
                name,
                &format!("unset, since it is not supported: {alternative}"),
            ));
        }
    }
    parameters
        .parse_choice(
            "gssencmode",
            &[(&["disable"], ()), (&["prefer", "allow"], ())],
        )
        .map(drop)
}

fn parse_servers(parameters: &Parameters) -> StoreResult<Vec<Server>> {
    let hosts = parameters.parse_list::<String>("host", "a list of hosts")?;
    let addresses = parameters.parse_list::<IpAddr>("hostaddr", "a list of IP addresses")?;
    let ports = parameters.parse_list::<NonZeroU16>("port", "a number from 1 to 65535")?;
    let server_count = hosts.len().max(addresses.len()).max(1);
    for (name, count, is_shared) in [
        ("host", hosts.len(), false),
        ("hostaddr", addresses.len(), false),
        ("port", ports.len(), ports.len() == 1),
    ] {
        if count != 0 && count != server_count && !is_shared {
            return Err(parameters.invalid(
                name,
                &format!("a list of {server_count}, one for each server, but has {count}"),
            ));
        }
    }
    let servers = (0..server_count).map(|index| {
        let address = addresses.get(index).copied().flatten();
        let port = ports
            .get(index)
            .or(ports.first())
            .copied()
            .flatten()
            .map_or(DEFAULT_PORT, NonZeroU16::get);
        let host = hosts
            .get(index)
            .cloned()
            .flatten()
            .filter(|host| address.is_none() || !host.starts_with('/'));
        let host = host.or(address.map(|address| address.to_string()));
        let host =
            host.unwrap_or_else(|| find_default_host(&DEFAULT_SOCKET_DIRECTORIES, port).into());
        Server {
            host,
            address,
            port,
        }
    });
    Ok(servers.collect())
}

fn find_default_host<'a>(socket_directories: &[&'a str], port: u16) -> &'a str {
    let has_socket = |directory: &&str| {
        Path::new(directory)
            .join(format!(".s.PGSQL.{port}"))
            .exists()
    };
    socket_directories
        .iter()
        .copied()
        .find(has_socket)
        .unwrap_or("localhost")
}

fn parse_target(parameters: &Parameters, server_count: usize) -> StoreResult<SessionTarget> {
    let targets: Choices<_> = &[
        (&["any"], SessionTarget::Any),
        (&["read-write"], SessionTarget::ReadWrite),
        (&["read-only"], SessionTarget::ReadOnly),
        (&["primary", "master"], SessionTarget::Primary),
        (&["standby", "secondary", "slave"], SessionTarget::Standby),
        (
            &["prefer-standby", "preferSecondary", "preferSlave"],
            SessionTarget::PreferStandby,
        ),
        (&["preferPrimary"], SessionTarget::PreferReadWrite),
    ];
    let default = if server_count > 1 {
        SessionTarget::PreferReadWrite
    } else {
        SessionTarget::Any
    };
    Ok(parameters
        .parse_choice("target_session_attrs", targets)?
        .unwrap_or(default))
}

fn parse_schema(parameters: &Parameters) -> StoreResult<String> {
    let schema = parameters
        .get("schema")
        .unwrap_or(if parameters.contains("schema") {
            ""
        } else {
            DEFAULT_SCHEMA
        });
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if !(1..64).contains(&schema.len()) || !schema.bytes().all(is_allowed) {
        return Err(parameters.invalid("schema", "1 to 63 letters, digits, `_` or `-`"));
    }
    Ok(schema.into())
}

fn build_driver_config(parameters: &Parameters) -> StoreResult<Config> {
    let user = match parameters.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username().map_err(|error| {
            bad_url(format!(
                "it names no user, and the process has no user name: {error}"
            ))
        })?,
    };
    let application_name = parameters
        .get("application_name")
        .or(parameters.get("fallback_application_name"));
    let bindings: Choices<_> = &[
        (&["disable"], ChannelBinding::Disable),
        (&["prefer"], ChannelBinding::Prefer),
        (&["require"], ChannelBinding::Require),
    ];
    let negotiations: Choices<_> = &[
        (&["postgres"], SslNegotiation::Postgres),
        (&["direct"], SslNegotiation::Direct),
    ];

    let mut config = Config::new();
    config
        .dbname(parameters.get("dbname").unwrap_or(&user))
        .user(user)
        .application_name(application_name.unwrap_or("staterail"))
        .channel_binding(
            parameters
                .parse_choice("channel_binding", bindings)?
                .unwrap_or(ChannelBinding::Prefer),
        )
        .ssl_negotiation(
            parameters
                .parse_choice("sslnegotiation", negotiations)?
                .unwrap_or(SslNegotiation::Postgres),
        )
        .keepalives(parameters.parse_bool("keepalives")?.unwrap_or(true));
    if let Some(password) = parameters.get_bytes("password") {
        config.password(password);
    }
    if let Some(options) = parameters.get("options") {
        // sqlx reads `+` as a space. Here it cannot be meant literally.
        config.options(options.replace("+-c+", " -c ").replace("-c+", "-c "));
    }

    // 0 leaves each of these to the operating system.
    let parse_nonzero = |name, default| {
        StoreResult::Ok(
            Some(parameters.parse_number(name)?.unwrap_or(default)).filter(|&number| number > 0),
        )
    };
    if let Some(timeout_ms) = parse_nonzero("tcp_user_timeout", DEFAULT_TCP_USER_TIMEOUT_MS)? {
        config.tcp_user_timeout(Duration::from_millis(timeout_ms.into()));
    }
    if let Some(seconds) = parse_nonzero("keepalives_idle", 0)? {
        config.keepalives_idle(Duration::from_secs(seconds.into()));
    }
    if let Some(seconds) = parse_nonzero("keepalives_interval", 0)? {
        config.keepalives_interval(Duration::from_secs(seconds.into()));
    }
    if let Some(count) = parse_nonzero("keepalives_count", 0)? {
        config.keepalives_retries(count);
    }
    Ok(config)
}

#[cfg(test)]
mod tests;
