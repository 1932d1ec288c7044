//! From a URL to a store.

use std::path::Path;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::{Access, Store, StoreError, StoreResult};

impl Access {
    /// Returns whichever of the two allows less.
    #[cfg(feature = "sqlite")]
    fn restrict(self, limit: Self) -> Self {
        match (self, limit) {
            (Self::ReadOnly, _) | (_, Self::Create) => self,
            _ => limit,
        }
    }
}

/// Opens the store at a URL.
///
/// | URL | store |
/// | --- | --- |
/// | `sqlite://runs.db`, `sqlite:///var/lib/app/runs.db` | a file |
/// | `sqlite://runs.db?mode=ro` | the same, with no more access than `mode` (`ro`, `rw` or `rwc`) allows |
/// | `postgres://user:password@host/database?schema=staterail` | a schema (feature `postgres`), with libpq's parameters and environment variables |
/// | `memory:`, `sqlite::memory:` | a new, empty store that lasts until it is dropped |
///
/// # Errors
///
/// A database that holds something else, or another format of store, is refused untouched.
#[cfg_attr(
    not(any(feature = "sqlite", feature = "postgres")),
    expect(unused_variables)
)]
pub async fn open(url: &str, access: Access) -> StoreResult<Arc<dyn Store>> {
    match Location::parse(url)? {
        #[cfg(feature = "sqlite")]
        Location::Sqlite { path, max_access } => {
            super::sqlite::open(&path, access.restrict(max_access)).await
        }
        #[cfg(feature = "sqlite")]
        Location::Memory if access == Access::Create => super::sqlite::open_in_memory(),
        #[cfg(feature = "sqlite")]
        Location::Memory => Err(StoreError::Missing("`memory:` is always a new one".into())),
        #[cfg(not(feature = "sqlite"))]
        Location::Sqlite { .. } | Location::Memory => Err(lacks_feature("sqlite")),
        // Boxed, since this large future would otherwise be part of every caller's stack frame.
        #[cfg(feature = "postgres")]
        Location::Postgres(url) => Box::pin(super::postgres::open(url, access)).await,
        #[cfg(not(feature = "postgres"))]
        Location::Postgres(_) => Err(lacks_feature("postgres")),
    }
}

#[cfg(not(all(feature = "sqlite", feature = "postgres")))]
fn lacks_feature(feature: &str) -> StoreError {
    StoreError::BadUrl(format!("it needs staterail's Cargo feature `{feature}`"))
}

/// Where a URL points.
#[allow(
    dead_code,
    reason = "a store that is left out of the build reads nothing"
)]
pub(super) enum Location<'a> {
    Sqlite { path: String, max_access: Access },
    Postgres(&'a str),
    Memory,
}

impl<'a> Location<'a> {
    /// No error quotes the URL, which may hold a password.
    pub fn parse(url: &'a str) -> StoreResult<Self> {
        // A value read from a file often has a byte-order mark or a line ending.
        let url = url.trim_start_matches('\u{feff}').trim();
        let (scheme, rest) = url.trim_prefix("jdbc:").split_once(':').unwrap_or_default();
        // SQLAlchemy names its driver in the scheme, as in `postgresql+asyncpg`.
        match scheme
            .split_once('+')
            .map_or(scheme, |(database, _)| database)
        {
            "memory" if rest.is_empty() => Ok(Self::Memory),
            "postgres" | "postgresql" => Ok(Self::Postgres(url)),
            // SQLAlchemy's SQLite URLs are excluded: three slashes there start a relative path.
            "sqlite" if scheme == "sqlite" => Self::parse_sqlite(rest.trim_prefix("//")),
            _ => Err(bad_url(
                "it must look like `sqlite://runs.db` or `postgres://user@host/database`",
            )),
        }
    }

    /// Accepts the forms that sqlx does.
    fn parse_sqlite(address: &str) -> StoreResult<Self> {
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let (mut is_in_memory, mut max_access) = (path == ":memory:", Access::Create);
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=').unwrap_or_default() {
                ("mode", "ro") => max_access = Access::ReadOnly,
                ("mode", "rw") => max_access = Access::Existing,
                ("mode", "rwc") => max_access = Access::Create,
                ("mode", "memory") => is_in_memory = true,
                ("mode", _) => return Err(bad_url("`mode` must be `ro`, `rw`, `rwc` or `memory`")),
                // The store manages its own connections, so a shared cache would change nothing.
                ("cache", "shared" | "private") | ("immutable", "false" | "0") => {}
                ("immutable" | "vfs", _) => {
                    return Err(bad_url(
                        "`immutable` and `vfs` are not supported, since the store relies on SQLite's file locks",
                    ));
                }
                _ => {
                    return Err(bad_url(
                        "the options of a `sqlite://` URL are `mode` and `cache=shared|private`",
                    ));
                }
            }
        }
        match path {
            _ if is_in_memory => Ok(Self::Memory),
            "" => Err(bad_url("it names no file, as `sqlite://runs.db` does")),
            _ => Ok(Self::Sqlite {
                path: resolve_path(path, !query.is_empty()),
                max_access,
            }),
        }
    }
}

/// Chooses between `literal_path` and its percent-decoded form, which is what sqlx opens.
///
/// A file that exists wins, so that no second store is made beside it. A new file's path is literal
/// if the URL has no query and its directory exists.
fn resolve_path(literal_path: &str, has_query: bool) -> String {
    let decoded_path = match percent_decode_str(literal_path).decode_utf8() {
        Ok(decoded_path) if decoded_path != literal_path => decoded_path,
        _ => return literal_path.into(),
    };
    let has_directory = Path::new(".")
        .join(literal_path)
        .parent()
        .is_some_and(Path::exists);
    let is_literal = Path::new(literal_path).exists()
        || (!has_query && has_directory && !Path::new(&*decoded_path).exists());
    if is_literal {
        literal_path.into()
    } else {
        decoded_path.into()
    }
}

fn bad_url(reason: &str) -> StoreError {
    StoreError::BadUrl(reason.into())
}
