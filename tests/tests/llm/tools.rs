//! Messages and native tool calls, in each provider's format.

use std::assert_matches;

use serde_json::{Value, json};
use staterail::data::Secret;
use staterail::llm::{
    Conversation, LlmError, Media, Message, Model, Part, Reply, Script, ToolCall, ToolChoice,
    ToolDefinition,
};
use staterail_tests::provider::{
    APIS, Api, Finish, MockResponse, MockServer, USAGE, check_request,
};

use crate::llm::chat_fixture::*;
use crate::llm::fixture::AttemptFixture;

fn get_messages_field(api: Api) -> &'static str {
    match api {
        Api::Responses => "input",
        Api::Gemini => "contents",
        _ => "messages",
    }
}

/// The field in which each API gets its reasoning back.
fn get_signature_field(api: Api) -> &'static str {
    match api {
        Api::OpenAi | Api::Compatible => "reasoning_content",
        Api::Responses => "encrypted_content",
        Api::Anthropic => "signature",
        Api::Gemini => "thoughtSignature",
    }
}

fn count_fields(body: &Value, name: &str) -> usize {
    body.to_string().matches(&format!("\"{name}\":")).count()
}

#[tokio::test]
async fn parallel_calls_results_and_signatures_round_trip_with_a_stable_prefix() {
    for api in APIS {
        let turns = [
            build_calling_turn,
            build_calling_turn,
            build_answering_turn,
            build_answering_turn,
        ];
        let mock = MockServer::start(api, turns.map(|build| build())).await;
        let (model, attempt) = (
            connect_with_tools(&mock, api),
            AttemptFixture::start().await,
        );
        let mut conversation = start_conversation();
        for _ in 0..2 {
            let message = take_turn(&model, &attempt, &mut conversation).await;
            let calls: Vec<_> = (message.tool_calls())
                .map(|call| (call.name.as_str(), call.arguments.as_str()))
                .collect();
            let expected = [
                ("get_weather", r#"{"city":"Oslo"}"#),
                ("get_weather", r#"{"city":"Rome"}"#),
                ("get_time", "{}"),
            ];
            assert_eq!(calls, expected, "{api:?}");
            assert_eq!(message.text(), "Let me check.");
            assert_matches!(&message.parts[0], Part::Reasoning { text, .. } if text == "I need both cities.");
            push_results(&mut conversation, &message);
        }
        assert_eq!(
            take_turn(&model, &attempt, &mut conversation).await.text(),
            ANSWER
        );
        conversation.push(Message::user("Thanks."));
        take_turn(&model, &attempt, &mut conversation).await;

        let bodies: Vec<_> = mock
            .requests()
            .into_iter()
            .map(|request| request.body)
            .collect();
        for (index, body) in bodies.iter().enumerate() {
            assert_eq!(
                count_fields(body, get_signature_field(api)),
                index,
                "{api:?}"
            );
        }
        let last = bodies[3].to_string();
        for expected in [
            "mild in Oslo",
            "the clock is broken",
            "A city name.",
            SYSTEM,
        ] {
            assert!(last.contains(expected), "{api:?} lacks {expected}");
        }
        assert!(!last.contains("skip_thought"));
        assert_eq!(last.contains("redacted_thinking"), api == Api::Anthropic);
        for pair in bodies.windows(2) {
            let [before, after] = [0, 1].map(|i| pair[i][get_messages_field(api)].to_string());
            assert!(
                after.starts_with(before.strip_suffix(']').unwrap()),
                "{api:?}"
            );
            assert_eq!(pair[0]["tools"].to_string(), pair[1]["tools"].to_string());
        }
        assert_eq!(attempt.finish().await.usage.total(), 4 * USAGE.total());
    }
}

#[tokio::test]
async fn mock_rejects_an_unmatched_result_and_a_missing_signature() {
    for api in APIS {
        let mock = MockServer::start(api, [build_calling_turn(), build_answering_turn()]).await;
        let (model, attempt) = (
            connect_with_tools(&mock, api),
            AttemptFixture::start().await,
        );
        let mut conversation = start_conversation();
        let message = take_turn(&model, &attempt, &mut conversation).await;
        push_results(&mut conversation, &message);
        take_turn(&model, &attempt, &mut conversation).await;

        let valid = mock.requests().remove(1);
        let check_edited = |edit: &dyn Fn(&mut Vec<Value>)| {
            let mut request = valid.clone();
            edit(
                request.body[get_messages_field(api)]
                    .as_array_mut()
                    .unwrap(),
            );
            check_request(api, &request)
        };
        assert_eq!(check_edited(&|_| {}), Ok(()));
        assert!(
            check_edited(&|messages| _ = messages.pop()).is_err(),
            "{api:?}"
        );
        let repeat_result =
            |messages: &mut Vec<Value>| messages.push(messages.last().unwrap().clone());
        assert!(check_edited(&repeat_result).is_err(), "{api:?}");
        let signed_part = match api {
            Api::OpenAi | Api::Compatible => continue,
            Api::Responses => "",
            Api::Anthropic => "/content/0",
            Api::Gemini => "/parts/1",
        };
        let remove_signature = |messages: &mut Vec<Value>| {
            let part = messages[1]
                .pointer_mut(signed_part)
                .unwrap()
                .as_object_mut();
            part.unwrap().remove(get_signature_field(api)).unwrap();
        };
        assert!(check_edited(&remove_signature).is_err(), "{api:?}");
    }
}

#[tokio::test]
async fn conversation_continues_on_any_other_provider() {
    let attempt = AttemptFixture::start().await;
    let mut conversation = start_conversation();
    for api in APIS.into_iter().rev().chain(APIS) {
        let mock = MockServer::start(api, [build_calling_turn()]).await;
        let message = take_turn(&connect_with_tools(&mock, api), &attempt, &mut conversation).await;
        push_results(&mut conversation, &message);
    }
    assert_eq!(conversation.messages().len(), 41);
}

#[tokio::test]
async fn anthropic_gets_no_signature_that_a_new_system_prompt_invalidated() {
    let turns = [build_calling_turn(), build_answering_turn()];
    let mock = MockServer::start(Api::Anthropic, turns).await;
    let (model, attempt) = (mock.connect(), AttemptFixture::start().await);
    let mut conversation = start_conversation();
    let message = take_turn(&model, &attempt, &mut conversation).await;
    push_results(&mut conversation, &message);
    let turn = model.chat(&attempt.io, &conversation).system("Be brief.");
    turn.tools(list_tools()).await.unwrap();
    assert_eq!(count_fields(&mock.requests()[1].body, "signature"), 0);
}

#[tokio::test]
async fn rejected_signature_is_dropped_for_that_request_only() {
    let message = "messages.1.content.0: Invalid `signature` in `thinking` block";
    let responses = [
        build_calling_turn(),
        MockResponse::error(
            400,
            json!({ "type": "invalid_request_error", "message": message }),
        ),
        MockResponse::text(ANSWER),
        MockResponse::text(ANSWER),
    ];
    let mock = MockServer::start(Api::Anthropic, responses).await;
    let (model, attempt) = (mock.connect(), AttemptFixture::start().await);
    let mut conversation = start_conversation();
    let message = take_turn(&model, &attempt, &mut conversation).await;
    push_results(&mut conversation, &message);
    for _ in 0..2 {
        take_turn(&model, &attempt, &mut conversation.clone()).await;
    }
    let counts: Vec<_> = (mock.requests().iter())
        .map(|request| count_fields(&request.body, "signature"))
        .collect();
    assert_eq!(counts, [0, 1, 0, 1]);
}

#[tokio::test]
async fn openai_reasoning_model_with_tools_moves_to_the_responses_api() {
    let mock = MockServer::start_with(|request| match check_request(Api::Responses, request) {
        Ok(()) => MockResponse::text(ANSWER).render(Api::Responses),
        Err(_) => {
            let message = "Function tools with reasoning_effort are not supported for gpt-6-luna";
            MockResponse::error(400, json!({ "message": message }))
        }
    })
    .await;
    let (model, attempt) = (
        mock.connect_as("openai::gpt-6-luna"),
        AttemptFixture::start().await,
    );
    for _ in 0..2 {
        take_turn(&model, &attempt, &mut start_conversation()).await;
    }
    let uris: Vec<_> = mock
        .requests()
        .into_iter()
        .map(|request| request.uri)
        .collect();
    assert_eq!(
        uris,
        ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    );
}

#[tokio::test]
async fn irregular_history_with_media_is_valid_on_every_provider() {
    let calls = ["first", "second"].map(|id| ToolCall::new(id, "get_weather", "{\"city\": "));
    let mut calling = Message::assistant(" ");
    calling.parts.extend(calls.clone().map(Part::ToolCall));
    let (image, pdf) = (Media::new(PNG).unwrap(), Media::new(*b"%PDF-1.7").unwrap());
    let conversation = Conversation::from_iter([
        Message::assistant("Hello."),
        Message::user(""),
        Message::assistant(""),
        Message::user("Look.").with_media(pdf.clone()),
        calling,
        Message::user("Stop that."),
        Message::tool_error(&calls[1], "").with_media(image.clone()),
        Message::tool_result(&ToolCall::new("unknown", "get_time", "{}"), "unmatched"),
    ]);
    for api in APIS {
        let mock = MockServer::start(api, [MockResponse::text(ANSWER)]).await;
        let attempt = AttemptFixture::start().await;
        take_turn(
            &connect_with_tools(&mock, api),
            &attempt,
            &mut conversation.clone(),
        )
        .await;
        let body = mock.requests()[0].body.to_string();
        for expected in [
            &image.to_base64(),
            &pdf.to_base64(),
            "was interrupted",
            "Stop that.",
        ] {
            assert!(body.contains(expected), "{api:?} lacks {expected}");
        }
        assert!(!body.contains("unmatched"));
        let record = attempt.finish().await;
        assert_eq!(
            record.get_notes("left_out"),
            ["tool results without a call: 1"]
        );
    }
}

#[tokio::test]
async fn tool_choice_has_each_providers_form() {
    let attempt = AttemptFixture::start().await;
    for api in APIS {
        let (pointer, expected) = match api {
            Api::OpenAi | Api::Compatible => (
                "/tool_choice",
                json!(["none", "required", { "type": "function", "function": { "name": "get_time" } }]),
            ),
            Api::Responses => (
                "/tool_choice",
                json!(["none", "required", { "type": "function", "name": "get_time" }]),
            ),
            Api::Anthropic => (
                "/tool_choice",
                json!([{ "type": "none" }, { "type": "any" }, { "type": "tool", "name": "get_time" }]),
            ),
            Api::Gemini => (
                "/toolConfig/functionCallingConfig",
                json!([{ "mode": "NONE" }, { "mode": "ANY" }, { "mode": "ANY", "allowedFunctionNames": ["get_time"] }]),
            ),
        };
        let mock = MockServer::start(api, vec![MockResponse::text(ANSWER); 3]).await;
        let (model, conversation) = (connect_with_tools(&mock, api), start_conversation());
        for choice in [
            ToolChoice::None,
            ToolChoice::Required,
            ToolChoice::Named("get_time".into()),
        ] {
            let turn = model.chat(&attempt.io, &conversation).tools(list_tools());
            turn.tool_choice(choice).await.unwrap();
        }
        let sent: Value = (mock.requests().iter())
            .map(|request| request.body.pointer(pointer).cloned())
            .collect();
        assert_eq!(sent, expected);
    }
}

#[tokio::test]
async fn unfinished_reply_gives_an_error_and_no_message() {
    let (attempt, conversation) = (AttemptFixture::start().await, start_conversation());
    for api in APIS {
        let responses = [Finish::Length, Finish::Disconnect]
            .map(|finish| MockResponse::with_finish("{}", finish));
        let mock = MockServer::start(api, responses).await;
        let model = mock.connect();
        assert_eq!(
            model.chat(&attempt.io, &conversation).await,
            Err(LlmError::Truncated)
        );
        assert_matches!(
            model.chat(&attempt.io, &conversation).await,
            Err(LlmError::Unavailable { .. })
        );
    }
    let frame = json!({ "candidates": [{ "finishReason": "MALFORMED_FUNCTION_CALL" }] });
    let mock = MockServer::start(Api::Gemini, [MockResponse::Frames(vec![frame])]).await;
    assert_matches!(
        mock.connect().chat(&attempt.io, &conversation).await,
        Err(LlmError::Unavailable { .. })
    );
}

#[tokio::test]
async fn compatible_servers_calls_are_separated_without_indexes_or_ids() {
    let call = |city: &str| json!({ "function": { "name": "get_weather", "arguments": { "city": city } } });
    let with_id = |id: &str, city: &str| {
        let mut call = call(city);
        (call["index"], call["id"]) = (json!(0), json!(id));
        call
    };
    let attempt = AttemptFixture::start().await;
    for calls in [
        [call("Oslo"), call("Rome")],
        [with_id("a", "Oslo"), with_id("b", "Rome")],
    ] {
        for field in ["delta", "message"] {
            let frame =
                json!({ "choices": [{ field: { "tool_calls": calls }, "finish_reason": "stop" }] });
            let mock =
                MockServer::start(Api::Compatible, [MockResponse::Frames(vec![frame])]).await;
            let message = take_turn(&mock.connect(), &attempt, &mut start_conversation()).await;
            let [first, second] = message.tool_calls().collect::<Vec<_>>()[..] else {
                panic!("expected two calls in {message:?}")
            };
            assert_ne!(first.id, second.id);
            assert_eq!(
                second.parse_arguments::<WeatherQuery>().unwrap().city,
                "Rome"
            );
        }
    }
}

#[tokio::test]
async fn ollama_api_gets_tools_images_and_results() {
    let mock = MockServer::start_with(|request| {
        let call =
            json!({ "function": { "name": "get_weather", "arguments": { "city": "Oslo" } } });
        let message = json!({ "content": "", "tool_calls": [call] });
        MockResponse::raw(
            200,
            match &*request.uri {
                "/api/chat" => json!({ "message": message, "done": true, "done_reason": "stop" }),
                _ => json!({
                    "system_fingerprint": "fp_ollama",
                    "choices": [{ "message": message, "finish_reason": "tool_calls" }],
                }),
            },
        )
    })
    .await;
    let (model, attempt) = (mock.connect(), AttemptFixture::start().await);
    let mut conversation = start_conversation();
    let message = take_turn(&model, &attempt, &mut conversation).await;
    push_results(&mut conversation, &message);
    let image = Media::new(PNG).unwrap();
    conversation.push(Message::user("And here?").with_media(image.clone()));
    let message = take_turn(&model, &attempt, &mut conversation).await;
    assert_eq!(message.tool_calls().count(), 1);

    let request = mock.requests().remove(1);
    let messages = &request.body["messages"];
    assert_eq!(request.uri, "/api/chat");
    assert_eq!(request.body["tools"][1]["function"]["name"], "get_time");
    assert_eq!(
        messages[2]["tool_calls"][0]["function"]["arguments"]["city"],
        "Oslo"
    );
    assert_eq!(messages[3]["tool_name"], "get_weather");
    assert_eq!(messages[4]["images"], json!([image.to_base64()]));
}

#[tokio::test]
async fn invalid_call_fails_before_any_request() {
    #[derive(schemars::JsonSchema)]
    #[expect(dead_code)]
    struct Login {
        password: Secret<String>,
    }
    let (script, attempt) = (Script::default(), AttemptFixture::start().await);
    let (model, valid) = (Model::new(script.clone()), start_conversation());
    let define = |name: &str| ToolDefinition::new(name, "", json!({ "type": "object" }));
    let mut calling = Message::assistant("");
    calling
        .parts
        .push(Part::ToolCall(ToolCall::new("open", "get_time", "{}")));
    let unanswered = Conversation::from_iter([Message::user("Hi."), calling]);
    let answered = Conversation::from_iter([Message::user("Hi."), Message::assistant("Hello.")]);
    let empty = Conversation::new();
    let chat = |conversation| model.chat(&attempt.io, conversation);
    for (turn, expected) in [
        (
            chat(&valid).tools([define("get weather")]),
            "`get weather` must have a name",
        ),
        (
            chat(&valid).tools([define("a"), define("a")]),
            "`a` is defined twice",
        ),
        (
            chat(&valid).tools([ToolDefinition::for_type::<u8>("a", "")]),
            "must have a schema",
        ),
        (
            chat(&valid).tools([ToolDefinition::for_type::<Login>("a", "")]),
            "must be encrypted",
        ),
        (
            chat(&valid).tool_choice(ToolChoice::Named("a".into())),
            "not in `tools`",
        ),
        (
            chat(&valid).tool_choice(ToolChoice::Required),
            "`tools` is empty",
        ),
        (chat(&unanswered), "`open` has no result"),
        (chat(&answered), "must end with"),
        (chat(&empty), "has no message"),
    ] {
        assert_matches!(turn.await, Err(LlmError::Setup { reason }) if reason.contains(expected));
    }
    assert!(script.requests().is_empty());
    assert!(Media::new(*b"<svg/>").is_err());
    assert!(Media::new([PNG, &vec![0; 20 << 20]].concat()).is_err());
}

#[tokio::test]
async fn recording_plays_back_tool_calls_for_the_same_conversation_only() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("replies.jsonl");
    let attempt = AttemptFixture::start().await;
    let run = async |model: Model| {
        let mut conversation = start_conversation();
        let message = take_turn(&model, &attempt, &mut conversation).await;
        push_results(&mut conversation, &message);
        [
            message,
            take_turn(&model, &attempt, &mut conversation).await,
        ]
    };
    let script = Script::new([
        Reply::tool_call("get_weather", json!({ "city": "Oslo" })),
        Reply::text(ANSWER),
    ]);
    let recorded = run(Model::new(script).record(&path).unwrap()).await;
    assert_eq!(recorded[0].tool_calls().count(), 1);
    assert_eq!(run(Model::playback(&path).unwrap()).await, recorded);

    let (player, conversation) = (Model::playback(&path).unwrap(), start_conversation());
    let without_tools = player.chat(&attempt.io, &conversation).system(SYSTEM).await;
    assert_matches!(without_tools, Err(LlmError::Setup { reason }) if reason.contains("record again"));
}
