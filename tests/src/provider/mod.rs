//! A loopback server that has each provider's wire format, and rejects what the provider rejects.

mod frames;
mod message_rules;
mod request_rules;
mod schema_rules;
mod turns;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, HeaderName, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use staterail::Usage;
use staterail::llm::{Endpoint, Model};
use tokio::task::JoinHandle;

pub use self::request_rules::check_request;
pub use self::turns::MockTurn;

pub const KEY: &str = "sk-test-4f9a1c77e0b2";

/// The tokens that the mock reports for every reply.
pub const INPUT_TOKENS: u64 = 100;
pub const OUTPUT_TOKENS: u64 = 20;
pub const CACHED_TOKENS: u64 = 30;
pub const REASONING_TOKENS: u64 = 5;
pub const USAGE: Usage = Usage {
    input_tokens: INPUT_TOKENS,
    output_tokens: OUTPUT_TOKENS,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Api {
    OpenAi,
    Responses,
    Anthropic,
    Gemini,
    Compatible,
}

pub const APIS: [Api; 5] = [
    Api::OpenAi,
    Api::Responses,
    Api::Anthropic,
    Api::Gemini,
    Api::Compatible,
];

/// How a stream ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Finish {
    Complete,
    Length,
    Filtered,
    /// The connection closes with no finish reason.
    Disconnect,
}

/// One response, in no provider's terms.
#[derive(Clone)]
pub enum MockResponse {
    Stream {
        reasoning: String,
        text: String,
        finish: Finish,
    },
    /// A turn of a conversation. [`MockServer::start`] signs it for the request that it answers.
    Turn(MockTurn),
    /// A 200 in which the model declines, for this reason.
    Refusal(&'static str),
    /// These frames as server-sent events. A string is sent without quotes.
    Frames(Vec<Value>),
    Raw {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
}

impl MockResponse {
    pub fn text(text: impl ToString) -> Self {
        Self::with_finish(text, Finish::Complete)
    }

    pub fn with_finish(text: impl ToString, finish: Finish) -> Self {
        Self::Stream {
            reasoning: String::new(),
            text: text.to_string(),
            finish,
        }
    }

    pub fn raw(status: u16, body: impl ToString) -> Self {
        Self::Raw {
            status,
            headers: vec![("content-type", "application/json".into())],
            body: body.to_string(),
        }
    }

    pub fn error(status: u16, error: Value) -> Self {
        Self::raw(status, json!({ "error": error }))
    }

    pub fn status(status: u16, headers: &[(&'static str, &str)]) -> Self {
        Self::Raw {
            status,
            headers: headers
                .iter()
                .map(|&(name, value)| (name, value.into()))
                .collect(),
            body: json!({ "error": { "message": "not now" } }).to_string(),
        }
    }

    /// The same response as `Raw`, in the format of `api`.
    pub fn render(self, api: Api) -> Self {
        let frames = match self {
            Self::Raw { .. } => return self,
            Self::Frames(frames) => frames,
            Self::Turn(_) => panic!("a turn is rendered for its request"),
            Self::Refusal(reason) => frames::build_refusal(api, reason),
            Self::Stream {
                reasoning,
                text,
                finish,
            } => frames::build_stream(api, &reasoning, &text, finish),
        };
        let events = frames
            .iter()
            .map(|frame| match (frame.as_str(), frame["type"].as_str()) {
                (Some(text), _) => format!("data: {text}\n\n"),
                (_, Some(name)) => format!("event: {name}\ndata: {frame}\n\n"),
                _ => format!("data: {frame}\r\n\r\n"),
            });
        Self::Raw {
            status: 200,
            headers: vec![("content-type", "text/event-stream".into())],
            body: events.collect(),
        }
    }

    fn into_http(self, api: Api) -> Response {
        let Self::Raw {
            status,
            headers,
            body,
        } = self.render(api)
        else {
            unreachable!("`render` returns `Raw`")
        };
        let headers = headers.into_iter();
        let headers =
            headers.map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
        (
            StatusCode::from_u16(status).unwrap(),
            HeaderMap::from_iter(headers),
            body,
        )
            .into_response()
    }
}

/// A request as the server got it.
#[derive(Clone)]
pub struct RecordedRequest {
    pub uri: String,
    pub headers: HeaderMap,
    pub body: Value,
}

impl RecordedRequest {
    /// The schema for constrained decoding.
    pub fn get_schema(&self) -> Option<&Value> {
        let pointers = [
            "/response_format/json_schema/schema",
            "/text/format/schema",
            "/output_config/format/schema",
            "/generationConfig/responseJsonSchema",
        ];
        pointers
            .into_iter()
            .find_map(|pointer| self.body.pointer(pointer))
    }
}

pub struct MockServer {
    pub url: String,
    api: Api,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
    violations: Arc<Mutex<Vec<String>>>,
    task: JoinHandle<()>,
}

impl MockServer {
    /// Gives `responses` in order, and 410 after them.
    ///
    /// A request that the provider would reject gets 400. It also fails the test when the server is
    /// dropped, since the client could hide it by sending the request in another form.
    pub async fn start(api: Api, responses: impl IntoIterator<Item = MockResponse>) -> Self {
        let responses = Mutex::new(VecDeque::from_iter(responses));
        let violations = Arc::new(Mutex::new(Vec::new()));
        let recorded_violations = violations.clone();
        let mut server = Self::listen(api, move |request| match check_request(api, request) {
            Ok(()) => match responses.lock().unwrap().pop_front() {
                Some(MockResponse::Turn(turn)) => {
                    MockResponse::Frames(turns::build_turn(api, &request.body, &turn))
                }
                response => response.unwrap_or(MockResponse::status(410, &[])),
            },
            Err(message) => {
                recorded_violations
                    .lock()
                    .unwrap()
                    .push(format!("{message} in {}", request.body));
                MockResponse::error(
                    400,
                    json!({ "type": "invalid_request_error", "message": message }),
                )
            }
        })
        .await;
        server.violations = violations;
        server
    }

    /// An OpenAI-compatible server whose rules are those of `handler`.
    pub async fn start_with(
        handler: impl Fn(&RecordedRequest) -> MockResponse + Send + Sync + 'static,
    ) -> Self {
        Self::listen(Api::Compatible, handler).await
    }

    async fn listen(
        api: Api,
        handler: impl Fn(&RecordedRequest) -> MockResponse + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (recorded_requests, handler) = (requests.clone(), Arc::new(handler));
        let route = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let request = RecordedRequest {
                uri: uri.to_string(),
                headers,
                body: serde_json::from_str(&body).unwrap(),
            };
            let response = handler(&request);
            recorded_requests.lock().unwrap().push(request);
            response.into_http(api)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let router = axum::Router::new().fallback(route);
        Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            api,
            requests,
            violations: Arc::default(),
            task: tokio::spawn(async { axum::serve(listener, router).await.unwrap() }),
        }
    }

    pub fn connect(&self) -> Model {
        self.connect_as(match self.api {
            Api::OpenAi => "openai::gpt-6-luna",
            Api::Responses => "openai::gpt-6-cyber",
            Api::Anthropic => "anthropic::claude-sonnet-5-6",
            Api::Gemini => "gemini::gemini-3.8-flash",
            Api::Compatible => "qwen3-max",
        })
    }

    pub fn connect_as(&self, name: &str) -> Model {
        Endpoint::new(name)
            .base_url(&self.url)
            .key(KEY)
            .connect()
            .unwrap()
    }

    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }

    /// The schema of the first request.
    pub fn get_schema(&self) -> Option<Value> {
        self.requests()[0].get_schema().cloned()
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.task.abort();
        let violations = self.violations.lock().unwrap();
        if !violations.is_empty() && !std::thread::panicking() {
            panic!("{:?} would reject: {violations:#?}", self.api);
        }
    }
}
