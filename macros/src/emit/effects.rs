//! Hands each effect's code to the engine, which generated code cannot name.

use std::collections::HashMap;

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};

use super::{Emitter, respan, span_at};
use crate::model::{Argument, Call, Effect, EffectId, ROOT_ENUM};
use crate::parse::{FunctionKind, PassMode};

/// How many pointers and containers may be around the error that gives an effect's advice.
const MAX_ERROR_WRAPPERS: usize = 7;

impl Emitter<'_> {
    pub(super) fn emit_stored_impl(&self) -> TokenStream {
        let Self {
            krate,
            private,
            owner,
            chart,
            ..
        } = self;
        let (params, bounds) = self.split_generics(quote!());
        let Some(name) = &chart.decl.options.name else {
            // In memory the caller runs the effects, or only stands in for them.
            let calls = chart
                .effects
                .iter()
                .flat_map(|effect| effect.list_helpers().chain([&effect.call]));
            let paths = calls.map(|call| self.emit_function_path(call.function));
            return quote!(fn __use_effects #params(_: #owner) #bounds { #(let _ = #paths;)* });
        };
        let needs_io = self.needs_io();
        let visits = (0..chart.effects.len())
            .filter(|_| self.is_valid)
            .map(|id| self.emit_effect_visit(id, needs_io));
        let index_visits = self.emit_index_visits();
        let header = respan(quote!(impl #params #krate::Stored for #owner), name);
        let data_bounds = self.emit_outcome_bounds();
        quote! {
            // `impl Stored` reports an outcome that cannot be stored. Lookup then finds the trait's
            // function in place of the inherent one, so that it is not reported again.
            struct __Effects<__W>(__W);
            impl<__W> #private::UnstorableEffects for __Effects<__W> {}
            impl #params __Effects<#owner> #bounds #data_bounds {
                fn __visit(__visitor: &mut impl #private::EffectVisitor<#owner>) { #(#visits)* }
            }
            #[automatically_derived]
            #header #bounds {
                fn effects(__visitor: &mut impl #private::EffectVisitor<Self>) {
                    #[allow(unused_imports)]
                    use #private::UnstorableEffects as _;
                    __Effects::<Self>::__visit(__visitor);
                }
                #index_visits
            }
        }
    }

    fn emit_effect_visit(&self, id: EffectId, needs_io: bool) -> TokenStream {
        let private = &self.private;
        let (effect, wrap) = (&self.chart.effects[id], self.outcome_variant(id));
        let cardinality = match &effect.items {
            None => quote!(#private::EffectCardinality::once(#wrap)),
            Some(lister) => {
                let items = self.emit_snapshot_call(lister);
                quote_spanned! {span_at(&lister.function.output)=>
                    #private::EffectCardinality::Each { items: |__snapshot| #private::collect(#items), wrap: #wrap }
                }
            }
        };
        let span = span_at(&effect.call.function.ident);
        if effect.decl.child {
            let call = self.emit_snapshot_call(&effect.call);
            return quote_spanned!(span=> __visitor.child(#cardinality, |__snapshot, __item, __states| #call););
        }
        let (perform, advice) = (
            self.emit_perform(effect, needs_io),
            self.emit_advice_path(id),
        );
        let partition = effect.partition.iter().map(|helper| {
            let key = self.emit_snapshot_call(helper);
            quote_spanned!(span_at(&helper.function.output)=> __visitor.partition(|__snapshot| #private::ToString::to_string(&#key));)
        });
        let priority = effect.priority.iter().map(|helper| {
            let priority = self.emit_snapshot_call(helper);
            quote_spanned!(span_at(&helper.function.output)=> __visitor.priority(|__snapshot| #priority);)
        });
        quote_spanned! {span=>
            __visitor.effect(#cardinality, #perform, #advice);
            #(#partition)* #(#priority)*
        }
    }

    /// Whether an effect needs an `Io`, which owns its services. Otherwise a reference to them will do.
    pub(super) fn needs_io(&self) -> bool {
        let effects = self.chart.effects.iter();
        (effects.filter(|effect| self.is_valid && !effect.decl.child)).any(|effect| {
            effect.call.arguments.iter().any(|(argument, param)| {
                *argument == Argument::Io
                    && (param.ty.is("Io") || effect.call.function.scope != ROOT_ENUM)
            })
        })
    }

    /// The closure that starts an attempt of `effect`. It has an `async` block only if the function
    /// borrows more than `AttemptInputs` can hold.
    fn emit_perform(&self, effect: &Effect, needs_io: bool) -> TokenStream {
        let (call, span) = (&effect.call, span_at(&effect.call.function.ident));
        let borrowed_states = call.arguments.iter().filter(|(argument, param)| {
            matches!(argument, Argument::State(_)) && param.pass_mode != PassMode::Value
        });
        let has_temporaries = effect.items.is_some()
            || call.function.scope != ROOT_ENUM
            || borrowed_states.count() > 1;
        let io = match needs_io {
            true => quote!(__inputs.expect_io()),
            false => quote!(__inputs.services),
        };
        let arguments = call.arguments.iter().map(|&(argument, param)| {
            let (span, is_value) = (span_at(&param.written), param.pass_mode == PassMode::Value);
            match argument {
                Argument::State(state) => {
                    let ty = self.emit_parameter_type(state, param);
                    if effect.items.is_some() {
                        quote_spanned!(span=> &*__rail::share_active::<#ty, _>(&mut __inputs))
                    } else if is_value || has_temporaries {
                        let borrow = (!is_value).then(|| quote_spanned!(span=> &));
                        quote_spanned!(span=> #borrow __rail::active::<#ty, _>(__inputs.snapshot))
                    } else {
                        quote_spanned!(span=> __rail::lend_active::<#ty, _>(__inputs.snapshot, __inputs.state_storage))
                    }
                }
                Argument::Context => quote_spanned!(span=> __inputs.snapshot.context()),
                Argument::Io if is_value => quote_spanned!(span=> ::core::clone::Clone::clone(__io)),
                Argument::Io => quote_spanned!(span=> __io),
                Argument::Payload(_) | Argument::Meta => quote_spanned!(span=> __item),
            }
        });
        let mut future = self.call_function(call, &arguments.collect::<Vec<_>>());
        if has_temporaries {
            future = quote_spanned!(span=> async move { #future.await });
        }
        let takes_io = (call.arguments.iter()).any(|(argument, _)| *argument == Argument::Io);
        let io = takes_io.then(|| quote!(let __io = #io;));
        let check = self.emit_result_check(effect);
        let function = match effect.fallible {
            true => quote_spanned!(span=> __rail::box_attempt),
            false => quote_spanned!(span=> __rail::box_infallible_attempt),
        };
        let mutability = effect.items.is_some().then(|| quote!(mut));
        quote_spanned!(span=> |#mutability __inputs, __item| { #check #io #function(#future) })
    }

    /// Keeps an error from passing for a success because an alias hides the `Result` of `effect`.
    pub(super) fn emit_result_check(&self, effect: &Effect) -> Option<TokenStream> {
        let output = (effect.call.function.output.as_ref()).filter(|_| !effect.fallible)?;
        // An item is evaluated by `cargo check` too, but cannot name generic parameters.
        let constant = match self.generics.is_empty() {
            true => quote!(const _: () =),
            false => quote!(const),
        };
        let private = &self.private;
        Some(quote_spanned! {span_at(output)=>
            #constant {
                use #private::NotResult as _;
                ::core::assert!(!<#private::Returns<#output>>::RESULT, "this alias hides a `Result`: write `Result<T, E>`, or end its name in `Result`");
            };
        })
    }

    /// For each effect, the first effect that has its error type. They share a function that finds
    /// the `Advice` in such an error, since its method lookups are slow to check.
    pub(super) fn assign_advice_functions(&self) -> Vec<EffectId> {
        let mut first_effects = HashMap::new();
        let assign = |(id, effect): (EffectId, &Effect)| {
            let key = (effect.decl.child, self.emit_attempt_types(id).1.to_string());
            *first_effects.entry(key).or_insert(id)
        };
        self.chart.effects.iter().enumerate().map(assign).collect()
    }

    pub(super) fn emit_advice_functions(&self) -> TokenStream {
        let Self {
            krate,
            private,
            owner,
            ..
        } = self;
        let effects = (self.chart.effects.iter().enumerate()).filter(|&(id, effect)| {
            self.is_valid && !effect.decl.child && self.advice_effects[id] == id
        });
        let functions = effects.map(|(id, effect)| {
            let (ident, span) = (
                &effect.call.function.ident,
                span_at(&effect.call.function.ident),
            );
            let (name, error) = (
                format_ident!("get_advice{id}"),
                self.emit_attempt_types(id).1,
            );
            let errors = respan(quote!(#private::Errors::new(__error)), ident);
            let unwraps =
                (0..=MAX_ERROR_WRAPPERS).map(|_| quote_spanned!(span=> .__unwrap_errors()));
            quote_spanned! {span=>
                fn #name(__error: &#error) -> #krate::Advice {
                    use #private::{DefaultAdvice as _, UnwrapContainer as _, UnwrapPointer as _};
                    #private::Unwrapped::into_advice(#errors #(#unwraps)*)
                }
            }
        });
        let functions: TokenStream = functions.collect();
        if functions.is_empty() {
            return functions;
        }
        let (params, bounds) = self.split_generics(quote!());
        quote! {
            struct __Advice<__W>(__W);
            impl #params __Advice<#owner> #bounds { #functions }
        }
    }

    /// The function that finds the `Advice` in an error of `effect`.
    pub(super) fn emit_advice_path(&self, effect: EffectId) -> TokenStream {
        let (owner, id) = (self.owner, self.advice_effects[effect]);
        let name = format_ident!("get_advice{id}");
        quote!(__Advice::<#owner>::#name)
    }

    /// A call of a pure function that reads the snapshot.
    fn emit_snapshot_call(&self, call: &Call) -> TokenStream {
        let private = &self.private;
        let is_fan_out =
            matches!(&call.function.kind, FunctionKind::Effect(decl) if decl.each.is_some());
        let arguments = call.arguments.iter().map(|&(argument, param)| {
            let span = span_at(&param.written);
            let borrow = (param.pass_mode != PassMode::Value).then(|| quote_spanned!(span=> &));
            match argument {
                Argument::State(state) => {
                    let ty = self.emit_parameter_type(state, param);
                    if is_fan_out && borrow.is_some() {
                        return quote_spanned!(span=> &*#private::get_or_copy_active::<#ty, _>(__snapshot, __states));
                    }
                    quote_spanned!(span=> #borrow #private::active::<#ty, _>(__snapshot))
                }
                Argument::Context => quote_spanned!(span=> __snapshot.context()),
                Argument::Io | Argument::Payload(_) | Argument::Meta => {
                    quote_spanned!(span=> __item)
                }
            }
        });
        self.call_function(call, &arguments.collect::<Vec<_>>())
    }
}
