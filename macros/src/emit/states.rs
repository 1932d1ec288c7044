//! The derive's code: a module with one struct for each state.

use std::collections::HashSet;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{Ident, Lifetime, Member, Visibility};

use super::generics::{Generics, replace_path_starts, replace_self};
use super::{callback, hints, is_derive_of, number, parse_source};
use crate::parse::{EnumDecl, FieldDecl, Ty, VariantDecl, name};

/// Types of the prelude that are `Clone` and `Debug`.
const STANDARD_TYPES: [&str; 17] = [
    "String", "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8",
    "u16", "u32", "u64", "u128", "usize",
];

/// An enum of states, as its derive sees it.
pub(super) struct EnumEmitter<'a> {
    pub decl: &'a EnumDecl,
    pub generics: Generics,
    /// The enum with its own parameters as arguments.
    pub owner: TokenStream,
    state_names: HashSet<String>,
}

/// The struct of one state.
pub(super) struct StateStruct<'a> {
    index: usize,
    pub variant: &'a VariantDecl,
    /// Each field, with its type as written beside the enum. A state with substates has none.
    pub fields: Vec<(&'a FieldDecl, TokenStream)>,
    /// The enum's parameters that the fields mention.
    pub generics: Generics,
    /// Its type, as written beside the enum.
    pub ty: TokenStream,
}

pub fn states(decl: &EnumDecl, serial_number: u32) -> TokenStream {
    let (ident, arguments) = (&decl.ident, decl.generics.split_for_impl().1);
    let owner = quote!(#ident #arguments);
    let emitter = EnumEmitter {
        decl,
        generics: Generics::new(&decl.generics, &owner),
        owner,
        state_names: (decl.variants.iter().map(|state| state.ident.to_string())).collect(),
    };
    let variants = decl.variants.iter().enumerate();
    let states: Vec<_> = variants
        .map(|(index, variant)| emitter.describe_state(index, variant))
        .collect();
    let mut code = emitter.emit_module(&states);
    code.extend(callback::emit_descriptor(decl, serial_number));
    code.extend(emitter.emit_impls(&states));
    code
}

/// The type of the index of the variant `variant` at `index`. `private` is the path of `__private`.
pub(super) fn emit_index_type(
    private: &TokenStream,
    index: usize,
    variant: &VariantDecl,
) -> TokenStream {
    let index = number(index);
    if list_data_fields(variant).is_empty() {
        quote!(#private::VariantIndex<#index>)
    } else {
        quote!(#private::DataIndex<#index>)
    }
}

pub(super) fn list_data_fields(variant: &VariantDecl) -> &[FieldDecl] {
    if variant.nested().is_empty() {
        &variant.fields
    } else {
        &[]
    }
}

impl<'a> EnumEmitter<'a> {
    fn describe_state(&self, index: usize, variant: &'a VariantDecl) -> StateStruct<'a> {
        let fields: Vec<_> = (list_data_fields(variant).iter())
            .map(|field| (field, replace_self(field.ty.to_token_stream(), &self.owner)))
            .collect();
        let types = fields.iter().map(|(_, ty)| ty);
        let generic_types = types.filter(|ty| self.generics.is_mentioned_in(ty));
        let generics = self.generics.restrict_to(&quote!(#(#generic_types,)*));
        let (module, ident) = (&self.decl.module, &variant.ident);
        let arguments = generics.apply(quote!());
        StateStruct {
            index,
            variant,
            fields,
            generics,
            ty: quote!(#module::#ident #arguments),
        }
    }

    /// The fields that are named through `__Fields`, each with the name of its associated type.
    fn list_aliased_fields<'s>(
        &self,
        states: &'s [StateStruct],
    ) -> impl Iterator<Item = (Ident, &'s TokenStream)> {
        let fields = states.iter().flat_map(|state| {
            let fields = state.fields.iter().enumerate();
            fields.map(|(index, (_, ty))| (state.field_alias(index), ty))
        });
        fields.filter(|(_, ty)| !self.generics.is_mentioned_in(ty))
    }

    fn emit_module(&self, states: &[StateStruct]) -> TokenStream {
        let EnumDecl {
            ident, vis, module, ..
        } = self.decl;
        let summary = format!("One struct for each state of `{ident}`.");
        let (hint_marker, hint_import) = hints::emit_module_collision_hint(self.decl);
        let aliases = self.list_aliased_fields(states).map(|(alias, _)| alias);
        let structs = states.iter().map(|state| self.emit_struct(state));
        let final_states = self.list_final_states(states);
        let final_enums = final_states.iter().map(|of| self.emit_final_enum(of));
        let inner_vis = one_level_down(vis);
        let key =
            (!self.generics.is_empty()).then(|| quote!(#[doc(hidden)] #inner_vis struct __Key;));
        let views: Vec<_> = states
            .iter()
            .filter_map(|state| self.emit_view(state))
            .collect();
        let views = (!views.is_empty()).then(|| {
            quote! {
                /// The states with a reference for each field, as `state_ref` returns them.
                pub mod borrowed { use super::*; #(#views)* }
            }
        });
        quote! {
            #hint_import
            #[doc = #summary]
            #[allow(dead_code, private_bounds, private_interfaces, unused_imports, unreachable_pub, clippy::all, clippy::pedantic)]
            #vis mod #module {
                // For the paths in derives, serde attributes and generic fields.
                use super::*;

                // A field's type is named through this trait and written beside the enum. In here, a
                // state could shadow it, and a type local to a function would be out of reach. A
                // generic field is written here, since a projection would hide its variance.
                pub(super) trait __Fields { #(type #aliases;)* }

                #hint_marker
                #key
                #views
                #(#structs)*
                #(#final_enums)*
            }
        }
    }

    /// `tokens`, which are written beside the enum, as they must be written `depth` modules below it.
    pub(super) fn move_into_module(&self, tokens: TokenStream, depth: usize) -> TokenStream {
        replace_path_starts(tokens, &|first| {
            let is_shadowed = self.state_names.contains(&first.to_string())
                && !self.generics.is_mentioned_in(&quote!(#first));
            let parents = (1..depth).map(|_| quote!(super::));
            if first == "self" {
                Some(quote!(#(#parents)* super))
            } else {
                (is_shadowed || first == "super").then(|| quote!(#(#parents)* super::#first))
            }
        })
    }

    /// The type of the field of `state` at `index`, `depth` modules below the enum.
    fn emit_field_type(&self, state: &StateStruct, index: usize, depth: usize) -> TokenStream {
        let (ty, alias) = (&state.fields[index].1, state.field_alias(index));
        if self.generics.is_mentioned_in(ty) {
            self.move_into_module(ty.clone(), depth)
        } else {
            quote!(<() as __Fields>::#alias)
        }
    }

    /// The struct with a reference to each field of `state`.
    fn emit_view(&self, state: &StateStruct) -> Option<TokenStream> {
        state.fields.first()?;
        let (ident, generics) = (&state.variant.ident, state.build_view_generics());
        let fields = state.fields.iter().enumerate().map(|(index, (field, _))| {
            let (doc, label) = (format!("Type: `&{}`", field.ty.text()), emit_label(field));
            let ty = self.emit_field_type(state, index, 2);
            quote!(#[doc = #doc] pub #label &'__ref #ty)
        });
        let body = state.emit_body(fields, &self.move_into_module(generics.where_clause(), 2));
        let (doc, params) = (
            format!("The fields of `{ident}`, borrowed."),
            generics.declare(quote!()),
        );
        Some(quote!(#[doc = #doc] pub struct #ident #params #body))
    }

    fn emit_struct(&self, state: &StateStruct) -> TokenStream {
        let (decl, variant) = (self.decl, state.variant);
        let (ident, vis) = (&variant.ident, one_level_down(&decl.vis));
        let with_serde = (decl.derives.iter())
            .any(|path| is_derive_of(path, "Serialize") || is_derive_of(path, "Deserialize"));
        let is_overridden = |option: &&syn::Meta| {
            (variant.serde.iter()).any(|own| own.path().get_ident() == option.path().get_ident())
        };
        let serde = (decl.serde.iter().filter(|option| !is_overridden(option)))
            .chain(&variant.serde)
            .filter(|_| with_serde);
        let mut derives = decl.derives.clone();
        derives.retain(|path| decl.no_debug || !is_derive_of(path, "Debug"));
        let derives = (!derives.is_empty()).then(|| quote!(#[derive(#(#derives),*)]));

        let fields = state.fields.iter().enumerate().map(|(index, (field, _))| {
            let ty = self.emit_field_type(state, index, 1);
            let (docs, written) = (&field.docs, format!("Type: `{}`", field.ty.text()));
            let (serde, label) = (field.serde.iter().filter(|_| with_serde), emit_label(field));
            quote!(#(#docs)* #[doc = ""] #[doc = #written] #(#serde)* pub #label #ty)
        });
        let (params, bounds) = if state.generics.is_empty() {
            (TokenStream::new(), TokenStream::new())
        } else {
            (
                self.move_into_module(state.generics.declare_with_defaults(), 1),
                self.move_into_module(state.generics.where_clause(), 1),
            )
        };
        let body = state.emit_body(fields, &bounds);
        let docs = &variant.docs;
        let summary = docs
            .is_empty()
            .then(|| format!("The state `{}::{ident}`.", decl.ident))
            .into_iter();
        quote! {
            #(#docs)* #(#[doc = #summary])*
            #derives
            #(#[serde(#serde)])*
            #vis struct #ident #params #body
        }
    }

    fn emit_impls(&self, states: &[StateStruct]) -> TokenStream {
        let (EnumDecl { module, krate, .. }, owner) = (self.decl, &self.owner);
        let (params, bounds) = (
            self.generics.declare(quote!()),
            self.generics.where_clause(),
        );
        let (aliases, types): (Vec<_>, Vec<_>) = self.list_aliased_fields(states).unzip();
        let key = if self.generics.is_empty() {
            owner.clone()
        } else {
            quote!(#module::__Key)
        };
        let arms = states.iter().map(|state| {
            let (variant, index) = (&state.variant.ident, number(state.index));
            quote!(Self::#variant { .. } => #index,)
        });
        let marker_arm = (self.decl.has_marker_variant).then(|| quote!(_ => __rail::miscompiled()));
        let key_impl = (!self.generics.is_empty()).then(|| {
            let params = self.generics.declare(quote!(__Local));
            quote!(impl #params __rail::GenericEnum<__Local> for #owner #bounds { type Key = #key; })
        });
        let final_states = self.list_final_states(states);
        let final_impls = final_states.iter().map(|of| self.emit_final_impls(of));
        let (unit_states, data_states): (Vec<_>, Vec<_>) =
            states.iter().partition(|state| state.fields.is_empty());
        let unit_impls = self.emit_unit_impls(&unit_states, &key);
        let from_variant = emit_from_variant(&unit_states);
        let data_impls = (data_states.iter()).map(|state| self.emit_data_impls(state, &key));
        let local_params = self.generics.declare(quote!(__Local));
        let nested_impls = states.iter().flat_map(|state| {
            let (local_params, bounds) = (&local_params, &bounds);
            let nested = state.variant.nested().iter().enumerate();
            nested.map(move |(field, FieldDecl { ty, .. })| {
                let (variant, field) = (number(state.index), number(field));
                quote!(impl #local_params __rail::Nested<#variant, #field, __Local> for #owner #bounds { type Enum = #ty; })
            })
        });
        let default_impls = states.iter().filter_map(StateStruct::emit_default_impl);
        quote! {
            #[allow(private_bounds, private_interfaces, unreachable_patterns, unused_parens, clippy::all, clippy::pedantic)]
            const _: () = {
                use #krate::__private as __rail;

                impl #module::__Fields for () { #(type #aliases = #types;)* }

                impl #params #owner #bounds {
                    #[doc(hidden)]
                    #[allow(dead_code)]
                    pub(crate) const __DERIVES_STATES: ::core::primitive::bool = true;
                }

                #[automatically_derived]
                impl #params #krate::States for #owner #bounds {
                    type Key = #key;
                    #[inline]
                    fn variant(&self) -> ::core::primitive::usize {
                        match *self { #(#arms)* #marker_arm }
                    }
                    #from_variant
                }

                #key_impl
                #unit_impls
                #(#data_impls)*
                #(#nested_impls)*
                #(#default_impls)*
                #(#final_impls)*
            };
        }
    }

    /// The impls of the states without fields.
    fn emit_unit_impls(&self, states: &[&StateStruct], key: &TokenStream) -> TokenStream {
        let (owner, module, key) = (&self.owner, self.decl.module.to_string(), key.to_string());
        let sources = states.iter().map(|state| {
            let (index, title) = (state.index, name(&state.variant.ident));
            let ty = format!("{module}::{}", state.variant.ident);
            let mut source = format!(
                "impl __rail::State for {ty} {{ type Key = {key}; type Index = __rail::VariantIndex<{index}>; const UNIT: Self = Self; }}
                #[automatically_derived] impl ::core::clone::Clone for {ty} {{ #[inline] fn clone(&self) -> Self {{ Self }} }}"
            );
            if !self.decl.no_debug {
                source += &format!(
                    "#[automatically_derived] impl ::core::fmt::Debug for {ty} {{
                        #[inline]
                        fn fmt(&self, __f: &mut __rail::Formatter<'_>) -> __rail::FormatResult {{ __rail::Formatter::write_str(__f, {title:?}) }}
                    }}"
                );
            }
            source
        });
        let mut impls = parse_source(&sources.collect::<String>());
        let (params, bounds) = (
            self.generics.declare(quote!(__Local)),
            self.generics.where_clause(),
        );
        let (before_index, after_index) = (
            quote!(impl #params __rail::Variant<__rail::VariantIndex<),
            quote!(>, __Local> for #owner #bounds),
        );
        impls.extend(states.iter().map(|state| {
            let (index, ty) = (number(state.index), &state.ty);
            quote!(#before_index #index #after_index { type State = #ty; })
        }));
        impls
    }

    /// Links a struct with fields to the enum, and moves, borrows, clones and formats the fields.
    fn emit_data_impls(&self, state: &StateStruct, key: &TokenStream) -> TokenStream {
        let (owner, module, ident) = (&self.owner, &self.decl.module, &state.variant.ident);
        let (params, local_params, bounds) = (
            self.generics.declare(quote!()),
            self.generics.declare(quote!(__Local)),
            self.generics.where_clause(),
        );
        let (own_params, own_bounds) = (
            state.generics.declare(quote!()),
            state.generics.where_clause(),
        );
        let index = emit_index_type(&quote!(__rail), state.index, state.variant);
        let (ty, members) = (&state.ty, state.list_members());
        let locals: Vec<_> = (0..members.len())
            .map(|field| format_ident!("__field{field}"))
            .collect();
        let fields = quote!({ #(#members: #locals),* });
        let (variant, structure) = (
            quote!(Self::#ident #fields),
            quote!(#module::#ident #fields),
        );
        let view_generics = state.build_view_generics();
        let view_arguments = view_generics.apply(quote!());
        let view = quote!(#module::borrowed::#ident #view_arguments);
        let (clone_bounds, clone_functions) = state.emit_conditional_calls(
            "CloneField",
            &quote!(::clone_field),
            &quote!(::core::clone::Clone::clone),
        );
        let debug = (!self.decl.no_debug).then(|| state.emit_debug_impls(&view, &view_generics));
        // `Some { 0: .. }` is checked faster than the call `Some(..)`.
        quote! {
            impl #own_params __rail::State for #ty #own_bounds { type Key = #key; type Index = #index; }
            impl #local_params __rail::Variant<#index, __Local> for #owner #bounds {
                type State = #ty;
                #[inline]
                fn wrap(#structure: #ty) -> __rail::Option<Self> { __rail::Some { 0: #variant } }
                #[inline]
                fn unwrap(__value: __rail::Option<Self>) -> __rail::Option<#ty> {
                    match __value { __rail::Some(#variant) => __rail::Some { 0: #structure }, _ => __rail::None }
                }
            }
            impl #params __rail::BorrowVariant<#index> for #owner #bounds {
                type Ref<'__ref> = #view where Self: '__ref;
                #[inline]
                fn borrow_fields(&self) -> __rail::Option<Self::Ref<'_>> {
                    match self { #variant => __rail::Some { 0: #module::borrowed::#ident #fields }, _ => __rail::None }
                }
            }
            impl #params __rail::CloneVariant<#index> for #owner #bounds #clone_bounds {
                #[inline]
                fn clone_fields(&self) -> __rail::Option<#ty> {
                    match self {
                        #variant => __rail::Some { 0: #module::#ident { #(#members: #clone_functions(#locals)),* } },
                        _ => __rail::None,
                    }
                }
            }
            #[automatically_derived]
            impl #own_params ::core::clone::Clone for #ty #own_bounds #clone_bounds {
                #[inline]
                fn clone(&self) -> Self { Self { #(#members: #clone_functions(&self.#members)),* } }
            }
            #debug
        }
    }
}

/// `States::from_variant`, unless none of `unit_states` is a leaf.
fn emit_from_variant(unit_states: &[&StateStruct]) -> Option<TokenStream> {
    let leaves = (unit_states.iter()).filter(|state| state.variant.nested().is_empty());
    let arms =
        leaves.map(|state| format!("{} => Self::{} {{}},", state.index, state.variant.ident));
    let arms = parse_source(&arms.reduce(|all, arm| all + &arm)?);
    Some(quote! {
        #[inline]
        fn from_variant(__index: ::core::primitive::usize) -> __rail::Option<Self> {
            __rail::Some(match __index { #arms _ => return __rail::None })
        }
    })
}

impl StateStruct<'_> {
    fn field_alias(&self, field_index: usize) -> Ident {
        format_ident!("F{}x{field_index}", self.index)
    }

    pub(super) fn list_members(&self) -> Vec<&Member> {
        self.fields.iter().map(|(field, _)| &field.member).collect()
    }

    /// What follows the name and the parameters in a struct of this shape.
    fn emit_body(
        &self,
        fields: impl Iterator<Item = TokenStream>,
        bounds: &TokenStream,
    ) -> TokenStream {
        match self.list_members().first() {
            None => quote!(;),
            Some(Member::Named(_)) => quote!(#bounds { #(#fields),* }),
            Some(Member::Unnamed(_)) => quote!((#(#fields),*) #bounds;),
        }
    }

    fn build_view_generics(&self) -> Generics {
        (self.generics.clone()).with_lifetime(&Lifetime::new("'__ref", Span::call_site()))
    }

    /// The predicates that make an impl depend on `bound`, and for each field the function to call:
    /// that trait's `method`, or `standard_function` where the field's type needs no predicate.
    fn emit_conditional_calls(
        &self,
        bound: &str,
        method: &TokenStream,
        standard_function: &TokenStream,
    ) -> (TokenStream, Vec<TokenStream>) {
        let fields = self.fields.iter();
        let custom_fields = fields.filter(|(field, _)| !self.is_standard_type(&field.ty));
        let (predicates, traits) =
            emit_field_bounds(&quote!(__rail), bound, custom_fields.map(|(_, ty)| ty));
        let mut traits = traits.into_iter();
        let functions = self.fields.iter().map(|(field, _)| {
            if self.is_standard_type(&field.ty) {
                return standard_function.clone();
            }
            let path = traits.next();
            quote!(#path #method)
        });
        (predicates, functions.collect())
    }

    /// Whether `ty` is known by its name to be `Clone` and `Debug`. An impl without predicates is
    /// checked in half the time.
    fn is_standard_type(&self, ty: &Ty) -> bool {
        let Some(ident) = ty.name.as_ref().filter(|_| ty.module.is_none()) else {
            return false;
        };
        let is_standard = match (ident.to_string().as_str(), &ty.parts[..]) {
            ("Option" | "Vec", [item]) => self.is_standard_type(item),
            (name, []) => STANDARD_TYPES.contains(&name),
            _ => false,
        };
        is_standard && self.generics.is_empty()
    }

    /// Lets the state that holds an initial state start a run.
    fn emit_default_impl(&self) -> Option<TokenStream> {
        self.variant.initial.as_ref()?;
        let (params, bounds) = (
            self.generics.declare(quote!()),
            self.generics.where_clause(),
        );
        let (ty, members) = (&self.ty, self.list_members());
        let types = self.fields.iter().map(|(_, ty)| ty);
        let (field_bounds, traits) = emit_field_bounds(&quote!(__rail), "InitialField", types);
        Some(quote! {
            impl #params __rail::DefaultState for #ty #bounds #field_bounds {
                fn build_default() -> Self { Self { #(#members: #traits::build_default()),* } }
            }
        })
    }

    /// `Debug` for the struct and for its `view`.
    fn emit_debug_impls(&self, view: &TokenStream, view_generics: &Generics) -> TokenStream {
        let members = self.list_members();
        let (field_bounds, functions) =
            self.emit_conditional_calls("DebugField", &quote!(::as_debug), &quote!());
        let labels = members.iter().filter_map(|member| match member {
            Member::Named(ident) => Some(ident),
            Member::Unnamed(_) => None,
        });
        let names = [&self.variant.ident].into_iter().chain(labels).map(name);
        let names = names.collect::<Vec<_>>().join(" ");
        let types = [
            (&self.ty, &self.generics, quote!(&)),
            (view, view_generics, quote!()),
        ];
        let impls = types.map(|(ty, generics, borrow)| {
            let (params, bounds) = (generics.declare(quote!()), generics.where_clause());
            quote! {
                #[automatically_derived]
                impl #params ::core::fmt::Debug for #ty #bounds #field_bounds {
                    #[inline]
                    fn fmt(&self, __f: &mut __rail::Formatter<'_>) -> __rail::FormatResult {
                        __rail::format_fields(__f, #names, &[#(#functions(#borrow self.#members)),*])
                    }
                }
            }
        });
        TokenStream::from_iter(impls)
    }
}

/// The predicates that make an impl depend on `bound` for each of `types`, and the trait of each.
///
/// The binder defers a predicate with no parameters, which rustc would otherwise require at once.
pub(super) fn emit_field_bounds<'t>(
    private: &TokenStream,
    bound: &str,
    types: impl Iterator<Item = &'t TokenStream>,
) -> (TokenStream, Vec<TokenStream>) {
    let (bound, mut predicates) = (format_ident!("{bound}"), TokenStream::new());
    let traits = types.enumerate().map(|(index, ty)| {
        let index = number(index);
        predicates.extend(quote!(for<'__any> (#ty): #private::#bound<#index>,));
        quote!(#private::#bound::<#index>)
    });
    let traits = traits.collect();
    (predicates, traits)
}

/// `name:`, or nothing for a field of a tuple.
fn emit_label(field: &FieldDecl) -> Option<TokenStream> {
    let member = &field.member;
    matches!(member, Member::Named(_)).then(|| quote!(#member:))
}

/// The same visibility, said from within a child module.
pub(super) fn one_level_down(vis: &Visibility) -> TokenStream {
    match vis {
        Visibility::Inherited => quote!(pub(super)),
        Visibility::Restricted(within) if within.path.is_ident("self") => quote!(pub(super)),
        Visibility::Restricted(within)
            if within
                .path
                .segments
                .first()
                .is_some_and(|first| first.ident == "super") =>
        {
            let path = &within.path;
            quote!(pub(in super::#path))
        }
        vis => quote!(#vis),
    }
}
