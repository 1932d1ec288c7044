//! Encodes values as stored bytes, and decodes them.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::chain::{Chain, Link};
use super::deserializer::{Deserializer, ReadError};
use super::diagnose;
use super::digest::{Digest, RequestDigest};
use super::erased::{ErasedType, Reencoded};
use super::error::DataError;
use super::json_text::NUMBER_KEY;
use super::keys::Keyring;
use super::limits::{MAX_ATTACHMENT_BYTES, MAX_VALUE_BYTES};
use super::node::Node;
use super::scope::{self, Scope, SecretMode};
use super::serializer::{Output, Serializer};
use super::source::{SecretsByContent, ValueSource};
use crate::store::{AttachmentId, AttachmentKind, Attachments};

/// Enough for most values to be serialized without growing the buffer.
const DEFAULT_CAPACITY: usize = 512;

/// A value that is ready to be committed.
pub struct Encoded<T> {
    /// The bytes to store.
    pub bytes: Vec<u8>,
    /// The value as it reads back. Continue with this one: its blobs, logs and secrets are plain
    /// references, so they are not written again.
    pub value: T,
    /// The attachments to store in the same transaction.
    pub attachments: Attachments,
    #[doc(hidden)]
    pub source: ValueSource,
    /// Set if the value contains new secrets.
    keyed_request: Option<RequestDigest>,
}

impl<T> Encoded<T> {
    /// The digest for replay.
    pub fn digest(&self) -> Digest {
        Digest::from_node(Node::from_valid(&self.bytes))
    }

    /// The digest for deduplication.
    pub fn request(&self) -> RequestDigest {
        self.keyed_request
            .clone()
            .unwrap_or_else(|| RequestDigest::from_node(Node::from_valid(&self.bytes)))
    }
}

impl<T> fmt::Debug for Encoded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Encoded({} bytes, {:?})",
            self.bytes.len(),
            self.attachments
        )
    }
}

/// Encodes the result of an action, and checks that it reads back as it was written.
///
/// ```
/// use staterail::data::{decode, encode};
///
/// let stored = encode(&Some(f64::NAN))?;
/// assert!(decode::<Option<f64>>(&stored.bytes)?.is_some_and(f64::is_nan));
/// assert!(encode(&Some(None::<u8>)).is_err()); // it would read back as `None`
/// # Ok::<(), staterail::data::DataError>(())
/// ```
pub fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<Encoded<T>, DataError> {
    encode_in_scope(value, Scope::default())
}

/// Like [`encode`], for the input of a sender or an effect. New secrets are encrypted with `keys`.
pub fn encode_input<T: Serialize + DeserializeOwned>(
    value: &T,
    keys: &Keyring,
) -> Result<Encoded<T>, DataError> {
    let mut encoded = encode_in_scope(value, Scope::new(SecretMode::Encrypt(keys.clone())))?;
    if has_new_secrets(&encoded.attachments) {
        let mut scope = Scope::new(SecretMode::ByContent);
        let bytes = serialize(value, &mut scope, Serializer::new(DEFAULT_CAPACITY))?.bytes;
        encoded.keyed_request = Some(record_secrets(bytes, scope, keys, &mut encoded.source)?);
    }
    Ok(encoded)
}

fn has_new_secrets(attachments: &Attachments) -> bool {
    let mut kinds = attachments.new.iter().map(|row| row.kind);
    kinds.any(|kind| kind == AttachmentKind::Secret)
}

/// Adds to `source` a value that `scope` serialized by content, and returns its keyed digest.
fn record_secrets(
    value_bytes: Vec<u8>,
    scope: Scope,
    keys: &Keyring,
    source: &mut ValueSource,
) -> Result<RequestDigest, DataError> {
    let digest = RequestDigest::from_node_keyed(Node::from_valid(&value_bytes), keys)?;
    source.secrets = Some(Arc::new(SecretsByContent {
        value_bytes,
        secrets: scope.into_state().unwrap_or_default().pending_secrets,
    }));
    Ok(digest)
}

/// Decodes a stored value, ignoring fields that `T` does not have.
///
/// The references in `bytes` are trusted, so do not pass bytes that a client sent.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DataError> {
    deserialize(bytes, &mut Scope::default())
}

/// The digest that [`encode`] would give, without its checks.
pub fn digest<T: Serialize + ?Sized>(value: &T) -> Result<Digest, DataError> {
    let bytes = encode_unchecked(value, DEFAULT_CAPACITY)?;
    Ok(Digest::from_node(Node::from_valid(&bytes)))
}

/// Returns a copy of `value` in which every reference is verified, and the IDs of those that were
/// not. The caller must verify these before it releases the copy.
pub fn mark_verified<T: Serialize + DeserializeOwned>(
    value: &T,
) -> Result<(T, Vec<AttachmentId>), DataError> {
    let mut scope = Scope::new(SecretMode::ByContent);
    let bytes = serialize(value, &mut scope, Serializer::new(DEFAULT_CAPACITY))?.bytes;
    let state = scope.state();
    let unverified_ids = state.take_attachments().unverified;
    let verified = state.chains.iter().map(Chain::to_verified);
    state.chains = verified.filter(Chain::has_local_state).collect();
    Ok((deserialize(&bytes, &mut scope)?, unverified_ids))
}

/// Returns the type-erased form of `T`.
pub fn erase_type<T: Serialize + DeserializeOwned>() -> ErasedType {
    fn reencode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<Reencoded> {
        let mut deserializer = Deserializer::new(bytes);
        deserializer.declared_names = Some(Vec::new());
        let mut scope = Scope::default();
        let guard = scope.enter();
        let Ok(value) = deserializer.read_all::<T>() else {
            return None;
        };
        drop(guard);
        let serializer = Serializer::with_type_trace(bytes.len());
        build_reencoded(
            serialize(&value, &mut Scope::default(), serializer),
            deserializer,
        )
    }

    fn build_reencoded(
        output: Result<Output, DataError>,
        deserializer: Deserializer<'_>,
    ) -> Option<Reencoded> {
        let output = output.ok()?;
        Some(Reencoded {
            json_number_offsets: output.find_type_offsets(NUMBER_KEY),
            bytes: output.bytes,
            declared_names: deserializer.declared_names?,
        })
    }

    ErasedType {
        name: type_name::<T>(),
        function: reencode::<T>,
    }
}

/// Encodes `value` and appends it to `chain`, which keeps the error if that fails.
pub(super) fn append_to_chain<T: Serialize + DeserializeOwned>(
    chain: &mut Chain,
    kind: AttachmentKind,
    value: &T,
) {
    let mut scope = Scope::default();
    match encode_round_trip(value, &mut scope, MAX_ATTACHMENT_BYTES) {
        Ok((bytes, _)) => {
            let state = scope.into_state().unwrap_or_default();
            let content = (bytes, erase_type::<T>());
            chain.push(kind, content, state.chains, state.stored_secret_ids);
        }
        Err(error) => chain.set_error(error),
    }
}

/// Decodes a pending link, and restores the chains in its value.
pub(super) fn decode_link<T: DeserializeOwned>(link: &Link) -> Result<T, DataError> {
    let mut scope = Scope::with_chains(link.nested.clone());
    deserialize(&link.attachment.bytes, &mut scope)
}

/// Encodes `value` with no size limit and no round trip, and discards its attachments.
pub(super) fn encode_unchecked<T: Serialize + ?Sized>(
    value: &T,
    capacity: usize,
) -> Result<Vec<u8>, DataError> {
    Ok(serialize(value, &mut Scope::default(), Serializer::new(capacity))?.bytes)
}

fn encode_in_scope<T: Serialize + DeserializeOwned>(
    value: &T,
    mut scope: Scope,
) -> Result<Encoded<T>, DataError> {
    let (bytes, value) = encode_round_trip(value, &mut scope, MAX_VALUE_BYTES)?;
    let (attachments, source) = close_scope(scope, erase_type::<T>());
    Ok(Encoded {
        bytes,
        value,
        attachments,
        source,
        keyed_request: None,
    })
}

/// What serializing a value of `value_type` left in `scope`.
#[inline]
fn close_scope(scope: Scope, value_type: ErasedType) -> (Attachments, ValueSource) {
    let (attachments, chains) = scope
        .into_state()
        .map_or_default(|mut state| (state.take_attachments(), state.chains));
    let source = ValueSource {
        value_type,
        chains,
        secrets: None,
    };
    (attachments, source)
}

/// Serializes `value`, reads it back, and serializes that too: the two outputs must agree.
pub(super) fn encode_round_trip<T: Serialize + DeserializeOwned>(
    value: &T,
    scope: &mut Scope,
    limit: usize,
) -> Result<(Vec<u8>, T), DataError> {
    let first = serialize(value, scope, Serializer::new(DEFAULT_CAPACITY))?;
    let len = first.bytes.len();
    if len > limit {
        return Err(build_size_error(&first.bytes, limit));
    }

    let mut scratch = Scope::default();
    let read_back = match deserialize(&first.bytes, &mut scratch) {
        Ok(read_back) => read_back,
        Err(error) => return Err(build_read_back_error(error)),
    };
    let second = serialize(&read_back, &mut scratch, Serializer::new(len))?;
    verify_same_value(&first, &second)?;
    if first.type_checksum != second.type_checksum {
        return Err(build_type_error(
            &serialize(value, scope, Serializer::with_type_trace(len))?,
            &serialize(&read_back, &mut scratch, Serializer::with_type_trace(len))?,
        ));
    }
    Ok((first.bytes, read_back))
}

#[cold]
fn build_size_error(bytes: &[u8], limit: usize) -> DataError {
    let path = diagnose::find_largest_path(Node::from_valid(bytes));
    DataError::TooLarge { path, limit }
}

#[cold]
fn build_read_back_error(error: DataError) -> DataError {
    match error {
        DataError::Unreadable { path, why } => DataError::Unstorable {
            path,
            why: format!("it would not read back ({why})"),
        },
        error => error,
    }
}

/// Compares the outputs for a value and for its decoded copy.
fn verify_same_value(first: &Output, second: &Output) -> Result<(), DataError> {
    let (before, after) = (
        Node::from_valid(&first.bytes),
        Node::from_valid(&second.bytes),
    );
    // Order may differ, because a set type that the serializer does not recognize is a list.
    if Digest::is_different(before, after) {
        return Err(DataError::Unstorable {
            path: diagnose::find_changed_path(before, after),
            why: "it would read back as another value".to_owned(),
        });
    }
    Ok(())
}

/// `first` and `second` have the same bytes, and type traces that differ.
#[cold]
fn build_type_error(first: &Output, second: &Output) -> DataError {
    let find_path = |offset| diagnose::find_path_at(Node::from_valid(&first.bytes), offset);
    DataError::Unstorable {
        path: first.find_type_mismatch(second).map_or_default(find_path),
        why: "it would read back as another type, as when two variants of an untagged enum \
              have the same encoding"
            .to_owned(),
    }
}

fn serialize<T: Serialize + ?Sized>(
    value: &T,
    scope: &mut Scope,
    serializer: Serializer,
) -> Result<Output, DataError> {
    let _guard = scope.enter();
    serializer.write_all(value).map_err(scope::restore_error)
}

fn deserialize<T: DeserializeOwned>(bytes: &[u8], scope: &mut Scope) -> Result<T, DataError> {
    fn find_error<T: DeserializeOwned>(bytes: &[u8]) -> Option<ReadError> {
        Deserializer::new(bytes).read_all::<T>().err()
    }

    let _guard = scope.enter();
    match Deserializer::new(bytes).read_all() {
        Ok(value) => Ok(value),
        Err(error) => Err(diagnose::describe_read_error(
            bytes,
            &error,
            find_error::<T>,
        )),
    }
}
