//! The forms for the events and the operator's commands that a run accepts now.

use maud::{Html, html};
use serde_json::json;

use super::changes::Baseline;
use super::form::{Field, Form, render_reason_input};
use super::tool_calls::{self, PendingCall};
use crate::Engine;
use crate::data::schema::Schema;
use crate::engine::{Accepted, AttemptView, Park, RunView, Stage};
use crate::ops::find_distinguishing_state;
use crate::ops::web::Inspector;

/// The most items in doubt that get forms. Resolving one reveals the next.
const MAX_RESOLVABLE_ITEMS: usize = 20;

pub(super) fn render_card(
    inspector: &Inspector,
    run: &RunView,
    pending_calls: &[PendingCall<'_>],
    baseline: Baseline,
) -> Html {
    let is_live = run.summary.status.is_live();
    let body = if inspector.is_read_only {
        html! {
            @for call in pending_calls { (call.render_summary()) }
            @if is_live { p.body.faint { "This inspector is read-only, so it cannot send events or commands." } }
        }
    } else {
        let decisions = render_decisions(&inspector.engine, run, pending_calls, baseline);
        html! {
            #actions data-run=(baseline.run_number) data-step=(baseline.step) data-has-decisions[!decisions.is_empty()] {
                @for form in &decisions { (form) }
                @if is_live { (render_terminate_form(run, baseline)) }
            }
        }
    };
    html! { section.card #actions-card { header { h2 { "Actions" } } (body) } }
}

fn render_decisions(
    engine: &Engine,
    run: &RunView,
    pending_calls: &[PendingCall<'_>],
    baseline: Baseline,
) -> Vec<Html> {
    let mut forms = Vec::new();
    if run.parked.is_none() {
        forms.extend(pending_calls.iter().map(|call| call.render_forms(baseline)));
        let events =
            (run.accepted.iter()).filter(|event| !tool_calls::has_form_for(pending_calls, event));
        forms.extend(events.map(|event| render_event_form(engine, run, event, baseline)));
    }
    let items = (run.effects.iter())
        .flat_map(|effect| effect.attempts.iter().map(move |item| (effect, item)));
    let stalled_items = Vec::from_iter(
        items.filter(|(_, item)| matches!(item.stage, Stage::InDoubt(_) | Stage::Unstorable(_))),
    );
    for (effect, item) in stalled_items.iter().take(MAX_RESOLVABLE_ITEMS) {
        forms.push(render_resolve_forms(
            engine,
            run,
            &effect.name,
            item,
            baseline,
        ));
    }
    if let Some(count @ 1..) = stalled_items.len().checked_sub(MAX_RESOLVABLE_ITEMS) {
        forms.push(html! { p.body.faint { "More items are in doubt: " (count) } });
    }
    if run.parked.is_some() || !stalled_items.is_empty() {
        forms.push(render_retry_form(run, baseline));
    }
    forms
}

fn render_event_form(
    engine: &Engine,
    run: &RunView,
    accepted: &Accepted,
    baseline: Baseline,
) -> Html {
    let Accepted { event, token, .. } = accepted;
    let render_input = |(name, type_name): &(String, String)| {
        let schema = engine.derive_field_schema(&run.summary.version, event, name);
        let schema = refine_schema(schema, type_name);
        let field = Field {
            type_name,
            ..Field::new(name, &schema)
        };
        field.render()
    };
    let form = Form {
        call: "send",
        subject: &accepted.state,
        body: json!({ "token": token, "event": event }),
        inputs_key: Some("fields"),
        title: html! {
            code { (event) }
            @if let Some(state) = find_distinguishing_state(run, accepted) { " in " code { (state) } }
        },
        hint: html! {},
        inputs: html! { @for field in &accepted.fields { (render_input(field)) } },
        button_label: &format!("Send {event}"),
    };
    form.render(baseline)
}

/// Uses the written type where serde describes nothing: inside a tagged enum, a flattened struct or
/// a tuple, and for a workflow that is not registered.
fn refine_schema(schema: Option<Schema>, type_name: &str) -> Schema {
    match schema {
        None if type_name == "String" => Schema::Text,
        None | Some(Schema::Json) => Schema::for_json(type_name.contains("Secret")),
        Some(Schema::Optional(inner)) => {
            Schema::Optional(Box::new(refine_schema(Some(*inner), type_name)))
        }
        Some(schema) => schema,
    }
}

fn render_resolve_forms(
    engine: &Engine,
    run: &RunView,
    effect_name: &str,
    item: &AttemptView,
    baseline: Baseline,
) -> Html {
    let name =
        html! { code { (effect_name) } @if let Some(index) = item.item { " item " (index) } };
    let key = html! { "Its idempotency key is " code { (item.key) } ". " };
    let success_type = engine.find_success_type(&run.summary.version, effect_name);
    let type_name = success_type.map(|source| strip_module_paths(source.type_name));
    let schema = refine_schema(
        success_type.map(|source| source.derive_schema(&[])),
        type_name.as_deref().unwrap_or_default(),
    );
    let result_field = Field {
        label: "Result",
        ..Field::new("succeeded", &schema)
    };
    let success_form = Form {
        call: "resolve",
        subject: &item.key,
        body: json!({ "id": &*run.summary.id, "effect": item.key }),
        inputs_key: Some("outcome"),
        title: html! { (name) " did act" },
        hint: html! {
            (key) "The run continues as if it had returned "
            @match &type_name {
                Some(_) if schema == Schema::Unit => { "successfully. It has no result." },
                Some(type_name) => { "this result, of the type " code { (type_name) } "." },
                None => { "this result." },
            }
        },
        inputs: result_field.render(),
        button_label: "Record success",
    };
    let failure_form = Form {
        body: success_form.body.clone(),
        title: html! { (name) " did not act" },
        hint: html! { (key) "The run takes its error edge." },
        inputs: render_reason_input("failed"),
        button_label: "Record failure",
        ..success_form
    };
    html! { (success_form.render(baseline)) (failure_form.render(baseline)) }
}

/// Shortens `alloc::vec::Vec<shop::Receipt>` to `Vec<Receipt>`.
fn strip_module_paths(type_name: &str) -> String {
    let is_identifier = |character: char| character.is_alphanumeric() || character == '_';
    let parts = type_name
        .split_inclusive("::")
        .map(|part| match part.strip_suffix("::") {
            Some(part) => part.trim_end_matches(is_identifier),
            None => part,
        });
    parts.collect()
}

fn render_retry_form(run: &RunView, baseline: Baseline) -> Html {
    let may_act_twice = run.parked.as_ref().is_none_or(Park::is_caused_by_effect);
    let form = Form {
        call: "retry",
        subject: "",
        body: json!({ "id": &*run.summary.id }),
        inputs_key: None,
        title: html! { "Retry" },
        hint: html! {
            "Tries the failed step again."
            @if may_act_twice {
                " An effect in doubt runs again, and so may act twice."
            }
        },
        inputs: html! { @if may_act_twice { (render_reason_input("reason")) } },
        button_label: "Retry now",
    };
    form.render(baseline)
}

fn render_terminate_form(run: &RunView, baseline: Baseline) -> Html {
    let form = Form {
        call: "terminate",
        subject: "",
        body: json!({ "id": &*run.summary.id }),
        inputs_key: None,
        title: html! { "Terminate" },
        hint: html! {
            "Ends the run where it is, with no compensation, and cancels all its child runs too. This cannot be undone."
        },
        inputs: render_reason_input("reason"),
        button_label: "Terminate the run",
    };
    form.render(baseline)
}
