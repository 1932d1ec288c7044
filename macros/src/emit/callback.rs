//! Passes tokens from one macro to another, since each sees only its own item.
//!
//! The derive emits a *descriptor*: a hidden `macro_rules!` that holds the enum's outline. It is
//! exported under the enum's own name, so any path that names the enum names the macro too.
//!
//! - An enum that nests others first calls their descriptors, in the scope where their paths are
//!   written, so its own descriptor holds the whole tree.
//! - `#[workflow]` calls the descriptor, which passes the tree and the signatures to `compile!`.
//! - The descriptor of a subchart also holds its signatures, so `#[subchart]` exports it.
//!
//! rustc has no way to test whether a macro exists, nor to customize the error if it does not. So a
//! missing descriptor is made to surface as one unresolved import whose name states the fix. The
//! other imports that then fail have the same span, and rustc reports only the first at a span.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, Member, Path, Visibility};

use super::{respan, span_at};
use crate::parse::{Block, EnumDecl, name, strip_arguments};

/// An import of an enum with one of these names is ambiguous, but a call of its descriptor is not.
const PRELUDE_DERIVES: [&str; 9] = [
    "Clone",
    "Copy",
    "Debug",
    "Default",
    "Eq",
    "Hash",
    "Ord",
    "PartialEq",
    "PartialOrd",
];

/// The derive's part. `serial_number` is unique among the enums of the crate.
pub fn emit_descriptor(decl: &EnumDecl, serial_number: u32) -> TokenStream {
    let (ident, krate) = (&decl.ident, &decl.krate);
    let (mut imports, mut calls) = (TokenStream::new(), TokenStream::new());
    let (mut aliases, mut fixes) = (Vec::new(), BTreeSet::new());
    for field in decl.variants.iter().flat_map(|variant| variant.nested()) {
        let (syn::Type::Path(ty), Some(nested)) = (&field.ty.syntax, &field.ty.name) else {
            continue;
        };
        let path = strip_arguments(&ty.path);
        if let Some(ident) = path
            .get_ident()
            .filter(|ident| PRELUDE_DERIVES.contains(&&*name(ident)))
        {
            aliases.push(ident.clone());
            continue;
        }
        let alias = format_ident!(
            "__staterail_nested_{serial_number}_{}",
            aliases.len(),
            span = span_at(ident)
        );
        let fix = format!("add_derive_States_to_{}_in_{}", name(nested), name(ident));
        let (module, constant) = (format_ident!("{fix}"), format_ident!("{fix}_"));
        // A failed import also defines `alias` as a macro that reports nothing. On success the two
        // imports are in different namespaces.
        imports
            .extend(quote!(#[allow(unused_imports, unused_qualifications)] use #path as #alias;));
        imports.extend(emit_import(quote!(use #constant as #alias;), ident));
        if fixes.insert(fix) {
            // After a failed glob import, rustc does not report the generated names that are missing.
            imports.extend(emit_import(quote!(use #module::*;), ident));
            calls.extend(quote!(#alias! { =>
                #[allow(dead_code, non_upper_case_globals)] const #constant: () = ();
                #[allow(non_snake_case)] mod #module {}
            }));
        }
        aliases.push(alias);
    }
    if let [first, others @ ..] = &aliases[..] {
        let outline = outline(decl);
        calls.extend(quote!(#first! { #([#others])* [#krate::__private::describe] #serial_number { #outline } }));
    } else {
        calls = emit_enum_macro(decl, serial_number, &TokenStream::new());
    }

    let enum_macro = get_enum_macro_ident(decl, serial_number);
    let exported = match decl.subchart {
        Some(_) => get_subchart_alias(ident),
        None => enum_macro.clone(),
    };
    let (vis, local_alias) = (emit_visibility(decl), get_local_alias(ident));
    let local_import = emit_import(quote!(use #enum_macro as #local_alias;), ident);
    let export = emit_import(quote!(#vis use #exported as #ident;), ident);
    quote!(#calls #imports #local_import #export)
}

/// The derive's macro, given the trees of the `nested` enums.
pub fn emit_enum_macro(decl: &EnumDecl, serial_number: u32, nested: &TokenStream) -> TokenStream {
    let (krate, outline) = (&decl.krate, outline(decl));
    let tree = quote!({ #outline #nested });
    let compile = quote!(#krate::__private::compile! { #serial_number #tree $($rest)* });
    emit_macro(
        decl,
        &get_enum_macro_ident(decl, serial_number),
        &tree,
        &compile,
    )
}

/// The descriptor of a subchart, which holds the whole `request` of its impl block.
pub fn emit_subchart_descriptor(
    decl: &EnumDecl,
    serial_number: u32,
    request: &TokenStream,
    is_valid: bool,
) -> TokenStream {
    let ident = format_ident!("__staterail_subchart_{}_{serial_number}", name(&decl.ident));
    let message = format!(
        "`{}` is a subchart, so it cannot have a `#[workflow]` block\nhelp: nest it in a workflow",
        decl.ident
    );
    let definition = emit_macro(
        decl,
        &ident,
        &quote!({ #is_valid #request }),
        &quote!(::core::compile_error! { #message }),
    );
    let (vis, alias) = (emit_visibility(decl), get_subchart_alias(&decl.ident));
    let export = emit_import(quote!(#vis use #ident as #alias;), &decl.ident);
    quote!(#definition #export)
}

/// A macro that expands to `compile` for an impl block, passes `tree` to the next macro of a chain, or
/// proves that it exists by expanding to its argument.
fn emit_macro(
    decl: &EnumDecl,
    ident: &Ident,
    tree: &TokenStream,
    compile: &TokenStream,
) -> TokenStream {
    let export = matches!(decl.vis, Visibility::Public(_)).then(|| quote!(#[macro_export]));
    quote! {
        #[doc(hidden)]
        #[allow(unused_macros, unused_macro_rules, non_local_definitions, clippy::crate_in_macro_def)]
        #export
        macro_rules! #ident {
            (@ $($rest:tt)*) => { #compile };
            ([$($next:tt)*] $($rest:tt)*) => { $($next)*! { $($rest)* #tree } };
            (=> $($item:item)*) => { $($item)* };
        }
    }
}

fn emit_import(import: TokenStream, ident: &Ident) -> TokenStream {
    let import = respan(import, ident);
    quote! {
        #[doc(hidden)]
        #[allow(unused_imports, unreachable_pub, clippy::all, clippy::pedantic)]
        #import
    }
}

fn emit_visibility(decl: &EnumDecl) -> TokenStream {
    match decl.vis {
        Visibility::Public(_) => quote!(pub),
        _ => quote!(pub(crate)),
    }
}

/// `#[macro_export]` puts a macro in the crate's root, so its name must be unique in the crate.
fn get_enum_macro_ident(decl: &EnumDecl, serial_number: u32) -> Ident {
    format_ident!("__staterail_enum_{}_{serial_number}", name(&decl.ident))
}

/// The name under which `#[subchart]` finds the derive's macro.
fn get_local_alias(ident: &Ident) -> Ident {
    format_ident!(
        "{}_must_derive_States_in_this_module",
        name(ident),
        span = span_at(ident)
    )
}

/// The name under which the derive finds the macro of `#[subchart]`.
fn get_subchart_alias(ident: &Ident) -> Ident {
    format_ident!("{}_needs_a_subchart_impl_block_in_this_module", name(ident))
}

/// The enum with only what the compiler reads, after a digest of its names.
pub fn outline(decl: &EnumDecl) -> TokenStream {
    let EnumDecl {
        ident,
        vis,
        helper_attrs,
        generics,
        ..
    } = decl;
    let where_clause = &generics.where_clause;
    let variants = decl.variants.iter().map(|variant| {
        let (helper_attrs, ident) = (&variant.helper_attrs, &variant.ident);
        let (members, types) = (
            variant.fields.iter().map(|f| &f.member),
            variant.fields.iter().map(|f| &f.ty),
        );
        match variant.fields.first().map(|field| &field.member) {
            None => quote!(#(#helper_attrs)* #ident),
            Some(Member::Named(_)) => quote!(#(#helper_attrs)* #ident { #(#members: #types),* }),
            Some(Member::Unnamed(_)) => quote!(#(#helper_attrs)* #ident(#(#types),*)),
        }
    });
    let mut hasher = DefaultHasher::new();
    [ident, &decl.module]
        .into_iter()
        .chain(decl.variants.iter().map(|v| &v.ident))
        .for_each(|word| word.hash(&mut hasher));
    let identity = hasher.finish().to_string();
    quote!(#identity #(#helper_attrs)* #vis enum #ident #generics #where_clause { #(#variants),* })
}

/// The attribute's part: the user's functions, and the call that compiles their signatures.
pub fn request(block: &Block, options: &TokenStream, is_subchart: bool) -> TokenStream {
    let Block {
        code,
        owner,
        generics,
        signatures,
    } = block;
    let request = owner.as_ref().map(|owner| {
        let where_clause = &generics.where_clause;
        let request = quote!([#owner; #generics #where_clause] (#options) { #signatures });
        if let Some(last) = owner.segments.last().filter(|_| is_subchart) {
            let descriptor = get_local_alias(&last.ident);
            return quote!(#descriptor! { @ subchart #request });
        }
        let descriptor = strip_arguments(owner);
        // A constant outside the impl block cannot name its parameters.
        let derived = generics.params.is_empty().then(|| require_derive(owner));
        quote!(#descriptor! { @ #request } #derived)
    });
    // A subchart's functions are made public, whatever their types are.
    let allow_private_types =
        is_subchart.then(|| quote!(#[allow(private_interfaces, unreachable_pub)]));
    quote! {
        // The graph dictates these signatures.
        #[allow(
            clippy::needless_pass_by_value,
            clippy::ptr_arg,
            clippy::ref_option,
            clippy::trivially_copy_pass_by_ref,
            clippy::unnecessary_wraps,
            clippy::unused_async,
            clippy::unused_async_trait_impl,
        )]
        #allow_private_types
        #code
        #request
    }
}

/// Explains rustc's "cannot find macro" for an enum with no derive. This macro does not know the
/// path of staterail, so it asks for a constant, which the derive's own takes precedence over.
fn require_derive(owner: &Path) -> TokenStream {
    let message = "this type does not derive `States`: put `#[derive(States, Clone)]` on the enum";
    let check = quote_spanned!(owner.span()=> ::core::assert!(#owner::__DERIVES_STATES, #message));
    quote! {
        #[allow(dead_code, clippy::all, clippy::pedantic)]
        const _: () = {
            trait __Underived { const __DERIVES_STATES: ::core::primitive::bool = false; }
            impl __Underived for #owner {}
            #check
        };
    }
}

/// Lets rustc evaluate a `cfg`, and calls the compiler again with the result.
pub fn emit_cfg_probe(krate: &Path, condition: &TokenStream, request: &TokenStream) -> TokenStream {
    quote! {
        #[cfg(#condition)]
        #krate::__private::compile! { #request (#condition) true }
        #[cfg(not(#condition))]
        #krate::__private::compile! { #request (#condition) false }
    }
}

/// Calls `report!` after the macros that follow in the crate have been expanded.
///
/// rustc postpones a call whose macro is not defined yet until it has no other left. It then takes
/// the postponed calls in reverse order.
pub fn emit_postponed_report(
    krate: &Path,
    serial_number: u32,
    postpone_again: bool,
    errors: &TokenStream,
) -> TokenStream {
    // Not in a block: a `compile_error!` silences the unresolved names of its own module only.
    let report = format_ident!("__report_{serial_number}_{postpone_again}");
    let define_report = format_ident!("__define{report}");
    quote! {
        #report! { #serial_number #postpone_again #krate; #errors }
        macro_rules! #define_report { () => { use #krate::__private::report as #report; } }
        #define_report! {}
    }
}
