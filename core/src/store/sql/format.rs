//! The versions of the stored format.

use crate::store::{StoreError, StoreResult};

/// The version of the tables and of the bytes in them. Add one for any change that an earlier
/// release could misread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Written by staterail 0.1. It is read as it is, and upgraded before any write.
    V2 = 2,
    V3 = 3,
}

impl Format {
    pub const CURRENT: Self = Self::V3;

    pub fn from_number(number: i64) -> StoreResult<Self> {
        match number {
            2 => Ok(Self::V2),
            3 => Ok(Self::V3),
            found => Err(StoreError::Format {
                found,
                supported: Self::CURRENT.number(),
            }),
        }
    }

    pub fn number(self) -> i64 {
        self as i64
    }
}
