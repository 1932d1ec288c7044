//! A subchart declares only what it can, and its parent supplies what it declares.

use std::collections::HashMap;

use quote::ToTokens;

use crate::errors::{Errors, error_with_help};
use crate::model::{Chart, EnumId, ROOT_ENUM, Trigger, get_spelling};
use crate::parse::{FieldPath, FunctionKind, Ty, VariantDecl, WorkflowDecl};

pub fn check(chart: &Chart, errors: &mut Errors) {
    if chart.decl.is_subchart {
        check_definition(chart.decl, errors);
        check_payload_types(chart, errors);
    }
    check_shared_events(chart, errors);
    for state in &chart.states {
        if let Some((_, variant)) = state.variant
            && chart.enums[state.of].scope == ROOT_ENUM
        {
            let enums = state.children.iter().map(|&child| chart.states[child].of);
            let mut subcharts: Vec<_> = enums
                .filter(|&id| chart.enums[id].subchart.is_some())
                .collect();
            subcharts.dedup();
            check_nesting(chart, variant, &subcharts, errors);
        }
    }
}

/// The error for `block`, whose enum has another impl block.
pub fn build_duplicate_block_error(block: &WorkflowDecl) -> syn::Error {
    error_with_help(
        &block.owner,
        format!(
            "`{}` has more than one `#[workflow]` or `#[subchart]` block",
            block.states.decl.ident
        ),
        "merge the blocks, or move some states into a nested enum with `#[states(subchart)]` and its own `#[subchart]` block",
    )
}

fn check_definition(subchart: &WorkflowDecl, errors: &mut Errors) {
    let ident = &subchart.states.decl.ident;
    if subchart.states.decl.subchart.is_none() {
        errors.add(
            &subchart.owner,
            format!("`{ident}` has a `#[subchart]` block, but is not declared as a subchart"),
            format!("add `#[states(subchart)]` to `enum {ident}`"),
        );
    }
    for function in &subchart.functions {
        if matches!(function.kind, FunctionKind::Index { .. }) {
            errors.add(
                &function.ident,
                "a subchart cannot have an `#[index]`: an index belongs to the stored workflow",
                "move it to the `#[workflow]` block, where it can read the subchart's states",
            );
        }
    }
}

/// A parent names a payload's type through an associated type of the subchart.
fn check_payload_types(chart: &Chart, errors: &mut Errors) {
    let edges = chart
        .edges
        .iter()
        .filter(|edge| matches!(edge.trigger, Trigger::Event(_)));
    for param in edges.flat_map(|edge| edge.action.payload()) {
        if param.exported.is_none() {
            errors.add(
                &param.ty,
                format!("a parent cannot name the payload type `{}`, since it has an `impl Trait` or an anonymous lifetime", param.ty.text()),
                "use an owned type, `&T`, `impl Into<T>`, `impl AsRef<T>` or a parameter of the enum",
            );
        }
    }
}

/// Impl blocks that use one event name share the event, so their payloads must agree. A type that may
/// depend on a subchart's parameters is left to rustc.
fn check_shared_events(chart: &Chart, errors: &mut Errors) {
    let mut first_actions = HashMap::new();
    for edge in chart
        .edges
        .iter()
        .filter(|edge| edge.action.payload().next().is_some())
    {
        let Trigger::Event(event) = edge.trigger else {
            continue;
        };
        let (first, action) = (
            *first_actions.entry(event).or_insert(&edge.action),
            &edge.action,
        );
        let scopes = [first.function.scope, action.function.scope];
        let get_comparable_spelling = |ty: &Ty, scope: EnumId| {
            let spelling = get_spelling(ty);
            let mut words = spelling.split(|c: char| !c.is_alphanumeric() && c != '_');
            let generics = &chart.enums[scope].decl.generics;
            let is_generic = |word: &str| generics.type_params().any(|param| param.ident == word);
            let has_generic_prefix = ty
                .module
                .as_ref()
                .is_some_and(|module| is_generic(&module.to_string()));
            (!has_generic_prefix && !words.any(is_generic)).then_some(spelling)
        };
        let mismatch = first.payload().zip(action.payload()).find(|(a, b)| {
            let spellings = get_comparable_spelling(&a.ty, scopes[0])
                .zip(get_comparable_spelling(&b.ty, scopes[1]));
            a.pass_mode == b.pass_mode && spellings.is_some_and(|(a, b)| a != b)
        });
        if let Some((a, b)) = mismatch.filter(|_| scopes[0] != scopes[1]) {
            let [first_owner, owner] = scopes.map(|scope| &chart.enums[scope].decl.ident);
            errors.add(
                chart.locate_error(scopes[0].max(scopes[1]), edge.ident()),
                format!("the event `{}` takes `{}` in `{first_owner}`, and `{}` in `{owner}`", chart.events[event].name(), a.ty.text(), b.ty.text()),
                "write the same type in both, or rename the subchart's events with `#[state(prefix = ..)]`",
            );
        }
    }
}

/// Checks the options of `variant` against the `subcharts` that it holds.
fn check_nesting(chart: &Chart, variant: &VariantDecl, subcharts: &[EnumId], errors: &mut Errors) {
    let (nesting, parent) = (&variant.nesting, &chart.decl.options);
    if subcharts.is_empty() {
        let options = [
            nesting.prefix.to_token_stream(),
            nesting.context.to_token_stream(),
            nesting.services.to_token_stream(),
        ];
        if let Some(option) = options.iter().find(|option| !option.is_empty()) {
            errors.add(
                option,
                format!(
                    "`prefix`, `context` and `services` are for a subchart, and `{}` holds none",
                    variant.ident
                ),
                "remove this option, or add `#[states(subchart)]` to the nested enum",
            );
        }
        return;
    }
    let mut check_supply =
        |key: &str,
         field: &Option<FieldPath>,
         supplied: &Option<Ty>,
         get_required: &dyn Fn(EnumId) -> Option<String>| {
            let required = subcharts
                .iter()
                .find_map(|&id| Some((&chart.enums[id].decl.ident, get_required(id)?)));
            match (required, field) {
                (Some((subchart, ty)), _) if supplied.is_none() && !chart.decl.broken => {
                    let attribute = chart.decl.attribute_name();
                    errors.add(
                    &variant.ident,
                    format!("the subchart `{subchart}` declares `{key} = {ty}`, but `{}` has no {key}", chart.enums[ROOT_ENUM].decl.ident),
                    format!("add `{key} = ..` to `#[{attribute}]`"),
                );
                }
                (None, Some(field)) => errors.add(
                    field,
                    format!("the subchart in `{}` declares no {key}", variant.ident),
                    format!("remove `{key} = ..`"),
                ),
                _ => {}
            }
        };
    check_supply("context", &nesting.context, &parent.context, &|id| {
        chart.get_options(id).context.as_ref().map(Ty::text)
    });
    check_supply("services", &nesting.services, &parent.services, &|id| {
        chart.get_options(id).services.as_ref().map(Ty::text)
    });
}
