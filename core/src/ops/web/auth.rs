//! Authentication, host and origin checks, and security headers.
//!
//! The token travels in a header and never in a cookie: a browser sends a host's cookies to every
//! port of that host, and with requests that other sites make.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::error::ApiError;
use super::{Inspector, Operator, pages};

/// The name that the history records for a request that has only the access token.
const TOKEN_OPERATOR_NAME: &str = "inspector";

const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub(super) async fn add_security_headers(mut response: Response) -> Response {
    let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    for (name, value) in SECURITY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("no-store"));
    if is_unauthorized {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// Refuses DNS rebinding, which always arrives under a name that the attacker controls.
pub(super) async fn validate_host(
    State(inspector): State<Arc<Inspector>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let host = strip_port(get_authority(&request));
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let is_allowed = |allowed: &String| allowed.eq_ignore_ascii_case(host);
    if !is_address && !inspector.hosts.iter().any(is_allowed) {
        let message =
            "the inspector does not answer under this host name: add it with `allow_host`";
        return Err(ApiError::new(StatusCode::FORBIDDEN, "host", message));
    }
    Ok(next.run(request).await)
}

pub(super) async fn authenticate_page(
    State(inspector): State<Arc<Inspector>>,
    request: Request,
    next: Next,
) -> Response {
    match inspector.identify_operator(&request) {
        Some(_) => next.run(request).await,
        None => pages::build_sign_in_response(),
    }
}

/// Runs before any body is read.
pub(super) async fn authenticate_call(
    State(inspector): State<Arc<Inspector>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let Some(operator) = inspector.identify_operator(&request) else {
        let message = "send the access token as `Authorization: Bearer <token>`";
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            message,
        ));
    };
    if !request.method().is_safe() {
        if is_cross_site(&request) {
            let message = "a page of another site may not post here";
            return Err(ApiError::new(StatusCode::FORBIDDEN, "cross_site", message));
        }
        if inspector.is_read_only {
            let message = "this inspector is read-only";
            return Err(ApiError::new(StatusCode::FORBIDDEN, "read_only", message));
        }
    }
    request.extensions_mut().insert(operator);
    Ok(next.run(request).await)
}

impl Inspector {
    fn identify_operator(&self, request: &Request) -> Option<Operator> {
        if let Some(operator) = request.extensions().get::<Operator>() {
            return Some(operator.clone());
        }
        let (scheme, token) = get_header(request, "authorization")?.split_once(' ')?;
        // Hashes compare in constant time.
        let is_valid = blake3::hash(token.as_bytes()) == blake3::hash(self.token.as_bytes());
        (is_valid && scheme.eq_ignore_ascii_case("bearer"))
            .then(|| Operator(TOKEN_OPERATOR_NAME.into()))
    }
}

/// It matters where the mounting application signs people in with a cookie. A request with neither
/// header is no browser's.
fn is_cross_site(request: &Request) -> bool {
    match (
        get_header(request, "sec-fetch-site"),
        get_header(request, "origin"),
    ) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => origin
            .split_once("://")
            .is_none_or(|(_, origin)| !origin.eq_ignore_ascii_case(get_authority(request))),
        (None, None) => false,
    }
}

/// A header, which is empty if it is not text.
fn get_header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    Some(request.headers().get(name)?.to_str().unwrap_or_default())
}

/// HTTP/2 has it in the URI.
fn get_authority(request: &Request) -> &str {
    get_header(request, "host")
        .or_else(|| Some(request.uri().authority()?.as_str()))
        .unwrap_or_default()
}

pub(super) fn strip_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    }
}
