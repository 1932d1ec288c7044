//! Histories as files, replayed with no store.

use std::assert_matches;
use std::io::{self, Read};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use staterail::Error;
use staterail::engine::{Replay, Verdict, Workflows};
use staterail_tests::services::*;
use staterail_tests::{corrupt_bytes, store};

use super::batch;
use super::orders::*;

fn workflows() -> Workflows {
    Workflows::new().migration::<v1::Order, v2::Order>()
}

fn replay(file: impl AsRef<[u8]>) -> Result<Replay, Error> {
    workflows().replay(file.as_ref(), |_, _| {})
}

/// An order that is revised, migrated, charged and shipped.
async fn exported() -> String {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = second_release(store.url(), &services).open().await.unwrap();
    place(&engine, "a", Plan::Follow).await;
    send(&engine, "a", "revise", json!({"euros": 9})).await;
    send(&engine, "a", "ship", json!({"carrier": "Zoë's\nvan"})).await;
    assert!(migrate(&engine).await.is_complete());
    send(&engine, "a", "approve", Value::Null).await;
    took(&engine, "a", "ship").await;
    let mut file = Vec::new();
    let entries = engine.export("a", &mut file, |_, _| {}).await.unwrap();
    assert_eq!(entries, engine.show("a").await.unwrap().entries);
    String::from_utf8(file).unwrap()
}

#[tokio::test]
async fn a_file_replays_with_no_store_and_names_the_step_that_differs() {
    let file = exported().await;
    let lines: Vec<Value> = file
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(lines[2]["cause"]["fields"], json!({"euros": 9}));
    assert_eq!(replay(&file).unwrap().to_string(), "all 6 steps agree");

    let verdict = |workflows: Workflows| {
        workflows
            .replay(file.as_bytes(), |_, _| {})
            .unwrap()
            .verdict
    };
    let changed = verdict(Workflows::new().migration::<v1::Order, careless::Order>());
    assert_matches!(changed, Verdict::Differs { step: 3, .. });
    assert_matches!(verdict(Workflows::new()), Verdict::CannotVerify { .. });
}

#[tokio::test]
async fn a_long_history_goes_out_in_pages_and_holds_no_secret() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = batch::build(store.url(), &services).open().await.unwrap();
    batch::file(&engine, "a").await;
    for _ in 0..300 {
        send(&engine, "a", "write", json!({"line": "more"})).await;
    }
    let (path, mut told) = (store.directory().join("a.jsonl"), Vec::new());
    let out = std::fs::File::create(&path).unwrap();
    engine
        .export("a", out, |done, total| told.push((done, total)))
        .await
        .unwrap();
    assert_eq!(told, [(256, 301), (301, 301)]);

    for line in std::fs::read_to_string(&path).unwrap().lines() {
        let json: Value = serde_json::from_str(line).unwrap();
        let stored = STANDARD
            .decode(json["stored"].as_str().unwrap_or_default())
            .unwrap();
        assert!(!format!("{line}{}", String::from_utf8_lossy(&stored)).contains(batch::CARD));
    }
    let workflows = batch::build("no store", &services).into_workflows();
    assert_eq!(
        workflows.replay_file(&path).unwrap().to_string(),
        "all 301 steps agree"
    );
    let full = engine
        .export("a", &mut [0; 100][..], |_, _| {})
        .await
        .unwrap_err();
    assert!(full.to_string().contains("cannot write"), "{full}");
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let file = exported().await;
    for saved in [
        format!("\u{feff}{file}"),
        file.replace('\n', "\r\n"),
        format!("\n{}", file.replace('\n', " \t\n\n  ")),
        file.trim_end().to_owned(),
    ] {
        assert_eq!(replay(saved).unwrap(), replay(&file).unwrap());
    }
}

#[tokio::test]
async fn a_file_that_was_harmed_is_refused_with_the_line_and_the_cause() {
    let file = exported().await;
    let lines: Vec<_> = file.split_inclusive('\n').collect();
    let without = |line: usize| [&lines[..line], &lines[line + 1..]].concat().concat();
    let utf16: Vec<_> = file.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (corrupted, cause) in [
        (Vec::new(), "is empty"),
        (utf16, "line 1 is not UTF-8"),
        (file.replace('\n', "\r").into(), "line 1 ends in a lone CR"),
        (b"[1, 2]".to_vec(), "line 1 is not as `export` writes it"),
        (
            file.replace(r#""euros":9"#, r#""euros":8"#).into(),
            "line 3 was edited",
        ),
        (without(0).into(), "line 1 is not a header"),
        (without(1).into(), "line 2 is out of order"),
        (without(3).into(), "line 4 is out of order"),
        (without(lines.len() - 1).into(), "truncated"),
        (file.repeat(2).into(), "comes after the footer"),
        (sealed(r#""staterail_history":4}"#).into(), "is of format 4"),
    ] {
        let error = replay(corrupted).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    let missing = workflows().replay_file("no/such.jsonl").unwrap_err();
    assert!(
        missing
            .to_string()
            .contains("no/such.jsonl cannot be opened"),
        "{missing}"
    );
}

#[test]
fn a_line_that_never_ends_is_given_up_on() {
    let mut endless = io::repeat(b'{').take(u64::MAX);
    let error = workflows().replay(&mut endless, |_, _| {}).unwrap_err();
    assert!(
        error.to_string().contains("line 1 is longer than"),
        "{error}"
    );
    assert!(u64::MAX - endless.limit() < 129 << 20);
}

/// A line with a checksum that fits `rest`.
fn sealed(rest: &str) -> String {
    let check = xxhash_rust::xxh3::xxh3_64(rest.as_bytes());
    format!("{{\"check\":\"{check:016x}\",{rest}\n")
}

#[tokio::test]
async fn garbage_never_panics() {
    let file = exported().await;
    let (mut rng, mut refused, mut differ) = (fastrand::Rng::with_seed(5), 0, 0);
    for round in 0..3000 {
        let mut corrupted = file.clone().into_bytes();
        if round % 3 == 0 {
            corrupt_bytes(&mut corrupted, &mut rng);
        } else {
            // Under a checksum that fits, so that it reaches the decoders and the workflow.
            let line = file.split_inclusive('\n').nth(rng.usize(1..8)).unwrap();
            let json: Value = serde_json::from_str(line).unwrap();
            let mut stored = STANDARD.decode(json["stored"].as_str().unwrap()).unwrap();
            corrupt_bytes(&mut stored, &mut rng);
            let rest = format!(
                r#""seq":{},"stored":"{}"}}"#,
                json["seq"],
                STANDARD.encode(stored)
            );
            corrupted = file.replace(line, &sealed(&rest)).into();
        }
        match replay(corrupted) {
            Err(_) => refused += 1,
            Ok(replay) => {
                assert!(
                    !replay.to_string().contains("panicked"),
                    "round {round}: {replay}"
                );
                differ += u32::from(!replay.agrees());
            }
        }
    }
    assert!(
        refused > 1000 && differ > 100,
        "{refused} refused, {differ} differ"
    );
}
