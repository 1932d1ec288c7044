//! What code that is generic over states needs: conversions from a state's handle to those of its
//! ancestors, and the list of states.

use proc_macro2::TokenStream;
use quote::quote;

use super::{Emitter, number};

impl Emitter<'_> {
    /// One conversion for each ancestor, bounded by a marker trait. A conversion for each pair of states
    /// would take rustc much longer to check.
    pub(super) fn emit_ancestor_conversions(&self) -> TokenStream {
        let (krate, private, owner, chart) = (self.krate, &self.private, self.owner, self.chart);
        let (params, bounds) = self.split_generics(quote!());
        let ancestors =
            (1..chart.states.len()).filter(|&id| self.is_valid && !chart.states[id].is_leaf());
        let impls = ancestors.map(|ancestor| {
            let descendants =
                (ancestor + 1..chart.states[ancestor].end).map(|id| self.state_type(id));
            let (target, id) = (self.state_handle_type(ancestor), number(ancestor));
            let header = quote!(impl #params __Within<#id, #owner> for);
            let source = self.handle_type(quote!(__S), quote!(__D));
            let source_params = self.generics.declare(quote!(__S, __D));
            quote! {
                #(#header #descendants #bounds {})*
                impl #source_params ::core::convert::From<#source> for #target
                #bounds
                    __S: __Within<#id, #owner>,
                    __D: #krate::Driver<Workflow = #owner>,
                {
                    #[inline]
                    fn from(__handle: #source) -> Self {
                        #private::expect_handle(__handle.0.driver)
                    }
                }
            }
        });
        quote! {
            #[diagnostic::on_unimplemented(message = "the state `{Self}` does not lie within the target's state")]
            pub trait __Within<const ANCESTOR: usize, __W> {}
            #(#impls)*
        }
    }

    pub(super) fn emit_state_list(&self) -> TokenStream {
        let (private, owner) = (&self.private, self.owner);
        let (params, bounds) = self.split_generics(quote!());
        let states = (1..self.chart.states.len()).map(|state| self.state_type(state));
        quote!(impl #params #private::StateList for #owner #bounds { type States = (#(#states,)*); })
    }
}
