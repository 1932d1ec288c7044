//! Detects that a server truncated the prompt, from its count of input tokens.

use super::response::Response;
use crate::llm::tokens::estimate_min_tokens;
use crate::llm::{LlmError, Request};

/// A truncated prompt fills at least half of a context window, so it has more tokens than this.
/// A lower count comes from a server that leaves cached tokens out.
const MIN_TRUNCATED_TOKENS: u64 = 256;

pub(super) fn detect_truncation(request: &Request, response: &Response<'_>) -> Option<LlmError> {
    let counted = response.count_input_tokens();
    let is_truncated = if counted >= MIN_TRUNCATED_TOKENS {
        counted < estimate_min_tokens(request.list_texts())
            || response.is_from_ollama && is_ollama_limit(counted)
    } else {
        // In a repair, a server can drop the message with the bundle and keep only short ones.
        counted > 0
            && !request.repairs.is_empty()
            && counted + MIN_TRUNCATED_TOKENS < estimate_min_tokens([request.context.as_str()])
    };
    is_truncated.then(|| {
        LlmError::context_overflow(format!(
            "the server truncated it to {counted} tokens; shorten it, or raise the server's context length"
        ))
    })
}

/// Ollama truncates to its window or, in later versions, to half of it and two more tokens.
fn is_ollama_limit(token_count: u64) -> bool {
    token_count >= 1024 && (token_count.is_power_of_two() || (token_count - 2).is_power_of_two())
}
