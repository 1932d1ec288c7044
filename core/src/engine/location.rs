//! Where an engine's store is.

use std::fmt;
use std::sync::Arc;

use crate::store::Store;

/// The location of a store: a URL, or a store that is already open.
#[doc(alias = "StoreLocation")]
pub struct Location(pub(super) StoreSource);

pub(super) enum StoreSource {
    Url(String),
    Open(Arc<dyn Store>),
}

impl From<&str> for Location {
    fn from(url: &str) -> Self {
        url.to_owned().into()
    }
}

impl From<&String> for Location {
    fn from(url: &String) -> Self {
        url.clone().into()
    }
}

impl From<String> for Location {
    fn from(url: String) -> Self {
        Self(StoreSource::Url(url))
    }
}

impl From<Arc<dyn Store>> for Location {
    fn from(store: Arc<dyn Store>) -> Self {
        Self(StoreSource::Open(store))
    }
}

/// A URL may hold a password, so it is not shown.
impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Location").finish_non_exhaustive()
    }
}
