//! The names of variants and fields in users' stores, files and JSON.
//!
//! Each text must deserialize, and serialize as the same text. That also pins the order of the
//! fields, by which checkpoints and histories store some of these types.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use staterail::data::{self, Blob, Citation, DataError, Log, Span};
use staterail::engine::{Park, Status};
use staterail::llm::{LlmError, Reply, Summary};
use staterail::{Doubt, EffectError, Outcome, Partial, Snapshot, Usage};

use crate::compatibility::fingerprint::Sample;

#[track_caller]
fn assert_round_trips<T: Serialize + DeserializeOwned>(texts: &[&str]) {
    for text in texts {
        let value: T = serde_json::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(serde_json::to_string(&value).unwrap(), *text);
    }
}

#[test]
fn outcome_names_are_unchanged() {
    assert_round_trips::<Doubt>(&[r#""crashed""#, r#""timed_out""#, r#""reported""#]);
    assert_round_trips::<Outcome<u32, String>>(&[
        r#"{"ok":1}"#,
        r#"{"err":{"error":"e"}}"#,
        r#"{"err":"timed_out"}"#,
        r#"{"err":"crashed"}"#,
        r#"{"err":{"operator":"reason"}}"#,
        r#"{"err":{"refused":"reason"}}"#,
        r#"{"unknown":"reported"}"#,
    ]);
    assert_round_trips::<EffectError>(&[r#"{"effect":"pay","failure":{"error":"e"}}"#]);
    assert_round_trips::<Partial<u32, String>>(&[r#"{"results":[{"Ok":1},{"Err":"crashed"}]}"#]);
    assert_round_trips::<Usage>(&[r#"{"input_tokens":1,"output_tokens":2}"#]);
}

#[test]
fn park_reason_names_are_unchanged() {
    assert_round_trips::<Park>(&[
        r#"{"in_doubt":{"effect":"pay","doubt":"crashed"}}"#,
        r#"{"unstorable":{"effect":"pay","why":"reason"}}"#,
        r#"{"step_failed":{"input":"pay","why":"reason"}}"#,
        r#"{"abandoned":{"effect":"pay"}}"#,
        r#"{"unreadable":"reason"}"#,
        r#""stuck""#,
    ]);
}

#[test]
fn status_names_are_unchanged() {
    for (status, name) in [
        (Status::Running, "running"),
        (Status::Waiting, "waiting"),
        (Status::Parked, "parked"),
        (Status::Done, "done"),
        (Status::Failed, "failed"),
        (Status::Terminated, "terminated"),
    ] {
        assert_eq!(
            (json!(status), status.to_string()),
            (json!(name), name.into())
        );
    }
}

#[test]
fn data_error_names_are_unchanged() {
    assert_round_trips::<DataError>(&[
        r#"{"TooLarge":{"path":"a","limit":1}}"#,
        r#"{"TooDeep":{"path":"a"}}"#,
        r#"{"Unstorable":{"path":"a","why":"reason"}}"#,
        r#"{"Unreadable":{"path":"a","why":"reason"}}"#,
        r#"{"LostField":{"path":"a"}}"#,
        r#""Damaged""#,
        r#""Missing""#,
        r#""NoKey""#,
        r#""BadKey""#,
        r#""UnknownKey""#,
        r#""Tampered""#,
        r#""Erased""#,
        r#"{"Unavailable":{"why":"reason"}}"#,
    ]);
}

#[test]
fn llm_names_are_unchanged() {
    assert_round_trips::<LlmError>(&[
        r#""truncated""#,
        r#"{"refused":{"reason":"r"}}"#,
        r#"{"invalid":{"problem":"p"}}"#,
        r#"{"rate_limited":{"retry_after":{"secs":1,"nanos":2}}}"#,
        r#"{"unavailable":{"reason":"r","retry_after":null}}"#,
        r#"{"rejected":{"status":400,"reason":"r"}}"#,
        r#"{"setup":{"reason":"r"}}"#,
    ]);
    assert_round_trips::<Reply>(&[
        r#"{"text":{"Ok":"text"},"usage":{"input_tokens":1,"output_tokens":2}}"#,
        r#"{"text":{"Err":"truncated"},"usage":null}"#,
    ]);
    assert_round_trips::<Citation>(&[r#"{"document":"faq","span":"1"}"#]);
    assert_round_trips::<Summary<String>>(&[
        r#"{"facts":[{"fact":"f","sources":[{"document":"faq","span":"1"}]}],"covers":1}"#,
    ]);
}

#[test]
fn snapshot_names_are_unchanged() {
    assert_round_trips::<Snapshot<Sample>>(&[
        r#"{"state":"Idle","context":1,"clock":5,"timers":{"expire":10,"restart":20},"counts":{"begin":1}}"#,
        r#"{"state":{"Active":"Planning"},"context":1,"awaited":["plan"]}"#,
        r#"{"state":{"Active":{"Working":["Sending","Delegated"]}},"context":1,"acted":["send"]}"#,
        r#"{"state":"Paused","context":1,"history":{"Active":{"state":{"Active":"Paying"},"acted":["pay"]}}}"#,
    ]);
}

/// Content is addressed by its hash, and replay compares digests of encoded snapshots.
#[test]
fn references_are_unchanged() {
    let mut log = Log::default();
    log.push(&"first".to_owned());
    log.push(&"second".to_owned());
    let references = (
        Blob::<String>::from("2 chairs"),
        log,
        Span::new("faq", "1", "2 chairs"),
    );
    let bytes = data::encode(&references).unwrap().bytes;
    let decoded: (Blob<String>, Log<String>, Span) = data::decode(&bytes).unwrap();

    let blob = json!({"$blob": "8b54ab86dd016d2719b1262e257c702b15624e5822d7220913e91f533035b14c"});
    let log = json!({"$log": {"len": 2, "head": "879e72e8006b6ab74ac5417d02bb83f1b0ad1e855f880210c6a1b3cde3732049"}});
    let span = json!({"citation": {"document": "faq", "span": "1"}, "text": blob});
    assert_eq!(json!(decoded), json!([blob, log, span]));
}
