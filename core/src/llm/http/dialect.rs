//! Translates a schema to the subset that a provider's constrained decoding accepts.
//!
//! Constraints on a value may be left out, but never its shape: a decoder that is told of an object
//! without fields writes `{}` for a map. A shape that the subset lacks goes in the prompt alone.
//! Either way, the reply is validated against the whole schema.

use serde_json::{Map, Value, json};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    OpenAi,
    Anthropic,
    Gemini,
    /// Another server with OpenAI's API. It may be a gateway to any of the three.
    Compatible,
}

/// The string formats that OpenAI and Anthropic both know. Either rejects schemars' `uint32`.
const FORMATS: [&str; 9] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uuid",
];

/// A longer `enum` is left out. OpenAI limits the text of one that has more values.
const MAX_ENUM_LENGTH: usize = 250;

const ANTHROPIC_MAX_UNIONS: usize = 16;
const ANTHROPIC_MAX_OPTIONAL_FIELDS: usize = 24;
const OPENAI_MAX_FIELDS: usize = 5000;
const OPENAI_MAX_DEPTH: usize = 10;
const OPENAI_MAX_ENUM_VALUES: usize = 1000;
/// Of field names, definition names and enum values together.
const OPENAI_MAX_NAME_BYTES: usize = 120_000;

/// Returns `None` if `dialect` cannot express the shape of `schema`.
pub(super) fn translate_schema(schema: &Value, dialect: Dialect) -> Option<Value> {
    let mut translator = Translator {
        dialect,
        size: SchemaSize::default(),
    };
    let mut output = translator.translate(schema, 0)?;
    if let Some(definitions) = schema.get("$defs") {
        output["$defs"] = translator.translate_map(definitions, 0)?.into();
    }
    translator.is_within_limits().then_some(output)
}

struct Translator {
    dialect: Dialect,
    size: SchemaSize,
}

#[derive(Default)]
struct SchemaSize {
    union_count: usize,
    field_count: usize,
    optional_field_count: usize,
    enum_value_count: usize,
    name_bytes: usize,
    depth: usize,
}

impl Translator {
    /// Whether OpenAI's strict mode applies: every field is required, and recursion is allowed.
    fn is_strict(&self) -> bool {
        matches!(self.dialect, Dialect::OpenAi | Dialect::Compatible)
    }

    fn is_within_limits(&self) -> bool {
        let size = &self.size;
        match self.dialect {
            Dialect::Anthropic => {
                size.union_count <= ANTHROPIC_MAX_UNIONS
                    && size.optional_field_count <= ANTHROPIC_MAX_OPTIONAL_FIELDS
            }
            Dialect::OpenAi | Dialect::Compatible => {
                size.field_count <= OPENAI_MAX_FIELDS
                    && size.depth <= OPENAI_MAX_DEPTH
                    && size.enum_value_count <= OPENAI_MAX_ENUM_VALUES
                    && size.name_bytes <= OPENAI_MAX_NAME_BYTES
            }
            Dialect::Gemini => true,
        }
    }

    /// `depth` is the number of objects and arrays around `schema`.
    fn translate(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        let has = |keyword: &str| schema.get(keyword).is_some();
        let combinator_count = ["$ref", "anyOf", "oneOf", "properties"]
            .into_iter()
            .filter(|keyword| has(keyword))
            .count();
        if combinator_count > 1
            || ["allOf", "patternProperties", "prefixItems"]
                .into_iter()
                .any(has)
        {
            return None;
        }
        if let Some(reference) = schema.get("$ref") {
            // Anthropic has no recursion, and Gemini unrolls it to a limited depth.
            return self.is_strict().then(|| json!({ "$ref": reference }));
        }
        let mut output = if let Some(branches) = schema.get("anyOf").or(schema.get("oneOf")) {
            let branches = branches.as_array()?.iter();
            let branches = branches.map(|branch| self.translate(branch, depth));
            let branches = branches.collect::<Option<_>>()?;
            self.build_union(branches)?
        } else if let Some(constant) = schema.get("const") {
            self.translate_enum(std::slice::from_ref(constant))?
        } else if let Some(values) = schema.get("enum") {
            self.translate_enum(values.as_array()?)?
        } else {
            self.translate_type(schema, depth)?
        };
        if let Some(description) = schema.get("description")
            && output.get("$ref").is_none()
        {
            output["description"] = description.clone();
        }
        Some(output)
    }

    fn build_union(&mut self, mut branches: Vec<Value>) -> Option<Value> {
        if branches.len() <= 1 {
            return branches.pop();
        }
        self.size.union_count += 1;
        Some(json!({ "anyOf": branches }))
    }

    /// Gives each type a branch of its own: Anthropic rejects `enum` beside a list of types.
    fn translate_enum(&mut self, values: &[Value]) -> Option<Value> {
        let mut by_type: Vec<(&str, Vec<&Value>)> = Vec::new();
        for value in values {
            let name = get_scalar_type(value)?;
            match by_type.iter_mut().find(|(other, _)| *other == name) {
                Some((_, values)) => values.push(value),
                None => by_type.push((name, vec![value])),
            }
        }
        let branches = by_type.into_iter().map(|(name, values)| {
            // Gemini takes only strings and numbers in an `enum`.
            if matches!(name, "null" | "boolean") || values.len() > MAX_ENUM_LENGTH {
                return json!({ "type": name });
            }
            self.size.enum_value_count += values.len();
            let texts = values.iter().filter_map(|value| value.as_str());
            self.size.name_bytes += texts.map(str::len).sum::<usize>();
            json!({ "type": name, "enum": values })
        });
        let branches = branches.collect();
        self.build_union(branches)
    }

    fn translate_type(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        let types = schema.get("type")?;
        let names = types
            .as_array()
            .map_or(std::slice::from_ref(types), Vec::as_slice);
        self.size.union_count += usize::from(types.is_array());
        let mut output = json!({ "type": types });
        if names.contains(&json!("array")) {
            self.size.depth = self.size.depth.max(depth + 1);
            output["items"] = self.translate(schema.get("items")?, depth + 1)?;
        }
        if names.contains(&json!("object")) {
            self.size.depth = self.size.depth.max(depth + 1);
            if schema["additionalProperties"] != false {
                return None;
            }
            let fields = self.translate_map(schema.get("properties")?, depth + 1)?;
            let is_required = |name: &&String| {
                let required = schema["required"].as_array();
                self.is_strict() || required.is_some_and(|names| names.contains(&json!(name)))
            };
            let required: Vec<_> = fields.keys().filter(is_required).collect();
            self.size.field_count += fields.len();
            self.size.optional_field_count += fields.len() - required.len();
            output["properties"] = json!(fields);
            output["required"] = json!(required);
            output["additionalProperties"] = false.into();
        }
        for (keyword, value) in schema.as_object()? {
            if self.accepts_constraint(keyword, value) {
                output[keyword] = value.clone();
            }
        }
        Some(output)
    }

    fn translate_map(&mut self, schemas: &Value, depth: usize) -> Option<Map<String, Value>> {
        let entries = schemas.as_object()?.iter().map(|(name, schema)| {
            self.size.name_bytes += name.len();
            Some((name.clone(), self.translate(schema, depth)?))
        });
        entries.collect()
    }

    fn accepts_constraint(&self, keyword: &str, value: &Value) -> bool {
        let is_anthropic = self.dialect == Dialect::Anthropic;
        match keyword {
            "format" => FORMATS.iter().any(|format| value == format),
            "minItems" if is_anthropic => value == 0 || value == 1,
            "minimum" | "maximum" | "minItems" | "maxItems" => !is_anthropic,
            "minLength" | "maxLength" => self.dialect == Dialect::Compatible,
            _ => false,
        }
    }
}

fn get_scalar_type(value: &Value) -> Option<&'static str> {
    match value {
        Value::Null => Some("null"),
        Value::Bool(_) => Some("boolean"),
        Value::Number(number) if number.is_f64() => Some("number"),
        Value::Number(_) => Some("integer"),
        Value::String(_) => Some("string"),
        Value::Array(_) | Value::Object(_) => None,
    }
}
