//! Everything but an effect is run again by replay, so it must do no I/O.

use crate::errors::Errors;
use crate::model::{Chart, Effect};
use crate::parse::{FnDecl, FunctionKind, PassMode, WorkflowDecl};

pub fn check(workflow: &WorkflowDecl, chart: &Chart, errors: &mut Errors) {
    let effect_helpers = chart.effects.iter().flat_map(Effect::list_helpers);
    let helpers: Vec<_> = chart
        .timers
        .iter()
        .filter_map(|timer| timer.computed.as_ref())
        .chain(effect_helpers)
        .collect();
    for function in &workflow.functions {
        match &function.kind {
            FunctionKind::Guard => check_read_only(function, "a guard", errors),
            FunctionKind::Edge(_) | FunctionKind::Hook(_) => {
                check_pure(function, "an action", errors)
            }
            FunctionKind::Effect(effect) if effect.child => {
                check_pure(function, "a `#[child]` function", errors)
            }
            FunctionKind::Helper
                if helpers
                    .iter()
                    .any(|call| std::ptr::eq(call.function, function)) =>
            {
                check_read_only(
                    function,
                    "a function that an effect or a timer names",
                    errors,
                );
            }
            _ => {}
        }
    }
}

fn check_pure(function: &FnDecl, description: &str, errors: &mut Errors) {
    let help = "do the I/O in an `#[effect]`, and take its outcome with `#[on(my_effect.ok)]`";
    if let Some(keyword) = &function.asyncness {
        errors.add(
            keyword,
            format!("{description} cannot be `async`: replay runs it again"),
            help,
        );
    } else if let Some(io) = function.params.iter().find(|param| param.ty.is("Io")) {
        errors.add(
            &io.written,
            format!("{description} cannot take `Io`: replay runs it again"),
            help,
        );
    }
}

/// `function` may be called any number of times, so it must not mutate its arguments.
fn check_read_only(function: &FnDecl, description: &str, errors: &mut Errors) {
    check_pure(function, description, errors);
    for param in function
        .params
        .iter()
        .filter(|param| param.pass_mode == PassMode::Mut)
    {
        let help = format!(
            "take `&{}`, and make the change in an action",
            param.ty.text()
        );
        errors.add(
            &param.written,
            format!("{description} cannot take `&mut`: a refused event must change nothing"),
            help,
        );
    }
}
