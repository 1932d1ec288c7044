//! Writes a value as JSON with the content of its blobs and logs in place of their references.
//!
//! Serde cannot wait for the store. So a stored blob or log writes a placeholder, and registers a
//! function that renders its rows by their type once they are loaded.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::DropGuard;

use serde::de::DeserializeOwned;
use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};

use super::chain::Chain;
use super::codec::decode;
use super::error::DataError;
use crate::store::AttachmentId;

const PLACEHOLDER_START: &str = r#"{"$inline":""#;
const PLACEHOLDER_END: &str = r#""}"#;

thread_local! {
    /// The placeholders written so far, by ID. `None` unless [`DeferredJson::new`] is running.
    static DEFERRED: RefCell<Option<BTreeMap<String, DeferredRows>>> = const { RefCell::new(None) };
}

/// Why a value cannot be written out in full.
pub(crate) enum InlineError {
    /// The serializer's own message is dropped, since it could quote the value.
    NotJson,
    /// The value holds a secret, which JSON shows as redacted.
    Secret,
    /// The value holds a reference that an earlier conversion to JSON left untyped.
    SerializedReference,
    /// The JSON is over [`MAX_ATTACHMENT_BYTES`](super::MAX_ATTACHMENT_BYTES).
    TooLarge,
    Data(DataError),
}

impl From<DataError> for InlineError {
    fn from(error: DataError) -> Self {
        Self::Data(error)
    }
}

/// JSON text with gaps for rows that are in the store.
pub(crate) struct DeferredJson(pub(super) Vec<Segment>);

pub(super) enum Segment {
    Text(String),
    Rows(DeferredRows),
}

/// The last `count` rows of a chain, which are written with commas between them.
#[derive(Clone, Copy)]
pub(super) struct DeferredRows {
    pub head: AttachmentId,
    pub count: usize,
    /// `head`, if the run must be checked to hold it.
    pub unverified_id: Option<AttachmentId>,
    pub render: fn(&[u8]) -> Result<DeferredJson, InlineError>,
}

impl DeferredJson {
    pub fn new(value: &impl Serialize) -> Result<Self, InlineError> {
        let outer = DEFERRED.replace(Some(BTreeMap::new()));
        let _restore = DropGuard::new(outer, |outer| DEFERRED.set(outer));
        let json = serde_json::to_string(value).map_err(|_| InlineError::NotJson)?;
        let deferred = DEFERRED.take().unwrap_or_default();
        // Quotes in a string are escaped, so these match only the keys of objects.
        if json.contains(r#""$secret":"redacted""#) {
            return Err(InlineError::Secret);
        }
        if json.contains(r#"{"$blob":""#) || json.contains(r#"{"$log":{"len":"#) {
            return Err(InlineError::SerializedReference);
        }
        let mut pieces = json.split(PLACEHOLDER_START);
        let mut segments = vec![Segment::Text(pieces.next().unwrap_or_default().to_owned())];
        let mut unwritten = deferred.clone();
        for piece in pieces {
            let parsed = piece.split_once(PLACEHOLDER_END);
            match parsed.and_then(|(id, rest)| Some((id, deferred.get(id)?, rest))) {
                Some((id, &rows, rest)) => {
                    unwritten.remove(id);
                    segments.extend([Segment::Rows(rows), Segment::Text(rest.to_owned())]);
                }
                None => segments.push(Segment::Text([PLACEHOLDER_START, piece].concat())),
            }
        }
        // A flattened blob, or one in an internally tagged variant, changes its placeholder.
        if !unwritten.is_empty() {
            return Err(InlineError::SerializedReference);
        }
        Ok(Self(segments))
    }
}

#[derive(Serialize)]
pub(super) struct Placeholder {
    #[serde(rename = "$inline")]
    id: String,
}

impl Placeholder {
    /// Stands for `count` stored values of type `T` in `chain`, if [`DeferredJson::new`] is the writer.
    pub fn register<T: Serialize + DeserializeOwned>(chain: &Chain, count: usize) -> Option<Self> {
        DEFERRED.with_borrow_mut(|deferred| {
            let (deferred, head) = (deferred.as_mut()?, chain.stored_head()?);
            let id = head.to_string();
            let render = |bytes: &[u8]| DeferredJson::new(&decode::<T>(bytes)?);
            deferred.insert(
                id.clone(),
                DeferredRows {
                    head,
                    count,
                    unverified_id: chain.unverified_id(),
                    render,
                },
            );
            Some(Self { id })
        })
    }

    /// Writes a list of the stored values, and then `pending`.
    pub fn serialize_list<S: Serializer>(
        &self,
        pending: &[impl Serialize],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        list.serialize_element(self)?;
        pending
            .iter()
            .try_for_each(|entry| list.serialize_element(entry))?;
        list.end()
    }
}
