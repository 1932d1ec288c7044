//! A private value, stored encrypted under a random ID.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::SystemTime;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

use super::error::DataError;
use super::json::{self, ValueOrRef};
use super::limits::MAX_ATTACHMENT_BYTES;
use super::reference::SECRET_TAG;
use super::scope::{self, PendingSecret, Scope, ScopeState, SecretMode};
use super::{chain, codec, keys};
use crate::store::{Attachment, AttachmentId, AttachmentKind};

/// A private value, such as a token or a card number, that is stored only encrypted.
///
/// A sender or an effect creates one. From then on the run holds only a reference, which actions
/// pass on and only an effect can open. It is redacted wherever a run is shown, and it can be
/// erased without affecting the history or its replay.
///
/// ```
/// use staterail::data::Secret;
///
/// let card = Secret::new(&"4242 4242 4242 4242".to_owned());
/// assert_eq!(format!("{card:?}"), "Secret(redacted)");
/// assert_eq!(serde_json::to_string(&card)?, r#"{"$secret":"redacted"}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
pub struct Secret<T> {
    pub(super) content: Content,
    value: PhantomData<fn() -> T>,
}

#[derive(Clone)]
pub(super) enum Content {
    Pending(Arc<PendingSecret>),
    Stored(AttachmentId),
}

#[derive(Serialize, Deserialize)]
enum Reference {
    #[serde(rename = "$secret")]
    Secret(AttachmentId),
}

impl<T: Serialize + DeserializeOwned> Secret<T> {
    /// Copies a value into a secret. It is encrypted when it is sent to a run or returned by an
    /// effect, and refused then if it cannot be stored.
    pub fn new(value: &T) -> Self {
        let mut scope = Scope::default();
        let encoded = codec::encode_round_trip(value, &mut scope, MAX_ATTACHMENT_BYTES);
        let plaintext = encoded.and_then(|(bytes, _)| {
            let state = scope.into_state().unwrap_or_default();
            if state.chains.is_empty() && state.stored_secret_ids.is_empty() {
                Ok(Zeroizing::new(bytes))
            } else {
                Err(DataError::unstorable(
                    "a `Secret` cannot contain a `Blob`, a `Log` or another `Secret`",
                ))
            }
        });
        Self::from_content(Content::Pending(Arc::new(PendingSecret {
            plaintext,
            value_type: codec::erase_type::<T>(),
        })))
    }
}

impl<T> Secret<T> {
    fn from_content(content: Content) -> Self {
        Self {
            content,
            value: PhantomData,
        }
    }

    /// A reference to the stored secret `id`.
    pub(crate) fn sealed(id: AttachmentId) -> Self {
        Self::from_content(Content::Stored(id))
    }

    /// Its ID, once it is stored.
    pub fn id(&self) -> Option<AttachmentId> {
        match self.content {
            Content::Pending(_) => None,
            Content::Stored(id) => Some(id),
        }
    }
}

impl Content {
    /// Adds the secret to `scope`, and returns the ID to serialize. Each encryption gets a new ID,
    /// so that erasing one run's copy does not affect other runs.
    fn register(&self, scope: &mut ScopeState) -> Result<AttachmentId, DataError> {
        let secret = match self {
            Self::Pending(secret) => secret,
            Self::Stored(id) => {
                scope.stored_secret_ids.push(*id);
                return Ok(*id);
            }
        };
        let plaintext = secret.plaintext.as_deref().map_err(Clone::clone)?;
        match &scope.secret_mode {
            SecretMode::Refuse => Err(DataError::unstorable(
                "a new `Secret` must come from a sender or an effect, and not inside a `Blob`, \
                 a `Log` or another `Secret`",
            )),
            SecretMode::ByContent => {
                let id = chain::compute_content_id(AttachmentKind::Secret, None, plaintext);
                scope.pending_secrets.push((id, secret.clone()));
                Ok(id)
            }
            SecretMode::Encrypt(keys) => {
                let id = generate_id()?;
                scope.encrypted_secrets.push(Attachment {
                    id,
                    kind: AttachmentKind::Secret,
                    parent: None,
                    referenced_ids: Vec::new(),
                    bytes: keys.seal(id, plaintext)?.into(),
                });
                Ok(id)
            }
        }
    }
}

/// Returns a timestamp followed by random bytes, so that new secrets share pages of an index.
fn generate_id() -> Result<AttachmentId, DataError> {
    let micros = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros() as u64;
    let mut id: [u8; 32] = keys::generate_random_bytes()?;
    id[..8].copy_from_slice(&micros.to_be_bytes());
    Ok(AttachmentId(id))
}

impl From<String> for Secret<String> {
    fn from(value: String) -> Self {
        Self::new(&value)
    }
}

impl From<&str> for Secret<String> {
    fn from(text: &str) -> Self {
        Self::new(&Zeroizing::new(text.to_owned()))
    }
}

impl<T> Clone for Secret<T> {
    fn clone(&self) -> Self {
        Self {
            content: self.content.clone(),
            value: PhantomData,
        }
    }
}

/// Whether both are copies of one secret. Their values are not compared.
impl<T> PartialEq for Secret<T> {
    fn eq(&self, other: &Self) -> bool {
        match (&self.content, &other.content) {
            (Content::Pending(a), Content::Pending(b)) => Arc::ptr_eq(a, b),
            _ => self.id() == other.id(),
        }
    }
}

impl<T> Eq for Secret<T> {}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(redacted)")
    }
}

/// A reference in the store's format, and `{"$secret": "redacted"}` in any other.
impl<T> Serialize for Secret<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match scope::with_state(|scope| self.content.register(scope)) {
            Some(id) => scope::serialize_result(id.map(Reference::Secret), serializer),
            None => json::redact_secret().serialize(serializer),
        }
    }
}

/// In any format but the store's, only a plain value: a reference would let a sender pass another
/// run's secret to this one.
impl<'de, T: Serialize + DeserializeOwned> Deserialize<'de> for Secret<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if scope::is_open() {
            let Reference::Secret(id) = Reference::deserialize(deserializer)?;
            let pending = scope::with_state(|scope| {
                let entry = scope.pending_secrets.iter().find(|entry| entry.0 == id);
                entry.map(|(_, secret)| Content::Pending(secret.clone()))
            });
            return Ok(Self::from_content(
                pending.flatten().unwrap_or(Content::Stored(id)),
            ));
        }
        match ValueOrRef::<de::IgnoredAny, T>::deserialize(SECRET_TAG, deserializer)? {
            ValueOrRef::Value(value) => Ok(Self::new(&value)),
            ValueOrRef::Reference(_) => Err(de::Error::invalid_value(
                de::Unexpected::Other("redacted secret"),
                &"the secret's plain value",
            )),
        }
    }
}
