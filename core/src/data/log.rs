//! An append-only list, stored an entry at a time.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::chain::Chain;
use super::error::DataError;
use super::json::ValueOrRef;
use super::reference::LOG_TAG;
use super::{codec, scope};
use crate::store::{AttachmentId, AttachmentKind};

/// An append-only list, such as a conversation, that is stored an entry at a time.
///
/// A checkpoint holds only its length and a hash, so a step costs the same however long the log
/// is. Appending is pure and an action may do it. A clone shares the entries so far, and then
/// grows on its own. Effects and the engine can read its tail; guards and actions see its length.
///
/// ```
/// use staterail::data::{Log, encode};
///
/// let mut chat: Log<String> = (0..1000).map(|n| format!("message {n}")).collect();
/// chat = encode(&chat)?.value; // as after a commit
///
/// chat.push(&"one more".to_owned());
/// assert_eq!(chat.len(), 1001);
/// assert_eq!(encode(&chat)?.attachments.new.len(), 1);
/// # Ok::<(), staterail::data::DataError>(())
/// ```
pub struct Log<T> {
    pub(super) chain: Chain,
    len: usize,
    entries: PhantomData<fn() -> T>,
}

#[derive(Serialize, Deserialize)]
enum Reference<T> {
    #[serde(rename = "$log")]
    Log {
        len: usize,
        head: Option<AttachmentId>,
        /// Entries that follow `head` and are not stored yet. Always empty in the store's format.
        #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
        then: Vec<T>,
    },
}

impl<T> Log<T> {
    /// An empty log.
    pub fn new() -> Self {
        Self {
            chain: Chain::default(),
            len: 0,
            entries: PhantomData,
        }
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T: Serialize + DeserializeOwned> Log<T> {
    /// Appends a copy of `entry`. One that cannot be stored is refused with the step that holds it.
    pub fn push(&mut self, entry: &T) {
        codec::append_to_chain(&mut self.chain, AttachmentKind::LogEntry, entry);
        self.len = self.len.saturating_add(1);
    }

    /// Decodes the entries that are not stored yet, oldest first.
    fn decode_pending(&self) -> Result<Vec<T>, DataError> {
        self.chain.head()?;
        let links: Vec<_> = self.chain.pending_links().collect();
        links.into_iter().rev().map(codec::decode_link).collect()
    }
}

impl<T: Serialize + DeserializeOwned> Extend<T> for Log<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, entries: I) {
        entries.into_iter().for_each(|entry| self.push(&entry));
    }
}

impl<T: Serialize + DeserializeOwned> FromIterator<T> for Log<T> {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        let mut log = Self::new();
        log.extend(entries);
        log
    }
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self {
            chain: self.chain.clone(),
            ..*self
        }
    }
}

impl<T> PartialEq for Log<T> {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}

impl<T> Eq for Log<T> {}

impl<T> fmt::Debug for Log<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Log({} entries)", self.len)
    }
}

/// A reference. In any format but the store's, entries that are not stored yet are written out.
impl<T: Serialize + DeserializeOwned> Serialize for Log<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if scope::is_open() {
            scope::register_chain(&self.chain);
            let reference = |head| Reference::<T>::Log {
                len: self.len,
                head,
                then: Vec::new(),
            };
            return scope::serialize_result(self.chain.head().map(reference), serializer);
        }
        #[cfg(feature = "llm")]
        if let Some(placeholder) = super::inline::Placeholder::register::<T>(
            &self.chain,
            self.len.saturating_sub(self.chain.pending_links().count()),
        ) {
            let pending = self.decode_pending().map_err(serde::ser::Error::custom)?;
            return placeholder.serialize_list(&pending, serializer);
        }
        match self.chain.stored_head() {
            None => scope::serialize_result(self.decode_pending(), serializer),
            head => {
                let reference = |then: Vec<T>| Reference::Log {
                    len: self.len.saturating_sub(then.len()),
                    head,
                    then,
                };
                scope::serialize_result(self.decode_pending().map(reference), serializer)
            }
        }
    }
}

/// A list or a reference. A reference in any format but the store's is accepted only by a run that
/// already holds the log.
impl<'de, T: Serialize + DeserializeOwned> Deserialize<'de> for Log<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match ValueOrRef::<_, Vec<T>>::deserialize(LOG_TAG, deserializer)? {
            ValueOrRef::Value(entries) => Ok(entries.into_iter().collect()),
            ValueOrRef::Reference(Reference::Log { len, head, .. })
                if (len == 0) != head.is_none() =>
            {
                Err(de::Error::invalid_length(
                    len,
                    &"a length that fits the log's head",
                ))
            }
            ValueOrRef::Reference(Reference::<T>::Log { len, head, then }) => {
                let mut log = Self {
                    chain: scope::resolve_chain(head),
                    len,
                    entries: PhantomData,
                };
                log.extend(then);
                Ok(log)
            }
        }
    }
}
