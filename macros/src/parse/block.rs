//! Splits the impl block under `#[workflow]` into the user's code and the signatures.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{GenericArgument, Generics, Lifetime, PathArguments};

use super::kind::ATTRIBUTES;
use super::subchart::publish_functions;
use super::types::is_ident;
use crate::errors::{Errors, find_closest, format_suggestion};

pub struct Block {
    /// The impl block without our attributes.
    pub code: TokenStream,
    /// The enum's path, with any generic arguments in a turbofish, unless the block is refused.
    pub owner: Option<syn::Path>,
    pub generics: Generics,
    /// Each function's attributes and signature, in braces.
    pub signatures: TokenStream,
}

pub fn parse_block(item: TokenStream, is_subchart: bool, errors: &mut Errors) -> Block {
    let attribute = if is_subchart { "subchart" } else { "workflow" };
    let mut header: Vec<_> = item.clone().into_iter().collect();
    let keyword = header.iter().position(|token| is_ident(token, "impl"));
    let (Some(keyword), Some(TokenTree::Group(body))) = (keyword, header.pop()) else {
        let location = TokenTree::from(proc_macro2::Ident::new(
            "workflow",
            proc_macro2::Span::call_site(),
        ));
        let help = "put it on `impl MyStates { .. }`, where `MyStates` derives `States`";
        errors.add(
            location,
            format!("`#[{attribute}]` goes on an impl block"),
            help,
        );
        return Block {
            code: item,
            owner: None,
            generics: Generics::default(),
            signatures: TokenStream::new(),
        };
    };
    let (owner, generics) = parse_header(&header[keyword + 1..], attribute, errors).unzip();
    let (mut items, signatures) = split_items(body.stream(), errors);
    if is_subchart {
        items = publish_functions(items, &signatures);
    }
    let mut stripped = Group::new(Delimiter::Brace, items);
    stripped.set_span(body.span());
    header.push(stripped.into());
    Block {
        code: header.into_iter().collect(),
        owner,
        generics: generics.unwrap_or_default(),
        signatures,
    }
}

/// Parses what follows `impl`: the parameters, the enum and the `where` clause.
fn parse_header(
    tokens: &[TokenTree],
    attribute: &str,
    errors: &mut Errors,
) -> Option<(syn::Path, Generics)> {
    let tokens: TokenStream = tokens.iter().cloned().collect();
    let parse = |input: ParseStream| {
        let (mut generics, ty): (Generics, syn::Type) = (input.parse()?, input.parse()?);
        generics.where_clause = input.parse()?;
        Ok((generics, ty))
    };
    if let Ok((mut generics, ty)) = parse.parse2(tokens.clone())
        && let syn::Type::Path(ty) = super::types::peel(&ty)
    {
        let mut owner = ty.path.clone();
        normalize_arguments(&mut owner, &mut generics);
        return Some((owner, generics));
    }
    let help = "write `impl MyStates`, where `MyStates` derives `States`";
    errors.add(
        tokens,
        format!("`#[{attribute}]` goes on an enum's own impl block"),
        help,
    );
    None
}

/// Makes `owner` valid in any position: adds the turbofish, and declares each `'_` in `generics`.
fn normalize_arguments(owner: &mut syn::Path, generics: &mut Generics) {
    let arguments = owner.segments.last_mut().map(|last| &mut last.arguments);
    let Some(PathArguments::AngleBracketed(list)) = arguments else {
        return;
    };
    list.colon2_token.get_or_insert_default();
    for (index, argument) in list.args.iter_mut().enumerate() {
        if let GenericArgument::Lifetime(lifetime) = argument
            && lifetime.ident == "_"
        {
            *lifetime = Lifetime::new(&format!("'__elided{index}"), lifetime.span());
            generics.params.insert(0, syn::parse_quote!(#lifetime));
        }
    }
}

/// An item runs from its attributes to a `;` or to a body in braces.
fn split_items(body: TokenStream, errors: &mut Errors) -> (TokenStream, TokenStream) {
    let (mut code, mut signatures) = (Vec::new(), Vec::new());
    let (mut signature, mut helper_attrs) = (Vec::<TokenTree>::new(), None);
    let mut tokens = body.into_iter().peekable();
    while let Some(token) = tokens.next() {
        if is_punct(&token, '#')
            && let Some(group) = tokens.next_if(|next| is_group(next, Delimiter::Bracket))
        {
            let attribute = [token, group];
            let name = get_attribute_name(&attribute[1]);
            let written = name.as_ref().map(ToString::to_string).unwrap_or_default();
            if ATTRIBUTES.contains(&written.as_str()) {
                helper_attrs = name;
                signature.extend(attribute);
            } else if is_misspelt(&written) {
                let message = format!("`#[{written}]` is not an attribute of a workflow");
                errors.add(name, message, format_suggestion(&written, ATTRIBUTES));
                signature.extend(attribute);
            } else {
                if written == "doc" || written == "cfg" {
                    signature.extend(attribute.clone());
                }
                code.extend(attribute);
            }
            continue;
        }
        let in_generics = signature.last().is_some_and(|last| is_punct(last, '<'));
        if is_punct(&token, ';') || is_group(&token, Delimiter::Brace) && !in_generics {
            let item = std::mem::take(&mut signature);
            let is_function = item.windows(2).any(|pair| {
                is_ident(&pair[0], "fn") && !is_group(&pair[1], Delimiter::Parenthesis)
            });
            match helper_attrs.take() {
                _ if is_function => {
                    signatures.push(TokenTree::from(Group::new(
                        Delimiter::Brace,
                        item.into_iter().collect(),
                    )));
                }
                Some(name) => errors.add(
                    &name,
                    format!("`#[{name}]` goes on a function"),
                    "remove it",
                ),
                None => {}
            }
        } else if is_group(&token, Delimiter::None) && ends_with_body(&token) {
            // A body that `macro_rules!` passed as `$body:block`.
            let item = std::mem::take(&mut signature).into_iter().collect();
            signatures.push(Group::new(Delimiter::Brace, item).into());
            helper_attrs = None;
        } else {
            signature.push(token.clone());
        }
        code.push(token);
    }
    (code.into_iter().collect(), signatures.into_iter().collect())
}

/// The name of an attribute whose path is one word.
fn get_attribute_name(brackets: &TokenTree) -> Option<proc_macro2::Ident> {
    let TokenTree::Group(brackets) = brackets else {
        return None;
    };
    let mut tokens = brackets.stream().into_iter();
    match (tokens.next()?, tokens.next()) {
        (_, Some(next)) if is_punct(&next, ':') => None,
        (TokenTree::Ident(name), _) => Some(name),
        _ => None,
    }
}

/// Any other attribute may be another crate's, so only a near miss of ours is reported.
fn is_misspelt(written: &str) -> bool {
    const BUILT_IN: &[&str] = &["doc", "cfg", "cold", "allow", "expect"];
    !BUILT_IN.contains(&written)
        && find_closest(written, ATTRIBUTES)
            .is_some_and(|index| strsim::osa_distance(written, ATTRIBUTES[index]) == 1)
}

fn ends_with_body(token: &TokenTree) -> bool {
    let TokenTree::Group(group) = token else {
        return false;
    };
    group
        .stream()
        .into_iter()
        .next()
        .is_some_and(|first| is_group(&first, Delimiter::Brace))
}

fn is_punct(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

fn is_group(token: &TokenTree, delimiter: Delimiter) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == delimiter)
}
