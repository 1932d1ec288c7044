//! A run's stream as server-sent events.

use std::convert::Infallible;

use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};

use crate::engine::{StreamFrame, StreamReader};
use crate::{Error, ErrorKind};

impl StreamReader {
    /// Sends each frame as a JSON `message` event, and a `done` event once the run has ended.
    ///
    /// An event's ID is its cursor, and `Last-Event-ID` in `headers` overrides the reader's, so an
    /// `EventSource` resumes by itself. Check first that the client may read the run.
    ///
    /// ```
    /// use axum::extract::{Path, State};
    /// use axum::{http::HeaderMap, response::Response};
    /// use staterail::Engine;
    ///
    /// async fn get_stream(engine: State<Engine>, run_id: Path<String>, headers: HeaderMap) -> Response {
    ///     engine.read_stream(&run_id, None).into_sse(&headers).await
    /// }
    /// ```
    ///
    /// The status is 400 for a bad cursor, 404 for an unknown run, and 204 if the run has ended
    /// and no frame remains. If the store fails, the response ends, and the client reconnects.
    pub async fn into_sse(mut self, headers: &HeaderMap) -> Response {
        if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
            match String::from_utf8_lossy(id.as_bytes()).parse() {
                Ok(cursor) => self = self.seek(cursor),
                Err(error) => return build_error_response(&error),
            }
        }
        let (first_frame, reader) = match self.next_stored().await {
            Ok(None) if self.has_ended() => return StatusCode::NO_CONTENT.into_response(),
            Ok(frame) => (frame, Some(self)),
            // An `EventSource` never reconnects after an error status.
            Err(error) if error.kind() == ErrorKind::Unavailable => (None, None),
            Err(error) => return build_error_response(&error),
        };
        // Some clients and proxies pass on no headers until the body has begun.
        let opening = Event::default().comment("open");
        let later_events = stream::unfold(reader, |reader| async move {
            let mut reader = reader?;
            Some(match reader.next().await.ok()? {
                Some(frame) => (encode_frame(&frame), Some(reader)),
                None => (Event::default().event("done").data("{}"), None),
            })
        });
        let first_events = [Some(opening), first_frame.as_ref().map(encode_frame)];
        let events = stream::iter(first_events.into_iter().flatten()).chain(later_events);
        let sse = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
        // Otherwise nginx buffers the response.
        ([("x-accel-buffering", "no")], sse).into_response()
    }
}

fn encode_frame(frame: &StreamFrame) -> Event {
    let json = serde_json::to_string(frame).expect("a frame always encodes");
    Event::default().id(frame.cursor.to_string()).data(json)
}

/// The client is not an operator, so it gets no details of the server's own errors.
fn build_error_response(error: &Error) -> Response {
    match StatusCode::from_u16(error.http_status()) {
        Ok(status) if status.is_client_error() => (status, error.to_string()).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
