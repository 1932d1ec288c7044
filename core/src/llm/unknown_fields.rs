//! Makes a schema reject unknown fields, so that a misspelt one is repaired and leaves no default.

use std::mem;

use schemars::Schema;
use schemars::transform::transform_subschemas;
use serde_json::{Map, Value};

/// Ends the name of the copy of a definition that allows more fields.
const OPEN_SUFFIX: &str = ".open";

/// The keywords whose subschemas describe the same value as their parent.
const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

pub(super) fn forbid_unknown_fields(root: &mut Schema) {
    let definitions = root.get("$defs").cloned();
    let mut closer = Closer::default();
    closer.close(root);
    if closer.has_open_reference
        && let Some(Value::Object(definitions)) = definitions
        && let Some(Value::Object(output)) = root.get_mut("$defs")
    {
        for (name, mut definition) in definitions {
            closer.close_fields(&mut definition);
            output.insert(name + OPEN_SUFFIX, definition);
        }
    }
}

#[derive(Default)]
struct Closer {
    /// Whether a reference names a definition with [`OPEN_SUFFIX`].
    has_open_reference: bool,
}

impl Closer {
    fn close(&mut self, schema: &mut Schema) {
        let Some(keywords) = schema.as_object_mut() else {
            return;
        };
        if is_intersection(keywords) {
            if !keywords.contains_key("additionalProperties") {
                let rest = keywords.entry("unevaluatedProperties");
                rest.or_insert(false.into());
            }
            let mut value = mem::take(schema).to_value();
            self.close_fields(&mut value);
            *schema = value.try_into().unwrap_or_default();
            return;
        }
        if keywords.contains_key("properties") {
            match COMBINATORS.iter().find(|key| keywords.contains_key(**key)) {
                Some(union) => distribute_fields(keywords, union),
                None => {
                    _ = keywords
                        .entry("additionalProperties")
                        .or_insert(false.into())
                }
            }
        }
        transform_subschemas(&mut |schema: &mut Schema| self.close(schema), schema);
    }

    /// Closes the values of the fields of `schema`, which describes only some fields of an object.
    fn close_fields(&mut self, schema: &mut Value) {
        let Some(keywords) = schema.as_object_mut() else {
            return;
        };
        if let Some(Value::String(reference)) = keywords.get_mut("$ref") {
            reference.push_str(OPEN_SUFFIX);
            self.has_open_reference = true;
        }
        let mut parts = COMBINATORS.map(|key| (key, keywords.shift_remove(key)));
        if let Ok(schema) = <&mut Schema>::try_from(&mut *schema) {
            transform_subschemas(&mut |schema: &mut Schema| self.close(schema), schema);
        }
        for (key, subschemas) in &mut parts {
            if let Some(Value::Array(mut subschemas)) = subschemas.take() {
                subschemas
                    .iter_mut()
                    .for_each(|part| self.close_fields(part));
                schema[*key] = subschemas.into();
            }
        }
    }
}

/// Whether several schemas each describe some fields of one object: it flattens two enums, or an
/// enum and a map, or it adds a tag to a recursive type.
fn is_intersection(keywords: &Map<String, Value>) -> bool {
    let has = |key: &str| keywords.contains_key(key);
    let is_object = has("properties") || keywords.get("type").is_some_and(|name| name == "object");
    let has_map = ["additionalProperties", "unevaluatedProperties"]
        .iter()
        .any(|key| keywords.get(*key).is_some_and(|schema| schema != false));
    let union_count = usize::from(has("anyOf")) + usize::from(has("oneOf"));
    is_object && (has("allOf") || has("$ref") || union_count + usize::from(has_map) > 1)
}

/// Moves the fields beside a flattened enum into each variant, where they can be closed with it.
fn distribute_fields(keywords: &mut Map<String, Value>, union: &str) {
    let shared = ["type", "properties", "required"].map(|key| (key, keywords.remove(key)));
    let variants = keywords.get_mut(union).and_then(Value::as_array_mut);
    for variant in variants
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        for (key, shared) in &shared {
            let Some(mut merged) = shared.clone() else {
                continue;
            };
            match (&mut merged, variant.get_mut(*key).map(mem::take)) {
                (Value::Object(fields), Some(Value::Object(more))) => fields.extend(more),
                (Value::Array(required), Some(Value::Array(more))) => required.extend(more),
                _ => {}
            }
            variant.insert((*key).to_owned(), merged);
        }
    }
}
