//! Reads the tools of an impl block, and removes their attributes from it.

use std::time::Duration;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{
    Attribute, Expr, FnArg, Ident, ImplItem, ImplItemFn, Item, ItemImpl, Meta, Pat, PatType, Path,
    ReceiverKind, Safety, Token, Type, parse_quote,
};

use crate::errors::Errors;
use crate::parse::kind::{self, Retry};
use crate::parse::options::{self, each_option, set, value};
use crate::parse::setting::parse_duration;
use crate::parse::{ConstantKind, Setting, name};

const MAX_NAME_BYTES: usize = 64;
const MAX_ATTEMPTS: u32 = 100;
/// The attributes of a parameter that describe its field in the schema.
const FIELD_ATTRIBUTES: [&str; 3] = ["doc", "schemars", "serde"];

pub struct ToolsetDecl {
    /// Without the attributes that only this macro understands.
    pub block: ItemImpl,
    pub krate: Path,
    pub services: Option<Type>,
    /// The tools that have no error.
    pub tools: Vec<ToolDecl>,
}

pub struct ToolDecl {
    pub ident: Ident,
    pub docs: Vec<Expr>,
    pub cfgs: Vec<Attribute>,
    pub options: ToolOptions,
    pub parameters: Vec<Parameter>,
    pub is_async: bool,
    /// The return type, or else the name. An error about the result is reported there.
    pub output: TokenStream,
}

#[derive(Default)]
pub struct ToolOptions {
    pub harmless: Option<()>,
    pub needs_approval: Option<()>,
    pub retry: Option<Retry>,
    pub timeout: Option<Setting<Duration>>,
}

pub enum Parameter {
    Receiver,
    /// An `Io`, or a reference to it or to the services.
    Io(Box<Type>),
    Argument {
        attributes: Vec<Attribute>,
        ident: Ident,
        ty: Box<Type>,
    },
}

/// `None` if `item` is no impl block that can be a toolset.
pub fn parse_toolset(
    options: TokenStream,
    item: TokenStream,
    errors: &mut Errors,
) -> Option<ToolsetDecl> {
    let (mut services, mut krate) = (None, None);
    each_option(options, errors, |input| {
        if input.peek(Token![crate]) {
            let key = input.call(Ident::parse_any)?;
            return set(&mut krate, &key, value(input, &key, "staterail")?);
        }
        let (key, _) = options::key(input, "#[toolset]", &["services", "crate"])?;
        set(&mut services, &key, value(input, &key, "MyServices")?)
    });
    let help = "write `struct MyTools;`, and put the attribute on `impl MyTools { .. }`";
    let mut block = match errors.record(syn::parse2(item))? {
        Item::Impl(block) => block,
        _ => {
            let location = Ident::new("toolset", proc_macro2::Span::call_site());
            errors.add(location, "`#[toolset]` goes on an impl block", help);
            return None;
        }
    };

    let (mut tools, mut has_tool) = (Vec::new(), false);
    for item in &mut block.items {
        let attributes = match item {
            ImplItem::Fn(function) => &mut function.attrs,
            ImplItem::Const(constant) => &mut constant.attrs,
            _ => continue,
        };
        let markers: Vec<_> = attributes
            .extract_if(.., |a| a.path().is_ident("tool"))
            .collect();
        has_tool |= !markers.is_empty();
        match (item, &markers[..]) {
            (_, []) => {}
            (ImplItem::Fn(function), [marker, others @ ..]) => {
                if let Some(second) = others.first() {
                    errors.add(second, "`#[tool]` is given twice", "put all options in one");
                }
                tools.extend(parse_tool(function, marker, services.as_ref(), errors));
            }
            (_, [marker, ..]) => errors.add(marker, "`#[tool]` goes on a function", "remove it"),
        }
    }
    if let Some((path, _)) = &block.trait_ {
        errors.add(path, "`#[toolset]` goes on a type's own impl block", help);
        tools.clear();
    } else if !block.generics.params.is_empty() {
        let help = "keep what varies in a field or in the services, as a `dyn Trait`";
        errors.add(&block.generics, "a toolset cannot be generic", help);
        tools.clear();
    } else if !has_tool {
        let help = "put `#[tool]` on each function that the model may call";
        errors.add(&block.self_ty, "this toolset has no tool", help);
    }
    Some(ToolsetDecl {
        block,
        krate: krate.unwrap_or_else(|| parse_quote!(::staterail)),
        services,
        tools,
    })
}

/// `None` after an error.
fn parse_tool(
    function: &mut ImplItemFn,
    marker: &Attribute,
    services: Option<&Type>,
    all_errors: &mut Errors,
) -> Option<ToolDecl> {
    let mut errors = Errors::default();
    let options = parse_tool_options(marker, &mut errors);
    let docs: Vec<_> = (function.attrs.iter())
        .filter_map(|attribute| match &attribute.meta {
            Meta::NameValue(doc) if doc.path.is_ident("doc") => Some(doc.value.clone()),
            _ => None,
        })
        .collect();
    let signature = &mut function.sig;
    let ident = signature.ident.clone();
    if docs.is_empty() {
        let help = "add a doc comment that tells the model when to call it";
        errors.add(&ident, format!("tool `{ident}` has no description"), help);
    }
    if !name(&ident).is_ascii() || name(&ident).len() > MAX_NAME_BYTES {
        let help = format!("use at most {MAX_NAME_BYTES} ASCII letters, digits and `_`");
        errors.add(&ident, "providers do not accept this name for a tool", help);
    }
    if !signature.generics.params.is_empty() {
        let help = "use concrete types, since the schema comes from them";
        errors.add(&signature.generics, "a tool cannot be generic", help);
    }
    if let Safety::Unsafe(keyword) = &signature.safety {
        let help = "check its preconditions in the function, since a model chooses the arguments";
        errors.add(keyword, "a tool cannot be `unsafe`", help);
    }
    let parameters = (signature.inputs.iter_mut())
        .filter_map(|input| parse_parameter(input, services, &mut errors))
        .collect();
    let is_valid = errors.is_empty();
    all_errors.extend(errors);
    let is_cfg = |attribute: &&Attribute| attribute.path().is_ident("cfg");
    is_valid.then(|| ToolDecl {
        docs,
        cfgs: function.attrs.iter().filter(is_cfg).cloned().collect(),
        options,
        parameters,
        is_async: signature.asyncness.is_some(),
        output: match &signature.output {
            syn::ReturnType::Type(_, ty) => ty.to_token_stream(),
            syn::ReturnType::Default => ident.to_token_stream(),
        },
        ident,
    })
}

fn parse_tool_options(marker: &Attribute, errors: &mut Errors) -> ToolOptions {
    const KNOWN: &[&str] = &["harmless", "needs_approval", "retry", "timeout"];
    let (mut parsed, mut retry_errors) = (ToolOptions::default(), Errors::default());
    let tokens = errors
        .record(options::arguments(marker))
        .unwrap_or_default();
    each_option(tokens, errors, |input: ParseStream| {
        let (key, option) = options::key(input, "#[tool]", KNOWN)?;
        match option.as_str() {
            "harmless" => set(&mut parsed.harmless, &key, ()),
            "needs_approval" => set(&mut parsed.needs_approval, &key, ()),
            "timeout" => {
                let timeout = parse_duration(input, &key, ConstantKind::Timeout)?;
                set(&mut parsed.timeout, &key, timeout)
            }
            _ => {
                let retry = kind::retry(input, &key, &mut retry_errors)?;
                if matches!(retry.attempts, Setting::Literal(count) if count > MAX_ATTEMPTS) {
                    let help = format!("use 1 to {MAX_ATTEMPTS}");
                    retry_errors.add(&key, "`attempts` is out of range for a tool", help);
                }
                set(&mut parsed.retry, &key, retry)
            }
        }
    });
    errors.extend(retry_errors);
    parsed
}

fn parse_parameter(
    input: &mut FnArg,
    services: Option<&Type>,
    errors: &mut Errors,
) -> Option<Parameter> {
    let PatType { attrs, pat, ty, .. } = match input {
        FnArg::Typed(typed) => typed,
        FnArg::Receiver(receiver) => {
            if matches!(receiver.kind, ReceiverKind::Reference(_, _, None)) {
                return Some(Parameter::Receiver);
            }
            let help = "take `&self`, and keep mutable data behind a lock";
            errors.add(
                receiver,
                "calls run in parallel, so they share `self`",
                help,
            );
            return None;
        }
    };
    let is_for_field = |attribute: &mut Attribute| {
        (FIELD_ATTRIBUTES.iter()).any(|name| attribute.path().is_ident(name))
    };
    let attributes = attrs.extract_if(.., is_for_field).collect();
    if is_io(ty, services) {
        if services.is_none() && has_services_argument(ty) {
            let help = "name them, as in `#[toolset(services = MyServices)]`";
            errors.add(
                &*ty,
                "this `Io` has services, but the toolset has none",
                help,
            );
        }
        return Some(Parameter::Io(ty.clone()));
    }
    let (location, message, help) = match (&**pat, peel_type(ty)) {
        (_, Type::Reference(_)) => (
            ty.to_token_stream(),
            "a tool's argument cannot be a reference",
            "take an owned type, such as `String`; for services, write `#[toolset(services = ..)]`",
        ),
        (_, Type::ImplTrait(_)) => (
            ty.to_token_stream(),
            "a tool's argument cannot be `impl Trait`",
            "use a concrete type, since the schema comes from it",
        ),
        (Pat::Ident(pattern), _) => {
            return Some(Parameter::Argument {
                attributes,
                ident: pattern.ident.clone(),
                ty: ty.clone(),
            });
        }
        _ => (
            pat.to_token_stream(),
            "a tool's argument needs a name, which the model sees",
            "write `name: Type`, and destructure it in the body",
        ),
    };
    errors.add(location, message, help);
    None
}

/// Removes the invisible group that `macro_rules!` adds.
pub fn peel_type(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => peel_type(&group.elem),
        ty => ty,
    }
}

fn is_io(ty: &Type, services: Option<&Type>) -> bool {
    let to_text = |ty: &Type| peel_type(ty).to_token_stream().to_string();
    match peel_type(ty) {
        Type::Reference(reference) if reference.mutability.is_none() => {
            find_io_segment(&reference.elem).is_some()
                || services.is_some_and(|services| to_text(services) == to_text(&reference.elem))
        }
        ty => find_io_segment(ty).is_some(),
    }
}

fn find_io_segment(ty: &Type) -> Option<&syn::PathSegment> {
    match peel_type(ty) {
        Type::Path(path) => path.path.segments.last().filter(|last| last.ident == "Io"),
        _ => None,
    }
}

fn has_services_argument(ty: &Type) -> bool {
    match peel_type(ty) {
        Type::Reference(reference) => has_services_argument(&reference.elem),
        ty => find_io_segment(ty).is_some_and(|segment| {
            let arguments = segment.arguments.to_token_stream().to_string();
            !["", "<()>"].contains(&arguments.replace(' ', "").as_str())
        }),
    }
}
