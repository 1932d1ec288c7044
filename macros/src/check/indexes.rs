//! The signature of an `#[index]` function.

use crate::errors::Errors;
use crate::parse::{FnDecl, FunctionKind, PassMode, WorkflowDecl};

pub fn check(workflow: &WorkflowDecl, errors: &mut Errors) {
    for function in &workflow.functions {
        if matches!(function.kind, FunctionKind::Index { .. }) {
            check_signature(workflow, function, errors);
        }
    }
}

fn check_signature(workflow: &WorkflowDecl, function: &FnDecl, errors: &mut Errors) {
    let ident = &function.ident;
    if workflow.options.name.is_none() && !workflow.broken {
        let message = format!("`{ident}` indexes stored runs, but this workflow is never stored");
        errors.add(ident, message, r#"add `#[workflow(name = "..")]`"#);
    }
    if let Some(keyword) = &function.asyncness {
        let message = "an index cannot be `async`: it is computed in the step's transaction";
        errors.add(keyword, message, "store the value in an action first");
    }
    if function.output.is_none() {
        let help = "return a `bool`, an integer, a float, a string or a `Timestamp`";
        errors.add(ident, format!("the index `{ident}` returns no value"), help);
    }
    for param in &function.params {
        if param.pass_mode != PassMode::Ref || param.ty.is("Io") || param.ty.is("Meta") {
            let message = "an index only reads the context and the states";
            let help = "take `ctx: &MyContext`, `state: &MyState` or `state: &Self`";
            errors.add(&param.written, message, help);
        }
    }
}
