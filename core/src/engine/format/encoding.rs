//! Encodes the engine's own records as MessagePack, with fields by position.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::data::DataError;

/// Most records fit in this without a reallocation.
const INITIAL_CAPACITY: usize = 512;

pub(crate) fn pack(record: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(INITIAL_CAPACITY);
    rmp_serde::encode::write(&mut bytes, record).expect("the engine's records always encode");
    bytes
}

pub(crate) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DataError> {
    rmp_serde::from_slice(bytes).map_err(|_| DataError::Damaged)
}

/// Implements `Serialize` so that trailing fields at their default value are omitted.
///
/// List the fields in declaration order. The `optional` ones need `#[serde(default)]`.
macro_rules! serialize_trimmed {
    ($type:ident { $($field:ident),+; optional $($optional:ident),+ $(; skip $skipped:ident)? }) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeTuple;

                let Self { $($field,)+ $($optional,)+ $($skipped: _)? } = self;
                let is_set = [$(!$crate::engine::format::encoding::is_default($optional)),+];
                let optional_count = is_set.iter().rposition(|&set| set).map_or(0, |last| last + 1);
                let required_count = [$(stringify!($field)),+].len();
                let mut tuple = serializer.serialize_tuple(required_count + optional_count)?;
                $(tuple.serialize_element($field)?;)+
                let mut remaining = 0..optional_count;
                $(if remaining.next().is_some() {
                    tuple.serialize_element($optional)?;
                })+
                tuple.end()
            }
        }
    };
}
pub(crate) use serialize_trimmed;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
