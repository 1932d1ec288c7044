//! Classifies the errors of opening a connection.

use std::error::Error;
use std::fmt::Display;
use std::{io, iter};

use rustls::CertificateError;
use tokio_postgres::error::SqlState;

use crate::store::StoreError;

/// PgBouncer reports every refusal as a protocol violation, so only these texts tell them apart.
const POOLER_DENIALS: [&str; 4] = [
    "authentication failed",
    "no such user",
    "login rejected",
    "SSL required",
];

pub fn bad_url(reason: impl Display) -> StoreError {
    StoreError::BadUrl(reason.to_string())
}

fn list_causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// Formats an error and its causes on one line.
pub fn format_error_chain(error: &(dyn Error + 'static)) -> String {
    list_causes(error)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

/// An error that another attempt would repeat is never `Unavailable`.
pub fn classify_error(error: tokio_postgres::Error) -> StoreError {
    if let Some(refusal) = error.as_db_error() {
        let message = refusal.message().to_owned();
        return match *refusal.code() {
            SqlState::PROTOCOL_VIOLATION
                if POOLER_DENIALS.iter().any(|text| message.contains(text)) =>
            {
                StoreError::Denied(message)
            }
            SqlState::PROTOCOL_VIOLATION if message.starts_with("no such database") => {
                StoreError::Missing(message)
            }
            SqlState::PROTOCOL_VIOLATION
                if message.starts_with("unsupported startup parameter") =>
            {
                bad_url(format!("the pooler refused `options`: {message}"))
            }
            SqlState::SYNTAX_ERROR
            | SqlState::UNDEFINED_OBJECT
            | SqlState::INVALID_PARAMETER_VALUE => {
                bad_url(format!("the server refused `options`: {message}"))
            }
            _ => error.into(),
        };
    }

    let message = format_error_chain(&error);
    let tls_error = list_causes(&error).find_map(|cause| {
        cause
            .downcast_ref::<io::Error>()?
            .get_ref()?
            .downcast_ref::<rustls::Error>()
    });
    // The driver tells its own kinds of error apart only by their text.
    let hint = match tls_error {
        Some(rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        )) => {
            "connect by a name that the certificate has, or check only its issuer with `sslmode=verify-ca&sslrootcert=FILE`; `sslmode=no-verify` checks nothing"
        }
        Some(rustls::Error::InvalidCertificate(_)) => {
            "give the server's authority, or its self-signed certificate, as `sslrootcert=FILE`; `sslmode=no-verify` encrypts without checking the server's identity"
        }
        Some(rustls::Error::AlertReceived(alert))
            if *alert != rustls::AlertDescription::InternalError =>
        {
            "check `sslcert`, `sslkey` and the range of TLS versions"
        }
        _ if message.contains("does not support TLS") => {
            "on a network that you trust, add `sslmode=disable` to the URL"
        }
        _ if message.contains("password missing") => {
            "give it in the URL, in `PGPASSWORD`, or in a password file of mode 0600"
        }
        _ if message.contains("did not use channel binding") => {
            "`channel_binding=require` needs TLS and SCRAM authentication"
        }
        _ if message.starts_with("authentication error") => {
            "the supported methods are SCRAM, MD5, password, certificate, peer and trust"
        }
        _ if message.contains("sslnegotiation") => return bad_url(message),
        _ => return StoreError::Unavailable(message),
    };
    StoreError::Denied(format!("{message} ({hint})"))
}
