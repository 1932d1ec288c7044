//! Checks patterns with lookaround or backreferences, which JSON Schema allows and the validator's
//! regex engine lacks.

use std::collections::{BTreeMap, BTreeSet};

use fancy_regex::Regex;
use schemars::Schema;
use serde_json::{Map, Value, json};

use super::schema::visit_subschemas;

/// Every pattern of a schema, compiled by a backtracking engine that has a step limit.
pub(super) struct Patterns(BTreeMap<String, Regex>);

impl Patterns {
    pub fn compile(schema: &Schema) -> Result<Self, String> {
        let mut sources = BTreeSet::new();
        visit_subschemas(&mut schema.clone(), |schema| {
            let for_keys = schema.get("patternProperties").and_then(Value::as_object);
            sources.extend(for_keys.into_iter().flat_map(Map::keys).cloned());
            let for_values = schema.get("pattern").and_then(Value::as_str);
            sources.extend(for_values.map(str::to_owned));
        });
        let compiled = sources.into_iter().map(|source| {
            Regex::new(&restrict_classes_to_ascii(&source))
                .map_err(|error| format!("invalid pattern `{source}`: {error}"))
                .map(|regex| (source, regex))
        });
        compiled.collect::<Result<_, _>>().map(Self)
    }

    /// Returns a schema that needs no backtracking, and gives the same result for `instance`:
    /// each pattern is replaced by its results for the strings in `instance`.
    pub fn substitute(&self, schema: &Schema, instance: &Value) -> Schema {
        let (mut keys, mut strings) = (BTreeSet::new(), BTreeSet::new());
        collect_strings(instance, &mut keys, &mut strings);
        strings.extend(&keys);
        let is_match = |source: &str, text: &str| {
            (self.0.get(source)).is_some_and(|regex| regex.is_match(text).unwrap_or(false))
        };
        let mut schema = schema.clone();
        visit_subschemas(&mut schema, |schema| {
            if let Some(Value::Object(by_pattern)) = schema.remove("patternProperties") {
                let entries = by_pattern.into_iter().enumerate();
                let entries = entries.map(|(index, (source, subschema))| {
                    let matches = keys.iter().filter(|key| is_match(&source, key));
                    let matches: String = matches
                        .map(|key| format!("|^{}$", fancy_regex::escape(key)))
                        .collect();
                    // The first alternative matches nothing, and keeps the entries distinct.
                    (format!("{index}^{matches}"), subschema)
                });
                schema.insert("patternProperties".into(), entries.collect());
            }
            if let Some(Value::String(source)) = schema.remove("pattern") {
                let mismatches: Vec<_> = strings
                    .iter()
                    .filter(|text| !is_match(&source, text))
                    .collect();
                let all_of = schema.ensure_object().entry("allOf");
                if let Value::Array(all_of) = all_of.or_insert(json!([true]))
                    && !mismatches.is_empty()
                {
                    // No string equals this constant. `find_failed_pattern` reads it from the error.
                    let failure = json!({ "const": { "pattern": source } });
                    all_of.push(json!({ "if": { "enum": mismatches }, "then": failure }));
                }
            }
        });
        schema
    }
}

/// The pattern that `error` stands for, if it comes from [`Patterns::substitute`].
pub(super) fn find_failed_pattern<'a>(error: &'a boon::ErrorKind<'_, '_>) -> Option<&'a str> {
    match error {
        boon::ErrorKind::Const { want } => want.get("pattern")?.as_str(),
        _ => None,
    }
}

fn collect_strings<'a>(
    value: &'a Value,
    keys: &mut BTreeSet<&'a str>,
    strings: &mut BTreeSet<&'a str>,
) {
    match value {
        Value::String(text) => _ = strings.insert(text),
        Value::Array(items) => {
            for item in items {
                collect_strings(item, keys, strings);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                keys.insert(key);
                collect_strings(field, keys, strings);
            }
        }
        _ => {}
    }
}

/// In JSON Schema, `\d` and `\w` match only ASCII.
fn restrict_classes_to_ascii(source: &str) -> String {
    let mut pattern = String::new();
    let mut characters = source.chars();
    while let Some(character) = characters.next() {
        let escaped = (character == '\\').then(|| characters.next()).flatten();
        match escaped {
            Some('d') => pattern.push_str("[0-9]"),
            Some('D') => pattern.push_str("[^0-9]"),
            Some('w') => pattern.push_str("[0-9A-Za-z_]"),
            Some('W') => pattern.push_str("[^0-9A-Za-z_]"),
            _ => pattern.extend([character].into_iter().chain(escaped)),
        }
    }
    pattern
}
