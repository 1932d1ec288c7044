//! Attachments, and deleting the runs that claim_ttl_ms them.

use staterail::store::internal::AttachmentKind::{Blob, LogEntry, Secret};
use staterail::store::internal::*;
use staterail::store::*;

use crate::store::fixture::*;

on_every_store![
    log_loads_from_its_last_entry,
    erased_secret_stays_erased,
    run_holds_its_attachments_and_what_they_refer_to,
    deletion_that_spans_transactions_removes_all_data,
    attachment_is_deleted_with_its_last_holder,
    deletion_skips_live_runs_and_removes_all_data_of_others,
];

fn build_id(byte: u8) -> AttachmentId {
    AttachmentId([byte; 32])
}

fn build_finished_run(number: u64, new: Vec<Attachment>, refs: &[u8]) -> RunWrite {
    modify(build_creation(number), |write| {
        write.metadata.status = Status::Done;
        write.attachments = Attachments {
            new,
            refs: refs.iter().copied().map(build_id).collect(),
            ..Attachments::default()
        };
    })
}

/// Entries 1 to 3, the last first.
fn build_log() -> Vec<Attachment> {
    let parent = |entry| (entry > 1).then(|| build_id(entry - 1));
    [3, 2, 1]
        .map(|entry| Attachment {
            parent: parent(entry),
            ..build_attachment(entry, LogEntry)
        })
        .into()
}

async fn load_chain(fixture: &StoreFixture, end: u8, limit: u32) -> Vec<u8> {
    fixture
        .load_attachment_chain(build_id(end), limit)
        .await
        .unwrap()
        .concat()
}

async fn log_loads_from_its_last_entry(fixture: StoreFixture) {
    let twice = [build_log(), build_log()].concat();
    fixture
        .commit_writes([
            build_finished_run(1, Vec::new(), &[3, 3]),
            build_finished_run(2, twice, &[]),
        ])
        .await;

    assert_eq!(load_chain(&fixture, 3, u32::MAX).await, [3, 2, 1]);
    assert_eq!(load_chain(&fixture, 3, 2).await, [3, 2]);
    assert_eq!(load_chain(&fixture, 3, 0).await, [0; 0]);
    assert_eq!(load_chain(&fixture, 4, 1).await, [0; 0]);
}

async fn erased_secret_stays_erased(fixture: StoreFixture) {
    let blob = Attachment {
        referenced_ids: vec![build_id(2)],
        ..build_attachment(4, Blob)
    };
    let secrets = [3, 1, 2].map(|secret| build_attachment(secret, Secret));
    fixture
        .commit_writes([
            build_finished_run(1, [&secrets[..], &[blob]].concat(), &[]),
            build_finished_run(2, Vec::new(), &[4]),
        ])
        .await;
    let secret = |secret, byte| (build_id(secret), vec![byte]);
    assert_eq!(
        fixture.list_secrets(None, 2).await,
        Ok(vec![secret(1, 1), secret(2, 2)])
    );
    assert_eq!(
        fixture.list_secrets(Some(build_id(2)), 9).await,
        Ok(vec![secret(3, 3)])
    );
    assert_eq!(
        fixture.list_run_secrets(RunNumber(2)).await,
        Ok(vec![build_id(2)])
    );

    fixture
        .rewrite_secrets(vec![(build_id(1), Vec::new()), secret(2, 7), secret(4, 7)])
        .await
        .unwrap();
    fixture.rewrite_secrets(vec![secret(1, 7)]).await.unwrap();
    fixture
        .commit_writes([build_finished_run(3, secrets.into(), &[])])
        .await;

    assert_eq!(
        fixture.list_secrets(None, 9).await,
        Ok(vec![secret(2, 7), secret(3, 3)])
    );
    assert_eq!(
        fixture.list_run_secrets(RunNumber(1)).await,
        Ok(vec![build_id(2), build_id(3)])
    );
    assert_eq!(
        fixture.load_attachment_chain(build_id(1), 1).await,
        Ok(vec![Vec::new()])
    );
    assert_eq!(load_chain(&fixture, 4, 1).await, [4]);
}

async fn attachment_is_deleted_with_its_last_holder(fixture: StoreFixture) {
    let blob = Attachment {
        referenced_ids: vec![build_id(2)],
        ..build_attachment(4, Blob)
    };
    fixture
        .commit_writes([
            build_finished_run(1, build_log(), &[]),
            build_finished_run(2, vec![blob], &[]),
            build_finished_run(3, Vec::new(), &[4]),
        ])
        .await;

    for (run, expected) in [(1, &[1, 2, 4][..]), (2, &[1, 2, 4]), (3, &[])] {
        assert_eq!(fixture.delete_runs(&[RunNumber(run)]).await, Ok(1));
        let mut found = Vec::new();
        for attachment in 1..=4 {
            found.extend(load_chain(&fixture, attachment, 1).await);
        }
        assert_eq!(found, expected);
    }

    // No claim_ttl_ms is left over for one that takes a deleted one's number.
    fixture
        .commit_writes([build_finished_run(5, vec![build_attachment(5, Blob)], &[])])
        .await;
    assert_eq!(fixture.delete_runs(&[RunNumber(5)]).await, Ok(1));
    assert_eq!(load_chain(&fixture, 5, 1).await, [0; 0]);
}

async fn deletion_skips_live_runs_and_removes_all_data_of_others(fixture: StoreFixture) {
    let done = |run| build_finished_run(run, Vec::new(), &[]);
    let worker = fixture.register_live_worker().await;
    fixture
        .commit_writes([
            build_creation(1),
            modify(done(2), |write| write.parent_id = Some(format_run_id(1))),
            modify(done(3), |write| write.metadata.owner = Some(worker)),
            modify(done(4), |write| write.metadata.due_at = Some(1)),
            modify(done(5), |write| write.parent_id = Some(format_run_id(6))),
            modify(done(6), |write| {
                write.history = (0..100).map(|seq| build_entry(6, seq)).collect();
                write.dedup_records = vec![("key".into(), b"answer".into())];
                write.chunks = vec![Chunk {
                    group_id: 1,
                    index: 0,
                    bytes: b"chunk".into(),
                }];
            }),
        ])
        .await;

    assert_eq!(
        fixture
            .delete_runs(&[1, 2, 3, 4, 5, 6, 7].map(RunNumber))
            .await,
        Ok(2)
    );

    let listed = fixture.list_runs(&Filter::default()).await.unwrap();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|run| run.number.0)),
        [4, 3, 2, 1]
    );
    fixture.commit_writes([build_creation(6)]).await;
    assert_eq!(fixture.load_seqs(6, 0, Direction::Forward, 999).await, [0]);
    assert_eq!(
        fixture.get_dedup_record(RunNumber(6), "key").await,
        Ok(None)
    );
    assert_eq!(fixture.load_chunks(RunNumber(6), 1).await, Ok(Vec::new()));
}

async fn run_holds_its_attachments_and_what_they_refer_to(fixture: StoreFixture) {
    let blob = Attachment {
        referenced_ids: vec![build_id(2)],
        ..build_attachment(4, Blob)
    };
    let attachments = [build_log(), vec![blob, build_attachment(5, Secret)]].concat();
    fixture
        .commit_writes([
            build_finished_run(1, attachments, &[]),
            build_finished_run(2, Vec::new(), &[4]),
        ])
        .await;

    for (run, requested, expected) in [
        (1, &[5, 3, 5][..], &[5, 3, 5][..]),
        (2, &[4], &[4]),
        (2, &[9, 5, 4, 3, 1, 2, 1], &[4, 1, 2, 1]),
        (2, &[], &[]),
        (3, &[1, 4], &[]),
    ] {
        let build_ids = |bytes: &[u8]| Vec::from_iter(bytes.iter().copied().map(build_id));
        let requested = build_ids(requested);
        let held = fixture
            .filter_held_attachments(RunNumber(run), &requested)
            .await;
        assert_eq!(held, Ok(build_ids(expected)), "run {run}");
    }
}

async fn deletion_that_spans_transactions_removes_all_data(fixture: StoreFixture) {
    let (run, mebibyte) = (RunNumber(1), vec![1; 1 << 20]);
    let log = (1..=6).map(|byte| Attachment {
        parent: (byte > 1).then(|| build_id(byte - 1)),
        bytes: mebibyte[..].into(),
        ..build_attachment(byte, LogEntry)
    });
    let write = modify(build_finished_run(1, log.collect(), &[]), |write| {
        write.checkpoint = mebibyte.repeat(5);
        write.history = Vec::from_iter((0..6).map(|seq| HistoryRow {
            seq,
            bytes: mebibyte.clone(),
        }));
        for index in 0..6 {
            write
                .dedup_records
                .push((index.to_string(), mebibyte.clone()));
            write.chunks.push(Chunk {
                group_id: 1,
                index,
                bytes: mebibyte.clone(),
            });
        }
    });
    let others = [
        build_finished_run(2, Vec::new(), &[]),
        build_finished_run(3, Vec::new(), &[1]),
    ];
    fixture
        .commit_writes([write].into_iter().chain(others))
        .await;

    assert_eq!(fixture.delete_runs(&[run, RunNumber(2)]).await, Ok(2));

    // A run with the same number would find any row that remains.
    fixture.commit_writes([build_creation(1)]).await;
    assert_eq!(fixture.load_seqs(1, 0, Direction::Forward, 9).await, [0]);
    assert_eq!(fixture.load_chunks(run, 1).await, Ok(Vec::new()));
    for byte in 1..=6 {
        let record = fixture.get_dedup_record(run, &(byte - 1).to_string()).await;
        assert!(record.unwrap().is_none());
        assert_eq!(load_chain(&fixture, byte, 1).await.is_empty(), byte > 1);
    }
}
