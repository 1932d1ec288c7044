//! What the code from `#[toolset]` calls. None of it is API.

use std::any::Any;

pub use schemars;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use serde_json::Value;

use super::output::ToolOutput;
use super::tool::Tool;
pub use super::tool::build_unknown_tool_error;
use crate::llm::ToolDefinition;
use crate::machine::{AttemptError, EffectResult, ResultExt};

/// A tool whose arguments are the fields of `A`. `docs` are the lines of its doc comment.
pub fn define_tool<A: JsonSchema + DeserializeOwned>(name: &str, docs: &[&str]) -> Tool {
    let lines: Vec<_> = (docs.iter().flat_map(|doc| doc.split('\n')))
        .map(|line| line.strip_prefix(' ').unwrap_or(line).trim_end())
        .collect();
    let mut definition = ToolDefinition::for_type::<A>(name, lines.join("\n").trim());
    if let Some(keywords) = definition.schema.as_object_mut() {
        // It is the name of the generated struct.
        keywords.retain(|keyword, _| keyword != "title");
    }
    let mut tool = Tool::new(definition).needs_approval(false);
    tool.type_check = Some(|arguments| {
        let decoded = serde_path_to_error::deserialize::<_, A>(arguments);
        decoded.map(drop).map_err(|error| error.to_string())
    });
    tool
}

/// Decodes the arguments of a call.
///
/// # Errors
///
/// If they do not fit `A`.
pub fn decode_arguments<A: DeserializeOwned>(arguments: Value) -> EffectResult<A> {
    serde_json::from_value(arguments).non_retryable()
}

/// Converts what a tool's function returned.
///
/// # Errors
///
/// If `result` is an error.
pub fn convert_result<T: Serialize + 'static>(
    result: Result<T, impl Into<AttemptError>>,
) -> EffectResult<ToolOutput> {
    let mut value = Some(result.map_err(Into::into)?);
    let erased: &mut dyn Any = &mut value;
    if let Some(output) = erased.downcast_mut().and_then(Option::<ToolOutput>::take) {
        return Ok(output);
    } else if erased.is::<Option<()>>() {
        return Ok(ToolOutput::text("Done."));
    }
    // The tool has run, so this must not be an `Err`, which could mean that it did not act.
    Ok(ToolOutput::json(&value).unwrap_or_else(|error| {
        ToolOutput::error(format!(
            "The tool ran, but its result has no JSON form: {error}"
        ))
    }))
}

/// A function's return value. Method lookup finds the inherent `into_result` if it is a `Result`,
/// whatever alias names it, and [`IntoToolResult`] otherwise.
pub struct ToolReturn<T>(pub T);

impl<T, E> ToolReturn<Result<T, E>> {
    /// The value itself.
    #[allow(clippy::missing_errors_doc, reason = "it only unwraps")]
    pub fn into_result(self) -> Result<T, E> {
        self.0
    }
}

/// See [`ToolReturn`].
pub trait IntoToolResult<T> {
    /// The value as a success.
    #[allow(clippy::missing_errors_doc, reason = "it never fails")]
    fn into_result(self) -> EffectResult<T>;
}

impl<T> IntoToolResult<T> for ToolReturn<T> {
    fn into_result(self) -> EffectResult<T> {
        Ok(self.0)
    }
}
