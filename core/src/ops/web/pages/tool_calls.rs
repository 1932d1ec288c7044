//! The tool calls of an agent that wait for approval, each with forms to approve, edit or reject it.
//!
//! They are read from the state's JSON, so this needs neither the agent's types nor the feature `llm`.

use maud::{Html, html};
use serde_json::{Map, Value, json};

use super::changes::Baseline;
use super::form::{Blank, Field, Form, render_constant};
use super::value::Budget;
use crate::data::schema::Schema;
use crate::engine::{Accepted, RunView};
use crate::store::Name;

const APPROVE_EVENT: &str = "approve_call";
const EDIT_EVENT: &str = "edit_call";
const REJECT_EVENT: &str = "reject_call";
const APPROVAL_ID_KEY: &str = "approval_id";

pub(super) struct PendingCall<'a> {
    approval_id: &'a Value,
    tool_name: &'a str,
    /// `None` if they are encrypted.
    arguments: Option<&'a Value>,
    /// The JSON Schema of the arguments, as text.
    schema: &'a str,
    /// The state that accepts decisions on it.
    state: &'a Name,
    run: &'a RunView,
}

pub(super) fn list_pending_calls(run: &RunView) -> Vec<PendingCall<'_>> {
    let mut calls = Vec::new();
    for accepted in run.accepted.iter().filter(|it| it.event == APPROVE_EVENT) {
        let state = find_state_data(&run.state, &accepted.state);
        let members = state.and_then(|state| state.pointer("/batch/calls")?.as_array());
        calls.extend(members.into_iter().flatten().filter_map(|call| {
            Some(PendingCall {
                approval_id: call.get(APPROVAL_ID_KEY).filter(|id| id.is_string())?,
                tool_name: call["name"].as_str()?,
                arguments: call["arguments"].get("plain"),
                schema: call["schema"].as_str().unwrap_or_default(),
                state: &accepted.state,
                run,
            })
        }));
    }
    calls
}

/// The data of the state at `path`. The segment that names a region is not in the JSON, where a
/// parallel state is a list or an object of its regions, so each region is searched.
fn find_state_data<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    if let Some(child) = value.get(name) {
        return if rest.is_empty() {
            Some(child)
        } else {
            find_state_data(child, rest)
        };
    }
    let regions: Vec<_> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(members) => members.values().collect(),
        _ => return None,
    };
    let mut matches = regions
        .into_iter()
        .filter_map(|region| find_state_data(region, rest));
    // With two matches, a call might be paired with another region's token.
    matches.next().filter(|_| matches.next().is_none())
}

/// Whether the forms of `calls` replace the generic form of `accepted`.
pub(super) fn has_form_for(calls: &[PendingCall<'_>], accepted: &Accepted) -> bool {
    [APPROVE_EVENT, EDIT_EVENT, REJECT_EVENT].contains(&accepted.event.as_str())
        && calls.iter().any(|call| *call.state == accepted.state)
}

impl PendingCall<'_> {
    pub fn render_summary(&self) -> Html {
        html! {
            .body.tool-call {
                h3 { "The model asks to call " code { (self.tool_name) } }
                @match self.arguments {
                    Some(arguments) => { .data tabindex="0" { (Budget::for_details().render_plain_value(arguments)) } },
                    None => { p.banner { "Its arguments are encrypted, so the inspector cannot show them." } },
                }
            }
        }
    }

    pub fn render_forms(&self, baseline: Baseline) -> Html {
        let optional_text = Schema::Optional(Box::new(Schema::Text));
        let reason = Field {
            label: "Reason, for the model",
            ..Field::new("reason", &optional_text)
        };
        html! {
            div id={ "call-" (self.approval_id.as_str().unwrap_or_default()) } {
                (self.render_summary())
                (self.render_form(APPROVE_EVENT, "Approve", "Approve the call", &html! {}, baseline))
                (self.render_form(EDIT_EVENT, "Edit", "Approve with these arguments", &self.render_argument_inputs(), baseline))
                (self.render_form(REJECT_EVENT, "Reject", "Reject the call", &reason.render(), baseline))
            }
        }
    }

    fn render_form(
        &self,
        event: &str,
        title: &str,
        button_label: &str,
        inputs: &Html,
        baseline: Baseline,
    ) -> Html {
        let mut accepted = self.run.accepted.iter();
        let Some(accepted) = accepted.find(|it| it.event == event && it.state == *self.state)
        else {
            return html! {};
        };
        let form = Form {
            call: "send",
            subject: self.state,
            body: json!({ "token": accepted.token, "event": event }),
            inputs_key: Some("fields"),
            title: html! { (title) " " code { (self.tool_name) } },
            hint: html! {},
            inputs: html! { (render_constant(APPROVAL_ID_KEY, self.approval_id)) (inputs) },
            button_label,
        };
        form.render(baseline)
    }

    fn render_argument_inputs(&self) -> Html {
        let inputs = match self.arguments {
            Some(Value::Object(arguments)) => {
                let schema = serde_json::from_str(self.schema).unwrap_or_default();
                html! { .members data-field="plain" data-kind="record" { (render_properties(&schema, arguments)) } }
            }
            Some(arguments) => {
                let field = Field::new("plain", &Schema::Json);
                Field {
                    label: "Arguments",
                    initial_value: Some(arguments),
                    ..field
                }
                .render()
            }
            None => {
                let field = Field::new("encrypted", &Schema::Secret { is_text: false });
                Field {
                    label: "Arguments",
                    ..field
                }
                .render()
            }
        };
        html! { .members data-field="arguments" data-kind="record" { (inputs) } }
    }
}

/// An input for each argument, and for each other property of the JSON Schema.
fn render_properties(json_schema: &Value, arguments: &Map<String, Value>) -> Html {
    let properties = &json_schema["properties"];
    let declared_names = properties.as_object().into_iter().flat_map(Map::keys);
    let absent_names = declared_names.filter(|name| !arguments.contains_key(*name));
    let render_input = |name: &str| {
        let initial_value = arguments.get(name);
        let schema = convert_json_schema(&properties[name], initial_value);
        let mut field = Field {
            initial_value,
            ..Field::new(name, &schema)
        };
        let mut required_names = json_schema["required"].as_array().into_iter().flatten();
        if !required_names.any(|other| other == name)
            && initial_value.is_none_or(|value| value != "")
        {
            field.blank = Blank::Omitted;
        }
        field.render()
    };
    html! { @for name in arguments.keys().chain(absent_names) { (render_input(name.as_str())) } }
}

/// The input for a property. It is JSON unless a simpler one can hold `value` unchanged.
fn convert_json_schema(property: &Value, value: Option<&Value>) -> Schema {
    let options: Option<Vec<String>> = serde_json::from_value(property["enum"].clone()).ok();
    let type_name = property["type"].as_str().or(property["type"][0].as_str());
    match (value, type_name, options) {
        (None | Some(Value::String(_)), _, Some(options)) => {
            Schema::Enum(options.into_iter().map(|name| (name, None)).collect())
        }
        // A text area normalizes line breaks.
        (Some(Value::String(text)), ..) if !text.contains('\r') => Schema::Text,
        (None, Some("string"), _) => Schema::Text,
        (Some(Value::Number(_)), ..) | (None, Some("integer" | "number"), _) => Schema::Float,
        (Some(Value::Bool(_)), ..) | (None, Some("boolean"), _) => Schema::Boolean,
        _ => Schema::Json,
    }
}
