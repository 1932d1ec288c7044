//! Contract types, and the schemas that providers get for them.

use std::assert_matches;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::data::{Blob, Citation, Span};
use staterail::llm::{Bundle, LlmError, Model, Reply, Script};
use staterail_tests::provider::{APIS, Api, MockResponse, MockServer, check_request};

use crate::llm::fixture::{AttemptFixture, ask_once};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Field<T> {
    field: T,
}

/// Checks that a field of type `T` gets `value` from every provider, and rejects each of `invalid`.
/// Returns the providers that got a schema to enforce.
async fn check_type<T>(value: Value, invalid: &[Value]) -> Vec<Api>
where
    T: Debug + Serialize + DeserializeOwned + JsonSchema + Send,
{
    let mut enforcing_apis = Vec::new();
    for api in APIS {
        let replies = invalid.iter().chain([&value]);
        let replies = replies.map(|field| MockResponse::text(json!({ "field": field })));
        let mock = MockServer::start(api, replies).await;
        let (result, _) = ask_once::<Field<T>>(&mock.connect().repairs(invalid.len())).await;
        assert_eq!(json!(result.unwrap().field), value, "{api:?}");
        assert_eq!(mock.requests().len(), invalid.len() + 1, "{api:?}");
        enforcing_apis.extend(mock.get_schema().map(|_| api));
    }
    enforcing_apis
}

const STRICT_APIS: [Api; 3] = [Api::OpenAi, Api::Responses, Api::Compatible];

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Priority {
    Low,
    High,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "tool")]
enum Tool {
    /// Search the web.
    Search {
        #[schemars(regex(pattern = "^[a-z]+$"))]
        query: String,
    },
    Wait,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Step {
    #[schemars(range(max = 60))]
    minutes: u32,
    #[serde(flatten)]
    tool: Tool,
}

#[tokio::test]
async fn structs_enums_and_options_are_enforced_by_every_provider() {
    assert_eq!(
        check_type::<Option<Priority>>(json!("Low"), &[json!("low")]).await,
        APIS
    );
    assert_eq!(check_type::<Option<Priority>>(json!(null), &[]).await, APIS);
    let step = |minutes, query| json!({ "minutes": minutes, "tool": "Search", "query": query });
    let invalid = [step(61, "rust"), step(1, "RUST")];
    assert_eq!(
        check_type::<Option<Step>>(step(1, "rust"), &invalid).await,
        APIS
    );
}

#[tokio::test]
async fn maps_tuples_and_values_go_in_the_prompt_alone() {
    let enforcing_apis = [
        check_type::<BTreeMap<String, u8>>(json!({ "a": 1 }), &[json!({ "a": "1" })]).await,
        check_type::<BTreeMap<u8, bool>>(json!({ "1": true }), &[json!({ "a": true })]).await,
        check_type::<(u8, String)>(json!([1, "a"]), &[json!(["a", 1])]).await,
        check_type::<Value>(json!({ "any": [1] }), &[]).await,
        check_type::<Vec<Value>>(json!([1, {}]), &[json!(1)]).await,
    ];
    assert_eq!(enforcing_apis.concat(), []);
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Outline {
    children: Vec<Outline>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "op")]
enum Expression {
    Not(Box<Operand>),
    True,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Operand {
    operand: Expression,
}

#[tokio::test]
async fn recursive_types_work_on_every_provider() {
    let outline = json!({ "children": [{ "children": [] }] });
    let invalid = json!({ "children": [{ "children": [], "extra": 1 }] });
    assert_eq!(
        check_type::<Outline>(outline, &[invalid]).await,
        STRICT_APIS
    );

    let negate = |operand| json!({ "op": "Not", "operand": operand });
    let valid = json!({ "operand": negate(negate(json!({ "op": "True" }))) });
    let mut invalid = valid.clone();
    invalid["operand"]["operand"]["extra"] = json!(1);
    check_type::<Operand>(valid, &[invalid]).await;
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "unit")]
enum Period {
    Days { count: u8 },
    Forever,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Flattened<A, B> {
    name: String,
    #[serde(flatten)]
    first: A,
    #[serde(flatten)]
    second: B,
}

#[tokio::test]
async fn struct_can_flatten_two_enums_or_an_enum_and_a_map() {
    let valid = json!({ "name": "a", "tool": "Wait", "unit": "Days", "count": 1 });
    let mut invalid = valid.clone();
    invalid["cuont"] = json!(2);
    check_type::<Flattened<Tool, Period>>(valid, &[invalid]).await;

    let valid = json!({ "name": "a", "tool": "Wait", "extra": "b" });
    check_type::<Flattened<Tool, BTreeMap<String, Value>>>(valid, &[json!({ "name": "a" })]).await;
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Triple<T> {
    a: Option<T>,
    b: Option<T>,
    c: Option<T>,
}

#[tokio::test]
async fn many_optional_fields_exceed_only_anthropics_limit() {
    let value = json!({ "a": null, "b": null, "c": null });
    assert_eq!(
        check_type::<Triple<Triple<u8>>>(value.clone(), &[]).await,
        APIS
    );
    let enforcing_apis = check_type::<Triple<Triple<Triple<u8>>>>(value, &[]).await;
    assert_eq!(
        enforcing_apis,
        [Api::OpenAi, Api::Responses, Api::Gemini, Api::Compatible]
    );
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
struct Amount(#[schemars(regex(pattern = r"^(?!0\d)\d+\.\d{2}$"))] String);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Repeated(#[schemars(regex(pattern = r"^(\w)\1(?<!xx)$"))] String);

#[tokio::test]
async fn patterns_with_lookaround_and_backreferences_are_checked() {
    let invalid = [json!(["12.50", "012.50"]), json!(["١٢.٥٠"])];
    check_type::<Vec<Option<Amount>>>(json!(["12.50", null]), &invalid).await;
    check_type::<Repeated>(json!("aa"), &[json!("ab"), json!("xx")]).await;
    check_type::<BTreeMap<Amount, u8>>(json!({ "1.00": 1 }), &[json!({ "01.00": 1 })]).await;

    let script = Script::new(["01.00", "1.00"].map(|value| Reply::json(json!({ "value": value }))));
    ask_once::<Amount>(&Model::new(script.clone()))
        .await
        .0
        .unwrap();
    let message = &script.requests()[1].repairs[0].complaint;
    assert!(
        message.contains(r"at `/value`: must match the pattern `^(?!0\d)"),
        "{message}"
    );
}

#[tokio::test]
async fn invalid_pattern_is_a_setup_error() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[expect(dead_code)]
    struct Broken(#[schemars(regex(pattern = "(a"))] String);
    let (result, _) = ask_once::<Broken>(&Model::new(Script::default())).await;
    assert_matches!(result, Err(LlmError::Setup { reason }) if reason.contains("invalid pattern `(a`"));
}

#[tokio::test]
async fn list_enum_or_scalar_is_wrapped_in_an_object() {
    let values = [json!([1, 2]), json!("High"), json!("long text"), json!(300)];
    let script = Script::new(values.map(|value| Reply::json(json!({ "value": value }))));
    let model = Model::new(script.clone()).repairs(0);
    assert_eq!(ask_once::<Vec<u8>>(&model).await.0, Ok(vec![1, 2]));
    assert_eq!(ask_once::<Priority>(&model).await.0, Ok(Priority::High));
    assert_eq!(
        ask_once::<Blob<String>>(&model).await.0,
        Ok("long text".into())
    );
    assert_matches!(
        ask_once::<u8>(&model).await.0,
        Err(LlmError::Invalid { .. })
    );
    assert!(
        script
            .requests()
            .iter()
            .all(|request| request.schema["type"] == "object")
    );
}

#[tokio::test]
async fn document_ids_are_only_in_the_user_message() {
    for api in APIS {
        let documents = ["records/ann.pdf", "records/bob.pdf"];
        let reply = |document| json!({ "field": { "document": document, "span": "1" } });
        let mock = MockServer::start(api, documents.map(reply).map(MockResponse::text)).await;
        let attempt = AttemptFixture::start().await;
        for document in documents {
            let bundle =
                Bundle::new("Cite.").spans("passages", [Span::new(document, "1", "Text.")]);
            let answer: Field<Option<Citation>> =
                mock.connect().ask(&attempt.io, bundle).await.unwrap();
            assert_eq!(answer.field.unwrap().document, document);
        }
        let bodies = mock.requests().into_iter().zip(documents);
        let bodies =
            bodies.map(|(request, document)| request.body.to_string().replacen(document, "", 1));
        assert_eq!(bodies.collect::<BTreeSet<_>>().len(), 1, "{api:?}");
        assert!(mock.get_schema().is_some());
    }
}

#[tokio::test]
async fn sources_are_listed_in_the_schema_on_request() {
    let reply = json!({ "field": { "document": "a.md", "span": "1" } });
    let mock = MockServer::start(Api::Compatible, [MockResponse::text(reply)]).await;
    let (model, attempt) = (
        mock.connect().list_sources_in_schema(),
        AttemptFixture::start().await,
    );
    let bundle = Bundle::new("Cite.").spans("passages", [Span::new("a.md", "1", "Text.")]);
    model
        .ask::<Field<Citation>, _>(&attempt.io, bundle)
        .await
        .unwrap();
    let citation = &mock.get_schema().unwrap()["properties"]["field"];
    assert_eq!(citation["properties"]["document"]["enum"], json!(["a.md"]));
}

#[tokio::test]
async fn mock_rejects_schemas_outside_each_providers_subset() {
    let recursive = json!({ "$ref": "#/properties/field" });
    let cases = [
        (
            Api::Anthropic,
            json!({ "type": ["string", "null"], "enum": ["a", null] }),
            "enum has one type",
        ),
        (
            Api::Anthropic,
            json!({ "type": "integer", "minimum": 0 }),
            "minimum is supported",
        ),
        (Api::Anthropic, recursive.clone(), "no recursion"),
        (Api::OpenAi, json!(true), "boolean"),
        (
            Api::OpenAi,
            json!({ "type": "object" }),
            "objects are closed",
        ),
        (
            Api::Responses,
            json!({ "type": "integer", "enum": Vec::from_iter(0..1001) }),
            "1000 enum values",
        ),
        (Api::Gemini, recursive, "required field"),
    ];
    for (api, field_schema, rule) in cases {
        let mock = MockServer::start(api, []).await;
        _ = ask_once::<Field<bool>>(&mock.connect()).await;
        let mut request = mock.requests().remove(0);
        let body = request
            .body
            .to_string()
            .replace(r#"{"type":"boolean"}"#, &field_schema.to_string());
        request.body = serde_json::from_str(&body).unwrap();
        let violation = check_request(api, &request).unwrap_err();
        assert!(violation.contains(rule), "{violation}");
    }
}
