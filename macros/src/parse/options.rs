//! The comma-separated options inside our attributes.

use proc_macro2::{TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Attribute, Ident, Meta, Token, parenthesized};

use super::name;
use crate::errors::{Errors, error_with_help, format_suggestion};

/// The tokens between an attribute's parentheses.
pub fn arguments(attribute: &Attribute) -> syn::Result<TokenStream> {
    match &attribute.meta {
        Meta::Path(_) => Ok(TokenStream::new()),
        meta => Ok(meta.require_list()?.tokens.clone()),
    }
}

/// Calls `read` on each option, and goes on to the next after a mistake. Says whether all were read.
pub fn each_option(
    tokens: TokenStream,
    errors: &mut Errors,
    mut read: impl FnMut(ParseStream) -> syn::Result<()>,
) -> bool {
    let all = |input: ParseStream| {
        let mut clean = true;
        while !input.is_empty() {
            let result = read(input).and_then(|()| {
                if input.is_empty() || input.peek(Token![,]) {
                    Ok(())
                } else {
                    Err(input.error("expected `,`"))
                }
            });
            clean &= errors.record(result).is_some();
            while !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                input.parse::<TokenTree>()?;
            }
        }
        Ok(clean)
    };
    let result = all.parse2(tokens);
    errors.record(result).unwrap_or(false)
}

/// An option's name, which must be one of `known`.
pub fn key(input: ParseStream, attribute: &str, known: &[&str]) -> syn::Result<(Ident, String)> {
    let token: TokenTree = input.parse()?;
    match token {
        TokenTree::Ident(ident) if known.contains(&name(&ident).as_str()) => {
            let text = name(&ident);
            Ok((ident, text))
        }
        token => {
            let help = format_suggestion(&token.to_string(), known);
            Err(error_with_help(
                &token,
                format!("`{attribute}` has no option `{token}`"),
                help,
            ))
        }
    }
}

/// The `= value` after `key`. `example` shows a good one.
pub fn value<T: Parse>(input: ParseStream, key: &Ident, example: &str) -> syn::Result<T> {
    let bad = |_| {
        error_with_help(
            key,
            format!("`{key}` needs a value"),
            format!("write `{key} = {example}`"),
        )
    };
    input.parse::<Token![=]>().map_err(bad)?;
    input.parse().map_err(|error| {
        syn::Error::new(
            error.span(),
            format!("{error}\nhelp: write `{key} = {example}`"),
        )
    })
}

/// Fills an option that may be given once.
pub fn set<T>(slot: &mut Option<T>, key: &Ident, value: T) -> syn::Result<()> {
    if slot.is_some() {
        return Err(error_with_help(
            key,
            format!("`{key}` is given twice"),
            "remove one",
        ));
    }
    *slot = Some(value);
    Ok(())
}

/// The tokens in the parentheses after `key`.
pub fn group(input: ParseStream, key: &Ident, example: &str) -> syn::Result<TokenStream> {
    if !input.peek(syn::token::Paren) {
        return Err(error_with_help(
            key,
            format!("`{key}` needs a list"),
            format!("write `{key}({example})`"),
        ));
    }
    let content;
    parenthesized!(content in input);
    content.parse()
}

/// `key = a` or `key(a, b)`.
pub fn names(input: ParseStream, key: &Ident, example: &str) -> syn::Result<Vec<Ident>> {
    if input.peek(Token![=]) {
        return Ok(vec![value(input, key, example)?]);
    }
    let list = |input: ParseStream| {
        Punctuated::<_, Token![,]>::parse_terminated_with(input, Ident::parse_any)
    };
    Ok(list
        .parse2(group(input, key, example)?)?
        .into_iter()
        .collect())
}

/// A check that can be waived.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    Shape,
    Choice,
    Loops,
    Gates,
    Sagas,
    CalendarUnits,
    Shadowing,
    Rollback,
}

/// The checks named in `allow(..)`.
#[derive(Default)]
pub struct AllowedChecks(Vec<Check>);

impl AllowedChecks {
    pub fn read(&mut self, input: ParseStream, key: &Ident) -> syn::Result<()> {
        const NAMES: [&str; 8] = [
            "shape",
            "choice",
            "loops",
            "gates",
            "sagas",
            "calendar_units",
            "shadowing",
            "rollback",
        ];
        const CHECKS: [Check; 8] = [
            Check::Shape,
            Check::Choice,
            Check::Loops,
            Check::Gates,
            Check::Sagas,
            Check::CalendarUnits,
            Check::Shadowing,
            Check::Rollback,
        ];
        for check in names(input, key, "loops")? {
            let written = name(&check);
            match NAMES.iter().position(|&known| known == written) {
                Some(position) => self.0.push(CHECKS[position]),
                None if written == "purity" => {
                    let message = "`purity` cannot be waived: replay depends on it";
                    return Err(error_with_help(
                        check,
                        message,
                        "move the I/O into an `#[effect]`",
                    ));
                }
                None => {
                    let message = format!("there is no check `{written}`");
                    return Err(error_with_help(
                        check,
                        message,
                        format_suggestion(&written, &NAMES),
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn allow(&self, check: Check) -> bool {
        self.0.contains(&check)
    }
}
