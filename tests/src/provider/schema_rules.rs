//! The subset of JSON Schema that each provider documents for structured output.

use serde_json::Value;

use super::Api;
use super::request_rules::require;

const COMMON_KEYWORDS: &str = "$defs $ref additionalProperties anyOf description enum format items properties required title type";
const FORMATS: &str = "date date-time duration email hostname ipv4 ipv6 time uuid";

struct Node<'a> {
    schema: &'a Value,
    /// The objects around it, itself included.
    depth: usize,
    /// Whether it is reached through required fields only.
    is_required: bool,
}

fn is_listed(list: &Value, item: &str) -> bool {
    list.as_array()
        .is_some_and(|list| list.iter().any(|other| other == item))
}

fn collect_nodes<'a>(
    schema: &'a Value,
    depth: usize,
    is_required: bool,
    nodes: &mut Vec<Node<'a>>,
) {
    let depth = depth + usize::from(schema.get("properties").is_some());
    nodes.push(Node {
        schema,
        depth,
        is_required,
    });
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        collect_nodes(
            field,
            depth,
            is_required && is_listed(&schema["required"], name),
            nodes,
        );
    }
    for (_, definition) in schema["$defs"].as_object().into_iter().flatten() {
        collect_nodes(definition, 0, true, nodes);
    }
    let lists = ["anyOf", "prefixItems"]
        .into_iter()
        .filter_map(|key| schema[key].as_array());
    for child in lists.flatten().chain(schema.get("items")) {
        collect_nodes(child, depth, is_required, nodes);
    }
}

pub fn check_schema(api: Api, root: &Value) -> Result<(), String> {
    let mut nodes = Vec::new();
    collect_nodes(root, 0, true, &mut nodes);
    require(
        root["type"] == "object" && root.get("anyOf").is_none(),
        "the root is an object",
    )?;
    nodes
        .iter()
        .try_for_each(|node| check_node(api, root, node))?;

    let count = |count_node: fn(&Value) -> usize| -> usize {
        nodes.iter().map(|node| count_node(node.schema)).sum()
    };
    let field_count = count(|schema| {
        schema["properties"]
            .as_object()
            .map_or(0, |fields| fields.len())
    });
    let required_count = count(|schema| schema["required"].as_array().map_or(0, Vec::len));
    match api {
        Api::Anthropic => {
            let union_count = count(|schema| {
                usize::from(schema["type"].is_array() || schema["anyOf"].is_array())
            });
            require(union_count <= 16, "at most 16 unions")?;
            require(
                field_count - required_count <= 24,
                "at most 24 optional fields",
            )
        }
        Api::Gemini => Ok(()),
        Api::OpenAi | Api::Responses | Api::Compatible => {
            let enum_value_count = count(|schema| schema["enum"].as_array().map_or(0, Vec::len));
            require(field_count == required_count, "every field is required")?;
            require(field_count <= 5000, "at most 5000 fields")?;
            require(enum_value_count <= 1000, "at most 1000 enum values")?;
            require(
                nodes.iter().all(|node| node.depth <= 10),
                "at most 10 levels",
            )
        }
    }
}

fn check_node(api: Api, root: &Value, node: &Node<'_>) -> Result<(), String> {
    let schema = node.schema;
    let keywords = schema.as_object().ok_or("a schema is a boolean")?;
    let has = |keyword: &str| keywords.contains_key(keyword);
    let has_type = |name| schema["type"] == name || is_listed(&schema["type"], name);
    let extra_keywords = match api {
        Api::OpenAi | Api::Responses => {
            "const pattern minimum maximum multipleOf minItems maxItems"
        }
        Api::Compatible => "const pattern minimum maximum minItems maxItems minLength maxLength",
        Api::Anthropic => "const pattern default minItems",
        Api::Gemini => "prefixItems minimum maximum minItems maxItems",
    };
    for keyword in keywords.keys() {
        let mut known = COMMON_KEYWORDS.split(' ').chain(extra_keywords.split(' '));
        require(
            known.any(|known| known == keyword),
            &format!("{keyword} is supported"),
        )?;
    }
    require(
        ["type", "anyOf", "$ref", "enum"].into_iter().any(has),
        "a schema has a type",
    )?;
    if let Some(reference) = schema["$ref"].as_str() {
        require(keywords.len() == 1, "nothing is beside $ref")?;
        require(root.pointer(&reference[1..]).is_some(), "$ref resolves")?;
        require(api != Api::Anthropic, "no recursion")?;
        require(
            api != Api::Gemini || !node.is_required,
            "no recursion in a required field",
        )?;
    }
    if api == Api::Gemini {
        let mut values = schema["enum"].as_array().into_iter().flatten();
        return require(
            values.all(|value| value.is_string() || value.is_number()),
            "enum has strings or numbers",
        );
    }
    let format = schema["format"].as_str();
    require(
        format.is_none_or(|format| FORMATS.split(' ').any(|known| known == format)),
        "the format is known",
    )?;
    require(
        !has_type("object") || schema["additionalProperties"] == false,
        "objects are closed",
    )?;
    require(!has_type("array") || has("items"), "arrays have items")?;
    // A compatible server may be a gateway to Anthropic.
    if matches!(api, Api::Anthropic | Api::Compatible) {
        require(
            !(has("enum") && schema["type"].is_array()),
            "enum has one type",
        )?;
        require(
            !(has("anyOf") && (has("type") || has("properties"))),
            "nothing is beside anyOf",
        )?;
    }
    require(
        api != Api::Anthropic || schema["minItems"].as_u64() <= Some(1),
        "minItems is at most 1",
    )
}
