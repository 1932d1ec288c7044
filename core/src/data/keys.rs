//! The keys that secrets are encrypted with.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use zeroize::Zeroizing;

use super::error::DataError;
use crate::store::AttachmentId;

/// A 256-bit key for [`Secret`](super::Secret)s. `openssl rand -hex 32` makes one.
///
/// ```
/// use staterail::data::SecretKey;
///
/// let key: SecretKey = "5e".repeat(32).parse()?;
/// assert!("correct horse".parse::<SecretKey>().is_err());
/// # Ok::<(), staterail::data::DataError>(())
/// ```
#[derive(Clone)]
pub struct SecretKey {
    /// Identifies the key. Each ciphertext is stored with it.
    label: [u8; 8],
    cipher: XChaCha20Poly1305,
    hash_key: Zeroizing<[u8; 32]>,
}

impl From<[u8; 32]> for SecretKey {
    fn from(key: [u8; 32]) -> Self {
        let key = Zeroizing::new(key);
        let derive = |purpose| Zeroizing::new(blake3::derive_key(purpose, &*key));
        Self {
            label: take_prefix(&derive("staterail 1 secret key label")),
            cipher: XChaCha20Poly1305::new((&*derive("staterail 1 secret encryption")).into()),
            hash_key: derive("staterail 1 request hashing"),
        }
    }
}

impl FromStr for SecretKey {
    type Err = DataError;

    /// Parses 64 hexadecimal digits. Surrounding whitespace and a byte order mark are ignored.
    fn from_str(text: &str) -> Result<Self, DataError> {
        let digits = text.trim_start_matches('\u{feff}').trim();
        <[u8; 32] as hex::FromHex>::from_hex(digits)
            .map(Self::from)
            .map_err(|_| DataError::BadKey)
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretKey(redacted)")
    }
}

/// The key that encrypts new secrets, and the older keys that only decrypt.
#[derive(Clone, Debug, Default)]
pub struct Keyring {
    current: Option<Arc<SecretKey>>,
    old: Option<Arc<[SecretKey]>>,
}

impl Keyring {
    /// Sets the key that encrypts new secrets.
    pub fn set_current(&mut self, key: SecretKey) {
        self.current = Some(Arc::new(key));
    }

    /// Adds a key that only decrypts.
    pub fn add_old(&mut self, key: SecretKey) {
        self.old = Some(self.old_keys().cloned().chain([key]).collect());
    }

    /// Re-encrypts a stored secret with the current key. Returns `None` if it uses that key already.
    pub(crate) fn reseal(
        &self,
        id: AttachmentId,
        sealed: &[u8],
    ) -> Result<Option<Vec<u8>>, DataError> {
        if sealed.starts_with(&self.current()?.label) {
            return Ok(None);
        }
        self.seal(id, &self.open(id, sealed)?).map(Some)
    }

    /// Returns the key's label, a random nonce, and the ciphertext with `id` as associated data.
    pub(crate) fn seal(&self, id: AttachmentId, plaintext: &[u8]) -> Result<Vec<u8>, DataError> {
        let key = self.current()?;
        let nonce: [u8; 24] = generate_random_bytes()?;
        let ciphertext = key
            .cipher
            .encrypt(
                &nonce.into(),
                Payload {
                    msg: plaintext,
                    aad: &id.0,
                },
            )
            .map_err(|_| DataError::unstorable("it is too large to encrypt"))?;
        Ok([&key.label[..], &nonce, &ciphertext].concat())
    }

    /// The label of the key that encrypted the output of [`seal`](Self::seal).
    pub(crate) fn read_label(sealed: &[u8]) -> &[u8] {
        sealed.first_chunk::<8>().map_or(&[], |label| label)
    }

    /// The label of the key that encrypts, if there is one.
    pub(crate) fn current_label(&self) -> Option<&[u8]> {
        self.current.as_ref().map(|key| &key.label[..])
    }

    /// Decrypts the output of [`seal`](Self::seal). An erased secret has no bytes.
    pub(crate) fn open(
        &self,
        id: AttachmentId,
        sealed: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, DataError> {
        if sealed.is_empty() {
            return Err(DataError::Erased);
        }
        self.keys().next().ok_or(DataError::NoKey)?;
        let (label, rest) = sealed.split_first_chunk::<8>().ok_or(DataError::Tampered)?;
        let (nonce, ciphertext) = rest.split_first_chunk::<24>().ok_or(DataError::Tampered)?;
        let key = self
            .keys()
            .find(|key| key.label == *label)
            .ok_or(DataError::UnknownKey)?;
        let plaintext = key.cipher.decrypt(
            nonce.into(),
            Payload {
                msg: ciphertext,
                aad: &id.0,
            },
        );
        plaintext
            .map(Zeroizing::new)
            .map_err(|_| DataError::Tampered)
    }

    /// Returns a keyed hash of `digest` for each key, the current key first.
    pub(super) fn hash_with_each_key(&self, digest: u64) -> impl Iterator<Item = u64> {
        self.keys().map(move |key| {
            let hash = blake3::keyed_hash(&key.hash_key, &digest.to_le_bytes());
            u64::from_le_bytes(take_prefix(hash.as_bytes()))
        })
    }

    fn current(&self) -> Result<&SecretKey, DataError> {
        self.current.as_deref().ok_or(DataError::NoKey)
    }

    fn old_keys(&self) -> impl Iterator<Item = &SecretKey> {
        self.old.iter().flat_map(|keys| keys.iter())
    }

    fn keys(&self) -> impl Iterator<Item = &SecretKey> {
        self.current.as_deref().into_iter().chain(self.old_keys())
    }
}

pub(super) fn generate_random_bytes<const N: usize>() -> Result<[u8; N], DataError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| DataError::Unavailable {
        why: format!("the operating system's random number generator failed: {error}"),
    })?;
    Ok(bytes)
}

fn take_prefix(hash: &[u8; 32]) -> [u8; 8] {
    std::array::from_fn(|index| hash[index])
}
