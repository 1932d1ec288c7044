//! 64-bit hashes of stored values, for replay and for deduplication.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::error::DataError;
use super::keys::Keyring;
use super::node::{Node, Token};

/// A hash of a value, which replay compares with the recorded one.
///
/// It does not depend on the order of a map or a `HashSet`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub u64);

/// The result of comparing two values by their [`Digest`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DigestMatch {
    /// They are the same.
    Same,
    /// They differ only in the order of a list, which may represent a set.
    OnlyOrder,
    /// They differ.
    Different,
}

impl Digest {
    /// The digest of stored bytes.
    pub fn of(bytes: &[u8]) -> Result<Self, DataError> {
        Node::parse(bytes).map(Self::from_node)
    }

    pub(super) fn from_node(node: Node<'_>) -> Self {
        let hashes = Hashes::read(&mut node.bytes());
        // The high half ignores the order of lists, so that `compare` can detect a reordering.
        Self(hashes.unordered << 32 | hashes.ordered >> 32)
    }

    /// Whether two values differ in more than the order of lists.
    pub(super) fn is_different(left: Node<'_>, right: Node<'_>) -> bool {
        left != right
            && Self::from_node(left).compare(Self::from_node(right)) == DigestMatch::Different
    }

    /// Compares the values that two digests were computed from.
    pub fn compare(self, other: Self) -> DigestMatch {
        if self == other {
            DigestMatch::Same
        } else if self.0 >> 32 == other.0 >> 32 {
            DigestMatch::OnlyOrder
        } else {
            DigestMatch::Different
        }
    }
}

/// A hash of a request, which distinguishes a retry from a reuse of its deduplication key.
///
/// A request with secrets uses a keyed hash of their content, so the store cannot confirm a guess.
#[derive(Clone, Debug)]
pub struct RequestDigest {
    stored: u64,
    /// Other digests that the same request may have been stored with.
    alternatives: Vec<u64>,
}

impl RequestDigest {
    pub(super) fn from_node(node: Node<'_>) -> Self {
        Self {
            stored: Hashes::read(&mut node.bytes()).ordered,
            alternatives: Vec::new(),
        }
    }

    /// For a value that was serialized with content IDs in place of its secrets.
    pub(super) fn from_node_keyed(node: Node<'_>, keys: &Keyring) -> Result<Self, DataError> {
        let mut hashes = keys.hash_with_each_key(Self::from_node(node).stored);
        let stored = hashes.next().ok_or(DataError::NoKey)?;
        Ok(Self {
            stored,
            alternatives: hashes.collect(),
        })
    }

    /// The digest to store with the deduplication key.
    pub fn stored(&self) -> u64 {
        self.stored
    }

    /// Makes this request match `stored`, the digest of an equivalent request from another build.
    pub fn add_alternative(&mut self, stored: u64) {
        self.alternatives.push(stored);
    }

    /// Whether `stored` is a digest of this request, possibly under an older encryption key.
    pub fn matches(&self, stored: u64) -> bool {
        self.stored == stored || self.alternatives.contains(&stored)
    }
}

/// Two hashes of a value: one that depends on the order of lists, and one that does not.
#[derive(Clone, Copy, Default)]
struct Hashes {
    ordered: u64,
    unordered: u64,
}

impl Hashes {
    fn read(input: &mut &[u8]) -> Self {
        const LIST: u64 = 1;
        const MAP: u64 = 2;

        let start = *input;
        let mut sum = Self::default();
        let kind = match Token::read(input) {
            Some(Token::List(len)) => {
                for _ in 0..len {
                    let item = Self::read(input);
                    sum.ordered = mix(sum.ordered, item.ordered);
                    sum.unordered = sum.unordered.wrapping_add(item.unordered);
                }
                LIST
            }
            Some(Token::Record(len) | Token::Map(len)) => {
                for _ in 0..len {
                    let (key, value) = (Self::read(input), Self::read(input));
                    let entry = key.mix(value);
                    sum.ordered = sum.ordered.wrapping_add(entry.ordered);
                    sum.unordered = sum.unordered.wrapping_add(entry.unordered);
                }
                MAP
            }
            _ => return Self::splat(xxh3_64(&start[..start.len() - input.len()])),
        };
        sum.mix(Self::splat(kind))
    }

    fn splat(hash: u64) -> Self {
        Self {
            ordered: hash,
            unordered: hash,
        }
    }

    #[inline]
    fn mix(self, other: Self) -> Self {
        let ordered = mix(self.ordered, other.ordered);
        // Fast path: the two hashes are equal for a value that contains no list.
        if (self.ordered, other.ordered) == (self.unordered, other.unordered) {
            return Self::splat(ordered);
        }
        let unordered = mix(self.unordered, other.unordered);
        Self { ordered, unordered }
    }
}

#[inline]
fn mix(a: u64, b: u64) -> u64 {
    xxh3_64_with_seed(&(u128::from(a) << 64 | u128::from(b)).to_le_bytes(), 1)
}
