//! Store URLs, environment variables and TLS, against servers that each test starts on loopback.

#[cfg(unix)]
mod cluster;
#[cfg(unix)]
mod postgres;
mod sqlite;
#[cfg(unix)]
mod tls;
