//! `#[toolset]`. It needs no graph, so it has only the stages `parse` and `emit`.

mod emit;
mod parse;
#[cfg(test)]
mod tests;

use proc_macro2::TokenStream;

use crate::errors::Errors;

pub fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let code = match parse::parse_toolset(options, item.clone(), &mut errors) {
        Some(toolset) => emit::emit_toolset(&toolset),
        None => item,
    };
    errors.into_tokens_with(code)
}
