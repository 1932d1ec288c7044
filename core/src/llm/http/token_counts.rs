//! Normalizes the usage objects of all APIs.

use serde_json::Value;

use crate::machine::{ModelUsage, Usage};

// Each list has the names of one count. A server may send several of them, with one value.
const INPUT: &[&str] = &["/prompt_tokens", "/promptTokenCount", "/prompt_eval_count"];
/// Without cached tokens in Anthropic's format, and with them in the Responses API's.
const AMBIGUOUS_INPUT: &[&str] = &["/input_tokens"];
const OUTPUT: &[&str] = &[
    "/completion_tokens",
    "/output_tokens",
    "/candidatesTokenCount",
    "/eval_count",
];
const TOTAL: &[&str] = &["/total_tokens", "/totalTokenCount"];
const CACHE_READ: &[&str] = &[
    "/prompt_tokens_details/cached_tokens",
    "/input_tokens_details/cached_tokens",
    "/cache_read_input_tokens",
    "/prompt_cache_hit_tokens",
    "/cached_tokens",
    "/num_cached_tokens",
    "/cachedContentTokenCount",
    "/prompt_eval_cached_count",
];
const CACHE_WRITE: &[&str] = &[
    "/prompt_tokens_details/cache_write_tokens",
    "/prompt_tokens_details/cache_creation_tokens",
    "/input_tokens_details/cache_write_tokens",
    "/cache_creation_input_tokens",
];
const REASONING: &[&str] = &[
    "/completion_tokens_details/reasoning_tokens",
    "/output_tokens_details/reasoning_tokens",
    "/output_tokens_details/thinking_tokens",
    "/reasoning_tokens",
    "/thoughtsTokenCount",
];

/// Far above any request, and low enough that sums of counts cannot overflow.
const MAX_COUNT: u64 = 1 << 48;

/// The counts of one request, as the server names them. Zero is unknown.
#[derive(Default)]
pub(super) struct TokenCounts {
    input: u64,
    ambiguous_input: u64,
    output: u64,
    total: u64,
    cache_read: u64,
    cache_write: u64,
    reasoning: u64,
    has_anthropic_cache_fields: bool,
    has_gemini_reasoning_field: bool,
}

impl TokenCounts {
    /// Counts are running totals, and a later frame may leave some out or set them to zero.
    pub fn merge(&mut self, usage: &Value) {
        for (count, pointers) in [
            (&mut self.input, INPUT),
            (&mut self.ambiguous_input, AMBIGUOUS_INPUT),
            (&mut self.output, OUTPUT),
            (&mut self.total, TOTAL),
            (&mut self.cache_read, CACHE_READ),
            (&mut self.cache_write, CACHE_WRITE),
            (&mut self.reasoning, REASONING),
        ] {
            let values = pointers.iter().filter_map(|name| usage.pointer(name));
            *count = values.filter_map(parse_count).fold(*count, u64::max);
        }
        let has = |name| usage.get(name).is_some();
        self.has_anthropic_cache_fields |=
            has("cache_read_input_tokens") || has("cache_creation_input_tokens");
        self.has_gemini_reasoning_field |= has("thoughtsTokenCount");
    }

    /// The input includes cached tokens, the output includes reasoning, and their sum is at least
    /// the server's total.
    pub fn normalize(&self, model: &str) -> ModelUsage {
        let mut output = self.output;
        if self.has_gemini_reasoning_field || self.reasoning > output {
            output += self.reasoning;
        }
        let cached = self.cache_read + self.cache_write;
        let mut input = self.input.max(self.ambiguous_input);
        let excludes_cached = cached > input
            || self.total == input + cached + output
            || self.input == 0 && self.total == 0 && self.has_anthropic_cache_fields;
        if excludes_cached {
            input += cached;
        }
        if input == 0 {
            input = self.total.saturating_sub(output);
        }
        // xAI and Gemini's compatible route count reasoning only in the total.
        output = output.max(self.total.saturating_sub(input));
        let usage = Usage {
            input_tokens: input,
            output_tokens: output,
        };
        ModelUsage {
            cache_read_tokens: self.cache_read,
            cache_write_tokens: self.cache_write,
            reasoning_tokens: self.reasoning,
            ..ModelUsage::new(model, usage)
        }
    }
}

/// Some gateways send a count as a float or a string.
fn parse_count(value: &Value) -> Option<u64> {
    let count = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    Some((count.ceil() as u64).min(MAX_COUNT))
}
