//! Opening a file, and creating or upgrading its tables.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::store::sql::Format;
use crate::store::{Access, StoreError, StoreResult};

/// Marks a file as a store.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Rail");

/// How often, and for how long, to try for a lock that another connection holds.
const BUSY_RETRY_INTERVAL: Duration = Duration::from_micros(500);
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Settings that last as long as a connection.
pub const SETTINGS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -8192;
    PRAGMA journal_size_limit = 67108864;";

/// SQLite's own handler waits longer and longer, so a busy process can starve another.
pub fn wait_for_lock(attempt_count: i32) -> bool {
    std::thread::sleep(BUSY_RETRY_INTERVAL);
    BUSY_RETRY_INTERVAL * attempt_count.unsigned_abs() < BUSY_TIMEOUT
}

/// The file beside a database whose name adds `suffix`.
pub fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The canonical path of a file, which is created if `access` allows. Every process derives the
/// names of its lock files from it.
pub fn resolve_path(path: &str, access: Access) -> StoreResult<PathBuf> {
    let convert_error = |error| StoreError::Denied(format!("{path}: {error}"));
    let file = std::path::absolute(path).map_err(convert_error)?;
    if file.is_dir() {
        return Err(StoreError::BadUrl(format!(
            "{path} is a directory, not a file"
        )));
    }
    if !file.try_exists().map_err(convert_error)? {
        let directory = file.parent().filter(|directory| !directory.exists());
        if let Some(absent) = directory.or((access != Access::Create).then_some(&file)) {
            return Err(StoreError::Missing(format!(
                "{} does not exist",
                absent.display()
            )));
        }
        open_file(&file, OpenFlags::SQLITE_OPEN_CREATE)?;
        // It will hold users' data. SQLite gives its log the same mode. Some file systems have none.
        #[cfg(unix)]
        std::fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o600)).ok();
    }
    file.canonicalize().map_err(convert_error)
}

pub fn open_file(path: &Path, flags: OpenFlags) -> StoreResult<Connection> {
    // Even a reader opens for writing, or it could not remove the files that SQLite puts beside
    // the database. SQLite falls back to reading where writing is not allowed.
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::open_with_flags(path, flags)?)
}

/// Opens a file that exists, and writes to it only once it is known to be a store or empty. Unless
/// `access` is read-only, it creates or upgrades the store. Returns the format that it then has.
pub fn connect(path: &Path, access: Access) -> StoreResult<(Connection, Format)> {
    let mut connection = open_file(path, OpenFlags::empty())?;
    connection.busy_handler(Some(wait_for_lock))?;
    // The last connection to close would checkpoint a WAL that was left behind.
    let has_wal = append_suffix(path, "-wal").exists();
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal)?;
    // Such a reader would create a WAL that it could not remove, nor the file's owner write to.
    if connection.is_readonly(rusqlite::MAIN_DB)? && !(access == Access::ReadOnly && has_wal) {
        let path = path.display();
        return Err(StoreError::ReadOnly(format!(
            "no write permission for {path}; SQLite in WAL mode needs it, even to read, \
             unless {path}-wal exists"
        )));
    }

    let format = read_format(&connection, path, access)?;
    if format.is_none() && access != Access::Create {
        return Err(StoreError::Missing(format!("{} is empty", path.display())));
    }
    connection.execute_batch(SETTINGS)?;
    if let (Access::ReadOnly, Some(format)) = (access, format) {
        connection.pragma_update(None, "query_only", true)?;
        return Ok((connection, format));
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    enable_wal(&connection)?;
    if format != Some(Format::CURRENT) {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have done it while this one waited for the write lock.
        match read_format(&transaction, path, access)? {
            None => create_tables(&transaction)?,
            Some(Format::V2) => install_schema(&transaction, include_str!("upgrade_from_2.sql"))?,
            Some(Format::V3) => {}
        }
        transaction.commit()?;
    }
    Ok((connection, Format::CURRENT))
}

/// Returns `None` for an empty database, and refuses one that is not a store of a known format.
///
/// `user_version` is the format. It is negated in a store that was copied to PostgreSQL.
fn read_format(
    connection: &Connection,
    path: &Path,
    access: Access,
) -> StoreResult<Option<Format>> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    match connection.query_row(sql, [], |row| <(i32, i64, i64)>::try_from(row)) {
        Ok((0, 0, 0)) => Ok(None),
        Ok((APPLICATION_ID, version @ ..0, _)) if access != Access::ReadOnly => {
            Err(StoreError::ReadOnly(format!(
                "{} was copied to PostgreSQL. If that copy is not in use, \
                 run `PRAGMA user_version = {}` on this file",
                path.display(),
                -version
            )))
        }
        Ok((APPLICATION_ID, version, _)) => Format::from_number(version.abs()).map(Some),
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::NotADatabase) => {
            Err(error.into())
        }
        _ => Err(StoreError::Foreign(path.display().to_string())),
    }
}

/// Turns on the write-ahead log. SQLite does not wait for the lock that this takes.
fn enable_wal(connection: &Connection) -> StoreResult<()> {
    let mut attempt_count = 0;
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && wait_for_lock(attempt_count) =>
            {
                attempt_count += 1;
            }
            result => return Ok(result?),
        }
    }
}

pub fn create_tables(connection: &Connection) -> StoreResult<()> {
    install_schema(connection, include_str!("tables.sql"))
}

/// Runs a script that leaves the tables of the current format and no views, then adds the views.
fn install_schema(connection: &Connection, script: &str) -> StoreResult<()> {
    connection.execute_batch(script)?;
    connection.execute_batch(include_str!("views.sql"))?;
    connection.execute_batch(include_str!("../sql/views.sql"))?;
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    Ok(connection.pragma_update(None, "user_version", Format::CURRENT.number())?)
}
