//! A function's signature.

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Attribute, Generics, Ident, ReturnType, Token, Type, parenthesized};

use super::kind::{self, FunctionKind};
use super::reply::ReplyDecl;
use super::types::peel;
use super::{Ty, name};
use crate::errors::{Errors, error_with_help};

pub struct FnDecl {
    /// Its name in the graph. That of a subchart's function may have a prefix.
    pub ident: Ident,
    /// Its name in its impl block.
    pub declared_ident: Ident,
    /// The index of the enum whose impl block declares it. That is 0 unless it is a subchart's.
    pub scope: usize,
    pub docs: Vec<Attribute>,
    pub kind: FunctionKind,
    pub asyncness: Option<Token![async]>,
    pub params: Vec<Param>,
    /// The return type, unless it is `()`.
    pub output: Option<Ty>,
    /// `output` taken apart, if a guard or an action returns something to the sender.
    pub reply: Option<ReplyDecl>,
}

pub struct Param {
    /// The name without leading underscores, if the pattern is a name.
    pub name: Option<Ident>,
    pub pattern: TokenStream,
    pub pass_mode: PassMode,
    /// The type, behind the reference if there is one.
    pub ty: Ty,
    /// The type as written.
    pub written: Type,
    /// For a subchart's payload, `written` as a parent must write it.
    pub exported: Option<Type>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PassMode {
    Value,
    Ref,
    Mut,
}

impl FnDecl {
    pub fn name(&self) -> String {
        name(&self.ident)
    }
}

impl Param {
    /// Its whole type, for generated code.
    pub fn full_type(&self) -> &Type {
        self.exported.as_ref().unwrap_or(&self.written)
    }

    pub fn is_named(&self, expected: &str) -> bool {
        self.name.as_ref().is_some_and(|own| name(own) == expected)
    }
}

/// Whether every `#[cfg]` among some attributes is true.
type CfgFilter<'a> = &'a dyn Fn(&[Attribute]) -> bool;

/// Reads the signature after `attributes`. A plain function that we cannot read is none of ours.
pub fn parse_function(
    attributes: &[Attribute],
    input: ParseStream,
    is_enabled: CfgFilter,
    errors: &mut Errors,
) -> Option<FnDecl> {
    let kind = kind::parse_kind(attributes, errors);
    let mut decl = FnDecl {
        ident: Ident::new("_", input.span()),
        declared_ident: Ident::new("_", input.span()),
        scope: 0,
        docs: super::states::named(attributes, "doc"),
        kind,
        asyncness: None,
        params: Vec::new(),
        output: None,
        reply: None,
    };
    match parse_signature(input, is_enabled, &mut decl) {
        Ok(()) => {}
        Err(_) if matches!(decl.kind, FunctionKind::Helper) => return None,
        Err(error) => {
            errors.record::<()>(Err(error));
            decl.kind = decl.kind.into_broken();
        }
    }
    Some(decl)
}

fn parse_signature(
    input: ParseStream,
    is_enabled: CfgFilter,
    decl: &mut FnDecl,
) -> syn::Result<()> {
    while input.parse::<Option<Token![fn]>>()?.is_none() {
        if input.peek(Token![async]) {
            decl.asyncness = input.parse()?;
        } else {
            input.parse::<TokenTree>()?;
        }
    }
    decl.ident = input.parse()?;
    decl.declared_ident = decl.ident.clone();
    let generics: Generics = input.parse()?;
    if let Some(parameter) = generics
        .type_params()
        .map(|p| &p.ident)
        .chain(generics.const_params().map(|p| &p.ident))
        .next()
    {
        let message = "a workflow's function cannot declare a type or const parameter";
        let help = "take the payload as `impl Trait`, or declare the parameter on the enum and the impl block";
        return Err(error_with_help(parameter, message, help));
    }
    let list;
    parenthesized!(list in input);
    let mut params = || {
        while !list.is_empty() {
            let attributes = list.call(Attribute::parse_outer)?;
            decl.params
                .extend(is_enabled(&attributes).then_some(parse_param(&list)?));
            list.parse::<Option<Token![,]>>()?;
        }
        Ok::<_, syn::Error>(())
    };
    let result = params();
    list.parse::<TokenStream>()?;
    result?;
    if let ReturnType::Type(_, ty) = input.parse()? {
        decl.output = Some(Ty::new(&ty)).filter(|ty| !ty.is_unit());
    }
    decl.reply = decl.output.as_ref().and_then(|ty| match decl.kind {
        FunctionKind::Edge(_) => ReplyDecl::from_action(ty, &decl.params),
        FunctionKind::Guard => ReplyDecl::from_guard(ty),
        _ => None,
    });
    Ok(())
}

fn parse_param(input: ParseStream) -> syn::Result<Param> {
    let mut pattern = Vec::new();
    let mut in_path = false;
    loop {
        match input.parse()? {
            TokenTree::Ident(word) if word == "self" => {
                let help =
                    "take the state's own struct first, as in `fn approve(s: Review) -> Sending`";
                return Err(error_with_help(
                    word,
                    "a workflow's functions take a state, not `self`",
                    help,
                ));
            }
            TokenTree::Punct(mark) if mark.as_char() == ':' => {
                let opens_path = mark.spacing() == Spacing::Joint && input.peek(Token![:]);
                if !in_path && !opens_path {
                    break;
                }
                in_path = !in_path;
                pattern.push(mark.into());
            }
            token => pattern.push(token),
        }
    }
    let pattern: TokenStream = pattern.into_iter().collect();
    let written: Type = input.parse()?;
    let (pass_mode, ty) = match peel(&written) {
        Type::Reference(to) if to.mutability.is_some() => (PassMode::Mut, &*to.elem),
        Type::Reference(to) => (PassMode::Ref, &*to.elem),
        ty => (PassMode::Value, ty),
    };
    Ok(Param {
        name: find_binding(pattern.clone()),
        pattern,
        pass_mode,
        ty: Ty::new(ty),
        written,
        exported: None,
    })
}

/// The name that a pattern such as `mut draft` or `_by` binds.
fn find_binding(pattern: TokenStream) -> Option<Ident> {
    let word = |input: ParseStream| {
        input.parse::<Option<Token![mut]>>()?;
        input.call(Ident::parse_any)
    };
    let ident = syn::parse::Parser::parse2(word, pattern).ok()?;
    let written = ident.to_string();
    let bare = written.trim_start_matches('_');
    if bare == written {
        return Some(ident);
    }
    let usable = bare.starts_with(char::is_alphabetic)
        && !["self", "super", "crate", "Self"].contains(&bare);
    match syn::parse_str::<Ident>(bare) {
        Ok(_) if usable => Some(Ident::new(bare, ident.span())),
        _ => usable.then(|| Ident::new_raw(bare, ident.span())),
    }
}
