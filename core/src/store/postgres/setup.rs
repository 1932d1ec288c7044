//! Inspecting a schema, and creating or upgrading its store.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;

use super::args::Args;
use super::client::Client;
use super::pool::Workload;
use super::routines::{self, MISBOUND_FUNCTIONS, REVISION};
use crate::store::sql::Format;
use crate::store::{Access, StoreError, StoreResult};

/// How long setup waits for a table lock. Other processes' statements queue behind it meanwhile.
/// It is below the default `deadlock_timeout`, so that in a deadlock it is setup that rolls back.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
/// How long setup is retried while it cannot get its locks.
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);

/// Errors caused by another process's setup or work, after which the schema is inspected again.
const RETRYABLE_ERRORS: [SqlState; 5] = [
    SqlState::DUPLICATE_TABLE,
    SqlState::UNIQUE_VIOLATION,
    SqlState::T_R_SERIALIZATION_FAILURE,
    SqlState::T_R_DEADLOCK_DETECTED,
    SqlState::LOCK_NOT_AVAILABLE,
];

#[derive(PartialEq, Eq)]
enum SchemaState {
    Absent,
    Empty,
    Store(StoreState),
}

#[derive(PartialEq, Eq)]
struct StoreState {
    format: Format,
    has_outdated_routines: bool,
    is_renamed: bool,
}

/// Makes the client's schema usable with `access`, and returns the format that it then has.
pub async fn prepare_schema(client: &Client, access: Access) -> StoreResult<Format> {
    let (schema, deadline) = (&client.schema, Instant::now() + SETUP_TIMEOUT);
    let mut state = inspect_schema(client).await?;
    loop {
        let (action, statements) = match &state {
            SchemaState::Store(store) if !store.is_renamed && !store.has_outdated_routines => {
                return Ok(store.format);
            }
            SchemaState::Store(store) if access != Access::ReadOnly => {
                ("upgrade", build_upgrade(store, schema))
            }
            SchemaState::Store(store) if !store.is_renamed => return Ok(store.format),
            SchemaState::Store(_) => {
                return Err(StoreError::Failed(format!(
                    "the schema `{schema}` was renamed, and its functions still refer to the old \
                     name: open it once for writing, which updates them"
                )));
            }
            _ if access != Access::Create => {
                return Err(StoreError::Missing(format!(
                    "the schema `{schema}` has no tables"
                )));
            }
            _ => ("create", build_creation(&state, schema)),
        };
        let Err(error) = run_script(client, &statements).await? else {
            return Ok(Format::CURRENT);
        };
        let is_retryable = error.code().is_some_and(|c| RETRYABLE_ERRORS.contains(c));
        if !is_retryable || Instant::now() >= deadline {
            return Err(add_context(error.into(), action, schema));
        }
        let previous_state = std::mem::replace(&mut state, inspect_schema(client).await?);
        if state == previous_state {
            sleep(LOCK_TIMEOUT).await;
        }
    }
}

/// Runs `statements` in the schema, serialized with other processes' setup. They are sent as one
/// message, so they are one transaction, and a client that dies or freezes leaves no lock.
async fn run_script(
    client: &Client,
    statements: &str,
) -> StoreResult<Result<(), tokio_postgres::Error>> {
    let (schema, lock_timeout_ms) = (&client.schema, LOCK_TIMEOUT.as_millis());
    let script = format!(
        "SELECT pg_advisory_xact_lock(hashtextextended('staterail {schema}', 0));
         SET LOCAL lock_timeout = {lock_timeout_ms};
         SET LOCAL search_path = \"{schema}\", pg_temp;
         {statements}
         SELECT force_sync_commit();"
    );
    let connection = client.pool.acquire(Workload::Write).await?;
    Ok(connection.client.batch_execute(&script).await)
}

fn build_creation(state: &SchemaState, schema: &str) -> String {
    // Even `IF NOT EXISTS` needs the privilege to create schemas.
    let create_schema = match state {
        SchemaState::Absent => format!("CREATE SCHEMA IF NOT EXISTS \"{schema}\";"),
        _ => String::new(),
    };
    create_schema + include_str!("tables.sql") + &build_routine_installation()
}

fn build_upgrade(store: &StoreState, schema: &str) -> String {
    // Another process may have upgraded the store while this one waited for the advisory lock.
    let require = |condition: &str| {
        format!(
            "DO $$ BEGIN IF NOT (SELECT {condition} FROM staterail_format) THEN
                 RAISE serialization_failure USING MESSAGE = 'another process changed the store';
             END IF; END $$;"
        )
    };
    let mut statements = require(&format!("format = {}", store.format.number()));
    if store.format == Format::V2 {
        statements += include_str!("upgrade_from_2.sql");
    }
    if store.has_outdated_routines {
        statements += &require(&build_outdated_condition());
        statements += &build_routine_installation();
    }
    let misbound_functions = MISBOUND_FUNCTIONS.replace("$1", &format!("'{schema}'"));
    statements
        + &format!(
            "DO $$ DECLARE _function regprocedure; BEGIN
                 FOR _function IN {misbound_functions} LOOP
                     EXECUTE format('ALTER FUNCTION %s SET search_path FROM CURRENT', _function);
                 END LOOP;
             END $$;"
        )
}

/// Checking the functions' bodies would take as long again, and each is compiled when it is called.
fn build_routine_installation() -> String {
    format!(
        "SET LOCAL check_function_bodies = off; {} UPDATE staterail_format
            SET format = {}, routines_revision = {REVISION}, routines_digest = '{}';",
        *routines::SCRIPT,
        Format::CURRENT.number(),
        routines::compute_digest()
    )
}

/// True of `staterail_format` if the routines differ from this build's and are not newer.
fn build_outdated_condition() -> String {
    let digest = routines::compute_digest();
    format!("routines_revision <= {REVISION} AND routines_digest <> '{digest}'")
}

fn add_context(error: StoreError, action: &str, schema: &str) -> StoreError {
    let context = format!("cannot {action} the store in the schema `{schema}`");
    match error {
        StoreError::Denied(message) => StoreError::Denied(format!("{context}: {message}")),
        StoreError::ReadOnly(message) => StoreError::ReadOnly(format!("{context}: {message}")),
        StoreError::Failed(message) => StoreError::Failed(format!("{context}: {message}")),
        StoreError::TimedOut(message) => StoreError::TimedOut(format!(
            "{context}: {message}; a long transaction, such as `pg_dump`, may be using its tables"
        )),
        error => error,
    }
}

/// Refuses an unsupported server, and a schema that is neither empty nor a store of a known format.
async fn inspect_schema(client: &Client) -> StoreResult<SchemaState> {
    let sql = "SELECT current_setting('server_version_num')::bigint,
                      current_setting('transaction_isolation'),
                      count(n.oid) > 0, count(c.oid) > 0, bool_or(relname = 'staterail_format')
               FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid WHERE nspname = $1";
    let args = Args::new([client.schema[..].into()]);
    let mut row = client.query_one(Workload::Read, sql, &args).await?;
    let major_version = row.read::<u64>()? / 10_000;
    if major_version < 14 {
        return Err(StoreError::Failed(format!(
            "it needs PostgreSQL 14 or later, got {major_version}"
        )));
    }
    let isolation: String = row.read()?;
    if !isolation.starts_with("read ") {
        return Err(StoreError::Failed(format!(
            "it needs the isolation level `read committed`, got `{isolation}`: \
             use ALTER ROLE … SET default_transaction_isolation"
        )));
    }
    match (row.read()?, row.read()?, row.read()?) {
        (false, ..) => Ok(SchemaState::Absent),
        (true, false, _) => Ok(SchemaState::Empty),
        (true, true, Some(true)) => inspect_store(client).await.map(SchemaState::Store),
        _ => Err(StoreError::Foreign(format!(
            "the schema `{}`",
            client.schema
        ))),
    }
}

async fn inspect_store(client: &Client) -> StoreResult<StoreState> {
    let sql = format!("SELECT format, EXISTS ({MISBOUND_FUNCTIONS}) FROM @staterail_format");
    let args = Args::new([client.schema[..].into()]);
    let mut row = client.query_one(Workload::Read, &sql, &args).await?;
    let (format, is_renamed) = (Format::from_number(row.read()?)?, row.read()?);
    let has_outdated_routines = format == Format::V2 || {
        let condition = build_outdated_condition();
        let (sql, args) = (
            format!("SELECT {condition} FROM @staterail_format"),
            Args::default(),
        );
        client
            .query_one(Workload::Read, &sql, &args)
            .await?
            .read()?
    };
    Ok(StoreState {
        format,
        has_outdated_routines,
        is_renamed,
    })
}
