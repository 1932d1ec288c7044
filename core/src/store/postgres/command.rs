//! A [`RunCommand`] as a statement that an application runs on a connection of its own.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value as Json, json};

use super::args::Args;
use super::batch::Batch;
use super::class_cache::build_category_args;
use super::client::Client;
use crate::lock::lock;
use crate::store::sql::Value;
use crate::store::{RunCommand, Statement, StoreError, StoreResult};

/// The payload holds bytes as hexadecimal digits, and a `jsonb` value may take 256 MiB.
const MAX_COMMAND_BYTES: usize = 100 << 20;

/// `commands.sql` reads the payload.
pub fn encode_command(client: &Client, command: &RunCommand) -> StoreResult<Statement> {
    let (byte_count, limit) = (command.change.byte_count(), MAX_COMMAND_BYTES);
    if byte_count > limit {
        return Err(StoreError::TooLarge { byte_count, limit });
    }
    let changes = [&command.change];
    let batch = Batch::new(&changes);
    let payload = json!({
        "run_id": command.run_id,
        "workflow": command.workflow,
        "is_start": !command.change.runs.is_empty(),
        "key": command.dedup_key,
        "record": encode_bytes(&command.dedup_record),
        "record_prefix": encode_bytes(&command.dedup_prefix),
        "categories": encode_arrays(&build_category_args(&batch.categories))?,
        "arguments": encode_arrays(&batch.append_args(Args::default()))?,
    });
    Ok(Statement {
        sql: intern(client.qualify_names("INSERT INTO @commands (payload) VALUES ($1)")),
        payload: payload.to_string().into_bytes(),
    })
}

fn encode_arrays(args: &Args) -> StoreResult<Json> {
    let arrays = args.to_arrays()?.into_iter();
    Ok(arrays
        .map(|array| array.into_iter().map(encode_value).collect::<Json>())
        .collect())
}

fn encode_value(value: Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Int(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => encode_bytes(&bytes).into(),
    }
}

fn encode_bytes(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}

/// sqlx takes only a `&'static str` as safe SQL. This leaks one statement for each schema.
fn intern(sql: String) -> &'static str {
    static STATEMENTS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut statements = lock(&STATEMENTS);
    let interned = statements.get(&*sql).copied();
    let interned = interned.unwrap_or_else(|| sql.leak());
    statements.insert(interned);
    interned
}
