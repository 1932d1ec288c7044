//! One connection, with its transactions, queries and caches.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use rusqlite::types::{self, ValueRef};
use rusqlite::{Connection, ErrorCode, Params, ffi};

use super::liveness::Liveness;
use crate::store::sql::{Column, Row, RunCategory, Value};
use crate::store::{Millis, StoreError, StoreResult, Version};

pub type Clock = Arc<dyn Fn() -> Millis + Send + Sync>;

pub fn read_system_time() -> Millis {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed();
    elapsed.map_or(0, |time| time.as_millis() as Millis)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransactionMode {
    /// Runs on a connection of its own, so that it does not wait for a flush.
    Read,
    Write,
    /// A write of leases, claims, permits or frames, which does not wait for the disk. It is flushed with the
    /// next write, which precedes any attempt, and a power failure that loses it ends every worker.
    Scheduling,
}

pub struct Session {
    pub connection: Connection,
    pub clock: Clock,
    pub liveness: Liveness,
    /// The IDs of each category and of its version. Their rows are never deleted.
    category_ids: RefCell<BTreeMap<RunCategory, (i64, i64)>>,
    /// Whether a commit waits for the disk, as it does on a new connection.
    is_durable: bool,
}

impl Session {
    pub fn new(connection: Connection, clock: Clock, liveness: Liveness) -> Self {
        connection.set_prepared_statement_cache_capacity(128);
        Self {
            connection,
            clock,
            liveness,
            category_ids: RefCell::default(),
            is_durable: true,
        }
    }

    pub fn now(&self) -> Millis {
        (self.clock)()
    }

    pub fn transact<T>(
        &mut self,
        mode: TransactionMode,
        job: impl FnOnce(&mut Self) -> StoreResult<T>,
    ) -> StoreResult<T> {
        let is_durable = mode != TransactionMode::Scheduling;
        if self.is_durable != is_durable {
            let level = if is_durable { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level)?;
            self.is_durable = is_durable;
        }
        let begin = if mode == TransactionMode::Read {
            "BEGIN"
        } else {
            "BEGIN IMMEDIATE"
        };
        self.execute(begin, [])?;
        let result = job(self).and_then(|value| self.execute("COMMIT", []).map(|_| value));
        if result.is_err() {
            self.category_ids.get_mut().clear();
            // Some errors have rolled back the transaction already.
            if !self.connection.is_autocommit() {
                self.execute("ROLLBACK", [])?;
            }
        }
        result
    }

    /// Runs a statement, and returns how many rows it changed.
    pub fn execute(&self, sql: &str, params: impl Params) -> StoreResult<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    /// Passes each row of a query to `visit`.
    pub fn for_each_row(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(Row) -> StoreResult<()>,
    ) -> StoreResult<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            let values: Result<Vec<_>, _> = (0..columns).map(|column| row.get(column)).collect();
            visit(Row(values?.into_iter()))?;
        }
        Ok(())
    }

    pub fn has_row(&self, sql: &str, params: impl Params) -> StoreResult<bool> {
        Ok(self.connection.prepare_cached(sql)?.exists(params)?)
    }

    pub fn query_rows(&self, sql: &str, params: impl Params) -> StoreResult<Vec<Row>> {
        let mut rows = Vec::new();
        self.for_each_row(sql, params, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// The first column of every row.
    pub fn query_values<T: Column>(&self, sql: &str, params: impl Params) -> StoreResult<Vec<T>> {
        self.query_rows(sql, params)?
            .iter_mut()
            .map(Row::read)
            .collect()
    }

    /// The first column of a query that returns at most one row.
    pub fn query_value<T: Column>(&self, sql: &str, params: impl Params) -> StoreResult<Option<T>> {
        Ok(self.query_values(sql, params)?.pop())
    }

    /// The IDs of those of `versions` that are stored.
    pub fn find_version_ids(&self, versions: &[Version]) -> StoreResult<Vec<i64>> {
        let ids = versions.iter().map(|version| self.find_version_id(version));
        ids.filter_map(Result::transpose).collect()
    }

    fn find_version_id(&self, version: &Version) -> StoreResult<Option<i64>> {
        let sql = "SELECT id FROM versions WHERE workflow = ? AND graph = ? AND schema = ?";
        self.query_value(sql, bind_values(Value::from_version(version)))
    }

    /// The IDs of a category and of its version, which are stored if they are new.
    pub fn intern_category(&self, category: RunCategory) -> StoreResult<(i64, i64)> {
        if let Some(&ids) = self.category_ids.borrow().get(&category) {
            return Ok(ids);
        }
        let version = self.intern_row(
            "SELECT id FROM versions WHERE workflow = ? AND graph = ? AND schema = ?",
            "INSERT INTO versions (workflow, graph, schema) VALUES (?, ?, ?)",
            Value::from_version(&category.version),
        )?;
        let id = self.intern_row(
            "SELECT id FROM classes WHERE version = ? AND status = ? AND states = ?",
            "INSERT INTO classes (version, status, states) VALUES (?, ?, ?)",
            [
                version.into(),
                category.status.name().into(),
                Value::Text(category.encode_states()),
            ],
        )?;
        self.category_ids
            .borrow_mut()
            .insert(category, (id, version));
        Ok((id, version))
    }

    fn intern_row(&self, select: &str, insert: &str, key: [Value; 3]) -> StoreResult<i64> {
        match self.query_value(select, bind_values(key.clone()))? {
            Some(id) => Ok(id),
            None => self
                .execute(insert, bind_values(key))
                .map(|_| self.connection.last_insert_rowid()),
        }
    }
}

/// Converts, since `ToSql` differs between the versions of rusqlite that we accept.
pub fn bind_values(values: impl IntoIterator<Item = Value>) -> impl Params {
    rusqlite::params_from_iter(values.into_iter().map(|value| match value {
        Value::Null => types::Value::Null,
        Value::Int(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => bytes.into(),
    }))
}

impl types::FromSql for Value {
    fn column_result(value: ValueRef<'_>) -> types::FromSqlResult<Self> {
        Ok(match value {
            ValueRef::Null => Self::Null,
            ValueRef::Text(_) => value.as_str()?.into(),
            ValueRef::Blob(bytes) => bytes.into(),
            _ => value.as_i64()?.into(),
        })
    }
}

#[doc(hidden)]
impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let message = error.to_string();
        let Some(code) = error.sqlite_error_code() else {
            return Self::Failed(message);
        };
        if error.sqlite_extended_error_code() == Some(ffi::SQLITE_IOERR_SHMSIZE) {
            return Self::Full;
        }
        match code {
            ErrorCode::DiskFull => Self::Full,
            ErrorCode::ReadOnly => Self::ReadOnly(message),
            ErrorCode::CannotOpen | ErrorCode::PermissionDenied => Self::Denied(message),
            ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase => Self::Corrupt(message),
            ErrorCode::DatabaseBusy => Self::TimedOut(format!(
                "{message}: another connection holds the write lock"
            )),
            // A commit whose flush failed may yet be found in the log.
            ErrorCode::SystemIoFailure
            | ErrorCode::DatabaseLocked
            | ErrorCode::FileLockingProtocolFailed => Self::Unavailable(message),
            _ => Self::Failed(message),
        }
    }
}
