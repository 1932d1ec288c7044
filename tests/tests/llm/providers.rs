//! Options, fallback chains, middleware, spans and prices.

use std::assert_matches;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use staterail::engine::{CallOutcome, Delta, Retraction};
use staterail::llm::{
    Bundle, LlmError, Middleware, Model, Next, OnText, Options, Price, Prices, Provider,
    ReasoningEffort, Reply, Request, Script, async_trait,
};
use staterail_tests::process::rerun_with_environment;
use staterail_tests::provider::{APIS, Api, Finish, KEY, MockResponse, MockServer, USAGE};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::llm::chat_fixture::*;
use crate::llm::fixture::{AttemptFixture, Draft, VALID_REPLY, ask_once};

#[tokio::test]
async fn call_options_override_the_models_in_each_providers_form() {
    let (attempt, conversation) = (AttemptFixture::start().await, start_conversation());
    for api in APIS {
        let (effort_pointer, expected_efforts) = match api {
            Api::OpenAi | Api::Compatible => ("/reasoning_effort", ["minimal", "xhigh"]),
            Api::Responses => ("/reasoning/effort", ["minimal", "xhigh"]),
            Api::Anthropic => ("/output_config/effort", ["low", "xhigh"]),
            Api::Gemini => (
                "/generationConfig/thinkingConfig/thinkingLevel",
                ["MINIMAL", "XHIGH"],
            ),
        };
        let mock = MockServer::start(api, vec![MockResponse::text(VALID_REPLY); 3]).await;
        let defaults = Options::new().reasoning_effort(ReasoningEffort::Minimal);
        let model = mock.connect().options(
            defaults
                .header("x-tenant", "model")
                .header("x-region", "eu"),
        );
        let options = Options::new().reasoning_effort(ReasoningEffort::ExtraHigh);
        let options = options.header("X-Tenant", "call").max_output_tokens(4321);
        model.chat(&attempt.io, &conversation).await.unwrap();
        model
            .chat(&attempt.io, &conversation)
            .options(options.clone())
            .await
            .unwrap();
        model
            .ask::<Draft, _>(&attempt.io, Bundle::new("Write."))
            .options(options)
            .await
            .unwrap();

        for (index, request) in mock.requests().iter().enumerate() {
            let has_call_options = index > 0;
            let effort = expected_efforts[usize::from(has_call_options)];
            assert_eq!(request.body.pointer(effort_pointer), Some(&json!(effort)));
            assert_eq!(request.body.to_string().contains(":4321"), has_call_options);
            let tenants: Vec<_> = request.headers.get_all("x-tenant").iter().collect();
            assert_eq!(tenants, [if has_call_options { "call" } else { "model" }]);
            assert_eq!(request.headers["x-region"], "eu");
        }
    }
}

#[tokio::test]
async fn extra_body_is_merged_and_header_values_stay_private() {
    let echo = json!({ "message": "bad token tenant-token-12345" });
    let mock = MockServer::start_with(move |_| MockResponse::error(403, echo.clone())).await;
    let (attempt, conversation) = (AttemptFixture::start().await, start_conversation());
    let defaults = Options::new()
        .header("x-token", "tenant-token-12345")
        .extra_body(json!({ "route": { "order": 1, "zone": "eu" }, "stream_options": null }));
    assert!(!format!("{defaults:?}").contains("12345"));
    let model = mock.connect().options(defaults);
    let chat = |options| model.chat(&attempt.io, &conversation).options(options);

    let error = chat(Options::new().extra_body(json!({ "route": { "order": 2 } }))).await;
    assert_matches!(error, Err(LlmError::Rejected { reason, .. }) if !reason.contains("12345"));
    let body = mock.requests().remove(0).body;
    assert_eq!(body["route"], json!({ "order": 2, "zone": "eu" }));
    assert_eq!(body.get("stream_options"), None);

    for invalid in [
        Options::new().header("x token", "a"),
        Options::new().header("x-token", "a\nb"),
        Options::new().extra_body(json!([1])),
        Options::new().temperature(f64::NAN),
    ] {
        assert_matches!(chat(invalid).await, Err(LlmError::Setup { .. }));
    }
    assert_eq!(mock.requests().len(), 1);
}

#[tokio::test]
async fn anthropic_caches_by_default_unless_it_is_disabled_or_rejected() {
    let mut responses = vec![MockResponse::text(VALID_REPLY); 5];
    responses[3] = MockResponse::error(
        400,
        json!({ "message": "cache_control: Extra inputs are not permitted" }),
    );
    let mock = MockServer::start(Api::Anthropic, responses).await;
    let (model, attempt, conversation) = (
        mock.connect(),
        AttemptFixture::start().await,
        start_conversation(),
    );
    let chat = || model.chat(&attempt.io, &conversation).system(SYSTEM);
    chat().await.unwrap();
    ask_once::<Draft>(&model).await.0.unwrap();
    chat()
        .options(Options::new().prompt_caching(false))
        .await
        .unwrap();
    chat().await.unwrap();
    let has_breakpoints = |body: &Value| {
        ["/system/0/cache_control", "/cache_control"].map(|pointer| body.pointer(pointer).is_some())
    };
    let breakpoints: Vec<_> = mock
        .requests()
        .iter()
        .map(|request| has_breakpoints(&request.body))
        .collect();
    assert_eq!(
        breakpoints,
        [[true; 2], [true, false], [false; 2], [true; 2], [false; 2]]
    );
}

#[tokio::test]
async fn fallback_retracts_the_broken_reply_and_counts_each_model() {
    let broken = MockServer::start(
        Api::Anthropic,
        [MockResponse::with_finish("Osl", Finish::Disconnect)],
    )
    .await;
    let limited = MockServer::start(Api::Responses, [MockResponse::status(429, &[])]).await;
    let working = MockServer::start(Api::Gemini, [MockResponse::text(ANSWER)]).await;
    let primary = broken
        .connect()
        .options(Options::new().header("x-token", "primary"));
    let model = primary
        .fallback(limited.connect())
        .fallback(
            working
                .connect()
                .options(Options::new().header("x-own", "third")),
        )
        .options(Options::new().header("x-chain", "first"));
    let attempt = AttemptFixture::start().await;
    assert_eq!(
        take_turn(&model, &attempt, &mut start_conversation())
            .await
            .text(),
        ANSWER
    );

    let expected = [
        Delta::Begin,
        Delta::Text("Osl".into()),
        Delta::Retract(Retraction::Call),
        Delta::Text(ANSWER.into()),
        Delta::End(CallOutcome::Completed),
    ];
    assert_eq!(attempt.take_deltas().await, expected);
    let list_headers = |mock: &MockServer| {
        ["x-token", "x-chain", "x-own"].map(|name| mock.requests()[0].headers.contains_key(name))
    };
    assert_eq!(list_headers(&broken), [true, true, false]);
    assert_eq!(list_headers(&limited), [false, false, false]);
    assert_eq!(list_headers(&working), [false, false, true]);
    let record = attempt.finish().await;
    let names: Vec<_> = record
        .usage_by_model
        .iter()
        .map(|usage| &usage.model)
        .collect();
    assert_eq!(names, ["claude-sonnet-5-6", "gemini-3.8-flash"]);
    assert_eq!(
        record.get_notes("fallback"),
        [
            "gpt-6-cyber, after unavailable",
            "gemini-3.8-flash, after rate_limited"
        ]
    );
}

#[tokio::test]
async fn fallback_keeps_a_refusal_and_prefers_a_transient_error() {
    let fail_with = |error: &LlmError| Model::new(Script::new([error.clone().into()]));
    let refused = LlmError::Refused {
        reason: "no".into(),
    };
    let limited = LlmError::RateLimited { retry_after: None };
    let rejected = LlmError::Rejected {
        status: 401,
        reason: "no".into(),
    };
    for (first, second, expected) in [
        (&refused, &limited, &refused),
        (&limited, &rejected, &limited),
        (&rejected, &limited, &limited),
        (&limited, &refused, &refused),
    ] {
        let (result, _) = ask_once::<Draft>(&fail_with(first).fallback(fail_with(second))).await;
        assert_eq!(&result.unwrap_err(), expected);
    }
}

struct HangingProvider;

#[async_trait]
impl Provider for HangingProvider {
    fn name(&self) -> &str {
        "hanging"
    }

    async fn complete(&self, _: &Request, on_text: OnText<'_>) -> Reply {
        on_text("Rome is");
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn request_timeout_leads_to_the_fallback_and_a_dropped_call_keeps_its_text() {
    let attempt = AttemptFixture::start().await;
    let hanging = Model::new(HangingProvider);
    let conversation = start_conversation();
    let turn = hanging.chat(&attempt.io, &conversation);
    tokio::time::timeout(Duration::from_secs(5), turn)
        .await
        .unwrap_err();
    let expected = [
        Delta::Begin,
        Delta::Text("Rome is".into()),
        Delta::End(CallOutcome::Interrupted),
    ];
    assert_eq!(attempt.take_deltas().await, expected);

    let model = (hanging.options(Options::new().timeout(Duration::from_secs(5))))
        .fallback(Model::new(Script::new([Reply::text(ANSWER)])));
    assert_eq!(
        take_turn(&model, &attempt, &mut start_conversation())
            .await
            .text(),
        ANSWER
    );
    let usage = attempt.finish().await.usage_by_model.remove(0);
    assert_eq!(
        (usage.model.as_str(), usage.output_tokens),
        ("hanging", 2000)
    );
}

struct Redactor {
    is_streamed: bool,
}

#[async_trait]
impl Middleware for Redactor {
    async fn handle(&self, mut request: Request, next: Next<'_>) -> Reply {
        request.instructions.push_str(" Name no city.");
        let next = if self.is_streamed {
            next
        } else {
            next.without_streaming()
        };
        let mut reply = next.send(&request).await;
        reply.text = reply.text.map(|text| text.replace("Rome", "It"));
        reply
    }
}

#[derive(Default)]
struct Cache(Mutex<Option<Reply>>);

#[async_trait]
impl Middleware for Cache {
    async fn handle(&self, request: Request, next: Next<'_>) -> Reply {
        if let Some(reply) = self.0.lock().unwrap().clone() {
            return reply;
        }
        let reply = next.send(&request).await;
        self.0.lock().unwrap().insert(reply).clone()
    }
}

#[tokio::test]
async fn middleware_changes_or_answers_a_request_and_the_stream_follows() {
    for is_streamed in [true, false] {
        let mock = MockServer::start(Api::Anthropic, [MockResponse::text(ANSWER)]).await;
        let attempt = AttemptFixture::start().await;
        let model = mock
            .connect()
            .with_middleware(Redactor { is_streamed })
            .with_middleware(Cache::default());
        for is_cached in [false, true] {
            let message = take_turn(&model, &attempt, &mut start_conversation()).await;
            assert_eq!(message.text(), "It is warmer.");
            let mut expected = vec![Delta::Begin];
            if is_streamed && !is_cached {
                expected.extend([Delta::Text(ANSWER.into()), Delta::Retract(Retraction::Call)]);
            }
            expected.extend([
                Delta::Text(message.text()),
                Delta::End(CallOutcome::Completed),
            ]);
            assert_eq!(attempt.take_deltas().await, expected);
        }
        assert!(
            mock.requests()[0]
                .body
                .to_string()
                .contains("Name no city.")
        );
        assert_eq!(attempt.finish().await.usage, USAGE);
    }
}

#[derive(Clone, Default)]
struct SharedBuffer(Arc<Mutex<Vec<u8>>>);

impl Write for SharedBuffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_request_has_a_span_with_genai_attributes_and_no_payload() {
    // The subscriber is global.
    if !rerun_with_environment(&[]) {
        return;
    }
    let buffer = SharedBuffer::default();
    let writer = buffer.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_span_events(FmtSpan::CLOSE);
    subscriber.with_writer(move || writer.clone()).init();
    let failing = MockServer::start(Api::Gemini, [MockResponse::status(503, &[])]).await;
    let working = MockServer::start(Api::Anthropic, [build_calling_turn()]).await;
    let model = failing
        .connect()
        .fallback(working.connect())
        .max_output_tokens(500);
    take_turn(
        &model,
        &AttemptFixture::start().await,
        &mut start_conversation(),
    )
    .await;

    let output = String::from_utf8(buffer.0.lock().unwrap().clone()).unwrap();
    let [failed, completed] = output
        .lines()
        .filter(|line| line.contains("chat{"))
        .collect::<Vec<_>>()[..]
    else {
        panic!("expected two spans in {output}")
    };
    for attribute in [
        r#"gen_ai.provider.name="gcp.gemini""#,
        r#"error.type="unavailable""#,
    ] {
        assert!(failed.contains(attribute), "{failed}");
    }
    for attribute in [
        r#"otel.name="chat claude-sonnet-5-6""#,
        r#"gen_ai.operation.name="chat""#,
        r#"gen_ai.provider.name="anthropic""#,
        "gen_ai.request.max_tokens=500",
        "gen_ai.usage.input_tokens=100",
        "gen_ai.usage.output_tokens=20",
        "gen_ai.usage.cache_read.input_tokens=30",
    ] {
        assert!(completed.contains(attribute), "{completed}");
    }
    for payload in [SYSTEM, "Oslo", "Let me", "not now", KEY] {
        assert!(!output.contains(payload), "{output}");
    }
}

#[tokio::test]
async fn cost_uses_the_cache_price_and_refuses_an_unknown_model() {
    let mock = MockServer::start(Api::Anthropic, [MockResponse::text(VALID_REPLY)]).await;
    let model = mock.connect();
    let mut usage = ask_once::<Draft>(&model).await.1.usage_by_model;
    usage[0].cache_write_tokens = 10;
    let compute_cost = |price| Prices::new().with(model.name(), price).compute_cost(&usage);
    let price = Price::per_million_tokens(2e6, 10e6);
    assert_eq!(compute_cost(price), Ok(100.0 * 2.0 + 20.0 * 10.0));
    let with_cache = price.cache_read(1e6).cache_write(3e6);
    assert_eq!(
        compute_cost(with_cache),
        Ok(60.0 * 2.0 + 30.0 + 10.0 * 3.0 + 20.0 * 10.0)
    );
    assert!(compute_cost(price.cache_read(f64::NAN)).is_err());
    let error = Prices::new().compute_cost(&usage).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("`claude-sonnet-5-6` has no price")
    );
}
