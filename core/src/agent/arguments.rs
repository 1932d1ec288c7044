//! The arguments of a tool call, and their validation.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tool::Tool;
use crate::data::{DataError, Loader, Secret};
use crate::llm::Validator;

/// Well below the codec's limit, since the arguments are nested in a state.
const MAX_ARGUMENT_DEPTH: usize = 32;

/// The arguments of a tool call: a JSON object, which is a secret in an encrypted conversation.
///
/// In JSON they are `{"plain": {..}}` or `{"encrypted": {..}}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolArguments {
    /// In a conversation that is not encrypted.
    Plain(Value),
    /// In an encrypted conversation.
    Encrypted(Secret<Value>),
}

impl ToolArguments {
    /// The arguments, unless they are encrypted.
    #[must_use]
    pub fn as_plain(&self) -> Option<&Value> {
        match self {
            Self::Plain(value) => Some(value),
            Self::Encrypted(_) => None,
        }
    }

    /// Returns the arguments, whatever their form. An effect gets `loader` from `io.loader()`.
    ///
    /// # Errors
    ///
    /// If the store cannot be read, or the secret was erased.
    pub async fn load(&self, loader: &Loader) -> Result<Value, DataError> {
        match self {
            Self::Plain(value) => Ok(value.clone()),
            Self::Encrypted(secret) => loader.open(secret).await,
        }
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.as_plain().is_none()
    }
}

impl From<Value> for ToolArguments {
    fn from(value: Value) -> Self {
        Self::Plain(value)
    }
}

/// Checks `arguments` against the schema of `tool`, and against its function's parameter types.
pub(super) fn validate_for_tool(tool: &Tool, arguments: &Value) -> Result<(), String> {
    validate_for_schema(tool.get_validator()?, arguments)?;
    tool.type_check.map_or(Ok(()), |check| check(arguments))
}

pub(super) fn validate_for_schema(validator: &Validator, arguments: &Value) -> Result<(), String> {
    if exceeds_depth(arguments, MAX_ARGUMENT_DEPTH) {
        return Err(format!(
            "they are nested more than {MAX_ARGUMENT_DEPTH} levels deep"
        ));
    }
    validator.validate_value(arguments)
}

fn exceeds_depth(value: &Value, max_depth: usize) -> bool {
    let is_too_deep = |inner| max_depth == 0 || exceeds_depth(inner, max_depth - 1);
    match value {
        Value::Array(items) => items.iter().any(is_too_deep),
        Value::Object(fields) => fields.values().any(is_too_deep),
        _ => false,
    }
}
