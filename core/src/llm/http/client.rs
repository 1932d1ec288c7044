//! The HTTP client and its headers, for providers and for MCP servers.

use std::error::Error;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn build_http_client(url: &Url) -> reqwest::Result<reqwest::Client> {
    let mut client = reqwest::Client::builder()
        // A redirect would carry the prompt, and keys in custom headers, to another host.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    if is_loopback(url) {
        client = client.no_proxy();
    }
    if url.scheme() == "http" {
        // A local server must work on a machine that has no certificates.
        client = client.tls_certs_only([]);
    }
    client.build()
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// Parses names and values, and marks each value as sensitive.
pub(crate) fn parse_headers(pairs: &[(String, String)]) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (index, (name, value)) in pairs.iter().enumerate() {
        // An invalid name is not quoted, since it may be a whole header with a key in it.
        let name = HeaderName::try_from(name.as_str())
            .map_err(|_| format!("the name of header {index} is invalid"))?;
        let mut value = HeaderValue::try_from(value.as_str())
            .map_err(|_| format!("the value of header `{name}` is invalid"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

/// The outer errors only name the URL, which can hold a key.
pub(crate) fn describe_root_cause(error: &(dyn Error + 'static)) -> String {
    (error.source()).map_or_else(|| error.to_string(), describe_root_cause)
}
