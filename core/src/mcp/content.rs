//! Turns a server's response to a call into what a model reads.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

use crate::agent::ToolOutput;
use crate::llm::Media;

pub(super) fn convert_result(result: CallToolResult) -> ToolOutput {
    let mut media = Vec::new();
    let mut texts: Vec<String> = (result.content.into_iter())
        .filter_map(|block| convert_block(block, &mut media))
        .collect();
    if let Some(structure) = result.structured_content
        && !texts.iter().any(|text| is_duplicate(text, &structure))
    {
        texts.push(structure.to_string());
    }
    let output = match result.is_error {
        Some(true) => ToolOutput::error(texts.join("\n")),
        _ => ToolOutput::text(texts.join("\n")),
    };
    media.into_iter().fold(output, ToolOutput::with_media)
}

/// Returns the block's text, or appends it to `media`. The model is told of what it cannot read.
fn convert_block(block: ContentBlock, media: &mut Vec<Media>) -> Option<String> {
    let mut attach = |base64: &str, description: String| {
        let data = STANDARD_PAD_INDIFFERENT.decode(base64).ok();
        match data.and_then(|data| Media::new(data).ok()) {
            Some(file) => {
                media.push(file);
                None
            }
            None => Some(format!("[omitted: {description}]")),
        }
    };
    match block {
        ContentBlock::Text(content) => Some(content.text),
        ContentBlock::Image(image) => attach(&image.data, image.mime_type),
        ContentBlock::Audio(audio) => Some(format!("[omitted: {}]", audio.mime_type)),
        ContentBlock::ResourceLink(link) => Some(format!("[{}]({})", link.name, link.uri)),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => {
                Some(format!("{uri}:\n{text}"))
            }
            ResourceContents::BlobResourceContents { uri, blob, .. } => attach(&blob, uri),
            _ => Some("[omitted: a resource of an unknown type]".into()),
        },
        _ => Some("[omitted: content of an unknown type]".into()),
    }
}

/// Servers repeat structured content as text, and wrap a plain value in an object with one field.
fn is_duplicate(text: &str, structure: &Value) -> bool {
    let wrapped = (structure.as_object())
        .filter(|fields| fields.len() == 1)
        .and_then(|fields| fields.values().next());
    wrapped.is_some_and(|value| value == text)
        || serde_json::from_str::<Value>(text)
            .is_ok_and(|parsed| parsed == *structure || Some(&parsed) == wrapped)
}
