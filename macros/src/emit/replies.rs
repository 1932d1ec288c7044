//! The enums of errors and of outputs, and the code that fills them.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};

use super::events::variant;
use super::payloads::borrows_from_caller;
use super::{Emitter, number, respan, span_at};
use crate::model::{Argument, Call, Edge, EventId, ROOT, TransitionType, Trigger};
use crate::parse::{Check, ErrorDecl, PassMode};

/// What guards and actions return to senders.
#[derive(Default)]
pub(super) struct ReplyTypes {
    /// Each error type that does not borrow from a payload.
    errors: Vec<TokenStream>,
    /// Each event that has an output, with its type.
    outputs: Vec<(EventId, TokenStream)>,
}

/// The typed reason of the guard `call`, unless it `is_negated`, and so refuses only without one.
pub(super) fn find_guard_error<'a>((call, is_negated): &(Call<'a>, bool)) -> Option<&'a ErrorDecl> {
    let reply = call.function.reply.as_ref().filter(|_| !is_negated);
    reply?.error.as_ref()
}

impl Emitter<'_> {
    pub(super) fn collect_reply_types(&self) -> ReplyTypes {
        let mut types = ReplyTypes::default();
        for edge in &self.chart.edges {
            for error in (edge.guards.iter().filter_map(find_guard_error)).chain(edge.error) {
                let ty = self.emit_error_type(error);
                let is_known = |known: &TokenStream| known.to_string() == ty.to_string();
                if !borrows_from_caller(&ty) && !types.errors.iter().any(is_known) {
                    types.errors.push(ty);
                }
            }
            if let (Trigger::Event(event), Some(output)) = (edge.trigger, edge.output)
                && types.outputs.iter().all(|&(known, _)| known != event)
            {
                let ty = self.resolve_type(output);
                let ty = self
                    .generics
                    .replace_free_lifetimes(ty, &syn::parse_quote!('static));
                types.outputs.push((event, ty));
            }
        }
        types
    }

    fn emit_error_type(&self, error: &ErrorDecl) -> TokenStream {
        let (private, ty) = (&self.private, self.resolve_type(&error.ty));
        if error.is_alias {
            quote!(<#ty as #private::ResultParts>::Err)
        } else {
            ty
        }
    }

    fn find_error_index(&self, error: &ErrorDecl) -> Option<usize> {
        let text = self.emit_error_type(error).to_string();
        (self.reply_types.errors.iter()).position(|ty| ty.to_string() == text)
    }

    fn find_output_index(&self, event: EventId) -> Option<usize> {
        (self.reply_types.outputs.iter()).position(|&(known, _)| known == event)
    }

    /// The parameters and bounds of an enum that holds `types`, and its type if its name is `ident`.
    fn split_enum_generics<'t>(
        &self,
        ident: &syn::Ident,
        types: impl Iterator<Item = &'t TokenStream>,
    ) -> (TokenStream, TokenStream) {
        let generics = self.generics.restrict_to(&quote!(#(#types,)*));
        let (params, bounds) = (generics.declare(quote!()), generics.where_clause());
        let arguments = generics.apply(quote!());
        (quote!(#ident #params #bounds), quote!(#ident #arguments))
    }

    fn split_error_enum(&self) -> (TokenStream, TokenStream) {
        self.split_enum_generics(&format_ident!("__Error"), self.reply_types.errors.iter())
    }

    fn split_output_enum(&self) -> (TokenStream, TokenStream) {
        let types = self.reply_types.outputs.iter().map(|(_, ty)| ty);
        self.split_enum_generics(&self.generated_ident("Output"), types)
    }

    fn emit_output_variant(&self, event: EventId) -> TokenStream {
        let (ident, variant) = (
            self.generated_ident("Output"),
            variant(&self.chart.events[event].ident),
        );
        quote!(#ident::#variant)
    }

    /// The public enum of outputs, if there are any.
    pub(super) fn emit_output_enum(&self) -> Option<TokenStream> {
        self.reply_types.outputs.first()?;
        let variants = self.reply_types.outputs.iter().map(|(event, ty)| {
            let event = &self.chart.events[*event];
            let (variant, rename) = (variant(&event.ident), self.emit_serde_name(&event.name()));
            let doc = format!("What `{}` returned.", event.name());
            quote!(#[doc = #doc] #rename #variant(#ty))
        });
        let title = self.chart.states[ROOT].ident;
        let doc =
            format!("The outputs of the events of `{title}`, from `Snapshot::step_with_output`.");
        let (vis, attributes) = (&self.vis, self.emit_enum_attributes(&doc));
        let (header, _) = self.split_output_enum();
        Some(quote!(#attributes #vis enum #header { #(#variants),* }))
    }

    /// The hidden enum of errors, and the impls that take each variant of both enums apart.
    pub(super) fn emit_reply_impls(&self) -> TokenStream {
        let Self { private, owner, .. } = self;
        let (params, bounds) = self.split_generics(quote!());
        let ReplyTypes { errors, outputs } = &self.reply_types;
        let variants: Vec<_> = (0..errors.len()).map(get_error_variant).collect();
        let (header, _) = self.split_error_enum();
        let error_enum =
            (!errors.is_empty()).then(|| quote!(pub enum #header { #(#variants(#errors)),* }));
        let error_indexes = (0..errors.len()).map(number);
        let output_impls = outputs.iter().enumerate().map(|(index, (event, ty))| {
            let (index, variant) = (number(index), self.emit_output_variant(*event));
            quote! {
                impl #params #private::OutputVariant<#index> for #owner #bounds {
                    type Value = #ty;
                    #[inline]
                    fn project(__output: Self::Output) -> #private::Option<#ty> {
                        match __output { #variant(__value) => #private::Some(__value), _ => #private::None }
                    }
                }
            }
        });
        quote! {
            #error_enum
            #(impl #params #private::ErrorVariant<#error_indexes> for #owner #bounds {
                type Value = #errors;
                #[inline]
                fn project(__error: Self::Error) -> #private::Result<#errors, Self::Error> {
                    match __error { __Error::#variants(__value) => #private::Ok(__value), __other => #private::Err(__other) }
                }
            })*
            #(#output_impls)*
        }
    }

    /// The items of `Workflow` for errors, outputs and backups.
    pub(super) fn emit_reply_items(&self) -> TokenStream {
        let Self { krate, private, .. } = self;
        let ReplyTypes { errors, outputs } = &self.reply_types;
        let choose = |is_empty, (_, ty)| {
            if is_empty {
                quote!(#krate::NoError)
            } else {
                ty
            }
        };
        let error_type = choose(errors.is_empty(), self.split_error_enum());
        let output_type = choose(outputs.is_empty(), self.split_output_enum());
        // Method lookup ignores lifetimes, so it cannot tell whether a parameter is `'static`.
        let is_stored = self.chart.decl.options.name.is_some();
        let erasable = errors.iter().enumerate();
        let variants: Vec<_> = (erasable
            .filter(|(_, ty)| is_stored || !self.generics.is_mentioned_in(ty)))
        .map(|(index, _)| get_error_variant(index))
        .collect();
        let erase = (!variants.is_empty()).then(|| quote! {
            fn erase_error(__error: Self::Error) -> #private::Option<#private::ErasedError> {
                #[allow(unused_imports)]
                use #private::DiscardError as _;
                match __error { #(__Error::#variants(__value) => #private::EraseProbe(__value).__erase(),)* _ => #private::None }
            }
        });
        let back_up = self.emit_back_up();
        quote!(type Error = #error_type; type Output = #output_type; #erase #back_up)
    }

    fn emit_back_up(&self) -> Option<TokenStream> {
        let Self { private, owner, .. } = self;
        let (clone, location) = match self.chart.list_edges_needing_backup().next() {
            _ if !self.is_valid => return None,
            Some(edge) => (quote!(clone_for_step), edge.ident().to_token_stream()),
            None if self.has_eventless_cycle => (quote!(clone_for_cycle), quote!(#owner)),
            None => return None,
        };
        let [root, context] = [quote!(self), quote!(__context)].map(|value| {
            let (function, value) = (
                respan(quote!(#private::#clone), &location),
                respan(value, &location),
            );
            quote_spanned!(span_at(&location)=> #function(#value))
        });
        // A stored workflow reports a missing `Clone` once, on its name.
        let body = match self.chart.decl.options.name {
            Some(_) => quote!(#private::clone_stored(self, __context)),
            None => quote!((#root, #context)),
        };
        Some(
            quote!(fn back_up(&self, __context: &Self::Context) -> (Self, Self::Context) { #body }),
        )
    }

    /// An expression that moves `__error` into the reply, and has its text as its value.
    pub(super) fn emit_store_error(&self, error: &ErrorDecl) -> TokenStream {
        let private = &self.private;
        let store = self.find_error_index(error).map(|index| {
            let variant = get_error_variant(index);
            quote!(__call.reply.error = #private::Some(__Error::#variant(__error));)
        });
        quote!({
            #[allow(unused_imports)]
            use #private::{DescribeByDebug as _, DescribeByDisplay as _, DescribeByInto as _, DescribeByType as _};
            let __text = (&&&&#private::TextProbe(&__error)).__describe();
            #store
            __text
        })
    }

    /// Statements that clone what a fallible action may change or drop, and statements that restore the
    /// machine after its error, which define `__error`.
    pub(super) fn emit_rollback(
        &self,
        edge: &Edge,
        error: &ErrorDecl,
    ) -> (TokenStream, TokenStream) {
        let private = &self.private;
        let is_waived = self.chart.is_waived_on(Check::Rollback, edge);
        let (mut save, mut restore) = (TokenStream::new(), TokenStream::new());
        let returned: Vec<_> = (0..error.returned_state_count)
            .map(|index| format_ident!("__returned{index}"))
            .collect();
        if !returned.is_empty() {
            restore.extend(quote!(let (#(#returned,)* __error) = __error;));
        }
        for (index, &(argument, param)) in edge.action.arguments.iter().enumerate() {
            let (state, backup) = (
                format_ident!("__state{index}"),
                format_ident!("__backup{index}"),
            );
            let emit_clone = |value| {
                let (function, value) = (
                    respan(quote!(#private::clone_for_action), &param.written),
                    respan(value, &param.written),
                );
                quote_spanned!(span_at(&param.written)=> let #backup = #function(#value);)
            };
            let may_change = param.pass_mode == PassMode::Mut && !is_waived;
            match argument {
                Argument::State(_) if index < returned.len() => {
                    let state = self.emit_qualified_target(edge.action.function, &returned[index]);
                    restore.extend(quote!(__call.put(#state);));
                }
                Argument::State(_) if self.is_unit_argument(argument, param) => {}
                Argument::State(_) if may_change || param.pass_mode == PassMode::Value => {
                    save.extend(emit_clone(quote!(&#state)));
                    restore.extend(quote!(__call.put(#backup);));
                }
                Argument::Context if may_change => {
                    save.extend(emit_clone(quote!(&*__call.context)));
                    restore.extend(quote!(*__call.context = #backup;));
                }
                _ => {}
            }
        }
        (save, restore)
    }

    /// Statements that move the output in `__result` into the reply, and leave the target there.
    pub(super) fn emit_store_output(&self, edge: &Edge) -> Option<TokenStream> {
        let (Trigger::Event(event), Some(_)) = (edge.trigger, edge.output) else {
            return None;
        };
        let (krate, variant) = (self.krate, self.emit_output_variant(event));
        let pattern = match edge.is_internal() {
            true => quote!(#krate::Output(__output)),
            false => quote!((__result, #krate::Output(__output))),
        };
        Some(quote_spanned! {span_at(&edge.action.function.output)=>
            let #pattern = __result;
            __call.reply.output.get_or_insert(#variant(__output));
        })
    }

    /// The `Error` and `Output` arguments of `TransitionTo`, unless `route` has neither.
    pub(super) fn emit_reply_selectors(&self, route: &TransitionType) -> Option<TokenStream> {
        let private = &self.private;
        let edges = || route.edges.iter().map(|&id| &self.chart.edges[id]);
        let guard_errors = edges().flat_map(|edge| edge.guards.iter().filter_map(find_guard_error));
        let mut errors = edges().filter_map(|edge| edge.error).chain(guard_errors);
        let error = errors
            .find_map(|error| self.find_error_index(error))
            .map(number);
        let error = error.map(|index| quote!(#private::TypedError<#index>));
        let output = (self.find_output_index(route.event).map(number))
            .filter(|_| edges().any(|edge| edge.output.is_some()))
            .map(|index| match edges().all(|edge| edge.output.is_some()) {
                true => quote!(#private::RequiredOutput<#index>),
                false => quote!(#private::OptionalOutput<#index>),
            });
        error.as_ref().or(output.as_ref())?;
        let [error, output] =
            [error, output].map(|selector| selector.unwrap_or_else(|| quote!(())));
        Some(quote!(#error, #output))
    }
}

fn get_error_variant(index: usize) -> syn::Ident {
    format_ident!("E{index}")
}
