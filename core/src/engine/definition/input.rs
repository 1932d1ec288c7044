//! Users' values, encoded for the store.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::data::{self, DataError, Encoded, Keyring, RequestDigest, ValueSource};
use crate::machine::call::wrap_state;
use crate::machine::{Data, Outcome, Stored};
use crate::store::Attachments;

/// An encoded value, and the attachments that it refers to.
#[derive(Clone)]
pub(crate) struct Payload {
    pub bytes: Bytes,
    pub attachments: Attachments,
}

impl Payload {
    /// Encodes an outcome that holds none of an effect's own types, and so decodes for any effect.
    pub fn from_untyped_outcome(outcome: &Outcome<(), ()>) -> Self {
        let encoded = data::encode(outcome);
        encoded
            .expect("a short outcome without users' types always encodes")
            .into()
    }

    pub fn byte_count(&self) -> usize {
        let attachments = self.attachments.new.iter();
        self.bytes.len() + attachments.map(|new| new.bytes.len()).sum::<usize>()
    }
}

impl<T> From<Encoded<T>> for Payload {
    fn from(encoded: Encoded<T>) -> Self {
        Self {
            bytes: encoded.bytes.into(),
            attachments: encoded.attachments,
        }
    }
}

/// An event or a run's first input, with the digest that recognizes a repeat of it.
#[derive(Clone)]
pub(crate) struct EncodedInput {
    pub payload: Payload,
    pub digest: RequestDigest,
    pub source: ValueSource,
}

/// What a run starts with.
#[derive(Serialize, Deserialize)]
#[serde(bound = "", rename = "Start")]
pub(super) struct StartInput<W: Stored> {
    pub context: W::Context,
    /// The first state as a value of the enum, or `None` if that state is parallel.
    pub state: Option<W>,
}

impl EncodedInput {
    pub fn new<T: Data>(value: &T, keys: &Keyring) -> Result<Self, DataError> {
        let encoded = data::encode_input(value, keys)?;
        Ok(Self {
            digest: encoded.request(),
            payload: Payload {
                bytes: encoded.bytes.into(),
                attachments: encoded.attachments,
            },
            source: encoded.source,
        })
    }

    pub fn for_start<W: Stored>(
        context: W::Context,
        start: W::Start,
        keys: &Keyring,
    ) -> Result<Self, DataError> {
        let state = wrap_state(start);
        Self::new(&StartInput::<W> { context, state }, keys)
    }
}
