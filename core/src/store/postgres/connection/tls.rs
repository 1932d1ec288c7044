//! The TLS parameters, and the client configuration that is built from their files.

use std::sync::{Arc, LazyLock};
use std::{fmt, fs};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;

use super::error::bad_url;
use super::parameters::{Choices, Parameters};
use super::verifier::{Trust, Verification, Verifier, extract_public_key};
use crate::store::StoreResult;

static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

const SSL_MODES: Choices<(SslMode, Option<Verification>)> = &[
    (&["disable", "false", "0"], (SslMode::Disable, None)),
    (&["prefer", "allow"], (SslMode::Prefer, None)),
    (&["require", "true", "1"], (SslMode::Require, None)),
    (
        &["verify-full"],
        (SslMode::Require, Some(Verification::Full)),
    ),
    (
        &["verify-ca"],
        (SslMode::Require, Some(Verification::Chain)),
    ),
    (&["no-verify"], (SslMode::Require, Some(Verification::None))),
];

pub struct TlsSettings {
    /// For TCP. A Unix socket never uses TLS.
    pub mode: SslMode,
    pub verification: Verification,
    /// If `None`, the system's authorities are trusted.
    roots: Option<PemSource>,
    revocation_lists: Option<PemSource>,
    /// The client's certificate chain and private key.
    identity: Option<(PemSource, PemSource)>,
    versions: Vec<&'static SupportedProtocolVersion>,
    is_sni_enabled: bool,
}

impl TlsSettings {
    pub fn new(parameters: &Parameters, is_required_by_default: bool) -> StoreResult<Self> {
        let get_source = |name| {
            parameters.get(name).map(|value| PemSource {
                name,
                value: value.into(),
            })
        };
        let find_default = |name, file_name| {
            let path = parameters.find_home_file(format!(".postgresql/{file_name}"))?;
            Some(PemSource {
                name,
                value: path.to_str()?.into(),
            })
        };

        let (mut roots, mut certificate, key) = (
            get_source("sslrootcert"),
            get_source("sslcert"),
            get_source("sslkey"),
        );
        // In Prisma's URLs, `sslcert` is the server's authority.
        if parameters.get("sslaccept").is_some() && roots.is_none() && key.is_none() {
            roots = certificate.take();
        }
        let is_required_by_default = is_required_by_default
            || (roots.is_some() && !parameters.is_from_environment("sslrootcert"));
        let default_mode = if is_required_by_default {
            SslMode::Require
        } else {
            SslMode::Disable
        };
        let mode_name = if parameters.get("sslmode").is_some() {
            "sslmode"
        } else {
            "ssl"
        };
        let (mode, verification) = parameters
            .parse_choice(mode_name, SSL_MODES)?
            .unwrap_or((default_mode, None));

        if matches!(verification, Some(Verification::Full | Verification::Chain)) {
            roots = roots.or_else(|| find_default("sslrootcert", "root.crt"));
        }
        let roots = roots.filter(|roots| roots.value != "system");
        let verification = match (verification, is_verification_waived(parameters)?) {
            // A public authority certifies anyone, so its signature proves nothing without the name.
            (Some(Verification::Chain), _) if roots.is_none() => Verification::Full,
            (Some(verification), _) => verification,
            (None, true) => Verification::None,
            (None, false) => Verification::Full,
        };

        let certificate = certificate.or_else(|| find_default("sslcert", "postgresql.crt"));
        if certificate.is_none() && key.is_some() {
            return Err(parameters.invalid("sslkey", "given together with `sslcert`"));
        }
        let sends_certificate =
            parameters.parse_choice("sslcertmode", &[(&["allow"], true), (&["disable"], false)])?;
        let identity = certificate
            .filter(|_| sends_certificate.unwrap_or(true))
            .map(|certificate| {
                let key = key.or_else(|| find_default("sslkey", "postgresql.key"));
                let key = key.unwrap_or_else(|| certificate.clone());
                (certificate, key)
            });

        Ok(Self {
            mode,
            verification,
            roots,
            revocation_lists: get_source("sslcrl"),
            identity,
            versions: parse_versions(parameters)?,
            is_sni_enabled: parameters.parse_bool("sslsni")?.unwrap_or(true),
        })
    }

    /// Reads the files, and so may block.
    pub fn build_client_config(&self) -> StoreResult<ClientConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = Verifier::new(self.load_trust()?, self.verification, provider.clone())?;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&self.versions)
            .map_err(bad_url)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let identity = load_identity(certificate, key, &provider)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = self.is_sni_enabled;
        Ok(config)
    }

    fn load_trust(&self) -> StoreResult<Trust> {
        if self.verification == Verification::None {
            return Ok(Trust::default());
        }
        let revocation_lists = self
            .revocation_lists
            .as_ref()
            .map(|source| source.load("revocation list"));
        Ok(Trust {
            roots: match &self.roots {
                Some(source) => source.load("certificate")?,
                None => SYSTEM_ROOTS.clone(),
            },
            is_private: self.roots.is_some(),
            revocation_lists: revocation_lists.transpose()?.unwrap_or_default(),
        })
    }
}

/// Whether the URL has Prisma's or pgJDBC's spelling of `no-verify`.
fn is_verification_waived(parameters: &Parameters) -> StoreResult<bool> {
    let accept = parameters.parse_choice(
        "sslaccept",
        &[(&["strict"], false), (&["accept_invalid_certs"], true)],
    )?;
    let factories: Choices<_> = &[
        (&["org.postgresql.ssl.LibPQFactory"], false),
        (&["org.postgresql.ssl.DefaultJavaSSLFactory"], false),
        (&["org.postgresql.ssl.NonValidatingFactory"], true),
    ];
    Ok(accept
        .or(parameters.parse_choice("sslfactory", factories)?)
        .unwrap_or(false))
}

fn parse_versions(parameters: &Parameters) -> StoreResult<Vec<&'static SupportedProtocolVersion>> {
    let minor_versions: Choices<_> = &[
        (&["TLSv1"], 0),
        (&["TLSv1.1"], 1),
        (&["TLSv1.2"], 2),
        (&["TLSv1.3"], 3),
    ];
    let min = parameters
        .parse_choice("ssl_min_protocol_version", minor_versions)?
        .unwrap_or(2);
    let max = parameters
        .parse_choice("ssl_max_protocol_version", minor_versions)?
        .unwrap_or(3);
    let supported = [(3, &TLS13), (2, &TLS12)].into_iter();
    let versions: Vec<_> = supported
        .filter_map(|(minor, version)| (min..=max).contains(&minor).then_some(version))
        .collect();
    if versions.is_empty() {
        return Err(parameters.invalid(
            "ssl_max_protocol_version",
            "at least TLSv1.2, and at least the minimum version",
        ));
    }
    Ok(versions)
}

/// Does the work of `CertifiedKey::from_der`, which refuses an X.509 v1 certificate.
fn load_identity(
    certificate: &PemSource,
    key: &PemSource,
    provider: &CryptoProvider,
) -> StoreResult<CertifiedKey> {
    let chain: Vec<CertificateDer> = certificate.load("certificate")?;
    let bytes = key.read()?;
    // pgJDBC's keys are DER.
    let private_key = PrivateKeyDer::from_pem_slice(&bytes)
        .ok()
        .or_else(|| PrivateKeyDer::try_from(bytes).ok());
    let private_key = private_key.ok_or_else(|| {
        bad_url(format!(
            "{key} holds no unencrypted private key: give one as `sslkey`, or if the certificate is the server's authority, give it as `sslrootcert`"
        ))
    })?;
    let signing_key = provider
        .key_provider
        .load_private_key(private_key)
        .map_err(|error| bad_url(format!("{key}: {error}")))?;
    let public_key = extract_public_key(&chain[0])
        .map_err(|error| bad_url(format!("{certificate}: {error}")))?;
    if signing_key
        .public_key()
        .is_some_and(|actual| actual != public_key)
    {
        return Err(bad_url(format!("{key} is not the key of {certificate}")));
    }
    Ok(CertifiedKey::new(chain, signing_key))
}

/// The value of a parameter that is a file's path or, as sqlx allows, PEM text.
#[derive(Clone)]
struct PemSource {
    name: &'static str,
    value: String,
}

impl PemSource {
    fn is_inline(&self) -> bool {
        self.value.contains("-----BEGIN")
    }

    fn read(&self) -> StoreResult<Vec<u8>> {
        if self.is_inline() {
            return Ok(self.value.clone().into());
        }
        let bytes = fs::read(&self.value)
            .map_err(|error| bad_url(format!("cannot read {self}: {error}")))?;
        Ok(bytes.trim_prefix("\u{feff}".as_bytes()).to_vec())
    }

    /// Returns the items of one kind, of which there is at least one.
    fn load<T: PemObject>(&self, kind: &str) -> StoreResult<Vec<T>> {
        let items = T::pem_slice_iter(&self.read()?)
            .collect::<Result<Vec<_>, _>>()
            .ok();
        items
            .filter(|items| !items.is_empty())
            .ok_or_else(|| bad_url(format!("{self} holds no {kind} in PEM form")))
    }
}

impl fmt::Display for PemSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.is_inline() {
            "inline"
        } else {
            &self.value
        };
        write!(f, "`{}` ({path})", self.name)
    }
}
