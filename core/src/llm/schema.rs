//! Derives the schema of a contract from its type.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::unknown_fields::forbid_unknown_fields;
use crate::data::{Blob, Citation, Secret};

/// Marks the schema of a [`Citation`].
const CITATION_FORMAT: &str = "citation";
/// Marks the schema of a [`Secret`].
pub(super) const SECRET_KEYWORD: &str = "writeOnly";

/// The only field of the object that carries a list, an enum or a scalar.
pub(super) const WRAPPER_FIELD: &str = "value";

/// A schema in the form that providers share: a closed object, with no references but recursion.
pub(super) struct OutputSchema {
    pub name: String,
    schema: Schema,
    /// Whether the type is in [`WRAPPER_FIELD`], since providers need an object at the root.
    pub is_wrapped: bool,
    /// Whether the reply holds a secret.
    pub has_secret: bool,
}

impl OutputSchema {
    pub fn for_type<T: JsonSchema>() -> Self {
        Self::new(&T::schema_name(), SchemaGenerator::subschema_for::<T>)
    }

    pub fn new(name: &str, generate: impl FnOnce(&mut SchemaGenerator) -> Schema) -> Self {
        let settings = SchemaSettings::draft2020_12().with(|s| s.inline_subschemas = true);
        let mut generator = settings.into_generator();
        let mut schema = generate(&mut generator);
        let is_wrapped = ["oneOf", "anyOf"]
            .iter()
            .any(|union| schema.get(*union).is_some())
            || schema.get("type") != Some(&json!("object"));
        if is_wrapped {
            schema = build_object_schema([(WRAPPER_FIELD, schema)]);
        }
        let definitions = generator.take_definitions(true);
        if !definitions.is_empty() {
            schema.insert("$defs".into(), definitions.into());
        }
        let mut has_secret = false;
        visit_subschemas(&mut schema, |schema| {
            has_secret |= schema.remove(SECRET_KEYWORD).is_some();
        });
        forbid_unknown_fields(&mut schema);

        // OpenAI's rule for the name of a schema.
        let name = name
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        Self {
            name: name.take(64).collect(),
            schema,
            is_wrapped,
            has_secret,
        }
    }

    /// The schema that is sent. It does not depend on the bundle: providers compile, rate-limit
    /// and retain each distinct schema.
    pub fn build_request_schema(&self) -> Value {
        let schema = self.replace_citations(|schema| {
            schema.remove("anyOf");
            let mut citation = build_citation_schema();
            citation.insert("$comment".into(), "Copy a source from the input.".into());
            schema.ensure_object().append(citation.ensure_object());
        });
        schema.to_value()
    }

    /// The schema that replies are validated against: each [`Citation`] is one of `sources`.
    pub fn restrict_citations(&self, sources: &BTreeSet<Citation>) -> Schema {
        let mut spans_by_document = BTreeMap::<_, Vec<_>>::new();
        for source in sources {
            let spans = spans_by_document.entry(&source.document).or_default();
            spans.push(&source.span);
        }
        let choices = spans_by_document.into_iter().map(|(document, spans)| {
            let one_of = |values| json_schema!({ "type": "string", "enum": values });
            let fields = [
                ("document", one_of(vec![document])),
                ("span", one_of(spans)),
            ];
            build_object_schema(fields).to_value()
        });
        let choices: Vec<_> = choices.collect();
        self.replace_citations(|schema| {
            if choices.is_empty() {
                schema.insert("not".into(), json!({}));
            } else {
                schema.insert("anyOf".into(), choices.clone().into());
            }
        })
    }

    fn replace_citations(&self, replace: impl Fn(&mut Schema)) -> Schema {
        let mut schema = self.schema.clone();
        visit_subschemas(&mut schema, |schema| {
            if schema.get("format") == Some(&json!(CITATION_FORMAT)) {
                schema.remove("format");
                replace(schema);
            }
        });
        schema
    }

    /// The names of the fields, at any depth.
    pub fn list_field_names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        visit_subschemas(&mut self.schema.clone(), |schema| {
            let fields = schema.get("properties").and_then(Value::as_object);
            names.extend(fields.into_iter().flat_map(Map::keys).cloned());
        });
        names
    }
}

/// Calls `visit` with `schema`, and then with each schema in the result.
pub(super) fn visit_subschemas(schema: &mut Schema, visit: impl FnMut(&mut Schema)) {
    RecursiveTransform(visit).transform(schema);
}

/// In a contract, a citation can only name a source that is in the bundle.
impl JsonSchema for Citation {
    fn schema_name() -> Cow<'static, str> {
        "Citation".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "format": CITATION_FORMAT, "anyOf": [build_citation_schema()] })
    }
}

macro_rules! impl_schema_as_inner_type {
    ($($wrapper:ident => $keywords:tt),*) => {$(
        /// A model writes the plain value.
        impl<T: JsonSchema> JsonSchema for $wrapper<T> {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                T::schema_name()
            }

            fn schema_id() -> Cow<'static, str> {
                format!("staterail::{}<{}>", stringify!($wrapper), T::schema_id()).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let mut schema = generator.subschema_for::<T>();
                schema.ensure_object().append(json_schema!($keywords).ensure_object());
                schema
            }
        }
    )*};
}

impl_schema_as_inner_type!(Blob => {}, Secret => { SECRET_KEYWORD: true });

fn build_citation_schema() -> Schema {
    let string = || json_schema!({ "type": "string" });
    build_object_schema([("document", string()), ("span", string())])
}

/// An object that has exactly these fields.
pub(super) fn build_object_schema<'a>(
    fields: impl IntoIterator<Item = (&'a str, Schema)>,
) -> Schema {
    let fields: Map<_, _> = fields
        .into_iter()
        .map(|(name, schema)| (name.to_owned(), schema.to_value()))
        .collect();
    let required: Vec<_> = fields.keys().collect();
    json_schema!({ "type": "object", "properties": fields, "required": required, "additionalProperties": false })
}
