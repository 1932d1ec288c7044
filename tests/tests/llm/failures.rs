//! Failed requests, and settings that cannot work.

use std::assert_matches;
use std::time::Duration;

use serde_json::json;
use staterail::llm::{Bundle, Endpoint, LlmError};
use staterail::{Advice, Retryable, Usage};
use staterail_tests::provider::{APIS, Api, KEY, MockResponse, MockServer};

use crate::llm::fixture::{AttemptFixture, Draft, VALID_REPLY, ask_once};

async fn request_error(api: Api, response: MockResponse) -> LlmError {
    let mock = MockServer::start(api, [response]).await;
    let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
    let error = draft.unwrap_err();
    assert_eq!(mock.requests().len(), 1);
    // A content filter has read the prompt.
    let is_billed = matches!(error, LlmError::Refused { .. });
    assert_eq!(record.usage != Usage::default(), is_billed, "{error}");
    error
}

#[tokio::test]
async fn retry_after_is_read_as_seconds_or_a_date_and_capped() {
    let now = ("date", "Sat, 02 Jan 2027 12:00:00 GMT");
    let cases: [(&[_], _); 9] = [
        (&[("retry-after", "20")], Some(20_000)),
        (
            &[("retry-after", "2"), ("retry-after-ms", "1500")],
            Some(1500),
        ),
        (
            &[now, ("retry-after", "Sat, 02 Jan 2027 12:00:45 GMT")],
            Some(45_000),
        ),
        (
            &[now, ("retry-after", "Sat, 02 Jan 2027 11:00:00 GMT")],
            Some(0),
        ),
        (
            &[("retry-after", "99999999999999999999999")],
            Some(3_600_000),
        ),
        (&[("retry-after", "soon")], None),
        (&[("retry-after", "NaN")], None),
        (&[("retry-after", "-5")], None),
        (&[], None),
    ];
    for api in APIS {
        for (headers, millis) in cases {
            let retry_after = millis.map(Duration::from_millis);
            let error = request_error(api, MockResponse::status(429, headers)).await;
            assert_eq!(
                error,
                LlmError::RateLimited { retry_after },
                "{api:?} {headers:?}"
            );
            assert_eq!(
                error.advice(),
                retry_after.map_or(Advice::Retry, Advice::RetryAfter)
            );
        }
    }
}

#[tokio::test]
async fn gemini_gives_its_delay_in_the_body() {
    let delay =
        json!({ "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "12.5s" });
    let response = MockResponse::error(
        429,
        json!({ "code": 429, "status": "RESOURCE_EXHAUSTED", "details": [delay] }),
    );
    let advice = request_error(Api::Gemini, response).await.advice();
    assert_eq!(advice, Advice::RetryAfter(Duration::from_millis(12_500)));
}

#[tokio::test]
async fn only_transient_failures_are_retryable() {
    for api in APIS {
        for code in [400, 401, 403, 404, 413] {
            let error = request_error(api, MockResponse::status(code, &[])).await;
            assert_matches!(error, LlmError::Rejected { status, .. } if status == code,
                "{error}");
            assert_eq!(error.advice(), Advice::GiveUp);
        }
        for code in [408, 500, 503, 529] {
            let error = request_error(api, MockResponse::status(code, &[])).await;
            assert_eq!(
                error.to_string(),
                format!("the model is unavailable: status {code}: not now")
            );
            assert_eq!(error.advice(), Advice::Retry);
        }
    }
}

#[tokio::test]
async fn a_spent_quota_is_not_a_rate_limit() {
    let spend_limit = json!({ "type": "rate_limit_error", "details": { "error_code": "enforced_spend_limit_reached" } });
    for (api, error) in [
        (Api::OpenAi, json!({ "code": "insufficient_quota" })),
        (Api::Anthropic, spend_limit),
    ] {
        assert_eq!(
            request_error(api, MockResponse::error(429, error))
                .await
                .advice(),
            Advice::GiveUp
        );
    }
}

#[tokio::test]
async fn an_error_inside_a_stream_is_told_apart_too() {
    let event =
        |kind| MockResponse::Frames(vec![json!({ "type": "error", "error": { "type": kind } })]);
    let coded = |code| MockResponse::Frames(vec![json!({ "error": { "code": code } })]);
    let limited = LlmError::RateLimited { retry_after: None };
    assert_eq!(
        request_error(Api::Anthropic, event("rate_limit_error")).await,
        limited
    );
    assert_eq!(request_error(Api::Gemini, coded(429)).await, limited);
    assert_eq!(
        request_error(Api::Anthropic, event("overloaded_error"))
            .await
            .advice(),
        Advice::Retry
    );
    assert_eq!(
        request_error(Api::Compatible, coded(400)).await.advice(),
        Advice::GiveUp
    );
}

#[tokio::test]
async fn a_server_that_hangs_up_is_unavailable() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1?token=hunter2", listener.local_addr().unwrap());
    let model = Endpoint::new("local")
        .base_url(url)
        .key(KEY)
        .connect()
        .unwrap();
    let ((draft, _), ()) = tokio::join!(ask_once::<Draft>(&model), async {
        drop(listener.accept().await)
    });
    let error = draft.unwrap_err();
    assert_eq!(error.advice(), Advice::Retry);
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = MockServer::start(Api::Anthropic, [MockResponse::text(VALID_REPLY)]).await;
    let error = request_error(
        Api::Anthropic,
        MockResponse::status(307, &[("location", &elsewhere.url)]),
    )
    .await;
    assert_matches!(error, LlmError::Rejected { status: 307, .. }, "{error}");
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_providers_message_keeps_its_cause_and_loses_what_it_quotes() {
    let message = format!("Context too long near 'my card is 4242 4242' for key {KEY}.");
    let mock = MockServer::start(
        Api::OpenAi,
        [MockResponse::error(400, json!({ "message": message }))],
    )
    .await;
    let (model, attempt) = (mock.connect(), AttemptFixture::start().await);
    let bundle = Bundle::new("Write.").with("ticket", "Hello, my card is 4242 4242, thanks");
    let reason = "Context too long near '…' for key ….".into();
    assert_eq!(
        model.ask::<Draft, _>(&attempt.io, bundle).await,
        Err(LlmError::Rejected {
            status: 400,
            reason
        })
    );
}

/// `connect` sends nothing, so none of these addresses is contacted.
#[test]
fn bad_settings_are_refused_with_the_fix() {
    let local = || Endpoint::new("local").base_url("http://127.0.0.1/v1");
    let cases = [
        (Endpoint::new("llama3"), "give its server's base URL"),
        (local().base_url("localhost:8080"), "must look like"),
        (local().key("two words"), "holds a space"),
        (Endpoint::new("gpt-6-luna").key(" "), "set OPENAI_API_KEY"),
        (
            Endpoint::new("claude-sonnet-5-6").key(""),
            "set ANTHROPIC_API_KEY",
        ),
        (
            Endpoint::new("gemini-3.8-flash").key(""),
            "set GEMINI_API_KEY",
        ),
        (
            Endpoint::new("openai::gpt-6-luna")
                .base_url("http://proxy.invalid/v1")
                .key(KEY),
            "use an https URL",
        ),
    ];
    for (endpoint, fix) in cases {
        let error = endpoint.connect().unwrap_err().to_string();
        assert!(error.contains(fix), "{error}");
    }
}

/// The name of the variant of `error`, as it is stored.
fn get_variant_name(error: &LlmError) -> String {
    let stored = serde_json::to_value(error).unwrap();
    stored.as_object().unwrap().keys().next().unwrap().clone()
}

#[tokio::test]
async fn documented_errors_get_their_variants() {
    let with_message = |message: &str| json!({ "message": message });
    let anthropic =
        |code: &str| json!({ "type": "rate_limit_error", "details": { "error_code": code } });
    let cases = [
        (429, anthropic("contract_spend_limit_reached"), "rejected"),
        (
            429,
            anthropic("schema_compilation_rate_limit_exceeded"),
            "rate_limited",
        ),
        (429, anthropic("ramp_limit_exceeded"), "rate_limited"),
        (
            400,
            with_message("Grammar compilation rate limit exceeded."),
            "rate_limited",
        ),
        (
            429,
            json!({ "type": "exceeded_current_quota_error" }),
            "rejected",
        ),
        (
            429,
            with_message("Quota exceeded for metric: requests, limit: 0, model: x"),
            "rejected",
        ),
        (
            429,
            with_message("Quota exceeded for metric: requests, limit: 0.5"),
            "rate_limited",
        ),
        (
            429,
            with_message("Rate limit reached on tokens per min (TPM): Limit 30000"),
            "rate_limited",
        ),
        (
            429,
            with_message("Request too large for x on tokens per min (TPM)"),
            "context_overflow",
        ),
        (
            413,
            json!({ "type": "request_too_large" }),
            "context_overflow",
        ),
        (
            400,
            json!({ "code": "context_length_exceeded" }),
            "context_overflow",
        ),
        (
            400,
            with_message("prompt is too long: 210000 tokens > 200000 maximum"),
            "context_overflow",
        ),
        (
            400,
            with_message(
                "The input token count (9) exceeds the maximum number of tokens allowed (8).",
            ),
            "context_overflow",
        ),
        (
            400,
            with_message("This model's maximum context length is 4096 tokens."),
            "context_overflow",
        ),
        (
            400,
            json!({ "type": "exceed_context_size_error" }),
            "context_overflow",
        ),
        (
            500,
            json!("the input length exceeds the context length"),
            "context_overflow",
        ),
        (400, json!({ "code": "content_filter" }), "refused"),
        (
            400,
            json!({ "code": "content_policy_violation" }),
            "refused",
        ),
        (402, with_message("Insufficient Balance"), "rejected"),
    ];
    for (status, body, expected) in cases {
        let error = request_error(Api::Compatible, MockResponse::error(status, body.clone())).await;
        assert_eq!(get_variant_name(&error), expected, "{body}");
    }
}

#[tokio::test]
async fn should_retry_header_overrides_the_status() {
    for (status, header, expected) in [
        (500, "false", Advice::GiveUp),
        (429, "false", Advice::GiveUp),
        (400, "true", Advice::Retry),
    ] {
        let response = MockResponse::status(status, &[("x-should-retry", header)]);
        assert_eq!(
            request_error(Api::Anthropic, response).await.advice(),
            expected
        );
    }
}

#[tokio::test]
async fn error_body_of_any_form_gives_its_cause() {
    let raw = json!({ "error": { "message": "region is closed" } }).to_string();
    let validation = json!([{ "loc": ["body", "model"], "msg": "Field required", "input": "PIN" }]);
    let cases = [
        ("404 page not found\n".to_owned(), "404 page not found"),
        (json!({ "detail": "Not Found" }).to_string(), "Not Found"),
        (
            json!({ "detail": validation }).to_string(),
            "body: model: Field required",
        ),
        (
            json!({ "error": "no such model" }).to_string(),
            "no such model",
        ),
        (
            json!({ "object": "error", "message": "no such model" }).to_string(),
            "no such model",
        ),
        (
            json!([{ "error": { "message": "no such model" } }]).to_string(),
            "no such model",
        ),
        (
            json!({ "error": { "message": "Provider error", "metadata": { "raw": raw } } })
                .to_string(),
            "Provider error: region is closed",
        ),
        (String::new(), "no reason was given"),
    ];
    for (body, reason) in cases {
        let error = request_error(Api::Compatible, MockResponse::raw(404, body)).await;
        assert_eq!(
            error,
            LlmError::Rejected {
                status: 404,
                reason: reason.into()
            }
        );
    }
}

#[tokio::test]
async fn error_that_quotes_the_url_does_not_keep_its_credentials() {
    let mock =
        MockServer::start_with(|request| MockResponse::raw(404, format!("No {}", request.uri)))
            .await;
    let endpoint = Endpoint::new("local").base_url(format!("{}?token=hunter2", mock.url));
    let error = ask_once::<Draft>(&endpoint.key(KEY).connect().unwrap())
        .await
        .0
        .unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("No /v1/chat/completions?token=…"),
        "{error}"
    );
}
