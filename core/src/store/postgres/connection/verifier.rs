//! Verification of the server's certificate.
//!
//! rustls applies the rules of the public web. The certificates that PostgreSQL's manual tells
//! users to make break three of them, which libpq allows. So under the user's own `sslrootcert`:
//!
//! - a certificate that is itself in the file is trusted, though it is marked as an authority;
//! - so is an X.509 v1 certificate that an authority in the file signed directly;
//! - a certificate with no subject alternative name is matched by its common name.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

use super::error::bad_url;
use crate::store::StoreResult;

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verification {
    /// Only that the server holds its key, on which channel binding relies.
    None,
    /// That it is trusted and has not expired.
    Chain,
    /// Also that it names the host.
    Full,
}

#[derive(Debug, Default)]
pub struct Trust {
    pub roots: Vec<CertificateDer<'static>>,
    /// Whether `roots` are from `sslrootcert`, and not the system's.
    pub is_private: bool,
    pub revocation_lists: Vec<CertificateRevocationListDer<'static>>,
}

#[derive(Debug)]
pub struct Verifier {
    trust: Trust,
    verification: Verification,
    /// `None` if there are no roots.
    web_pki: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        trust: Trust,
        verification: Verification,
        provider: Arc<CryptoProvider>,
    ) -> StoreResult<Self> {
        let algorithms = provider.signature_verification_algorithms;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trust.roots.iter().cloned());
        let web_pki = (!roots.is_empty()).then(|| {
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider)
                .with_crls(trust.revocation_lists.clone())
                .build()
        });
        let web_pki = web_pki
            .transpose()
            .map_err(|error| bad_url(format!("`sslcrl`: {error}")))?;
        Ok(Self {
            trust,
            verification,
            web_pki,
            algorithms,
        })
    }

    /// Whether `leaf` is one of the user's roots, or is an X.509 v1 certificate that one signed.
    /// No revocation list is consulted, so this is never so if there are any.
    fn is_directly_trusted(&self, leaf_der: &CertificateDer<'_>, leaf: &Certificate) -> bool {
        let is_issuer = |issuer: Certificate| {
            let constraints = issuer.tbs_certificate.get::<BasicConstraints>().ok()?;
            let is_authority = constraints.map_or(
                issuer.tbs_certificate.version == Version::V1,
                |(_, constraints)| constraints.ca,
            );
            let signature_id = encode_algorithm(&leaf.signature_algorithm)?;
            let algorithms = self
                .algorithms
                .all
                .iter()
                .filter(|algorithm| *algorithm.signature_alg_id() == *signature_id);
            let (message, signature) = (
                leaf.tbs_certificate.to_der().ok()?,
                leaf.signature.as_bytes()?,
            );
            Some(
                is_authority
                    && issuer.tbs_certificate.subject == leaf.tbs_certificate.issuer
                    && is_signed_by(&issuer, algorithms, &message, signature),
            )
        };
        let is_v1 = leaf.tbs_certificate.version == Version::V1;
        self.trust.revocation_lists.is_empty()
            && self.trust.roots.iter().any(|root| {
                root == leaf_der
                    || (is_v1 && parse_certificate(root).ok().and_then(is_issuer) == Some(true))
            })
    }

    /// Whether `leaf` has no subject alternative name, and its common name matches `host`.
    fn matches_common_name(
        &self,
        leaf: &Certificate,
        intermediates: &[CertificateDer<'_>],
        host: &str,
    ) -> bool {
        // rustls applies an authority's name constraints only to alternative names.
        let is_unconstrained = |der| {
            parse_certificate(der)
                .is_ok_and(|authority| !has_extension::<NameConstraints>(&authority))
        };
        let mut attributes = leaf
            .tbs_certificate
            .subject
            .0
            .iter()
            .flat_map(|name| name.0.iter());
        let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
        !has_extension::<SubjectAltName>(leaf)
            && common_name.is_some_and(|name| matches_host(name.value.value(), host))
            && self.trust.roots.iter().all(is_unconstrained)
            && intermediates.iter().all(is_unconstrained)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf_der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verification == Verification::None {
            return Ok(ServerCertVerified::assertion());
        }
        let web_pki = self
            .web_pki
            .as_ref()
            .ok_or(CertificateError::UnknownIssuer)?;
        let error = match web_pki.verify_server_cert(
            leaf_der,
            intermediates,
            server_name,
            ocsp_response,
            now,
        ) {
            Err(error) if self.trust.is_private => error,
            result => return result,
        };

        // rustls checks the name last, so this error means that the chain is valid.
        let is_name_error = matches!(
            error,
            Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
            )
        );
        let leaf = parse_certificate(leaf_der)?;
        if !is_name_error {
            if !self.is_directly_trusted(leaf_der, &leaf) {
                return Err(error);
            }
            check_validity(&leaf, now)?;
        }
        let host = server_name.to_str();
        if self.verification == Verification::Chain
            || matches_alternative_name(leaf_der, server_name)
            || self.matches_common_name(&leaf, intermediates, &host)
        {
            return Ok(ServerCertVerified::assertion());
        }
        Err(if is_name_error {
            error
        } else {
            CertificateError::NotValidForName.into()
        })
    }

    // The functions of rustls for these two take a certificate, and refuse one of X.509 v1.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let schemes = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        is_signed_by(
            &parse_certificate(certificate)?,
            algorithms,
            message,
            signed.signature(),
        )
        .then(HandshakeSignatureValid::assertion)
        .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(
            message,
            &extract_public_key(certificate)?,
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse_certificate(der: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)
}

pub fn extract_public_key(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let key = parse_certificate(certificate)?
        .tbs_certificate
        .subject_public_key_info;
    Ok(key
        .to_der()
        .map_err(|_| CertificateError::BadEncoding)?
        .into())
}

/// Whether one of `algorithms` is for the type of the key of `signer`, and accepts `signature`.
fn is_signed_by<'a>(
    signer: &Certificate,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key_info = &signer.tbs_certificate.subject_public_key_info;
    let (Some(key_id), Some(key)) = (
        encode_algorithm(&key_info.algorithm),
        key_info.subject_public_key.as_bytes(),
    ) else {
        return false;
    };
    algorithms.any(|algorithm| {
        *algorithm.public_key_alg_id() == *key_id
            && algorithm.verify_signature(key, message, signature).is_ok()
    })
}

/// Encodes an identifier as rustls does: without the header of its `SEQUENCE`.
fn encode_algorithm(identifier: &AlgorithmIdentifierOwned) -> Option<Vec<u8>> {
    Some(
        AnyRef::from_der(&identifier.to_der().ok()?)
            .ok()?
            .value()
            .to_vec(),
    )
}

fn check_validity(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet);
    }
    (now.as_secs() <= validity.not_after.to_unix_duration().as_secs())
        .ok_or(CertificateError::Expired)
}

fn has_extension<T: AssociatedOid>(certificate: &Certificate) -> bool {
    certificate
        .tbs_certificate
        .extensions
        .iter()
        .flatten()
        .any(|extension| extension.extn_id == T::OID)
}

fn matches_alternative_name(
    certificate: &CertificateDer<'_>,
    server_name: &ServerName<'_>,
) -> bool {
    ParsedCertificate::try_from(certificate)
        .is_ok_and(|certificate| verify_server_name(&certificate, server_name).is_ok())
}

/// A leading `*.` in `pattern` matches one label of a DNS name.
fn matches_host(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(suffix), Some((_, parent))) => {
            host.parse::<IpAddr>().is_err() && suffix.eq_ignore_ascii_case(parent.as_bytes())
        }
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcard_matches_one_label_of_a_dns_name() {
        for (pattern, host, expected) in [
            ("DB.example.com", "db.example.com", true),
            ("*.example.com", "db.example.com", true),
            ("*.example.com", "a.db.example.com", false),
            ("*.example.com", "example.com", false),
            ("*.0.2.1", "192.0.2.1", false),
            ("*", "localhost", false),
        ] {
            assert_eq!(
                matches_host(pattern.as_bytes(), host),
                expected,
                "{pattern} {host}"
            );
        }
    }
}
