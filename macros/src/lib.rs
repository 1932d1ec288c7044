//! The workflow compiler behind [staterail](https://docs.rs/staterail)'s macros. Depend on that
//! crate, not on this one.
//!
//! The stages are `parse` → `model` → `check` → `emit`. Only `parse` takes syntax apart, and only
//! `emit` writes code. A macro sees only its own item, so `emit::callback` carries the enums'
//! tokens to the impl block, and the whole graph is compiled there.

mod check;
mod emit;
mod errors;
#[cfg(test)]
mod fuzz;
mod model;
mod parse;
mod registry;
#[cfg(test)]
mod tests;
#[cfg(feature = "toolset")]
mod toolset;

use proc_macro::TokenStream;

use crate::errors::Errors;

/// Declares the states of a workflow, and emits a module with one struct for each.
///
/// | On a variant, `#[state(..)]` | |
/// | --- | --- |
/// | `initial` | Where its enum starts. |
/// | `done`, `failed` | It is final. |
/// | `nested`, `parallel` | It holds one enum of states, or several side by side. |
/// | `defer(event)` | The engine holds this event until a state accepts it. |
/// | `only_via = event` | No path may reach it, or return to it with new data, without that event or action. |
/// | `migrated` | Only a migration leads here. |
/// | `context = field`, `services = field` | The subchart that it holds gets this field of the workflow's own. |
/// | `prefix = name` | The names of that subchart's events, actions and effects get this prefix. |
///
/// On the enum, `#[states(..)]` takes [`subchart`](macro@subchart), `module = name`, `derive(..)` for the structs, and
/// `crate = path`.
#[proc_macro_derive(States, attributes(state, states))]
pub fn states(item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let code = parse::parse_states(item.into(), &mut errors).map(|decl| {
        let serial_number = registry::lock().allocate_serial_number();
        emit::states(&decl, serial_number)
    });
    errors.into_tokens_with(code).into()
}

/// Compiles an impl block of an enum of states into a workflow.
///
/// Its options are `name` (which makes it storable), `graph`, `schema`, `context`, `services`,
/// `derive(..)` for the event enum, and `allow(check)`. For an enum `Post`, it emits `PostEvent`,
/// `PostOutcome`, and the typed handles `PostMachine<S>` and `PostRun<S>`.
///
/// | On a function | It is |
/// | --- | --- |
/// | `#[on]`, `#[on(event)]` | An edge for an outside event, from its first parameter to its return type. |
/// | `#[on(effect.ok)]`, `.err`, `.unknown` | An edge for an effect's outcome. |
/// | `#[on(err)]`, `#[on(done)]` | An edge for any failure within a state, or for its finishing. |
/// | `#[after("24h")]`, `#[auto]` | An edge for a timer, or one taken as soon as it can be. |
/// | `#[guard]` | A pure question, for an edge's `guard = ..`. |
/// | `#[enter]`, `#[exit]` | An action on entry or exit. |
/// | `#[effect]` | Async I/O that starts on entry. |
/// | `#[child]` | A run of another workflow that starts on entry. |
/// | `#[index]` | A pure function of the context or a state, by whose value the engine finds runs. |
#[proc_macro_attribute]
#[doc(alias("state_machine", "typestate", "activity", "saga", "compensation"))]
pub fn workflow(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_block(options, item, false)
}

/// Compiles an impl block into a subchart, which workflows in any module or crate can nest.
///
/// The enum is in the same module, and has `#[states(subchart)]`. The functions take the attributes of
/// [`macro@workflow`], except `#[index]`.
///
/// | Option | |
/// | --- | --- |
/// | `context = Type` | What the functions need of the parent's context. It may be a `dyn Trait`. |
/// | `services = Type` | What the effects need of the parent's services. It may be a `dyn Trait`. |
/// | `allow(check)` | Waives a check within the subchart. |
///
/// If a workflow nests a subchart more than once, its states are written `In<Parent, State>`, and its
/// events and effects get the parent's name as a prefix. `staterail::In` has an example.
#[proc_macro_attribute]
pub fn subchart(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_block(options, item, true)
}

/// Makes each `#[tool]` function of an impl block a tool that a model can call.
///
/// The function's name, doc comment and parameters are the tool's name, description and JSON Schema.
/// A parameter is `Deserialize` and `JsonSchema`, and may have a doc comment and `#[serde(..)]` or
/// `#[schemars(..)]` attributes. The function may also take `&self`, and an `Io<Services>` or a
/// `&Services`. It returns any value that is `Serialize`, or a `Result` of one.
///
/// | `#[toolset(..)]` | |
/// | --- | --- |
/// | `services = Type` | What the tools reach through `Io`. |
/// | `crate = path` | Where staterail is, if it was renamed. |
///
/// | `#[tool(..)]` | |
/// | --- | --- |
/// | (nothing) | It has side effects, so a call starts at most once. |
/// | `harmless` | It changes nothing, so a call may be repeated or cancelled. |
/// | `retry(attempts = 3, backoff = "1s", max_backoff = "5m")` | A call is safe to repeat under `io.key()`. |
/// | `timeout = "5m"` | The limit on one attempt. |
/// | `needs_approval` | Each call waits for a person to approve, edit or reject it. |
#[cfg(feature = "toolset")]
#[proc_macro_attribute]
pub fn toolset(options: TokenStream, item: TokenStream) -> TokenStream {
    toolset::expand(options.into(), item.into()).into()
}

fn expand_block(options: TokenStream, item: TokenStream, is_subchart: bool) -> TokenStream {
    let mut errors = Errors::default();
    let block = parse::parse_block(item.into(), is_subchart, &mut errors);
    let code = emit::callback::request(&block, &options.into(), is_subchart);
    errors.into_tokens_with(code).into()
}

/// Defines an enum's descriptor, given those of the enums that it nests.
#[doc(hidden)]
#[proc_macro]
pub fn describe(input: TokenStream) -> TokenStream {
    let code = parse::parse_collected_enums(input.into()).map(|(serial_number, decl, nested)| {
        emit::callback::emit_enum_macro(&decl, serial_number, &nested)
    });
    code.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Compiles an impl block, given its signatures and its enums.
#[doc(hidden)]
#[proc_macro]
pub fn compile(input: TokenStream) -> TokenStream {
    compile_request(&input.into()).into()
}

/// Emits the errors of an impl block, unless its enum turned out to have a second block. The edges
/// that are missing from the first would explain them.
#[doc(hidden)]
#[proc_macro]
pub fn report(input: TokenStream) -> TokenStream {
    let report = syn::parse_macro_input!(input as parse::Report);
    if registry::lock().has_duplicate_block(report.serial_number) {
        TokenStream::new()
    } else if report.is_postponed {
        // A second round restores the order of the source.
        let parse::Report {
            serial_number,
            krate,
            errors,
            ..
        } = report;
        emit::callback::emit_postponed_report(&krate, serial_number, false, &errors).into()
    } else {
        report.errors.into()
    }
}

fn compile_request(input: &proc_macro2::TokenStream) -> proc_macro2::TokenStream {
    let mut errors = Errors::default();
    let mut workflow = match parse::parse_request(input.clone(), &mut errors) {
        Ok(parse::Request::Ready(workflow)) => workflow,
        Ok(parse::Request::Undecided { krate, condition }) => {
            return emit::callback::emit_cfg_probe(&krate, &condition, input);
        }
        Err(error) => return error.into_compile_error(),
    };
    let serial_number = workflow.serial_number.unwrap_or_default();
    let key = registry::BlockKey {
        serial_number,
        identity: workflow.states.identity.clone(),
        arguments: workflow.format_fixed_arguments(),
    };
    if registry::lock().register_block(key) {
        return check::build_duplicate_block_error(&workflow).into_compile_error();
    }

    // A broken subchart has reported its errors, which would only be repeated here.
    let (has_broken_subchart, mut discarded) =
        (workflow.states.has_broken_subchart(), Errors::default());
    let graph_errors = if has_broken_subchart {
        &mut discarded
    } else {
        &mut errors
    };
    model::inline_subcharts(&mut workflow, graph_errors);
    let chart = model::build(&workflow, graph_errors);
    let analysis = model::Analysis::new(&chart);
    check::run_all(&workflow, &analysis, graph_errors);

    let (decl, has_errors) = (&workflow.states.decl, !errors.is_empty());
    let is_valid = !has_errors && !has_broken_subchart && !chart.incomplete;
    let mut code = errors.into_tokens_with(proc_macro2::TokenStream::new());
    if has_errors && registry::lock().is_compiler() {
        code = emit::callback::emit_postponed_report(&decl.krate, serial_number, true, &code);
    }
    code.extend(emit::workflow(&analysis, is_valid));
    if workflow.is_subchart {
        code.extend(emit::callback::emit_subchart_descriptor(
            decl,
            serial_number,
            input,
            is_valid,
        ));
    }
    code
}
