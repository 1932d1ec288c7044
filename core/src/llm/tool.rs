//! Native tools: what a model is offered, what it calls, and what it gets back.

use std::collections::BTreeSet;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::LlmError;
use super::schema::{SECRET_KEYWORD, visit_subschemas};

pub(crate) const MAX_TOOL_NAME_BYTES: usize = 64;

/// A function that a model may call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolDefinition {
    /// At most 64 ASCII letters, digits, `_` and `-`. It starts with a letter or `_`.
    pub name: String,
    /// Tells the model when to call it.
    pub description: String,
    /// The JSON Schema of the arguments. Its root is an object.
    pub schema: Value,
}

impl ToolDefinition {
    /// A tool whose arguments have the JSON Schema `schema`.
    pub fn new(name: impl Into<String>, description: impl Into<String>, mut schema: Value) -> Self {
        if let Some(keywords) = schema.as_object_mut() {
            keywords.retain(|keyword, _| keyword != "$schema");
            // OpenAI requires it, even for a tool that has no arguments.
            keywords.entry("properties").or_insert_with(|| json!({}));
        }
        Self {
            name: name.into(),
            description: description.into(),
            schema,
        }
    }

    /// A tool whose arguments are the fields of the struct `T`, with their doc comments.
    pub fn for_type<T: JsonSchema>(
        name: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        let settings = SchemaSettings::draft2020_12().with(|s| s.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<T>();
        Self::new(name, description, schema.to_value())
    }

    /// Whether an argument is a `Secret`.
    pub(super) fn has_secret(&self) -> bool {
        let mut has_secret = false;
        if let Ok(mut schema) = Schema::try_from(self.schema.clone()) {
            visit_subschemas(&mut schema, |schema| {
                has_secret |= schema.get(SECRET_KEYWORD) == Some(&Value::Bool(true));
            });
        }
        has_secret
    }

    /// For a schema from another program, in which the keyword marks no `Secret`.
    #[cfg(feature = "mcp")]
    pub(crate) fn remove_secret_keywords(&mut self) {
        if let Ok(mut schema) = Schema::try_from(self.schema.clone()) {
            visit_subschemas(&mut schema, |schema| _ = schema.remove(SECRET_KEYWORD));
            self.schema = schema.into();
        }
    }
}

/// Whether a model must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It calls none. The definitions are still sent, so the cached prefix stays valid.
    None,
    /// It calls at least one.
    Required,
    /// It calls the tool of this name.
    Named(String),
}

/// Checks the rules that the providers share, so that a fallback cannot fail on them later.
pub(crate) fn validate_tools(
    tools: &[ToolDefinition],
    choice: &ToolChoice,
) -> Result<(), LlmError> {
    let mut names = BTreeSet::new();
    for ToolDefinition { name, schema, .. } in tools {
        let has_keyword = |keyword: &&str| schema.get(keyword).is_some();
        let problem = if name.len() > MAX_TOOL_NAME_BYTES
            || !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            || !is_identifier(name)
        {
            "must have a name of at most 64 ASCII letters, digits, `_` and `-`, which starts with \
             a letter or `_`"
        } else if !names.insert(name) {
            "is defined twice"
        } else if schema["type"] != "object" || ["allOf", "anyOf", "oneOf"].iter().any(has_keyword)
        {
            "must have a schema with `\"type\": \"object\"` and no union at its root"
        } else {
            continue;
        };
        return Err(LlmError::setup(format!("tool `{name}` {problem}")));
    }
    match choice {
        ToolChoice::Named(name) if !names.contains(name) => Err(LlmError::setup(format!(
            "`tool_choice` names `{name}`, which is not in `tools`"
        ))),
        ToolChoice::Required if tools.is_empty() => Err(LlmError::setup(
            "`tool_choice` is `Required`, and `tools` is empty",
        )),
        _ => Ok(()),
    }
}

/// Makes a name that a model invented one that every provider takes back in a later request.
pub(super) fn sanitize_tool_name(name: &mut String) {
    if name.is_empty() || name.len() > MAX_TOOL_NAME_BYTES || !is_identifier(name) {
        let characters = name.chars().take(MAX_TOOL_NAME_BYTES - 1);
        let characters = characters.map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        *name = ['_'].into_iter().chain(characters).collect();
    }
}

/// Whether `text` has only the characters that every provider takes in a name or an ID.
pub(crate) fn is_identifier(text: &str) -> bool {
    (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// A model's request to call a tool. Neither the name nor the arguments are validated: the caller
/// answers a bad call with [`Message::tool_error`](super::Message::tool_error).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Pairs the call with its result. It is unique among the messages of a request.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The JSON text that the model wrote.
    pub arguments: String,
}

impl ToolCall {
    /// A call of the tool `name`. In a reply, an empty `id` is replaced by a generated one.
    pub fn new(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
        }
    }

    /// Decodes the arguments.
    ///
    /// # Errors
    ///
    /// If they are not the JSON of a `T`. The error may quote them.
    pub fn parse_arguments<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.arguments)
    }
}

/// The answer to a [`ToolCall`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The ID of the call.
    pub call_id: String,
    /// The tool's name.
    pub name: String,
    /// The tool's output, or the error message.
    pub content: String,
    /// Whether the call failed.
    pub is_error: bool,
}

impl ToolResult {
    pub(super) fn new(call: &ToolCall, content: impl Into<String>, is_error: bool) -> Self {
        Self {
            call_id: call.id.clone(),
            name: call.name.clone(),
            content: content.into(),
            is_error,
        }
    }
}
