//! Opening a store in a file or in memory.

use std::sync::Arc;

use super::database::Sqlite;
use super::executor::run_blocking;
use super::memory::Memory;
use super::session::read_system_time;
use super::threads::ThreadExecutor;
use crate::store::sql::SqlStore;
use crate::store::{Access, Store, StoreResult};

pub async fn open(path: &str, access: Access) -> StoreResult<Arc<dyn Store>> {
    let path = path.to_owned();
    let executor = run_blocking(move || ThreadExecutor::start(&path, access)).await?;
    Ok(Arc::new(SqlStore::new(Sqlite::new(executor), access)))
}

pub fn open_in_memory() -> StoreResult<Arc<dyn Store>> {
    Ok(Memory::starting_at(read_system_time())?.connect())
}
