//! The span of one request, with the attributes of OpenTelemetry's GenAI conventions. It holds no
//! prompt, no reply and no error message.

use tracing::field::Empty;
use tracing::{Span, info_span};

use super::{Reply, Request};
use crate::machine::ModelUsage;

pub(super) fn open_request_span(provider_name: &str, model_name: &str, request: &Request) -> Span {
    let output_type = if request.has_contract() {
        "json"
    } else {
        "text"
    };
    info_span!(
        "chat",
        "otel.name" = format!("chat {model_name}"),
        "otel.kind" = "client",
        "otel.status_code" = Empty,
        "gen_ai.operation.name" = "chat",
        "gen_ai.provider.name" = provider_name,
        "gen_ai.request.model" = model_name,
        "gen_ai.request.max_tokens" = request.max_output_tokens.map(i64::from),
        "gen_ai.request.temperature" = request.options.temperature,
        "gen_ai.output.type" = output_type,
        "gen_ai.usage.input_tokens" = Empty,
        "gen_ai.usage.output_tokens" = Empty,
        "gen_ai.usage.cache_read.input_tokens" = Empty,
        "gen_ai.usage.cache_write.input_tokens" = Empty,
        "gen_ai.usage.reasoning.output_tokens" = Empty,
        "error.type" = Empty,
    )
}

pub(super) fn record_reply(span: &Span, reply: &Reply, usage: &ModelUsage) {
    for (name, token_count) in [
        ("gen_ai.usage.input_tokens", usage.input_tokens),
        ("gen_ai.usage.output_tokens", usage.output_tokens),
        (
            "gen_ai.usage.cache_read.input_tokens",
            usage.cache_read_tokens,
        ),
        (
            "gen_ai.usage.cache_write.input_tokens",
            usage.cache_write_tokens,
        ),
        (
            "gen_ai.usage.reasoning.output_tokens",
            usage.reasoning_tokens,
        ),
    ] {
        // OpenTelemetry has no unsigned numbers.
        span.record(name, token_count.cast_signed());
    }
    if let Err(error) = &reply.text {
        span.record("error.type", error.kind_name());
        span.record("otel.status_code", "error");
    }
}
