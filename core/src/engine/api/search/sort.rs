//! The order of a query's results, and a position in it.

use std::fmt;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use serde::{Serialize, Serializer};

use crate::engine::error::Error;
use crate::engine::format::encoding::{pack, unpack};
use crate::machine::index::Index;
use crate::store::{Direction, Name, ScanKey};

/// The order of a query's results. Runs that tie are ordered by creation.
///
/// As text it is `newest`, `oldest`, `longest-in-state`, `id`, `asc:INDEX` or `desc:INDEX`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sort {
    /// The run that was created last comes first.
    Newest,
    /// The run that was created first comes first.
    Oldest,
    /// The run that entered its current state first comes first.
    LongestInState,
    /// By the bytes of the ID.
    Id,
    /// By the value of this index, lowest first. Runs that have no value are left out.
    Ascending(Name),
    /// By the value of this index, highest first. Runs that have no value are left out.
    Descending(Name),
}

impl Sort {
    /// [`Ascending`](Self::Ascending), given the index's constant.
    #[must_use]
    pub fn ascending<W, T>(index: Index<W, T>) -> Self {
        Self::Ascending(index.name().into())
    }

    /// [`Descending`](Self::Descending), given the index's constant.
    #[must_use]
    pub fn descending<W, T>(index: Index<W, T>) -> Self {
        Self::Descending(index.name().into())
    }

    pub(super) fn direction(&self) -> Direction {
        match self {
            Self::Newest | Self::Descending(_) => Direction::Backward,
            _ => Direction::Forward,
        }
    }

    pub(super) fn index_name(&self) -> Option<&Name> {
        match self {
            Self::Ascending(name) | Self::Descending(name) => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Sort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Newest => f.write_str("newest"),
            Self::Oldest => f.write_str("oldest"),
            Self::LongestInState => f.write_str("longest-in-state"),
            Self::Id => f.write_str("id"),
            Self::Ascending(name) => write!(f, "asc:{name}"),
            Self::Descending(name) => write!(f, "desc:{name}"),
        }
    }
}

impl FromStr for Sort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match (text, text.split_once(':')) {
            ("newest", _) => Self::Newest,
            ("oldest", _) => Self::Oldest,
            ("longest-in-state", _) => Self::LongestInState,
            ("id", _) => Self::Id,
            (_, Some(("asc", name))) => Self::Ascending(name.to_owned().into()),
            (_, Some(("desc", name))) => Self::Descending(name.to_owned().into()),
            _ => {
                let reason = format!(
                    "{text:?} is none of `newest`, `oldest`, `longest-in-state`, `id`, \
                     `asc:INDEX` and `desc:INDEX`"
                );
                return Err(Error::invalid("the sort order", reason));
            }
        })
    }
}

/// The end of a page of runs. As text it is safe in a URL.
///
/// It holds the last run's sort key, so it stays valid when runs are added, changed or deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub(crate) sort: Sort,
    pub(crate) key: ScanKey,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = Bytes::copy_from_slice(&self.key.value);
        let fields = (self.sort.to_string(), value, self.key.number);
        f.pad(&URL_SAFE_NO_PAD.encode(pack(&fields)))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        decode_cursor(text).ok_or_else(|| {
            let reason = format!("{text:?} is truncated, or is not a cursor");
            Error::invalid("the cursor", reason)
        })
    }
}

fn decode_cursor(text: &str) -> Option<Cursor> {
    let bytes = URL_SAFE_NO_PAD.decode(text.trim()).ok()?;
    let (sort, value, number): (String, Bytes, u64) = unpack(&bytes).ok()?;
    let sort = sort.parse().ok()?;
    let is_valid = match sort {
        Sort::Newest | Sort::Oldest => value.is_empty(),
        Sort::LongestInState => value.len() == size_of::<u64>(),
        Sort::Id => !str::from_utf8(&value).ok()?.contains(char::is_control),
        Sort::Ascending(_) | Sort::Descending(_) => true,
    };
    let value = value.into();
    let key = ScanKey { value, number };
    (is_valid && i64::try_from(number).is_ok()).then_some(Cursor { sort, key })
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
