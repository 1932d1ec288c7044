//! Splits a response body into JSON frames. It may be server-sent events, JSON lines or, from a
//! server that ignores `stream`, one JSON document.

use std::num::NonZeroUsize;

use bytes::Bytes;
use serde_json::{Deserializer, Value, json};
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use super::response::Failure;

const MAX_FRAME_BYTES: NonZeroUsize = NonZeroUsize::new(16 << 20).unwrap();

/// The last event of a Chat Completions stream. It is decoded as a JSON string.
pub(super) const DONE: &str = "[DONE]";

pub(super) enum FrameDecoder {
    /// Only whitespace has arrived. Servers send it to keep the connection open.
    Undecided,
    Events(SseDecoder),
    /// Holds the bytes after the last whole value.
    Json(Vec<u8>),
}

impl FrameDecoder {
    pub fn new() -> Self {
        Self::Undecided
    }

    /// Returns the frames that `chunk` completes. `None` is the end of the body.
    pub fn decode(&mut self, chunk: Option<Bytes>) -> Vec<Result<Value, Failure>> {
        // A last event may lack its blank line.
        let is_last = chunk.is_none();
        let mut chunk = chunk.unwrap_or(Bytes::from_static(b"\n\n"));
        // By content, since servers mislabel it.
        if let (Self::Undecided, Some(byte)) = (&self, chunk.trim_ascii_start().first()) {
            *self = match byte {
                b'{' => Self::Json(Vec::new()),
                _ => Self::Events(SseDecoder::with_limit(MAX_FRAME_BYTES)),
            };
        }
        let mut frames = Vec::new();
        match self {
            Self::Undecided => {}
            Self::Events(decoder) => {
                while let Some(event) = decoder.next(&mut chunk) {
                    match event {
                        Ok(SseEvent::Message(event)) => parse_event(&event, &mut frames),
                        Ok(_) => {}
                        Err(_) => frames.push(Err(Failure::TooLarge)),
                    }
                }
            }
            Self::Json(buffer) => {
                buffer.extend_from_slice(&chunk);
                let mut values = Deserializer::from_slice(buffer).into_iter();
                for value in &mut values {
                    match value {
                        Err(error) if error.is_eof() && !is_last => {}
                        value => frames.push(value.map_err(|_| Failure::Malformed)),
                    }
                }
                let offset = values.byte_offset();
                buffer.drain(..offset);
                if buffer.len() > MAX_FRAME_BYTES.get() {
                    frames.push(Err(Failure::TooLarge));
                }
            }
        }
        frames
    }
}

fn parse_event(event: &MessageEvent, frames: &mut Vec<Result<Value, Failure>>) {
    let data = event.data.trim();
    match (&*event.event, serde_json::from_str::<Value>(data)) {
        ("error", Ok(frame)) if frame.get("error").is_some() => frames.push(Ok(frame)),
        ("error", frame) => frames.push(Ok(json!({ "error": frame.unwrap_or(data.into()) }))),
        ("ping" | "keepalive" | "keep-alive" | "heartbeat", _) => {}
        (_, Ok(frame)) => frames.push(Ok(frame)),
        // Some servers leave out the blank line between events. An unreadable frame is never
        // skipped, since the text around it could still parse.
        (_, Err(_)) => frames.extend(data.lines().map(|line| match line.trim() {
            DONE => Ok(DONE.into()),
            line => serde_json::from_str(line).map_err(|_| Failure::Malformed),
        })),
    }
}
