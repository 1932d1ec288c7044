//! The history files and the model recording of release 0.1, and the checksums of all fixtures.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::compatibility::fixture::{create_builder, get_fixture_path};
use crate::compatibility::services::MockServices;
use crate::compatibility::workflows::assistant::{Assistant, Conversation, QUESTION, assistant};

/// The XXH3 hash of each file. Never update one: see the fixtures' README.
const CHECKSUMS: &str = "\
0a585ecdfee600cb graph/facts.txt
a1097d62fb196bb6 graph/graph.json
d97cf9eabcc70ca1 histories/article-paused.jsonl
0f899fabd8c830b9 histories/assistant-drafted.jsonl
91dbe6296717d081 histories/batch-closed.jsonl
0395701a1369beac histories/job-looping.jsonl
3810c516abd3cd8f histories/order-expired.jsonl
1490b8befa238a1e histories/order-fork.jsonl
bf9423ee16fa6b33 histories/order-refused.jsonl
084c678c09372ffd histories/order-resolved.jsonl
2e13f1eff444dd06 histories/order-retried.jsonl
83fbc77c00c82664 histories/order-terminated.jsonl
d8b68f2f8fb3dfac histories/ticket-migrated.jsonl
5ba627b2d5baa320 histories/ticket-trimmed.jsonl
ac67366db8a1c810 postgres/dump.sql
a2855b611c0530da postgres/runs.jsonl
6056a5a6e84465ed postgres/tokens.json
3bb607536d3c41c3 recording.jsonl
75f0c449018a277e sqlite/runs.jsonl
290d5e9bedb3c9dc sqlite/store.sqlite
a63d6706d0ba58b6 sqlite/tokens.json
";

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .flat_map(|path| {
            if path.is_dir() {
                list_files(&path)
            } else {
                vec![path]
            }
        })
        .collect();
    files.sort();
    files
}

#[test]
fn fixtures_are_unmodified() {
    let root = get_fixture_path("");
    let mut checksums = String::new();
    for path in list_files(&root)
        .iter()
        .filter(|path| !path.ends_with("README.md"))
    {
        let name = path.strip_prefix(&root).unwrap().display().to_string();
        let checksum = xxh3_64(&fs::read(path).unwrap());
        checksums += &format!("{checksum:016x} {}\n", name.replace('\\', "/"));
    }
    assert_eq!(checksums, CHECKSUMS);
}

#[test]
fn history_files_replay() {
    let workflows = create_builder("memory:", &MockServices::default()).into_workflows();
    let mut step_count = 0;
    for path in list_files(&get_fixture_path("histories")) {
        let replay = workflows.replay_file(&path).unwrap();
        assert!(replay.agrees(), "{}: {replay}", path.display());
        step_count += replay.steps;
    }
    assert_eq!(step_count, 42);
}

/// A recording is keyed by a digest of each request, so this fails if the text that the library adds
/// to a prompt or to a repair message changes.
#[tokio::test]
async fn recording_plays_back() {
    let engine = create_builder("memory:", &MockServices::default())
        .open()
        .await
        .unwrap();
    let run = engine
        .start::<Assistant>("new", Conversation::default(), assistant::Idle)
        .await
        .unwrap();
    let run = run.ask(QUESTION.into()).await.unwrap();
    let mut updates = engine.subscribe(run.id(), 0).unwrap();
    while engine.show("new").await.unwrap().summary.states[0] == "Active" {
        updates.next().await.unwrap();
    }

    let view = engine.show("new").await.unwrap();
    let source = json!({"document": "faq", "span": "shipping"});
    let draft = json!({"text": "On Mondays.", "confidence": 4, "source": source});
    assert_eq!(view.state, json!({"Drafted": {"draft": draft}}));
}
