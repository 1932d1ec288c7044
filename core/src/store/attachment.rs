//! Values stored once, beside the runs that refer to them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Names an attachment: a hash of its content, or for a secret the time and random bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttachmentId(pub [u8; 32]);

/// What an attachment holds. The numbers and the names are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttachmentKind {
    /// One large value.
    Blob = 0,
    /// One entry of a log.
    LogEntry = 1,
    /// One encrypted value.
    Secret = 2,
}

/// A value that lasts as long as any run or other attachment refers to it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// Its name.
    pub id: AttachmentId,
    /// What it holds.
    pub kind: AttachmentKind,
    /// The entry before it in a log.
    pub parent: Option<AttachmentId>,
    /// The attachments that its content refers to.
    pub referenced_ids: Vec<AttachmentId>,
    /// Its content.
    #[serde(with = "serde_bytes_arc")]
    pub bytes: Arc<[u8]>,
}

/// Leaves out the content.
impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({} bytes)", self.kind, self.bytes.len())
    }
}

/// The attachments that a write refers to. The run holds them all until it is deleted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachments {
    /// To be stored, unless they already are.
    pub new: Vec<Attachment>,
    /// Stored before, or by the same change.
    pub refs: Vec<AttachmentId>,
    /// Those of `refs` that came from outside. The engine checks that the run already holds them,
    /// and a store ignores this field.
    pub unverified: Vec<AttachmentId>,
}

impl Attachments {
    /// Whether there are none, as in most steps.
    pub fn is_empty(&self) -> bool {
        self.new.is_empty() && self.refs.is_empty() && self.unverified.is_empty()
    }

    /// Adds another set to this one.
    #[inline]
    pub fn merge(&mut self, other: Self) {
        if other.is_empty() {
            return;
        }
        self.new.extend(other.new);
        self.refs.extend(other.refs);
        self.unverified.extend(other.unverified);
    }

    /// The ID of each, new or not.
    pub fn ids(&self) -> impl Iterator<Item = AttachmentId> {
        self.new
            .iter()
            .map(|new| new.id)
            .chain(self.refs.iter().copied())
    }
}

/// As one byte string, where serde's default is a list of numbers.
mod serde_bytes_arc {
    use std::sync::Arc;

    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<[u8]>, D::Error> {
        Bytes::deserialize(deserializer).map(|bytes| Arc::from(&*bytes))
    }
}
