//! Copying a store from SQLite to PostgreSQL.

use tokio::sync::mpsc;

use super::open::Location;
use super::sql::Copied;
use super::{Access, StoreError, StoreResult, postgres, sqlite};

/// Copies a SQLite store into an empty PostgreSQL one, whole or not at all.
///
/// Live runs keep their timers, tokens, keys, queue positions and secrets. From then on the source
/// opens only for reading, since its effects would otherwise happen in both places.
///
/// ```no_run
/// # async fn example() -> Result<(), staterail::store::StoreError> {
/// let (from, to) = ("sqlite://runs.db", "postgres://app@localhost/app");
/// staterail::store::copy(from, to, |so_far| println!("{} runs", so_far.runs)).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// It copies nothing if either store has a worker, if the target has runs, or if the source is
/// written to meanwhile.
pub async fn copy(
    from: &str,
    to: &str,
    progress: impl FnMut(Copied) + Send,
) -> StoreResult<Copied> {
    let (Location::Sqlite { path, max_access }, Location::Postgres(url)) =
        (Location::parse(from)?, Location::parse(to)?)
    else {
        return Err(StoreError::BadUrl(
            "a copy goes from `sqlite://` to `postgres://`".into(),
        ));
    };
    if max_access == Access::ReadOnly {
        return Err(StoreError::BadUrl(
            "a copy marks its source as copied, which `mode=ro` forbids".into(),
        ));
    }
    let (sender, receiver) = mpsc::channel(256);
    let export = sqlite::export(&path, sender).await?;
    let copied = postgres::import(url, receiver, progress).await;
    export
        .await
        .map_err(|error| StoreError::Failed(error.to_string()))?;
    let copied = copied?;
    sqlite::mark_copied(&path).await.map_err(|error| {
        StoreError::Failed(format!(
            "the copy is complete, but the source is not marked as copied: {error}"
        ))
    })?;
    Ok(copied)
}
