//! A large value, stored once and held by reference.

use std::fmt;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::chain::Chain;
use super::error::DataError;
use super::json::ValueOrRef;
use super::reference::BLOB_TAG;
use super::{codec, scope};
use crate::store::{AttachmentId, AttachmentKind};

/// A large value, stored once and held by reference.
///
/// A blob's ID is a hash of its content, so creating one is pure and an action may do it. It is
/// written with the first step that refers to it, and from then on takes 41 bytes of a checkpoint.
/// Effects and the engine can load it; guards and actions only pass it on.
///
/// ```
/// use staterail::data::{Blob, encode};
///
/// let report = Blob::new(&"word ".repeat(100_000));
/// assert_eq!(encode(&report)?.bytes.len(), 41);
/// # Ok::<(), staterail::data::DataError>(())
/// ```
pub struct Blob<T> {
    pub(super) chain: Chain,
    value: PhantomData<fn() -> T>,
}

#[derive(Serialize, Deserialize)]
enum Reference {
    #[serde(rename = "$blob")]
    Blob(AttachmentId),
}

impl<T: Serialize + DeserializeOwned> Blob<T> {
    /// Copies a value into a blob. One that cannot be stored is refused with the step that holds it.
    pub fn new(value: &T) -> Self {
        let mut chain = Chain::default();
        codec::append_to_chain(&mut chain, AttachmentKind::Blob, value);
        Self {
            chain,
            value: PhantomData,
        }
    }
}

impl<T> Blob<T> {
    /// The hash of its content, or `None` if its value cannot be stored.
    pub fn id(&self) -> Option<AttachmentId> {
        self.chain.head().ok().flatten()
    }
}

impl From<String> for Blob<String> {
    fn from(value: String) -> Self {
        Self::new(&value)
    }
}

impl From<&str> for Blob<String> {
    fn from(text: &str) -> Self {
        Self::new(&text.to_owned())
    }
}

impl<T: Default + Serialize + DeserializeOwned> Default for Blob<T> {
    fn default() -> Self {
        Self::new(&T::default())
    }
}

impl<T> Clone for Blob<T> {
    fn clone(&self) -> Self {
        Self {
            chain: self.chain.clone(),
            value: PhantomData,
        }
    }
}

impl<T> PartialEq for Blob<T> {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}

impl<T> Eq for Blob<T> {}

impl<T> fmt::Debug for Blob<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id() {
            Some(id) => write!(f, "Blob({id})"),
            None => f.write_str("Blob(unstorable)"),
        }
    }
}

/// A reference. In any format but the store's, a blob that is not stored yet is its plain value.
impl<T: Serialize + DeserializeOwned> Serialize for Blob<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !scope::is_open()
            && let Some(link) = self.chain.pending_links().next()
        {
            return scope::serialize_result(codec::decode_link::<T>(link), serializer);
        }
        #[cfg(feature = "llm")]
        if !scope::is_open()
            && let Some(placeholder) = super::inline::Placeholder::register::<T>(&self.chain, 1)
        {
            return placeholder.serialize(serializer);
        }
        scope::register_chain(&self.chain);
        let id = (self.chain.head()).and_then(|id| id.ok_or(DataError::Missing));
        scope::serialize_result(id.map(Reference::Blob), serializer)
    }
}

/// A plain value or a reference. A reference in any format but the store's is accepted only by a
/// run that already holds the blob.
impl<'de, T: Serialize + DeserializeOwned> Deserialize<'de> for Blob<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match ValueOrRef::deserialize(BLOB_TAG, deserializer)? {
            ValueOrRef::Reference(Reference::Blob(id)) => Self {
                chain: scope::resolve_chain(Some(id)),
                value: PhantomData,
            },
            ValueOrRef::Value(value) => Self::new(&value),
        })
    }
}
