//! What a call streams.

use serde_json::{Value, json};
use staterail::data::Secret;
use staterail::engine::{CallOutcome, Delta, Retraction};
use staterail::llm::{Bundle, Model, OnText, Provider, Reply, Request, Script, async_trait};
use staterail_tests::provider::{APIS, Api, MockResponse, MockServer};

use crate::llm::chat_fixture::*;
use crate::llm::fixture::{AttemptFixture, Draft, VALID_REPLY};

const COMPLETED: Delta = Delta::End(CallOutcome::Completed);

#[tokio::test]
async fn turn_streams_reasoning_text_and_calls_as_separate_deltas() {
    let attempt = AttemptFixture::start().await;
    for api in APIS {
        let mock = MockServer::start(api, [build_calling_turn()]).await;
        let model = connect_with_tools(&mock, api);
        let message = take_turn(&model, &attempt, &mut start_conversation()).await;
        let mut expected = vec![
            Delta::Begin,
            Delta::Reasoning("I need both cities.".into()),
            Delta::Text("Let me check.".into()),
        ];
        expected.extend(message.tool_calls().map(|call| Delta::ToolCall {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments: call.arguments.clone(),
        }));
        expected.push(COMPLETED);
        assert_eq!(attempt.take_deltas().await, expected, "{api:?}");
    }
}

#[tokio::test]
async fn leading_think_block_is_reasoning_however_it_is_split() {
    let attempt = AttemptFixture::start().await;
    for (reply, reasoning, text) in [
        (
            "\n<think>a <b é</think>\n\nUse <think>.",
            Some("a <b é"),
            "Use <think>.",
        ),
        ("<thin air", None, "<thin air"),
        ("<th", None, "<th"),
    ] {
        for chunk_length in [1, 3, 100] {
            let characters: Vec<_> = reply.chars().collect();
            let mut chunks: Vec<_> = (characters.chunks(chunk_length))
                .map(|chunk| json!({ "choices": [{ "delta": { "content": String::from_iter(chunk) } }] }))
                .collect();
            chunks.push(json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] }));
            let mock = MockServer::start(Api::Compatible, [MockResponse::Frames(chunks)]).await;
            let model = mock.connect();
            assert_eq!(
                take_turn(&model, &attempt, &mut start_conversation())
                    .await
                    .text(),
                text
            );
            let mut expected = vec![Delta::Begin];
            expected.extend(reasoning.map(|reasoning| Delta::Reasoning(reasoning.into())));
            expected.extend([Delta::Text(text.into()), COMPLETED]);
            assert_eq!(attempt.take_deltas().await, expected);
        }
    }
}

/// Streams its reply one character at a time.
struct CharacterProvider(String);

#[async_trait]
impl Provider for CharacterProvider {
    fn name(&self) -> &str {
        "characters"
    }

    async fn complete(&self, _: &Request, on_text: OnText<'_>) -> Reply {
        self.0
            .chars()
            .for_each(|character| on_text(character.encode_utf8(&mut [0; 4])));
        Reply::text(&self.0)
    }
}

async fn collect_partial_values(reply: String) -> Vec<Value> {
    let (attempt, model) = (
        AttemptFixture::start().await,
        Model::new(CharacterProvider(reply)),
    );
    let ask = model.ask::<Vec<Value>, _>(&attempt.io, Bundle::new("List."));
    ask.await.unwrap();
    let values = (attempt.take_deltas().await)
        .into_iter()
        .filter_map(|delta| match delta {
            Delta::PartialValue(value) => Some(value),
            Delta::Begin | Delta::End(_) => None,
            delta => panic!("unexpected {delta:?}"),
        });
    values.collect()
}

#[tokio::test]
async fn contract_streams_growing_values_and_no_raw_json() {
    let values = collect_partial_values(r#"{"value":[12,{"k":"a\"}"}]}"#.into()).await;
    let expected = json!([
        [], [12], [12, {}], [12, { "k": "" }], [12, { "k": "a" }], [12, { "k": "a\"" }], [12, { "k": "a\"}" }],
    ]);
    assert_eq!(Value::from(values), expected);

    let values = collect_partial_values(r#"{"value":["\ud83d\ude00"]}"#.into()).await;
    assert_eq!(Value::from(values), json!([[], [""], ["😀"]]));
    let values = collect_partial_values(r#"<think>{"value":[1]}</think>{"value":[]}"#.into()).await;
    assert_eq!(Value::from(values), json!([[]]));

    let long_list = json!(["a".repeat(50_000)]);
    let values = collect_partial_values(json!({ "value": long_list }).to_string()).await;
    assert!((100..400).contains(&values.len()), "{}", values.len());
    assert_eq!(values.last(), Some(&long_list));
}

#[tokio::test]
async fn repair_retracts_the_invalid_value_and_a_failure_ends_the_call() {
    let attempt = AttemptFixture::start().await;
    let script = Script::new([Reply::text(r#"{"text": 1}"#), Reply::text(VALID_REPLY)]);
    let model = Model::new(script);
    let ask = || model.ask::<Draft, _>(&attempt.io, Bundle::new("Write."));
    ask().await.unwrap();
    let expected = [
        Delta::Begin,
        Delta::PartialValue(json!({ "text": 1 })),
        Delta::Retract(Retraction::Call),
        Delta::PartialValue(serde_json::from_str(VALID_REPLY).unwrap()),
        COMPLETED,
    ];
    assert_eq!(attempt.take_deltas().await, expected);
    ask().await.unwrap_err();
    assert_eq!(
        attempt.take_deltas().await,
        [Delta::Begin, Delta::End(CallOutcome::Failed)]
    );
}

#[tokio::test]
async fn call_with_a_secret_streams_only_its_boundaries() {
    let response = MockResponse::Stream {
        reasoning: "The PIN is 7391.".into(),
        text: VALID_REPLY.into(),
        finish: staterail_tests::provider::Finish::Complete,
    };
    let mock = MockServer::start(Api::Anthropic, [response]).await;
    let attempt = AttemptFixture::start().await;
    let bundle = Bundle::new("Write.").secret("pin", &Secret::<String>::from("7391"));
    mock.connect()
        .ask::<Draft, _>(&attempt.io, bundle)
        .await
        .unwrap();
    assert_eq!(attempt.take_deltas().await, [Delta::Begin, COMPLETED]);
}
