//! The enums of an enum's `done` and `failed` states, which a parent of its runs can take.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;

use super::generics::Generics;
use super::states::{EnumEmitter, StateStruct, emit_field_bounds, one_level_down};
use crate::parse::{VariantKind, name};

/// `OrderDone` or `OrderFailed`.
pub(super) struct FinalStates<'s> {
    ident: Ident,
    kind: VariantKind,
    states: Vec<&'s StateStruct<'s>>,
    generics: Generics,
}

impl EnumEmitter<'_> {
    /// Both enums, unless a run of this one can never end.
    pub(super) fn list_final_states<'s>(&self, states: &'s [StateStruct]) -> Vec<FinalStates<'s>> {
        let kinds = [(VariantKind::Done, "Done"), (VariantKind::Failed, "Failed")];
        let mut enums = Vec::from(kinds.map(|(kind, suffix)| {
            let states: Vec<_> = states
                .iter()
                .filter(|state| state.variant.kind == kind)
                .collect();
            let types = states
                .iter()
                .flat_map(|state| &state.fields)
                .map(|(_, ty)| ty);
            let generic_types = types.filter(|ty| self.generics.is_mentioned_in(ty));
            FinalStates {
                ident: format_ident!("{}{suffix}", name(&self.decl.ident)),
                kind,
                generics: self.generics.restrict_to(&quote!(#(#generic_types,)*)),
                states,
            }
        }));
        if self.decl.subchart.is_some() || enums.iter().all(|of| of.states.is_empty()) {
            return Vec::new();
        }
        enums.retain(|of| states.iter().all(|state| state.variant.ident != of.ident));
        enums
    }

    /// The definition, which goes in the module of the state structs.
    pub(super) fn emit_final_enum(&self, of: &FinalStates) -> TokenStream {
        let (ident, vis, owner) = (&of.ident, one_level_down(&self.decl.vis), &self.decl.ident);
        let doc = match of.kind {
            VariantKind::Done => {
                format!("The `done` states of `{owner}`, for the `ok` edge of a `#[child]`.")
            }
            _ => format!("The `failed` states of `{owner}`, for the `err` edge of a `#[child]`."),
        };
        let variants = of.states.iter().map(|state| {
            let (ident, arguments) = (&state.variant.ident, state.generics.apply(quote!()));
            let doc = format!("The run ended in `{ident}`.");
            quote!(#[doc = #doc] #ident(#ident #arguments))
        });
        let params = self.move_into_module(of.generics.declare(quote!()), 1);
        let bounds = self.move_into_module(of.generics.where_clause(), 1);
        quote!(#[doc = #doc] #vis enum #ident #params #bounds { #(#variants),* })
    }

    pub(super) fn emit_final_impls(&self, of: &FinalStates) -> TokenStream {
        let (owner, module, ident) = (&self.owner, &self.decl.module, &of.ident);
        let (arguments, own_params, own_bounds) = (
            of.generics.apply(quote!()),
            of.generics.declare(quote!()),
            of.generics.where_clause(),
        );
        let (params, bounds) = (
            self.generics.declare(quote!()),
            self.generics.where_clause(),
        );
        let (ty, owner_ident) = (quote!(#module::#ident #arguments), &self.decl.ident);
        let selection = match of.kind {
            VariantKind::Done => quote!(__rail::DoneStates),
            _ => quote!(__rail::FailedStates),
        };

        let variants: Vec<_> = of.states.iter().map(|state| &state.variant.ident).collect();
        let fields: Vec<_> = (of.states.iter().map(|state| state.list_members()))
            .map(|members| {
                let locals = (0..members.len()).map(|index| format_ident!("__field{index}"));
                quote!({ #(#members: #locals),* })
            })
            .collect();
        let only_state = match of.states[..] {
            [StateStruct { ty: state, .. }] => Some(quote! {
                impl #params __rail::FromChildPayload<#owner, #selection> for #state #bounds {
                    fn from_payload(__state: #owner) -> __rail::Option<Self> {
                        match __state { #(#owner_ident::#variants #fields => __rail::Some(Self #fields),)* _ => __rail::None }
                    }
                }
            }),
            _ => None,
        };
        let emit_bounds = |bound| {
            emit_field_bounds(
                &quote!(__rail),
                bound,
                of.states.iter().map(|state| &state.ty),
            )
        };
        let ((clone_bounds, clone_traits), (debug_bounds, debug_traits)) =
            (emit_bounds("CloneField"), emit_bounds("DebugField"));
        quote! {
            #only_state
            impl #params __rail::FromChildPayload<#owner, #selection> for #ty #bounds {
                fn from_payload(__state: #owner) -> __rail::Option<Self> {
                    match __state {
                        #(#owner_ident::#variants #fields => __rail::Some(Self::#variants(#module::#variants #fields)),)*
                        _ => __rail::None,
                    }
                }
            }
            #[automatically_derived]
            impl #params ::core::convert::From<#ty> for #owner #bounds {
                fn from(__state: #ty) -> Self {
                    match __state { #(#module::#ident::#variants(#module::#variants #fields) => Self::#variants #fields,)* }
                }
            }
            #[automatically_derived]
            impl #own_params ::core::clone::Clone for #ty #own_bounds #clone_bounds {
                fn clone(&self) -> Self {
                    match *self { #(Self::#variants(ref __state) => Self::#variants(#clone_traits::clone_field(__state)),)* }
                }
            }
            #[automatically_derived]
            impl #own_params ::core::fmt::Debug for #ty #own_bounds #debug_bounds {
                fn fmt(&self, __f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    match *self { #(Self::#variants(ref __state) => ::core::fmt::Debug::fmt(#debug_traits::as_debug(__state), __f),)* }
                }
            }
        }
    }
}
