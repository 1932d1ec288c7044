//! How a reference is serialized: its ID is bytes in the store, and hexadecimal text elsewhere.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::scope;
use crate::store::AttachmentId;

/// The only key of a serialized reference, by its kind.
pub(super) const BLOB_TAG: &str = "$blob";
pub(super) const LOG_TAG: &str = "$log";
pub(super) const SECRET_TAG: &str = "$secret";

impl fmt::Display for AttachmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl Serialize for AttachmentId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if scope::is_open() {
            serializer.serialize_bytes(&self.0)
        } else {
            serializer.collect_str(self)
        }
    }
}

impl<'de> Deserialize<'de> for AttachmentId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = [u8; 32];

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a reference of 64 hexadecimal digits")
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                bytes
                    .try_into()
                    .map_err(|_| E::invalid_length(bytes.len(), &self))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                // Stored text may be a sender's JSON, and must not decode as a trusted reference.
                if scope::is_open() {
                    return Err(E::invalid_type(de::Unexpected::Str(text), &"a stored ID"));
                }
                hex::FromHex::from_hex(text)
                    .map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }

        deserializer.deserialize_any(Visitor).map(Self)
    }
}
