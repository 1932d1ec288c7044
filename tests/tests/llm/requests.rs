//! What each provider is sent.

use std::assert_matches;

use serde_json::{Value, json};
use staterail::llm::{Endpoint, LlmError};
use staterail_tests::process::rerun_with_environment;
use staterail_tests::provider::{APIS, Api, KEY, MockResponse, MockServer};

use crate::llm::fixture::{Draft, INSTRUCTIONS, VALID_REPLY, ask_once};

#[tokio::test]
async fn each_provider_gets_its_own_path_key_and_fields() {
    let chat = (
        "/v1/chat/completions",
        "authorization",
        "/messages/0/content",
        "/messages/1/content",
    );
    for api in APIS {
        let ((uri, key_header, system, user), limit, model) = match api {
            Api::OpenAi => (chat, "/max_completion_tokens", json!("gpt-6-luna")),
            Api::Compatible => (chat, "/max_tokens", json!("qwen3-max")),
            Api::Responses => (
                (
                    "/v1/responses",
                    "authorization",
                    "/instructions",
                    "/input/0/content",
                ),
                "/max_output_tokens",
                json!("gpt-6-cyber"),
            ),
            Api::Anthropic => (
                (
                    "/v1/messages",
                    "x-api-key",
                    "/system/0/text",
                    "/messages/0/content",
                ),
                "/max_tokens",
                json!("claude-sonnet-5-6"),
            ),
            Api::Gemini => (
                (
                    "/v1/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
                    "x-goog-api-key",
                    "/systemInstruction/parts/0/text",
                    "/contents/0/parts/0/text",
                ),
                "/generationConfig/maxOutputTokens",
                Value::Null,
            ),
        };
        let mock = MockServer::start(api, [MockResponse::text(VALID_REPLY)]).await;
        ask_once::<Draft>(&mock.connect().max_output_tokens(500))
            .await
            .0
            .unwrap();

        let request = &mock.requests()[0];
        let at = |pointer| {
            request
                .body
                .pointer(pointer)
                .unwrap_or_else(|| panic!("{api:?} lacks {pointer}"))
        };
        assert_eq!(request.uri, uri);
        assert!(request.headers[key_header].to_str().unwrap().ends_with(KEY));
        assert_eq!((&request.body["model"], at(limit)), (&model, &json!(500)));
        assert_eq!(request.body.get("reasoning_effort"), None);
        assert_eq!(at(user), r#"{"ticket":"Where is my \"order\"?"}"#);
        // The whole schema is in the prompt too, whatever the dialect leaves out.
        let system = at(system).as_str().unwrap();
        assert!(
            system.starts_with(INSTRUCTIONS) && system.contains(r#""maximum":1"#),
            "{system}"
        );
        if api == Api::Responses {
            assert_eq!(at("/store"), false);
        }
        if uri == chat.0 {
            assert_eq!(at("/response_format/json_schema/strict"), true);
            assert_eq!(at("/stream_options/include_usage"), true);
        }
    }
}

#[tokio::test]
async fn provider_key_is_sent_only_if_the_name_selects_that_provider() {
    let keys = [
        ("OPENAI_API_KEY", "openai-key\n"),
        ("ANTHROPIC_API_KEY", "anthropic-key"),
        ("GEMINI_API_KEY", ""),
        ("GOOGLE_API_KEY", "google-key"),
    ];
    if !rerun_with_environment(&keys) {
        return;
    }
    let cases = [
        (
            Api::OpenAi,
            "openai::gpt-6-luna",
            "authorization",
            Some("Bearer openai-key"),
        ),
        (
            Api::Anthropic,
            "anthropic::claude-sonnet-5-6",
            "x-api-key",
            Some("anthropic-key"),
        ),
        (
            Api::Gemini,
            "gemini::gemini-3.8-flash",
            "x-goog-api-key",
            Some("google-key"),
        ),
        (Api::Compatible, "gpt-6-luna", "authorization", None),
    ];
    for (api, name, header, expected_key) in cases {
        let mock = MockServer::start(api, [MockResponse::text(VALID_REPLY)]).await;
        let model = Endpoint::new(name).base_url(&mock.url).connect().unwrap();
        ask_once::<Draft>(&model).await.0.unwrap();
        let headers = &mock.requests()[0].headers;
        assert_eq!(
            headers.get(header).map(|key| key.to_str().unwrap()),
            expected_key
        );
    }
}

/// `connect` sends nothing, so no server is needed.
#[test]
fn environment_key_is_refused_over_plain_http() {
    if !rerun_with_environment(&[("LLM_API_KEY", KEY)]) {
        return;
    }
    let build_endpoint = |url: &str| Endpoint::new("qwen3").base_url(url);
    let unencrypted = build_endpoint("http://llm.invalid/v1");
    let error = unencrypted.clone().connect().unwrap_err().to_string();
    assert!(error.contains("LLM_API_KEY is not sent"), "{error}");
    assert!(unencrypted.key(KEY).connect().is_ok());
    assert!(build_endpoint("http://127.0.0.1/v1").connect().is_ok());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn base_url_variables_select_a_gateway() {
    let mock = MockServer::start_with(|_| MockResponse::status(404, &[])).await;
    let root = mock.url.strip_suffix("/v1").unwrap();
    let variables = [
        ("OPENAI_BASE_URL", &*mock.url),
        ("ANTHROPIC_BASE_URL", root),
        ("GOOGLE_GEMINI_BASE_URL", root),
        // A request that ignored those would end here too, and not at the provider.
        ("HTTPS_PROXY", root),
        ("NO_PROXY", ""),
    ];
    if rerun_with_environment(&variables) {
        for name in ["gpt-6-luna", "claude-sonnet-5-6", "gemini-3.8-flash"] {
            let model = Endpoint::new(name).key(KEY).connect().unwrap();
            let (result, _) = ask_once::<Draft>(&model).await;
            assert_matches!(result, Err(LlmError::Rejected { status: 404, .. }));
        }
        return;
    }
    let uris: Vec<_> = mock
        .requests()
        .into_iter()
        .map(|request| request.uri)
        .collect();
    let gemini_uri = "/v1beta/models/gemini-3.8-flash:streamGenerateContent?alt=sse";
    assert_eq!(uris, ["/v1/chat/completions", "/v1/messages", gemini_uri]);
}

#[tokio::test]
async fn openai_gets_max_completion_tokens_for_any_model_name() {
    for (name, api) in [
        ("openai::my-deployment", Api::OpenAi),
        ("openai::ft:gpt-6-luna:acme::1", Api::OpenAi),
        ("openai::gpt-5.5-pro", Api::Responses),
        ("openai-responses::gpt-6-luna", Api::Responses),
    ] {
        let mock = MockServer::start(api, [MockResponse::text(VALID_REPLY)]).await;
        let model = mock.connect_as(name).max_output_tokens(500);
        ask_once::<Draft>(&model).await.0.unwrap();
    }
}

/// Each server rejects a body that has the field, with the message.
#[tokio::test]
async fn rejected_parameter_is_replaced_once_and_remembered() {
    let cases = [
        (
            "/response_format/json_schema",
            400,
            "This response_format type is unavailable now",
            1,
        ),
        (
            "/response_format/json_schema",
            400,
            "This model does not support response format `json_schema`",
            1,
        ),
        (
            "/response_format/json_schema",
            500,
            "invalid JSON schema in format",
            1,
        ),
        (
            "/response_format",
            405,
            "response format is not supported for this model",
            2,
        ),
        (
            "/stream_options",
            422,
            "body: stream_options: Extra inputs are not permitted",
            1,
        ),
        (
            "/max_tokens",
            400,
            "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
            1,
        ),
    ];
    for (pointer, status, message, rejection_count) in cases {
        let mock = MockServer::start_with(move |request| match request.body.pointer(pointer) {
            Some(_) => MockResponse::error(status, json!({ "message": message })),
            None => MockResponse::text(VALID_REPLY),
        })
        .await;
        let model = mock.connect().max_output_tokens(500);
        for call_count in 1..=2 {
            let (draft, record) = ask_once::<Draft>(&model).await;
            assert_matches!(draft, Ok(_), "{message}");
            assert_eq!(record.usage, staterail_tests::provider::USAGE);
            assert_eq!(
                mock.requests().len(),
                rejection_count + call_count,
                "{message}"
            );
        }
        let last_body = mock.requests().pop().unwrap().body;
        assert!(
            last_body.to_string().contains("tokens\":500"),
            "{last_body}"
        );
    }
}

#[tokio::test]
async fn schema_that_is_too_complex_goes_in_the_prompt_alone() {
    for (api, message) in [
        (Api::Anthropic, "The compiled grammar is too large"),
        (Api::Gemini, "Request contains an invalid argument."),
        (Api::Responses, "Invalid schema for response_format 'Draft'"),
    ] {
        let responses = [
            MockResponse::error(400, json!({ "message": message })),
            MockResponse::text(VALID_REPLY),
            MockResponse::text(r#"{"value": true}"#),
        ];
        let mock = MockServer::start(api, responses).await;
        let model = mock.connect();
        ask_once::<Draft>(&model).await.0.unwrap();
        ask_once::<bool>(&model).await.0.unwrap();
        let has_schema = mock
            .requests()
            .into_iter()
            .map(|request| request.get_schema().is_some());
        assert_eq!(
            has_schema.collect::<Vec<_>>(),
            [true, false, true],
            "{api:?}"
        );
    }
}

#[tokio::test]
async fn server_that_rejects_every_format_gets_three_requests() {
    let error = || MockResponse::error(400, json!({ "message": "unsupported schema" }));
    let mock = MockServer::start_with(move |_| error()).await;
    let (result, _) = ask_once::<Draft>(&mock.connect()).await;
    assert_matches!(result, Err(LlmError::Rejected { status: 400, .. }));
    assert_eq!(mock.requests().len(), 3);
}

#[tokio::test]
async fn model_that_needs_the_responses_api_is_switched_to_it() {
    let mock = MockServer::start_with(|request| match &*request.uri {
        "/v1/responses" => MockResponse::text(VALID_REPLY).render(Api::Responses),
        _ => MockResponse::error(
            404,
            json!({ "message": "This model is only supported in v1/responses" }),
        ),
    })
    .await;
    ask_once::<Draft>(&mock.connect_as("openai::gpt-next"))
        .await
        .0
        .unwrap();
}

#[tokio::test]
async fn default_output_limit_is_lowered_for_a_smaller_model() {
    let responses = [
        MockResponse::error(
            400,
            json!({ "message": "max_tokens: 64000 > 32000, which is the maximum" }),
        ),
        MockResponse::text(VALID_REPLY),
    ];
    let mock = MockServer::start(Api::Anthropic, responses).await;
    ask_once::<Draft>(&mock.connect()).await.0.unwrap();
    assert_eq!(mock.requests()[1].body["max_tokens"], 32_000);
}
