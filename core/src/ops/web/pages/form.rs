//! A form that posts to the JSON API, and its inputs. `assets/forms.js` reads this markup.

use maud::{Html, html};
use serde_json::Value;

use super::changes::Baseline;
use crate::data::schema::Schema;

pub(super) struct Form<'a> {
    /// The path under `api/`.
    pub call: &'a str,
    /// Distinguishes it from the run's other forms with the same button, and outlasts a step.
    pub subject: &'a str,
    /// The request, without the step and the inputs.
    pub body: Value,
    /// The member of the request that holds the inputs, unless they are its own members.
    pub inputs_key: Option<&'a str>,
    pub title: Html,
    pub hint: Html,
    pub inputs: Html,
    pub button_label: &'a str,
}

impl Form<'_> {
    pub fn render(mut self, baseline: Baseline) -> Html {
        // The script keeps the text that was typed into a form for as long as its ID is the same.
        let inputs = self.inputs.clone().into_string();
        let identity = (baseline.run_number, self.button_label, self.subject, inputs);
        let id = blake3::hash(format!("{identity:?}").as_bytes()).to_hex();
        let is_terminate = self.call == "terminate";
        self.body["step"] = baseline.step.into();
        html! {
            details.action.destructive[is_terminate] id={ "form-" (&id[..16]) } {
                summary { span { (self.title) } }
                form data-call=(self.call) data-body=(self.body) data-into=[self.inputs_key] {
                    p.outdated {
                        "The run has changed, so this form is disabled. "
                        a href="#change-notice" { "Read the changes" }
                    }
                    p.faint.hint { (self.hint) }
                    fieldset.inputs { (self.inputs) }
                    // A busy run takes another step before any form can be sent.
                    @if is_terminate {
                        label.option { input type="checkbox" data-ignores-step; "Terminate it even if it has changed" }
                    }
                    p.error.sentence role="alert" hidden {}
                    button.primary { (self.button_label) }
                }
            }
        }
    }
}

/// What an input that is left blank means.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Blank {
    /// The form cannot be sent.
    Invalid,
    /// An empty string, or for another type an omitted member, which may have a default.
    Empty,
    Null,
    Omitted,
}

/// An input, or a group of them. None has a `name`, which could shadow a member of the form.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub name: &'a str,
    pub label: &'a str,
    /// Shown beside the label.
    pub type_name: &'a str,
    pub schema: &'a Schema,
    pub blank: Blank,
    pub initial_value: Option<&'a Value>,
}

impl<'a> Field<'a> {
    /// A field that must have a value. The empty string is one.
    pub fn new(name: &'a str, schema: &'a Schema) -> Self {
        Self {
            name,
            label: name,
            type_name: "",
            schema,
            blank: if *schema == Schema::Text {
                Blank::Empty
            } else {
                Blank::Invalid
            },
            initial_value: None,
        }
    }

    fn for_member(name: &'a str, schema: &'a Schema) -> Self {
        Self {
            blank: Blank::Empty,
            ..Self::new(name, schema)
        }
    }

    pub fn render(self) -> Html {
        let Self { name, schema, .. } = self;
        let is_required = self.blank == Blank::Invalid;
        let blank = match self.blank {
            Blank::Null => Some("null"),
            Blank::Omitted => Some("omit"),
            Blank::Invalid | Blank::Empty => None,
        };
        let text = match self.initial_value {
            Some(Value::String(text)) if *schema != Schema::Json => text.clone(),
            Some(value) => format!("{value:#}"),
            None => String::new(),
        };
        let caption = self.render_caption(blank.is_some());
        let render_options = |options: &[&str]| {
            html! {
                option value="" {}
                @for &option in options { option value=(option) selected[option == text] { (option) } }
            }
        };
        match schema {
            Schema::Optional(inner) => Field {
                schema: inner,
                blank: Blank::Null,
                ..self
            }
            .render(),
            Schema::Unit => render_constant(name, &Value::Null),
            Schema::Record(fields) => html! {
                fieldset.group data-field=(name) data-kind="record" data-blank=[blank] {
                    legend { (caption) }
                    @for (name, schema) in fields { (Field::for_member(name, schema).render()) }
                }
            },
            Schema::Enum(variants) => html! {
                .choice data-field=(name) data-kind="enum" data-blank=[blank] {
                    label {
                        (caption)
                        select required[is_required] {
                            (render_options(&Vec::from_iter(variants.iter().map(|(name, _)| name.as_str()))))
                        }
                    }
                    @for (name, payload) in variants {
                        @if let Some(schema) = payload {
                            div data-variant=(name) hidden { (Field::for_member(name, schema).render()) }
                        }
                    }
                }
            },
            Schema::Boolean => html! {
                label {
                    (caption)
                    select data-field=(name) data-kind="json" data-blank=[blank] required[is_required] {
                        (render_options(&["true", "false"]))
                    }
                }
            },
            Schema::Integer | Schema::Float => html! {
                // `type="number"` would round a large integer, and change with the mouse wheel.
                @let pattern = if *schema == Schema::Integer { INTEGER_PATTERN } else { FLOAT_PATTERN };
                label {
                    (caption)
                    input data-field=(name) data-kind="json" data-blank=[blank] required[is_required]
                        pattern=(pattern) value=(text) autocomplete="off";
                }
            },
            Schema::Secret { is_text } => html! {
                label {
                    (caption)
                    input data-field=(name) data-kind=(if *is_text { "text" } else { "json" }) data-blank=[blank]
                        required[is_required] type="password" autocomplete="off";
                }
            },
            Schema::Text | Schema::Json => html! {
                @let is_text = *schema == Schema::Text;
                label {
                    (caption)
                    // An HTML parser drops a line break at the start.
                    textarea data-field=(name) data-kind=(if is_text { "text" } else { "json" }) data-blank=[blank]
                        required[is_required] rows="1" spellcheck=(if is_text { "true" } else { "false" }) { "\n" (text) }
                }
            },
        }
    }

    fn render_caption(self, is_optional: bool) -> Html {
        let input_format = match self.schema {
            Schema::Integer => "integer",
            Schema::Float => "number",
            Schema::Json => "JSON",
            Schema::Secret { is_text: true } => "secret",
            Schema::Secret { is_text: false } => "secret, as JSON",
            _ => "",
        };
        // The name of a type says what its JSON must look like. Any other input says so itself.
        let type_name = if input_format.ends_with("JSON") {
            self.type_name
        } else {
            ""
        };
        let notes = [
            type_name,
            input_format,
            if is_optional { "optional" } else { "" },
        ];
        let notes = Vec::from_iter(notes.into_iter().filter(|note| !note.is_empty()));
        html! { span { (self.label) " " span.faint { (notes.join(", ")) } } }
    }
}

const INTEGER_PATTERN: &str = r"\s*-?(0|[1-9]\d*)\s*";
const FLOAT_PATTERN: &str = r"\s*-?(0|[1-9]\d*)(\.\d+)?([eE][+\-]?\d+)?\s*";

/// A member that the reader does not choose.
pub(super) fn render_constant(name: &str, value: &Value) -> Html {
    html! { input type="hidden" data-field=(name) data-kind="json" value=(value); }
}

/// A required explanation, sent as the member `name`.
pub(super) fn render_reason_input(name: &str) -> Html {
    let field = Field {
        label: "Reason",
        blank: Blank::Invalid,
        ..Field::new(name, &Schema::Text)
    };
    field.render()
}
