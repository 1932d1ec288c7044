//! Code that does nothing in a correct program, and makes rustc name the fix for a common error.

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::generics::list_names;
use super::{Emitter, respan, span_at};
use crate::parse::{EnumDecl, Param};

/// An item for the module of states, and one for beside it.
///
/// If the user has a module of that name, the import fails, and its path is the only text of ours
/// that rustc shows. A failed glob import also stops rustc from reporting each state as unresolved.
pub(super) fn emit_module_collision_hint(decl: &EnumDecl) -> (TokenStream, TokenStream) {
    let module = &decl.module;
    let marker = format_ident!(
        "__add_states_module_eq_other_name_to_this_enum",
        span = span_at(&decl.ident)
    );
    let import = respan(quote!(#module::#marker::*), &decl.ident);
    (
        quote!(pub(super) mod #marker {}),
        quote!(const _: () = { #[allow(unused_imports, clippy::all, clippy::pedantic)] use #import; };),
    )
}

impl Emitter<'_> {
    /// Names the glob import for each enum whose states are written without their module, and are not
    /// in scope. Only a state with no data can show that: as a pattern, its name is the struct if
    /// that is in scope, and otherwise a new variable, whose type falls back to `!`.
    pub(super) fn emit_import_hints(&self) -> TokenStream {
        let (private, chart) = (&self.private, self.chart);
        let hints = chart
            .enums
            .iter()
            .filter(|_| self.is_valid)
            .filter_map(|of| {
                let written = of.states.iter().find_map(|&id| {
                    let (state, (_, variant)) = (&chart.states[id], chart.states[id].variant?);
                    let mut types = state.written.iter();
                    let has_data = !variant.fields.is_empty() && variant.nested().is_empty();
                    let written = types.find(|ty| ty.module.is_none() && ty.parts.is_empty());
                    written?.name.as_ref().filter(|_| !has_data)
                })?;
                let message = format!("the states of `{}` are not in scope", of.decl.ident);
                let label = format!("add `use {}::*;`", of.decl.module);
                let pattern = respan(written, written);
                let check = respan(quote!(__require_import(#pattern)), written);
                let declaration = respan(
                    quote!(
                        trait __Imported {}
                        fn __require_import<__S: __Imported>(_: __S) {}
                    ),
                    written,
                );
                Some(quote! {
                    #[allow(dead_code, non_snake_case, unreachable_code, unused_variables)]
                    const _: fn() = || {
                        #[diagnostic::on_unimplemented(message = #message, label = #label)]
                        #declaration
                        #[diagnostic::do_not_recommend]
                        impl<__S: #private::State> __Imported for __S {}
                        let #pattern = loop {};
                        #check
                    };
                })
            });
        hints.collect()
    }

    /// Passes the payload of an outcome to `param`, so that a mismatch is reported as such.
    pub(super) fn emit_outcome_argument(&self, value: TokenStream, param: &Param) -> TokenStream {
        // These types may need a coercion, or cannot be inferred.
        let text = param.ty.text();
        if ["dyn ", "impl ", "[", "&"]
            .iter()
            .any(|part| text.contains(part))
        {
            return value;
        }
        let private = &self.private;
        let function = respan(quote!(#private::pass_outcome), &param.written);
        respan(quote!(#function(#value)), &param.written)
    }

    /// The predicates that the effects' results can be stored. A higher-ranked one is no error where it
    /// is declared, so that `impl Stored` is the only place that reports it.
    pub(super) fn emit_outcome_bounds(&self) -> TokenStream {
        let (krate, private) = (self.krate, &self.private);
        // rustc finds two of these predicates ambiguous if they become equal only once a projection is
        // resolved. So there is one only for each alias whose error can never be stored.
        let written_types = (self.list_outcome_types()).filter(|ty| !list_names(ty).contains("as"));
        let aliased_errors = ["anyhow", "eyre", "io"].iter().filter_map(|name| {
            let effects = self.chart.effects.iter();
            let output = (effects.filter_map(|effect| effect.call.function.output.as_ref()))
                .filter(|output| output.is("Result") && output.parts.len() == 1)
                .find(|output| output.module.as_ref().is_some_and(|module| module == name))?;
            Some(quote!(<#output as #private::ResultParts>::Err))
        });
        let mut seen = HashSet::new();
        (written_types.chain(aliased_errors))
            .filter(|ty| seen.insert(ty.to_string()))
            .map(|ty| quote!(for<'__any> #ty: #krate::Data,))
            .collect()
    }

    /// Makes the serde impls of a stored enum conditional on its fields' `types`.
    pub(super) fn emit_serde_bound(
        &self,
        types: impl Iterator<Item = TokenStream>,
    ) -> Option<TokenStream> {
        self.chart.decl.options.name.as_ref()?;
        // A bound on a type that holds an event would be cyclic.
        let event_enum = self.generated_ident("Event").to_string();
        let is_acyclic = |ty: &TokenStream| {
            let text = ty.to_string();
            !text.contains(&event_enum) && !text.contains("Choice")
        };
        let mut seen = HashSet::new();
        let types: Vec<_> = types.filter(|ty| seen.insert(ty.to_string())).collect();
        let private = &self.private;
        let [serialize, deserialize] = [quote!(SerializeField), quote!(DeserializeField<'de>)]
            .map(|bound| quote!(#(for<'__any> #types: #private::#bound,)*).to_string());
        // serde parses the bounds from a string, which cannot hold `$crate`. A bound on a parameter
        // would be ambiguous beside the impl block's own.
        if serialize.contains('$') || !self.generics.is_empty() || !types.iter().all(is_acyclic) {
            // The impl block's bounds apply. serde's own would require them of each parameter.
            return Some(quote!(#[serde(bound = "")]));
        }
        Some(quote!(#[serde(bound(serialize = #serialize, deserialize = #deserialize))]))
    }
}
