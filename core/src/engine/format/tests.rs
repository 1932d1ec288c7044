//! Pins the stored form of the engine's records. Every expected value here is in users' stores.

use bytes::Bytes;
use serde::Serialize;

use super::checkpoint::{Checkpoint, StartDelay, StopReason, TimerBurst};
use super::encoding::{pack, unpack};
use super::history::{
    AttemptStats, EffectResults, HistoryRecord, RequestMetadata, StoredAttemptResult, StoredCrash,
    StoredEntry, StoredEvent, StoredInput,
};
use super::ids::{compute_idempotency_key, format_child_id, parse_item_index, parse_run_id};
use super::invocation::{
    CompensatedKeys, EffectItem, ItemStatus, QueuePlacement, ResultSource, StoredHeartbeat,
};
use super::messages::{DedupOutcome, ParentRef, RunMessage, WriteReservation};
use super::token::Token;
use super::usage::UsageCounts;
use super::visit::{Visit, filter_leaves};
use crate::engine::error::Park;
use crate::machine::Doubt;
use crate::store::{Name, RunNumber, WorkerId};

const RUN_NUMBER: RunNumber = RunNumber(1_800_000_000_000 << 21);

/// The stored names of enum values. MessagePack has each as a short string, alone or as the key of
/// a map with one entry.
fn list_tags<T: Serialize>(values: &[T]) -> Vec<String> {
    let read_tag = |value| {
        let bytes = pack(value);
        unpack(bytes.strip_prefix(&[0x81]).unwrap_or(&bytes)).unwrap()
    };
    values.iter().map(read_tag).collect()
}

fn create_event() -> StoredEvent {
    StoredEvent {
        name: "approve".into(),
        value: Bytes::new(),
        sender: RequestMetadata::default(),
    }
}

#[test]
fn history_variant_names_are_unchanged() {
    let (name, sender, bytes) = (Name::from("pay"), RequestMetadata::default, Bytes::new);
    let entries = [
        StoredEntry::Attempt {
            effect_name: name.clone(),
            invocation_id: 1,
            item_index: None,
            result: StoredAttemptResult::Crashed,
            stats: AttemptStats::new(1),
        },
        StoredEntry::Held(create_event()),
        StoredEntry::Refused {
            event_name: name.clone(),
            sender: sender(),
            reason: String::new(),
        },
        StoredEntry::Parked(Park::Stuck),
        StoredEntry::Resolved {
            effect_name: name.clone(),
            invocation_id: 1,
            item_index: None,
            result: bytes(),
            sender: sender(),
        },
        StoredEntry::Retried(sender()),
        StoredEntry::RetriedWithReason {
            sender: sender(),
            reason: String::new(),
        },
        StoredEntry::Terminated {
            sender: sender(),
            reason: String::new(),
        },
    ];
    assert_eq!(
        list_tags(&entries),
        [
            "a",
            "Held",
            "Refused",
            "Parked",
            "Resolved",
            "Retried",
            "RetriedWithReason",
            "Terminated"
        ]
    );

    let crashes = [StoredCrash::Panicked, StoredCrash::WorkerLost(Some(1))];
    assert_eq!(list_tags(&crashes), ["Panicked", "WorkerLost"]);

    let inputs = [
        StoredInput::Start,
        StoredInput::Event(create_event()),
        StoredInput::Outcome {
            effect_name: name.clone(),
            invocation_id: 1,
            attempt_count: 1,
            results: EffectResults::One(bytes()),
            stats: None,
        },
        StoredInput::Timer(name),
        StoredInput::Migration {
            from: (1, 1),
            sender: sender(),
        },
        StoredInput::Fork {
            run_id: "source".into(),
            seq: 0,
            sender: sender(),
        },
    ];
    assert_eq!(
        list_tags(&inputs),
        ["Start", "e", "", "t", "Migration", "Fork"]
    );

    let results = [
        StoredAttemptResult::Succeeded,
        StoredAttemptResult::Failed(bytes()),
        StoredAttemptResult::TimedOut,
        StoredAttemptResult::Crashed,
        StoredAttemptResult::Cancelled,
        StoredAttemptResult::Unstorable(String::new()),
        StoredAttemptResult::Unused(bytes()),
        StoredAttemptResult::Abandoned,
    ];
    assert_eq!(
        list_tags(&results),
        [
            "k",
            "Failed",
            "TimedOut",
            "Crashed",
            "Cancelled",
            "Unstorable",
            "Unused",
            "Abandoned"
        ]
    );
}

#[test]
fn checkpoint_variant_names_are_unchanged() {
    let statuses = [
        ItemStatus::Pending(0),
        ItemStatus::Claimed(WorkerId(1)),
        ItemStatus::InDoubt(Doubt::Crashed),
        ItemStatus::Unstorable(String::new()),
    ];
    assert_eq!(
        list_tags(&statuses),
        ["Pending", "Claimed", "InDoubt", "Lost"]
    );
    let reasons = [StopReason::Parked(Park::Stuck), StopReason::Terminated];
    assert_eq!(list_tags(&reasons), ["Parked", "Terminated"]);
    assert_eq!(list_tags(&[Park::CrashLoop]), ["crash_loop"]);
    let sources = [
        ResultSource::LastAttempt,
        ResultSource::Attempt(1),
        ResultSource::Operator,
    ];
    assert_eq!(list_tags(&sources), ["LastAttempt", "Attempt", "Operator"]);
}

#[test]
fn message_variant_names_are_unchanged() {
    let messages = [
        RunMessage::ChildEnded {
            parent: ParentRef {
                run_number: RUN_NUMBER,
                invocation_id: 1,
                item_index: 0,
            },
            ended_at: 0,
            result: Bytes::new(),
            attachment_ids: Vec::new(),
        },
        RunMessage::Abandoned,
        RunMessage::Reserved(WriteReservation {
            nonce: 1,
            expires_at: 0,
        }),
        RunMessage::ChildUsage {
            parent_number: RUN_NUMBER,
            usage: UsageCounts::default(),
        },
    ];
    assert_eq!(
        list_tags(&messages),
        ["Ended", "Abandoned", "Reserved", "ChildUsage"]
    );
    let outcomes = [
        DedupOutcome::Applied {
            seq: 1,
            visits: Vec::new(),
            output: None,
        },
        DedupOutcome::Held,
        DedupOutcome::Refused(String::new()),
    ];
    assert_eq!(list_tags(&outcomes), ["Applied", "Held", "Refused"]);
}

#[test]
fn trailing_default_fields_are_omitted() {
    let mut checkpoint = Checkpoint {
        entry_count: 2,
        last_id: 3,
        visits: vec![Visit::new("A", 3)],
        snapshot: Bytes::from_static(b"s"),
        ..Checkpoint::default()
    };
    assert_eq!(
        checkpoint.pack(),
        b"\x92\x96\x02\x00\x03\x00\x00\x91\x92\xa1A\x03\xc4\x01s"
    );

    (checkpoint.is_resumed, checkpoint.visits[0].amendment_id) = (true, 4);
    assert!(Checkpoint::unpack(&checkpoint.pack()).unwrap() == checkpoint);
}

#[test]
fn start_delay_and_timer_burst_keep_their_layout() {
    let delay = StartDelay {
        starts_at: 7,
        last_id: 2,
    };
    let burst = TimerBurst {
        timer_name: "t".into(),
        last_due_at: 9,
        firing_count: 3,
    };
    assert_eq!(pack(&(delay, burst)), b"\x92\x92\x07\x02\x93\xa1t\x09\x03");
}

#[test]
fn checkpoint_with_impossible_counts_is_refused() {
    let checkpoint = Checkpoint {
        entry_count: 1,
        last_snapshot_seq: 2,
        ..Checkpoint::default()
    };
    assert!(Checkpoint::unpack(&checkpoint.pack()).is_err());
}

#[test]
fn record_time_round_trips_before_and_after_the_run_was_created() {
    for timestamp in [0, 1_799_999_999_999, 1_800_000_000_000, 4_000_000_000_000] {
        let entry = StoredEntry::Parked(Park::Stuck);
        let bytes = HistoryRecord { timestamp, entry }.pack(RUN_NUMBER);
        assert_eq!(
            HistoryRecord::unpack(&bytes, RUN_NUMBER).unwrap().timestamp,
            timestamp
        );
    }
}

#[test]
fn empty_fan_out_results_stay_a_list() {
    let results = unpack(&pack(&EffectResults::Each(Vec::new()))).unwrap();
    assert!(matches!(results, EffectResults::Each(list) if list.is_empty()));
}

#[test]
fn token_resolves_only_in_its_own_run_and_visit() {
    let visits = [Visit::new("Open", 1), Visit::new("Open.Review", 2)];
    let text = Token::new(&"order".into(), RUN_NUMBER, &visits, "Open.Review").to_string();
    let token: Token = text.parse().unwrap();
    assert_eq!(token.resolve(RUN_NUMBER, &visits).unwrap().visit, visits[1]);
    assert!(
        token
            .resolve(RunNumber(RUN_NUMBER.0 + 1), &visits)
            .is_none()
    );
    let next_visits = [Visit::new("Open", 1), Visit::new("Open.Review", 3)];
    assert!(token.resolve(RUN_NUMBER, &next_visits).is_none());
}

#[test]
fn token_is_stale_if_a_restore_discarded_its_amendment() {
    let backup = [
        Visit::new("P", 1),
        Visit::new("P.A", 2),
        Visit::new("P.B", 3),
    ];
    let mut amended = backup.clone();
    amended[1].amendment_id = 4;
    let token = Token::new(&"order".into(), RUN_NUMBER, &amended, "P.A");
    assert!(token.resolve(RUN_NUMBER, &amended).is_some());
    assert!(token.resolve(RUN_NUMBER, &backup).is_none());
    let mut other_region_moved = backup;
    other_region_moved[2].id = 5;
    assert!(token.resolve(RUN_NUMBER, &other_region_moved).is_none());
}

#[test]
fn nested_child_ids_stay_valid_and_distinct() {
    let mut parent_id = "r".repeat(512);
    for _ in 0..200 {
        let [first, second] =
            [0, 1].map(|index| format_child_id(&parent_id, RUN_NUMBER, u64::MAX, index));
        assert!(first != second && first != parent_id);
        parent_id = parse_run_id(&first).unwrap().to_string();
    }
}

#[test]
fn idempotency_key_holds_its_item_index() {
    for index in [None, Some(0), Some(999_999)] {
        assert_eq!(
            parse_item_index(&compute_idempotency_key("a-1", RUN_NUMBER, 7, index)),
            index
        );
    }
}

#[test]
fn leaves_are_not_confused_by_a_common_prefix() {
    let states = ["P", "P.A", "P.A.X", "P.AB"].map(Name::from);
    assert_eq!(
        filter_leaves(&states).collect::<Vec<_>>(),
        [&states[2], &states[3]]
    );
}

#[test]
fn item_has_a_heartbeat_field_only_if_it_has_a_heartbeat() {
    let mut item = EffectItem::new(1, 2);
    assert_eq!(pack(&item), b"\x95\x01\x00\x00\x90\x81\xa7Pending\x02");
    item.heartbeat = Some(StoredHeartbeat {
        timestamp: 3,
        attempt_number: 4,
        progress: Bytes::from_static(&[5]),
    });
    assert_eq!(
        pack(&item),
        b"\x96\x01\x00\x00\x90\x81\xa7Pending\x02\x93\x03\x04\xc4\x01\x05"
    );
}

#[test]
fn queue_placement_is_a_key_and_a_priority() {
    let placement = QueuePlacement {
        partition: Some("a".into()),
        priority: 2,
    };
    assert_eq!(pack(&placement), b"\x92\xa1a\x02");
}

#[test]
fn compensated_keys_are_told_apart_by_their_length() {
    // The first two are a single effect's and a fan-out's keys, as format 2 wrote them.
    for (bytes, is_inline) in [
        (&[0x92, 7, 0xc0][..], true),
        (&[0x92, 7, 3], true),
        (&[0x93, 7, 3, 96], false),
    ] {
        let keys: CompensatedKeys = unpack(bytes).unwrap();
        assert_eq!(
            (keys.as_inline().is_some(), &pack(&keys)[..]),
            (is_inline, bytes)
        );
    }
}
