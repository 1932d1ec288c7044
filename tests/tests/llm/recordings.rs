//! Recording a model, and playing it back.

use std::assert_matches;
use std::fs;

use staterail::Engine;
use staterail::data::Secret;
use staterail::llm::{Bundle, LlmError, Model, Reply, Script};
use staterail_tests::provider::{Api, Finish, KEY, MockResponse, MockServer};

use crate::llm::fixture::{AttemptFixture, Draft, INSTRUCTIONS, VALID_REPLY, ask_once};

#[tokio::test]
async fn playback_repeats_values_repairs_failures_and_usage() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("replies.jsonl");
    let responses = [
        MockResponse::text("Oops"),
        MockResponse::text(VALID_REPLY),
        MockResponse::with_finish("{", Finish::Length),
    ];
    let mock = MockServer::start(Api::Anthropic, responses).await;
    let twice = async |model: Model| {
        let calls = [ask_once::<Draft>(&model).await, ask_once(&model).await];
        calls.map(|(result, record)| (result, record.usage))
    };
    let recorded = twice(mock.connect().record(&path).unwrap()).await;
    assert_matches!(recorded, [(Ok(_), _), (Err(LlmError::Truncated), _)]);

    let text = fs::read_to_string(&path).unwrap();
    assert!(!text.contains(KEY) && !text.contains(INSTRUCTIONS));
    // As Git or an editor on Windows may save it.
    fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"))).unwrap();
    assert_eq!(twice(Model::playback(&path).unwrap()).await, recorded);
    assert_eq!(mock.requests().len(), 3);

    let (unrecorded, _) = ask_once::<bool>(&Model::playback(&path).unwrap()).await;
    assert!(unrecorded.unwrap_err().to_string().contains("record again"));
}

#[test]
fn a_file_that_is_no_recording_is_neither_played_nor_overwritten() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\nmy notes").unwrap();
    assert!(
        Model::playback(&file)
            .unwrap_err()
            .to_string()
            .contains("line 2")
    );
    assert!(Model::new(Script::default()).record(&file).is_err());
    assert_eq!(fs::read_to_string(&file).unwrap(), "\nmy notes");
}

/// Asks for the name that belongs to `pin`, in an engine whose key repeats `key_byte`.
async fn ask_with_secret(
    model: &Model,
    key_byte: Option<u8>,
    pin: &str,
) -> Result<String, LlmError> {
    let mut builder = Engine::builder("memory:");
    if let Some(byte) = key_byte {
        builder = builder.secret_key([byte; 32].into());
    }
    let attempt = AttemptFixture::start_with(builder).await;
    let bundle = Bundle::new("Find the name.").secret("pin", &Secret::<String>::from(pin));
    model.ask(&attempt.io, bundle).await
}

#[tokio::test]
async fn call_with_a_secret_is_recorded_encrypted_or_not_at_all() {
    for key_byte in [Some(1), None] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("replies.jsonl");
        let replies = ["Jane Doe?", r#"{"value": "Jane Doe"}"#].map(Reply::text);
        let model = Model::new(Script::new(replies)).record(&path).unwrap();
        assert_eq!(
            ask_with_secret(&model, key_byte, "7391").await.unwrap(),
            "Jane Doe"
        );

        // A digest of the request would let a short secret be guessed.
        let text = fs::read_to_string(&path).unwrap();
        assert!(
            !text.contains("Jane") && !text.contains("request"),
            "{text}"
        );
        assert_eq!(text.lines().count(), 2);

        let player = Model::playback(&path).unwrap();
        for (other_key, pin) in [(Some(2), "7391"), (None, "7391"), (key_byte, "0000")] {
            let result = ask_with_secret(&player, other_key, pin).await;
            assert_matches!(result, Err(LlmError::Setup { reason }) if reason.contains("secret key"));
        }
        let played = ask_with_secret(&player, key_byte, "7391").await;
        assert_eq!(played.ok().as_deref(), key_byte.map(|_| "Jane Doe"));
    }
}
