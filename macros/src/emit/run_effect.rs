//! Runs effects in memory: the impl of `RunEffects`, and the handles' `run_effect`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};

use super::{Emitter, number, or_unit, span_at};
use crate::model::{Argument, Call, Effect, EffectId};
use crate::parse::{Param, PassMode};

impl Emitter<'_> {
    pub(super) fn emit_run_effect(&self) -> Option<TokenStream> {
        self.routes.effect_routes.first()?;
        let (performer, method) = (self.emit_run_effects_impl(), self.emit_run_effect_method());
        Some(quote!(#performer #method))
    }

    fn emit_run_effects_impl(&self) -> TokenStream {
        let Self {
            krate,
            private,
            owner,
            chart,
            ..
        } = self;
        let (services, needs_io) = (
            or_unit(chart.decl.options.services.as_ref()),
            self.needs_io(),
        );
        let (bound, method, source) = match needs_io {
            true => (
                quote!(#private::ProvideServices),
                quote!(to_services),
                quote!(Shared),
            ),
            false => (
                quote!(::core::borrow::Borrow),
                quote!(borrow),
                quote!(Borrowed),
            ),
        };
        let conversion = quote!(<__Services as #bound<#services>>::#method(__services));
        let body = if self.is_stored() {
            quote!(#private::perform_stored_effect(__effect, __snapshot, #private::ServiceSource::#source(#conversion)).await)
        } else {
            let prepare = match needs_io {
                true => {
                    quote!(let (__services, __factory) = (#conversion, #private::IoFactory::new(__snapshot));)
                }
                false => quote!(let __io = #conversion;),
            };
            let effects = chart.effects.iter().enumerate();
            let effects = effects.filter(|(_, effect)| self.is_valid && !effect.decl.child);
            let arms = effects.map(|(id, effect)| self.emit_effect_arm(id, effect, needs_io));
            quote!(#prepare match __effect { #(#arms)* _ => #private::miscompiled() })
        };
        let (params, bounds) = self.split_generics(quote!(__Services));
        quote! {
            #[diagnostic::do_not_recommend]
            impl #params #private::RunEffects<__Services> for #owner #bounds __Services: #bound<#services> {
                #[allow(unreachable_code, unused_mut)]
                async fn perform_effect(
                    __effect: #private::Id,
                    __snapshot: &mut #krate::Snapshot<Self>,
                    __services: &__Services,
                ) -> Self::Outcome {
                    #body
                }
            }
        }
    }

    fn emit_effect_arm(&self, id: EffectId, effect: &Effect, needs_io: bool) -> TokenStream {
        let Self { krate, private, .. } = self;
        let create_io = needs_io
            .then(|| quote!(let __io = __factory.create_io(#private::Arc::clone(&__services));));
        let call = self.emit_lent_call(effect, &effect.call);
        let (check, span) = (
            self.emit_result_check(effect),
            span_at(&effect.call.function.ident),
        );
        let attempt = match effect.fallible {
            true => quote_spanned!(span=> #call.await),
            false => quote_spanned!(span=> #check #private::Ok::<_, #krate::NoError>(#call.await)),
        };
        let (advice, wrap, id) = (
            self.emit_advice_path(id),
            self.outcome_variant(id),
            number(id),
        );
        let outcome = quote!({
            #create_io
            let __result = { #attempt };
            #private::convert_to_outcome::<Self, _, _>(#id, __result, #advice)
        });
        let outcome = match &effect.items {
            None => outcome,
            Some(lister) => {
                let items = self.emit_lent_call(effect, lister);
                quote!({
                    let (__items, mut __outcomes) = (#private::collect(#items), #private::Vec::new());
                    for __item in __items { __outcomes.push(#outcome); }
                    #private::combine_outcomes(__outcomes)
                })
            }
        };
        let state = self.state_type(effect.state);
        quote!(#id => {
            let (mut __lent, __context) = #private::LentState::<Self, #state>::new(__snapshot);
            #wrap(#outcome)
        })
    }

    /// `call`, which is `effect` or its `each` function, on the lent state and context.
    fn emit_lent_call(&self, effect: &Effect, call: &Call) -> TokenStream {
        let Self { krate, private, .. } = self;
        let arguments = call.arguments.iter().map(|&(argument, param)| {
            let span = span_at(&param.written);
            let place = match argument {
                Argument::State(state) if state == effect.state => quote_spanned!(span=> *__lent.get_mut()),
                // An ancestor has no data.
                Argument::State(state) => {
                    let ty = self.state_type(state);
                    quote!(<#ty as #krate::StateOf<Self>>::from_leaf_value(#private::None).unwrap_or_else(|| #private::miscompiled()))
                }
                Argument::Context => quote_spanned!(span=> *__context),
                Argument::Io => return emit_io_argument(call, param),
                Argument::Payload(_) | Argument::Meta => return quote_spanned!(span=> __item),
            };
            match param.pass_mode {
                PassMode::Mut => quote_spanned!(span=> &mut #place),
                PassMode::Value if argument != Argument::Context => {
                    quote_spanned!(span=> ::core::clone::Clone::clone(&#place))
                }
                _ => quote_spanned!(span=> &#place),
            }
        });
        self.call_function(call, &arguments.collect::<Vec<_>>())
    }

    fn emit_run_effect_method(&self) -> Option<TokenStream> {
        let Self {
            krate,
            private,
            owner,
            ..
        } = self;
        let (route_params, bounds) = self.split_generics(quote!(__D));
        let routes = self.routes.effect_routes.iter().map(|&(from, to)| {
            let (state, next) = (self.state_type(from), self.target_enum_type(to));
            let handle = self.handle_type(&state, quote!(__D));
            quote!(impl #route_params __HasEffect<#state, #owner> for #handle #bounds { type Next = #next; })
        });
        let (params, snapshot) = (
            self.generics.declare(quote!(__S)),
            quote!(#krate::Snapshot<#owner>),
        );
        let machine = self.handle_type(quote!(__S), &snapshot);
        self.emit_unless_shadowed("run_effect", quote! {
            #[diagnostic::on_unimplemented(message = "no effect runs in `{__S}`")]
            pub trait __HasEffect<__S, __W> { type Next; }
            #(#routes)*
            impl #params #machine #bounds __S: #krate::StateOf<#owner>, Self: __HasEffect<__S, #owner> {
                /// Makes one attempt of this state's effect, or else of its nearest ancestor's, and takes
                /// the edge for the outcome. It has no timeout, and works on any executor.
                ///
                /// The future owns the machine, so dropping it drops the machine and its resources.
                /// `Snapshot::run_effect` keeps them.
                ///
                /// # Errors
                /// Returns this handle if no effect is awaited, or no edge takes the outcome.
                pub async fn run_effect<__Services>(self, services: &__Services)
                    -> #private::Result<<Self as __HasEffect<__S, #owner>>::Next, #krate::Rejected<Self>>
                where
                    #owner: #private::RunEffects<__Services>,
                    <Self as __HasEffect<__S, #owner>>::Next: #private::FromDriver<#snapshot>,
                {
                    #private::run_handle_effect::<#owner, __Services, Self, _>(self, services).await
                }
            }
        })
    }
}

/// `__io` for `param`. It is cloned if `call` also borrows the services from it.
fn emit_io_argument(call: &Call, param: &Param) -> TokenStream {
    let io_count = (call.arguments.iter())
        .filter(|(argument, _)| *argument == Argument::Io)
        .count();
    let span = span_at(&param.written);
    match param.pass_mode {
        PassMode::Value if io_count == 1 => quote_spanned!(span=> __io),
        PassMode::Value => quote_spanned!(span=> ::core::clone::Clone::clone(&__io)),
        _ => quote_spanned!(span=> &__io),
    }
}
