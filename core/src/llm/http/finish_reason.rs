//! Classifies the reason that a server gives for the end of a reply.

/// What a finish reason means for the reply's text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FinishKind {
    /// The text goes to validation, and to repair if it is invalid.
    Complete,
    /// The server could not decode the output. A contract repairs its text like any other.
    Malformed,
    LengthLimit,
    ContentFilter,
    /// The server stopped for a reason of its own.
    Interrupted,
}

/// Parts of finish reasons, in lower case. The first row that matches decides. Servers invent
/// reasons, so this matches by keyword.
const KEYWORDS: [(FinishKind, &[&str]); 5] = [
    // Anthropic's `schema_enforcement_failed`, and Gemini's `MALFORMED_RESPONSE`,
    // `UNEXPECTED_TOOL_CALL` and `TOO_MANY_TOOL_CALLS`.
    (
        FinishKind::Malformed,
        &["schema", "malformed", "unexpected_tool", "too_many_tool"],
    ),
    (
        FinishKind::ContentFilter,
        &[
            "armor",
            "block",
            "escalation",
            "filter",
            "guardrail",
            "language",
            "moderat",
            "policy",
            "prohibit",
            "pup_",
            "recitation",
            "refus",
            "safety",
            "sensitive",
            "spii",
            "toxic",
        ],
    ),
    (FinishKind::Interrupted, &["rate_limit"]),
    (
        FinishKind::LengthLimit,
        &[
            "compaction",
            "context",
            "continuation",
            "deadline",
            "length",
            "limit",
            "max",
            "truncat",
        ],
    ),
    (
        FinishKind::Interrupted,
        &[
            "abort",
            "cancel",
            "disconnect",
            "error",
            "fail",
            "incomplete",
            "insufficient",
            "interrupt",
            "missing",
            "other",
            "overload",
            "pause",
            "repetition",
            "steered",
            "timeout",
            "unavailable",
            "unload",
        ],
    ),
];

/// An unknown reason counts as complete, since servers have many names for a normal end.
pub(super) fn classify_finish_reason(reason: &str) -> FinishKind {
    let reason = reason.to_ascii_lowercase();
    let row = KEYWORDS
        .iter()
        .find(|(_, keywords)| keywords.iter().any(|keyword| reason.contains(keyword)));
    row.map_or(FinishKind::Complete, |&(kind, _)| kind)
}
