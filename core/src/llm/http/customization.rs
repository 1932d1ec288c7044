//! The caller's own headers and body fields.

use reqwest::header::HeaderMap;
use serde_json::{Map, Value};

use super::client::parse_headers;
use crate::llm::{LlmError, Options};

/// Checks what `options` adds to a request, and returns its headers.
pub(super) fn validate_options(options: &Options) -> Result<HeaderMap, LlmError> {
    if !options.body_patches.iter().all(Value::is_object) {
        return Err(LlmError::setup("`extra_body` must be a JSON object"));
    }
    if let Some(temperature) = options.temperature.filter(|value| !value.is_finite()) {
        let reason = format!("`temperature` is {temperature}, and must be finite");
        return Err(LlmError::setup(reason));
    }
    parse_headers(&options.headers).map_err(LlmError::setup)
}

/// Applies a JSON merge patch (RFC 7396).
pub(super) fn apply_merge_patch(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        return target.clone_from(patch);
    };
    let mut fields = match target.take() {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    for (name, change) in changes {
        if change.is_null() {
            fields.retain(|field, _| field != name);
        } else {
            apply_merge_patch(fields.entry(name).or_insert(Value::Null), change);
        }
    }
    *target = fields.into();
}
