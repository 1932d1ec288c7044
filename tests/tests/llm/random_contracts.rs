//! Sends random contract types through each provider's dialect.
//!
//! A type is a tree of real generic types. Each type argument is [`Generated`], whose schema is
//! that of the next node of the tree.

#![expect(dead_code, reason = "the types are only described, and never built")]

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::strategy::Union;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};
use staterail_tests::provider::{APIS, MockResponse, MockServer};

use crate::llm::fixture::ask_once;

type GenerateSchema = fn(&mut SchemaGenerator) -> Schema;

thread_local! {
    /// The nodes that are not described yet, in reverse preorder.
    static PENDING_NODES: RefCell<Vec<GenerateSchema>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug, Deserialize)]
struct Generated(Value);

impl JsonSchema for Generated {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Generated".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        PENDING_NODES.with_borrow_mut(Vec::pop).unwrap()(generator)
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
struct Root {
    root: Generated,
}

#[derive(JsonSchema)]
struct Record {
    /// A required field.
    first: Generated,
    second: Option<Generated>,
    #[serde(default)]
    #[schemars(length(min = 2, max = 9))]
    name: String,
}

#[derive(JsonSchema)]
enum External {
    Unit,
    /// A variant with a comment.
    Newtype(Generated),
    Struct {
        field: Generated,
    },
}

#[derive(JsonSchema)]
#[serde(tag = "kind")]
enum Internal {
    Unit,
    Struct { field: Generated },
}

#[derive(JsonSchema)]
#[serde(tag = "kind", content = "content")]
enum Adjacent {
    Unit,
    Newtype(Generated),
}

#[derive(JsonSchema)]
#[serde(untagged)]
enum Untagged {
    Number(f64),
    Other(Generated),
}

#[derive(JsonSchema)]
struct Flattening {
    id: u8,
    #[serde(flatten)]
    rest: Leaf,
}

#[derive(JsonSchema)]
#[serde(tag = "kind")]
enum Leaf {
    Empty,
    Text { text: String },
}

#[derive(JsonSchema)]
enum Level {
    Low,
    High,
}

#[derive(JsonSchema)]
struct Tree {
    children: Vec<Tree>,
    parent: Option<Box<Tree>>,
}

/// A type's nodes in preorder, and a value of the type.
#[derive(Clone, Debug)]
struct Contract {
    nodes: Vec<GenerateSchema>,
    value: Value,
}

fn build_node<T: JsonSchema>(value: Value, arguments: &[&Contract]) -> Contract {
    let argument_nodes = arguments.iter().flat_map(|argument| argument.nodes.clone());
    let nodes = [T::json_schema as GenerateSchema]
        .into_iter()
        .chain(argument_nodes);
    Contract {
        nodes: nodes.collect(),
        value,
    }
}

fn generate_leaves() -> impl Strategy<Value = Contract> {
    let long_enum = Contract {
        nodes: vec![|_| json_schema!({ "type": "integer", "enum": Vec::from_iter(0..240) })],
        value: json!(7),
    };
    let tree = json!({ "children": [{ "children": [], "parent": null }], "parent": null });
    // Most types must be enforceable, or few schemas would be sent.
    let weighted = [
        (4, build_node::<bool>(json!(true), &[])),
        (4, build_node::<u32>(json!(7), &[])),
        (4, build_node::<String>(json!("text"), &[])),
        (2, build_node::<char>(json!("c"), &[])),
        (2, build_node::<()>(json!(null), &[])),
        (2, build_node::<std::net::Ipv4Addr>(json!("127.0.0.1"), &[])),
        (6, build_node::<Level>(json!("High"), &[])),
        (
            4,
            build_node::<Flattening>(json!({ "id": 1, "kind": "Text", "text": "a" }), &[]),
        ),
        (8, long_enum),
        (1, build_node::<Value>(json!({ "any": [1] }), &[])),
        (2, build_node::<Tree>(tree, &[])),
    ];
    Union::new_weighted(weighted.map(|(weight, leaf)| (weight, Just(leaf))).into())
}

fn generate_contracts() -> impl Strategy<Value = Contract> {
    generate_leaves().prop_recursive(12, 80, 2, |inner| {
        (0..32, inner.clone(), inner).prop_map(|(kind, a, b)| {
            let (first, second) = (&a.value, &b.value);
            match kind {
                0 => build_node::<BTreeMap<String, Generated>>(json!({ "key": first }), &[&a]),
                1 => build_node::<(Generated, Generated)>(json!([first, second]), &[&a, &b]),
                2..6 => build_node::<Option<Generated>>(json!(first), &[&a]),
                6..8 => build_node::<Option<Generated>>(json!(null), &[&a]),
                8..11 => build_node::<Vec<Generated>>(json!([first]), &[&a]),
                11..13 => build_node::<[Generated; 2]>(json!([first, first]), &[&a]),
                13..16 => build_node::<External>(json!({ "Newtype": first }), &[&a, &b]),
                16..18 => {
                    build_node::<Internal>(json!({ "kind": "Struct", "field": first }), &[&a])
                }
                18..20 => {
                    build_node::<Adjacent>(json!({ "kind": "Newtype", "content": first }), &[&a])
                }
                20..22 => build_node::<Untagged>(json!(first), &[&a]),
                _ => build_node::<Record>(
                    json!({ "first": first, "second": second, "name": "ab" }),
                    &[&a, &b],
                ),
            }
        })
    })
}

fn is_valid(schema: &Value, value: &Value) -> bool {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:sent", schema.clone()).unwrap();
    let index = compiler.compile("urn:sent", &mut schemas).unwrap();
    schemas.validate(value, index).is_ok()
}

/// Returns the number of providers that got a schema.
async fn check_contract(contract: &Contract) -> u32 {
    let reply = json!({ "root": contract.value });
    let mut schema_count = 0;
    for api in APIS {
        PENDING_NODES.set(contract.nodes.iter().rev().copied().collect());
        let mock = MockServer::start(api, [MockResponse::text(&reply)]).await;
        let (result, _) = ask_once::<Root>(&mock.connect()).await;
        assert_eq!(result.unwrap().root.0, contract.value, "{api:?}");
        if let Some(schema) = mock.get_schema() {
            assert!(
                is_valid(&schema, &reply),
                "{api:?} could not write {reply} under {schema}"
            );
            schema_count += 1;
        }
    }
    schema_count
}

#[test]
fn every_provider_accepts_the_request_and_can_write_every_value() {
    const CASE_COUNT: u32 = 100;
    let schema_count = std::cell::Cell::new(0);
    proptest!(crate::llm::build_proptest_config(CASE_COUNT), |(contract in generate_contracts())| {
        schema_count.update(|count| count + crate::llm::block_on(check_contract(&contract)));
    });
    let request_count = CASE_COUNT * APIS.len() as u32;
    assert!(
        (request_count / 4..request_count).contains(&schema_count.get()),
        "{schema_count:?}"
    );
}
