//! The markers around reasoning that a server leaves in a reply's text.

/// The names in `<think>`..`</think>`, and in its other spellings.
const TAG_NAMES: [&str; 13] = [
    "analysis",
    "chain_of_thought",
    "inner_monologue",
    "internal_monologue",
    "reason",
    "reasoning",
    "reflection",
    "scratch_pad",
    "scratchpad",
    "think",
    "thinking",
    "thought",
    "thoughts",
];

/// The start of an opening tag, the start of a closing tag, and the end of both.
const TAG_SYNTAXES: [(&str, &str, &str); 4] = [
    ("<", "</", ">"),
    ("<|", "<|/", "|>"),
    ("[", "[/", "]"),
    ("◁", "◁/", "▷"),
];

/// Opening and closing markers that are no pair of tags.
const MARKER_PAIRS: [(&str, &str); 9] = [
    // gpt-oss. Its `<|end|>` also ends the answer, so the answer's channel closes the reasoning.
    ("<|channel|>analysis", "<|channel|>final"),
    ("<|channel|>commentary", "<|channel|>final"),
    ("assistantanalysis", "assistantfinal"),
    // Gemma.
    ("<|channel>thought", "<channel|>"),
    ("<unused94>", "<unused95>"),
    // Command, OpenThinker and Apriel.
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
    // Granite.
    ("Here is my thought process:", "Here is my response:"),
];

/// The most bytes between the delimiters of a tag, attributes included.
const MAX_TAG_BYTES: usize = 120;

/// A marker, and the text after it.
pub(super) struct Marker<'a> {
    /// The same for the opening and the closing marker of a pair.
    pub name: &'static str,
    pub is_closing: bool,
    pub rest: &'a str,
}

/// Parses the marker at the start of `text`, in any letter case.
pub(super) fn parse_marker(text: &str) -> Option<Marker<'_>> {
    [true, false].into_iter().find_map(|is_closing| {
        let pairs = MARKER_PAIRS.iter().filter_map(|&(open, close)| {
            let marker = if is_closing { close } else { open };
            let (start, rest) = text.split_at_checked(marker.len())?;
            start.eq_ignore_ascii_case(marker).then_some((close, rest))
        });
        let tags = TAG_SYNTAXES.iter().filter_map(|&(open, close, end)| {
            parse_tag(
                text.strip_prefix(if is_closing { close } else { open })?,
                end,
            )
        });
        let (name, rest) = pairs.chain(tags).next()?;
        Some(Marker {
            name,
            is_closing,
            rest,
        })
    })
}

/// Parses `name`, `namespace:name` or `name attributes`, up to `end`.
fn parse_tag<'a>(text: &'a str, end: &str) -> Option<(&'static str, &'a str)> {
    let length = text[..text.floor_char_boundary(MAX_TAG_BYTES)].find(end)?;
    let (qualified_name, attributes) = text[..length]
        .split_once(char::is_whitespace)
        .unwrap_or((&text[..length], ""));
    // `[think about it]` is prose, and `<think />` encloses nothing.
    if !attributes.trim().is_empty() && !attributes.contains('=') {
        return None;
    }
    let name = qualified_name.rsplit(':').next()?;
    let name = TAG_NAMES
        .iter()
        .find(|tag| tag.eq_ignore_ascii_case(name))?;
    Some((name, &text[length + end.len()..]))
}

/// Returns the text after the first closing marker whose name `accepts` takes.
pub(super) fn skip_to_closing_marker(text: &str, accepts: impl Fn(&str) -> bool) -> Option<&str> {
    text.char_indices()
        .filter_map(|(index, _)| parse_marker(&text[index..]))
        .find(|marker| marker.is_closing && accepts(marker.name))
        .map(|marker| marker.rest)
}
