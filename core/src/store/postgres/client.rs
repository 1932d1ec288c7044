//! Running one statement at a time. No statement depends on the session's state.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::args::Args;
use super::connection::{Connector, DEFAULT_SCHEMA};
use super::pool::{ConnectionPool, Workload};
use crate::store::sql::Row;
use crate::store::{StoreError, StoreResult};

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// Errors caused by a race with another transaction, which has finished by the next attempt.
const RACE_ERRORS: [SqlState; 4] = [
    SqlState::T_R_DEADLOCK_DETECTED,
    SqlState::T_R_SERIALIZATION_FAILURE,
    SqlState::UNIQUE_VIOLATION,
    SqlState::FOREIGN_KEY_VIOLATION,
];
const MAX_ATTEMPTS: u32 = 3;

#[derive(Clone)]
pub struct Client {
    pub pool: Arc<ConnectionPool>,
    pub schema: String,
}

impl Client {
    pub async fn connect(url: &str) -> StoreResult<Self> {
        let connector = Connector::from_url(url)?;
        let mut client = Self {
            schema: connector.schema().to_owned(),
            pool: ConnectionPool::new(connector)?.into(),
        };
        // In Prisma's URLs, `public` is the application's schema. Only release 0.1 put a store there.
        if client.schema == "public" {
            let sql = "SELECT FROM pg_tables
                       WHERE schemaname = 'public' AND tablename = 'staterail_format'";
            let tables = client.query(Workload::Read, sql, &Args::default()).await?;
            if tables.is_empty() {
                client.schema = DEFAULT_SCHEMA.into();
            }
        }
        Ok(client)
    }

    /// Replaces each `@` with the schema.
    pub fn qualify_names(&self, sql: &str) -> String {
        sql.replace('@', &format!("\"{}\".", self.schema))
    }

    /// Runs a statement as a transaction of its own, in one round trip.
    pub async fn query(
        &self,
        workload: Workload,
        sql: &str,
        args: &Args<'_>,
    ) -> StoreResult<Vec<Row>> {
        self.run_statement(workload, sql, args, false).await
    }

    /// Like `query`, for a call to a function, in which `$*` stands for all of `args`. A connection
    /// keeps it prepared if it can, so `sql` must be one of a fixed set. Other statements are not
    /// prepared, because a plan that was made for small tables would be kept.
    pub async fn call(
        &self,
        workload: Workload,
        sql: &str,
        args: &Args<'_>,
    ) -> StoreResult<Vec<Row>> {
        self.run_statement(workload, sql, args, true).await
    }

    async fn run_statement(
        &self,
        workload: Workload,
        sql: &str,
        args: &Args<'_>,
        is_call: bool,
    ) -> StoreResult<Vec<Row>> {
        let expand = || match is_call {
            true => self.qualify_names(&sql.replace("$*", &args.format_placeholders())),
            false => self.qualify_names(sql),
        };
        let (params, list_types) = (args.as_params(), || args.list_types());
        let mut connection = self.pool.acquire(workload).await?;
        let mut attempt_count = 0;
        let error = loop {
            attempt_count += 1;
            let can_retry = |code| attempt_count < MAX_ATTEMPTS && RACE_ERRORS.contains(code);
            let query = async {
                let client = &mut *connection.client;
                if is_call
                    && let Some(statement) = client.prepare_cached(sql, expand, list_types).await?
                {
                    match client.query(&statement, &params).await {
                        Err(error) if is_statement_lost(&error) => client.stop_preparing(),
                        result => return result,
                    }
                }
                let typed_params = Vec::from_iter(params.iter().copied().zip(list_types()));
                client.query_typed(&expand(), &typed_params).await
            };
            match tokio::time::timeout(QUERY_TIMEOUT, query).await {
                Ok(Ok(rows)) => return rows.iter().map(decode_row).collect(),
                Ok(Err(error)) if error.code().is_some_and(can_retry) => {}
                Ok(Err(error)) => break error.into(),
                Err(_) => {
                    break StoreError::Unavailable(format!(
                        "PostgreSQL did not respond within {QUERY_TIMEOUT:?}"
                    ));
                }
            }
        };
        // The server may be down or no longer the primary, or may have ended the session.
        if matches!(
            error,
            StoreError::Unavailable(_) | StoreError::ReadOnly(_) | StoreError::TimedOut(_)
        ) {
            connection.close();
        }
        Err(error)
    }

    /// Runs a query that returns exactly one row.
    pub async fn query_one(
        &self,
        workload: Workload,
        sql: &str,
        args: &Args<'_>,
    ) -> StoreResult<Row> {
        expect_one_row(self.query(workload, sql, args).await?, sql)
    }
}

pub fn expect_one_row(mut rows: Vec<Row>, source: &str) -> StoreResult<Row> {
    let row = rows.pop();
    row.ok_or_else(|| StoreError::Corrupt(format!("expected one row, got none, from `{source}`")))
}

/// Whether a prepared statement did not run because a proxy changed the session, or because a later
/// build added a column to its result.
fn is_statement_lost(error: &tokio_postgres::Error) -> bool {
    matches!(
        error.code(),
        Some(&SqlState::INVALID_SQL_STATEMENT_NAME | &SqlState::FEATURE_NOT_SUPPORTED)
    )
}

fn decode_row(row: &tokio_postgres::Row) -> StoreResult<Row> {
    let values: Result<Vec<_>, _> = (0..row.len()).map(|column| row.try_get(column)).collect();
    Ok(Row(values?.into_iter()))
}
