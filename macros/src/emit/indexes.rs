//! Emits a constant for each `#[index]`, and passes its function to the engine.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};

use super::{Emitter, or_unit, span_at};
use crate::parse::{FnDecl, FunctionKind, Param, Setting};

impl Emitter<'_> {
    /// Each index function, with its version.
    fn list_indexes(&self) -> impl Iterator<Item = (&FnDecl, &Setting<u32>)> {
        let functions = self.chart.decl.functions.iter();
        functions.filter_map(|function| match &function.kind {
            FunctionKind::Index { version } => Some((function, version)),
            _ => None,
        })
    }

    pub(super) fn emit_index_constants(&self) -> Option<TokenStream> {
        let Self {
            krate, owner, vis, ..
        } = self;
        self.list_indexes().next()?;
        let constants = self.list_indexes().map(|(function, _)| {
            let (name, output) = (function.name(), or_unit(function.output.as_ref()));
            let ident = format_ident!("{}", name.to_uppercase(), span = span_at(&function.ident));
            let doc = format!("The index `{name}`, for a query.");
            quote! {
                #[doc = #doc]
                #[allow(dead_code)]
                #vis const #ident: #krate::Index<Self, #output> = #krate::Index::new(#name);
            }
        });
        let (params, bounds) = self.split_generics(quote!());
        Some(quote!(impl #params #owner #bounds { #(#constants)* }))
    }

    /// The method of `Stored`, unless its default will do.
    pub(super) fn emit_index_visits(&self) -> Option<TokenStream> {
        let Self {
            krate,
            private,
            owner,
            ..
        } = self;
        self.list_indexes().next().filter(|_| self.is_valid)?;
        let visits = self.list_indexes().map(|(function, version)| {
            let (ident, name) = (&function.ident, function.name());
            let output = or_unit(function.output.as_ref());
            let (version, arguments) = (self.emit_count(version), function.params.iter());
            let arguments = arguments.map(|param| self.emit_index_argument(param));
            let indexable = quote_spanned!(span_at(&output)=> <#output as #krate::Indexable>);
            quote! {
                __visitor.visit_index(#name, #version, #indexable::KIND, |__snapshot| {
                    #indexable::to_index_value(&#owner::#ident(#(#arguments),*))
                });
            }
        });
        Some(quote! {
            fn visit_indexes(__visitor: &mut impl #private::IndexVisitor<Self>) { #(#visits)* }
        })
    }

    /// The context, the whole enum, or a state, without which the run has no value.
    fn emit_index_argument(&self, param: &Param) -> TokenStream {
        let (span, ty) = (span_at(&param.written), &param.ty);
        let context = self.chart.decl.options.context.as_ref();
        if param.is_named("ctx") || context.is_some_and(|context| context.text() == ty.text()) {
            quote_spanned!(span=> __snapshot.context())
        } else if ty.is("Self") || ty.name.as_ref() == Some(&self.chart.enums[0].decl.ident) {
            quote_spanned!(span=> __snapshot.state())
        } else {
            quote_spanned!(span=> &__snapshot.get::<#ty>()?)
        }
    }
}
