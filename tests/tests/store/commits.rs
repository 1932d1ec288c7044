//! Writing runs and reading them back.

use std::time::Duration;

use staterail::store::internal::Direction::{Backward, Forward};
use staterail::store::internal::*;
use staterail::store::*;
use staterail_tests::wait_until;

use crate::store::fixture::*;

on_every_store![
    run_reads_back_as_written,
    conflict_writes_nothing_and_does_not_affect_its_batch,
    failed_change_does_not_affect_its_batch,
    exactly_one_concurrent_write_commits,
    history_ranges_load_before_and_after_trimming,
    dedup_records_are_replaced_and_chunks_deleted_by_group,
    run_stays_due_until_every_message_is_consumed,
    message_to_finished_or_unknown_run_is_dropped,
    finished_run_keeps_its_inbox_and_receives_marked_messages,
    definitions_are_replaced_by_version,
    filter_matches_special_characters_literally,
    write_notifies_other_handles,
    message_alone_makes_its_receiver_due_and_notifies,
    message_page_is_bounded_by_bytes,
    oversized_change_is_refused_and_does_not_affect_its_batch,
];

async fn run_reads_back_as_written(fixture: StoreFixture) {
    let number = i64::MAX as u64 - 1;
    let wait = |queue: &'static str| QueueWait {
        queue: queue.into(),
        enqueued_at: 5,
        permits_requested: u32::MAX,
    };
    let write = modify(build_creation(number), |write| {
        write.id = "naïve '\"; -- $1 @runs 🚂".into();
        write.parent_id = Some("parent".into());
        write.metadata.states = ["Outer".into(), "Inner".into()].into();
        write.metadata.due_at = Some(i64::MAX as u64);
        write.metadata.queue_waits = vec![wait("a"), wait("b")];
        write.checkpoint = (0..=255).cycle().take(200_000).collect();
    });
    fixture.commit_writes([write.clone()]).await;

    let RunWrite {
        id,
        number,
        parent_id: parent,
        metadata,
        checkpoint,
        ..
    } = write;
    let (revision, created, updated, has_messages) = (1, 1, 1, false);
    let row = RunRow {
        crash_count: 0,
        id,
        number,
        parent_id: parent,
        revision,
        metadata,
        created_at: created,
        updated_at: updated,
        has_messages,
        checkpoint,
    };
    assert_eq!(
        fixture.open_handle().await.load_run(&row.id).await,
        Ok(Some(row.clone()))
    );
    assert_eq!(fixture.load_run(&"other".into()).await, Ok(None));
    assert_eq!(
        fixture.load_revisions(&["other".into(), row.id]).await,
        Ok(vec![None, Some((row.number, 1))])
    );
}

async fn conflict_writes_nothing_and_does_not_affect_its_batch(fixture: StoreFixture) {
    fixture
        .commit_writes([1, 2, 3, 4].map(build_creation))
        .await;
    let stale = build_update(&fixture.get_run(1).await);
    fixture.commit_writes([stale.clone()]).await;
    let stale = modify(stale, |write| {
        write.history = vec![build_entry(1, 1)];
        write.dedup_records = vec![("key".into(), b"answer".into())];
    });
    let batch = [
        Change {
            runs: vec![build_creation(10), stale],
            ..build_message(2, "unsent")
        },
        build_change([build_creation(11)]),
        build_change([modify(build_creation(12), |write| {
            write.id = format_run_id(2)
        })]),
        build_change([modify(build_creation(3), |write| {
            write.id = format_run_id(13)
        })]),
        build_change([modify(build_update(&fixture.get_run(4).await), |write| {
            write.number = RunNumber(14)
        })]),
    ];

    let outcomes = fixture.commit(batch.map(Into::into).into()).await;

    use CommitOutcome::{Committed, Conflict};
    assert_eq!(
        outcomes,
        [Conflict, Committed, Conflict, Conflict, Conflict].map(Ok)
    );
    let revisions = fixture
        .load_revisions(&[1, 2, 4, 10, 11, 13].map(format_run_id))
        .await
        .unwrap();
    assert_eq!(
        strip_numbers(revisions),
        [Some(2), Some(1), Some(1), None, Some(1), None]
    );
    assert_eq!(fixture.load_seqs(1, 0, Forward, 9).await, [0]);
    assert_eq!(
        fixture.get_dedup_record(RunNumber(1), "key").await,
        Ok(None)
    );
    assert!(!fixture.get_run(2).await.has_messages);
}

async fn failed_change_does_not_affect_its_batch(fixture: StoreFixture) {
    let dangling = modify(build_creation(2), |write| {
        write.attachments.refs.push(AttachmentId([9; 32]))
    });
    let batch =
        [build_creation(1), dangling, build_creation(3)].map(|write| build_change([write]).into());

    let outcomes = fixture.commit(batch.into()).await;

    let committed = Ok(CommitOutcome::Committed);
    assert_eq!(
        outcomes,
        [
            committed.clone(),
            Err(StoreError::MissingAttachment),
            committed
        ]
    );
    assert_eq!(
        strip_numbers(
            fixture
                .load_revisions(&[1, 2, 3].map(format_run_id))
                .await
                .unwrap()
        ),
        [Some(1), None, Some(1)]
    );
    assert_eq!(
        fixture.get_run(3).await.metadata,
        build_creation(3).metadata
    );
}

async fn exactly_one_concurrent_write_commits(fixture: StoreFixture) {
    let mut handles = Vec::new();
    for _ in 0..16 {
        handles.push(fixture.open_handle().await);
    }
    for round in 0..6 {
        let run = round / 2;
        let write = if round % 2 == 0 {
            build_creation(run)
        } else {
            build_update(&fixture.get_run(run).await)
        };
        let mut tasks = tokio::task::JoinSet::new();
        for store in &handles {
            let (store, batch) = (store.clone(), vec![build_change([write.clone()]).into()]);
            tasks.spawn(async move { store.commit(batch).await.remove(0).unwrap() });
        }
        let outcomes = tasks.join_all().await;
        assert_eq!(
            outcomes
                .iter()
                .filter(|&&outcome| outcome == CommitOutcome::Committed)
                .count(),
            1
        );
    }
}

async fn history_ranges_load_before_and_after_trimming(fixture: StoreFixture) {
    fixture
        .commit_writes([build_creation(1), build_creation(2)])
        .await;
    for first in (1..200).step_by(20) {
        for run in [1, 2] {
            let entries = (first..first + 20)
                .map(|seq| build_entry(run, seq))
                .collect();
            fixture
                .update_run(run, |write| write.history = entries)
                .await;
        }
    }
    for (before, first, deleted) in [
        (0, 0, 0),
        (64, 64, 64),
        (70, 70, 6),
        (3, 70, 0),
        (999, 200, 130),
    ] {
        assert_eq!(
            fixture.trim_history(RunNumber(1), before).await,
            Ok(deleted)
        );
        for from in [0, 63, 64, 130, 200, 201, i64::MAX as u64] {
            for limit in [0, 1, 65, u32::MAX] {
                let later: Vec<_> = (first.max(from)..=200).take(limit as usize).collect();
                assert_eq!(fixture.load_seqs(1, from, Forward, limit).await, later);
                let earlier: Vec<_> = (first..=from.min(200)).rev().take(limit as usize).collect();
                assert_eq!(fixture.load_seqs(1, from, Backward, limit).await, earlier);
            }
        }
    }
    fixture
        .update_run(1, |write| write.history = vec![build_entry(1, 201)])
        .await;
    assert_eq!(fixture.load_seqs(1, 0, Forward, 9).await, [200, 201]);
    assert_eq!(fixture.load_seqs(2, 0, Forward, 999).await.len(), 201);
    assert_eq!(fixture.load_seqs(3, 0, Forward, 9).await, [0; 0]);
}

async fn dedup_records_are_replaced_and_chunks_deleted_by_group(fixture: StoreFixture) {
    let build_chunk = |group, index| Chunk {
        group_id: group,
        index,
        bytes: vec![0; index as usize % 7],
    };
    fixture
        .commit_writes([build_creation(1), build_creation(2)])
        .await;
    fixture
        .update_run(1, |write| {
            write.dedup_records = vec![("a".into(), b"pending".into()), ("b".into(), b"".into())];
            write.chunks = vec![
                build_chunk(1, u32::MAX),
                build_chunk(1, 0),
                build_chunk(2, 0),
            ];
        })
        .await;
    fixture
        .update_run(1, |write| {
            write.dedup_records = vec![("a".into(), b"applied".into())];
            write.chunks = vec![build_chunk(1, 5)];
            write.deleted_chunk_groups = vec![2];
        })
        .await;

    let run = RunNumber(1);
    assert_eq!(
        fixture.get_dedup_record(run, "a").await,
        Ok(Some(b"applied".into()))
    );
    assert_eq!(
        fixture.get_dedup_record(run, "b").await,
        Ok(Some(Vec::new()))
    );
    assert_eq!(fixture.get_dedup_record(RunNumber(2), "a").await, Ok(None));
    assert_eq!(
        fixture.load_chunks(run, 1).await,
        Ok(vec![
            build_chunk(1, 0),
            build_chunk(1, 5),
            build_chunk(1, u32::MAX)
        ])
    );
    assert_eq!(fixture.load_chunks(run, 2).await, Ok(Vec::new()));
}

async fn run_stays_due_until_every_message_is_consumed(fixture: StoreFixture) {
    let worker = fixture.register_live_worker().await;
    for (run, owner) in [(1, None), (2, Some(worker))] {
        fixture
            .commit_writes([modify(build_creation(run), |write| {
                write.metadata.owner = owner
            })])
            .await;
        let stale_write = build_update(&fixture.get_run(run).await);
        let batch = [
            build_message(run, "one"),
            build_change([stale_write]),
            build_message(run, "two"),
        ];
        let outcomes = fixture.commit(batch.map(Into::into).into()).await;
        assert_eq!(outcomes, [CommitOutcome::Committed; 3].map(Ok));
        assert_eq!(fixture.get_run(run).await.revision, 2);

        for text in ["one", "two"] {
            assert!(fixture.get_run(run).await.has_messages);
            assert_eq!(fixture.claim_numbers(worker, 9).await, [run]);
            let messages = fixture.load_messages(RunNumber(run), 1).await.unwrap();
            assert_eq!(
                messages,
                [InboxMessage {
                    id: messages[0].id,
                    bytes: text.into()
                }]
            );
            fixture
                .update_run(run, |write| {
                    (write.consumed_message_ids, write.metadata.due_at) =
                        (vec![messages[0].id], None)
                })
                .await;
        }
        let row = fixture.get_run(run).await;
        assert_eq!((row.has_messages, row.metadata.due_at), (false, None));
    }
}

async fn message_to_finished_or_unknown_run_is_dropped(fixture: StoreFixture) {
    fixture.commit_writes([build_creation(1)]).await;
    fixture
        .update_run(1, |write| {
            (write.metadata.status, write.metadata.due_at) = (Status::Done, None)
        })
        .await;
    for run in [1, 2] {
        assert_eq!(
            fixture.commit_change(build_message(run, "late")).await,
            Ok(CommitOutcome::Committed)
        );
    }
    fixture.commit_writes([build_creation(2)]).await;

    for run in [1, 2] {
        let row = fixture.get_run(run).await;
        assert_eq!((row.has_messages, row.metadata.due_at), (false, None));
    }
}

async fn finished_run_keeps_its_inbox_and_receives_marked_messages(fixture: StoreFixture) {
    fixture.commit_writes([1, 2].map(build_creation)).await;
    fixture
        .commit_change(build_message(1, "unread"))
        .await
        .unwrap();
    for run in [1, 2] {
        fixture
            .update_run(run, |write| {
                (write.metadata.status, write.metadata.due_at) = (Status::Done, None)
            })
            .await;
    }
    let mut late = build_message(2, "late");
    late.messages[0].reaches_ended_run = true;
    assert_eq!(
        fixture.commit_change(late).await,
        Ok(CommitOutcome::Committed)
    );

    for run in [1, 2] {
        let row = fixture.get_run(run).await;
        assert!(row.has_messages && row.metadata.due_at.is_some());
    }
}

async fn definitions_are_replaced_by_version(fixture: StoreFixture) {
    fixture
        .commit_writes([modify(build_creation(1), |write| {
            write.metadata.version = build_version(3)
        })])
        .await;
    let definition = |graph, text: &str| Definition {
        version: build_version(graph),
        encoded_graph: text.into(),
    };
    for (graph, text) in [(2, "old"), (1, "one"), (2, "new")] {
        fixture
            .put_definition(&definition(graph, text))
            .await
            .unwrap();
    }
    assert_eq!(
        fixture.list_definitions().await,
        Ok(vec![definition(1, "one"), definition(2, "new")])
    );
}

async fn filter_matches_special_characters_literally(fixture: StoreFixture) {
    fixture
        .commit_writes([modify(build_creation(1), |write| {
            write.metadata.states = ["Open".into(), "Inner".into()].into()
        })])
        .await;
    for (text, found) in [
        ("Inner", 1),
        ("Inn", 0),
        ("%", 0),
        ("", 0),
        ("Open\nInner", 0),
        ("\0", 0),
    ] {
        let filter = Filter {
            state: Some(text.into()),
            ..Filter::default()
        };
        assert_eq!(
            fixture.list_runs(&filter).await.unwrap().len(),
            found,
            "{text:?}"
        );
    }
    fixture.register_worker("a\0name", HOUR, &[]).await.unwrap();
}

async fn write_notifies_other_handles(fixture: StoreFixture) {
    let other = fixture.open_handle().await;
    let mut changes = other.changes();
    fixture.commit_writes([build_creation(1)]).await;
    tokio::time::timeout(Duration::from_secs(60), changes.changed())
        .await
        .unwrap()
        .unwrap();
}

async fn message_alone_makes_its_receiver_due_and_notifies(fixture: StoreFixture) {
    fixture.commit_writes([build_creation(1)]).await;
    let other = fixture.open_handle().await;
    let changes = other.changes();

    assert_eq!(
        fixture.commit_change(build_message(1, "hello")).await,
        COMMITTED
    );

    wait_until("a change notification", async || {
        changes.has_changed().unwrap()
    })
    .await;
    let row = fixture.get_run(1).await;
    assert_eq!(
        (row.revision, row.updated_at, row.has_messages),
        (1, 1, true)
    );
    let worker = fixture.register_live_worker().await;
    assert_eq!(fixture.claim_numbers(worker, 1).await, [1]);
}

async fn message_page_is_bounded_by_bytes(fixture: StoreFixture) {
    fixture.commit_writes([build_creation(1)]).await;
    for size in [17 << 20, 1, 2] {
        let change = build_message(1, &"x".repeat(size));
        assert_eq!(fixture.commit_change(change).await, COMMITTED);
    }
    for expected_sizes in [&[17 << 20][..], &[1, 2], &[]] {
        let messages = fixture.load_messages(RunNumber(1), 9).await.unwrap();
        let sizes = Vec::from_iter(messages.iter().map(|message| message.bytes.len()));
        assert_eq!(sizes, expected_sizes);
        let ids = messages.iter().map(|message| message.id).collect();
        fixture
            .update_run(1, |write| write.consumed_message_ids = ids)
            .await;
    }
}

async fn oversized_change_is_refused_and_does_not_affect_its_batch(fixture: StoreFixture) {
    // The attachments share one allocation.
    let attachment = Attachment {
        bytes: vec![0; 1 << 20].into(),
        ..build_attachment(1, AttachmentKind::Blob)
    };
    let oversized = modify(build_creation(2), |write| {
        write.attachments.new = vec![attachment; 512]
    });
    let writes = [build_creation(1), oversized, build_creation(3)];

    let batch = writes.map(|write| build_change([write]).into());
    let results = fixture.commit(batch.into()).await;

    let [
        Ok(CommitOutcome::Committed),
        Err(error),
        Ok(CommitOutcome::Committed),
    ] = &results[..]
    else {
        panic!("{results:?}")
    };
    std::assert_matches!(error, StoreError::TooLarge { .. });
    assert!(error.to_string().contains("limit of 512 MiB"), "{error}");
    assert_eq!(fixture.load_run(&format_run_id(2)).await, Ok(None));
}

fn strip_numbers(revisions: Vec<Option<(RunNumber, u64)>>) -> Vec<Option<u64>> {
    revisions.into_iter().map(|entry| Some(entry?.1)).collect()
}
