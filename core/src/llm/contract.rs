//! Decides whether a reply is a value: the schema, then the type, then the caller's rules.

use std::collections::BTreeSet;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::LlmError;
use super::extract::{extract_object, has_duplicate_key};
use super::pattern::{Patterns, find_failed_pattern};
use super::schema::OutputSchema;
use crate::data::Citation;

/// The validator needs a URL for the schema. Nothing is fetched from it.
const SCHEMA_URL: &str = "urn:contract";

/// The most schema violations that one repair message lists.
const MAX_LISTED_VIOLATIONS: usize = 8;

/// Builds the value from the text of the reply's object.
pub(super) type Decode<T> = fn(&str) -> serde_json::Result<T>;

/// A rule in words, and its predicate.
pub(super) type Rule<'a, T> = (String, Box<dyn Fn(&T) -> bool + Send + Sync + 'a>);

/// What a reply must be.
pub(super) struct Contract<'a, T> {
    pub schema: OutputSchema,
    pub decode: Decode<T>,
    pub rules: Vec<Rule<'a, T>>,
}

impl<T> Contract<'_, T> {
    pub fn for_type() -> Self
    where
        T: JsonSchema + DeserializeOwned,
    {
        let schema = OutputSchema::for_type::<T>();
        let decode: Decode<T> = if schema.is_wrapped {
            decode_wrapped
        } else {
            |text| serde_json::from_str(text)
        };
        Self {
            schema,
            decode,
            rules: Vec::new(),
        }
    }

    /// Appends the contract to `instructions`, for servers that ignore or cannot take a schema.
    pub fn format_system_prompt(&self, instructions: &str, schema: &Value) -> String {
        let mut prompt =
            format!("{instructions}\n\nReply with one JSON object of this JSON Schema:\n{schema}");
        for (rule, _) in &self.rules {
            prompt.extend(["\nRequired: ", rule]);
        }
        prompt
    }

    /// Prepares to validate replies that may cite `sources`.
    pub fn build_validator(&self, sources: &BTreeSet<Citation>) -> Result<Validator, LlmError> {
        let schema = self.schema.restrict_citations(sources);
        let engine = SchemaEngine::new(&schema).map_err(|error| {
            let name = &self.schema.name;
            LlmError::setup(format!("the schema of `{name}` is unusable: {error}"))
        })?;
        Ok(Validator {
            field_names: self.schema.list_field_names(),
            schema,
            engine,
        })
    }

    pub fn parse_reply(&self, validator: &Validator, reply: &str) -> Result<T, ValidationError> {
        let object = extract_object(reply, &validator.field_names).map_err(ValidationError::new)?;
        validator.validate(&object.value)?;
        let value = (self.decode)(object.text).map_err(|error| ValidationError {
            rule: format!("the reply does not decode as `{}`", self.schema.name),
            detail: error.to_string(),
        })?;
        if has_duplicate_key(&object) {
            return Err(ValidationError::new(
                "an object in the reply has a duplicate key",
            ));
        }
        match self.rules.iter().find(|(_, is_met)| !is_met(&value)) {
            Some((rule, _)) => Err(ValidationError::new(format!("it is required that {rule}"))),
            None => Ok(value),
        }
    }
}

/// Decodes the one field of a wrapping object.
pub(super) fn decode_wrapped<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    #[derive(Deserialize)]
    struct Wrapper<T> {
        value: T,
    }
    serde_json::from_str(text).map(|Wrapper { value }| value)
}

/// How a reply broke the contract.
pub(super) struct ValidationError {
    /// For the history. It quotes only the contract, so it cannot leak the reply.
    pub rule: String,
    /// For the model. It may quote the reply.
    pub detail: String,
}

impl ValidationError {
    fn new(rule: impl Into<String>) -> Self {
        let rule = rule.into();
        Self {
            detail: rule.clone(),
            rule,
        }
    }

    fn from_violation(error: &boon::ValidationError<'_, '_>) -> Self {
        let mut details = Vec::new();
        let mut pending = vec![error];
        while let Some(error) = pending.pop()
            && details.len() < MAX_LISTED_VIOLATIONS
        {
            if error.causes.is_empty() {
                let message = match find_failed_pattern(&error.kind) {
                    Some(pattern) => format!("must match the pattern `{pattern}`"),
                    None => error.kind.to_string(),
                };
                details.push(format!("at `{}`: {message}", error.instance_location));
            }
            pending.extend(error.causes.iter().rev());
        }
        let first = error.causes.first().unwrap_or(error);
        let (_, pointer) = first.schema_url.split_once('#').unwrap_or_default();
        let keyword = first.kind.keyword_path().map(|path| format!("/{path}"));
        let keyword = keyword.unwrap_or_default();
        Self {
            rule: format!("the reply fails the schema at `{pointer}{keyword}`"),
            detail: details.join("; "),
        }
    }
}

/// Checks a JSON value against a contract's whole schema.
pub(crate) struct Validator {
    /// With each citation restricted to the bundle's sources.
    pub schema: Schema,
    field_names: BTreeSet<String>,
    engine: SchemaEngine,
}

impl Validator {
    /// A validator for a tool's arguments.
    pub fn for_schema(schema: &Value) -> Result<Self, String> {
        let schema = Schema::try_from(schema.clone()).map_err(|error| error.to_string())?;
        Ok(Self {
            engine: SchemaEngine::new(&schema)?,
            field_names: BTreeSet::new(),
            schema,
        })
    }

    /// Fails with the violations, which may quote `value`.
    pub fn validate_value(&self, value: &Value) -> Result<(), String> {
        self.validate(value).map_err(|error| error.detail)
    }

    fn validate(&self, value: &Value) -> Result<(), ValidationError> {
        match &self.engine {
            SchemaEngine::Compiled(compiled) => compiled.validate(value),
            SchemaEngine::Backtracking(patterns) => {
                CompiledSchema::new(&patterns.substitute(&self.schema, value))
                    .map_err(|_| ValidationError::new("the reply has too many keys to validate"))?
                    .validate(value)
            }
        }
    }
}

enum SchemaEngine {
    Compiled(CompiledSchema),
    /// A pattern needs backtracking, so the schema is compiled for each reply.
    Backtracking(Patterns),
}

impl SchemaEngine {
    fn new(schema: &Schema) -> Result<Self, String> {
        CompiledSchema::new(schema)
            .map(Self::Compiled)
            .or_else(|_| {
                let patterns = Patterns::compile(schema)?;
                CompiledSchema::new(&patterns.substitute(schema, &Value::Null))?;
                Ok(Self::Backtracking(patterns))
            })
    }
}

struct CompiledSchema {
    schemas: Schemas,
    root: SchemaIndex,
}

impl CompiledSchema {
    fn new(schema: &Schema) -> Result<Self, String> {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.enable_format_assertions();
        // The default loader reads `file:` references, and a tool's schema may come from a server.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let describe = |error| format!("{error:#}");
        compiler
            .add_resource(SCHEMA_URL, schema.as_value().clone())
            .map_err(describe)?;
        let root = compiler
            .compile(SCHEMA_URL, &mut schemas)
            .map_err(describe)?;
        Ok(Self { schemas, root })
    }

    fn validate(&self, value: &Value) -> Result<(), ValidationError> {
        (self.schemas.validate(value, self.root))
            .map_err(|error| ValidationError::from_violation(&error))
    }
}
