//! The declarations that are specific to subcharts.

use std::collections::HashSet;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Attribute, Ident, Member, Token, Visibility};

use super::kind::ATTRIBUTES;
use super::options::{arguments, set, value};
use super::types::is_ident;

/// The options of a state that holds a subchart.
#[derive(Default)]
pub struct NestingOptions {
    /// Goes before the names of the subchart's events, actions and effects.
    pub prefix: Option<Ident>,
    /// The field of the parent's context that is the subchart's context.
    pub context: Option<FieldPath>,
    /// The field of the parent's services that is the subchart's services.
    pub services: Option<FieldPath>,
}

/// `field` or `field.inner`.
pub struct FieldPath(Punctuated<Member, Token![.]>);

impl NestingOptions {
    /// Parses the value of `key`, which is `prefix`, `context` or `services`.
    pub(super) fn parse_option(&mut self, input: ParseStream, key: &Ident) -> syn::Result<()> {
        match key.to_string().as_str() {
            "prefix" => set(&mut self.prefix, key, value(input, key, "manager")?),
            "context" => set(&mut self.context, key, value(input, key, "my_field")?),
            _ => set(&mut self.services, key, value(input, key, "my_field")?),
        }
    }
}

impl Parse for FieldPath {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        Punctuated::parse_separated_nonempty(input).map(Self)
    }
}

impl ToTokens for FieldPath {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.0.to_tokens(tokens);
    }
}

/// Makes the functions among `items` public that a parent calls: those that have one of our attributes
/// in `signatures`, and those that such an attribute names.
pub(super) fn publish_functions(items: TokenStream, signatures: &TokenStream) -> TokenStream {
    let mut called = HashSet::new();
    for signature in signatures.clone() {
        if let TokenTree::Group(signature) = signature {
            // An unreadable signature is reported when it is compiled.
            let _ = (|input: ParseStream| add_called_names(input, &mut called))
                .parse2(signature.stream());
        }
    }
    let mut output = Vec::new();
    for token in items.into_iter().flat_map(unwrap_visibility) {
        let is_called = matches!(&token, TokenTree::Ident(ident) if called.contains(ident));
        if is_called && output.last().is_some_and(|last| is_ident(last, "fn")) {
            // The qualifiers follow the attributes, or the end of the previous item.
            let is_qualifier = |token: &&TokenTree| match token {
                TokenTree::Group(group) => group.delimiter() == Delimiter::Parenthesis,
                token => matches!(token, TokenTree::Ident(_)),
            };
            let start = output.len() - output.iter().rev().take_while(is_qualifier).count();
            let is_restricted = matches!(output.get(start + 1), Some(TokenTree::Group(_)));
            if !is_ident(&output[start], "pub") || is_restricted {
                let end = if is_restricted { start + 2 } else { start };
                output.splice(
                    start..end,
                    quote_spanned!(token.span()=> #[doc(hidden)] pub),
                );
            }
        }
        output.push(token);
    }
    output.into_iter().collect()
}

/// The tokens of a `$visibility:vis` that `macro_rules!` substituted, or else `token` itself.
fn unwrap_visibility(token: TokenTree) -> TokenStream {
    match &token {
        TokenTree::Group(group)
            if group.delimiter() == Delimiter::None
                && syn::parse2::<Visibility>(group.stream()).is_ok() =>
        {
            group.stream()
        }
        _ => token.into(),
    }
}

fn add_called_names(signature: ParseStream, names: &mut HashSet<Ident>) -> syn::Result<()> {
    let mut attributes = signature.call(Attribute::parse_outer)?;
    attributes.retain(|attribute| ATTRIBUTES.iter().any(|own| attribute.path().is_ident(own)));
    let tokens = Vec::from_iter(signature.parse::<TokenStream>()?);
    let mut after_keyword = tokens
        .into_iter()
        .skip_while(|token| !is_ident(token, "fn"))
        .skip(1);
    let own_name = after_keyword.next().filter(|_| !attributes.is_empty());
    let options = attributes
        .iter()
        .filter_map(|attribute| arguments(attribute).ok());
    for token in options.flatten().chain(own_name) {
        if let TokenTree::Ident(ident) = token {
            names.insert(ident);
        }
    }
    Ok(())
}
