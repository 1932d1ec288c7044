//! Accumulates the frames of one response, in terms that are common to all APIs.

use serde_json::Value;

use super::error::ApiError;
use super::finish_reason::{FinishKind, classify_finish_reason};
use super::mask::Mask;
use super::think_tag::{Segment, ThinkTagSplitter};
use super::token_counts::TokenCounts;
use crate::llm::{LlmError, OnEvent, Part, Reply, Signature, StreamEvent, ToolCall};
use crate::machine::ModelUsage;

/// The longest reply that is read: several times what any model can write.
const MAX_REPLY_BYTES: usize = 4 << 20;

/// What each tool call counts toward that limit besides its text, which bounds their number.
const BYTES_PER_TOOL_CALL: usize = 1024;

/// Why a response was not read to its end.
pub(super) enum Failure {
    Api(Box<ApiError>),
    Transport(String),
    /// A frame is not JSON.
    Malformed,
    TooLarge,
    /// The server is Ollama, and the request is to be sent to its own API.
    OllamaDetected,
}

pub(super) struct Response<'a> {
    model: &'a str,
    on_event: OnEvent<'a>,
    /// Set for a plain-text reply, whose parts are kept. It is `None` for a contract.
    signature_scope: Option<&'a str>,
    text: String,
    parts: Vec<Part>,
    /// For each tool call, its index in the stream and its index in `parts`.
    call_indexes: Vec<(Option<u64>, usize)>,
    think_tag: ThinkTagSplitter,
    /// The size of the reasoning, the signatures and the tool calls.
    other_bytes: usize,
    refusal: String,
    finish_reason: Option<String>,
    counts: TokenCounts,
    /// Whether counts arrived with the finish reason or after it.
    has_final_counts: bool,
    /// The input of an earlier form of this request, which the server read.
    discarded_tokens: u64,
    is_accepted: bool,
    /// Set by the stream's last frame.
    pub is_closed: bool,
    pub is_from_ollama: bool,
    /// Whether the current output item is commentary, and so no part of the answer.
    pub is_in_commentary: bool,
    /// If it is set, the data of a signature for all reasoning that has none at the end.
    pub default_signature: Option<&'static str>,
}

impl<'a> Response<'a> {
    pub fn new(
        model: &'a str,
        signature_scope: Option<&'a str>,
        discarded_tokens: u64,
        on_event: OnEvent<'a>,
    ) -> Self {
        Self {
            model,
            on_event,
            text: String::new(),
            signature_scope,
            parts: Vec::new(),
            call_indexes: Vec::new(),
            think_tag: ThinkTagSplitter::default(),
            other_bytes: 0,
            refusal: String::new(),
            finish_reason: None,
            counts: TokenCounts::default(),
            has_final_counts: false,
            discarded_tokens,
            is_accepted: false,
            is_closed: false,
            is_from_ollama: false,
            is_in_commentary: false,
            default_signature: None,
        }
    }

    pub fn mark_accepted(&mut self) {
        if !std::mem::replace(&mut self.is_accepted, true) {
            (self.on_event)(StreamEvent::Accepted);
        }
    }

    // The methods that take a `Value` ignore one that is missing, null or empty.

    pub fn push_text(&mut self, text: &Value) {
        let Some(text) = get_non_empty_str(text) else {
            return;
        };
        // A contract finds its object among reasoning by itself.
        if self.signature_scope.is_none() {
            return self.append_text(text);
        }
        for segment in self.think_tag.split(text) {
            self.append_segment(segment);
        }
    }

    pub fn push_reasoning(&mut self, text: &Value) {
        if let Some(text) = get_non_empty_str(text) {
            self.append_reasoning(text);
        }
    }

    /// Signs the reasoning that directly precedes, or adds reasoning that has only a signature.
    pub fn push_signature(&mut self, data: &str) {
        let Some(scope) = self.signature_scope.filter(|_| !data.is_empty()) else {
            return;
        };
        self.other_bytes += data.len();
        let new_signature = Some(build_signature(scope, data));
        match self.parts.last_mut() {
            Some(Part::Reasoning { signature, .. }) if signature.is_none() => {
                *signature = new_signature;
            }
            _ => self.parts.push(Part::Reasoning {
                text: String::new(),
                signature: new_signature,
            }),
        }
    }

    /// Adds a whole tool call, or a fragment of the call that has `stream_index`. `arguments` is an
    /// object, or the next chunk of its text.
    pub fn push_tool_call(
        &mut self,
        stream_index: Option<u64>,
        id: &Value,
        name: &Value,
        arguments: &Value,
    ) {
        let (id, name) = (get_non_empty_str(id), get_non_empty_str(name));
        let known = (self.call_indexes.iter())
            .rfind(|(index, _)| stream_index.is_none() || *index == stream_index);
        // Some servers give every call the same index, or none.
        let continued = known.map(|&(_, index)| index).filter(|&index| {
            matches!(&self.parts[index], Part::ToolCall(call) if name.is_none()
                || call.name.is_empty()
                || id.map_or(stream_index.is_some(), |id| id == call.id && stream_index.is_some()))
        });
        let part_index = continued.unwrap_or_else(|| {
            self.other_bytes += BYTES_PER_TOOL_CALL;
            self.call_indexes.push((stream_index, self.parts.len()));
            self.parts.push(Part::ToolCall(ToolCall::new("", "", "")));
            self.parts.len() - 1
        });
        let Part::ToolCall(call) = &mut self.parts[part_index] else {
            return;
        };
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                field.extend(value);
                self.other_bytes += field.len();
            }
        }
        let previous_length = call.arguments.len();
        match arguments {
            Value::Null => {}
            Value::String(chunk) => call.arguments.push_str(chunk),
            value => call.arguments.push_str(&value.to_string()),
        }
        self.other_bytes += call.arguments.len() - previous_length;
    }

    fn append_segment(&mut self, segment: Segment) {
        match segment {
            Segment::Text(text) => self.append_text(&text),
            Segment::Reasoning(text) => self.append_reasoning(&text),
        }
    }

    fn append_text(&mut self, chunk: &str) {
        (self.on_event)(StreamEvent::Text(chunk));
        self.text.push_str(chunk);
        match self.parts.last_mut() {
            Some(Part::Text(text)) => text.push_str(chunk),
            _ => self.parts.push(Part::Text(chunk.to_owned())),
        }
    }

    fn append_reasoning(&mut self, chunk: &str) {
        (self.on_event)(StreamEvent::Reasoning(chunk));
        self.other_bytes += chunk.len();
        match self.parts.last_mut() {
            Some(Part::Reasoning {
                text,
                signature: None,
            }) => text.push_str(chunk),
            _ => self.parts.push(Part::Reasoning {
                text: chunk.to_owned(),
                signature: None,
            }),
        }
    }

    pub fn push_refusal(&mut self, text: &Value) {
        if self.refusal.len() < Mask::MAX_BYTES {
            self.refusal.extend(get_non_empty_str(text));
        }
    }

    /// A gateway may append a normal finish reason to an abnormal one, which then stays.
    pub fn set_finish_reason(&mut self, reason: &Value) {
        let is_normal = |reason: &str| classify_finish_reason(reason) == FinishKind::Complete;
        if let Some(reason) = get_non_empty_str(reason).filter(|reason| *reason != "null")
            && self.finish_reason.as_deref().is_none_or(is_normal)
        {
            self.finish_reason = Some(reason.to_owned());
        }
    }

    /// Call it after the frame's finish reason is set.
    pub fn merge_usage(&mut self, usage: &Value) {
        if usage.is_object() {
            self.counts.merge(usage);
            self.has_final_counts |= self.has_finish_reason();
            (self.on_event)(StreamEvent::Usage(&self.compute_usage()));
        }
    }

    pub fn has_text(&self) -> bool {
        !self.text.is_empty() || self.think_tag.buffered_bytes() > 0
    }

    pub fn has_tool_calls(&self) -> bool {
        !self.call_indexes.is_empty()
    }

    pub fn has_tool_call_at(&self, stream_index: Option<u64>) -> bool {
        (self.call_indexes.iter()).any(|(index, _)| *index == stream_index)
    }

    pub fn has_signature(&self) -> bool {
        (self.parts.iter()).any(|part| {
            matches!(
                part,
                Part::Reasoning {
                    signature: Some(_),
                    ..
                }
            )
        })
    }

    pub fn has_refusal(&self) -> bool {
        !self.refusal.is_empty()
    }

    pub fn has_output(&self) -> bool {
        self.has_text() || self.other_bytes > 0
    }

    pub fn has_finish_reason(&self) -> bool {
        self.finish_reason.is_some()
    }

    /// The server's count, or zero.
    pub fn count_input_tokens(&self) -> u64 {
        self.counts.normalize(self.model).input_tokens
    }

    pub fn check_size(&self) -> Result<(), Failure> {
        if self
            .text
            .len()
            .max(self.other_bytes + self.think_tag.buffered_bytes())
            > MAX_REPLY_BYTES
        {
            return Err(Failure::TooLarge);
        }
        Ok(())
    }

    fn compute_usage(&self) -> ModelUsage {
        let mut usage = self.counts.normalize(self.model);
        if usage.input_tokens > 0 {
            usage.input_tokens += self.discarded_tokens;
        }
        usage
    }

    pub fn into_reply(mut self, result: Result<(), Failure>, mask: &Mask<'_>) -> Reply {
        if let Some(segment) = self.think_tag.finish() {
            self.append_segment(segment);
        }
        let mut parts = std::mem::take(&mut self.parts);
        if let (Some(scope), Some(data)) = (self.signature_scope, self.default_signature) {
            for part in &mut parts {
                if let Part::Reasoning { signature, .. } = part {
                    signature.get_or_insert_with(|| build_signature(scope, data));
                }
            }
        }
        // Some servers send zeros in place of counts.
        let usage = self.compute_usage().usage();
        let is_counted = self.has_final_counts
            && usage.input_tokens > 0
            && (usage.output_tokens > 0 || !self.has_output());
        let has_contract = self.signature_scope.is_none();
        let text = self.into_text(result, mask);
        if has_contract || text.is_err() {
            parts.clear();
        }
        Reply {
            text,
            usage: is_counted.then_some(usage),
            parts,
        }
    }

    /// The finish reason decides, before anything looks at the text.
    fn into_text(self, result: Result<(), Failure>, mask: &Mask<'_>) -> Result<String, LlmError> {
        let refuse = |reason: &str| LlmError::Refused {
            reason: mask.apply(reason),
        };
        let has_contract = self.signature_scope.is_none();
        let reason = self.finish_reason.as_deref().unwrap_or_default();
        let kind = self.finish_reason.as_deref().map(classify_finish_reason);
        match (kind, result) {
            _ if self.has_refusal() => Err(refuse(&self.refusal)),
            (Some(FinishKind::ContentFilter), _) => Err(refuse(reason)),
            (Some(FinishKind::LengthLimit), _) | (_, Err(Failure::TooLarge)) => {
                Err(LlmError::Truncated)
            }
            (_, Err(Failure::Api(error))) => match error.get_failed_generation() {
                Some(text) => Ok(text.to_owned()),
                None => Err(error.classify(mask)),
            },
            (_, Err(Failure::Transport(cause))) => Err(LlmError::unavailable(mask.apply(&cause))),
            (_, Err(Failure::Malformed | Failure::OllamaDetected)) => Err(LlmError::unavailable(
                "the reply is not in the provider's format",
            )),
            (Some(FinishKind::Malformed), Ok(())) if has_contract => Ok(self.text),
            (Some(FinishKind::Interrupted | FinishKind::Malformed), Ok(())) => {
                Err(LlmError::unavailable(format!(
                    "the reply stopped for the reason `{}`",
                    mask.apply(reason)
                )))
            }
            (Some(FinishKind::Complete), Ok(())) => Ok(self.text),
            // Some servers never send a finish reason. Others close an interrupted stream normally.
            (None, Ok(())) if has_contract && self.is_closed && ends_with_object(&self.text) => {
                Ok(self.text)
            }
            (None, Ok(())) => Err(LlmError::unavailable("the reply broke off before its end")),
        }
    }
}

/// Whether `text` is one JSON object, after at most a code fence or a `<think>` block.
fn ends_with_object(text: &str) -> bool {
    let answer = text.split_once("</think>").map_or(text, |(_, after)| after);
    let answer = answer.trim().trim_matches('`');
    let answer = answer.strip_prefix("json").unwrap_or(answer);
    serde_json::from_str(answer).is_ok_and(|value: Value| value.is_object())
}

fn build_signature(scope: &str, data: &str) -> Signature {
    Signature {
        scope: scope.to_owned(),
        data: data.to_owned(),
    }
}

fn get_non_empty_str(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
