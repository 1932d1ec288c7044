//! Tests that run the compiler's stages on tokens, without compiling a program.

mod gates;
mod loops;
mod senders;
mod subcharts;

use proc_macro2::{TokenStream, TokenTree};
use quote::{format_ident, quote};

use crate::errors::Errors;
use crate::model::{self, Analysis};
use crate::{check, emit, parse};

/// An enum as its descriptor passes it, given those that it holds.
pub fn describe(
    item: TokenStream,
    nested: &TokenStream,
    errors: &mut Errors,
) -> Option<TokenStream> {
    let decl = parse::parse_states(item, errors)?;
    emit::states(&decl, 0);
    let outline = emit::callback::outline(&decl);
    Some(quote!({ #outline #nested }))
}

/// [`describe`] for an enum that has no errors.
fn describe_enum(item: TokenStream, nested: &[TokenStream]) -> TokenStream {
    describe(item, &quote!(#(#nested)*), &mut Errors::default()).unwrap()
}

/// Builds and checks a workflow, and passes it to `inspect` with the error messages.
fn analyze<T>(
    states: &TokenStream,
    options: &TokenStream,
    block: &TokenStream,
    inspect: impl FnOnce(&Analysis, Vec<String>) -> T,
) -> T {
    let mut errors = Errors::default();
    let parse::Block {
        owner, signatures, ..
    } = parse::parse_block(block.clone(), false, &mut errors);
    let request = parse::parse_request(
        quote!(#states [#owner] (#options) { #signatures }),
        &mut errors,
    );
    let Ok(parse::Request::Ready(mut workflow)) = request else {
        panic!("the workflow does not parse: {block}");
    };
    model::inline_subcharts(&mut workflow, &mut errors);
    let chart = model::build(&workflow, &mut errors);
    let analysis = Analysis::new(&chart);
    check::run_all(&workflow, &analysis, &mut errors);
    // The only group in a `compile_error!` holds its message.
    let messages = errors
        .into_tokens_with(quote!())
        .into_iter()
        .filter_map(|token| match token {
            TokenTree::Group(group) => {
                Some(syn::parse2::<syn::LitStr>(group.stream()).unwrap().value())
            }
            _ => None,
        });
    inspect(&analysis, messages.collect())
}

/// What rustc would make of an impl block. `None` if it would stop before `compile!`.
pub fn compile(
    states: &TokenStream,
    options: &TokenStream,
    block: TokenStream,
    mut errors: Errors,
) -> Option<TokenStream> {
    let parse::Block {
        owner, signatures, ..
    } = parse::parse_block(block, false, &mut errors);
    let owner = owner?;
    Some(errors.into_tokens_with(crate::compile_request(
        &quote!(#states [#owner] (#options) { #signatures }),
    )))
}

/// A parallel state whose regions are each a ring, with an event of its own.
fn rings(regions: usize, states: usize) -> TokenStream {
    let mut errors = Errors::default();
    let (mut enums, mut actions) = (TokenStream::new(), TokenStream::new());
    let names: Vec<_> = (0..regions)
        .map(|region| format_ident!("Ring{region}"))
        .collect();
    for (region, name) in names.iter().enumerate() {
        let state = |at: usize| format_ident!("R{region}S{}", at % states);
        let (variants, event) = ((0..states).map(state), format_ident!("turn{region}"));
        let item = quote!(enum #name { #[state(initial)] #(#variants),* });
        enums.extend(describe(item, &quote!(), &mut errors));
        actions.extend((0..states).map(|at| {
            let (action, from, to) = (format_ident!("{event}_{at}"), state(at), state(at + 1));
            quote!(#[on(#event)] fn #action(_: #from) -> #to {})
        }));
    }
    let root = quote!(enum Clock { #[state(initial, parallel)] Running(#(#names),*) });
    let root = describe(root, &enums, &mut errors).unwrap();
    let code = compile(&root, &quote!(), quote!(impl Clock { #actions }), errors).unwrap();
    assert!(!code.to_string().contains("compile_error"), "{code}");
    code
}

fn size(code: TokenStream) -> usize {
    let tokens = |token| match token {
        TokenTree::Group(group) => 1 + size(group.stream()),
        _ => 1,
    };
    code.into_iter().map(tokens).sum()
}

#[test]
fn code_grows_linearly_with_regions() {
    let [four, eight, sixteen] = [4, 8, 16].map(|regions| size(rings(regions, 10)));
    assert!(
        sixteen - eight <= (eight - four) * 21 / 10,
        "{four}, {eight}, {sixteen}"
    );
}

#[test]
fn the_rustdoc_table_shows_missing_edges_until_it_would_be_too_large() {
    let small = rings(2, 2).to_string();
    assert!(small.contains("| state | `turn0` | `turn1` |"), "{small}");
    assert!(
        small.contains("| **Running.Ring0.R0S0** | Running.Ring0.R0S1 |  |"),
        "{small}"
    );

    let large = rings(12, 10).to_string();
    assert!(large.contains("| Running.Ring0.R0S0 | `turn0` | Running.Ring0.R0S1 |"));
}
