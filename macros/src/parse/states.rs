//! The enum under `#[derive(States)]`.

use heck::ToSnakeCase;
use proc_macro2::TokenStream;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Data, DeriveInput, Fields, Generics, Ident, Member, Meta, Path, Token, Visibility,
};

use super::options::{self, AllowedChecks, arguments, each_option};
use super::subchart::NestingOptions;
use super::{Ty, name};
use crate::errors::{Errors, error_with_help};

pub struct EnumDecl {
    pub ident: Ident,
    pub vis: Visibility,
    /// The module of state structs.
    pub module: Ident,
    /// The path of the `staterail` crate.
    pub krate: Path,
    pub derives: Vec<Path>,
    pub variants: Vec<VariantDecl>,
    pub generics: Generics,
    /// The option `subchart`.
    pub subchart: Option<Ident>,
    /// Whether a variant holds `!`. Such a variant is no state, and only uses generic parameters.
    pub has_marker_variant: bool,
    /// Whether the user implements `Debug` for the structs.
    pub no_debug: bool,
    /// The `#[states(..)]` attributes, to be read again at the other end of the callback.
    pub helper_attrs: Vec<Attribute>,
    /// The enum's `#[serde(..)]` options that mean the same on a struct.
    pub serde: Vec<Meta>,
}

pub struct VariantDecl {
    pub ident: Ident,
    pub kind: VariantKind,
    pub initial: Option<Ident>,
    /// Whether only a migration leads here.
    pub migrated: bool,
    pub only_via: Vec<Ident>,
    pub defers: Vec<Ident>,
    pub nesting: NestingOptions,
    pub allowed_checks: AllowedChecks,
    pub fields: Vec<FieldDecl>,
    pub docs: Vec<Attribute>,
    pub helper_attrs: Vec<Attribute>,
    pub serde: Vec<Meta>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum VariantKind {
    Leaf,
    Done,
    Failed,
    Nested,
    Parallel,
}

pub struct FieldDecl {
    pub member: Member,
    pub ty: Ty,
    pub docs: Vec<Attribute>,
    pub serde: Vec<Attribute>,
}

impl VariantDecl {
    /// The enums that this state holds.
    pub fn nested(&self) -> &[FieldDecl] {
        match self.kind {
            VariantKind::Nested | VariantKind::Parallel => &self.fields,
            _ => &[],
        }
    }
}

pub fn parse_states(item: TokenStream, errors: &mut Errors) -> Option<EnumDecl> {
    from_item(errors.record(syn::parse2(item))?, errors)
}

pub(super) fn from_item(item: DeriveInput, errors: &mut Errors) -> Option<EnumDecl> {
    let Data::Enum(data) = &item.data else {
        let help = "declare an enum with one variant for each state";
        errors.add(
            &item.ident,
            "`States` can only be derived for an enum",
            help,
        );
        return None;
    };
    let is_marker = |variant: &&syn::Variant| {
        (variant.fields.iter()).any(|field| matches!(field.ty, syn::Type::Never(_)))
    };
    let (markers, variants): (Vec<_>, Vec<_>) = data.variants.iter().partition(is_marker);
    if variants.is_empty() {
        let message = format!("`{}` has no states", item.ident);
        errors.add(
            &item.ident,
            message,
            "add a variant marked `#[state(initial)]`",
        );
    }
    for misplaced in named(&item.attrs, "state") {
        errors.add(
            misplaced,
            "`#[state]` goes on a variant",
            "the enum's own options are `#[states(..)]`",
        );
    }

    let (mut module, mut krate, mut derives) = (None, None, Vec::new());
    let (mut no_debug, mut subchart) = (None, None);
    let helper_attrs = named(&item.attrs, "states");
    for tokens in helper_attrs
        .iter()
        .filter_map(|attribute| errors.record(arguments(attribute)))
        .collect::<Vec<_>>()
    {
        each_option(tokens, errors, |input| {
            let (key, option) = options::key(
                input,
                "#[states]",
                &["module", "derive", "crate", "no_debug", "subchart"],
            )?;
            match option.as_str() {
                "subchart" => options::set(&mut subchart, &key, key.clone()),
                "no_debug" => options::set(&mut no_debug, &key, ()),
                "module" => {
                    options::set(&mut module, &key, options::value(input, &key, "my_states")?)
                }
                "crate" => options::set(
                    &mut krate,
                    &key,
                    options::value(input, &key, "::my_staterail")?,
                ),
                _ => parse_derive_list(input, &key).map(|paths| derives.extend(paths)),
            }
        });
    }
    let variants = variants
        .into_iter()
        .map(|variant| self::parse_variant(&item, variant, errors));
    Some(EnumDecl {
        variants: variants.collect(),
        module: module.unwrap_or_else(|| derive_module_name(&item.ident)),
        krate: krate.unwrap_or_else(|| syn::parse_quote!(::staterail)),
        derives,
        generics: item.generics,
        subchart,
        has_marker_variant: !markers.is_empty(),
        no_debug: no_debug.is_some(),
        helper_attrs,
        serde: filter_serde_options(
            &item.attrs,
            &["crate", "deny_unknown_fields", "rename_all_fields"],
        ),
        ident: item.ident,
        vis: item.vis,
    })
}

pub(super) fn parse_derive_list(
    input: syn::parse::ParseStream,
    key: &Ident,
) -> syn::Result<Vec<Path>> {
    let tokens = options::group(input, key, "Debug, PartialEq")?;
    let paths = Punctuated::<Path, Token![,]>::parse_terminated.parse2(tokens)?;
    // `Clone` is implemented wherever the fields have it.
    let extra = |path: &Path| {
        path.segments
            .last()
            .is_some_and(|last| last.ident != "Clone")
    };
    Ok(paths.into_iter().filter(extra).collect())
}

fn derive_module_name(ident: &Ident) -> Ident {
    let snake = name(ident).to_snake_case();
    let usable = snake != name(ident) && syn::parse_str::<Ident>(&snake).is_ok() && snake != "gen";
    let text = if usable {
        snake
    } else {
        format!("{}_states", name(ident).to_lowercase())
    };
    Ident::new(&text, ident.span())
}

fn parse_variant(owner: &DeriveInput, variant: &syn::Variant, errors: &mut Errors) -> VariantDecl {
    let fields = variant
        .fields
        .iter()
        .zip(variant.fields.members())
        .map(|(field, member)| FieldDecl {
            member,
            ty: Ty::new(&field.ty),
            docs: named(&field.attrs, "doc"),
            serde: named(&field.attrs, "serde"),
        });
    let mut decl = VariantDecl {
        ident: variant.ident.clone(),
        kind: VariantKind::Leaf,
        initial: None,
        migrated: false,
        only_via: Vec::new(),
        defers: Vec::new(),
        nesting: NestingOptions::default(),
        allowed_checks: AllowedChecks::default(),
        fields: fields.collect(),
        docs: named(&variant.attrs, "doc"),
        helper_attrs: named(&variant.attrs, "state"),
        serde: filter_serde_options(&variant.attrs, &["rename", "rename_all"]),
    };
    for misplaced in named(&variant.attrs, "states") {
        errors.add(
            misplaced,
            "`#[states]` goes on the enum",
            "did you mean `#[state(..)]`?",
        );
    }
    for attribute in decl.helper_attrs.clone() {
        if let Some(tokens) = errors.record(arguments(&attribute)) {
            each_option(tokens, errors, |input| parse_state_option(input, &mut decl));
        }
    }
    if errors
        .record(validate_nested_fields(owner, &decl, &variant.fields))
        .is_none()
    {
        decl.kind = VariantKind::Leaf;
    }
    decl
}

fn parse_state_option(input: syn::parse::ParseStream, decl: &mut VariantDecl) -> syn::Result<()> {
    const KNOWN: &[&str] = &[
        "initial", "done", "failed", "nested", "parallel", "migrated", "only_via", "defer",
        "allow", "prefix", "context", "services",
    ];
    let (key, option) = options::key(input, "#[state]", KNOWN)?;
    let kind = match option.as_str() {
        "initial" => return options::set(&mut decl.initial, &key, key.clone()),
        "only_via" => {
            return options::names(input, &key, "approve").map(|n| decl.only_via.extend(n));
        }
        "defer" => return options::names(input, &key, "paid").map(|n| decl.defers.extend(n)),
        "allow" => return decl.allowed_checks.read(input, &key),
        "prefix" | "context" | "services" => return decl.nesting.parse_option(input, &key),
        "migrated" => {
            decl.migrated = true;
            return Ok(());
        }
        "done" => VariantKind::Done,
        "failed" => VariantKind::Failed,
        "nested" => VariantKind::Nested,
        _ => VariantKind::Parallel,
    };
    if decl.kind != VariantKind::Leaf {
        let message = "a state is at most one of `done`, `failed`, `nested` and `parallel`";
        return Err(error_with_help(&key, message, format!("remove `{key}`")));
    }
    decl.kind = kind;
    Ok(())
}

/// A nested state holds one enum of states, a parallel one several, and neither holds data.
fn validate_nested_fields(
    item: &DeriveInput,
    decl: &VariantDecl,
    fields: &Fields,
) -> syn::Result<()> {
    let owner = &item.ident;
    let (ident, unnamed) = (&decl.ident, matches!(fields, Fields::Unnamed(_)));
    let shared = "only leaves hold data, so shared data goes in the context";
    match decl.kind {
        VariantKind::Nested if !unnamed || fields.len() != 1 => {
            let help = format!("write `{ident}(Phase)`; {shared}");
            return Err(error_with_help(
                ident,
                "a nested state holds exactly one enum of states",
                help,
            ));
        }
        VariantKind::Parallel if !unnamed || fields.len() < 2 => {
            let help = format!("write `{ident}(Writing, Checking)`; {shared}");
            return Err(error_with_help(
                ident,
                "a parallel state holds two or more enums of states",
                help,
            ));
        }
        _ => {}
    }
    for FieldDecl { ty, .. } in decl.nested() {
        let is_wrapper = |name: &&str| ty.inside(name).is_some();
        if ty.name.is_none() || ["Box", "Rc", "Arc", "Option", "Vec"].iter().any(is_wrapper) {
            let message = format!("`{}` is not the name of an enum of states", ty.text());
            return Err(error_with_help(
                ty,
                message,
                "name an enum that derives `States`, with no wrapper",
            ));
        }
        let first_segment = ty.module.as_ref().or(ty.name.as_ref());
        if (item.generics.type_params()).any(|param| Some(&param.ident) == first_segment) {
            let message = format!(
                "the states of `{}` depend on a type parameter, but a graph is fixed at compile time",
                ty.text()
            );
            return Err(error_with_help(
                ty,
                message,
                "nest a generic enum, as in `Approval<T>`",
            ));
        }
        if ty.is("Self") || ty.module.is_none() && ty.name.as_ref() == Some(owner) {
            return Err(error_with_help(
                ty,
                format!("`{owner}` cannot hold itself"),
                "nest another enum",
            ));
        }
    }
    Ok(())
}

pub(super) fn named(attributes: &[Attribute], name: &str) -> Vec<Attribute> {
    attributes
        .iter()
        .filter(|attribute| attribute.path().is_ident(name))
        .cloned()
        .collect()
}

/// The `expected` options of `#[serde(..)]`. Malformed ones are serde's to report.
fn filter_serde_options(attributes: &[Attribute], expected: &[&str]) -> Vec<Meta> {
    let list = Punctuated::<Meta, Token![,]>::parse_terminated;
    let mut options: Vec<_> = (named(attributes, "serde").iter())
        .flat_map(|attribute| attribute.parse_args_with(list).unwrap_or_default())
        .filter(|meta| expected.iter().any(|name| meta.path().is_ident(name)))
        .collect();
    for option in &mut options {
        let (Meta::Path(path)
        | Meta::List(syn::MetaList { path, .. })
        | Meta::NameValue(syn::MetaNameValue { path, .. })) = option;
        if path.is_ident("rename_all_fields") {
            *path = syn::parse_quote!(rename_all);
        }
    }
    options
}
