//! The syntax of a connection URL: `postgres://user:password@host:port,host:port/dbname?name=value`.

use percent_encoding::percent_decode_str;

use super::error::bad_url;
use crate::store::StoreResult;

pub const ESCAPE_HINT: &str =
    "in a password, write `/` as %2F, `?` as %3F, `&` as %26 and `%` as %25";

/// One percent-decoded component of a URL, under libpq's name for it or the query's.
pub struct UrlParameter {
    pub name: String,
    pub value: Vec<u8>,
    /// Whether `name` may be part of a password that was not percent-encoded.
    pub is_name_sensitive: bool,
}

/// Lists the components in order, so that a later one overrides an earlier one of the same name.
pub fn parse_url(url: &str) -> StoreResult<Vec<UrlParameter>> {
    let (scheme, rest) = url
        .split_once("://")
        .ok_or_else(|| bad_url("it lacks `://`"))?;
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, dbname) = address.split_once('/').unwrap_or((address, ""));
    if dbname.contains('@') {
        return Err(bad_url(format!(
            "the database name contains `@`: write it as %40, and {ESCAPE_HINT}"
        )));
    }
    let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts
        .split(',')
        .map(split_port)
        .collect::<StoreResult<_>>()?;

    let mut parameters = Vec::new();
    for (name, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", dbname),
    ] {
        if !value.is_empty() {
            parameters.push(UrlParameter {
                name: name.into(),
                value: percent_decode_str(value).collect(),
                is_name_sensitive: false,
            });
        }
    }

    // JDBC reads `+` as a space, and libpq does not.
    let query = if scheme.starts_with("jdbc:") {
        query.replace('+', " ")
    } else {
        query.into()
    };
    let mut is_name_sensitive = query.contains('@');
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = match pair.split_once('=') {
            None if pair == "ssl" => (pair, "true"),
            None => {
                return Err(bad_url(format!(
                    "a query parameter lacks `=`; {ESCAPE_HINT}"
                )));
            }
            Some(pair) => pair,
        };
        parameters.push(UrlParameter {
            name: percent_decode_str(name).decode_utf8_lossy().into_owned(),
            value: percent_decode_str(value).collect(),
            is_name_sensitive,
        });
        is_name_sensitive |= name.ends_with("password");
    }
    Ok(parameters)
}

/// Splits `host`, `host:port`, `[::1]` or `[::1]:port`. The port is empty if there is none.
fn split_port(address: &str) -> StoreResult<(&str, &str)> {
    let parts = match address.strip_prefix('[') {
        None => Some(address.split_once(':').unwrap_or((address, ""))),
        Some(rest) => rest
            .split_once("]:")
            .or_else(|| Some((rest.strip_suffix(']')?, ""))),
    };
    parts
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .ok_or_else(|| {
            bad_url(format!(
                "expected `host:port` or `[IPv6 address]:port`; {ESCAPE_HINT}"
            ))
        })
}
