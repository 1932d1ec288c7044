//! A batch of changes as the parameters of `commit_changes`.

use std::collections::BTreeMap;

use super::args::{Args, BYTES, INTS, TEXTS};
use crate::store::sql::{RunCategory, Value, to_i64};
use crate::store::{Change, RunWrite};

/// Makes a row of values.
macro_rules! row {
    ($($value:expr),* $(,)?) => {
        [$(Value::from($value)),*]
    };
}

pub struct Batch<'a> {
    changes: &'a [&'a Change],
    /// The categories that its runs enter or leave. They are sorted, so that two transactions that
    /// add the same new categories cannot deadlock.
    pub categories: Vec<RunCategory>,
    /// The change in each category's count of unowned runs.
    unowned_deltas: Vec<i64>,
}

impl<'a> Batch<'a> {
    pub fn new(changes: &'a [&'a Change]) -> Self {
        let writes = changes.iter().flat_map(|&change| &change.runs);
        let (categories, unowned_deltas) = compute_unowned_deltas(writes).into_iter().unzip();
        Self {
            changes,
            categories,
            unowned_deltas,
        }
    }

    /// Adds the arguments that follow those from `intern_classes`.
    pub fn append_args(&self, args: Args<'a>) -> Args<'a> {
        let args = args.with_column(INTS, self.unowned_deltas.iter().copied());
        append_tables(args, self.changes, &self.categories)
    }
}

/// Changes and categories are referred to by their index, counted from one as in an SQL array.
fn append_tables<'a>(
    args: Args<'a>,
    changes: &[&'a Change],
    categories: &[RunCategory],
) -> Args<'a> {
    let writes = || changes.iter().flat_map(|&change| &change.runs);
    let get_category_index = |write: &RunWrite| {
        let index = categories.binary_search(&RunCategory::from_metadata(&write.metadata));
        index.ok().map(|index| index as i64 + 1)
    };
    let indexed_changes = changes.iter().zip(1_i64..);
    let mut sorted_writes: Vec<_> = indexed_changes
        .flat_map(|(&change, index)| change.runs.iter().map(move |write| (index, write)))
        .collect();
    sorted_writes.sort_unstable_by_key(|(_, write)| write.number);
    let runs = || sorted_writes.iter().map(|&(_, write)| write);
    let creations = || runs().map(|write| (write.expected_revision == 0).then_some(write));
    let history: Vec<_> = runs()
        .flat_map(|write| write.history.iter().map(|entry| (write.number, entry)))
        .collect();
    let dedup_records = writes().flat_map(|write| {
        write
            .dedup_records
            .iter()
            .map(|(key, bytes)| row![write.number, &key[..], &bytes[..]])
    });
    let chunks = writes().flat_map(|write| {
        write
            .chunks
            .iter()
            .map(|chunk| row![write.number, chunk.group_id, chunk.index, &chunk.bytes[..]])
    });
    let deleted_groups = writes().flat_map(|write| {
        write
            .deleted_chunk_groups
            .iter()
            .map(|&group| row![write.number, group])
    });
    let consumed = writes()
        .flat_map(|write| &write.consumed_message_ids)
        .map(|&message_id| row![message_id]);
    let requeued = || writes().filter(|write| write.has_queue_changes());
    let waits = requeued().flat_map(|write| {
        let (run, category, waits) = (
            write.number,
            get_category_index(write),
            write.metadata.queue_waits.iter(),
        );
        waits.map(move |wait| {
            row![
                run,
                &wait.queue[..],
                category,
                wait.enqueued_at,
                wait.permits_requested
            ]
        })
    });
    let new = || changes.iter().flat_map(|change| change.new_attachments());
    let attachments = new().map(|new| row![new.id, new.kind as i64, new.parent, &new.bytes[..]]);
    let attachment_holds = new().flat_map(|new| {
        new.referenced_ids
            .iter()
            .chain(&new.parent)
            .map(|&held| row![new.id, held])
    });
    let run_holds =
        writes().flat_map(|write| write.attachments.ids().map(|held| row![write.number, held]));
    let messages = changes.iter().flat_map(|change| &change.messages);
    let index_entries = writes().flat_map(|write| {
        let entries = write.search.index_entries.iter();
        entries.map(|(index_id, value)| row![write.number, index_id.0, value.as_deref()])
    });
    let state_times = writes()
        .filter(|write| write.has_state_time_changes())
        .map(|write| {
            row![
                write.number,
                i64::from(!write.metadata.index_keys.is_empty())
            ]
        });
    let frames = changes
        .iter()
        .flat_map(|change| &change.frames)
        .map(|batch| {
            row![
                batch.run_number,
                &batch.key[..],
                batch.expires_at,
                batch.key_label.as_deref(),
                &batch.bytes[..]
            ]
        });
    let queue_guards = changes.iter().zip(1_i64..).flat_map(|(change, index)| {
        let guards = change.queue_guards.iter();
        guards.map(move |guard| row![index, &guard.name[..], guard.concurrency])
    });

    args.with_table([INTS], changes.iter().map(|change| row![change.fence]))
        .with_column(INTS, sorted_writes.iter().map(|&(index, _)| index))
        .with_column(INTS, runs().map(|write| to_i64(write.number.0)))
        .with_column(INTS, runs().map(|write| to_i64(write.expected_revision)))
        .with_column(TEXTS, creations().map(|new| Some(&*new?.id)))
        .with_column(TEXTS, creations().map(|new| new?.parent_id.as_deref()))
        .with_column(INTS, runs().map(get_category_index))
        .with_column(
            INTS,
            runs().map(|write| Some(to_i64(write.metadata.owner?.0))),
        )
        .with_column(INTS, runs().map(|write| write.metadata.due_at.map(to_i64)))
        .with_column(INTS, runs().map(|write| to_i64(write.timestamp)))
        .with_column(BYTES, runs().map(|write| &write.checkpoint[..]))
        .with_column(INTS, history.iter().map(|(run, _)| to_i64(run.0)))
        .with_column(INTS, history.iter().map(|(_, entry)| to_i64(entry.seq)))
        .with_column(BYTES, history.iter().map(|&(_, entry)| &entry.bytes[..]))
        .with_table([INTS, TEXTS, BYTES], dedup_records)
        .with_table([INTS, INTS, INTS, BYTES], chunks)
        .with_table([INTS, INTS], deleted_groups)
        .with_table([INTS], consumed)
        .with_table([INTS], requeued().map(|write| row![write.number]))
        .with_table([INTS, TEXTS, INTS, INTS, INTS], waits)
        .with_table([BYTES, INTS, BYTES, BYTES], attachments)
        .with_table([BYTES, BYTES], attachment_holds)
        .with_table([INTS, BYTES], run_holds)
        .with_table(
            [TEXTS, BYTES, INTS],
            messages.map(|message| {
                let reaches_ended_run = i64::from(message.reaches_ended_run);
                row![&message.receiver_id, &message.bytes[..], reaches_ended_run]
            }),
        )
        .with_column(
            INTS,
            runs().map(|write| write.search.entered_at.map(to_i64)),
        )
        .with_table([INTS, INTS, BYTES], index_entries)
        .with_table([INTS, INTS], state_times)
        .with_table([INTS, TEXTS, INTS, BYTES, BYTES], frames)
        .with_table([INTS, TEXTS, INTS], queue_guards)
}

/// The categories that the writes touch, and the change in each one's count of unowned runs.
fn compute_unowned_deltas<'a>(
    writes: impl Iterator<Item = &'a RunWrite>,
) -> BTreeMap<RunCategory, i64> {
    let mut categories = BTreeMap::new();
    for RunWrite {
        previous_metadata,
        metadata,
        ..
    } in writes
    {
        *categories
            .entry(RunCategory::from_metadata(metadata))
            .or_default() += i64::from(metadata.owner.is_none());
        if let Some(previous) = previous_metadata
            .as_ref()
            .filter(|previous| previous.owner.is_none())
        {
            *categories
                .entry(RunCategory::from_metadata(previous))
                .or_default() -= 1;
        }
    }
    categories
}
