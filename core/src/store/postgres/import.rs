//! Filling an empty store, in one transaction.

use std::pin::Pin;

use tokio::sync::mpsc::Receiver;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use super::client::Client;
use super::pool::Workload;
use super::setup::prepare_schema;
use crate::store::sql::{Copied, CopyMessage};
use crate::store::{Access, StoreError, StoreResult};

/// An engine that was only opened has stored its definitions, whose IDs would collide with the source's.
const PREPARE_TARGET: &str = "
    LOCK @workers, @runs;
    DO $$ BEGIN
        IF EXISTS (SELECT FROM @runs) THEN
            RAISE 'the target already has runs';
        ELSIF EXISTS (SELECT FROM @workers WHERE expires > @millis(now())) THEN
            RAISE 'the target has a worker: stop it first';
        END IF;
    END $$;
    TRUNCATE @versions, @classes, @resting, @workers, @permits, @reservations, @rates, @subqueues;";

const FINISH_IMPORT: &str = "
    SELECT setval('@versions_id_seq', max(id)) FROM @versions;
    SELECT setval('@classes_id_seq', max(id)) FROM @classes;
    SELECT setval('@letters_id_seq', max(id)) FROM @letters;
    SELECT setval('@workers_id_seq', greatest(max(id), nextval('@workers_id_seq'))) FROM @workers;
    INSERT INTO @resting (class, runs) SELECT class, count(*) FROM @runs WHERE owner IS NULL GROUP BY class;
    ANALYZE @runs, @history, @index_entries, @state_times;
    SELECT @force_sync_commit(), nextval('@writes');";

pub async fn import(
    url: &str,
    mut messages: Receiver<CopyMessage>,
    mut progress: impl FnMut(Copied) + Send,
) -> StoreResult<Copied> {
    let client = Client::connect(url).await?;
    prepare_schema(&client, Access::Create).await?;
    let mut connection = client.pool.acquire(Workload::Write).await?;
    let transaction = connection.client.transaction().await?;
    transaction
        .batch_execute(&client.qualify_names(PREPARE_TARGET))
        .await?;

    let mut table: Option<Pin<Box<BinaryCopyInWriter>>> = None;
    while let Some(message) = messages.recv().await {
        let ends_table = matches!(message, CopyMessage::Table { .. } | CopyMessage::End(_));
        if let Some(mut finished_table) = table.take_if(|_| ends_table) {
            finished_table.as_mut().finish().await?;
        }
        match (message, &mut table) {
            (CopyMessage::Table { name, columns }, _) => {
                let sql =
                    client.qualify_names(&format!("COPY @{name} ({columns}) FROM STDIN BINARY"));
                let sql_types = vec![Type::UNKNOWN; columns.split(',').count()];
                let sink = transaction.copy_in(&sql).await?;
                table = Some(Box::pin(BinaryCopyInWriter::new(sink, &sql_types)));
            }
            (CopyMessage::Row(row), Some(table)) => table.as_mut().write_raw(row).await?,
            (CopyMessage::Row(_), None) => break,
            (CopyMessage::Progress(copied), _) => progress(copied),
            (CopyMessage::End(result), _) => {
                let copied = result?;
                transaction
                    .batch_execute(&client.qualify_names(FINISH_IMPORT))
                    .await?;
                transaction.commit().await?;
                return Ok(copied);
            }
        }
    }
    Err(StoreError::Failed(
        "the export of the source ended before it was complete".into(),
    ))
}
