//! The HTTP client of the streamable transport.

use std::collections::HashMap;
use std::sync::Arc;

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpError = StreamableHttpError<reqwest::Error>;

/// Removes the URL, which may hold a key, from errors. rmcp logs them at the level `ERROR`.
#[derive(Clone)]
pub(super) struct RedactingClient(pub reqwest::Client);

fn remove_url(error: HttpError) -> HttpError {
    match error {
        HttpError::Client(error) => HttpError::Client(error.without_url()),
        error => error,
    }
}

impl StreamableHttpClient for RedactingClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session_id: Option<Arc<str>>,
        auth_token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let request = (self.0).post_message(uri, message, session_id, auth_token, headers);
        request.await.map_err(remove_url)
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session_id: Option<Arc<str>>,
        auth_token: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let request = (self.0).post_message_with_response_limits(
            uri, message, session_id, auth_token, headers, limits,
        );
        request.await.map_err(remove_url)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session_id: Arc<str>,
        auth_token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        let request = (self.0).delete_session(uri, session_id, auth_token, headers);
        request.await.map_err(remove_url)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session_id: Option<Arc<str>>,
        last_event_id: Option<String>,
        auth_token: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse, HttpError> {
        let request = (self.0).get_stream(uri, session_id, last_event_id, auth_token, headers);
        request.await.map_err(remove_url)
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session_id: Option<Arc<str>>,
        last_event_id: Option<String>,
        auth_token: Option<String>,
        headers: Headers,
        max_event_bytes: usize,
    ) -> Result<BoxedSseResponse, HttpError> {
        let request = (self.0).get_stream_with_max_sse_event_size(
            uri,
            session_id,
            last_event_id,
            auth_token,
            headers,
            max_event_bytes,
        );
        request.await.map_err(remove_url)
    }
}
