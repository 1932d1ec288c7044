//! The tokens that one request counts.

use std::assert_matches;
use std::time::Duration;

use serde_json::{Value, json};
use staterail::Usage;
use staterail::llm::{Bundle, LlmError, Model, OnText, Provider, Reply, Request};
use staterail_tests::provider::{APIS, Api, Finish, MockResponse, MockServer};

use crate::llm::compatible_servers::build_chunk;
use crate::llm::fixture::{AttemptFixture, Draft, VALID_REPLY, ask_once};

/// The usage of a valid reply that `frames` follow.
async fn count_usage(frames: &[Value]) -> (u64, u64) {
    let answer = build_chunk(json!({ "content": VALID_REPLY }), "stop");
    let mock = MockServer::start(
        Api::Compatible,
        [MockResponse::Frames([&[answer], frames].concat())],
    )
    .await;
    let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
    draft.unwrap();
    (record.usage.input_tokens, record.usage.output_tokens)
}

#[tokio::test]
async fn every_usage_format_gives_the_same_totals() {
    let formats = [
        (
            "OpenAI",
            json!({ "prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500, "completion_tokens_details": { "reasoning_tokens": 480 } }),
        ),
        (
            "LiteLLM",
            json!({ "prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500, "cache_read_input_tokens": 900, "prompt_tokens_details": { "cached_tokens": 900 } }),
        ),
        (
            "DeepSeek",
            json!({ "prompt_tokens": 1000, "completion_tokens": 500, "prompt_cache_hit_tokens": 900, "prompt_cache_miss_tokens": 100 }),
        ),
        (
            "xAI",
            json!({ "prompt_tokens": 1000, "completion_tokens": 300, "total_tokens": 1500, "completion_tokens_details": { "reasoning_tokens": 200 } }),
        ),
        (
            "reasoning only in the total",
            json!({ "prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1500 }),
        ),
        (
            "reasoning in no total",
            json!({ "prompt_tokens": 1000, "completion_tokens": 20, "reasoning_tokens": 480 }),
        ),
        (
            "cache in no total",
            json!({ "prompt_tokens": 8, "completion_tokens": 500, "total_tokens": 508, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 92 }),
        ),
        (
            "cache only in the total",
            json!({ "prompt_tokens": 700, "completion_tokens": 500, "total_tokens": 1500, "cache_read_input_tokens": 300 }),
        ),
        (
            "two names for a count",
            json!({ "prompt_tokens": 1000, "input_tokens": 1000, "completion_tokens": 500, "output_tokens": 500 }),
        ),
        (
            "other JSON types",
            json!({ "prompt_tokens": "1000", "completion_tokens": 500.0, "total_tokens": null, "prompt_tokens_details": null }),
        ),
    ];
    for (name, usage) in formats {
        assert_eq!(
            count_usage(&[json!({ "usage": usage })]).await,
            (1000, 500),
            "{name}"
        );
    }
    let counts = |input, output| json!({ "prompt_tokens": input, "completion_tokens": output });
    for frames in [
        vec![json!({ "x_groq": { "usage": counts(1000, 500) } })],
        vec![json!({ "choices": [{ "usage": counts(1000, 500) }] })],
        [counts(1000, 1), counts(1000, 500), counts(0, 0)]
            .map(|usage| json!({ "usage": usage }))
            .into(),
    ] {
        assert_eq!(count_usage(&frames).await, (1000, 500), "{frames:?}");
    }
}

#[tokio::test]
async fn missing_or_zero_counts_are_estimated() {
    for usage in [
        json!(null),
        json!({}),
        json!({ "prompt_tokens": 0, "completion_tokens": -1 }),
    ] {
        let (input_tokens, output_tokens) = count_usage(&[json!({ "usage": usage })]).await;
        assert!(input_tokens > 100 && output_tokens > 15, "{usage}");
    }
    let (input_tokens, output_tokens) =
        count_usage(&[json!({ "usage": { "prompt_tokens": 77 } })]).await;
    assert!(input_tokens == 77 && output_tokens > 15);
}

#[tokio::test]
async fn stream_that_breaks_counts_its_input_text_and_reasoning() {
    let long_text = "word ".repeat(1000);
    for api in APIS {
        for (reasoning, text) in [
            (long_text.clone(), String::new()),
            (String::new(), long_text.clone()),
        ] {
            let response = MockResponse::Stream {
                reasoning,
                text,
                finish: Finish::Disconnect,
            };
            let mock = MockServer::start(api, [response]).await;
            let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
            assert_matches!(draft, Err(LlmError::Unavailable { .. }), "{api:?}");
            let Usage {
                input_tokens,
                output_tokens,
            } = record.usage;
            assert!(
                input_tokens >= 100 && output_tokens >= 1000,
                "{api:?}: {:?}",
                record.usage
            );
        }
    }
}

#[tokio::test]
async fn request_that_may_have_been_processed_counts_its_input() {
    for response in [
        MockResponse::status(504, &[]),
        MockResponse::Frames(Vec::new()),
    ] {
        let mock = MockServer::start(Api::OpenAi, [response]).await;
        let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
        assert!(draft.is_err() && record.usage.input_tokens > 100);
    }
}

struct SilentProvider;

#[async_trait::async_trait]
impl Provider for SilentProvider {
    fn name(&self) -> &str {
        "silent"
    }

    async fn complete(&self, _: &Request, _: OnText<'_>) -> Reply {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn timeout_counts_hidden_reasoning_up_to_the_output_limit() {
    for (seconds, expected_output_tokens) in [(10, 2000), (60, 5000)] {
        let (model, attempt) = (
            Model::new(SilentProvider).max_output_tokens(5000),
            AttemptFixture::start().await,
        );
        let call = model.ask::<Draft, _>(&attempt.io, Bundle::new("1234567890".repeat(100)));
        tokio::time::timeout(Duration::from_secs(seconds), call)
            .await
            .unwrap_err();
        let usage = attempt.finish().await.usage;
        assert!(usage.input_tokens > 1000);
        assert_eq!(usage.output_tokens, expected_output_tokens);
    }
}
