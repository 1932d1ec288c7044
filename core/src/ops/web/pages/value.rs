//! Users' data, as nested lists of bounded size.

use maud::{Html, html};
use serde_json::Value;

use super::components::{build_link, format_number};
use super::log_reference::LogReference;

/// What the markup around one value counts for.
const MARKUP_BYTES: usize = 32;
/// The most pieces that a message is split into. It may quote a panic, with any number of backticks.
const MAX_MESSAGE_PIECES: usize = 33;

/// How many more bytes of data may be rendered. Each omission is marked.
#[derive(Clone)]
pub(super) struct Budget {
    byte_count: usize,
    has_references: bool,
}

impl Budget {
    fn new(byte_count: usize) -> Self {
        Self {
            byte_count,
            has_references: true,
        }
    }

    /// For the main content of a card.
    pub fn for_details() -> Self {
        Self::new(256 << 10)
    }

    /// For one of the messages or log entries of a card.
    pub fn for_list_item() -> Self {
        Self::new(8 << 10)
    }

    /// For a row of a table or of the timeline.
    pub fn for_preview() -> Self {
        Self::new(600)
    }

    pub fn is_exhausted(&self) -> bool {
        self.byte_count == 0
    }

    pub fn render_value(&mut self, value: &Value) -> Html {
        self.byte_count = self.byte_count.saturating_sub(MARKUP_BYTES);
        if self.has_references
            && let Some(reference) = render_reference(value)
        {
            return reference;
        }
        match value {
            Value::String(text) if text.is_empty() => html! { span.faint { "empty" } },
            Value::String(text) => self.render_text(text),
            Value::Array(items) if !items.is_empty() => {
                let members = items.iter().enumerate();
                self.render_members(members.map(|(index, item)| (index.to_string(), item)))
            }
            Value::Object(fields) if !fields.is_empty() => {
                self.render_members(fields.iter().map(|(name, field)| (name.clone(), field)))
            }
            _ => html! { span.literal { (value) } },
        }
    }

    /// For JSON that a model or a tool wrote, which could imitate a reference to hide its members.
    pub fn render_plain_value(&mut self, value: &Value) -> Html {
        self.has_references = false;
        let markup = self.render_value(value);
        self.has_references = true;
        markup
    }

    pub fn render_text(&mut self, text: &str) -> Html {
        let (shown, omitted) = text.split_at(text.floor_char_boundary(self.byte_count));
        self.byte_count = self.byte_count.saturating_sub(text.len());
        html! { bdi.text { (shown) } (render_omission(omitted.len(), "bytes")) }
    }

    /// Renders one of the engine's messages, which put names in backticks.
    pub fn render_message(&mut self, message: &str) -> Html {
        html! {
            @for (index, piece) in message.splitn(MAX_MESSAGE_PIECES, '`').enumerate() {
                @if index % 2 == 1 { code { (self.render_text(piece)) } } @else { (self.render_text(piece)) }
            }
        }
    }

    pub fn render_members<'a>(
        &mut self,
        mut members: impl ExactSizeIterator<Item = (String, &'a Value)>,
    ) -> Html {
        let mut rows = Vec::new();
        while !self.is_exhausted()
            && let Some((mut name, mut value)) = members.next()
        {
            // Enums nest deeply, so a chain of objects with one field each shares a line.
            while let Some((field_name, field)) = get_only_container(value) {
                (name, value) = (format!("{name}.{field_name}"), field);
            }
            rows.push(html! { dt { (self.render_text(&name)) } dd { (self.render_value(value)) } });
        }
        html! {
            @if !rows.is_empty() { dl.value { @for row in rows { (row) } } }
            (render_omission(members.len(), "items"))
        }
    }
}

fn get_only_field(value: &Value) -> Option<(&String, &Value)> {
    let fields = value.as_object().filter(|fields| fields.len() == 1)?;
    fields.iter().next()
}

/// An object's only field, if that is a list or an object, and not the content of a reference.
fn get_only_container(value: &Value) -> Option<(&String, &Value)> {
    get_only_field(value)
        .filter(|(name, field)| !name.starts_with('$') && (field.is_object() || field.is_array()))
}

fn render_omission(count: usize, unit: &str) -> Html {
    html! { @if count > 0 { span.more { "… " (format_number(count as u64)) " more " (unit) } } }
}

/// `None` unless `value` is a secret, a blob, a log or a conversation.
fn render_reference(value: &Value) -> Option<Html> {
    if let Some(log) = LogReference::parse(value) {
        return Some(html! { a.chip href=[log.build_link(0)] { (log.format_label()) } });
    }
    let (tag, content) = get_only_field(value)?;
    match &**tag {
        "$secret" => Some(html! { span.chip.secret { "secret, redacted" } }),
        "$blob" => {
            let id = content.as_str().filter(|id| id.len() == 64)?;
            Some(
                html! { a.chip href=(build_link("attachment", &[("id", Some(id))])) { "open blob" } },
            )
        }
        _ => None,
    }
}
