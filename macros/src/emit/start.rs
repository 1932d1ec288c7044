//! Lets each initial state with substates start a run, as an edge may return it.

use proc_macro2::TokenStream;
use quote::quote;

use super::Emitter;
use crate::model::StateId;

impl Emitter<'_> {
    fn list_start_ancestors(&self) -> impl Iterator<Item = StateId> {
        self.chart.ancestors_inclusive(self.chart.start()).skip(1)
    }

    /// The type of the parameter of `new`. Where it can be, it is concrete, which guides inference.
    pub(super) fn emit_start_parameter_type(&self) -> TokenStream {
        let (krate, owner) = (self.krate, self.owner);
        match self.list_start_ancestors().next() {
            Some(_) => quote!(impl #krate::StartState<#owner>),
            None => self.state_type(self.chart.start()),
        }
    }

    pub(super) fn emit_start_impls(&self) -> TokenStream {
        let (krate, private, owner) = (self.krate, &self.private, self.owner);
        let (params, bounds) = self.split_generics(quote!());
        let start = quote!(<#owner as #krate::Workflow>::Start);
        let impls = self.list_start_ancestors().map(|ancestor| {
            let ancestor = self.state_type(ancestor);
            quote! {
                #[diagnostic::do_not_recommend]
                impl #params #krate::StartState<#owner> for #ancestor
                #bounds for<'__any> #start: #private::DefaultState
                {
                    fn into_start(self) -> #start { #private::DefaultState::build_default() }
                }
            }
        });
        impls.collect()
    }
}
