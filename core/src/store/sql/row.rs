//! Records as rows of plain values, the same in every database.

use std::sync::Arc;

use crate::store::{
    AttachmentId, Name, QueueWait, RunId, RunMetadata, RunNumber, RunRow, RunSummaryRow, Status,
    StoreError, StoreResult, Version, WorkerId,
};

/// In `classes.states`, starts each line that is an index key. The keys have no column of their own,
/// so that a process of format 2, which does not maintain entries, never selects such a class.
pub const INDEX_KEY_PREFIX: char = '\t';

/// Converts to the integer type of both databases, saturating.
pub fn to_i64(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// One parameter or column.
#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    pub fn from_version(
        Version {
            workflow,
            graph,
            schema,
        }: &Version,
    ) -> [Self; 3] {
        [workflow[..].into(), (*graph).into(), (*schema).into()]
    }
}

macro_rules! into_value {
    ($($name:ident: $type:ty => $value:expr,)*) => {$(
        impl From<$type> for Value {
            fn from($name: $type) -> Self {
                $value
            }
        }
    )*};
}

into_value! {
    number: i64 => Self::Int(number),
    number: u64 => Self::Int(to_i64(number)),
    number: u32 => Self::Int(number.into()),
    run: RunNumber => run.0.into(),
    worker: WorkerId => worker.0.into(),
    text: &str => Self::Text(text.into()),
    id: &RunId => id[..].into(),
    bytes: &[u8] => Self::Bytes(bytes.into()),
    id: AttachmentId => id.0[..].into(),
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// What a column can be read as.
pub trait Column: Sized {
    fn decode(value: Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty: $variant:ident($name:ident) => $value:expr,)*) => {$(
        impl Column for $type {
            fn decode(value: Value) -> Option<Self> {
                let Value::$variant($name) = value else { return None };
                $value
            }
        }
    )*};
}

from_value! {
    i64: Int(number) => Some(number),
    u64: Int(number) => number.try_into().ok(),
    u32: Int(number) => number.try_into().ok(),
    bool: Int(number) => Some(number != 0),
    RunNumber: Int(number) => number.try_into().ok().map(RunNumber),
    WorkerId: Int(number) => number.try_into().ok().map(WorkerId),
    String: Text(text) => Some(text),
    Name: Text(text) => Some(text.into()),
    RunId: Text(text) => Some(text.into()),
    Status: Text(text) => Status::ALL.into_iter().find(|status| status.name() == text),
    Vec<u8>: Bytes(bytes) => Some(bytes),
    AttachmentId: Bytes(bytes) => bytes.try_into().ok().map(AttachmentId),
}

impl<T: Column> Column for Option<T> {
    fn decode(value: Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::decode(value).map(Some),
        }
    }
}

/// A row of the table `classes`. Many runs share one, and are counted and listed by it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunCategory {
    pub version: Version,
    pub status: Status,
    pub states: Arc<[Name]>,
    pub index_keys: Arc<[Name]>,
}

impl RunCategory {
    pub fn from_metadata(metadata: &RunMetadata) -> Self {
        Self {
            version: metadata.version.clone(),
            status: metadata.status,
            states: metadata.states.clone(),
            index_keys: metadata.index_keys.clone(),
        }
    }

    #[cfg(feature = "sqlite")]
    pub fn matches(&self, metadata: &RunMetadata) -> bool {
        (&self.version, self.status, &self.states, &self.index_keys)
            == (
                &metadata.version,
                metadata.status,
                &metadata.states,
                &metadata.index_keys,
            )
    }

    /// The states and then the index keys as they are stored, each on a line of its own.
    pub fn encode_states(&self) -> String {
        let mut text = self.states.join("\n");
        for key in &*self.index_keys {
            text.extend((!text.is_empty()).then_some('\n'));
            text.push(INDEX_KEY_PREFIX);
            text.push_str(key);
        }
        text
    }
}

/// The columns of a row that have yet to be read.
pub struct Row(pub std::vec::IntoIter<Value>);

impl Row {
    pub fn read<T: Column>(&mut self) -> StoreResult<T> {
        self.0.next().and_then(T::decode).ok_or_else(|| {
            StoreError::Corrupt(format!(
                "a column cannot be read as `{}`",
                std::any::type_name::<T>()
            ))
        })
    }

    pub fn read_version(&mut self) -> StoreResult<Version> {
        Ok(Version {
            workflow: self.read()?,
            graph: self.read()?,
            schema: self.read()?,
        })
    }

    pub fn read_category(&mut self) -> StoreResult<RunCategory> {
        let (version, status, text) = (self.read_version()?, self.read()?, self.read::<Name>()?);
        let (states, index_keys) = text.split_once(INDEX_KEY_PREFIX).unwrap_or((&text, ""));
        let split_names = |lines: &str| -> Arc<[Name]> {
            let names = lines.lines();
            names
                .map(|name| name.trim_start_matches(INDEX_KEY_PREFIX).to_owned().into())
                .collect()
        };
        Ok(RunCategory {
            version,
            status,
            states: split_names(states),
            index_keys: split_names(index_keys),
        })
    }

    /// Reads the columns of the view `listings`.
    pub fn read_summary(&mut self) -> StoreResult<RunSummaryRow> {
        let RunCategory {
            version,
            status,
            states,
            index_keys,
        } = self.read_category()?;
        let (owner, due_at) = (self.read()?, self.read()?);
        Ok(RunSummaryRow {
            metadata: RunMetadata {
                version,
                status,
                states,
                index_keys,
                owner,
                due_at,
                queue_waits: Vec::new(),
            },
            number: self.read()?,
            id: self.read()?,
            parent_id: self.read()?,
            created_at: self.read()?,
            updated_at: self.read()?,
        })
    }
}

/// Decodes the view `run_rows`, which repeats a run for each queue that it waits in. The repeats
/// must be adjacent.
pub fn decode_runs(rows: Vec<Row>) -> StoreResult<Vec<RunRow>> {
    let mut runs: Vec<RunRow> = Vec::with_capacity(rows.len());
    for mut row in rows {
        let mut summary = row.read_summary()?;
        let (revision, has_messages, checkpoint) = (row.read()?, row.read()?, row.read()?);
        if let (Some(queue), Some(enqueued_at), Some(permits_requested)) =
            (row.read()?, row.read()?, row.read()?)
        {
            summary.metadata.queue_waits.push(QueueWait {
                queue,
                enqueued_at,
                permits_requested,
            });
        }
        // The view of format 2 lacks the last column.
        let crash_count = if row.0.len() == 0 { 0 } else { row.read()? };
        if let Some(run) = runs.last_mut().filter(|run| run.number == summary.number) {
            let queue_waits = &mut run.metadata.queue_waits;
            queue_waits.append(&mut summary.metadata.queue_waits);
            queue_waits.sort_by(|a, b| a.queue.cmp(&b.queue));
        } else {
            runs.push(RunRow {
                id: summary.id,
                number: summary.number,
                parent_id: summary.parent_id,
                revision,
                metadata: summary.metadata,
                created_at: summary.created_at,
                updated_at: summary.updated_at,
                crash_count,
                has_messages,
                checkpoint,
            });
        }
    }
    Ok(runs)
}
